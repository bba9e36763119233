"""Pending: the node is not held. Is this news, is it due, and is there room?"""

from gpumend.api.base import span
from gpumend.api.remediation import Wait, Why
from gpumend.api.vocabulary import Mode, Phase
from gpumend.plan import checks, gates, ladder, pods, triage, workloads
from gpumend.plan.budget import Urgency
from gpumend.plan.checks import Mark
from gpumend.plan.repair import Repair


def observe(repair: Repair) -> Repair:
    """Record what Enforce would have done."""
    repair, rung = ladder.climb(repair.but(steps=[]))
    would_evict = [pods.affected(pod).but(state="WouldEvict") for pod in pods.in_scope(repair, rung)]
    message = f"Enforce would cordon, evict {len(would_evict)} pod(s), and try {rung}"
    return repair.end(Phase.OBSERVED, "Observed", message, plan=repair.status.plan, evicted_pods=would_evict)


def _take_faults(repair: Repair) -> Repair:
    """Hardware before stuck workloads, and news before old news. What is left out gets a repair of its own later."""
    present = repair.present
    fresh = [t for t in present if not triage.is_old_news(t.fault, repair.view)]
    hardware = [t for t in fresh if not t.stuck]
    if repair.requested:
        chosen = [t for t in hardware if t.mode is not Mode.OBSERVE]
    else:
        chosen = hardware or [t for t in present if not t.stuck] or fresh
    recorded = {fault.key: fault for fault in repair.status.faults}
    faults = [recorded.get(t.fault.key, t.fault) for t in chosen]
    if repair.status.cordoned_at or repair.status.checks_failed:
        faults = list((recorded | {fault.key: fault for fault in faults}).values())
    return repair.but(faults=faults) if faults else repair


def _check_in_service(repair: Repair) -> Repair:
    """Ask the agent, without taking the node from anyone."""
    progress = repair.status.checks or checks.begin(repair)
    repair = repair.but(checks=progress)
    result = checks.hardware(repair)
    handled = repair.release.id if repair.release else repair.status.handled_release
    if result.mark is Mark.PASSED:
        message = "the GPU passes its checks now"
        return repair.end(Phase.CANCELLED, "PassedChecks", message, answered=True, handled_release=handled)
    if result.mark is Mark.FAILED:
        failed = {"checks_failed": result.message, "boot_id": repair.view.boot_id}
        return repair.but(checks=None, handled_release=handled, **failed)
    repair, again = checks.asked_again(repair, progress)
    overdue = repair.now >= progress.started_at + span(repair.policy.timers.verify)
    message = f"the fault counts only if the GPU fails its check now: {result.message}"
    return repair.wait(Why.OLD_NEWS, message, again, person=overdue)


def _in_doubt(repair: Repair) -> bool:
    if repair.release:
        return True
    if repair.requested or repair.status.checks_failed or repair.status.cordoned_at or repair.mode is Mode.OBSERVE:
        return False
    return not repair.fault_remains or all(triage.is_old_news(f, repair.view) for f in repair.status.faults)


def _due(repair: Repair) -> tuple[Repair, Wait | None]:
    if repair.urgency is not Urgency.WORKLOAD:
        return repair, None
    waits = [(t.fault, workloads.not_yet(repair, t)) for t in repair.treatments]
    if due := [fault for fault, wait in waits if wait is None]:
        return repair.but(faults=due), None
    return repair, min((wait for _, wait in waits if wait), key=lambda wait: (wait.until is None, wait.until))


def _reason_to_drop(repair: Repair) -> tuple[str, str] | None:
    view, status = repair.view, repair.status
    if view.policy is None:
        return "NoPolicy", "no policy selects this node"
    if repair.requested:
        known = {gpu.pci for gpu in view.health.status.gpus} if view.health else set()
        unknown = sorted(set(repair.record.spec.gpus) - known)
        return ("NoSuchGPU", f"the node has no GPU at {', '.join(unknown)}") if known and unknown else None
    if not repair.treatments:
        return "NothingToRepair", "no fault calls for a repair any more"
    # A reboot, or a GpuHealth that was deleted, hides a fault without curing it.
    hidden = view.health is None or (status.boot_id != view.boot_id and repair.urgency is not Urgency.WORKLOAD)
    if not (repair.fault_remains or hidden or status.checks_failed or status.cordoned_at):
        return "FaultGone", "the fault went away by itself"
    return None


def _no_room(repair: Repair) -> Wait | None:
    no_cordon = repair.view.room.refuse_cordon(repair.urgency)
    if repair.urgency is not Urgency.WORKLOAD:
        return no_cordon
    # It needs both budgets at once. One reason for either saves a write each time that they take turns being full.
    wait = gates.repair_slot(repair) or no_cordon
    if wait and wait.reason != Why.FAILURE_BRAKE:
        return Wait(reason=Why.REPAIR_BUDGET, message="queued, uncordoned, until the budget has room")
    return wait


def pending(repair: Repair) -> Repair:
    repair = _take_faults(repair)
    if repair.held:
        return _due(repair)[0].enter(Phase.WAITING, checks=None, cordoned_at=repair.status.cordoned_at or repair.now)
    if repair.release and repair.release.force:
        message = f"dismissed by {repair.release.by or 'request'}, without checks"
        return repair.end(Phase.CANCELLED, "Released", message, answered=True, handled_release=repair.release.id)
    if dropped := _reason_to_drop(repair):
        return repair.end(Phase.CANCELLED, *dropped)
    if _in_doubt(repair):
        repair = _check_in_service(repair)
        if repair.status.checks or repair.status.phase.closed:
            return repair
    repair, wait = _due(repair.but(checks=None))
    if wait:
        return repair.waits(wait)
    if repair.mode is Mode.OBSERVE:
        return observe(repair)
    wait = gates.standstill(repair)
    if repair.requested and repair.policy.mode is Mode.OBSERVE:
        wait = wait or gates.approval(repair, repair.ladder[0])
    if wait := wait or _no_room(repair):
        return repair.but(plan=list(repair.ladder), rung=repair.ladder[0]).waits(wait)
    return repair.enter(Phase.WAITING, cordoned_at=repair.status.cordoned_at or repair.now)
