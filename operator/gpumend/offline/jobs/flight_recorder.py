"""What PyTorch's analyzer of flight recorder dumps (torchfrtrace) prints. Its ranks are global."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpumend.offline.jobs.ranks import RANK_LIST, parse_ranks

_HEADING = re.compile(
    r"Not all ranks joining collective(?: for group (\S{1,200}))?"
    r"|Collective (?:sequence number: \d{1,20} has|\d{1,20} at entry \d{1,20}) error"
    r"|Input/output mismatch in the collective|(?:wrong with|errors found for) this collective entry"
)
_FIELD = re.compile(
    rf"group info: (?P<group>.{{1,200}})|[Mm]issing ranks(?::| are) [{{\[](?P<missing>{RANK_LIST})[}}\]]"
    rf"|expected ranks: [{{\[](?P<members>{RANK_LIST})[}}\]]|(?:world size|expected ranks): (?P<size>\d{{1,6}})"
    r"|collective state: (?P<state>\w{1,20})|(?P<end>[Cc]ollective stack trace)",
    re.ASCII,
)
_CULPRIT = re.compile(r"(?:Culprit|Error) rank (\d{1,6})[;,] ", re.ASCII)
_LONGEST_ENTRY = 24
_MOST_GROUPS = 10_000
_MOST_LISTED_RANKS = 1_000_000


@dataclass(slots=True)
class CollectiveMismatch:
    """One collective on which the members of a group disagree."""

    group: str | None = None
    members: frozenset[int] = field(default_factory=frozenset)
    size: int | None = None
    completed: bool = False
    missing: frozenset[int] = field(default_factory=frozenset)
    differences: dict[int, str] = field(default_factory=dict)
    """How each rank's call differs from that of the first member, which may itself be the odd one."""


class FlightRecorderReader:
    def __init__(self) -> None:
        self._first: dict[tuple[str | None, frozenset[int], bool], CollectiveMismatch] = {}
        self._open: CollectiveMismatch | None = None
        self._lines_left = 0
        self._listed_ranks = 0

    @property
    def wants_next(self) -> bool:
        return self._open is not None

    @property
    def mismatches(self) -> list[CollectiveMismatch]:
        """The first of each group, since the later ones follow from it.

        A completed collective holds nobody up: ranks can seem to miss it because their buffers have wrapped around.
        """
        return [each for each in self._first.values() if not each.completed] or list(self._first.values())

    def feed(self, line: str) -> bool:
        """Whether the line begins the analyzer's entry on a collective."""
        if heading := _HEADING.search(line):
            self.finish()
            self._open, self._lines_left = CollectiveMismatch(heading[1]), _LONGEST_ENTRY
        if self._open:
            self._lines_left -= 1
            if _read_field(self._open, line) or not self._lines_left:
                self.finish()
        return heading is not None

    def finish(self) -> None:
        mismatch, self._open = self._open, None
        is_full = len(self._first) >= _MOST_GROUPS or self._listed_ranks >= _MOST_LISTED_RANKS
        if is_full or not (mismatch and (mismatch.missing or mismatch.differences)):
            return
        if self._first.setdefault((mismatch.group, mismatch.members, mismatch.completed), mismatch) is mismatch:
            self._listed_ranks += len(mismatch.members) + len(mismatch.missing)


def _read_field(mismatch: CollectiveMismatch, line: str) -> bool:
    """Returns whether the fields end here."""
    parts = _CULPRIT.split(line)
    for rank, difference in zip(parts[1::2], parts[2::2], strict=True):
        # The same call, seen in another state, is what any stuck collective looks like.
        if "STATE_MISMATCH" not in difference:
            mismatch.differences[int(rank)] = difference[:400].rstrip(", ")
    if not (found := _FIELD.search(line)):
        return False
    if found["group"]:
        mismatch.group = found["group"]
    elif found["missing"]:
        mismatch.missing = parse_ranks(found["missing"])
    elif found["members"]:
        mismatch.members = parse_ranks(found["members"])
    elif found["size"]:
        mismatch.size = int(found["size"])
    elif found["state"]:
        mismatch.completed = found["state"] == "completed"
    return bool(found["end"])


def missing_ranks(mismatches: Sequence[CollectiveMismatch]) -> set[int]:
    """The ranks that are missing from a collective, and wait in none."""
    gaps = [each for each in mismatches if each.missing]
    if not all(each.members for each in gaps):
        # Without the members, a rank that one group lacks may be waiting in another.
        return set.intersection(*(set(each.missing) for each in gaps))
    waiting = {rank for each in mismatches for rank in each.members - each.missing}
    return {rank for each in gaps for rank in each.missing} - waiting


def odd_ranks(mismatches: Sequence[CollectiveMismatch]) -> set[int]:
    """The ranks that made another call than most of their group."""
    odd: set[int] = set()
    for each in mismatches:
        size, differing = len(each.members) or each.size, set(each.differences)
        if size and 2 * len(differing) < size:
            odd |= differing
        elif size and 2 * len(differing) > size and len(set(each.differences.values())) == 1:
            odd |= each.members - differing
    return odd
