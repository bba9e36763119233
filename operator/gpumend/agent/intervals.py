"""How often the agent looks, and how long it waits before it believes what it sees."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Intervals:
    """The agent's intervals and waits, in seconds."""

    probe: float = 5
    usage: float = 10
    lease: float = 60
    stuck_after: float = 300
    boot_grace: float = 180
    """A driver that is still starting may be slow, and may not list every GPU or link yet."""
    reset_grace: float = 30
    network_grace: float = 600
    """After a boot, NICs and the NVLink fabric may take minutes to come up."""
    port_down_after: float = 15
    nic_missing_after: float = 60
    """A firmware reset takes a NIC off the bus for a moment."""
    firmware_recovery: float = 180
    """How long a NIC's driver gets to recover its firmware."""
    flap_window: float = 600
    slowdown_window: float = 600
    confirm_after: float = 90
    """How long a fault of the fabric, a narrow link or heat must last."""
