"""One example of each whole-node fault that gpumend raises, to try a policy's rules on."""

from datetime import UTC, datetime
from typing import NamedTuple

from gpumend.api.health import Fault
from gpumend.api.policy import PolicySpec
from gpumend.api.vocabulary import Component, Kind, Remedy, Severity, Source
from gpumend.plan import signals

# Each row has the codes of the faults above Info, and then those of the Info ones. A test holds it to the detectors.
_FAULTS = {
    (Component.NIC, Source.PROBE, Kind.LINK_ERROR): (
        "port-down port-flapping port-slow",
        "port-initializing port-errors",
    ),
    (Component.NIC, Source.PROBE, Kind.LOST): ("nic-missing", ""),
    (Component.NIC, Source.KERNEL_LOG, Kind.HUNG): (
        "nic-firmware nic-soft-lockup nic-hard-lockup nic-rcu-stall",
        "nic-firmware nic-hung-task",
    ),
    (Component.NIC, Source.KERNEL_LOG, Kind.OTHER): ("nic-oops nic-panic", ""),
    (Component.NVSWITCH, Source.PROBE, Kind.LINK_ERROR): ("fabric-manager-gone fabric-unhealthy", ""),
    (Component.HOST, Source.KERNEL_LOG, Kind.MEMORY_ERROR): ("host-uncorrected", "host-corrected"),
    (Component.GPU, Source.KERNEL_LOG, Kind.LOST): ("pcie inaccessible removed status", ""),
    (Component.GPU, Source.KERNEL_LOG, Kind.HUNG): ("hard-lockup rcu-stall", "display"),
    (Component.GPU, Source.KERNEL_LOG, Kind.INIT_FAILED): ("bar", "probe other-driver"),
    (Component.GPU, Source.KERNEL_LOG, Kind.LINK_ERROR): ("", "pcie-corrected pcie-uncorrected"),
    (Component.GPU, Source.KERNEL_LOG, Kind.OTHER): ("oops panic", "iommu"),
    (Component.GPU, Source.PROBE, Kind.SLOWDOWN): (
        "thermal-slowdown hardware-slowdown power-brake slow-under-load",
        "",
    ),
    (Component.GPU, Source.PROBE, Kind.OTHER): ("wrong-result", "unconfirmed-wrong-result hot memory-hot"),
    (Component.GPU, Source.PROBE, Kind.LINK_ERROR): (
        "",
        "pcie-narrow pcie-replays nvlink-crc-errors nvlink-replays nvlink-recoveries nvlink-failed-recoveries",
    ),
}
_ANY_TIME = datetime.fromtimestamp(0, UTC)


class Example(NamedTuple):
    """What a warning says of a fault."""

    code: str
    component: str
    severity: Severity
    source: str


def examples(spec: PolicySpec) -> dict[Example, Fault]:
    """The agent's faults and those of the policy's node signals. Only the fields that a rule matches are true."""
    blank = Fault(id="example", kind=Kind.OTHER, severity=Severity.INFO, remedy=Remedy.NONE, first_seen=_ANY_TIME)
    of_agent = [
        blank.replace(component=component, source=source, kind=kind, code=code, severity=severity)
        for (component, source, kind), codes in _FAULTS.items()
        for severity, names in zip((Severity.DEGRADED, Severity.INFO), codes, strict=True)
        for code in names.split()
    ]
    faults = of_agent + [signals.as_fault(signal, _ANY_TIME) for signal in spec.node_signals or ()]
    return {
        Example(str(fault.code), str(fault.component), fault.severity, str(fault.source)): fault for fault in faults
    }
