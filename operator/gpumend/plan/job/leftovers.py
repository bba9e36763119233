"""Whether a stuck GPU with no pod may only be showing the last seconds of a job's pod."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.incident import IncidentStatus
from gpumend.plan.job.decide import FAULT_CLEARS_WITHIN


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
