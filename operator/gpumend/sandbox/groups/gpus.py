"""Faults of one GPU on one node."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Kind
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import SPARE, Result, Row, Story, poll, read_back, seconds_between, serve_on
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.incidents import INCIDENTS, Incident, Readback, steps_of, wrong


async def _is_over(sandbox: Sandbox, incident: Incident, earlier: int) -> bool:
    found = await read_back(sandbox, incident.node)
    ended = sum(record.status.finished_at is not None for record in found.records)
    return bool(found.pod_events) and (ended > earlier or not incident.repairs)


async def play(sandbox: Sandbox, incident: Incident) -> None:
    """Breaks the GPU once for each repair that must follow, and waits for each."""
    for earlier in range(max(1, len(incident.repairs))):
        incident.inject(sandbox.nodes[incident.node].machine)
        await poll(partial(_is_over, sandbox, incident, earlier))


def _row(found: Readback) -> Row:
    node, statuses = found.node.name, [record.status for record in found.records]
    if not statuses:
        kinds = ", ".join(fault.kind for fault in found.health.status.faults)
        return Row(node, kinds or "none", "owner told" if found.pod_events else "none", "0", "", "in service")
    fault = worst_fault(statuses[0].faults)
    title = "none" if fault is None else f"Xid {fault.xid}" if fault.xid else fault.kind
    seconds = seconds_between(fault.first_seen if fault else statuses[0].started_at, statuses[-1].finished_at)
    state = statuses[-1].phase.lower() if found.node.cordoned else "in service"
    return Row(node, title, "\n".join(map(steps_of, found.records)), str(found.evicted), seconds, state)


def _note(found: Readback) -> str:
    """For a node that is still held: the processes that its Xids named."""
    faults = (fault for record in found.records for fault in record.status.faults)
    named = sorted({fault.process for fault in faults if fault.kind == Kind.GSP_TIMEOUT and fault.process})
    return f"each first Xid 119 named {' or '.join(named)}" if named and found.node.cordoned else ""


@dataclass(frozen=True)
class GpuFaults:
    name: ClassVar[str] = "gpu"
    title: ClassVar[str] = "Faults of one GPU"
    incidents: Sequence[Incident] = INCIDENTS

    @property
    def stories(self) -> Sequence[Story]:
        return [Story(incident.name or incident.node, incident.node, incident.story) for incident in self.incidents]

    def only(self, names: Collection[str]) -> "GpuFaults":
        return GpuFaults([incident for incident in self.incidents if incident.name in names])

    async def set_up(self, sandbox: Sandbox) -> None:
        async def add(incident: Incident) -> None:
            await sandbox.add_node(incident.node, incident.machine())
            await serve_on(sandbox, incident.node, incident.gpus_per_pod)

        await asyncio.gather(*map(add, self.incidents))
        await sandbox.add_node(SPARE, Machine(2 * len(self.incidents)))

    async def play(self, sandbox: Sandbox) -> None:
        await asyncio.gather(*(play(sandbox, incident) for incident in self.incidents))

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        read = [(incident, await read_back(sandbox, incident.node)) for incident in self.incidents]
        return [Result(_row(found), wrong(incident, found), _note(found)) for incident, found in read]
