"""Plays the incidents against real Deployments. Everything that it shows is read back from the API server."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpumend.api import keys
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Kind, Phase
from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, EVENTS, HEALTHS, NODES, POLICIES, REMEDIATIONS
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox, until
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.incidents import INCIDENTS, Incident, Readback, steps_of, wrong
from gpumend.sandbox.tools import SandboxError

TEAM = "team"
SPARE = "spare"
PLAY_SECONDS = 100
POLICY = {"mode": "Enforce", "budget": {"maxRepairing": 4, "maxCordoned": "100%"}, **manifests.SHORT_TIMERS}
_GOOD = {Phase.SUCCEEDED.value}


async def populate(sandbox: Sandbox, incidents: Sequence[Incident] = INCIDENTS) -> None:
    """A node for each incident, filled by a Deployment with a disruption budget, and a spare for evicted pods."""
    api = sandbox.api

    async def add(incident: Incident) -> None:
        await sandbox.add_node(incident.node, incident.machine())
        name, replicas = f"serve-{incident.node}", 2 // incident.gpus_per_pod
        hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": [incident.node, SPARE]}
        required = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}
        }
        pod = manifests.pod_spec(incident.gpus_per_pod, affinity={"nodeAffinity": required})
        await api.create(DEPLOYMENTS.within(TEAM), manifests.deployment(name, replicas, pod))
        await api.create(DISRUPTION_BUDGETS.within(TEAM), manifests.disruption_budget(name, maxUnavailable=1))

        async def serving() -> bool:
            health = GpuHealth.model_validate(await api.get(HEALTHS, incident.node))
            return all(gpu.pods for gpu in health.status.gpus)

        await until(f"pods on {incident.node}", serving)

    await sandbox.add_namespace(TEAM)
    await api.create(POLICIES, manifests.policy("default", POLICY))
    await asyncio.gather(sandbox.start_operator(), *map(add, incidents))
    await sandbox.add_node(SPARE, Machine(2 * len(incidents)))


async def read_back(sandbox: Sandbox, node: str) -> Readback:
    api = sandbox.api
    records = [GpuRemediation.model_validate(r) for r in await api.list(REMEDIATIONS, fields=f"spec.nodeName={node}")]
    events = await api.list(EVENTS.within(TEAM), fields=f"source={keys.APP_NAME}")
    return Readback(
        NodeFacts.of(await api.request("GET", NODES.path(node))),
        GpuHealth.model_validate(await api.get(HEALTHS, node)),
        sorted((record for record in records if record.status.started_at), key=lambda r: str(r.status.started_at)),
        [event["reason"] for event in events if event["involvedObject"]["name"].startswith(f"serve-{node}-")],
    )


async def play(sandbox: Sandbox, incident: Incident) -> None:
    machine = sandbox.nodes[incident.node].machine
    for earlier in range(max(1, len(incident.repairs))):
        incident.strike(machine)
        while True:
            found = await read_back(sandbox, incident.node)
            ended = sum(record.status.finished_at is not None for record in found.records)
            if found.pod_events and (ended > earlier or not incident.repairs):
                break
            await asyncio.sleep(0.5)


async def narrate(sandbox: Sandbox, console: Console) -> None:
    began, told = time.monotonic(), set()
    async for batch in sandbox.api.changes(EVENTS, fields=f"source={keys.APP_NAME}"):
        for uid, event in batch.items():
            if not event or uid in told or event["involvedObject"]["kind"] == "Node":
                continue
            told.add(uid)
            about, reason, message = event["involvedObject"], event["reason"], event["message"]
            node = about["name"].rpartition("-")[0]
            if about["kind"] == "Pod":
                node = node.removeprefix("serve-").rpartition("-")[0]
                reason, message = ("Evicted", about["name"]) if reason == "GpuRepairEviction" else (reason, message)
            style = "green" if reason in _GOOD else "yellow" if event["type"] == "Warning" else ""
            line = Text.assemble(
                (f"{time.monotonic() - began:5.1f}s ", "dim"), (f"{node}  ", "bold"), (f"{reason:<14}", style), message
            )
            console.print(line, no_wrap=True, overflow="ellipsis")


def _row(found: Readback) -> list[str]:
    statuses = [record.status for record in found.records]
    if not statuses:
        kinds = ", ".join(fault.kind for fault in found.health.status.faults)
        return [kinds or "none", "owner told" if found.pod_events else "none", "0", "", "in service"]
    fault = statuses[0].faults[0] if statuses[0].faults else None
    title = "none" if fault is None else f"Xid {fault.xid}" if fault.xid else fault.kind
    start, end = fault.first_seen if fault else statuses[0].started_at, statuses[-1].finished_at
    seconds = f"{(end - start).total_seconds():.1f}s" if start and end else ""
    state = "in service" if not found.node.cordoned else statuses[-1].phase.lower()
    return [title, "\n".join(map(steps_of, found.records)), str(found.evicted), seconds, state]


def _named_processes(found: Readback) -> str:
    faults = (fault for record in found.records for fault in record.status.faults)
    return ", ".join(fault.process for fault in faults if fault.kind == Kind.GSP_TIMEOUT and fault.process)


async def run(console: Console, incidents: Sequence[Incident] = INCIDENTS) -> bool:
    """Whether every outcome was right."""
    console.print("Starting a Kubernetes control plane on loopback. GPUs and kubelets are simulated.")
    async with Sandbox() as sandbox:
        await populate(sandbox, incidents)
        console.print()
        for incident in incidents:
            console.print(Text.assemble((f"{incident.node}  ", "bold"), incident.story))
        console.print()
        narration = asyncio.create_task(narrate(sandbox, console))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PLAY_SECONDS):
                    await asyncio.gather(*(play(sandbox, incident) for incident in incidents))
            await asyncio.sleep(0.5)
        finally:
            narration.cancel()
        if not sandbox.plane.processes["operator"].running:
            raise SandboxError(f"the operator stopped:\n{sandbox.plane.processes['operator'].log_tail()}")
        results = [(incident, await read_back(sandbox, incident.node)) for incident in incidents]

    table = Table(
        "Node", "Fault", "Steps", "Evicted", "Time", "Now", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for column in table.columns:
        column.no_wrap = column.header != "Steps"
    for incident, found in results:
        table.add_row(incident.node, *map(Text, _row(found)))
    console.print(table)
    for incident, found in results:
        if found.node.cordoned and _named_processes(found):
            console.print(Text(f"{incident.node}: each first Xid 119 named {_named_processes(found)}"))
    problems = [f"{incident.node}: {problem}" for incident, found in results for problem in wrong(incident, found)]
    for problem in problems:
        console.print(Text(problem, "red"))
    if not problems:
        console.print(f"All {len(results)} outcomes are right.", style="green", highlight=False)
    return not problems
