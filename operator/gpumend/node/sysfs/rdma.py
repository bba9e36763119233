"""Reads the RDMA devices from sysfs. Most of these files ask the NIC's firmware, so any read can fail or hang."""

import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpumend.detect.kernel.lines import ADDRESS
from gpumend.detect.rdma.readings import DeviceReading, PortReading, PortState, Presence, RdmaReading
from gpumend.node import hostfs
from gpumend.node.sysfs import interfaces
from gpumend.node.sysfs.attributes import attribute, read_attribute
from gpumend.node.sysfs.guarded import GuardedReader
from gpumend.node.sysfs.routes import management_interfaces

DEADLINE = 3.0
"""For all files of one device, which take milliseconds."""
RETRY_COUNTER_AFTER = 3600.0
"""A restricted function refuses its counters, and each attempt writes an error to the kernel log."""
ROUTES_EVERY = 60.0
COUNTERS = (
    *("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors"),
    *("local_link_integrity_errors", "excessive_buffer_overrun_errors"),
)
_STATES = {
    "1": PortState.DOWN,
    "2": PortState.INITIALIZING,
    "3": PortState.INITIALIZING,
    "4": PortState.ACTIVE,
    "5": PortState.ACTIVE,  # ACTIVE_DEFER: the link is retraining after an error.
}
_AMAZON = "0x1d0f"
_NVSWITCH_BRIDGE = b"SMDL=SW_MNG"
_RATE = re.compile(r"(\d+(?:\.\d+)?) Gb/sec")


def _names(directory: str | Path) -> list[str]:
    """The directory's entries, or none if it does not exist. Any other error is raised."""
    try:
        return sorted(os.listdir(directory))
    except FileNotFoundError:
        return []


def _pci_address(device: str) -> str | None:
    name = os.path.basename(os.path.realpath(f"{device}/device"))
    if re.fullmatch(ADDRESS, name):
        return name
    # A copy of sysfs may have a directory in place of the link.
    found = re.search(rf"^PCI_SLOT_NAME=({ADDRESS})$", attribute(f"{device}/device/uevent"), re.MULTILINE)
    return found[1] if found else None


class RdmaReader:
    def __init__(self, host_root: Path, ignored: Collection[str] = (), deadline: float = DEADLINE) -> None:
        """Prepares to read the sysfs under `host_root`.

        `ignored` has names or PCI addresses of devices that jobs do not use.
        """
        self._root, self._ignored = host_root, ignored
        self._devices = host_root / "sys/class/infiniband"
        self._bus = host_root / "sys/bus/pci/devices"
        self._guard = GuardedReader(deadline)
        self._bridges: dict[tuple[str, str | None], bool] = {}
        self._accelerators: set[tuple[str, str | None]] = set()
        self._refused_counters: dict[str, float] = {}
        self._management: frozenset[str] = frozenset()
        self._routes_read_at: float | None = None
        self._addresses: dict[str, str | None] = {}

    async def read(self, known: Collection[str] = ()) -> RdmaReading:
        """Reads every device.

        `known` are PCI addresses to look for on the bus. Raises OSError if the devices cannot be listed.
        """
        names = await self._guard.read_one("/devices", self._list)
        results = await self._guard.read({name: partial(self._device, name) for name in names})
        devices = tuple(
            self._unreadable(name, result) if isinstance(result, Exception) else result
            for name, result in results.items()
        )
        listed = {device.pci for device in devices}
        hidden = await self._guard.read_one("/bus", partial(self._hidden, known, listed))
        return RdmaReading(devices, hidden)

    def _list(self) -> list[str]:
        if not (self._root / "sys").is_dir():
            raise OSError(f"there is no sysfs at {self._root / 'sys'}")
        names = _names(self._devices)
        due = self._routes_read_at is None or time.monotonic() - self._routes_read_at >= ROUTES_EVERY
        if names and (due or not self._management):
            # When the management NIC goes down its route goes with it, and it is still the management NIC.
            self._management = management_interfaces(self._root) or self._management
            self._routes_read_at = time.monotonic()
        return names

    def _unreadable(self, name: str, error: Exception) -> DeviceReading:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        return DeviceReading(name, self._addresses.get(name), unreadable=hostfs.one_line(reason, 200))

    def _device(self, name: str) -> DeviceReading:
        directory = f"{self._devices}/{name}"
        pci = self._addresses[name] = _pci_address(directory)
        if reason := self._why_left_out(name, pci, directory):
            return DeviceReading(name, pci, left_out=reason)
        is_efa = attribute(f"{directory}/device/vendor") == _AMAZON
        numbers = sorted(int(entry) for entry in os.listdir(f"{directory}/ports") if entry.isdigit())
        ports = tuple(self._port(Path(directory), pci, number, is_efa) for number in numbers)
        return DeviceReading(name, pci, ports, instance=os.stat(directory).st_ino)

    def _why_left_out(self, name: str, pci: str | None, directory: str) -> str | None:
        if name in self._ignored or pci in self._ignored:
            return "it is ignored by configuration"
        # In a virtual machine a virtual function has no such link, and is the real NIC.
        if os.path.lexists(f"{directory}/device/physfn"):
            return "it is a virtual function"
        if (name, pci) not in self._bridges:
            product_data = b""
            with suppress(OSError), open(f"{directory}/device/vpd", "rb") as file:
                product_data = file.read(4096)
            self._bridges[name, pci] = _NVSWITCH_BRIDGE in product_data
        if self._bridges[name, pci]:
            return "it is an NVSwitch bridge"
        on_host = interfaces.on_host(self._root, Path(directory), 1)
        # That cannot be seen while a pod has the interface, or just before the hypervisor takes it away.
        if (name, pci) in self._accelerators or any(map(interfaces.is_accelerator, on_host)):
            self._accelerators.add((name, pci))
            return "it only speeds up a virtual NIC"
        if self._carries_default_route(directory, on_host):
            return "it carries the default route"
        return None

    def _carries_default_route(self, directory: str, on_host: list[Path]) -> bool:
        if self._management.isdisjoint([*_names(f"{directory}/device/net"), *(each.name for each in on_host)]):
            return False
        # A node that routes over InfiniBand runs its jobs over the same port.
        return attribute(f"{directory}/ports/1/link_layer") != "InfiniBand"

    def _port(self, device: Path, pci: str | None, number: int, is_efa: bool) -> PortReading:
        directory = f"{device}/ports/{number}"
        text = read_attribute(f"{directory}/state")
        state = _STATES.get(text.partition(":")[0])
        if state is None:
            raise OSError(f"port {number} has the state {text!r}")
        link_layer = "EFA" if is_efa else attribute(f"{directory}/link_layer") or None
        # An InfiniBand port does not follow its interface.
        in_pod = link_layer == "Ethernet" and interfaces.left_host(device)
        if link_layer == "Ethernet" and state is PortState.DOWN:
            state = self._why_down(device, pci, number, in_pod)
        # EFA's driver gives a fixed rate, which differs between its releases.
        rate = None if is_efa else _RATE.match(attribute(f"{directory}/rate"))
        return PortReading(
            number,
            state,
            link_layer=link_layer,
            physical_state=attribute(f"{directory}/phys_state").partition(": ")[2] or None,
            rate_gbps=float(rate[1]) if rate else None,
            counters=self._counters(f"{directory}/counters"),
            in_pod=in_pod,
        )

    def _why_down(self, device: Path, pci: str | None, number: int, in_pod: bool) -> PortState:
        """A RoCE port reads the same whether its interface has lost its carrier or is switched off."""
        if in_pod:
            is_on = pci and interfaces.switched_on(interfaces.in_pod(self._root, pci))
            return PortState.DOWN if is_on else PortState.IN_POD
        is_on = interfaces.switched_on(interfaces.on_host(self._root, device, number))
        return PortState.SWITCHED_OFF if is_on is False else PortState.DOWN

    def _counters(self, directory: str) -> dict[str, int]:
        counters = {}
        for name in COUNTERS:
            path = f"{directory}/{name}"
            if time.monotonic() < self._refused_counters.get(path, 0):
                continue
            try:
                counters[name] = int(read_attribute(path))
            except FileNotFoundError:
                continue
            except (OSError, ValueError):
                self._refused_counters[path] = time.monotonic() + RETRY_COUNTER_AFTER
        return counters

    def _hidden(self, known: Collection[str], listed: Collection[str | None]) -> dict[str, Presence]:
        """Looks on the PCI bus for the NICs that have no RDMA device in the host's view."""
        mode = attribute(f"{self._root}/sys/module/ib_core/parameters/netns_mode")
        wanted = [pci for pci in known if pci not in listed]
        if not wanted and mode != "N":
            return {}
        on_bus = set(os.listdir(self._bus))
        hidden = {pci: self._presence(pci, mode) if pci in on_bus else Presence.GONE for pci in wanted}
        # In exclusive mode, a device in a pod's network namespace leaves an empty directory behind.
        for pci in on_bus if mode == "N" else ():
            device = f"{self._bus}/{pci}"
            if pci in listed or pci in self._ignored or not os.path.isdir(f"{device}/infiniband"):
                continue
            if not _names(f"{device}/infiniband") and not os.path.lexists(f"{device}/physfn"):
                hidden[pci] = Presence.TAKEN
        return hidden

    def _presence(self, pci: str, netns_mode: str) -> Presence:
        try:
            driver = os.path.basename(os.readlink(self._bus / pci / "driver"))
        except OSError:
            return Presence.NO_DRIVER
        # In shared mode no pod can take a device out of the host's view.
        return Presence.TAKEN if "vfio" in driver or netns_mode != "Y" else Presence.NO_RDMA_DEVICE
