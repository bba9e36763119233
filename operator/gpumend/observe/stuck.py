"""Names the workloads behind a repair of stuck GPUs, so that each is reported once and not for each node."""

from gpumend.api.remediation import RemediationStatus, WorkloadRef
from gpumend.plan import remediations


def _name(workload: WorkloadRef) -> str:
    return f"{workload.namespace}/{workload.name}" if workload.kind == "Pod" else str(workload)


def waiting_workloads(status: RemediationStatus) -> list[str]:
    """The workloads that a repair waits on, as namespace/Kind/name, or namespace/name for a pod with no owner."""
    return [_name(workload) for workload in (status.waiting and status.waiting.workloads) or []]


def workloads(status: RemediationStatus) -> list[str]:
    """The workloads that a repair waits on or has restarted, in the same form."""
    return [_name(workload) for workload in remediations.stuck_workloads(status)]
