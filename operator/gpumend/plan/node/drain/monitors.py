"""The DaemonSets that keep a GPU open, such as the device plugin and DCGM, and how each is stopped for a reset."""

from gpumend.api.pods import PodFacts
from gpumend.api.policy import MonitorLabel, Reset
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair

MIG_MANAGER = MonitorLabel(node_label="nvidia.com/gpu.deploy.mig-manager")
"""It applies the MIG layout only when its pod starts, so pausing it brings back the layout that a reset loses."""
MIG_LAYOUT_LOST = "a reset would lose the MIG layout, and no mig-manager would bring it back"
_DEVICE_PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"
_DEFAULT = Reset().monitors
_GPU_OPERATOR = [MonitorLabel(node_label=f"nvidia.com/gpu.deploy.{name}") for name in ("nvsm", "dra-driver")]
_GKE_NODE = "cloud.google.com/gke-accelerator"
_GKE = MonitorLabel(node_label="gke-no-default-nvidia-gpu-device-plugin", paused_value="true", add_if_absent=True)
_PLUGIN_PODS = [
    *Reset().stop_pods,
    {"k8s-app": "nvidia-gpu-device-plugin"},
    {"app": "nvidia-device-plugin-daemonset"},
]


def resets_mig_gpu(repair: Repair) -> bool:
    """Whether a reset would cover a GPU with MIG on."""
    snapshot = repair.snapshot
    covered = scope.reset_group(repair)
    gpus = snapshot.health.status.gpus if snapshot.health else []
    if any(gpu.mig_enabled is not None for gpu in gpus):
        return any(gpu.mig_enabled for gpu in gpus if not covered or gpu.pci in covered)
    # A driver that hangs does not say, but the Node's resources do.
    capacity = snapshot.node.capacity if snapshot.node else {}
    return any(count for name, count in capacity.items() if name.startswith("nvidia.com/mig-"))


def monitors(repair: Repair) -> list[MonitorLabel]:
    """The monitors that this node has, and that a node label stops."""
    labels = repair.snapshot.node.labels if repair.snapshot.node else {}
    policy = repair.policy.reset
    listed = [*policy.monitors, *policy.extra_monitors]
    # The API server stored the default list in each policy, so later additions to it are made here.
    if policy.monitors == _DEFAULT:
        listed += _GPU_OPERATOR
        listed += [_GKE] if _GKE_NODE in labels else []
        listed += [MIG_MANAGER] if resets_mig_gpu(repair) else []
    return [monitor for monitor in listed if monitor.add_if_absent or monitor.node_label in labels]


def mig_layout_returns(repair: Repair) -> bool:
    """Whether mig-manager runs on the node and is restarted by a reset."""
    node, label = repair.snapshot.node, MIG_MANAGER.node_label
    if node is None or all(monitor.node_label != label for monitor in monitors(repair)):
        return False
    paused_by_us = node.hold.monitors.get(label) if node.hold else None
    return (paused_by_us.was if paused_by_us else node.labels.get(label)) == "true"


def monitor_pods(repair: Repair) -> list[PodFacts]:
    """The DaemonSet pods that the monitors' labels stop."""
    labels = {monitor.node_label for monitor in monitors(repair)}
    return [pod for pod in scope.evictable(repair) if pod.daemon and pod.selected_labels & labels]


def _daemons_matching(repair: Repair, selectors: list[dict[str, str]]) -> list[PodFacts]:
    daemons = (pod for pod in scope.evictable(repair) if pod.daemon)
    return [pod for pod in daemons if any(each and each.items() <= pod.labels.items() for each in selectors)]


def pods_to_stop(repair: Repair) -> list[PodFacts]:
    """The DaemonSet pods that hold the GPU and that no node label stops."""
    by_label = monitor_pods(repair)
    return [pod for pod in _daemons_matching(repair, repair.policy.reset.stop_pods) if pod not in by_label]


def device_plugin_pods(repair: Repair) -> list[PodFacts]:
    """The pods of the node's device plugin: the GPU Operator's, the stand-alone one, GKE's, or `reset.stopPods`."""
    known = _daemons_matching(repair, _PLUGIN_PODS)
    selected = [pod for pod in scope.evictable(repair) if pod.daemon and _DEVICE_PLUGIN_LABEL in pod.selected_labels]
    return known or selected or _daemons_matching(repair, repair.policy.reset.stop_pods)
