"""Planned work says what it changed, and a Hold lets a person change the driver."""

from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from tests.plan import test_one_gpu
from tests.plan.helpers import cordoned, waiting
from tests.plan.world import GPUS, World


def install(world, name, kernel, driver):
    world.patch(NODES, name, {"status": {"nodeInfo": {"kernelVersion": kernel}}})
    world.report(name, driver={"state": "Ready", "version": driver})


def spec(world):
    return world.store[HEALTHS]["n0"].get("spec", {})


def test_a_roll_counts_its_nodes_by_their_versions_before_and_after_and_keeps_that_when_records_expire():
    world, reboot = World(4), World.reboot

    def boots_into_new_kernel(name):
        reboot(world, name)
        if name in ("n0", "n1"):
            install(world, name, "6.9", "580")

    world.reboot = boots_into_new_kernel
    for name in ("n0", "n1", "n2"):
        install(world, name, "6.8", "570")
    world.maintain("RebootNode")
    world.run(30, 60)
    old, new = {"kernel": "6.8", "driver": "570"}, {"kernel": "6.9", "driver": "580"}
    assert world.status("n0")["versions"] == {"before": old, "after": new}
    world.run(60 * 24 * 40)
    assert not world.store[REMEDIATIONS] and world.progress()["versions"] == [
        {"before": old, "after": new, "count": 2, "nodes": ["n0", "n1"]},
        {"before": old, "after": old, "count": 1, "nodes": ["n2"]},
        {"before": {}, "after": {}, "count": 1, "nodes": ["n3"]},
    ]


def test_a_hold_lets_go_of_the_driver_until_its_checks_are_ordered():
    world, asked_to_let_go = World(1), []
    install(world, "n0", "6.8", "570")
    world.on_order = lambda *_: asked_to_let_go.append("letGo" in spec(world))
    world.maintain("Hold")
    world.run(1)
    assert waiting(world) == "InMaintenance" and spec(world)["letGo"]
    install(world, "n0", "6.8", "580")
    world.patch(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"], {"spec": {"release": {"id": "1"}}})
    world.run(5)
    assert asked_to_let_go == [False] and "letGo" not in spec(world) and not cordoned(world)
    assert [each["driver"] for each in map(world.status("n0")["versions"].get, ("before", "after"))] == ["570", "580"]


def test_a_hold_of_one_card_keeps_watching_the_others():
    world = test_one_gpu.fleet()
    world.maintain("Hold", nodes=["n0"], gpu=GPUS[0])
    world.run(1)
    assert waiting(world) == "InMaintenance" and "letGo" not in spec(world)
