"""`gpumend check --load`: runs the load test on this machine, and puts its results into words and JSON."""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import typer

from gpumend.agent.load_test import LoadTest
from gpumend.api.health import CheckStatus, Gpu
from gpumend.api.load import LoadOrder, LoadOutcome
from gpumend.api.vocabulary import CheckName, CheckState, Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu import load_speeds, load_verdict
from gpumend.detect.gpu.load_run import LoadRun, RunEnd
from gpumend.detect.gpu.load_speeds import Round
from gpumend.detect.gpu.load_verdict import LoadVerdict
from gpumend.detect.readings import GpuReading
from gpumend.node.cuda.load.run import run_load
from gpumend.node.nvml.prober import DriverLibraries, Prober
from gpumend.node.procfs import processes
from gpumend.node.real import RealHost

INTERRUPTED = 130
"""The exit code after Ctrl-C, as a shell gives it."""
_CLEAR_LINE = "\r\x1b[K"


class _ThisMachine(RealHost):
    """A Host with the driver that the other checks use, which may be one that only the system's loader finds."""

    def __init__(self, host_root: Path, libraries: DriverLibraries) -> None:
        super().__init__(host_root, prober=Prober(lambda: libraries, gpm=False))
        self._libraries = libraries

    async def load_test(self, gpus: Sequence[str], seconds: float) -> list[LoadRun]:
        return await run_load(gpus, seconds, self._libraries)


class _Progress:
    """One line on the terminal, which counts the seconds of the current round."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._label, self._began = "", 0.0

    def begin(self, round_number: int) -> None:
        self._label = "Load test" if round_number == 1 else "Load test, repeated to be sure"
        self._began = time.monotonic()

    async def keep_showing(self) -> None:
        if not sys.stderr.isatty():
            return
        try:
            while True:
                if self._label:
                    spent = format_duration(min(time.monotonic() - self._began, self._seconds))
                    line = f"{self._label}: {spent} of {format_duration(self._seconds)}. Ctrl-C ends it."
                    typer.echo(_CLEAR_LINE + line, nl=False, err=True)
                await asyncio.sleep(0.5)
        finally:
            typer.echo(_CLEAR_LINE, nl=False, err=True)


def run(
    readings: Sequence[GpuReading], seconds: float, host_root: Path, libraries: DriverLibraries
) -> dict[str, LoadVerdict]:
    """A verdict on each of these GPUs, by PCI address."""
    gpus = [Gpu(pci=gpu.pci, uuid=gpu.uuid, model=gpu.model) for gpu in readings]
    reachable = [gpu.pci for gpu in readings if not (gpu.lost or gpu.unreadable)]
    verdicts: list[LoadVerdict] = []
    refusal = _hidden_workload(readings, host_root)
    if reachable and not refusal:
        try:
            verdicts, refusal = asyncio.run(_test(_ThisMachine(host_root, libraries), gpus, reachable, seconds))
        except KeyboardInterrupt:
            typer.echo("gpumend: the load test was interrupted, and has no result", err=True)
            raise typer.Exit(INTERRUPTED) from None
    tested = {verdict.pci: verdict for verdict in verdicts}
    why = refusal or "it cannot be reached"
    left_out = {gpu.pci: LoadRun(gpu.pci, RunEnd.NOT_RUN, why) for gpu in gpus if gpu.pci not in tested}
    return tested | {each.pci: each for each in load_verdict.judge([Round(left_out, gpus, {})], datetime.now(UTC))}


def _hidden_workload(readings: Sequence[GpuReading], host_root: Path) -> str | None:
    """Words for a GPU process that /proc does not show, as from inside a container. None if there is none."""
    for gpu in readings:
        if any(not processes.describe(host_root / "proc", pid) for pid in processes.contexts(gpu) or ()):
            return f"{gpu.pci} is in use by a process that cannot be seen from here"
    return None


async def _test(
    host: RealHost, gpus: Sequence[Gpu], chosen: Sequence[str], seconds: float
) -> tuple[list[LoadVerdict], str | None]:
    """The verdicts, and why the test did not begin if there are none."""
    progress = _Progress(seconds)
    test = LoadTest(host, LoadOrder(seconds=seconds), lambda: datetime.now(UTC), on_round=progress.begin)
    showing = asyncio.create_task(progress.keep_showing())
    try:
        verdicts = await test.run(gpus, chosen)
    finally:
        showing.cancel()
        await host.close()
    return verdicts, test.stop.message if test.stop and not verdicts else None


def findings(verdicts: Sequence[LoadVerdict]) -> Iterator[Finding]:
    """The agent's findings, and one for each GPU that broke down, since here there is no order for it to fail."""
    for verdict in verdicts:
        yield from verdict.findings
        if verdict.result.outcome == LoadOutcome.FAILED:
            message = printable(f"The GPU {verdict.result.message}")
            yield Finding(Kind.OTHER, Severity.CRITICAL, Remedy.RESET_GPU, message, verdict.pci, code="load-test")


def status(verdicts: Sequence[LoadVerdict]) -> CheckStatus:
    if any(run.end in (RunEnd.COMPLETED, RunEnd.BROKE) for verdict in verdicts for run in verdict.runs):
        return CheckStatus(name=CheckName.LOAD_TEST)
    why = printable(verdicts[0].runs[0].message) if verdicts else "the driver lists no GPU"
    return CheckStatus(name=CheckName.LOAD_TEST, state=CheckState.UNKNOWN, message=why)


def doubt(verdicts: Sequence[LoadVerdict]) -> str | None:
    """Why the test is no pass, though it found no fault. None if every GPU has a verdict."""
    inconclusive = next((verdict for verdict in verdicts if verdict.result.outcome == LoadOutcome.INCONCLUSIVE), None)
    return f"the load test is inconclusive: {inconclusive.pci} {inconclusive.result.message}" if inconclusive else None


def as_json(verdict: LoadVerdict) -> dict[str, Any]:
    """The result as a GpuHealth has it, but for what needs a past, and with each run's measurements."""
    result = verdict.result.replace(passed_at=None, best_speeds=None)
    return result.wire() | {"runs": [_run_as_json(run) for run in verdict.runs]}


def _run_as_json(run: LoadRun) -> dict[str, Any]:
    fields = {
        "end": run.end,
        "message": run.message or None,
        "seconds": round(run.seconds, 1) or None,
        "speeds": run.speeds.wire() or None,
        "mismatches": [_known(asdict(mismatch)) for mismatch in run.mismatches],
        "sms": run.sms,
        "memoryTestedBytes": run.memory_tested,
        "memoryFreeBytes": run.memory_free,
        "powerWatts": run.power_watts,
        "powerLimitWatts": run.power_limit_watts,
        "temperature": run.temperature,
        "slowdownShare": run.slowdown_share,
    }
    return _known(fields)


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def as_lines(verdict: LoadVerdict) -> Iterator[str]:
    result = verdict.result
    yield f"Load test {result.outcome}: the GPU {result.message}"
    run = next((run for run in reversed(verdict.runs) if run.end is RunEnd.COMPLETED), None)
    details = [
        ("Speeds", load_speeds.describe(result.speeds)),
        ("Load", list(_load_of(run)) if run else []),
        ("Formats", result.formats),
        ("Skipped", result.skipped),
    ]
    yield from (f"  {name + ':':<9}{', '.join(parts)}" for name, parts in details if parts)


def _load_of(run: LoadRun) -> Iterator[str]:
    yield format_duration(run.seconds)
    if run.sms:
        yield f"{run.sms} SMs"
    if run.power_watts is not None:
        yield f"{run.power_watts:.0f}" + (f" of {run.power_limit_watts:.0f} W" if run.power_limit_watts else " W")
    if run.temperature is not None:
        yield f"up to {run.temperature} C"
    if run.memory_tested and run.memory_free:
        yield f"{run.memory_tested / 2**30:.1f} of {run.memory_free / 2**30:.1f} GiB of free memory"
