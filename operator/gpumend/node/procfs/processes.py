"""Who has a GPU open, and which of them are doing work on it.

Only files that the kernel answers without the process's memory lock are read. `cmdline`, `environ` and `maps` take that
lock, and a thread that hangs in the driver often holds it.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs

# The kernel cuts names to 15 characters. A tenant who borrows one of these only loses their own protection.
FABRIC_MANAGER = "nv-fabricmanage"
NO_OBSTACLE = frozenset({FABRIC_MANAGER, "nvidia-persiste", "nvidia-smi"})
"""A reset needs the first, sends the second away itself, and outwaits the third."""
MONITORS = NO_OBSTACLE | {
    "nv-hostengine",
    "dcgm-exporter",
    "nvidia-device-p",
    "nvidia-gpu-devi",  # GKE's device plugin.
    "gpu-feature-dis",
    "gpu-kubelet-plu",
    "nvidia-cuda-mps",
    "vGPUmonitor",  # HAMi's.
    "volcano-vgpu-de",
    "volcano-vgpu-mo",
    "compute-domain-",
    "nvidia-gridd",
    "nvidia-imex",
    "nvidia-powerd",
    "nvsm_core",
    "Xorg",
}

_DEVICE = re.compile(r"/nvidia(\d+|-uvm)(?: \(deleted\))?$")
# A static pod's UID is a bare hash. The systemd cgroup driver writes underscores for dashes.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})")
_PF_EXITING = 0x4
_SIGKILL_BIT = 1 << 8


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    state: str = "S"
    parent: int = 0
    dying: bool = False
    """Killed or exiting, however long the driver makes that take."""
    pod_uid: str | None = None
    minors: frozenset[int] = frozenset()
    """The N of each /dev/nvidiaN that it has open."""
    uses_cuda: bool = False
    """It has /dev/nvidia-uvm open, which CUDA needs and NVML does not."""
    in_session: bool = False
    """Somebody who is logged in started it."""

    @property
    def is_service(self) -> bool:
        """Whether it is a daemon on the host that does no work on a GPU, and so will not end by itself."""
        unknown_daemon = self.parent == 1 and not (self.in_session or self.uses_cuda)
        return self.pod_uid is None and (self.name in MONITORS or unknown_daemon)

    @property
    def is_gpumend(self) -> bool:
        """Whether it is the agent, or one of its children: for NVML, the canary or the load test."""
        return os.getpid() in (self.pid, self.parent)

    def holds(self, gpu: GpuReading) -> bool:
        return bool(self.minors) if gpu.minor is None else gpu.minor in self.minors

    def title(self, pods: dict[str, str], *, pid: bool = True) -> str:
        where = f"pod {pods.get(self.pod_uid, self.pod_uid)}" if self.pod_uid else "on the host"
        return f"{self.name} (pid {self.pid}, {where})" if pid else f"{self.name} ({where})"


def contexts(gpu: GpuReading) -> tuple[int, ...] | None:
    """The processes that NVML sees at work there. None if it does not say."""
    return gpu.sample.pids if gpu.sample else None


def at_work(processes: Iterable[Process], gpus: Sequence[GpuReading], *, fresh: bool) -> list[Process]:
    """The processes that do work on these GPUs.

    NVML decides where it has just answered. Elsewhere any CUDA process that holds the GPU is taken for work.
    """

    def works_on(process: Process, gpu: GpuReading) -> bool:
        pids = contexts(gpu)
        if fresh and pids is not None:
            return process.pid in pids
        return process.holds(gpu) and (process.uses_cuda or process.pid in (pids or ()))

    alive = (process for process in processes if not process.dying and process.name not in MONITORS)
    return [process for process in alive if any(works_on(process, gpu) for gpu in gpus)]


def lingering(processes: Iterable[Process], gpu: GpuReading) -> list[Process]:
    """The processes that would make a reset of this GPU fail even after a drain."""
    return [
        process
        for process in processes
        if process.holds(gpu)
        and process.name not in NO_OBSTACLE
        and (process.name in MONITORS or not (process.uses_cuda or process.pid in (contexts(gpu) or ())))
    ]


def _pod_in(cgroup: str) -> str | None:
    found = _POD.search(cgroup)
    return found[1].replace("_", "-") if found else None


def pod_of(proc: Path, pid: int) -> str | None:
    return _pod_in(hostfs.read(f"{proc}/{pid}/cgroup"))


def _open_devices(directory: str) -> set[str]:
    devices = set()
    try:
        descriptors = os.listdir(f"{directory}/fd")
    except OSError:
        return set()
    for descriptor in descriptors:
        link = f"{directory}/fd/{descriptor}"
        try:
            # Anyone can name a file nvidia0. Only root can make a device.
            if (found := _DEVICE.search(os.readlink(link))) and stat.S_ISCHR(os.stat(link).st_mode):
                devices.add(found[1])
        except OSError:
            continue
    return devices


def describe(proc: Path, pid: int, devices: Collection[str] = ()) -> Process | None:
    # The name is between the first parenthesis and the last, and may hold either.
    head, _, tail = hostfs.read(f"{proc}/{pid}/stat").rpartition(")")
    fields = tail.split()
    if len(fields) < 7:
        return None
    pending = re.findall(r"^(?:SigPnd|ShdPnd):\s*([0-9a-f]+)$", hostfs.read(f"{proc}/{pid}/status"), re.MULTILINE)
    killed = any(int(mask, 16) & _SIGKILL_BIT for mask in pending)
    cgroup = hostfs.read(f"{proc}/{pid}/cgroup")
    return Process(
        pid=pid,
        name=hostfs.one_line(head.partition("(")[2], 32),
        state=fields[0],
        parent=int(fields[1]),
        dying=killed or fields[0] in "ZX" or bool(int(fields[6]) & _PF_EXITING),
        pod_uid=_pod_in(cgroup),
        minors=frozenset(int(device) for device in devices if device.isdigit()),
        uses_cuda="-uvm" in devices,
        in_session="/user.slice/" in cgroup,
    )


def scan(proc: Path, also: Collection[int] = (), *, among: Iterable[int] | None = None) -> list[Process]:
    """Every process with an NVIDIA device open, and those in `also`. Without `among`, it reads every descriptor."""
    found = []
    for pid in sorted(among if among is not None else map(int, filter(str.isdigit, os.listdir(proc)))):
        devices = _open_devices(f"{proc}/{pid}")
        if (devices or pid in also) and (process := describe(proc, pid, devices)):
            found.append(process)
    return found


def is_running(proc: Path, name: str) -> bool:
    return any(hostfs.read(f"{proc}/{pid}/comm").strip() == name for pid in os.listdir(proc) if pid.isdigit())


def pod_names(host_root: Path) -> dict[str, str]:
    """UID to namespace/name, from the names of the kubelet's log directories."""
    try:
        directories = os.listdir(hostfs.under(host_root, hostfs.resolve(host_root, "/var/log/pods") or "/var/log/pods"))
    except OSError:
        return {}
    names = (directory.split("_") for directory in directories)
    return {parts[2]: f"{parts[0]}/{parts[1]}" for parts in names if len(parts) == 3}
