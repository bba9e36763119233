"""The rounds of questions that the operator puts to the agents of a job's nodes, and their answers."""

from dataclasses import replace
from datetime import timedelta

from gpumend.api.activity import ActivityQuery, GpuUse, PodActivity, QueriedPod
from gpumend.api.ranks import RankState
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import JobSnapshot, Member, QueryRound

ANSWER_WITHIN = timedelta(seconds=20)
SILENT_AGENT_ANSWERS_WITHIN = timedelta(seconds=5)
"""An agent whose Lease has run out is asked too, since it may only be late. A restart gives it the full time."""
FRESH_FOR = timedelta(seconds=30)
"""No pod is evicted on an older look."""
ASK_AGAIN_AFTER = timedelta(minutes=5)
"""For an answer that does not stay current by itself, as an older agent's does not."""
LISTED_WITHIN = timedelta(minutes=1)
"""By then an agent has listed a pod that it was asked about and that makes no progress."""
SAMPLED_NODES = 8
MOST_PODS = 64


def _sample(members: list[Member]) -> list[Member]:
    nodes = sorted({member.node for member in members})
    chosen = set(nodes[:: max(1, len(nodes) // SAMPLED_NODES)][:SAMPLED_NODES])
    return [member for member in members if member.node in chosen]


def askable(job: Membership) -> list[Member]:
    """The members of which nothing is known unless their agents are asked."""
    return [member for member in job.unreported if job.snapshot.node_of(member).answers_queries]


def answer_for(snapshot: JobSnapshot, asked: QueryRound, member: Member) -> PodActivity | None:
    """What the member's agent said of it in this round."""
    report = snapshot.node_of(member).activity.get(snapshot.key)
    pods = report.pods if report and report.id == asked.id else []
    return next((pod for pod in pods if pod.uid == member.pod.uid), None)


def gpu_works(job: Membership, asked: QueryRound, member: Member) -> bool:
    """Whether a GPU of the member worked when its agent answered, or has since."""
    answer = answer_for(job.snapshot, asked, member)
    if answer is None or member.pod.uid in job.stalls:
        return False
    watched = bool(answer.watched) and job.snapshot.node_of(member).has_agent
    would_be_listed = watched and job.snapshot.now >= asked.started_at + LISTED_WITHIN
    return would_be_listed or any(gpu.use == GpuUse.WORKING for gpu in answer.gpus)


def awaited(job: Membership, asked: QueryRound) -> bool:
    """Whether an answer may still come."""
    snapshot = job.snapshot

    def may_come(member: Member) -> bool:
        node = snapshot.node_of(member)
        report, patient = node.activity.get(snapshot.key), node.has_agent or asked.final
        in_time = snapshot.now < asked.started_at + (ANSWER_WITHIN if patient else SILENT_AGENT_ANSWERS_WITHIN)
        return in_time and not (report and report.id == asked.id)

    return any(may_come(member) for member in job.judged if member.pod.uid in asked.pods)


def _round(job: Membership, members: list[Member], *, final: bool = False) -> QueryRound:
    now = job.snapshot.now
    return QueryRound(f"{int(now.timestamp() * 1000):x}", now, frozenset(each.pod.uid for each in members), final)


def final_round(job: Membership) -> QueryRound:
    """The last look before an eviction.

    A listed stall is current, so a sample of those is enough to show that their agents have not just died.
    """
    listed = [member for member in job.stalled if member.pod.uid in job.stalls]
    odd = [m for m in listed if any(rank.state is not RankState.WAITING for rank in job.stalls[m.pod.uid].ranks)]
    return _round(job, [*askable(job), *_sample(odd), *_sample(listed)], final=True)


def is_fresh(job: Membership, asked: QueryRound) -> bool:
    """Whether an eviction may rest on this round now."""
    return asked.final and asked.started_at <= job.snapshot.now < asked.started_at + FRESH_FOR


def _stored_round(job: Membership) -> QueryRound | None:
    """The round that an earlier leader began, from the questions that it left."""
    stored = (node.queries.get(job.snapshot.key) for node in job.snapshot.nodes.values())
    latest = max(((q.asked_at, q.id, bool(q.final)) for q in stored if q and q.id and q.asked_at), default=None)
    if latest is None:
        return None
    same = final_round(job) if latest[2] else _round(job, askable(job) if job.half_stalled else _sample(askable(job)))
    return replace(same, started_at=latest[0], id=latest[1])


def current_round(job: Membership) -> QueryRound:
    """The round under way; or a new one, if that is old or has left out a member that matters now.

    With few pods stalled, a sample of the others is asked first. If one of them works, that is enough.
    """
    snapshot, everyone = job.snapshot, askable(job)
    earlier = snapshot.rounds.get(snapshot.key) or _stored_round(job)
    first = everyone if job.half_stalled else _sample(everyone)
    if earlier is None:
        return _round(job, first)
    asked = [member for member in everyone if member.pod.uid in earlier.pods]
    answers = (answer_for(snapshot, earlier, member) for member in asked)
    if snapshot.now >= earlier.started_at + ASK_AGAIN_AFTER and not all(each and each.watched for each in answers):
        return _round(job, first)
    if len(asked) == len(everyone):
        return earlier
    if job.half_stalled or not asked:
        return _round(job, first)
    enough = awaited(job, earlier) or any(gpu_works(job, earlier, member) for member in asked)
    return earlier if enough else _round(job, everyone)


def query_for(members: list[Member], query_id: str) -> ActivityQuery:
    pods = [QueriedPod(namespace=each.pod.namespace, name=each.pod.name, uid=each.pod.uid) for each in members]
    return ActivityQuery(id=query_id, pods=pods[:MOST_PODS])
