"""Planned work on the real API server, with the real agent."""

import pytest

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import MAINTENANCES, PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import assert_nothing_left, did, eventually, steps


@pytest.fixture
def maintain(cluster, pool):
    def create(**spec):
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": pool.name}, "spec": spec}
        cluster.api.create(MAINTENANCES, body)
        return lambda: cluster.api.get(MAINTENANCES, pool.name)["status"]

    yield create
    if cluster.api.get(MAINTENANCES, pool.name):
        cluster.api.delete(MAINTENANCES, pool.name)


@pytest.mark.promise(1)
def test_a_rolling_reboot_waits_for_a_job_while_a_fault_is_repaired(cluster, pool, maintain):
    pool.policy(budget={"maxCordoned": 1}, limits={"reboots": 1})
    busy, idle = pool.add(2)
    (job,) = pool.deploy(busy, "job")
    status = maintain(step="RebootNode", nodeSelector={"matchLabels": {"pool": pool.name}}, reason="new kernel")
    cluster.record(busy.name, "JobsFinishing")
    eventually(
        lambda: cluster.node(busy.name).condition == ("True", "InMaintenance", "Maintenance: RebootNode (new kernel)")
    )
    assert len(did(idle, "reboot")) == 1

    pool.strike(idle, Symptom.LOST, Cure.REBOOT)
    assert steps(cluster.record(idle.name, "Succeeded", index=1)) == ["RebootNode Succeeded"]
    assert pool.running(busy) == [job] and not did(busy, "reboot")

    cluster.kubectl("delete", "deployment", "job", "-n", pool.namespace)
    eventually(lambda: status()["phase"] == "Succeeded")
    assert status()["progress"] == "2/2" and len(did(busy, "reboot")) == 1
    assert_nothing_left(cluster, busy)
    eventually(lambda: "Succeeded" in [event["reason"] for event in cluster.events(name=pool.name)])


def test_deleting_a_hold_returns_the_node(cluster, pool, maintain):
    pool.policy()
    node = pool.node()
    pool.deploy(node, "web", gpus=0)
    maintain(step="Hold", nodes=[node.name])
    cluster.record(node.name, "InMaintenance")
    assert not pool.running(node)
    cluster.api.delete(MAINTENANCES, pool.name)
    cluster.record(node.name, "Succeeded")
    assert_nothing_left(cluster, node)


def test_the_api_server_refuses_a_maintenance_that_is_unclear_or_changes_its_step(cluster, pool, maintain):
    unclear = {
        "exactly one of": {"step": "Hold"},
        "is required": {"step": "Hold", "nodes": ["a"], "nodeSelector": {}},
        "Unsupported value": {"step": "Quarantine", "nodes": ["a"]},
        "testFor is only": {"step": "Hold", "nodes": ["a"], "testFor": "1m"},
        "spec.deadline": {"step": "Hold", "nodes": ["a"], "deadline": "tomorrow"},
    }
    for words, spec in unclear.items():
        with pytest.raises(ApiError, match=words):
            maintain(**spec)
    maintain(step="Hold", nodes=["no-such-node"])
    with pytest.raises(ApiError, match="step cannot be changed"):
        cluster.api.patch(MAINTENANCES, pool.name, {"spec": {"step": "RebootNode"}})
    cluster.api.patch(MAINTENANCES, pool.name, {"spec": {"deadline": "1h", "maxUnavailable": 0}})


def test_a_periodic_test_runs_on_the_idle_node_and_gives_way_to_a_pod(cluster, pool):
    pool.policy(timers={"settle": "0s"})
    node = pool.node()
    node.machine.load_seconds = 120
    pool.policy(timers={"settle": "0s"}, loadTest={"every": "2s"})
    eventually(lambda: did(node, "load-test"))
    spec = manifests.pod_spec(1, nodeSelector={"pool": pool.name})
    cluster.api.create(PODS.within(pool.namespace), {"metadata": {"name": "arrives"}, "spec": spec})
    eventually(lambda: pool.running(node) == ["arrives"], 30)

    node.machine.load_seconds = 0.1
    cluster.api.delete(PODS.within(pool.namespace), "arrives")
    eventually(
        lambda: (
            [gpu.load_test and gpu.load_test.outcome for gpu in cluster.health(node.name).status.gpus] == ["Passed"] * 2
        ),
        120,
    )
