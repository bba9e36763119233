"""Who uses a node's GPUs: the role of each pod, and which GPUs it is on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gpumend.api import keys
from gpumend.api.gpu_requests import kai_groups
from gpumend.api.health import Gpu
from gpumend.api.pods import PodFacts

DEVICE_PLUGINS: Sequence[Mapping[str, str]] = (
    {"name": "nvidia-device-plugin-ds"},
    {"app.kubernetes.io/name": "nvidia-device-plugin"},
    {"app": "nvidia-device-plugin-daemonset"},
    {"k8s-app": "nvidia-gpu-device-plugin"},
    {"app.kubernetes.io/component": "hami-device-plugin"},
    {"name": "volcano-device-plugin"},
)
DRA_PLUGINS: Sequence[Mapping[str, str]] = (
    {"nvidia-dra-driver-gpu-component": "kubelet-plugin"},
    {"app": "nvidia-dra-driver-kubelet-plugin"},
)
EXPORTERS: Sequence[Mapping[str, str]] = (
    {"app.kubernetes.io/name": "dcgm-exporter"},
    {"app.kubernetes.io/name": "gke-managed-dcgm-exporter"},
    {"k8s-app": "dcgm-server"},
)
GPU_OPERATOR_SWITCH = "nvidia.com/gpu.deploy."
_COMPUTE_DOMAIN = "resource.nvidia.com/computeDomain"
_RESERVATION_NAMESPACES = ("kai-resource-reservation", "runai-reservation")


class Role(Enum):
    WORKLOAD = auto()
    """It runs its owner's work. A pod without a GPU has this role too."""
    MONITOR = auto()
    """It watches or hands out GPUs. It is never judged or waited for as work, and is stopped for a reset."""
    RESERVATION = auto()
    """It holds a GPU for the pods that share it. Its scheduler deletes them all if it goes, so it is never evicted."""
    HOST = auto()
    """People start their own programs in it, so a restart would not bring their work back."""

    @property
    def works(self) -> bool:
        return self in (Role.WORKLOAD, Role.HOST)


def has_labels(pod: PodFacts, selectors: Iterable[Mapping[str, str]]) -> bool:
    """Whether a pod has all the labels of one of these sets."""
    return any(each and each.items() <= pod.labels.items() for each in selectors)


def is_network_test(pod: PodFacts, namespace: str) -> bool:
    """Whether it is a pod of a network test of the gpumend that is installed in `namespace`."""
    return keys.NETWORK_TEST in pod.labels and pod.namespace == namespace


def is_imex_daemon(pod: PodFacts) -> bool:
    """Whether it is a ComputeDomain's daemon, which goes when the node's last member of the domain has gone."""
    return pod.daemon and _COMPUTE_DOMAIN in pod.labels


def _is_monitor(pod: PodFacts) -> bool:
    if pod.claimed.admin_access and not pod.gpus:
        return True
    # Only a DaemonSet's pod that was given no GPU is taken at its labels' word.
    if not pod.daemon or pod.gpus:
        return False
    operand = any(label.startswith(GPU_OPERATOR_SWITCH) for label in pod.selected_labels)
    return operand or is_imex_daemon(pod) or has_labels(pod, (*DEVICE_PLUGINS, *DRA_PLUGINS, *EXPORTERS))


def _is_reservation(pod: PodFacts) -> bool:
    # KAI's namespace for them can be changed, but not their names.
    is_kais = pod.namespace in _RESERVATION_NAMESPACES or (
        pod.owner is None and pod.name.startswith("gpu-reservation-")
    )
    return is_kais and bool(kai_groups(pod.labels))


def is_notebook(pod: PodFacts) -> bool:
    """Whether it is a notebook of Kubeflow's or JupyterHub's."""
    return "notebook-name" in pod.labels or pod.labels.get("component") == "singleuser-server"


def hosted(pod: PodFacts, *, in_ray_job: bool = False) -> str | None:
    """What a pod is, if it has the role of a host."""
    if is_notebook(pod):
        return "a notebook"
    if pod.slurm:
        return "a Slurm worker"
    # Only a RayService's pods have this label.
    in_cluster = pod.controller is not None and pod.controller.kind == "RayCluster"
    return "part of a bare RayCluster" if in_cluster and not (in_ray_job or "ray.io/serve" in pod.labels) else None


def role_of(pod: PodFacts) -> Role:
    if hosted(pod):
        return Role.HOST
    if _is_reservation(pod):
        return Role.RESERVATION
    return Role.MONITOR if _is_monitor(pod) else Role.WORKLOAD


@dataclass(frozen=True)
class GpuUsers:
    """The pods that work on one node's GPUs. Monitors and reservations are not among them."""

    pods: Sequence[PodFacts]
    placed: Mapping[str, frozenset[str]]
    """By UID, the addresses of each pod's GPUs. A pod that cannot be placed has no entry."""
    others: frozenset[str] = frozenset()
    """The monitors and reservations that the agent sees on a GPU, as namespace/name."""

    @classmethod
    def of(cls, pods: Sequence[PodFacts], gpus: Sequence[Gpu], devices: Mapping[str, str] | None = None) -> "GpuUsers":
        """Places a node's pods by the agent's report, their scheduler's choice, and the reservation that they share.

        `devices` has the address behind each name in a DRA claim.
        """
        seen: dict[str, set[str]] = {}
        for gpu in gpus:
            for path in gpu.pods or ():
                seen.setdefault(path, set()).add(gpu.pci)
        addresses = {gpu.uuid: gpu.pci for gpu in gpus}
        candidates = [(pod, role_of(pod)) for pod in pods if pod.gpus or pod.path in seen]
        reservations = (pod for pod, role in candidates if role is Role.RESERVATION)
        reserved = {group: seen.get(pod.path, ()) for pod in reservations for group in kai_groups(pod.labels)}

        def where(pod: PodFacts) -> frozenset[str]:
            shared = (pci for group in kai_groups(pod.labels) for pci in reserved.get(group, ())) if reserved else ()
            chosen = (addresses[uuid] for uuid in pod.assigned if uuid in addresses)
            return frozenset((*seen.get(pod.path, ()), *shared, *chosen, *pod.claimed.addresses(devices or {})))

        working = [pod for pod, role in candidates if role.works]
        others = frozenset(pod.path for pod, role in candidates if not role.works)
        return cls(working, {pod.uid: found for pod in working if (found := where(pod))}, others)

    @property
    def unplaced(self) -> list[PodFacts]:
        """The pods that have a GPU, and could be on any."""
        return [pod for pod in self.pods if pod.uid not in self.placed]

    def on(self, gpus: Collection[str]) -> list[PodFacts]:
        """The pods that are known to be on these GPUs. With none named, all pods that have a GPU."""
        return [pod for pod in self.pods if not gpus or not self.placed.get(pod.uid, frozenset()).isdisjoint(gpus)]

    def maybe_on(self, gpus: Collection[str]) -> list[PodFacts]:
        """The same, and the pods that cannot be placed."""
        there = {pod.uid for pod in self.on(gpus)}
        return [pod for pod in self.pods if pod.uid in there or pod.uid not in self.placed]

    @property
    def suspects(self) -> list[PodFacts]:
        """The pods that cannot be placed, and may have a kernel running."""
        return [pod for pod in self.unplaced if pod.started]

    def are_all_on(self, busy_gpus: int) -> bool:
        """Whether no pod is placed, and yet each suspect must be on one of so many GPUs that somebody keeps busy."""
        return not self.placed and (len(self.suspects) == 1 or sum(pod.gpus for pod in self.suspects) <= busy_gpus)
