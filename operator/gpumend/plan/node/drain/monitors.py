"""The pods that keep a GPU open without working on it, and how each is made to let go for a reset."""

from collections.abc import Mapping, Sequence

from gpumend.api import dra
from gpumend.api.pods import PodFacts
from gpumend.api.policy import MonitorLabel, Reset
from gpumend.plan import gpu_users, withdrawn
from gpumend.plan.gpu_users import GPU_OPERATOR_SWITCH, Role, has_labels, role_of
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair

MIG_MANAGER = MonitorLabel(node_label=f"{GPU_OPERATOR_SWITCH}mig-manager")
"""It applies the MIG layout only when its pod starts, so pausing it brings back the layout that a reset loses."""
MIG_LAYOUT_LOST = "a reset would lose the MIG layout, and no mig-manager would bring it back"
_DEVICE_PLUGIN_LABEL = f"{GPU_OPERATOR_SWITCH}device-plugin"
_DRA_DRIVER_LABEL = f"{GPU_OPERATOR_SWITCH}dra-driver"
_DEFAULT = Reset().monitors
_GPU_OPERATOR = [
    MonitorLabel(node_label=GPU_OPERATOR_SWITCH + name) for name in ("nvsm", "dra-validator", "dra-driver")
]
_GKE_NODE = "cloud.google.com/gke-accelerator"
_GKE = [
    MonitorLabel(node_label="gke-no-default-nvidia-gpu-device-plugin", paused_value="true", add_if_absent=True),
    MonitorLabel(node_label="cloud.google.com/gke-gpu-driver-version", paused_value="reset"),  # Stops managed DCGM.
]
_WELL_KNOWN = (*gpu_users.DEVICE_PLUGINS, *gpu_users.DRA_PLUGINS, *gpu_users.EXPORTERS)


def resets_mig_gpu(repair: Repair) -> bool:
    """Whether a reset would cover a GPU with MIG on."""
    covered, gpus = scope.reset_group(repair), repair.gpus
    if any(gpu.mig_enabled is not None for gpu in gpus):
        return any(gpu.mig_enabled for gpu in gpus if not covered or gpu.pci in covered)
    # A driver that hangs does not say, but the Node's resources do.
    capacity = repair.snapshot.node.capacity if repair.snapshot.node else {}
    return any(count for name, count in capacity.items() if name.startswith("nvidia.com/mig-"))


def monitors(repair: Repair) -> list[MonitorLabel]:
    """The monitors that this node has, and that a node label stops."""
    labels = repair.snapshot.node.labels if repair.snapshot.node else {}
    policy = repair.policy.reset
    listed = [*policy.monitors, *policy.extra_monitors]
    # The API server stored the default list in each policy, so later additions to it are made here.
    if policy.monitors == _DEFAULT:
        listed += _GPU_OPERATOR
        listed += _GKE if _GKE_NODE in labels else []
        listed += [MIG_MANAGER] if resets_mig_gpu(repair) else []
    return [monitor for monitor in listed if monitor.add_if_absent or monitor.node_label in labels]


def mig_layout_returns(repair: Repair) -> bool:
    """Whether mig-manager runs on the node and is restarted by a reset."""
    node, label = repair.snapshot.node, MIG_MANAGER.node_label
    if node is None or all(monitor.node_label != label for monitor in monitors(repair)):
        return False
    paused_by_us = node.hold.monitors.get(label) if node.hold else None
    return (paused_by_us.was if paused_by_us else node.labels.get(label)) == "true"


def _daemons_matching(repair: Repair, selectors: Sequence[Mapping[str, str]]) -> list[PodFacts]:
    return [pod for pod in scope.evictable(repair) if pod.daemon and has_labels(pod, selectors)]


def _stopped_by_label(repair: Repair) -> list[PodFacts]:
    labels = {monitor.node_label for monitor in monitors(repair)}
    return [pod for pod in scope.evictable(repair) if pod.daemon and pod.selected_labels & labels]


def stopped_by_eviction(repair: Repair) -> list[PodFacts]:
    """The monitors that no node label stops. gpumend's taint keeps them away."""
    listed = repair.policy.reset.stop_pods
    if not listed:
        return []
    named, by_label = _daemons_matching(repair, [*listed, *_WELL_KNOWN]), _stopped_by_label(repair)
    admins = (pod for pod in scope.evictable(repair) if pod.claimed.admin_access and role_of(pod) is Role.MONITOR)
    return [pod for pod in (*named, *(pod for pod in admins if pod not in named)) if pod not in by_label]


def _leaving_by_themselves(repair: Repair) -> list[PodFacts]:
    """The reservations and the IMEX daemons that their own controllers remove once the drain is over."""
    covered = scope.reset_group(repair)
    there = {path for gpu in repair.gpus if not covered or gpu.pci in covered for path in gpu.pods or ()}
    reservations = (pod for pod in repair.details.pods if pod.path in there and role_of(pod) is Role.RESERVATION)
    return [
        *(pod for pod in reservations if not pod.finished),
        *filter(gpu_users.is_imex_daemon, scope.evictable(repair)),
    ]


def running(repair: Repair) -> list[PodFacts]:
    """The pods that have yet to let go."""
    return [*_stopped_by_label(repair), *stopped_by_eviction(repair), *_leaving_by_themselves(repair)]


def _needs_dra_driver(repair: Repair) -> bool:
    """Whether a pod that must go has a claim. Without the driver's plugin it would stay Terminating."""
    return any(pod.claims for pod in running(repair))


def labels_to_pause(repair: Repair) -> list[MonitorLabel]:
    """The monitors' labels that should have their paused value by now. The DRA driver's comes last."""
    found, node = monitors(repair), repair.snapshot.node
    others = [monitor for monitor in found if monitor.node_label != _DRA_DRIVER_LABEL]
    paused_already = node is not None and node.hold is not None and _DRA_DRIVER_LABEL in node.hold.monitors
    return others if others != found and not paused_already and _needs_dra_driver(repair) else found


def pods_to_evict(repair: Repair) -> list[PodFacts]:
    """The monitors that should be asked to leave now. The DRA driver comes last."""
    found = stopped_by_eviction(repair)
    return [pod for pod in found if not (has_labels(pod, gpu_users.DRA_PLUGINS) and _needs_dra_driver(repair))]


def unstoppable(repair: Repair) -> list[PodFacts]:
    """The pods that have a GPU of the reset open, and that neither its drain nor the policy gets rid of."""
    holding = scope.opened_by(repair, scope.reset_group(repair))
    if not holding:
        return []
    evicted = stopped_by_eviction(repair)
    leave = [*scope.in_reset(repair), *(pod for pod in running(repair) if not (pod.may_return and pod in evicted))]
    others = (pod for pod in repair.details.pods if not (pod.finished or scope.is_ours(pod, repair.snapshot.namespace)))
    return [pod for pod in others if pod.path in holding and pod not in leave]


def how_to_stop(pod: PodFacts) -> str:
    """Why an unstoppable pod rules out a reset, and what would make one work."""
    holds = f"{pod.workload} keeps the GPU open"
    if pod.mirror:
        return f"{holds}, and a static pod cannot be stopped; run it as a DaemonSet"
    if f"{GPU_OPERATOR_SWITCH}driver" in pod.selected_labels:
        return f"{holds}, and the driver would go with it; turn off the daemon that the GPU's `holders` name"
    if role_of(pod) is Role.RESERVATION:
        return f"{holds}, and reserves another GPU"
    if pod.may_return:
        return (
            f"{holds} and tolerates gpumend's taint; have it select a node label, and add that to reset.extraMonitors"
        )
    return f"{holds}, and nothing stops it; add its pods' labels to the policy's reset.stopPods"


def device_plugin_pods(repair: Repair) -> list[PodFacts]:
    """The pods of the node's device plugin or DRA driver: a well-known one, or one of `reset.stopPods`."""
    by_dra = dra.DRIVER in withdrawn.short_resources(repair.snapshot)
    switch = _DRA_DRIVER_LABEL if by_dra else _DEVICE_PLUGIN_LABEL
    known = _daemons_matching(repair, gpu_users.DRA_PLUGINS if by_dra else gpu_users.DEVICE_PLUGINS)
    selected = [pod for pod in scope.evictable(repair) if pod.daemon and switch in pod.selected_labels]
    return known or selected or _daemons_matching(repair, repair.policy.reset.stop_pods)
