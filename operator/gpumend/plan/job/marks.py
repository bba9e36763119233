"""The GpuFault condition on a job's pods, by which a Job's failure policy tells a failure that is not their own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.plan.job.snapshot import Member

HARDWARE_FAULT = "HardwareFault"
PEER_EVICTED = "PeerEvicted"
OVER = "IncidentEnded"
PEERS_FAIL_WITHIN = timedelta(minutes=15)
"""A rank that has lost a peer fails at once, or when PyTorch's ten-minute watchdog ends it."""


@dataclass(frozen=True)
class Mark:
    member: Member
    reason: str
    message: str = ""

    @property
    def holds(self) -> bool:
        return self.reason != OVER


def before_evicting(members: Iterable[Member], evicted: Sequence[Member]) -> list[Mark]:
    """The marks for the peers of pods that are about to be evicted. They may exit before their own turn comes."""
    if not evicted:
        return []
    message = f"gpumend evicts {evicted[0].pod.name}, which is part of the same job"
    peers = [member for member in members if member.running and member.has_failure_policy]
    return [Mark(member, PEER_EVICTED, message) for member in peers if not member.marked and len(peers) > 1]


def expiring(members: Iterable[Member], now: datetime) -> tuple[list[Mark], datetime | None]:
    """For a job with no incident: the marks to take back now, and when the next is due."""
    marked = [member for member in members if member.marked and member.running]
    ends = [(m, m.marked_at + PEERS_FAIL_WITHIN if m.marked == PEER_EVICTED and m.marked_at else now) for m in marked]
    return [Mark(member, OVER) for member, end in ends if end <= now], min(
        (e for _, e in ends if e > now), default=None
    )
