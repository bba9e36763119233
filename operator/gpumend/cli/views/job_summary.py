"""Where one job's incident stands, and what a person should do about it."""

from pydantic import Field

from gpumend.api.base import Model, Time
from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason, Members, SuspectPod
from gpumend.cli.views.node_summary import State
from gpumend.plan.job.names import command_arguments
from gpumend.plan.waits import Advice, advice_for_job, wait_type


class JobSummary(Model):
    job: str
    """As namespace/Kind/name."""
    namespace: str
    incident: str
    arguments: str = Field(exclude=True)
    """How a command names the job."""
    state: State
    phase: IncidentPhase
    finding: str
    """Hung, Idle, Working or HardwareFault; or Stuck, if some of its GPUs are and it is not known to be hung."""
    summary: str
    suspects: list[SuspectPod]
    members: Members
    reason: str = ""
    """What it waits for, or else its phase."""
    message: str = ""
    since: Time | None = None
    until: Time | None = None
    advice: Advice | None = None


def _state(incident: GpuJobIncident) -> State:
    status, wait = incident.status, incident.status.waiting
    if status.phase.closed:
        return State.HEALTHY
    if wait and wait.needs_person:
        return State.NEEDS_PERSON
    if status.phase is IncidentPhase.RESTARTING:
        return State.REPAIRING
    return State.REPORTED if wait and wait_type(wait.reason).only_reported else State.WAITING


def _finding(incident: GpuJobIncident) -> str:
    status = incident.status
    if status.hung_since:
        return IncidentReason.HUNG
    return "Stuck" if status.reason in ("", IncidentReason.HUNG) else status.reason


def _advice(incident: GpuJobIncident) -> Advice | None:
    status, wait = incident.status, incident.status.waiting
    if wait is None or status.phase.closed:
        return None
    if not (wait.needs_person or (wait_type(wait.reason).offers_restart and (status.verdict or status.hung_since))):
        return None
    return advice_for_job(wait.reason, command_arguments(incident), incident.metadata.namespace)


def summarize_job(incident: GpuJobIncident) -> JobSummary:
    status = incident.status
    wait = None if status.phase.closed else status.waiting
    return JobSummary(
        job=incident.path,
        namespace=incident.metadata.namespace,
        incident=incident.name,
        arguments=command_arguments(incident),
        state=_state(incident),
        phase=status.phase,
        finding=_finding(incident),
        summary=status.summary,
        suspects=status.suspects,
        members=status.members,
        reason=wait.reason if wait else status.phase,
        message=(wait.summary or wait.message) if wait else status.message or "",
        since=status.hung_since or status.stalled_since or status.started_at or incident.metadata.creation_timestamp,
        until=wait.until if wait else None,
        advice=_advice(incident),
    )
