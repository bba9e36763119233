"""A refused write that no repair depends on."""

import pytest

from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from tests.plan.helpers import verdict
from tests.plan.world import World


def record_expires(world):
    world.fault("n0")
    world.run(10, 20)
    return ("DELETE", REMEDIATIONS), 200 * 24 * 60


def observed_fault_is_cordoned_by_a_person(world):
    world.set_policy(mode="Observe")
    world.fault("n0")
    world.run(1, 3)
    world.patch(NODES, "n0", {"spec": {"unschedulable": True}})
    return ("PATCH", REMEDIATIONS), 0


def driver_is_upgraded(world):
    labels = {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}
    world.patch(NODES, "n0", {"metadata": {"labels": labels}})
    return ("PATCH", HEALTHS), 0


def refuse(world, write):
    def intercept(request):
        if (request.method, request.kind) == write:
            raise ApiError(403, "refused by the test")

    world.intercept = intercept


@pytest.mark.parametrize("cause", [record_expires, observed_fault_is_cordoned_by_a_person, driver_is_upgraded])
def test_it_shows_on_the_node_for_as_long_as_it_lasts(cause):
    world = World(nodes=1)
    world.run(1, 3)
    write, minutes = cause(world)
    refuse(world, write)
    world.run(minutes, 1)
    world.run(1, 6)
    shown = verdict(world, "n0")
    assert shown[1] == "WriteRefused" and "refused by the test" in str(world.node("n0")["status"]["conditions"])

    refuse(world, None)
    world.run(1, 6)
    assert verdict(world, "n0")[0] == shown[0] and verdict(world, "n0")[1] != "WriteRefused"
    assert world.operator.nodes.blocked() == {}


def test_it_leaves_the_node_when_the_write_is_no_longer_needed():
    world = World(nodes=1)
    write, _ = driver_is_upgraded(world)
    refuse(world, write)
    world.run(1, 6)
    assert verdict(world, "n0")[1] == "WriteRefused"
    world.patch(NODES, "n0", {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": None}}})
    world.run(1, 6)
    assert verdict(world, "n0")[1] != "WriteRefused"


def test_a_condition_that_could_not_be_set_says_nothing_of_that_afterwards():
    world, written = World(nodes=1), []
    world.set_policy(mode="Observe")
    world.fault("n0")
    refuse(world, ("PATCH", NODES))
    world.run(1, 6)
    assert "n0" in world.operator.nodes.blocked()
    world.intercept = lambda request: written.append(str(request.body)) if request.kind == NODES else None
    world.run(1, 6)
    assert verdict(world, "n0")[0] == "False" and not any("WriteRefused" in body for body in written)
