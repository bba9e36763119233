"""Waiting and Draining: from a held node to one that is ready for its next step."""

from gpumend.api.base import span
from gpumend.api.remediation import DrainProgress, External, Outcome, Wait, Why
from gpumend.api.vocabulary import Phase, Rung
from gpumend.plan import checks, gates, ladder, pods
from gpumend.plan.facts import Presence
from gpumend.plan.phases.verifying import quarantine
from gpumend.plan.pods import Verdicts
from gpumend.plan.repair import Repair

_WAITS_FOR_PODS = (Why.JOBS_FINISHING, Why.PODS_LEAVING, Why.EVICTION_REFUSED, Why.POD_KEEPS_RETURNING)


def absorb(repair: Repair) -> Repair:
    return repair.but(faults=[*repair.status.faults, *(t.fault for t in repair.news)]) if repair.news else repair


def may_be_cured(repair: Repair) -> bool:
    """Something happened that calls for the checks before any further step."""
    view, status = repair.view, repair.status
    if repair.release:
        return True
    if view.health is None or repair.order_in_flight:
        return False
    if status.boot_id != view.boot_id:
        return True
    asked_for = repair.requested and not repair.unmet_request
    return not (asked_for or repair.fault_remains or status.checks_failed)


def _no_agent(repair: Repair, rung: Rung) -> bool:
    return rung in ladder.ORDERED and not repair.view.agent_answers


def _finishing(verdicts: Verdicts) -> Wait | None:
    if verdicts.evict or verdicts.leaving or not verdicts.finishing:
        return None
    message = f"letting {pods.names(verdicts.finishing)} finish"
    return Wait(reason=Why.JOBS_FINISHING, message=message, until=verdicts.finish_by)


def _wait_for_agent(repair: Repair, rung: Rung) -> Repair:
    deadline = repair.waiting_since(Why.AGENT_SILENT) + span(repair.policy.timers.agent)
    if repair.now >= deadline:
        return repair.add_step(rung, Outcome.SKIPPED, "the agent stayed silent").but(waiting=None)
    return repair.wait(Why.AGENT_SILENT, f"{rung} needs the node's agent, which is silent", deadline, person=True)


def waiting(repair: Repair) -> Repair:
    repair = absorb(repair)
    view = repair.view
    if may_be_cured(repair):
        if (
            view.agent is Presence.NEVER
            and not (repair.release or repair.status.steps)
            and repair.status.boot_id == view.boot_id
        ):
            if paused := gates.node_paused(repair):
                return repair.waits(paused)
            return repair.end(Phase.CANCELLED, "FaultGone", "the fault was taken back, and no agent has ever run here")
        return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), drain=None)
    if wait := gates.standstill(repair):
        return repair.waits(wait)
    repair, rung = ladder.climb(repair)
    if wait := gates.before_step(repair, rung):
        return repair.waits(wait)

    progress, earlier = repair.status.drain, repair.status.waiting
    no_slot = gates.repair_slot(repair)
    if no_slot and not (earlier and earlier.reason in (*_WAITS_FOR_PODS, Why.AGENT_SILENT, Why.WORKLOAD_PRESENT)):
        return repair.waits(no_slot)  # Early, so that a long queue reads no pods.
    if wait := gates.locked(repair):
        return repair.waits(wait)
    repair = pods.account(repair)
    verdicts = pods.judge(repair, rung)
    resting = earlier and progress and progress.retry_at and progress.retry_at > repair.now
    if (
        resting
        and earlier
        and (earlier.reason == Why.WORKLOAD_PRESENT or (earlier.reason in _WAITS_FOR_PODS and not verdicts.clear))
    ):
        return repair
    if wait := _finishing(verdicts):
        return repair.waits(wait)
    if verdicts.clear and _no_agent(repair, rung):
        return _wait_for_agent(repair, rung)
    if no_slot:
        return repair.waits(no_slot)
    progress = DrainProgress(started_at=repair.now, refused_since=progress.refused_since if progress else None)
    repair = pods.account(repair, verdicts.evict)
    return repair.enter(Phase.DRAINING, drain=progress, admitted_at=repair.status.admitted_at or repair.now)


def _blocker(repair: Repair, verdicts: Verdicts) -> tuple[Why, str] | None:
    refusals = repair.details.refusals
    if refused := [pod for pod in verdicts.evict if pod.uid in refusals]:
        first = min(refused, key=lambda pod: pod.path)
        return Why.EVICTION_REFUSED, f"cannot evict {pods.names(refused)}: {refusals[first.uid].message}"
    if verdicts.returned:
        owners = ", ".join(sorted({f"{pod.namespace}/{pod.owner}" for pod in verdicts.returned}))
        return Why.POD_KEEPS_RETURNING, f"{owners} puts its pod back on the cordoned node"
    return None


def timed_out(repair: Repair) -> bool:
    since = repair.status.drain.refused_since if repair.status.drain else None
    return since is not None and repair.now >= since + span(repair.policy.drain.timeout)


def _pods_remain(repair: Repair, progress: DrainProgress, verdicts: Verdicts) -> Repair:
    policy = repair.policy.drain
    progress = progress.but(empty_since=None, monitors_paused_at=None)
    blocker = _blocker(repair, verdicts)
    if blocker:
        since = progress.refused_since or repair.now
        progress = progress.but(refused_since=since)
        give_up = max(since, progress.started_at) + span(policy.blocked_after)
        overdue = repair.now >= since + span(policy.blocked_after)
    else:
        blocker = Why.PODS_LEAVING, f"waiting for {pods.names([*verdicts.evict, *verdicts.leaving])} to leave"
        give_up, overdue = progress.started_at + max(span(policy.timeout), span(policy.blocked_after)), False
    repair = repair.but(drain=progress)
    if blocker[0] is not Why.PODS_LEAVING and timed_out(repair) and policy.on_timeout == "Quarantine":
        return quarantine(repair, "DrainTimedOut", blocker[1])
    if repair.now < give_up:
        return repair.wait(*blocker, give_up, person=overdue)
    retry_at = repair.after(policy.retry_after)
    if progress.refused_since and not timed_out(repair):
        retry_at = min(retry_at, progress.refused_since + span(policy.timeout))
    return repair.enter(Phase.WAITING, drain=progress.but(retry_at=retry_at)).wait(*blocker, retry_at, person=True)


def _stop_monitors(repair: Repair, progress: DrainProgress) -> tuple[Repair, bool]:
    """And whether the reset may begin."""
    labels = repair.view.node.labels if repair.view.node else {}
    paused_at = progress.monitors_paused_at or repair.now
    to_stop = pods.pods_to_stop(repair)
    evicted_daemon = any((pod.owner or "").startswith("DaemonSet/") for pod in repair.status.evicted_pods)
    keep_taint = progress.keep_taint or bool(to_stop) or evicted_daemon or None
    repair = repair.but(drain=progress.but(monitors_paused_at=paused_at, keep_taint=keep_taint))
    running = [*pods.monitor_pods(repair), *to_stop]
    paused = all(labels.get(monitor.node_label) == monitor.paused_value for monitor in pods.monitors(repair))
    deadline = paused_at + span(repair.policy.timers.monitors)
    if (paused and not running) or repair.now >= deadline:
        return repair, True
    return repair.wait(Why.MONITORS_STOPPING, "monitors are letting go of the GPU", deadline), False


def _begin_step(repair: Repair, rung: Rung) -> Repair:
    view, timers = repair.view, repair.policy.timers
    if rung is Rung.QUARANTINE:
        last = repair.status.steps[-1] if repair.status.steps else None
        untried = repair.status.checks_failed or "no reset or reboot is prescribed for it"
        return quarantine(repair, "NoStepLeft", f"{last.rung} {last.outcome}: {last.message}" if last else untried)
    gpus, approver = ladder.gpus_for(repair, rung), gates.approver(repair, rung)
    repair = repair.add_step(rung, Outcome.RUNNING, gpus=gpus, boot_id=view.boot_id, approved_by=approver)
    if rung is Rung.RESTART_WORKLOAD:
        return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), drain=None, checks_failed=None)
    limit = {Rung.RESET_GPU: timers.reset, Rung.REBOOT_NODE: timers.reboot}.get(rung, timers.external)
    repair = repair.update_step(deadline=repair.after(limit))
    template = repair.policy.escalation.external
    if rung in ladder.ORDERED and view.health:
        repair = repair.update_step(order_id=repair.new_id(rung), target_uid=view.health.metadata.uid)
    elif rung is Rung.REPLACE_NODE and view.node:
        repair = repair.update_step(target_uid=view.node.uid)
    elif template:
        kind = template.kind.removesuffix("Template")
        repair = repair.but(
            external=External(api_version=template.api_version, kind=kind, namespace=template.namespace)
        )
    return repair.enter(Phase.REPAIRING)


def _restart_took_effect(repair: Repair, rung: Rung) -> bool:
    """The fault ends with the process, a moment before its pod is gone."""
    restarting = rung is Rung.RESTART_WORKLOAD and bool(repair.status.evicted_pods) and not repair.release
    return restarting and repair.status.boot_id == repair.view.boot_id and not pods.judge(repair, rung).evict


def draining(repair: Repair) -> Repair:
    repair = absorb(repair)
    node, progress, rung = repair.view.node, repair.status.drain, repair.status.rung
    if progress is None or rung is None:
        return repair.enter(Phase.WAITING)
    if may_be_cured(repair) and not _restart_took_effect(repair, rung):
        return pods.account(repair).enter(Phase.WAITING)
    if gates.before_step(repair, rung) or ladder.climb(repair)[1] is not rung or gates.locked(repair):
        return pods.account(repair).enter(Phase.WAITING)

    verdicts = pods.judge(repair, rung)
    repair = pods.account(repair, verdicts.evict, verdicts.cannot_die)
    if verdicts.cannot_die and rung in (Rung.RESTART_WORKLOAD, Rung.RESET_GPU):
        message = f"{pods.names(verdicts.cannot_die)} cannot die"
        return repair.add_step(rung, Outcome.SKIPPED, message).enter(Phase.WAITING)
    if _finishing(verdicts):
        return repair.enter(Phase.WAITING)
    if not verdicts.clear:
        return _pods_remain(repair, progress, verdicts)
    if not (node and node.cordoned and repair.held):
        return repair.wait(Why.PODS_LEAVING, "putting the cordon back")

    if any(pod.may_return for pod in repair.status.evicted_pods):
        progress = progress.but(empty_since=progress.empty_since or repair.now)
        repair = repair.but(drain=progress)
        quiet = (progress.empty_since or repair.now) + span(repair.policy.drain.quiet_for)
        if quiet > repair.now:
            return repair.wait(Why.PODS_LEAVING, "making sure that no evicted pod comes back", quiet)
    if _no_agent(repair, rung):
        # The slot is kept a while, or silent agents would let the whole queue be drained with nothing repaired.
        give_up = repair.waiting_since(Why.AGENT_SILENT) + span(repair.policy.drain.blocked_after)
        repair = repair.but(drain=progress.but(monitors_paused_at=None))
        if repair.now >= give_up:
            return repair.enter(Phase.WAITING)
        return repair.wait(Why.AGENT_SILENT, f"{rung} needs the node's agent, which is silent", give_up)
    if rung is Rung.RESET_GPU:
        repair, stopped = _stop_monitors(repair, progress)
        if not stopped:
            return repair
    return _begin_step(repair, rung)
