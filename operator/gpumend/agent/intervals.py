"""How often the agent polls, and how long a condition must last before it counts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Intervals:
    """The agent's intervals and waits, in seconds."""

    probe: float = 5
    """Between two readings of NVML."""
    usage: float = 10
    """Between two readings of which pod has which GPU."""
    lease: float = 60
    """Between two renewals of the agent's Lease."""
    stuck_after: float = 300
    """How long a GPU must look stuck before it is reported."""
    boot_grace: float = 180
    """After a boot, and whenever the driver arrives, it may be slow, and may not list every GPU or link yet."""
    reset_grace: float = 60
    """After a reset, new trouble in NVML is Unknown for this long. Links get as long after the fabric has started."""
    network_grace: float = 600
    """After a boot, NICs and the NVLink fabric may take minutes to come up."""
    port_down_after: float = 15
    """How long an RDMA port must be down, or slower than it was."""
    nic_missing_after: float = 60
    """A firmware reset takes a NIC off the bus for a moment."""
    firmware_recovery: float = 180
    """How long a NIC's driver gets to recover its firmware."""
    flap_window: float = 600
    """A port that goes down three times within this is flapping, until it has stayed up as long."""
    slowdown_window: float = 600
    """A GPU is slowed down when its clock is cut for most of this."""
    confirm_after: float = 90
    """How long a fault of the fabric or of a link to it, a narrow link or heat must last."""
    stall_after: float = 45
    """How long a pod's GPUs must stand still, while a rank waits, before the pod is listed as stalled."""
    server_hung_after: float = 120
    """How long a server's requests must wait with no progress."""
    idle_after: float = 600
    """The same for a pod that has worked, and in which no rank waits or works."""
