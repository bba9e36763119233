"""The table of checks. A check is a reader, a pure rule and a row here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from gpumend.agent.checks import readers
from gpumend.agent.checks.kernel_log import KernelLogRule, is_whole_node
from gpumend.agent.checks.load_test import LoadTestRule
from gpumend.agent.checks.nvml import NvmlRule
from gpumend.agent.intervals import Intervals
from gpumend.api.health import HealthStatus
from gpumend.api.vocabulary import CheckName
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.early_warnings import (
    GPU_HOT,
    MEMORY_HOT,
    PCIE_NARROW,
    RISING_ERRORS,
    ErrorRateRule,
    PcieWidthRule,
    TemperatureRule,
)
from gpumend.detect.gpu.fabric import FABRIC_MANAGER_GONE, FABRIC_UNHEALTHY, FabricHealthRule, FabricManagerRule
from gpumend.detect.gpu.links import SWITCH_LINKS_DOWN, UNSTABLE_LINK, SwitchLinksRule
from gpumend.detect.gpu.load_verdict import LOAD_FAULTS
from gpumend.detect.gpu.slowdown import SLOWDOWN_FAULTS, SlowdownRule
from gpumend.detect.rdma.ports import PORT_FAULTS, RdmaRule
from gpumend.detect.rule import CheckRule


class Feed(Enum):
    """A reader that the monitor runs once, for every check that names it."""

    KERNEL_LOG = auto()
    """Batches of kernel records, as they arrive."""
    DRIVER = auto()
    """Each probe of the driver, answered or not. It feeds a check that is off too, since that one lists the GPUs."""
    NVML = auto()
    """Each probe that the driver answered. There is none while the agent has let go of the driver."""
    LOAD_TEST = auto()
    """Whether the host has a load test, after each probe and each such test. Only an order runs one."""


class Clearing(Enum):
    """How a check's faults end."""

    WHEN_GONE = auto()
    """When its rule no longer finds them, or with the boot."""
    BY_REPAIR = auto()
    """With a reset, a reboot or a release. The finding is an event, which no later reading takes back."""


class Verification(Enum):
    """What a Verify order does for a fault of this check."""

    CANARY = auto()
    """The driver must answer, find nothing wrong, and run the canary. Every Verify order does this much."""
    RUN_AGAIN = auto()
    """The check itself must also run, and find nothing."""
    AFTER_LOAD = auto()
    """The same, but after the order's load test, which may end its faults."""
    NONE = auto()
    """Its faults are only reported."""


@dataclass(frozen=True)
class Check:
    name: str
    reader: Feed | readers.Reader
    rule: Callable[[Intervals, HealthStatus], CheckRule[Any]]
    """Makes the rule, from the status that an earlier run of the agent stored."""
    faults: Collection[Finding]
    """One finding of each code that it raises, for the reference. The kernel log and NVML have their own sections."""
    every: int = 1
    """It runs once in this many probe intervals."""
    deadline: float = 60
    """Seconds for its own reader."""
    clearing: Clearing = Clearing.WHEN_GONE
    verification: Verification = Verification.RUN_AGAIN
    boot_grace: Callable[[Intervals], float] = lambda intervals: 0
    """Seconds after a boot in which it raises nothing above Info."""
    needs_network_driver: bool = False
    """That grace lasts while another controller works on the NICs' driver, and begins again afterwards."""
    preexisting_within: Callable[[Intervals], float] = lambda intervals: 0
    """What begins within this many seconds of its first reading was there before."""
    may_preexist: Callable[[Finding], bool] = lambda finding: True
    """False for a fault that counts at once, even if it was there before the check first ran."""
    skipped_under_load: bool = False
    """It does not run during the load test, which heats the cards on purpose and judges the result itself."""


def _rdma_rule(intervals: Intervals, stored: HealthStatus) -> RdmaRule:
    return RdmaRule(
        stored.rdma_ports or (),
        stored.rdma_port_count,
        down_after=intervals.port_down_after,
        missing_after=intervals.nic_missing_after,
        flap_window=intervals.flap_window,
        driver_grace=intervals.network_grace,
        trust_counters=not _has_run(stored, CheckName.RDMA),
    )


def _fabric_manager_rule(intervals: Intervals, stored: HealthStatus) -> FabricManagerRule:
    return FabricManagerRule(intervals.confirm_after, ran_before=_has_run(stored, CheckName.FABRIC_MANAGER))


def _pcie_width_rule(intervals: Intervals, stored: HealthStatus) -> PcieWidthRule:
    widest = {gpu.uuid: gpu.pcie_lanes_expected for gpu in stored.gpus if gpu.uuid and gpu.pcie_lanes_expected}
    return PcieWidthRule(widest, intervals.confirm_after)


def _has_run(stored: HealthStatus, name: str) -> bool:
    return any(check.name == name and check.has_run for check in stored.checks or ())


def _network_grace(intervals: Intervals) -> float:
    return intervals.network_grace


# Rules add to the inventory in this order.
CHECKS = (
    Check(
        CheckName.KERNEL_LOG,
        Feed.KERNEL_LOG,
        lambda intervals, stored: KernelLogRule(intervals.firmware_recovery),
        faults=(),
        clearing=Clearing.BY_REPAIR,
        verification=Verification.CANARY,
        may_preexist=is_whole_node,
    ),
    Check(
        CheckName.NVML,
        Feed.DRIVER,
        NvmlRule,
        faults=(),
        verification=Verification.CANARY,
        may_preexist=lambda finding: False,
    ),
    Check(
        CheckName.RDMA,
        readers.rdma,
        _rdma_rule,
        PORT_FAULTS,
        every=2,
        boot_grace=_network_grace,
        needs_network_driver=True,
    ),
    Check(
        CheckName.SLOWDOWN,
        Feed.NVML,
        lambda intervals, stored: SlowdownRule(intervals.slowdown_window),
        SLOWDOWN_FAULTS,
        verification=Verification.AFTER_LOAD,
        preexisting_within=lambda intervals: intervals.slowdown_window / 10,
        skipped_under_load=True,
    ),
    Check(
        CheckName.FABRIC_MANAGER,
        readers.fabric_manager,
        _fabric_manager_rule,
        [FABRIC_MANAGER_GONE],
        every=4,
        deadline=30,
        boot_grace=_network_grace,
    ),
    Check(
        CheckName.FABRIC_HEALTH,
        Feed.NVML,
        lambda intervals, stored: FabricHealthRule(intervals.confirm_after),
        [FABRIC_UNHEALTHY],
        boot_grace=_network_grace,
    ),
    Check(
        CheckName.SWITCH_LINKS,
        Feed.NVML,
        lambda intervals, stored: SwitchLinksRule(intervals.confirm_after),
        [SWITCH_LINKS_DOWN],
        boot_grace=_network_grace,
        may_preexist=lambda finding: False,
    ),
    Check(CheckName.PCIE_WIDTH, Feed.NVML, _pcie_width_rule, [PCIE_NARROW], every=6, verification=Verification.NONE),
    Check(
        CheckName.ERROR_RATES,
        Feed.NVML,
        lambda intervals, stored: ErrorRateRule(),
        [*RISING_ERRORS.values(), UNSTABLE_LINK],
        every=6,
        verification=Verification.NONE,
        boot_grace=_network_grace,
    ),
    Check(
        CheckName.TEMPERATURE,
        Feed.NVML,
        lambda intervals, stored: TemperatureRule(intervals.confirm_after),
        [GPU_HOT, MEMORY_HOT],
        every=6,
        verification=Verification.NONE,
        skipped_under_load=True,
    ),
    Check(
        CheckName.LOAD_TEST,
        Feed.LOAD_TEST,
        lambda intervals, stored: LoadTestRule(stored),
        LOAD_FAULTS,
        verification=Verification.AFTER_LOAD,
        may_preexist=lambda finding: False,
    ),
)
