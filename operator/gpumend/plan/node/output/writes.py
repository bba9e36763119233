"""The writes that bring the cluster in line with a repair's status, in an order that is safe to stop anywhere.

An order is taken back before the status says so, and given only after the status records it.
"""

from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.health import FaultRef, Fence, HealthSpec, Order
from gpumend.api.pods import PodFacts
from gpumend.api.vocabulary import OrderAction, Phase, Source
from gpumend.plan import remediations
from gpumend.plan.actions import (
    Action,
    DeleteJob,
    DeleteNode,
    Evict,
    PatchNode,
    StartExternal,
    StartJob,
    StopExternal,
    WriteSpec,
    WriteStatus,
)
from gpumend.plan.node import gates
from gpumend.plan.node.drain import monitors, pods, scope
from gpumend.plan.node.output import cordon
from gpumend.plan.node.output.housekeeping import why_let_go
from gpumend.plan.node.phases.draining import may_delete
from gpumend.plan.node.phases.repairing import not_begun
from gpumend.plan.node.phases.verifying import stale_device_plugins
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome
from gpumend.plan.steps import STEPS, Scope, Start

_LONGEST_EVICTION_RETRY = timedelta(seconds=5)
_LEAST_EVICTION_RETRY = timedelta(seconds=0.25)


def eviction_retry(repair: Repair) -> timedelta:
    """How long after a refusal an eviction is tried again."""
    return min(_LONGEST_EVICTION_RETRY, max(span(repair.policy.drain.blocked_after) / 8, _LEAST_EVICTION_RETRY))


def _must_withdraw_order(repair: Repair, order: Order | None) -> bool:
    """Whether the stored order, or one that a frozen leader is about to write, must not run."""
    stored, status = repair.record.status, repair.status
    if status.phase.closed:
        return bool(repair.held or status.answered or order)
    if status.phase is Phase.QUARANTINED and order:
        return status.checks is None or order.action is not OrderAction.VERIFY
    left_repairing = stored.phase is Phase.REPAIRING and status.phase is not Phase.REPAIRING
    if left_repairing and stored.steps and not repair.answer(stored.steps[-1].order_id):
        return True
    if order and order.load and status.phase is not Phase.VERIFYING and not repair.answer(order.id):
        return True
    if order is None or (order.action is OrderAction.VERIFY and order.unknown_action is None):
        return False
    ours = any(step.order_id == order.id for step in status.steps)
    return not (ours or repair.answer(order.id))


def _fence(repair: Repair) -> HealthSpec | None:
    """The GpuHealth's spec with the order withdrawn and a new fence, if that is needed."""
    health, status = repair.snapshot.health, repair.status
    if health is None or not _must_withdraw_order(repair, health.spec.order):
        return None
    # The agent drops what the fence names. A fault that a person has forced back into service stays listed.
    forced = remediations.was_forced(repair.record, status)
    over = (fault for fault in status.faults if status.answered and (not forced or fault.source == Source.DRILL))
    resolved = [FaultRef(id=fault.id, first_seen=fault.first_seen) for fault in over]
    spec = health.spec.replace(order=None, fence=Fence(id=repair.fence_id, faults=resolved))
    return spec if spec != health.spec else None


def _order(repair: Repair) -> Order | None:
    """The order that should be out now, if any."""
    step = repair.running
    if repair.status.phase is not Phase.REPAIRING:
        return checks.order(repair)
    action = STEPS[step.rung].action if step else None
    if not (step and action and step.order_id and step.boot_id and not_begun(repair, step)):
        return None
    return Order(
        id=step.order_id,
        action=action,
        gpus=step.gpus,
        boot_id=step.boot_id,
        expires=step.deadline,
        reason=f"{repair.status.summary}, GpuRemediation {repair.record.name}",
        spared_pods=scope.spared(repair) if STEPS[step.rung].scope is Scope.NODE else None,
    )


def _pods_to_evict(repair: Repair) -> list[PodFacts]:
    status = repair.status
    if status.phase is Phase.DRAINING and status.drain:
        if paused_at := status.drain.monitors_paused_at:
            return [pod for pod in monitors.pods_to_evict(repair) if pod.created <= paused_at]
        return pods.judge(repair, status.rung).evict
    if status.phase is Phase.VERIFYING:
        return stale_device_plugins(repair)
    if status.device_plugin and repair.restarts_device_plugin and not gates.blocking_reason(repair):
        return [pod for pod in repair.details.pods if pod.uid in status.device_plugin.pods]
    return []


def _evictions(repair: Repair) -> list[Action]:
    asked = [pod for pod in _pods_to_evict(repair) if not pod.dies_at]
    if not asked:
        return []
    status, refusals, retry = repair.status, repair.details.refusals, eviction_retry(repair)
    purpose = (
        "a restart of the device plugin" if repair.restarts_device_plugin else status.rung or repair.purpose.action
    )
    why = (
        f"{status.summary} on node {repair.snapshot.name}: evicted for {purpose} by GpuRemediation {repair.record.name}"
    )
    due = [pod for pod in asked if pod.uid not in refusals or refusals[pod.uid].at + retry <= repair.now]
    deleted = tuple(pod for pod in due if may_delete(repair, pod))
    evicted = tuple(pod for pod in due if pod not in deleted)
    actions = (Evict(evicted, why), Evict(deleted, why, past_budget=True))
    return [action for action in actions if action.pods]


def _start(repair: Repair) -> list[Action]:
    """The write that sets off the running step or the next check, unless it has been made."""
    health, status, step = repair.snapshot.health, repair.status, repair.running
    order = _order(repair)
    if health and order and not (health.spec.order and health.spec.order.id == order.id):
        return [WriteSpec(health.spec.replace(order=order, let_go=why_let_go(repair.snapshot, repair)))]
    if status.phase is Phase.REPAIRING and step and step.deadline and not_begun(repair, step):
        start, template = STEPS[step.rung].start, repair.policy.escalation.external
        if start is Start.NODE_DELETION and step.target_uid:
            return [DeleteNode(step.target_uid)]
        if start is Start.EXTERNAL_OBJECT and template:
            return [StartExternal(repair.record, template, step.deadline)]
    job = repair.policy.checks.job
    if job is None or status.phase is not Phase.VERIFYING or repair.details.job:
        return []
    return (
        [StartJob(repair.record, checks.job_name(repair), job)]
        if checks.before_job(repair).outcome is CheckOutcome.PASSED
        else []
    )


def _end_external(repair: Repair) -> tuple[Repair, list[Action]]:
    """Ends the external remediation once its step is over.

    Deleting the object is what makes a remediator lift its taints. After a failure it stays until the next checks.
    """
    external, status, step_type = repair.status.external, repair.status, repair.running_type
    under_way = status.phase is Phase.REPAIRING and step_type is not None and step_type.start is Start.EXTERNAL_OBJECT
    # The step's end is stored first, or an operator that died in between would find the object missing.
    if external is None or under_way or (repair.record.status.phase is Phase.REPAIRING and not status.phase.closed):
        return repair, []
    made = repair.details.external
    if made is None:
        return repair.replace(external=None), [StopExternal(repair.record, external, None, delete=True)]
    delete = status.phase is Phase.VERIFYING or status.phase.closed
    told = made.timed_out or made.succeeded
    if made.deleting or (told and not delete):
        return repair, []
    return repair, [StopExternal(repair.record, external, made, delete)]


def writes_for(repair: Repair) -> list[Action]:
    """Every write that this pass makes for the repair, in order."""
    repair, actions = _end_external(repair)
    fence = _fence(repair)
    if fence:
        actions.insert(0, WriteSpec(fence))
    if patch := cordon.node_patch(repair):
        actions.append(PatchNode(patch))
    if repair.status != repair.record.status:
        actions.append(WriteStatus(repair.record, repair.status))
    job = repair.snapshot.details.job if repair.snapshot.details else None
    checks_ended = repair.record.status.phase is Phase.VERIFYING and repair.status.phase is not Phase.VERIFYING
    # A Job that failed is kept for its logs, until its time to live is over.
    if job and job.succeeded is None and checks_ended:
        actions.append(DeleteJob(job))
    if fence or repair.snapshot.node is None:
        return actions  # The fence changes the GpuHealth, so anything more takes another pass.
    return [*actions, *_start(repair), *_evictions(repair)]
