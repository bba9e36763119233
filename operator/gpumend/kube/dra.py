"""Counts the GPUs among a pod's DRA ResourceClaims. A claim can as well be for a NIC."""

from dataclasses import replace

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection

_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")
_GPU_DRIVER = "gpu.nvidia.com"
_GPU_CLASSES = (_GPU_DRIVER, "mig.nvidia.com")


def gpus_in(claim: Json) -> int:
    """The GPUs that a ResourceClaim was given; or, until it is allocated, its requests for one."""
    if allocation := (claim.get("status") or {}).get("allocation"):
        return sum(result["driver"] == _GPU_DRIVER for result in (allocation.get("devices") or {}).get("results") or [])
    requests = (claim["spec"].get("devices") or {}).get("requests") or []
    return sum((request.get("exactly") or request).get("deviceClassName") in _GPU_CLASSES for request in requests)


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
    """The pod with its claims' GPUs counted. If a claim cannot be read, only the agent can place the pod on a GPU."""
    claims = [await _read(api, pod.namespace, name) for name in pod.claims]
    return replace(pod, gpus=pod.gpus + sum(gpus_in(claim) for claim in claims if claim))
