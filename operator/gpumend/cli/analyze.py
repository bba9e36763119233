"""gpumend analyze"""

import os
import sys
from typing import Annotated

import typer

from gpumend.cli import verdict
from gpumend.cli.verdict import Format


def analyze(
    file: Annotated[
        str, typer.Argument(help="A log, nvidia-smi's output, a recording or a job's output. - is standard input.")
    ] = "-",
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the verdict.")] = Format.TEXT,
    stuck_after: Annotated[str, typer.Option(help="For a recording: how long a GPU must look stuck.")] = "5m",
    one_job: Annotated[
        bool, typer.Option("--one-job", help="For a recording: all its GPUs run one job, so report one that lags.")
    ] = False,
    more_files: Annotated[list[str] | None, typer.Argument(help="More files about the same node or job.")] = None,
) -> None:
    """Find GPU faults in saved files, or the rank that a hung job waits for. Needs no cluster and no GPU.

    Exits 0 if no fault is above Info, 1 if one is, and 2 if the input cannot be read or shows too little.
    """
    paths = [file, *(more_files or ())]
    try:
        raise typer.Exit(_judge(paths, output, verdict.duration(stuck_after, "--stuck-after"), one_job=one_job))
    except MemoryError:
        problem = "there is too little memory"
    except ImportError as error:  # how a library fails that finds no room
        problem = f"a library cannot be loaded, perhaps for lack of memory ({error})"
    # Outside the handlers, since the exception holds on to what filled the memory.
    verdict.give_up(f"cannot analyze: {problem}")


def _judge(paths: list[str], output: Format, stuck_after: float, *, one_job: bool) -> int:
    """Prints the verdict, and returns the exit code."""
    from gpumend.detect.findings import printable
    from gpumend.offline.analysis import Analysis
    from gpumend.offline.review import Unreadable

    analysis = Analysis(stuck_after, one_job=one_job)
    names = {path: "standard input" if path == "-" else printable(path) for path in paths}
    if "-" in names and (sys.stdin is None or sys.stdin.isatty()):
        verdict.give_up("name a file, or pipe a log in: sudo dmesg | gpumend analyze")
    several = len(names) > 1
    for path, name in names.items():
        try:
            # A stream without a name is unpacked by its content. Browsers unpack a file and leave its ".gz".
            with sys.stdin.buffer if path == "-" else open(os.open(path, os.O_RDONLY), "rb") as stream:
                analysis.read(stream, name if several else None)
        except Unreadable as error:
            verdict.give_up(f"cannot analyze {name}: {error}")
        except OSError as error:
            verdict.give_up(f"cannot read {name}: {error.strerror or error}")
    try:
        review = analysis.finish()
    except Unreadable as error:
        verdict.give_up(f"cannot analyze {'these files' if several else names[paths[0]]}: {error}")
    verdict.report(review, output)
    return verdict.exit_code(review)
