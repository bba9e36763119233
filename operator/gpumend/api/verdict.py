"""The health verdict. The Node's GpuHealthy condition and the GpuHealth's Healthy condition both come from here.

The agent calls it with what it knows. The operator also knows the policy, the repairs and the Node. Where that changes
the verdict, the operator writes the GpuHealth's condition itself and sets `observedGeneration` on it, which tells the
agent to leave it alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from gpumend.api.base import Condition
from gpumend.api.health import WITHDRAWN, CheckStatus, DriverStatus, Fault, HealthStatus
from gpumend.api.vocabulary import CheckState, Kind, Severity, Source

HEALTHY = "Healthy"
"""The type of the condition on a GpuHealth."""
NO_FAULT = "NoFault"
PREEXISTING = "PreexistingFault"
ACCEPTED = "FaultAccepted"
CHECK_UNAVAILABLE = "CheckUnavailable"


@dataclass(frozen=True)
class HealthFacts:
    faults: Sequence[Fault] = ()
    """Faults of this boot that no repair has resolved, with the severity that the policy gives them."""
    driver: DriverStatus | None = None
    held_for: Sequence[Fault] | None = None
    """The faults of the repair that holds the node. None if no repair does."""
    resolved: Sequence[Fault] = ()
    """Faults that a repair has resolved, and that their probe still lists."""
    forced: Sequence[tuple[Fault, str]] = ()
    """Those of them that a person forced back into service, each with that person."""
    unknown: tuple[str, str] | None = None
    """The reason and the message, if the agent's report cannot be relied on."""
    checks: Sequence[CheckStatus] = ()
    """The agent's checks. One that cannot run makes the verdict Unknown."""


def worst_first(faults: Iterable[Fault]) -> list[Fault]:
    """Sorts by severity, then by the strength of the remedy. Among equals one with an Xid is first, then the oldest.

    The kernel log and NVML often report one failure in the same moment. Which is faster must not decide its name.
    """
    return sorted(faults, key=lambda f: (-f.severity.rank, -f.remedy.rank, f.xid is None, f.first_seen, f.id))


def worst_fault(faults: Iterable[Fault]) -> Fault | None:
    """The first of `worst_first`, if there is one."""
    return next(iter(worst_first(faults)), None)


def counts_against_node(fault: Fault) -> bool:
    """Whether the fault makes the node unhealthy. Once a person accepts a preexisting one, pass it without the mark."""
    # A stuck workload says nothing about the node until its time is up, and other controllers act on the verdict.
    return fault.severity is not Severity.INFO and fault.kind != Kind.STUCK_UTILIZATION and not fault.preexisting


def faults_of_boot(status: HealthStatus, boot_id: str) -> list[Fault]:
    """The faults that were seen in this boot. One that names no boot belongs to the boot that the status names."""
    return [fault for fault in status.faults if (fault.boot_id or status.boot_id or boot_id) == boot_id]


def health_verdict(facts: HealthFacts) -> Condition:
    """Whether the node is healthy, and why. False outranks Unknown, and Unknown outranks True."""
    serious = filter(counts_against_node, facts.faults)
    if fault := worst_fault(facts.held_for or serious):
        if fault.source == Source.DEVICE_PLUGIN:
            return _condition("False", WITHDRAWN, fault.message)
        return _condition("False", fault.kind, fault.title)
    if facts.held_for is not None:
        return _condition("False", "UnderRepair", "the node is held for a repair")
    if facts.unknown:
        return _condition("Unknown", *facts.unknown)
    if facts.driver and facts.driver.state != "Ready":
        return _condition("Unknown", f"Driver{facts.driver.state}", facts.driver.message or "")
    if check := next((check for check in facts.checks if check.state is CheckState.UNKNOWN), None):
        return _condition("Unknown", CHECK_UNAVAILABLE, f"the {check.name} check cannot run: {check.message}")
    if fault := worst_fault(f for f in facts.faults if f.preexisting and f.severity is not Severity.INFO):
        message = f"{fault.title} was there before its check first ran, and is only reported until it is accepted"
        return _condition("True", PREEXISTING, message)
    if fault := worst_fault(fault for fault, _ in facts.forced if counts_against_node(fault)):
        person = next(person for forced, person in facts.forced if forced is fault) or "a person"
        return _condition("True", ACCEPTED, f"{fault.title} was accepted by {person}, who released it by force")
    if fault := worst_fault(filter(counts_against_node, facts.resolved)):
        message = f"{fault.title} was answered by a repair or a release, and is still listed as {fault.id}"
        return _condition("True", "FaultStillListed", message)
    return _condition("True", NO_FAULT, "no GPU fault")


def agent_verdict(status: HealthStatus) -> Condition:
    """The verdict that follows from a GpuHealth's status alone."""
    faults = faults_of_boot(status, status.boot_id)
    return health_verdict(HealthFacts(faults, status.driver, checks=status.checks or ()))


def is_operators(condition: Condition | None) -> bool:
    """Whether the operator wrote this Healthy condition, so that the agent must leave it alone."""
    return condition is not None and condition.observed_generation is not None


def _condition(status: Literal["True", "False", "Unknown"], reason: str, message: str) -> Condition:
    return Condition(type=HEALTHY, status=status, reason=reason, message=message)
