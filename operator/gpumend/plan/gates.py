"""Everything that can say "not now". Gates are asked again before every eviction and every order."""

from gpumend.api import keys
from gpumend.api.base import span, timestamp
from gpumend.api.remediation import Wait, Why
from gpumend.api.vocabulary import Mode, Rung
from gpumend.plan import neighbours, windows
from gpumend.plan.budget import Urgency
from gpumend.plan.repair import Repair

TAKES_NODE_DOWN = (Rung.REBOOT_NODE, Rung.EXTERNAL, Rung.REPLACE_NODE)


def node_paused(repair: Repair) -> Wait | None:
    annotations = repair.view.node.annotations if repair.view.node else {}
    if keys.PAUSED not in annotations:
        return None
    return Wait(reason=Why.PAUSED, message=f"the node is paused: {annotations[keys.PAUSED]}")


def standstill(repair: Repair) -> Wait | None:
    """What stops a cordon as well as a step."""
    view = repair.view
    if view.policy is None or repair.mode is Mode.OBSERVE:
        message = "no policy allows a repair any more; the node stays held until `kubectl gpumend release`"
        return Wait(reason=Why.NO_POLICY, message=message, needs_person=True)
    if view.policy.problem:
        message = f"policy {view.policy.name} is invalid: {view.policy.problem}"
        return Wait(reason=Why.INVALID_POLICY, message=message, needs_person=True)
    if paused := node_paused(repair):
        return paused
    if view.pause.reasons:
        return Wait(reason=Why.PAUSED, message="the fleet is paused: " + "; ".join(view.pause.reasons))
    if view.policy.spec.suspend:
        return Wait(reason=Why.PAUSED, message=f"policy {view.policy.name} is suspended")
    if view.node and (work := neighbours.at_work(view.node, external_is_ours=repair.status.external is not None)):
        return Wait(reason=Why.OTHER_CONTROLLER, message=work)
    return None


def approver(repair: Repair, rung: Rung) -> str | None:
    approval = repair.record.spec.approval
    return approval.by if approval and approval.up_to.rank >= rung.rank else None


def approval(repair: Repair, rung: Rung) -> Wait | None:
    last_node = repair.view.room.last_node if repair.policy.escalation.last_node == "Approve" else None
    because = f" because {last_node}" if last_node and rung in TAKES_NODE_DOWN else ""
    # A quarantine is where an approved repair ends when it fails; it is weaker than what was approved.
    covered = approver(repair, rung) or (rung is Rung.QUARANTINE and repair.record.spec.approval)
    if covered or not (because or repair.mode is Mode.APPROVE):
        return None
    message = f"{rung} needs approval{because}: `kubectl gpumend approve {repair.view.name}`"
    return Wait(reason=Why.APPROVAL, message=message, needs_person=True)


def before_step(repair: Repair, rung: Rung) -> Wait | None:
    view = repair.view
    if wait := standstill(repair) or approval(repair, rung):
        return wait
    # The agent hears that an upgrade is over a moment after we do.
    driver = view.health.status.driver if view.health and view.agent_answers else None
    if rung is Rung.RESET_GPU and driver and driver.state == "LetGo":
        return Wait(reason=Why.OTHER_CONTROLLER, message=f"the agent has let go of the driver: {driver.message}")
    if view.node and (until := neighbours.eks_repair_until(view.node, view.now, span(repair.policy.timers.yield_for))):
        return Wait(reason=Why.OTHER_CONTROLLER, message="EKS auto repair may be about to act", until=until)
    if opens := windows.closed_until(repair.policy.maintenance_windows, rung, view.now):
        message = f"{rung} waits for the maintenance window at {timestamp(opens)}"
        return Wait(reason=Why.MAINTENANCE_WINDOW, message=message, until=opens)
    return None


def locked(repair: Repair) -> Wait | None:
    holder = repair.details.lock_holder
    return Wait(reason=Why.OTHER_CONTROLLER, message=f"{holder} is working on the node") if holder else None


def repair_slot(repair: Repair) -> Wait | None:
    node = repair.view.node
    first = repair.status.admitted_at is None
    # A workload's node was cordoned on the promise of a slot, and does not lose it to a later arrival.
    promised = repair.urgency is Urgency.WORKLOAD and repair.held
    urgency = Urgency.CRITICAL if promised else repair.urgency
    return repair.view.room.refuse_repair(urgency, first=first, control_plane=bool(node and node.control_plane))
