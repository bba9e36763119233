"""The operator's metrics about jobs: gauges read from its open incidents, and counters fed by its notices."""

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason
from gpumend.api.remediation import WaitReason
from gpumend.observe.metrics import series
from gpumend.plan.job import events
from gpumend.plan.job.events import JobNotice, is_owners_matter

MOST_JOBS = 100


def _workload(incident: GpuJobIncident) -> str:
    """The groups of a LeaderWorkerSet count as one."""
    return f"{incident.spec.workload.kind}/{incident.spec.workload.name}"


def stuck_nodes(incidents: Sequence[GpuJobIncident]) -> Counter[str]:
    """By namespace/Kind/name, the nodes on which a job looks stuck and is not being restarted yet."""
    nodes = Counter[str]()
    for incident in incidents:
        members = incident.status.members
        if incident.status.phase is IncidentPhase.OPEN and members.stuck_pods and not is_owners_matter(incident.status):
            nodes[f"{incident.metadata.namespace}/{_workload(incident)}"] += min(members.stuck_pods, members.nodes)
    return nodes


def incident_gauges(incidents: Sequence[GpuJobIncident]) -> Iterator[Metric]:
    """Only the largest jobs have series of their own, since tenants choose the names."""
    opened = Counter[tuple[str, ...]]()
    for incident in sorted(incidents, key=lambda each: -each.status.members.gpus)[:MOST_JOBS]:
        status, wait = incident.status, incident.status.waiting
        reason = wait.reason if wait and wait.reason in set(WaitReason) else "None"
        person = "true" if wait and wait.needs_person else "false"
        opened[incident.metadata.namespace, _workload(incident), status.phase, reason, person] += 1
    yield series.OPEN_INCIDENTS.family(opened)
    hung = sum(incident.status.members.gpus for incident in incidents if incident.status.hung_since)
    yield series.HUNG_GPUS.family({(): hung})


class JobMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._incidents = series.INCIDENTS.counter(registry)
        self._restarts = series.JOB_RESTARTS.counter(registry)
        self._lost = series.HUNG_GPU_SECONDS.counter(registry)
        for reason in IncidentReason:
            self._incidents.labels(reason)

    def on_job_notice(self, notice: JobNotice) -> None:
        status = notice.incident.status
        if notice.first and status.reason in set(IncidentReason):
            self._incidents.labels(status.reason).inc()
        if notice.reason == events.RESTARTING:
            self._restarts.inc()
        if notice.reason in (events.RESTARTED, events.ENDED) and status.hung_since and status.finished_at:
            seconds = (status.finished_at - status.hung_since).total_seconds()
            self._lost.inc(max(0, seconds) * status.members.gpus)
