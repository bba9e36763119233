"""The table of checks. A check is a reader, a pure rule and a row here."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from gpumend.agent.checks.kernel_log import KernelLogRule, is_new_rule
from gpumend.agent.checks.load_test import LoadTestRule
from gpumend.agent.checks.nvml import NvmlRule
from gpumend.agent.intervals import Intervals
from gpumend.api.health import HealthStatus
from gpumend.api.vocabulary import CheckName
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.early_warnings import ErrorRateRule, PcieWidthRule, TemperatureRule
from gpumend.detect.gpu.fabric import FabricHealthRule, FabricManagerRule
from gpumend.detect.gpu.slowdown import SlowdownRule
from gpumend.detect.rdma.ports import RdmaRule
from gpumend.detect.rdma.readings import RdmaReading
from gpumend.detect.rule import Rule
from gpumend.node.host import HasFabricManager, HasRdma


class Feed(Enum):
    """A reader that the monitor runs once, for every check that names it."""

    KERNEL_LOG = auto()
    """Batches of kernel records, as they arrive."""
    NVML = auto()
    """Each probe of the driver. It has its own deadlines, and stops while the agent has let go of the driver."""
    CARDS = auto()
    """The list of GPUs, after each probe and each load test. Only an order runs that test."""


Reader = Callable[[object, Any], Awaitable[Any]]
"""Takes the host and the check's rule. Returns a reading, or None if this host has no such thing."""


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
    NONE = auto()
    """Its faults are only reported."""


@dataclass(frozen=True)
class Check:
    name: str
    reader: Feed | Reader
    rule: Callable[[Intervals, HealthStatus], Rule[Any]]
    """Makes the rule, from the status that an earlier run of the agent stored."""
    every: int = 1
    """It runs once in this many probe intervals."""
    deadline: float = 60
    """Seconds for its own reader."""
    clearing: Clearing = Clearing.WHEN_GONE
    verification: Verification = Verification.RUN_AGAIN
    boot_grace: Callable[[Intervals], float] = lambda pace: 0
    """Seconds after a boot in which it raises nothing above Info."""
    first_look: Callable[[Intervals], float] = lambda pace: 0
    """What begins within this many seconds of its first reading was there before."""
    may_preexist: Callable[[Finding], bool] = lambda finding: True
    """False for what 0.1.0 could raise, which counts at once."""
    rests_under_load: bool = False
    """It does not run during the load test, which heats the cards on purpose and judges the result itself."""


async def _read_rdma(host: object, rule: RdmaRule) -> RdmaReading | None:
    return await host.rdma([port.pci for port in rule.ports if port.pci]) if isinstance(host, HasRdma) else None


async def _read_fabric_manager(host: object, rule: FabricManagerRule) -> bool | None:
    return await host.fabric_manager_runs(rule.ran_before) if isinstance(host, HasFabricManager) else None


def _rdma_rule(pace: Intervals, stored: HealthStatus) -> RdmaRule:
    return RdmaRule(
        stored.rdma_ports or (),
        down_after=pace.port_down_after,
        missing_after=pace.nic_missing_after,
        flap_window=pace.flap_window,
        trust_counters=not _has_run(stored, CheckName.RDMA),
    )


def _fabric_manager_rule(pace: Intervals, stored: HealthStatus) -> FabricManagerRule:
    return FabricManagerRule(pace.confirm_after, ran_before=_has_run(stored, CheckName.FABRIC_MANAGER))


def _pcie_width_rule(pace: Intervals, stored: HealthStatus) -> PcieWidthRule:
    widest = {gpu.uuid: gpu.pcie_lanes_expected for gpu in stored.gpus if gpu.uuid and gpu.pcie_lanes_expected}
    return PcieWidthRule(widest, pace.confirm_after)


def _has_run(stored: HealthStatus, name: str) -> bool:
    return any(check.name == name and check.has_run for check in stored.checks or ())


CHECKS = (
    Check(
        CheckName.KERNEL_LOG,
        Feed.KERNEL_LOG,
        KernelLogRule,
        clearing=Clearing.BY_REPAIR,
        verification=Verification.CANARY,
        may_preexist=is_new_rule,
    ),
    Check(CheckName.NVML, Feed.NVML, NvmlRule, verification=Verification.CANARY, may_preexist=lambda finding: False),
    Check(CheckName.RDMA, _read_rdma, _rdma_rule, every=2, boot_grace=lambda pace: pace.network_grace),
    Check(
        CheckName.SLOWDOWN,
        Feed.NVML,
        lambda pace, stored: SlowdownRule(pace.slowdown_window),
        first_look=lambda pace: pace.slowdown_window / 10,
        rests_under_load=True,
    ),
    Check(
        CheckName.FABRIC_MANAGER,
        _read_fabric_manager,
        _fabric_manager_rule,
        every=4,
        deadline=30,
        boot_grace=lambda pace: pace.network_grace,
    ),
    Check(
        CheckName.FABRIC_HEALTH,
        Feed.NVML,
        lambda pace, stored: FabricHealthRule(pace.confirm_after),
        boot_grace=lambda pace: pace.network_grace,
    ),
    Check(CheckName.PCIE_WIDTH, Feed.NVML, _pcie_width_rule, every=6, verification=Verification.NONE),
    Check(
        CheckName.ERROR_RATES,
        Feed.NVML,
        lambda pace, stored: ErrorRateRule(),
        every=6,
        verification=Verification.NONE,
        boot_grace=lambda pace: pace.network_grace,
    ),
    Check(
        CheckName.TEMPERATURE,
        Feed.NVML,
        lambda pace, stored: TemperatureRule(pace.confirm_after),
        every=6,
        verification=Verification.NONE,
        rests_under_load=True,
    ),
    Check(CheckName.LOAD_TEST, Feed.CARDS, LoadTestRule, may_preexist=lambda finding: False),
)
