"""Finds the GPUs among a pod's DRA ResourceClaims. A claim can as well be for a NIC."""

from collections.abc import Iterable, Iterator

from gpumend.api.base import Json
from gpumend.api.gpu_requests import ClaimedDevices
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection

_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")
_GPU_DRIVER = "gpu.nvidia.com"
_GPU_CLASSES = (_GPU_DRIVER, "mig.nvidia.com", "vfio.gpu.nvidia.com")
_COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"


def _devices(claim: Json) -> Iterator[Json]:
    """The devices that a ResourceClaim was given; or, until it is allocated, its requests for a GPU."""
    if allocation := (claim.get("status") or {}).get("allocation"):
        yield from (allocation.get("devices") or {}).get("results") or []
        return
    for request in (claim["spec"].get("devices") or {}).get("requests") or []:
        choices = request.get("firstAvailable") or [request.get("exactly") or request]
        if any(choice.get("deviceClassName") in _GPU_CLASSES for choice in choices):
            yield {"driver": _GPU_DRIVER, "adminAccess": choices[0].get("adminAccess")}


def devices_in(claims: Iterable[Json]) -> ClaimedDevices:
    devices = [device for claim in claims for device in _devices(claim)]
    as_admin = [bool(device.get("adminAccess")) for device in devices if device["driver"] == _GPU_DRIVER]
    return ClaimedDevices(
        gpus=as_admin.count(False),
        admin_access=any(as_admin),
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
