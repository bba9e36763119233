"""What the ranks of a pod are doing while its GPUs make no progress, and where their Python stacks stand."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from gpumend.api.base import Model, Time
from gpumend.api.servers import HungServer

Text = Annotated[str, Field(max_length=256)]

MAX_RANKS = 64
MAX_GROUPS = 16
MAX_FRAMES = 12
MAX_OTHER_STACKS = 3


class RankState(StrEnum):
    """What a rank is doing."""

    GONE = "Gone"
    """It has exited, is stopped by a signal, or its main thread has ended and nothing else of it works."""
    WAITING = "Waiting"
    """Its kernel spins, whatever its CPU does. Or its main thread stays in a collective or a rendezvous, which is no
    wait in a server."""
    WORKING = "Working"
    """Its GPU makes progress, it reads and writes over 64 KiB/s, or it touches over 16 new pages a second. Or it uses
    a tenth of a core, and shows three different stacks."""
    BUSY = "Busy"
    """It uses that much CPU, and nothing else shows. A long native call and a polling loop look alike."""
    STILL = "Still"
    """None of these, or a debugger or a frozen cgroup holds it. It may be waiting for storage or a server."""
    UNKNOWN = "Unknown"
    """Its GPU does not show whether it works."""


class Departure(StrEnum):
    """How a rank came to be Gone."""

    EXITED = "Exited"
    STOPPED = "Stopped"
    MAIN_THREAD_ENDED = "MainThreadEnded"


class WaitKind(StrEnum):
    """What a main thread waits in."""

    COLLECTIVE = "Collective"
    RENDEZVOUS = "Rendezvous"
    OTHER_LIBRARY = "OtherLibrary"


class Verdict(StrEnum):
    """What the ranks of a job amount to."""

    WORKING = "Working"
    HUNG = "Hung"
    IDLE = "Idle"
    UNKNOWN = "Unknown"


class RankActivity(Model):
    state: str
    """Gone, Waiting, Working, Busy, Still or Unknown."""
    pid: int | None = None
    """Its process id inside its pod. Absent for one that exited before it was looked at."""
    rank: int | None = None
    """Its number, from RANK or what its launcher sets instead."""
    world_size: int | None = None
    """How many ranks its launcher says there are."""
    gpu: str | None = None
    """The PCI address of its GPU."""
    spins: bool | None = None
    """Its own kernel neither works nor ends."""
    waits_in: str | None = None
    """Collective or Rendezvous for torch.distributed, or OtherLibrary."""
    call: Text | None = None
    """The function that it waits in, such as all_reduce."""
    active: bool | None = None
    """It is Waiting, and yet its threads or children move data or touch new memory."""
    departure: str | None = None
    """If it is Gone: Exited, Stopped or MainThreadEnded."""
    restarts_left: bool | None = None
    """Its launcher would start the ranks again after a failure."""
    stack_digest: Text | None = None
    """The same for ranks that stand at the same stack. Absent if the stack moves or cannot be read."""


class Stall(Model):
    pod: str
    """The pod, as namespace/name."""
    since: Time
    """When its GPUs stopped making progress, on the node's clock."""
    quiet_since: Time
    """When a rank last began or ceased to be Working or Busy."""
    unchanged_since: Time
    """When anything about a rank last changed."""
    worked: bool | None = None
    """Whether its GPUs have worked for it before. Absent if the agent has not watched it from its start."""
    idle: bool | None = None
    """It has worked before, and no rank has done anything for long enough to tell its owner."""
    standalone: bool | None = None
    """Its ranks are a whole world, and so wait for no other pod."""
    stuck_gpus: Annotated[list[str], Field(max_length=MAX_RANKS)] = []
    """Those of its GPUs that are busy without progress."""
    ranks: Annotated[list[RankActivity], Field(max_length=MAX_RANKS)] = []
    """A rank is a process with a GPU open, and its descendants."""
    server: HungServer | None = None
    """The pod's server, if it hangs."""


class Stack(Model):
    place: Text
    """The innermost line of the owner's own code, as FILE:LINE."""
    frames: Annotated[list[Text], Field(max_length=MAX_FRAMES)] = []
    """The owner's own frames, innermost first."""
    library_frames: Annotated[list[Text], Field(max_length=MAX_FRAMES)] = []
    """The frames of the libraries that `place` has called, innermost first."""


class RankStacks(Model):
    pid: int
    """The rank's process id inside its pod."""
    stack: Stack
    """The stack of its main thread, or of the worker that the main thread waits for."""
    others: Annotated[list[Stack], Field(max_length=MAX_OTHER_STACKS)] = []
    """Its other threads and children that are in the owner's code."""


class RankGroup(Model):
    state: str
    """What these ranks are doing: Gone, Waiting, Working, Busy, Still or Unknown."""
    count: int
    """How many ranks there are in the group."""
    ranks: Text | None = None
    """Their numbers, such as 0-4,6-63."""
    pod: str | None = None
    """The pod of the first."""
    node: str | None = None
    """Its node."""
    pid: int | None = None
    """Its process id inside its pod."""
    call: Text | None = None
    """The function that they wait in."""
    departure: str | None = None
    """If they are Gone: Exited, Stopped or MainThreadEnded."""
    stack_digest: Text | None = None
    """What their stacks have in common."""
    stack: Stack | None = None
    """Where they stand. Absent if it cannot be read, or stacks are switched off."""
    others: Annotated[list[Stack], Field(max_length=MAX_OTHER_STACKS)] | None = None
    """The first one's other threads and children that are in the owner's code."""
