"""Finds a GPU whose clock is cut for heat or by the power supply. A card at its power cap is healthy."""

import statistics
from collections import Counter, deque
from collections.abc import Sequence

from gpumend.api.health import Fault, Gpu
from gpumend.api.load import LoadOutcome
from gpumend.api.vocabulary import Code, Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.clock_events import is_busy, slowdown_cause
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.detect.readings import Probe, Sample
from gpumend.detect.rule import CheckRule, Context, RuleOutcome

WINDOW = 600.0
SLOW_SHARE = 0.6
"""The share of the window for which the clock must be cut."""
HEAVY_LOAD = 0.7
"""The share of its power limit at which a GPU gets hot enough to show that it is cured."""
_LONGEST_GAP = 60.0
_CAUSES = {
    Code.POWER_BRAKE: "the power supply's brake",
    Code.THERMAL_SLOWDOWN: "heat",
    Code.HARDWARE_SLOWDOWN: "a hardware slowdown",
}


def _is_under_heavy_load(sample: Sample) -> bool:
    return bool(sample.power_mw and sample.power_limit_mw and sample.power_mw >= HEAVY_LOAD * sample.power_limit_mw)


def _finding(pci: str, cause: Code, message: str = "", since: float | None = None) -> Finding:
    return Finding(
        Kind.SLOWDOWN,
        Severity.DEGRADED,
        Remedy.WAIT_FOR_RECOVERY,
        message,
        pci,
        code=cause,
        since=since,
        may_be_shared=cause is Code.POWER_BRAKE,
        needs_load=True,
    )


SLOWDOWN_FAULTS = tuple(_finding("", cause) for cause in _CAUSES)


class SlowdownTracker:
    """Follows one GPU's clock. The rule is in seconds, so the sampling rate does not matter."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._last_t: float | None = None
        self._full_clock = 0.0
        self._slow: deque[tuple[float, float, Code]] = deque()
        """The slow samples in the window: when, for how long, and why."""
        self._slow_seconds = 0.0
        self._healthy_load_seconds = 0.0
        self._latest = ""
        self.cause: Code | None = None
        """Why the latest sample was slow. None if it was not."""
        self.finding: Finding | None = None

    @property
    def proven_well(self) -> bool:
        """Whether it has run a window's worth of heavy load since it was last slow."""
        return self._healthy_load_seconds >= self._window

    def feed(self, sample: Sample, peers: Sequence[Sample]) -> Finding | None:
        """Takes the next sample, and returns the GPU's fault if it has one.

        `peers` are the node's other GPUs at about the same moment. The finding stays until `proven_well`.
        """
        gap = 0.0 if self._last_t is None else sample.t - self._last_t
        elapsed = gap if 0 <= gap <= _LONGEST_GAP else 0.0
        self._last_t = sample.t
        clocks = (each.sm_clock_mhz or 0 for each in (sample, *peers))
        self._full_clock = sample.sm_clock_max_mhz or max(self._full_clock, *clocks)
        self.cause = slowdown_cause(sample, self._full_clock, peers)
        if self.cause:
            self._slow.append((sample.t, elapsed, self.cause))
            self._slow_seconds += elapsed
            self._healthy_load_seconds = 0.0
            self._latest = self._describe(sample, peers)
        elif sample.clock_event_reasons is not None and _is_under_heavy_load(sample):
            self._healthy_load_seconds += elapsed
        while self._slow and self._slow[0][0] < sample.t - self._window:
            self._slow_seconds -= self._slow.popleft()[1]

        if self.proven_well:
            self.finding = None
        elif self.finding is None and self.cause and self._slow_seconds >= SLOW_SHARE * self._window:
            self.finding = self._report(sample.pci)
        return self.finding

    def suspicion(self, pci: str) -> Finding | None:
        """An Info finding for a GPU that is slow now, for a caller that could not watch it for a whole window."""
        if self.finding or not self.cause:
            return None
        message = f"{self._latest} because of {_CAUSES[self.cause]}; it was not watched for long enough to be a fault"
        return Finding(Kind.SLOWDOWN, Severity.INFO, Remedy.NONE, message, pci, code=self.cause)

    def _describe(self, sample: Sample, peers: Sequence[Sample]) -> str:
        if sample.sm_clock_mhz is None:
            return f"GPU {sample.pci} has its clock cut"
        description = f"GPU {sample.pci} runs at {sample.sm_clock_mhz:.0f} MHz"
        if sample.temperature_c is not None:
            description += f" and {sample.temperature_c:.0f} C"
        others = [peer.sm_clock_mhz for peer in peers if peer.sm_clock_mhz and is_busy(peer)]
        if others:
            return f"{description}, beside {len(others)} at {statistics.median(others):.0f} MHz,"
        return (
            f"{description}, out of {self._full_clock:.0f} MHz,"
            if self._full_clock > sample.sm_clock_mhz
            else description
        )

    def _report(self, pci: str) -> Finding:
        cause = Counter(cause for _, _, cause in self._slow).most_common(1)[0][0]
        message = f"{self._latest} because of {_CAUSES[cause]}, for most of {format_duration(self._window)}"
        return _finding(pci, cause, message, since=self._slow[0][0])


class SlowdownRule(CheckRule[Probe]):
    """Finds the node's slowed GPUs.

    An idle GPU cools down and looks well, so only heavy load, a load test or a person ends the fault.
    """

    def __init__(self, window: float = WINDOW) -> None:
        self._window = window
        self._trackers: dict[str, SlowdownTracker] = {}
        self._vouched_for = False
        self._passed: set[str] = set()

    def accept(self, *, replaced: bool) -> None:
        self._vouched_for = True

    def was_load_tested(self, gpus: Sequence[Gpu], verdicts: Sequence[LoadVerdict], faults: Sequence[Fault]) -> None:
        """Ends the fault of a GPU that passed with the next reading, unless that shows its clock cut."""
        self._passed |= {verdict.pci for verdict in verdicts if verdict.result.outcome == LoadOutcome.PASSED}

    def suspicions(self) -> list[Finding]:
        return [found for pci, tracker in self._trackers.items() if (found := tracker.suspicion(pci))]

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        samples = {gpu.pci: gpu.sample for gpu in reading.gpus if gpu.sample}
        vouched_for, self._vouched_for = self._vouched_for, False
        passed, self._passed = self._passed, set()
        findings = []
        undecided: set[str] = set()
        for gpu in reading.gpus:
            tracker = self._trackers.setdefault(gpu.pci, SlowdownTracker(self._window))
            if gpu.sample:
                tracker.feed(gpu.sample, [peer for pci, peer in samples.items() if pci != gpu.pci])
            if (vouched_for or gpu.pci in passed) and not tracker.cause:
                del self._trackers[gpu.pci]
                continue
            raised = context.raised & {_finding(gpu.pci, cause).id for cause in _CAUSES}
            if tracker.finding and raised <= {tracker.finding.id}:
                findings.append(tracker.finding)
            elif raised and not tracker.proven_well:
                undecided |= raised
            elif tracker.cause:
                undecided.add(_finding(gpu.pci, tracker.cause).id)
        if context.starting:  # The driver may not list every GPU yet.
            listed = {gpu.pci for gpu in reading.gpus}
            undecided |= {name for name in context.raised if name.partition("/")[0] not in listed}
        if not findings and not undecided and all(s.clock_event_reasons is None for s in samples.values()):
            return RuleOutcome(not_applicable="no GPU says why its clock is cut")
        return RuleOutcome(findings, frozenset(undecided))
