"""The simulated machine's RDMA ports and Fabric Manager, and what the sandbox can do to them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Network

from gpumend.detect.rdma.readings import DeviceReading, PortReading, PortState, Presence, RdmaReading

USUAL_SPEED = 380.0
_ADDRESSES = IPv4Network("10.0.0.0/8").hosts()
_MOST_COUNTED = 255
"""The counter `link_downed` has eight bits."""


@dataclass
class SimulatedPort:
    name: str
    pci: str
    link_layer: str = "InfiniBand"
    rate_gbps: float = 400
    up: bool = True
    link_downed: int = 0
    firmware_dead: bool = False
    """Until a reboot."""
    hidden: Presence | None = None
    """It has no RDMA device in the host's view, for this reason."""

    def reading(self) -> DeviceReading:
        up = self.up and not self.firmware_dead
        port = PortReading(
            1,
            PortState.ACTIVE if up else PortState.DOWN,
            self.link_layer,
            "LinkUp" if up else "Polling",
            self.rate_gbps if up else 10,
            {"link_downed": min(self.link_downed, _MOST_COUNTED), "symbol_error": 0},
        )
        return DeviceReading(self.name, self.pci, (port,))


class NetworkControls(ABC):
    """A part of Machine."""

    def __init__(self) -> None:
        self.address = str(next(_ADDRESSES))
        """That of its pods. Nothing listens there."""
        self.network_speed = USUAL_SPEED
        """What a network test measures, in GB/s. At zero the test fails."""
        self.ports: list[SimulatedPort] = []
        self.fabric_manager = False
        """Whether Fabric Manager runs."""
        self.fabric_manager_starts = False
        """Whether a boot starts it."""

    @abstractmethod
    def log(self, text: str, age: float = 0) -> None: ...

    def _restart_network(self) -> None:
        """A boot revives firmware and Fabric Manager. It mends no cable."""
        self.fabric_manager = self.fabric_manager_starts
        for port in self.ports:
            port.firmware_dead, port.link_downed = False, 0

    # What the sandbox does to it.

    def connect_rdma(self, ports: int = 8, link_layer: str = "InfiniBand") -> None:
        """Gives the machine this many NICs, each with one active port."""
        self.ports = [SimulatedPort(f"mlx5_{n}", f"0000:{12 + 16 * n:02x}:00.0", link_layer) for n in range(ports)]

    def slow_link(self, *, slow: bool = True) -> None:
        """Spoils a cable in a way that only a network test shows, or mends it."""
        self.network_speed = USUAL_SPEED / 4 if slow else USUAL_SPEED

    def set_port(self, index: int, *, up: bool) -> None:
        """Takes a port's link down, or brings it back."""
        port = self.ports[index]
        port.link_downed += port.up and not up
        port.up = up

    def flap_port(self, index: int, times: int = 3) -> None:
        """Drops a port's link and brings it back, too quickly for anything but its counter to show."""
        self.ports[index].link_downed += times

    def kill_nic_firmware(self, index: int) -> None:
        """Its driver tries to recover it, and gives up."""
        port = self.ports[index]
        port.firmware_dead = True
        self.log(f"mlx5_core {port.pci}: poll_health:819:(pid 0): Fatal error 1 detected")
        self.log(f"mlx5_core {port.pci}: mlx5_health_try_recover:338:(pid 912): health recovery failed")

    # The Host protocol.

    async def rdma(self, known: Collection[str]) -> RdmaReading:
        devices = tuple(port.reading() for port in self.ports if port.hidden is None)
        return RdmaReading(devices, {port.pci: port.hidden for port in self.ports if port.hidden})

    async def fabric_manager_runs(self, ran_before: bool) -> bool:
        return self.fabric_manager
