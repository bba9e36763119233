"""The readers that checks own. A reader does the I/O of one check, and judges nothing."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from gpumend.detect.rule import Inventory
from gpumend.node.host import HasFabricManager, HasFiles, HasRdma, Host
from gpumend.node.procfs.fabric_manager import FabricManagerFinder
from gpumend.node.sysfs.guarded import GuardedReader
from gpumend.node.sysfs.rdma import RdmaReader

FILES_DEADLINE = 20.0

Read = Callable[[Any, Inventory], Awaitable[Any]]
"""Takes one reading, given the check's rule and the node's devices. If it raises, the check is Unknown."""
Reader = Callable[[Host], Read | None]
"""Is called once, when the agent starts. Returns None for a host that has nothing to read."""


def from_files(read: Callable[[Path], object]) -> Reader:
    """A reader that gives `read` the host's root, in a thread, since the kernel may never return from a read."""

    def reader(host: Host) -> Read | None:
        if not isinstance(host, HasFiles):
            return None
        guard = GuardedReader(FILES_DEADLINE)
        return lambda rule, inventory: guard.read_one("files", partial(read, host.root))

    return reader


def rdma(host: Host) -> Read | None:
    if isinstance(host, HasRdma):
        read = host.rdma
    elif isinstance(host, HasFiles):
        read = RdmaReader(host.root, host.ignored_rdma).read
    else:
        return None
    return lambda rule, inventory: read([port.pci for port in inventory.ports if port.pci])


def fabric_manager(host: Host) -> Read | None:
    if isinstance(host, HasFabricManager):
        return lambda rule, inventory: host.fabric_manager_runs(rule.ran_before)
    if not isinstance(host, HasFiles):
        return None
    finder = FabricManagerFinder(host.root / "proc")
    return lambda rule, inventory: finder.runs(likely=rule.ran_before or inventory.has_nvswitch)
