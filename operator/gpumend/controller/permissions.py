"""Which of the chart's optional permissions the operator really has."""

import asyncio

from gpumend.api import dra
from gpumend.api.base import Json
from gpumend.kube.client import Api
from gpumend.kube.resources import SELF_ACCESS_REVIEWS


def _optional(namespace: str) -> dict[str, Json]:
    return {
        "cordon": {"verb": "patch", "resource": "nodes"},
        "evict": {"verb": "create", "resource": "pods", "subresource": "eviction"},
        "deletePods": {"verb": "delete", "resource": "pods"},
        "deleteNodes": {"verb": "delete", "resource": "nodes"},
        "deviceTaints": {"verb": "create", "group": dra.GROUP, "resource": "devicetaintrules"},
        "checkJobs": {"verb": "create", "group": "batch", "resource": "jobs", "namespace": namespace},
    }


async def denied(api: Api, namespace: str, *only: str) -> frozenset[str]:
    """The names of the permissions, or of those named, that the API server refuses to this client."""
    asked = {name: each for name, each in _optional(namespace).items() if name in only or not only}
    reviews = await asyncio.gather(
        *(api.create(SELF_ACCESS_REVIEWS, {"spec": {"resourceAttributes": each}}) for each in asked.values())
    )
    return frozenset(name for name, review in zip(asked, reviews, strict=True) if not review["status"]["allowed"])
