"""Runs the table of checks on one Host, and knows at any moment what is wrong with it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import reduce

from gpumend.agent.checks.kernel_log import LogBatch, checks_needed_for
from gpumend.agent.checks.runner import CheckRunner
from gpumend.agent.checks.table import CHECKS, Check, Feed
from gpumend.agent.faults import FaultTracker
from gpumend.agent.intervals import Intervals
from gpumend.agent.inventory import with_pods
from gpumend.agent.stalls import StallMonitor
from gpumend.api.health import CheckStatus, DriverStatus, FaultRef, Gpu, HealthStatus
from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.detect.readings import KernelRecord, Probe, ProbeState, Usage
from gpumend.detect.rule import Context, GpuReset, Inventory
from gpumend.node.host import HasLoadTest, Host, clock_of

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 10.0
"""Lines read this long after the start are new. The kernel's clock drifts, so theirs is the agent's time."""
FIRST_PROBE_SECONDS = 5.0
"""How long a line whose verdict depends on the device waits for the first reading. It is within BACKLOG_SECONDS."""
IN_SERVICE_AFTER = 1800.0
"""A node that has been up this long when its first agent starts is taken to be in use."""


class HostMonitor:
    def __init__(
        self,
        host: Host,
        intervals: Intervals,
        stored: HealthStatus,
        changed: Callable[[], None],
        *,
        lost: bool,
        clock: Callable[[], datetime] | None = None,
        off: Collection[str] = (),
        table: Sequence[Check] = CHECKS,
    ) -> None:
        """Takes up where the `stored` status left off.

        `lost`: an earlier agent's status is gone, so lines already in the log may have been answered.
        `off` names the checks that are switched off.
        """
        self._host, self._intervals, self._changed = host, intervals, changed
        self.boot_id = host.boot_id()
        same_boot = stored.boot_id == self.boot_id
        if not same_boot:
            stored = stored.replace(gpus=[gpu.replace(minor=None) for gpu in stored.gpus])
        self.position = stored.log_position if same_boot and stored.log_position is not None else -1
        self.faults = FaultTracker(self.boot_id, stored.faults)
        self.faults.keep_only({check.name for check in table} - set(off))
        in_service = stored.agent is not None or host.uptime() >= IN_SERVICE_AFTER
        self.checks = {
            check.name: CheckRunner(
                check,
                host,
                intervals,
                stored,
                self.faults,
                clock or clock_of(host),
                off=check.name in off,
                same_boot=same_boot,
                in_service=in_service,
                lost=lost,
            )
            for check in table
        }
        self._has_load_test = isinstance(host, HasLoadTest)
        self._under_load = False
        self._log_problem: str | None = None
        self._driver = (stored.driver if same_boot else None) or DriverStatus(state="Unavailable", message="starting")
        self.usage = Usage(
            {gpu.pci: tuple(gpu.pods or ()) for gpu in stored.gpus if same_boot},
            {gpu.pci: tuple(gpu.holders or ()) for gpu in stored.gpus if same_boot},
            {gpu.pci: tuple(gpu.opened_by or ()) for gpu in stored.gpus if same_boot},
        )
        self.activity = ActivityTracker(intervals.stuck_after, intervals.probe)
        self.stalls = StallMonitor(host, intervals, self.activity, clock or clock_of(host))
        self._usage_read = False
        self._new_probe = asyncio.Event()
        self.last_probe: Probe | None = None
        self.let_go: str | None = None
        self.driver_lock = asyncio.Lock()
        """Held while the driver is being asked, or must not be."""
        self._update_inventory()
        self._judge_load_results()

    # What it knows.

    def _update_inventory(self) -> None:
        self.inventory = reduce(lambda known, runner: runner.add_to(known), self.checks.values(), Inventory())

    @property
    def can_load(self) -> bool:
        return self._has_load_test and bool(self.fed_by(Feed.LOAD_TEST))

    @property
    def why_let_go(self) -> str | None:
        """Why the agent must keep no handle on the driver. None if it may."""
        return self.let_go or ("a file on the host asks for it" if self._host.told_to_let_go() else None)

    @property
    def check_statuses(self) -> list[CheckStatus]:
        return [runner.status for runner in self.checks.values()]

    @property
    def driver(self) -> DriverStatus:
        if self._log_problem and self._driver.state == "Ready":
            return self._driver.replace(state="Unavailable", message=self._log_problem)
        return self._driver

    @property
    def hangs(self) -> bool:
        """Whether the driver missed its deadline when it was last asked."""
        return (
            self._driver.state != "LetGo" and self.last_probe is not None and self.last_probe.state is ProbeState.HUNG
        )

    def fed_by(self, feed: Feed) -> list[CheckRunner]:
        runners = (runner for runner in self.checks.values() if runner.check.reader is feed)
        return [runner for runner in runners if feed is Feed.DRIVER or not runner.off]

    @property
    def polled(self) -> list[CheckRunner]:
        """The checks that are on and have a reader of their own."""
        return [runner for runner in self.checks.values() if runner.is_polled and not runner.off]

    def _context(self) -> Context:
        return Context(self._host.uptime(), driver_ready=self._driver.state == "Ready", inventory=self.inventory)

    # The kernel log.

    async def follow_log(self) -> None:
        started, started_uptime = time.monotonic(), self._host.uptime()
        self.judge_log(LogBatch())
        while self.fed_by(Feed.KERNEL_LOG):
            try:
                async for batch in self._host.follow_log(self.position):
                    backlog_until = started_uptime if time.monotonic() - started < BACKLOG_SECONDS else -1
                    await self._wait_for_devices(batch)
                    self.judge_log(LogBatch(batch, backlog_until))
                    await asyncio.sleep(0)
            except OSError as error:
                log.warning("the kernel log cannot be read: %s", error)
                self.log_failed(error)
            await asyncio.sleep(10)

    async def _wait_for_devices(self, batch: Sequence[KernelRecord]) -> None:
        """Waits, once, for the first readings that these lines need."""
        needed = (self.checks[name] for name in checks_needed_for(batch, self.inventory))
        awaited = [runner.has_tried for runner in needed if not (runner.off and runner.is_polled)]
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PROBE_SECONDS):
                for event in awaited:
                    await event.wait()
        for event in awaited:
            event.set()

    def judge_log(self, batch: LogBatch) -> None:
        statuses, context, self._log_problem = self.check_statuses, self._context(), None
        if batch.records:
            self.position = batch.records[-1].sequence
        outcomes = [runner.judge(batch, context) for runner in self.fed_by(Feed.KERNEL_LOG)]
        if any(outcome.findings for outcome in outcomes) or statuses != self.check_statuses:
            self._changed()

    def log_failed(self, error: OSError) -> None:
        self._log_problem = f"the kernel log cannot be read: {error}"
        for runner in self.fed_by(Feed.KERNEL_LOG):
            runner.cannot_run(self._log_problem)
        self._changed()

    # The driver.

    async def keep_probing(self) -> None:
        while True:
            async with self.driver_lock:
                await self.probe()
            await asyncio.sleep(self._intervals.probe)

    async def keep_mapping_pods(self) -> None:
        while True:
            usage, self.usage = self.usage, await self._host.usage()
            self._usage_read = True
            if usage != self.usage:
                self._changed()
            await asyncio.sleep(min(self._intervals.usage, 1) if self._under_load else self._intervals.usage)

    async def keep_watching_ranks(self) -> None:
        """Looks at the processes of pods that pause after each probe, apart from it, since /proc can block."""
        while True:
            await self._new_probe.wait()
            self._new_probe.clear()
            before = self.stalls.stalls
            await self.stalls.sample()
            await self.stalls.read_stacks()
            self.stalls.judge()
            if self.stalls.stalls != before:
                self._changed()

    async def keep_watching_servers(self) -> None:
        """Asks the servers that stand still, apart from all else, since they may not answer."""
        while True:
            before = self.stalls.stalls
            await self.stalls.ask_servers()
            if self.stalls.stalls != before:
                self._changed()
            await asyncio.sleep(self._intervals.probe)

    async def probe(self) -> None:
        """Asks the driver once, and runs the checks that use its answer. Call with `driver_lock` held."""
        if why := self.why_let_go:
            self.activity.forget()
            self._feed_stalls()
            await self._host.let_go()
            self._driver = self._driver.replace(state="LetGo", message=why)
            for runner in [*self.fed_by(Feed.DRIVER), *self.fed_by(Feed.NVML)]:
                runner.cannot_run("the agent has let go of the driver")
        else:
            self._judge_probe(with_pods(await self._host.probe(), self.usage))
        self._judge_load_results()
        self._changed()

    def _feed_stalls(self) -> None:
        self.stalls.feed_gpus(self.usage if self._usage_read else None)
        self._new_probe.set()

    def _judge_probe(self, probe: Probe) -> None:
        hung_before, self.last_probe = self.hangs, probe
        if self._under_load:  # The activity is the test's own, and no workload's.
            probe = replace(probe, gpus=tuple(replace(gpu, sample=None) for gpu in probe.gpus))
        self.activity.feed(probe)
        self._feed_stalls()
        if handed_over := [gpu.pci for gpu in self.inventory.gpus if gpu.pci in probe.passthrough]:
            self.faults.forget_gpus(handed_over)
        context = replace(self._context(), t=probe.t, excused=self.stalls.excused)
        problems = [runner.judge(probe, context).problem for runner in self.fed_by(Feed.DRIVER)]
        problem = next(filter(None, problems), None)
        self._update_inventory()
        # The reason for a silence may hold a running time, which is not worth a write each.
        if problem and hung_before and probe.state is ProbeState.HUNG:
            problem = self._driver.message or problem
            for runner in self.fed_by(Feed.DRIVER):
                runner.cannot_run(problem)
        self._driver = DriverStatus(
            state="Unavailable" if problem else "Ready",
            message=problem,
            version=probe.driver_version or self._driver.version,
            root=probe.driver_root or self._driver.root,
        )
        context = replace(self._context(), t=probe.t, starting=probe.t < self.inventory.gpus_ready_at)
        for runner in self.fed_by(Feed.NVML):
            if self._under_load and runner.check.skipped_under_load:
                continue
            if probe.state is not ProbeState.ANSWERED:
                runner.cannot_run(problem or "the driver does not answer")
            elif runner.is_due(probe.t):
                runner.judge(probe, context)

    # The load test.

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """While this lasts, what the GPUs do is the load test's doing."""
        self._under_load = True
        try:
            yield
        finally:
            self._under_load = False

    def was_load_tested(self, gpus: Sequence[Gpu], verdicts: Sequence[LoadVerdict]) -> None:
        """Records the verdicts. `gpus` are the cards as they were when the test began."""
        self._judge_load_results()  # A fault that was released meanwhile must not take a new one with it.
        for runner in self.checks.values():
            runner.rule.was_load_tested(gpus, verdicts, self.faults.current())
        self._judge_load_results()
        self._update_inventory()
        self._changed()

    def _judge_load_results(self) -> None:
        for runner in self.fed_by(Feed.LOAD_TEST):
            runner.judge(self._has_load_test, self._context())

    # Checks with a reader of their own.

    async def keep_checking(self) -> None:
        """Runs the checks that have a reader of their own, each in its own task, so that none holds up another."""

        async def repeat(runner: CheckRunner) -> None:
            while True:
                await self.poll(runner)
                await asyncio.sleep(runner.interval)

        async with asyncio.TaskGroup() as tasks:
            for runner in self.polled:
                tasks.create_task(repeat(runner))

    async def poll(self, runner: CheckRunner) -> None:
        """Runs one check that has a reader of its own, once."""
        before, devices_before = (runner.status, self.faults.current()), runner.add_to(Inventory())
        await runner.poll(self._context)
        devices = runner.add_to(Inventory())
        if devices != devices_before:
            self._update_inventory()
            self._changed()
        if devices.ports and not self._log_problem:
            self.judge_log(LogBatch())  # A NIC's time to recover may have run out.
        if (runner.status, self.faults.current()) != before:
            self._changed()

    # What the operator and its orders tell it.

    def note_network_work(self, work: str | None) -> None:
        """Takes what another controller is doing to the NICs' driver, or None when it is done."""
        for runner in self.checks.values():
            if runner.check.needs_network_driver:
                runner.driver_work = work

    def was_reset(self, gpus: Sequence[str], log_position: int | None = None) -> None:
        """Clears what was logged up to `log_position` (by default, up to now), whether or not it has been read yet."""
        self.faults.forget_gpus(gpus)
        reset = GpuReset(gpus, log_position, self._host.uptime())
        for runner in self.checks.values():
            runner.rule.was_reset(reset)

    def was_released(self, answered: Sequence[FaultRef]) -> None:
        if answered and self.faults.forget(answered):
            for runner in self.checks.values():
                runner.rule.was_released()
            self._judge_load_results()
            self._update_inventory()

    def new_baseline(self) -> None:
        """Takes the GPUs of the next probe as complete."""
        for runner in self.checks.values():
            runner.rule.new_baseline()
