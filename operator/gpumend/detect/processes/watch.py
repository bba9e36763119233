"""The ranks of one pod, for as long as its GPUs make no progress. It reads no clock, and its memory is bounded."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpumend.api.activity import GpuUse
from gpumend.api.ranks import MAX_RANKS, Departure, RankActivity, RankStacks, RankState
from gpumend.detect.gpu.activity import GpuProgress
from gpumend.detect.processes import frames
from gpumend.detect.processes.history import ProcessHistory
from gpumend.detect.processes.readings import Launch, ProcessSample, Threads
from gpumend.detect.processes.states import RankSignals, departure_of, state_of
from gpumend.detect.processes.trees import rank_trees

MOST_STACK_READS = 64
"""In one turn. Those that have waited longest go first."""
READS_OF_A_BUSY_PROCESS = 6
LONGEST_BETWEEN_READS = 120.0
_COUNTS_BESIDE_RANKS = (RankState.WORKING, RankState.BUSY, RankState.WAITING)
_MOST_RELEVANT_FIRST = (RankState.WORKING, RankState.BUSY, RankState.UNKNOWN, RankState.GONE, RankState.STILL)
_STRONGEST_FIRST = (GpuUse.WORKING, GpuUse.STUCK, GpuUse.UNKNOWN, GpuUse.IDLE)


@dataclass(frozen=True)
class SeenRank:
    activity: RankActivity
    stacks: RankStacks | None = None
    host_pid: int | None = None


def _stacks(tree: Sequence[ProcessHistory]) -> RankStacks | None:
    readable = [process for process in tree if process.main]
    if not readable:
        return None
    head, *children = readable
    workers = [stack for child in children for stack in (child.main, *child.other_threads)]
    return frames.rank_stacks(tree[0].latest.inner_pid, head.main, head.other_threads, workers)


def _observed_rank(signals: RankSignals, gpu: str | None, *, numbered: bool) -> SeenRank:
    head, state, stacks = signals.tree[0], state_of(signals), _stacks(signals.tree)
    launch = (head.latest.launch if numbered else None) or Launch()
    waits = state is RankState.WAITING
    call = head.call if waits else None
    moves = state in (RankState.WORKING, RankState.BUSY) or (waits and not head.stays)
    activity = RankActivity(
        state=state,
        pid=head.latest.inner_pid,
        rank=launch.rank,
        world_size=launch.world_size,
        gpu=gpu,
        spins=(waits and signals.spins) or None,
        waits_in=call.kind if call else None,
        call=call.name if call else None,
        active=(waits and signals.moves_data) or None,
        departure=departure_of(signals) if state is RankState.GONE else None,
        restarts_left=launch.restarts_left or None,
        stack_digest=frames.digest(stacks.stack) if stacks and not moves else None,
    )
    return SeenRank(activity, stacks, head.latest.pid)


def _with_missing_number(ranks: list[SeenRank]) -> list[SeenRank]:
    """Gives a rank that exited unseen the one number that its world lacks."""
    size = max((rank.activity.world_size or 0 for rank in ranks), default=0)
    unnumbered = [rank for rank in ranks if rank.activity.rank is None]
    if len(ranks) != size or len(unnumbered) != 1 or unnumbered[0].activity.departure != Departure.EXITED:
        return ranks
    number = min(set(range(size)) - {rank.activity.rank for rank in ranks})
    found = SeenRank(unnumbered[0].activity.replace(rank=number, world_size=size), None, unnumbered[0].host_pid)
    return [found if rank is unnumbered[0] else rank for rank in ranks]


class RankWatch:
    def __init__(self, window: float, earlier_ranks: Iterable[int] = (), pids_are_ranks: Collection[int] = ()) -> None:
        """Judges by the last `window` seconds.

        `earlier_ranks` are the pids that had a GPU when it last worked. Of `pids_are_ranks`, one that has exited before
        the first sample is a rank too.
        """
        self._window, self._named = window, pids_are_ranks
        self._times: deque[float] = deque()
        self._began = 0.0
        self._processes: dict[int, ProcessHistory] = {}
        self._gpus: Mapping[str, GpuProgress] = {}
        self._known = {pid: RankActivity(state=RankState.GONE) for pid in earlier_ranks}
        """Each process that has been a rank, by its pid on the host."""
        self.in_server = False

    def feed(self, t: float, samples: Iterable[ProcessSample], gpus: Mapping[str, GpuProgress]) -> None:
        first, earlier, self._processes, self._gpus = not self._times, self._processes, {}, gpus
        self._began = t if first else self._began
        self._times.append(t)
        while len(self._times) > 2 and self._times[1] <= t - self._window:
            self._times.popleft()
        for sample in samples:
            history = earlier.get(sample.pid)
            if history and history.latest.started == sample.started:
                history.feed(t, sample, self._times[0])
            else:
                history = ProcessHistory(t, sample, new=not first)
            self._processes[sample.pid] = history
            if first and sample.exited and sample.pid in self._named:
                self._known[sample.pid] = RankActivity(state=RankState.GONE)
            elif sample.launch and sample.launch.identity and sample.gpus and sample.pid not in self._known:
                gone = RankActivity(state=RankState.GONE, pid=sample.inner_pid)
                self._known[sample.pid] = gone.replace(rank=sample.launch.rank, world_size=sample.launch.world_size)
        # A process that still has the GPU and is none of these, such as an MPS server, was never a rank.
        for pid in {pid for gpu in gpus.values() for pid in gpu.pids} - self._processes.keys() if first else ():
            self._known.pop(pid, None)

    def feed_stacks(self, process: ProcessSample, threads: Threads | None) -> None:
        """Takes one reading of a process's stacks, made since the last sample. None is a reading that failed."""
        if (history := self._processes.get(process.pid)) and history.latest.started == process.started:
            history.feed_stacks(self._times[-1], threads, self._times[-1] - self._window)

    @property
    def seconds(self) -> float:
        """For how long it has watched."""
        return self._times[-1] - self._began if self._times else 0.0

    @property
    def stacks_were_read(self) -> bool:
        """Whether the stack of each rank that has run has been asked for."""
        return all(signals.tree[0].read_at >= self._began for signals, _ in self._signals()[0])

    def _gpu_of(self, tree: Sequence[ProcessSample], heads: Sequence[ProcessSample]) -> tuple[GpuUse, str | None, bool]:
        """What a rank's own kernels do, on which GPU, and whether that may be another process's doing."""
        pids, held = {process.pid for process in tree}, {pci for process in tree for pci in process.gpus}
        others = [head for head in heads if head.pid not in pids]
        # Many programs leave a context on the first GPU by accident.
        own = held - {pci for head in others if len(head.gpus) == 1 for pci in head.gpus} or held
        found = []
        for pci in own:
            gpu = self._gpus.get(pci, GpuProgress(GpuUse.UNKNOWN))
            shared = gpu.use is GpuUse.STUCK and not pids.issuperset(gpu.pids)
            if gpu.worked_at is not None and gpu.worked_at >= self._times[0]:
                found.append((GpuUse.WORKING, pci, False))
            elif shared and gpu.busy_pids and not pids.intersection(gpu.busy_pids):
                found.append((GpuUse.IDLE, pci, False))
            else:
                found.append((gpu.use, pci, shared and not gpu.busy_pids))
        return min(
            found, key=lambda each: (_STRONGEST_FIRST.index(each[0]), each[1]), default=(GpuUse.IDLE, None, False)
        )

    def _signals(self) -> tuple[list[tuple[RankSignals, str | None]], list[tuple[RankSignals, str | None]]]:
        """The signals and the GPU of each rank, and of each other tree of processes that counts."""
        # A process that has exited is a rank only if it was one.
        histories = {pid: each for pid, each in self._processes.items() if not each.latest.exited}
        python = {pid for pid, history in histories.items() if history.main}
        waiting = {pid for pid in python if histories[pid].call}
        ranks, others = rank_trees({pid: history.latest for pid, history in histories.items()}, python, waiting)
        heads, seconds = [tree[0] for tree in ranks], self._times[-1] - self._times[0] if self._times else 0.0

        def signals(tree: list[ProcessSample]) -> tuple[RankSignals, str | None]:
            use, pci, gpu_is_shared = self._gpu_of(tree, heads)
            own = [histories[process.pid] for process in tree]
            return RankSignals(own, seconds, use, gpu_is_shared, self.in_server), pci

        return list(map(signals, ranks)), list(map(signals, others))

    def stacks_to_read(self) -> list[ProcessSample]:
        """The processes whose stacks could tell something new. One that may be computing is listed several times."""
        if not self._times:
            return []
        t, (ranks, others) = self._times[-1], self._signals()
        every = min(max(self._window / 3, self.seconds / 10), LONGEST_BETWEEN_READS)
        states = [(signals, state_of(signals)) for signals, _ in (*ranks, *others)]
        due: list[ProcessHistory] = []
        for signals, state in states:
            relevant = signals.tree[:1] if state in (RankState.WAITING, RankState.WORKING) else signals.tree
            due += [each for each in relevant if each.ran_since_read and t - each.read_at >= every]
            computes = state is RankState.BUSY or (state is RankState.WORKING and not signals.moves_data)
            if computes or (signals.gpu_is_shared and signals.uses_cpu):
                due += signals.on_cpu[:2] * READS_OF_A_BUSY_PROCESS
        return [each.latest for each in sorted(due, key=lambda each: each.read_at)][:MOST_STACK_READS]

    def ranks(self) -> list[SeenRank]:
        """What each rank is doing, by number."""
        ranks, others = self._signals()
        found = [_observed_rank(signals, pci, numbered=True) for signals, pci in ranks]
        self._known |= {rank.host_pid: rank.activity for rank in found[:MAX_RANKS] if rank.host_pid}
        found += self._exited(found)
        rest = [_observed_rank(signals, pci, numbered=False) for signals, pci in others]
        relevant = [each for each in rest if each.activity.state in _COUNTS_BESIDE_RANKS]
        found += relevant if found else [each for each in rest if each.stacks or each in relevant] or rest
        order = {state.value: index for index, state in enumerate(_MOST_RELEVANT_FIRST)}
        kept = sorted(_with_missing_number(found), key=lambda each: order.get(each.activity.state, len(order)))
        return sorted(
            kept[:MAX_RANKS], key=lambda each: (each.activity.rank is None, each.activity.rank, each.host_pid)
        )

    def _exited(self, alive: list[SeenRank]) -> list[SeenRank]:
        """The ranks that have exited, and whose places no new process has taken."""
        numbers, heads = {rank.activity.rank for rank in alive}, {rank.host_pid for rank in alive}
        running = {pid for pid, history in self._processes.items() if not history.latest.exited}
        gone = {pid: was for pid, was in self._known.items() if pid not in running and was.rank not in numbers - {None}}
        gone = dict(list(gone.items())[-MAX_RANKS:]) if len(alive) < (self.local_size or MAX_RANKS) else {}
        self._known = {pid: was for pid, was in self._known.items() if pid in heads or pid in gone}
        return [
            SeenRank(
                RankActivity(state=RankState.GONE, departure=Departure.EXITED, pid=was.pid, gpu=was.gpu).replace(
                    rank=was.rank, world_size=was.world_size, restarts_left=was.restarts_left
                ),
                host_pid=pid,
            )
            for pid, was in gone.items()
        ]

    @property
    def is_frozen(self) -> bool:
        """Whether somebody has frozen the cgroup of one of its processes."""
        return any(each.latest.frozen for each in self._processes.values())

    @property
    def stuck_gpus(self) -> list[str]:
        return sorted(pci for pci, gpu in self._gpus.items() if gpu.use is GpuUse.STUCK)

    def _launches(self) -> list[Launch]:
        return [each.latest.launch for each in self._processes.values() if each.latest.launch]

    @property
    def local_size(self) -> int | None:
        """How many ranks the pod's launcher says that it has started here."""
        return max((launch.local_size or 0 for launch in self._launches()), default=0) or None

    @property
    def standalone(self) -> bool:
        """Whether the pod's ranks are a whole world, and so wait for no other pod."""
        launches = [launch for launch in self._launches() if launch.world_size]
        here = max(self.local_size or 0, len({launch.rank for launch in launches} - {None}))
        return bool(launches) and all((launch.world_size or 0) <= here for launch in launches)
