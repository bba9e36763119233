"""Everything that can say "not now". The gates are asked again before every eviction and every order."""

from gpumend.api.base import span, timestamp
from gpumend.api.pause import node_pause
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.plan import other_controllers, windows
from gpumend.plan.budget import Urgency
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope, Start


def node_paused(repair: Repair) -> Wait | None:
    pause = node_pause(repair.snapshot.node.annotations, repair.now) if repair.snapshot.node else None
    if pause is None:
        return None
    return Wait(reason=WaitReason.PAUSED, message=f"the node is paused: {pause.reason[:500]}", until=pause.until)


def blocking_reason(repair: Repair) -> Wait | None:
    """Whatever stops a cordon as well as a step: no usable policy, a pause, or another controller at work."""
    snapshot = repair.snapshot
    if snapshot.policy is None or repair.mode is Mode.OBSERVE:
        message = "no policy allows a repair any more; the node stays held until `kubectl gpumend release`"
        return Wait(reason=WaitReason.NO_POLICY, message=message, needs_person=True)
    if snapshot.policy.problem:
        message = f"policy {snapshot.policy.name} is invalid: {snapshot.policy.problem}"
        return Wait(reason=WaitReason.INVALID_POLICY, message=message, needs_person=True)
    if paused := node_paused(repair):
        return paused
    if snapshot.pause.reasons:
        message = "the fleet is paused: " + "; ".join(snapshot.pause.reasons)[:1000]
        return Wait(reason=WaitReason.PAUSED, message=message, until=snapshot.pause.until)
    if snapshot.policy.spec.suspend:
        return Wait(reason=WaitReason.PAUSED, message=f"policy {snapshot.policy.name} is suspended")
    if snapshot.node and (
        work := other_controllers.at_work(snapshot.node, external_is_ours=repair.status.external is not None)
    ):
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=work)
    return None


def approver(repair: Repair, rung: StepKind) -> str | None:
    """Who approved this step, with the GPUs that it now covers."""
    approval = repair.record.spec.approval
    if approval is None or approval.up_to.rank < rung.rank:
        return None
    if approval.gpus and STEPS[approval.up_to].scope is not Scope.NODE:
        covered = scope.gpus_for(repair, rung)
        if not (covered and set(covered) <= set(approval.gpus)):
            return None
    return approval.by


def ask_for_approval(repair: Repair, summary: str) -> Wait:
    message = f"{summary}: `kubectl gpumend approve {repair.snapshot.name}`"
    return Wait(reason=WaitReason.APPROVAL, message=message, summary=summary, needs_person=True)


def approval(repair: Repair, rung: StepKind) -> Wait | None:
    """The wait for approval, in mode Approve or for a node that the cluster cannot spare."""
    step, given = STEPS[rung], repair.record.spec.approval
    asks_for_last_node = repair.policy.escalation.last_node == "Approve" and step.scope is Scope.NODE
    last_node = repair.snapshot.budget.last_node if asks_for_last_node else None
    if not (last_node or repair.mode is Mode.APPROVE) or approver(repair, rung):
        return None
    # A quarantine is where an approved repair ends when it fails, and evicts no more than the approved step did.
    if step.start is Start.HOLD and given and approver(repair, given.up_to):
        return None
    if last_node:
        return ask_for_approval(repair, f"{rung} needs approval because {last_node}")
    if given and given.up_to.rank >= rung.rank:
        return ask_for_approval(repair, f"{rung} needs approval again, because it now covers more GPUs")
    return ask_for_approval(repair, f"{rung} needs approval")


def _window(repair: Repair, rung: StepKind) -> Wait | None:
    listed = repair.policy.maintenance_windows
    opens = windows.closed_until(listed, rung, repair.now)
    if opens is None:
        return None
    if windows.too_short(listed, rung):
        message = f"{rung} waits for a maintenance window that is never open for as long as a second"
        return Wait(reason=WaitReason.MAINTENANCE_WINDOW, message=message, until=opens, needs_person=True)
    message = f"{rung} waits for the maintenance window at {timestamp(opens)}"
    return Wait(reason=WaitReason.MAINTENANCE_WINDOW, message=message, until=opens)


def before_step(repair: Repair, rung: StepKind) -> Wait | None:
    """Whatever stops this step and its drain, but for budgets and locks."""
    snapshot = repair.snapshot
    if wait := blocking_reason(repair) or approval(repair, rung):
        return wait
    # The agent hears that an upgrade is over a moment after we do.
    driver = snapshot.health.status.driver if snapshot.health and snapshot.agent_answers else None
    if STEPS[rung].needs_driver_free and driver and driver.state == "LetGo":
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=f"the agent has let go of the driver: {driver.message}")
    yield_for = span(repair.policy.timers.yield_for)
    if snapshot.node and (
        until := other_controllers.eks_repair_until(snapshot.node, snapshot.now + snapshot.clock_skew, yield_for)
    ):
        return Wait(
            reason=WaitReason.OTHER_CONTROLLER,
            message="EKS auto repair may be about to act",
            until=until - snapshot.clock_skew,
        )
    return _window(repair, rung)


def locked(repair: Repair) -> Wait | None:
    """The wait for another controller that holds a lock on the node."""
    holder = repair.details.lock_holder
    return Wait(reason=WaitReason.OTHER_CONTROLLER, message=f"{holder} is working on the node") if holder else None


def repair_slot(repair: Repair) -> Wait | None:
    """The wait for room in the repair budgets."""
    node = repair.snapshot.node
    if repair.planned:
        return repair.snapshot.budget.refuse_planned(control_plane=bool(node and node.control_plane))
    restart = repair.urgency is Urgency.WORKLOAD
    # A workload's node was cordoned on the promise of a slot, and does not lose it to a later arrival.
    urgency = Urgency.CRITICAL if restart and repair.held else repair.urgency
    return repair.snapshot.budget.refuse_repair(
        urgency,
        first=repair.status.admitted_at is None,
        control_plane=bool(node and node.control_plane),
        restart=restart,
    )
