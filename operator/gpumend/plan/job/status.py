"""The parts of an incident's status that are there only for the reader."""

from datetime import timedelta
from typing import Literal

from gpumend.api.base import Condition, span, stamped
from gpumend.api.incident import GpuJobIncident, IncidentReason, IncidentStatus, JobWait, Members
from gpumend.api.remediation import Wait
from gpumend.plan.job import gates
from gpumend.plan.job.members import Membership
from gpumend.plan.job.retries import restart_warning

LONGEST_WAIT = timedelta(days=1)
"""A job that has been hung for this long asks for a person, unless it is only to be reported."""
_ONLY_REPORTED = (JobWait.OBSERVING, JobWait.WORKLOAD_PROTECTED, JobWait.NO_POLICY, JobWait.OTHERS_WORKING)


def count_members(job: Membership) -> Members:
    members = {member.pod.uid: member for member in (*job.ranks, *job.lost)}.values()
    return Members(
        pods=len(members),
        nodes=len({member.node for member in members}),
        gpus=sum(map(job.gpus, members)),
        stuck_pods=len(job.stuck),
        stuck_gpus=sum(map(job.stuck_count, job.running)),
    )


def _summary(status: IncidentStatus) -> str:
    members, first = status.members, status.suspects[0] if status.suspects else None
    others = f" and {len(status.suspects) - 1} more" if len(status.suspects) > 1 else ""
    where = f" on node {first.node}" if first and first.node else ""
    who = f"pod {first.pod}{where}{others}: {first.reason}" if first else ""
    if status.hung_since and first:
        return f"{members.stuck_pods} of {members.pods} pods wait for {who}"
    if status.hung_since:
        return f"{members.stuck_pods} of {members.pods} pods wait, and nothing shows for which rank"
    if first:
        return f"a hardware fault lies under {who}"
    return f"{members.stuck_gpus} of {members.gpus} GPUs are stuck"


def _warning(job: Membership, stored: IncidentStatus, status: IncidentStatus) -> str | None:
    if status.phase.closed or stored.restart:
        return status.warning
    members = {member.pod.uid: member for member in (*job.ranks, *job.lost)}.values()
    return restart_warning([member.owner for member in members], job.view.controllers, whole=bool(status.hung_since))


def _wait(job: Membership, stored: IncidentStatus, status: IncidentStatus) -> Wait | None:
    wait, earlier, now = status.waiting, stored.waiting, job.view.now
    if job.view.refused and not status.phase.closed:
        wait = Wait(reason=JobWait.WRITE_REFUSED, message=job.view.refused, needs_person=True)
    if wait is None:
        return None
    since = earlier.since if earlier and earlier.since and earlier.reason == wait.reason else now
    overdue = (
        status.hung_since and wait.reason not in _ONLY_REPORTED and now - (status.started_at or now) >= LONGEST_WAIT
    )
    return wait.replace(since=since, needs_person=wait.needs_person or bool(overdue))


def _conditions(status: IncidentStatus, wait: Wait | None, generation: int) -> list[Condition]:
    def condition(kind: str, holds: Literal["True", "False"], reason: str, message: str) -> Condition:
        return Condition(type=kind, status=holds, reason=reason, message=message, observed_generation=generation)

    if status.phase.closed:
        resolved = condition("Resolved", "True", status.phase, status.message or "")
    else:
        resolved = condition("Resolved", "False", wait.reason if wait else status.phase, wait.message if wait else "")
    if wait and wait.needs_person:
        return [resolved, condition("NeedsPerson", "True", wait.reason, wait.message)]
    return [resolved, condition("NeedsPerson", "False", "No", "")]


def with_conditions(job: Membership, incident: GpuJobIncident, status: IncidentStatus) -> IncidentStatus:
    """The status with its reason, summary, warning, conditions and expiry, which follow from its other fields."""
    wait, generation = _wait(job, incident.status, status), incident.metadata.generation
    kept_for = (
        span(each) for spec in gates.policies(job) for each in (spec.timers.retention, spec.limits.restarts_within)
    )
    return status.replace(
        reason=IncidentReason.HARDWARE_FAULT if status.faults else IncidentReason.HUNG,
        summary=_summary(status),
        warning=_warning(job, incident.status, status),
        waiting=wait,
        job_key=job.view.job.key,
        selector=job.view.job.selector,
        observed_generation=generation,
        expires_at=status.finished_at + max(kept_for) if status.finished_at else None,
        conditions=stamped(incident.status.conditions, _conditions(status, wait, generation), job.view.now),
    )
