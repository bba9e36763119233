"""What the demo prints. All of it fits 80 columns."""

import time
from collections.abc import Container, Sequence
from contextlib import aclosing

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import EVENTS
from gpumend.observe.text import plain, sentence
from gpumend.plan.job.events import RESTARTED
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import IncidentGroup, Result, Story

_NAME = 15
"""The width of the column of incidents' names."""
_OUTCOME = 37
_GOOD_NEWS = (Phase.SUCCEEDED, RESTARTED)


def _hang(console: Console, margin: Text, body: Text) -> None:
    """Prints the body beside the margin, and wraps it there."""
    lines = body.wrap(console, max(20, console.width - len(margin)))
    for number, line in enumerate(lines):
        line.rstrip()
        console.print((Text(" " * len(margin)) if number else margin) + line, soft_wrap=True)


def introduce(console: Console, story: Story) -> None:
    _hang(console, Text(f"{story.name:<{_NAME}}", "bold"), Text(story.text))


def _heading(group: IncidentGroup) -> Text:
    return Text.assemble((f"{group.name:<{_NAME}}", "bold cyan"), (group.title, "cyan"))


def list_names(console: Console, groups: Sequence[IncidentGroup]) -> None:
    console.print("`gpumend demo NAME` plays a group, or one of the incidents under it.", highlight=False)
    for group in groups:
        console.print()
        console.print(_heading(group))
        for story in group.stories:
            _hang(console, Text(f"  {story.name:<{_NAME + 1}}", "bold"), Text(story.text))


def _subject(about: Json) -> str:
    """The node or the job that an Event is about."""
    name: str = about["name"]
    if about["kind"] == "Pod" and name.startswith("serve-"):
        return name.removeprefix("serve-").rsplit("-", 2)[0]
    return name.rpartition("-")[0] if about["kind"] in ("Pod", "GpuRemediation") else name


def _tell(console: Console, event: Json, seconds: float) -> None:
    about, reason, message = event["involvedObject"], event["reason"], event["message"]
    if reason == "GpuRepairEviction":
        reason, message = "Evicted", f"pod {about['name']}"
    style = "green" if reason in _GOOD_NEWS else "yellow" if event["type"] == "Warning" else "cyan"
    margin = Text.assemble((f"{seconds:5.1f}s ", "dim"), (f"{_subject(about):<{_NAME - 8}} ", "bold"))
    _hang(console, margin, Text.assemble((f"{reason}: ", style), plain(message)))


async def narrate(sandbox: Sandbox, console: Console, subjects: Container[str] | None = None) -> None:
    """Prints gpumend's Events about these nodes and jobs, or about all, until it is cancelled."""
    began, told = time.monotonic(), set()
    async with aclosing(sandbox.api.changes(EVENTS, fields=f"source={keys.APP_NAME}")) as changes:
        async for batch in changes:
            for uid, event in batch.items():
                # An Event about a Node or an incident repeats one about a repair or a job.
                if not event or uid in told or event["involvedObject"]["kind"] in ("Node", "GpuJobIncident"):
                    continue
                told.add(uid)
                if subjects is None or _subject(event["involvedObject"]) in subjects:
                    _tell(console, event, time.monotonic() - began)


def _columns(console: Console, first: Text, outcome: Text, *figures: Text) -> None:
    grid = Table.grid()
    grid.add_column(width=_NAME)
    grid.add_column(width=_OUTCOME)
    grid.add_column(width=7, justify="right")
    grid.add_column(width=7, justify="right")
    grid.add_column()
    evicted, seconds, now = figures
    grid.add_row(first, outcome, evicted, seconds, Text("  ") + now)
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line)


def _show_result(console: Console, story: Story, result: Result) -> None:
    row, margin = result.row, Text(" " * _NAME)
    introduce(console, story)
    outcome = Text(f"{row.fault}: {row.steps}", "red" if result.problems else "green")
    _columns(console, Text(f"  {row.node}", "dim"), outcome, Text(row.evicted), Text(row.time), Text(row.now))
    if result.note:
        _hang(console, margin, Text(sentence(plain(result.note)), "dim"))
    for problem in result.problems:
        _hang(console, margin, Text(f"Wrong: {problem}", "bold red"))


def summarize(console: Console, played: Sequence[tuple[IncidentGroup, Sequence[Result]]]) -> bool:
    """Prints each incident with what came of it. Returns whether every outcome was right."""
    for group, results in played:
        console.print()
        titles = (Text(title, "dim") for title in ("Evicted", "Time", "Now"))
        _columns(console, Text(group.name, "bold cyan"), Text(group.title, "cyan"), *titles)
        for story, result in zip(group.stories, results, strict=True):
            _show_result(console, story, result)
    outcomes = [not result.problems for _, results in played for result in results]
    console.print()
    if not all(outcomes):
        console.print(Text(f"Wrong outcomes: {outcomes.count(False)} of {len(outcomes)}.", "bold red"))
    elif len(outcomes) == 1:
        console.print(Text("The outcome is right.", "green"))
    else:
        console.print(Text(f"All {len(outcomes)} outcomes are right.", "green"))
    return all(outcomes)
