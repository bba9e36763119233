"""The one Node patch that makes cordon, taint, labels and the record of them what a repair needs now."""

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.hold import Change, HeldGpu, Hold, undo
from gpumend.api.maintenance import PlannedEnd
from gpumend.api.nodes import SLURM_REASON, NodeFacts
from gpumend.api.pods import is_daemon_set
from gpumend.api.remediation import Outcome
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan import isolation, other_controllers, remediations
from gpumend.plan.node.drain import monitors
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Start
from gpumend.plan.transitions import HOLDING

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


def _given_back(node: NodeFacts, card: HeldGpu | None, *, cordon: bool = False) -> Json:
    """The patch that undoes everything that gpumend changed on a Node, but for a card and a cordon for its sake."""
    hold, card_text = node.hold, {keys.HELD_GPU: card.text() if card else None}
    if hold is None and not cordon:
        return _patch(node, {}, card_text, cordon=node.cordoned, taint=False)
    hold = hold or Hold(remediation="", in_service=True)
    theirs = node.cordoned and not hold.owns_cordon
    left = Hold(remediation=card.remediation, was_cordoned=theirs).text() if card and cordon else None
    labels = undo(hold.labels | hold.monitors, node.labels)
    annotations = {**undo(hold.annotations, node.annotations), keys.HOLD: left, **card_text}
    if hold.owns_cordon and not cordon:
        # A driver rollout that began during the repair took our cordon for an administrator's.
        annotations[other_controllers.UPGRADE_FOUND_CORDON] = None
        annotations[other_controllers.NETWORK_UPGRADE_FOUND_CORDON] = None
    return _patch(node, labels, annotations, cordon=cordon or theirs, taint=False)


def release(node: NodeFacts) -> Json:
    """The patch that undoes everything that gpumend changed on a Node."""
    return _given_back(node, None)


def around_card(node: NodeFacts, card: HeldGpu) -> Json:
    """The patch that cordons the node of a card that is out, and changes nothing else. Empty if we have done so."""
    hold = node.hold or Hold(remediation=card.remediation, in_service=True)
    if not hold.in_service and node.cordoned:
        return {}
    hold = hold.replace(in_service=False, was_cordoned=node.cordoned and not hold.owns_cordon)
    annotations = {keys.HOLD: hold.text(), keys.HELD_GPU: card.text()}
    return _patch(node, {}, annotations, cordon=True, taint=node.has_taint(keys.TAINT))


def abandon(node: NodeFacts) -> Json:
    """The patch for an uninstall: the cordon and its record stay, and everything else is put back.

    A node with a card out is cordoned, since nobody would move its rule after a reboot.
    """
    hold, card = node.hold, node.held_gpu
    if card and (hold is None or hold.in_service):
        return _given_back(node, card, cordon=True)
    if hold is None:
        return {}
    left = hold.replace(labels={}, annotations={}, monitors={})
    annotations = {**undo(hold.annotations, node.annotations), keys.HOLD: left.text()}
    return _patch(node, undo(hold.labels | hold.monitors, node.labels), annotations, cordon=True, taint=False)


def _stopping_monitors(repair: Repair) -> bool:
    status = repair.status
    return status.phase in (Phase.DRAINING, Phase.REPAIRING) and bool(status.drain and status.drain.monitors_paused_at)


def _in_service(repair: Repair) -> bool:
    """Whether the repair needs only its card. Its node may still be cordoned for a while."""
    card = repair.status.isolation
    return card is not None and not card.needs_node


def _wants_taint(repair: Repair, node: NodeFacts) -> bool:
    """Whether the taint should be on. It keeps away NVIDIA's DaemonSets, which checks and driver upgrades need."""
    status = repair.status
    if _in_service(repair):
        return _stopping_monitors(repair) and bool(status.drain and status.drain.keep_taint)
    if not repair.purpose.repairs and not _stopping_monitors(repair):
        # The node is not unhealthy. Only a DaemonSet whose pod had to leave needs more than the cordon.
        evicted_daemon = any(is_daemon_set(pod.owner) for pod in status.evicted_pods)
        return evicted_daemon and status.phase in (Phase.WAITING, Phase.DRAINING)
    if status.phase is Phase.REPAIRING or _stopping_monitors(repair):
        deleting = status.rung is not None and STEPS[status.rung].start is Start.NODE_DELETION
        return deleting or bool(status.drain and status.drain.keep_taint)
    needs_daemons = status.phase is Phase.VERIFYING or repair.restarts_device_plugin
    return not (needs_daemons or other_controllers.driver_work(node))


def _keep_off_labels(repair: Repair) -> dict[str, str]:
    """The labels that keep other controllers off the node."""
    labels = dict(other_controllers.KEEP_OFF_LABELS)
    template, step = repair.policy.escalation.external, repair.status.rung
    # The exclusion label removes self-node-remediation's agent from the node, too early for it to come back in time.
    needs_agent = template is not None and template.kind == "SelfNodeRemediationTemplate"
    if needs_agent or (step and STEPS[step].start is Start.EXTERNAL_OBJECT):
        del labels[other_controllers.MEDIK8S_EXCLUDE]
    return labels


def _admitted(repair: Repair, node: NodeFacts, patch: Json) -> Json:
    """The patch, with the start-up taint removed if this record has proved the new node or a person has forced it."""
    work, new_nodes, status = repair.record.spec.planned, repair.policy.new_nodes, repair.status
    proved = status.phase is Phase.SUCCEEDED or status.reason == PlannedEnd.RELEASED
    if not (work and work.cause == "NewNode" and proved and new_nodes and node.has_taint(new_nodes.taint)):
        return patch
    taints = [taint for taint in node.taints if taint["key"] not in (keys.TAINT, new_nodes.taint)]
    return {**patch, "spec": {**patch.get("spec", {}), "taints": taints or None}}


def _strongest_tried(repair: Repair) -> StepKind | None:
    """What the Node has to remember in case the record is deleted."""
    status = repair.status
    if status.carried_over and status.carried_over.quarantine:
        return StepKind.QUARANTINE
    done = [step.rung for step in status.steps if step.outcome is Outcome.FAILED or step.rung is StepKind.QUARANTINE]
    if status.phase is Phase.VERIFYING and repair.running:
        done.append(repair.running.rung)
    return max(done, key=lambda step: step.rank, default=None) if repair.purpose.repairs else None


def node_patch(repair: Repair) -> Json:
    """The patch that brings the Node in line with the repair's phase. Empty if it is in line already."""
    node, status = repair.snapshot.node, repair.status
    if node is None or repair.passes_hold_on:
        return {}
    aside = isolation.set_aside(repair.snapshot)
    aside = aside if aside and aside.remediation != repair.record.name else None
    if status.phase not in HOLDING or repair.stays_uncordoned:
        in_doubt = aside is not None and isolation.doubt(repair.snapshot, aside) is not None
        return _admitted(repair, node, _given_back(node, aside, cordon=in_doubt))
    card = isolation.held_by(repair.record.name, status) or aside
    cordon = status.isolation is None or status.isolation.cordoned_for is not None
    if remediations.is_set_aside(status):
        return _given_back(node, card, cordon=cordon)
    hold = node.hold or Hold(remediation="", in_service=True)
    theirs = node.cordoned and not hold.owns_cordon  # Whoever cordoned it first may have let go since.
    keep_off = status.phase is not Phase.QUARANTINED
    stopped = monitors.labels_to_pause(repair) if _stopping_monitors(repair) else []
    wanted_labels = _keep_off_labels(repair) if keep_off else {}
    wanted_monitors = {monitor.node_label: monitor.paused_value for monitor in stopped}
    wanted_annotations = {SLURM_REASON: f"gpumend: {repair.purpose.summary}"[:200]} if cordon else {}
    wanted_annotations |= other_controllers.KEEP_OFF_ANNOTATIONS if keep_off else {}
    labels, label_patch = _converge(hold.labels, wanted_labels, node.labels)
    paused, monitor_patch = _converge(hold.monitors, wanted_monitors, node.labels)
    annotations, annotation_patch = _converge(hold.annotations, wanted_annotations, node.annotations)
    hold = Hold(
        remediation=repair.record.name,
        was_cordoned=cordon and theirs,
        in_service=not cordon,
        tried=_strongest_tried(repair),
        labels=labels,
        annotations=annotations,
        monitors=paused,
    )
    annotation_patch |= {keys.HOLD: hold.text(), keys.HELD_GPU: card.text() if card else None}
    taint = _wants_taint(repair, node)
    return _patch(node, label_patch | monitor_patch, annotation_patch, cordon=cordon or theirs, taint=taint)
