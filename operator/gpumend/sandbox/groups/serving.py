"""A server that answers nothing, and a node that turns every GPU pod away."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gpumend.api.incident import GpuJobIncident, IncidentPhase, read_incident
from gpumend.api.vocabulary import Code, Phase
from gpumend.kube.resources import INCIDENTS, PODS
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import (
    TEAM,
    Result,
    Row,
    Story,
    differences,
    poll,
    read_back,
    records_of,
    seconds_between,
    serve_on,
)
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.rejections import reject_pods

SERVER_NODE, REJECTING_NODE = "llm-1", "llm-2"
HUNG_SERVER = Story("hung-server", f"serve-{SERVER_NODE}", "A vLLM replica has requests waiting, and serves none")
REJECTS_PODS = Story("rejects-pods", REJECTING_NODE, "A node looks well, and its kubelet rejects every GPU pod")


async def _incidents(sandbox: Sandbox) -> list[GpuJobIncident]:
    found = map(read_incident, await sandbox.api.list(INCIDENTS.within(TEAM)))
    return [incident for incident in found if incident.spec.workload.name == HUNG_SERVER.subject]


async def _hang_server(sandbox: Sandbox) -> None:
    async def over() -> bool:
        return any(incident.status.phase.closed for incident in await _incidents(sandbox))

    sandbox.nodes[SERVER_NODE].machine.hang_server(0)
    await poll(over)


async def _reject_pods(sandbox: Sandbox) -> None:
    async def over() -> bool:
        return any(record.status.finished_at for record in await records_of(sandbox, REJECTING_NODE))

    await reject_pods(sandbox, REJECTING_NODE, TEAM)
    await poll(over)


async def _of_server(sandbox: Sandbox) -> Result:
    incidents = await _incidents(sandbox)
    if not incidents:
        return Result(Row(HUNG_SERVER.subject, "none", "none", "0", "", ""), ["there is no incident"])
    status = incidents[0].status
    evicted = sum(each.status.restart.pods or 0 for each in incidents if each.status.restart)
    compared = {
        "phase": (status.phase, IncidentPhase.RESTARTED),
        "proven": (status.proven, True),
        "pods evicted": (evicted, 1),
        "repairs": (len(await records_of(sandbox, SERVER_NODE)), 0),
    }
    seconds = seconds_between(status.stalled_since, status.finished_at)
    row = Row(HUNG_SERVER.subject, status.reason, "one restart", str(evicted), seconds, status.phase.lower())
    return Result(row, differences(compared), note=status.summary)


async def _of_node(sandbox: Sandbox) -> Result:
    found = await read_back(sandbox, REJECTING_NODE)
    if not found.records:
        return Result(Row(REJECTING_NODE, "none", "none", "0", "", ""), ["there is no repair"])
    status = found.records[0].status
    failed = await sandbox.api.list(PODS.within(TEAM), fields=f"spec.nodeName={REJECTING_NODE},status.phase=Failed")
    compared = {
        "faults": ([fault.code for fault in status.faults], [Code.REJECTS_PODS]),
        "phase": (status.phase, Phase.SUCCEEDED),
        "cordoned": ((status.cordoned_at is not None, found.node.cordoned), (True, False)),
        "pods evicted": (found.evicted, 0),
        "still rejecting": (sandbox.nodes[REJECTING_NODE].machine.rejects_pods, False),
    }
    seconds, now = (
        seconds_between(status.started_at, status.finished_at),
        "held" if found.node.cordoned else "in service",
    )
    row = Row(REJECTING_NODE, Code.REJECTS_PODS, "plugin restarted", str(found.evicted), seconds, now)
    return Result(row, differences(compared), note=f"it had rejected {len(failed)} pods")


_PLAYS = {HUNG_SERVER: (_hang_server, _of_server), REJECTS_PODS: (_reject_pods, _of_node)}


@dataclass(frozen=True)
class Serving:
    name: ClassVar[str] = "serving"
    title: ClassVar[str] = "Servers and nodes that only look well"
    stories: Sequence[Story] = tuple(_PLAYS)

    def only(self, names: Collection[str]) -> "Serving":
        return Serving([story for story in self.stories if story.name in names])

    async def set_up(self, sandbox: Sandbox) -> None:
        await asyncio.gather(*(sandbox.add_node(node, Machine()) for node in (SERVER_NODE, REJECTING_NODE)))
        await serve_on(sandbox, SERVER_NODE, may_move=False)

    async def play(self, sandbox: Sandbox) -> None:
        await asyncio.gather(*(_PLAYS[story][0](sandbox) for story in self.stories))

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        return [await _PLAYS[story][1](sandbox) for story in self.stories]
