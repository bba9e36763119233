"""Runs reads that the kernel may never return from, so that one that hangs holds up no other."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Generic, TypeVar

from gpumend.api.vocabulary import format_duration

T = TypeVar("T")


class _Worker(Generic[T]):
    """A thread that does the reads one after another, until it is abandoned."""

    def __init__(self, reads: Mapping[str, Callable[[], T]]) -> None:
        self.results: dict[str, T | Exception] = {}
        self.current = (next(iter(reads)), time.monotonic())
        """The read that is under way, and when it began."""
        self.abandoned = False
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()
        threading.Thread(target=self._work, args=(reads,), daemon=True).start()

    def _work(self, reads: Mapping[str, Callable[[], T]]) -> None:
        for name, read in reads.items():
            if self.abandoned:
                break
            self.current = (name, time.monotonic())
            try:
                self.results[name] = read()
            except Exception as error:
                self.results[name] = error
        self.done.set_result(None)


class GuardedReader:
    """A read that hangs keeps one thread, and is not tried again until that thread returns."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._hanging: dict[str, Future[None]] = {}

    async def read(self, reads: Mapping[str, Callable[[], T]]) -> dict[str, T | Exception]:
        """Each read's result, or what it raised, or TimeoutError."""
        self._hanging = {name: done for name, done in self._hanging.items() if not done.done()}
        results: dict[str, T | Exception] = {}
        while left := {name: read for name, read in reads.items() if name not in results and name not in self._hanging}:
            worker = _Worker(left)
            try:
                await self._wait_for(worker)
            finally:
                worker.abandoned = True
                if not worker.done.done():
                    self._hanging[worker.current[0]] = worker.done
            results |= worker.results
        late = TimeoutError(f"the kernel did not answer within {format_duration(self._deadline)}")
        return {name: results.get(name, late) for name in reads}

    async def read_one(self, name: str, read: Callable[[], T]) -> T:
        """The read's result. Raises what it raised, or TimeoutError."""
        result = (await self.read({name: read}))[name]
        if isinstance(result, Exception):
            raise result
        return result

    async def _wait_for(self, worker: _Worker[T]) -> None:
        """Returns when the worker has finished, or when one of its reads is overdue."""
        done = asyncio.wrap_future(worker.done)
        try:
            while not done.done() and (left := worker.current[1] + self._deadline - time.monotonic()) > 0:
                await asyncio.wait([done], timeout=left)
        finally:
            done.cancel()
