"""Workloads and policies for the sandbox."""

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.sandbox.kubelet import GPU, PLUGIN_LABEL

PLUGIN_SWITCH = "nvidia.com/gpu.deploy.device-plugin"
GPU_NODE_LABELS = {"nvidia.com/gpu.present": "true", PLUGIN_SWITCH: "true"}
DRA_SWITCH = "nvidia.com/gpu.deploy.dra-driver"
DRA_NODE_LABELS = {"nvidia.com/gpu.present": "true", DRA_SWITCH: "true"}
STARTUP_TAINT = "sandbox.gpumend.dev/untested"

SHORT_TIMERS: Json = {
    "timers": {"stuckAfter": "5s", "settle": "1s", "recheck": "1s", "reset": "60s", "reboot": "60s", "verify": "60s"},
    "drain": {"blockedAfter": "20s", "retryAfter": "5s", "quietFor": "2s", "noticePeriod": "20s"},
}
"""`terminationMargin` keeps its default: on a busy machine, a simulated kubelet needs seconds to end a pod."""


def policy(name: str, spec: Json) -> Json:
    return {"apiVersion": keys.API_VERSION, "kind": "GpuRemediationPolicy", "metadata": {"name": name}, "spec": spec}


def pod_spec(gpus: int = 0, **more: object) -> Json:
    container: Json = {"name": "main", "image": "simulated"}
    if gpus:
        container["resources"] = {"limits": {GPU: gpus}}
    return {
        "containers": [container],
        "terminationGracePeriodSeconds": 2,
        "automountServiceAccountToken": False,
        **more,
    }


def _workload(
    kind: str, name: str, labels: dict[str, str], pod: Json, annotations: dict[str, str] | None = None
) -> Json:
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def deployment(name: str, replicas: int, pod: Json, annotations: dict[str, str] | None = None) -> Json:
    body = _workload("Deployment", name, {"app": name}, pod, annotations)
    body["spec"]["replicas"] = replicas
    return body


def device_plugin(name: str, node_selector: dict[str, str], labels: dict[str, str]) -> Json:
    """A DaemonSet that stands in for NVIDIA's device plugin. Like that, it tolerates just the GPU taint."""
    pod = pod_spec(nodeSelector=node_selector, tolerations=[{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}])
    return _workload("DaemonSet", name, {**labels, PLUGIN_LABEL: name}, pod)


def disruption_budget(app: str, **limit: int) -> Json:
    spec = {"selector": {"matchLabels": {"app": app}}, **limit}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}
