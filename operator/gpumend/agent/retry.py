"""Repeats a call to the API server, which may be away at any time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gpumend.kube.client import ApiError

log = logging.getLogger(__name__)
T = TypeVar("T")

LONGEST_PAUSE = 10.0


async def retry(node: str, call: Callable[[], Awaitable[T]]) -> T:
    """Calls until there is no ApiError, with a growing pause."""
    delay = 0.1
    while True:
        try:
            return await call()
        except ApiError as error:
            log.log(logging.DEBUG if error.status == 409 else logging.WARNING, "%s: %s", node, error)
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, LONGEST_PAUSE)
