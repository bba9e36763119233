"""The parts of a Node that gpumend reads."""

import re
import sys
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from gpumend.api import keys
from gpumend.api.base import Condition, Json, usable_time
from gpumend.api.hold import HeldGpu, Hold, read_held_gpu, read_hold

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
EKS_CONDITION = "AcceleratedHardwareReady"
SLURM_REASON = "nodeset.slinky.slurm.net/node-cordon-reason"
"""Slinky gives Slurm this annotation as the reason for the drain that follows a cordon."""
# Other annotations can be large, and thousands of nodes are kept in memory.
_ANNOTATIONS = (
    "gpumend.dev/",
    "weave.works/",
    "karpenter.sh/do-not",
    "cluster-autoscaler.kubernetes.io/",
    "machineconfiguration.openshift.io/state",
    "nvidia.com/gpu-driver-upgrade.node-initial-state",
    "nvidia.com/ofed-driver-upgrade.node-initial-state",
    "cluster.x-k8s.io/machine",
    SLURM_REASON,
)
_QUANTITY = re.compile(r"([0-9]+)(Ki|Mi|Gi|k|M|G|e[0-9])?")
_MULTIPLES = {None: 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_MULTIPLES |= {f"e{power}": 10**power for power in range(10)}
# NVIDIA's network adapters are under nvidia.com too, and HAMi's gpumem and gpucores are amounts of one GPU.
_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(?:mig-.+|p?gpu(?:[-._].*)?)"
    r"|nvidia\.com/(?i:(?:nvidia[-_])?"  # Renamed after its model.
    r"(?:tesla|geforce|quadro|rtx|gtx|titan|[abhl]\d\d|g[abh]\d{3}|[pv]100|(?:a2|l4|p40?|t4)(?![^-._])).*)"
    r"|volcano\.sh/v?gpu-number"
    r"|deviceclass\.resource\.kubernetes\.io/(?:gpu|mig)\.nvidia\.com"
)


@lru_cache(256)
def is_gpu_resource(name: str) -> bool:
    """Whether an extended resource counts GPUs."""
    return _GPU_RESOURCE.fullmatch(name) is not None


def optional_time(text: str | None) -> datetime | None:
    return usable_time(datetime.fromisoformat(text)) if text else None


def extended_resources(resources: Json) -> dict[str, int]:
    """Extended resources. They are whole numbers, which the API server writes as 1k from a thousand on."""
    amounts = ((name, _QUANTITY.fullmatch(str(amount))) for name, amount in resources.items() if "/" in name)
    return {sys.intern(name): int(found[1]) * _MULTIPLES[found[2]] for name, found in amounts if found}


ConditionStates = tuple[tuple[str, str, str], ...]
"""The type, status and reason of each condition."""


@lru_cache(256)
def _one_copy(states: ConditionStates) -> ConditionStates:
    """Returns the first equal value that it was given. Most nodes have the same conditions, and so share one."""
    return states


def _condition_states(conditions: dict[str, Json]) -> ConditionStates:
    others = (each for kind, each in conditions.items() if kind != keys.NODE_CONDITION)
    return _one_copy(tuple(sorted((c["type"], c.get("status", ""), c.get("reason") or "") for c in others)))


@dataclass(frozen=True, slots=True)
class NodeFacts:
    name: str
    uid: str
    version: str = field(compare=False)
    labels: dict[str, str]
    annotations: dict[str, str]
    taints: list[Json]
    cordoned: bool
    deleting: bool
    ready: bool
    boot_id: str
    capacity: dict[str, int]
    allocatable: dict[str, int]
    condition: tuple[str, str, str] | None
    """Status, reason and message of GpuHealthy."""
    eks_unhealthy_since: datetime | None
    """On the node's own clock."""
    condition_since: datetime | None = None
    """When the status of GpuHealthy last changed."""
    conditions: ConditionStates = ()
    """The other conditions, for `nodeSignals`."""
    created: datetime | None = None
    ready_since: datetime | None = None
    """When its Ready condition last changed, on its own clock."""
    kernel: str = ""

    @classmethod
    def of(cls, node: Json) -> "NodeFacts":
        meta, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
        ours, eks = conditions.get(keys.NODE_CONDITION), conditions.get(EKS_CONDITION, {})
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            version=meta["resourceVersion"],
            labels={sys.intern(key): sys.intern(value) for key, value in (meta.get("labels") or {}).items()},
            annotations={k: v for k, v in (meta.get("annotations") or {}).items() if k.startswith(_ANNOTATIONS)},
            taints=spec.get("taints") or [],
            cordoned=bool(spec.get("unschedulable")),
            deleting="deletionTimestamp" in meta,
            ready=conditions.get("Ready", {}).get("status", "True") == "True",
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            capacity=extended_resources(status.get("capacity") or {}),
            allocatable=extended_resources(status.get("allocatable") or {}),
            condition=(ours["status"], ours.get("reason", ""), ours.get("message", "")) if ours else None,
            eks_unhealthy_since=optional_time(eks.get("lastTransitionTime")) if eks.get("status") == "False" else None,
            condition_since=optional_time(ours.get("lastTransitionTime")) if ours else None,
            conditions=_condition_states(conditions),
            created=optional_time(meta.get("creationTimestamp")),
            ready_since=optional_time(conditions.get("Ready", {}).get("lastTransitionTime")),
            kernel=sys.intern((status.get("nodeInfo") or {}).get("kernelVersion", "")),
        )

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.taints)

    def shows(self, condition: Condition | None) -> bool:
        return self.condition == (condition and (condition.status, condition.reason, condition.message))

    @property
    def hold(self) -> Hold | None:
        hold = read_hold(self.annotations)
        if hold is None and self.has_taint(keys.TAINT):
            return Hold(remediation="", was_cordoned=self.cordoned)
        return hold

    @property
    def held_gpu(self) -> HeldGpu | None:
        return read_held_gpu(self.annotations)

    @property
    def control_plane(self) -> bool:
        return CONTROL_PLANE in self.labels

    @property
    def schedulable(self) -> bool:
        return self.ready and not (self.cordoned or self.deleting or self.has_taint(CONTROL_PLANE))
