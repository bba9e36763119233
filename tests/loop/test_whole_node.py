"""Signals, `expect`, shared incidents and preexisting faults on a real API server. Only `accept` needs an agent."""

import re
import subprocess
import time

import pytest

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, NODES, POLICIES, REMEDIATIONS
from gpumend.sandbox import manifests
from tests.cluster import did, eventually
from tests.plan.test_cloud_notices import RECIPES

QUICK = {"clearFor": "0s", "settle": "0s"}
PORT = {"id": "probe/mlx5_0", "kind": "LinkError", "component": "NIC", "device": "mlx5_0", "pci": "0000:0c:00"}

# What each provider puts on a Node, written down apart from the recipes, and the step that must follow.
SIGNALS = {
    "node-problem-detector": [
        ("condition", "KernelDeadlock", "True", "RebootNode"),
        ("condition", "ReadonlyFilesystem", "True", "RebootNode"),
        ("condition", "XfsShutdown", "True", "RebootNode"),
        ("condition", "CperHardwareErrorFatal", "True", "Quarantine"),
    ],
    "gke": [
        ("label", "cloud.google.com/scheduled-maintenance-time", str(int(time.time()) + 3600), "WaitForRecovery"),
        ("label", "cloud.google.com/active-node-maintenance", "ONGOING", "WaitForRecovery"),
        ("taint", "cloud.google.com/impending-node-termination", "", "WaitForRecovery"),
    ],
    "aks": [("condition", "VMEventScheduled", "True", "WaitForRecovery")],
    "eks": [("taint", "aws-node-termination-handler/scheduled-maintenance", "instance-event-1", None)],
    "oke": [("condition", "oci.oraclecloud.com/MaintenanceFault", "True", "WaitForRecovery")],
    "nebius": [("condition", "NebiusMaintenanceScheduled", "True", None)],
}


def apply_recipe(cluster, name, policy, directory):
    """Runs the command in the recipe's comment, with the policy's name changed as that says."""
    text = re.sub(r"\bdefault\b", policy, RECIPES[name].read_text())
    (directory / RECIPES[name].name).write_text(text)
    (command,) = re.findall(r"^# +(kubectl .*)", text, re.M)
    environment = {**cluster.plane.environment, "PATH": cluster.sandbox.search_path()}
    return subprocess.run(["/bin/sh", "-c", command], cwd=directory, env=environment, capture_output=True, text=True)


def signal(cluster, node, sort, key, value):
    """Sets a signal, or takes it away if `value` is None."""
    if sort == "condition":
        patch = {"status": {"conditions": [{"type": key, "status": value or "False"}]}}
        cluster.api.patch(NODES, node, patch, subresource="status", kind="strategic")
    elif sort == "label":
        cluster.api.patch(NODES, node, {"metadata": {"labels": {key: value}}})
    else:
        done = cluster.kubectl("taint", "node", node, f"{key}-" if value is None else f"{key}={value}:NoSchedule")
        assert done.returncode == 0, done.stderr


def wait_for_step(cluster, node, step):
    if step is None:
        eventually(lambda: (cluster.node(node).condition or [None])[0] == "False")
    else:
        eventually(lambda: any(record.status.rung == step for record in cluster.records(node)))
    eventually(lambda: cluster.node(node).cordoned == (step is not None))


def wait_for_return(cluster, node):
    eventually(lambda: cluster.node(node).condition[0] != "False" and not cluster.node(node).cordoned)


@pytest.mark.parametrize("name", sorted(RECIPES.keys() | SIGNALS.keys()))
def test_a_recipe_adds_only_its_signals_to_a_policy_and_each_acts_with_no_agent(cluster, pool, name, tmp_path):
    own, signals = {"name": "own", "label": {"key": "example.com/own"}}, SIGNALS[name]
    rules = [{"match": {"xids": [79]}, "mode": "Approve"}]
    pool.policy(timers=QUICK, budget={"maxQuarantined": 9}, rules=rules, nodeSignals=[own])
    before = cluster.api.get(POLICIES, pool.name)["spec"]
    done = apply_recipe(cluster, name, pool.name, tmp_path)
    assert done.returncode == 0, done.stderr
    spec = cluster.api.get(POLICIES, pool.name)["spec"]
    others = [each for each in spec["nodeSignals"] if each["name"] == "own"]
    assert (spec | {"nodeSignals": others}, len(spec["nodeSignals"])) == (before, len(signals) + 1)

    nodes = [kubelet.name for kubelet in pool.add(len(signals), agent=False)]
    for node, (sort, key, value, step) in zip(nodes, signals, strict=True):
        signal(cluster, node, sort, key, value)
        wait_for_step(cluster, node, step)
        if step in (None, "WaitForRecovery"):
            signal(cluster, node, sort, key, None)
            if name == "oke":
                assert cluster.gpumend("release", node, "--yes").returncode == 0
            wait_for_return(cluster, node)


def test_a_recipe_creates_no_policy_that_could_take_nodes(cluster, tmp_path):
    assert "NotFound" in apply_recipe(cluster, "gke", "absent", tmp_path).stderr
    assert cluster.api.get(POLICIES, "absent") is None


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ({}, "exactly one of"),
        ({"label": {"key": "a"}, "taint": {"key": "a"}}, "exactly one of"),
        ({"taint": {"key": keys.TAINT}}, "would never return"),
        ({"condition": {"type": "a"}, "leadTime": "1h"}, "needs a label or a taint"),
        ({"label": {"key": "a"}, "remedy": "RebootNode", "evict": False}, "need the remedy WaitForRecovery"),
    ],
)
def test_a_signal_that_cannot_work_is_refused(cluster, entry, why):
    with pytest.raises(ApiError, match=why):
        cluster.api.create(POLICIES, manifests.policy("refused", {"nodeSignals": [{"name": "n", **entry}]}))


def test_a_typo_in_expect_and_a_failed_switch_each_show_once_in_the_policy(cluster, pool):
    nodes = pool.add(3, agent=False)
    pool.policy(expect={"gpus": 20}, timers=QUICK, budget={"maxCordoned": 2})
    (shortfall,) = eventually(lambda: pool.policy_status().get("shortfalls"))
    assert (shortfall["resource"], shortfall["nodes"], pool.policy_status()["cordoned"]) == ("gpus", 3, 0)

    for kubelet in nodes:
        pool.write_fault(kubelet, **PORT, remedy="RebootNode")
    (incident,) = eventually(lambda: pool.policy_status().get("sharedIncidents"))
    assert (incident["id"], incident["members"]) == ("NIC/LinkError", pool.nodes)
    eventually(lambda: sum(bool(r.status.shared_incidents) for node in pool.nodes for r in cluster.records(node)) == 3)

    def waits():
        found = (cluster.records(node)[0].status.waiting for node in pool.nodes)
        return sorted(wait.reason for wait in found if wait)

    eventually(lambda: waits() == ["CordonBudget", "SharedIncident", "SharedIncident"])

    for node in pool.nodes:
        cluster.api.patch(HEALTHS, node, {"status": {"faults": []}}, subresource="status")
    eventually(lambda: "sharedIncidents" not in pool.policy_status())
    eventually(lambda: not any(cluster.node(node).cordoned for node in pool.nodes))


@pytest.mark.parametrize("command", ["accept", "repair"])
def test_a_person_accepts_a_preexisting_fault_and_approves_its_drain(cluster, pool, command):
    pool.policy(mode="Approve", timers=QUICK | {"sharedWithin": "0s"})
    kubelet = pool.node()
    pool.deploy(kubelet, "train")
    pool.write_fault(kubelet, **PORT, remedy="WaitForRecovery", preexisting=True)
    eventually(lambda: "PreexistingFault" in (cluster.node(kubelet.name).condition or ()))
    assert not cluster.node(kubelet.name).cordoned

    done = cluster.gpumend(command, kubelet.name, "--yes")
    assert done.returncode == 0, done.stderr
    cluster.record(kubelet.name, "Approval")
    done = cluster.gpumend("approve", kubelet.name, "--yes")
    assert done.returncode == 0, done.stderr
    assert len(cluster.record(kubelet.name, "WaitForRecovery").status.evicted_pods) == 1
    assert not did(kubelet, "reset")


def test_nobody_can_ask_for_a_wait_as_a_step(cluster):
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuRemediation", "metadata": {"name": "refused"}}
    with pytest.raises(ApiError, match="Unsupported value"):
        cluster.api.create(REMEDIATIONS, {**body, "spec": {"nodeName": "none", "step": "WaitForRecovery"}})
