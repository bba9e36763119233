"""One node's facts in, the next actions out. The same facts always give the same decision."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.maintenance import PlannedEnd, PlannedStep, PlannedWork
from gpumend.api.remediation import GpuRemediation, RemediationStatus, WaitReason
from gpumend.api.vocabulary import Mode, OrderAction, Phase, StepKind
from gpumend.plan import isolation, precedence, queries, remediations
from gpumend.plan.actions import (
    Action,
    CreateRecord,
    Decision,
    DeleteNode,
    DeleteTaintRule,
    PatchNode,
    StartExternal,
    WriteSpec,
    WriteStatus,
)
from gpumend.plan.budget import BudgetClaim, Shortage, SlotRequest, Urgency
from gpumend.plan.maintenance import questions
from gpumend.plan.node import claims, extent, records, versions
from gpumend.plan.node.facts import OnDemandStateNeeded
from gpumend.plan.node.output import conditions, cordon, device_taints, eviction_notices
from gpumend.plan.node.output.housekeeping import housekeeping
from gpumend.plan.node.output.writes import eviction_retry, writes_for
from gpumend.plan.node.phases import recovery
from gpumend.plan.node.phases.pending import observe
from gpumend.plan.node.phases.quarantined import awaiting_release
from gpumend.plan.node.phases.story import move
from gpumend.plan.node.phases.waiting import in_maintenance
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.transitions import HOLDING
from gpumend.plan.triage import FaultResponse

LOOK_AGAIN = timedelta(seconds=30)
"""An open repair is looked at this often even if nothing wakes it."""
POLL = timedelta(seconds=2)
"""For what is not watched: Leases, check Jobs and external remediations."""
_MOST_MOVES = 12
_WAITS_FOR_PODS = (WaitReason.PODS_LEAVING, WaitReason.SLURM_DRAIN, WaitReason.DEVICE_PLUGIN, WaitReason.NETWORK_TEST)


def _must_be_stored(before: RemediationStatus, repair: Repair) -> bool:
    """Whether this move has to be written before the next is thought of."""
    after = repair.status
    if before.phase is Phase.PENDING and not repair.held and not repair.stays_uncordoned:
        return True  # The cordon comes before anything else.
    if after.isolation and not before.isolation:
        return True  # So does a card's taint.
    if before.phase is Phase.REPAIRING and after.phase is Phase.WAITING:
        return True  # One order is closed before the next is given.
    return after.phase.closed or (after.phase is Phase.PENDING and before.phase is not Phase.PENDING)


def _advance(repair: Repair) -> Repair:
    """Takes a repair through as many phases as the facts allow."""
    if repair.status.started_at is None:
        repair = records.begin(repair)
    if repair.status.wait_for_recovery:
        repair = repair.replace(wait_for_recovery=None)  # Reading it has put the true values in place.
    if changed := records.unreadable(repair) or records.node_changed(repair):
        return extent.with_cordon(changed)
    for _ in range(_MOST_MOVES):
        before = repair.status
        repair = move(repair)
        at_rest = repair.status.phase is before.phase and len(repair.status.steps) == len(before.steps)
        if at_rest or _must_be_stored(before, repair):
            break
    return extent.with_cordon(records.with_health_uid(recovery.join_incidents(repair)))


def _irreversible(action: Action) -> bool:
    if isinstance(action, WriteSpec):
        return action.spec.order is not None and action.spec.order.action is not OrderAction.VERIFY
    return isinstance(action, DeleteNode | StartExternal)


def _rests_on_maintenance(repair: Repair) -> bool:
    """A cache that lags may lack the GpuMaintenance, or still have the deadline that was taken off it."""
    before, after, work = repair.record.status, repair.status, remediations.planned_work(repair.record)
    if work is None or after.phase is before.phase:
        return False
    missing = work.maintenance is not None and repair.maintenance is None
    return missing or after.phase is Phase.DRAINING or after.reason == PlannedEnd.CALLED_OFF


def _needs_polling(repair: Repair, claim: BudgetClaim) -> bool:
    status = repair.status
    if status.phase is Phase.QUARANTINED:
        return False
    waits_for_job = status.phase is Phase.VERIFYING and repair.policy.checks.job is not None
    waits_for_agent = claim.repairing and not repair.snapshot.agent_answers
    return waits_for_job or waits_for_agent or status.external is not None


def _wake_at(repair: Repair, claim: BudgetClaim) -> datetime:
    """When to look again if no event comes first."""
    status, now = repair.status, repair.now
    wait = status.waiting
    times = [now + (LOOK_AGAIN * 10 if status.phase is Phase.QUARANTINED else LOOK_AGAIN)]
    if wait and wait.until and wait.until > now:
        times.append(wait.until)
    if status.phase is Phase.DRAINING:
        times.append(now + eviction_retry(repair))
    retry_at = status.drain.retry_at if status.drain else None
    if wait and (wait.reason == WaitReason.OTHER_CONTROLLER or (retry_at and retry_at <= now)):
        times.append(now + POLL * 3)
    if _needs_polling(repair, claim):
        times.append(now + POLL)
    return min(times)


def _waits_on_pods(repair: Repair) -> bool:
    status = repair.status
    if status.phase is Phase.WAITING:
        # Planned work follows a job's end at once, since its node stands idle from then on.
        reason = status.waiting.reason if status.waiting else None
        planned_wait = reason == WaitReason.JOBS_FINISHING and not repair.purpose.repairs
        return planned_wait or reason in _WAITS_FOR_PODS
    return status.phase in (Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING)


def _lost_its_slot(repair: Repair, claim: BudgetClaim) -> bool:
    """Whether a repair that gave up its slot for a refused write finds it taken."""
    snapshot = repair.snapshot
    if not (claim.repairing and claims.gave_budget_back(snapshot)) or claims.step_is_out(snapshot):
        return False
    shortage = snapshot.budget.shortage(SlotRequest(Urgency.CRITICAL, control_plane=claim.control_plane))
    # A node that no policy selects any more has a budget of no slots. Nobody would ever hand it one.
    return shortage is Shortage.OTHER or (shortage is not None and snapshot.budget.repairing > 0)


def _with_successor(repair: Repair, actions: list[Action]) -> list[Action]:
    """The writes of a repair that was superseded. Its successor is provided for first, so a crash loses nothing."""
    snapshot = repair.snapshot
    newcomer = precedence.next_in_line(snapshot, repair.record) or precedence.next_in_line(snapshot, repair.current)
    if newcomer is None:
        # At once, or planned work could take the node again before the fault has a record.
        return [*actions, CreateRecord(records.draft(snapshot).name)] if not repair.purpose.repairs else actions
    status = precedence.inherited(repair.current, newcomer)
    return actions if status == newcomer.status else [WriteStatus(newcomer, status), *actions]


def _carry_on(snapshot: NodeSnapshot, record: GpuRemediation) -> tuple[Decision, RemediationStatus]:
    """The decision for one record, which may be a draft that does not exist yet, and its new status."""
    advanced = _advance(Repair(snapshot, record, record.status))
    claim = claims.claim_of(advanced)
    if _lost_its_slot(advanced, claim):
        return Decision((), claims.stored_claim(snapshot), snapshot.now + POLL, still_blocked=True), record.status
    repair = conditions.with_conditions(versions.with_versions(advanced))
    status, exists = repair.status, bool(record.metadata.uid)
    cordon_now = record.status.phase is Phase.PENDING and status.phase in HOLDING and not repair.held
    cordon_now = cordon_now and not repair.stays_uncordoned
    # A faulty node is cordoned even before its record exists. A workload's node is in no such hurry.
    if cordon_now and (exists or repair.purpose.urgency is not Urgency.WORKLOAD):
        actions: list[Action] = [PatchNode(cordon.node_patch(repair))]
    elif exists:
        if snapshot.details or not cordon.node_patch(repair):  # No change to the Node waits for a look at the pods.
            repair = eviction_notices.with_notices(repair)
        actions, status = writes_for(repair), repair.status
        if status.reason == PlannedEnd.SUPERSEDED:
            actions = _with_successor(repair, actions)
    else:
        return Decision((CreateRecord(record.name),), claims.stored_claim(snapshot)), status
    # A cache may still show a stuck GPU that the end of its pod has freed.
    rests_on_pod = cordon_now and repair.purpose.urgency is Urgency.WORKLOAD
    if not snapshot.fresh and (_rests_on_maintenance(repair) or rests_on_pod or any(map(_irreversible, actions))):
        return Decision(needs_fresh=True), status
    decision = Decision(
        tuple(actions),
        claim,
        wake_at=None if status.phase.closed else _wake_at(repair, claim),
        watch_pods=_waits_on_pods(repair),
        admitted=(record.name, status.admitted_at) if status.admitted_at else None,
        restarts_workload=remediations.only_restarts(status),
    )
    return decision, status


def _is_same_episode(repair: Repair, joining: list[Fault]) -> bool:
    """Whether faults belong to an Observed record: its own is still there, or it has a quarantine for these."""
    status, ids = repair.status, {fault.id for fault in repair.status.faults}
    if repair.faults.are_of_withdrawn_gpu or repair.record.unreadable:
        return False
    recent = status.finished_at is not None and repair.now < status.finished_at + span(
        repair.policy.limits.resets_within
    )
    quarantined = status.rung is StepKind.QUARANTINE and recent and status.boot_id == repair.snapshot.boot_id
    return repair.faults.remain or (quarantined and all(fault.id in ids for fault in joining))


def _extend_observation(snapshot: NodeSnapshot, found: list[FaultResponse]) -> Decision | None:
    """Adds faults to the Observed record that they belong to, if there is one."""
    joining = [each.fault for each in found if each.mode is Mode.OBSERVE and not (each.stuck or each.withdrawn)]
    observed = (record for record in snapshot.records if record.status.phase is Phase.OBSERVED)
    for record in observed if joining else ():
        repair = Repair(snapshot, record, record.status)
        if _is_same_episode(repair, joining):
            repair = conditions.with_conditions(recovery.join_incidents(observe(repair.add_faults(joining))))
            return Decision((WriteStatus(record, repair.status),))
    return None


def _beside(repair: Repair, who_has_node: str) -> Repair:
    """What a card that is set aside waits for, while another record has its node."""
    repair, in_quarantine = extent.without_cordon(repair), repair.status.phase is Phase.QUARANTINED
    if repair.release or (not in_quarantine and repair.purpose.called_off()):
        return repair.wait(WaitReason.OTHER_REPAIR, f"{who_has_node}; the GPU is checked after that")
    return awaiting_release(repair) if in_quarantine else in_maintenance(repair)


def _for_others(snapshot: NodeSnapshot, active: GpuRemediation, others: list[GpuRemediation]) -> list[Action]:
    """Tells the record that is next in line what it waits for, and ends any other but that of a card that is out."""
    newcomer, actions = precedence.next_in_line(snapshot, active), list[Action]()
    for record in others:
        repair, message = Repair(snapshot, record, record.status), f"GpuRemediation {active.name} has this node"
        if remediations.is_set_aside(record.status):
            repair = _beside(repair, message)
        elif newcomer and record.name == newcomer.name:
            repair = repair.wait(WaitReason.OTHER_REPAIR, f"{message}, and gives it up as soon as it can")
        else:
            repair = repair.end(Phase.CANCELLED, "AlreadyActive", f"{message}, and is {active.status.phase}")
        if (status := conditions.with_conditions(repair).status) != record.status:
            actions.append(WriteStatus(record, status))
    return actions


def _held_without_record(snapshot: NodeSnapshot) -> bool:
    hold, aside = snapshot.node.hold if snapshot.node else None, isolation.set_aside_record(snapshot)
    return hold is not None and not (aside and hold.remediation == aside.name)


def _is_wanted_beside(snapshot: NodeSnapshot, first: GpuRemediation) -> bool:
    """Whether the node's only open record is that of a card that is set aside, and something else needs one."""
    if not remediations.is_set_aside(first.status) or isolation.set_aside(snapshot) is None:
        return False
    return _held_without_record(snapshot) or bool(queries.responses(snapshot))


def _for_repair(snapshot: NodeSnapshot) -> tuple[Decision, RemediationStatus | None]:
    """Carries on the node's active repair, or starts one. Also returns that repair's new status."""
    still_open, node = queries.open_records(snapshot), snapshot.node
    if still_open and not _is_wanted_beside(snapshot, still_open[0]):
        active, *others = still_open
        decision, status = _carry_on(snapshot, active)
        if others and not status.phase.closed:
            told = _for_others(snapshot, active.replace(status=status), others)
            decision = replace(decision, actions=(*decision.actions, *told))
        return decision, status
    found = queries.responses(snapshot)
    if node and (_held_without_record(snapshot) or (node.held_gpu and not still_open)):
        # With no fault to show for it, this may be a cache that has not seen the release yet.
        if not (found or snapshot.fresh):
            return Decision(needs_fresh=True), None
        return Decision((CreateRecord(records.draft(snapshot).name),), claims.stored_claim(snapshot)), None
    unfinished = bool(snapshot.unfinished and snapshot.node and snapshot.policy)
    if questions.has_startup_taint(snapshot) and not (unfinished or any(map(precedence.goes_before_new_node, found))):
        work = PlannedWork(cause="NewNode", step=PlannedStep.TEST)
        return Decision((CreateRecord(records.draft(snapshot).name, work),)), None
    if not (found or unfinished):
        return Decision(), None
    if extended := _extend_observation(snapshot, found):
        return extended, None
    return _carry_on(snapshot, records.draft(snapshot))


def _with_housekeeping(snapshot: NodeSnapshot, decision: Decision, status: RemediationStatus | None) -> Decision:
    if decision.needs_fresh:
        return Decision(needs_fresh=True)
    if not all(isinstance(action, WriteStatus) for action in decision.actions):
        return decision
    chores, next_chore = housekeeping(snapshot, status)
    written = {action.record.name for action in decision.actions if isinstance(action, WriteStatus)}
    chores = [chore for chore in chores if not (isinstance(chore, WriteStatus) and chore.record.name in written)]
    wake_at = min(filter(None, (decision.wake_at, next_chore, isolation.scheduler_knows_at(snapshot))), default=None)
    return replace(decision, actions=(*decision.actions, *chores), wake_at=wake_at, housekeeping=tuple(chores))


def decide(snapshot: NodeSnapshot) -> Decision:
    """The next writes for one node: those of its repair; or, when that needs at most a new status, housekeeping."""
    if taints := device_taints.writes(snapshot):
        if not snapshot.fresh and any(isinstance(action, DeleteTaintRule) for action in taints):
            return Decision(needs_fresh=True)
        return Decision(tuple(taints), claims.stored_claim(snapshot), snapshot.now)
    try:
        return _with_housekeeping(snapshot, *_for_repair(snapshot))
    except OnDemandStateNeeded:
        return Decision(needs_details=True)
