"""What a Host reports of processes, as plain values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
"""The variables for a rank's number and its world's size. An inner launcher comes before the one that starts it."""
_LOCAL_RANK, _LOCAL_SIZE = "LOCAL_RANK", "LOCAL_WORLD_SIZE"
_RESTARTS, _MOST_RESTARTS = "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"
VARIABLES = (*(name for pair in _LAUNCHERS for name in pair), _LOCAL_RANK, _LOCAL_SIZE, _RESTARTS, _MOST_RESTARTS)
"""All that is read of a process's environment."""


@dataclass(frozen=True, slots=True)
class Launch:
    """What a launcher has told a process of its place in a job."""

    rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    local_size: int | None = None
    restarts_left: bool = False

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Launch":
        numbers = {name: int(value) for name, value in variables.items() if re.fullmatch(r"[0-9]{1,9}", value)}
        rank, size = next((pair for pair in _LAUNCHERS if pair[0] in numbers), _LAUNCHERS[0])
        return cls(
            numbers.get(rank),
            numbers.get(_LOCAL_RANK),
            numbers.get(size) or None,
            numbers.get(_LOCAL_SIZE),
            numbers.get(_MOST_RESTARTS, 0) > numbers.get(_RESTARTS, 0),
        )

    @property
    def identity(self) -> tuple[int | None, int | None] | None:
        """What tells one rank of a pod from another. None if the process was given no number."""
        return None if self.rank is None and self.local_rank is None else (self.rank, self.local_rank)


@dataclass(frozen=True, slots=True)
class ProcessSample:
    """One process at one moment. Its counters include its threads, and the children that it has reaped."""

    pid: int
    """As the host numbers it."""
    inner_pid: int
    """As its own pod does."""
    parent: int = 0
    started: int = 0
    """Tells it from a later process with the same pid."""
    state: str = "S"
    """Its main thread's state letter."""
    threads: int = 1
    frozen: bool = False
    """Its cgroup is frozen."""
    cpu_seconds: float = 0.0
    moved_bytes: int = 0
    """Read and written."""
    page_faults: int = 0
    resident_bytes: int = 0
    switches: int = 0
    """How often its main thread has left a CPU."""
    launch: Launch | None = None
    """None until its environment has been read."""
    gpus: tuple[str, ...] = ()
    """The GPUs that it has a context on."""

    @property
    def exited(self) -> bool:
        return self.state in "ZX" and self.threads <= 1


@dataclass(frozen=True, slots=True)
class PodSample:
    uid: str
    processes: tuple[ProcessSample, ...]


class Frame(NamedTuple):
    file: str
    line: int
    function: str


Frames = tuple[Frame, ...]
"""One thread's Python stack, innermost first."""
Threads = tuple[Frames, ...]
"""The stacks of one process, with its main thread's first."""
