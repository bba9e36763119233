"""The phases of planned work: cordon, let jobs finish, drain, take the one step, check, and give the node back."""

from gpumend.api.maintenance import PlannedEnd, PlannedStep
from gpumend.api.remediation import DrainProgress, Wait, WaitReason
from gpumend.api.vocabulary import Phase
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.drain import pods
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.phases.draining import drained, pods_remain
from gpumend.plan.node.phases.repairing import repairing
from gpumend.plan.node.phases.waiting import (
    held_by_gate,
    jobs_finishing,
    needs_silent_agent,
    pods_terminating,
    resting,
    start_drain,
)
from gpumend.plan.node.planned import reasons
from gpumend.plan.node.planned.endings import as_failed, give_up, touched
from gpumend.plan.node.planned.reasons import Ending
from gpumend.plan.node.planned.verifying import verifying
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import baseline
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
            return verifying(repair)
        case _:
            return repair


def _check(repair: Repair) -> Repair:
    return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), drain=None)


def _pending(repair: Repair) -> Repair:
    """Cordons the node once the work could go ahead, so that none stands idle for an approval or a window."""
    rung = repair.planned_rung
    repair = repair.replace(plan=list(repair.ladder), rung=rung)
    if repair.held or repair.status.cordoned_at or reasons.is_new_node(repair):
        cordoned_at = None if reasons.is_new_node(repair) else repair.status.cordoned_at or repair.now
        return repair.enter(Phase.WAITING, cordoned_at=cordoned_at)
    if ending := reasons.to_end(repair):
        return give_up(repair, ending)
    if why := reasons.cannot_run(repair):
        return give_up(repair, (PlannedEnd.SKIPPED, why))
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
        return give_up(repair, (PlannedEnd.CALLED_OFF, wait.message))
    return held_by_gate(repair, wait)


def _gave_way(repair: Repair, verdicts: PodVerdicts) -> Repair:
    return give_up(
        repair, (PlannedEnd.GAVE_WAY, f"{pods.names([*verdicts.finishing, *verdicts.leaving])} is on the node")
    )


def _in_maintenance(repair: Repair) -> Repair:
    """A person may be at work on the node, so no fault leads to a step until the hold has ended."""
    if repair.release:
        # A person has looked, so what is listed now is put to the checks rather than taken for a new fault.
        return _check(repair.add_faults(response.fault for response in repair.new_faults))
    if repair.maintenance is None:
        ending = reasons.to_end(repair)
        return give_up(repair, ending) if ending and ending[0] is PlannedEnd.SUPERSEDED else _check(repair)
    summary = "in maintenance" + (f": {reason}" if (reason := repair.maintenance.spec.reason) else "")
    message = f"{summary}. Then: `kubectl gpumend release {repair.snapshot.name}`"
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
        return _check(repair.replace(baseline=baseline(repair.snapshot), checks_failed=None))
    if why := checks.not_ready(repair):
        return give_up(repair, (PlannedEnd.SKIPPED, why))
    return _check(repair)


def _when_empty(repair: Repair, verdicts: PodVerdicts) -> Repair:
    """Begins a test or a hold."""
    if reasons.is_step(repair, PlannedStep.HOLD):
        return _in_maintenance(repair.replace(in_maintenance_since=repair.now, drain=None))
    if verdicts.cannot_die:
        why = f"{pods.names(verdicts.cannot_die)} cannot die"
        if reasons.is_new_node(repair):
            return repair.waits(reasons.new_node_wait(repair, why))
        return give_up(repair, (PlannedEnd.SKIPPED, why))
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
    repair = as_failed(repair)
    if ending and ending[0] is PlannedEnd.SUPERSEDED and not repair.order_in_flight:
        return give_up(repair, ending)
    return _check(repair)


def _waiting(repair: Repair) -> Repair:
    if repair.status.in_maintenance_since:
        return _in_maintenance(repair)
    if touched(repair):
        return _after_step(repair)
    ending = reasons.to_end(repair) or _given_up(repair)
    if ending and ending[0] is PlannedEnd.RELEASED and reasons.is_new_node(repair):
        return _check(repair)
    if ending:
        return give_up(repair, ending)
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
        return give_up(repair, (PlannedEnd.SKIPPED, f"{pods.names(verdicts.cannot_die)} cannot die"))
    if rung and needs_silent_agent(repair, rung):
        return repair.wait(WaitReason.AGENT_SILENT, f"{rung} needs the node's agent, which is silent", person=True)
    if no_slot:
        return repair.waits(no_slot)
    return start_drain(repair.replace(boot_id=repair.snapshot.boot_id), verdicts)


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
