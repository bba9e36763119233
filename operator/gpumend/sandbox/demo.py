"""Plays groups of incidents against real workloads. Everything that it shows is read back from the API server."""

import asyncio
import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from gpumend.api.base import Json
from gpumend.api.vocabulary import Mode
from gpumend.sandbox import narration
from gpumend.sandbox.cluster import STEADY, Sandbox, with_policy
from gpumend.sandbox.groups import base
from gpumend.sandbox.groups.base import IncidentGroup, Story
from gpumend.sandbox.groups.gpus import GpuFaults
from gpumend.sandbox.groups.jobs import HungJobs
from gpumend.sandbox.groups.one_gpu import OneGpu
from gpumend.sandbox.groups.planned import PlannedIncidents
from gpumend.sandbox.groups.racks import Racks
from gpumend.sandbox.groups.serving import Serving
from gpumend.sandbox.groups.whole_node import WholeNode
from gpumend.sandbox.narration import narrate as narrate
from gpumend.sandbox.tools import SandboxError

GROUPS: tuple[Callable[[], IncidentGroup], ...] = (
    GpuFaults,
    OneGpu,
    WholeNode,
    Racks,
    HungJobs,
    Serving,
    PlannedIncidents,
)
"""In the order of the summary. Each run makes its own, so a group may keep what it saw while it played."""
PLAY_SECONDS = 480
"""Far more than it needs, for a machine that is busy with other things."""
STARTING = "Starting a real Kubernetes control plane. GPUs and kubelets are simulated."


def choose(names: Sequence[str]) -> tuple[list[IncidentGroup], list[Story]]:
    """The groups that play these groups or incidents, or all; and the incidents to narrate.

    Those are the ones that were named, or else only the first: more at once cannot be followed.
    """
    groups = [group() for group in GROUPS]
    stories = [story for group in groups for story in group.stories]
    known = [each.name for each in groups] + [story.name for story in stories]
    for name in (name for name in names if name not in known):
        similar = [story.name for story in stories if story.subject == name] or difflib.get_close_matches(
            name, known, 1
        )
        guess = f" Did you mean {similar[0]}?" if similar else ""
        raise SandboxError(f"the demo has no incident or group {name!r}.{guess} To list them: gpumend demo --list")
    if names:
        groups = [group if group.name in names else group.only(names) for group in groups]
    groups = [group for group in groups if group.stories]
    return groups, [story for story in stories if story.name in names] or [groups[0].stories[0]]


def values(mode: Mode = Mode.ENFORCE) -> Json:
    """The chart's values, with a default policy in this mode."""
    return with_policy({**base.POLICY, "mode": mode})


async def set_up(sandbox: Sandbox, groups: Sequence[IncidentGroup]) -> None:
    """Starts the operator, and adds each group's nodes and workloads."""
    await sandbox.add_namespace(base.TEAM)
    await asyncio.gather(sandbox.start_operator(), *(group.set_up(sandbox) for group in groups))


def _announce(console: Console, groups: Sequence[IncidentGroup], followed: Sequence[Story]) -> None:
    console.print()
    if (count := sum(len(group.stories) for group in groups)) > len(followed):
        console.print(Text(f"{count} incidents play at once. To follow another: gpumend demo NAME", "dim"))
    for story in followed:
        narration.introduce(console, story)


async def _play(sandbox: Sandbox, console: Console, groups: Sequence[IncidentGroup], followed: Sequence[Story]) -> None:
    subjects = {subject for story in followed for subject in (story.subject, *story.other_subjects)}
    narrating = asyncio.create_task(narrate(sandbox, console, subjects))
    try:
        with suppress(TimeoutError), console.status("Playing"):
            async with asyncio.timeout(PLAY_SECONDS):
                await asyncio.gather(*(group.play(sandbox) for group in groups))
        await asyncio.sleep(0.5)  # An Event is written after the status that it tells of.
    finally:
        narrating.cancel()
    operator = sandbox.plane.processes["operator"]
    if not operator.running:
        raise SandboxError(f"the operator stopped:\n{operator.log_tail()}")


async def run_groups(console: Console, groups: Sequence[IncidentGroup], followed: Sequence[Story] = ()) -> bool:
    """Plays these groups on a throwaway cluster. Returns whether every outcome was right."""
    followed = followed or groups[0].stories[:1]
    console.print(STARTING)
    async with Sandbox(values(), intervals=STEADY, dra=any(isinstance(group, OneGpu) for group in groups)) as sandbox:
        await set_up(sandbox, groups)
        _announce(console, groups, followed)
        await _play(sandbox, console, groups, followed)
        played = [(group, await group.results(sandbox)) for group in groups]
    return narration.summarize(console, played)


async def run(console: Console) -> bool:
    """Plays every group. Returns whether every outcome was right."""
    return await run_groups(console, [group() for group in GROUPS])
