"""How planned work ends unfinished."""

from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import Outcome
from gpumend.api.vocabulary import Phase
from gpumend.plan.budget import Urgency
from gpumend.plan.node import gates
from gpumend.plan.node.drain import pods
from gpumend.plan.node.planned.reasons import Ending
from gpumend.plan.node.repair import Repair


def as_failed(repair: Repair) -> Repair:
    """Marks the turn as one that counts towards stopping the work."""
    return repair.replace(failed_at=repair.status.failed_at or repair.now)


def give_up(repair: Repair, ending: Ending) -> Repair:
    """Ends the work unfinished. A faulty node passes to its repair still cordoned, so the cordon budget must allow."""
    reason, message = ending
    if reason is PlannedEnd.SUPERSEDED and repair.held and repair.new_faults:
        if no_room := repair.snapshot.budget.refuse_cordon(Urgency.CRITICAL):
            return back_to_waiting(repair).waits(no_room.replace(message=f"{message}; {no_room.message}"))
    elif repair.held and (paused := gates.node_paused(repair)):
        return back_to_waiting(repair).waits(paused)
    if any(pod.state == "Evicting" for pod in repair.status.evicted_pods):
        repair = pods.account(repair)
    handled = repair.release.id if repair.release else repair.status.handled_release
    return repair.end(Phase.CANCELLED, reason, message, handled_release=handled)


def back_to_waiting(repair: Repair) -> Repair:
    return repair.enter(Phase.WAITING, checks=None, drain=None)


def _step_ran(repair: Repair) -> bool:
    return any(step.outcome is not Outcome.NOT_RUN for step in repair.status.steps)


def touched(repair: Repair) -> bool:
    """Whether a step or a person may have changed the node, so that only the checks can give it back."""
    return _step_ran(repair) or bool(repair.status.in_maintenance_since or repair.status.failed_at)
