"""gpumend analyze"""

import sys
from typing import Annotated

import typer

from gpumend.cli import verdict
from gpumend.cli.verdict import Format


def analyze(
    file: Annotated[str, typer.Argument(help="A kernel log or a recording. - is standard input.")] = "-",
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the verdict.")] = Format.TEXT,
    stuck_after: Annotated[str, typer.Option(help="For a recording: how long a GPU must look stuck.")] = "5m",
    one_job: Annotated[
        bool, typer.Option("--one-job", help="For a recording: all its GPUs run one job, so report one that lags.")
    ] = False,
) -> None:
    """Find GPU faults in a saved kernel log or a telemetry recording. Needs no cluster and no GPU.

    Exits 0 if no fault is above Info, 1 if one is, and 2 if the input cannot be read.
    """
    from gpumend.detect.findings import printable
    from gpumend.offline import analysis
    from gpumend.offline.review import Unreadable

    window = verdict.duration(stuck_after, "--stuck-after")
    name = "standard input" if file == "-" else printable(file)
    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        verdict.give_up("name a file, or pipe a log in: sudo dmesg | gpumend analyze")
    try:
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            review = analysis.review(stream, window, one_job=one_job)
    except Unreadable as error:
        verdict.give_up(f"cannot analyze {name}: {error}")
    except OSError as error:
        verdict.give_up(f"cannot read {name}: {error.strerror or error}")
    verdict.report(review, output)
    raise typer.Exit(verdict.exit_code(review))
