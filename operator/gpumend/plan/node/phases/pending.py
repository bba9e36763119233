"""Pending: the node is not cordoned. Is the fault real, is it due, and does the budget have room?"""

from gpumend.api.health import Fault
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import Mode, Phase, Remedy, Severity, Source, StepKind
from gpumend.plan import node_faults, queries, triage
from gpumend.plan.budget import Urgency
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.drain import pods, scope, workloads
from gpumend.plan.node.phases.device_plugin import restore_withdrawn_gpu
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome
from gpumend.plan.steps import STEPS, Scope
from gpumend.plan.triage import FaultResponse


def observe(repair: Repair) -> Repair:
    """Ends the repair with a record of what Enforce would have done."""
    repair, rung = ladder.climb(repair.replace(steps=[]))
    would_evict = [pods.affected(pod).replace(state="WouldEvict") for pod in scope.in_scope(repair, rung)]
    message = f"Enforce would cordon, evict {len(would_evict)} pod(s), and try {rung}"
    kept = {"plan": repair.status.plan, "evicted_pods": would_evict[: pods.MAX_RECORDED]}
    return repair.end(Phase.OBSERVED, "Observed", message, **kept)


def _covered_by_request(repair: Repair, fault: Fault) -> bool:
    """Whether the step that a person asked for is the remedy for a fault that the policy does not act on."""
    spec = repair.record.spec
    if fault.severity is Severity.INFO or fault.source in (Source.DEVICE_PLUGIN, *node_faults.SOURCES):
        return False
    if queries.names_no_gpu(fault, repair.snapshot):
        return False
    strong_enough = fault.remedy is Remedy.NONE or StepKind(fault.remedy).rank <= spec.step.rank
    on_its_gpus = triage.reset_reaches(fault) and (not spec.gpus or fault.pci in spec.gpus)
    return strong_enough and (on_its_gpus or STEPS[spec.step].scope is Scope.NODE)


def _faults_of_request(repair: Repair, hardware: list[FaultResponse]) -> list[Fault]:
    acted_on = [response.fault for response in hardware if response.mode is not Mode.OBSERVE]
    current = queries.current_faults(repair.snapshot)
    left_alone = (
        f for f in current if (t := queries.response_to(f, repair.snapshot)) is None or t.mode is Mode.OBSERVE
    )
    return [*acted_on, *(fault for fault in left_alone if _covered_by_request(repair, fault))]


def _chosen_faults(repair: Repair) -> list[Fault]:
    """New hardware faults; or else old ones; or else stuck workloads. What is left out gets a repair of its own."""
    present = [response for response in repair.present if not response.withdrawn]
    new = [response for response in present if not queries.needs_recheck(response.fault, repair.snapshot)]
    new_hardware = [response for response in new if not response.stuck]
    if repair.requested:
        return _faults_of_request(repair, new_hardware)
    any_hardware = [response for response in present if not response.stuck]
    return [response.fault for response in new_hardware or any_hardware or new]


def take_faults(repair: Repair) -> Repair:
    """Records the faults that this repair is for. Until the node is cordoned, they follow what is listed."""
    status, chosen = repair.status, _chosen_faults(repair)
    if not (status.cordoned_at or status.checks_failed or status.continues) and chosen:
        keys = {fault.key for fault in chosen}
        repair = repair.replace(faults=[fault for fault in status.faults if fault.key in keys])
    return repair.add_faults(chosen)


def _check_in_service(repair: Repair) -> Repair:
    """Has the agent check the GPU, without taking the node from anyone."""
    progress = repair.status.checks or checks.begin(repair)
    repair = repair.replace(checks=progress)
    result = checks.hardware(repair)
    handled = repair.release.id if repair.release else repair.status.handled_release
    if result.mark is CheckOutcome.PASSED:
        message = "the GPU passes its checks now"
        return repair.end(Phase.CANCELLED, "PassedChecks", message, answered=True, handled_release=handled)
    if result.mark is CheckOutcome.FAILED:
        return repair.replace(
            checks=None, handled_release=handled, checks_failed=result.message, boot_id=repair.snapshot.boot_id
        )
    repair, again = checks.renew_if_inconclusive(repair, progress)
    overdue = repair.now >= checks.deadline(repair, progress)
    message = f"the fault counts only if the GPU fails its check now: {result.message}"
    return repair.wait(WaitReason.OLD_NEWS, message, result.until or again, person=overdue)


def _in_doubt(repair: Repair) -> bool:
    """Whether the GPU must fail a check before the node is cordoned."""
    status = repair.status
    if repair.release:
        return True
    if repair.requested or status.checks_failed or status.cordoned_at or status.continues:
        return False
    if repair.mode is Mode.OBSERVE:
        return False
    return not repair.fault_remains or all(queries.needs_recheck(fault, repair.snapshot) for fault in status.faults)


def _due(repair: Repair) -> tuple[Repair, Wait | None]:
    """Keeps the faults whose workloads may be restarted now. If there is none, also returns the shortest wait."""
    if repair.urgency is not Urgency.WORKLOAD:
        return repair, None
    waits = [(response.fault, workloads.restart_blocker(repair, response)) for response in repair.needing_step]
    if due := {fault.key for fault, wait in waits if wait is None}:
        due |= {response.fault.key for response in repair.awaited}
        return repair.replace(faults=[fault for fault in repair.status.faults if fault.key in due]), None
    return repair, min((wait for _, wait in waits if wait), key=lambda wait: (wait.until is None, wait.until))


def _reason_to_cancel(repair: Repair) -> tuple[str, str] | None:
    snapshot, status = repair.snapshot, repair.status
    if snapshot.policy is None:
        return "NoPolicy", "no policy selects this node"
    if repair.requested:
        known = {gpu.pci for gpu in snapshot.health.status.gpus} if snapshot.health else set()
        unknown = sorted(set(repair.record.spec.gpus) - known)
        return ("NoSuchGPU", f"the node has no GPU at {', '.join(unknown)}") if known and unknown else None
    if not repair.responses:
        return "NothingToRepair", "no fault calls for a repair any more"
    if all(fault.id in snapshot.job_faults for fault in status.faults):
        return "PartOfJob", "its pod is part of a job, which has an incident of its own"
    # A reboot, or a GpuHealth that was deleted, hides a fault without curing it.
    hidden = snapshot.health is None or (status.boot_id != snapshot.boot_id and repair.urgency is not Urgency.WORKLOAD)
    hidden = hidden and not all(fault.source in node_faults.SOURCES for fault in status.faults)
    if not (repair.fault_remains or hidden or status.checks_failed or status.cordoned_at or status.continues):
        return "FaultGone", "the fault went away by itself"
    return None


def _no_room(repair: Repair) -> Wait | None:
    no_cordon = repair.snapshot.budget.refuse_cordon(repair.urgency)
    if repair.urgency is not Urgency.WORKLOAD:
        return no_cordon
    # It needs both budgets at once. One reason for either saves a write each time that they take turns being full.
    wait = gates.repair_slot(repair) or no_cordon
    if wait and wait.reason != WaitReason.FAILURE_BRAKE:
        return Wait(reason=WaitReason.REPAIR_BUDGET, message="queued, uncordoned, until the budget has room")
    return wait


def _for_withdrawn_gpu(repair: Repair) -> Repair | None:
    """The next move if this repair is for a withdrawn GPU, which it is while no other fault is due. Or else None."""
    status = repair.status
    fault = next((response.fault for response in repair.present if response.withdrawn), None)
    if fault is None and not repair.is_for_withdrawn_gpu:
        return None
    if repair.requested or repair.release or repair.snapshot.policy is None or status.cordoned_at or status.continues:
        return None
    others = take_faults(repair.replace(faults=[]))
    if others.status.faults and _due(others)[1] is None:
        if not repair.is_for_withdrawn_gpu:
            return None
        # An approval for the device plugin must not cover an eviction, so the other fault gets a new record.
        return repair.end(Phase.CANCELLED, "Superseded", "another fault on the node goes first")
    if fault and not repair.is_for_withdrawn_gpu:
        if status.checks_failed or repair.record.spec.approval:
            return None
        repair = repair.replace(faults=[fault], checks=None, plan=[], rung=None)
    if repair.fault_remains and not repair.responses:
        return repair.end(Phase.CANCELLED, "NothingToRepair", "no fault calls for a repair any more")
    return restore_withdrawn_gpu(repair)


def _cordoned(repair: Repair) -> Repair:
    return repair.enter(Phase.WAITING, checks=None, cordoned_at=repair.status.cordoned_at or repair.now)


def pending(repair: Repair) -> Repair:
    """Decides whether the node is cordoned now, later or not at all."""
    if repair.held:
        return _cordoned(_due(take_faults(repair))[0])
    if moved := _for_withdrawn_gpu(repair):
        return moved
    repair = take_faults(repair)
    if repair.release and repair.release.force:
        message = f"dismissed by {repair.release.by or 'request'}, without checks"
        return repair.end(Phase.CANCELLED, "Released", message, answered=True, handled_release=repair.release.id)
    if reason := _reason_to_cancel(repair):
        return repair.end(Phase.CANCELLED, *reason)

    if _in_doubt(repair):
        repair = _check_in_service(repair)
        if repair.status.checks or repair.status.phase.closed:
            return repair
    if repair.is_for_withdrawn_gpu:
        return restore_withdrawn_gpu(repair.replace(checks_failed=None))
    repair, wait = _due(repair.replace(checks=None))
    if wait:
        return repair.waits(wait)
    if repair.mode is Mode.OBSERVE:
        return observe(repair)

    wait = gates.blocking_reason(repair)
    if repair.requested and repair.policy.mode is Mode.OBSERVE:
        wait = wait or gates.approval(repair, repair.ladder[0])
    if wait := wait or _no_room(repair):
        return repair.replace(plan=list(repair.ladder), rung=repair.ladder[0]).waits(wait)
    return _cordoned(repair)
