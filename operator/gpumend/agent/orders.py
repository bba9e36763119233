"""Carries out one order on a Host, and says how it went."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

from gpumend.agent import load_order
from gpumend.agent.checks.runner import CheckRunner
from gpumend.agent.checks.table import Feed, Verification
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import Fault, Order, OrderResult
from gpumend.api.vocabulary import (
    CheckName,
    Code,
    GpuState,
    Kind,
    OrderAction,
    OrderReason,
    OrderState,
    Severity,
    Source,
)
from gpumend.detect.readings import ProbeState
from gpumend.node.host import CanaryVerdict, Host, clock_of, log_position

SETTLING_LOOKS = 4
"""Utilization lags about a second behind the end of a kernel."""
HANG_RECHECK_SECONDS = 30.0
"""How long a driver that has missed its deadline already gets to answer a Verify order."""
_CURED_UNDER_LOAD = frozenset({CheckName.SLOWDOWN, CheckName.LOAD_TEST})
"""The checks whose faults a passed load test may end, and that are therefore asked after it."""


def answer(order: Order, state: OrderState, message: str, reason: str | None = None) -> OrderResult:
    now = datetime.now(UTC)
    return OrderResult(
        id=order.id,
        action=order.action,
        boot_id=order.boot_id,
        state=state,
        message=message[:1000],
        reason=reason,
        time=now,
    )


def refusal(order: Order, allowed: frozenset[OrderAction], boot_id: str, now: datetime) -> OrderResult | None:
    if order.unknown_action is not None:
        message = f"this agent's release cannot understand the {order.unknown_action} order"
        return answer(order, OrderState.INCONCLUSIVE, message, OrderReason.NOT_BEGUN).replace(action=None)
    if order.action not in allowed:
        return answer(order, OrderState.FAILED, f"this agent was installed without the {order.action} action")
    if order.boot_id != boot_id:
        return answer(order, OrderState.INCONCLUSIVE, "the order was for an earlier boot", OrderReason.NOT_BEGUN)
    if order.expires and now >= order.expires:
        return answer(order, OrderState.INCONCLUSIVE, "the order came too late", OrderReason.NOT_BEGUN)
    return None


def after_restart(stored: OrderResult | None, host: Host, now: datetime | None = None) -> OrderResult | None:
    """What became of an order that an earlier run of the agent started. It is never run again."""
    if stored is None or stored.state is not OrderState.STARTED:
        return stored
    unknown = stored.replace(state=OrderState.INCONCLUSIVE, time=now or datetime.now(UTC))
    if stored.action is not OrderAction.REBOOT_NODE:
        return unknown.replace(reason=OrderReason.INTERRUPTED, message="the agent stopped before it knew the outcome")
    if stored.boot_id != host.boot_id():
        return unknown.replace(state=OrderState.SUCCEEDED, message="the node rebooted")
    return (
        stored
        if host.reboot_begun()
        else unknown.replace(reason=OrderReason.NOT_BEGUN, message="the agent stopped before it began")
    )


async def _busy(order: Order, host: Host) -> OrderResult | None:
    work = [w.description for w in await host.workloads(order.gpus) if w.pod_uid not in (order.spared_pods or ())]
    if not work:
        return None
    return answer(
        order, OrderState.INCONCLUSIVE, f"still running on the GPU: {', '.join(work[:5])}", OrderReason.WORKLOAD_PRESENT
    )


async def reset(
    order: Order, host: Host, monitor: HostMonitor, server_now: Callable[[], datetime] | None = None
) -> OrderResult:
    """Resets the order's GPUs unless they are in use. `server_now` is the clock that the order's deadline is on."""
    async with monitor.driver_lock:
        if monitor.driver.state == "LetGo":
            return answer(
                order,
                OrderState.INCONCLUSIVE,
                f"told to let go: {monitor.driver.message}",
                OrderReason.WORKLOAD_PRESENT,
            )
        # The wait for the lock can be long when the driver hangs.
        now = server_now() if server_now else datetime.now(UTC)
        if stop := refusal(order, frozenset(OrderAction), monitor.boot_id, now) or await _busy(order, host):
            return stop
        await host.let_go()
        result = await host.reset(order.gpus)
        if not result.ok:
            return answer(order, OrderState.FAILED, result.message)
        monitor.was_reset(order.gpus, await log_position(host))
        await monitor.probe()
    return answer(order, OrderState.SUCCEEDED, result.message)


async def reboot(order: Order, host: Host) -> OrderResult | None:
    """Reboots the node unless it is in use. Returns None once that is under way: only the next boot can answer."""
    if busy := await _busy(order, host):
        return busy
    result = await host.reboot(order.reason)
    return None if result.ok else answer(order, OrderState.FAILED, result.message)


def _problems(order: Order, monitor: HostMonitor) -> list[Fault]:
    """What the driver finds wrong with the order's GPUs. Another check's fault must not fail a step for this one."""
    present = _serious_faults(monitor, CheckName.NVML)
    return [fault for fault in present if not order.gpus or fault.pci in (None, *order.gpus)]


def _serious_faults(monitor: HostMonitor, check: str) -> list[Fault]:
    found = (fault for fault in monitor.faults.current() if fault.source == Source.PROBE and fault.check == check)
    return [fault for fault in found if fault.severity is not Severity.INFO]


def _hung(order: Order, monitor: HostMonitor) -> OrderResult:
    why = monitor.last_probe.message if monitor.last_probe else ""
    return answer(order, OrderState.FAILED, f"the driver still hangs: {why}")


async def verify(
    order: Order,
    host: Host,
    monitor: HostMonitor,
    pause: float,
    stands: Callable[[], bool] = lambda: True,
    clock: Callable[[], datetime] | None = None,
) -> OrderResult:
    """Checks the GPUs, runs again each check that raised a fault under repair, and then the load test if asked to.

    `stands` says whether the order has not been withdrawn.
    """
    if order.vouched or order.new_baseline:
        for runner in monitor.checks.values():
            if order.new_baseline or not order.checks or runner.check.name in order.checks:
                runner.accept(replaced=bool(order.new_baseline))
    named = set(order.checks or ())
    after_load = named & _CURED_UNDER_LOAD if order.load else set()
    result = await _confirmed(await _verify_gpus(order, host, monitor, pause), order, monitor, named - after_load)
    if order.load is None or result.state is not OrderState.SUCCEEDED:
        return result
    state, message, reason = await load_order.carry_out(order, host, monitor, pause, stands, clock or clock_of(host))
    result = answer(order, state, f"{result.message}; {message}" if state is OrderState.SUCCEEDED else message, reason)
    may_yet_pass = state is OrderState.INCONCLUSIVE and reason is not OrderReason.LOAD_TEST_UNSUPPORTED
    if may_yet_pass and not (order.vouched or order.new_baseline):
        # Another try may clear a slow card, but never a wrong result, nor what a person's word did not.
        wrong = any(fault.code == Code.WRONG_RESULT for fault in _serious_faults(monitor, CheckName.LOAD_TEST))
        after_load &= {CheckName.LOAD_TEST} if wrong else set()
    return await _confirmed(result, order, monitor, after_load)


async def _confirmed(result: OrderResult, order: Order, monitor: HostMonitor, checks: Collection[str]) -> OrderResult:
    """The result so far, unless one of these checks objects when it runs again."""
    if result.state is OrderState.FAILED:
        return result
    named = (runner for name, runner in monitor.checks.items() if name in checks)
    runners = [runner for runner in named if runner.check.verification is Verification.RUN_AGAIN and not runner.off]
    objections = [objection for runner in runners if (objection := await _run_again(order, runner, monitor))]
    if objections:
        return min(objections, key=lambda objection: objection.state is not OrderState.FAILED)
    if runners and result.state is OrderState.SUCCEEDED:
        names = ", ".join(runner.check.name for runner in runners)
        return result.replace(message=f"{result.message}; nothing was found by: {names}")
    return result


async def _run_again(order: Order, runner: CheckRunner, monitor: HostMonitor) -> OrderResult | None:
    """Why this check does not confirm the cure. None if it does."""
    if not isinstance(runner.check.reader, Feed):  # The others have just had a fresh probe.
        await monitor.poll(runner)
    # One that was there all along is not what the repair was for.
    if faults := [fault for fault in _serious_faults(monitor, runner.check.name) if not fault.preexisting]:
        return answer(order, OrderState.FAILED, f"{faults[0].title}: {faults[0].message}")
    if runner.undecided:
        message = f"the {runner.check.name} check cannot tell yet: {runner.undecided}"
        return answer(order, OrderState.INCONCLUSIVE, message, OrderReason.CHECK_UNAVAILABLE)
    return None


async def _verify_gpus(order: Order, host: Host, monitor: HostMonitor, pause: float) -> OrderResult:
    """Asks the driver and runs the canary. A driver that hangs fails; one that is not loaded yet is inconclusive."""
    if monitor.hangs:
        with suppress(TimeoutError):
            async with asyncio.timeout(HANG_RECHECK_SECONDS), monitor.driver_lock:
                await monitor.probe()
        if monitor.hangs:
            return _hung(order, monitor)
    async with monitor.driver_lock:
        await monitor.probe()
        if order.new_baseline and monitor.last_probe and monitor.last_probe.state is ProbeState.ANSWERED:
            monitor.new_baseline()
            await monitor.probe()
        # A canary can free a card that shows 100% with no process, so that fault is judged after it.
        if broken := [fault for fault in _problems(order, monitor) if fault.kind != Kind.STUCK_UTILIZATION]:
            return answer(order, OrderState.FAILED, f"{broken[0].title}: {broken[0].message}")
        if monitor.hangs:
            return _hung(order, monitor)
        present = [gpu.pci for gpu in monitor.gpus if gpu.state is not GpuState.MISSING]
        if monitor.driver.state != "Ready" or not present:
            why = monitor.driver.message or "the driver lists no GPU"
            return answer(order, OrderState.INCONCLUSIVE, why, OrderReason.DRIVER_UNAVAILABLE)
        gpus = [pci for pci in present if pci in order.gpus] or present
        results = dict(zip(gpus, await asyncio.gather(*map(host.canary, gpus)), strict=True))
        for _ in range(SETTLING_LOOKS):
            if _problems(order, monitor):
                await asyncio.sleep(pause)
                await monitor.probe()
    if remaining := _problems(order, monitor):
        return answer(order, OrderState.FAILED, f"{remaining[0].title}: {remaining[0].message}")
    notes = {pci: result for pci, result in results.items() if result.verdict is not CanaryVerdict.PASSED}
    for pci, result in sorted(notes.items(), key=lambda item: item[1].verdict is not CanaryVerdict.FAILED):
        if result.verdict is CanaryVerdict.FAILED:
            return answer(order, OrderState.FAILED, f"the canary failed on {pci}: {result.message}")
        if not result.harmless:
            return answer(
                order,
                OrderState.INCONCLUSIVE,
                f"the canary could not run on {pci}: {result.message}",
                OrderReason.CANARY,
            )
    if notes:
        pci, result = next(iter(notes.items()))
        return answer(
            order, OrderState.SUCCEEDED, f"the GPUs answer; the canary was Inconclusive on {pci}: {result.message}"
        )
    return answer(order, OrderState.SUCCEEDED, f"the canary passed on {len(results)} GPU(s)")
