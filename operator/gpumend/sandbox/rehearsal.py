"""A fleet to rehearse on: a training Job on several nodes, an inference service, and idle nodes for both."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from gpumend.api.base import Json
from gpumend.api.vocabulary import Mode
from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, JOBS, Collection
from gpumend.sandbox import manifests, network_test, notices
from gpumend.sandbox.cluster import Sandbox, with_policy
from gpumend.sandbox.dra import claim_gpus
from gpumend.sandbox.groups.base import TEAM, until_in_use
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.jobs import training_job

JOB, SERVICE = "train", "serve"
TRAINING, SERVING = {"pool": "training"}, {"pool": "serving"}

POLICY: Json = {
    "timers": {**manifests.SHORT_TIMERS["timers"], "jobRestart": "2s", "sharedWithin": "10s", "clearFor": "2s"},
    "drain": {**manifests.SHORT_TIMERS["drain"], "degradedFinishWithin": "20s"},
    "nodeSignals": [notices.SIGNAL],
    "loadTest": {"duration": "5s"},
    "networkTest": {"job": network_test.JOB},
}
"""Seconds stand for minutes. Budgets and limits are the defaults."""


@dataclass(frozen=True)
class NodeLayout:
    """The nodes' names, by what runs on them at first."""

    training: Sequence[str]
    serving: Sequence[str]
    idle_training: Sequence[str]
    idle_serving: Sequence[str]

    @classmethod
    def of(cls, nodes: int) -> "NodeLayout":
        """A quarter of the nodes are idle. The Job has a third of the others and at least two, or else is left out."""
        names = [f"gpu-{number}" for number in range(1, nodes + 1)]
        busy = nodes - nodes // 4
        ranks = max(2, busy // 3) if busy > 1 else 0
        first_idle_server = nodes - (nodes - busy) // 2
        return cls(names[:ranks], names[ranks:busy], names[busy:first_idle_server], names[first_idle_server:])

    def describe(self) -> list[str]:
        """A line for each kind of node that there is."""
        uses = (
            (self.training, f"Job {TEAM}/{JOB}", TRAINING),
            (self.serving, f"Deployment {TEAM}/{SERVICE}", SERVING),
            (self.idle_training, "idle", TRAINING),
            (self.idle_serving, "idle", SERVING),
        )
        return [f"{_span(names):<18} pool={labels['pool']:<9} {use}" for names, use, labels in uses if names]


def _span(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"


@dataclass(frozen=True)
class _Fleet:
    sandbox: Sandbox
    layout: NodeLayout
    gpus: int
    dra: bool

    async def _add_nodes(self, names: Sequence[str], labels: dict[str, str]) -> None:
        async def add(name: str) -> None:
            machine = Machine(self.gpus, dra=self.dra)
            machine.connect_rdma(self.gpus)
            await self.sandbox.add_node(name, machine, labels)

        await asyncio.gather(*map(add, names))

    async def _run(self, where: Collection, workload: Json, nodes: Sequence[str]) -> None:
        api, template = self.sandbox.api, workload["spec"]["template"]
        if self.dra:
            template["spec"] = await claim_gpus(api, TEAM, template["spec"])
        await api.create(where.within(TEAM), workload)
        await until_in_use(self.sandbox, nodes)

    async def train(self) -> None:
        if nodes := self.layout.training:
            await self._add_nodes(nodes, TRAINING)
            # With a limit for each index, the wait for new pods does not double with every rank that is evicted.
            job = training_job(JOB, len(nodes), TRAINING, self.gpus, backoffLimitPerIndex=0, maxFailedIndexes=0)
            await self._run(JOBS, job, nodes)
        await self._add_nodes(self.layout.idle_training, TRAINING)  # Last, so that the pods are where `layout` says.

    async def serve(self) -> None:
        if nodes := self.layout.serving:
            # With several on a node, a reset and a reboot evict different pods.
            pods_per_node = self.gpus if self.dra else 1 if self.gpus % 2 else 2
            pod = manifests.pod_spec(self.gpus // pods_per_node, nodeSelector=SERVING)
            await self._add_nodes(nodes, SERVING)
            budget = manifests.disruption_budget(SERVICE, maxUnavailable=pods_per_node)
            await self.sandbox.api.create(DISRUPTION_BUDGETS.within(TEAM), budget)
            await self._run(DEPLOYMENTS, manifests.deployment(SERVICE, pods_per_node * len(nodes), pod), nodes)
        await self._add_nodes(self.layout.idle_serving, SERVING)


def values(mode: Mode, *, dra: bool) -> Json:
    """The chart's values, with the one policy."""
    return with_policy({**POLICY, "mode": mode, "isolation": "GPU" if dra else "Node"})


async def set_up(sandbox: Sandbox, layout: NodeLayout, gpus: int, *, dra: bool = False) -> None:
    """Starts the operator, and adds the nodes and their workloads."""
    fleet = _Fleet(sandbox, layout, gpus, dra)
    await sandbox.add_namespace(TEAM)
    await asyncio.gather(sandbox.start_operator(), fleet.train(), fleet.serve())
