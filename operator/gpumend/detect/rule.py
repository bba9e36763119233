"""What the rule of every check has in common: it is given one reading after another, and says what is wrong now."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from gpumend.detect.findings import Finding

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Context:
    """What a rule knows besides its reading."""

    t: float
    """Seconds since boot."""
    raised: frozenset[str] = frozenset()
    """The ids of the check's current faults, including those that an earlier run of the agent raised."""
    starting: bool = False
    """The grace after a boot or a reset has not ended."""
    driver_ready: bool = True


@dataclass(frozen=True)
class Outcome:
    """A rule's answer. A fault that is in neither `findings` nor `undecided` is cured, unless `complete` is False."""

    findings: Sequence[Finding] = ()
    undecided: frozenset[str] = frozenset()
    """Ids of faults that are neither raised nor cured, such as a port that has been down for only a moment."""
    problem: str | None = None
    """Why the check cannot tell, for some devices or for all."""
    complete: bool = True
    not_applicable: str | None = None
    """Why the check has nothing to look at on this node."""


class Rule(ABC, Generic[Reading]):
    """Does no I/O and reads no clock. It may remember earlier readings."""

    @abstractmethod
    def judge(self, reading: Reading, context: Context) -> Outcome: ...

    def accept(self, *, replaced: bool) -> None:
        """Takes the node as it is now for healthy, because a person vouches for it. `replaced`: hardware changed."""


class Debounce:
    """Confirms a finding only once it has lasted."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def confirm(self, suspected: Iterable[Finding], context: Context) -> Outcome:
        """Call with everything that looks wrong in each reading. A fault that is raised already needs no wait."""
        by_id = {finding.id: finding for finding in suspected}
        self._since = {name: self._since.get(name, context.t) for name in by_id}
        confirmed = [
            replace(by_id[name], since=since)
            for name, since in self._since.items()
            if context.t - since >= self._seconds or name in context.raised
        ]
        return Outcome(confirmed, frozenset(by_id) - {finding.id for finding in confirmed})


class Increase:
    """How much a counter has risen within a window. A decrease is a reset of the counter, and no rise."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._last: int | None = None
        self._rises: deque[tuple[float, int]] = deque()

    def feed(self, t: float, value: int | None, *, ignore: bool = False) -> int:
        """Returns the rise in the window that ends at `t`. With `ignore`, a rise since the last value is left out."""
        if value is not None:
            if self._last is not None and value > self._last and not ignore:
                self._rises.append((t, value - self._last))
            self._last = value
        while self._rises and self._rises[0][0] < t - self._window:
            self._rises.popleft()
        return sum(rise for _, rise in self._rises)
