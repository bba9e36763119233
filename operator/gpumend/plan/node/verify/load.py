"""When the checks include the load test."""

from datetime import datetime

from gpumend.api.base import span
from gpumend.api.health import Fault, OrderResult
from gpumend.api.load import LoadOrder, load_seconds
from gpumend.api.maintenance import PlannedStep
from gpumend.api.remediation import CheckProgress
from gpumend.api.vocabulary import CheckName, OrderReason, Phase, Source
from gpumend.plan.maintenance import questions
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair

_OTHERS_HAVE_PODS = "the node's other GPUs have pods"
_WILL_NOT_RUN = (OrderReason.WORKLOAD_PRESENT, OrderReason.LOAD_TEST_UNSUPPORTED)


def can_clear(fault: Fault) -> bool:
    """Whether the agent takes this fault off the list when its GPU passes the load test."""
    return fault.source == Source.PROBE and bool(fault.needs_load or fault.check == CheckName.LOAD_TEST)


def seconds(repair: Repair) -> float:
    """How long a load test of this node runs."""
    work, spec, asked = repair.record.spec.planned, repair.policy, None
    if work and work.cause == "NewNode" and spec.new_nodes:
        asked = spec.new_nodes.duration
    elif repair.maintenance:
        asked = repair.maintenance.spec.test_for
    return load_seconds(asked or spec.load_test.duration)


def _is_asked_for(repair: Repair) -> bool:
    work, carried = repair.record.spec.planned, repair.status.carried_over
    failed_test = (work and work.step is PlannedStep.TEST) or (carried and carried.failed_load_test)
    if repair.status.phase is Phase.PENDING or not (
        repair.purpose.cordons or questions.has_startup_taint(repair.snapshot)
    ):
        return False  # The node is in service.
    if repair.purpose.is_test:
        return repair.release is None
    if failed_test or any(fault.check == CheckName.LOAD_TEST for fault in repair.status.faults):
        return True  # What the load test found, it must confirm as cured.
    if not (repair.running_type and repair.running_type.repairs_hardware):
        return False
    return repair.policy.load_test.after_repair or any(map(can_clear, repair.faults.for_step))


def _others_are_at_work(repair: Repair) -> str | None:
    """Why a node that is in service but for one card is not cordoned for the test."""
    card = repair.status.isolation
    if card is None or card.needs_node:
        return None
    # The agent does not know of a pod that has been scheduled and has not started.
    if any(gpu.pods for gpu in repair.gpus if gpu.pci != card.pci) or scope.users(repair).pods:
        return _OTHERS_HAVE_PODS
    no_room = repair.snapshot.budget.refuse_cordon(repair.purpose.urgency)
    return "it needs the node, and budget.maxCordoned is used up" if no_room else None


def added_to(progress: CheckProgress, repair: Repair) -> CheckProgress:
    """A new round of checks, with the load test if the work, a fault or the policy asks for it."""
    if not _is_asked_for(repair):
        return progress
    if why := questions.cannot_test(repair.snapshot) or _others_are_at_work(repair):
        return progress.replace(load_skipped=why)
    return progress.replace(load_seconds=seconds(repair))


def quiet_until(repair: Repair) -> datetime | None:
    """When the test may begin on a node that is cordoned only for it. The scheduler may still be binding a pod."""
    card, progress = repair.status.isolation, repair.status.checks
    if card is None or card.needs_node or progress is None or not progress.load_seconds:
        return None
    return progress.started_at + span(repair.policy.drain.quiet_for)


def unless_pods_came(progress: CheckProgress, repair: Repair) -> CheckProgress:
    """The checks without their load test, if a pod has landed beside the card before the test was ordered."""
    if quiet_until(repair.replace(checks=progress)) and scope.users(repair).pods:
        return progress.replace(load_seconds=None, load_skipped=_OTHERS_HAVE_PODS)
    return progress


def order(repair: Repair) -> LoadOrder | None:
    """The load test that the Verify order carries."""
    progress, snapshot = repair.status.checks, repair.snapshot
    if progress is None or not progress.load_seconds or snapshot.health is None:
        return None
    models = {gpu.model for gpu in snapshot.health.status.gpus}
    usual = {model: speeds for model, speeds in snapshot.usual_speeds.items() if model in models}
    return LoadOrder(seconds=progress.load_seconds, usual_speeds=usual or None)


def dropped(progress: CheckProgress, reply: OrderResult) -> CheckProgress | None:
    """The checks without their load test, if the agent has said that it will not run. No pod is evicted for it."""
    if progress.load_seconds and reply.reason in _WILL_NOT_RUN:
        return progress.replace(load_seconds=None, load_skipped=reply.message[:1000] or reply.reason)
    return None
