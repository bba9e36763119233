"""What a Host reports about its RDMA devices, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto


class PortState(StrEnum):
    """The values of `state` in `status.rdmaPorts`."""

    ACTIVE = "Active"
    DOWN = "Down"
    INITIALIZING = "Initializing"
    IN_POD = "InPod"
    SWITCHED_OFF = "SwitchedOff"
    MISSING = "Missing"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class PortReading:
    number: int
    state: PortState
    link_layer: str | None = None
    physical_state: str | None = None
    """Such as LinkUp, Polling or Disabled."""
    rate_gbps: float | None = None
    counters: Mapping[str, int] = field(default_factory=dict)
    """The error counters that could be read."""
    in_pod: bool = False
    """A pod has its network interface, and the host still sees the port."""


@dataclass(frozen=True, slots=True)
class DeviceReading:
    name: str
    pci: str | None = None
    """With the function digit. None for a software device."""
    ports: tuple[PortReading, ...] = ()
    left_out: str | None = None
    """Why jobs do not use it: it is a management NIC, a bridge or a virtual function."""
    unreadable: str | None = None
    """Why its ports could not be read."""
    instance: int | None = None
    """Changes when a driver registers the device anew."""


class Presence(Enum):
    """What the PCI bus shows of a NIC that has no RDMA device in the host's view."""

    GONE = auto()
    NO_DRIVER = auto()
    NO_RDMA_DEVICE = auto()
    """Its driver has registered no RDMA device."""
    TAKEN = auto()
    """A pod or a virtual machine has it."""


@dataclass(frozen=True, slots=True)
class RdmaReading:
    devices: tuple[DeviceReading, ...] = ()
    hidden: Mapping[str, Presence] = field(default_factory=dict)
    """By PCI address: the NICs that were asked about and are not in `devices`, and any that a pod has taken."""
