"""Threads in uninterruptible sleep inside the NVIDIA driver, from /proc. No file read here can block on the driver."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from gpumend.detect.kernel.traces import module_frame
from gpumend.detect.readings import BlockedTask

MOST_TASKS = 64
_DRIVER_FUNCTIONS = ("os_acquire_", "os_wait_", "uvm_", "nv_", "_nv0", "nvidia_", "nvkms_")
_DRIVER_DAEMONS = (b"nv", b"dcgm")
_SWITCHES = re.compile(r"^(?:non)?voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)


def blocked_in_driver(proc: Path, gpu_pids: Collection[int] | None = None) -> tuple[BlockedTask, ...]:
    """The threads that are blocked in the driver now.

    A busy host has tens of thousands of threads. Given the pids on the GPUs, this looks beyond the main thread only
    in those, in NVIDIA's daemons, and in processes that are themselves blocked or half dead.
    """
    found = []
    for directory, tid, name in _in_uninterruptible_sleep(str(proc), gpu_pids):
        if where := _place_in_driver(directory):
            switches = sum(map(int, _SWITCHES.findall(_read(f"{directory}/status").decode(errors="replace"))))
            found.append(BlockedTask(tid, name.decode(errors="backslashreplace"), where, switches))
            if len(found) == MOST_TASKS:
                break
    return tuple(found)


def _in_uninterruptible_sleep(proc: str, gpu_pids: Collection[int] | None) -> Iterator[tuple[str, int, bytes]]:
    for pid in _numbered(proc):
        name, state, threads = _stat(f"{proc}/{pid}")
        if threads <= 1:
            if state == b"D":
                yield f"{proc}/{pid}", pid, name
        elif gpu_pids is None or pid in gpu_pids or state in (b"D", b"Z") or name.startswith(_DRIVER_DAEMONS):
            for tid in _numbered(f"{proc}/{pid}/task"):
                name, state, _ = _stat(f"{proc}/{pid}/task/{tid}")
                if state == b"D":
                    yield f"{proc}/{pid}/task/{tid}", tid, name


def _place_in_driver(directory: str) -> str | None:
    if stack := _read(f"{directory}/stack").decode(errors="replace"):
        function, in_driver = next(filter(None, map(module_frame, stack.splitlines())), (None, False))
        return function if in_driver else None
    # The stack needs CAP_SYS_ADMIN. The wait channel does not, but names no module.
    function = _read(f"{directory}/wchan").decode(errors="replace").strip()
    return function if function.startswith(_DRIVER_FUNCTIONS) else None


def _stat(directory: str) -> tuple[bytes, bytes, int]:
    """Name, state and number of threads. The name may hold anything, so fields count from its last bracket."""
    head, _, tail = _read(f"{directory}/stat").rpartition(b") ")
    fields = tail.split(b" ", 18)
    if len(fields) < 18 or not fields[17].strip().isdigit():
        return b"", b"", 0
    return head.partition(b"(")[2], fields[0], int(fields[17])


def _numbered(directory: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(directory) if name.isdigit()]
    except OSError:
        return []


def _read(path: str) -> bytes:
    """A file's first bytes. Empty if the task has gone."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 8192)
        finally:
            os.close(fd)
    except OSError:
        return b""
