"""Finds the network interfaces of an RDMA device, on the host or in a pod, and whether they are switched on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpumend.node.sysfs.attributes import attribute

_IFF_UP = 0x1
_FAILOVER_DRIVERS = ("hv_netvsc", "virtio_net")


def _own(device: Path) -> list[Path] | None:
    try:
        return sorted((device / "device/net").iterdir())
    except OSError:
        return None


def left_host(device: Path) -> bool:
    """Whether the NIC's interface is in another network namespace, which leaves an empty directory behind."""
    return _own(device) == []


def on_host(host_root: Path, device: Path, port: int) -> list[Path]:
    """The directories of the host's interfaces that a port's state may follow."""
    own, name = _own(device), attribute(device / f"ports/{port}/gid_attrs/ndevs/0")
    named = host_root / "sys/class/net" / name
    if own is None:  # A software device.
        return [named] if name else []
    # The name may be that of a bond, of one interface among several, or a pod's own.
    if any((each / "master").resolve().name == name for each in own):
        return [named]
    return [each for each in own if each.name == name] or own


def _one_process_per_namespace(proc: Path) -> Iterator[Path]:
    seen = set()
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            if (namespace := os.readlink(process / "ns/net")) not in seen:
                seen.add(namespace)
                yield process


def in_pod(host_root: Path, pci: str) -> list[Path]:
    """The directories of a NIC's interfaces in the sysfs of the pod that has them. None if no process shows them."""
    for process in _one_process_per_namespace(host_root / "proc"):
        with suppress(OSError):
            if found := sorted((process / "root/sys/bus/pci/devices" / pci / "net").iterdir()):
                return found
    return []


def switched_on(interfaces: Iterable[Path]) -> bool | None:
    """Whether any of them is administratively up, with or without a carrier. None if that is not known."""
    try:
        states = [int(attribute(interface / "flags"), 16) & _IFF_UP for interface in interfaces]
    except ValueError:
        return None
    return any(states) if states else None


def is_accelerator(interface: Path) -> bool:
    """Whether it only speeds up a virtual machine's synthetic NIC, which carries on when the hypervisor takes it."""
    return (interface / "master/device/driver").resolve().name in _FAILOVER_DRIVERS
