"""A lock between processes on one machine. The kernel releases it when its holder dies."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

_TRY_EVERY = 0.1


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def locked(directory: Path) -> AsyncIterator[None]:
    """Holds an exclusive lock on `directory`. An agent that only watches has no such directory, and needs no lock."""
    if not directory.is_dir():
        yield
        return
    descriptor = os.open(directory, os.O_RDONLY | os.O_CLOEXEC)
    try:
        while not _try_lock(descriptor):
            await asyncio.sleep(_TRY_EVERY)
        yield
    finally:
        os.close(descriptor)
