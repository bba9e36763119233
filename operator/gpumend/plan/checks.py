"""Whether a node is healthy again: the agent's checks, the comparison with its baseline, and the site's own Job."""

from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Answer, Order
from gpumend.api.remediation import CheckProgress
from gpumend.api.vocabulary import Action, Kind, OrderState
from gpumend.plan import queries
from gpumend.plan.baseline import Mark, Result, compare_with_baseline, replaced
from gpumend.plan.facts import View
from gpumend.plan.repair import Repair
from gpumend.plan.steps import End

LEAST_RECHECK = timedelta(milliseconds=500)
DRIVER_START = timedelta(seconds=20)
"""How long a driver that is not ready is left alone before the agent is asked whether it hangs."""
POWER_DELAY = timedelta(seconds=20)
"""A remediator may report success when it has only sent the power command. This long is left for that to act."""


def begin(repair: Repair) -> CheckProgress:
    """A new round of checks."""
    release_id = repair.release.id if repair.release else None
    return CheckProgress(started_at=repair.now, order_id=repair.new_id(Action.VERIFY), release_id=release_id)


def deadline(repair: Repair, progress: CheckProgress) -> datetime:
    return progress.deadline or progress.started_at + span(repair.policy.timers.verify)


def _order_id(repair: Repair) -> str:
    """The Verify order's id. It names the boot, since checks from before a reboot prove nothing."""
    return f"{repair.status.checks.order_id if repair.status.checks else ''}-{repair.view.boot_id[:8]}"


def answer(repair: Repair) -> Answer | None:
    """The agent's final answer to the current Verify order."""
    found = repair.answer(_order_id(repair))
    return found if found and found.state is not OrderState.STARTED else None


def job_name(repair: Repair) -> str:
    started = repair.status.checks.started_at if repair.status.checks else repair.now
    return f"gpumend-check-{repair.record.metadata.uid[:8]}-{int(started.timestamp()):x}"


def _unready(repair: Repair) -> Result | None:
    """Why the agent cannot be asked yet."""
    view, step, progress = repair.view, repair.running, repair.status.checks
    started = progress.started_at if progress else repair.now
    external = repair.running_type is not None and repair.running_type.end is End.OBJECT_REPORTS
    if not (view.health and view.node and view.agent_answers):
        node_down = external or (view.node is not None and not view.node.ready)
        return Result(Mark.FAILING if node_down else Mark.UNKNOWN, "the agent has not reported in this boot")
    if repair.order_in_flight:
        return Result(Mark.FAILING, "an earlier order is still running")
    if not view.node.ready:
        return Result(Mark.FAILING, "the Node is not Ready")
    if external and step and step.boot_id == view.boot_id and repair.now < started + POWER_DELAY:
        return Result(Mark.UNKNOWN, "the node may be about to restart", started + POWER_DELAY)
    driver = view.health.status.driver
    if driver and driver.state != "Ready" and (driver.state == "LetGo" or repair.now < started + DRIVER_START):
        until = None if driver.state == "LetGo" else started + DRIVER_START
        return Result(Mark.UNKNOWN, f"the driver is not ready: {driver.message}", until)
    return None


def not_ready(repair: Repair) -> str | None:
    """Why the agent cannot be asked yet, for a person."""
    unready = _unready(repair)
    return unready.message if unready else None


def can_verify(view: View) -> bool:
    """Whether the agent was installed with the right to run checks."""
    agent = view.health.status.agent if view.health else None
    return agent is None or Action.VERIFY in agent.actions


def _gpus_to_check(repair: Repair) -> list[str]:
    if replaced(repair) or repair.status.continues:
        return []
    if not repair.is_for_withdrawn_gpu:
        return repair.running.gpus if repair.running else repair.gpus
    # A GPU under a stuck workload fails its check, and that says nothing about the one that was withdrawn.
    stuck = {fault.pci for fault in queries.current_faults(repair.view) if fault.kind == Kind.STUCK_UTILIZATION}
    known = repair.view.health.status.gpus if repair.view.health and stuck else []
    return [gpu.pci for gpu in known if gpu.pci not in stuck]


def order(repair: Repair) -> Order | None:
    """The Verify order that should be out now, if any."""
    if repair.status.checks is None or _unready(repair) or answer(repair) or not can_verify(repair.view):
        return None
    return Order(
        id=_order_id(repair),
        action=Action.VERIFY,
        gpus=_gpus_to_check(repair),
        boot_id=repair.view.boot_id,
        new_baseline=replaced(repair) or None,
    )


def hardware(repair: Repair) -> Result:
    """The result of the agent's own checks, which disturb no workload."""
    if not can_verify(repair.view):
        if repair.running_type and repair.running_type.end is End.PODS_GONE and not repair.fault_remains:
            return Result(Mark.PASSED, "the fault is gone")
        return Result(Mark.INCONCLUSIVE, "the agent was installed to watch only, and runs no checks")
    reply = answer(repair)
    if reply and reply.state is OrderState.FAILED:
        return Result(Mark.FAILED, reply.message[:1000] or "the agent's checks failed")
    if unready := _unready(repair):
        return unready
    if reply is None:
        return Result(Mark.UNKNOWN, "the agent is checking the GPUs")
    if reply.state is OrderState.INCONCLUSIVE:
        return Result(Mark.INCONCLUSIVE, reply.message[:1000])
    driver = repair.view.health.status.driver if repair.view.health else None
    if driver and driver.state != "Ready":
        return Result(Mark.UNKNOWN, f"the driver is not ready: {driver.message}")
    return Result(Mark.PASSED, reply.message[:1000] or "the checks passed")


def before_job(repair: Repair) -> Result:
    """The result of everything that comes before the site's Job."""
    if repair.status.external:
        return Result(Mark.UNKNOWN, f"{repair.status.external.kind} is being deleted")
    result = hardware(repair)
    if result.mark is not Mark.PASSED:
        return result
    return compare_with_baseline(repair, repair.status.checks or begin(repair)) or result


def before_settling(repair: Repair) -> Result:
    """The result of all the checks, but for the settling time."""
    result = before_job(repair)
    if result.mark is not Mark.PASSED or repair.policy.checks.job is None:
        return result
    job, problem = repair.details.job, repair.details.job_problem
    if job is None and problem:
        return Result(Mark.INCONCLUSIVE, f"the check Job cannot be created: {problem}")
    if job is None or job.succeeded is None:
        return Result(Mark.INCONCLUSIVE, f"the check Job {job_name(repair)} has not finished")
    return result if job.succeeded else Result(Mark.FAILED, f"the check Job failed: {job.message}")


def judge(repair: Repair, checks: CheckProgress) -> Result:
    """The result of all the checks. They pass only when no new fault has come for the settling time."""
    result = before_settling(repair)
    settled = (checks.passed_at or repair.now) + span(repair.policy.timers.settle)
    if result.mark is Mark.PASSED and settled > repair.now:
        return Result(Mark.SETTLING, "the checks passed; watching for a new fault", settled)
    return result


def asked_again(repair: Repair, checks: CheckProgress) -> tuple[Repair, datetime | None]:
    """Renews the Verify order a while after an inconclusive answer. If it is too early, says when it will."""
    reply = answer(repair)
    if reply is None or reply.state is not OrderState.INCONCLUSIVE:
        return repair, None
    ordered_at = checks.ordered_at or checks.started_at
    interval = max(span(repair.policy.timers.recheck), LEAST_RECHECK)
    if ordered_at >= deadline(repair, checks):
        interval = max(interval, min(ordered_at - checks.started_at, timedelta(hours=1)))
    if ordered_at + interval > repair.now:
        return repair, ordered_at + interval
    return repair.but(checks=checks.but(order_id=repair.new_id(Action.VERIFY), ordered_at=repair.now)), None
