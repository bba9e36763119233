"""The parts of an incident's status that are there only for the reader."""

from collections import Counter
from datetime import datetime, timedelta

from gpumend.api.base import Condition, span, stamped
from gpumend.api.incident import MAX_NODES, GpuJobIncident, IncidentReason, IncidentStatus, Members, SuspectEvidence
from gpumend.api.ranks import RankState, Verdict
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import format_duration
from gpumend.plan.job import gates, groups
from gpumend.plan.job.evidence import JobFinding
from gpumend.plan.job.members import Membership
from gpumend.plan.job.retries import restart_warning
from gpumend.plan.job.snapshot import Member
from gpumend.plan.waits import LONGEST_WAIT, needs_person, wait_type

LONGEST_HANG = timedelta(days=1)
"""A job that has been hung for this long asks for a person, unless it is only to be reported."""
_REASONS: dict[str | None, IncidentReason] = {
    Verdict.WORKING: IncidentReason.WORKING,
    Verdict.IDLE: IncidentReason.IDLE,
}


def _counted(job: Membership) -> list[Member]:
    return list({each.pod.uid: each for each in (*job.ranks, *job.lost, *job.unexplained_replacements)}.values())


def gpus_by_node(job: Membership) -> dict[str, int]:
    found = Counter[str]()
    for member in _counted(job):
        found[member.node] += job.gpus(member)
    return dict(sorted(item for item in found.items() if item[0])[:MAX_NODES])


def count_members(job: Membership, finding: JobFinding | None = None) -> Members:
    members = _counted(job)
    waiting = (r for r in finding.judgement.ranks if r.state is RankState.WAITING or r.server) if finding else ()
    return Members(
        pods=len(members),
        nodes=len({member.node for member in members}),
        gpus=sum(map(job.gpus, members)),
        ranks=len(finding.judgement.ranks) if finding else None,
        stuck_pods=len({rank.pod_uid for rank in waiting}),
        stuck_gpus=sum(map(job.stuck_count, job.ranks)),
    )


def summary(status: IncidentStatus, now: datetime | None = None) -> str:
    """Who waits for whom, in one line. With `now`, it also says for how long."""
    members, first = status.members, status.suspects[0] if status.suspects else None
    since = status.hung_since or status.stalled_since
    lasted = format_duration((now - since).total_seconds()) if now and since else ""
    if status.server and status.stacks and not status.faults:
        return f"{groups.server_summary(status.server, lasted)}; {groups.summary(status.stacks, members.ranks or 0)}"
    by_ranks = (
        status.stacks and status.stacks[0].pid and not (first and first.evidence == SuspectEvidence.HARDWARE_FAULT)
    )
    if status.stacks and (by_ranks or not first):
        return groups.summary(status.stacks, members.ranks or 0, lasted)
    others = f" and {len(status.suspects) - 1} more" if len(status.suspects) > 1 else ""
    where = f" on node {first.node}" if first and first.node else ""
    who = f"pod {first.pod}{where}{others}: {first.reason}" if first else ""
    waiting = next((group.stack for group in status.stacks or () if group.state == RankState.WAITING), None)
    wait = f"{members.stuck_pods} of {members.pods} pods wait" + (f" at {waiting.place}" if waiting else "")
    if status.hung_since:
        return f"{wait} for {who}" if first else f"{wait}, and nothing shows for which rank"
    if first:
        return f"a hardware fault lies under {who}"
    return f"{members.stuck_gpus} of {members.gpus} GPUs are stuck"


def wasted_since(status: IncidentStatus) -> datetime | None:
    """When a hang or an idle spell began. None for a job that works."""
    return status.hung_since or (status.stalled_since if status.verdict == Verdict.IDLE else None)


def gpu_hours(status: IncidentStatus, now: datetime) -> float | None:
    """What a hang or an idle spell has cost so far. None for a job that works."""
    since = wasted_since(status)
    if since is None:
        return None
    return max(0, ((status.finished_at or now) - since).total_seconds()) / 3600 * status.members.gpus


def cost(hours: float) -> str:
    """Such as `4.3 GPU-hours`."""
    return f"{hours:,.1f} GPU-hours" if hours >= 1 else f"{hours * 60:.0f} GPU-minutes"


def _warning(job: Membership, stored: IncidentStatus, status: IncidentStatus) -> str | None:
    if status.phase.closed or stored.restart:
        return status.warning
    if status.verdict == Verdict.WORKING:
        return None
    members = {member.pod.uid: member for member in (*job.ranks, *job.lost)}.values()
    return restart_warning([member.owner for member in members], job.snapshot.controllers, whole=bool(status.verdict))


def _wait(job: Membership, stored: IncidentStatus, status: IncidentStatus) -> Wait | None:
    wait, earlier, now = status.waiting, stored.waiting, job.snapshot.now
    if job.snapshot.refused and not status.phase.closed:
        wait = Wait(reason=WaitReason.WRITE_REFUSED, message=job.snapshot.refused, needs_person=True)
    if wait is None:
        return None
    since = earlier.since if earlier and earlier.since and earlier.reason == wait.reason else now
    row, lasted = wait_type(wait.reason), now - (status.started_at or now)
    hung = (status.hung_since or status.restart) and not row.only_reported
    overdue = lasted >= (LONGEST_HANG if hung else span(LONGEST_WAIT))
    overdue = overdue or now - since >= min(map(row.patience, gates.policies(job)))
    return wait.replace(since=since, needs_person=wait.needs_person or overdue)


def _conditions(status: IncidentStatus, wait: Wait | None) -> list[Condition]:
    if status.phase.closed:
        resolved = Condition(type="Resolved", status="True", reason=status.phase, message=status.message or "")
    else:
        reason, message = (wait.reason, wait.message) if wait else (status.phase, "")
        resolved = Condition(type="Resolved", status="False", reason=reason, message=message)
    return [resolved, needs_person(wait.reason, wait.message) if wait and wait.needs_person else needs_person(None)]


def with_conditions(job: Membership, incident: GpuJobIncident, status: IncidentStatus) -> IncidentStatus:
    """The status with its reason, summary, warning, conditions and expiry, which follow from its other fields."""
    wait, generation = _wait(job, incident.status, status), incident.metadata.generation
    kept_for = (
        span(each) for spec in gates.policies(job) for each in (spec.timers.retention, spec.limits.restarts_within)
    )
    return status.replace(
        reason=IncidentReason.HARDWARE_FAULT if status.faults else _REASONS.get(status.verdict, IncidentReason.HUNG),
        summary=summary(status),
        warning=_warning(job, incident.status, status),
        waiting=wait,
        job_key=job.snapshot.job.key,
        pod_uid=job.snapshot.alone,
        selector=job.snapshot.job.selector,
        observed_generation=generation,
        expires_at=status.finished_at + max(kept_for) if status.finished_at else None,
        conditions=stamped(incident.status.conditions, _conditions(status, wait), job.snapshot.now, generation),
    )


def of_generation(status: IncidentStatus, generation: int) -> IncidentStatus:
    """A status that was made before its incident, for the incident as it was then created."""
    conditions = [condition.replace(observed_generation=generation) for condition in status.conditions]
    return status.replace(observed_generation=generation, conditions=conditions)
