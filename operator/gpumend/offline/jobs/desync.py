"""The report that a rank adds to its time-out under TORCH_NCCL_DESYNC_DEBUG. Its ranks are those within one group."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from gpumend.offline.jobs.ranks import RANK_LIST, parse_ranks

_PART = re.compile(
    rf"\[(?P<ranks>{RANK_LIST})\] (?:(?P<author>Timeout at collective)|(?P<absent>are the lagging ranks)"
    r"|(?P<joined>joined but didn.t finish collective)|finished collective #\d{1,20}, but didn.t join)",
    re.ASCII,
)


@dataclass(slots=True)
class DesyncReport:
    author: int | None = None
    """The rank in the group that timed out and wrote it."""
    joined: frozenset[int] = field(default_factory=frozenset)
    """Still in the oldest collective that any member is at."""
    absent: frozenset[int] = field(default_factory=frozenset)
    """Past that collective and not in the next, or never in any."""

    def lagging(self) -> frozenset[int]:
        if not self.joined or (self.author is not None and self.author not in self.joined):
            return self.joined | self.absent
        # No member is known to be further on, so the report lists those that wait as well.
        return frozenset() if len(self.joined) == len(self.absent) else min(self.joined, self.absent, key=len)


class DesyncReader:
    def __init__(self, global_rank: Callable[[int], int | None]) -> None:
        """`global_rank` gives the latest rank to fail under a rank in its group."""
        self._global_rank = global_rank
        self._report = DesyncReport()
        self._author: int | None = None
        self.lagging: dict[int | None, frozenset[int]] = {}
        """The ranks that each report blames, by the global rank of its author."""

    def feed(self, line: str) -> bool:
        """Whether the line is part of a report."""
        part = None
        for part in _PART.finditer(line):
            ranks = parse_ranks(part["ranks"])
            if part["author"]:
                self.finish()
                self._report.author = author = min(ranks, default=None)
                self._author = None if author is None else self._global_rank(author)
            elif part["joined"]:
                self._report.joined = ranks
            else:
                self._report.absent = ranks
        return part is not None

    def finish(self) -> None:
        if lagging := self._report.lagging():
            known = self.lagging.get(self._author)
            self.lagging[self._author] = lagging if known is None else known & lagging
        self._report, self._author = DesyncReport(), None
