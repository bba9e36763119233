"""What is worth telling about a change in an incident. Events, notifications, metrics and logs all tell the same."""

from dataclasses import dataclass
from datetime import datetime

from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason, IncidentStatus
from gpumend.api.ranks import Verdict
from gpumend.plan.job.status import cost, gpu_hours, summary

HUNG = "GpuJobHung"
"""The job makes no progress. The message names the suspect, and what comes next."""
STUCK = "GpuJobStuck"
"""Some ranks have waited long, but the job is not known to be hung."""
IDLE = "GpuJobIdle"
"""The job has done nothing for ten minutes."""
HARDWARE_FAULT = "GpuHardwareFault"
"""A node under the job has a hardware fault."""
RESTARTING = "GpuJobRestarting"
"""The restart has begun."""
RESTARTED = "GpuJobRestarted"
"""The restart is over."""
ENDED = "GpuJobIncidentEnded"
"""The incident has ended without a restart."""
NEEDS_PERSON = "GpuJobNeedsPerson"
"""The restart waits for someone, such as an approver."""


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


def is_owners_matter(status: IncidentStatus) -> bool:
    """Whether an incident is about a job that works or is idle, and asks nothing of anyone but its owner."""
    quiet = status.reason in (IncidentReason.WORKING, IncidentReason.IDLE)
    return quiet and not (status.restart or status.hung_since or (status.waiting and status.waiting.needs_person))


def _finding(status: IncidentStatus) -> tuple[object, ...]:
    return status.reason, status.verdict, status.proven, tuple((each.pod, each.place) for each in status.suspects)


def _reason(status: IncidentStatus) -> str:
    if status.reason == IncidentReason.HARDWARE_FAULT:
        return HARDWARE_FAULT
    return IDLE if status.verdict == Verdict.IDLE else HUNG if status.hung_since else STUCK


def job_notices(before: IncidentStatus, incident: GpuJobIncident, now: datetime) -> list[JobNotice]:
    """What to tell when an incident's status has changed from `before`."""
    after, wait, told = incident.status, incident.status.waiting, []
    hours = gpu_hours(after, now)
    so_far = None if hours is None else f"that has cost {cost(hours)} so far"
    if _finding(after) != _finding(before):
        sentences = (summary(after, now), so_far, wait.message if wait else None, after.warning)
        message = " ".join(f"{text[0].upper()}{text[1:]}." for text in sentences if text)
        told.append(JobNotice(incident, _reason(after), message, first=before.started_at is None))
    if after.restart and not before.restart:
        what = "one of its pods" if after.pod_uid else "the job"
        told.append(
            JobNotice(
                incident, RESTARTING, "; ".join(filter(None, (f"restarting {what}: {summary(after, now)}", so_far)))
            )
        )
    if after.phase.closed and not before.phase.closed:
        reason = RESTARTED if after.phase is IncidentPhase.RESTARTED else ENDED
        told.append(JobNotice(incident, reason, after.message or "", warning=False))
    asked_before = before.waiting and wait and before.waiting.needs_person and before.waiting.reason == wait.reason
    if wait and wait.needs_person and not asked_before:
        told.append(JobNotice(incident, NEEDS_PERSON, wait.message, needs_person=True))
    return told
