"""Waiting: the node is held, and its next step waits for its gates, a repair slot, jobs or the agent."""

from gpumend.api.base import span
from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import DrainProgress, Outcome, Wait, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan.maintenance import questions
from gpumend.plan.node import claims, extent, gates, ladder
from gpumend.plan.node.drain import grace, pods, workloads
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.phases.endings import stop
from gpumend.plan.node.purposes import Ending
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks, confirm
from gpumend.plan.node.verify.baseline import baseline
from gpumend.plan.snapshot import AgentLiveness
from gpumend.plan.steps import STEPS, Start

_BLOCKED = (WaitReason.EVICTION_REFUSED, WaitReason.POD_KEEPS_RETURNING)
_NEEDS_NO_SLOT = (
    *_BLOCKED,
    WaitReason.JOBS_FINISHING,
    WaitReason.SLURM_DRAIN,
    WaitReason.PODS_LEAVING,
    WaitReason.AGENT_SILENT,
    WaitReason.WORKLOAD_PRESENT,
)


def with_new_faults(repair: Repair) -> Repair:
    """Adds the hardware faults that have come since to a repair whose step has not begun."""
    if repair.status.phase not in (Phase.WAITING, Phase.DRAINING) or not repair.purpose.repairs:
        return repair
    return repair.add_faults(response.fault for response in repair.faults.new)


def spare_protected_workloads(repair: Repair) -> Repair:
    """Drops each stuck fault whose pods may no longer be evicted, and ends the repair if no fault is left.

    A pod's owner can change its annotation up to the moment of the eviction.
    """
    stuck = [response for response in repair.purpose.addressed if response.stuck]
    if not stuck or repair.status.steps or repair.requested:
        return repair
    waits = {response.fault.key: workloads.restart_blocker(repair, response) for response in stuck}
    spared = {key: wait for key, wait in waits.items() if wait and (wait.workloads or wait.until is None)}
    if not spared:
        return repair
    if kept := [fault for fault in repair.status.faults if fault.key not in spared]:
        return repair.replace(faults=kept)
    wait = next(iter(spared.values()))
    return pods.account(repair).end(Phase.CANCELLED, WaitReason.WORKLOAD_PROTECTED, wait.message)


def needs_silent_agent(repair: Repair, step: StepKind) -> bool:
    return STEPS[step].start is Start.ORDER and not repair.snapshot.agent_answers


def jobs_finishing(repair: Repair, verdicts: PodVerdicts) -> Wait | None:
    """The wait for the pods that may finish, once no other pod is in the way."""
    if verdicts.evict or verdicts.leaving or not verdicts.finishing:
        return None
    message = f"letting {pods.names(verdicts.finishing)} finish"
    if repair.purpose.repairs and all(map(grace.loses_work, verdicts.finishing)):
        message = (
            f"giving {pods.names(verdicts.finishing)} time to finish or to save work that nothing would bring back"
        )
    endless = verdicts.finish_by is None and any(map(questions.is_server, verdicts.finishing))
    if endless and repair.maintenance:
        command = f"kubectl gpumend maintain --change {repair.maintenance.name} --deadline 10m"
        message += f", but a server never does. To evict it: `{command}`"
        return verdicts.slurm_wait or Wait(reason=WaitReason.JOBS_FINISHING, message=message, needs_person=True)
    return verdicts.slurm_wait or Wait(reason=WaitReason.JOBS_FINISHING, message=message, until=verdicts.finish_by)


def pods_terminating(repair: Repair, progress: DrainProgress, verdicts: PodVerdicts) -> Wait | None:
    """The wait for evicted pods to use their grace period, once no other pod is in the way."""
    if verdicts.evict or verdicts.returned or not verdicts.leaving:
        return None
    until = min(pods.given_up_at(repair, pod.dies_at) for pod in verdicts.leaving if pod.dies_at)
    policy = repair.policy.drain
    overdue = repair.now >= progress.started_at + max(span(policy.timeout), span(policy.blocked_after))
    message = f"waiting for {pods.names(verdicts.leaving)} to leave"
    return Wait(reason=WaitReason.PODS_LEAVING, message=message, until=until, needs_person=overdue)


def _check_first(repair: Repair) -> Repair:
    snapshot, status = repair.snapshot, repair.status
    as_it_was = not (repair.release or status.steps or status.continues) and status.boot_id == snapshot.boot_id
    if snapshot.agent is AgentLiveness.NEVER and as_it_was:
        if paused := gates.node_paused(repair):
            return repair.waits(paused)
        if repair.faults.awaited:
            return confirm.after_cure(repair)
        return repair.end(Phase.CANCELLED, "FaultGone", "the fault was taken back, and no agent has ever run here")
    return checks.start(repair)


def _held_by_gate(repair: Repair, wait: Wait) -> Repair:
    """Nothing is evicted meanwhile, so no refusal's clock runs."""
    progress = repair.status.drain
    return repair.replace(drain=progress and progress.replace(refused_since=None, refused_pods=None)).waits(wait)


def _wait_for_agent(repair: Repair, step: StepKind) -> Repair:
    deadline = repair.waiting_since(WaitReason.AGENT_SILENT) + span(repair.policy.timers.agent)
    if repair.now >= deadline:
        return repair.add_step(step, Outcome.SKIPPED, "the agent stayed silent").replace(waiting=None)
    message = f"{step} needs the node's agent, which is silent"
    return repair.wait(WaitReason.AGENT_SILENT, message, deadline, person=True)


def _backs_off(repair: Repair, verdicts: PodVerdicts, *, has_slot: bool) -> bool:
    """Whether a drain that gave up its slot should go on waiting as it is."""
    progress, earlier = repair.status.drain, repair.status.waiting
    if not (earlier and progress and progress.retry_at):
        return False
    if earlier.reason in _BLOCKED and (verdicts.evict or verdicts.returned):
        # It does not join the queue: other nodes go first, and its call for a person stands.
        return progress.retry_at > repair.now or not has_slot
    return earlier.reason == WaitReason.WORKLOAD_PRESENT and progress.retry_at > repair.now


def _start_drain(repair: Repair, verdicts: PodVerdicts) -> Repair:
    """Takes a repair slot, and records the pods to evict."""
    earlier = repair.status.drain
    progress = DrainProgress(
        started_at=repair.now,
        refused_since=earlier.refused_since if earlier else None,
        refused_pods=earlier.refused_pods if earlier else None,
    )
    repair = pods.account(repair, verdicts.evict).enter(Phase.DRAINING, drain=progress)
    if repair.purpose.repairs:
        return repair.replace(admitted_at=repair.status.admitted_at or repair.now)
    return repair.replace(boot_id=repair.snapshot.boot_id)


def in_maintenance(repair: Repair) -> Repair:
    """Waits for the person who is at work on the node."""
    reason = repair.maintenance.spec.reason if repair.maintenance else ""
    summary = "in maintenance" + (f": {reason}" if reason else "")
    return repair.waits(repair.wait_for_release(WaitReason.IN_MAINTENANCE, summary))


def _start_test(repair: Repair, verdicts: PodVerdicts) -> Repair:
    """No pod is on a GPU. Starts the test once the agent can run it."""
    purpose, retest_at = repair.purpose, repair.status.retest_at
    # A GPU that spins would fail the test.
    stuck = (workloads.restart_blocker(repair, response) for response in repair.faults.present if response.stuck)
    if wait := next(filter(None, stuck), None):
        return repair.waits(wait)
    cannot_die = verdicts.cannot_die and f"{pods.names(verdicts.cannot_die)} cannot die"
    if why := cannot_die or checks.not_ready(repair) or purpose.lacks:
        wait = purpose.wait_for_test(why)
        return repair.waits(wait) if wait else stop(repair, Ending(PlannedEnd.SKIPPED, why))
    if retest_at and retest_at > repair.now and (wait := purpose.wait_for_test(repair.status.checks_failed or "")):
        return repair.waits(wait.replace(until=retest_at))
    # The devices of a new node appear after its record does.
    before = repair.status.baseline if purpose.cordons else baseline(repair.snapshot)
    return checks.start(repair.replace(baseline=before, checks_failed=None))


def _with_open_gates(repair: Repair, step: StepKind | None) -> Repair:
    """Waits for pods and for the agent, which can take long and so takes no slot. Then starts the drain."""
    repair, no_cordon = extent.widen(repair, extent.step_needs_node(repair, step))
    if no_cordon:
        return _held_by_gate(repair, no_cordon)
    verdicts, progress = pods.judge(repair, step), repair.status.drain
    no_slot = claims.slot_wait(repair, verdicts)
    if _backs_off(repair, verdicts, has_slot=no_slot is None):
        return repair
    if progress and progress.retry_at and (wait := pods_terminating(repair, progress, verdicts)):
        return repair.waits(wait)
    if wait := jobs_finishing(repair, verdicts):
        return repair.waits(wait)
    if verdicts.evict and not (progress or repair.purpose.repairs or repair.snapshot.may_evict_jobs):
        message = "its jobs run on until there are repair slots for all of their nodes"
        return repair.wait(WaitReason.JOBS_FINISHING, message)
    if step is None and verdicts.clear:
        if repair.purpose.tests_network:
            return repair.replace(drain=None).wait(WaitReason.NETWORK_TEST, "held for the network test")
        if repair.purpose.for_person:
            drained = repair if repair.status.continues else extent.narrow(repair)
            return in_maintenance(drained.replace(in_maintenance_since=repair.now, drain=None))
        return _start_test(repair, verdicts)
    # A faulty node is worth draining even if its step cannot follow.
    if step and needs_silent_agent(repair, step) and (verdicts.clear or not repair.purpose.repairs):
        return _wait_for_agent(repair, step)
    return repair.waits(no_slot) if no_slot else _start_drain(repair, verdicts)


def waiting(repair: Repair) -> Repair:
    """Chooses the next step, and starts its drain once nothing speaks against that."""
    if repair.purpose.may_be_cured:
        return _check_first(repair)
    repair = spare_protected_workloads(repair)
    if repair.status.phase.closed:
        return repair

    # The gates that need no look at the pods come first, so that a long queue reads none.
    if wait := gates.blocking_reason(repair):
        return _held_by_gate(repair, wait)
    repair, step = ladder.climb(repair)
    if wait := gates.before_step(repair, step):
        return _held_by_gate(repair, wait)
    earlier = repair.status.waiting
    queues = repair.purpose.repairs and not (earlier and earlier.reason in _NEEDS_NO_SLOT)
    if queues and (wait := claims.slot_wait(repair)):
        return repair.waits(wait)
    if wait := gates.locked(repair):
        return _held_by_gate(repair, wait)
    return _with_open_gates(pods.account(repair), step)
