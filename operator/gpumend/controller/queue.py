"""Node names in order of urgency. A name is queued once, and never handed out twice at a time."""

import asyncio
import heapq
import itertools
import time
from collections import deque
from enum import IntEnum

STORM_CORDONS = 8
STORM_GAP = 0.5
"""That many cordons, with no pause this long between them, are a storm."""
LONGEST_CORDONS_ONLY = 20.0
ROUTINE_AT_ONCE = 4
SLOW_PASS = 1.0
"""A routine pass that has taken this long no longer counts, so that calls which hang hold up no other node."""
DISTANT_TIMER = 20.0
"""A timer set this far ahead is routine. Each repair that merely waits has one, and a storm leaves a thousand."""


class Priority(IntEnum):
    CORDON = 0
    REPAIR = 1
    ROUTINE = 2


class WorkQueue:
    """A priority queue of names for the workers.

    In a storm it hands out only cordons for a while, since recording the first would slow down the last.
    Only a few routine names are out at a time. A hung job queues a thousand, and a cordon must find a free worker and
    an event loop with short turns.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[Priority, int, str]] = []
        self._arrivals = itertools.count()
        self._queued: dict[str, Priority] = {}
        self._processing: set[str] = set()
        self._routine: dict[str, float] = {}
        """The routine names that are being processed, and when they were handed out. The oldest is first."""
        self._idle_workers: deque[asyncio.Future[None]] = deque()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._resume_timer: asyncio.TimerHandle | None = None
        self._cordons = 0
        self._first_cordon = self._last_cordon = float("-inf")

    def __len__(self) -> int:
        return len(self._queued) + len(self._processing)

    def _push(self, name: str) -> None:
        heapq.heappush(self._heap, (self._queued[name], next(self._arrivals), name))
        self._wake_worker()

    def _wake_worker(self) -> None:
        while self._idle_workers:
            if not (worker := self._idle_workers.popleft()).done():
                worker.set_result(None)
                return

    def add(self, name: str, priority: Priority = Priority.REPAIR) -> None:
        """Queues a name, or raises its priority if it is queued already."""
        if name in self._queued and self._queued[name] <= priority:
            return
        self._queued[name] = priority
        if name not in self._processing:
            self._push(name)

    def wake(self, name: str, seconds: float | None) -> None:
        """Queues the name after so many seconds, in place of its earlier timer."""
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if seconds is not None:
            priority = Priority.ROUTINE if seconds >= DISTANT_TIMER else Priority.REPAIR
            self._timers[name] = asyncio.get_running_loop().call_later(max(seconds, 0.01), self.add, name, priority)

    def cordoned(self) -> None:
        """Notes that a node was cordoned, which is how a storm is noticed."""
        now = time.monotonic()
        if now - self._last_cordon > STORM_GAP:
            self._cordons, self._first_cordon = 0, now
        self._cordons, self._last_cordon = self._cordons + 1, now

    def _cordons_only_for(self) -> float:
        if self._cordons < STORM_CORDONS:
            return 0
        return max(0, min(self._last_cordon + STORM_GAP, self._first_cordon + LONGEST_CORDONS_ONLY) - time.monotonic())

    def _delay_for(self, priority: Priority) -> float:
        """For how many seconds, at the most, a name of this priority is not handed out."""
        left = 0 if priority is Priority.CORDON else self._cordons_only_for()
        if priority is Priority.ROUTINE and len(self._routine) >= ROUTINE_AT_ONCE:
            return max(left, list(self._routine.values())[-ROUTINE_AT_ONCE] + SLOW_PASS - time.monotonic())
        return left

    def _next(self) -> str | None:
        while self._heap:
            if left := self._delay_for(self._heap[0][0]):
                if self._resume_timer:
                    self._resume_timer.cancel()
                self._resume_timer = asyncio.get_running_loop().call_later(left, self._wake_worker)
                return None
            priority, _, name = heapq.heappop(self._heap)
            if self._queued.get(name) is priority and name not in self._processing:
                return name
        return None

    async def get(self) -> str:
        """Waits for the most urgent name. It is not handed out again until `done`."""
        while (name := self._next()) is None:
            self._idle_workers.append(asyncio.get_running_loop().create_future())
            await self._idle_workers[-1]
        if self._queued.pop(name) is Priority.ROUTINE:
            self._routine[name] = time.monotonic()
        self._processing.add(name)
        if self._heap:
            self._wake_worker()
        return name

    def is_routine(self, name: str) -> bool:
        """Whether a name that is out was queued as routine."""
        return name in self._routine

    def done(self, name: str) -> None:
        self._processing.discard(name)
        if self._routine.pop(name, None) and self._heap:
            self._wake_worker()
        if name in self._queued:
            self._push(name)
