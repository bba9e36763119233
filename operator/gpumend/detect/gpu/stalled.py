"""A GPU that keeps falling idle while the other GPUs of its pod work. The cause is usually in the program."""

from collections import deque
from collections.abc import Sequence

from gpumend.api.vocabulary import Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding, printable
from gpumend.detect.readings import Sample

NEAR_IDLE = 5.0
"""The utilization up to which a GPU is idle."""
BUSY = 50.0
"""The utilization that half of the pod's other GPUs must have for a sample to count."""
REPORT_SHARE = 1 / 5
"""A GPU lags when it is idle in this share of the samples that count."""
CLEAR_SHARE = 1 / 10  # lower, so that a GPU at the threshold does not come and go
_SLOTS = 600  # the window is kept in this many slices at most


class StallTracker:
    """Follows one GPU's idle moments, while one pod has it."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._begin(None)

    def _begin(self, sample: Sample | None) -> None:
        self._first = self._last = sample
        self._slices: deque[tuple[float, int, int, int]] = deque()
        """When each began; its samples; those with busy peers; those of them in which this GPU was idle."""
        self._totals = (0, 0, 0)
        self._finding: Finding | None = None

    def feed(self, sample: Sample, peers: Sequence[Sample]) -> Finding | None:
        """Takes the next sample, and returns the GPU's fault if it has one.

        `peers` are the pod's other GPUs at about the same moment.
        """
        loads = [peer.gpu_util for peer in peers if peer.gpu_util is not None]
        if sample.pod is None or sample.gpu_util is None or not loads:
            self._begin(None)
            return None
        last = self._last
        if last is None or last.pod != sample.pod or not 0 <= sample.t - last.t <= max(self._window, 60):
            self._begin(sample)
        self._last = sample
        peers_busy = 2 * sum(load >= BUSY for load in loads) >= len(loads)
        self._add(sample.t, peers_busy, peers_busy and sample.gpu_util <= NEAR_IDLE)

        samples, busy, idle = self._totals
        if self._finding:
            if not idle or idle < CLEAR_SHARE * busy:
                self._finding = None
        elif self._first and sample.t - self._first.t >= self._window:
            # A few busy moments, such as one rank loading a checkpoint, are too little to judge by.
            enough = busy >= samples / 3 and idle >= 2
            if enough and idle >= REPORT_SHARE * busy:
                self._finding = self._report(sample, busy, idle)
        return self._finding

    def _add(self, t: float, busy: bool, idle: bool) -> None:
        fresh = not self._slices or t - self._slices[-1][0] >= self._window / _SLOTS
        began, *counts = (t, 0, 0, 0) if fresh else self._slices.pop()
        self._slices.append((began, int(counts[0]) + 1, int(counts[1]) + busy, int(counts[2]) + idle))
        samples, busy_samples, idle_samples = self._totals[0] + 1, self._totals[1] + busy, self._totals[2] + idle
        while self._slices[0][0] < t - self._window:
            old = self._slices.popleft()
            samples, busy_samples, idle_samples = samples - old[1], busy_samples - old[2], idle_samples - old[3]
        self._totals = (samples, busy_samples, idle_samples)

    def _report(self, sample: Sample, busy: int, idle: int) -> Finding:
        return Finding(
            Kind.STALLED_UTILIZATION,
            Severity.INFO,
            Remedy.NONE,
            printable(
                f"The GPU keeps falling idle while the other GPUs of {sample.pod} are busy; "
                "look at that rank's input pipeline and CPU share"
            ),
            sample.pci,
            evidence=(f"idle in {idle} of the {busy} samples with busy peers in {format_duration(self._window)}",),
            since=sample.t - self._window,
        )
