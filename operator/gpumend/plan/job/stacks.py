"""Fetches the Python stacks for an incident. Ranks with the same digest stand alike, so one of them is asked."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from gpumend.api.activity import ActivityQuery
from gpumend.api.ranks import RankGroup, RankStacks, RankState
from gpumend.plan.job import gates, rounds
from gpumend.plan.job.evidence import JobFinding
from gpumend.plan.job.groups import grouped, rank_groups
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import JobSnapshot
from gpumend.plan.job.verdict import Rank

ANSWER_WITHIN = timedelta(seconds=5)


def key(snapshot: JobSnapshot) -> str:
    """The question's key in a GpuHealth. It is apart from the job's rounds, so that it can be withdrawn alone."""
    return f"{snapshot.key}.stacks"


def _copied(rank: Rank, stored: Sequence[RankGroup]) -> RankStacks | None:
    for group in stored:
        same_rank = (group.pod, group.pid, group.state) == (rank.pod, rank.pid, rank.state)
        if group.stack and group.stack_digest == rank.stack_digest and (rank.stack_digest or same_rank):
            return RankStacks(pid=rank.pid or 0, stack=group.stack, others=group.others or [])
    return None


def queries(job: Membership, finding: JobFinding, stored: Sequence[RankGroup]) -> dict[str, ActivityQuery]:
    """By node, the questions for the stacks that the incident lacks. One that is out stays as it is."""
    wanted: defaultdict[str, list[Rank]] = defaultdict(list)
    for first, *_ in filter(None, grouped(finding.judgement)) if gates.shows_stacks(job) else ():
        may_have_one = first.stack_digest or first.state in (RankState.WORKING, RankState.BUSY, RankState.WAITING)
        if first.node and first.pid and may_have_one and not _copied(first, stored):
            wanted[first.node].append(first)
    found = {}
    for node, ranks in wanted.items():
        asked = sorted((rank.pod_uid, rank.pid or 0, rank.stack_digest or "") for rank in ranks)
        members = [member for member in job.judged if any(member.pod.uid == uid for uid, *_ in asked)]
        query = rounds.query_for(members, hashlib.sha256(repr(asked).encode()).hexdigest()[:12])
        pods = [pod.replace(stacks_of=[pid for uid, pid, _ in asked if uid == pod.uid]) for pod in query.pods]
        earlier = job.snapshot.nodes[node].queries.get(key(job.snapshot))
        found[node] = (
            earlier if earlier and earlier.id == query.id else query.replace(pods=pods, asked_at=job.snapshot.now)
        )
    return found


def groups(job: Membership, finding: JobFinding, stored: Sequence[RankGroup]) -> list[RankGroup] | None:
    """The job's ranks grouped by stack. None while a stack may still come."""
    snapshot, answered = job.snapshot, dict[tuple[str, int | None], RankStacks]()
    if not any(rank.seen for rank in finding.judgement.ranks):
        return []
    for node, query in queries(job, finding, stored).items():
        report = snapshot.nodes[node].activity.get(key(snapshot))
        if report and report.id == query.id:
            answered |= {(pod.uid, stacks.pid): stacks for pod in report.pods for stacks in pod.stacks or ()}
        elif snapshot.now < (query.asked_at or snapshot.now) + ANSWER_WITHIN:
            return None
    kept = stored if gates.shows_stacks(job) else ()
    return rank_groups(finding.judgement, lambda rank: _copied(rank, kept) or answered.get((rank.pod_uid, rank.pid)))
