"""Puts a node's next step to the gates."""

from collections.abc import Sequence

from gpumend.api.base import span
from gpumend.api.pause import node_pause
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import StepKind
from gpumend.plan import gates, other_controllers
from gpumend.plan.gates import AffectedNode, Gate, Proposal
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope, Start


def approver(repair: Repair, step: StepKind) -> str | None:
    """Who approved this step, with the GPUs that it now covers."""
    approval = repair.record.spec.approval
    if approval is None or approval.up_to.rank < step.rank:
        return None
    if approval.gpus and STEPS[approval.up_to].scope is not Scope.NODE:
        covered = scope.gpus_for(repair, step)
        if not (covered and set(covered) <= set(approval.gpus)):
            return None
    return approval.by


def _unapproved(repair: Repair, step: StepKind | None) -> str | None:
    """Approval is needed in mode Approve, and to take down a node that the cluster cannot spare."""
    given = repair.record.spec.approval
    if step is None:
        return "needs approval" if repair.purpose.needs_approval and given is None else None
    asks_for_last_node = repair.policy.escalation.last_node == "Approve" and STEPS[step].scope is Scope.NODE
    last_node = repair.snapshot.budget.last_node if asks_for_last_node else None
    if not (last_node or repair.purpose.needs_approval) or approver(repair, step):
        return None
    # A quarantine is where an approved repair ends when it fails, and evicts no more than the approved step did.
    if STEPS[step].start is Start.HOLD and given and approver(repair, given.up_to):
        return None
    if last_node:
        return f"needs approval because {last_node}"
    grown = given and given.up_to.rank >= step.rank
    return "needs approval again, because it now covers more GPUs" if grown else "needs approval"


def _other_controller(repair: Repair, step: StepKind | None) -> Wait | None:
    snapshot, node = repair.snapshot, repair.snapshot.node
    if node is None:
        return None
    if work := other_controllers.at_work(node, external_is_ours=repair.status.external is not None):
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=work)
    if step is None:
        return None
    # The agent hears that an upgrade is over a moment after we do.
    driver = snapshot.health.status.driver if snapshot.health and snapshot.agent_answers else None
    if STEPS[step].needs_driver_free and driver and driver.state == "LetGo":
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=f"the agent has let go of the driver: {driver.message}")
    if repair.status.drain and repair.status.drain.monitors_paused_at:
        return None  # EKS's agent takes a DCGM that was stopped for a fault.
    skew, patience = snapshot.clock_skew, span(repair.policy.timers.yield_for)
    if until := other_controllers.eks_repair_until(node, snapshot.now + skew, patience):
        message = "EKS auto repair may be about to act"
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=message, until=until - skew)
    return None


def proposal(repair: Repair, step: StepKind | None = None) -> Proposal:
    """A step on this node. With none: its cordon, or work that takes no step, such as a test."""
    snapshot, purpose = repair.snapshot, repair.purpose
    pause = node_pause(snapshot.node.annotations, repair.now) if snapshot.node else None
    return Proposal(
        now=repair.now,
        action=step or purpose.action,
        subject=snapshot.name,
        nodes=[AffectedNode(snapshot.name, snapshot.policy, pause)],
        fleet_pause=snapshot.pause,
        mode=purpose.mode,
        holds_node=True,
        step=step,
        other_controller=_other_controller(repair, step),
        brake=purpose.brake,
        unapproved=_unapproved(repair, step),
    )


def before_step(repair: Repair, step: StepKind | None, among: Sequence[Gate] = gates.GATES) -> Wait | None:
    """Whatever stops this step and its drain, but for budgets and locks."""
    return gates.first_closed(proposal(repair, step), among)


def blocking_reason(repair: Repair) -> Wait | None:
    """Whatever stops a cordon as well as a step: no usable policy, a pause, or another controller at work."""
    return before_step(repair, None, gates.STOPS)


def node_paused(repair: Repair) -> Wait | None:
    """The one gate that also stops a node's return."""
    return gates.node_paused(proposal(repair))


def locked(repair: Repair) -> Wait | None:
    """The wait for another controller that holds a lock on the node."""
    holder = repair.details.lock_holder
    return Wait(reason=WaitReason.OTHER_CONTROLLER, message=f"{holder} is working on the node") if holder else None
