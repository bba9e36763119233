"""The words that resources, detectors and commands share. Standard library only, so it is cheap to import."""

import re
from enum import StrEnum
from functools import cached_property


class Kind(StrEnum):
    GSP_TIMEOUT = "GspTimeout"
    HUNG = "Hung"
    STUCK_UTILIZATION = "StuckUtilization"
    STALLED_UTILIZATION = "StalledUtilization"
    LOST = "Lost"
    INIT_FAILED = "InitFailed"
    RESET_REQUIRED = "ResetRequired"
    MEMORY_ERROR = "MemoryError"
    LINK_ERROR = "LinkError"
    SLOWDOWN = "Slowdown"
    APPLICATION_ERROR = "ApplicationError"
    OTHER = "Other"


class Component(StrEnum):
    """The part of a machine that a fault is in."""

    GPU = "GPU"
    NIC = "NIC"
    NVSWITCH = "NVSwitch"
    HOST = "Host"


class Feature(StrEnum):
    """What an agent can do. It lists these in `status.agent.features`."""

    SHARED_VERDICT = "SharedVerdict"
    """It leaves a Healthy condition alone that the operator wrote."""
    ACTIVITY = "Activity"
    """It answers `spec.queries`."""
    VERIFY_BY_CHECK = "VerifyByCheck"
    """A Verify order confirms each fault by the check that raised it, and honours `checks` and `vouched`."""
    LOAD_TEST = "LoadTest"
    """A Verify order honours `load`."""
    STALLS = "Stalls"
    """It lists `status.stalls`, and sends stacks when a query asks for them."""
    SERVERS = "Servers"
    """It has found the container runtime, which says where servers listen."""


class CheckName(StrEnum):
    """The agent's checks. `status.checks` and a fault's `check` hold these, or a name from a newer release."""

    KERNEL_LOG = "kernel-log"
    """Xids, SXids, PCIe and host memory errors, NIC firmware, and crashes or lock-ups in a driver."""
    NVML = "nvml"
    """A driver that hangs, a lost GPU, memory repair, NVLinks that are down, and a GPU that is stuck or lags."""
    RDMA = "rdma"
    """An InfiniBand or RoCE port that is down, flapping, slower than it was, or missing. Of EFA, only the last."""
    SLOWDOWN = "slowdown"
    """A GPU whose clock is cut for heat or by the power brake."""
    FABRIC_MANAGER = "fabric-manager"
    """A Fabric Manager that ran and has stopped. A process of that name in an unprivileged pod does not count."""
    FABRIC_HEALTH = "fabric-health"
    """An NVLink fabric with degraded bandwidth, unhealthy routes, a recovery or a wrong configuration."""
    SWITCH_LINKS = "switch-links"
    """NVLinks to a switch that are down on every GPU of the node, as when a rack's switch tray fails."""
    PCIE_WIDTH = "pcie-width"
    """A GPU under load that has fewer PCIe lanes than it once had."""
    ERROR_RATES = "error-rates"
    """PCIe and NVLink error counters that rise fast."""
    TEMPERATURE = "temperature"
    """A GPU or its memory above the card's own highest operating temperature."""
    LOAD_TEST = "load-test"
    """Wrong results or low speed under load. It runs only when it is asked for."""


class CheckState(StrEnum):
    """Whether a check runs. What it finds is in the faults."""

    OK = "OK"
    """It runs."""
    UNKNOWN = "Unknown"
    """It cannot run, or its devices are still starting. It raises and cures nothing, and health is Unknown."""
    OFF = "Off"
    """It is switched off in the chart's `agent.checks`, and its faults are dropped."""
    NOT_APPLICABLE = "NotApplicable"
    """The node has no such hardware."""


class Code(StrEnum):
    """The codes of the faults that can hold a node, and that are no line of the kernel's."""

    PORT_DOWN = "port-down"
    PORT_FLAPPING = "port-flapping"
    PORT_SLOW = "port-slow"
    NIC_MISSING = "nic-missing"
    HARDWARE_SLOWDOWN = "hardware-slowdown"
    THERMAL_SLOWDOWN = "thermal-slowdown"
    POWER_BRAKE = "power-brake"
    FABRIC_MANAGER_GONE = "fabric-manager-gone"
    FABRIC_UNHEALTHY = "fabric-unhealthy"
    WRONG_RESULT = "wrong-result"
    SLOW_UNDER_LOAD = "slow-under-load"
    REJECTS_PODS = "rejects-pods"
    SWITCH_LINKS_DOWN = "switch-links-down"
    NETWORK_TEST = "network-test"


class Ranked(StrEnum):
    """Members are declared weakest first. Compare by `rank`: `<` would compare the spelling."""

    @cached_property
    def rank(self) -> int:
        return list(type(self)).index(self)


class Severity(Ranked):
    INFO = "Info"
    DEGRADED = "Degraded"
    CRITICAL = "Critical"


class Remedy(Ranked):
    NONE = "None"
    WAIT_FOR_RECOVERY = "WaitForRecovery"
    RESTART_WORKLOAD = "RestartWorkload"
    RESET_GPU = "ResetGPU"
    REBOOT_NODE = "RebootNode"
    QUARANTINE = "Quarantine"


class StepKind(Ranked):
    WAIT_FOR_RECOVERY = "WaitForRecovery"
    RESTART_WORKLOAD = "RestartWorkload"
    RESET_GPU = "ResetGPU"
    REBOOT_NODE = "RebootNode"
    EXTERNAL = "External"
    REPLACE_NODE = "ReplaceNode"
    QUARANTINE = "Quarantine"


class PlannedStep(StrEnum):
    REBOOT_NODE = "RebootNode"
    RESET_GPU = "ResetGPU"
    TEST = "Test"
    NETWORK_TEST = "NetworkTest"
    HOLD = "Hold"


class Mode(Ranked):
    OBSERVE = "Observe"
    APPROVE = "Approve"
    ENFORCE = "Enforce"


class OrderAction(StrEnum):
    RESET_GPU = "ResetGPU"
    REBOOT_NODE = "RebootNode"
    VERIFY = "Verify"


class OrderState(StrEnum):
    STARTED = "Started"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"


class OrderReason(StrEnum):
    """Why an order was Inconclusive."""

    WORKLOAD_PRESENT = "WorkloadPresent"
    INTERRUPTED = "Interrupted"
    NOT_BEGUN = "NotBegun"
    DRIVER_UNAVAILABLE = "DriverUnavailable"
    CANARY = "Canary"
    CHECK_UNAVAILABLE = "CheckUnavailable"
    """A check that has to confirm the cure cannot tell yet."""
    LOAD_TEST = "LoadTest"
    """The load test came to no verdict. Another try may."""
    LOAD_TEST_UNSUPPORTED = "LoadTestUnsupported"
    """The other checks passed, but the load test cannot run on this node as it is set up, as with MIG."""


class Phase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"
    DRAINING = "Draining"
    REPAIRING = "Repairing"
    VERIFYING = "Verifying"
    SUCCEEDED = "Succeeded"
    QUARANTINED = "Quarantined"
    CANCELLED = "Cancelled"
    OBSERVED = "Observed"

    @property
    def closed(self) -> bool:
        """A quarantine is not closed: it holds its node until a person releases it."""
        return self in (Phase.SUCCEEDED, Phase.CANCELLED, Phase.OBSERVED)


class Source(StrEnum):
    """Who raised a fault. Any other value, or none, is someone else's probe."""

    KERNEL_LOG = "KernelLog"
    PROBE = "Probe"
    DRILL = "Drill"
    DEVICE_PLUGIN = "DevicePlugin"
    """The operator, for a GPU that the device plugin has withdrawn. Such a fault is in no GpuHealth."""
    NODE_SIGNAL = "NodeSignal"
    """The operator, for one of the policy's `nodeSignals`."""
    EXPECT = "Expect"
    """The operator, for a node that has less than the policy's `expect`."""
    KUBELET = "Kubelet"
    """The operator, for a node whose kubelet rejects GPU pods."""
    NETWORK_TEST = "NetworkTest"
    """The operator, for a node that a network test has convicted."""


AGENT_SOURCES = (Source.KERNEL_LOG, Source.PROBE)
NODE_SOURCES = (Source.NODE_SIGNAL, Source.EXPECT, Source.KUBELET, Source.NETWORK_TEST)
"""Their faults are worked out by the operator from what the cluster shows, and hold the node until they have gone."""


class GpuState(StrEnum):
    OK = "OK"
    FAULTY = "Faulty"
    MISSING = "Missing"
    UNKNOWN = "Unknown"


_MOST_DIGITS = {"ms": 12, "s": 9, "m": 7, "h": 5, "d": 4}
_PART = "|".join(rf"[0-9]{{1,{digits}}}(\.[0-9]{{1,3}})?{unit}" for unit, digits in _MOST_DIGITS.items())
DURATION_PATTERN = f"^({_PART}){{1,4}}$"
"""Ten years fit in every unit. Nothing longer than 127 years fits, so adding a duration to a time cannot overflow."""
_UNIT_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}


def parse_duration(text: str) -> float:
    """Seconds in a duration such as `90s`, `1h30m` or `7d`."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 1h30m or 7d, up to ten years")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(r"([0-9.]+)(ms|[smhd])", text))


def format_duration(seconds: float) -> str:
    """The two largest units, as kubectl shows an age."""
    rest = max(0, round(seconds))
    for large, small in (("d", "h"), ("h", "m"), ("m", "s")):
        count, left = divmod(rest, int(_UNIT_SECONDS[large]))
        if count:
            minor = left // int(_UNIT_SECONDS[small])
            return f"{count}{large}{minor}{small}" if minor else f"{count}{large}"
    return f"{rest}s"


PCI_PATTERN = r"^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}$"


def short_pci(address: str) -> str:
    """`0000:3b:00`, from any way that the driver, NVML or sysfs writes a PCI address."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.[0-7])?", address.strip().lower())
    if not found:
        raise ValueError(f"{address!r} is not a PCI address such as 0000:3b:00")
    return f"{int(found[1] or '0', 16):04x}:{found[2]}:{found[3]}"
