"""`gpumend check`: the agent's checks, run once on this machine."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumend.api.vocabulary import CheckName, CheckState, Kind, Remedy, Severity, format_duration
from gpumend.cli import durations, verdict
from gpumend.cli.verdict import Format

if TYPE_CHECKING:
    from gpumend.cli.check_run import CheckResults
    from gpumend.detect.gpu.load_verdict import LoadVerdict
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
    watch: Annotated[
        str | None, typer.Option(help="Watch this long, such as 30s, for a GPU that is stuck or slowed down.")
    ] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the verdict.")] = Format.TEXT,
    gpm: Gpm = True,
    host_root: HostRoot = Path("/"),
    only: Annotated[list[CheckName] | None, typer.Option(help="Run only this check; repeat it.")] = None,
    expect_rdma_ports: Annotated[
        int | None, typer.Option(min=0, help="Fewer active RDMA ports than this are a fault.")
    ] = None,
    ignore_rdma: Annotated[
        list[str] | None, typer.Option(help="An RDMA device that jobs do not use, by name or PCI address; repeat it.")
    ] = None,
    load: Annotated[
        str | None,
        typer.Option(help="Also run the load test for this long, from 5s to 1h. No GPU may be in use."),
    ] = None,
) -> None:
    """Run every check that can run on this machine, and say which cannot. Changes nothing, and needs no cluster.

    Exits 0 if no fault is above Info, 1 if one is, and 2 if it cannot tell.
    """
    import asyncio

    from gpumend.cli.check_run import LocalHost, run_checks
    from gpumend.detect.findings import Finding
    from gpumend.node.host import CanaryVerdict
    from gpumend.node.nvml.prober import Prober
    from gpumend.offline.review import Review

    names = only or list(CheckName)
    if expect_rdma_ports is not None and CheckName.RDMA not in names:
        raise typer.BadParameter("it needs the rdma check", param_hint="--expect-rdma-ports")
    if canary and CheckName.NVML not in names:
        raise typer.BadParameter("it needs the nvml check", param_hint="--canary")
    if only and CheckName.LOAD_TEST in only and load is None:
        raise typer.BadParameter("the load test needs its duration, such as --load 60s", param_hint="--only")
    load_seconds = None if load is None else _load_seconds(load)
    if load_seconds:
        names = [*names, CheckName.NVML]  # It lists the GPUs.
    window = verdict.duration(watch, "--watch") if watch else None
    libraries = find_libraries(host_root)
    host = LocalHost(host_root, prober=Prober(lambda: libraries, gpm=gpm), ignored_rdma=ignore_rdma or ())
    found = asyncio.run(run_checks(host, names, window, expect_rdma_ports))
    gpus = found.probe.gpus if found.probe else ()

    review = Review()
    for finding in found.findings:
        review.add(finding)
    review.notes += [found.probe.message] if found.probe and gpus and found.probe.message else []
    tests = {gpu.pci: asyncio.run(_test(gpu, libraries)) for gpu in gpus} if canary else {}
    for pci, test in tests.items():
        if test.verdict is CanaryVerdict.FAILED:
            review.add(Finding(Kind.OTHER, Severity.CRITICAL, Remedy.RESET_GPU, test.message, pci, code="canary"))

    doubt = _doubt(found, asked_for=only or ()) or _unready(found, ports_counted=expect_rdma_ports is not None)
    loads: dict[str, LoadVerdict] = {}
    if load_seconds:
        from gpumend.cli import load_test

        loads = load_test.run(gpus, load_seconds, host_root, libraries)
        verdicts = list(loads.values())
        for finding in load_test.findings(verdicts):
            review.add(finding)
        found.checks.append(load_test.status(verdicts))
        doubt = doubt or load_test.doubt(verdicts)

    _report(found, review, tests, loads, output, conclusive=doubt is None)
    if doubt and not verdict.exit_code(review):
        verdict.give_up(doubt)
    inconclusive = any(test.verdict is CanaryVerdict.INCONCLUSIVE and not test.harmless for test in tests.values())
    raise typer.Exit(verdict.exit_code(review) or 2 * inconclusive)


def _load_seconds(text: str) -> float:
    from gpumend.api.load import LONGEST_SECONDS, SHORTEST_SECONDS

    seconds = durations.seconds(text, "--load")
    if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
        bounds = f"{format_duration(SHORTEST_SECONDS)} to {format_duration(LONGEST_SECONDS)}"
        raise typer.BadParameter(f"it must be from {bounds}", param_hint="--load")
    return seconds


def _doubt(found: "CheckResults", asked_for: Collection[str]) -> str | None:
    """Why a clean verdict could not be trusted. None if it could."""
    if found.probe and (found.probe.message or not found.probe.gpus):
        return f"cannot check the GPUs: {found.probe.message or 'the driver lists none'}"
    for status in found.checks:
        # Only root may read the kernel log, and the other checks are worth running without it.
        optional = status.name == CheckName.KERNEL_LOG and status.name not in asked_for
        if status.state is CheckState.UNKNOWN and not optional:
            return f"the {status.name} check cannot run: {status.message}"
    return None


def _unready(found: "CheckResults", *, ports_counted: bool) -> str | None:
    """What keeps jobs from running, and may as well be a machine that is still starting or was built so."""
    from gpumend.detect.gpu.probes import waits_for_fabric
    from gpumend.detect.rdma.readings import PortState

    gpus = found.probe.gpus if found.probe and any(each.name == CheckName.NVML for each in found.checks) else ()
    # MIG instances need no fabric.
    if waiting := sum(waits_for_fabric(gpu) and not gpu.mig_enabled for gpu in gpus):
        return f"cannot tell yet: {waiting} GPU(s) have not joined the NVSwitch fabric, which CUDA waits for"
    down = any(port.state in (PortState.DOWN, PortState.INITIALIZING) for port in found.inventory.ports)
    if down and found.inventory.active_ports == 0 and not ports_counted:
        return "no RDMA port is active: give --expect-rdma-ports, with 0 if this machine uses none"
    return None


def _report(
    found: "CheckResults",
    review: "Review",
    tests: dict[str, "CanaryResult"],
    loads: dict[str, "LoadVerdict"],
    output: Format,
    *,
    conclusive: bool,
) -> None:
    if output is Format.JSON:
        gpus = found.probe.gpus if found.probe else ()
        verdict.report(
            review,
            output,
            driver=found.probe.driver_version if found.probe else None,
            gpus=[_as_json(gpu, tests.get(gpu.pci), loads.get(gpu.pci)) for gpu in gpus],
            rdmaPorts=[port.wire() for port in found.inventory.ports],
            rdmaPortCount=found.inventory.active_ports,
            rdmaLeftOut=found.inventory.rdma_left_out,
            checks=[status.wire() for status in found.checks],
        )
        return
    if found.probe:
        _print_gpus(found.probe, tests, loads)
    _print_ports(found)
    for status in found.checks:
        state = {CheckState.OK: "ran", CheckState.UNKNOWN: "could not run"}.get(status.state, "does not apply")
        typer.echo(f"{status.name:<15} {state}" + (f": {status.message}" if status.message else ""))
    if review.faults or (conclusive and found.probe):
        typer.echo()
        verdict.report(review, output)
    elif conclusive:
        typer.secho("\nNo fault found.", fg="green", bold=True)


def _print_ports(found: "CheckResults") -> None:
    for port in found.inventory.ports:
        facts = (port.state, port.link_layer, port.rate_gbps and f"{port.rate_gbps:g} Gb/s", port.pci)
        typer.echo(f"{port.device:<15} {', '.join(str(fact) for fact in facts if fact)}")
    for name, reason in found.inventory.rdma_left_out.items():
        typer.echo(f"{name:<15} left out: {reason}")
    if found.inventory.ports or found.inventory.rdma_left_out:
        typer.echo()


def find_libraries(host_root: Path) -> "DriverLibraries":
    from gpumend.node.driver import find_driver
    from gpumend.node.nvml.prober import DriverLibraries

    driver = find_driver(host_root)
    return driver.libraries if driver else DriverLibraries()


async def _test(gpu: "GpuReading", libraries: "DriverLibraries") -> "CanaryResult":
    from gpumend.node.cuda.canary import run_canary
    from gpumend.node.host import CanaryResult, CanaryVerdict

    if gpu.sample and gpu.sample.processes:
        # Its context would take memory that a running job may be counting on.
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, "The GPU was not tested: it is in use", harmless=True)
    if gpu.lost or gpu.unreadable:
        return CanaryResult(CanaryVerdict.INCONCLUSIVE, "The GPU was not tested: it cannot be reached")
    return await run_canary(gpu.pci, libraries)


def _as_json(gpu: "GpuReading", test: "CanaryResult | None", load: "LoadVerdict | None") -> dict[str, Any]:
    fields: dict[str, Any] = {"pci": gpu.pci, "uuid": gpu.uuid, "model": gpu.model, "nvlinks": gpu.nvlinks}
    if gpu.sample:
        fields |= {"utilization": gpu.sample.gpu_util, "processes": gpu.sample.processes}
    if test:
        fields["canary"] = {"verdict": test.verdict, "message": test.message}
    if load:
        from gpumend.cli import load_test

        fields["loadTest"] = load_test.as_json(load)
    return {name: value for name, value in fields.items() if value is not None}


def _print_gpus(probe: "Probe", tests: dict[str, "CanaryResult"], loads: dict[str, "LoadVerdict"]) -> None:
    if probe.driver_version:
        typer.echo(f"Driver {probe.driver_version}")
    for gpu in probe.gpus:
        facts = [gpu.model or "unknown model", *(["MIG"] if gpu.mig_enabled else [])]
        if sample := gpu.sample:
            watts = sample.power_mw and sample.power_mw / 1000
            figures = (("{:.0f}% busy", sample.gpu_util), ("{:.0f} W", watts), ("{:.0f} C", sample.temperature_c))
            counts = (("processes: {}", sample.processes), ("NVLinks up: {}", gpu.nvlinks))
            facts += [template.format(value) for template, value in (*figures, *counts) if value is not None]
        typer.echo(f"{gpu.pci}  {', '.join(facts)}")
        if test := tests.get(gpu.pci):
            typer.echo(f"{'':<{len(gpu.pci)}}  Canary {test.verdict}: {test.message}")
        if load := loads.get(gpu.pci):
            from gpumend.cli import load_test

            for line in load_test.as_lines(load):
                typer.echo(f"{'':<{len(gpu.pci)}}  {line}")
    if probe.gpus:
        typer.echo()
