"""Repairing: a step is under way, and whoever carries it out has until its deadline to answer."""

from gpumend.api.health import Answer
from gpumend.api.remediation import DrainProgress, Outcome, Step, Why
from gpumend.api.vocabulary import OrderState, Phase, Rung
from gpumend.plan import checks, gates, ladder, pods
from gpumend.plan.phases.draining import may_be_cured
from gpumend.plan.repair import Repair


def _check(repair: Repair) -> Repair:
    return repair.enter(
        Phase.VERIFYING, checks=checks.begin(repair).but(release_id=None), drain=None, checks_failed=None
    )


def _fail(repair: Repair, message: str) -> Repair:
    return repair.finish_step(Outcome.FAILED, message).enter(Phase.WAITING, drain=None, checks_failed=None)


def not_begun(repair: Repair, step: Step) -> bool:
    """Certainly not begun, so it can still be called off."""
    view = repair.view
    if step.rung is Rung.EXTERNAL:
        return step.target_uid is None and repair.details.external is None
    if step.rung is Rung.REPLACE_NODE:
        return view.node is not None and not view.node.deleting
    return bool(view.health and view.health.metadata.uid == step.target_uid and not repair.answer(step.order_id))


def _still_wanted(repair: Repair, step: Step) -> bool:
    view = repair.view
    fence = view.health.spec.fence if view.health else None
    if (fence and fence.id == repair.fence_id) or may_be_cured(repair) or gates.before_step(repair, step.rung):
        return False
    if step.rung in ladder.ORDERED and not view.agent_answers:
        return False
    before = repair.but(steps=repair.status.steps[:-1])
    if ladder.climb(before)[1] is not step.rung or gates.locked(repair):
        return False
    verdicts = pods.judge(repair, step.rung)
    blocked_reset = verdicts.cannot_die and step.rung is Rung.RESET_GPU
    return verdicts.clear and not blocked_reset and bool(view.node and view.node.cordoned and repair.held)


def _came_to_nothing(repair: Repair, answer: Answer) -> Repair:
    if answer.reason == "Interrupted":  # It may well have worked.
        return _check(repair.finish_step(Outcome.INTERRUPTED, answer.message))
    repair = repair.finish_step(Outcome.NOT_RUN, answer.message).enter(Phase.WAITING, drain=None)
    if answer.reason != "WorkloadPresent":
        return repair
    retry_at = repair.after(repair.policy.drain.retry_after)
    repair = repair.but(drain=DrainProgress(started_at=repair.now, retry_at=retry_at))
    return repair.wait(Why.WORKLOAD_PRESENT, answer.message, retry_at, person=True)


def _order_outcome(repair: Repair, step: Step) -> Repair | None:
    health, answer = repair.view.health, repair.answer(step.order_id)
    if answer and answer.evidence:
        repair = repair.update_step(evidence=answer.evidence)
    if answer and answer.state is OrderState.FAILED:
        return _fail(repair, answer.message or "the agent could not do it")
    if answer and answer.state is OrderState.INCONCLUSIVE:
        return _came_to_nothing(repair, answer)
    if answer and answer.state is OrderState.SUCCEEDED and step.rung is Rung.RESET_GPU:
        return _check(repair)
    if health and health.status.boot_id not in ("", step.boot_id):
        if step.rung is Rung.RESET_GPU:
            repair = repair.finish_step(Outcome.INTERRUPTED, "the node rebooted by itself")
        return _check(repair)
    return None


def _external_outcome(repair: Repair, step: Step) -> Repair | None:
    errand = repair.details.external
    if errand is None:
        return _fail(repair, "someone deleted the external remediation") if step.target_uid else None
    if errand.succeeded is None:
        return None
    return _check(repair) if errand.succeeded else _fail(repair, errand.message or "the external remediation failed")


def repairing(repair: Repair) -> Repair:
    step = repair.running
    if step is None:
        return repair.enter(Phase.WAITING)
    if step.rung is Rung.EXTERNAL and repair.details.external:
        repair = repair.update_step(target_uid=repair.details.external.uid)
    outcome = {Rung.EXTERNAL: _external_outcome}.get(step.rung, _order_outcome)
    if step.rung is not Rung.REPLACE_NODE and (settled := outcome(repair, step)):
        return settled
    if not_begun(repair, step) and not _still_wanted(repair, step):
        external = None if step.rung is Rung.EXTERNAL else repair.status.external
        return repair.enter(Phase.WAITING, steps=repair.status.steps[:-1], drain=None, external=external)
    if step.deadline and repair.now >= step.deadline:
        silence = "the node did not come back" if step.rung is Rung.REBOOT_NODE else "there was no answer"
        return _fail(repair, f"{silence} by the deadline")
    return repair.wait(Why.STEP_RUNNING, f"{step.rung} is under way", step.deadline)
