"""Which step comes next, and which are known not to work on this node."""

from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.remediation import GpuRemediation, Outcome, Step
from gpumend.api.vocabulary import GpuState, StepKind
from gpumend.plan.maintenance import questions
from gpumend.plan.node.drain import monitors, scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.remediations import uuids
from gpumend.plan.steps import ATTEMPTS, STEPS, Scope, Start

_MAY_HAVE_RUN = (Outcome.RUNNING, Outcome.SUCCEEDED, Outcome.FAILED, Outcome.INTERRUPTED)


def machine_history(repair: Repair, within: timedelta) -> list[GpuRemediation]:
    """This machine's records, this one included, each with only the steps that count against a repeat limit.

    A cloud may reuse a node's name for another machine, and a replaced card starts the count again.
    Planned work counts against no limit.
    """
    own = repair.current
    others = [record for record in repair.snapshot.records if record.name != own.name]
    since = repair.now - within
    for record in others:
        if record.spec.release and record.spec.release.replaced and record.status.answered:
            since = max(since, record.status.finished_at or since)
    ours = uuids(own.status)
    history = []
    for record in (*others, own):
        same_machine = not (ours and uuids(record.status)) or ours & uuids(record.status)
        if same_machine and (record is own or (record.status.finished_at or repair.now) > since):
            steps = [] if record.spec.planned else [step for step in record.status.steps if step.started_at > since]
            history.append(record.replace(status=record.status.replace(steps=steps)))
    return history


def _earlier_runs(repair: Repair, step: StepKind, within: timedelta) -> list[Step]:
    steps = (run for record in machine_history(repair, within) for run in record.status.steps)
    return [run for run in steps if run.rung is step and run.outcome in _MAY_HAVE_RUN]


def _over_limit(repair: Repair, step: StepKind) -> str | None:
    step_type = STEPS[step]
    if step_type.limit is None:
        return None
    limit, period = step_type.limit(repair.policy.limits)
    runs = _earlier_runs(repair, step, span(period))
    # The count is that of the GPU in scope that has had the step most often.
    addresses = scope.gpus_for(repair, step) or ["", *(address for run in runs for address in run.gpus)]
    done = max(sum(not run.gpus or address in run.gpus for run in runs) for address in addresses)
    return f"repeat limit: {done} in {period} already, and the policy allows {limit}" if done >= limit else None


def _cannot_reset(repair: Repair, step: StepKind) -> str | None:
    covered = scope.gpus_for(repair, step)
    for gpu in repair.gpus:
        if (not covered or gpu.pci in covered) and (gpu.resettable is False or gpu.state is GpuState.MISSING):
            return f"{gpu.pci} cannot be reset: {gpu.not_resettable_because or 'it is missing'}"
    if monitors.resets_mig_gpu(repair) and not monitors.mig_layout_returns(repair):
        return monitors.MIG_LAYOUT_LOST
    # A long queue reads no pods. They are read before the drain, and before a person is asked to approve it.
    if repair.snapshot.details is None and not (repair.purpose.repairs and repair.purpose.needs_approval):
        return None
    return next(map(monitors.how_to_stop, monitors.unstoppable(repair)), None)


def cannot_work(repair: Repair, step: StepKind) -> str | None:
    """Why a step cannot be carried out on this node."""
    step_type = STEPS[step]
    agent = repair.snapshot.health.status.agent if repair.snapshot.health else None
    if agent and step_type.action and step_type.action not in agent.actions:
        return f"the agent was installed without the {step} action"
    if step_type.scope is Scope.RESET_GROUP:
        return _cannot_reset(repair, step)
    if step_type.start is Start.EXTERNAL_OBJECT:
        return repair.details.template_problem if repair.policy.escalation.external else "the policy names no template"
    return None


def cannot_run(repair: Repair) -> str | None:
    """Why planned work can never be done on this node as it is set up."""
    step = repair.purpose.first_step
    if step:
        return cannot_work(repair, step)
    if repair.purpose.tests_network:
        return questions.cannot_test_network(repair.snapshot.policy)
    return questions.cannot_test(repair.snapshot) if repair.purpose.is_test else None


def _steps_left(repair: Repair) -> list[StepKind]:
    """The steps above the strongest one that has failed or was skipped."""
    if repair.purpose.only_waits:
        return list(repair.purpose.ladder)
    steps = repair.status.steps
    passed = max((s.rung.rank for s in steps if s.outcome in (Outcome.FAILED, Outcome.SKIPPED)), default=-1)
    in_vain = [s for s in steps if s.outcome in (Outcome.NOT_RUN, Outcome.INTERRUPTED) and s.rung.rank > passed]
    if len(in_vain) >= ATTEMPTS:
        return [StepKind.QUARANTINE]  # A step that never ran is no reason to try a stronger one.
    return [step for step in repair.purpose.ladder if step.rank > passed] or [StepKind.QUARANTINE]


def climb(repair: Repair) -> tuple[Repair, StepKind | None]:
    """The next step that can work, and the repair with the steps before it recorded as skipped.

    Planned work has one step, or none if it is a test or a hold.
    """
    if not repair.purpose.repairs:
        return repair.replace(
            plan=list(repair.purpose.ladder), rung=repair.purpose.first_step
        ), repair.purpose.first_step
    while True:
        plan = _steps_left(repair)
        step = plan[0]
        reason = cannot_work(repair, step) or _over_limit(repair, step)
        if reason is None:
            drain = repair.status.drain if step is repair.status.rung else None
            return repair.replace(plan=plan, rung=step, drain=drain), step
        repair = repair.add_step(step, Outcome.SKIPPED, reason)
