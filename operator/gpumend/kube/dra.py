"""DRA: the versions of its API that a cluster serves, and the GPUs among a pod's ResourceClaims."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpumend.api.base import Json
from gpumend.api.dra import DRIVER, GROUP
from gpumend.api.gpu_requests import ClaimedDevices
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection

_VERSIONS = (f"{GROUP}/v1", f"{GROUP}/v1beta2", f"{GROUP}/v1beta1")
_GPU_CLASSES = (DRIVER, "mig.nvidia.com", "vfio.gpu.nvidia.com")
_COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"


class Served(NamedTuple):
    """None for what the cluster does not have."""

    slices: Collection | None = None
    rules: Collection | None = None


async def discover(api: Api) -> Served:
    """Finds each resource in the version that the API server prefers, among those that have it."""
    try:
        versions = [each["groupVersion"] for each in (await api.request("GET", f"/apis/{GROUP}"))["versions"]]
    except ApiError as error:
        if error.status != 404:
            raise
        return Served()
    listed = await asyncio.gather(*(api.request("GET", f"/apis/{version}") for version in versions))
    served = (Collection(each["groupVersion"], kind["name"]) for each in reversed(listed) for kind in each["resources"])
    preferred = {where.plural: where for where in served}
    return Served(preferred.get("resourceslices"), preferred.get("devicetaintrules"))


def slices_of(node: str = "") -> str:
    """The field selector for the ResourceSlices with the GPUs of a node, or of all."""
    return f"spec.driver={DRIVER}" + (f",spec.nodeName={node}" if node else "")


def _devices(claim: Json) -> Iterator[Json]:
    """The devices that a ResourceClaim was given; or, until it is allocated, its requests for a GPU."""
    if allocation := (claim.get("status") or {}).get("allocation"):
        yield from (allocation.get("devices") or {}).get("results") or []
        return
    for request in (claim["spec"].get("devices") or {}).get("requests") or []:
        choices = request.get("firstAvailable") or [request.get("exactly") or request]
        if any(choice.get("deviceClassName") in _GPU_CLASSES for choice in choices):
            yield {"driver": DRIVER, "adminAccess": choices[0].get("adminAccess")}


def devices_in(claims: Iterable[Json]) -> ClaimedDevices:
    devices = [device for claim in claims for device in _devices(claim)]
    gpus = [device for device in devices if device["driver"] == DRIVER]
    for_work = [device.get("device", "") for device in gpus if not device.get("adminAccess")]
    return ClaimedDevices(
        gpus=len(for_work),
        admin_access=len(for_work) < len(gpus),
        devices=tuple(for_work),
        compute_domain=any(device["driver"] == _COMPUTE_DOMAIN_DRIVER for device in devices),
    )


async def _read(api: Api, namespace: str, name: str) -> Json | None:
    for version in _VERSIONS:
        try:
            if claim := await api.get(Collection(version, "resourceclaims", namespace), name):
                return claim
        except ApiError as error:
            if error.status != 403:
                raise
            return None
    return None


async def with_claimed_gpus(api: Api, pod: PodFacts) -> PodFacts:
    """The pod with its claims read. If one cannot be, only the agent can place the pod on a GPU."""
    if not pod.claims:
        return pod
    claims = [await _read(api, pod.namespace, name) for name in pod.claims]
    return pod.with_claimed(devices_in(filter(None, claims)))
