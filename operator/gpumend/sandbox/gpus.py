"""A simulated GPU: what can be wrong with it, and what cures that."""

from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto

from gpumend.detect.gpu import clock_events
from gpumend.detect.readings import Sample
from gpumend.node.host import CanaryResult

THROTTLED_MHZ = 345
THROTTLED_DEGREES = 92


class Symptom(Enum):
    GSP_TIMEOUT = auto()
    """Xid 119 again and again, and NVML hangs."""
    XID_119 = auto()
    """One Xid 119. NVML still answers, and kernels no longer run."""
    HANG = auto()
    """NVML hangs, and nothing is logged. With a cure above RESET, it still hangs after a reset."""
    SPIN = auto()
    LAG = auto()
    LOST = auto()
    XID = auto()
    """One line with the GPU's `xid`. NVML still answers, and kernels no longer run."""


class Cure(IntEnum):
    EVICTION = auto()
    RESET = auto()
    REBOOT = auto()
    POWER_CYCLE = auto()
    NOTHING = auto()


class Throttle(IntEnum):
    """Why a GPU's clock is cut, as NVML's clock event reasons."""

    HEAT = clock_events.HARDWARE_SLOWDOWN | clock_events.HARDWARE_THERMAL
    POWER_BRAKE = clock_events.HARDWARE_SLOWDOWN | clock_events.POWER_BRAKE


@dataclass
class SimulatedGpu:
    pci: str
    model: str
    uuid: str
    minor: int = 0
    symptom: Symptom | None = None
    cure: Cure = Cure.NOTHING
    since: float = 0.0
    refuses_reset: bool = False
    traps_processes: bool = False
    """Its processes cannot be killed, like those blocked in the driver."""
    not_resettable_because: str | None = None
    canary: CanaryResult | None = None
    """What the canary says while the GPU is well, if not that it passed."""
    nvlinks: int | None = None
    """Links that are up while MIG is off. None for a card without NVLink."""
    link_recoveries: dict[int, int] = field(default_factory=dict)
    """By link."""
    fabric_ready: bool | None = None
    fabric_unsupported: bool = False
    """Fabric registration completed as "not supported"."""
    mig_enabled: bool = False
    mig_layout: bool = False
    """Its MIG instances exist. A reset or a reboot loses them, and leaves MIG on."""
    mig_hides_nvlinks: bool = False
    """Under MIG, NVML calls its links not supported, and not down."""
    vfio: bool = False
    """Bound to vfio-pci, so that the driver does not list it."""
    fabric_health: int | None = None
    """NVML's health mask for the fabric."""
    throttle: Throttle | None = None
    """No reset or reboot ends it."""
    worn_out: bool = False
    """Its memory has more errors than it can repair. It still computes, and no reset or reboot ends that."""
    xid: int = 0
    """The code that Symptom.XID logs."""
    xid_text: str = "simulated"

    def throttled(self, sample: Sample) -> Sample:
        """The sample as the throttle changes it. An idle card cools down, and shows nothing."""
        if self.throttle is None or (self.throttle is Throttle.HEAT and not sample.gpu_util):
            return sample
        degrees = THROTTLED_DEGREES if self.throttle is Throttle.HEAT else sample.temperature_c
        return replace(sample, clock_event_reasons=self.throttle, sm_clock_mhz=THROTTLED_MHZ, temperature_c=degrees)
