"""The table of the agent's actions. An OrderAction that has no row fails the type check."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import assert_never

from gpumend.agent.orders import OrderContext, answer, refusal
from gpumend.agent.verify import verify
from gpumend.api.health import Order, OrderResult
from gpumend.api.vocabulary import OrderAction, OrderReason, OrderState
from gpumend.node.host import Host, log_position


@dataclass(frozen=True)
class AgentAction:
    run: Callable[[Order, OrderContext], Awaitable[OrderResult | None]]
    """Returns None if only the next boot can answer."""
    changes_node: bool = True
    """Evidence is saved and `Started` is stored before it runs, so that it never runs twice."""
    reboots: bool = False
    """A new boot shows that it succeeded."""


def action_for(name: OrderAction) -> AgentAction:
    match name:
        case OrderAction.RESET_GPU:
            return AgentAction(_reset)
        case OrderAction.REBOOT_NODE:
            return AgentAction(_reboot, reboots=True)
        case OrderAction.VERIFY:
            return AgentAction(verify, changes_node=False)
        case _:
            assert_never(name)


def after_restart(stored: OrderResult | None, host: Host, now: datetime) -> OrderResult | None:
    """What became of an order that an earlier run of the agent started. It is never run again."""
    if stored is None or stored.state is not OrderState.STARTED:
        return stored
    unknown = stored.replace(state=OrderState.INCONCLUSIVE, time=now)
    if stored.action is None or not action_for(stored.action).reboots:
        return unknown.replace(reason=OrderReason.INTERRUPTED, message="the agent stopped before it knew the outcome")
    if stored.boot_id != host.boot_id():
        return unknown.replace(state=OrderState.SUCCEEDED, message="the node rebooted")
    if host.reboot_begun():
        return stored
    return unknown.replace(reason=OrderReason.NOT_BEGUN, message="the agent stopped before it began")


async def _busy(order: Order, host: Host) -> OrderResult | None:
    """The answer to give if a workload is still on the order's GPUs."""
    work = [w.description for w in await host.workloads(order.gpus) if w.pod_uid not in (order.spared_pods or ())]
    message = f"still running on the GPU: {', '.join(work[:5])}"
    return answer(order, OrderState.INCONCLUSIVE, message, OrderReason.WORKLOAD_PRESENT) if work else None


async def _reset(order: Order, context: OrderContext) -> OrderResult:
    """Resets the order's GPUs unless they are in use."""
    host, monitor = context.host, context.monitor
    async with monitor.driver_lock:
        if monitor.driver.state == "LetGo":
            message = f"told to let go: {monitor.driver.message}"
            return answer(order, OrderState.INCONCLUSIVE, message, OrderReason.WORKLOAD_PRESENT)
        # The wait for the lock can be long when the driver hangs.
        expired = refusal(order, frozenset(OrderAction), monitor.boot_id, context.server_now())
        if refused := expired or await _busy(order, host):
            return refused
        await host.let_go()
        result = await host.reset(order.gpus)
        if result.busy:
            return answer(order, OrderState.INCONCLUSIVE, result.message, OrderReason.WORKLOAD_PRESENT)
        if not result.ok:
            return answer(order, OrderState.FAILED, result.message)
        monitor.was_reset(order.gpus, await log_position(host))
        await monitor.probe()
    return answer(order, OrderState.SUCCEEDED, result.message)


async def _reboot(order: Order, context: OrderContext) -> OrderResult | None:
    """Reboots the node unless it is in use. Returns None once that is under way."""
    if busy := await _busy(order, context.host):
        return busy
    result = await context.host.reboot(order.reason)
    return None if result.ok else answer(order, OrderState.FAILED, result.message)
