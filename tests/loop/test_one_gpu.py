"""One GPU out of service, with real claims, real DeviceTaintRules and the real scheduler."""

import json

import pytest

from gpumend.api import keys
from gpumend.kube.resources import DEPLOYMENTS, MAINTENANCES, PODS
from gpumend.observe.metrics import series
from gpumend.sandbox import manifests
from gpumend.sandbox.dra import CLAIMS, claim_spec
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import RULES, did, eventually, steps

BAD = 3


@pytest.fixture
def pool(pool):
    pool.policy(isolation="GPU", escalation={"lastNode": "Allow"})
    return pool


class Pods(dict):
    """A machine's tenants, which also keeps each pod that was ever started, with the addresses of its GPUs."""

    def __init__(self, machine):
        super().__init__(machine.tenants)
        self.started = []

    def __setitem__(self, uid, tenant):
        self.started += [] if uid in self else tenant.gpus
        super().__setitem__(uid, tenant)


def in_use(node):
    """The UID of the pod on each GPU, by index."""
    pods = {pci: uid for uid, tenant in dict(node.machine.tenants).items() for pci in tenant.gpus}
    return {index: pods[gpu.pci] for index, gpu in enumerate(node.machine.gpus) if gpu.pci in pods}


def tainted(cluster, node):
    selectors = (rule["spec"]["deviceSelector"] for rule in cluster.api.list(RULES))
    return [selector["device"] for selector in selectors if selector["pool"] == node.name]


def said(done, code=0):
    assert done.returncode == code, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


def refill(cluster, pool, node):
    """Deletes the pods, so that the scheduler has every card to choose from. Returns those that it gives out."""
    old = set(in_use(node).values())
    for name in pool.running(node):
        cluster.api.delete(PODS.within(pool.namespace), name)

    def settled():
        pods = cluster.api.list(PODS.within(pool.namespace))
        refused = sum(
            "cannot allocate all claims" in str(pod["status"]) and "nodeName" not in pod["spec"] for pod in pods
        )
        now = in_use(node)
        return len(now) == len(node.machine.gpus) - 1 and refused == 1 and not old & set(now.values()) and sorted(now)

    return eventually(settled)


@pytest.mark.promise(4, 8, 12)
def test_new_claims_get_the_other_seven_cards_until_the_bad_one_is_released(cluster, pool):
    node = pool.node(gpus=8, dra=True)
    bad, others = node.machine.gpus[BAD], [index for index in range(8) if index != BAD]
    pool.deploy(node, "serve", 8)
    neighbours = {index: uid for index, uid in in_use(node).items() if index != BAD}

    def undisturbed():
        return neighbours.items() <= in_use(node).items() and not cluster.node(node.name).cordoned

    pool.strike(node, Symptom.XID_119, Cure.RESET, BAD)
    reset = cluster.record(node.name, "Succeeded")
    assert steps(reset) == ["ResetGPU Succeeded"] and reset.status.isolation.cordoned_seconds == 0
    assert [tenant.gpus for tenant in did(node, "reset")[0].tenants if bad.pci in tenant.gpus] == []
    eventually(lambda: len(in_use(node)) == 8)
    assert undisturbed()

    pods = Pods(node.machine)
    cluster.call(setattr, node.machine, "tenants", pods)
    pool.policy(isolation="GPU", escalation={"lastNode": "Allow"}, rules=[{"steps": ["ResetGPU"]}])
    pool.strike(node, Symptom.XID_119, Cure.NOTHING, BAD)
    cluster.record(node.name, "Quarantined", index=1)
    assert undisturbed() and tainted(cluster, node) == ["gpu-3"] and refill(cluster, pool, node) == others
    assert f'{series.TAINTED.name}{{policy="{pool.name}",quarantined="true"}} 1' in cluster.metrics()

    said(cluster.gpumend("maintain", node.name, "--step=RebootNode", "--deadline=0s", "--yes", "--wait"))
    eventually(lambda: sorted(in_use(node)) == others)
    assert bad.minor == 4 and tainted(cluster, node) == ["gpu-4"]

    cluster.operator.kill()
    cluster.operator.start()
    assert refill(cluster, pool, node) == others
    cluster.reconciled(node.name)
    assert tainted(cluster, node) == ["gpu-4"] and bad.pci not in pods.started

    neighbours = in_use(node)
    failed = said(cluster.gpumend("release", node.name, "--gpu", str(BAD), "--yes", "--wait"), code=1)
    assert f"GPU {bad.pci} of {node.name} was not released" in failed and bad.pci not in pods.started
    cluster.call(node.machine.treat, Cure.NOTHING)
    said(cluster.gpumend("release", node.name, "--gpu", bad.uuid, "--yes", "--wait"))
    eventually(lambda: len(in_use(node)) == 8)
    assert undisturbed() and not tainted(cluster, node) and not cluster.node(node.name).annotations


@pytest.mark.promise(4)
def test_a_card_is_quarantined_by_hand_shown_kept_out_and_swapped(cluster, pool):
    node = pool.node(dra=True)
    good, bad = cluster.health(node.name).status.gpus
    asked = said(cluster.gpumend("repair", node.name, "--gpu", bad.serial, "--step=Quarantine", stdin="y\n"))
    assert f"GPU {bad.pci} is tainted, and the others stay in service" in asked
    cluster.record(node.name, "Quarantined")
    pool.deploy(node, "serve")
    assert list(in_use(node)) == [0]

    explained = said(cluster.gpumend("explain", node.name))
    assert f"GPU {bad.pci} is out, and the others take pods" in explained
    assert f"release {node.name} --gpu {bad.pci}" in explained
    assert "1 with one GPU out" in said(cluster.gpumend("status"))
    assert json.loads(cluster.gpumend("status", "-o", "json").stdout)["totals"]["gpusOut"] == 1
    assert f"GPU {good.pci} of {node.name} is not out" in said(cluster.gpumend("release", node.name, "--gpu=0"), 2)
    assert "is out already" in said(cluster.gpumend("repair", node.name, "--gpu=1", "--yes"), 2)

    (rule,) = (rule["metadata"] for rule in cluster.api.list(RULES) if node.name in rule["metadata"]["name"])
    cluster.api.delete(RULES, rule["name"])
    eventually(lambda: tainted(cluster, node) == ["gpu-1"])

    said(cluster.gpumend("maintain", node.name, "--step=Hold", "--deadline=0s", "--yes"))
    cluster.record(node.name, "InMaintenance", index=1)
    assert not in_use(node) and cluster.node(node.name).cordoned
    node.machine.gpus[1].uuid = "GPU-00000000-0000-0000-0000-000000000001"
    boot = node.machine.boot_id()
    cluster.call(node.reboot)
    eventually(lambda: cluster.health(node.name).status.boot_id != boot)
    said(cluster.gpumend("release", node.name, "--replaced", "--yes", "--wait"))
    assert cluster.health(node.name).status.gpus[1].uuid != bad.uuid
    cluster.api.patch(DEPLOYMENTS.within(pool.namespace), "serve", {"spec": {"replicas": 2}})
    eventually(lambda: len(in_use(node)) == 2)
    assert not tainted(cluster, node) and not cluster.node(node.name).annotations


def test_a_hold_of_one_gpu_evicts_only_its_pod(cluster, pool):
    node = pool.node(dra=True)
    pool.deploy(node, "serve", 2)
    before = in_use(node)
    hold = ("maintain", node.name, "--step=Hold", "--gpu=1", "--deadline=0s", f"--name={pool.name}", "--yes")
    assert "The others stay" in said(cluster.gpumend(*hold))
    cluster.record(node.name, "InMaintenance")
    assert in_use(node) == {0: before[0]} and not cluster.node(node.name).cordoned
    said(cluster.gpumend("release", node.name, "--gpu", node.machine.gpus[1].pci, "--yes", "--wait"))
    eventually(lambda: len(in_use(node)) == 2)
    assert in_use(node)[0] == before[0]
    cluster.api.delete(MAINTENANCES, pool.name)


def test_a_claim_that_pods_share_outlives_them_so_the_node_is_cordoned_for_the_reset(cluster, pool):
    node = pool.node(dra=True)
    cluster.api.create(CLAIMS.within(pool.namespace), {"metadata": {"name": "shared"}, "spec": claim_spec()})
    pod = manifests.pod_spec(0, nodeSelector={"pool": pool.name})
    pod["resourceClaims"] = [{"name": "gpus", "resourceClaimName": "shared"}]
    cluster.api.create(DEPLOYMENTS.within(pool.namespace), manifests.deployment("serve", 2, pod))
    eventually(lambda: len(pool.running(node)) == 2)
    pool.strike(node, Symptom.XID_119, Cure.RESET, *in_use(node))
    record = cluster.record(node.name, "Succeeded")
    assert steps(record) == ["ResetGPU Succeeded"] and "a taint would not keep" in record.status.isolation.needs_node
    assert len(record.status.evicted_pods) == 2


def test_a_gpu_that_the_dra_driver_has_tainted_comes_back_with_a_restart_of_the_driver(cluster, pool):
    node = pool.node(dra=True)
    pool.deploy(node, "serve")
    before = in_use(node)
    cluster.call(node.machine.log_xid, 1 - min(before), 63)
    record = cluster.record(node.name, "Succeeded")
    assert (record.status.reason, record.status.cordoned_at) == ("DevicePluginRestarted", None)
    cluster.api.patch(DEPLOYMENTS.within(pool.namespace), "serve", {"spec": {"replicas": 2}})
    eventually(lambda: len(in_use(node)) == 2)
    assert before.items() < in_use(node).items()


def test_under_the_device_plugin_the_node_is_held_and_preflight_says_why(cluster, pool):
    node = pool.node()
    assert "a device plugin serves its GPUs" in " ".join(cluster.gpumend("preflight").stdout.split())
    asked = said(cluster.gpumend("repair", node.name, "--gpu=0", "--step=Quarantine", stdin="y\n"))
    assert "The node is cordoned, because a device plugin" in asked
    cluster.record(node.name, "Quarantined")
    assert cluster.node(node.name).cordoned and keys.HELD_GPU not in cluster.node(node.name).annotations
