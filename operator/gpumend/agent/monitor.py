"""Watches one Host, and knows at any moment what is wrong with it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.agent import inventory
from gpumend.agent.faults import STALE_AFTER, FaultTracker, cleared_by_reset
from gpumend.api.health import DriverStatus, FaultRef, Gpu, HealthStatus
from gpumend.api.vocabulary import GpuState, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.kernel import LogDetector, xid
from gpumend.detect.readings import KernelRecord, Probe, ProbeState, Usage
from gpumend.node.host import Host, clock_of

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 10.0
"""Lines read this long after the start are new. The kernel's clock drifts, so theirs is the agent's time."""
FIRST_PROBE_SECONDS = 5.0
"""How long a line whose verdict depends on the card waits for the first probe. It is within BACKLOG_SECONDS."""


@dataclass(frozen=True)
class Intervals:
    """Seconds."""

    probe: float = 5
    usage: float = 10
    lease: float = 60
    stuck_after: float = 300
    boot_grace: float = 180
    """A driver that is still starting may be slow, and may not list every GPU or link yet."""
    reset_grace: float = 30


@dataclass(frozen=True)
class _Reset:
    """Where in the kernel log a reset ended."""

    gpus: Sequence[str]
    position: int | None
    uptime: float

    def came_after(self, record: KernelRecord) -> bool:
        # The kernel's timestamps drift, so they serve only where the position is unknown.
        return record.uptime <= self.uptime if self.position is None else record.sequence <= self.position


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
    ) -> None:
        """`lost`: an earlier agent's status is gone, so lines already in the log may have been answered."""
        self._host, self._pace, self._changed, self._lost = host, pace, changed, lost
        self._clock = clock or clock_of(host)
        self._detector = ProbeDetector(pace.stuck_after)
        self._log_detector = LogDetector(_architectures(stored.gpus))
        self._probed = asyncio.Event()
        self._reset: _Reset | None = None
        self._was_reset = False
        self._had_passthrough = False
        self._grace_until = pace.boot_grace
        self._log_problem: str | None = None
        self.boot_id = host.boot_id()
        same_boot = stored.boot_id == self.boot_id
        self.position = stored.log_position if same_boot and stored.log_position is not None else -1
        self.faults = FaultTracker(self.boot_id, stored.faults)
        self.gpus = [
            gpu.replace(state=GpuState.OK) if gpu.state is not GpuState.MISSING else gpu for gpu in stored.gpus
        ]
        self._driver = (stored.driver if same_boot else None) or DriverStatus(state="Unavailable", message="starting")
        self.usage = Usage(
            {gpu.pci: tuple(gpu.pods or ()) for gpu in stored.gpus if same_boot},
            {gpu.pci: tuple(gpu.holders or ()) for gpu in stored.gpus if same_boot},
        )
        self.activity = ActivityTracker(pace.stuck_after, pace.probe)
        self.last_probe: Probe | None = None
        self.let_go: str | None = None
        self.driver_lock = asyncio.Lock()
        """Held while the driver is being asked, or must not be."""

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

    async def follow_log(self) -> None:
        started, started_uptime = time.monotonic(), self._host.uptime()
        while True:
            try:
                async for batch in self._host.follow_log(self.position):
                    backlog_until = started_uptime if time.monotonic() - started < BACKLOG_SECONDS else -1
                    await self._wait_for_architectures(batch)
                    self._read(batch, backlog_until)
                    await asyncio.sleep(0)
            except OSError as error:
                self._log_problem = f"the kernel log cannot be read: {error}"
                log.warning("%s", self._log_problem)
                self._changed()
            await asyncio.sleep(10)

    async def _wait_for_architectures(self, batch: Sequence[KernelRecord]) -> None:
        """Xid 74 is judged by the card, which a new agent learns from its first probe."""
        if self._probed.is_set() or self._log_detector.architectures:
            return
        if any((line := xid.parse(record.text)) and line.xid == 74 for record in batch):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._probed.wait(), FIRST_PROBE_SECONDS)
            self._probed.set()

    def _findings(self, record: KernelRecord) -> list[Finding]:
        """What the record shows, unless a reset has cleared that since it was logged."""
        if self._reset and not self._reset.came_after(record):
            self._reset = None
            self._log_detector.forget()
        findings = self._log_detector.feed(record.text)
        if self._reset:
            return [finding for finding in findings if not cleared_by_reset(finding, self._reset.gpus)]
        return findings

    def _read(self, batch: Sequence[KernelRecord], backlog_until: float) -> None:
        now, uptime = self._clock(), self._host.uptime()
        changed, self._log_problem = self._log_problem is not None, None
        for record in batch:
            self.position = record.sequence
            for finding in self._findings(record):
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
            self.activity.forget()
            await self._host.let_go()
            self._driver = self._driver.replace(state="LetGo", message=why)
        else:
            self._judge(inventory.with_pods(await self._host.probe(), self.usage))
        self._probed.set()
        self._changed()

    def _take_stock(self, probe: Probe) -> list[Finding]:
        """Updates the list of GPUs, and returns what it lacks against its baseline."""
        if handed_over := [gpu.pci for gpu in self.gpus if gpu.pci in probe.passthrough]:
            self.gpus = [gpu for gpu in self.gpus if gpu.pci not in handed_over]
            self.faults.forget_gpus(handed_over)
            self._detector.forget(handed_over)
        if probe.state is not ProbeState.ANSWERED:
            return []
        earlier, self.gpus = self.gpus, inventory.update_inventory(self.gpus, probe.gpus, probe.passthrough)
        self._log_detector.architectures = _architectures(self.gpus)
        links_were_unknown = self._had_passthrough or any(gpu.mig_enabled for gpu in earlier)
        self._had_passthrough = bool(probe.passthrough)
        if links_were_unknown and not (probe.passthrough or any(gpu.mig_enabled for gpu in self.gpus)):
            self._begin_grace(probe.t)  # The links train again, as after a reset.
        return [*inventory.shortfalls(self.gpus), *inventory.left_fabric(self.gpus, probe.gpus)]

    def _begin_grace(self, uptime: float) -> None:
        self._grace_until = max(self._grace_until, uptime + self._pace.reset_grace)

    def _judge(self, probe: Probe) -> None:
        self.last_probe = probe
        self.activity.feed(probe)
        shortfalls = self._take_stock(probe)
        findings = [*self._detector.feed(probe), *shortfalls]
        problem = _why_unknown(probe)
        complete = problem is None
        early = [f for f in findings if f.severity is not Severity.INFO and not self.faults.has(f)]
        # Only a boot excuses a missed deadline.
        still_hangs = probe.state is ProbeState.HUNG and (self._was_reset or probe.t >= self._pace.boot_grace)
        if early and probe.t < self._grace_until and not still_hangs:
            findings = [finding for finding in findings if finding not in early]
            problem = f"still starting: {early[0].message}"
        self.faults.probed(findings, probe.t, self._clock(), complete=complete)
        # The reason for a silence may hold a running time, which is not worth a write each.
        unchanged = problem and self._driver.state == "Unavailable" and probe.state is ProbeState.HUNG
        self._driver = DriverStatus(
            state="Unavailable" if problem else "Ready",
            message=self._driver.message if unchanged else problem,
            version=probe.driver_version or self._driver.version,
            root=probe.driver_root or self._driver.root,
        )

    def was_reset(self, gpus: Sequence[str], log_position: int | None = None) -> None:
        """Clears what was logged up to `log_position` (by default, up to now), whether or not it has been read yet."""
        self.faults.forget_gpus(gpus)
        self._detector.forget(gpus)
        self._reset, self._was_reset = _Reset(gpus, log_position, self._host.uptime()), True
        self._begin_grace(self._host.uptime())

    def was_released(self, answered: Sequence[FaultRef]) -> None:
        if answered and self.faults.forget(answered):
            self._log_detector.forget()

    def new_baseline(self) -> None:
        self.gpus = []
        self._detector.forget([])


def _architectures(gpus: Sequence[Gpu]) -> dict[str, str]:
    return {gpu.pci: gpu.architecture for gpu in gpus if gpu.architecture}


def _why_unknown(probe: Probe) -> str | None:
    """Why the probe does not tell how every GPU is. None if it does."""
    if probe.state is not ProbeState.ANSWERED:
        return probe.message or f"the driver's state is {probe.state}"
    return next((f"{gpu.pci} cannot be opened: {gpu.unreadable}" for gpu in probe.gpus if gpu.unreadable), None)
