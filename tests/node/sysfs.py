"""A host root with RDMA devices, laid out as the kernel does."""

import shutil
from pathlib import Path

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

    def unplug(self, name: str) -> None:
        shutil.rmtree((self.device(name) / "device").resolve())
        self.device(name).unlink()

    def default_routes(self, **metrics: int) -> None:
        rows = (f"{name}\t00000000\t0100000A\t0003\t0\t0\t{m}\t00000000\t0\t0\t0" for name, m in metrics.items())
        self.write("proc/1/net/route", _ROUTE_HEADER + "\n".join(rows))
