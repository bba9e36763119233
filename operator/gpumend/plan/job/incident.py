"""Whether a job calls for an incident, and that incident's next status up to the decision to restart."""

from dataclasses import replace
from datetime import datetime

from gpumend.api.base import span, timestamp
from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentStatus, ObservedRestart
from gpumend.api.ranks import RankGroup, RankState, Verdict
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.job import gates, hardware, nccl, replicas, restart, rounds, stacks, suspects, timers
from gpumend.plan.job.evidence import JobFinding, Unjudged
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import QueryRound
from gpumend.plan.job.status import count_members, gpus_by_node


def _not_started(job: Membership, finding: JobFinding) -> str | None:
    """Which part of the job has yet to start, if one has."""
    ranks = finding.judgement.ranks
    size = max((rank.world_size or 0 for rank in ranks), default=0)
    if job.not_started:
        return f"{job.not_started[0].pod.name} has not started"
    return None if finding.worked or len(ranks) >= size else f"only {len(ranks):,} of its {size:,} ranks have started"


def told_at(job: Membership, finding: JobFinding) -> datetime | None:
    """When this verdict, if it lasts, is worth an incident. None if it never is."""
    waits = bool(finding.judgement.having(RankState.WAITING) or finding.judgement.server)
    if finding.verdict is Verdict.IDLE:
        return job.snapshot.now if finding.idle or job.stuck else None
    if not waits:
        return None
    # To wait for a rank at work, or for one that is still starting, is what jobs do.
    starting = not finding.worked and (_not_started(job, finding) or not finding.judgement.suspects)
    if finding.verdict is not Verdict.WORKING and not starting:
        return job.snapshot.now
    last_told = (incident.status.finished_at for incident in job.snapshot.own_incidents)
    return max((finding.since, *filter(None, last_told))) + span(timers.stuck_after(job))


def is_worth_telling(job: Membership, finding: JobFinding | Unjudged) -> bool:
    at = told_at(job, finding) if isinstance(finding, JobFinding) else None
    return at is not None and at <= job.snapshot.now


def _others_working(job: Membership, finding: JobFinding) -> Wait:
    first = finding.judgement.having(RankState.WORKING)[0]
    message = f"{first.pod} on node {first.node} works, so the job is left alone"
    if any(member.pod.stuck_after == "never" for member in job.ranks) or not finding.judgement.suspects:
        return Wait(reason=WaitReason.OTHERS_WORKING, message=message)
    asks_at = finding.since + timers.IN_DOUBT_FACTOR * span(timers.stuck_after(job))
    overdue = job.snapshot.now >= asks_at
    return Wait(
        reason=WaitReason.OTHERS_WORKING, message=message, until=None if overdue else asks_at, needs_person=overdue
    )


def only_reported(job: Membership, finding: JobFinding, asked: QueryRound) -> Wait | None:
    """Why this verdict leads to no restart, however long it lasts. None if it does lead to one."""
    if finding.verdict is Verdict.WORKING:
        return _others_working(job, finding)
    if missing := _not_started(job, finding):
        return Wait(reason=WaitReason.NOT_STARTED, message=f"{missing}, so the job is left alone")
    if timers.ends_in_restart(job, finding):
        return None
    if finding.verdict is Verdict.IDLE:
        return Wait(reason=WaitReason.IDLE, message="it may be waiting for storage or a server, so it is left alone")
    if unknown := finding.judgement.having(RankState.UNKNOWN):
        member = next(member for member in job.ranks if member.pod.uid == unknown[0].pod_uid)
        who = f"{member.pod.name} on node {member.node}"
        late = member.pod.uid in asked.pods and rounds.answer_for(job.snapshot, asked, member) is None
        doubt = f"has not answered for {who}" if late else f"cannot tell whether {who} works"
        return Wait(reason=WaitReason.CANNOT_TELL, message=f"the agent {doubt}, so it is left alone")
    if busy := finding.judgement.having(RankState.BUSY):
        message = f"{busy[0].pod} on node {busy[0].node} may be in one long call, so the job is left alone"
        return Wait(reason=WaitReason.CANNOT_TELL, message=message)
    return Wait(reason=WaitReason.FEW_STUCK, message="fewer than half of its GPUs are stuck, so it is left alone")


def _with_finding(
    job: Membership, status: IncidentStatus, finding: JobFinding, asked: QueryRound, groups: list[RankGroup]
) -> IncidentStatus:
    """Records the verdict with its stacks and suspects.

    What was seen while the most ranks waited stands, since the job's own time-out will soon make them all look gone.
    """
    members, judgement, now = count_members(job, finding), finding.judgement, job.snapshot.now
    same = status.hung_since or finding.verdict == status.verdict
    status = status.replace(
        verdict=finding.verdict, proven=judgement.proven or None, server=judgement.server or status.server
    )
    fades = same and members.stuck_pods < status.members.stuck_pods
    if fades or (status.hung_since and finding.verdict is Verdict.WORKING):
        return status
    hung = finding.verdict is Verdict.HUNG
    return status.replace(
        stalled_since=min(finding.since, now),
        hung_since=(status.hung_since or min(finding.quiet_since, now)) if hung else None,
        suspects=suspects.of_finding(job, finding, asked, groups, status.suspects),
        stacks=groups or None,
        members=members,
        gpus_by_node=gpus_by_node(job),
    )


def _observed(
    job: Membership, status: IncidentStatus, wait: Wait, in_enforce: Wait | None
) -> tuple[IncidentStatus, Wait]:
    """Notes when Enforce, which would wait for `in_enforce`, would restart the job. Only the first time counts."""
    if (policy := gates.observing_policy(job)) is None:
        return status, wait
    would = status.would_restart or (None if in_enforce else ObservedRestart(at=job.snapshot.now, policy=policy))
    if would is None:
        return status, wait.replace(until=in_enforce and in_enforce.until)
    message = f"{wait.message}; Enforce would have restarted it at {timestamp(would.at.replace(microsecond=0))}"
    return status.replace(would_restart=would), wait.replace(message=message)


def _towards_restart(
    job: Membership, incident: GpuJobIncident, status: IncidentStatus, finding: JobFinding, asked: QueryRound
) -> tuple[IncidentStatus, QueryRound]:
    """Takes a job towards its restart: the gates, a last look at its ranks, NCCL's word, and the decision."""
    now = job.snapshot.now
    if finding.quiet_since > now:  # A fault that is dated in the future counts from the incident's start.
        finding = replace(finding, quiet_since=status.started_at or now, unchanged_since=status.started_at or now)
    status = nccl.with_answer(job, status)
    turn = replicas.turn(job, incident, status)
    if wait := gates.before_restart(job, incident, finding, turn):
        if wait.reason == WaitReason.OBSERVING:
            status, wait = _observed(job, status, wait, gates.in_enforce(job, finding, turn))
        return nccl.ask(job, status, before_a_restart=False).replace(waiting=wait), asked
    about_to = Wait(reason=WaitReason.ASKING_AGENTS, message="its ranks are looked at once more before the restart")
    if not rounds.is_fresh(job, asked):
        asked = rounds.final_round(job)
        if asked.pods:
            return status.replace(waiting=about_to), asked
    status = status if job.lost else nccl.ask(job, status, before_a_restart=True)
    decided = restart.decided(job, incident.spec.approval.by if incident.spec.approval else None)
    if decided.created_before > now:
        return status.replace(waiting=about_to.replace(until=decided.created_before)), asked
    if nccl.awaited(job, status):
        return status.replace(waiting=about_to), asked
    decided = decided.replace(trial=replicas.is_trial(job, status) or None)
    return status.replace(phase=IncidentPhase.RESTARTING, restart=decided, waiting=None), asked


def ended(job: Membership, status: IncidentStatus, message: str) -> IncidentStatus:
    return status.replace(phase=IncidentPhase.ENDED, message=message, waiting=None, finished_at=job.snapshot.now)


def _works_again(job: Membership, stored: IncidentStatus, finding: JobFinding) -> bool:
    """Whether a job that was hung or idle has a rank at work, other than a new pod that is only starting."""
    working = {rank.pod_uid for rank in finding.judgement.having(RankState.WORKING)}
    old = (member for member in job.ranks if job.was_there_at(member, stored.started_at or job.snapshot.now))
    return bool(stored.hung_since or stored.verdict == Verdict.IDLE) and any(m.pod.uid in working for m in old)


def _why_it_ends(job: Membership, status: IncidentStatus, finding: JobFinding | Unjudged) -> str:
    if finding is Unjudged.INDEPENDENT or (job.snapshot.apart and not status.faults):
        return "its pods run independently, so each stalled one is judged alone"
    if finding is Unjudged.NOT_STALLED and job.snapshot.alone and job.stalled:
        return "its pods are no longer seen to run independently, so the job is judged as a whole"
    began = status.started_at or job.snapshot.now
    old, seen = [m for m in job.running if job.was_there_at(m, began)], {group.node for group in status.stacks or ()}
    if silent := [m.node for m in old if m.node in seen and not job.snapshot.node_of(m).has_agent]:
        return f"the agent on {silent[0]} no longer answers, so it is not known whether it still hangs"
    if old:
        return "the server no longer hangs" if status.server else "the job carried on"
    return "none of the pods that it had is running any more"


def advance(
    job: Membership, incident: GpuJobIncident, finding: JobFinding | Unjudged, asked: QueryRound | None
) -> tuple[IncidentStatus, QueryRound | None]:
    """The incident's next status, and the round of questions that should stand."""
    stored = incident.status
    status = stored.replace(
        started_at=stored.started_at or job.snapshot.now,
        faults=hardware.recorded_faults(job, stored),
        suspects=suspects.merged([*stored.suspects, *([] if stored.verdict else suspects.on_faulty_hardware(job))]),
        mode=gates.mode(job) if job.running else stored.mode,
    )
    if stored.started_at is None:
        status = status.replace(
            members=count_members(job), gpus_by_node=gpus_by_node(job), waiting=hardware.what_comes_next(job)
        )
    if finding is Unjudged.ASKING:
        return status, asked
    if isinstance(finding, JobFinding) and asked and (stored.verdict or is_worth_telling(job, finding)):
        if not stored.verdict and hardware.is_behind_it(job, status):
            return ended(job, status, "the job carried on"), asked
        if _works_again(job, stored, finding) and not hardware.still_matters(job, status):
            return ended(job, status, "a rank works again"), asked
        groups = stacks.groups(job, finding, stored.stacks or [])
        if groups is None:
            return status, asked
        status = _with_finding(job, status, finding, asked, groups)
        if wait := only_reported(job, finding, asked):
            return status.replace(waiting=wait), asked
        return _towards_restart(job, incident, status, finding, asked)
    if hardware.still_matters(job, status):
        return status.replace(waiting=hardware.what_comes_next(job)), asked
    return ended(job, status, _why_it_ends(job, status, finding)), asked
