"""gpumend check"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.cli import verdict
from gpumend.cli.verdict import Format

if TYPE_CHECKING:
    from gpumend.detect.readings import GpuReading, Probe
    from gpumend.node.host import CanaryResult
    from gpumend.node.nvml.prober import DriverLibraries
    from gpumend.offline.review import Review

HostRoot = Annotated[
    Path,
    typer.Option(help="Where the machine's root is mounted, if this is a container.", exists=True, file_okay=False),
]
Gpm = Annotated[bool, typer.Option(help="Read the GPM counters of Hopper and newer cards.")]


def check(
    canary: Annotated[
        bool, typer.Option("--canary", help="Also run a one-second exact test on each idle GPU.")
    ] = False,
    watch: Annotated[str | None, typer.Option(help="Watch this long, such as 30s, for a GPU that is stuck.")] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the verdict.")] = Format.TEXT,
    gpm: Gpm = True,
    host_root: HostRoot = Path("/"),
) -> None:
    """Ask the driver how this machine's GPUs are now. Changes nothing, and needs no cluster.

    Exits 0 if no fault is above Info, 1 if one is, and 2 if it cannot tell.
    """
    import asyncio

    from gpumend.detect.findings import Finding
    from gpumend.node.host import CanaryVerdict

    window = verdict.duration(watch, "--watch") if watch else None
    libraries = find_libraries(host_root)
    probe, review = asyncio.run(_look(libraries, host_root, window, gpm=gpm))
    if not probe.gpus and not review.faults:
        verdict.give_up(f"cannot check the GPUs: {probe.message or 'the driver lists none'}")
    review.notes += [probe.message] if probe.gpus and probe.message else []

    tests = {gpu.pci: asyncio.run(_test(gpu, libraries)) for gpu in probe.gpus} if canary else {}
    for pci, test in tests.items():
        if test.verdict is CanaryVerdict.FAILED:
            review.add(Finding(Kind.OTHER, Severity.CRITICAL, Remedy.RESET_GPU, test.message, pci, code="canary"))
    if output is Format.TEXT:
        _print_gpus(probe, tests)
    verdict.report(
        review, output, driver=probe.driver_version, gpus=[_as_json(g, tests.get(g.pci)) for g in probe.gpus]
    )
    unsure = any(test.verdict is CanaryVerdict.INCONCLUSIVE and not test.harmless for test in tests.values())
    unsure |= any(gpu.unreadable for gpu in probe.gpus)
    raise typer.Exit(verdict.exit_code(review) or 2 * unsure)


def find_libraries(host_root: Path) -> "DriverLibraries":
    from gpumend.node.driver import find_driver
    from gpumend.node.nvml.prober import DriverLibraries

    driver = find_driver(host_root)
    return driver.libraries if driver else DriverLibraries()


async def _look(
    libraries: "DriverLibraries", host_root: Path, window: float | None, *, gpm: bool
) -> tuple["Probe", "Review"]:
    import asyncio
    from dataclasses import replace

    from gpumend.detect.gpu.probes import CRASHES_IN_A_ROW, ProbeDetector
    from gpumend.detect.readings import ProbeState
    from gpumend.node.nvml.prober import Prober
    from gpumend.node.procfs.blocked import blocked_in_driver
    from gpumend.offline.review import Review

    prober = Prober(lambda: libraries, gpm=gpm)
    detector = ProbeDetector(window) if window else ProbeDetector()
    pause = min(1.0, max(0.2, (window or 0) / 10))
    until, crashes = None, 0
    try:
        while True:
            probe = await prober.probe()
            findings = detector.feed(replace(probe, blocked=blocked_in_driver(host_root / "proc", ())))
            # A few samples more than the window, since the counters need two to give their first reading.
            until = until or time.monotonic() + (window + 3 * pause if window else 0)
            crashes += probe.state is ProbeState.CRASHED
            again = probe.state is ProbeState.CRASHED and crashes < CRASHES_IN_A_ROW
            if not again and (probe.state is not ProbeState.ANSWERED or time.monotonic() >= until):
                break
            await asyncio.sleep(pause)
    finally:
        await prober.close()
    review = Review()
    for finding in findings:
        review.add(finding)
    return probe, review


async def _test(gpu: "GpuReading", libraries: "DriverLibraries") -> "CanaryResult":
    from gpumend.node.cuda.canary import run_canary
    from gpumend.node.host import CanaryResult, CanaryVerdict

    if gpu.sample and gpu.sample.processes:
        # Its context would take memory that a running job may be counting on.
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, "The GPU was not tested: it is in use", harmless=True)
    if gpu.lost or gpu.unreadable:
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, "The GPU was not tested: it cannot be reached")
    return await run_canary(gpu.pci, libraries)


def _as_json(gpu: "GpuReading", test: "CanaryResult | None") -> dict[str, Any]:
    fields: dict[str, Any] = {"pci": gpu.pci, "uuid": gpu.uuid, "model": gpu.model, "nvlinks": gpu.nvlinks}
    if gpu.sample:
        fields |= {"utilization": gpu.sample.gpu_util, "processes": gpu.sample.processes}
    if test:
        fields["canary"] = {"verdict": test.verdict, "message": test.message}
    return {name: value for name, value in fields.items() if value is not None}


def _print_gpus(probe: "Probe", tests: dict[str, "CanaryResult"]) -> None:
    if probe.driver_version:
        typer.echo(f"Driver {probe.driver_version}")
    for gpu in probe.gpus:
        facts = [gpu.model or "unknown model", *(["MIG"] if gpu.mig_enabled else [])]
        if sample := gpu.sample:
            watts = sample.power_mw and sample.power_mw / 1000
            figures = (("{:.0f}% busy", sample.gpu_util), ("{:.0f} W", watts), ("{:.0f} C", sample.temperature_c))
            counts = (("processes: {}", sample.processes), ("NVLinks up: {}", gpu.nvlinks))
            facts += [words.format(value) for words, value in (*figures, *counts) if value is not None]
        typer.echo(f"{gpu.pci}  {', '.join(facts)}")
        if test := tests.get(gpu.pci):
            typer.echo(f"{'':<{len(gpu.pci)}}  Canary {test.verdict}: {test.message}")
    if probe.gpus:
        typer.echo()
