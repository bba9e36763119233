"""One node's facts in, the next actions out. The same facts always give the same decision."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpumend.api.remediation import GpuRemediation, RemediationStatus, Why
from gpumend.api.vocabulary import Action as OrderAction
from gpumend.api.vocabulary import Mode, Phase, Rung
from gpumend.plan import conditions, hold, neighbours, phases, records, triage
from gpumend.plan.actions import (
    Action,
    CreateRecord,
    Decision,
    DeleteNode,
    DeleteRecord,
    PatchNode,
    SetCondition,
    StartExternal,
    WriteSpec,
    WriteStatus,
)
from gpumend.plan.budget import Claim, Urgency
from gpumend.plan.effects import effects, eviction_retry
from gpumend.plan.facts import View
from gpumend.plan.phases.pending import observe
from gpumend.plan.repair import DetailsMissing, Repair

LOOK_AGAIN = timedelta(seconds=30)
"""An open repair is looked at this often even if nothing wakes it."""
POLL = timedelta(seconds=2)
"""For what is not watched: Leases, check Jobs and external remediations."""
_MOST_MOVES = 12


def claim_of(repair: Repair) -> Claim:
    view, status = repair.view, repair.status
    reason = status.waiting.reason if status.waiting else None
    held = view.node is not None and status.phase in hold.HOLDING
    # A workload's node is cordoned only when a slot is free, and keeps that slot on its way to Draining.
    reserved = status.phase is Phase.WAITING and reason is None and repair.urgency is Urgency.WORKLOAD
    return Claim(
        policy=view.policy.name if view.policy else status.policy or "",
        held=held,
        quarantined=held and repair.was_quarantined,
        repairing=reserved or status.phase is Phase.DRAINING or repair.running is not None,
        control_plane=bool(view.node and view.node.control_plane),
        wants_cordon=reason == Why.CORDON_BUDGET,
        wants_repair=reason == Why.REPAIR_BUDGET,
        urgency=repair.urgency if reason in (Why.CORDON_BUDGET, Why.REPAIR_BUDGET) else Claim().urgency,
    )


def stored_claim(view: View) -> Claim | None:
    """What the node uses by what is in the API, before anything is decided."""
    active = next(iter(records.open_records(view)), None)
    claim = claim_of(Repair(view, active, active.status)) if active else None
    if view.node and view.node.hold and not (claim and claim.held):
        policy = view.policy.name if view.policy else ""
        order = view.health.spec.order if view.health else None
        quarantined = view.node.hold.tried is Rung.QUARANTINE
        return Claim(policy, True, quarantined, repairing=order is not None, control_plane=view.node.control_plane)
    return claim


def _advance(repair: Repair) -> Repair:
    """Through as many phases as the facts allow. A node that is not held yet is cordoned before anything else."""
    if repair.status.started_at is None:
        repair = records.begin(repair)
    if changed := records.node_changed(repair):
        return changed
    for _ in range(_MOST_MOVES):
        before = repair.status
        repair = phases.step(repair)
        after = repair.status
        if after.phase.closed or (before.phase is Phase.PENDING and not repair.held):
            break
        if before.phase is Phase.REPAIRING and after.phase is Phase.WAITING:
            break  # One order is closed, and that is stored, before the next is thought of.
        if after.phase is before.phase and len(after.steps) == len(before.steps):
            break
    return repair


def _irreversible(action: Action) -> bool:
    if isinstance(action, WriteSpec):
        return action.spec.order is not None and action.spec.order.action is not OrderAction.VERIFY
    return isinstance(action, DeleteNode | StartExternal)


def _wake_at(repair: Repair) -> datetime:
    status, now = repair.status, repair.now
    wait = status.waiting
    times = [now + (LOOK_AGAIN * 10 if status.phase is Phase.QUARANTINED else LOOK_AGAIN)]
    if wait and wait.until and wait.until > now:
        times.append(wait.until)
    if status.phase is Phase.DRAINING:
        times.append(now + eviction_retry(repair))
    job = status.phase is Phase.VERIFYING and repair.policy.checks.job is not None
    silent = not repair.view.agent_answers and status.phase is not Phase.PENDING
    if status.phase is not Phase.QUARANTINED and (job or status.external or (silent and claim_of(repair).repairing)):
        times.append(now + POLL)
    return min(times)


def _carry_on(view: View, record: GpuRemediation) -> tuple[Decision, RemediationStatus]:
    repair = conditions.described(_advance(Repair(view, record, record.status)))
    status = repair.status
    cordon_now = record.status.phase is Phase.PENDING and status.phase in hold.HOLDING and not repair.held
    if cordon_now and (record.metadata.uid or repair.urgency is not Urgency.WORKLOAD):
        actions: list[Action] = [PatchNode(hold.node_patch(repair))]
    elif not record.metadata.uid:
        return Decision((CreateRecord(record.name),), stored_claim(view)), status
    else:
        actions = effects(repair)
    if not view.fresh and any(map(_irreversible, actions)):
        return Decision(needs_fresh=True), status
    decision = Decision(
        tuple(actions),
        claim_of(repair),
        None if status.phase.closed else _wake_at(repair),
        watch_pods=status.phase in (Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING),
        admitted=(record.name, status.admitted_at) if status.admitted_at else None,
    )
    return decision, status


def _extend_observation(view: View, found: list[triage.Treatment]) -> Decision | None:
    """Faults that come while an observed one lasts are the same episode."""
    joining = [t.fault for t in found if t.mode is Mode.OBSERVE and not t.stuck]
    for record in view.records if joining else ():
        repair = Repair(view, record, record.status)
        if record.status.phase is Phase.OBSERVED and repair.fault_remains:
            repair = conditions.described(observe(repair.but(faults=[*record.status.faults, *joining])))
            return Decision((WriteStatus(record, repair.status),))
    return None


def _turn_away(view: View, record: GpuRemediation, active: GpuRemediation) -> Action:
    message = f"GpuRemediation {active.name} has this node, and is {active.status.phase}"
    repair = Repair(view, record, record.status).end(Phase.CANCELLED, "AlreadyActive", message)
    return WriteStatus(record, conditions.described(repair).status)


def _repair(view: View) -> tuple[Decision, RemediationStatus | None]:
    if still_open := records.open_records(view):
        active, *others = still_open
        decision, status = _carry_on(view, active)
        turned_away = tuple(_turn_away(view, other, active) for other in others)
        return replace(decision, actions=decision.actions + turned_away), status
    found = triage.treatments(view)
    if view.node and view.node.hold:
        # With no fault to show for it, this may be a cache that has not seen the release yet.
        if not (found or view.fresh):
            return Decision(needs_fresh=True), None
        return Decision((CreateRecord(records.draft(view).name),), stored_claim(view)), None
    if not found:
        return Decision(), None
    if extended := _extend_observation(view, found):
        return extended, None
    return _carry_on(view, records.draft(view))


def _housekeeping(view: View, status: RemediationStatus | None) -> tuple[list[Action], list[datetime | None]]:
    actions: list[Action] = []
    if view.node:
        let_go = neighbours.driver_work(view.node)
        if view.health and view.health.spec.let_go != let_go:
            actions.append(WriteSpec(view.health.spec.but(let_go=let_go)))
        condition = conditions.node_condition(view, status)
        if not view.node.shows(condition):
            actions.append(SetCondition(condition))
    expiries = [(r, records.expiry(view, r, Repair(view, r, r.status).policy)) for r in view.records]
    actions += [DeleteRecord(record) for record, expiry in expiries if expiry and expiry <= view.now]
    return actions, [expiry for _, expiry in expiries if expiry and expiry > view.now]


def decide(view: View) -> Decision:
    try:
        decision, status = _repair(view)
    except DetailsMissing:
        return Decision(needs_details=True)
    if decision.needs_fresh:
        return Decision(needs_fresh=True)
    if decision.actions and not all(isinstance(action, WriteStatus) for action in decision.actions):
        return decision
    chores, times = _housekeeping(view, status)
    wake_at = min(filter(None, (decision.wake_at, triage.next_rule_change(view), *times)), default=None)
    return replace(decision, actions=(*decision.actions, *chores), wake_at=wake_at)
