"""The writes that bring the cluster in line with a repair's status, in an order that is safe to stop anywhere.

An order is taken back before the status says so, and given only after the status records it.
"""

from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.health import FaultRef, Fence, HealthSpec, Order
from gpumend.api.vocabulary import Action as OrderAction
from gpumend.api.vocabulary import Phase, Rung
from gpumend.plan import checks, hold, ladder, pods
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
from gpumend.plan.checks import Mark
from gpumend.plan.facts import PodFacts
from gpumend.plan.phases.draining import timed_out
from gpumend.plan.phases.repairing import not_begun
from gpumend.plan.repair import Repair

_EVICTION_RETRY = timedelta(seconds=5)


def eviction_retry(repair: Repair) -> timedelta:
    return min(_EVICTION_RETRY, max(span(repair.policy.drain.blocked_after) / 8, timedelta(seconds=0.1)))


def _fence(repair: Repair) -> HealthSpec | None:
    """Needed when a stored order, or one that a frozen leader is about to write, must not run."""
    health, stored, status = repair.view.health, repair.record.status, repair.status
    if health is None:
        return None
    order = health.spec.order
    leaving = stored.phase is Phase.REPAIRING and status.phase is not Phase.REPAIRING
    called_off = leaving and bool(stored.steps) and not repair.answer(stored.steps[-1].order_id)
    ended = status.phase.closed and bool(repair.held or status.answered or order)
    quarantined = status.phase is Phase.QUARANTINED and order is not None
    # A late order from anywhere is taken back too.
    ours = {step.order_id for step in status.steps}
    stray = order and order.action is not OrderAction.VERIFY and order.id not in ours and not repair.answer(order.id)
    if not (called_off or ended or quarantined or stray):
        return None
    answered = [FaultRef(id=f.id, first_seen=f.first_seen) for f in status.faults] if status.answered else []
    spec = health.spec.but(order=None, fence=Fence(id=repair.fence_id, faults=answered))
    return spec if spec != health.spec else None


def _order(repair: Repair) -> Order | None:
    step = repair.running
    if repair.status.phase is not Phase.REPAIRING:
        return checks.order(repair)
    if not (step and step.order_id and step.boot_id and not_begun(repair, step)):
        return None
    return Order(
        id=step.order_id,
        action=ladder.ORDERED[step.rung],
        gpus=step.gpus,
        boot_id=step.boot_id,
        expires=step.deadline,
        reason=f"{repair.status.summary}, GpuRemediation {repair.record.name}",
        spared_pods=pods.spared(repair) if step.rung is Rung.REBOOT_NODE else None,
    )


def _evictions(repair: Repair) -> list[Action]:
    status, step = repair.status, repair.running
    why = (
        f"{status.summary} on node {repair.view.name}: evicted for {status.rung} by GpuRemediation {repair.record.name}"
    )
    asked: list[PodFacts] = []
    forced: list[PodFacts] = []
    if status.phase is Phase.DRAINING and status.rung and status.drain:
        asked = pods.judge(repair, status.rung).evict
        choice = repair.policy.drain.on_timeout if timed_out(repair) else "Wait"
        allowed = {"DeletePods": asked, "DeletePodsOnFaultyGPU": pods.on_dead_gpus(repair)}.get(choice, [])
        forced = [pod for pod in asked if pod in allowed and pod.uid in repair.details.refusals]
        if paused_at := status.drain.monitors_paused_at:
            asked = [pod for pod in pods.pods_to_stop(repair) if pod.created <= paused_at]
    elif status.phase is Phase.VERIFYING and status.checks and step and step.rung is Rung.RESET_GPU:
        # A device plugin that outlived the reset would never advertise the GPU again.
        asked = [
            pod for pod in pods.pods_to_stop(repair) if pod.created < status.checks.started_at.replace(microsecond=0)
        ]
    if not asked:
        return []
    refusals, retry = repair.details.refusals, eviction_retry(repair)
    due = [p for p in asked if not p.dies_at and (p.uid not in refusals or refusals[p.uid].at + retry <= repair.now)]
    groups = ((tuple(p for p in due if (p in forced) == past_budget), past_budget) for past_budget in (False, True))
    return [Evict(group, why, past_budget) for group, past_budget in groups if group]


def _start(repair: Repair) -> list[Action]:
    health, status, step = repair.view.health, repair.status, repair.running
    order = _order(repair)
    if health and order and not (health.spec.order and health.spec.order.id == order.id):
        return [WriteSpec(health.spec.but(order=order))]
    if status.phase is Phase.REPAIRING and step and step.deadline and not_begun(repair, step):
        if step.rung is Rung.REPLACE_NODE and step.target_uid:
            return [DeleteNode(step.target_uid)]
        if step.rung is Rung.EXTERNAL and repair.policy.escalation.external:
            return [StartExternal(repair.record, repair.policy.escalation.external, step.deadline)]
    job = repair.policy.checks.job
    wants_job = job is not None and status.phase is Phase.VERIFYING and checks.before_job(repair).mark is Mark.PASSED
    if job is not None and wants_job and repair.details.job is None:
        return [StartJob(repair.record, checks.job_name(repair), job)]
    return []


def _tidy_external(repair: Repair) -> tuple[Repair, list[Action]]:
    """Deleting the object is what makes a remediator lift its taints. After a failure it stays until the checks."""
    external, status = repair.status.external, repair.status
    if external is None or (status.phase is Phase.REPAIRING and status.rung is Rung.EXTERNAL):
        return repair, []
    errand = repair.details.external
    delete = status.phase is Phase.VERIFYING or status.phase.closed
    if errand is None:
        return repair.but(external=None), [StopExternal(repair.record, external, None, delete=True)]
    if errand.deleting or not (delete or not (errand.timed_out or errand.succeeded)):
        return repair, []
    return repair, [StopExternal(repair.record, external, errand, delete)]


def effects(repair: Repair) -> list[Action]:
    repair, actions = _tidy_external(repair)
    fence = _fence(repair)
    if fence:
        actions.insert(0, WriteSpec(fence))
    if patch := hold.node_patch(repair):
        actions.append(PatchNode(patch))
    if repair.status != repair.record.status:
        actions.append(WriteStatus(repair.record, repair.status))
    stored, job = repair.record.status, repair.view.details.job if repair.view.details else None
    # A Job that failed is kept for its logs, until its time to live is over.
    if job and job.succeeded is None and stored.phase is Phase.VERIFYING and repair.status.phase is not Phase.VERIFYING:
        actions.append(DeleteJob(job))
    if fence or repair.view.node is None:
        return actions  # The fence changes the GpuHealth, so anything more takes another pass.
    return [*actions, *_start(repair), *_evictions(repair)]
