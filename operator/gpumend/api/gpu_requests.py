"""The ways in which a pod asks for GPUs, or for a share of one, and what its scheduler says that it got."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from gpumend.api.base import Json
from gpumend.api.nodes import extended_resources, is_gpu_resource

_SHARES = frozenset(
    {
        *("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"),
        *("volcano.sh/gpu-memory", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage"),
    }
)
"""Amounts of one GPU's memory or cores."""
_ASSIGNED = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
_UUID = re.compile(r"(?:^|[:;])(GPU-[^,\[:;]+)")
_KAI_FRACTIONS = frozenset({"gpu-fraction", "gpu-memory"})
_KAI_GROUP = "runai-gpu-group"


@dataclass(frozen=True, slots=True)
class ClaimedDevices:
    """What a pod has through its DRA ResourceClaims."""

    gpus: int = 0
    admin_access: bool = False
    """It may watch GPUs that belong to others."""
    compute_domain: bool = False
    """It keeps NVIDIA's IMEX daemon running on its node."""
    devices: tuple[str, ...] = ()
    """The names of the GPUs and MIG devices that it was given to work on."""

    def addresses(self, by_device: Mapping[str, str]) -> set[str]:
        """The PCI addresses of those GPUs. Empty if any of them cannot be found."""
        return {by_device[name] for name in self.devices} if by_device.keys() >= set(self.devices) else set()


def _kai_fractions(meta: Json, *, bound: bool) -> int:
    """The GPUs that a pod shares under KAI, which labels it with them before it binds it."""
    if bound:
        return len(kai_groups(meta.get("labels") or {}))
    return int(not _KAI_FRACTIONS.isdisjoint(meta.get("annotations") or ()))


def requested_gpus(pod: Json) -> int:
    """The GPUs that a pod asks for, apart from its claims. A share of one counts as one."""
    spec = pod["spec"]

    def count(container: Json) -> int:
        limits = extended_resources((container.get("resources") or {}).get("limits") or {})
        whole = sum(amount for name, amount in limits.items() if is_gpu_resource(name))
        return whole or int(any(amount for name, amount in limits.items() if name in _SHARES))

    asked = max(sum(map(count, spec.get(group) or ())) for group in ("containers", "initContainers"))
    return asked or _kai_fractions(pod["metadata"], bound=bool(spec.get("nodeName")))


def extended_limits(pod: Json) -> dict[str, int]:
    """How many of each extended resource the kubelet has to find for a pod."""

    def total(group: str) -> Counter[str]:
        limits = ((each.get("resources") or {}).get("limits") or {} for each in pod["spec"].get(group) or ())
        return sum((Counter(extended_resources(each)) for each in limits), Counter())

    return dict(total("containers") | total("initContainers"))


def assigned_uuids(annotations: Mapping[str, str]) -> tuple[str, ...]:
    """The GPUs that HAMi's or Volcano's scheduler chose. The device IDs that the kubelet has are not those."""
    return tuple(uuid for key in _ASSIGNED if key in annotations for uuid in _UUID.findall(annotations[key]))


def kai_groups(labels: Mapping[str, str]) -> set[str]:
    """KAI's names for the shared GPUs that a pod uses or reserves."""
    return {value for key, value in labels.items() if key.startswith(_KAI_GROUP)}


def claim_names(pod: Json, *, counted: bool) -> tuple[str, ...]:
    """A pod's ResourceClaims. With `counted`, not the one that the scheduler made for the GPUs in its limits."""
    status = pod.get("status") or {}
    claims = [*(pod["spec"].get("resourceClaims") or []), *(status.get("resourceClaimStatuses") or [])]
    claims += [] if counted else [status.get("extendedResourceClaimStatus") or {}]
    return tuple(name for claim in claims if (name := claim.get("resourceClaimName")))
