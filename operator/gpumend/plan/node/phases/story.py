"""The life of a GpuRemediation. Its purpose says which steps it may take, and what calls it off."""

from gpumend.plan.node import extent
from gpumend.plan.node.phases.draining import draining
from gpumend.plan.node.phases.endings import make_way
from gpumend.plan.node.phases.pending import pending
from gpumend.plan.node.phases.quarantined import quarantined
from gpumend.plan.node.phases.recovery import recovering
from gpumend.plan.node.phases.repairing import repairing
from gpumend.plan.node.phases.verifying import verifying
from gpumend.plan.node.phases.waiting import in_maintenance, waiting, with_new_faults
from gpumend.plan.node.repair import Repair, RepairState


def move(repair: Repair) -> Repair:
    """Takes a repair one move further. Read from the top, this is its story."""
    repair = extent.for_other_faults(with_new_faults(repair))
    match repair.state:
        case RepairState.PENDING:
            # A fault was reported, or work was asked for. If it is real, due and within budget, the node is cordoned.
            # Where the policy and the cluster allow it, only the faulty card is tainted.
            return pending(repair)
        case RepairState.WAITING:
            # The weakest step that can work is chosen. It waits at the gates, for jobs to finish, and for a slot.
            # In each state in which nothing is under way, whatever has a better claim takes the node first.
            return make_way(repair) or extent.queued(repair) or waiting(repair)
        case RepairState.RECOVERING:
            # The step is to wait. When the faults have stayed away, the checks begin.
            return make_way(repair) or extent.queued(repair) or recovering(repair)
        case RepairState.DRAINING:
            # The pods in the step's scope are evicted. When the last one is gone, the step starts.
            return draining(repair)
        case RepairState.IN_MAINTENANCE:
            # A Hold has emptied the node, which now belongs to a person.
            return make_way(repair) or in_maintenance(repair)
        case RepairState.REPAIRING:
            # The agent, or a remediator, carries the step out.
            return repairing(repair)
        case RepairState.VERIFYING:
            # The checks run, which for a test are the work itself. If they pass, the node is given back.
            # If they fail, a repair waits for its next step, and planned work ends in quarantine.
            return verifying(repair)
        case RepairState.QUARANTINED:
            # No step is left. The node, or the card alone, stays out until a person releases it, and is then checked.
            return make_way(repair) or quarantined(repair)
        case RepairState.CLOSED:
            return repair
