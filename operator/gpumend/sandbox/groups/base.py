"""What a group of incidents is, and the workload and the read-back that the groups share."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

from gpumend.api import keys
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, EVENTS, HEALTHS, NODES, REMEDIATIONS
from gpumend.sandbox import manifests, notices
from gpumend.sandbox.cluster import Sandbox, until
from gpumend.sandbox.incidents import Readback

TEAM = "team"
SPARE = "spare"
POLICY = {
    "mode": "Enforce",
    "budget": {"maxRepairing": 4, "maxCordoned": "100%"},
    "nodeSignals": [notices.SIGNAL],
    **manifests.SHORT_TIMERS,
}


@dataclass(frozen=True)
class Story:
    """An incident, as the demo introduces it."""

    name: str
    """What `gpumend demo NAME` plays it by."""
    subject: str
    """Its node or its job."""
    text: str
    other_subjects: tuple[str, ...] = ()
    """Other nodes whose Events belong to it."""


class Row(NamedTuple):
    """One line of the summary."""

    node: str
    fault: str
    steps: str
    evicted: str
    time: str
    now: str


@dataclass(frozen=True)
class Result:
    """What came of one incident, by what the API server holds."""

    row: Row
    problems: Sequence[str]
    """Empty if the outcome is right."""
    note: str = ""
    """A sentence to print under the row."""


class IncidentGroup(Protocol):
    """Incidents that belong together. All groups are set up at once, and then played at once."""

    name: ClassVar[str]
    title: ClassVar[str]

    @property
    def stories(self) -> Sequence[Story]: ...

    def only(self, names: Collection[str]) -> "IncidentGroup":
        """A group that plays those of its stories that have one of these names."""

    async def set_up(self, sandbox: Sandbox) -> None:
        """Adds nodes and workloads. The namespace TEAM and the policy POLICY are there."""

    async def play(self, sandbox: Sandbox) -> None:
        """Causes the incidents, and returns when they are over. It is cancelled if that takes too long."""

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        """One for each story, in their order, also if `play` was cancelled."""


async def serve_on(sandbox: Sandbox, node: str, gpus_per_pod: int = 1, *, may_move: bool = True) -> None:
    """Fills a node of two GPUs with a Deployment that has a disruption budget. Its pods may move to SPARE."""
    api, name = sandbox.api, f"serve-{node}"
    hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node, SPARE] if may_move else [node]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    pod = manifests.pod_spec(gpus_per_pod, affinity=affinity)
    await api.create(DEPLOYMENTS.within(TEAM), manifests.deployment(name, 2 // gpus_per_pod, pod))
    await api.create(DISRUPTION_BUDGETS.within(TEAM), manifests.disruption_budget(name, maxUnavailable=1))
    await until_in_use(sandbox, [node])


async def until_in_use(sandbox: Sandbox, nodes: Sequence[str]) -> None:
    """Waits until the agents see a pod on every GPU of these nodes."""

    async def in_use(node: str) -> bool:
        health = GpuHealth.model_validate(await sandbox.api.get(HEALTHS, node))
        return all(gpu.pods for gpu in health.status.gpus)

    for node in nodes:
        await until(f"pods on {node}", partial(in_use, node))


async def records_of(sandbox: Sandbox, node: str) -> list[GpuRemediation]:
    """A node's repairs that have begun, oldest first."""
    records = map(GpuRemediation.model_validate, await sandbox.api.list(REMEDIATIONS, fields=f"spec.nodeName={node}"))
    return sorted((record for record in records if record.status.started_at), key=lambda r: str(r.status.started_at))


async def read_back(sandbox: Sandbox, node: str) -> Readback:
    """What the API server holds for a node."""
    api = sandbox.api
    records = await records_of(sandbox, node)
    events = await api.list(EVENTS.within(TEAM), fields=f"source={keys.APP_NAME}")
    return Readback(
        NodeFacts.of(await api.request("GET", NODES.path(node))),
        GpuHealth.model_validate(await api.get(HEALTHS, node)),
        records,
        [event["reason"] for event in events if event["involvedObject"]["name"].startswith(f"serve-{node}-")],
    )


async def poll(done: Callable[[], Awaitable[bool]]) -> None:
    """Returns once `done` does. The demo's own deadline ends a wait in vain."""
    while not await done():
        await asyncio.sleep(0.5)


def differences(compared: Mapping[str, tuple[object, object]]) -> list[str]:
    """A sentence for each value that is not what it should be. Each pair has what was found, and what is right."""
    return [f"{what} is {got!r}, not {wanted!r}" for what, (got, wanted) in compared.items() if got != wanted]


def seconds_between(start: datetime | None, end: datetime | None) -> str:
    return f"{(end - start).total_seconds():.1f}s" if start and end else ""
