"""Other controllers that work on nodes: how to tell that one is at it, and how to keep them off."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.nodes import NodeFacts

UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
NETWORK_UPGRADE_STATE = "nvidia.com/ofed-driver-upgrade-state"
NETWORK_DRIVER_WAIT = "network.nvidia.com/operator.mofed.wait"
MEDIK8S_EXCLUDE = "remediation.medik8s.io/exclude-from-remediation"
UPGRADE_FOUND_CORDON = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
"""With this annotation, the GPU Operator leaves a node cordoned when its driver upgrade ends."""
NETWORK_UPGRADE_FOUND_CORDON = "nvidia.com/ofed-driver-upgrade.node-initial-state.unschedulable"
"""The same for the Network Operator."""
_MACHINE_CONFIG_STATE = "machineconfiguration.openshift.io/state"

# Not the Network Operator's skip label: with safe loading, its driver needs an upgrade's turn after each reboot.
KEEP_OFF_LABELS = {"nvidia.com/gpu-driver-upgrade.skip": "true", MEDIK8S_EXCLUDE: "true"}
KEEP_OFF_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}
_AUTOSCALER_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": "the cluster autoscaler is removing the node",
    "karpenter.sh/disrupted": "Karpenter is removing the node",
    "karpenter.sh/disruption": "Karpenter is removing the node",
}
_SOPERATOR_CONDITIONS = ("SlurmNodeDrain", "SlurmNodeReboot")
_MEDIK8S_TAINTS = {
    "medik8s.io/drain",
    "medik8s.io/fence-agents-remediation",
    "remediation.medik8s.io/self-node-remediation",
    "remediation.medik8s.io/fence-agents-remediation",
}


def _upgrade_under_way(node: NodeFacts, label: str) -> str | None:
    state = node.labels.get(label, "")
    # A failed upgrade waits for a person, and a queued one has not begun.
    return state if state not in ("", "upgrade-done", "upgrade-required", "upgrade-failed") else None


def gpu_driver_work(node: NodeFacts) -> str | None:
    """What the GPU Operator is doing, if nobody may keep a handle on the driver for it."""
    if state := _upgrade_under_way(node, UPGRADE_STATE):
        return f"the GPU Operator is upgrading the driver ({state})"
    if node.labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting"):
        return "the GPU Operator is changing the MIG layout"
    for key, value in node.labels.items():
        if "paused-for-" in value and key.startswith("nvidia.com/gpu.deploy."):
            return f"the GPU Operator has paused its operands ({value[value.index('paused-for-') :]})"
    return None


def _network_upgrade(node: NodeFacts) -> str | None:
    state = _upgrade_under_way(node, NETWORK_UPGRADE_STATE)
    return state and f"the Network Operator is upgrading the NICs' driver ({state})"


def network_driver_work(node: NodeFacts) -> str | None:
    """What the Network Operator is doing, if RDMA ports may come and go for it."""
    loading = node.labels.get(NETWORK_DRIVER_WAIT) == "true"
    return _network_upgrade(node) or ("the Network Operator has yet to load the NICs' driver" if loading else None)


def driver_work(node: NodeFacts) -> str | None:
    """The work on either driver that repairs give way to. A NIC driver that never loads must stop no GPU's repair."""
    return gpu_driver_work(node) or _network_upgrade(node)


def at_work(node: NodeFacts, *, external_is_ours: bool = False) -> str | None:
    """What another controller is doing to the node, as far as the Node object shows."""
    taints = {taint["key"] for taint in node.taints}
    if node.deleting:
        return "the Node is being deleted"
    if removing := sorted(taints & _AUTOSCALER_TAINTS.keys()):
        return _AUTOSCALER_TAINTS[removing[0]]
    if taints & _MEDIK8S_TAINTS and not external_is_ours:
        return "medik8s is working on the node"
    # kured sets this while it still waits for its turn. A cordon that is not ours shows that its turn has come.
    if (
        "weave.works/kured-reboot-in-progress" in node.annotations
        and node.cordoned
        and not (node.hold and node.hold.owns_cordon)
    ):
        return "kured is rebooting the node"
    # Its rebooter uncordons afterwards, whoever had cordoned.
    if any(kind in _SOPERATOR_CONDITIONS and status == "True" for kind, status, _ in node.conditions):
        return "Soperator is draining or rebooting the node"
    if node.annotations.get(_MACHINE_CONFIG_STATE) == "Working":
        return "OpenShift's machine config operator is updating the node"
    if node.labels.get(UPGRADE_STATE) == "upgrade-failed":
        return "the GPU Operator's driver upgrade failed"
    if node.labels.get(NETWORK_UPGRADE_STATE) == "upgrade-failed":
        return "the Network Operator's driver upgrade failed"
    return driver_work(node)


def eks_repair_until(node: NodeFacts, now: datetime, patience: timedelta) -> datetime | None:
    """Until when EKS auto repair gets its turn, on the node's clock. None if it has had it, or sees no fault."""
    until = node.eks_unhealthy_since + patience if node.eks_unhealthy_since else None
    return until if until and until > now else None


@dataclass(frozen=True)
class AutoRepair:
    """A platform that reboots or replaces a node which stays NotReady, whoever is rebooting it."""

    platform: str
    after: timedelta
    """Its default, or its manual's example. The Node shows neither its settings nor whether it is switched on."""


_AUTO_REPAIRS = {
    "kubernetes.azure.com/cluster": AutoRepair("AKS", timedelta(minutes=5)),
    "cluster.x-k8s.io/machine": AutoRepair("Cluster API", timedelta(minutes=5)),
    "cloud.google.com/gke-nodepool": AutoRepair("GKE", timedelta(minutes=10)),
    "slurm.nebius.ai/nodeset": AutoRepair("Soperator", timedelta(minutes=15)),
    "karpenter.azure.com/sku-name": AutoRepair("Karpenter", timedelta(minutes=10)),
    "karpenter.sh/nodepool": AutoRepair("Karpenter", timedelta(minutes=30)),
}
"""By the label or annotation that shows the platform on a Node."""


def auto_repair(node: NodeFacts) -> AutoRepair | None:
    """Of the platforms that the Node shows, the one that acts first during a slow reboot."""
    shown = (repair for key, repair in _AUTO_REPAIRS.items() if key in node.labels or key in node.annotations)
    return min(shown, key=lambda repair: repair.after, default=None)
