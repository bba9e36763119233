"""What the commands say of nodes that planned work cannot take, or cannot empty. No operator runs here."""

import pytest

from gpumend.api import keys
from gpumend.kube.resources import MAINTENANCES, NODES, PODS, Collection
from gpumend.plan.maintenance import rollout
from gpumend.sandbox import manifests
from tests.cli.incidents import ago
from tests.cli.test_advice import open_record
from tests.cli.test_whole_node import findings, page

QUARANTINE = [{"rung": "Quarantine", "outcome": "Succeeded", "startedAt": ago(minutes=1)}]


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


@pytest.fixture(autouse=True)
def no_work_left(cluster):
    yield
    for name in cluster.api.names(MAINTENANCES):
        cluster.api.delete(MAINTENANCES, name)


@pytest.fixture
def run_pod(cluster):
    where, names = PODS.within("default"), []

    def run(name, node, gpus, kind, labels=None, **spec):
        owner = {"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": name, "controller": True}
        names.append(name)
        meta = {"name": name, "ownerReferences": [owner], "labels": labels or {}}
        cluster.api.create(where, {"metadata": meta, "spec": manifests.pod_spec(gpus, nodeName=node, **spec)})

    yield run
    for name in names:
        cluster.api.delete(where, name, gracePeriodSeconds=0)


def test_yes_hides_neither_the_plan_nor_that_a_node_cannot_be_taken(cluster, fleet, cli):
    fleet.policy(mode="Enforce")
    fleet.node("free")
    fleet.node("paused")
    cluster.api.patch(NODES, "paused", {"metadata": {"annotations": {keys.PAUSED: "cabling"}}})
    done = cli("maintain", "free", "paused", "--step=Hold", "--yes", "-o", "json")
    assert "Hold on 2 nodes" in done.err and "not yet: it is paused" in done.err
    assert done.json["warnings"] == ["paused cannot be taken now: it is paused."]


def test_work_with_a_selector_is_for_the_nodes_in_its_plan(cluster, fleet, cli):
    fleet.policy(mode="Enforce")
    fleet.node("planned", {"kernel": "old"})
    fleet.node("later")
    cli("maintain", "-l", "kernel=old", "--step=RebootNode", "--name=kernel", "--yes")
    selection = cluster.api.get(MAINTENANCES, "kernel")["spec"]["selectedNodes"]
    assert [rollout.is_selected(node, selection) for node in ("planned", "later")] == [True, False]
    cluster.api.patch(NODES, "later", {"metadata": {"labels": {"kernel": "old"}}})
    assert "also covers planned." in page(cli, "maintain", "-l", "kernel=old", "--step=Test", "--dry-run")
    changed = cluster.kubectl("patch", "gpumaintenance", "kernel", "--type=merge", '-p={"spec":{"selectedNodes":null}}')
    assert "selectedNodes cannot be changed" in changed.stderr


def test_a_node_whose_gpus_belong_to_a_daemon_set_is_not_idle(fleet, run_pod, cli):
    fleet.policy(mode="Enforce")
    fleet.node("slurm", gpus=[{"pci": "0000:07:00", "state": "OK", "pods": ["default/slurmd"]}])
    fleet.node("logging")
    run_pod("slurmd", "slurm", 1, "DaemonSet")
    run_pod("fluentd", "logging", 0, "DaemonSet")
    shown = page(cli, "maintain", "slurm", "logging", "--step=RebootNode", "--dry-run")
    assert shown.count("idle") == 1 and "logging now idle" in shown
    assert "its GPUs belong to default/DaemonSet/slurmd" in shown and "! A DaemonSet's pod has GPUs on slurm." in shown
    assert "waits for default/DaemonSet/slurmd" in shown
    assert findings(cli, "DaemonSetHasGpus") == {"default/DaemonSet/slurmd": ["slurm"]}


def test_explain_names_the_pods_on_a_quarantined_node_and_the_way_to_empty_it(fleet, store, run_pod, cli, user):
    fleet.policy(mode="Enforce")
    fleet.node("rma")
    store(open_record("rma", phase="Quarantined", steps=QUARANTINE))
    run_pod("fluentd", "rma", 0, "DaemonSet")
    assert "--step Hold" not in page(cli, "explain", "rma")
    run_pod("web", "rma", 0, "StatefulSet")
    shown = page(cli, "explain", "rma", user("viewer"))
    assert "default/web" in shown and "fluentd" not in shown and "kubectl gpumend maintain rma --step Hold" in shown
    assert cli("explain", "rma", "-o", "json").json["runningPods"] == ["default/web"]


def test_preflight_says_which_holders_rule_out_a_reset_and_what_would_make_it_work(cluster, fleet, run_pod, cli):
    fleet.policy(mode="Enforce")
    holding = ["metrics", "dcgm-server", "admin", "privileged"]
    gpu = {"pci": "0000:07:00", "state": "OK", "holders": holding, "openedBy": [f"default/{pod}" for pod in holding]}
    fleet.node("held", {"kubernetes.azure.com/cluster": "c"}, gpus=[gpu])
    namespaces, admin_access = Collection("v1", "namespaces"), {"resource.kubernetes.io/admin-access": "true"}
    cluster.api.patch(namespaces, "default", {"metadata": {"labels": admin_access}})
    request = {"name": "all", "exactly": {"deviceClassName": "gpu.nvidia.com", "adminAccess": True}}
    claim = {"metadata": {"name": "watch"}, "spec": {"devices": {"requests": [request]}}}
    cluster.api.create(Collection("resource.k8s.io/v1", "resourceclaims", "default"), claim)
    run_pod("metrics", "held", 0, "DaemonSet")
    run_pod("dcgm-server", "held", 0, "DaemonSet", {"k8s-app": "dcgm-server"})
    run_pod("admin", "held", 0, "DaemonSet", resourceClaims=[{"name": "all", "resourceClaimName": "watch"}])
    run_pod("privileged", "held", 1, "StatefulSet")
    run_pod("worker", "held", 1, "StatefulSet", {"slurm.nebius.ai/worker": "true"})
    ((why, nodes),) = findings(cli, "CannotReset").items()
    assert (
        why.startswith("default/DaemonSet/metrics keeps the GPU open") and "reset.stopPods" in why and nodes == ["held"]
    )
    assert findings(cli, "GpuHeldOpen") == {"default/StatefulSet/privileged": ["held"]}
    assert findings(cli, "SlurmNotDrained") == {"default/StatefulSet/worker": ["held"]}
    assert findings(cli, "MayBeReplaced") == {"AKS, after 5m of NotReady": ["held"]}
