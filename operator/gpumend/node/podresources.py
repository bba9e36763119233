"""Which pod the kubelet gave which GPU, from its PodResources API."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumend.api.nodes import is_gpu_resource
from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs, protobuf
from gpumend.node.admin_claims import read_admin_claims
from gpumend.node.protobuf import NoAnswer, fields, text

KUBELET_ROOTS = (
    "/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
)
_DRA_DRIVER = "gpu.nvidia.com"
_FOR_A_VM = "gpu-vfio-"
"""The card is not with NVIDIA's driver."""
# Field numbers in k8s.io/kubelet/pkg/apis/podresources/v1.
_PODS = 1
_POD_NAME, _POD_NAMESPACE, _POD_CONTAINERS = 1, 2, 3
_CONTAINER_DEVICES, _CONTAINER_CLAIMS = 2, 5
_DEVICES_RESOURCE, _DEVICES_IDS = 1, 2
_CLAIM_NAME, _CLAIM_NAMESPACE, _CLAIM_RESOURCES = 2, 3, 4
_CLAIMED_DRIVER, _CLAIMED_DEVICE = 2, 4


@dataclass(frozen=True)
class Grant:
    pod: str
    resource: str
    """An extended resource, or the name of a DRA driver."""
    device: str
    claim: str = ""
    """The ResourceClaim, as namespace/name."""

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a GPU.

        NVIDIA's network adapters are under nvidia.com too, and a GPU's resource can be renamed.
        """
        by_name = self.resource == _DRA_DRIVER or is_gpu_resource(self.resource)
        return by_name or bool(re.match(r"GPU-[0-9a-f]{8}-|MIG-|nvidia\d", self.device))


def decode(answer: bytes) -> Iterator[Grant]:
    for pod in fields(answer, _PODS):
        name = f"{text(pod, _POD_NAMESPACE)}/{text(pod, _POD_NAME)}"
        for container in fields(pod, _POD_CONTAINERS):
            for devices in fields(container, _CONTAINER_DEVICES):
                for device in fields(devices, _DEVICES_IDS):
                    yield Grant(name, text(devices, _DEVICES_RESOURCE), device.decode(errors="replace"))
            for claim in fields(container, _CONTAINER_CLAIMS):
                path = f"{text(claim, _CLAIM_NAMESPACE)}/{text(claim, _CLAIM_NAME)}"
                for claimed in fields(claim, _CLAIM_RESOURCES):
                    yield Grant(name, text(claimed, _CLAIMED_DRIVER), text(claimed, _CLAIMED_DEVICE), path)


def gpu_named(device: str, gpus: Sequence[GpuReading]) -> GpuReading | None:
    device = device.partition("::")[0]  # One share of a time-sliced or MPS device.
    if by_minor := re.fullmatch(r"nvidia(\d+)(?:/.+)?|gpu-(\d+)(?:-mig-.+)?", device):  # GKE's plugin; DRA.
        return next((gpu for gpu in gpus if gpu.minor == int(by_minor[1] or by_minor[2])), None)
    if old_mig := re.fullmatch(r"MIG-(GPU-[^/]+)/\d+/\d+", device):
        device = old_mig[1]
    return next((gpu for gpu in gpus if device == gpu.uuid or device in gpu.mig_uuids), None)


def pods_by_gpu(grants: Sequence[Grant], gpus: Sequence[GpuReading]) -> dict[str, set[str]]:
    """The pods of each GPU, by PCI address.

    A pod with a device that cannot be placed is left out, since it could be on any GPU. HAMi's devices are such:
    they begin with a UUID, but its scheduler picks the card.
    """
    found = [(grant.pod, gpu_named(grant.device, gpus)) for grant in grants if not grant.device.startswith(_FOR_A_VM)]
    unplaced = {pod for pod, gpu in found if gpu is None}
    return {gpu.pci: {pod for pod, its in found if its is gpu} - unplaced for gpu in gpus}


def ask_kubelet(host_root: Path, kubelet_root: str | None) -> list[Grant]:
    """Lists the GPUs that the kubelet has given to pods for their work. It blocks, and raises NoAnswer."""
    roots = [kubelet_root] if kubelet_root else KUBELET_ROOTS
    sockets = (hostfs.resolve(host_root, f"{root}/pod-resources/kubelet.sock") for root in roots)
    failure = f"no pod-resources socket under {', '.join(roots)}"
    for socket in filter(None, sockets):
        try:
            answer = protobuf.call(hostfs.under(host_root, socket), "/v1.PodResourcesLister/List")
        except NoAnswer as error:
            failure = f"the kubelet does not answer at {socket}: {error}"
        else:
            grants = [grant for grant in decode(answer) if grant.is_gpu]
            watching = read_admin_claims(host_root, roots) if any(grant.claim for grant in grants) else set()
            return [grant for grant in grants if grant.claim not in watching]
    raise NoAnswer(failure)
