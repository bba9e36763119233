"""Pending: the node is not cordoned. Is the work still wanted, is it due, and does the budget have room?"""

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import NODE_SOURCES, Mode, Phase, Remedy, Severity, Source, StepKind
from gpumend.plan import queries, remediations, shared, triage
from gpumend.plan.budget import Urgency
from gpumend.plan.gates import STOPS
from gpumend.plan.node import claims, extent, gates, ladder
from gpumend.plan.node.drain import pods, scope, slurm, workloads
from gpumend.plan.node.phases.device_plugin import restore_withdrawn_gpu
from gpumend.plan.node.phases.endings import reason_to_stop, stop, taken_over
from gpumend.plan.node.purposes.repairs import NOTHING_TO_REPAIR
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome
from gpumend.plan.steps import STEPS, Scope
from gpumend.plan.triage import FaultResponse


def _comes_and_goes(repair: Repair) -> str | None:
    """Why Enforce would have quarantined the node by now, for faults that each went by themselves."""
    limits, status = repair.policy.limits, repair.status
    ids = {each.fault.id for each in repair.faults.responses if not (each.stuck or repair.faults.is_shared(each.fault))}
    earlier = sum(
        record.status.phase is Phase.OBSERVED
        and record.name != repair.record.name
        and record.status.boot_id == status.boot_id
        and not record.status.shared_incidents
        and any(fault.id in ids for fault in record.status.faults)
        for record in ladder.machine_history(repair, span(limits.resets_within))
    )
    if earlier < limits.recoveries or not ids or remediations.is_drill(status):
        return None
    return f"its fault has come and gone {earlier + 1} times or more in {limits.resets_within}"


def observe(repair: Repair) -> Repair:
    """Ends the repair with a record of what Enforce would have done."""
    faults, location = repair.status.faults, repair.snapshot.location
    if faults and all(shared.is_echo(fault, location) for fault in faults):
        return repair.end(Phase.OBSERVED, "Observed", "Enforce would check the GPUs, and repair only one that fails")
    why = _comes_and_goes(repair)
    if why:
        repair = repair.replace(steps=[], plan=[StepKind.QUARANTINE], rung=StepKind.QUARANTINE)
    else:
        repair, _ = ladder.climb(repair.replace(steps=[]))
    step = repair.status.rung
    in_scope = scope.in_scope(repair, step)
    workers = slurm.waited_for(repair, in_scope)
    would_evict = [pods.affected(pod).replace(state="WouldEvict") for pod in in_scope if pod not in workers]
    rejects = step is StepKind.WAIT_FOR_RECOVERY and any(f.source == Source.KUBELET for f in repair.status.faults)
    then = f"quarantine the node: {why}" if why else "restart the device plugin" if rejects else f"try {step}"
    card = extent.begin(repair)
    alone = card and not extent.step_needs_node(repair.replace(isolation=card), step)
    first = (f"taint GPU {card.pci}" if card and alone else "cordon") + (", wait for Slurm" if workers else "")
    message = f"Enforce would {first}, evict {len(would_evict)} pod(s), and {then}"
    kept = {"plan": repair.status.plan, "evicted_pods": would_evict[: pods.MAX_RECORDED]}
    return repair.end(Phase.OBSERVED, "Observed", message, **kept)


def _covered_by_request(repair: Repair, fault: Fault) -> bool:
    """Whether the step that a person asked for is the remedy for a fault that the policy does not act on."""
    spec = repair.record.spec
    if fault.severity is Severity.INFO or fault.source in (Source.DEVICE_PLUGIN, *NODE_SOURCES):
        return False
    if queries.names_no_gpu(fault, repair.snapshot):
        return False
    strong_enough = fault.remedy is Remedy.NONE or StepKind(fault.remedy).rank <= spec.step.rank
    on_its_gpus = triage.reset_reaches(fault) and (not spec.gpus or fault.pci in spec.gpus)
    return strong_enough and (on_its_gpus or STEPS[spec.step].scope is Scope.NODE)


def _faults_of_request(repair: Repair, hardware: list[FaultResponse]) -> list[Fault]:
    acted_on = [response.fault for response in hardware if response.mode is not Mode.OBSERVE]
    current = queries.current_faults(repair.snapshot)
    responses = ((fault, queries.response_to(fault, repair.snapshot)) for fault in current)
    left_alone = (fault for fault, response in responses if response is None or response.mode is Mode.OBSERVE)
    return [*acted_on, *(fault for fault in left_alone if _covered_by_request(repair, fault))]


def _chosen_faults(repair: Repair) -> list[Fault]:
    """New hardware faults; or else old ones; or else stuck workloads. What is left out gets a repair of its own."""
    present = [response for response in repair.faults.present if not response.withdrawn]
    new = [response for response in present if not queries.needs_recheck(response.fault, repair.snapshot)]
    new_hardware = [response for response in new if not response.stuck]
    if repair.requested:
        return _faults_of_request(repair, new_hardware)
    any_hardware = [response for response in present if not response.stuck]
    if repair.held:  # A cordon that was made for something else confirms no old fault. The checks will tell.
        recorded = {fault.key for fault in repair.status.faults}
        any_hardware = [response for response in any_hardware if response.fault.key in recorded]
    return [response.fault for response in new_hardware or any_hardware or new]


def take_faults(repair: Repair) -> Repair:
    """Records the faults that this repair is for. Until the node is cordoned, they follow what is listed."""
    if not repair.purpose.repairs:
        return repair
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
    if result.outcome is CheckOutcome.PASSED:
        message = "the GPU passes its checks now"
        return repair.end(Phase.CANCELLED, "PassedChecks", message, answered=True, handled_release=handled)
    if result.outcome is CheckOutcome.FAILED:
        return repair.replace(
            checks=None, handled_release=handled, checks_failed=result.message, boot_id=repair.snapshot.boot_id
        )
    repair, again = checks.renew_if_inconclusive(repair, progress)
    overdue = repair.now >= checks.deadline(repair, progress)
    message = f"the fault counts only if the GPU fails its check now: {result.message}"
    return repair.wait(WaitReason.OLD_NEWS, message, result.until or again, person=overdue)


def _due(repair: Repair) -> tuple[Repair, Wait | None]:
    """Keeps the faults whose workloads may be restarted now. If there is none, also returns the shortest wait."""
    if repair.purpose.urgency is not Urgency.WORKLOAD:
        return repair, None
    waits = [(response.fault, workloads.restart_blocker(repair, response)) for response in repair.faults.needing_step]
    if due := {fault.key for fault, wait in waits if wait is None}:
        due |= {response.fault.key for response in repair.faults.awaited}
        return repair.replace(faults=[fault for fault in repair.status.faults if fault.key in due]), None
    return repair, min((wait for _, wait in waits if wait), key=lambda wait: (wait.until is None, wait.until))


def _no_room(repair: Repair) -> Wait | None:
    purpose = repair.purpose
    if not purpose.repairs:
        # A busy node needs its cordon now, or new jobs would keep it busy. An idle one waits for its slot in service.
        verdicts = pods.judge(repair, purpose.first_step)
        return claims.slot_wait(repair, verdicts) if purpose.ladder and not verdicts.finishing else None
    no_cordon = claims.cordon_wait(repair)
    if purpose.urgency is not Urgency.WORKLOAD:
        return no_cordon
    # It needs both budgets at once. One reason for either saves a write each time that they take turns being full.
    wait = claims.slot_wait(repair) or no_cordon
    if wait and wait.reason != WaitReason.FAILURE_BRAKE:
        return Wait(reason=WaitReason.REPAIR_BUDGET, message="queued, uncordoned, until the budget has room")
    return wait


def _for_withdrawn_gpu(repair: Repair) -> Repair | None:
    """The next move if this repair is for a withdrawn GPU, which it is while no other fault is due. Or else None."""
    status = repair.status
    fault = next((response.fault for response in repair.faults.present if response.withdrawn), None)
    if not repair.purpose.repairs or (fault is None and not repair.faults.are_of_withdrawn_gpu):
        return None
    if repair.requested or repair.release or repair.snapshot.policy is None or status.cordoned_at or status.continues:
        return None
    if taken_over(repair):
        return None
    others = take_faults(repair.replace(faults=[]))
    if others.status.faults and _due(others)[1] is None:
        if not repair.faults.are_of_withdrawn_gpu:
            return None
        # An approval for the device plugin must not cover an eviction, so the other fault gets a new record.
        return repair.end(Phase.CANCELLED, "Superseded", "another fault on the node goes first")
    if fault and not repair.faults.are_of_withdrawn_gpu:
        if status.checks_failed or repair.record.spec.approval:
            return None
        repair = repair.replace(faults=[fault], checks=None, plan=[], rung=None)
    if repair.faults.remain and not repair.faults.responses:
        return stop(repair, NOTHING_TO_REPAIR)
    return restore_withdrawn_gpu(repair)


def _take_node(repair: Repair) -> Repair:
    cordoned_at = (repair.status.cordoned_at or repair.now) if repair.purpose.cordons else None
    return repair.enter(Phase.WAITING, checks=None, cordoned_at=cordoned_at, isolation=extent.begin(repair))


def _has_node_already(repair: Repair) -> bool:
    """Whether the node is held, by a cordon or a start-up taint; or was, for work that needs no budget to hold it."""
    status, purpose = repair.status, repair.purpose
    return repair.held or not purpose.cordons or (not purpose.repairs and bool(status.cordoned_at or status.continues))


def pending(repair: Repair) -> Repair:
    """Decides whether the node is cordoned now, later or not at all."""
    if _has_node_already(repair):
        return _take_node(_due(take_faults(repair))[0])
    snapshot = repair.snapshot
    unjudged = not snapshot.jobs_judged and any(fault.id in snapshot.job_faults for fault in repair.status.faults)
    if unjudged and not repair.faults.present:
        return repair  # It is not known yet whether the fault has become a job's.
    if moved := _for_withdrawn_gpu(repair):
        return moved
    repair = take_faults(repair)
    if repair.release and repair.release.force:
        message = f"dismissed by {repair.release.by or 'request'}, without checks"
        return repair.end(Phase.CANCELLED, "Released", message, answered=True, handled_release=repair.release.id)
    if ending := reason_to_stop(repair):
        return stop(repair, ending)

    if repair.purpose.in_doubt:
        repair = _check_in_service(repair)
        if repair.status.checks or repair.status.phase.closed:
            return repair
    if repair.faults.are_of_withdrawn_gpu:
        return restore_withdrawn_gpu(repair.replace(checks_failed=None))
    repair, wait = _due(repair.replace(checks=None))
    if wait:
        return repair.waits(wait)
    purpose = repair.purpose
    if purpose.mode is Mode.OBSERVE:
        return observe(repair)

    # A repair's cordon does not wait for what holds up only its step.
    step = purpose.first_step if purpose.gates_before_cordon is not STOPS else None
    if wait := gates.before_step(repair, step, purpose.gates_before_cordon) or _no_room(repair):
        return repair.replace(plan=list(purpose.ladder), rung=purpose.first_step).waits(wait)
    return _take_node(repair)
