"""Lists the pods of some nodes, and sets a pod's condition."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api, ApiError
from gpumend.kube.owners import Owners
from gpumend.kube.resources import PODS
from gpumend.plan.job.grouping import JobRef

MOST_NODES_READ_ALONE = 20
"""For more, one listing of all pods is quicker."""


async def pods_on(api: Api, nodes: Sequence[str]) -> AsyncIterator[Json]:
    wanted, alone = set(nodes), [f"spec.nodeName={node}" for node in nodes]
    for fields in alone if len(nodes) <= MOST_NODES_READ_ALONE else ["spec.nodeName!="]:
        async for page in api.pages(PODS, fieldSelector=fields):
            for body in page["items"]:
                if body["spec"]["nodeName"] in wanted:
                    yield body


async def jobs_on(api: Api, nodes: Sequence[str]) -> dict[str, list[JobRef]]:
    """For each of these nodes, the jobs that may have its GPUs."""
    owners, found = Owners(api), defaultdict[str, dict[JobRef, None]](dict)
    async for body in pods_on(api, nodes):
        pod = PodFacts.of(body)
        if (pod.gpus or pod.claims) and not pod.finished and (job := await owners.job_of(body)):
            found[body["spec"]["nodeName"]][job] = None
    return {node: list(found[node]) for node in nodes}


async def set_condition(api: Api, pod: PodFacts, condition: Json, annotations: Json | None = None) -> None:
    """Writes one of a pod's conditions, and these annotations with it. A pod that is gone is no error."""
    where, meta = PODS.within(pod.namespace), {"uid": pod.uid, **({"annotations": annotations} if annotations else {})}
    patch = {"metadata": meta, "status": {"conditions": [condition]}}
    try:
        await api.patch(where, pod.name, patch, subresource="status", kind="strategic")
    except ApiError:
        current = await api.get(where, pod.name)
        if current and current["metadata"]["uid"] == pod.uid:
            raise
