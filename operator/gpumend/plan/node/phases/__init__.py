"""The life of a repair, one file to a phase."""

from gpumend.api.vocabulary import Phase
from gpumend.plan.node.phases.draining import draining
from gpumend.plan.node.phases.pending import pending
from gpumend.plan.node.phases.quarantined import quarantined
from gpumend.plan.node.phases.repairing import repairing
from gpumend.plan.node.phases.verifying import verifying
from gpumend.plan.node.phases.waiting import waiting
from gpumend.plan.node.repair import Repair


def step(repair: Repair) -> Repair:
    """Takes a repair one move further. Read from the top, this is the story of a repair."""
    match repair.status.phase:
        case Phase.PENDING:
            # A fault was reported. If it is real, it is due and the budget has room, the node is cordoned.
            return pending(repair)
        case Phase.WAITING:
            # The weakest step that can work is chosen. It waits for approval, its window and a repair slot.
            # If that step is WaitForRecovery, the repair stays here until the fault has gone: see `recovery`.
            return waiting(repair)
        case Phase.DRAINING:
            # The pods in the step's scope are evicted. When the last one is gone, the step starts.
            return draining(repair)
        case Phase.REPAIRING:
            # The agent, or a remediator, carries the step out. If that fails, the repair waits for the next step.
            return repairing(repair)
        case Phase.VERIFYING:
            # The checks run. If they pass, the node is uncordoned. If they fail, the repair waits for the next step.
            return verifying(repair)
        case Phase.QUARANTINED:
            # No step is left. The node stays cordoned until a person releases it, and then it is checked again.
            return quarantined(repair)
        case Phase.SUCCEEDED | Phase.CANCELLED | Phase.OBSERVED:
            return repair
