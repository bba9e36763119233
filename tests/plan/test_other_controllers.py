"""What a Node and a lock show of the Network Operator, kured, and platforms that replace nodes."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.api.nodes import NodeFacts
from gpumend.controller.node.kured import KuredLock
from gpumend.kube.resources import NODES
from gpumend.plan import expect
from gpumend.plan.other_controllers import auto_repair, network_driver_work
from tests.plan.helpers import cordoned, ran, waiting
from tests.plan.world import World

UPGRADE = "nvidia.com/ofed-driver-upgrade-state"
NOT_LOADED = {"network.nvidia.com/operator.mofed.wait": "true"}


def facts(labels, **metadata):
    return NodeFacts.of({"metadata": {"name": "n", "uid": "u", "resourceVersion": "1", "labels": labels, **metadata}})


def label(world, labels):
    world.patch(NODES, "n0", {"metadata": {"labels": labels}})


def broken_world(labels, **policy):
    world = World(**policy)
    label(world, labels)
    world.fault("n0")
    world.run(3)
    return world


@pytest.mark.parametrize("state", ["drain-required", "upgrade-failed"])
def test_a_repair_waits_for_the_network_operators_upgrade(state):
    world = broken_world({UPGRADE: state})
    assert (waiting(world), cordoned(world), ran(world)) == ("OtherController", False, [])
    label(world, {UPGRADE: "upgrade-done"})
    world.run(10)
    assert world.status("n0")["phase"] == "Succeeded"


@pytest.mark.parametrize("labels", [{UPGRADE: "upgrade-required"}, NOT_LOADED])
def test_a_queued_upgrade_or_a_nic_driver_that_does_not_load_stops_no_reset(labels):
    assert ran(broken_world(labels))


def test_the_checks_wait_for_the_nics_driver_and_the_release_lets_its_upgrade_uncordon():
    world = broken_world(NOT_LOADED)
    found_cordon = {"nvidia.com/ofed-driver-upgrade.node-initial-state.unschedulable": "true"}
    world.patch(NODES, "n0", {"metadata": {"annotations": found_cordon}})
    world.run(20)
    assert (world.status("n0")["phase"], waiting(world)) == ("Verifying", "OtherController")
    label(world, dict.fromkeys(NOT_LOADED, "false"))
    world.run(10)
    assert not cordoned(world) and not world.node("n0")["metadata"].get("annotations")


def test_our_taint_does_not_keep_the_new_drivers_pod_away():
    world = broken_world({}, mode="Approve")
    assert NodeFacts.of(world.node("n0")).has_taint(keys.TAINT)
    label(world, {UPGRADE: "pod-restart-required"})
    world.run(1)
    assert cordoned(world) and not NodeFacts.of(world.node("n0")).has_taint(keys.TAINT)


@pytest.mark.parametrize(
    ("labels", "at_work"),
    [({UPGRADE: "pod-restart-required"}, True), (NOT_LOADED, True), ({UPGRADE: "upgrade-failed"}, False), ({}, False)],
)
def test_ports_are_not_counted_while_their_driver_is_worked_on(labels, at_work):
    assert bool(network_driver_work(facts(labels))) == at_work
    assert expect.counted(expect.RDMA_PORTS, facts(labels), expect.AgentCounts(rdma_ports=0)) == (
        None if at_work else 0
    )


def lock(node, minutes=0):
    created = "2026-01-01T00:00:00.123456789Z"
    return {"nodeID": node, "metadata": {"unschedulable": False}, "created": created, "TTL": minutes * 60 * 10**9}


@pytest.mark.parametrize(
    ("stored", "held"),
    [
        (lock("n"), True),
        (lock("n", 31), True),
        (lock("n", 29), False),
        ({"nodeID": "manual"}, False),
        ({"maxOwners": 3, "locks": [lock("m", 1), lock("n")]}, True),
        ({"maxOwners": 3, "locks": [lock("m"), lock("n", 1)]}, False),
        ({"maxOwners": 3, "locks": []}, False),
        ({"maxOwners": 3, "locks": None}, False),
        ("n", False),
    ],
)
def test_kureds_lock_in_each_of_its_forms(stored, held):
    daemon_set = {"metadata": {"annotations": {"weave.works/kured-node-lock": json.dumps(stored)}}}
    assert KuredLock().is_held(daemon_set, "n", datetime(2026, 1, 1, 0, 30, tzinfo=UTC)) == held


def test_the_platform_that_replaces_a_node_soonest_is_named():
    node = facts({"karpenter.sh/nodepool": "gpu", "cloud.google.com/gke-nodepool": "gpu"})
    assert (auto_repair(node).platform, auto_repair(node).after) == ("GKE", timedelta(minutes=10))
    assert auto_repair(facts(node.labels, annotations={"cluster.x-k8s.io/machine": "m"})).platform == "Cluster API"
    assert auto_repair(facts({})) is None
