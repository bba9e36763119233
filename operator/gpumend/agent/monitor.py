"""Watches one Host, and knows at any moment what is wrong with it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpumend.agent import inventory
from gpumend.agent.faults import STALE_AFTER, Faults
from gpumend.api.health import Driver, FaultRef, HealthStatus
from gpumend.api.vocabulary import GpuState, Severity
from gpumend.detect.kernel import LogDetector
from gpumend.detect.probes import ProbeDetector
from gpumend.detect.readings import KernelRecord, Probe, ProbeState, Usage
from gpumend.node.host import Host

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 10.0
"""Lines read this long after the start are new. The kernel's clock drifts, so theirs is the agent's time."""


@dataclass(frozen=True)
class Pace:
    """Seconds."""

    probe: float = 5
    usage: float = 10
    lease: float = 60
    stuck_after: float = 300
    boot_grace: float = 180
    """A driver that is still starting may be slow, and may not list every GPU or link yet."""
    reset_grace: float = 30


class Monitor:
    def __init__(
        self, host: Host, pace: Pace, stored: HealthStatus, changed: Callable[[], None], *, lost: bool
    ) -> None:
        """`lost`: an earlier agent's status is gone, so lines already in the log may have been answered."""
        self._host, self._pace, self._changed, self._lost = host, pace, changed, lost
        self._detector = ProbeDetector(pace.stuck_after)
        self._log_detector = LogDetector()
        self._grace_until = pace.boot_grace
        self._log_problem: str | None = None
        self.boot_id = host.boot_id()
        same_boot = stored.boot_id == self.boot_id
        self.position = stored.log_position if same_boot and stored.log_position is not None else -1
        self.faults = Faults(self.boot_id, stored.faults)
        self.gpus = [gpu.but(state=GpuState.OK) if gpu.state is not GpuState.MISSING else gpu for gpu in stored.gpus]
        self._driver = (stored.driver if same_boot else None) or Driver(state="Unavailable", message="starting")
        self.usage = Usage(
            {gpu.pci: tuple(gpu.pods or ()) for gpu in stored.gpus if same_boot},
            {gpu.pci: tuple(gpu.holders or ()) for gpu in stored.gpus if same_boot},
        )
        self.last_probe: Probe | None = None
        self.let_go: str | None = None
        self.driver_lock = asyncio.Lock()
        """Held while the driver is being asked, or must not be."""

    @property
    def driver(self) -> Driver:
        if self._log_problem and self._driver.state == "Ready":
            return self._driver.but(state="Unavailable", message=self._log_problem)
        return self._driver

    async def follow_log(self) -> None:
        started, started_uptime = time.monotonic(), self._host.uptime()
        while True:
            try:
                async for batch in self._host.follow_log(self.position):
                    backlog_until = started_uptime if time.monotonic() - started < BACKLOG_SECONDS else -1
                    self._read(batch, backlog_until)
                    await asyncio.sleep(0)
            except OSError as error:
                self._log_problem = f"the kernel log cannot be read: {error}"
                log.warning("%s", self._log_problem)
                self._changed()
            await asyncio.sleep(10)

    def _read(self, batch: Sequence[KernelRecord], backlog_until: float) -> None:
        now, uptime = datetime.now(UTC), self._host.uptime()
        changed, self._log_problem = self._log_problem is not None, None
        for record in batch:
            self.position = record.sequence
            for finding in self._log_detector.feed(record.text):
                earlier = record.uptime < backlog_until
                seen = now - timedelta(seconds=uptime - record.uptime) if earlier else now
                self.faults.logged(finding, seen, stale=earlier and (self._lost or now - seen > STALE_AFTER))
                changed = True
        if changed:
            self._changed()

    async def keep_probing(self) -> None:
        while True:
            async with self.driver_lock:
                await self.probe()
            await asyncio.sleep(self._pace.probe)

    async def keep_mapping_pods(self) -> None:
        while True:
            usage, self.usage = self.usage, await self._host.usage()
            if usage != self.usage:
                self._changed()
            await asyncio.sleep(self._pace.usage)

    async def probe(self) -> None:
        """Call with `driver_lock` held."""
        if why := self.let_go or (self._host.told_to_let_go() and "a file on the host asks for it"):
            await self._host.let_go()
            self._driver = self._driver.but(state="LetGo", message=why)
        else:
            self._judge(inventory.with_pods(await self._host.probe(), self.usage))
        self._changed()

    def _judge(self, probe: Probe) -> None:
        self.last_probe = probe
        answered = probe.state is ProbeState.ANSWERED
        findings = self._detector.feed(probe)
        if answered:
            self.gpus = inventory.take_stock(self.gpus, probe.gpus)
            findings = [*findings, *inventory.shortfalls(self.gpus)]
        problem = None if answered else probe.message or f"the driver's state is {probe.state}"
        early = [f for f in findings if f.severity is not Severity.INFO and not self.faults.has(f)]
        if early and probe.t < self._grace_until:
            findings = [finding for finding in findings if finding not in early]
            problem = f"still starting: {early[0].message}"
        self.faults.probed(findings, probe.t, datetime.now(UTC), complete=answered)
        # The reason for a silence may hold a running time, which is not worth a write each.
        unchanged = problem and self._driver.state == "Unavailable" and probe.state is ProbeState.HUNG
        self._driver = Driver(
            state="Unavailable" if problem else "Ready",
            message=self._driver.message if unchanged else problem,
            version=probe.driver_version or self._driver.version,
            root=probe.driver_root or self._driver.root,
        )

    def was_reset(self, gpus: Sequence[str]) -> None:
        """What was logged up to now, the reset's own side effects included, is cleared."""
        self.faults.forget_gpus(gpus)
        self._detector.forget(gpus)
        self._log_detector.forget()
        self._grace_until = max(self._grace_until, self._host.uptime() + self._pace.reset_grace)

    def was_released(self, answered: Sequence[FaultRef]) -> None:
        if answered and self.faults.forget(answered):
            self._log_detector.forget()

    def new_baseline(self) -> None:
        self.gpus = []
        self._detector.forget([])
