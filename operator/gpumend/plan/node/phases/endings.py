"""Why work ends before its next step, and what then becomes of the node."""

from dataclasses import replace

from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import Wait
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Mode, Phase
from gpumend.plan import precedence, queries, remediations
from gpumend.plan.node import claims, gates, ladder
from gpumend.plan.node.drain import pods, workloads
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.purposes import Ending
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.triage import FaultResponse


def _is_certain(repair: Repair, response: FaultResponse) -> bool:
    """Whether the fault's own repair would cordon the node without a wait or a check."""
    recorded = any(fault.key == response.fault.key for fault in repair.status.faults)
    return not response.stuck and (recorded or not queries.needs_recheck(response.fault, repair.snapshot))


def faults_that_go_first(repair: Repair) -> list[FaultResponse]:
    """The faults whose repair planned work must not stand in the way of."""
    if repair.purpose.repairs or repair.order_in_flight:
        return []
    acted_on = (each for each in repair.faults.present if not (each.withdrawn or each.mode is Mode.OBSERVE))
    # A release puts the recorded faults to the checks.
    released = {fault.key for fault in repair.status.faults} if repair.release else set()
    found = [each for each in acted_on if each.fault.key not in released and repair.purpose.yields_to(each)]
    if remediations.needs_checks(repair.status):
        return [each for each in found if _is_certain(repair, each)]
    return [each for each in found if not (each.stuck and workloads.restart_blocker(repair, each))]


def superseded_by(repair: Repair, faults: list[FaultResponse], message: str) -> Ending:
    return Ending(PlannedEnd.SUPERSEDED, message, any(_is_certain(repair, each) for each in faults))


def taken_over(repair: Repair) -> Ending | None:
    newcomer = precedence.next_in_line(repair.snapshot, repair.current)
    if newcomer and precedence.takes_over(precedence.claimant(newcomer), repair.current):
        return Ending(PlannedEnd.SUPERSEDED, f"GpuRemediation {newcomer.name} was asked for", passes_hold_on=True)
    if repair.release and repair.purpose.for_person and remediations.needs_checks(repair.status):
        return None
    faults = faults_that_go_first(repair)
    fault = worst_fault(each.fault for each in faults)
    return superseded_by(repair, faults, f"{fault.title} goes first") if fault else None


def _not_worth_it(repair: Repair) -> Ending | None:
    """Why planned work is dropped: it cannot run, or it is optional and would have to wait."""
    purpose = repair.purpose
    if not purpose.repairs and (why := ladder.cannot_run(repair)) and purpose.wait_for_test(why) is None:
        return Ending(PlannedEnd.SKIPPED, why)
    if not purpose.optional:
        return None
    if wait := gates.before_step(repair, None) or gates.locked(repair):
        return Ending(PlannedEnd.CALLED_OFF, wait.message)
    verdicts = pods.judge(repair, None)
    there = [*verdicts.finishing, *verdicts.leaving]
    return Ending(PlannedEnd.GAVE_WAY, f"{pods.names(there)} is on the node") if there else None


def reason_to_stop(repair: Repair) -> Ending | None:
    """Why a step that has not begun must not begin."""
    return taken_over(repair) or repair.purpose.called_off() or _not_worth_it(repair)


def as_failed(repair: Repair) -> Repair:
    """Marks planned work as having failed on this node, which counts towards stopping it everywhere."""
    return repair.replace(failed_at=repair.status.failed_at or repair.now)


def back_to_waiting(repair: Repair) -> Repair:
    return repair.enter(Phase.WAITING, checks=None, drain=None)


def _hand_over_wait(repair: Repair, ending: Ending) -> Wait | None:
    """A node that passes from planned work to a repair begins to count in the cordon budget."""
    newcomer = precedence.next_in_line(repair.snapshot, repair.current)
    if repair.purpose.repairs or (newcomer and newcomer.spec.planned):
        return None
    wait = claims.cordon_wait(repair)
    return wait and wait.replace(message=f"{ending.message}; {wait.message}")


def stop(repair: Repair, ending: Ending) -> Repair:
    """Ends the work with no further step. A node in doubt passes to the next record, or else to the checks."""
    status, passes_on = repair.status, ending.passes_hold_on and repair.held
    handled = repair.release.id if repair.release else status.handled_release
    if not repair.purpose.repairs and remediations.step_ran(status):
        repair = as_failed(repair)
    quarantined_for = status.carried_over.quarantine if status.carried_over else None
    if quarantined_for and repair.purpose.for_person and ending.reason != PlannedEnd.RELEASED:
        return quarantine(repair.replace(handled_release=handled), "NoStepLeft", quarantined_for)
    if not ending.passes_hold_on and status.phase is not Phase.PENDING and remediations.needs_checks(status):
        if repair.release and repair.purpose.for_person:
            # A person has looked, so what is listed now is put to the checks rather than taken for a new fault.
            repair = repair.add_faults(response.fault for response in repair.faults.new)
        return checks.start(repair)
    if repair.held and (wait := _hand_over_wait(repair, ending) if passes_on else gates.node_paused(repair)):
        return back_to_waiting(repair).waits(wait)
    phase = Phase.SUCCEEDED if ending.reason == PlannedEnd.COMPLETED else Phase.CANCELLED
    ended = pods.account_for_leavers(repair).end(phase, ending.reason, ending.message, handled_release=handled)
    return replace(ended, passes_hold_on=passes_on)


def make_way(repair: Repair) -> Repair | None:
    """The repair after it has stopped, or has left its cordon to a Critical fault. None if it goes on."""
    if ending := reason_to_stop(repair):
        return stop(repair, ending)
    if not claims.must_give_cordon_back(repair):
        return None
    queued = pods.account_for_leavers(repair).enter(Phase.PENDING, drain=None, recovery=None)
    return queued.replace(cordoned_at=None, isolation=None).waits(claims.gave_way_wait())
