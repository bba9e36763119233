"""The load test of a Verify order: when it gives way, and what its verdicts mean for the order."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumend.agent.load_test import LoadTest, Stop
from gpumend.agent.monitor import HostMonitor
from gpumend.agent.orders import OrderContext
from gpumend.api.health import Order
from gpumend.api.load import LoadOutcome
from gpumend.api.vocabulary import Code, GpuState, OrderReason, OrderState
from gpumend.detect.gpu.load_verdict import UNCONFIRMED, LoadVerdict

_FAILURES = (LoadOutcome.WRONG_RESULT, LoadOutcome.FAILED, LoadOutcome.SLOW)
"""The worst first."""


class Conclusion(NamedTuple):
    state: OrderState
    message: str
    reason: OrderReason | None = None


async def carry_out(order: Order, context: OrderContext) -> Conclusion:
    """Tests the order's GPUs. The monitor has the results and their faults before this returns."""
    assert order.load
    monitor = context.monitor
    if not monitor.can_load:
        message = "this agent has no load test, or it is switched off"
        return Conclusion(OrderState.INCONCLUSIVE, message, OrderReason.LOAD_TEST_UNSUPPORTED)
    pods_before = _pods(monitor)

    def must_stop() -> Stop | None:
        if context.is_withdrawn():
            return Stop(OrderReason.INTERRUPTED, "the order was withdrawn")
        if why := monitor.why_let_go:
            return Stop(OrderReason.DRIVER_UNAVAILABLE, f"the agent was told to let go of the driver: {why}")
        # A new pod must find the memory free, so the test does not wait for its first process.
        if arrived := _pods(monitor) - pods_before:
            return Stop(OrderReason.WORKLOAD_PRESENT, f"a GPU was given to {min(arrived)}")
        return None

    gpus = [gpu for gpu in monitor.inventory.gpus if gpu.state is not GpuState.MISSING]
    present = [gpu.pci for gpu in gpus]
    test = LoadTest(
        context.host, order.load, context.node_now, must_stop=must_stop, poll_interval=context.poll_interval
    )
    chosen = [pci for pci in present if pci in order.gpus] or present
    with monitor.under_load():
        verdicts = await test.run(gpus, chosen, _wrong_before(monitor))
    monitor.was_load_tested(gpus, verdicts)
    if any(verdict.result.outcome == LoadOutcome.PASSED for verdict in verdicts):
        async with monitor.driver_lock:
            await monitor.probe()  # A slowdown ends with the next reading.
    return _conclusion(verdicts, test.stop)


def _wrong_before(monitor: HostMonitor) -> list[str]:
    """The GPUs that have had a mismatch in a load test, confirmed or not."""
    return [f.pci for f in monitor.faults.current() if f.pci and f.code in (Code.WRONG_RESULT, UNCONFIRMED)]


def _pods(monitor: HostMonitor) -> set[str]:
    return {pod for pods in monitor.usage.pods.values() for pod in pods}


def _conclusion(verdicts: Sequence[LoadVerdict], stop: Stop | None) -> Conclusion:
    def describe(chosen: Sequence[LoadVerdict]) -> str:
        others = f" ({len(chosen) - 1} more did not pass either)" if len(chosen) > 1 else ""
        return f"in the load test, {chosen[0].pci} {chosen[0].result.message}{others}"

    if failed := [verdict for outcome in _FAILURES for verdict in verdicts if verdict.result.outcome == outcome]:
        return Conclusion(OrderState.FAILED, describe(failed))
    if stop:
        return Conclusion(OrderState.INCONCLUSIVE, f"the load test gave way: {stop.message}", stop.reason)
    inconclusive = [verdict for verdict in verdicts if verdict.result.outcome != LoadOutcome.PASSED]
    if retriable := [verdict for verdict in inconclusive if not verdict.unsupported]:
        return Conclusion(OrderState.INCONCLUSIVE, describe(retriable), OrderReason.LOAD_TEST)
    if inconclusive:
        return Conclusion(OrderState.INCONCLUSIVE, describe(inconclusive), OrderReason.LOAD_TEST_UNSUPPORTED)
    return Conclusion(OrderState.SUCCEEDED, f"the load test passed on {len(verdicts)} GPU(s)")
