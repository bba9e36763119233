"""Repairing: a step is under way, and whoever carries it out has until its deadline to answer."""

from gpumend.api.base import span
from gpumend.api.health import OrderResult
from gpumend.api.remediation import DrainProgress, Outcome, Step, WaitReason
from gpumend.api.vocabulary import OrderReason, OrderState, Phase
from gpumend.plan.node import extent, gates, ladder
from gpumend.plan.node.drain import pods
from gpumend.plan.node.phases.endings import reason_to_stop
from gpumend.plan.node.phases.waiting import needs_silent_agent
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.steps import STEPS, End, Start


def _verify(repair: Repair) -> Repair:
    progress = checks.begin(repair).replace(release_id=None)
    return repair.enter(Phase.VERIFYING, checks=progress, drain=None, checks_failed=None)


def _fail(repair: Repair, message: str) -> Repair:
    return repair.finish_step(Outcome.FAILED, message[:1000]).enter(Phase.WAITING, drain=None, checks_failed=None)


def not_begun(repair: Repair, step: Step) -> bool:
    """Whether the step has certainly not begun, so that it can still be called off."""
    snapshot = repair.snapshot
    match STEPS[step.rung].start:
        case Start.EXTERNAL_OBJECT:
            return step.target_uid is None and repair.details.external is None
        case Start.NODE_DELETION:
            return snapshot.node is not None and not snapshot.node.deleting
        case _:
            same_object = snapshot.health is not None and snapshot.health.metadata.uid == step.target_uid
            return same_object and repair.answer(step.order_id) is None


def _still_wanted(repair: Repair, step: Step) -> bool:
    """Whether a step that has not begun would be chosen again now."""
    snapshot = repair.snapshot
    fence = snapshot.health.spec.fence if snapshot.health else None
    if fence and fence.id == repair.fence_id:
        return False  # It was called off, and the operator died before it stored that.
    before = repair.enter(Phase.WAITING, steps=repair.status.steps[:-1])
    overtaken = repair.purpose.may_be_cured or reason_to_stop(before)
    if overtaken or gates.before_step(repair, step.rung) or needs_silent_agent(repair, step.rung):
        return False
    if ladder.climb(before)[1] is not step.rung or gates.locked(repair):
        return False
    verdicts = pods.judge(repair, step.rung)
    ruled_out = verdicts.cannot_die and STEPS[step.rung].needs_pods_dead
    return verdicts.clear and not ruled_out and extent.keeps_pods_away(repair, step.rung)


def _inconclusive(repair: Repair, answer: OrderResult) -> Repair:
    message = answer.message[:1000]
    if answer.reason not in (OrderReason.NOT_BEGUN, OrderReason.WORKLOAD_PRESENT):  # It may well have worked.
        return _verify(repair.finish_step(Outcome.INTERRUPTED, message))
    repair = repair.finish_step(Outcome.NOT_RUN, message).enter(Phase.WAITING, drain=None)
    if answer.reason == OrderReason.NOT_BEGUN:
        return repair
    retry_at = repair.after(repair.policy.drain.retry_after)
    repair = repair.replace(drain=DrainProgress(started_at=repair.now, retry_at=retry_at))
    return repair.wait(WaitReason.WORKLOAD_PRESENT, message, retry_at, person=True)


def _order_outcome(repair: Repair, step: Step) -> Repair | None:
    health, answer = repair.snapshot.health, repair.answer(step.order_id)
    ends_with_answer = STEPS[step.rung].end is End.ORDER_ANSWERED
    if answer and answer.evidence:
        repair = repair.update_step(evidence=answer.evidence)
    if answer and answer.state is OrderState.FAILED:
        return _fail(repair, answer.message or "the agent could not do it")
    if answer and answer.state is OrderState.INCONCLUSIVE:
        return _inconclusive(repair, answer)
    if answer and answer.state is OrderState.SUCCEEDED and ends_with_answer:
        return _verify(repair)
    if health and health.status.boot_id not in ("", step.boot_id):
        if ends_with_answer:
            repair = repair.finish_step(Outcome.INTERRUPTED, "the node rebooted by itself")
        return _verify(repair)
    return None


def _external_outcome(repair: Repair, step: Step) -> Repair | None:
    made, snapshot = repair.details.external, repair.snapshot
    if made is None:
        return _fail(repair, "someone deleted the external remediation") if step.target_uid else None
    if made.succeeded is None:
        return None
    if not made.succeeded:
        return _fail(repair, made.message or "the external remediation failed")
    repair = _verify(repair)
    if repair.status.checks is None or (snapshot.agent_answers and snapshot.boot_id != step.boot_id):
        return repair
    # Success may mean only that the power command was sent, so the boot gets its own time before the checks do.
    timers = repair.policy.timers
    return repair.replace(
        checks=repair.status.checks.replace(deadline=repair.after(timers.reboot) + span(timers.verify))
    )


def _outcome(repair: Repair, step: Step) -> Repair | None:
    """The repair after the step has ended, or None while it has not."""
    match STEPS[step.rung].end:
        case End.ORDER_ANSWERED | End.NEW_BOOT:
            return _order_outcome(repair, step)
        case End.OBJECT_REPORTS:
            return _external_outcome(repair, step)
        case _:
            return None  # A deleted Node is noticed before any phase runs.


def _overdue(repair: Repair, step: Step) -> Repair:
    step_type = STEPS[step.rung]
    if not not_begun(repair, step):
        silence = "the node did not come back" if step_type.end is End.NEW_BOOT else "there was no answer"
        return _fail(repair, f"{silence} by the deadline")
    if repair.snapshot.refused and step_type.timeout:
        return repair.update_step(deadline=repair.after(step_type.timeout(repair.policy.timers)))
    # A step that never began has not failed, so it is no reason for a stronger one.
    repair = repair.finish_step(Outcome.NOT_RUN, "it had not begun by the deadline")
    external = None if step_type.start is Start.EXTERNAL_OBJECT else repair.status.external
    return repair.enter(Phase.WAITING, drain=None, external=external)


def repairing(repair: Repair) -> Repair:
    """Waits for the running step to end, and calls it off if it has not begun and is no longer wanted."""
    step = repair.running
    if step is None:
        return repair.enter(Phase.WAITING)
    is_external = STEPS[step.rung].start is Start.EXTERNAL_OBJECT
    if is_external and repair.details.external:
        repair = repair.update_step(target_uid=repair.details.external.uid)
    if ended := _outcome(repair, step):
        return ended
    if not_begun(repair, step) and not _still_wanted(repair, step):
        external = None if is_external else repair.status.external
        return repair.enter(Phase.WAITING, steps=repair.status.steps[:-1], drain=None, external=external)
    if step.deadline and repair.now >= step.deadline:
        return _overdue(repair, step)
    return repair.wait(WaitReason.STEP_RUNNING, f"{step.rung} is under way", step.deadline)
