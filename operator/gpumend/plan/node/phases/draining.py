"""Draining: the pods in the step's scope are evicted, monitors are stopped, and the step starts."""

from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.pods import PodFacts, is_daemon_set
from gpumend.api.remediation import DrainProgress, External, Outcome, Wait, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan.node import extent, gates, ladder
from gpumend.plan.node.drain import monitors, pods, scope
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.phases import waiting
from gpumend.plan.node.phases.endings import reason_to_stop
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.steps import STEPS, Start

SHORT_PATIENCE = timedelta(seconds=20)
"""How long the slot is kept for an eviction that a webhook refuses, or for a pod with a long grace period."""
LEAST_RETRY = timedelta(seconds=1)


def _timed_out(repair: Repair) -> bool:
    """Whether the drain has been blocked for `drain.timeout`."""
    since = repair.status.drain.refused_since if repair.status.drain else None
    return since is not None and repair.now >= since + span(repair.policy.drain.timeout)


def may_delete(repair: Repair, pod: PodFacts) -> bool:
    """Whether the policy allows deleting a pod, because its own budget has refused it for `drain.timeout`."""
    policy, progress = repair.policy.drain, repair.status.drain
    since = (progress.refused_pods or {}).get(pod.uid) if progress else None
    refusal = repair.details.refusals.get(pod.uid)
    if not (repair.purpose.repairs and since and refusal and refusal.by_budget) or repair.now < since + span(
        policy.timeout
    ):
        return False
    if policy.on_timeout == "DeletePodsOnFaultyGPU":
        return pod in scope.on_dead_gpus(repair)
    return policy.on_timeout == "DeletePods"


def _with_refusals(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts) -> DrainProgress:
    """Starts a clock for each newly refused pod, and drops the clocks of the pods that have left."""
    refusals, earlier = repair.details.refusals, progress.refused_pods or {}
    refused = [pod for pod in verdicts.evict if pod.uid in refusals or pod.uid in earlier]
    by_budget = (pod for pod in refused if pod.uid in earlier or refusals[pod.uid].by_budget)
    clocks = {pod.uid: earlier.get(pod.uid, repair.now) for pod in by_budget}
    starts = list(clocks.values())
    if verdicts.returned or len(refused) > len(clocks):
        starts.append(progress.refused_since or repair.now)
    return progress.replace(refused_pods=clocks or None, refused_since=min(starts, default=None))


def _blocker(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts) -> tuple[Wait, timedelta] | None:
    """What blocks this attempt at the drain, and how long that is borne before a person is asked."""
    patience = span(repair.policy.drain.blocked_after)
    if wait := pods.refusal_wait(repair, verdicts.evict):
        return wait, min(patience, SHORT_PATIENCE) if wait.needs_person else patience
    if verdicts.returned:
        owners = ", ".join(sorted({str(pod.workload) for pod in verdicts.returned}))
        return Wait(
            reason=WaitReason.POD_KEEPS_RETURNING, message=f"{owners} puts its pod back on the cordoned node"
        ), patience
    return None


def _retry_at(repair: Repair, progress: DrainProgress) -> datetime:
    """When a blocked drain is tried again: after `drain.retryAfter`, or sooner if a refusal times out first."""
    policy = repair.policy.drain
    starts = filter(None, (progress.refused_since, *(progress.refused_pods or {}).values()))
    timeouts = [end for start in starts if (end := start + span(policy.timeout)) > repair.now]
    return max(min([repair.after(policy.retry_after), *timeouts]), repair.now + LEAST_RETRY)


def _all_were_asked(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts) -> bool:
    """Whether every pod has refused in this attempt, and none is about to be deleted."""
    refusals = repair.details.refusals
    asked = all(pod.uid in refusals and refusals[pod.uid].at >= progress.started_at for pod in verdicts.evict)
    return asked and not any(may_delete(repair, pod) for pod in verdicts.evict)


def _blocked(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts, wait: Wait, patience: timedelta) -> Repair:
    if _timed_out(repair) and repair.policy.drain.on_timeout == "Quarantine" and repair.purpose.repairs:
        return quarantine(repair, "DrainTimedOut", wait.message)
    since = progress.refused_since or repair.now
    give_up = max(since, progress.started_at) + patience
    if repair.now < give_up or not _all_were_asked(repair, progress, verdicts):
        return repair.waits(wait.replace(until=give_up, needs_person=repair.now >= since + patience))
    retry_at = _retry_at(repair, progress)
    repair = repair.enter(Phase.WAITING, drain=progress.replace(retry_at=retry_at))
    return repair.waits(wait.replace(until=retry_at, needs_person=True))


def _pods_remain(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts) -> Repair:
    """Waits for the pods. A drain that takes long gives up its slot, so that other nodes go on."""
    progress = _with_refusals(repair, progress, verdicts).replace(empty_since=None, monitors_paused_at=None)
    repair = repair.replace(drain=progress)
    if blocker := _blocker(repair, progress, verdicts):
        return _blocked(repair, progress, verdicts, *blocker)
    patience = span(repair.policy.drain.blocked_after)
    if terminating := waiting.pods_terminating(repair, progress, verdicts):
        long_grace = any(pod.dies_at and pod.dies_at > progress.started_at + patience for pod in verdicts.leaving)
        give_up = progress.started_at + (min(patience, SHORT_PATIENCE) if long_grace else patience)
        if repair.now >= give_up:
            return repair.enter(Phase.WAITING, drain=progress.replace(retry_at=repair.now)).waits(terminating)
        return repair.waits(terminating.replace(until=min(give_up, terminating.until or give_up)))
    message = f"waiting for {pods.names([*verdicts.evict, *verdicts.leaving])} to leave"
    # After a restart the operator does not know of the refusals until it has asked again.
    overdue = progress.refused_since is not None and repair.now >= progress.refused_since + patience
    return repair.wait(WaitReason.PODS_LEAVING, message, person=overdue)


def _stop_monitors(repair: Repair, progress: DrainProgress) -> tuple[Repair, bool]:
    """Tells the monitors to stop. Also returns whether the reset may begin."""
    labels = repair.snapshot.node.labels if repair.snapshot.node else {}
    paused_at = progress.monitors_paused_at or repair.now
    to_stop = monitors.stopped_by_eviction(repair)
    evicted_daemon = any(is_daemon_set(pod.owner) for pod in repair.status.evicted_pods)
    keep_taint = progress.keep_taint or bool(to_stop) or evicted_daemon or None
    repair = repair.replace(drain=progress.replace(monitors_paused_at=paused_at, keep_taint=keep_taint))
    paused = all(labels.get(monitor.node_label) == monitor.paused_value for monitor in monitors.monitors(repair))
    deadline = paused_at + span(repair.policy.timers.monitors)
    if (paused and not monitors.running(repair)) or repair.now >= deadline:
        return repair, True
    if wait := pods.refusal_wait(repair, to_stop):
        return repair.waits(wait.replace(until=deadline)), False
    return repair.wait(WaitReason.MONITORS_STOPPING, "monitors are letting go of the GPU", deadline), False


def _no_step_left(repair: Repair) -> Repair:
    last = repair.status.steps[-1] if repair.status.steps else None
    if last:
        return quarantine(repair, "NoStepLeft", f"{last.rung} {last.outcome}: {last.message}")
    return quarantine(repair, "NoStepLeft", repair.status.checks_failed or "no reset or reboot is prescribed for it")


def _start_step(repair: Repair, step: StepKind) -> Repair:
    """Records the step as running. The write that sets it off follows from that record."""
    snapshot, step_type, template = repair.snapshot, STEPS[step], repair.policy.escalation.external
    if step_type.start is Start.HOLD:
        return _no_step_left(repair)
    if step_type.start is Start.WAIT:
        return repair.enter(Phase.WAITING, drain=None)
    gpus, approver = scope.gpus_for(repair, step), gates.approver(repair, step)
    deadline = repair.after(step_type.timeout(repair.policy.timers)) if step_type.timeout else None
    repair = repair.add_step(
        step, Outcome.RUNNING, gpus=gpus, boot_id=snapshot.boot_id, approved_by=approver, deadline=deadline
    )
    match step_type.start:
        case Start.EVICTION:
            return checks.start(repair).replace(checks_failed=None)
        case Start.ORDER if snapshot.health:
            repair = repair.update_step(order_id=repair.new_id(step), target_uid=snapshot.health.metadata.uid)
        case Start.NODE_DELETION if snapshot.node:
            repair = repair.update_step(target_uid=snapshot.node.uid)
        case Start.EXTERNAL_OBJECT if template:
            kind = template.kind.removesuffix("Template")
            made = External(api_version=template.api_version, kind=kind, namespace=template.namespace)
            repair = repair.replace(external=made)
    return repair.enter(Phase.REPAIRING)


def _restart_took_effect(repair: Repair, step: StepKind | None) -> bool:
    """Whether the fault went because its pod was evicted. It ends with the process, just before the pod is gone."""
    restarting = step is StepKind.RESTART_WORKLOAD and bool(repair.status.evicted_pods) and not repair.release
    return restarting and repair.status.boot_id == repair.snapshot.boot_id and not pods.judge(repair, step).evict


def _called_off(repair: Repair, step: StepKind | None) -> bool:
    """Whether the facts that the drain began on have changed."""
    if reason_to_stop(repair) or (repair.purpose.may_be_cured and not _restart_took_effect(repair, step)):
        return True
    card = repair.status.isolation
    if card and not card.needs_node and extent.step_needs_node(repair, step):
        return True
    return bool(gates.before_step(repair, step) or ladder.climb(repair)[1] is not step or gates.locked(repair))


def _wait_for_agent(repair: Repair, progress: DrainProgress, step: StepKind) -> Repair:
    # The slot is kept a while, or silent agents would let the whole queue be drained with nothing repaired.
    give_up = repair.waiting_since(WaitReason.AGENT_SILENT) + span(repair.policy.drain.blocked_after)
    repair = repair.replace(drain=progress.replace(monitors_paused_at=None))
    if repair.now >= give_up:
        return repair.enter(Phase.WAITING)
    return repair.wait(WaitReason.AGENT_SILENT, f"{step} needs the node's agent, which is silent", give_up)


def _drained(repair: Repair, progress: DrainProgress, step: StepKind) -> Repair:
    """No pod is in the way. Makes sure that it stays so, and starts the step."""
    if not extent.keeps_pods_away(repair, step):
        return repair.wait(WaitReason.PODS_LEAVING, "putting the cordon back")
    if any(pod.may_return for pod in repair.status.evicted_pods):
        empty_since = progress.empty_since or repair.now
        progress = progress.replace(empty_since=empty_since)
        repair = repair.replace(drain=progress)
        quiet = empty_since + span(repair.policy.drain.quiet_for)
        if quiet > repair.now:
            return repair.wait(WaitReason.PODS_LEAVING, "making sure that no evicted pod comes back", quiet)
    if waiting.needs_silent_agent(repair, step):
        return _wait_for_agent(repair, progress, step)
    if STEPS[step].needs_driver_free:
        repair, stopped = _stop_monitors(repair, progress)
        if not stopped:
            return repair
    return _start_step(repair, step)


def draining(repair: Repair) -> Repair:
    """Records which pods must leave, waits until they have, and starts the step. `output.writes` does the evicting."""
    repair = waiting.spare_protected_workloads(repair)
    progress, step = repair.status.drain, repair.status.rung
    if repair.status.phase.closed:
        return repair
    if progress is None or _called_off(repair, step):
        return pods.account(repair).enter(Phase.WAITING)
    verdicts = pods.judge(repair, step)
    repair = pods.account(repair, verdicts.evict, verdicts.cannot_die)
    progress = repair.status.drain or progress
    if step and verdicts.cannot_die and STEPS[step].needs_pods_dead:
        message = f"{pods.names(verdicts.cannot_die)} cannot die"
        return repair.add_step(step, Outcome.SKIPPED, message).enter(Phase.WAITING)
    if waiting.jobs_finishing(repair, verdicts):
        return repair.enter(Phase.WAITING, drain=progress.replace(refused_since=None, refused_pods=None))
    if not verdicts.clear:
        return _pods_remain(repair, progress, verdicts)
    return _drained(repair, progress, step) if step else repair.enter(Phase.WAITING, drain=None)
