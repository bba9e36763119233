"""The scenarios in which a pod or the node only looks well."""

import time
from string import Template

from gpumend.api.incident import GpuJobIncident, IncidentPhase
from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import INCIDENTS, PODS
from tests.guest.build import IMAGE, STAND_INS
from tests.guest.cluster import HERE, Cluster, check, say
from tests.guest.machine import wait_for
from tests.guest.scenarios import plugin_pod, scale_trainer

_PLUGIN = "/opt/device-plugin/plugin"
_PLUGIN_SETTLES = 35
"""Seconds. Rejections just after a device plugin's start are not held against the node."""


def server(cluster: Cluster) -> None:
    """The agent learns the pod's port and annotations from containerd, and asks inside the pod's own network."""

    def restarted() -> GpuJobIncident | None:
        incidents = map(GpuJobIncident.model_validate, cluster.items(INCIDENTS))
        return next((each for each in incidents if each.status.server and each.status.phase.closed), None)

    scale_trainer(cluster, 0)
    cluster.apply(Template((HERE / "hung_server.yaml").read_text()).substitute(IMAGE=IMAGE))
    pod = wait_for("the server runs", lambda: cluster.running("tenant", "app=server"))["metadata"]["uid"]
    say("the server runs")
    incident = wait_for("the server is restarted", restarted)
    status = incident.status
    say(f"    {status.summary}")
    check("the incident is its Deployment's", incident.path == "tenant/Deployment/server", incident.path)
    found = status.phase, status.proven, status.pod_uid, status.server.port, status.server.requests
    check("its pod was restarted for a proven hang", found == (IncidentPhase.RESTARTED, True, pod, 8000, 2), status)
    check("the node was never held", not cluster.held())
    cluster.kubectl("--namespace=tenant", "delete", "deployment/server", "--cascade=foreground")
    scale_trainer(cluster, 1)


def _with_stand_in_plugin(cluster: Cluster) -> None:
    """Only the stand-in can be told to fail. The next start brings back the plugin that was there."""
    cluster.guest.send({"opt/device-plugin/stand-in": STAND_INS / "device_plugin.py"})
    if cluster.guest.shell(f"cmp -s {_PLUGIN} /opt/device-plugin/stand-in || echo differs"):
        earlier = plugin_pod(cluster)
        cluster.guest.shell("cd /opt/device-plugin; mv plugin usual; mv stand-in plugin")
        cluster.kubectl("--namespace=tenant", "delete", "pods", "--selector=app=device-plugin")
        wait_for("another plugin runs", lambda: plugin_pod(cluster) != earlier)
        wait_for(
            "it listens", lambda: cluster.guest.shell("ls /var/lib/kubelet/device-plugins | grep stand-in || true")
        )
        wait_for("it offers the GPU", cluster.allocatable)
        cluster.guest.shell("cd /opt/device-plugin; mv usual plugin")


def rejects(cluster: Cluster) -> None:
    """The device plugin offers the GPU and fails every allocation, so the kubelet rejects the trainer's pods."""

    def fail_allocations() -> None:
        cluster.guest.shell("touch /var/lib/kubelet/device-plugins/fail")
        cluster.kubectl("--namespace=tenant", "scale", "deployment/trainer", "--replicas=1")

    scale_trainer(cluster, 0)
    _with_stand_in_plugin(cluster)
    plugin, resets = plugin_pod(cluster), cluster.guest.parameter("resets")
    time.sleep(_PLUGIN_SETTLES)
    status = cluster.follow(cluster.next_repair(fail_allocations)).status
    failed = [pod["status"] for pod in cluster.items(PODS, "app=trainer") if pod["status"]["phase"] == "Failed"]
    say(f"    {len(failed)} pods failed; the first has {failed[0]}")
    check("the kubelet rejected them", {each["reason"] for each in failed} == {"UnexpectedAdmissionError"}, failed)
    check("the node was cordoned for that", status.cordoned_at and status.faults[0].code == "rejects-pods", status)
    check("a restart cured it", (status.phase, status.reason) == (Phase.SUCCEEDED, "DevicePluginRestarted"), status)
    check(
        "only the plugin was restarted", plugin_pod(cluster) != plugin and not status.steps and not status.evicted_pods
    )
    wait_for("the node is uncordoned", lambda: not cluster.node()["spec"].get("unschedulable"))
    say(f"ok  the kubelet starts pod {cluster.trainer()}")
    check("nothing was reset", cluster.guest.parameter("resets") == resets)
    cluster.kubectl("--namespace=tenant", "delete", "pods", "--field-selector=status.phase=Failed")
