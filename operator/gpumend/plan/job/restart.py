"""A job's one restart: the suspects are evicted, the job's controller gets its turn, and then the rest go."""

from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.incident import IncidentPhase, IncidentStatus, JobWait, Restart
from gpumend.api.remediation import Wait
from gpumend.api.vocabulary import Mode
from gpumend.plan.job import gates
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member

EVICTION_RETRY = timedelta(seconds=5)
_SECOND = timedelta(seconds=1)


def created_before(job: Membership) -> datetime:
    """A time after the creation of every old member. Creation times are whole seconds."""
    replacements = {member.pod.uid for member in job.replacements}
    return max(member.pod.created for member in job.running if member.pod.uid not in replacements) + _SECOND


def _old_members(job: Membership, restart: Restart) -> list[Member]:
    return [m for m in job.with_gpus if m.node and m.present and m.pod.created < restart.created_before]


def _finished(job: Membership, status: IncidentStatus, message: str) -> IncidentStatus:
    return status.replace(phase=IncidentPhase.RESTARTED, message=message, waiting=None, finished_at=job.view.now)


def _refusal(job: Membership, status: IncidentStatus, asked: list[Member]) -> Wait | None:
    refused = [member for member in asked if member.pod.uid in job.view.refusals]
    if not refused:
        return None
    refusal = job.view.refusals[refused[0].pod.uid]
    earlier = status.waiting if status.waiting and status.waiting.reason == JobWait.EVICTION_REFUSED else None
    patience = min(span(policy.drain.blocked_after) for policy in gates.policies(job))
    overdue = earlier is not None and earlier.since is not None and job.view.now >= earlier.since + patience
    message = earlier.message if earlier else f"cannot evict {refused[0].pod.name}: {refusal.message}"
    return Wait(reason=JobWait.EVICTION_REFUSED, message=message, needs_person=overdue or not refusal.by_budget)


def _leaving(job: Membership, old: list[Member]) -> Wait:
    margin = max(span(policy.drain.termination_margin) for policy in gates.policies(job))
    deadlines = [(member.pod.dies_at + margin + 5 * _SECOND, member.pod.name) for member in old if member.pod.dies_at]
    if late := [name for deadline, name in deadlines if deadline <= job.view.now]:
        return Wait(reason=JobWait.PODS_LEAVING, message=f"{late[0]} has outlived its grace period", needs_person=True)
    return Wait(reason=JobWait.PODS_LEAVING, message="its old pods are leaving")


def _due(job: Membership, members: list[Member]) -> list[Member]:
    refusals, now = job.view.refusals, job.view.now
    return [m for m in members if m.pod.uid not in refusals or refusals[m.pod.uid].at + EVICTION_RETRY <= now]


def carry_on(job: Membership, status: IncidentStatus, restart: Restart) -> tuple[IncidentStatus, list[Member]]:
    """The next status of a restart under way, and the members to evict now."""
    now, old = job.view.now, _old_members(job, restart)
    running = [member for member in old if member.running]
    if not old:
        return _finished(job, status, "the job was restarted: none of its old pods is left"), []
    if not running:
        return status.replace(waiting=_leaving(job, old)), []
    if not any(member.pod.uid in job.stuck for member in running):
        message = "its other pods are no longer stuck, so they were not evicted"
        return _finished(job, status, message) if job.view.settled else status, []
    if wait := gates.blocking_reason(job) or (gates.observing() if gates.mode(job) is Mode.OBSERVE else None):
        return status.replace(waiting=wait), []

    if restart.rest_evicted_at is None:
        suspected = {suspect.pod_uid for suspect in status.suspects}
        first = [member for member in running if member.pod.uid in suspected]
        if refusal := _refusal(job, status, first):
            return status.replace(waiting=refusal), _due(job, first)
        # Its turn starts again after a refusal or a pause, since the suspect has only just left.
        turn = status.waiting if status.waiting and status.waiting.reason == JobWait.JOB_CONTROLLER else None
        longest = max(span(policy.timers.job_restart) for policy in gates.policies(job))
        until = turn.until if turn and turn.until else now + longest
        if first or (turn and now < until):
            message = "the suspect is evicted first, so that the job's controller can restart the rest"
            return status.replace(waiting=Wait(reason=JobWait.JOB_CONTROLLER, message=message, until=until)), first
        if turn and not job.view.settled:
            return status, []  # Ranks are coming unstuck.
        if turn and 2 * sum(member.pod.uid in job.stuck for member in running) < len(running):
            return _finished(job, status, "most of its other pods are no longer stuck, so none was evicted"), []
        status = status.replace(restart=restart.replace(rest_evicted_at=now))
    return status.replace(waiting=_refusal(job, status, running) or _leaving(job, old)), _due(job, running)
