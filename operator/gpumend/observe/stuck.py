"""One hung job makes many nodes look stuck. This finds the job, so that it is told of once."""

import re

from gpumend.api.remediation import RemediationStatus, Why
from gpumend.api.vocabulary import Kind

_NAMES_WORKLOADS = (Why.STUCK_WORKLOAD, Why.RESTART_LIMIT, Why.WORKLOAD_PROTECTED)
_SUBJECT = re.compile(r"((?:\S+/\S+ )+)(?:looks stuck|was restarted)")


def only_stuck(status: RemediationStatus) -> bool:
    return bool(status.faults) and all(fault.kind == Kind.STUCK_UTILIZATION for fault in status.faults)


def waiting_workloads(status: RemediationStatus) -> list[str]:
    """As namespace/Kind/name, or namespace/name for a pod with no owner. Until an eviction only the wait names them."""
    wait = status.waiting
    found = _SUBJECT.match(wait.message) if wait and wait.reason in _NAMES_WORKLOADS else None
    return found[1].replace(",", "").split() if found else []


def workloads(status: RemediationStatus) -> list[str]:
    evicted = {f"{pod.namespace}/{pod.owner or pod.name}" for pod in status.evicted_pods if pod.gpus}
    return waiting_workloads(status) or sorted(evicted)
