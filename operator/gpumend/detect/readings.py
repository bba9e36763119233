"""What a Host reports, as plain values."""

from dataclasses import dataclass, field
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class KernelRecord:
    """One kernel-facility record."""

    sequence: int
    uptime: float
    text: str
    """Still escaped as /dev/kmsg gives it, so a newline in a process name cannot start a line."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One GPU at one moment: a line of a telemetry recording. None means that the GPU does not say."""

    t: float
    """Seconds from any start."""
    pci: str
    """The GPU's address."""
    gpu_util: float | None = None
    """Percent. The rules need it."""
    memory_util: float | None = None
    """Memory activity in percent. The rules need it."""
    power_mw: float | None = None
    power_limit_mw: float | None = None
    energy_mj: float | None = None
    sm_clock_mhz: float | None = None
    clock_event_reasons: int | None = None
    """NVML's reasons for the clock, as bits."""
    temperature_c: float | None = None
    memory_used_mib: float | None = None
    processes: int | None = None
    """How many are on the GPU."""
    pcie_tx_kbps: float | None = None
    pcie_rx_kbps: float | None = None
    gpm: dict[str, float] | None = None
    """NVML's GPM metrics since the last sample, in percent. Transfers are in MiB/s."""
    pids: tuple[int, ...] | None = None
    """Compute and graphics processes, as the host numbers them."""
    pod: str | None = None
    """The one pod that uses this GPU, as namespace/name."""
    sm_clock_max_mhz: float | None = None


@dataclass(frozen=True, slots=True)
class GpuReading:
    pci: str
    uuid: str | None = None
    model: str | None = None
    """The product's name."""
    serial: str | None = None
    vbios: str | None = None
    sample: Sample | None = None
    lost: str | None = None
    """The error that NVML gives for a GPU that it cannot reach."""
    recovery_action: int | None = None
    """The values of Xid 154."""
    nvlinks: int | None = None
    """How many are up."""
    fabric_ready: bool | None = None
    """It has joined its NVSwitch fabric."""
    not_resettable_because: str | None = None
    resets_with: tuple[str, ...] = ()
    minor: int | None = None
    """The N of /dev/nvidiaN."""
    architecture: str | None = None
    """Kepler, Maxwell, Pascal, Volta, Turing, Ampere, Ada, Hopper, Blackwell or Rubin. None for any other."""
    persistence_mode: bool | None = None
    mig_enabled: bool = False
    """MIG is on."""
    mig_uuids: tuple[str, ...] = ()
    nvlink_peers: tuple[str, ...] = ()
    """The GPUs at the far end of its active NVLinks."""
    nvswitch: bool = False
    """An active NVLink ends at a switch."""
    virtualization: str | None = None
    """None (the word), Passthrough, VGPU, HostVGPU or HostVSGA."""
    uncorrected_errors: int | None = None
    """ECC errors since the driver was loaded or the GPU was reset."""
    remap_pending: bool | None = None
    """A bad memory row or page is waiting for a reset to take it out of use."""
    remap_failed: bool | None = None
    """A bad memory row could not be taken out of use."""
    fabric_error: str | None = None
    """Why the GPU could not join the NVSwitch fabric."""
    fabric_unsupported: bool = False
    """Registration completed as "not supported": there is no fabric, or the GPU was left out of it."""
    unreadable: str | None = None
    """Why NVML would not open the GPU, where that says nothing against it."""
    fabric_health: int | None = None
    """NVML's health mask, for a GPU that has joined a fabric."""
    pcie_lanes: int | None = None
    """The width of its PCIe link. None unless the GPU is under load."""
    error_counts: dict[str, int] | None = None
    """Totals of PCIe and NVLink errors, by the code that a finding about each gets."""
    temperature_limit_c: float | None = None
    memory_temperature_c: float | None = None
    memory_temperature_limit_c: float | None = None
    busy_pids: tuple[int, ...] | None = None
    """The processes whose kernels run. It is asked only of a GPU that looks stuck and has several processes."""
    worn_out: bool | None = None
    """Its SRAM errors are over NVIDIA's threshold for a replacement, or its memory cannot be repaired."""
    inforom_corrupt: bool = False
    """The checksums of its infoROM are wrong."""
    fabric_unhealthy: bool = False
    """NVML's summary of the fabric's health, which may know of more than the mask."""
    without_nvlink: bool = False
    """The driver counts no NVLink: the card has none, or the driver has taken them all out of use."""
    link_recoveries: tuple[tuple[int, int], ...] = ()
    """Each NVLink's number, and how often it has had to recover."""


@dataclass(frozen=True, slots=True)
class BlockedTask:
    """A thread in uninterruptible sleep inside the driver."""

    tid: int
    name: str
    where: str
    switches: int = 0
    """Its context switches so far. While this stands still, it has not run."""


class ProbeState(StrEnum):
    ANSWERED = "Answered"
    HUNG = "Hung"
    """The driver did not answer within the deadline."""
    CRASHED = "Crashed"
    UNAVAILABLE = "Unavailable"
    """No driver yet, or a library that does not match it. No fault of the GPU."""


@dataclass(frozen=True, slots=True)
class Probe:
    """One look at every GPU."""

    t: float
    """Seconds since boot, like each sample's `t`."""
    state: ProbeState
    gpus: tuple[GpuReading, ...] = ()
    message: str = ""
    hung_on: str | None = None
    """The GPU that was being asked when the driver stopped answering."""
    driver_version: str | None = None
    driver_root: str | None = None
    blocked: tuple[BlockedTask, ...] | None = None
    """None if nobody looked this time."""
    passthrough: tuple[str, ...] = ()
    """GPUs that are bound to vfio-pci for a virtual machine, and so are not the driver's."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Who is on each GPU, by PCI address."""

    pods: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """As namespace/name. A pod that cannot be placed is left out."""
    holders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Names of programs that keep it open and are no workload, without pids so that they rarely change."""
    opened_by: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The other pods that have it open, as namespace/name."""
