"""Stands in for NVIDIA's DRA driver: its ResourceSlices, its names for GPUs, and claims for them."""

from gpumend.api import dra
from gpumend.api.base import Json
from gpumend.api.gpu_requests import claim_names
from gpumend.kube.client import Api
from gpumend.kube.dra import devices_in
from gpumend.kube.resources import Collection
from gpumend.sandbox.gpus import SimulatedGpu, Symptom
from gpumend.sandbox.hardware import Machine

CLASSES, SLICES, CLAIMS, TEMPLATES = (
    Collection(f"{dra.GROUP}/v1", plural)
    for plural in ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates")
)
DEVICE_CLASS: Json = {
    "metadata": {"name": dra.DRIVER},
    "spec": {"selectors": [{"cel": {"expression": f"device.driver == '{dra.DRIVER}'"}}]},
}
_XID_TAINT = {"key": f"{dra.DRIVER}/xid", "effect": "NoSchedule"}


def claim_spec(gpus: int = 1) -> Json:
    return {"devices": {"requests": [{"name": "gpus", "exactly": {"deviceClassName": dra.DRIVER, "count": gpus}}]}}


async def claim_gpus(api: Api, namespace: str, pod: Json) -> Json:
    """A pod's spec with a claim from a template in place of its limit of GPUs. The template is made if need be."""
    (container,) = pod["containers"]
    (gpus,) = container["resources"]["limits"].values()
    name = f"gpus-{gpus}"
    template = {
        "apiVersion": TEMPLATES.api_version,
        "kind": "ResourceClaimTemplate",
        "spec": {"spec": claim_spec(gpus)},
    }
    await api.patch(TEMPLATES.within(namespace), name, template, kind="apply")
    container = {**container, "resources": {"claims": [{"name": "gpus"}]}}
    return {**pod, "containers": [container], "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": name}]}


def _device(gpu: SimulatedGpu, *, withdrawn: bool) -> Json:
    attributes = {"type": "gpu", "uuid": gpu.uuid, "resource.kubernetes.io/pciBusID": f"{gpu.pci}.0"}
    device = {"name": f"gpu-{gpu.minor}", "attributes": {name: {"string": text} for name, text in attributes.items()}}
    return {**device, "taints": [_XID_TAINT]} if withdrawn else device


class DraDriver:
    def __init__(self, api: Api, node: str, machine: Machine) -> None:
        self._api, self._node, self._machine = api, node, machine
        self._published: list[Json] | None = None
        self._generation = 0
        self._found: list[SimulatedGpu] = []

    def start(self) -> None:
        """Looks for GPUs, as the driver does only when it starts."""
        self._found = [gpu for gpu in self._machine.gpus if gpu.symptom is not Symptom.LOST]

    async def publish(self) -> None:
        devices = [_device(gpu, withdrawn=gpu.pci in self._machine.withdrawn) for gpu in self._found]
        if devices != self._published:
            self._generation += 1
            pool = {"name": self._node, "generation": self._generation, "resourceSliceCount": 1}
            spec = {"driver": dra.DRIVER, "nodeName": self._node, "pool": pool, "devices": devices}
            body = {"apiVersion": SLICES.api_version, "kind": "ResourceSlice", "spec": spec}
            await self._api.patch(SLICES, self._node, body, kind="apply")
            self._published = devices

    async def wipe(self) -> None:
        """Deletes the node's slices, as a kubelet does when it starts."""
        await self._api.delete(SLICES, self._node)
        self._published = None

    async def prepare(self, pod: Json) -> tuple[str, ...]:
        """The addresses of the GPUs that a pod's claims name now."""
        where = CLAIMS.within(pod["metadata"]["namespace"])
        claims = [await self._api.request("GET", where.path(name)) for name in claim_names(pod, counted=False)]
        names = devices_in(claims).devices
        return tuple(gpu.pci for gpu in self._machine.gpus if f"gpu-{gpu.minor}" in names)
