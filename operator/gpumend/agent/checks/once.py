"""Runs the table of checks once, with no cluster and no past. This is what `gpumend check` does."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpumend.agent.checks.kernel_log import KernelLogRule, LogBatch
from gpumend.agent.checks.table import CHECKS, Check, Feed
from gpumend.agent.faults import STALE_AFTER
from gpumend.agent.intervals import Intervals
from gpumend.api.health import CheckStatus, HealthStatus, RdmaPort
from gpumend.api.vocabulary import CheckName, CheckState, Code, Component, Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.probes import CRASHES_IN_A_ROW
from gpumend.detect.gpu.slowdown import SlowdownRule
from gpumend.detect.rdma.ports import RdmaRule, too_few_ports
from gpumend.detect.rdma.readings import RdmaReading
from gpumend.detect.readings import Probe, ProbeState
from gpumend.detect.rule import Context, Outcome, Rule
from gpumend.node import kmsg
from gpumend.node.nvml.prober import Prober
from gpumend.node.procfs.blocked import blocked_in_driver
from gpumend.node.procfs.fabric_manager import FabricManagerFinder
from gpumend.node.sysfs.rdma import RdmaReader

_NO_WAITING = Intervals(
    boot_grace=0, network_grace=0, port_down_after=0, nic_missing_after=0, firmware_recovery=0, confirm_after=0
)


@dataclass
class Inspection:
    findings: list[Finding] = field(default_factory=list)
    checks: list[CheckStatus] = field(default_factory=list)
    probe: Probe | None = None
    """None if no chosen check uses the driver."""
    ports: list[RdmaPort] = field(default_factory=list)
    active_ports: int | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """The RDMA devices that were not judged, and why."""


class _Readers:
    """The part of a Host that the checks' own readers use. It can only read."""

    def __init__(self, host_root: Path, ignored_rdma: Collection[str]) -> None:
        self._rdma = RdmaReader(host_root, ignored_rdma)
        self._fabric_manager = FabricManagerFinder(host_root / "proc")
        self.last_rdma = RdmaReading()

    async def rdma(self, known: Collection[str]) -> RdmaReading:
        self.last_rdma = await self._rdma.read(known)
        return self.last_rdma

    async def fabric_manager_runs(self, ran_before: bool) -> bool:
        return await self._fabric_manager.runs(likely=True)


class Inspector:
    def __init__(
        self, host_root: Path, names: Collection[str], *, watch: float | None = None, ignored_rdma: Collection[str] = ()
    ) -> None:
        """Prepares one run. `names` are the checks to run. `watch` is how many seconds to keep asking the driver."""
        self._root, self._watch = host_root, watch
        pace = replace(_NO_WAITING, stuck_after=watch, slowdown_window=watch) if watch else _NO_WAITING
        self._checks = [check for check in CHECKS if check.name in names and check.reader is not Feed.CARDS]
        self._rules: dict[str, Rule[Any]] = {check.name: check.rule(pace, HealthStatus()) for check in self._checks}
        self._readers = _Readers(host_root, ignored_rdma)
        self._outcomes: dict[str, Outcome] = {}

    def _fed_by(self, feed: Feed) -> list[Check]:
        return [check for check in self._checks if check.reader is feed]

    async def run(self, prober: Prober, expect_ports: int | None = None) -> Inspection:
        result = Inspection()
        polls = asyncio.gather(*(self._poll(check) for check in self._checks if not isinstance(check.reader, Feed)))
        if self._fed_by(Feed.NVML):
            result.probe = await self._watch_gpus(prober)
        await polls
        if isinstance(rdma := self._rules.get(CheckName.RDMA), RdmaRule):
            result.ports, result.active_ports = rdma.ports, rdma.active
            result.left_out = {d.name: d.left_out for d in self._readers.last_rdma.devices if d.left_out}
            self._hold_against(expect_ports, rdma)
        await self._read_log(result)
        for check in self._checks:
            outcome = self._outcomes[check.name]
            result.findings += outcome.findings
            result.checks.append(_status(check.name, outcome))
        if isinstance(slowdown := self._rules.get(CheckName.SLOWDOWN), SlowdownRule):
            result.findings += slowdown.suspicions()
        return result

    async def _poll(self, check: Check) -> None:
        assert not isinstance(check.reader, Feed)
        rule = self._rules[check.name]
        try:
            async with asyncio.timeout(check.deadline):
                reading = await check.reader(self._readers, rule)
        except OSError as error:
            self._outcomes[check.name] = Outcome(problem=str(error) or "it did not answer in time")
        else:
            self._outcomes[check.name] = rule.judge(reading, Context(time.monotonic()))

    async def _watch_gpus(self, prober: Prober) -> Probe:
        pause = min(1.0, max(0.2, (self._watch or 0) / 10))
        until, crashes = None, 0
        try:
            while True:
                probe = await prober.probe()
                self._judge_probe(replace(probe, blocked=blocked_in_driver(self._root / "proc", ())))
                # A few samples more than the window, since the counters need two to give their first reading.
                until = until or time.monotonic() + (self._watch + 3 * pause if self._watch else 0)
                crashes += probe.state is ProbeState.CRASHED
                again = probe.state is ProbeState.CRASHED and crashes < CRASHES_IN_A_ROW
                if not again and (probe.state is not ProbeState.ANSWERED or time.monotonic() >= until):
                    return probe
                await asyncio.sleep(pause)
        finally:
            await prober.close()

    def _judge_probe(self, probe: Probe) -> None:
        for check in self._fed_by(Feed.NVML):
            if probe.state is ProbeState.ANSWERED or check.name == CheckName.NVML:
                self._outcomes[check.name] = self._rules[check.name].judge(probe, Context(probe.t))
            else:
                self._outcomes[check.name] = Outcome(problem=probe.message or "the driver does not answer")

    def _hold_against(self, expected: int | None, rule: RdmaRule) -> None:
        """Judges by the number of ports that a person expects. Where that is met, a port that is down is a spare."""
        outcome = self._outcomes[CheckName.RDMA]
        if expected is None or rule.active is None:
            return
        if rule.active >= expected:
            outcome = replace(outcome, findings=[f for f in outcome.findings if f.code != Code.PORT_DOWN])
        else:
            outcome = Outcome([*outcome.findings, too_few_ports(rule.ports, rule.active, expected)])
        self._outcomes[CheckName.RDMA] = outcome

    async def _read_log(self, result: Inspection) -> None:
        if not (checks := self._fed_by(Feed.KERNEL_LOG)):
            return
        try:
            records = await kmsg.backlog(self._root / "dev/kmsg")
        except OSError as error:
            self._outcomes |= {c.name: Outcome(problem=f"the kernel log cannot be read: {error}") for c in checks}
            return
        now = time.monotonic()
        for check in checks:
            rule = self._rules[check.name]
            if isinstance(rule, KernelLogRule):
                rule.know_gpus(result.probe.gpus if result.probe else ())
                rule.know_ports(result.ports)
            findings = rule.judge(LogBatch(records, backlog_until=float("inf")), Context(now)).findings
            self._outcomes[check.name] = Outcome([_as_of_now(finding, now) for finding in findings])


def _as_of_now(finding: Finding, now: float) -> Finding:
    """Lowers to Info what may have been cured since it was logged. The log does not show a reset."""
    old = now - (finding.since or 0) > STALE_AFTER.total_seconds()
    curable = finding.remedy.rank <= Remedy.RESET_GPU.rank or (old and finding.remedy is Remedy.REBOOT_NODE)
    if finding.severity is Severity.INFO:
        return replace(finding, remedy=Remedy.NONE)
    if curable and finding.component in (Component.GPU, Component.NVSWITCH):
        message = printable(f"Logged earlier in this boot, and perhaps cured since: {finding.message}")
        return replace(finding, severity=Severity.INFO, remedy=Remedy.NONE, message=message)
    return finding


def _status(name: str, outcome: Outcome) -> CheckStatus:
    if outcome.problem:
        return CheckStatus(name=name, state=CheckState.UNKNOWN, message=outcome.problem)
    if outcome.not_applicable:
        return CheckStatus(name=name, state=CheckState.NOT_APPLICABLE, message=outcome.not_applicable)
    return CheckStatus(name=name)
