"""Reads the pods that a step would meet."""

from collections import defaultdict
from collections.abc import Sequence

from gpumend.api.pods import PodFacts
from gpumend.cli.reads.optional import if_allowed
from gpumend.kube.client import Api
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.pods import pods_on
from gpumend.plan.snapshot import OnDemandState


async def _list(api: Api, nodes: Sequence[str]) -> dict[str, OnDemandState]:
    pods, owners = defaultdict(list), Owners(api)
    async for body in pods_on(api, nodes):
        pods[body["spec"]["nodeName"]].append(await owners.with_gangs(await with_claimed_gpus(api, PodFacts.of(body))))
    return {node: OnDemandState(pods[node]) for node in nodes}


async def read_pods_by_node(api: Api, nodes: Sequence[str]) -> dict[str, OnDemandState]:
    """Each node's pods. It is empty if the user may not list pods."""
    return await if_allowed(_list(api, nodes)) or {}


async def read_pods(api: Api, node: str) -> OnDemandState | None:
    """The node's pods, or None if the user may not list them."""
    return (await read_pods_by_node(api, [node])).get(node)
