"""The operator's question to an agent about a job's pods, and the agent's answer. Both are parts of a GpuHealth."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from gpumend.api.base import Duration, Model, Time
from gpumend.api.ranks import RankStacks
from gpumend.api.ranks import Text as Text

MAX_STACKS = 16


class GpuUse(StrEnum):
    WORKING = "Working"
    STUCK = "Stuck"
    IDLE = "Idle"
    UNKNOWN = "Unknown"


class QueriedPod(Model):
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    uid: str
    """The pod's UID, by which its processes are found."""
    stacks_of: Annotated[list[int], Field(max_length=MAX_STACKS)] | None = None
    """The ranks whose Python stacks are wanted, by their pids inside the pod."""

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"


class ActivityQuery(Model):
    id: str
    """A new value asks again. An empty one asks nothing, and only tells the agent what the other fields say."""
    pods: Annotated[list[QueriedPod], Field(max_length=64)] = []
    """The job's pods on this node."""
    asked_at: Time | None = None
    """When the operator asked. With `final`, it lets another replica carry on without asking again."""
    final: bool | None = None
    """This is the operator's last look before a restart."""
    ask_nccl: bool | None = None
    """Also ask NCCL's status port, once, in the first of these pods that has one."""
    job_works: bool | None = None
    """A rank of the job works, so it is no fault that these pods' GPUs wait for it."""
    server_hangs: bool | None = None
    """These pods are parts of a server that hangs, so a GPU that is busy and computes nothing is stuck."""
    stuck_after: Duration | None = None
    """The longest that the agent may put off reporting these pods because they have paused before."""


class GpuActivity(Model):
    pci: str
    """The GPU's PCI address."""
    use: str
    """Working, Stuck (busy without progress), Idle, or Unknown where the agent cannot tell."""
    worked_seconds_ago: int | None = None
    """How long ago it last made progress. Absent if it has not in all the time that the agent has watched it."""
    watched_seconds: int = 0
    """For how long the agent has watched it without a break."""


class ProcessInfo(Model):
    pid: int
    """The process's id inside its pod."""
    name: Text = ""
    """Its name, which the tenant chooses."""
    gpus: list[str] = []
    """The GPUs that it has a context on."""
    rank: int | None = None
    """Its RANK environment variable."""
    state: Text = ""
    """Its state in /proc, such as `S (sleeping)` or `T (stopped)`."""
    wait_channel: Text | None = None
    """The kernel function in which it sleeps."""
    kernel_stack: Annotated[list[Text], Field(max_length=8)] | None = None
    """The top of its kernel stack."""


class PodActivity(Model):
    uid: str
    """The pod's UID."""
    gpus: Annotated[list[GpuActivity], Field(max_length=64)] = []
    """What each of its GPUs is doing. Empty if the agent does not know which they are."""
    processes: Annotated[list[ProcessInfo], Field(max_length=16)] | None = None
    """Its processes that have a GPU open. Empty if there is none, and absent if the agent cannot tell."""
    watched: bool | None = None
    """The agent sees its ranks, so `status.stalls` lists it for as long as it is asked about and makes no progress."""
    stacks: Annotated[list[RankStacks], Field(max_length=MAX_STACKS)] | None = None
    """The stacks that were asked for. They are erased with the query, or after a minute."""


class NcclSuspect(Model):
    host: Text
    """The address by which NCCL knows the process's pod."""
    pid: int
    """The process's id inside its pod."""
    rank: int | None = None
    """Its global rank."""
    reason: Text = ""
    """Why NCCL's answer points to it."""


class NcclReport(Model):
    suspects: Annotated[list[NcclSuspect], Field(max_length=16)] = []
    """The processes that the job waits for. This is the tenant's own word."""
    problem: Text | None = None
    """Why the port gave no answer that could be used."""


class ActivityReport(Model):
    id: str
    """The query that this answers."""
    pods: Annotated[list[PodActivity], Field(max_length=64)] = []
    """One entry for each pod that was asked about."""
    nccl: NcclReport | None = None
    """What NCCL's status port said, if it was to be asked."""
