"""Watches some processes of this machine for a while, with the code that the agent watches a pod with."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gpumend.agent import servers
from gpumend.detect.gpu.activity import ActivityTracker, GpuProgress
from gpumend.detect.processes.readings import ProcessSample
from gpumend.detect.processes.stalls import as_stuck, computed_at
from gpumend.detect.processes.watch import RankWatch
from gpumend.detect.readings import GpuReading, ProbeState
from gpumend.detect.servers.watch import ServerState, ServerWatch
from gpumend.node.host import ServerPort
from gpumend.node.nvml.prober import Prober
from gpumend.node.procfs.counters import ProcessSampler
from gpumend.node.stacks.reader import read_stacks

SAMPLES = 12
LONGEST_PAUSE = 2.0
SHORTEST_PAUSE = 0.2


def _pause(seconds: float) -> float:
    return min(max(seconds / SAMPLES, SHORTEST_PAUSE), LONGEST_PAUSE)


def _in_server(
    gpus: Mapping[str, GpuProgress], samples: Sequence[ProcessSample], began: float
) -> dict[str, GpuProgress]:
    """The GPUs of a server that has requests waiting, of which those that compute nothing do not work."""
    own = {pci: gpus[pci] for sample in samples for pci in sample.gpus if pci in gpus}
    return {**gpus, **as_stuck(own, computed_at(own))} if computed_at(own) < began else dict(gpus)


async def watch_processes(
    pids: Collection[int], seconds: float, prober: Prober, *, stacks: bool, server: ServerWatch | None = None
) -> RankWatch:
    """Watches these processes and their descendants. Raises OSError if they are closed to us."""
    pause = _pause(seconds)
    sampler, activity = ProcessSampler(Path("/proc")), ActivityTracker(seconds, pause)
    watch, gpus, has_driver = RankWatch(seconds, pids_are_ranks=pids), tuple[GpuReading, ...](), True
    watch.in_server, first = server is not None, None
    try:
        while watch.seconds < seconds:
            began = time.monotonic()
            if has_driver:
                probe = await prober.probe()
                has_driver = probe.state is not ProbeState.UNAVAILABLE
                gpus = probe.gpus or gpus
                activity.feed(probe)
            samples, t = await sampler.sample_trees(pids, gpus), time.monotonic()
            progress, first = {gpu.pci: activity.progress(gpu.pci, t) for gpu in gpus}, first or t
            waits = server is not None and server.waiting_since is not None
            watch.feed(t, samples, _in_server(progress, samples, first) if waits else progress)
            async for process, threads in read_stacks(watch.stacks_to_read() if stacks else ()):
                watch.feed_stacks(process, threads)
            await asyncio.sleep(min(began + pause - time.monotonic(), seconds - watch.seconds))
    finally:
        await prober.close()
    return watch


async def watch_server(port: ServerPort, watch: ServerWatch, seconds: float) -> list[ServerState]:
    """Asks a server from now until this long has passed, and returns its state at each look."""
    states, until, last = list[ServerState](), None, False
    while not (last or watch.has_given_up):
        last = until is not None and time.monotonic() >= until
        await servers.look(port, watch, time.monotonic, always=True)
        states.append(watch.state)
        until = until or watch.asked_at + seconds
        await asyncio.sleep(min(_pause(seconds), until - time.monotonic()))
    return states
