"""Each one starts from a node in service and, but for the last, leaves one."""

import json

from gpumend.api import keys
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from tests.guest.build import NODE
from tests.guest.cluster import HERE, PLUGIN_LABEL, XID_119, Cluster, check, say
from tests.guest.machine import wait_for

ENFORCE = "--set=policy.spec.mode=Enforce"
AGENT, OPERATOR = (f"{keys.COMPONENT_LABEL}={component}" for component in ("agent", "operator"))
REPAIR_SECONDS = 1500
# A unit, so that the port is there again after a later scenario's reboot.
_SOFT_ROCE_UNIT = """\
[Unit]
After=systemd-networkd.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=modprobe rdma_rxe
ExecStart=ip link add rail type veth peer name switch
ExecStart=ip link set rail up
ExecStart=ip link set switch up
ExecStart=rdma link add rxe0 type rxe netdev rail
ExecStart=rdma link add rxe1 type rxe netdev eth0
[Install]
WantedBy=multi-user.target
"""


def _steps(repair: GpuRemediation) -> list[str]:
    return [f"{step.rung} {step.outcome}" for step in repair.status.steps]


def _boot_id(cluster: Cluster) -> str:
    return cluster.guest.shell("cat /proc/sys/kernel/random/boot_id")


def _own_pods(cluster: Cluster) -> set[str | None]:
    """The names of the agent and the operator. None for one that is not ready."""
    return {(pod := cluster.running("gpumend", role)) and pod["metadata"]["name"] for role in (AGENT, OPERATOR)}


def _back_in_service(cluster: Cluster, repair: GpuRemediation, evicted: str) -> None:
    check("the repair succeeded", repair.status.phase == Phase.SUCCEEDED, repair.status)
    check("the GPU's pod was evicted", evicted in [pod.name for pod in repair.status.evicted_pods])
    wait_for("the node is uncordoned", lambda: not cluster.node()["spec"].get("unschedulable"), 60)
    node = cluster.node()
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    check(
        "no cordon, taint or hold is left",
        keys.TAINT not in taints and keys.HOLD not in node["metadata"]["annotations"],
    )
    check("the device plugin offers the GPU again", node["status"]["allocatable"]["nvidia.com/gpu"] == "1")
    check("a new pod runs on it", cluster.trainer() != evicted)


def install(cluster: Cluster) -> None:
    wait_for("the Node registers", cluster.node)
    cluster.kubectl("wait", "node", NODE, "--for=condition=Ready", "--timeout=300s")
    cluster.kubectl("label", "node", NODE, "nvidia.com/gpu.present=true", f"{PLUGIN_LABEL}=true")
    notes = cluster.helm("install", "--create-namespace", ENFORCE)
    check("the notes give the mode and the Pod Security label", "ENFORCE" in notes and "enforce=privileged" in notes)
    wait_for("the operator runs", lambda: cluster.running("gpumend", OPERATOR), 600)
    check("restricted Pod Security admits the operator, and not the agent", not cluster.running("gpumend", AGENT))
    cluster.kubectl("label", "namespace", "gpumend", "pod-security.kubernetes.io/enforce=privileged")
    cluster.kubectl("--namespace=gpumend", "rollout", "restart", "daemonset", "gpumend-agent")

    driver = wait_for("the agent reports", lambda: cluster.health().status.driver, 600)
    check("without a driver there is no fault", driver.state == "Unavailable" and not cluster.health().status.faults)
    cluster.guest.shell("systemctl enable --now driver; sync")
    (gpu,) = wait_for("the agent finds the driver", lambda: cluster.health().status.gpus)
    driver = cluster.health().status.driver
    check("a driver that came after the agent was found", driver and driver.root == "/run/nvidia/driver", driver)
    check("the GPU can be reset", gpu.resettable, gpu)

    cluster.guest.shell(f"cat > /dev/kmsg <<'END'\n<4>{XID_119}\nEND")
    cluster.kubectl("apply", "--filename", HERE / "workloads.yaml")
    say(f"ok  the agent maps pod {cluster.trainer()} to the GPU")
    check("an Xid line from user space raised nothing", not cluster.health().status.faults)


def reset(cluster: Cluster) -> None:
    """The stand-in refuses while the pod, the device plugin, the agent or persistence mode holds the GPU."""
    pod, boot, resets = cluster.trainer(), _boot_id(cluster), cluster.guest.parameter("resets")
    repair = cluster.follow(cluster.raise_xid(), REPAIR_SECONDS)
    check("one reset was enough", _steps(repair) == ["ResetGPU Succeeded"], repair.status.steps)
    check("it ran once, in the same boot", (cluster.guest.parameter("resets"), _boot_id(cluster)) == (resets + 1, boot))
    check("persistence mode is back on", cluster.guest.parameter("persistence") == 1)
    evidence = repair.status.steps[0].evidence
    check("the Xid line is in the evidence", evidence and any("): 119," in line for line in evidence.kernel_lines))
    _back_in_service(cluster, repair, pod)


def rdma(cluster: Cluster) -> None:
    """A Soft-RoCE device on a virtual cable. The kernel's own RDMA stack reports the link that goes down."""

    def ports() -> dict[str, str]:
        return {port.name: port.state for port in cluster.health().status.rdma_ports or () if port.expected}

    pod, boot, resets = cluster.trainer(), _boot_id(cluster), cluster.guest.parameter("resets")
    cluster.guest.send({"etc/systemd/system/soft-roce.service": _SOFT_ROCE_UNIT})
    cluster.guest.shell("systemctl enable --now soft-roce; sync")
    wait_for("the agent learns the port", ports)
    check("the device on the default route is left out", ports() == {"rxe0": "Active"}, ports())
    wait_for("the grace after the boot is over", lambda: cluster.health().status.rdma_port_count == 1, 700)

    before = cluster.repair_names()
    cluster.guest.shell("ip link set switch down")
    say("the far end of the cable is down")
    name = wait_for("a repair begins", lambda: cluster.repair_names() - before, 180).pop()
    wait_for("the node is cordoned", cluster.held, 120)
    status = cluster.health().status
    check("the node is held for the port", [f.id for f in status.faults] == ["rxe0/LinkError/port-down"], status.faults)
    check("the GPU is not blamed", status.gpus[0].state == "OK", status.gpus)

    cluster.guest.shell("ip link set switch up")
    say("the cable is back")
    repair = cluster.follow(name, REPAIR_SECONDS)
    check("the repair succeeded", repair.status.phase == Phase.SUCCEEDED, repair.status)
    check("it only waited", (repair.status.reason, _steps(repair)) == ("Recovered", []), repair.status)
    answer = cluster.health().status.order
    check("the RDMA check confirmed the cure", answer and "rdma" in answer.message, answer)
    wait_for("the node is uncordoned", lambda: not cluster.node()["spec"].get("unschedulable"), 60)
    untouched = (cluster.guest.parameter("resets"), _boot_id(cluster), cluster.trainer()) == (resets, boot, pod)
    check("nothing was reset, rebooted or evicted", untouched)


def reboot(cluster: Cluster) -> None:
    """A disruption budget holds the repair in its drain while Helm upgrades the release."""
    pod, boot = cluster.trainer(), _boot_id(cluster)
    cluster.kubectl("--namespace=tenant", "create", "pdb", "keep", "--selector=app=trainer", "--min-available=1")
    name = cluster.raise_xid(wedged=1)
    wait_for("the node is cordoned", cluster.held, 120)
    say("ok  the node is cordoned")

    crd = "crd/gpuremediations.gpumend.dev"
    cluster.kubectl("patch", crd, "--type=merge", "--patch", json.dumps({"spec": {"names": {"shortNames": ["older"]}}}))
    uid = cluster.repair(name).metadata.uid
    before = _own_pods(cluster)
    cluster.helm("upgrade", ENFORCE, "--set=logFormat=json", "--set=agent.forceRebootAfter=150s")
    check(
        "helm upgrade brought the CRD up to date",
        "older" not in cluster.kubectl("get", crd, "-ojsonpath={.spec.names}"),
    )
    wait_for("agent and operator are replaced", lambda: not _own_pods(cluster) & (before | {None}), 600)
    check("the repair and its cordon outlived the upgrade", cluster.repair(name).metadata.uid == uid and cluster.held())
    check("the disruption budget held", cluster.trainer() == pod)
    cluster.kubectl("--namespace=tenant", "delete", "pdb", "keep")

    repair = cluster.follow(name, REPAIR_SECONDS)
    check(
        "the reset failed, and a reboot cured it",
        _steps(repair) == ["ResetGPU Failed", "RebootNode Succeeded"],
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
    _back_in_service(cluster, repair, pod)


def forced(cluster: Cluster) -> None:
    """The driver hangs the kernel's own shutdown, after systemd has killed the agent and everything else."""
    if "150s" not in cluster.kubectl("get", "daemonsets", "--namespace=gpumend", "--output=json"):
        cluster.helm("upgrade", ENFORCE, "--set=agent.forceRebootAfter=150s", "--wait")
    pod, boot = cluster.trainer(), _boot_id(cluster)
    repair = cluster.follow(cluster.raise_xid(wedged=1, hang_at_reboot=1), REPAIR_SECONDS)
    _, hung, afterwards = cluster.guest.console.read_text().partition("hanging in the kernel's shutdown")
    check("the graceful reboot hung, and the forced one followed", hung and "forcing it" in afterwards)
    check("the boot ID is new", _boot_id(cluster) != boot)
    _back_in_service(cluster, repair, pod)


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
    wait_for("gpumend's pods are gone", lambda: not cluster.items("pods", "--namespace=gpumend", f"--selector={AGENT}"))
    check("the agent turned persistence mode back on as it left", cluster.guest.parameter("persistence") == 1)
    wait_for("the pause is gone", lambda: "gpumend-pause" not in cluster.kubectl("get", "configmaps", "-n", "gpumend"))
    left = cluster.items("clusterroles,validatingadmissionpolicies,roles", "-A", f"--selector={keys.APP_LABEL}=gpumend")
    check("no role or admission policy is left", not left, [item["metadata"]["name"] for item in left])


OPTIONAL = {scenario.__name__: scenario for scenario in (reset, rdma, reboot, forced, uninstall)}
