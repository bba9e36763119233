"""How long a stalled job is left alone. Among its members, the longest time applies."""

from contextlib import suppress
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.policy import Timers
from gpumend.api.ranks import RankState, Verdict
from gpumend.plan.job.evidence import JobFinding
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member

DEADLOCK_AFTER = timedelta(minutes=2)
IN_DOUBT_FACTOR = 3
"""A job that may be working gets this many times `stuckAfter`."""
_DEFAULTS = Timers()


def _timers(job: Membership, member: Member) -> Timers:
    policy = job.snapshot.node_of(member).policy
    return policy.spec.timers if policy else _DEFAULTS


def stuck_after(job: Membership) -> str:
    """The job's own `stuckAfter`, as it was written. An annotation that is no duration is left to the gates."""
    found = set()
    for member in job.ranks:
        written = _timers(job, member).stuck_after
        with suppress(ValueError):
            span(member.pod.stuck_after or written)
            written = member.pod.stuck_after or written
        found.add(written)
    return max(sorted(found), key=span, default=_DEFAULTS.stuck_after)


def _deadlock_after(job: Membership, member: Member) -> timedelta:
    timers = _timers(job, member)
    if chosen := member.pod.stuck_after or timers.deadlock_after:
        return span(chosen)
    usual = span(timers.stuck_after)
    if usual > span(_DEFAULTS.stuck_after):
        return usual
    # The wait guards against a wrong reading of the ranks, which dead hardware does not rest on.
    return timedelta(0) if job.has_dead_hardware else min(usual, DEADLOCK_AFTER)


def deadlock_after(job: Membership) -> timedelta:
    """How long a proven hang is left alone. Raises ValueError for an annotation that is no duration."""
    return max(_deadlock_after(job, member) for member in job.ranks)


def _idle_after(job: Membership, member: Member) -> str | None:
    chosen = member.idle_after or _timers(job, member).idle_after
    return None if chosen == "never" else chosen


def ends_in_restart(job: Membership, finding: JobFinding) -> bool:
    """Whether this verdict, if it lasts, has the job restarted."""
    judgement = finding.judgement
    if finding.verdict is Verdict.UNKNOWN:
        stands = judgement.half_spin or judgement.server is not None
        return bool(judgement.having(RankState.BUSY)) and stands and not judgement.having(RankState.UNKNOWN)
    if finding.verdict is Verdict.IDLE:
        return finding.idle and all(_idle_after(job, member) for member in job.ranks)
    return finding.verdict is Verdict.HUNG


def due_at(job: Membership, finding: JobFinding) -> datetime:
    """When a verdict that ends in a restart does so. Raises ValueError for an annotation that is no duration."""
    if finding.verdict is Verdict.IDLE:
        return finding.quiet_since + max(span(_idle_after(job, member) or "") for member in job.ranks)
    longest = max(span(member.pod.stuck_after or _timers(job, member).stuck_after) for member in job.ranks)
    if finding.verdict is Verdict.UNKNOWN:
        return finding.quiet_since + IN_DOUBT_FACTOR * longest
    if not finding.judgement.proven:
        return finding.quiet_since + longest
    shortest = deadlock_after(job)
    return min(finding.unchanged_since + shortest, finding.quiet_since + max(longest, shortest))
