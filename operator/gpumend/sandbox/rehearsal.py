"""A fleet to rehearse on: a training Job on several nodes, an inference service, and idle nodes for both."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from gpumend.api.base import Json
from gpumend.api.vocabulary import Mode
from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, JOBS, POLICIES
from gpumend.sandbox import manifests, notices
from gpumend.sandbox.cluster import Sandbox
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


async def _add_nodes(sandbox: Sandbox, names: Sequence[str], gpus: int, labels: dict[str, str]) -> None:
    async def add(name: str) -> None:
        machine = Machine(gpus)
        machine.connect_rdma(gpus)
        await sandbox.add_node(name, machine, labels)

    await asyncio.gather(*map(add, names))


async def _train(sandbox: Sandbox, layout: NodeLayout, gpus: int) -> None:
    if layout.training:
        await _add_nodes(sandbox, layout.training, gpus, TRAINING)
        # With a limit for each index, the wait for new pods does not double with every rank that is evicted.
        job = training_job(JOB, len(layout.training), TRAINING, gpus, backoffLimitPerIndex=0, maxFailedIndexes=0)
        await sandbox.api.create(JOBS.within(TEAM), job)
        await until_in_use(sandbox, layout.training)
    await _add_nodes(sandbox, layout.idle_training, gpus, TRAINING)  # Last, so that the pods are where `layout` says.


async def _serve(sandbox: Sandbox, layout: NodeLayout, gpus: int) -> None:
    if layout.serving:
        pods_per_node = 1 if gpus % 2 else 2  # With two, a reset and a reboot evict different pods.
        pod = manifests.pod_spec(gpus // pods_per_node, nodeSelector=SERVING)
        deployment = manifests.deployment(SERVICE, pods_per_node * len(layout.serving), pod)
        await _add_nodes(sandbox, layout.serving, gpus, SERVING)
        await sandbox.api.create(DEPLOYMENTS.within(TEAM), deployment)
        budget = manifests.disruption_budget(SERVICE, maxUnavailable=pods_per_node)
        await sandbox.api.create(DISRUPTION_BUDGETS.within(TEAM), budget)
        await until_in_use(sandbox, layout.serving)
    await _add_nodes(sandbox, layout.idle_serving, gpus, SERVING)


async def set_up(sandbox: Sandbox, layout: NodeLayout, gpus: int, mode: Mode) -> None:
    """Starts the operator with one policy, and adds the nodes and their workloads."""
    await sandbox.add_namespace(TEAM)
    await sandbox.api.create(POLICIES, manifests.policy("default", {**POLICY, "mode": mode}))
    await asyncio.gather(sandbox.start_operator(), _train(sandbox, layout, gpus), _serve(sandbox, layout, gpus))
