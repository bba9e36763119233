"""When one pod's GPUs have stood still for long enough to say so. Times are seconds since boot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpumend.api.activity import GpuUse
from gpumend.api.ranks import MAX_RANKS, RankState, Stall
from gpumend.api.servers import HungServer
from gpumend.detect.gpu.activity import GpuProgress
from gpumend.detect.processes.readings import PodSample
from gpumend.detect.processes.watch import RankWatch, SeenRank
from gpumend.detect.servers.watch import ServerWatch

WORKED_SAMPLES = 3
"""A pod has worked once its GPUs showed progress this often. Starting CUDA shows once."""
PAUSE_FACTOR = 3
"""A pod that has come back from a pause gets this many times as long before it is reported."""
_MOVING = (RankState.WORKING, RankState.BUSY)


@dataclass(frozen=True)
class StallTimers:
    report_after: float
    """Before a pod with a rank that waits is reported. The other times of a stall are shares of it."""
    idle_after: float
    """Before a pod in which nothing happens is."""
    stuck_after: float
    """Before a stuck GPU is a fault."""

    @property
    def sample_after(self) -> float:
        return self.report_after / 6

    @property
    def stacks_after(self) -> float:
        return self.report_after / 2

    @property
    def window(self) -> float:
        return self.report_after * 2 / 3


def _still_since(gpus: Mapping[str, GpuProgress], appeared: float) -> float | None:
    """Since when a GPU has spun, or else all have been idle. None if neither is so."""
    stuck = [gpu for gpu in gpus.values() if gpu.use is GpuUse.STUCK]
    if not stuck and any(gpu.use is not GpuUse.IDLE for gpu in gpus.values()):
        return None
    return max(appeared, *(gpu.worked_at or appeared for gpu in stuck or gpus.values()))


def shows_server_at_work(ranks: list[SeenRank], watch: RankWatch) -> bool:
    """Whether a server's processes excuse its silence: they load or compile, or somebody holds them on purpose."""
    return watch.is_frozen or any(rank.activity.state == RankState.WORKING or rank.activity.active for rank in ranks)


def as_stuck(gpus: Mapping[str, GpuProgress], since: float) -> dict[str, GpuProgress]:
    """The GPUs of a server that has computed nothing since then. One that is busy all the same is stuck."""
    return {
        pci: replace(gpu, use=GpuUse.IDLE if gpu.use is GpuUse.IDLE else GpuUse.STUCK, worked_at=since)
        for pci, gpu in gpus.items()
    }


def computed_at(gpus: Mapping[str, GpuProgress]) -> float:
    """When one of these GPUs last computed. One that is not watched may be doing so now."""
    return max((math.inf if gpu.computed_at is None else gpu.computed_at for gpu in gpus.values()), default=-math.inf)


class _Pause:
    """One stretch without progress."""

    def __init__(self, since: float, t: float, now: datetime, watch: RankWatch) -> None:
        self.since, self.watch = since, watch
        self._boot = now - timedelta(seconds=t)
        self.quiet_since = self.unchanged_since = since
        self.ranks: list[SeenRank] = []

    def judge(self, t: float) -> None:
        before, self.ranks = [rank.activity for rank in self.ranks], self.watch.ranks()
        after = [rank.activity for rank in self.ranks]
        if before and before != after:
            self.unchanged_since = t
            if {each.state for each in before if each.state in _MOVING} != {
                e.state for e in after if e.state in _MOVING
            }:
                self.quiet_since = t

    def on_clock(self, t: float) -> datetime:
        moment = self._boot + timedelta(seconds=t)
        return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


class PodTracker:
    def __init__(self, path: str, t: float, timers: StallTimers, *, from_start: bool) -> None:
        """Follows the pod with this namespace/name. `from_start` says that it was not running before `t`."""
        self._path, self._timers = path, timers
        self._begin(t, from_start=from_start)

    def _begin(self, t: float, *, from_start: bool) -> None:
        self._appeared, self._from_start = t, from_start
        self._worked_samples, self._worked_at = 0, t
        self._ranks_at_work: set[int] = set()
        self._longest_pause = 0.0
        self.gpus: Mapping[str, GpuProgress] = {}
        self._pause: _Pause | None = None
        self.uid: str | None = None
        self.blind = False
        """Its processes could not be seen when they were last sampled."""
        self.longest_wait: float | None = None
        """The longest that its report may be put off, once the operator has said that it is a job's."""
        self.servers: dict[object, ServerWatch] = {}
        """One for each port that it declares and listens on."""
        self.part_of_hung_server = False
        """The operator says that the server in another pod of its group hangs."""
        self.computes = True
        """One of its GPUs has lately done more than run kernels, or may have."""

    @property
    def _worked(self) -> bool | None:
        return True if self._worked_samples >= WORKED_SAMPLES else False if self._from_start else None

    @property
    def _waiting_servers(self) -> list[tuple[ServerWatch, float]]:
        return [(each, each.waiting_since) for each in self.servers.values() if each.waiting_since is not None]

    def feed_uid(self, t: float, uid: str) -> None:
        """Takes the UID of the pod that has its name now."""
        if self.uid not in (None, uid):
            self._begin(t, from_start=True)
        self.uid = uid

    def feed_gpus(self, t: float, now: datetime, gpus: Mapping[str, GpuProgress], *, shared: bool = False) -> None:
        """Takes what its GPUs do. If they are `shared` with another pod, a process on them need not be its own."""
        timers, computed = self._timers, max(self._appeared, computed_at(gpus))
        self.computes = t - computed < timers.sample_after
        for server in self.servers.values() if self.computes else ():
            server.gpus_work()
        if not self.computes and (self.part_of_hung_server or self._waiting_servers):
            gpus = as_stuck(gpus, computed)
        self.gpus, since = gpus, _still_since(gpus, self._appeared)
        worked_at = max(gpu.worked_at or 0 for gpu in gpus.values())
        if self._pause and (since is None or since > self._pause.since):
            if self._worked and worked_at > self._worked_at:
                self._longest_pause = max(self._longest_pause, t - self._pause.since)
            self._pause = None
        if worked_at > self._worked_at:
            self._worked_samples, self._worked_at = self._worked_samples + 1, worked_at
            own = since is None and not shared
            self._ranks_at_work = {pid for gpu in gpus.values() for pid in gpu.pids} if own else set()
        if self._pause is None and since is not None and t - since >= timers.sample_after:
            self._pause = _Pause(since, t, now, RankWatch(timers.window, self._ranks_at_work))
            # Nobody saw what its processes did before.
            self._pause.quiet_since = self._pause.unchanged_since = max(since, t - 2 * timers.sample_after)

    @property
    def paused(self) -> bool:
        """Whether its processes are to be sampled."""
        return self._pause is not None

    def feed_processes(self, t: float, sample: PodSample | None) -> None:
        if sample:
            self.feed_uid(t, sample.uid)
        held = {pci for process in sample.processes for pci in process.gpus} if sample else set()
        self.blind = sample is None or not held.issuperset(self.stuck_gpus)
        if self._pause and sample and not self.blind:
            self._pause.watch.in_server = self.part_of_hung_server or any(each.kind for each in self.servers.values())
            self._pause.watch.feed(t, sample.processes, self.gpus)
        elif self._pause:
            self._pause = None

    def watch_for_stacks(self, t: float) -> RankWatch | None:
        """Its ranks, if the pause has lasted long enough to read their stacks."""
        return self._pause.watch if self._pause and t - self._pause.since >= self._timers.stacks_after else None

    def judge(self, t: float) -> None:
        pause = self._pause
        if pause and (
            pause.ranks or (pause.watch.seconds >= self._timers.window * 0.8 and pause.watch.stacks_were_read)
        ):
            pause.judge(t)
            for server in self.servers.values() if shows_server_at_work(pause.ranks, pause.watch) else ():
                server.made_progress(t)

    @property
    def ranks(self) -> list[SeenRank]:
        return self._pause.ranks if self._pause else []

    @property
    def stuck_gpus(self) -> list[str]:
        return sorted(pci for pci, gpu in self.gpus.items() if gpu.use is GpuUse.STUCK)

    @property
    def watched(self) -> bool:
        """Whether it would be reported if it stood still."""
        known = bool(self.stuck_gpus) or all(gpu.use is not GpuUse.UNKNOWN for gpu in self.gpus.values())
        return known and not self.blind

    @property
    def waits_for_own_rank(self) -> bool:
        """Whether a numbered rank here works, and not just a server's front end that has its engine's number."""
        ranks = [rank.activity for rank in self.ranks if rank.activity.rank is not None]
        spinning = {rank.rank for rank in ranks if rank.spins}
        return any(rank.state == RankState.WORKING and rank.rank not in spinning for rank in ranks)

    def _timeout(self) -> float:
        # The operator must hear of a spin before it is a fault, to say whether another pod of the job works.
        before_fault = self._timers.stuck_after / 2
        longest = self.longest_wait or (before_fault if self.stuck_gpus else math.inf)
        works_here = any(rank.activity.state == RankState.WORKING for rank in self.ranks)
        remembered = min(PAUSE_FACTOR * self._longest_pause, longest)
        return max(self._timers.report_after, remembered, min(before_fault, longest) if works_here else 0)

    def _hung_server(self, t: float, pause: _Pause) -> HungServer | None:
        worked = self._worked is not False
        found = (server.hung(t, pause.on_clock(since), worked=worked) for server, since in self._waiting_servers)
        return next(filter(None, found), None)

    def stall(self, t: float, *, asked: bool) -> Stall | None:
        """What to report. While the operator has `asked` about it, that is any pause that has been judged."""
        pause, states = self._pause, {rank.activity.state for rank in self.ranks}
        if pause is None or not states:
            return None
        overdue = t - pause.since >= self._timeout()
        quiet = states <= {RankState.STILL, RankState.GONE} and t - pause.quiet_since >= self._timers.idle_after
        idle = overdue and quiet and bool(self._worked)
        server = self._hung_server(t, pause)
        if not (asked or idle or server or (overdue and RankState.WAITING in states)):
            return None
        return Stall(
            pod=self._path,
            since=pause.on_clock(pause.since),
            quiet_since=pause.on_clock(pause.quiet_since),
            unchanged_since=pause.on_clock(pause.unchanged_since),
            worked=self._worked,
            idle=idle or None,
            standalone=pause.watch.standalone or None,
            stuck_gpus=self.stuck_gpus[:MAX_RANKS],
            ranks=[rank.activity for rank in pause.ranks],
            server=server,
        )
