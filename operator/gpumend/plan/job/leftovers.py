"""Which stuck GPUs a job's restart has not freed, and which may only be showing the last seconds of its pods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.incident import IncidentStatus
from gpumend.plan.job.grouping import replicas_of
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member, StuckGpu

FAULT_CLEARS_WITHIN = timedelta(seconds=30)
"""An agent needs a few seconds to notice that a GPU is no longer stuck."""


def left_to_nodes(job: Membership) -> frozenset[tuple[str, str]]:
    """The stuck faults, by node and id, for which the job is not to blame, or whose pod cannot be killed."""
    snapshot = job.snapshot
    found = job.stuck_gpus_of([member for member in job.with_gpus if job.has_outlived_grace(member)])
    last_end = max(
        (each.status.finished_at for each in snapshot.job_incidents if each.status.finished_at), default=None
    )
    if last_end and snapshot.now >= last_end + FAULT_CLEARS_WITHIN:
        found += job.still_stuck_after_restart
    return frozenset((member.node, gpu.id) for member, gpu in found if snapshot.node_of(member).has_agent)


def follows_restart(replica: Member, gpus: Sequence[StuckGpu], incidents: Iterable[IncidentStatus]) -> bool:
    """Whether a replica's GPUs were stuck before a server's restart that evicted it, or that brought it."""
    key, pod = replicas_of(replica.pod).key, replica.pod
    return any(
        gpu.began <= restart.started_at and (status.pod_uid == pod.uid or pod.created >= restart.created_before)
        for status in (incidents if gpus else ())
        if status.job_key == key and (restart := status.restart)
        for gpu in gpus
    )


@dataclass(frozen=True, slots=True)
class EmptyGpu:
    """A stuck GPU on which there is no pod."""

    stuck_since: datetime
    empty_since: datetime
    """When this operator first found no pod on it."""
    had_member: bool
    """This operator saw a job's pod on it before that."""


def may_be_leftover(gpu: EmptyGpu, incidents: Iterable[IncidentStatus], now: datetime, *, agent_answers: bool) -> bool:
    """Whether the fault may be about to go by itself. Without an agent, nothing ever shows that it has stayed."""

    def is_recent(end: datetime) -> bool:
        return not agent_answers or now < end + FAULT_CLEARS_WITHIN

    if not is_recent(gpu.empty_since):
        return False
    if gpu.had_member:
        return True
    # An incident does not list its nodes, so any restart that began at the right time may have emptied the GPU.
    return any(
        gpu.stuck_since < status.restart.started_at <= gpu.empty_since and is_recent(status.finished_at or now)
        for status in incidents
        if status.restart
    )
