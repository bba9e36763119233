"""Whether a node is healthy again, compared with its last healthy state."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from gpumend.api.base import span
from gpumend.api.health import Answer, Order
from gpumend.api.remediation import Baseline, CheckProgress
from gpumend.api.vocabulary import Action, GpuState, OrderState, Rung
from gpumend.plan.facts import View, is_gpu_resource
from gpumend.plan.repair import Repair


class Mark(Enum):
    PASSED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    """Fails at the deadline."""
    INCONCLUSIVE = auto()
    """Never climbs the ladder."""
    SETTLING = auto()


@dataclass(frozen=True)
class Result:
    mark: Mark
    message: str
    until: datetime | None = None


def baseline(view: View) -> Baseline:
    """The device plugin may have withdrawn the faulty GPU already, but it still counts in the capacity."""
    status = view.health.status if view.health else None
    devices = dict(view.node.allocatable) if view.node else {}
    devices |= {name: n for name, n in (view.node.capacity if view.node else {}).items() if is_gpu_resource(name)}
    return Baseline(
        gpus=[gpu.but(pods=None, holders=None) for gpu in (status.gpus if status else [])],
        devices={name: count for name, count in devices.items() if count},
        driver_version=status.driver.version if status and status.driver else None,
    )


def begin(repair: Repair) -> CheckProgress:
    release_id = repair.release.id if repair.release else None
    return CheckProgress(started_at=repair.now, order_id=repair.new_id(Action.VERIFY), release_id=release_id)


def _order_id(repair: Repair) -> str:
    """Checks from before a reboot that we did not order prove nothing."""
    return f"{repair.status.checks.order_id if repair.status.checks else ''}-{repair.view.boot_id[:8]}"


def answer(repair: Repair) -> Answer | None:
    found = repair.answer(_order_id(repair))
    return found if found and found.state is not OrderState.STARTED else None


def job_name(repair: Repair) -> str:
    started = repair.status.checks.started_at if repair.status.checks else repair.now
    return f"gpumend-check-{repair.record.metadata.uid[:8]}-{int(started.timestamp()):x}"


def _replaced(repair: Repair) -> bool:
    release, checks = repair.record.spec.release, repair.status.checks
    return bool(release and checks and release.replaced and checks.release_id == release.id)


def not_ready(repair: Repair) -> str | None:
    """Why the agent cannot be asked yet."""
    view = repair.view
    if not (view.health and view.node and view.agent_answers):
        return "the agent has not reported in this boot"
    if repair.order_in_flight:
        return "an earlier order is still running"
    if not view.node.ready:
        return "the Node is not Ready"
    driver = view.health.status.driver
    return f"the driver is not ready: {driver.message}" if driver and driver.state != "Ready" else None


def can_verify(view: View) -> bool:
    agent = view.health.status.agent if view.health else None
    return agent is None or Action.VERIFY in agent.actions


def order(repair: Repair) -> Order | None:
    if repair.status.checks is None or not_ready(repair) or answer(repair) or not can_verify(repair.view):
        return None
    step = repair.running
    gpus = [] if _replaced(repair) else step.gpus if step else repair.gpus
    return Order(
        id=_order_id(repair),
        action=Action.VERIFY,
        gpus=gpus,
        boot_id=repair.view.boot_id,
        new_baseline=_replaced(repair) or None,
    )


def _shortfall(repair: Repair) -> str | None:
    view, expected = repair.view, repair.status.baseline or Baseline()
    gpus = [gpu for gpu in (view.health.status.gpus if view.health else []) if gpu.state is not GpuState.MISSING]
    allocatable = view.node.allocatable if view.node else {}
    devices = expected.devices
    if _replaced(repair):
        devices = {name: 1 if is_gpu_resource(name) else count for name, count in devices.items()}
    elif len(gpus) < len(expected.gpus):
        return f"{len(gpus)} of {len(expected.gpus)} GPUs are there"
    for gpu in gpus:
        if gpu.state is GpuState.UNKNOWN:
            return f"{gpu.pci} does not answer"
        if (gpu.nvlinks or 0) < (gpu.nvlinks_expected or 0):
            return f"{gpu.nvlinks or 0} of {gpu.nvlinks_expected} NVLinks of {gpu.pci} are up"
        if gpu.fabric_ready is False:
            return f"{gpu.pci} has not joined its fabric"
    for name, count in devices.items():
        if allocatable.get(name, 0) < count:
            return f"{allocatable.get(name, 0)} of {count} {name} are allocatable"
    return None


def hardware(repair: Repair) -> Result:
    """The agent's own checks, which disturb no workload."""
    if not can_verify(repair.view):
        if repair.running and repair.running.rung is Rung.RESTART_WORKLOAD and not repair.fault_remains:
            return Result(Mark.PASSED, "the fault is gone")
        return Result(Mark.INCONCLUSIVE, "the agent was installed to watch only, and runs no checks")
    reply = answer(repair)
    if reply and reply.state is OrderState.FAILED:
        return Result(Mark.FAILED, reply.message or "the agent's checks failed")
    if waiting := not_ready(repair):
        return Result(Mark.UNKNOWN, waiting)
    if reply is None:
        return Result(Mark.UNKNOWN, "the agent is checking the GPUs")
    if reply.state is OrderState.INCONCLUSIVE:
        return Result(Mark.UNKNOWN if reply.reason == "DriverUnavailable" else Mark.INCONCLUSIVE, reply.message)
    return Result(Mark.PASSED, reply.message or "the checks passed")


def before_job(repair: Repair) -> Result:
    if repair.status.external:
        return Result(Mark.UNKNOWN, f"{repair.status.external.kind} is being deleted")
    result = hardware(repair)
    shortfall = _shortfall(repair) if result.mark is Mark.PASSED else None
    return Result(Mark.UNKNOWN, shortfall) if shortfall else result


def judge(repair: Repair, checks: CheckProgress) -> Result:
    reply = answer(repair)
    passed_at = reply.time if reply else None
    result = before_job(repair)
    if result.mark is not Mark.PASSED:
        return result
    if repair.policy.checks.job is not None:
        job = repair.details.job
        if job is None and repair.details.job_problem:
            return Result(Mark.INCONCLUSIVE, f"the check Job cannot be created: {repair.details.job_problem}")
        if job is None or job.succeeded is None:
            return Result(Mark.INCONCLUSIVE, f"the check Job {job_name(repair)} has not finished")
        if not job.succeeded:
            return Result(Mark.FAILED, f"the check Job failed: {job.message}")
        passed_at = job.finished_at
    # The time is from another machine's clock, so it is kept within what is possible.
    timers = repair.policy.timers
    passed_at = min(max(passed_at or checks.started_at, checks.started_at), checks.started_at + span(timers.verify))
    settled = passed_at + span(timers.settle)
    if span(timers.settle) and settled > repair.now:
        return Result(Mark.SETTLING, "the checks passed; watching for a new fault", settled)
    return result


def asked_again(repair: Repair, checks: CheckProgress) -> tuple[Repair, datetime | None]:
    """A new Verify order a while after an inconclusive one; or else, when that will be."""
    reply = answer(repair)
    if reply is None or reply.state is not OrderState.INCONCLUSIVE:
        return repair, None
    again = (reply.time or checks.started_at) + span(repair.policy.timers.recheck)
    if again > repair.now:
        return repair, again
    return repair.but(checks=checks.but(order_id=repair.new_id(Action.VERIFY))), None
