"""What the rule of every check has in common: it is given one reading after another, and says what is wrong now."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from gpumend.api.health import Fault, Gpu, RdmaPort
from gpumend.api.vocabulary import Kind
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.detect.readings import KernelRecord

Reading = TypeVar("Reading")


@dataclass(frozen=True)
class Inventory:
    """The node's devices. Each rule adds what it knows of them, and this is all that one rule learns from another."""

    gpus: Sequence[Gpu] = ()
    """A missing one is still among them, since it may only be late after a boot."""
    gpus_ready_at: float = 0
    """The uptime until which the GPUs may still be starting, after a boot or a reset."""
    has_nvswitch: bool = False
    ports: Sequence[RdmaPort] = ()
    active_ports: int | None = None
    """None while that is not known."""
    rdma_left_out: Mapping[str, str] = field(default_factory=dict)
    """The RDMA devices that are not judged, and why."""


@dataclass(frozen=True)
class GpuReset:
    """A reset that succeeded, and where in the kernel log it ended."""

    gpus: Sequence[str]
    log_position: int | None
    uptime: float

    def came_after(self, record: KernelRecord) -> bool:
        # The kernel's timestamps drift, so they serve only where the position is unknown.
        return record.uptime <= self.uptime if self.log_position is None else record.sequence <= self.log_position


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
    inventory: Inventory = field(default_factory=Inventory)
    excused: Collection[tuple[Kind, str]] = ()
    """The kinds of finding, each with its GPU, that the ranks of a pod explain."""


@dataclass(frozen=True)
class RuleOutcome:
    """A rule's answer. A fault that is in neither `findings` nor `undecided` is cured, unless `complete` is False."""

    findings: Sequence[Finding] = ()
    undecided: frozenset[str] = frozenset()
    """Ids of faults that are neither raised nor cured, such as a port that has been down for only a moment."""
    problem: str | None = None
    """Why the check cannot tell, for some devices or for all."""
    complete: bool = True
    not_applicable: str | None = None
    """Why the check has nothing to look at on this node."""


class CheckRule(ABC, Generic[Reading]):
    """Does no I/O and reads no clock. It may remember earlier readings."""

    @abstractmethod
    def judge(self, reading: Reading, context: Context) -> RuleOutcome: ...

    def add_to(self, inventory: Inventory, *, current: bool) -> Inventory:
        """Adds what it knows of the node's devices. `current` is False while its check is Unknown."""
        return inventory

    def suspicions(self) -> list[Finding]:
        """Info findings for what looks wrong now, for a caller that cannot wait until it has lasted."""
        return []

    # Every rule is told of these events, and most need none.

    def accept(self, *, replaced: bool) -> None:
        """Takes the node as it is now for healthy, because a person vouches for it. `replaced`: hardware changed."""

    def new_baseline(self) -> None:
        """Takes the GPUs of the next probe as complete."""

    def was_reset(self, reset: GpuReset) -> None:
        """What was wrong with these GPUs has to show itself again."""

    def was_released(self) -> None:
        """The operator has released the node, and the events that its repair answered are forgotten."""

    def was_load_tested(self, gpus: Sequence[Gpu], verdicts: Sequence[LoadVerdict], faults: Sequence[Fault]) -> None:
        """Takes a load test's verdicts. `gpus` are the cards when it began, and `faults` the node's current ones."""


class Debounce:
    """Confirms a finding only once it has lasted."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def confirm(self, suspected: Iterable[Finding], context: Context) -> RuleOutcome:
        """Call with everything that looks wrong in each reading. A fault that is raised already needs no wait."""
        by_id = {finding.id: finding for finding in suspected}
        self._since = {name: self._since.get(name, context.t) for name in by_id}
        confirmed = [
            replace(by_id[name], since=since)
            for name, since in self._since.items()
            if context.t - since >= self._seconds or name in context.raised
        ]
        return RuleOutcome(confirmed, frozenset(by_id) - {finding.id for finding in confirmed})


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
