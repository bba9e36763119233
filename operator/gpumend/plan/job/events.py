"""What is worth telling about a change in an incident. Events, notifications, metrics and logs all tell the same."""

from dataclasses import dataclass

from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason, IncidentStatus

HUNG = "GpuJobHung"
STUCK = "GpuJobStuck"
"""Some GPUs of the job are stuck, and it is not known to be hung."""
HARDWARE_FAULT = "GpuHardwareFault"
RESTARTING = "GpuJobRestarting"
RESTARTED = "GpuJobRestarted"
ENDED = "GpuJobIncidentEnded"
NEEDS_PERSON = "GpuJobNeedsPerson"


@dataclass(frozen=True)
class JobNotice:
    incident: GpuJobIncident
    """With the status after the change."""
    reason: str
    message: str
    """May hold text from a tenant."""
    warning: bool = True
    needs_person: bool = False
    first: bool = False
    """It is the first notice of its incident."""


def _finding(status: IncidentStatus) -> tuple[str, bool, tuple[str, ...]]:
    return status.reason, status.hung_since is not None, tuple(suspect.pod for suspect in status.suspects)


def job_notices(before: IncidentStatus, incident: GpuJobIncident) -> list[JobNotice]:
    """What to tell when an incident's status has changed from `before`."""
    after, wait, told = incident.status, incident.status.waiting, []
    if _finding(after) != _finding(before):
        hardware = after.reason == IncidentReason.HARDWARE_FAULT
        reason = HARDWARE_FAULT if hardware else HUNG if after.hung_since else STUCK
        sentences = (after.summary, wait.message if wait else None, after.warning)
        message = " ".join(f"{text[0].upper()}{text[1:]}." for text in sentences if text)
        told.append(JobNotice(incident, reason, message, first=before.started_at is None))
    if after.restart and not before.restart:
        told.append(JobNotice(incident, RESTARTING, f"restarting the job: {after.summary}"))
    if after.phase.closed and not before.phase.closed:
        reason = RESTARTED if after.phase is IncidentPhase.RESTARTED else ENDED
        told.append(JobNotice(incident, reason, after.message or "", warning=False))
    asked_before = before.waiting and wait and before.waiting.needs_person and before.waiting.reason == wait.reason
    if wait and wait.needs_person and not asked_before:
        told.append(JobNotice(incident, NEEDS_PERSON, wait.message, needs_person=True))
    return told
