"""Follows the pods on a node's GPUs, and looks at the processes and the servers of those that stand still."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from gpumend.agent import servers
from gpumend.agent.intervals import Intervals
from gpumend.api.activity import ActivityQuery
from gpumend.api.base import span
from gpumend.api.ranks import RankStacks, Stall
from gpumend.api.vocabulary import Kind
from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.processes.readings import PodSample
from gpumend.detect.processes.stalls import PodTracker, StallTimers
from gpumend.detect.processes.watch import RankWatch
from gpumend.detect.readings import Usage
from gpumend.detect.servers.watch import ServerWatch
from gpumend.node.host import HasProcessSamples, HasServerPorts, Host

log = logging.getLogger(__name__)

MOST_STALLS = 64
STACKS_SHARE = 0.03
"""Of one core. Readings of stacks are spaced to stay within it."""
MAX_STACKS_INTERVAL = 30.0


async def read_stacks(host: HasProcessSamples, watch: RankWatch) -> None:
    """Reads those of a pod's stacks that could tell something new."""
    if wanted := watch.stacks_to_read():
        async for process, threads in host.read_stacks(wanted):
            watch.feed_stacks(process, threads)


class StallMonitor:
    def __init__(
        self, host: Host, intervals: Intervals, activity: ActivityTracker, clock: Callable[[], datetime]
    ) -> None:
        self._host, self._activity, self._clock = host, activity, clock
        self._timers = StallTimers(intervals.stall_after, intervals.idle_after, intervals.stuck_after)
        self._server_hung_after = intervals.server_hung_after
        self._pods: dict[str, PodTracker] = {}
        """By namespace/name."""
        self._knows_pods = False
        self._asked: set[str] = set()
        self._job_works: set[str] = set()
        self._in_hung_server: set[str] = set()
        self._next_read = 0.0
        self._sampling = asyncio.Lock()

    @property
    def sees_processes(self) -> bool:
        return isinstance(self._host, HasProcessSamples)

    @property
    def sees_servers(self) -> bool:
        return isinstance(self._host, HasServerPorts) and self._host.finds_ports

    def observe(self, queries: Iterable[ActivityQuery]) -> None:
        """Takes the queries that stand."""
        queried = [(pod, query) for query in queries for pod in query.pods]
        self._asked = {pod.uid for pod, _ in queried}
        self._job_works = {pod.uid for pod, query in queried if query.job_works}
        self._in_hung_server = {pod.path for pod, query in queried if query.server_hangs}
        for pod, query in queried:
            if query.stuck_after and (tracker := self._pods.get(pod.path)) and tracker.uid in (None, pod.uid):
                tracker.longest_wait = span(query.stuck_after).total_seconds()

    def feed_gpus(self, usage: Usage | None) -> None:
        """Takes the GPUs' latest probe. `usage` is None until it is known which pods were there before the agent."""
        t, now, gpus = self._host.uptime(), self._clock(), defaultdict(list)
        shared = set[str]()
        for pci, paths in usage.pods.items() if usage else ():
            shared.update(paths if len(set(paths)) > 1 else ())
            for path in paths:
                gpus[path].append(pci)
        earlier, self._pods = self._pods, {}
        for path, addresses in gpus.items():
            tracker = earlier.get(path) or PodTracker(path, t, self._timers, from_start=self._knows_pods)
            tracker.part_of_hung_server = path in self._in_hung_server
            progress = {pci: self._activity.progress(pci, t) for pci in addresses}
            tracker.feed_gpus(t, now, progress, shared=path in shared)
            self._pods[path] = tracker
        # An empty mapping may be an unknown one, after which old pods would pass for new.
        self._knows_pods = usage is not None and (bool(gpus) or not self._activity.has_processes)

    async def sample(self) -> None:
        """Samples the processes of the pods that pause."""
        async with self._sampling:
            paused = {path: tracker for path, tracker in self._pods.items() if tracker.paused}
            samples: Mapping[str, PodSample] = {}
            try:
                if paused and isinstance(self._host, HasProcessSamples):
                    samples = await self._host.sample_pods(paused)
            except OSError as error:
                log.warning("cannot sample the processes of pods whose GPUs stand still: %r", error)
            for path, tracker in paused.items():
                tracker.feed_processes(self._host.uptime(), samples.get(path))

    async def read_stacks(self) -> None:
        began, t = time.monotonic(), self._host.uptime()
        watches = [watch for tracker in self._pods.values() if (watch := tracker.watch_for_stacks(t))]
        if began >= self._next_read and isinstance(self._host, HasProcessSamples):
            for watch in watches:
                await read_stacks(self._host, watch)
            self._next_read = began + min((time.monotonic() - began) / STACKS_SHARE, MAX_STACKS_INTERVAL)

    async def ask_servers(self) -> None:
        """Asks the servers of the pods whose GPUs compute nothing."""
        still = {path: tracker for path, tracker in self._pods.items() if not tracker.computes}
        try:
            found = await self._host.server_ports(still) if still and isinstance(self._host, HasServerPorts) else {}
        except OSError as error:
            log.warning("cannot find the ports of pods whose GPUs stand still: %r", error)
            return
        async with asyncio.TaskGroup() as looks:
            for path, pod in found.items():
                tracker = still[path]
                tracker.feed_uid(self._host.uptime(), pod.uid)
                earlier, tracker.servers = tracker.servers, {}
                for port in pod.ports:
                    watch = earlier.get(port) or ServerWatch(port.number, pod.kinds, self._server_hung_after)
                    tracker.servers[port] = watch
                    looks.create_task(servers.look(port, watch, self._host.uptime))

    def judge(self) -> None:
        for tracker in self._pods.values():
            tracker.judge(self._host.uptime())

    # What it knows.

    @property
    def stalls(self) -> dict[str, Stall]:
        t, known = self._host.uptime(), {each.uid: each for each in self._pods.values() if each.uid}
        found = [(uid, stall) for uid, each in known.items() if (stall := each.stall(t, asked=uid in self._asked))]
        return dict(sorted(found, key=lambda pair: pair[0] not in self._asked)[:MOST_STALLS])

    @property
    def excused(self) -> set[tuple[Kind, str]]:
        """The kinds of finding, each with its GPU, that a pod's ranks explain.

        A GPU may spin while a rank of its job works, or for as long as its pod has paused before. One that idles while
        another of its pod spins does not lag.
        """
        t, found = self._host.uptime(), set[tuple[Kind, str]]()
        for pod in (pod for pod in self._pods.values() if pod.stuck_gpus):
            found |= {(Kind.STALLED_UTILIZATION, pci) for pci in pod.gpus}
            has_time = pod.longest_wait is not None and bool(pod.ranks) and pod.stall(t, asked=False) is None
            if pod.uid in self._job_works or pod.waits_for_own_rank or has_time:
                found |= {(Kind.STUCK_UTILIZATION, pci) for pci in pod.stuck_gpus}
        return found

    def watches(self, path: str, uid: str) -> bool:
        """Whether this pod is among the stalls for as long as it is asked about and stands still."""
        tracker = self._pods.get(path)
        listed = len(self._pods) <= MOST_STALLS or uid in self.stalls
        return self.sees_processes and tracker is not None and tracker.watched and listed

    def stacks(self, path: str, pids: Iterable[int]) -> list[RankStacks]:
        ranks = self._pods[path].ranks if path in self._pods else []
        return [rank.stacks for rank in ranks if rank.stacks and rank.stacks.pid in pids]
