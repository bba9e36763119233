"""Questions that one GpuRemediation answers by itself."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from gpumend.api.health import Fault
from gpumend.api.maintenance import PlannedEnd, PlannedWork
from gpumend.api.pods import workload_of
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus, WorkloadRef
from gpumend.api.vocabulary import AGENT_SOURCES, NODE_SOURCES, Kind, Phase, Source, StepKind
from gpumend.plan.steps import STEPS, Start

_CLUSTER_SOURCES = (Source.DRILL, Source.DEVICE_PLUGIN, *NODE_SOURCES)


def was_quarantined(status: RemediationStatus) -> bool:
    """Whether the node is in quarantine, or is being checked for its release."""
    return bool(status.steps) and status.steps[-1].rung is StepKind.QUARANTINE


def is_set_aside(status: RemediationStatus) -> bool:
    """Whether the record holds nothing but one card, which only waits for a person."""
    if status.isolation is None or status.isolation.needs_node:
        return False
    return status.phase is Phase.QUARANTINED or (status.phase is Phase.WAITING and bool(status.in_maintenance_since))


def is_being_released(record: GpuRemediation) -> bool:
    release = record.spec.release
    return release is not None and release.id != record.status.handled_release


def planned_work(record: GpuRemediation | None, status: RemediationStatus | None = None) -> PlannedWork | None:
    """The planned work that a record is for, unless its node was quarantined. `status` replaces the stored one."""
    return None if record is None or was_quarantined(status or record.status) else record.spec.planned


def step_ran(status: RemediationStatus) -> bool:
    """Whether a step has, or may have, done something to the node."""
    return any(step.outcome not in (Outcome.NOT_RUN, Outcome.SKIPPED) for step in status.steps)


def needs_checks(status: RemediationStatus) -> bool:
    """Whether a fault, a step or a person has put the node in doubt, so that only the checks can give it back."""
    held_for_fault = status.faults and status.cordoned_at
    return step_ran(status) or bool(
        held_for_fault or status.continues or status.in_maintenance_since or status.failed_at
    )


def completed(status: RemediationStatus) -> bool:
    """Whether planned work did what was asked. A Hold has done so even if its person ends it without checks."""
    held = status.in_maintenance_since is not None and status.reason == PlannedEnd.RELEASED
    return (held or status.reason == PlannedEnd.COMPLETED) and not status.failed_at


def was_forced(record: GpuRemediation, status: RemediationStatus | None = None) -> bool:
    """Whether a person ended it with `release --force`. `status` replaces the stored one."""
    status, release = status or record.status, record.spec.release
    return bool(release and release.force and release.id == status.handled_release and status.answered)


def is_drill(status: RemediationStatus) -> bool:
    return bool(status.faults) and all(fault.source == Source.DRILL for fault in status.faults)


def only_stuck(status: RemediationStatus) -> bool:
    """Whether the repair is for nothing but a stuck workload."""
    return bool(status.faults) and all(fault.kind == Kind.STUCK_UTILIZATION for fault in status.faults)


def only_restarts(status: RemediationStatus) -> bool:
    """Whether the repair has come no further than restarting a workload."""
    return status.rung is not None and STEPS[status.rung].start is Start.EVICTION


def hardware_step_had(status: RemediationStatus, *outcomes: Outcome) -> bool:
    """Whether a real fault met a reset or a stronger step with one of these outcomes."""
    real = bool(status.faults) and not is_drill(status)
    return real and any(STEPS[step.rung].repairs_hardware and step.outcome in outcomes for step in status.steps)


def stuck_workloads(status: RemediationStatus) -> list[WorkloadRef]:
    """The workloads that a repair waits on; or else, those whose GPU pods it evicted."""
    if status.waiting and status.waiting.workloads:
        return status.waiting.workloads
    evicted = {workload_of(pod.namespace, pod.name, pod.owner) for pod in status.evicted_pods if pod.gpus}
    return sorted(evicted, key=str)


def uuids(status: RemediationStatus) -> set[str]:
    """The GPUs that the machine had when the repair began."""
    return {gpu.uuid for gpu in (status.baseline.gpus if status.baseline else ()) if gpu.uuid}


def began(fault: Fault, now: datetime, skew: timedelta) -> datetime:
    """When a fault began on the cluster's clock, given how far its node's clock is ahead."""
    if not skew or fault.source in _CLUSTER_SOURCES:
        return fault.first_seen
    if fault.source in AGENT_SOURCES:
        return fault.first_seen - skew
    # Another probe may run on the node or elsewhere. The later of the possible times is the cautious one.
    earlier, later = sorted((fault.first_seen, fault.first_seen - skew))
    return later if later <= now + timedelta(seconds=5) else earlier


def recorded_start(status: RemediationStatus, fault: Fault) -> datetime:
    """When a recorded fault began on the cluster's clock."""
    skew = timedelta(seconds=status.clock_skew_seconds or 0)
    return began(fault, status.finished_at or status.cordoned_at or status.started_at or fault.first_seen, skew)


def goes_on(fault: Fault, listed: Iterable[Fault]) -> bool:
    """Whether a fault is still listed. A kernel line that gets worse is a new episode of it."""
    return any(each.key == fault.key or (each.id == fault.id and fault.source == Source.KERNEL_LOG) for each in listed)
