"""Finds the GPUs that were handed to a virtual machine, from sysfs."""

import os
from contextlib import suppress
from pathlib import Path

from gpumend.api.vocabulary import short_pci
from gpumend.node import hostfs

_NVIDIA = "0x10de"


def _driver(device: Path) -> str:
    """The driver that has the device or, between an unbind and a bind, the one that is to get it."""
    try:
        return os.path.basename(os.readlink(device / "driver"))
    except OSError:
        return hostfs.read(device / "driver_override")


def bound_to_vfio(host_root: Path) -> tuple[str, ...]:
    """Addresses of the NVIDIA devices bound to vfio-pci, or to a variant such as nvgrace_gpu_vfio_pci."""
    found = []
    with suppress(OSError):
        # Other functions are a card's audio device and its virtual GPUs.
        for device in (host_root / "sys/bus/pci/devices").glob("*.0"):
            if "vfio" in _driver(device) and hostfs.read(device / "vendor").strip() in ("", _NVIDIA):
                found.append(short_pci(device.name))
    return tuple(sorted(found))
