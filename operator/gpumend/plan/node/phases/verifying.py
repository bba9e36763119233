"""Verifying: only the checks, or a person's word, give a node back."""

from gpumend.api.base import span
from gpumend.api.remediation import CheckProgress, GpuRemediation, Outcome, RemediationStatus, Wait, WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Phase
from gpumend.plan import lemons, other_controllers, queries
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.phases import recovery
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks, confirm
from gpumend.plan.node.verify.baseline import CheckOutcome, CheckResult

_RECOVERED = "Recovered"


def _checks_recovery(repair: Repair) -> bool:
    """Whether the checks follow a wait for recovery, and no step."""
    return repair.only_waits and not (repair.running or repair.was_quarantined)


def _failed(repair: Repair, message: str) -> Repair:
    if repair.was_quarantined:
        return quarantine(repair, "ReleaseFailed", f"the release failed its checks: {message}")
    if _checks_recovery(repair):
        return recovery.not_confirmed(repair, message)
    if repair.status.continues and not (repair.status.steps or repair.fault_remains):
        return quarantine(repair, "NoStepLeft", f"it registered again, and failed its checks: {message}")
    return repair.finish_step(Outcome.FAILED, message).enter(Phase.WAITING, checks=None, checks_failed=message)


def _with_awaited_news(repair: Repair) -> Repair:
    """Records the new faults that are only waited out. They say nothing against the step."""
    rung = repair.running.rung if repair.running else None
    return repair.add_faults(new.fault for new in repair.new_faults if new.waits_first and rung not in new.ladder)


def _new_fault(repair: Repair) -> Repair:
    step = repair.running
    news = [response.fault for response in repair.new_faults]
    repair = repair.add_faults(news)
    if step and step.gpus:
        news = [fault for fault in news if fault.is_gpu and fault.pci in (None, *step.gpus)]
    if fault := worst_fault(news):
        return _failed(repair, f"{fault.title} appeared during the checks")
    # Another device's fault says nothing against this step, and is no reason for a stronger one.
    return repair.finish_step(Outcome.SUCCEEDED, "then another GPU failed").enter(Phase.WAITING, checks=None)


def _counts_as_recovery(status: RemediationStatus) -> bool:
    """Whether `limits.recoveries` applies. A drill or a shared incident says nothing about the node."""
    return not (queries.is_drill(status) or status.shared_incidents)


def _recovered_by_itself(record: GpuRemediation) -> bool:
    return record.status.reason == _RECOVERED and _counts_as_recovery(record.status)


def _recovered(repair: Repair, note: str) -> Repair:
    """The fault went without a step. One that keeps doing so would cost a cordon and a drain each time."""
    limits = repair.policy.limits
    earlier = sum(map(_recovered_by_itself, ladder.machine_history(repair, span(limits.resets_within))))
    if earlier >= limits.recoveries and repair.status.faults and _counts_as_recovery(repair.status):
        message = f"faults have come and gone {earlier + 1} times in {limits.resets_within}"
        return quarantine(repair, "KeepsRecurring", message)
    return repair.end(Phase.SUCCEEDED, _RECOVERED, f"it recovered without a further step: {note}", answered=True)


def _passed(repair: Repair, note: str) -> Repair:
    step = repair.running
    repair = repair.finish_step(Outcome.SUCCEEDED, note)
    released = repair.status.checks is not None and repair.status.checks.release_id is not None
    if not released and (why := lemons.over_limit(repair.snapshot, repair.record.replace(status=repair.status))):
        # The repair has worked, so it does not count towards the failure brake.
        return quarantine(repair, lemons.LEMON, why).replace(failed_at=None)
    if step:
        return repair.end(Phase.SUCCEEDED, "Repaired", f"{step.rung} worked: {note}", answered=True)
    release, progress = repair.record.spec.release, repair.status.checks
    if release and progress and progress.release_id:
        return repair.end(Phase.SUCCEEDED, "Released", f"released by {release.by or 'request'}: {note}", answered=True)
    if repair.request_is_open and (unmet := repair.unmet_request):
        outcome = f"{unmet.rung} {unmet.outcome}: {unmet.message}"
        message = f"{outcome}. The node passes its checks, so nothing stronger is tried"
        return repair.end(Phase.CANCELLED, "RequestNotMet", message, answered=True)
    return _recovered(repair, note)


def _after_passing(repair: Repair, progress: CheckProgress, note: str) -> Repair:
    """Ends the repair, unless it has faults that these checks were not about."""
    confirmed = {fault.key for fault in confirm.subjects(repair)}
    if all(response.fault.key in confirmed for response in repair.awaited):
        return _passed(concluded(repair, progress), note)
    cured = recovery.after_cure(repair).finish_step(Outcome.SUCCEEDED, note)
    return concluded(cured, progress).enter(Phase.WAITING)


def _out_of_time(repair: Repair, result: CheckResult) -> Repair:
    if result.mark is CheckOutcome.FAILING or _checks_recovery(repair):
        return _failed(repair, f"at the deadline, {result.message}")
    message = f"the checks were inconclusive: {result.message}"
    return quarantine(repair.finish_step(Outcome.INTERRUPTED, message), "ChecksInconclusive", message)


def concluded(repair: Repair, progress: CheckProgress) -> Repair:
    """The repair as it is once these checks have an outcome, whichever that is."""
    return repair.replace(
        boot_id=repair.snapshot.boot_id, handled_release=progress.release_id or repair.status.handled_release
    )


def current_checks(repair: Repair) -> CheckProgress:
    """The checks under way, joined to a release that has come since they began."""
    progress, release = repair.status.checks or checks.begin(repair), repair.release
    if release and release.id != progress.release_id:
        return checks.begin(repair) if release.replaced else progress.replace(release_id=release.id)
    return progress


def other_controller(repair: Repair) -> Wait | None:
    """Another controller may be about to reboot the node or unload its driver, so nothing can be concluded."""
    if repair.snapshot.node and (work := other_controllers.driver_work(repair.snapshot.node)):
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=work)
    return gates.locked(repair)


def _with_time_made_up(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Gives the checks their whole time again after a wait that was no fault of the node."""
    stored = repair.record.status.waiting
    if (
        stored
        and stored.reason in (WaitReason.OTHER_CONTROLLER, WaitReason.PAUSED, WaitReason.WRITE_REFUSED)
        and not repair.snapshot.refused
    ):
        whole = max(repair.after(repair.policy.timers.verify), checks.deadline(repair, progress))
        return progress.replace(deadline=whole)
    return progress


def _with_settling_time(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Notes when the checks were first seen to pass, on the operator's own clock."""
    passing = span(repair.policy.timers.settle) and checks.before_settling(repair).mark is CheckOutcome.PASSED
    if passing:
        return progress.replace(passed_at=progress.passed_at or repair.now)
    return progress.replace(passed_at=None) if checks.answer(repair) is None else progress


def judged(repair: Repair, progress: CheckProgress) -> tuple[Repair, CheckProgress, CheckResult]:
    """The result of the checks so far, with the settling time noted."""
    progress = _with_settling_time(repair, progress)
    repair = repair.replace(checks=progress)
    return repair, progress, checks.judge(repair, progress)


def waiting_for_checks(repair: Repair, progress: CheckProgress, result: CheckResult) -> tuple[Repair, bool]:
    """The repair as it waits for checks that have no outcome yet, and whether their time is up."""
    progress = _with_time_made_up(repair, progress)
    deadline = checks.deadline(repair, progress)
    if result.mark is not CheckOutcome.SETTLING and repair.now >= deadline and not repair.snapshot.refused:
        return repair, True
    repair, again = checks.renew_if_inconclusive(repair.replace(checks=progress), progress)
    until = result.until if result.mark is CheckOutcome.SETTLING else min(result.until or again or deadline, deadline)
    return repair.wait(WaitReason.CHECKS, result.message, until, person=repair.details.job_problem is not None), False


def verifying(repair: Repair) -> Repair:
    """Runs the checks, and ends the repair or sends it back for the next step."""
    progress, release = current_checks(repair), repair.release
    repair = _with_awaited_news(repair.replace(checks=progress))
    paused = gates.node_paused(repair)
    if release and release.force and not (repair.order_in_flight or paused):
        message = f"released by {release.by or 'request'}, without checks"
        done = concluded(repair, progress).finish_step(Outcome.INTERRUPTED, message)
        return done.end(Phase.CANCELLED, "Released", message, answered=True)
    if repair.new_faults:
        return _new_fault(concluded(repair, progress))
    if _checks_recovery(repair) and not release and recovery.remaining(repair, load=bool(progress.load_seconds)):
        return repair.enter(Phase.WAITING, checks=None)
    if wait := other_controller(repair):
        return repair.waits(wait)

    repair, progress, result = judged(repair, progress)
    if result.mark is CheckOutcome.PASSED:
        return repair.waits(paused) if paused else _after_passing(repair, progress, result.message)
    if result.mark is CheckOutcome.FAILED:
        return _failed(concluded(repair, progress), result.message)
    repair, overdue = waiting_for_checks(repair, progress, result)
    return _out_of_time(concluded(repair, progress), result) if overdue else repair
