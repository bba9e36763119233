"""Proves that a GPU computes, in a child process with a deadline."""

import os
import sys
from collections.abc import Sequence

from gpumend.api.vocabulary import format_duration, short_pci
from gpumend.node.children.process import Child, ChildEnded
from gpumend.node.host import CanaryResult, CanaryVerdict
from gpumend.node.nvml.prober import DriverLibraries

DEADLINE = 60.0
"""For each step. The whole test takes about a second, but opening a GPU that nobody holds boots it first."""
_TIME_TO_DIE = 10.0

_children: dict[str, Child] = {}


async def run_canary(
    pci: str,
    libraries: DriverLibraries,
    deadline: float = DEADLINE,
    *,
    command: Sequence[str] = (sys.executable, "-m", "gpumend.node.cuda.canary_child"),
) -> CanaryResult:
    pci = short_pci(pci)
    if pci in _children and _children[pci].alive:
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, "The GPU was not tested: an earlier test of it has not exited")
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    try:
        child = Child([*command, pci, *libraries.arguments], environment | {"CUDA_CACHE_DISABLE": "1"})
    except OSError as error:
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, f"The GPU was not tested: {error}")
    _children[pci] = child
    try:
        result = await _listen(child, deadline)
    finally:
        child.discard()
    # Its context would count as work on the GPU.
    await child.wait(_TIME_TO_DIE)
    return result


async def _listen(child: Child, deadline: float) -> CanaryResult:
    launched = False
    try:
        while "launched" in (message := await child.receive(deadline)):
            launched = True
    except TimeoutError:
        if launched:
            return CanaryResult(CanaryVerdict.FAILED, f"The test kernel did not end within {format_duration(deadline)}")
        reason = f"CUDA did not start within {format_duration(deadline)}"
    except ChildEnded as ending:
        reason = f"the test process {ending}"
    else:
        return CanaryResult(CanaryVerdict(message["verdict"]), message["message"], message["harmless"])
    return CanaryResult(CanaryVerdict.INCONCLUSIVE, f"The GPU was not tested: {reason}")
