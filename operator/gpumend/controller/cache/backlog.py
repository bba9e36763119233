"""Lets work that can wait give way to watch events that have arrived and are not yet in the cache.

kopf takes in one event for each turn of the event loop. If other work fills those turns, the faults of a large hung job
queue up for seconds, and an Xid elsewhere is stuck behind them.
"""

import asyncio
import time

POLL_SECONDS = 0.005
LONGEST_WAIT = 0.25
"""So that a flood of events slows other work down, and never stops it."""


class Backlog:
    def __init__(self) -> None:
        self._recent_events = 0

    def note_event(self) -> None:
        """Counts an event for two turns of the loop, by when kopf has delivered the next if that has arrived."""
        self._recent_events += 1
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, self._forget_event)

    def _forget_event(self) -> None:
        self._recent_events -= 1

    async def give_way(self) -> None:
        """Returns when kopf has nothing more to deliver, or after a short while."""
        deadline = time.monotonic() + LONGEST_WAIT
        while self._recent_events and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
