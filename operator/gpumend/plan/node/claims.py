"""What a node uses of its policy's budget."""

from dataclasses import replace

from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import OrderAction, Phase
from gpumend.plan import queries
from gpumend.plan.budget import BudgetClaim, Urgency
from gpumend.plan.node import gates
from gpumend.plan.node.output import cordon
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.steps import STEPS, Start
from gpumend.plan.transitions import HOLDING

_CHECKS_STAND_STILL = (WaitReason.PAUSED, WaitReason.OTHER_CONTROLLER)


def _claim_of_planned(repair: Repair) -> BudgetClaim:
    """Planned work takes a repair slot for its drain and its step, and nothing of the cordon budget."""
    snapshot, status = repair.snapshot, repair.status
    reason = status.waiting.reason if status.waiting else None
    stalled = status.phase is Phase.VERIFYING and reason in _CHECKS_STAND_STILL
    # An idle node is cordoned only when a slot is free, and keeps that slot on its way to Draining.
    reserved = repair.record.status.phase is Phase.PENDING and status.phase is Phase.WAITING and reason is None
    reserved = reserved and repair.planned_rung is not None and gates.repair_slot(repair) is None
    return BudgetClaim(
        policy=snapshot.policy.name if snapshot.policy else status.policy or "",
        held=cordon.passes_hold_on(repair),
        repairing=reserved or status.phase is Phase.DRAINING or (repair.running is not None and not stalled),
        control_plane=bool(snapshot.node and snapshot.node.control_plane),
        wants_cordon=reason == WaitReason.CORDON_BUDGET,
        wants_repair=reason == WaitReason.REPAIR_BUDGET,
        urgency=Urgency.PLANNED if reason == WaitReason.REPAIR_BUDGET else Urgency.CRITICAL,
    )


def claim_of(repair: Repair) -> BudgetClaim:
    """What the node uses, or waits for, with this status."""
    if repair.planned:
        return _claim_of_planned(repair)
    snapshot, status = repair.snapshot, repair.status
    reason = status.waiting.reason if status.waiting else None
    held = snapshot.node is not None and status.phase in HOLDING
    # A workload's node is cordoned only when a slot is free, and keeps that slot on its way to Draining.
    reserved = status.phase is Phase.WAITING and reason is None and repair.urgency is Urgency.WORKLOAD
    stalled = status.phase is Phase.VERIFYING and reason in _CHECKS_STAND_STILL
    queued = reason in (WaitReason.CORDON_BUDGET, WaitReason.REPAIR_BUDGET)
    return BudgetClaim(
        policy=snapshot.policy.name if snapshot.policy else status.policy or "",
        held=held,
        quarantined=held and repair.was_quarantined,
        repairing=reserved or status.phase is Phase.DRAINING or (repair.running is not None and not stalled),
        control_plane=bool(snapshot.node and snapshot.node.control_plane),
        wants_cordon=reason == WaitReason.CORDON_BUDGET,
        wants_repair=reason == WaitReason.REPAIR_BUDGET,
        urgency=repair.urgency if queued else Urgency.CRITICAL,
    )


def step_is_out(snapshot: NodeSnapshot) -> bool:
    """Whether a reset, a reboot or a remediator may be at work on the node now."""
    record = queries.active_record(snapshot)
    order = snapshot.health.spec.order if snapshot.health else None
    if order and order.action is not OrderAction.VERIFY and snapshot.health:
        repair = Repair(snapshot, record, record.status) if record else None
        return repair is None or repair.answer(order.id) is None or repair.order_in_flight
    step = (
        record.status.steps[-1] if record and record.status.phase is Phase.REPAIRING and record.status.steps else None
    )
    return step is not None and STEPS[step.rung].start is Start.EXTERNAL_OBJECT and step.target_uid is not None


def gave_budget_back(snapshot: NodeSnapshot) -> bool:
    """Whether the node's repair has been held up by a write that is refused."""
    record = queries.active_record(snapshot)
    wait = record.status.waiting if record else None
    return snapshot.refused is not None or (wait is not None and wait.reason == WaitReason.WRITE_REFUSED)


def stored_claim(snapshot: NodeSnapshot) -> BudgetClaim | None:
    """What the node uses by what the API server holds, before anything is decided."""
    record = queries.active_record(snapshot)
    claim = claim_of(Repair(snapshot, record, record.status)) if record else None
    # A cordon for planned work is none of the budget's.
    hold = snapshot.node.hold if snapshot.node and not queries.planned_work(record) else None
    if snapshot.node and hold and not (claim and claim.held):
        claim = BudgetClaim(
            policy=snapshot.policy.name if snapshot.policy else "",
            held=True,
            quarantined=hold.tried is not None and STEPS[hold.tried].start is Start.HOLD,
            repairing=snapshot.health is not None and snapshot.health.spec.order is not None,
            control_plane=snapshot.node.control_plane,
        )
    if claim and gave_budget_back(snapshot):
        held, repairing = hold is not None, claim.repairing and step_is_out(snapshot)
        return replace(claim, held=held, blocked=held, repairing=repairing, wants_cordon=False, wants_repair=False)
    return claim
