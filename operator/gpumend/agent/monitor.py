"""Runs the table of checks on one Host, and knows at any moment what is wrong with it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import cast

from gpumend.agent import inventory
from gpumend.agent.checks.kernel_log import KernelLogRule, LogBatch
from gpumend.agent.checks.load_test import Cards, LoadTestRule
from gpumend.agent.checks.nvml import NvmlRule
from gpumend.agent.checks.runner import CheckRunner
from gpumend.agent.checks.table import CHECKS, Check, Feed
from gpumend.agent.faults import FaultTracker
from gpumend.agent.intervals import Intervals as Intervals
from gpumend.agent.stalls import StallMonitor
from gpumend.api.health import CheckStatus, DriverStatus, FaultRef, Gpu, HealthStatus, RdmaPort
from gpumend.api.load import LoadOutcome
from gpumend.api.vocabulary import CheckName, CheckState, Severity
from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.detect.gpu.slowdown import SlowdownRule
from gpumend.detect.kernel import nic, xid
from gpumend.detect.rdma.ports import RdmaRule
from gpumend.detect.readings import KernelRecord, Probe, ProbeState, Usage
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
        pace: Intervals,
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
        self._host, self._pace, self._changed = host, pace, changed
        self.boot_id = host.boot_id()
        same_boot = stored.boot_id == self.boot_id
        self.position = stored.log_position if same_boot and stored.log_position is not None else -1
        self.faults = FaultTracker(self.boot_id, stored.faults)
        self.faults.keep_only({check.name for check in table} - set(off))
        in_service = stored.agent is not None or host.uptime() >= IN_SERVICE_AFTER
        self.checks = {
            check.name: CheckRunner(
                check,
                pace,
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
        self._log_rule = cast(KernelLogRule, self.checks[CheckName.KERNEL_LOG].rule)
        self._nvml_rule = cast(NvmlRule, self.checks[CheckName.NVML].rule)
        self._rdma_rule = cast(RdmaRule, self.checks[CheckName.RDMA].rule)
        self._load_rule = cast(LoadTestRule, self.checks[CheckName.LOAD_TEST].rule)
        self._has_load_test = isinstance(host, HasLoadTest)
        self._under_load = False
        self._rdma_rule.active = stored.rdma_port_count if same_boot else None
        self._log_rule.know_ports(self.rdma_ports)
        self._probed, self._ports_read = asyncio.Event(), asyncio.Event()
        self._log_problem: str | None = None
        self._driver = (stored.driver if same_boot else None) or DriverStatus(state="Unavailable", message="starting")
        self.usage = Usage(
            {gpu.pci: tuple(gpu.pods or ()) for gpu in stored.gpus if same_boot},
            {gpu.pci: tuple(gpu.holders or ()) for gpu in stored.gpus if same_boot},
        )
        self.activity = ActivityTracker(pace.stuck_after, pace.probe)
        self.stalls = StallMonitor(host, pace, self.activity, clock or clock_of(host))
        self._usage_read = False
        self._new_probe = asyncio.Event()
        self.last_probe: Probe | None = None
        self.let_go: str | None = None
        self.driver_lock = asyncio.Lock()
        """Held while the driver is being asked, or must not be."""
        self._judge_cards()

    # What it knows.

    @property
    def gpus(self) -> list[Gpu]:
        return [gpu.replace(load_test=self._load_rule.result_of(gpu)) for gpu in self._nvml_rule.gpus]

    @property
    def can_load(self) -> bool:
        return self._has_load_test and not self.checks[CheckName.LOAD_TEST].off

    @property
    def wrong_before(self) -> list[str]:
        """The GPUs that have had a mismatch in a load test, confirmed or not."""
        return [gpu.pci for gpu in self.gpus if self._load_rule.has_been_wrong(gpu)]

    @property
    def why_let_go(self) -> str | None:
        """Why the agent must keep no handle on the driver. None if it may."""
        return self.let_go or ("a file on the host asks for it" if self._host.told_to_let_go() else None)

    @property
    def rdma_ports(self) -> list[RdmaPort]:
        return [] if self.checks[CheckName.RDMA].off else self._rdma_rule.ports

    @property
    def rdma_port_count(self) -> int | None:
        return None if self.checks[CheckName.RDMA].off else self._rdma_rule.active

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

    def _fed_by(self, feed: Feed) -> list[CheckRunner]:
        return [runner for runner in self.checks.values() if runner.check.reader is feed and not runner.off]

    # The kernel log.

    async def follow_log(self) -> None:
        started, started_uptime = time.monotonic(), self._host.uptime()
        self._judge_log(LogBatch())
        while self._fed_by(Feed.KERNEL_LOG):
            try:
                async for batch in self._host.follow_log(self.position):
                    backlog_until = started_uptime if time.monotonic() - started < BACKLOG_SECONDS else -1
                    await self._wait_for_devices(batch)
                    self._judge_log(LogBatch(batch, backlog_until))
                    await asyncio.sleep(0)
            except OSError as error:
                self._log_problem = f"the kernel log cannot be read: {error}"
                log.warning("%s", self._log_problem)
                for runner in self._fed_by(Feed.KERNEL_LOG):
                    runner.cannot_run(self._log_problem)
                self._changed()
            await asyncio.sleep(10)

    async def _wait_for_devices(self, batch: Sequence[KernelRecord]) -> None:
        """Waits for the first readings if a line needs them: Xid 74 is judged by the card, and a NIC by its use."""
        awaited = []
        knows_cards = self._probed.is_set() or self._log_rule.detector.architectures
        if not knows_cards and any((line := xid.parse(record.text)) and line.xid == 74 for record in batch):
            awaited.append(self._probed)
        knows_nics = self._ports_read.is_set() or self.checks[CheckName.RDMA].off
        if not knows_nics and any(record.text.startswith(nic.DRIVERS) for record in batch):
            awaited.append(self._ports_read)
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PROBE_SECONDS):
                for event in awaited:
                    await event.wait()
        for event in awaited:
            event.set()

    def _judge_log(self, batch: LogBatch) -> None:
        statuses, self._log_problem = self.check_statuses, None
        if batch.records:
            self.position = batch.records[-1].sequence
        outcomes = [runner.judge(batch, self._host.uptime()) for runner in self._fed_by(Feed.KERNEL_LOG)]
        if any(outcome.findings for outcome in outcomes) or statuses != self.check_statuses:
            self._changed()

    # The driver.

    async def keep_probing(self) -> None:
        while True:
            async with self.driver_lock:
                await self.probe()
            await asyncio.sleep(self._pace.probe)

    async def keep_mapping_pods(self) -> None:
        while True:
            usage, self.usage = self.usage, await self._host.usage()
            self._usage_read = True
            if usage != self.usage:
                self._changed()
            await asyncio.sleep(min(self._pace.usage, 1) if self._under_load else self._pace.usage)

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

    async def probe(self) -> None:
        """Asks the driver once, and runs the checks that use its answer. Call with `driver_lock` held."""
        if why := self.why_let_go:
            self.activity.forget()
            self._feed_stalls()
            await self._host.let_go()
            self._driver = self._driver.replace(state="LetGo", message=why)
            for runner in self._fed_by(Feed.NVML):
                runner.cannot_run("the agent has let go of the driver")
        else:
            self._judge_probe(inventory.with_pods(await self._host.probe(), self.usage))
        self._judge_cards()
        self._probed.set()
        self._changed()

    def _feed_stalls(self) -> None:
        self.stalls.feed_gpus(self.usage if self._usage_read else None)
        self._nvml_rule.excused = self.stalls.excused
        self._new_probe.set()

    def _judge_probe(self, probe: Probe) -> None:
        self.last_probe = probe
        if self._under_load:  # The activity is the test's own, and no workload's.
            probe = replace(probe, gpus=tuple(replace(gpu, sample=None) for gpu in probe.gpus))
        self.activity.feed(probe)
        self._feed_stalls()
        if handed_over := [gpu.pci for gpu in self.gpus if gpu.pci in probe.passthrough]:
            self.faults.forget_gpus(handed_over)
        # It goes first, and even when it is off, since it keeps the list of GPUs.
        nvml = self.checks[CheckName.NVML]
        problem = nvml.judge(probe, probe.t).problem
        self._log_rule.know_gpus(self.gpus)
        # The reason for a silence may hold a running time, which is not worth a write each.
        if problem and self._driver.state == "Unavailable" and probe.state is ProbeState.HUNG:
            problem = self._driver.message or problem
            nvml.cannot_run(problem)
        self._driver = DriverStatus(
            state="Unavailable" if problem else "Ready",
            message=problem,
            version=probe.driver_version or self._driver.version,
            root=probe.driver_root or self._driver.root,
        )
        for runner in self._fed_by(Feed.NVML):
            if runner is nvml or (self._under_load and runner.check.rests_under_load):
                continue
            if probe.state is not ProbeState.ANSWERED:
                runner.cannot_run("the driver does not answer")
            elif runner.is_due(probe.t):
                runner.judge(probe, probe.t, starting=probe.t < self._nvml_rule.grace_until)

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
        cards = {gpu.pci: gpu for gpu in gpus}
        self._judge_cards()  # A fault that was released meanwhile must not take a new one with it.
        slowdowns = (fault for fault in self.faults.current() if fault.check == CheckName.SLOWDOWN)
        throttled = {fault.pci for fault in slowdowns if fault.severity is not Severity.INFO and not fault.preexisting}
        for verdict in verdicts:
            self._load_rule.record(cards[verdict.pci], verdict, throttled=verdict.pci in throttled)
            if verdict.result.outcome == LoadOutcome.PASSED:
                cast(SlowdownRule, self.checks[CheckName.SLOWDOWN].rule).passed_load_test(verdict.pci)
        self._judge_cards()
        self._changed()

    def _judge_cards(self) -> None:
        for runner in self._fed_by(Feed.CARDS):
            runner.judge(Cards(self._nvml_rule.gpus, self._has_load_test), self._host.uptime())

    # Checks with a reader of their own.

    async def keep_checking(self) -> None:
        """Runs the checks that have a reader of their own, each in its own task, so that none holds up another."""

        async def repeat(runner: CheckRunner) -> None:
            while True:
                await self.poll(runner)
                await asyncio.sleep(runner.interval)

        async with asyncio.TaskGroup() as tasks:
            for runner in self.checks.values():
                if not isinstance(runner.check.reader, Feed) and not runner.off:
                    tasks.create_task(repeat(runner))

    async def poll(self, runner: CheckRunner) -> None:
        """Runs one check that has a reader of its own, once."""
        before = self._findings_so_far(runner)
        await runner.poll(self._host, driver_ready=self._driver.state == "Ready")
        if runner.rule is self._rdma_rule:
            self._after_reading_ports(runner)
        if self._findings_so_far(runner) != before:
            self._changed()

    def _findings_so_far(self, runner: CheckRunner) -> tuple[object, ...]:
        return runner.status, self.faults.current(), self.rdma_ports, self.rdma_port_count

    def _after_reading_ports(self, runner: CheckRunner) -> None:
        if runner.status.state is CheckState.UNKNOWN:
            self._rdma_rule.active = None
        self._log_rule.know_ports(self.rdma_ports)
        self._ports_read.set()
        if self.rdma_ports and not self._log_problem:
            self._judge_log(LogBatch())  # A NIC's time to recover may have run out.

    # What orders tell it.

    def was_reset(self, gpus: Sequence[str], log_position: int | None = None) -> None:
        """Clears what was logged up to `log_position` (by default, up to now), whether or not it has been read yet."""
        self.faults.forget_gpus(gpus)
        self._nvml_rule.was_reset(gpus, self._host.uptime())
        self._log_rule.was_reset(gpus, log_position, self._host.uptime())

    def was_released(self, answered: Sequence[FaultRef]) -> None:
        if answered and self.faults.forget(answered):
            self._log_rule.detector.forget()
            self._judge_cards()

    def new_baseline(self) -> None:
        """Takes the GPUs of the next probe as complete."""
        self._nvml_rule.new_baseline()
