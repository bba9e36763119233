"""Watches some processes of this machine for a while, with the code that the agent watches a pod with."""

import asyncio
import time
from collections.abc import Collection
from pathlib import Path

from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.processes.watch import RankWatch
from gpumend.detect.readings import GpuReading, ProbeState
from gpumend.node.nvml.prober import Prober
from gpumend.node.procfs.counters import ProcessSampler
from gpumend.node.stacks.reader import read_stacks

SAMPLES = 12
LONGEST_PAUSE = 2.0
SHORTEST_PAUSE = 0.2


async def watch_processes(pids: Collection[int], seconds: float, prober: Prober, *, stacks: bool) -> RankWatch:
    """Watches these processes and their descendants. Raises OSError if they are closed to us."""
    pause = min(max(seconds / SAMPLES, SHORTEST_PAUSE), LONGEST_PAUSE)
    sampler, activity = ProcessSampler(Path("/proc")), ActivityTracker(seconds, pause)
    watch, gpus, has_driver = RankWatch(seconds, pids_are_ranks=pids), tuple[GpuReading, ...](), True
    try:
        while watch.seconds < seconds:
            began = time.monotonic()
            if has_driver:
                probe = await prober.probe()
                has_driver = probe.state is not ProbeState.UNAVAILABLE
                gpus = probe.gpus or gpus
                activity.feed(probe)
            samples, t = await sampler.sample_trees(pids, gpus), time.monotonic()
            watch.feed(t, samples, {gpu.pci: activity.progress(gpu.pci, t) for gpu in gpus})
            async for process, threads in read_stacks(watch.stacks_to_read() if stacks else ()):
                watch.feed_stacks(process, threads)
            await asyncio.sleep(min(began + pause - time.monotonic(), seconds - watch.seconds))
    finally:
        await prober.close()
    return watch
