"""A job's one restart: the suspects are evicted, the job's controller gets its turn, and then the rest go.

Each eviction rests on a new look at the job's ranks.
"""

from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.incident import IncidentPhase, IncidentStatus, Restart
from gpumend.api.ranks import RankState, Verdict
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.job import gates, replicas, rounds, timers
from gpumend.plan.job.evidence import JobFinding, Unjudged
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member, QueryRound

EVICTION_RETRY = timedelta(seconds=5)
_SECOND = timedelta(seconds=1)


def decided(job: Membership, approver: str | None) -> Restart:
    """The restart that would begin now. It may do so only once its `created_before` has come."""
    now, old = job.snapshot.now, [member for member in (*job.ranks, *job.lost) if member.running]
    # Creation times are whole seconds.
    newest = max(member.pod.created for member in old) + _SECOND
    before = max(newest, now.replace(microsecond=0)) if job.snapshot.alone else newest
    pods = sum(member.pod.created < before for member in job.judged)
    return Restart(started_at=now, created_before=before, pods=pods, approved_by=approver)


def _old_members(job: Membership, restart: Restart) -> list[Member]:
    old = (member for member in job.with_gpus if member.pod.created < restart.created_before)
    return [member for member in old if member.node and member.present and member.pod.uid not in job.snapshot.apart]


def _finished(job: Membership, status: IncidentStatus, message: str, *, begun: bool = True) -> IncidentStatus:
    phase = IncidentPhase.RESTARTED if begun else IncidentPhase.ENDED
    return status.replace(phase=phase, message=message, waiting=None, finished_at=job.snapshot.now)


def _refusal(job: Membership, status: IncidentStatus, asked: list[Member]) -> Wait | None:
    refused = [member for member in asked if member.pod.uid in job.snapshot.refusals]
    if not refused:
        return None
    refusal = job.snapshot.refusals[refused[0].pod.uid]
    earlier = status.waiting if status.waiting and status.waiting.reason == WaitReason.EVICTION_REFUSED else None
    message = earlier.message if earlier else f"cannot evict {refused[0].pod.name}: {refusal.message}"
    return Wait(reason=WaitReason.EVICTION_REFUSED, message=message, needs_person=not refusal.by_budget)


def _leaving(job: Membership, old: list[Member]) -> Wait:
    if late := [member for member in old if job.has_outlived_grace(member)]:
        message = f"{late[0].pod.name} has outlived its grace period"
        return Wait(reason=WaitReason.PODS_LEAVING, message=message, needs_person=True)
    return Wait(reason=WaitReason.PODS_LEAVING, message="its old pods are leaving")


def _due(job: Membership, members: list[Member]) -> list[Member]:
    refusals, now = job.snapshot.refusals, job.snapshot.now
    return [m for m in members if m.pod.uid not in refusals or refusals[m.pod.uid].at + EVICTION_RETRY <= now]


def _next_to_evict(
    job: Membership, status: IncidentStatus, restart: Restart, old: list[Member]
) -> tuple[IncidentStatus, list[Member]]:
    now, running = job.snapshot.now, [member for member in old if member.running]
    if restart.rest_evicted_at is None:
        suspected = {suspect.pod_uid for suspect in status.suspects}
        first = [member for member in running if member.pod.uid in suspected]
        if refusal := _refusal(job, status, first):
            return status.replace(waiting=refusal), _due(job, first)
        # Its turn starts again after a refusal or a pause, since the suspect has only just left.
        turn = status.waiting if status.waiting and status.waiting.reason == WaitReason.JOB_CONTROLLER else None
        longest = max(span(policy.timers.job_restart) for policy in gates.policies(job))
        # A plain Job's controller restarts no peer.
        until = None if job.snapshot.is_plain_job else turn.until if turn and turn.until else now + longest
        if first or (turn and until and now < until):
            message = "the suspect is evicted first, so that the job's controller can restart the rest"
            return status.replace(waiting=Wait(reason=WaitReason.JOB_CONTROLLER, message=message, until=until)), first
        status = status.replace(restart=restart.replace(rest_evicted_at=now))
    return status.replace(waiting=_refusal(job, status, running) or _leaving(job, old)), _due(job, running)


def _carries_on(finding: JobFinding | Unjudged) -> bool:
    """Whether the GPUs of the old pods make progress again, as an elastic job's do without the suspect."""
    if not isinstance(finding, JobFinding):
        return finding is not Unjudged.ASKING
    too_few = finding.verdict is Verdict.UNKNOWN and not finding.judgement.suspects and not _unclear(finding)
    return too_few or any(not rank.seen for rank in finding.judgement.having(RankState.WORKING))


def _unclear(finding: JobFinding) -> bool:
    return bool(finding.judgement.having(RankState.UNKNOWN) or finding.judgement.having(RankState.BUSY))


def _still_due(job: Membership, finding: JobFinding, restart: Restart) -> bool:
    """Whether the job still stands as it did when its restart was decided."""
    return timers.ends_in_restart(job, finding) and not restart.started_at < finding.quiet_since <= job.snapshot.now


def _holds_up(finding: JobFinding, old: list[Member]) -> Wait | None:
    """The wait for an old pod that may be doing something, such as saving a checkpoint after its peer has left."""
    uids = {member.pod.uid for member in old}
    for rank in (rank for rank in finding.judgement.ranks if rank.pod_uid in uids):
        if rank.state is RankState.WORKING:
            return Wait(reason=WaitReason.OTHERS_WORKING, message=f"{rank.pod} works, so the restart waits for it")
        if rank.state is RankState.UNKNOWN:
            return Wait(reason=WaitReason.CANNOT_TELL, message=f"it is not known whether {rank.pod} works")
    return None


def carry_on(
    job: Membership, status: IncidentStatus, restart: Restart, finding: JobFinding | Unjudged, asked: QueryRound | None
) -> tuple[IncidentStatus, list[Member], QueryRound | None]:
    """The next status of a restart under way, the members to evict now, and the look that this rests on."""
    old = _old_members(job, restart)
    running = [member for member in old if member.running]
    if not old and restart.trial:
        outcome = replicas.outcome_of_trial(job, status, restart)
        if isinstance(outcome, Wait):
            return status.replace(waiting=outcome), [], None
        status = status.replace(restart=restart.replace(helped=outcome))
        return _finished(job, status, replicas.OUTCOMES[outcome]), [], None
    if not old and status.server:
        return _finished(job, status, "the server was restarted: none of its old pods is left"), [], None
    if not old:
        return _finished(job, status, "the job was restarted: none of its old pods is left"), [], None
    if not running:
        if any(map(job.has_joined, job.stalled)):  # The next hang needs an incident of its own.
            return _finished(job, status, f"the job was restarted, though {old[0].pod.name} has not left"), [], None
        return status.replace(waiting=_leaving(job, old)), [], None
    begun = len(running) < (restart.pods or len(old))
    if _carries_on(finding):
        message = "its other pods work again, so they were not evicted" if begun else "the job carried on"
        return _finished(job, status, message, begun=begun), [], None
    if not isinstance(finding, JobFinding) or asked is None:
        return status, [], asked
    if wait := gates.blocking_reason(job):
        return status.replace(waiting=wait), [], asked
    if (wait := _holds_up(finding, running)) and (begun or wait.reason == WaitReason.CANNOT_TELL):
        return status.replace(waiting=wait), [], asked
    if not (begun or _still_due(job, finding, restart)):
        return _finished(job, status, "the job has moved since its restart was decided", begun=False), [], None
    if not begun and finding.quiet_since <= job.snapshot.now and (wait := gates.not_due(job, finding)):
        return status.replace(waiting=wait), [], asked  # As when its proof has fallen away.
    next_status, evict = _next_to_evict(job, status, restart, old)
    if evict and not rounds.is_fresh(job, asked):
        asked = rounds.final_round(job)
        if asked.pods:
            return status, [], asked
    return next_status, evict, asked
