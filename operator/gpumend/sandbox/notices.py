"""A cloud's notice of maintenance, as the Node condition that AKS sets."""

from gpumend.api.base import Json
from gpumend.kube.client import Api
from gpumend.kube.resources import NODES

CONDITION = "VMEventScheduled"
SIGNAL: Json = {"name": "maintenance", "condition": {"type": CONDITION}, "evict": True}
"""The entry of a policy's `nodeSignals` that makes it a fault."""


async def give(api: Api, node: str, *, given: bool = True) -> None:
    """Gives the notice, or takes it back."""
    patch = {"status": {"conditions": [{"type": CONDITION, "status": str(given)}]}}
    await api.patch(NODES, node, patch, subresource="status", kind="strategic")


async def is_given(api: Api, node: str) -> bool:
    conditions = (await api.request("GET", NODES.path(node)))["status"].get("conditions") or []
    return any((each["type"], each["status"]) == (CONDITION, "True") for each in conditions)
