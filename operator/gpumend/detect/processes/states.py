"""The state of one rank, from what its GPU and its processes have done in the last window of time."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpumend.api.activity import GpuUse
from gpumend.api.ranks import Departure, RankState
from gpumend.detect.processes import frames
from gpumend.detect.processes.history import ProcessHistory

# Hung ranks were seen under 0.01 of a core, 5 KB/s and one page fault a second, their logging threads included.
BYTES_A_SECOND = 64 * 1024
PAGES_A_SECOND = 16
CORES = 0.1
SERVER_FACTOR = 64
"""A hung server still takes requests, so only this much more data or memory is work, such as loading or compiling."""
WAKEUPS_A_SECOND = 5
"""A main thread that wakes more often than this is not blocked in one call."""


@dataclass(frozen=True)
class RankSignals:
    """What one rank shows."""

    tree: Sequence[ProcessHistory]
    """Its main process, and then its descendants."""
    seconds: float
    """The time that their counters cover."""
    gpu: GpuUse = GpuUse.IDLE
    """What its own kernels do."""
    gpu_is_shared: bool = False
    """Its GPU spins, and is shared with a process that may be the one whose kernel does."""
    in_server: bool = False

    @property
    def moves_data(self) -> bool:
        uses = [process.use for process in self.tree]
        moved, pages = sum(use.moved_bytes for use in uses), sum(use.new_pages for use in uses)
        seconds = self.seconds * (SERVER_FACTOR if self.in_server else 1)
        return moved > BYTES_A_SECOND * seconds or pages > PAGES_A_SECOND * seconds

    @property
    def uses_cpu(self) -> bool:
        counted = (process for process in self.tree if not frames.polls_for_work(process.main))
        return sum(process.use.cpu_seconds for process in counted) > CORES * self.seconds

    @property
    def on_cpu(self) -> list[ProcessHistory]:
        """The processes that account for its use of the CPU."""
        return [each for each in self.tree if each.use.cpu_seconds > CORES * self.seconds / len(self.tree)]

    @property
    def works(self) -> bool:
        # A server's event loop moves whether or not it serves.
        computes = self.uses_cpu and not self.in_server and any(process.stack_moves for process in self.on_cpu)
        return self.gpu is GpuUse.WORKING or self.moves_data or computes

    @property
    def spins(self) -> bool:
        # A process that waits for its kernel polls the driver, so on a shared GPU that tells whose kernel it is.
        return self.gpu is GpuUse.STUCK and (not self.gpu_is_shared or (self.uses_cpu and not self.works))

    @property
    def waits_on_host(self) -> bool:
        """Whether its main thread stays in a call for other ranks, and is not making one such call after another."""
        repeats = self.tree[0].use.switches > WAKEUPS_A_SECOND * self.seconds and self.moves_data
        return self.tree[0].call is not None and self.gpu is not GpuUse.WORKING and not repeats


def departure_of(signals: RankSignals) -> Departure | None:
    """How a rank has left its job, if it has. Threads and children that work on without it are still the rank."""
    head = signals.tree[0]
    if head.latest.state == "T":
        return Departure.STOPPED
    if head.latest.exited:
        return Departure.EXITED
    ended = head.latest.state == "Z" or frames.has_ended(head.main)
    return Departure.MAIN_THREAD_ENDED if ended and not (signals.works or signals.uses_cpu) else None


def state_of(signals: RankSignals) -> RankState:
    head = signals.tree[0].latest
    if head.state == "t" or head.frozen:
        return RankState.STILL  # Someone holds it on purpose.
    if departure_of(signals):
        return RankState.GONE
    if signals.spins or signals.waits_on_host:
        return RankState.WAITING
    if signals.works:
        return RankState.WORKING
    if signals.gpu is GpuUse.UNKNOWN:
        return RankState.UNKNOWN
    return RankState.BUSY if signals.uses_cpu else RankState.STILL
