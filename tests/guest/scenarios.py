"""The scenarios for this release. Each starts from a node in service and leaves one."""

from string import Template

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import CONFIG_MAPS, EVENTS, INCIDENTS, PODS
from tests.guest.build import IMAGE, NODE
from tests.guest.cluster import HERE, PLUGIN_LABEL, XID_94, XID_119, Cluster, check, say
from tests.guest.machine import wait_for

AGENT, OPERATOR = (f"{keys.COMPONENT_LABEL}={component}" for component in ("agent", "operator"))
PORT_DOWN = "rxe0/LinkError/port-down"
_SOFT_ROCE = """\
[ -e /sys/class/infiniband/rxe0 ] && exit
modprobe rdma_rxe
ip link add rail type veth peer name switch
ip link set rail up
ip link set switch up
rdma link add rxe0 type rxe netdev rail
rdma link add rxe1 type rxe netdev eth0
"""


def steps_of(repair: GpuRemediation) -> list[str]:
    return [f"{step.rung} {step.outcome}" for step in repair.status.steps]


def _boot_id(cluster: Cluster) -> str:
    return cluster.guest.shell("cat /proc/sys/kernel/random/boot_id")


def _names(objects: list[Json]) -> list[str]:
    return [each["metadata"]["name"] for each in objects]


def plugin_pod(cluster: Cluster) -> str:
    return wait_for("the device plugin runs", lambda: cluster.running("tenant", "app=device-plugin"))["metadata"]["uid"]


def _refused_pods(cluster: Cluster) -> list[str]:
    """The kinds of the objects in gpumend's namespace whose pod was not admitted."""
    events = cluster.items(EVENTS.within("gpumend"))
    return [event["involvedObject"]["kind"] for event in events if "violates PodSecurity" in event["message"]]


def admit_agent(cluster: Cluster) -> None:
    cluster.kubectl("label", "namespace", "gpumend", "pod-security.kubernetes.io/enforce=privileged")


def load_driver(cluster: Cluster) -> None:
    cluster.guest.shell("systemctl enable --now driver; sync")


def start_workloads(cluster: Cluster) -> None:
    cluster.apply(Template((HERE / "workloads.yaml").read_text()).substitute(IMAGE=IMAGE))


def scale_trainer(cluster: Cluster, replicas: int) -> None:
    cluster.kubectl("--namespace=tenant", "scale", "deployment/trainer", f"--replicas={replicas}")
    if replicas:
        say(f"ok  the agent maps pod {cluster.trainer()} to the GPU")
    else:
        wait_for("the GPU is free", lambda: not cluster.items(PODS, "app=trainer"))


def register(cluster: Cluster) -> None:
    wait_for("the Node registers", cluster.node)
    cluster.kubectl("wait", "node", NODE, "--for=condition=Ready", "--timeout=15m")
    cluster.kubectl("label", "node", NODE, "nvidia.com/gpu.present=true", f"{PLUGIN_LABEL}=true")
    cluster.kubectl("create", "namespace", "gpumend")


def plug_in_port(cluster: Cluster) -> None:
    """Adds a Soft-RoCE device on a virtual cable, whose far end is the link `switch`."""

    def ports() -> dict[str, str]:
        return {port.name: port.state for port in cluster.health().status.rdma_ports or () if port.expected}

    cluster.guest.shell(_SOFT_ROCE)
    wait_for("the agent learns the port", ports)
    check("the device on the default route is left out", ports() == {"rxe0": "Active"}, ports())
    wait_for("the grace after the boot is over", lambda: cluster.health().status.rdma_port_count == 1)


def back_in_service(cluster: Cluster, repair: GpuRemediation, evicted: str) -> None:
    check("the repair succeeded", repair.status.phase == Phase.SUCCEEDED, repair.status)
    check("the GPU's pod was evicted", evicted in [pod.name for pod in repair.status.evicted_pods])
    wait_for("the node is uncordoned", lambda: not cluster.node()["spec"].get("unschedulable"))
    node = cluster.node()
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    check(
        "no cordon, taint or hold is left",
        keys.TAINT not in taints and keys.HOLD not in node["metadata"]["annotations"],
    )
    check("the device plugin offers the GPU again", cluster.allocatable() == 1)
    check("a new pod runs on it", cluster.trainer() != evicted)


def install(cluster: Cluster) -> None:
    notes = cluster.install()
    check("the notes give the mode and the Pod Security label", "ENFORCE" in notes and "enforce=privileged" in notes)
    wait_for("the operator's pod is made", lambda: cluster.items(PODS, OPERATOR))
    refused = wait_for("a pod is refused", lambda: _refused_pods(cluster))
    check("restricted Pod Security admits the operator, and not the agent", set(refused) == {"DaemonSet"}, refused)
    admit_agent(cluster)
    cluster.kubectl("--namespace=gpumend", "rollout", "restart", "daemonset", "gpumend-agent")

    driver = wait_for("the agent reports", lambda: cluster.health().status.driver)
    check("without a driver there is no fault", driver.state == "Unavailable" and not cluster.health().status.faults)
    load_driver(cluster)
    start_workloads(cluster)
    (gpu,) = wait_for("the agent finds the driver", lambda: cluster.health().status.gpus)
    driver = cluster.health().status.driver
    check("a driver that came after the agent was found", driver and driver.root == "/run/nvidia/driver", driver)
    check("the GPU can be reset", gpu.resettable, gpu)

    cluster.guest.shell(f"cat > /dev/kmsg <<'END'\n<4>{XID_119}\nEND")
    say(f"ok  the agent maps pod {cluster.trainer()} to the GPU")
    wait_for("the operator calls the node healthy", lambda: cluster.condition() == ("True", "NoFault"))
    check("an Xid line from user space raised nothing", not cluster.health().status.faults)


def reset(cluster: Cluster) -> None:
    """The stand-in refuses while the pod, the device plugin, the agent or persistence mode holds the GPU."""
    pod, boot, resets = cluster.trainer(), _boot_id(cluster), cluster.guest.parameter("resets")
    plugin = plugin_pod(cluster)
    repair = cluster.follow(cluster.raise_xid())
    check("the device plugin was stopped and started again", plugin_pod(cluster) != plugin)
    check("one reset was enough", steps_of(repair) == ["ResetGPU Succeeded"], repair.status.steps)
    check("it ran once, in the same boot", (cluster.guest.parameter("resets"), _boot_id(cluster)) == (resets + 1, boot))
    check("persistence mode is back on", cluster.guest.parameter("persistence") == 1)
    evidence = repair.status.steps[0].evidence
    check("the Xid line is in the evidence", evidence and any("): 119," in line for line in evidence.kernel_lines))
    back_in_service(cluster, repair, pod)


def withdrawn(cluster: Cluster) -> None:
    """Xid 94 harms only one program, yet NVIDIA's plugin stops offering the GPU until it is restarted."""
    pod, plugin, resets = cluster.trainer(), plugin_pod(cluster), cluster.guest.parameter("resets")
    status = cluster.follow(cluster.raise_xid(XID_94)).status
    check("the fault was the withdrawal", [fault.source for fault in status.faults] == ["DevicePlugin"], status)
    check("a restart cured it", (status.phase, status.reason) == (Phase.SUCCEEDED, "DevicePluginRestarted"), status)
    check("a new plugin offers the GPU", plugin_pod(cluster) != plugin and cluster.allocatable() == 1)
    untouched = (status.cordoned_at, cluster.guest.parameter("resets"), cluster.trainer()) == (None, resets, pod)
    check("nothing was cordoned, reset or evicted", untouched)
    wait_for("the node is healthy again", lambda: cluster.condition() == ("True", "NoFault"))


def stalled(cluster: Cluster) -> None:
    """One rank of a restricted pod sleeps while the other waits, and Yama lets only a process's parent read it."""

    def with_stacks() -> GpuJobIncident | None:
        incidents = map(GpuJobIncident.model_validate, cluster.items(INCIDENTS))
        return next((each for each in incidents if any(group.stack for group in each.status.stacks or ())), None)

    def job_pod() -> str | None:
        pod = cluster.running("tenant", "app=stalled")
        return pod and pod["metadata"]["name"]

    cluster.guest.shell("sysctl kernel.yama.ptrace_scope=1")
    scale_trainer(cluster, 0)
    cluster.apply(Template((HERE / "stalled_job.yaml").read_text()).substitute(IMAGE=IMAGE))
    pod = wait_for("the job runs", job_pod)
    say("the job runs")
    status = wait_for("an incident has the ranks' stacks", with_stacks).status
    say(f"    {status.summary}")
    suspects = [(suspect.rank, suspect.place) for suspect in status.suspects]
    check("the rank that sleeps is named with its line", suspects == [(1, "train.py:4")], status)
    check("it is not proven, and nothing was evicted", not status.proven and job_pod() == pod, status)

    cluster.shell("kubectl gpumend restart job/stalled --namespace tenant --yes")
    wait_for("a restart brings a new pod", lambda: job_pod() not in (None, pod))
    check("the stacks outlive the restart", with_stacks())
    check("the node was never held", not cluster.held())
    cluster.kubectl("--namespace=tenant", "delete", "job/stalled", "--cascade=foreground")
    say("the job is deleted")
    scale_trainer(cluster, 1)


def rdma(cluster: Cluster) -> None:
    """The kernel's own RDMA stack reports a link that goes down."""
    pod, boot, resets = cluster.trainer(), _boot_id(cluster), cluster.guest.parameter("resets")
    plug_in_port(cluster)

    say("the far end of the cable goes down")
    name = cluster.next_repair(lambda: cluster.guest.shell("ip link set switch down"))
    wait_for("the node is cordoned", cluster.held)
    status = cluster.health().status
    check("the node is held for the port", [f.id for f in status.faults] == [PORT_DOWN], status.faults)
    check("the GPU is not blamed", status.gpus[0].state == "OK", status.gpus)

    cluster.guest.shell("ip link set switch up")
    say("the cable is back")
    repair = cluster.follow(name)
    check("the repair succeeded", repair.status.phase == Phase.SUCCEEDED, repair.status)
    check("it only waited", (repair.status.reason, steps_of(repair)) == ("Recovered", []), repair.status)
    answer = cluster.health().status.order
    check("the RDMA check confirmed the cure", answer and "rdma" in answer.message, answer)
    wait_for("the node is uncordoned", lambda: not cluster.node()["spec"].get("unschedulable"))
    untouched = (cluster.guest.parameter("resets"), _boot_id(cluster), cluster.trainer()) == (resets, boot, pod)
    check("nothing was reset, rebooted or evicted", untouched)


def reboot(cluster: Cluster) -> None:
    pod, boot = cluster.trainer(), _boot_id(cluster)
    repair = cluster.follow(cluster.raise_xid(wedged=1))
    cluster.guest.connect()
    check(
        "the reset failed, and a reboot cured it",
        steps_of(repair) == ["ResetGPU Failed", "RebootNode Succeeded"],
        repair.status.steps,
    )
    seen = {_boot_id(cluster), cluster.health().status.boot_id, cluster.node()["status"]["nodeInfo"]["bootID"]}
    check("guest, agent and kubelet agree on a new boot ID", len(seen) == 1 and boot not in seen, seen)
    journal = cluster.guest.shell("journalctl --boot=-1 --quiet --identifier=gpumend --identifier=systemd")
    check("the reason is in the last boot's journal", "gpumend: rebooting this node" in journal, journal[-2000:])
    check(
        "the reboot was graceful",
        "Reached target reboot.target" in journal and "forcing it" not in cluster.guest.console.read_text(),
    )
    back_in_service(cluster, repair, pod)


def forced(cluster: Cluster) -> None:
    """The driver hangs the kernel's own shutdown, after systemd has killed the agent and everything else."""
    pod, boot = cluster.trainer(), _boot_id(cluster)
    repair = cluster.follow(cluster.raise_xid(wedged=1, hang_at_reboot=1))
    cluster.guest.connect()
    _, hung, afterwards = cluster.guest.console.read_text().partition("hanging in the kernel's shutdown")
    check("the graceful reboot hung, and the forced one followed", hung and "forcing it" in afterwards)
    check("the boot ID is new", _boot_id(cluster) != boot)
    back_in_service(cluster, repair, pod)


def uninstall(cluster: Cluster) -> None:
    """In the middle of a reset, with the device plugin paused."""
    cluster.trainer()
    name = cluster.raise_xid(reset_seconds=900)
    wait_for("the device plugin is paused", lambda: cluster.node()["metadata"]["labels"][PLUGIN_LABEL] == "false")
    wait_for("the reset begins", lambda: cluster.guest.parameter("persistence") == 0)
    printed = cluster.helm("uninstall")
    check("the paused device plugin was restored", cluster.node()["metadata"]["labels"][PLUGIN_LABEL] == "true")
    check("the faulty node stays cordoned", cluster.node()["spec"].get("unschedulable"))
    check("Helm printed its name", NODE in printed, printed)
    check("the record is kept", cluster.repair(name).status.faults)
    wait_for("gpumend's pods are gone", lambda: not cluster.items(PODS, AGENT) + cluster.items(PODS, OPERATOR))
    check("the agent turned persistence mode back on as it left", cluster.guest.parameter("persistence") == 1)
    wait_for("the pause is gone", lambda: keys.PAUSE_CONFIG_MAP not in _names(cluster.items(CONFIG_MAPS)))
    kinds = "clusterroles,validatingadmissionpolicies,roles"
    left = cluster.kubectl("get", kinds, "--all-namespaces", f"--selector={keys.APP_LABEL}=gpumend", "--output=name")
    check("no role or admission policy is left", not left, left)

    cluster.shell(f"kubectl gpumend cleanup --release {NODE} --yes; kubectl delete -f charts/gpumend/crds")
    check("the manual's command returns the node", not cluster.node()["spec"].get("unschedulable"))
    cluster.guest.set_parameters(reset_seconds=0)
