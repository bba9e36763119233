"""The checks after planned work, which for a test are the work itself."""

from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import DrainProgress, Outcome, Step, WaitReason
from gpumend.api.vocabulary import OrderReason, OrderState, Phase
from gpumend.plan import queries
from gpumend.plan.node import gates
from gpumend.plan.node.drain import pods
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.phases.verifying import concluded, current_checks, judged, other_controller, waiting_for_checks
from gpumend.plan.node.planned import reasons
from gpumend.plan.node.planned.endings import as_failed, back_to_waiting, give_up, touched
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome


def _failed_step(repair: Repair) -> Step | None:
    return next((step for step in repair.status.steps if step.outcome in (Outcome.FAILED, Outcome.INTERRUPTED)), None)


def _passed(repair: Repair, note: str) -> Repair:
    repair = repair.finish_step(Outcome.SUCCEEDED, note)
    if failed := _failed_step(repair):
        message = f"{failed.rung} {failed.outcome}: {failed.message}. The node passes its checks, and is given back"
        return as_failed(repair).end(Phase.CANCELLED, PlannedEnd.STEP_FAILED, message)
    return repair.end(Phase.SUCCEEDED, PlannedEnd.COMPLETED, note, answered=bool(repair.status.faults) or None)


def _quarantined(repair: Repair, message: str) -> Repair:
    """No stronger step follows planned work: the node was healthy, and a person should see what became of it."""
    repair = quarantine(repair.finish_step(Outcome.FAILED, message), PlannedEnd.CHECKS_FAILED, message)
    return as_failed(repair)


def _no_verdict(repair: Repair, message: str) -> Repair:
    """A test that came to no verdict says nothing against the node, and nothing for it."""
    message = f"the test came to no verdict: {message}"
    if not reasons.is_new_node(repair):
        return give_up(repair, (PlannedEnd.SKIPPED, message))
    retry = DrainProgress(started_at=repair.now, retry_at=repair.after(repair.policy.drain.retry_after))
    return repair.enter(Phase.WAITING, checks=None, drain=retry, checks_failed=message)


def _fault_in_checks(repair: Repair) -> Repair | None:
    """Passes the node to a repair if a fault has come. One that is waited out gets until the checks' deadline."""
    faults, progress = reasons.faults_to_yield_to(repair), repair.status.checks
    if not faults or progress is None or repair.order_in_flight:
        return None
    deadline, first = checks.deadline(repair, progress), faults[0].fault
    if touched(repair) and all(response.waits_first for response in faults) and repair.now < deadline:
        return repair.wait(WaitReason.CHECKS, f"waiting for {first.title} to go away", deadline)
    message = f"{first.title} appeared during the checks: {first.message[:500]}"
    return give_up(as_failed(repair.finish_step(Outcome.FAILED, message)), (PlannedEnd.SUPERSEDED, message))


def _test_interrupted(repair: Repair) -> Repair | None:
    """A test changes nothing, so it can stop at any moment and needs no further checks."""
    progress, reply = repair.status.checks, checks.answer(repair)
    if progress is None or not progress.load_seconds or touched(repair):
        return None
    if reply and reply.state is OrderState.SUCCEEDED and reasons.is_periodic(repair) and reasons.to_end(repair):
        return _passed(repair, reply.message[:1000])  # Work that waits matters more than the settling time.
    if reply and reply.state is not OrderState.INCONCLUSIVE:
        return None
    if reasons.to_end(repair) or reasons.to_wait(repair) or not pods.judge(repair, None).clear:
        return back_to_waiting(repair)
    if reply and reply.reason == OrderReason.WORKLOAD_PRESENT and reasons.is_periodic(repair):
        return give_up(repair, (PlannedEnd.GAVE_WAY, reply.message[:1000]))
    return _no_verdict(repair, reply.message[:1000]) if reply else None


def verifying(repair: Repair) -> Repair:
    """Runs the checks, and gives the node back, passes it to a repair, or quarantines it."""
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
            return back_to_waiting(repair)
        if why := _unanswered_fault(repair):
            return _quarantined(concluded(repair, progress), why)
        return repair.waits(paused) if paused else _passed(concluded(repair, progress), result.message)
    if result.mark is CheckOutcome.FAILED:
        return _quarantined(concluded(repair, progress), result.message)
    repair, overdue = waiting_for_checks(repair, progress, result)
    if not overdue:
        return repair
    if progress.load_seconds and not touched(repair) and result.mark is not CheckOutcome.FAILING:
        return _no_verdict(repair, result.message)
    return _quarantined(concluded(repair, progress), f"at the deadline, {result.message}")


def _unanswered_fault(repair: Repair) -> str | None:
    """A Critical fault that came with the step, and that the policy only observes."""
    began = repair.status.started_at or repair.now
    found = (t for t in repair.present if queries.is_dead(t) and repair.began(t.fault) >= began)
    recorded = {fault.key for fault in repair.status.faults}
    return next((f"{t.fault.title} appeared during the checks" for t in found if t.fault.key not in recorded), None)
