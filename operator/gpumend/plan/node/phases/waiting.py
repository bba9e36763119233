"""Waiting: the node is cordoned, and its next step waits for its gates, a repair slot, jobs or the agent."""

from gpumend.api.base import span
from gpumend.api.remediation import DrainProgress, Outcome, Wait, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan import node_faults, queries
from gpumend.plan.node import gates, ladder
from gpumend.plan.node.drain import pods, workloads
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.phases import recovery
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.snapshot import AgentLiveness
from gpumend.plan.steps import STEPS, Start

_BLOCKED = (WaitReason.EVICTION_REFUSED, WaitReason.POD_KEEPS_RETURNING)
NEEDS_NO_SLOT = (
    *_BLOCKED,
    WaitReason.JOBS_FINISHING,
    WaitReason.PODS_LEAVING,
    WaitReason.AGENT_SILENT,
    WaitReason.WORKLOAD_PRESENT,
)


def add_new_faults(repair: Repair) -> Repair:
    """Adds the hardware faults that have come since to this repair."""
    return repair.add_faults(response.fault for response in repair.new_faults)


def _judged_by_node(repair: Repair) -> bool:
    """Whether the step is for `nodeSignals` alone, which no GpuHealth and no reboot says anything about."""
    if repair.requested or not (repair.policy.node_signals or repair.policy.expect):
        return False
    return all(fault.source in node_faults.SOURCES for fault in repair.faults_for_step)


def may_be_cured(repair: Repair) -> bool:
    """Whether something has happened that calls for the checks before any further step."""
    snapshot, status = repair.snapshot, repair.status
    if repair.release:
        return True
    if repair.only_waits:
        return not repair.drained_for
    if repair.order_in_flight:
        return False
    current = {fault.key for fault in queries.current_faults(snapshot)}
    remains = any(fault.key in current for fault in repair.faults_for_step)
    if _judged_by_node(repair):
        return not (remains or status.checks_failed)
    if snapshot.health is None:
        return False
    if status.boot_id != snapshot.boot_id:
        return True
    asked_for = repair.request_is_open and not repair.unmet_request
    return not (asked_for or remains or status.checks_failed)


def spare_protected_workloads(repair: Repair) -> Repair:
    """Drops each stuck fault whose pods may no longer be evicted, and ends the repair if no fault is left.

    A pod's owner can change its annotation up to the moment of the eviction.
    """
    stuck = [response for response in repair.needing_step if response.stuck]
    if not stuck or repair.status.steps or repair.requested:
        return repair
    waits = {t.fault.key: workloads.restart_blocker(repair, t) for t in stuck}
    spared = {key: wait for key, wait in waits.items() if wait and (wait.workloads or wait.until is None)}
    if not spared:
        return repair
    if kept := [fault for fault in repair.status.faults if fault.key not in spared]:
        return repair.replace(faults=kept)
    wait = next(iter(spared.values()))
    return pods.account(repair).end(Phase.CANCELLED, WaitReason.WORKLOAD_PROTECTED, wait.message)


def needs_silent_agent(repair: Repair, rung: StepKind) -> bool:
    return STEPS[rung].start is Start.ORDER and not repair.snapshot.agent_answers


def jobs_finishing(verdicts: PodVerdicts) -> Wait | None:
    """The wait for pods on working GPUs, once no other pod is in the way."""
    if verdicts.evict or verdicts.leaving or not verdicts.finishing:
        return None
    message = f"letting {pods.names(verdicts.finishing)} finish"
    return Wait(reason=WaitReason.JOBS_FINISHING, message=message, until=verdicts.finish_by)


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
    untouched = not (repair.release or status.steps or status.continues) and status.boot_id == snapshot.boot_id
    if snapshot.agent is AgentLiveness.NEVER and untouched:
        if paused := gates.node_paused(repair):
            return repair.waits(paused)
        if repair.awaited:
            return recovery.after_cure(repair)
        return repair.end(Phase.CANCELLED, "FaultGone", "the fault was taken back, and no agent has ever run here")
    return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), drain=None)


def held_by_gate(repair: Repair, wait: Wait) -> Repair:
    """Nothing is evicted meanwhile, so no refusal's clock runs."""
    progress = repair.status.drain
    return repair.replace(drain=progress and progress.replace(refused_since=None, refused_pods=None)).waits(wait)


def _wait_for_agent(repair: Repair, rung: StepKind) -> Repair:
    deadline = repair.waiting_since(WaitReason.AGENT_SILENT) + span(repair.policy.timers.agent)
    if repair.now >= deadline:
        return repair.add_step(rung, Outcome.SKIPPED, "the agent stayed silent").replace(waiting=None)
    return repair.wait(
        WaitReason.AGENT_SILENT, f"{rung} needs the node's agent, which is silent", deadline, person=True
    )


def resting(repair: Repair, verdicts: PodVerdicts, *, has_slot: bool) -> bool:
    """Whether a drain that gave up its slot should go on waiting as it is."""
    progress, earlier = repair.status.drain, repair.status.waiting
    if not (earlier and progress and progress.retry_at):
        return False
    if earlier.reason in _BLOCKED and (verdicts.evict or verdicts.returned):
        # It does not join the queue: other nodes go first, and its call for a person stands.
        return progress.retry_at > repair.now or not has_slot
    return earlier.reason == WaitReason.WORKLOAD_PRESENT and progress.retry_at > repair.now


def start_drain(repair: Repair, verdicts: PodVerdicts) -> Repair:
    """Takes a repair slot, and records the pods to evict. Planned work does not count in the hourly budget."""
    earlier = repair.status.drain
    progress = DrainProgress(
        started_at=repair.now,
        refused_since=earlier.refused_since if earlier else None,
        refused_pods=earlier.refused_pods if earlier else None,
    )
    repair = pods.account(repair, verdicts.evict)
    admitted_at = None if repair.planned else repair.status.admitted_at or repair.now
    return repair.enter(Phase.DRAINING, drain=progress, admitted_at=admitted_at)


def waiting(repair: Repair) -> Repair:
    """Chooses the next step, and starts its drain once nothing speaks against that."""
    repair = add_new_faults(repair)
    if repair.only_waits and not repair.release:
        repair = recovery.track(repair)
        if not recovery.needs_drain(repair):
            return recovery.recovering(repair)
    if may_be_cured(repair):
        return _check_first(repair)
    repair = spare_protected_workloads(repair)
    if repair.status.phase.closed:
        return repair

    # The gates that need no look at the pods come first, so that a long queue reads none.
    if wait := gates.blocking_reason(repair):
        return held_by_gate(repair, wait)
    repair, rung = ladder.climb(repair)
    if wait := gates.before_step(repair, rung):
        return held_by_gate(repair, wait)
    no_slot, earlier = gates.repair_slot(repair), repair.status.waiting
    if no_slot and not (earlier and earlier.reason in NEEDS_NO_SLOT):
        return repair.waits(no_slot)
    if wait := gates.locked(repair):
        return held_by_gate(repair, wait)

    # These waits can be long, so they take no repair slot.
    repair = pods.account(repair)
    verdicts, progress = pods.judge(repair, rung), repair.status.drain
    if resting(repair, verdicts, has_slot=no_slot is None):
        return repair
    if progress and progress.retry_at and (wait := pods_terminating(repair, progress, verdicts)):
        return repair.waits(wait)
    if wait := jobs_finishing(verdicts):
        return repair.waits(wait)
    if verdicts.clear and needs_silent_agent(repair, rung):
        return _wait_for_agent(repair, rung)
    return repair.waits(no_slot) if no_slot else start_drain(repair, verdicts)
