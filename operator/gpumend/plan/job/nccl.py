"""The one question that an incident may put to NCCL's status port, through the agent of a rank that waits."""

from datetime import timedelta

from gpumend.api.activity import ActivityQuery, NcclReport
from gpumend.api.base import timestamp
from gpumend.api.incident import IncidentStatus
from gpumend.plan.job import gates, rounds, suspects
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import JobSnapshot, Member

ANSWER_WITHIN = timedelta(seconds=40)


def key(snapshot: JobSnapshot) -> str:
    """The question's key in a GpuHealth. It is apart from the job's rounds, so that a new round does not repeat it."""
    return f"{snapshot.key}.nccl"


def _askable(job: Membership) -> list[Member]:
    waiting = ((member, job.snapshot.node_of(member)) for member in job.ranks if job.stuck_count(member))
    return [member for member, node in waiting if node.has_agent and node.answers_queries]


def ask(job: Membership, status: IncidentStatus, *, before_a_restart: bool) -> IncidentStatus:
    """Notes that the port is asked now, if it may be and has not been."""
    if status.nccl_asked_at or not _askable(job) or not gates.may_ask_nccl(job, before_a_restart=before_a_restart):
        return status
    return status.replace(nccl_asked_at=job.snapshot.now)


def _answer(job: Membership, status: IncidentStatus) -> NcclReport | None:
    if status.nccl_asked_at is None:
        return None
    reports = (node.activity.get(key(job.snapshot)) for node in job.snapshot.nodes.values())
    ours = (report for report in reports if report and report.id == timestamp(status.nccl_asked_at))
    return next((report.nccl or NcclReport(problem="the agent did not ask") for report in ours), None)


def awaited(job: Membership, status: IncidentStatus) -> bool:
    """Whether the port was asked, and its answer may still come."""
    in_time = status.nccl_asked_at is not None and job.snapshot.now < status.nccl_asked_at + ANSWER_WITHIN
    return in_time and _answer(job, status) is None


def with_answer(job: Membership, status: IncidentStatus) -> IncidentStatus:
    """The status with what the port said, if it has said anything."""
    answer = _answer(job, status)
    if answer is None:
        return status
    named = suspects.named_by_nccl(job, answer)
    return status.replace(suspects=suspects.merged([*status.suspects, *named]), nccl_problem=answer.problem)


def query(job: Membership, status: IncidentStatus) -> tuple[str, ActivityQuery] | None:
    """The node to ask and the question, while it is out. Once written it stays as it is, so it is asked only once."""
    if status.nccl_asked_at is None or job.snapshot.now >= status.nccl_asked_at + ANSWER_WITHIN:
        return None
    query_id = timestamp(status.nccl_asked_at)
    for node in job.snapshot.nodes.values():
        if (stored := node.queries.get(key(job.snapshot))) and stored.id == query_id:
            return node.name, stored
    askable = _askable(job)
    return (askable[0].node, rounds.query_for(askable[:1], query_id).replace(ask_nccl=True)) if askable else None
