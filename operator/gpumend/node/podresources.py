"""Which pod the kubelet gave which GPU, from its PodResources API.

The answer is a few nested strings, so it is read straight from the wire format. The protobuf runtime and generated
code would cost every node more memory than the rest of this package.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumend.api.nodes import is_gpu_resource
from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs
from gpumend.node.admin_claims import read_admin_claims

KUBELET_ROOTS = (
    "/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
)
TIMEOUT = 5.0
_DRA_DRIVER = "gpu.nvidia.com"
_FOR_A_VM = "gpu-vfio-"
"""The card is not with NVIDIA's driver."""
_LARGEST_ANSWER = 16 << 20
# Field numbers in k8s.io/kubelet/pkg/apis/podresources/v1.
_PODS = 1
_POD_NAME, _POD_NAMESPACE, _POD_CONTAINERS = 1, 2, 3
_CONTAINER_DEVICES, _CONTAINER_CLAIMS = 2, 5
_DEVICES_RESOURCE, _DEVICES_IDS = 1, 2
_CLAIM_NAME, _CLAIM_NAMESPACE, _CLAIM_RESOURCES = 2, 3, 4
_CLAIMED_DRIVER, _CLAIMED_DEVICE = 2, 4


class MappingUnknown(Exception):
    pass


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


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise MappingUnknown("the kubelet's answer is malformed")


def _fields(message: bytes, wanted: int) -> Iterator[bytes]:
    """Every string or message with this field number. All else is skipped, so a newer kubelet may add fields."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            _, at = _varint(message, at)
            continue
        length, at = _varint(message, at) if wire_type == 2 else ({1: 8, 5: 4}.get(wire_type, -1), at)
        if not 0 <= length <= len(message) - at:
            raise MappingUnknown("the kubelet's answer is malformed")
        if number == wanted and wire_type == 2:
            yield message[at : at + length]
        at += length


def _text(message: bytes, number: int) -> str:
    return next(_fields(message, number), b"").decode(errors="replace")


def decode(answer: bytes) -> Iterator[Grant]:
    for pod in _fields(answer, _PODS):
        name = f"{_text(pod, _POD_NAMESPACE)}/{_text(pod, _POD_NAME)}"
        for container in _fields(pod, _POD_CONTAINERS):
            for devices in _fields(container, _CONTAINER_DEVICES):
                for device in _fields(devices, _DEVICES_IDS):
                    yield Grant(name, _text(devices, _DEVICES_RESOURCE), device.decode(errors="replace"))
            for claim in _fields(container, _CONTAINER_CLAIMS):
                path = f"{_text(claim, _CLAIM_NAMESPACE)}/{_text(claim, _CLAIM_NAME)}"
                for claimed in _fields(claim, _CLAIM_RESOURCES):
                    yield Grant(name, _text(claimed, _CLAIMED_DRIVER), _text(claimed, _CLAIMED_DEVICE), path)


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
    """Lists the GPUs that the kubelet has given to pods for their work. Blocks for up to TIMEOUT."""
    roots = [kubelet_root] if kubelet_root else KUBELET_ROOTS
    sockets = (hostfs.resolve(host_root, f"{root}/pod-resources/kubelet.sock") for root in roots)
    failure = f"no pod-resources socket under {', '.join(roots)}"
    for socket in filter(None, sockets):
        import grpc

        options = [("grpc.max_receive_message_length", _LARGEST_ANSWER), ("grpc.enable_http_proxy", 0)]
        try:
            with grpc.insecure_channel(f"unix:{hostfs.under(host_root, socket)}", options) as channel:
                answer = channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=TIMEOUT)
        except grpc.RpcError as error:
            failure = f"the kubelet does not answer at {socket}: {error.code().name}"
        else:
            grants = [grant for grant in decode(answer) if grant.is_gpu]
            watching = read_admin_claims(host_root, roots) if any(grant.claim for grant in grants) else set()
            return [grant for grant in grants if grant.claim not in watching]
    raise MappingUnknown(failure)
