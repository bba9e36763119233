"""Where one job's incident stands, and what a person should do about it."""

from pydantic import Field

from gpumend.api.base import Model, Time
from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason, JobWait, Members, SuspectPod
from gpumend.cli.views.node_summary import Advice, State
from gpumend.cli.views.screen import PLUGIN
from gpumend.plan.job.names import command_arguments

_ONLY_REPORTED = (
    JobWait.OBSERVING,
    JobWait.OTHERS_WORKING,
    JobWait.CANNOT_TELL,
    JobWait.FEW_STUCK,
    JobWait.IDLE,
    JobWait.NOT_STARTED,
    JobWait.WORKLOAD_PROTECTED,
    JobWait.NO_POLICY,
)
_RESTART = PLUGIN + " restart {job}"
_BY_HAND = "If you have seen enough, restart it yourself."
_OFFERS_RESTART = (JobWait.OBSERVING, JobWait.OWN_TIMEOUTS, JobWait.IDLE, JobWait.CANNOT_TELL, JobWait.FEW_STUCK)
_ADVICE: dict[str, tuple[str, str | None]] = {
    JobWait.APPROVAL: ("Approve the restart, or leave the job as it is.", PLUGIN + " approve {job}"),
    **dict.fromkeys(_OFFERS_RESTART, (f"gpumend will not restart it. {_BY_HAND}", _RESTART)),
    JobWait.OWN_TIMEOUTS: (_BY_HAND, _RESTART),
    JobWait.OTHERS_WORKING: ("Ask its owner whether that rank should take this long. If not, restart it.", _RESTART),
    JobWait.WORKLOAD_PROTECTED: ("gpumend will not restart it. If it does hang, its owner has to.", None),
    JobWait.NO_POLICY: ("Let a policy cover all of the job's nodes, or have its owner restart it.", None),
    JobWait.PAUSED: ("Lift the pause, if its reason is gone.", None),
    JobWait.RESTART_LIMIT: ("Restarts do not cure it. Its owner has to look at the suspect.", None),
    JobWait.EVICTION_REFUSED: (
        "Loosen what refuses the eviction, or have the job's owner restart it.",
        "kubectl get poddisruptionbudgets -n {namespace}",
    ),
    JobWait.PODS_LEAVING: ("Look for a finalizer or a long grace period on those pods.", None),
    JobWait.WRITE_REFUSED: ("Let the operator make that call: look for an admission rule or a missing right.", None),
}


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
    return State.REPORTED if wait and wait.reason in _ONLY_REPORTED else State.WAITING


def _finding(incident: GpuJobIncident) -> str:
    status = incident.status
    if status.hung_since:
        return IncidentReason.HUNG
    return "Stuck" if status.reason in ("", IncidentReason.HUNG) else status.reason


def _advice(incident: GpuJobIncident) -> Advice | None:
    wait = incident.status.waiting
    if wait is None or wait.reason not in _ADVICE or incident.status.phase.closed:
        return None
    if not wait.needs_person and not (
        wait.reason in _OFFERS_RESTART and (incident.status.verdict or incident.status.hung_since)
    ):
        return None
    text, command = _ADVICE[wait.reason]
    if command:
        command = command.format(job=command_arguments(incident), namespace=incident.metadata.namespace)
    return Advice(text=text, command=command)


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
