"""Whether a node is healthy again: the agent's checks, the comparison with its baseline, and the site's own Job."""

from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Fault, Order, OrderResult
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import CheckProgress
from gpumend.api.vocabulary import AGENT_SOURCES, Kind, Mode, OrderAction, OrderState, Phase
from gpumend.plan import isolation, queries
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import confirm, load
from gpumend.plan.node.verify.baseline import CheckOutcome, CheckResult, compare_with_baseline, replaced
from gpumend.plan.snapshot import AgentLiveness, ChildStatus, NodeSnapshot
from gpumend.plan.steps import End

LEAST_RECHECK = timedelta(milliseconds=500)
DRIVER_START = timedelta(seconds=20)
"""How long a driver that is not ready is left alone before the agent is asked whether it hangs."""
POWER_DELAY = timedelta(seconds=20)
"""A remediator may report success when it has only sent the power command. This long is left for that to act."""


def begin(repair: Repair) -> CheckProgress:
    """A new round of checks."""
    release_id = repair.release.id if repair.release else None
    progress = CheckProgress(started_at=repair.now, order_id=repair.new_id(OrderAction.VERIFY), release_id=release_id)
    return load.added_to(progress, repair)


def start(repair: Repair) -> Repair:
    """Moves on to a new round of checks."""
    return repair.enter(Phase.VERIFYING, checks=begin(repair), drain=None)


def deadline(repair: Repair, progress: CheckProgress) -> datetime:
    """When the checks end. A load test adds its time twice, since a doubtful result is repeated."""
    usual = progress.deadline or progress.started_at + span(repair.policy.timers.verify)
    return usual + timedelta(seconds=2 * (progress.load_seconds or 0))


def _order_id(repair: Repair) -> str:
    """The Verify order's id. It names the boot, since checks from before a reboot prove nothing."""
    return f"{repair.status.checks.order_id if repair.status.checks else ''}-{repair.snapshot.boot_id[:8]}"


def answer(repair: Repair) -> OrderResult | None:
    """The agent's final answer to the current Verify order."""
    found = repair.answer(_order_id(repair))
    return found if found and found.state is not OrderState.STARTED else None


def is_ordered(repair: Repair) -> bool:
    """Whether the agent has been given the current Verify order."""
    given = repair.snapshot.health.spec.order if repair.snapshot.health else None
    return (given is not None and given.id == _order_id(repair)) or answer(repair) is not None


def job_name(repair: Repair) -> str:
    started = repair.status.checks.started_at if repair.status.checks else repair.now
    return f"gpumend-check-{repair.record.metadata.uid[:8]}-{int(started.timestamp()):x}"


def _unready(repair: Repair) -> CheckResult | None:
    """Why the agent cannot be asked yet."""
    snapshot, step, progress = repair.snapshot, repair.running, repair.status.checks
    started = progress.started_at if progress else repair.now
    external = repair.running_type is not None and repair.running_type.end is End.OBJECT_REPORTS
    if not (snapshot.health and snapshot.node and snapshot.agent_answers):
        node_down = external or (snapshot.node is not None and not snapshot.node.ready)
        return CheckResult(
            CheckOutcome.FAILING if node_down else CheckOutcome.UNKNOWN, "the agent has not reported in this boot"
        )
    if repair.order_in_flight:
        return CheckResult(CheckOutcome.FAILING, "an earlier order is still running")
    if not snapshot.node.ready:
        return CheckResult(CheckOutcome.FAILING, "the Node is not Ready")
    if external and step and step.boot_id == snapshot.boot_id and repair.now < started + POWER_DELAY:
        return CheckResult(CheckOutcome.UNKNOWN, "the node may be about to restart", started + POWER_DELAY)
    if (quiet_until := load.quiet_until(repair)) and repair.now < quiet_until:
        return CheckResult(CheckOutcome.UNKNOWN, "a pod may still land before the load test", quiet_until)
    driver = snapshot.health.status.driver
    if driver and driver.state != "Ready" and (driver.state == "LetGo" or repair.now < started + DRIVER_START):
        until = None if driver.state == "LetGo" else started + DRIVER_START
        return CheckResult(CheckOutcome.UNKNOWN, f"the driver is not ready: {driver.message}", until)
    return None


def not_ready(repair: Repair) -> str | None:
    """Why the agent cannot be asked yet, for a person."""
    unready = _unready(repair)
    return unready.message if unready else None


def can_verify(snapshot: NodeSnapshot) -> bool:
    """Whether the agent was installed with the right to run checks."""
    agent = snapshot.health.status.agent if snapshot.health else None
    return agent is None or OrderAction.VERIFY in agent.actions


def _needs_no_agent(repair: Repair) -> bool:
    """Whether awaited faults are judged by their own sources alone, because no agent here can run checks."""
    if (
        repair.running
        or not repair.purpose.only_waits
        or repair.snapshot.node is None
        or not repair.snapshot.node.ready
    ):
        return False
    if repair.snapshot.agent is AgentLiveness.NEVER:
        return True
    return not can_verify(repair.snapshot) and not any(
        each.source in AGENT_SOURCES for each in confirm.subjects(repair)
    )


def can_begin(repair: Repair) -> bool:
    """Whether checks that began now could be answered."""
    return _needs_no_agent(repair) or _unready(repair) is None


def _gpus_to_check(repair: Repair) -> list[str]:
    """Empty means all."""
    card = repair.status.isolation
    if card and repair.status.phase is Phase.QUARANTINED:
        return [gpu.pci for gpu in repair.gpus if not isolation.is_card(gpu, card)]
    return _gpus_in_question(repair) or isolation.gpus_in_service(repair.snapshot)


def _gpus_in_question(repair: Repair) -> list[str]:
    card = repair.status.isolation
    if card and card.needs_node and repair.running is None:
        return []  # The node was held too, and returns with the card.
    if replaced(repair) or repair.status.continues:
        return []
    if repair.running or not (
        repair.faults.are_of_withdrawn_gpu or (repair.purpose.only_waits and not repair.purpose.gpus)
    ):
        return repair.running.gpus if repair.running else repair.purpose.gpus
    # A GPU under a stuck workload fails its check, and that says nothing about a port or a withdrawn GPU.
    stuck = {fault.pci for fault in queries.current_faults(repair.snapshot) if fault.kind == Kind.STUCK_UTILIZATION}
    known = repair.snapshot.health.status.gpus if repair.snapshot.health and stuck else []
    return [gpu.pci for gpu in known if gpu.pci not in (*stuck, isolation.set_aside_address(repair.snapshot))]


def confirmed_old_faults(repair: Repair) -> list[Fault]:
    """The unrecorded faults that count only if their GPU fails a check, when a check of the GPUs alone has failed."""
    reply, recorded = answer(repair), {fault.key for fault in repair.status.faults}
    if repair.running or not reply or reply.state is not OrderState.FAILED:
        return []
    if confirm.checks_to_run(repair) or load.order(repair):
        return []
    checked, acted_on = (
        _gpus_to_check(repair),
        (each for each in repair.faults.present if each.mode is not Mode.OBSERVE),
    )
    old = (each.fault for each in acted_on if queries.needs_recheck(each.fault, repair.snapshot))
    return [fault for fault in old if fault.key not in recorded and (not checked or fault.pci in checked)]


def order(repair: Repair) -> Order | None:
    """The Verify order that should be out now, if any."""
    if repair.status.checks is None or _unready(repair) or answer(repair) or not can_verify(repair.snapshot):
        return None
    return Order(
        id=_order_id(repair),
        action=OrderAction.VERIFY,
        gpus=_gpus_to_check(repair),
        boot_id=repair.snapshot.boot_id,
        new_baseline=replaced(repair) or None,
        checks=confirm.checks_to_run(repair) or None,
        vouched=confirm.vouched(repair) or None,
        load=load.order(repair),
    )


def _while_checking(repair: Repair) -> str:
    """What to say until the agent answers. After a renewal, that includes why its last answer was of no use."""
    last = repair.snapshot.health.status.order if repair.snapshot.health else None
    renewed = repair.status.checks is not None and repair.status.checks.ordered_at is not None
    if renewed and last and last.state is OrderState.INCONCLUSIVE:
        return f"the agent is checking the GPUs again, after: {last.message[:1000]}"
    under_load = repair.status.checks is not None and repair.status.checks.load_seconds
    return "the agent is testing the GPUs under load" if under_load else "the agent is checking the GPUs"


def hardware(repair: Repair) -> CheckResult:
    """The result of the agent's own checks, which disturb no workload."""
    if _needs_no_agent(repair):
        return confirm.objection(repair) or CheckResult(CheckOutcome.PASSED, "the fault is gone")
    if not can_verify(repair.snapshot):
        if repair.running_type and repair.running_type.end is End.PODS_GONE and not repair.faults.remain:
            return CheckResult(CheckOutcome.PASSED, "the fault is gone")
        return CheckResult(CheckOutcome.INCONCLUSIVE, "the agent was installed to watch only, and runs no checks")
    reply = answer(repair)
    if reply and reply.state is OrderState.FAILED:
        return CheckResult(CheckOutcome.FAILED, reply.message[:1000] or "the agent's checks failed")
    if unready := _unready(repair):
        return unready
    if reply is None:
        return CheckResult(CheckOutcome.UNKNOWN, _while_checking(repair))
    if reply.state is OrderState.INCONCLUSIVE:
        return CheckResult(CheckOutcome.INCONCLUSIVE, reply.message[:1000])
    driver = repair.snapshot.health.status.driver if repair.snapshot.health else None
    if driver and driver.state != "Ready":
        return CheckResult(CheckOutcome.UNKNOWN, f"the driver is not ready: {driver.message}")
    note = reply.message[:1000] or "the checks passed"
    if skipped := repair.status.checks and repair.status.checks.load_skipped:
        note += f"; the load test was left out: {skipped}"
    return confirm.objection(repair) or CheckResult(CheckOutcome.PASSED, note)


def before_job(repair: Repair) -> CheckResult:
    """The result of everything that comes before the site's Job."""
    if repair.status.external:
        return CheckResult(CheckOutcome.UNKNOWN, f"{repair.status.external.kind} is being deleted")
    result = hardware(repair)
    if result.outcome is not CheckOutcome.PASSED:
        return result
    return compare_with_baseline(repair, repair.status.checks or begin(repair)) or result


def _job_pods(repair: Repair, job: ChildStatus) -> list[PodFacts]:
    return [pod for pod in repair.details.pods if pod.controller and pod.controller.uid == job.uid]


def with_job_progress(repair: Repair, progress: CheckProgress) -> CheckProgress:
    """Notes that the site's Job has run, since its pod is deleted if it goes on to miss its deadline."""
    job = repair.details.job if repair.policy.checks.job and not progress.job_ran else None
    return progress.replace(job_ran=True) if job and any(pod.started for pod in _job_pods(repair, job)) else progress


def _job_never_ran(repair: Repair, job: ChildStatus) -> bool:
    ran = repair.status.checks is not None and repair.status.checks.job_ran
    return not ran and (job.timed_out or bool(_job_pods(repair, job)))


def before_settling(repair: Repair) -> CheckResult:
    """The result of all the checks, but for the settling time."""
    result = before_job(repair)
    if result.outcome is not CheckOutcome.PASSED or repair.policy.checks.job is None:
        return result
    job, problem = repair.details.job, repair.details.job_problem
    if job is None and problem:
        return CheckResult(CheckOutcome.INCONCLUSIVE, f"the check Job cannot be created: {problem}")
    if job is None or job.succeeded is None:
        return CheckResult(CheckOutcome.INCONCLUSIVE, f"the check Job {job_name(repair)} has not finished")
    if not job.succeeded and _job_never_ran(repair, job):
        return CheckResult(CheckOutcome.INCONCLUSIVE, f"the check Job's pod never started: {job.message}")
    return result if job.succeeded else CheckResult(CheckOutcome.FAILED, f"the check Job failed: {job.message}")


def judge(repair: Repair, checks: CheckProgress) -> CheckResult:
    """The result of all the checks. They pass only when no new fault has come for the settling time."""
    result = before_settling(repair)
    settled = (checks.passed_at or repair.now) + span(repair.policy.timers.settle)
    if result.outcome is CheckOutcome.PASSED and settled > repair.now:
        return CheckResult(CheckOutcome.SETTLING, "the checks passed; watching for a new fault", settled)
    return result


def renew_if_inconclusive(repair: Repair, checks: CheckProgress) -> tuple[Repair, datetime | None]:
    """Renews the Verify order a while after an inconclusive answer. If it is too early, says when it will."""
    reply = answer(repair)
    if reply is None or reply.state is not OrderState.INCONCLUSIVE:
        return repair, None
    if without_load := load.dropped(checks, reply):
        return repair.replace(checks=without_load.replace(order_id=f"{checks.order_id}-idle")), None
    ordered_at = checks.ordered_at or checks.started_at
    interval = max(span(repair.policy.timers.recheck), LEAST_RECHECK)
    if ordered_at >= deadline(repair, checks):
        interval = max(interval, min(ordered_at - checks.started_at, timedelta(hours=1)))
    if ordered_at + interval > repair.now:
        return repair, ordered_at + interval
    return repair.replace(
        checks=checks.replace(order_id=repair.new_id(OrderAction.VERIFY), ordered_at=repair.now)
    ), None
