"""The command's end of `gpumend break`. It writes nothing to a cluster until it knows that the nodes are simulated."""

import asyncio

from gpumend.kube.client import Api
from gpumend.kube.resources import NAMESPACES, NODES
from gpumend.sandbox.breaks.request import ANSWER_KEY, NAMESPACE, REQUEST_KEY, REQUESTS, Answer, BreakRequest

SIMULATED_KUBELET = "simulated"
"""The version that the sandbox's kubelet reports."""
_POLL_SECONDS = 0.05


class NotDelivered(Exception):
    pass


async def _require_simulated(api: Api, name: str) -> None:
    node = await api.get(NODES, name)
    if node is None:
        raise NotDelivered(f"there is no node {name}. To list them: kubectl get nodes")
    if node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion") != SIMULATED_KUBELET:
        raise NotDelivered(
            f"{name} is not a simulated node of `gpumend sandbox`, so nothing was done. "
            f"To rehearse on a real node: kubectl gpumend drill {name}"
        )


async def send(api: Api, request: BreakRequest, seconds: float) -> Answer:
    """Hands the request to the sandbox, and waits this long for its answer."""
    for node in request.nodes:
        await _require_simulated(api, node)
    if await api.get(NAMESPACES, NAMESPACE) is None:
        raise NotDelivered("`gpumend sandbox` did not start this cluster, so nothing listens for a break.")
    body = {"metadata": {"generateName": "break-"}, "data": {REQUEST_KEY: request.model_dump_json(by_alias=True)}}
    name = (await api.create(REQUESTS, body))["metadata"]["name"]
    try:
        async with asyncio.timeout(seconds):
            while ANSWER_KEY not in (data := (await api.request("GET", REQUESTS.path(name)))["data"]):
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise NotDelivered(
            "the sandbox does not answer, and the request was taken back. Is `gpumend sandbox` suspended?"
        ) from None
    finally:
        await api.delete(REQUESTS, name)
    return Answer.model_validate_json(data[ANSWER_KEY])
