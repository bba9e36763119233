"""A pod's ports and annotations, as the kubelet gave them to the container runtime.

The API server has them too, but the right to read them there would open every pod of the cluster to each node.
"""

import json
from pathlib import Path

from gpumend.api.base import Json
from gpumend.node import hostfs, protobuf

SOCKETS = (
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
)
_SERVICE = "/runtime.v1.RuntimeService"
_POD_UID, _PORTS = b"io.kubernetes.pod.uid", "io.kubernetes.container.ports"
# Field numbers in k8s.io/cri-api/pkg/apis/runtime/v1.
_FILTER = _ITEMS = 1
_SANDBOX_SELECTOR, _SANDBOX_ANNOTATIONS = 3, 6
_CONTAINER_SELECTOR, _CONTAINER_ANNOTATIONS = 4, 9


def find_sockets(host_root: Path, socket: str | None) -> list[Path]:
    """The container runtimes' sockets that this host has. Docker brings a containerd of its own."""
    found = (hostfs.resolve(host_root, path) for path in ([socket] if socket else SOCKETS))
    return [hostfs.under(host_root, path) for path in found if path]


def _annotations(socket: Path, method: str, uid: str, selector: int, annotations: int) -> list[dict[str, str]]:
    label = protobuf.short_field(1, _POD_UID) + protobuf.short_field(2, uid.encode())
    request = protobuf.short_field(_FILTER, protobuf.short_field(selector, label))
    answer = protobuf.call(socket, f"{_SERVICE}/{method}", request)
    return [protobuf.text_map(item, annotations) for item in protobuf.fields(answer, _ITEMS)]


def ports_and_annotations(sockets: list[Path], uid: str) -> tuple[list[Json], dict[str, str]]:
    """Those of the pod with this UID, when it started. It blocks, and raises NoAnswer."""
    failure = "no container runtime knows it"
    for socket in sockets:
        try:
            if pods := _annotations(socket, "ListPodSandbox", uid, _SANDBOX_SELECTOR, _SANDBOX_ANNOTATIONS):
                containers = _annotations(socket, "ListContainers", uid, _CONTAINER_SELECTOR, _CONTAINER_ANNOTATIONS)
                return [port for each in containers for port in json.loads(each.get(_PORTS, "[]"))], pods[-1]
        except (protobuf.NoAnswer, ValueError) as error:
            failure = f"the container runtime does not answer at {socket}: {error}"
    raise protobuf.NoAnswer(failure)
