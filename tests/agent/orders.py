"""Runs an order through the agent's table of actions, with no API server."""

from gpumend.agent.actions import action_for
from gpumend.agent.orders import OrderContext
from gpumend.node.host import clock_of


async def carry_out(order, host, monitor, poll_interval=0, is_withdrawn=lambda: False):
    context = OrderContext(host, monitor, poll_interval, is_withdrawn, clock_of(host), clock_of(host))
    return await action_for(order.action).run(order, context)
