"""Reads NVML during the test: power, temperature, slowdowns, and whether someone else has come to use the GPU."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpumend.detect.gpu.clock_events import slowdown_cause
from gpumend.detect.readings import Sample
from gpumend.node.nvml.reader import Row
from gpumend.node.procfs import processes

READ_EVERY = 0.2


class InUse(Exception):
    pass


def others(pids: Sequence[int], *, with_context: bool) -> int:
    """How many of a GPU's processes are neither this one nor monitors."""
    described = (processes.describe(Path("/proc"), pid) for pid in pids if pid != os.getpid())
    count = sum(1 for process in described if not process or process.name not in processes.MONITORS)
    # In a container with pids of its own, NVML knows this process by another number.
    return max(0, count - 1) if with_context and os.getpid() not in pids else count


class Watch:
    def __init__(self, read: Callable[[], Row]) -> None:
        self._read = read
        self._samples: list[Sample] = []
        self._in_use = False
        self._stop = threading.Event()

    def start(self) -> None:
        """Reads in a thread, since NVML can be slow. Call it once this process has its context."""
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def raise_if_in_use(self) -> None:
        if self._in_use:
            raise InUse

    def _keep_reading(self) -> None:
        while not self._stop.is_set():
            if row := self._read().get("sample"):
                self._in_use |= others(row["pids"] or (), with_context=True) > 0
                self._samples.append(Sample(**row))
            time.sleep(READ_EVERY)

    def summary(self, heats: Sequence[tuple[float, float]]) -> dict[str, Any]:
        return summarize(list(self._samples), heats)


def summarize(samples: Sequence[Sample], heats: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Fields of LoadRun. `heats` are the start and end of each spell of the heaviest load."""
    if not samples or not heats:
        return {}
    loaded = [sample for sample in samples if sample.t >= heats[0][0]]
    # NVML averages the power over a second, so the first second of a spell still shows what came before.
    hot = [sample for sample in loaded if any(start + 1 <= sample.t <= end for start, end in heats)]
    power = [sample.power_mw / 1000 for sample in hot if sample.power_mw is not None]
    limit = samples[-1].power_limit_mw
    slowed = [
        slowdown_cause(sample, sample.sm_clock_max_mhz or 0) is not None
        for sample in loaded
        if sample.clock_event_reasons is not None
    ]
    return {
        "power_watts": round(statistics.median(power), 1) if power else None,
        "power_limit_watts": limit / 1000 if limit else None,
        "temperature": max((sample.temperature_c for sample in loaded if sample.temperature_c), default=None),
        "slowdown_share": round(statistics.fmean(slowed), 3) if slowed else None,
    }
