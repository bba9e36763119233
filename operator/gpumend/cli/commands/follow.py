"""Waits for the operator, by reading one object again and again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gpumend.api.base import Json, Resource
from gpumend.cli.problems import Problem
from gpumend.cli.views.screen import PLUGIN
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection

R = TypeVar("R", bound=Resource)

POLL_SECONDS = 0.5


async def follow(
    api: Api,
    where: Collection,
    stored: R,
    parse: Callable[[Json], R],
    is_over: Callable[[R], Awaitable[bool]],
    *,
    seconds: float,
    see: str,
    every: float = POLL_SECONDS,
) -> R:
    """The object once it `is_over`. `see` is the command that shows it to a person whose time is up."""
    deadline = time.monotonic() + seconds
    while not await is_over(stored):
        if time.monotonic() > deadline:
            raise Problem(f"it is not over yet, and goes on without you: {PLUGIN} {see}")
        await asyncio.sleep(every)
        try:
            body = await api.get(where, stored.name)
        except ApiError as error:
            if 0 < error.status < 500:
                raise
            continue  # The node that is rebooting may be the API server's.
        if body is None or body["metadata"]["uid"] != stored.metadata.uid:
            raise Problem(f"someone deleted {stored.KIND} {stored.name}.")
        stored = parse(body)
    return stored
