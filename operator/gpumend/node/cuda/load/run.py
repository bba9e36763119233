"""Runs the load test on several GPUs at once, each in a child process with a deadline."""

import asyncio
import os
import sys
from collections.abc import Sequence
from typing import Any

from gpumend.api.load import Speeds
from gpumend.api.vocabulary import format_duration, short_pci
from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.node.children.process import Child, ChildEnded
from gpumend.node.nvml.prober import DriverLibraries

SPARE_SECONDS = 90.0
"""Beyond the test's length: to boot the GPU, to compile, and for the child to notice a kernel that hangs."""
_TIME_TO_DIE = 10.0

_children: dict[str, Child] = {}


def not_run(pci: str, reason: str) -> LoadRun:
    return LoadRun(pci, RunEnd.NOT_RUN, reason)


async def run_load(
    gpus: Sequence[str],
    seconds: float,
    libraries: DriverLibraries,
    *,
    spare: float = SPARE_SECONDS,
    command: Sequence[str] = (sys.executable, "-m", "gpumend.node.cuda.load.child"),
) -> list[LoadRun]:
    """One run for each GPU, in the same order. Cancelling it kills the children."""
    async with asyncio.TaskGroup() as group:
        runs = [
            group.create_task(_run(pci, [*command, pci, str(seconds), *libraries.arguments], seconds + spare))
            for pci in map(short_pci, gpus)
        ]
    return [run.result() for run in runs]


async def _run(pci: str, command: Sequence[str], deadline: float) -> LoadRun:
    if pci in _children and _children[pci].alive:
        return not_run(pci, "an earlier test of it has not exited")
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    try:
        child = _children[pci] = Child(command, environment | {"CUDA_CACHE_DISABLE": "1"})
    except OSError as error:
        return not_run(pci, str(error))
    try:
        return _load_run(pci, await child.receive(deadline))
    except TimeoutError:
        # The child itself reports a kernel that hangs. Silence may be the driver's lock, held for another GPU.
        return not_run(pci, f"the test process did not answer within {format_duration(deadline)}")
    except ChildEnded as ending:
        return not_run(pci, f"the test process {ending}")
    finally:
        child.discard()
        # Until it is gone it holds the card's memory, and its context counts as work.
        await child.wait(_TIME_TO_DIE)


def _load_run(pci: str, message: dict[str, Any]) -> LoadRun:
    typed: dict[str, Any] = {
        "end": RunEnd(message["end"]),
        "speeds": Speeds(**message.get("speeds", {})),
        "formats": tuple(message.get("formats", ())),
        "skipped": tuple(message.get("skipped", ())),
        "mismatches": tuple(ResultMismatch(**mismatch) for mismatch in message.get("mismatches", ())),
    }
    return LoadRun(pci, **(message | typed))
