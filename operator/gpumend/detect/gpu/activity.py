"""What each GPU is doing now, and when it last made progress. Memory is constant."""

from collections import deque
from dataclasses import dataclass

from gpumend.api.activity import GpuActivity, GpuUse
from gpumend.api.vocabulary import Severity
from gpumend.detect.gpu.stuck import Activity, StuckTracker, classify_activity, computes
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample

IDLE_GRAPHICS_UTIL = 0.1
"""Percent. GPM averages over the whole time between two samples, so it sees work that utilization misses."""
EARLY_SHARE = 0.1
"""Of the window for a fault. Without GPM, a spin takes that long to show in the power."""
LONGEST_GAP = 60.0


@dataclass(frozen=True, slots=True)
class GpuProgress:
    """What one GPU is doing, and for whom."""

    use: GpuUse
    worked_at: float | None = None
    """When it last made progress."""
    pids: tuple[int, ...] = ()
    """The processes that have a context on it."""
    busy_pids: tuple[int, ...] | None = None
    """Those of them whose kernels run. None if the driver does not say."""
    computed_at: float | None = None
    """When it last did more than run kernels, or else was first watched. None if it is not watched."""


def use_of(sample: Sample, *, proven_stuck: bool) -> GpuUse:
    """What one sample shows. `proven_stuck` is the stuck rule's verdict, which a GPU without GPM needs."""
    activity = classify_activity(sample)
    if activity is Activity.SPINNING:
        return GpuUse.STUCK
    if activity is Activity.QUIET:
        return GpuUse.STUCK if proven_stuck else GpuUse.UNKNOWN
    busy = sample.gpu_util or (sample.gpm or {}).get("graphics_util", 0) > IDLE_GRAPHICS_UTIL
    return GpuUse.WORKING if busy else GpuUse.IDLE


class _History:
    """One GPU, for as long as it is sampled without a break."""

    def __init__(self, t: float, window: float) -> None:
        self._window = window
        self._stuck = StuckTracker(window * EARLY_SHARE)
        self._recent: deque[GpuUse] = deque(maxlen=3)
        self._outlier_at: float | None = None
        self.began = self.last = self.computed = t
        self.worked: float | None = None

    def feed(self, t: float, sample: Sample) -> None:
        finding = self._stuck.feed(sample)
        use = use_of(sample, proven_stuck=finding is not None and finding.severity is Severity.CRITICAL)
        before = self._recent[-1] if self._recent else None
        if use is GpuUse.WORKING and before is GpuUse.STUCK:
            # One such sample amid a spin is no progress. A second one soon after is.
            if self._outlier_at is not None and t - self._outlier_at < self._window:
                self.worked = t
            self._outlier_at = t
        elif use is GpuUse.WORKING:
            self.worked = t
        elif use is GpuUse.IDLE and before in (GpuUse.WORKING, GpuUse.UNKNOWN):
            self.worked = self.last  # A kernel has ended.
        if self.worked == t and computes(sample):
            self.computed = t
        self._recent.append(use)
        self.last = t

    @property
    def settled(self) -> bool:
        return len(self._recent) == self._recent.maxlen

    @property
    def use(self) -> GpuUse:
        """What two of the last three samples show."""
        if agreed := next((use for use in self._recent if self._recent.count(use) > 1), None):
            return agreed
        return GpuUse.WORKING if self.settled and GpuUse.WORKING in self._recent else GpuUse.UNKNOWN


class ActivityTracker:
    """Every GPU of a node. Times are seconds since boot."""

    def __init__(self, stuck_after: float, probe_every: float) -> None:
        self._window = stuck_after
        self._stale_after = 2 * probe_every + 2
        self._gpus: dict[str, _History] = {}
        self._readings: dict[str, GpuReading] = {}
        self._probed = False

    def feed(self, probe: Probe) -> None:
        earlier, self._gpus, self._probed = self._gpus, {}, True
        self._readings = {gpu.pci: gpu for gpu in probe.gpus}
        for gpu in probe.gpus if probe.state is ProbeState.ANSWERED else ():
            if gpu.mig_enabled or gpu.sample is None or gpu.sample.gpu_util is None:
                continue
            history = earlier.get(gpu.pci)
            if history is None or not 0 <= probe.t - history.last <= max(LONGEST_GAP, self._stale_after):
                history = _History(probe.t, self._window)
            history.feed(probe.t, gpu.sample)
            self._gpus[gpu.pci] = history

    def forget(self) -> None:
        """The driver is not being asked."""
        self._gpus, self._probed = {}, True

    @property
    def settled(self) -> bool:
        """False while more samples would tell more."""
        return self._probed and all(history.settled for history in self._gpus.values())

    @property
    def has_processes(self) -> bool:
        return any(gpu.sample and gpu.sample.processes for gpu in self._readings.values())

    def progress(self, pci: str, now: float) -> GpuProgress:
        history, gpu = self._gpus.get(pci), self._readings.get(pci)
        if history is None or gpu is None or gpu.sample is None or now - history.last > self._stale_after:
            return GpuProgress(GpuUse.UNKNOWN)
        return GpuProgress(history.use, history.worked, gpu.sample.pids or (), gpu.busy_pids, history.computed)

    def activity(self, pci: str, now: float) -> GpuActivity:
        history = self._gpus.get(pci)
        if history is None or now - history.last > self._stale_after:
            return GpuActivity(pci=pci, use=GpuUse.UNKNOWN)
        return GpuActivity(
            pci=pci,
            use=history.use,
            worked_seconds_ago=None if history.worked is None else int(now - history.worked),
            watched_seconds=int(now - history.began),
        )
