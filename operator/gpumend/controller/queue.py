"""Node names in order of urgency. A name is queued once, and never handed out twice at a time."""

import asyncio
import itertools
from enum import IntEnum


class Priority(IntEnum):
    CORDON = 0
    REPAIR = 1
    ROUTINE = 2


class WorkQueue:
    def __init__(self) -> None:
        self._heap: asyncio.PriorityQueue[tuple[Priority, int, str]] = asyncio.PriorityQueue()
        self._arrivals = itertools.count()
        self._wanted: dict[str, Priority] = {}
        self._busy: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def __len__(self) -> int:
        return len(self._wanted) + len(self._busy)

    def add(self, name: str, priority: Priority = Priority.REPAIR) -> None:
        if name in self._wanted and self._wanted[name] <= priority:
            return
        self._wanted[name] = priority
        if name not in self._busy:
            self._heap.put_nowait((priority, next(self._arrivals), name))

    def wake(self, name: str, seconds: float | None) -> None:
        """Replaces the name's earlier timer."""
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if seconds is not None:
            self._timers[name] = asyncio.get_running_loop().call_later(max(seconds, 0.01), self.add, name)

    async def take(self) -> str:
        while True:
            priority, _, name = await self._heap.get()
            if self._wanted.get(name) is priority and name not in self._busy:
                del self._wanted[name]
                self._busy.add(name)
                return name

    def done(self, name: str) -> None:
        self._busy.discard(name)
        if name in self._wanted:
            self._heap.put_nowait((self._wanted[name], next(self._arrivals), name))
