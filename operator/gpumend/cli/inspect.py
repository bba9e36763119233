"""`gpumend inspect`: whether some processes of this machine work or hang, and at which line."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumend.cli import durations, verdict
from gpumend.cli.check import Gpm, find_libraries
from gpumend.cli.verdict import Format

if TYPE_CHECKING:
    from gpumend.api.ranks import RankGroup
    from gpumend.plan.job.verdict import Judgement

LONGEST_WATCH = 3600
_EXIT_CODES = {"Hung": 1, "Unknown": 2}
_HEADLINES = {
    "Working": "Working.",
    "Hung": "Hung, unless it waits for something outside it, such as storage or a server.",
    "Idle": "Idle: no rank works, and none waits for another.",
    "Unknown": "Unknown: a long native call and a polling loop look alike. A longer --watch may tell.",
}
_PROVEN = "Hung, and proven: nothing outside the job could end its wait."


def inspect(
    pids: Annotated[list[int], typer.Argument(metavar="PID...", min=1, help="Ranks, their launcher, or a server.")],
    watch: Annotated[str, typer.Option(help="How long to watch, from 1s to 1h. It stands for every timer.")] = "10s",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="They are a server, whose metrics are on this port.")
    ] = None,
    progress: Annotated[
        str | None, typer.Option(help="Its progress counter, unless it is vLLM, SGLang or llama.cpp.")
    ] = None,
    waiting: Annotated[str | None, typer.Option(help="With --progress: the gauge of its requests.")] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the verdict.")] = Format.TEXT,
    everything: Annotated[bool, typer.Option("--all", "-A", help="Show every frame.")] = False,
    stacks: Annotated[bool, typer.Option(help="Read Python stacks. That never pauses a process.")] = True,
    gpm: Gpm = True,
) -> None:
    """Say whether a job or a server on this machine works or hangs, and at which line. Needs no cluster and no GPU.

    Exits 0 for Working and Idle, 1 for Hung, and 2 if it cannot tell.
    """
    import asyncio

    from gpumend.agent.inspection import watch_processes
    from gpumend.detect.servers.declared import named_kinds
    from gpumend.node.nvml.prober import Prober
    from gpumend.node.procfs.counters import all_pids
    from gpumend.plan.job import groups
    from gpumend.plan.job.verdict import Rank, judge

    seconds = durations.seconds(watch, "--watch", at_least=1)
    if seconds > LONGEST_WATCH:
        raise typer.BadParameter("it must be at most 1h", param_hint="--watch")
    if port is None and (progress or waiting):
        raise typer.BadParameter("it needs --port", param_hint="--progress or --waiting")
    try:
        kinds = named_kinds(progress, waiting, ("--progress", "--waiting"))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if missing := sorted(set(pids) - all_pids(Path("/proc"))):
        verdict.give_up(f"there is no process {', '.join(map(str, missing))}")
    libraries, server = find_libraries(Path("/")), None
    prober = Prober(lambda: libraries, gpm=gpm)
    try:
        if port is None:
            watched = asyncio.run(watch_processes(set(pids), seconds, prober, stacks=stacks))
        else:
            from gpumend.cli.inspect_server import inspect_server

            watched, server = asyncio.run(inspect_server(set(pids), port, kinds, seconds, prober, stacks=stacks))
    except PermissionError as error:
        verdict.give_up(f"cannot read {error.filename}: run this as that process's user, or as root")
    except OSError as error:
        verdict.give_up(f"cannot read the processes: {error or '/proc did not answer in time'}")
    seen = watched.ranks()
    if not seen:
        verdict.give_up("the processes have ended")
    found = {rank.host_pid: rank.stacks for rank in seen}
    ranks = [Rank.of(rank.activity.replace(pid=rank.host_pid), watched.stuck_gpus) for rank in seen]
    judgement, doing = server.judge(ranks, watched) if server else (judge(ranks, worked=True, ends=True), None)
    by_stack = groups.rank_groups(judgement, lambda rank: found[rank.pid])
    of_ranks = groups.summary(by_stack, len(ranks)) if judgement.server or not server else None
    summary = "; ".join(filter(None, (doing, of_ranks)))
    if output is Format.JSON:
        typer.echo(
            json.dumps(
                _as_json(judgement, by_stack, summary) | ({"server": server.as_json()} if server else {}), indent=2
            )
        )
    else:
        headline = _headline(judgement, of_server=server is not None)
        _print(headline, judgement, by_stack, summary, everything=everything, unread=stacks and not any(found.values()))
    raise typer.Exit(_EXIT_CODES.get(judgement.verdict, 0))


def _as_json(judgement: "Judgement", by_stack: list["RankGroup"], summary: str) -> dict[str, Any]:
    from gpumend.plan.job.groups import grouped

    suspects = ({"pid": each.pid, "rank": each.rank, "state": each.state} for each in judgement.suspects)
    pids = ([rank.pid for rank in ranks] for ranks in grouped(judgement))
    return {
        "verdict": judgement.verdict,
        "proven": judgement.proven,
        "summary": summary,
        "suspects": [{name: value for name, value in each.items() if value is not None} for each in suspects],
        "stacks": [group.wire() | {"pids": members} for group, members in zip(by_stack, pids, strict=True)],
    }


def _headline(judgement: "Judgement", *, of_server: bool) -> str:
    if not of_server:
        return _PROVEN if judgement.proven else _HEADLINES[judgement.verdict]
    if judgement.verdict == "Hung":
        return "Hung, and proven." if judgement.proven else "Hung, unless somebody has paused it."
    return _HEADLINES["Unknown"] if judgement.server else f"{judgement.verdict}."


def _print(
    headline: str, judgement: "Judgement", by_stack: list["RankGroup"], summary: str, *, everything: bool, unread: bool
) -> None:
    from gpumend.cli.views import stacks
    from gpumend.cli.views.screen import BAD, FAINT, GOOD, WARN, Screen
    from gpumend.observe.text import sentence

    screen, style = Screen(), {"Hung": BAD, "Working": GOOD}.get(judgement.verdict, WARN)
    screen.say((headline, style))
    screen.say(sentence(summary))
    stacks.render(by_stack, screen, everything=everything)
    if unread:
        screen.heading("No Python stack could be read. If the program is Python, try as root.", FAINT)
    screen.show()
