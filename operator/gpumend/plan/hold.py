"""The one Node patch that makes cordon, taint, labels and the record of them what a repair needs now."""

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.hold import Change, Hold, undo
from gpumend.api.remediation import Outcome
from gpumend.api.vocabulary import Phase, Rung
from gpumend.plan import neighbours, pods
from gpumend.plan.facts import NodeFacts
from gpumend.plan.repair import Repair

HOLDING = (Phase.WAITING, Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING, Phase.QUARANTINED)
_TAINT = {"key": keys.TAINT, "effect": "NoSchedule"}


def _converge(
    made: dict[str, Change], wanted: dict[str, str], current: dict[str, str]
) -> tuple[dict[str, Change], Json]:
    """The changes to remember, and the patch. A value that was right already is not ours to undo."""
    patch = undo({key: change for key, change in made.items() if key not in wanted}, current)
    kept = {key: change for key, change in made.items() if key in wanted}
    for key, value in wanted.items():
        if key not in kept and current.get(key) != value:
            kept[key], patch[key] = Change(was=current.get(key), set=value), value
    return kept, patch


def _patch(node: NodeFacts, labels: Json, annotations: Json, *, cordon: bool, taint: bool) -> Json:
    spec: Json = {}
    if cordon != node.cordoned:
        spec["unschedulable"] = cordon or None
    if taint != node.has_taint(keys.TAINT):
        spec["taints"] = [*(t for t in node.taints if t["key"] != keys.TAINT), *([_TAINT] if taint else [])] or None
    annotations = {key: value for key, value in annotations.items() if node.annotations.get(key) != value}
    metadata = {name: part for name, part in (("labels", labels), ("annotations", annotations)) if part}
    return {name: part for name, part in (("metadata", metadata), ("spec", spec)) if part}


def release(node: NodeFacts) -> Json:
    hold = node.hold
    if hold is None:
        return {}
    labels = undo(hold.labels | hold.monitors, node.labels)
    annotations = {**undo(hold.annotations, node.annotations), keys.HOLD: None}
    return _patch(node, labels, annotations, cordon=node.cordoned and hold.was_cordoned, taint=False)


def abandon(node: NodeFacts) -> Json:
    """For an uninstall: the cordon and its record stay, and everything else is put back."""
    hold = node.hold
    if hold is None:
        return {}
    left = hold.but(labels={}, annotations={}, monitors={})
    annotations = {**undo(hold.annotations, node.annotations), keys.HOLD: left.text()}
    return _patch(node, undo(hold.labels | hold.monitors, node.labels), annotations, cordon=True, taint=False)


def _stopping_monitors(repair: Repair) -> bool:
    status = repair.status
    return status.phase in (Phase.DRAINING, Phase.REPAIRING) and bool(status.drain and status.drain.monitors_paused_at)


def _wants_taint(repair: Repair, node: NodeFacts) -> bool:
    """The taint keeps NVIDIA's DaemonSets away, which the checks and a driver upgrade both need."""
    status = repair.status
    if status.phase is Phase.REPAIRING or _stopping_monitors(repair):
        return status.rung is Rung.REPLACE_NODE or bool(status.drain and status.drain.keep_taint)
    return status.phase is not Phase.VERIFYING and not neighbours.driver_work(node)


def node_patch(repair: Repair) -> Json:
    node, status = repair.view.node, repair.status
    if node is None:
        return {}
    if status.phase not in HOLDING:
        return release(node)
    hold = node.hold or Hold(remediation="", was_cordoned=node.cordoned)

    keep_off = status.phase is not Phase.QUARANTINED
    wanted_labels = dict(neighbours.KEEP_OFF_LABELS) if keep_off else {}
    if status.rung is Rung.EXTERNAL:
        wanted_labels.pop(neighbours.MEDIK8S_EXCLUDE, None)  # self-node-remediation would skip the node.
    stopping = _stopping_monitors(repair)
    wanted_monitors = {monitor.node_label: monitor.paused_value for monitor in pods.monitors(repair) if stopping}
    labels, label_patch = _converge(hold.labels, wanted_labels, node.labels)
    monitors, monitor_patch = _converge(hold.monitors, wanted_monitors, node.labels)
    annotations, annotation_patch = _converge(
        hold.annotations, neighbours.KEEP_OFF_ANNOTATIONS if keep_off else {}, node.annotations
    )

    done = [s.rung for s in status.steps if s.outcome is Outcome.FAILED or s.rung is Rung.QUARANTINE]
    if status.phase is Phase.VERIFYING and repair.running:
        done.append(repair.running.rung)
    hold = Hold(
        remediation=repair.record.name,
        was_cordoned=hold.was_cordoned and node.cordoned,  # Whoever cordoned it first has since let go.
        tried=max(done, key=lambda rung: rung.rank, default=None),
        labels=labels,
        annotations=annotations,
        monitors=monitors,
    )
    annotation_patch[keys.HOLD] = hold.text()
    return _patch(node, label_patch | monitor_patch, annotation_patch, cordon=True, taint=_wants_taint(repair, node))
