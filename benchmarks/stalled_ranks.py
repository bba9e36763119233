"""What it costs the agent to watch eight stalled ranks and their sixteen workers, with its default timers.

usage: python -m benchmarks.stalled_ranks [PYTHON]     (PYTHON has PyTorch; needs no GPU; takes four minutes)

The job runs under torchrun with Gloo, and the GPU is simulated. The figure includes py-spy and the agent's other
children. It exits 1 above the target.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from gpumend.agent.intervals import Intervals
from tests.gpu.torchrun import torchrun
from tests.node.watched import SimulatedCard, watching

RANKS, SECONDS, MOST_PERCENT_OF_A_CORE = 8, 120, 5


async def measure(python, folder):
    def pids():
        return [int(text) for file in folder.glob("pid*") if (text := file.read_text())]

    card = SimulatedCard(lambda: not (folder / "stalled").exists(), pids)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with torchrun("loader_lock", folder, ranks=RANKS, trains_for=5, python=python) as launcher:
        async with watching(launcher.pid, card, Intervals()) as watched:
            while not (folder / "stalled").exists():
                if launcher.poll() is not None:
                    raise SystemExit("the job ended")
                await asyncio.sleep(0.5)
            began, before = time.monotonic(), sum(os.times()[:4])
            await watched.until_stalled(SECONDS)
            reported = time.monotonic() - began
            await asyncio.sleep(began + SECONDS - time.monotonic())
            return {
                "reported_after_seconds": round(reported, 1),
                "summary": watched.judged()[1],
                "stacks_read": len(watched.stack_reads),
                "percent_of_a_core": round(100 * (sum(os.times()[:4]) - before) / SECONDS, 2),
            }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        result = asyncio.run(measure([*sys.argv, sys.executable][1], Path(directory)))
    print(json.dumps(result, indent=2))
    sys.exit(result["percent_of_a_core"] >= MOST_PERCENT_OF_A_CORE)
