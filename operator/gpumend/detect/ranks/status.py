"""One answer of NCCL's status port, whichever form it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

HOST = r"[\w.:%-]{1,80}"
"""An IPv4 or IPv6 address, or a name. Use with re.ASCII, so that a host is always safe to show."""


class InvalidStatus(ValueError):
    """The text is no answer of the status port, or is too large."""


class RankProcess(NamedTuple):
    """Both fields are needed, since every pod has the same small pids."""

    host: str
    pid: int


class Count(NamedTuple):
    """The ranks of a communicator that have launched the same number of one collective."""

    launched: int
    ranks: int
    named: frozenset[RankProcess]
    """The text form names only small groups, so this can be fewer than `ranks`."""


@dataclass(frozen=True, slots=True)
class Communicator:
    counts: Mapping[str, tuple[Count, ...]] = field(default_factory=dict)
    """By collective, lowest first. The text form has only those that differ between ranks."""
    left: frozenset[RankProcess] = frozenset()
    """A minority that is alive, but has left this communicator or never joined it."""


@dataclass(frozen=True, slots=True)
class Status:
    communicators: Mapping[str, Communicator] = field(default_factory=dict)
    """By hash. The text form has only those with an error or a warning."""
    unresponsive: frozenset[RankProcess] = frozenset()
    incomplete: bool = False
    """A communicator has no data from some rank, whether or not the answer names it."""
    failed: bool = False
    """A rank reports an error of NCCL's."""
    global_ranks: Mapping[RankProcess, int] = field(default_factory=dict)
    """Known only from a communicator that spans the whole job."""


def agreed_ranks(claims: Mapping[RankProcess, set[int]]) -> dict[RankProcess, int]:
    """The rank of each process that has just one. A process may drive several GPUs."""
    return {process: min(ranks) for process, ranks in claims.items() if len(ranks) == 1}
