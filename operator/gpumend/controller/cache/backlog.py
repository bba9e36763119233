"""Lets work that can wait give way to watch events that have arrived and are not yet in the cache.

kopf takes in one event for each turn of the event loop. If other work fills those turns, the faults of a large hung job
queue up for seconds, and an Xid elsewhere is stuck behind them.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOOK_EVERY = 0.005
LONGEST_WAIT = 0.25
"""So that a flood of events slows other work down, and never stops it."""


class Backlog:
    def __init__(self) -> None:
        self._delivering = 0

    @contextmanager
    def delivering(self) -> Iterator[None]:
        """Surrounds the delivery of one event. Nothing else runs between two that have both arrived."""
        self._delivering += 1
        try:
            yield
        finally:
            self._delivering -= 1

    async def give_way(self) -> None:
        """Returns when the watches have nothing more to deliver, or after a short while."""
        deadline = time.monotonic() + LONGEST_WAIT
        while self._delivering and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_EVERY)
