"""The interface between the agent and its machine. The sandbox stands in for this and for nothing above it."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Protocol, runtime_checkable

from gpumend.api.activity import NcclReport, ProcessInfo
from gpumend.api.health import Evidence
from gpumend.detect.gpu.load_run import LoadRun
from gpumend.detect.processes.readings import PodSample, ProcessSample, Threads
from gpumend.detect.rdma.readings import RdmaReading
from gpumend.detect.readings import KernelRecord, Probe, Usage
from gpumend.detect.servers.kinds import ServerKind
from gpumend.detect.servers.pages import Page
from gpumend.detect.servers.watch import Connection


@dataclass(frozen=True)
class ActionResult:
    ok: bool
    message: str
    busy: bool = False
    """It did not begin, because of a process that may yet leave."""


class CanaryVerdict(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"


@dataclass(frozen=True)
class CanaryResult:
    verdict: CanaryVerdict
    message: str
    harmless: bool = False
    """Inconclusive for a reason that says nothing against the GPU: the PTX version, or the card is someone else's."""


@dataclass(frozen=True)
class GpuWorkload:
    description: str
    pod_uid: str | None = None


class ServerPort(Protocol):
    """A port that a pod listens on. It equals another only while the same sockets listen."""

    @property
    def number(self) -> int: ...

    async def connections(self) -> Sequence[Connection]: ...

    async def get(self, path: str, seconds: float) -> Page: ...


@dataclass(frozen=True)
class PodPorts:
    uid: str
    ports: Sequence[ServerPort]
    kinds: Sequence[ServerKind]
    """The kinds of server that may answer there."""


class Host(Protocol):
    """A machine with GPUs.

    GPUs are named by PCI address. Every call returns within a deadline of its own, whatever the driver does.
    """

    simulated: bool

    def boot_id(self) -> str: ...

    def uptime(self) -> float: ...

    def follow_log(self, after: int) -> AsyncIterator[Sequence[KernelRecord]]:
        """This boot's kernel records with a sequence number above `after`, in bounded batches, for ever.

        Raises OSError if the log cannot be read.
        """

    async def probe(self) -> Probe: ...

    async def let_go(self) -> None:
        """Closes every handle on the driver. The next probe opens them again."""

    def told_to_let_go(self) -> bool:
        """Whether an administrator's file on the host asks the agent to keep no handle on the driver."""

    async def usage(self) -> Usage: ...

    async def workloads(self, gpus: Sequence[str]) -> list[GpuWorkload]:
        """Live work on these GPUs (empty: on any), looked up now. Monitors, and killed processes, are not work."""

    async def evidence(self) -> Evidence: ...

    async def reset(self, gpus: Sequence[str]) -> ActionResult: ...

    async def reboot(self, reason: str) -> ActionResult:
        """Reboots the machine. Returns, if at all, once the reboot is under way."""

    def reboot_begun(self) -> bool:
        """Whether any run of the agent has set off a reboot in this boot."""

    async def canary(self, gpu: str) -> CanaryResult: ...


# A Host may also have any of these.


@runtime_checkable
class HasClock(Protocol):
    def now(self) -> datetime:
        """The machine's wall clock."""


@runtime_checkable
class HasOrderLock(Protocol):
    def order_lock(self) -> AbstractAsyncContextManager[None]:
        """A lock that all agents on this machine share. One holds it while it carries out an order."""


@runtime_checkable
class HasLogPosition(Protocol):
    async def log_position(self) -> int | None:
        """The sequence number of the newest kernel record. None if the log cannot be read."""


@runtime_checkable
class HasPodProcesses(Protocol):
    async def pod_processes(self, uids: Sequence[str]) -> Mapping[str, Sequence[ProcessInfo]]:
        """The processes that have a GPU open, by their pod's UID. A pod is left out where that cannot be told."""


@runtime_checkable
class HasProcessSamples(Protocol):
    async def sample_pods(self, paths: Collection[str]) -> Mapping[str, PodSample]:
        """The counters of these pods' processes, by namespace/name. One that cannot be seen is left out.

        Raises OSError.
        """

    def read_stacks(self, processes: Sequence[ProcessSample]) -> AsyncIterator[tuple[ProcessSample, Threads | None]]:
        """The Python stacks of each process in turn, or None where there are none to be had."""


@runtime_checkable
class HasServerPorts(Protocol):
    @property
    def finds_ports(self) -> bool:
        """Whether it can learn which ports a pod declares."""

    async def server_ports(self, paths: Collection[str]) -> Mapping[str, PodPorts]:
        """The ports that these pods declare and listen on, by namespace/name. Raises OSError."""


@runtime_checkable
class HasNcclPort(Protocol):
    async def ask_nccl(self, uids: Sequence[str]) -> NcclReport:
        """Asks NCCL's status port, once, in the first of these pods that has one."""


@runtime_checkable
class HasFiles(Protocol):
    """A machine whose /proc and /sys the checks read for themselves."""

    root: Path
    """Where its root is mounted."""
    ignored_rdma: Collection[str]
    """The names or PCI addresses of its RDMA devices that jobs do not use."""


@runtime_checkable
class HasRdma(Protocol):
    """A machine that answers in place of its /sys."""

    async def rdma(self, known: Collection[str]) -> RdmaReading:
        """The RDMA devices, and what became of the NICs at the `known` PCI addresses. Raises OSError."""


@runtime_checkable
class HasFabricManager(Protocol):
    """A machine that answers in place of its /proc."""

    async def fabric_manager_runs(self, ran_before: bool) -> bool:
        """Whether Fabric Manager runs. Unless it `ran_before`, the answer may be minutes old. Raises OSError."""


@runtime_checkable
class HasLoadTest(Protocol):
    async def load_test(self, gpus: Sequence[str], seconds: float) -> list[LoadRun]:
        """Loads these GPUs at once, and returns one run for each. Cancelling it ends the load at once.

        While it runs, `workloads` and `usage` leave out its own processes.
        """


def clock_of(host: Host) -> Callable[[], datetime]:
    return host.now if isinstance(host, HasClock) else lambda: datetime.now(UTC)


def order_lock(host: Host) -> AbstractAsyncContextManager[None]:
    return host.order_lock() if isinstance(host, HasOrderLock) else nullcontext()


async def log_position(host: Host) -> int | None:
    return await host.log_position() if isinstance(host, HasLogPosition) else None
