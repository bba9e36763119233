"""WaitForRecovery: the node stays cordoned, with no repair slot, until its faults have stayed away."""

from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.remediation import RecoveryProgress, Wait, WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Phase, Source, StepKind
from gpumend.plan import node_faults, shared
from gpumend.plan.maintenance import questions
from gpumend.plan.node import gates
from gpumend.plan.node.drain import pods, scope
from gpumend.plan.node.phases.device_plugin import restart_for_rejected_pods
from gpumend.plan.node.phases.waiting import waiting
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks, confirm
from gpumend.plan.node.verify import load as load_test

LEAST_BETWEEN_LOAD_TESTS = timedelta(seconds=5)


def join_incidents(repair: Repair) -> Repair:
    """Records the shared incidents that the node is part of. It stays a member while the others recover."""
    ours = (fault for fault in repair.status.faults if shared.is_put_down_to(fault, repair.snapshot.shared_incidents))
    joined = {*(repair.status.shared_incidents or ()), *map(shared.incident_id, ours)}
    return repair.replace(shared_incidents=sorted(joined)) if joined else repair


def _progress(repair: Repair) -> RecoveryProgress:
    return repair.status.recovery or RecoveryProgress(started_at=repair.now)


def _needs_release(repair: Repair, fault: Fault) -> str | None:
    """Why a fault's absence proves nothing, so that a person has to give the node back."""
    if confirm.needs_load(fault):
        return "cannot be seen on an idle GPU"
    return "went with a GpuHealth that was deleted, which is no cure" if repair.faults.is_forgotten(fault) else None


def is_left_to_checks(repair: Repair, fault: Fault) -> bool:
    """Whether it is an Xid that is put down to a switch. Its line never goes away, so only the checks can end it."""
    faults = repair.faults
    return shared.is_nvlink_error(fault) and faults.is_shared(fault) and not faults.may_be_shared_until(fault)


def remaining(repair: Repair, *, load: bool = False) -> list[Fault]:
    """The awaited faults that have not gone. With `load`, not those that a load test is about to judge."""
    faults = (
        response.fault for response in repair.faults.awaited if not (load and load_test.can_clear(response.fault))
    )
    waited_for = (fault for fault in faults if not is_left_to_checks(repair, fault))
    return [fault for fault in waited_for if repair.faults.is_listed(fault) or _needs_release(repair, fault)]


def not_confirmed(repair: Repair, message: str) -> Repair:
    """Goes back to waiting after checks that did not pass. That is no reason for a stronger step."""
    progress = _progress(repair).replace(checks_failed=message)
    # The next checks are put off as if the faults had only just gone.
    progress = progress.replace(clear_since=progress.clear_since and repair.now)
    return repair.enter(Phase.WAITING, checks=None, recovery=progress)


def _overdue_at(repair: Repair) -> datetime:
    expected = node_faults.expected_until((each.fault for each in repair.faults.awaited), repair.policy)
    started = _progress(repair).started_at
    return max(started, expected or started) + span(repair.policy.timers.recovery)


def takes_long(repair: Repair) -> bool:
    """Whether the wait has lasted, or the faults have come back, so much that a person should look."""
    progress = repair.status.recovery
    if progress is None or not repair.purpose.only_waits or repair.faults.in_shared_incident:
        return False
    if progress.clear_since and not progress.checks_failed and checks.can_begin(repair):
        return progress.relapses > repair.policy.limits.recoveries
    overdue = repair.now >= _overdue_at(repair)
    return overdue or progress.relapses > repair.policy.limits.recoveries


def _tracked(repair: Repair, *, clear: bool) -> RecoveryProgress:
    progress = _progress(repair)
    if clear:
        return progress.replace(clear_since=progress.clear_since or repair.now)
    relapsed = progress.clear_since is not None
    return progress.replace(clear_since=None, relapses=progress.relapses + relapsed)


def _check_at(repair: Repair, progress: RecoveryProgress) -> datetime:
    timers = repair.policy.timers
    # Neither rejections nor a failed test can come back by themselves while the node is cordoned.
    may_relapse = any(each.fault.source not in (Source.KUBELET, Source.NETWORK_TEST) for each in repair.faults.awaited)
    delay = span(timers.clear_for) if may_relapse else timedelta(0)
    if progress.checks_failed:
        delay = max(delay, span(timers.recheck), checks.LEAST_RECHECK)
    return (progress.clear_since or repair.now) + delay


def _when_clear(repair: Repair, progress: RecoveryProgress) -> Repair:
    """The faults have gone. Once they have stayed away, the checks begin."""
    check_at = _check_at(repair, progress)
    if repair.now < check_at:
        failed = f"; the last checks did not pass: {progress.checks_failed}" if progress.checks_failed else ""
        return repair.wait(WaitReason.RECOVERY, f"the fault has gone, and must stay away{failed}", check_at)
    if not checks.can_begin(repair):
        return repair.wait(WaitReason.RECOVERY, f"the fault has gone, but {checks.not_ready(repair)}")
    return checks.start(repair)


def _wait_with_others(repair: Repair, fault: Fault) -> Wait:
    """The wait of a shared incident's member."""
    where = shared.domain_of(fault, repair.snapshot.location)
    together = f"with other nodes{f', in {where}' if where else ''}"
    message = f"{fault.title} came together {together}, so nothing is evicted or rebooted for it"
    if not (_needs_release(repair, fault) or shared.needs_release(shared.incident_id(fault))):
        return Wait(reason=WaitReason.SHARED_INCIDENT, message=message)
    summary = f"{message}. The node does not return by itself. Mend the cause"
    return repair.wait_for_release(WaitReason.SHARED_INCIDENT, summary)


def _wait_for(repair: Repair, faults: list[Fault]) -> Wait:
    """What the node waits for while these faults are there."""
    fault = worst_fault(faults) or faults[0]
    windows = [until for each in faults if (until := repair.faults.may_be_shared_until(each))]
    if member := next(filter(repair.faults.is_shared, faults), None):
        return _wait_with_others(repair, member).replace(until=min(windows, default=None))
    if windows:
        message = f"{fault.title} may have a cause outside the node, so evictions wait for other nodes to show it"
        return Wait(reason=WaitReason.MAY_BE_SHARED, message=message, until=min(windows))
    for each in faults:
        if each.source == Source.NETWORK_TEST:
            summary = f"a network test convicted it: {each.message}. Mend its link, then test it again or release it"
            return Wait(reason=WaitReason.RECOVERY, message=summary, needs_person=True)
        if why := _needs_release(repair, each):
            return repair.wait_for_release(WaitReason.RECOVERY, f"{each.title} {why}. Mend its cause", person=True)
    also = ", and for a reboot or a release" if node_faults.lasts_until_reboot(fault) else ""
    message = f"waiting for {fault.title} to go away{also}"
    return Wait(reason=WaitReason.RECOVERY, message=message, until=_overdue_at(repair))


def _as_current_step(repair: Repair) -> Repair:
    """Makes WaitForRecovery the current step, and notes whether its faults are there."""
    step = StepKind.WAIT_FOR_RECOVERY
    drain = repair.status.drain if repair.status.rung is step else None
    progress = _tracked(repair, clear=not remaining(repair))
    return repair.replace(plan=list(repair.purpose.ladder), rung=step, drain=drain, recovery=progress)


def _load_test_at(repair: Repair, faults: list[Fault]) -> datetime | None:
    """When a load test is next to show whether a slowdown has gone. None if none can."""
    if remaining(repair, load=True) or questions.cannot_test(repair.snapshot):
        return None
    # A power brake on a whole rack is not helped by more load.
    if any(repair.faults.is_shared(fault) or repair.faults.may_be_shared_until(fault) for fault in faults):
        return None
    progress, timers = _progress(repair), repair.policy.timers
    if progress.load_tested_at:
        return progress.load_tested_at + max(span(timers.recovery), LEAST_BETWEEN_LOAD_TESTS)
    return progress.started_at + span(timers.clear_for)


def _test_under_load(repair: Repair) -> Repair:
    progress = checks.begin(repair).replace(load_seconds=load_test.seconds(repair))
    tested = _progress(repair).replace(load_tested_at=repair.now)
    return repair.enter(Phase.VERIFYING, checks=progress, recovery=tested)


def recovering(repair: Repair) -> Repair:
    """Has the pods in the way evicted, waits, and starts the checks when the time has come."""
    repair = _as_current_step(repair)
    if repair.faults.awaited_with_drain and not pods.judge(repair, StepKind.WAIT_FOR_RECOVERY).clear:
        return waiting(repair)
    repair = pods.account_for_leavers(repair).replace(drain=None)
    faults = remaining(repair)
    if not faults:
        return _when_clear(repair, _progress(repair))
    if any(fault.source == Source.KUBELET for fault in faults):
        return restart_for_rejected_pods(repair)
    stopped = gates.blocking_reason(repair)
    if stopped and stopped.needs_person:
        return repair.waits(stopped)
    wait, test_at = _wait_for(repair, faults), _load_test_at(repair, faults)
    if test_at is None or stopped:
        return repair.waits(wait)
    if test_at <= repair.now and checks.can_begin(repair) and not scope.users(repair).pods:
        return _test_under_load(repair)
    return repair.waits(wait.replace(until=test_at))
