"""What a node uses of its policy's budget, and what it has to wait for."""

from dataclasses import replace
from fractions import Fraction

from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import OrderAction, Phase, Severity, StepKind
from gpumend.plan import isolation, precedence, queries, remediations
from gpumend.plan.budget import BudgetClaim, Shortage, SlotRequest, Urgency
from gpumend.plan.node import gates
from gpumend.plan.node.drain import scope
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.steps import STEPS, Start
from gpumend.plan.transitions import HOLDING

CHECKS_STAND_STILL = (WaitReason.PAUSED, WaitReason.OTHER_CONTROLLER, WaitReason.EVICTION_REFUSED)

# Asking for the budget


def _evicts_working_pod(repair: Repair, verdicts: PodVerdicts) -> bool:
    lost = [each.fault.pci for each in repair.purpose.addressed if queries.is_dead(each) or each.blames_workload]
    victims = scope.victims(repair, [] if None in lost else list(filter(None, lost))) if lost else []
    return any(pod not in victims for pod in verdicts.evict)


def _slot_request(repair: Repair, verdicts: PodVerdicts | None = None) -> SlotRequest:
    node, purpose = repair.snapshot.node, repair.purpose
    restart = purpose.urgency is Urgency.WORKLOAD
    return SlotRequest(
        # A workload's node was cordoned on the promise of a slot, and does not lose it to a later arrival.
        urgency=Urgency.CRITICAL if restart and repair.held else purpose.urgency,
        first=purpose.repairs and repair.status.admitted_at is None,
        control_plane=bool(node and node.control_plane),
        restart=restart,
        evicts=verdicts is not None and _evicts_working_pod(repair, verdicts),
    )


def slot_wait(repair: Repair, verdicts: PodVerdicts | None = None) -> Wait | None:
    """The wait for a repair slot. Without `verdicts`, it is that of a node that has no working pod to evict."""
    return repair.snapshot.budget.refuse_slot(_slot_request(repair, verdicts))


def _cordon_urgency(repair: Repair) -> Urgency:
    """Planned work asks for the cordon budget only on behalf of the repair that is to take its node over."""
    if repair.purpose.repairs:
        return repair.purpose.urgency
    severities = {response.severity for response in repair.faults.present if not (response.stuck or response.withdrawn)}
    return Urgency.DEGRADED if severities == {Severity.DEGRADED} else Urgency.CRITICAL


def cordon_wait(repair: Repair) -> Wait | None:
    """The wait for a place in `budget.maxCordoned`."""
    wait = repair.snapshot.budget.refuse_cordon(_cordon_urgency(repair))
    # A shared incident raises one alert, and its members none.
    return wait.replace(needs_person=False) if wait and repair.snapshot.shared_incidents else wait


def _may_give_cordon_back(repair: Repair) -> bool:
    purpose = repair.purpose
    if not (purpose.repairs and precedence.may_give_cordon_back(repair.status, purpose.urgency)):
        return False
    if any(each.severity is Severity.CRITICAL and not each.stuck for each in repair.faults.present):
        return False
    return repair.faults.remain and not (repair.release or repair.order_in_flight or gates.blocking_reason(repair))


def must_give_cordon_back(repair: Repair) -> bool:
    """Whether a Critical fault needs this node's place in `budget.maxCordoned`."""
    return repair.snapshot.budget.needs_cordon_back and _may_give_cordon_back(repair)


def gave_way_wait() -> Wait:
    return Wait(
        reason=WaitReason.CORDON_BUDGET, message="uncordoned, so that a node with a Critical fault can be cordoned"
    )


# What is claimed


def _shortage(repair: Repair, reason: str | None) -> Shortage | None:
    """What a queued node lacks. It holds up those behind it only in the queue for that."""
    budget = repair.snapshot.budget
    if reason != WaitReason.REPAIR_BUDGET:
        return Shortage.CORDON if reason == WaitReason.CORDON_BUDGET else None
    if repair.purpose.repairs and repair.status.phase is Phase.PENDING and cordon_wait(repair):
        return Shortage.CORDON
    return budget.shortage(_slot_request(repair)) or (Shortage.DRAIN if budget.draining else Shortage.SLOT)


def _slot_is_reserved(repair: Repair) -> bool:
    """A workload's node, and an idle one for planned work, is cordoned only when a slot is free, and keeps that."""
    status, purpose = repair.status, repair.purpose
    if status.phase is not Phase.WAITING or status.waiting:
        return False
    if purpose.repairs:
        return purpose.urgency is Urgency.WORKLOAD
    return repair.record.status.phase is Phase.PENDING and bool(purpose.ladder) and slot_wait(repair) is None


def _one_gpu(snapshot: NodeSnapshot) -> Fraction:
    return Fraction(1, isolation.gpu_count(snapshot))


def _with_set_aside(claim: BudgetClaim, snapshot: NodeSnapshot) -> BudgetClaim:
    """Adds a card that is quarantined beside the active record, unless that has the whole node."""
    aside = None if claim.held else isolation.set_aside(snapshot)
    if not (aside and aside.quarantined):
        return claim
    return replace(claim, held=True, quarantined=True, share=_one_gpu(snapshot))


def claim_of(repair: Repair) -> BudgetClaim:
    """What the node uses, or waits for, with this status. Planned work uses nothing of the cordon budget."""
    snapshot, status = repair.snapshot, repair.status
    reason = status.waiting.reason if status.waiting else None
    holding = status.phase in HOLDING  # Also while its Node is gone, since it is cordoned as soon as that is back.
    stalled = status.phase is Phase.VERIFYING and reason in CHECKS_STAND_STILL
    repairing = _slot_is_reserved(repair) or status.phase is Phase.DRAINING or bool(repair.running and not stalled)
    leaving_until = status.drain.pods_leaving_until if status.drain else None
    shortage, card = _shortage(repair, reason), status.isolation
    alone = card is not None and not (card.needs_node or card.cordoned_at)
    claim = BudgetClaim(
        policy=snapshot.policy.name if snapshot.policy else status.policy or "",
        held=(holding and repair.purpose.repairs) or repair.passes_hold_on,
        quarantined=holding and repair.was_quarantined,
        repairing=repairing,
        draining=not repairing and leaving_until is not None and leaving_until > repair.now,
        control_plane=bool(snapshot.node and snapshot.node.control_plane),
        waits_for=shortage,
        urgency=_cordon_urgency(repair)
        if shortage is Shortage.CORDON or repair.passes_hold_on
        else repair.purpose.urgency,
        can_give_way=_may_give_cordon_back(repair),
        share=_one_gpu(snapshot) if alone else 1,
    )
    return claim if card else _with_set_aside(claim, snapshot)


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


def _stays_in_queue(repair: Repair) -> bool:
    """Whether a node whose cordon is refused stays ahead of milder faults, which would else give way at each retry."""
    purpose = repair.purpose
    critical = purpose.repairs and purpose.urgency is Urgency.CRITICAL
    phase, card = repair.status.phase, repair.status.isolation
    only_card = phase is Phase.WAITING and card is not None and not card.needs_node
    uncordoned = only_card or (phase is Phase.PENDING and not repair.held)
    return critical and uncordoned and not gates.blocking_reason(repair)


def stored_claim(snapshot: NodeSnapshot) -> BudgetClaim | None:
    """What the node uses by what the API server holds, before anything is decided."""
    record = queries.active_record(snapshot)
    repair = Repair(snapshot, record, record.status) if record else None
    claim = claim_of(repair) if repair else None
    # A cordon for planned work is none of the budget's.
    hold = snapshot.node.hold if snapshot.node and not remediations.planned_work(record) else None
    only_aside = record is not None and remediations.is_set_aside(record.status)
    if snapshot.node and hold and not (claim and claim.held and not only_aside):
        claim = BudgetClaim(
            policy=snapshot.policy.name if snapshot.policy else "",
            held=True,
            quarantined=hold.tried is StepKind.QUARANTINE,
            repairing=snapshot.health is not None and snapshot.health.spec.order is not None,
            control_plane=snapshot.node.control_plane,
            share=_one_gpu(snapshot) if hold.in_service else 1,
        )
    if claim is None and snapshot.node and snapshot.node.held_gpu:
        claim = _with_set_aside(BudgetClaim(snapshot.policy.name if snapshot.policy else ""), snapshot)
    if claim and gave_budget_back(snapshot):
        held, repairing = hold is not None or claim.quarantined, claim.repairing and step_is_out(snapshot)
        waits_for = Shortage.CORDON if repair and _stays_in_queue(repair) else None
        return replace(claim, held=held, blocked=held, repairing=repairing, waits_for=waits_for, can_give_way=False)
    return claim
