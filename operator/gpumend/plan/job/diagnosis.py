"""Whether a job with stuck GPUs is hung, by what its other GPUs are doing."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto

from gpumend.api.activity import ActivityQuery, GpuActivity, GpuUse, PodActivity, QueriedPod
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import JobSnapshot, Member, QueryRound

ANSWER_WITHIN = timedelta(seconds=30)
ASK_AGAIN_AFTER = timedelta(minutes=5)
SAMPLED_NODES = 8
"""With few GPUs stuck, this many other nodes are asked. One that works shows a sweep."""
LONGEST_LAST_STEP = timedelta(minutes=1)
"""The rank that hangs may have worked this much longer than those that wait for it."""
LEAST_WATCHED = timedelta(minutes=4)
MOST_PODS = 64


class Diagnosis(Enum):
    NOT_STUCK = auto()
    POD_BY_POD = auto()
    """The job is on one node, or its pods are independent. Each stuck GPU is its own node's business."""
    ASKING = auto()
    HUNG = auto()
    OTHERS_WORKING = auto()
    """Most GPUs wait for one that works, as during an evaluation on rank 0."""
    CANNOT_TELL = auto()
    NO_ANSWER = auto()
    """An agent is alive, and has not answered in time."""
    FEW_STUCK = auto()
    """Few GPUs are stuck, and the others do nothing, as with actors that wait for work."""


@dataclass(frozen=True)
class JobFinding:
    diagnosis: Diagnosis
    because_of: Member | None = None
    """The member that works, or of which nothing can be told."""


def members_to_ask(job: Membership) -> list[Member]:
    """The members whose agents are asked what their GPUs are doing."""
    candidates = (*job.not_stuck, *(member for member in job.replacements if member.running))
    askable = [member for member in candidates if job.view.node_of(member).answers_queries]
    if job.half_stuck:
        return askable
    nodes = sorted({member.node for member in askable})
    sample = set(nodes[:: max(1, len(nodes) // SAMPLED_NODES)][:SAMPLED_NODES])
    return [member for member in askable if member.node in sample]


def new_round(job: Membership, *, final: bool = False) -> QueryRound:
    now = job.view.now
    nodes = frozenset(member.node for member in members_to_ask(job))
    return QueryRound(f"{int(now.timestamp() * 1000):x}", now, nodes, final)


def _stored_round(job: Membership) -> QueryRound | None:
    """The round that an earlier leader began, from the questions that it left."""
    stored = (node.queries.get(job.view.job.key) for node in job.view.nodes.values())
    rounds = ((query.asked_at, query.id, bool(query.final)) for query in stored if query and query.asked_at)
    latest = max(rounds, default=None)
    return replace(new_round(job), started_at=latest[0], id=latest[1], final=latest[2]) if latest else None


def current_round(job: Membership) -> QueryRound:
    """The round under way; or a new one, if that is old or has left out a node that matters now."""
    earlier = job.view.round or _stored_round(job)
    if earlier is None or job.view.now >= earlier.started_at + ASK_AGAIN_AFTER:
        return new_round(job)
    if job.half_stuck and any(member.node not in earlier.nodes for member in members_to_ask(job)):
        return new_round(job)
    return earlier


def query_for(members: list[Member], query_id: str, *, ask_nccl: bool = False) -> ActivityQuery:
    pods = [QueriedPod(namespace=each.pod.namespace, name=each.pod.name, uid=each.pod.uid) for each in members]
    return ActivityQuery(id=query_id, pods=pods[:MOST_PODS], ask_nccl=ask_nccl or None)


def _answered(view: JobSnapshot, asked: QueryRound, node: str) -> bool:
    report = view.nodes[node].activity.get(view.job.key) if node in view.nodes else None
    return report is not None and report.id == asked.id


def activity_of(view: JobSnapshot, asked: QueryRound, member: Member) -> PodActivity | None:
    """What the member's agent said of it in this round."""
    if not _answered(view, asked, member.node):
        return None
    return next((pod for pod in view.nodes[member.node].activity[view.job.key].pods if pod.uid == member.pod.uid), None)


def _use_since(gpu: GpuActivity, began: datetime, asked_at: datetime) -> GpuUse:
    """What a GPU has done since the hang began."""
    age = max(asked_at - began, timedelta(0))
    if gpu.use not in (GpuUse.IDLE, GpuUse.STUCK):
        return GpuUse.WORKING if gpu.use == GpuUse.WORKING else GpuUse.UNKNOWN
    if gpu.worked_seconds_ago is not None:
        worked_after = age - timedelta(seconds=gpu.worked_seconds_ago)
        # An idle GPU that worked meanwhile may do so again. One that spins has joined those that wait.
        worked = gpu.use == GpuUse.IDLE and worked_after > min(LONGEST_LAST_STEP, age / 2)
        return GpuUse.WORKING if worked else GpuUse(gpu.use)
    watched_enough = timedelta(seconds=gpu.watched_seconds) >= min(LEAST_WATCHED, age / 2)
    return GpuUse(gpu.use) if watched_enough else GpuUse.UNKNOWN


def uses_of(job: Membership, asked: QueryRound, member: Member) -> set[GpuUse]:
    """What the member's GPUs have done since the hang began. Empty where there is no agent to say."""
    activity = activity_of(job.view, asked, member)
    if activity is None:
        return {GpuUse.UNKNOWN} if job.view.node_of(member).has_agent else set()
    if not activity.gpus:
        return {GpuUse.UNKNOWN}  # A sandboxed pod shows no process either, so that proves nothing.
    reported = {gpu.pci for gpu in job.stuck.get(member.pod.uid, ())}
    began = job.first_stuck or asked.started_at
    return {GpuUse.STUCK if gpu.pci in reported else _use_since(gpu, began, asked.started_at) for gpu in activity.gpus}


def _works_now(job: Membership, asked: QueryRound, member: Member) -> bool:
    activity = activity_of(job.view, asked, member)
    return activity is not None and any(gpu.use == GpuUse.WORKING for gpu in activity.gpus)


def diagnose(job: Membership, asked: QueryRound) -> JobFinding:
    """What a job's stuck GPUs mean, given the answers to this round of questions."""
    view = job.view
    if not job.stuck:
        return JobFinding(Diagnosis.NOT_STUCK)
    if job.on_one_node:
        return JobFinding(Diagnosis.POD_BY_POD)
    awaited = (member.node for member in members_to_ask(job) if member.node in asked.nodes)
    if view.now < asked.started_at + ANSWER_WITHIN and not all(_answered(view, asked, node) for node in awaited):
        return JobFinding(Diagnosis.ASKING)

    uses = [(member, uses_of(job, asked, member)) for member in job.not_stuck]
    working = [member for member, use in uses if GpuUse.WORKING in use]
    # A replacement uses its GPU while it starts, so only what it does now counts.
    working += [member for member in job.replacements if _works_now(job, asked, member)]
    if not job.half_stuck:
        # Where others spin too, this may be a large hang of which only the first nodes have reported.
        spinning = sum(use == {GpuUse.STUCK} for _, use in uses)
        return JobFinding(Diagnosis.POD_BY_POD if len(working) > spinning else Diagnosis.FEW_STUCK)
    if working:
        return JobFinding(Diagnosis.OTHERS_WORKING, working[0])
    if unknown := [member for member, use in uses if GpuUse.UNKNOWN in use]:
        late = view.node_of(unknown[0]).answers_queries and not _answered(view, asked, unknown[0].node)
        return JobFinding(Diagnosis.NO_ANSWER if late else Diagnosis.CANNOT_TELL, unknown[0])
    return JobFinding(Diagnosis.HUNG)
