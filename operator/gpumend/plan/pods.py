"""Verdicts on pods: which are in a rung's way, which may be asked to leave now, and which cannot leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import span
from gpumend.api.policy import Monitor
from gpumend.api.remediation import AffectedPod
from gpumend.api.vocabulary import Rung, Severity
from gpumend.plan import ladder
from gpumend.plan.budget import Urgency
from gpumend.plan.facts import PodFacts
from gpumend.plan.gates import TAKES_NODE_DOWN
from gpumend.plan.repair import Repair

MAX_RECORDED = 500


def names(pods: Sequence[PodFacts]) -> str:
    paths = sorted(pod.path for pod in pods)
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _listed(repair: Repair, gpus: Sequence[str] = ()) -> set[str]:
    known = repair.view.health.status.gpus if repair.view.health else []
    return {path for gpu in known if not gpus or gpu.pci in gpus for path in gpu.pods or []}


def _is_ours(repair: Repair, pod: PodFacts) -> bool:
    return pod.namespace == repair.view.namespace and pod.labels.get(keys.APP_LABEL) == keys.APP_NAME


def _movable(repair: Repair) -> list[PodFacts]:
    return [pod for pod in repair.details.pods if not (pod.finished or pod.mirror or _is_ours(repair, pod))]


def on_gpus(repair: Repair, gpus: Sequence[str], *, cautious: bool = True) -> list[PodFacts]:
    """A GPU pod that the agent has not placed could be anywhere, and counts unless these GPUs' pods are known."""
    here, anywhere = _listed(repair, gpus), _listed(repair)
    unplaced = cautious or not here or not gpus
    return [pod for pod in _movable(repair) if pod.path in here or (unplaced and pod.gpus and pod.path not in anywhere)]


def in_scope(repair: Repair, rung: Rung) -> list[PodFacts]:
    if rung in TAKES_NODE_DOWN:
        return [pod for pod in _movable(repair) if not pod.daemon]
    return on_gpus(repair, ladder.gpus_for(repair, rung), cautious=rung is Rung.RESET_GPU)


def spared(repair: Repair) -> list[str]:
    return sorted(pod.static_uid or pod.uid for pod in repair.details.pods if pod.daemon or pod.mirror)


def on_dead_gpus(repair: Repair) -> list[PodFacts]:
    """Only pods that the agent has placed there: a guess is not enough to go past a disruption budget."""
    dead = [t.fault.pci for t in repair.treatments if t.fault.severity is Severity.CRITICAL and not t.stuck]
    listed = _listed(repair, [] if None in dead else [pci for pci in dead if pci]) if dead else set()
    return [pod for pod in _movable(repair) if pod.path in listed]


@dataclass(frozen=True)
class Verdicts:
    evict: list[PodFacts]
    finishing: list[PodFacts]
    finish_by: datetime
    leaving: list[PodFacts]
    cannot_die: list[PodFacts]
    returned: list[PodFacts]
    held_back: list[PodFacts]
    """Pods without a GPU, which need not go before the jobs have finished."""

    @property
    def clear(self) -> bool:
        return not (self.evict or self.finishing or self.leaving or self.returned or self.held_back)


def judge(repair: Repair, rung: Rung) -> Verdicts:
    policy, status = repair.policy.drain, repair.status
    scope = in_scope(repair, rung)
    margin = span(policy.termination_margin)
    # Deletion timestamps are whole seconds.
    cannot_die = [pod for pod in scope if pod.dies_at and pod.dies_at + margin + timedelta(seconds=1) <= repair.now]
    alive = [pod for pod in scope if not pod.dies_at]

    degraded = repair.urgency is Urgency.DEGRADED
    patience = policy.degraded_finish_within if degraded else policy.bystanders_finish_within
    finish_by = (status.cordoned_at or repair.now) + span(patience)
    victims = [] if degraded else on_gpus(repair, repair.gpus, cautious=False)
    using = on_gpus(repair, [])
    finishing = [pod for pod in alive if pod in using and pod not in victims] if finish_by > repair.now else []
    held_back = [pod for pod in alive if finishing and pod not in using]

    evicted = {(pod.namespace, pod.owner) for pod in status.evicted_pods if pod.state == "Evicted"}
    attempt = status.drain.started_at.replace(microsecond=0) if status.drain and not status.drain.retry_at else None
    asked = {pod.uid for pod in status.evicted_pods}
    returned = [
        pod
        for pod in alive
        if attempt
        and pod.created >= attempt
        and (pod.namespace, pod.owner) in evicted
        and pod.owner
        and pod.uid not in asked
    ]
    evict = [pod for pod in alive if pod not in (*finishing, *held_back, *returned)]
    leaving = [pod for pod in scope if pod.dies_at and pod not in cannot_die]
    return Verdicts(evict, finishing, finish_by, leaving, cannot_die, returned, held_back)


def affected(pod: PodFacts) -> AffectedPod:
    return AffectedPod(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        owner=pod.owner,
        gpus=pod.gpus,
        may_return=pod.may_return or None,
    )


def account(repair: Repair, asked: Sequence[PodFacts] = (), cannot_die: Sequence[PodFacts] = ()) -> Repair:
    """Pods are recorded before they are evicted, so that none is lost from the record in a crash."""
    alive = {pod.uid for pod in repair.details.pods if not pod.dies_at}
    recorded = {pod.uid: pod for pod in repair.status.evicted_pods}
    for uid, entry in recorded.items():
        if entry.state == "Evicting" and uid not in alive:
            recorded[uid] = entry.but(state="Evicted")
    recorded |= {pod.uid: affected(pod) for pod in asked if pod.uid not in recorded}
    recorded |= {pod.uid: affected(pod).but(state="CannotDie") for pod in cannot_die}
    return repair.but(evicted_pods=list(recorded.values())[-MAX_RECORDED:])


def monitors(repair: Repair) -> list[Monitor]:
    """Those that this node has."""
    labels = repair.view.node.labels if repair.view.node else {}
    listed = (*repair.policy.reset.monitors, *repair.policy.reset.extra_monitors)
    return [monitor for monitor in listed if monitor.add_if_absent or monitor.node_label in labels]


def monitor_pods(repair: Repair) -> list[PodFacts]:
    labels = {monitor.node_label for monitor in monitors(repair)}
    return [pod for pod in _movable(repair) if pod.daemon and pod.selected_labels & labels]


def pods_to_stop(repair: Repair) -> list[PodFacts]:
    """DaemonSet pods that hold the GPU and that no node label stops."""
    selectors = [selector.items() for selector in repair.policy.reset.stop_pods if selector]
    by_label = monitor_pods(repair)
    return [
        pod
        for pod in _movable(repair)
        if pod.daemon and pod not in by_label and any(selector <= pod.labels.items() for selector in selectors)
    ]
