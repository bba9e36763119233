"""`approve job/NAME`: lets the restart of a hung job go on, once."""

from dataclasses import replace

from gpumend.api.incident import GpuJobIncident, IncidentPhase, RestartApproval, read_incident
from gpumend.api.remediation import WaitReason
from gpumend.cli.commands.follow import follow
from gpumend.cli.commands.results import NO_OPERATOR, CommandResult
from gpumend.cli.problems import Problem
from gpumend.cli.reads.incidents import FoundJob, find_job
from gpumend.cli.session import Session
from gpumend.cli.views.screen import PLUGIN
from gpumend.kube.client import ApiError
from gpumend.kube.resources import INCIDENTS
from gpumend.observe.text import counted, sentence, some
from gpumend.plan.job.names import INCIDENT, JobName, command_arguments


def _asks(incident: GpuJobIncident) -> bool:
    wait = incident.status.waiting
    return wait is not None and wait.reason == WaitReason.APPROVAL


def _to_approve(found: FoundJob) -> GpuJobIncident:
    """The one incident that waits for approval."""
    still_open = [each for each in found.incidents if not each.status.phase.closed]
    if not still_open:
        raise Problem(f"{found.name} has no open incident, so there is no restart to approve.")
    asking = [each for each in still_open if _asks(each) and each.spec.approval is None]
    if len(asking) > 1:
        names = some([f"{INCIDENT}/{each.name}" for each in asking])
        raise Problem(f"{len(asking)} incidents of {found.name} wait for approval. Name one: {names}")
    if asking:
        return asking[0]
    incident = still_open[0]
    if incident.spec.approval:
        raise Problem(f"{incident.spec.approval.by} has approved the restart of {incident.path} already.")
    wait = incident.status.waiting
    doing = f"waits for {wait.reason}" if wait else f"is {incident.status.phase}"
    raise Problem(f"{incident.path} {doing}, not for approval: {PLUGIN} explain {command_arguments(incident)}")


def _prompt(incident: GpuJobIncident) -> str:
    """What the approver is agreeing to."""
    status, members = incident.status, incident.status.members
    evicts = f"the restart of {incident.path} evicts {counted(members.pods, 'pod')} on {counted(members.nodes, 'node')}"
    return " ".join(sentence(text) for text in (status.summary, evicts, status.warning) if text)


def _result(incident: GpuJobIncident, message: str, *, ok: bool = True) -> CommandResult:
    command = f"{PLUGIN} explain {command_arguments(incident)}"
    return CommandResult(ok=ok, job=incident.path, incident=incident.name, message=message, command=command)


async def _follow(session: Session, incident: GpuJobIncident, seconds: float) -> CommandResult:
    """Waits until the incident ends, or needs a person again."""

    async def is_over(current: GpuJobIncident) -> bool:
        wait = current.status.waiting
        return current.status.phase.closed or bool(wait and wait.needs_person and not _asks(current))

    where, see = INCIDENTS.within(incident.metadata.namespace), f"explain {command_arguments(incident)}"
    incident = await follow(session.api, where, incident, read_incident, is_over, seconds=seconds, see=see)
    status = incident.status
    if status.waiting and not status.phase.closed:
        return _result(incident, f"{incident.path}: {status.waiting.reason}: {status.waiting.message}", ok=False)
    message = f"{incident.path}: {status.phase}: {status.message}"
    return _result(incident, message, ok=status.phase is IncidentPhase.RESTARTED)


async def _no_operator_runs(session: Session) -> bool:
    """False if that cannot be known, as to a job's owner who may read nothing outside the namespace."""
    try:
        # Here -n names the job's namespace, and not the operator's.
        return await Session(replace(session.flags, namespace=None), session.api).leader() is None
    except ApiError:
        return False


async def approve_job(session: Session, name: JobName, *, yes: bool, wait: float | None) -> CommandResult:
    incident = _to_approve(await find_job(session, name))
    where, user = INCIDENTS.within(incident.metadata.namespace), await session.user()
    if not await session.may("approve", where):
        raise Problem(f"{user} may not approve restarts. The ClusterRole gpumend-approver allows it.")
    session.confirm(_prompt(incident), yes=yes)
    # The UID keeps the approval from reaching a later incident of the same name.
    patch = {"metadata": {"uid": incident.metadata.uid}, "spec": {"approval": RestartApproval(by=user).wire()}}
    incident = read_incident(await session.api.patch(where, incident.name, patch))
    if not incident.status.phase.closed and await _no_operator_runs(session):
        return _result(incident, f"Approved the restart of {incident.path}.{NO_OPERATOR}")
    if wait is not None:
        return await _follow(session, incident, wait)
    if incident.status.phase.closed:
        return _result(incident, f"The incident of {incident.path} has ended meanwhile. Nothing is restarted.")
    return _result(incident, f"Approved the restart of {incident.path}.")
