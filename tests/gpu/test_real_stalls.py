"""The agent's real code with its default timers, beside two ranks under torchrun that share one GPU."""

import asyncio
import importlib.util
import time
from contextlib import asynccontextmanager
from itertools import dropwhile
from pathlib import Path

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.api.ranks import Verdict
from gpumend.api.vocabulary import Kind
from gpumend.cli.check import find_libraries
from gpumend.node.nvml.prober import Prober
from tests.gpu.torchrun import line_of, torchrun
from tests.node.watched import watching

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="this needs torch")]


@asynccontextmanager
async def stalled(case, folder, trains_for):
    """Yields what the agent knows, and the time at which the job stalled."""
    with torchrun(case, folder, ranks=2, trains_for=trains_for) as launcher:
        async with watching(launcher.pid, Prober(lambda: find_libraries(Path("/"))), Intervals()) as watched:
            if watched.monitor.last_probe.gpus[0].architecture not in ("Hopper", "Blackwell", "Rubin"):
                pytest.skip("telling a spin at once needs GPM")
            while not (folder / "stalled").exists():
                assert launcher.poll() is None
                await asyncio.sleep(0.1)
            yield watched, time.monotonic()


def test_a_suspect_and_its_line_are_known_within_75_seconds(tmp_path):
    async def scenario():
        async with stalled("loader_lock", tmp_path, trains_for=30) as (watched, began):
            await watched.until_stalled(75)
            print(f"reported after {time.monotonic() - began:.1f} s:", watched.judged()[1], watched.stall.wire())
            return watched.judged(), watched.stall

    (judgement, sentence), stall = asyncio.run(scenario())
    assert (judgement.verdict, [rank.rank for rank in judgement.suspects]) == (Verdict.HUNG, [1])
    assert sentence.startswith(f"rank 1 is at {line_of('loader_lock')}; rank 0 waits at")
    assert stall.worked and stall.standalone and stall.stuck_gpus


@pytest.mark.parametrize("case", ["checkpoint", "tokenize"])
def test_three_minutes_of_work_on_rank_0_are_no_fault_and_never_a_hang(case, tmp_path):
    async def scenario():
        verdicts = []
        async with stalled(case, tmp_path, trains_for=10) as (watched, began):
            watched.ask()
            while time.monotonic() < began + 180:
                await asyncio.sleep(1)
                assert watched.monitor.faults.current() == []
                verdicts += [watched.judged()[0].verdict] if watched.stall else []
            print(watched.judged()[1], len(watched.stack_reads), "stacks were read")
            # This is what keeps the spinning GPU from becoming a fault after five minutes.
            assert (Kind.STUCK_UTILIZATION, watched.stall.stuck_gpus[0]) in watched.monitor.stalls.excused
        return verdicts

    verdicts = asyncio.run(scenario())
    # A hot loop is Unknown until its stack has been caught in enough places, and which reading does that is chance.
    settled = list(dropwhile(Verdict.UNKNOWN.__eq__, verdicts))
    assert len(settled) > 90 and set(settled) == {Verdict.WORKING}
