"""gpumend record"""

import contextlib
import math
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumend.cli import verdict
from gpumend.cli.check import Gpm, HostRoot, find_libraries

if TYPE_CHECKING:
    from gpumend.detect.readings import Probe
    from gpumend.node.nvml.prober import Prober

_SHORTEST_INTERVAL = 0.2  # NVML's own figures change no faster


def record(
    file: Annotated[str, typer.Argument(help="A new file to write. - is standard output.")] = "-",
    duration: Annotated[
        str | None, typer.Option(help="Stop after this long, such as 10m. Ctrl-C stops it too.")
    ] = None,
    interval: Annotated[str, typer.Option(help="Time between samples.")] = "1s",
    gpm: Gpm = True,
    host_root: HostRoot = Path("/"),
) -> None:
    """Record this machine's GPU telemetry for `gpumend analyze`. Changes nothing, and needs no cluster."""
    import asyncio

    from gpumend.node.nvml.prober import Prober

    length = verdict.duration(duration, "--duration") if duration else math.inf
    pause = verdict.duration(interval, "--interval")
    if not _SHORTEST_INTERVAL <= pause <= length:
        raise typer.BadParameter("it must be at least 200ms, and no longer than --duration", param_hint="--interval")
    libraries = find_libraries(host_root)
    try:
        asyncio.run(_write(Prober(lambda: libraries, gpm=gpm, recording=True), file, pause, length))
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except OSError as error:
        verdict.give_up(f"cannot write {file}: {error.strerror or error}")


async def _write(prober: "Prober", file: str, pause: float, length: float) -> None:
    try:
        # Also the first of the two snapshots that GPM needs.
        first = await prober.probe()
        if not first.gpus:
            verdict.give_up(f"cannot record: {first.message or 'the driver lists no GPU'}")
        with contextlib.nullcontext(sys.stdout) if file == "-" else open(file, "x") as out:
            async for line in _lines(prober, first, pause, length):
                print(line, file=out, flush=True)
    finally:
        await prober.close()


async def _lines(prober: "Prober", first: "Probe", pause: float, length: float) -> AsyncIterator[str]:
    import asyncio

    from gpumend.detect.gpu.telemetry import format_line, lines_of

    start, known = first.t, {gpu.pci for gpu in first.gpus}
    told: set[str] = set()
    # Ticks that a slow driver made us miss are skipped, not made up for.
    while (due := pause * (1 + (time.monotonic() - start) // pause)) <= length + 1e-6:
        await asyncio.sleep(start + due - time.monotonic())
        probe = await prober.probe()
        known |= {gpu.pci for gpu in probe.gpus}
        troubles = {probe.message} if probe.message else set()
        for line in lines_of(probe, start, known):
            if line.state and not line.has_sample:
                troubles.add(f"{line.state.pci}: {line.state.lost or line.state.unreadable or 'it needs a reset'}")
            yield format_line(line)
        for trouble in sorted(troubles - told):
            typer.echo(f"gpumend: no sample from t={due:g}: {trouble}", err=True)
        told = troubles
