"""Plays groups of incidents against real workloads. Everything that it shows is read back from the API server."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import EVENTS, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups import base
from gpumend.sandbox.groups.base import Group, Result, Row
from gpumend.sandbox.groups.gpus import GpuFaults
from gpumend.sandbox.groups.jobs import HungJobs
from gpumend.sandbox.groups.whole_node import WholeNode
from gpumend.sandbox.incidents import INCIDENTS, Incident
from gpumend.sandbox.tools import SandboxError

GROUPS: tuple[Callable[[], Group], ...] = (
    GpuFaults,
    WholeNode,
    HungJobs,
)
"""In the order of the summary. Each run makes its own, so a group may keep what it saw while it played."""
PLAY_SECONDS = 200
_NAME_WIDTH = 8


async def set_up(sandbox: Sandbox, groups: Sequence[Group]) -> None:
    """Starts the operator, with a policy in Enforce, and adds each group's nodes and workloads."""
    await sandbox.add_namespace(base.TEAM)
    await sandbox.api.create(POLICIES, manifests.policy("default", base.POLICY))
    await asyncio.gather(sandbox.start_operator(), *(group.set_up(sandbox) for group in groups))


async def populate(sandbox: Sandbox, incidents: Sequence[Incident] = INCIDENTS) -> None:
    """Sets up a node for each GPU incident, and a spare for evicted pods."""
    await set_up(sandbox, [GpuFaults(incidents)])


def _subject(about: Json) -> str:
    """The node or the workload that an Event is about."""
    name: str = about["name"]
    if about["kind"] == "Pod" and name.startswith("serve-"):
        return name.removeprefix("serve-").rsplit("-", 2)[0]
    return name.rpartition("-")[0] or name


def _narration(event: Json, seconds: float) -> Text:
    about, reason, message = event["involvedObject"], event["reason"], event["message"]
    if reason == "GpuRepairEviction":
        reason, message = "Evicted", about["name"]
    style = "green" if reason == Phase.SUCCEEDED else "yellow" if event["type"] == "Warning" else ""
    subject = f"{_subject(about):<{_NAME_WIDTH - 1}} "
    return Text.assemble((f"{seconds:5.1f}s ", "dim"), (subject, "bold"), (f"{reason:<15} ", style), message)


async def narrate(sandbox: Sandbox, console: Console, groups: Sequence[Group] = ()) -> None:
    """Prints a line for each of gpumend's Events, until it is cancelled."""
    began, told = time.monotonic(), set()
    async for batch in sandbox.api.changes(EVENTS, fields=f"source={keys.APP_NAME}"):
        for uid, event in batch.items():
            if not event or uid in told or event["involvedObject"]["kind"] in ("Node", "GpuJobIncident"):
                continue
            told.add(uid)
            if all(group.narrates(_subject(event["involvedObject"])) for group in groups):
                console.print(_narration(event, time.monotonic() - began), no_wrap=True, overflow="ellipsis")


async def _play(sandbox: Sandbox, console: Console, groups: Sequence[Group]) -> list[Result]:
    narration = asyncio.create_task(narrate(sandbox, console, groups))
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(PLAY_SECONDS):
                await asyncio.gather(*(group.play(sandbox) for group in groups))
        await asyncio.sleep(0.5)
    finally:
        narration.cancel()
    operator = sandbox.plane.processes["operator"]
    if not operator.running:
        raise SandboxError(f"the operator stopped:\n{operator.log_tail()}")
    return [result for group in groups for result in await group.results(sandbox)]


def _summarize(console: Console, results: Sequence[Result]) -> None:
    table = Table(*map(str.capitalize, Row._fields), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        column.no_wrap = column.header != "Steps"
    for result in results:
        table.add_row(*map(Text, result.row))
    console.print(table)
    for result in results:
        if result.note:
            console.print(Text(f"{result.row.node}: {result.note}"))
    for result in results:
        for problem in result.problems:
            console.print(Text(f"{result.row.node}: {problem}", "red"))


async def run_groups(console: Console, groups: Sequence[Group]) -> bool:
    """Plays these groups on a throwaway cluster. Returns whether every outcome was right."""
    console.print("Starting a Kubernetes control plane on loopback. GPUs and kubelets are simulated.")
    async with Sandbox() as sandbox:
        await set_up(sandbox, groups)
        console.print()
        for name, story in (each for group in groups for each in group.stories.items()):
            console.print(Text.assemble((f"{name:<{_NAME_WIDTH}} ", "bold"), story))
        console.print()
        results = await _play(sandbox, console, groups)
    _summarize(console, results)
    right = not any(result.problems for result in results)
    if right:
        console.print(f"All {len(results)} outcomes are right.", style="green", highlight=False)
    return right


async def run(console: Console, incidents: Sequence[Incident] | None = None) -> bool:
    """Plays every group, or only these GPU incidents. Returns whether every outcome was right."""
    groups = [group() for group in GROUPS] if incidents is None else [GpuFaults(incidents)]
    return await run_groups(console, groups)
