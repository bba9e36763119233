"""Runs the load test on a Host, repeats it if that is called for, and stops it when anything else needs the GPUs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from gpumend.api.health import Gpu
from gpumend.api.load import LONGEST_SECONDS, SHORTEST_SECONDS, LoadOrder
from gpumend.api.vocabulary import OrderReason
from gpumend.detect.gpu import load_verdict
from gpumend.detect.gpu.load_run import LoadRun, RunEnd
from gpumend.detect.gpu.load_speeds import Round
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.node.host import HasLoadTest, Host

log = logging.getLogger(__name__)

POLL_INTERVAL = 1.0
"""Seconds between two scans for a workload."""
_CALLER_POLL_INTERVAL = 0.1
"""Seconds between questions to the caller, which cost nothing."""


@dataclass(frozen=True)
class Stop:
    """Why the test gave way."""

    reason: OrderReason
    message: str


class LoadTest:
    """One test. Cancelling `run` ends the load."""

    def __init__(
        self,
        host: Host,
        order: LoadOrder,
        clock: Callable[[], datetime],
        *,
        must_stop: Callable[[], Stop | None] = lambda: None,
        on_round: Callable[[int], None] = lambda number: None,
        poll_interval: float = POLL_INTERVAL,
    ) -> None:
        """`must_stop` gives the caller's own reasons to stop. `on_round` is told when round 1 or 2 begins."""
        assert isinstance(host, HasLoadTest)
        self._host, self._load, self._clock = host, host.load_test, clock
        self._seconds = min(max(order.seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
        self._usual = order.usual_speeds or {}
        self._must_stop, self._on_round, self._poll_interval = must_stop, on_round, poll_interval
        self.stop: Stop | None = None
        """Why it did not begin, or was cut short."""

    async def run(
        self, gpus: Sequence[Gpu], chosen: Sequence[str], wrong_before: Collection[str] = ()
    ) -> list[LoadVerdict]:
        """Tests the `chosen` among the node's `gpus`. Returns no verdict if it could not begin."""
        self.stop = await self._stop_reason()
        if self.stop:
            return []
        self._on_round(1)
        rounds = [Round(await self._run_once(chosen), gpus, self._usual)]
        if not self.stop and (again := load_verdict.to_repeat(rounds[0])):
            self._on_round(2)
            rounds.append(Round(await self._run_once(again), gpus, self._usual))
        return load_verdict.judge(rounds, self._clock(), wrong_before)

    async def _run_once(self, gpus: Sequence[str]) -> Mapping[str, LoadRun]:
        loading = asyncio.create_task(self._load_gpus(gpus))
        # Apart, so that a slow scan of the processes does not hold up a withdrawal.
        guards = [
            asyncio.create_task(_until_stop(self._ask_caller, min(self._poll_interval, _CALLER_POLL_INTERVAL))),
            asyncio.create_task(_until_stop(self._stop_reason, self._poll_interval)),
        ]
        tasks: list[asyncio.Task[object]] = [loading, *guards]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self.stop = next((guard.result() for guard in guards if guard in done), None) or await self._stop_reason()
        runs = {run.pci: run for run in loading.result()} if loading in done else {}
        why = self.stop.message if self.stop else "the test gave no result for it"
        runs = {pci: runs.get(pci) or LoadRun(pci, RunEnd.NOT_RUN, why) for pci in gpus}
        # Work that came just before the end has shared the GPUs, so the speeds say nothing.
        disturbed = (run for run in runs.values() if self.stop and run.end is RunEnd.COMPLETED)
        return runs | {run.pci: replace(run, end=RunEnd.NOT_RUN, message=why) for run in disturbed}

    async def _load_gpus(self, gpus: Sequence[str]) -> list[LoadRun]:
        try:
            return await self._load(gpus, self._seconds)
        except Exception as error:  # An agent that crashed would meet the same order at every start.
            log.exception("the load test could not be run")
            return [LoadRun(pci, RunEnd.NOT_RUN, f"the test itself failed with {error!r}") for pci in gpus]

    async def _ask_caller(self) -> Stop | None:
        return self._must_stop()

    async def _stop_reason(self) -> Stop | None:
        # The caller first: looking for work opens the driver, which the agent may have been told to let go of.
        if stop := self._must_stop():
            return stop
        # Shielded, since a question to the driver that is cancelled costs the process that asks it.
        work = [workload.description for workload in await asyncio.shield(self._host.workloads([]))]
        return Stop(OrderReason.WORKLOAD_PRESENT, f"a GPU is in use by {', '.join(work[:5])}") if work else None


async def _until_stop(poll: Callable[[], Awaitable[Stop | None]], poll_interval: float) -> Stop:
    while True:
        await asyncio.sleep(poll_interval)
        if stop := await poll():
            return stop
