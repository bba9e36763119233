"""A GPU that is busy and gets nothing done.

Full utilization alone says nothing: most healthy programs show it. Hopper's GPM counters tell a spinning kernel from a
working one. Without them the only evidence is a contrast with what the same processes did before.
"""

import math
from collections import defaultdict
from enum import Enum, auto

from gpumend.api.vocabulary import Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding
from gpumend.detect.readings import Sample

# Percentages, except where named. The thresholds were chosen on the H200 recordings in tests/data.
FULL_UTILIZATION = 99.0
ARITHMETIC_FLOOR = 0.0005
"""FP16, FP32, FP64 and tensor work, in percent. Deadlocks read 0, and the nearest healthy program 0.0037."""
DRAM_FLOOR = 0.0015
"""Memory traffic, in percent. Deadlocks read 0.0006 at most, and one thread that chases pointers 0.0046."""
NO_KERNEL_ENDS = 99.999
"""`graphics_util`, in percent. Deadlocks read 99.9999 or more, and a kernel every 3 seconds 99.990."""
INTEGER_SHARE_OF_SM = 0.1
"""`integer_util` over `sm_util`. Deadlocks read up to 0.094, and one warp that hashes 0.111: there is little room."""
NVLINK_FLOOR_MIB_S = 100.0
"""More NVLink traffic than this counts as progress. It has not been measured."""
FLAT_POWER_SHARE = 0.1
"""Without counters: power that changes by less than this share is flat."""
WORKING_POWER_RATIO = 1.3
"""Without counters: the same processes must have drawn this many times as much, for a third of the window."""
WORKING_UTILIZATION = 10.0

_PIPES = ("fp16_util", "fp32_util", "fp64_util", "any_tensor_util")
_NEEDED = (*_PIPES, "graphics_util", "sm_util", "integer_util", "dram_bw_util")
_POWER_STEP = 1.02  # earlier power is kept as a histogram with bins this far apart
_LONGEST_GAP = 60.0


class Activity(Enum):
    MOVING = auto()
    """Idle, or making progress."""
    SPINNING = auto()
    """The counters show a kernel that neither works nor ends."""
    QUIET = auto()
    """Busy with no memory activity, and no counters to say more."""


def classify_activity(sample: Sample) -> Activity:
    if sample.gpu_util is None or sample.gpu_util < FULL_UTILIZATION or sample.memory_util != 0:
        return Activity.MOVING
    gpm = sample.gpm or {}
    if max(gpm.get("nvlink_total_rx_per_sec", 0), gpm.get("nvlink_total_tx_per_sec", 0)) > NVLINK_FLOOR_MIB_S:
        return Activity.MOVING
    if not all(0 <= gpm.get(name, -1) <= 101 for name in _NEEDED):
        return Activity.QUIET
    if gpm["dram_bw_util"] > DRAM_FLOOR or any(gpm[pipe] > ARITHMETIC_FLOOR for pipe in _PIPES):
        return Activity.MOVING
    # A full GPU with no active SM, or with not one instruction or byte counted: someone else has the counters.
    if gpm["sm_util"] == 0 or gpm["integer_util"] == gpm["dram_bw_util"] == 0:
        return Activity.QUIET
    if gpm["graphics_util"] < NO_KERNEL_ENDS or gpm["integer_util"] > INTEGER_SHARE_OF_SM * gpm["sm_util"]:
        return Activity.MOVING
    return Activity.SPINNING


def computes(sample: Sample) -> bool:
    """Whether a busy GPU uses its memory or does arithmetic, as a model does and a loop of tiny kernels does not."""
    return sample.memory_util != 0 or any((sample.gpm or {}).get(pipe, 0) > ARITHMETIC_FLOOR for pipe in _PIPES)


class StuckTracker:
    """Follows one GPU's activity. The rules are in seconds, so the sampling rate does not matter."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._last: Sample | None = None
        self._seconds_at_power: defaultdict[int, float] = defaultdict(float)
        self._restart(None)

    def _restart(self, at: Sample | None) -> None:
        self._since = at.t if at else None
        self._power = at.power_mw if at else None
        self._spinning_for = 0.0
        self._empty_since: float | None = None
        self._finding: Finding | None = None

    def feed(self, sample: Sample) -> Finding | None:
        last, self._last = self._last, sample
        elapsed = sample.t - last.t if last else 0.0
        if last is None or elapsed < 0 or _has_new_process(last, sample):
            self._seconds_at_power.clear()
            self._restart(None)
            elapsed = 0.0
        elif elapsed > max(self._window, _LONGEST_GAP):
            # Nobody saw what happened meanwhile. That starts no fault, and cures none.
            if self._finding is None:
                self._restart(None)
            elapsed = 0.0

        if (sample.gpu_util or 0) >= WORKING_UTILIZATION and (power := sample.power_mw or 0) > 0:
            self._seconds_at_power[int(math.log(power, _POWER_STEP))] += elapsed

        activity = classify_activity(sample)
        if activity is Activity.MOVING:
            self._restart(None)
            return None
        if self._since is None or (activity is Activity.QUIET and self._power_moved(sample)):
            self._restart(sample)
        else:
            self._extend(sample, activity, elapsed)
        return self._judge(sample)

    def _power_moved(self, sample: Sample) -> bool:
        if not self._power or sample.power_mw is None:
            return False
        change = sample.power_mw / self._power - 1
        # Once reported, a fall is no sign of life: power falls when the stuck process is killed.
        return change > FLAT_POWER_SHARE or (change < -FLAT_POWER_SHARE and self._finding is None)

    def _extend(self, sample: Sample, activity: Activity, elapsed: float) -> None:
        if activity is Activity.SPINNING:
            self._spinning_for += elapsed
        if sample.power_mw is not None:
            # A moving average, since a card that cools down draws less and less.
            usual = self._power or sample.power_mw
            self._power = usual + (sample.power_mw - usual) * min(0.5, 3 * elapsed / self._window)
        if sample.processes != 0:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = sample.t

    def _judge(self, sample: Sample) -> Finding | None:
        if self._since is None or sample.t - self._since < self._window:
            return None
        if self._finding and self._finding.severity is Severity.CRITICAL:
            return self._finding
        if reason := self._proof(sample):
            self._finding = self._report(sample, Severity.CRITICAL, Remedy.RESTART_WORKLOAD, reason)
        elif self._finding is None:
            reason = "no memory activity and flat power; without GPM counters a small healthy kernel looks the same"
            self._finding = self._report(sample, Severity.INFO, Remedy.NONE, reason)
        return self._finding

    def _proof(self, sample: Sample) -> str | None:
        # Utilization lags behind a process's exit, so an empty GPU has to stay empty for a while.
        if self._empty_since is not None and sample.t - self._empty_since >= self._window / 3:
            return "no process left on it"
        if self._spinning_for >= self._window / 2:
            return "no arithmetic, no memory traffic and no kernel ending"
        if self._power and self._power > 0:
            working = math.log(self._power * WORKING_POWER_RATIO, _POWER_STEP)
            if sum(seconds for step, seconds in self._seconds_at_power.items() if step >= working) >= self._window / 3:
                return "no memory activity, and flat power well below what the same processes drew at work"
        return None

    def _report(self, sample: Sample, severity: Severity, remedy: Remedy, reason: str) -> Finding:
        message = f"The GPU has been at full utilization for over {format_duration(self._window)} with {reason}"
        evidence = _describe(sample)
        return Finding(
            Kind.STUCK_UTILIZATION, severity, remedy, message, sample.pci, evidence=evidence, since=self._since
        )


def _has_new_process(before: Sample, now: Sample) -> bool:
    if before.pids is not None and now.pids is not None:
        return not set(now.pids) <= set(before.pids)
    return before.processes is not None and (now.processes or 0) > before.processes


def _describe(sample: Sample) -> tuple[str, ...]:
    basics = f"utilization {sample.gpu_util:g}%, memory activity {sample.memory_util:g}%"
    if sample.power_mw is not None:
        basics += f", power {sample.power_mw / 1000:.4g} W"
    if sample.processes is not None:
        basics += f", processes {sample.processes:g}"
    counters = ", ".join(f"{name} {sample.gpm[name]:.7g}%" for name in _NEEDED if sample.gpm and name in sample.gpm)
    return (basics, counters) if counters else (basics,)
