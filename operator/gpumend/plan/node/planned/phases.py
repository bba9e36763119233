"""The phases of planned work: cordon, let jobs finish, drain, take the one step, check, and give the node back."""

from gpumend.api.maintenance import PlannedEnd, PlannedStep
from gpumend.api.remediation import DrainProgress, Outcome, Step, Wait, WaitReason
from gpumend.api.vocabulary import OrderReason, OrderState, Phase
from gpumend.plan import queries
from gpumend.plan.budget import Urgency
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.drain import pods
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.phases.draining import drained, pods_remain
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.phases.repairing import repairing
from gpumend.plan.node.phases.verifying import concluded, current_checks, judged, other_controller, waiting_for_checks
from gpumend.plan.node.phases.waiting import (
    held_by_gate,
    jobs_finishing,
    needs_silent_agent,
    pods_terminating,
    resting,
    start_drain,
)
from gpumend.plan.node.planned import reasons
from gpumend.plan.node.planned.reasons import Ending
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome, baseline
from gpumend.plan.steps import STEPS


def step(repair: Repair) -> Repair:
    """Takes planned work one move further."""
    match repair.status.phase:
        case Phase.PENDING:
            return _pending(repair)
        case Phase.WAITING:
            return _waiting(repair)
        case Phase.DRAINING:
            return _draining(repair)
        case Phase.REPAIRING:
            return repairing(repair)
        case Phase.VERIFYING:
            return _verifying(repair)
        case _:
            return repair


# Endings


def _failed(repair: Repair) -> Repair:
    return repair.replace(failed_at=repair.status.failed_at or repair.now)


def _end(repair: Repair, ending: Ending) -> Repair:
    """Ends the work unfinished. A faulty node passes to its repair still cordoned, so the cordon budget must allow."""
    reason, message = ending
    if reason is PlannedEnd.SUPERSEDED and repair.held and repair.new_faults:
        if no_room := repair.view.room.refuse_cordon(Urgency.CRITICAL):
            return _back_to_waiting(repair).waits(no_room.replace(message=f"{message}; {no_room.message}"))
    elif repair.held and (paused := gates.node_paused(repair)):
        return _back_to_waiting(repair).waits(paused)
    if any(pod.state == "Evicting" for pod in repair.status.evicted_pods):
        repair = pods.account(repair)
    handled = repair.release.id if repair.release else repair.status.handled_release
    return repair.end(Phase.CANCELLED, reason, message, handled_release=handled)


def _back_to_waiting(repair: Repair) -> Repair:
    return repair.enter(Phase.WAITING, checks=None, drain=None)


def _step_ran(repair: Repair) -> bool:
    return any(step.outcome is not Outcome.NOT_RUN for step in repair.status.steps)


def _touched(repair: Repair) -> bool:
    """Whether a step or a person may have changed the node, so that only the checks can give it back."""
    return _step_ran(repair) or bool(repair.status.in_maintenance_since or repair.status.failed_at)


def _check(repair: Repair) -> Repair:
    return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), drain=None)


# Before the step


def _pending(repair: Repair) -> Repair:
    """Cordons the node once the work could go ahead, so that none stands idle for an approval or a window."""
    rung = repair.planned_rung
    repair = repair.replace(plan=list(repair.ladder), rung=rung)
    if repair.held or repair.status.cordoned_at or reasons.is_new_node(repair):
        cordoned_at = None if reasons.is_new_node(repair) else repair.status.cordoned_at or repair.now
        return repair.enter(Phase.WAITING, cordoned_at=cordoned_at)
    if ending := reasons.to_end(repair):
        return _end(repair, ending)
    if why := reasons.cannot_run(repair):
        return _end(repair, (PlannedEnd.SKIPPED, why))
    if wait := reasons.to_wait(repair):
        return _held_up(repair, wait)
    verdicts = pods.judge(repair, rung)
    if reasons.is_periodic(repair) and not verdicts.clear:
        return _gave_way(repair, verdicts)
    # A busy node needs its cordon now, or new jobs would keep it busy. An idle one can wait for its slot in service.
    if rung and not verdicts.finishing and (no_slot := gates.repair_slot(repair)):
        return repair.waits(no_slot)
    return repair.enter(Phase.WAITING, cordoned_at=repair.now)


def _held_up(repair: Repair, wait: Wait) -> Repair:
    """A periodic test is not worth keeping a node for."""
    if reasons.is_periodic(repair):
        return _end(repair, (PlannedEnd.CALLED_OFF, wait.message))
    return held_by_gate(repair, wait)


def _gave_way(repair: Repair, verdicts: PodVerdicts) -> Repair:
    return _end(repair, (PlannedEnd.GAVE_WAY, f"{pods.names([*verdicts.finishing, *verdicts.leaving])} is on the node"))


def _in_maintenance(repair: Repair) -> Repair:
    """A person may be at work on the node, so no fault leads to a step until the hold has ended."""
    if repair.release:
        # A person has looked, so what is listed now is put to the checks rather than taken for a new fault.
        return _check(repair.add_faults(response.fault for response in repair.new_faults))
    if repair.maintenance is None:
        ending = reasons.to_end(repair)
        return _end(repair, ending) if ending and ending[0] is PlannedEnd.SUPERSEDED else _check(repair)
    summary = "in maintenance" + (f": {reason}" if (reason := repair.maintenance.spec.reason) else "")
    message = f"{summary}. Then: `kubectl gpumend release {repair.view.name}`"
    return repair.waits(Wait(reason=WaitReason.IN_MAINTENANCE, message=message, summary=summary))


def _before_test(repair: Repair) -> Repair:
    """No pod is on a GPU. Starts the test once the agent can run it."""
    retry_at = repair.status.drain.retry_at if repair.status.drain else None
    if reasons.is_new_node(repair):
        if why := reasons.new_node_unready(repair):
            return repair.waits(reasons.new_node_wait(repair, why))
        if retry_at and retry_at > repair.now:
            wait = reasons.new_node_wait(repair, repair.status.checks_failed or "")
            return repair.waits(wait.replace(until=retry_at))
        return _check(repair.replace(baseline=baseline(repair.view), checks_failed=None))
    if why := checks.not_ready(repair):
        return _end(repair, (PlannedEnd.SKIPPED, why))
    return _check(repair)


def _when_empty(repair: Repair, verdicts: PodVerdicts) -> Repair:
    """Begins a test or a hold."""
    if reasons.is_step(repair, PlannedStep.HOLD):
        return _in_maintenance(repair.replace(in_maintenance_since=repair.now, drain=None))
    if verdicts.cannot_die:
        why = f"{pods.names(verdicts.cannot_die)} cannot die"
        if reasons.is_new_node(repair):
            return repair.waits(reasons.new_node_wait(repair, why))
        return _end(repair, (PlannedEnd.SKIPPED, why))
    return _before_test(repair)


def _given_up(repair: Repair) -> Ending | None:
    """Why a step that has not run is not tried again."""
    if len(repair.status.steps) >= ladder.ATTEMPTS:
        return PlannedEnd.SKIPPED, f"it never began: {repair.status.steps[-1].message}"
    why = None if reasons.is_new_node(repair) else reasons.cannot_run(repair)
    return (PlannedEnd.SKIPPED, why) if why else None


def _after_step(repair: Repair) -> Repair:
    """The step failed, or a fault came after it and waited for the cordon budget."""
    ending = reasons.to_end(repair)
    repair = _failed(repair)
    if ending and ending[0] is PlannedEnd.SUPERSEDED and not repair.order_in_flight:
        return _end(repair, ending)
    return _check(repair)


def _waiting(repair: Repair) -> Repair:
    if repair.status.in_maintenance_since:
        return _in_maintenance(repair)
    if _touched(repair):
        return _after_step(repair)
    ending = reasons.to_end(repair) or _given_up(repair)
    if ending and ending[0] is PlannedEnd.RELEASED and reasons.is_new_node(repair):
        return _check(repair)
    if ending:
        return _end(repair, ending)
    if wait := reasons.to_wait(repair) or gates.locked(repair):
        return _held_up(repair, wait)
    return _with_open_gates(pods.account(repair))


def _with_open_gates(repair: Repair) -> Repair:
    rung, progress = repair.planned_rung, repair.status.drain
    verdicts, no_slot = pods.judge(repair, rung), gates.repair_slot(repair)
    if reasons.is_periodic(repair) and not verdicts.clear:
        return _gave_way(repair, verdicts)
    if resting(repair, verdicts, has_slot=no_slot is None):
        return repair
    if wait := jobs_finishing(verdicts):
        return repair.waits(wait)
    if wait := pods_terminating(repair, progress or DrainProgress(started_at=repair.now), verdicts):
        return repair.waits(wait)
    if rung is None and verdicts.clear:
        return _when_empty(repair, verdicts)
    if rung and verdicts.cannot_die and STEPS[rung].needs_pods_dead:
        return _end(repair, (PlannedEnd.SKIPPED, f"{pods.names(verdicts.cannot_die)} cannot die"))
    if rung and needs_silent_agent(repair, rung):
        return repair.wait(WaitReason.AGENT_SILENT, f"{rung} needs the node's agent, which is silent", person=True)
    if no_slot:
        return repair.waits(no_slot)
    return start_drain(repair.replace(boot_id=repair.view.boot_id), verdicts)


def _draining(repair: Repair) -> Repair:
    rung, progress = repair.planned_rung, repair.status.drain
    if progress is None or reasons.to_end(repair) or _given_up(repair) or reasons.to_wait(repair):
        return pods.account(repair).enter(Phase.WAITING)
    verdicts = pods.judge(repair, rung)
    ruled_out = rung and verdicts.cannot_die and STEPS[rung].needs_pods_dead
    if ruled_out or verdicts.finishing or gates.locked(repair):
        return pods.account(repair).enter(Phase.WAITING, drain=None)
    repair = pods.account(repair, verdicts.evict, verdicts.cannot_die)
    if not verdicts.clear:
        return pods_remain(repair, progress, verdicts)
    return drained(repair, progress, rung) if rung else repair.enter(Phase.WAITING, drain=None)


# After the step


def _failed_step(repair: Repair) -> Step | None:
    return next((step for step in repair.status.steps if step.outcome in (Outcome.FAILED, Outcome.INTERRUPTED)), None)


def _passed(repair: Repair, note: str) -> Repair:
    repair = repair.finish_step(Outcome.SUCCEEDED, note)
    if failed := _failed_step(repair):
        message = f"{failed.rung} {failed.outcome}: {failed.message}. The node passes its checks, and is given back"
        return _failed(repair).end(Phase.CANCELLED, PlannedEnd.STEP_FAILED, message)
    return repair.end(Phase.SUCCEEDED, PlannedEnd.COMPLETED, note, answered=bool(repair.status.faults) or None)


def _quarantined(repair: Repair, message: str) -> Repair:
    """No stronger step follows planned work: the node was healthy, and a person should see what became of it."""
    repair = quarantine(repair.finish_step(Outcome.FAILED, message), PlannedEnd.CHECKS_FAILED, message)
    return _failed(repair)


def _no_verdict(repair: Repair, message: str) -> Repair:
    """A test that came to no verdict says nothing against the node, and nothing for it."""
    message = f"the test came to no verdict: {message}"
    if not reasons.is_new_node(repair):
        return _end(repair, (PlannedEnd.SKIPPED, message))
    retry = DrainProgress(started_at=repair.now, retry_at=repair.after(repair.policy.drain.retry_after))
    return repair.enter(Phase.WAITING, checks=None, drain=retry, checks_failed=message)


def _fault_in_checks(repair: Repair) -> Repair | None:
    """Passes the node to a repair if a fault has come. One that is waited out gets until the checks' deadline."""
    faults, progress = reasons.faults_to_yield_to(repair), repair.status.checks
    if not faults or progress is None or repair.order_in_flight:
        return None
    deadline, first = checks.deadline(repair, progress), faults[0].fault
    if _touched(repair) and all(response.waits_first for response in faults) and repair.now < deadline:
        return repair.wait(WaitReason.CHECKS, f"waiting for {first.title} to go away", deadline)
    message = f"{first.title} appeared during the checks: {first.message[:500]}"
    return _end(_failed(repair.finish_step(Outcome.FAILED, message)), (PlannedEnd.SUPERSEDED, message))


def _test_interrupted(repair: Repair) -> Repair | None:
    """A test changes nothing, so it can stop at any moment and needs no further checks."""
    progress, reply = repair.status.checks, checks.answer(repair)
    if progress is None or not progress.load_seconds or _touched(repair):
        return None
    if reply and reply.state is OrderState.SUCCEEDED and reasons.is_periodic(repair) and reasons.to_end(repair):
        return _passed(repair, reply.message[:1000])  # Work that waits matters more than the settling time.
    if reply and reply.state is not OrderState.INCONCLUSIVE:
        return None
    if reasons.to_end(repair) or reasons.to_wait(repair) or not pods.judge(repair, None).clear:
        return _back_to_waiting(repair)
    if reply and reply.reason == OrderReason.WORKLOAD_PRESENT and reasons.is_periodic(repair):
        return _end(repair, (PlannedEnd.GAVE_WAY, reply.message[:1000]))
    return _no_verdict(repair, reply.message[:1000]) if reply else None


def _verifying(repair: Repair) -> Repair:
    progress, release = current_checks(repair), repair.release
    repair, paused = repair.replace(checks=progress), gates.node_paused(repair)
    if release and release.force and not (repair.order_in_flight or paused):
        message = f"released by {release.by or 'request'}, without checks"
        done = concluded(repair, progress).finish_step(Outcome.INTERRUPTED, message)
        return done.end(Phase.CANCELLED, PlannedEnd.RELEASED, message, answered=bool(repair.status.faults) or None)
    if moved := _fault_in_checks(repair) or _test_interrupted(repair):
        return moved
    if wait := other_controller(repair):
        return repair.waits(wait)

    repair, progress, result = judged(repair, progress)
    if result.mark is CheckOutcome.PASSED:
        if reasons.is_new_node(repair) and not release and reasons.new_node_lacks(repair):
            return _back_to_waiting(repair)
        if why := _unanswered_fault(repair):
            return _quarantined(concluded(repair, progress), why)
        return repair.waits(paused) if paused else _passed(concluded(repair, progress), result.message)
    if result.mark is CheckOutcome.FAILED:
        return _quarantined(concluded(repair, progress), result.message)
    repair, overdue = waiting_for_checks(repair, progress, result)
    if not overdue:
        return repair
    if progress.load_seconds and not _touched(repair) and result.mark is not CheckOutcome.FAILING:
        return _no_verdict(repair, result.message)
    return _quarantined(concluded(repair, progress), f"at the deadline, {result.message}")


def _unanswered_fault(repair: Repair) -> str | None:
    """A Critical fault that came with the step, and that the policy only observes."""
    began = repair.status.started_at or repair.now
    found = (t for t in repair.present if queries.is_dead(t) and repair.began(t.fault) >= began)
    recorded = {fault.key for fault in repair.status.faults}
    return next((f"{t.fault.title} appeared during the checks" for t in found if t.fault.key not in recorded), None)
