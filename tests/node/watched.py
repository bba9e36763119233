"""The agent's real code, watching real processes as one pod. Only their cgroup, kubelet and runtime are made up."""

import asyncio
import os
import signal
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from gpumend.agent.monitor import HostMonitor
from gpumend.api.activity import ActivityQuery, QueriedPod
from gpumend.api.health import HealthStatus
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample
from gpumend.node import hostfs
from gpumend.node.real import RealHost
from gpumend.plan.job import groups
from gpumend.plan.job.verdict import Rank, judge
from tests.node import kubelet

UID, PATH = "0f3a9c1e-5b7d-4e2a-8c6f-1d2e3f4a5b6c", "ns/train"


@contextmanager
def session(command, **options):
    """Runs a program in a session of its own, and ends it with all of its descendants."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for pid in family(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _parent(pid):
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return 0


def descends_from(pid, root):
    while pid > 1 and pid != root:
        pid = _parent(pid)
    return pid == root


def family(root):
    return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if descends_from(pid, root)]


class SimulatedCard:
    """In place of NVML: one GPU that works while `works()` says so, with a context of each of `pids()`."""

    def __init__(self, works, pids, at_rest=0):
        """`at_rest` is its utilization while it does not work."""
        self._works, self._pids, self._at_rest, self.last = works, pids, at_rest, None

    async def probe(self):
        t, load, pids = time.monotonic(), 80 * self._works(), tuple(self._pids())
        sample = Sample(
            t, "0000:07:00", gpu_util=load or self._at_rest, memory_util=load, processes=len(pids), pids=pids
        )
        return Probe(t, ProbeState.ANSWERED, (GpuReading(sample.pci, "GPU-0", sample=sample),))

    async def close(self):
        pass


@dataclass
class Watched:
    monitor: HostMonitor
    stack_reads: list
    """When each process's stack was read."""

    def ask(self):
        """As the operator does when another pod of the job waits."""
        self.monitor.stalls.observe([ActivityQuery(id="", pods=[QueriedPod(namespace="ns", name="train", uid=UID)])])

    @property
    def stall(self):
        return self.monitor.stalls.stalls.get(UID)

    def judged(self, ends=True):
        """The operator's verdict on the pod's stall, and its sentence."""
        stall = self.stall
        ranks = [replace(Rank.of(rank, stall.stuck_gpus), server=stall.server) for rank in stall.ranks]
        judgement = judge(ranks, worked=stall.worked, ends=ends)
        by_stack = groups.rank_groups(judgement, lambda r: next(iter(self.monitor.stalls.stacks(PATH, [r.pid])), None))
        return judgement, groups.summary(by_stack, len(stall.ranks))

    async def until_stalled(self, seconds):
        async with asyncio.timeout(seconds):
            while self.stall is None:
                await asyncio.sleep(0.1)


@asynccontextmanager
async def watching(launcher, prober, intervals, ports=(), annotations=None):
    """Runs the agent's monitor. The pod is the process `launcher` with its descendants, and has the first GPU."""
    read = hostfs.read

    def with_cgroup(path):
        *_, pid, name = str(path).split("/")
        ours = name == "cgroup" and descends_from(int(pid), launcher)
        return f"0::/kubepods/pod{UID}/main\n" if ours else read(path)

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        kubelet.serving(Path(directory, "var/lib/kubelet")) as pods,
        kubelet.runtime(Path(directory), UID, ports, annotations or {}),
        mock.patch.object(hostfs, "read", with_cgroup),
    ):
        root = Path(directory)
        (root / "proc").symlink_to("/proc")
        (root / f"var/log/pods/ns_train_{UID}").mkdir(parents=True)
        host = RealHost(root, prober=prober)
        watched = Watched(HostMonitor(host, intervals, HealthStatus(), lambda: None, lost=False), [])
        read_stacks = host.read_stacks

        def counted(processes):
            watched.stack_reads.extend([time.monotonic()] * len(processes))
            return read_stacks(processes)

        host.read_stacks, monitor = counted, watched.monitor
        await monitor.probe()
        pods.append(kubelet.pod("train", "nvidia.com/gpu", monitor.last_probe.gpus[0].uuid))
        loops = (monitor.keep_probing(), monitor.keep_mapping_pods(), monitor.keep_watching_ranks())
        loops += (monitor.keep_watching_servers(),)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(loop) for loop in loops]
                yield watched
                for task in tasks:
                    task.cancel()
        finally:
            await host.close()
