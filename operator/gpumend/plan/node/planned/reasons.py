"""Why planned work must end before its step, or wait."""

from gpumend.api.base import span
from gpumend.api.maintenance import MaintenancePhase, PlannedEnd, PlannedStep
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Kind, Mode, Severity, Source
from gpumend.plan import expect, queries
from gpumend.plan.budget import brake_message, stopped_tests_message
from gpumend.plan.maintenance import questions
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.triage import FaultResponse

Ending = tuple[PlannedEnd, str]


def is_new_node(repair: Repair) -> bool:
    return repair.planned is not None and repair.planned.cause == "NewNode"


def is_periodic(repair: Repair) -> bool:
    return repair.planned is not None and repair.planned.cause == "Schedule"


def is_step(repair: Repair, step: PlannedStep) -> bool:
    return repair.planned is not None and repair.planned.step is step


def goes_before_new_node(response: FaultResponse) -> bool:
    """Whether a fault on a new node gets its own record. One that is waited out need not: the taint holds the node."""
    return response.mode is Mode.OBSERVE or not response.waits_first


def faults_to_yield_to(repair: Repair) -> list[FaultResponse]:
    """The faults that call for a repair, which planned work must not stand in the way of."""
    recorded = {fault.key for fault in repair.status.faults}
    found = [t for t in repair.present if not (t.withdrawn or t.mode is Mode.OBSERVE or t.fault.key in recorded)]
    return list(filter(goes_before_new_node, found)) if is_new_node(repair) else found


def _superseded(repair: Repair) -> Ending | None:
    if fault := worst_fault(response.fault for response in faults_to_yield_to(repair)):
        return PlannedEnd.SUPERSEDED, f"{fault.title} goes first"
    if request := queries.open_request(repair.snapshot):
        return PlannedEnd.SUPERSEDED, f"GpuRemediation {request.name} was asked for"
    return None


def called_off(repair: Repair) -> Ending | None:
    """Why the work is no longer asked for."""
    snapshot, spec = repair.snapshot, repair.policy
    if snapshot.policy is None:
        return PlannedEnd.CALLED_OFF, "no policy selects this node"
    if is_new_node(repair):
        gated = snapshot.policy.problem or questions.has_startup_taint(snapshot)
        return None if gated else (PlannedEnd.CALLED_OFF, "the node has no start-up taint that the policy names")
    if is_periodic(repair):
        if spec.load_test.every is None or spec.mode is Mode.OBSERVE or snapshot.budget.failed_tests:
            return PlannedEnd.CALLED_OFF, "periodic tests have stopped"
        pod = questions.arrived_pod(snapshot, repair.status.started_at or repair.now)
        return (PlannedEnd.GAVE_WAY, f"{pod.path} waits for a node") if pod else None
    if repair.maintenance is None:
        return PlannedEnd.CALLED_OFF, "its GpuMaintenance was deleted"
    return None


def to_end(repair: Repair) -> Ending | None:
    """Why a step that has not begun must not begin."""
    if ending := _superseded(repair) or called_off(repair):
        return ending
    if repair.release:
        return PlannedEnd.RELEASED, f"released by {repair.release.by or 'request'}"
    if repair.maintenance and repair.maintenance.status.phase is MaintenancePhase.STOPPED:
        return PlannedEnd.CALLED_OFF, "its GpuMaintenance has stopped"
    return None


def cannot_run(repair: Repair) -> str | None:
    """Why the step can never run on this node as it is set up."""
    if repair.planned_rung:
        return ladder.cannot_work(repair, repair.planned_rung)
    return questions.cannot_test(repair.snapshot) if is_step(repair, PlannedStep.TEST) else None


def _approval_without_rung(repair: Repair) -> Wait | None:
    """Observe changes nothing unasked. Approve asks unless the work is a test that can evict nothing."""
    may_evict = is_step(repair, PlannedStep.HOLD) or bool(repair.maintenance and repair.maintenance.spec.deadline)
    asks = repair.policy.mode is Mode.OBSERVE or (repair.policy.mode is Mode.APPROVE and may_evict)
    if repair.planned and asks and repair.record.spec.approval is None:
        return gates.ask_for_approval(repair, f"{repair.planned.step} needs approval")
    return None


def to_wait(repair: Repair) -> Wait | None:
    """Whatever stops the cordon, the drain and the step for now, but for the repair slot and for locks."""
    usage = repair.snapshot.budget
    if rung := repair.planned_rung:
        if usage.failed_in_a_row:
            return Wait(reason=WaitReason.FAILURE_BRAKE, message=brake_message(usage.failed_in_a_row))
        return gates.before_step(repair, rung)
    if is_new_node(repair) and usage.failed_tests:
        return Wait(reason=WaitReason.FAILURE_BRAKE, message=stopped_tests_message(usage.failed_tests))
    return gates.blocking_reason(repair) or _approval_without_rung(repair)


def new_node_lacks(repair: Repair) -> str | None:
    """What keeps a new node from service, whatever a test shows. No fault is taken for preexisting here."""
    snapshot = repair.snapshot
    for resource, each in snapshot.expectations.items():
        if each.counted is None or each.short:
            count = "an unknown number of" if each.counted is None else each.counted
            return f"it has {count} {expect.NOUNS[resource]}, and the policy expects {each.expected}"
    recorded = {fault.key for fault in repair.status.faults}
    faults = (f for f in queries.current_faults(snapshot) if f.key not in recorded and f.source != Source.DEVICE_PLUGIN)
    serious = (
        f for f in faults if queries.severity(f, snapshot) is not Severity.INFO and f.kind != Kind.STUCK_UTILIZATION
    )
    fault = worst_fault(serious)
    return f"it has {fault.title}" if fault else None


def new_node_wait(repair: Repair, why: str) -> Wait:
    """The wait of a new node that cannot be tested yet."""
    patience = span(repair.policy.new_nodes.ready_within if repair.policy.new_nodes else "0s")
    due = (repair.status.started_at or repair.now) + patience
    message = f"the node keeps its start-up taint: {why}"
    return Wait(reason=WaitReason.NEW_NODE, message=message, until=due, needs_person=repair.now >= due)


def new_node_unready(repair: Repair) -> str | None:
    """Why a new node cannot be tested yet."""
    return checks.not_ready(repair) or new_node_lacks(repair) or questions.cannot_test(repair.snapshot)
