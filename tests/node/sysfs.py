"""A host root with RDMA devices, laid out as the kernel does."""

import shutil
from pathlib import Path

SWITCHED_ON, SWITCHED_OFF = "0x1003", "0x1002"
_ROUTE_HEADER = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n"


class Sysfs:
    def __init__(self, root: Path, devices: int = 2) -> None:
        self.root = root
        self.write("sys/module/ib_core/parameters/netns_mode", "Y")
        for index in range(devices):
            self.add(f"mlx5_{index}", f"0000:{0x0C + index:02x}:00.0")

    def write(self, path: str, text: object) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def add(self, name: str, pci: str, link_layer: str = "InfiniBand", vendor: str = "0x15b3") -> None:
        on_bus = self.root / "sys/bus/pci/devices" / pci
        self.write(f"{on_bus}/vendor", vendor)
        (on_bus / "infiniband" / name).mkdir(parents=True)
        (on_bus / "driver").symlink_to("../../drivers/mlx5_core")
        (on_bus / "infiniband" / name / "device").symlink_to(on_bus)
        (self.root / "sys/class/infiniband").mkdir(parents=True, exist_ok=True)
        self.device(name).symlink_to(on_bus / "infiniband" / name)
        self.set(name, link_layer=link_layer, link_downed=0, symbol_error=0)
        self.up(name)

    def interface(self, name: str, *lowers: str, **files: object) -> Path:
        """A software interface, such as a bond, above these others."""
        directory = self.root / "sys/class/net" / name
        for file, text in {"flags": SWITCHED_ON, "type": 1, "address": f"mac-of-{name}", **files}.items():
            self.write(f"{directory}/{file}", text)
        for lower in lowers:
            (directory / f"lower_{lower}").symlink_to(directory.parent / lower)
            (directory.parent / lower / "master").unlink(missing_ok=True)
            (directory.parent / lower / "master").symlink_to(directory)
        return directory

    def roce(self, name: str, interface: str) -> None:
        """Makes the device's port Ethernet, with this interface on the host."""
        on_bus = (self.device(name) / "device").resolve()
        self.set(name, link_layer="Ethernet")
        (self.device(name) / "ports/1/counters/link_downed").unlink(missing_ok=True)
        self.write(f"{self.device(name)}/ports/1/gid_attrs/ndevs/0", interface)
        (on_bus / "net" / interface).mkdir(parents=True)
        (on_bus / "net" / interface / "device").symlink_to(on_bus)
        (self.root / "sys/class/net").mkdir(parents=True, exist_ok=True)
        (self.root / "sys/class/net" / interface).symlink_to(on_bus / "net" / interface)
        self.interface(interface)

    def lend(self, name: str, interface: str) -> None:
        """Moves the interface to a pod, which calls it eth0."""
        shutil.rmtree(self.device(name) / "device/net" / interface)
        (self.root / "sys/class/net" / interface).unlink()
        self.write(f"{self.device(name)}/ports/1/gid_attrs/ndevs/0", "eth0")

    def show_in_pod(self, pci: str, flags: str) -> None:
        """Gives that pod a process, whose sysfs shows the interface."""
        self.write(f"proc/77/root/sys/bus/pci/devices/{pci}/net/eth0/flags", flags)
        (self.root / "proc/77/ns").mkdir(exist_ok=True)
        (self.root / "proc/77/ns/net").unlink(missing_ok=True)
        (self.root / "proc/77/ns/net").symlink_to("net:[4026532001]")

    def device(self, name: str) -> Path:
        return self.root / "sys/class/infiniband" / name

    def set(self, name: str, **files: object) -> None:
        for file, text in files.items():
            directory = "" if file in ("state", "phys_state", "rate", "link_layer") else "counters/"
            self.write(f"{self.device(name)}/ports/1/{directory}{file}", text)

    def up(self, name: str, rate: str = "400 Gb/sec (4X NDR)") -> None:
        self.set(name, state="4: ACTIVE", phys_state="5: LinkUp", rate=rate)

    def down(self, name: str, **counters: int) -> None:
        self.set(name, state="1: DOWN", phys_state="2: Polling", rate="10 Gb/sec (4X SDR)", **counters)

    def hide(self, name: str) -> None:
        """Takes the RDMA device away, and leaves the NIC on the bus."""
        shutil.rmtree(self.device(name).resolve())
        self.device(name).unlink()

    def unload(self, name: str) -> None:
        """Takes the NIC's driver away."""
        (self.device(name) / "device/driver").unlink()
        self.hide(name)

    def unplug(self, name: str) -> None:
        shutil.rmtree((self.device(name) / "device").resolve())
        self.device(name).unlink()

    def default_routes(self, **metrics: int) -> None:
        rows = (f"{name}\t00000000\t0100000A\t0003\t0\t0\t{m}\t00000000\t0\t0\t0" for name, m in metrics.items())
        self.write("proc/1/net/route", _ROUTE_HEADER + "\n".join(rows))
