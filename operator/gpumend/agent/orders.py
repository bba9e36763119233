"""What every action is given along with its order, and how an order is answered or refused."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import Order, OrderResult
from gpumend.api.vocabulary import OrderAction, OrderReason, OrderState
from gpumend.node.host import Host


@dataclass(frozen=True)
class OrderContext:
    host: Host
    monitor: HostMonitor
    poll_interval: float
    """Seconds between two readings while an action waits for something."""
    is_withdrawn: Callable[[], bool]
    node_now: Callable[[], datetime]
    server_now: Callable[[], datetime]
    """The API server's clock, which an order's deadline is on."""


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
