"""Finds the NVIDIA driver's user-space half on the host. Nothing here loads it or asks it anything."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpumend.node import hostfs
from gpumend.node.nvml.prober import DriverLibraries

NO_DRIVER = "no NVIDIA driver was found on the host"
GKE_ROOT = "/home/kubernetes/bin/nvidia"
ROOTS = (
    "/run/nvidia/driver",  # The GPU Operator's driver container.
    GKE_ROOT,
    "/",
    "/usr/local",  # Talos.
    "/var/lib/nvidia",  # Container-Optimized OS outside GKE.
    "/opt/nvidia/current/usr",  # Flatcar.
)
# 64-bit first: some distributions keep the 32-bit library in /usr/lib.
_LIBRARY_DIRECTORIES = (
    f"/usr/lib/{platform.machine()}-linux-gnu",
    "/usr/lib64",
    "/lib64",
    "/usr/lib/nvidia/tesla",  # Bottlerocket.
    "/usr/lib/nvidia/open-gpu",
    "/glibc/usr/lib",  # Talos.
    "/glibc/lib",
    "/usr/lib",
    "/lib",
)
_PROGRAM_DIRECTORIES = ("/usr/bin", "/bin", "/usr/local/bin", "/usr/libexec/nvidia/tesla/bin")


@dataclass(frozen=True)
class DriverInstall:
    libraries: DriverLibraries
    root: str
    """Where it is on the host."""
    chroot: str
    """The host directory that its programs take as their root."""
    smi: str | None
    """nvidia-smi, as seen from there."""
    library_path: str
    """The libraries' directory, as seen from there."""
    version: str | None


def _drivers_in(host_root: Path, root: str, module_version: str) -> Iterator[DriverInstall]:
    if not (real_root := hostfs.resolve(host_root, root)):
        return
    # A driver container brings a whole system. Elsewhere the root is only a prefix in the host's.
    whole_system = hostfs.resolve(hostfs.under(host_root, real_root), "/etc/os-release")
    chroot, prefix = (real_root, "") if whole_system else ("/", real_root.rstrip("/"))
    inside = hostfs.under(host_root, chroot)
    for directory in _LIBRARY_DIRECTORIES:
        if not (library := hostfs.resolve(inside, f"{prefix}{directory}/libnvidia-ml.so.1")):
            continue
        file = hostfs.under(inside, library)
        try:
            status = file.stat()
        except OSError:
            continue
        version = re.search(r"\.so\.(\d{3}[\d.]+)$", library)
        identity = f"{file}:{status.st_dev}:{status.st_ino}:{status.st_mtime_ns}:{module_version}"
        yield DriverInstall(
            libraries=DriverLibraries(directory=file.parent, root=root, identity=identity),
            root=root,
            chroot=chroot,
            smi=hostfs.find_program(inside, "nvidia-smi", tuple(prefix + d for d in _PROGRAM_DIRECTORIES)),
            library_path=str(PurePosixPath(library).parent),
            version=version[1] if version else None,
        )


def find_driver(host_root: Path, driver_root: str | None = None) -> DriverInstall | None:
    """Finds the driver's libraries and nvidia-smi on the host.

    The one that matches the loaded kernel module, or else the first: an upgrade can leave an old one behind.
    """
    loaded = hostfs.read(host_root / "sys/module/nvidia/version").strip()
    first = None
    for root in [driver_root] if driver_root else ROOTS:
        for driver in _drivers_in(host_root, root, loaded):
            if not loaded or driver.version == loaded:
                return driver
            first = first or driver
    return first
