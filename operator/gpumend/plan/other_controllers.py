"""Other controllers that work on nodes: how to tell that one is at it, and how to keep them off."""

from datetime import datetime, timedelta

from gpumend.api.nodes import NodeFacts

UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
MEDIK8S_EXCLUDE = "remediation.medik8s.io/exclude-from-remediation"
UPGRADE_FOUND_CORDON = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
"""With this annotation, the GPU Operator leaves a node cordoned when its driver upgrade ends."""
_MACHINE_CONFIG_STATE = "machineconfiguration.openshift.io/state"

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
_MEDIK8S_TAINTS = {
    "medik8s.io/drain",
    "medik8s.io/fence-agents-remediation",
    "remediation.medik8s.io/self-node-remediation",
    "remediation.medik8s.io/fence-agents-remediation",
}


def driver_work(node: NodeFacts) -> str | None:
    """What the GPU Operator is doing, if nobody may keep a handle on the driver for it."""
    state = node.labels.get(UPGRADE_STATE, "")
    # A failed upgrade waits for a person, and a queued one has not begun.
    if state not in ("", "upgrade-done", "upgrade-required", "upgrade-failed"):
        return f"the GPU Operator is upgrading the driver ({state})"
    if node.labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting"):
        return "the GPU Operator is changing the MIG layout"
    for key, value in node.labels.items():
        if "paused-for-" in value and key.startswith("nvidia.com/gpu.deploy."):
            return f"the GPU Operator has paused its operands ({value[value.index('paused-for-') :]})"
    return None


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
        and (not node.hold or node.hold.was_cordoned)
    ):
        return "kured is rebooting the node"
    if node.annotations.get(_MACHINE_CONFIG_STATE) == "Working":
        return "OpenShift's machine config operator is updating the node"
    if node.labels.get(UPGRADE_STATE) == "upgrade-failed":
        return "the GPU Operator's driver upgrade failed"
    return driver_work(node)


def eks_repair_until(node: NodeFacts, now: datetime, patience: timedelta) -> datetime | None:
    """Until when EKS auto repair gets its turn, on the node's clock. None if it has had it, or sees no fault."""
    until = node.eks_unhealthy_since + patience if node.eks_unhealthy_since else None
    return until if until and until > now else None
