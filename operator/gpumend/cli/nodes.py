"""Small questions about one node's snapshot that only commands ask. The planner's own are in `plan/queries.py`."""

from collections.abc import Iterable
from dataclasses import replace

from gpumend.api.base import Meta
from gpumend.api.health import HealthStatus
from gpumend.api.maintenance import PlannedStep, PlannedWork
from gpumend.api.pause import Pause, node_pause
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import GpuRemediation, RemediationSpec
from gpumend.plan import isolation, queries, remediations
from gpumend.plan.gpu_users import GpuUsers
from gpumend.plan.maintenance import rollout
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify.baseline import baseline
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState


def reported(node: NodeSnapshot) -> HealthStatus:
    """What the node's agent has reported. It is empty if there is no GpuHealth."""
    return node.health.status if node.health else HealthStatus()


def exists(node: NodeSnapshot) -> bool:
    """Whether more is left of the node than its records."""
    return bool(node.node or node.health)


def is_cordoned(node: NodeSnapshot) -> bool:
    return bool(node.node and node.node.cordoned)


def is_held(node: NodeSnapshot) -> bool:
    """Whether gpumend holds the whole node."""
    return bool(node.node and node.node.hold and not node.node.hold.in_service)


def held_gpu(node: NodeSnapshot) -> str | None:
    """The address of the one card that is out."""
    card = isolation.held_gpu(node)
    return card.pci if card else None


def pause_of(node: NodeSnapshot) -> Pause | None:
    return node_pause(node.node.annotations, node.now) if node.node else None


def planned_work_of(node: NodeSnapshot) -> PlannedWork | None:
    """The planned work that has the node now."""
    return remediations.planned_work(queries.active_record(node))


def newest_records(node: NodeSnapshot) -> list[GpuRemediation]:
    """The node's records, the newest first."""
    return sorted(
        node.records, key=lambda r: (r.status.started_at or r.metadata.creation_timestamp, r.name), reverse=True
    )


def gpu_pods(node: NodeSnapshot) -> set[str]:
    """The pods that the agent sees on the node's GPUs, as namespace/name."""
    return {path for gpu in reported(node).gpus for path in gpu.pods or []}


def is_drained(pod: PodFacts, namespace: str) -> bool:
    """Whether a drain of its whole node would evict the pod. gpumend is installed in `namespace`."""
    return scope.is_evictable(pod, namespace) and not (pod.daemon or pod.dies_at)


def daemon_sets_on_gpus(node: NodeSnapshot, pods: Iterable[PodFacts]) -> list[str]:
    """The DaemonSets, as namespace/Kind/name, whose pods among these have GPUs of the node."""
    daemons = [pod for pod in pods if pod.daemon and not pod.finished]
    return sorted({str(pod.workload) for pod in GpuUsers.of(daemons, reported(node).gpus).pods})


def waiting_hold(node: NodeSnapshot) -> str | None:
    """The name of a GpuMaintenance with the step Hold that has yet to take the node."""
    begun = {record.spec.planned.maintenance_uid for record in queries.open_records(node) if record.spec.planned}
    holds = (m for m in node.maintenances.values() if m.spec.step is PlannedStep.HOLD and m.metadata.uid not in begun)
    return next((hold.name for hold in holds if node.node and rollout.awaits_turn(hold, node.node)), None)


def open_repair(node: NodeSnapshot, record: GpuRemediation, pods: OnDemandState | None) -> Repair:
    """A stored repair as the planner would take it up."""
    return Repair(replace(node, details=pods), record, record.status)


def draft_repair(node: NodeSnapshot, spec: RemediationSpec, pods: OnDemandState | None = None) -> Repair:
    """A repair that has not been asked for yet, to see what it would do."""
    record = GpuRemediation(metadata=Meta(name=""), spec=spec)
    return open_repair(node, record.replace(status=record.status.replace(baseline=baseline(node))), pods)
