"""Deadlines for calls that the kernel may never return from."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_MOST_THREADS = 16
_threads = threading.BoundedSemaphore(_MOST_THREADS)


async def within(seconds: float, call: Callable[[], T]) -> T:
    """Runs a blocking call in a thread. At the deadline it abandons the thread and raises TimeoutError.

    Unlike an executor's thread, this one cannot hold up the process's exit.
    """
    if not _threads.acquire(blocking=False):
        raise TimeoutError("earlier calls have not returned")
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
        finally:
            _threads.release()

    threading.Thread(target=work, daemon=True).start()
    async with asyncio.timeout(seconds):
        return await asyncio.wrap_future(outcome)
