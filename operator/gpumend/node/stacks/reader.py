"""The Python stacks of other processes."""

import functools
import importlib.metadata
import logging
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing

from gpumend.detect.processes.readings import Frame, ProcessSample, Threads
from gpumend.node.children.process import Child, ChildEnded
from gpumend.node.stacks import child as child_script

log = logging.getLogger(__name__)

DEADLINE = child_script.SECONDS * child_script.TRIES + 2.0
"""For one process. Reading takes its memory lock, which a thread that hangs in the driver may hold."""


@functools.cache
def _py_spy() -> str:
    """The program that the py-spy package has installed."""
    for package in importlib.metadata.distributions(name="py-spy"):
        for file in (file for file in package.files or () if file.name == "py-spy"):
            return str(file.locate())
    raise FileNotFoundError("py-spy is not installed")


async def _read_in_one_child(processes: Sequence[ProcessSample]) -> AsyncGenerator[Threads | None]:
    targets = (f"{process.pid}:{process.started}" for process in processes)
    child = Child([sys.executable, "-I", "-S", child_script.__file__, _py_spy(), *targets], {})
    try:
        for _ in processes:
            threads = (await child.receive(DEADLINE))["threads"]
            yield threads and tuple(tuple(Frame(*frame) for frame in stack) for stack in threads)
    finally:
        child.discard()
    await child.wait(0.2)


async def read_stacks(processes: Sequence[ProcessSample]) -> AsyncIterator[tuple[ProcessSample, Threads | None]]:
    """Reads each process in turn. One that is not Python, or cannot be read in time, has None."""
    left = list(processes)
    while left:
        try:
            async with aclosing(_read_in_one_child(list(left))) as answers:
                async for threads in answers:
                    yield left.pop(0), threads
        except (OSError, ChildEnded) as error:
            log.warning("cannot read the stack of process %d: %r", left[0].pid, error)
            # A process that blocks hides no other.
            failed = {left[0].pid} if isinstance(error, TimeoutError) else {process.pid for process in left}
            for process in (process for process in left if process.pid in failed):
                yield process, None
            left = [process for process in left if process.pid not in failed]
