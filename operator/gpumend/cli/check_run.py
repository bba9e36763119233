"""Runs the agent's monitor on this machine for `gpumend check`, with no stored status and no waiting."""

import asyncio
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from gpumend.agent.checks.kernel_log import LogBatch
from gpumend.agent.checks.table import CHECKS, Clearing, Feed
from gpumend.agent.faults import STALE_AFTER
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import CheckStatus, HealthStatus
from gpumend.api.vocabulary import CheckName, Code, Component, Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.probes import CRASHES_IN_A_ROW, no_fabric, waits_for_fabric
from gpumend.detect.rdma.ports import too_few_ports
from gpumend.detect.readings import Probe, ProbeState
from gpumend.detect.rule import Inventory
from gpumend.node import kmsg
from gpumend.node.real import RealHost

_NO_WAITING = Intervals(
    probe=0, boot_grace=0, network_grace=0, port_down_after=0, nic_missing_after=0, firmware_recovery=0, confirm_after=0
)


@dataclass(frozen=True)
class CheckResults:
    findings: list[Finding]
    checks: list[CheckStatus]
    probe: Probe | None
    """None if no chosen check uses the driver."""
    inventory: Inventory


class LocalHost(RealHost):
    """This machine, for a person at its terminal. It is allowed no action."""

    def boot_id(self) -> str:
        return "this boot"  # Nothing is stored, and the root may be a copy of /sys alone.

    def told_to_let_go(self) -> bool:
        return False  # That file speaks to the agent.


async def run_checks(
    host: LocalHost, names: Collection[str], watch: float | None, expect_ports: int | None
) -> CheckResults:
    """Runs the named checks once. `watch` is how many seconds to keep asking the driver."""
    intervals = replace(_NO_WAITING, stuck_after=watch, slowdown_window=watch) if watch else _NO_WAITING
    off = [check.name for check in CHECKS if check.name not in names or check.reader is Feed.LOAD_TEST]
    monitor = HostMonitor(host, intervals, HealthStatus(), lambda: None, lost=False, off=off)
    runners = [runner for runner in monitor.checks.values() if not runner.off]
    try:
        if any(runner.check.reader in (Feed.DRIVER, Feed.NVML) for runner in runners):
            await _watch_driver(monitor, watch or 0)
    finally:
        await host.close()
    await asyncio.gather(*map(monitor.poll, monitor.polled))
    if monitor.fed_by(Feed.KERNEL_LOG):
        await _read_log(monitor, host.root)
    findings = []
    for runner in runners:
        is_event = runner.check.clearing is Clearing.BY_REPAIR
        findings += [_as_of_now(finding, host.uptime()) if is_event else finding for finding in runner.findings]
    findings = _against_expected(findings, monitor.inventory, expect_ports)
    findings += [finding for runner in runners for finding in runner.rule.suspicions()]
    if CheckName.NVML in names and monitor.last_probe:
        findings += [no_fabric(gpu.pci) for gpu in monitor.last_probe.gpus if waits_for_fabric(gpu)]
    statuses = [runner.status.replace(has_run=None, preexisting=None) for runner in runners]
    return CheckResults(findings, statuses, monitor.last_probe, monitor.inventory)


async def _watch_driver(monitor: HostMonitor, seconds: float) -> None:
    pause = min(1.0, max(0.2, seconds / 10))
    until, crashes = None, 0
    while True:
        await monitor.probe()
        state = monitor.last_probe and monitor.last_probe.state
        # A few samples more than the window, since the counters need two to give their first reading.
        until = until or time.monotonic() + (seconds + 3 * pause if seconds else 0)
        crashes += state is ProbeState.CRASHED
        retry = state is ProbeState.CRASHED and crashes < CRASHES_IN_A_ROW
        if not retry and (state is not ProbeState.ANSWERED or time.monotonic() >= until):
            return
        await asyncio.sleep(pause)


async def _read_log(monitor: HostMonitor, root: Path) -> None:
    try:
        monitor.judge_log(LogBatch(await kmsg.backlog(root / "dev/kmsg"), backlog_until=math.inf))
    except OSError as error:
        monitor.log_failed(error)


def _against_expected(findings: list[Finding], inventory: Inventory, expected: int | None) -> list[Finding]:
    """Judges by the number of ports that a person expects. Where that is met, a port that is down is a spare."""
    if expected is None or inventory.active_ports is None:
        return findings
    if inventory.active_ports >= expected:
        return [finding for finding in findings if finding.code != Code.PORT_DOWN]
    return [*findings, too_few_ports(inventory.ports, inventory.active_ports, expected)]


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
