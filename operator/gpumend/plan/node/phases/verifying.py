"""Verifying: only the checks, or a person's word, give a node back."""

from gpumend.api.base import span
from gpumend.api.maintenance import PlannedEnd
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import CheckProgress, GpuRemediation, Outcome, Release, RemediationStatus, Wait, WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import NODE_SOURCES, OrderReason, OrderState, Phase
from gpumend.plan import lemons, other_controllers, queries, remediations, shared, withdrawn
from gpumend.plan.node import claims, gates, ladder
from gpumend.plan.node.drain import monitors, pods
from gpumend.plan.node.phases import recovery
from gpumend.plan.node.phases.endings import (
    as_failed,
    back_to_waiting,
    faults_that_go_first,
    reason_to_stop,
    stop,
    superseded_by,
)
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.purposes import Ending
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks, confirm, load
from gpumend.plan.node.verify.baseline import CheckOutcome, CheckResult, replaced
from gpumend.plan.triage import FaultResponse

_RECOVERED = "Recovered"


def _checks_recovery(repair: Repair) -> bool:
    """Whether the checks follow a wait for recovery, and no step."""
    return repair.purpose.only_waits and not (repair.running or repair.was_quarantined)


def _confirms_link_fault(repair: Repair) -> bool:
    """Whether the GPUs have failed their check, when all that was held against them had been put down to a switch."""
    reply, awaited = checks.answer(repair), (each.fault for each in repair.faults.awaited)
    failed = reply is not None and reply.state is OrderState.FAILED
    return failed and all(recovery.is_left_to_checks(repair, fault) for fault in awaited)


def _failed(repair: Repair, message: str) -> Repair:
    if not repair.purpose.repairs:  # No stronger step follows: a person should see what became of a healthy node.
        return as_failed(quarantine(repair.finish_step(Outcome.FAILED, message), PlannedEnd.CHECKS_FAILED, message))
    if repair.was_quarantined:
        return quarantine(repair, "ReleaseFailed", f"the release failed its checks: {message}")
    if old := checks.confirmed_old_faults(repair):
        return repair.add_faults(old).enter(Phase.WAITING, checks=None, checks_failed=message)
    if _checks_recovery(repair) and not _confirms_link_fault(repair):
        return recovery.not_confirmed(repair, message)
    if repair.status.continues and not (repair.status.steps or repair.faults.remain):
        return quarantine(repair, "NoStepLeft", f"it registered again, and failed its checks: {message}")
    return repair.finish_step(Outcome.FAILED, message).enter(Phase.WAITING, checks=None, checks_failed=message)


def _with_new_awaited_faults(repair: Repair) -> Repair:
    """Records the new faults that are only waited out. They say nothing against the step."""
    step = repair.running.rung if repair.running else None
    return repair.add_faults(new.fault for new in repair.faults.new if new.waits_first and step not in new.ladder)


def _new_fault(repair: Repair) -> Repair:
    step = repair.running
    news = [response.fault for response in repair.faults.new]
    repair = repair.add_faults(news)
    if step and step.gpus:
        news = [fault for fault in news if fault.is_gpu and fault.pci in (None, *step.gpus)]
    if fault := worst_fault(news):
        return _failed(repair, f"{fault.title} appeared during the checks")
    # Another device's fault says nothing against this step, and is no reason for a stronger one.
    return repair.finish_step(Outcome.SUCCEEDED, "then another GPU failed").enter(Phase.WAITING, checks=None)


def _load_can_raise(repair: Repair, response: FaultResponse) -> bool:
    fault = response.fault
    is_echo = shared.is_echo(fault, repair.snapshot.location)
    from_outside = is_echo or shared.may_be_shared(fault) or fault.source in NODE_SOURCES
    return fault.is_gpu and not (from_outside or response.stuck)


def _passed_to_repair(repair: Repair, progress: CheckProgress) -> Repair | None:
    """Ends planned work if a fault has come. After a step, one that is waited out gets until the checks' deadline."""
    faults, changed = faults_that_go_first(repair), remediations.needs_checks(repair.status)
    if not faults:
        return None
    deadline, first = checks.deadline(repair, progress), faults[0].fault
    if changed and all(response.waits_first for response in faults) and repair.now < deadline:
        return repair.wait(WaitReason.CHECKS, f"waiting for {first.title} to go away", deadline)
    message = f"{first.title} appeared during the checks: {first.message[:500]}"
    repair = repair.finish_step(Outcome.FAILED, message)
    if changed or any(_load_can_raise(repair, each) for each in faults):
        repair = as_failed(repair)
    return stop(repair, superseded_by(repair, faults, message))


def _no_verdict(repair: Repair, message: str) -> Repair:
    """A test that came to no verdict says nothing against the node, and nothing for it."""
    message = f"the test came to no verdict: {message}"
    if repair.purpose.wait_for_test(message) is None:
        return stop(repair, Ending(PlannedEnd.SKIPPED, message))
    return back_to_waiting(repair).replace(
        retest_at=repair.after(repair.policy.drain.retry_after), checks_failed=message
    )


def _only_tests(repair: Repair, progress: CheckProgress) -> bool:
    return repair.purpose.is_test and bool(progress.load_seconds) and not remediations.needs_checks(repair.status)


def _test_stopped(repair: Repair, progress: CheckProgress) -> Repair | None:
    """A test changes nothing, so it can stop at any moment and needs no further checks."""
    if not _only_tests(repair, progress):
        return None
    reply, optional = checks.answer(repair), repair.purpose.optional
    ending = reason_to_stop(repair) or repair.purpose.may_be_cured
    if reply and reply.state is not OrderState.INCONCLUSIVE:
        # Work that waits matters more than the settling time.
        enough = reply.state is OrderState.SUCCEEDED and optional and ending and not gates.node_paused(repair)
        return _passed(repair, reply.message[:1000]) if enough else None
    if ending or gates.before_step(repair, None) or not pods.judge(repair, None).clear:
        return back_to_waiting(repair)
    if reply and reply.reason == OrderReason.WORKLOAD_PRESENT and optional:
        return stop(repair, Ending(PlannedEnd.GAVE_WAY, reply.message[:1000]))
    return _no_verdict(repair, reply.message[:1000]) if reply else None


def _interrupted(repair: Repair, progress: CheckProgress) -> Repair | None:
    """The repair after something has made the checks pointless. None if they go on."""
    if not repair.purpose.repairs:
        return _passed_to_repair(repair, progress) or _test_stopped(repair, progress)
    if repair.faults.new:
        return _new_fault(_concluded(repair, progress))
    relapsed = _checks_recovery(repair) and recovery.remaining(repair, load=bool(progress.load_seconds))
    return repair.enter(Phase.WAITING, checks=None) if relapsed and not repair.release else None


def _observed_dead_gpu(repair: Repair) -> str | None:
    """A Critical fault that came with planned work, and that the policy only observes."""
    began, recorded = repair.status.started_at or repair.now, {fault.key for fault in repair.status.faults}
    dead = (each.fault for each in repair.faults.present if queries.is_dead(each) and each.fault.key not in recorded)
    return next((f"{fault.title} appeared during the checks" for fault in dead if repair.began(fault) >= began), None)


def _counts_as_recovery(status: RemediationStatus) -> bool:
    """Whether `limits.recoveries` applies. A drill or a shared incident says nothing about the node."""
    return not (remediations.is_drill(status) or status.shared_incidents)


def _recovered_by_itself(record: GpuRemediation) -> bool:
    return record.status.reason == _RECOVERED and _counts_as_recovery(record.status)


def _recovered(repair: Repair, note: str) -> Repair:
    """The fault went without a step. One that keeps doing so would cost a cordon and a drain each time."""
    limits = repair.policy.limits
    earlier = sum(map(_recovered_by_itself, ladder.machine_history(repair, span(limits.resets_within))))
    if earlier >= limits.recoveries and repair.status.faults and _counts_as_recovery(repair.status):
        message = f"faults have come and gone {earlier + 1} times in {limits.resets_within}"
        return quarantine(repair, "KeepsRecurring", message)
    if repair.status.device_plugin:
        message = f"the device plugin was restarted: {note}"
        return repair.end(Phase.SUCCEEDED, "DevicePluginRestarted", message, answered=True)
    return repair.end(Phase.SUCCEEDED, _RECOVERED, f"it recovered without a further step: {note}", answered=True)


def _lemon(repair: Repair) -> str | None:
    """Why the policy keeps a machine that has passed its checks. Only a new episode can be the one too many."""
    snapshot, limit = repair.snapshot, repair.policy.limits.hardware_episodes
    if not limit:
        return None
    machine = lemons.KnownMachine(
        snapshot.name, lemons.slots_of(snapshot.health.status.gpus if snapshot.health else ())
    )
    count = lemons.episodes_with(repair.current, machine, snapshot.hardware_history, repair.now)
    message = f"it passes its checks, but has had {count} hardware episodes in {lemons.PERIOD.days} days"
    return message if count >= limit else None


def _completed(repair: Repair, note: str) -> Repair:
    for step in repair.status.steps:
        if step.outcome in (Outcome.FAILED, Outcome.INTERRUPTED):
            message = f"{step.rung} {step.outcome}: {step.message}. The node passes its checks, and is given back"
            return as_failed(repair).end(Phase.CANCELLED, PlannedEnd.STEP_FAILED, message)
    answered = bool(repair.status.faults) or replaced(repair)
    return repair.end(Phase.SUCCEEDED, PlannedEnd.COMPLETED, note, answered=answered or None)


def _passed(repair: Repair, note: str) -> Repair:
    step, carried, purpose = repair.running, repair.status.carried_over, repair.purpose
    repair = repair.finish_step(Outcome.SUCCEEDED, note)
    released = repair.status.checks is not None and repair.status.checks.release_id is not None
    if not released and carried and carried.quarantine:
        return quarantine(repair, "NoStepLeft", carried.quarantine)
    if not purpose.repairs:
        return _completed(repair, note)
    if not released and (why := _lemon(repair)):
        # The repair has worked, so it does not count towards the failure brake.
        return quarantine(repair, lemons.LEMON, why).replace(failed_at=None)
    if step:
        return repair.end(Phase.SUCCEEDED, "Repaired", f"{step.rung} worked: {note}", answered=True)
    release, progress = repair.record.spec.release, repair.status.checks
    if release and progress and progress.release_id:
        return repair.end(Phase.SUCCEEDED, "Released", f"released by {release.by or 'request'}: {note}", answered=True)
    if unmet := purpose.unmet:
        outcome = f"{unmet.rung} {unmet.outcome}: {unmet.message}"
        message = f"{outcome}. The node passes its checks, so nothing stronger is tried"
        return repair.end(Phase.CANCELLED, "RequestNotMet", message, answered=True)
    return _recovered(repair, note)


def _after_passing(repair: Repair, progress: CheckProgress, note: str) -> Repair:
    """Ends the repair, unless it has faults that these checks were not about."""
    confirmed = {fault.key for fault in confirm.subjects(repair)}
    if all(response.fault.key in confirmed for response in repair.faults.awaited):
        return _passed(_concluded(repair, progress), note)
    cured = confirm.after_cure(repair).finish_step(Outcome.SUCCEEDED, note)
    return _concluded(cured, progress).enter(Phase.WAITING)


def _out_of_time(repair: Repair, result: CheckResult) -> Repair:
    if result.outcome is CheckOutcome.FAILING or _checks_recovery(repair) or not repair.purpose.repairs:
        return _failed(repair, f"at the deadline, {result.message}")
    message = f"the checks were inconclusive: {result.message}"
    return quarantine(repair.finish_step(Outcome.INTERRUPTED, message), "ChecksInconclusive", message)


def _concluded(repair: Repair, progress: CheckProgress) -> Repair:
    """The repair as it is once these checks have an outcome, whichever that is."""
    return repair.replace(
        boot_id=repair.snapshot.boot_id, handled_release=progress.release_id or repair.status.handled_release
    )


def _current_checks(repair: Repair) -> CheckProgress:
    """The checks under way, joined to a release that has come since they began."""
    progress, release = repair.status.checks or checks.begin(repair), repair.release
    if progress.load_seconds and not checks.is_ordered(repair):
        progress = load.unless_pods_came(progress, repair)
    if release and release.id != progress.release_id:
        return checks.begin(repair) if release.replaced else progress.replace(release_id=release.id)
    return progress


def _other_controller(repair: Repair) -> Wait | None:
    """Another controller may be about to reboot the node or unload its driver, so nothing can be concluded."""
    node = repair.snapshot.node
    if node and (work := other_controllers.driver_work(node) or other_controllers.network_driver_work(node)):
        return Wait(reason=WaitReason.OTHER_CONTROLLER, message=work)
    return gates.locked(repair)


def _with_time_made_up(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Gives the checks their whole time again after a wait that was no fault of the node."""
    stored = repair.record.status.waiting
    if (
        stored
        and stored.reason in (*claims.CHECKS_STAND_STILL, WaitReason.WRITE_REFUSED)
        and not repair.snapshot.refused
    ):
        whole = max(repair.after(repair.policy.timers.verify), checks.deadline(repair, progress))
        return progress.replace(deadline=whole)
    return progress


def _with_time_for_driver(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Doubles the checks' time if half of it has passed without a driver. The GPU Operator gives its own 21 minutes."""
    snapshot, usual = repair.snapshot, span(repair.policy.timers.verify)
    driver = snapshot.health.status.driver if snapshot.health and snapshot.agent_answers else None
    if driver is None or driver.state != "Unavailable" or repair.now < progress.started_at + usual / 2:
        return progress
    doubled = progress.started_at + 2 * usual
    return progress.replace(deadline=max(doubled, progress.deadline or doubled))


def _with_settling_time(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Notes when the checks were first seen to pass, on the operator's own clock."""
    passing = span(repair.policy.timers.settle) and checks.before_settling(repair).outcome is CheckOutcome.PASSED
    if passing:
        return progress.replace(passed_at=progress.passed_at or repair.now)
    return progress.replace(passed_at=None) if checks.answer(repair) is None else progress


def stale_device_plugins(repair: Repair) -> list[PodFacts]:
    """During the checks: device plugins from before them, which would never offer a withdrawn GPU again."""
    snapshot, progress, step_type = repair.snapshot, repair.status.checks, repair.running_type
    if progress is None or snapshot.node is None or repair.status.boot_id != snapshot.boot_id or repair.purpose.is_test:
        return []
    if step_type and step_type.needs_driver_free:
        plugins = monitors.stopped_by_eviction(repair)
    elif step_type is None and withdrawn.short_resources(snapshot) and not gates.blocking_reason(repair):
        plugins = monitors.device_plugin_pods(repair) if checks.hardware(repair).outcome is CheckOutcome.PASSED else []
    else:
        plugins = []
    return [pod for pod in plugins if pod.created < progress.started_at.replace(microsecond=0)]


def _not_yet(repair: Repair, progress: CheckProgress, result: CheckResult) -> Repair:
    """Waits for checks that have no outcome, until their time is up."""
    settling = result.outcome is CheckOutcome.SETTLING
    if not settling and (wait := pods.refusal_wait(repair, stale_device_plugins(repair))):
        return repair.waits(wait)  # GPUs that stay withdrawn then say nothing against the step.
    progress = _with_time_for_driver(repair, _with_time_made_up(repair, progress))
    deadline = checks.deadline(repair, progress)
    if not settling and repair.now >= deadline and not repair.snapshot.refused:
        if _only_tests(repair, progress) and result.outcome is not CheckOutcome.FAILING:
            return _no_verdict(repair, result.message)
        return _out_of_time(_concluded(repair, progress), result)
    repair, again = checks.renew_if_inconclusive(repair.replace(checks=progress), progress)
    until = result.until if settling else min(result.until or again or deadline, deadline)
    return repair.wait(WaitReason.CHECKS, result.message, until, person=repair.details.job_problem is not None)


def _forced(repair: Repair, progress: CheckProgress, release: Release) -> Repair:
    message = f"released by {release.by or 'request'}, without checks"
    done = _concluded(repair, progress).finish_step(Outcome.INTERRUPTED, message)
    return done.end(Phase.CANCELLED, "Released", message, answered=True)


def verifying(repair: Repair) -> Repair:
    """Runs the checks, and gives the node back, sends it on to its next step or to a repair, or quarantines it."""
    progress, release = _current_checks(repair), repair.release
    repair, paused = repair.replace(checks=progress), gates.node_paused(repair)
    if repair.purpose.repairs:
        repair = _with_new_awaited_faults(repair)
    if release and release.force and not (repair.order_in_flight or paused):
        return _forced(repair, progress, release)
    if moved := _interrupted(repair, progress):
        return moved
    if wait := _other_controller(repair):
        return repair.waits(wait)

    progress = _with_settling_time(repair, checks.with_job_progress(repair, progress))
    repair = repair.replace(checks=progress)
    result = checks.judge(repair, progress)
    if result.outcome is CheckOutcome.FAILED:
        return _failed(_concluded(repair, progress), result.message)
    if result.outcome is not CheckOutcome.PASSED:
        return _not_yet(repair, progress, result)
    if not release and repair.purpose.lacks:
        return back_to_waiting(repair)
    if not repair.purpose.repairs and (why := _observed_dead_gpu(repair)):
        return _failed(_concluded(repair, progress), why)
    return repair.waits(paused) if paused else _after_passing(repair, progress, result.message)
