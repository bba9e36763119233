"""Finds Fabric Manager among the host's processes. It runs on the host, or in the driver's container."""

import os
import re
import time
from pathlib import Path

from gpumend.node import hostfs
from gpumend.node.procfs import processes
from gpumend.node.sysfs.guarded import GuardedReader

DEADLINE = 20.0
SCAN_EVERY = 300.0
"""On a node that shows no sign of an NVSwitch."""
_CAP_SYS_ADMIN = 1 << 21
_HOST_USERS = ["0", "0", "4294967295"]


class FabricManagerFinder:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._pid: int | None = None
        self._next_scan = 0.0
        self._guard = GuardedReader(DEADLINE)

    async def runs(self, *, likely: bool) -> bool:
        """Whether Fabric Manager runs.

        `likely`: the node has NVSwitches or has run it before, so a scan of /proc is always worth its cost.
        """
        return await self._guard.read_one("proc", lambda: self._find(likely))

    def _find(self, likely: bool) -> bool:
        if self._pid is not None and self._is_genuine(self._pid):
            return True
        if likely or self._pid is not None or time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + SCAN_EVERY
            pids = (int(name) for name in os.listdir(self._proc) if name.isdigit())
            if found := next(filter(self._is_genuine, pids), None):
                self._pid = found
                return True
        return False

    def _is_genuine(self, pid: int) -> bool:
        """Whether this process is the real Fabric Manager.

        A tenant can give a process the same name, and its exit must not lead to a reboot.
        """
        if hostfs.read(f"{self._proc}/{pid}/comm").strip() != processes.FABRIC_MANAGER:
            return False
        process = processes.describe(self._proc, pid)
        if process is None or process.dying:
            return False
        if process.pod_uid is None:
            return True
        found = re.search(r"^CapEff:\s*([0-9a-f]+)$", hostfs.read(f"{self._proc}/{pid}/status"), re.MULTILINE)
        privileged = found is not None and bool(int(found[1], 16) & _CAP_SYS_ADMIN)
        return privileged and hostfs.read(f"{self._proc}/{pid}/uid_map").split() in ([], _HOST_USERS)
