"""The Verify action: confirms a cure with the driver, the canary, the checks that raised the faults, and load."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress

from gpumend.agent import load_order
from gpumend.agent.checks.grace import is_of_nvlink
from gpumend.agent.checks.runner import CheckRunner
from gpumend.agent.checks.table import Verification
from gpumend.agent.monitor import HostMonitor
from gpumend.agent.orders import OrderContext, answer
from gpumend.api.health import Fault, Order, OrderResult
from gpumend.api.vocabulary import CheckName, Code, GpuState, Kind, OrderReason, OrderState, Severity, Source
from gpumend.detect.readings import ProbeState
from gpumend.node.host import CanaryVerdict

SETTLING_PROBES = 4
"""Utilization lags about a second behind the end of a kernel."""
HANG_RECHECK_SECONDS = 30.0
"""How long a driver that has missed its deadline already gets to answer a Verify order."""
_RUNS_AGAIN = (Verification.RUN_AGAIN, Verification.AFTER_LOAD)


def _driver_faults(order: Order, monitor: HostMonitor) -> list[Fault]:
    """What the driver finds wrong with the order's GPUs. Another check's fault must not fail a step for this one."""
    present = _serious_faults(monitor, CheckName.NVML)
    return [fault for fault in present if not order.gpus or fault.pci in (None, *order.gpus)]


def _serious_faults(monitor: HostMonitor, check: str) -> list[Fault]:
    found = (fault for fault in monitor.faults.current() if fault.source == Source.PROBE and fault.check == check)
    return [fault for fault in found if fault.severity is not Severity.INFO]


def _not_cured(order: Order, monitor: HostMonitor, faults: Sequence[Fault]) -> OrderResult:
    """Fails the order for these faults, unless all are of links that may still be training."""
    starting = monitor.last_probe is not None and monitor.last_probe.t < monitor.inventory.gpus_ready_at
    if certain := [fault for fault in faults if not (starting and is_of_nvlink(fault))]:
        return answer(order, OrderState.FAILED, f"{certain[0].title}: {certain[0].message}")
    return answer(
        order, OrderState.INCONCLUSIVE, f"still starting: {faults[0].message}", OrderReason.DRIVER_UNAVAILABLE
    )


def _hung(order: Order, monitor: HostMonitor) -> OrderResult:
    why = monitor.last_probe.message if monitor.last_probe else ""
    return answer(order, OrderState.FAILED, f"the driver still hangs: {why}")


async def verify(order: Order, context: OrderContext) -> OrderResult:
    """Checks the GPUs, runs again each check that raised a fault under repair, and then the load test if asked to."""
    monitor = context.monitor
    if order.vouched or order.new_baseline:
        for runner in monitor.checks.values():
            if order.new_baseline or not order.checks or runner.check.name in order.checks:
                runner.accept(replaced=bool(order.new_baseline))
    named = set(order.checks or ())
    after_load = {name for name, each in monitor.checks.items() if each.check.verification is Verification.AFTER_LOAD}
    after_load &= named if order.load else set()
    result = await _confirmed(await _verify_gpus(order, context), order, monitor, named - after_load)
    if order.load is None or result.state is not OrderState.SUCCEEDED:
        return result
    state, message, reason = await load_order.carry_out(order, context)
    result = answer(order, state, f"{result.message}; {message}" if state is OrderState.SUCCEEDED else message, reason)
    retriable = state is OrderState.INCONCLUSIVE and reason is not OrderReason.LOAD_TEST_UNSUPPORTED
    if retriable and not (order.vouched or order.new_baseline):
        # Another try may clear a slow card, but never a wrong result, nor what a person could not vouch away.
        wrong = any(fault.code == Code.WRONG_RESULT for fault in _serious_faults(monitor, CheckName.LOAD_TEST))
        after_load &= {CheckName.LOAD_TEST} if wrong else set()
    return await _confirmed(result, order, monitor, after_load)


async def _confirmed(result: OrderResult, order: Order, monitor: HostMonitor, checks: Collection[str]) -> OrderResult:
    """The result so far, unless one of these checks objects when it runs again."""
    if result.state is OrderState.FAILED:
        return result
    named = (runner for name, runner in monitor.checks.items() if name in checks)
    runners = [runner for runner in named if runner.check.verification in _RUNS_AGAIN and not runner.off]
    failures = [failure for runner in runners if (failure := await _run_again(order, runner, monitor))]
    if failures:
        return min(failures, key=lambda failure: failure.state is not OrderState.FAILED)
    if runners and result.state is OrderState.SUCCEEDED:
        passed = (f"the {runner.check.name} check passed" for runner in runners)
        return result.replace(message="; ".join((result.message, *passed)))
    return result


async def _run_again(order: Order, runner: CheckRunner, monitor: HostMonitor) -> OrderResult | None:
    """Why this check does not confirm the cure. None if it does."""
    if runner.is_polled:  # The others have just had a fresh probe.
        await monitor.poll(runner)
    # One that was there all along is not what the repair was for.
    if faults := [fault for fault in _serious_faults(monitor, runner.check.name) if not fault.preexisting]:
        return _not_cured(order, monitor, faults)
    if runner.undecided:
        message = f"the {runner.check.name} check cannot tell yet: {runner.undecided}"
        return answer(order, OrderState.INCONCLUSIVE, message, OrderReason.CHECK_UNAVAILABLE)
    return None


async def _verify_gpus(order: Order, context: OrderContext) -> OrderResult:
    """Asks the driver and runs the canary. A driver that hangs fails; one that is not loaded yet is inconclusive."""
    monitor = context.monitor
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
        if broken := [fault for fault in _driver_faults(order, monitor) if fault.kind != Kind.STUCK_UTILIZATION]:
            return _not_cured(order, monitor, broken)
        if monitor.hangs:
            return _hung(order, monitor)
        present = [gpu.pci for gpu in monitor.inventory.gpus if gpu.state is not GpuState.MISSING]
        if monitor.driver.state != "Ready" or not present:
            why = monitor.driver.message or "the driver lists no GPU"
            return answer(order, OrderState.INCONCLUSIVE, why, OrderReason.DRIVER_UNAVAILABLE)
        if suspected := monitor.checks[CheckName.NVML].undecided:
            return answer(order, OrderState.INCONCLUSIVE, suspected, OrderReason.CHECK_UNAVAILABLE)
        gpus = [pci for pci in present if pci in order.gpus] or present
        results = dict(zip(gpus, await asyncio.gather(*map(context.host.canary, gpus)), strict=True))
        for _ in range(SETTLING_PROBES):
            if _driver_faults(order, monitor):
                await asyncio.sleep(context.poll_interval)
                await monitor.probe()
    if remaining := _driver_faults(order, monitor):
        return _not_cured(order, monitor, remaining)
    not_passed = {pci: result for pci, result in results.items() if result.verdict is not CanaryVerdict.PASSED}
    for pci, result in sorted(not_passed.items(), key=lambda item: item[1].verdict is not CanaryVerdict.FAILED):
        if result.verdict is CanaryVerdict.FAILED:
            return answer(order, OrderState.FAILED, f"the canary failed on {pci}: {result.message}")
        if not result.harmless:
            return answer(
                order,
                OrderState.INCONCLUSIVE,
                f"the canary could not run on {pci}: {result.message}",
                OrderReason.CANARY,
            )
    if not_passed:
        pci, result = next(iter(not_passed.items()))
        return answer(
            order, OrderState.SUCCEEDED, f"the GPUs answer; the canary was Inconclusive on {pci}: {result.message}"
        )
    return answer(order, OrderState.SUCCEEDED, f"the canary passed on {len(results)} GPU(s)")
