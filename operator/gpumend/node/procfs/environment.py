"""Named variables from other processes' environments.

Reading `environ` takes the process's memory lock, which a thread that hangs in the driver often holds. So a child
reads it: that can be killed, and the tenant's other variables never enter the agent.
"""

import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from gpumend.node.children.process import Child, ChildEnded
from gpumend.node.procfs import environment_child

DEADLINE = 1.5
MOST_PROCESSES = 128


async def read_variables(proc: Path, pids: Sequence[int], names: Collection[str]) -> dict[int, dict[str, str]]:
    """What each process was started with. One that could not be read in time is left out."""
    found: dict[int, dict[str, str]] = {}
    if not (chosen := pids[:MOST_PROCESSES]):
        return found
    script = [sys.executable, "-I", "-S", environment_child.__file__]
    child = Child([*script, str(proc), ",".join(names), *map(str, chosen)])
    until = time.monotonic() + DEADLINE
    try:
        with suppress(TimeoutError, ChildEnded):
            for _ in chosen:
                message = await child.receive(until - time.monotonic())
                found[message["pid"]] = message["variables"]
    finally:
        child.discard()
    await child.wait(0.2)
    return found
