"""What PyTorch's logs say of each rank, and how they write a list of ranks."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

DEFAULT_GROUP = "0"
RANK_LIST = r"[\d, -]++"
_RANK_OR_RANGE = re.compile(r" *+(\d{1,6})(?:-(\d{1,6}))? *+", re.ASCII)
_MOST_IN_RANGES = 1024


class CudaErrorKind(Enum):
    """What a rank with such an error had. The errors that best show where the trouble began come first."""

    ECC = "an uncorrectable ECC error"
    NVLINK = "an uncorrectable NVLink error"
    OTHER = "a CUDA error of its own"
    PEER_ACCESS = "a CUDA error while it used another GPU's memory"


class Timeout(NamedTuple):
    sequence: int | None
    operation: str
    elements_in: int | None
    elements_out: int | None


class Progress(NamedTuple):
    """The sequence numbers of a rank's latest work in the default group, or -1 before the first."""

    enqueued: int
    completed: int

    @property
    def outstanding(self) -> bool:
        return self.enqueued > self.completed


@dataclass(slots=True)
class RankLog:
    pod: str | None = None
    timeout: Timeout | None = None
    failed: bool = False
    """Its own watchdog gave up on a collective."""
    failure_logged: bool = False
    """The watchdog's first lines on that failure were read, and not only what followed from it."""
    group: str | None = None
    """The process group of its failure."""
    rank_in_group: int | None = None
    progress: Progress | None = None
    """As of the signal to dump the flight recorder, which every rank gets when one times out."""
    cuda_error: CudaErrorKind | None = None

    @property
    def waits(self) -> bool:
        return self.failed or (self.progress is not None and self.progress.outstanding)


def parse_ranks(text: str) -> frozenset[int]:
    """The ranks of a list such as `1, 4-6`. Empty if any part of it cannot be read."""
    ranks: set[int] = set()
    in_ranges = 0
    for part in text.split(","):
        if not (found := _RANK_OR_RANGE.fullmatch(part)):
            return frozenset()
        first, last = int(found[1]), int(found[2] or found[1])
        in_ranges += last - first
        if last < first or in_ranges > _MOST_IN_RANGES:
            return frozenset()
        ranks.update(range(first, last + 1))
    return frozenset(ranks)
