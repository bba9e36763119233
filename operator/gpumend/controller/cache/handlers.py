"""The kopf handlers, in which an agent's report becomes work.

Only `on.event` is used. kopf's indexes do not start up at thousands of objects, and its timers and change handlers
write finalizers and annotations. An event handler is never retried, so the work itself is left to the queue.
"""

from collections.abc import Callable
from typing import Any

import kopf

from gpumend.api import keys
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.resources import HEALTHS


def register(registry: kopf.OperatorRegistry, fleet: Fleet, handled: Callable[[str | None], None]) -> None:
    """Adds the handlers. `handled` is given the type of each event that they have taken."""

    @kopf.on.event(keys.GROUP, keys.VERSION, HEALTHS.plural, registry=registry)
    async def on_gpu_health(event: Any, **_: Any) -> None:
        """Caches a GpuHealth, at which the Fleet queues its node: ahead of all others if a fault may need a cordon."""
        try:
            fleet.stores[HEALTHS.plural].apply(event)
        finally:
            handled(event["type"])
