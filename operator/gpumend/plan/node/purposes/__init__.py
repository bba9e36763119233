"""What a GpuRemediation is for. All go through the same phases, and differ only in what their purpose says."""

from gpumend.api.maintenance import PlannedStep
from gpumend.plan import remediations
from gpumend.plan.node.faults import RecordedFaults
from gpumend.plan.node.purposes.base import Ending, Purpose
from gpumend.plan.node.purposes.planned import Maintenance, MaintenanceHold, NetworkTest, NewNode, PeriodicTest
from gpumend.plan.node.purposes.repairs import FaultRepair, RequestedRepair

__all__ = ["Ending", "Purpose", "purpose_of"]


def purpose_of(faults: RecordedFaults) -> Purpose:
    """Planned work whose node has been quarantined is a repair like any other."""
    facts = faults.facts
    work = remediations.planned_work(facts.record, facts.status)
    if work is None:
        return RequestedRepair(facts, faults) if facts.requested else FaultRepair(facts, faults)
    if work.step is PlannedStep.HOLD:
        return MaintenanceHold(facts, faults, work)
    if work.step is PlannedStep.NETWORK_TEST:
        return NetworkTest(facts, faults, work)
    return {"Maintenance": Maintenance, "NewNode": NewNode, "Schedule": PeriodicTest}[work.cause](facts, faults, work)
