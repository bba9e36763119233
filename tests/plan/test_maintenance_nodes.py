"""Which nodes a GpuMaintenance with a selector takes, and how many at once, while their labels change."""

import json

import pytest

from gpumend.api.maintenance import GpuMaintenance
from gpumend.kube.resources import MAINTENANCES, NODES
from gpumend.plan.maintenance import rollout
from tests.plan.helpers import ROOMY, cordoned, ran
from tests.plan.test_planned import finished, fleet, job_on, names, run_until

OLD_KERNEL = {"matchLabels": {"kernel": "old"}}


def label(world, kernel, *nodes):
    for node in nodes:
        world.patch(NODES, node, {"metadata": {"labels": {"kernel": kernel}}})


def rebooted(world):
    return [name for name in world.boxes if ran(world, name)]


def end_jobs(world):
    for name, box in world.boxes.items():
        box.pods.clear()
        world.report(name)


def reboot_of_busy_nodes(*nodes):
    """A reboot of these of four nodes, one at a time, that waits for the job on the first."""
    world = fleet(4, budget=ROOMY)
    for node in nodes:
        job_on(world, node)
    label(world, "old", *nodes)
    world.calm_down()
    world.maintain("RebootNode", nodeSelector=OLD_KERNEL)
    world.run(1)
    assert names(world.progress()["active"]) == [nodes[0]]
    return world


def test_a_held_node_that_loses_its_label_still_counts_against_max_unavailable():
    world = reboot_of_busy_nodes("n0", "n1", "n2", "n3")
    label(world, "new", "n0")
    world.run(1)
    assert [name for name in world.boxes if cordoned(world, name)] == ["n0"]
    end_jobs(world)
    run_until(world, finished(world))
    assert rebooted(world) == ["n0", "n1", "n2", "n3"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_node_that_gets_the_label_later_is_left_out(restarts):
    world = reboot_of_busy_nodes("n0", "n1")
    label(world, "old", "n2")
    if restarts:
        world.restart_operator()
    end_jobs(world)
    run_until(world, finished(world))
    assert (rebooted(world), world.progress()["progress"]) == (["n0", "n1"], "2/2")


def test_a_node_that_loses_the_label_before_its_turn_is_left_out():
    world = reboot_of_busy_nodes("n0", "n1", "n2")
    label(world, "new", "n1")
    end_jobs(world)
    run_until(world, finished(world))
    assert rebooted(world) == ["n0", "n2"]


def test_a_label_that_the_watch_has_not_delivered_yet_counts():
    world = fleet(2, budget=ROOMY)
    label(world, "old", "n0")
    world.calm_down()
    label(world, "old", "n1")
    world.maintain("RebootNode", nodeSelector=OLD_KERNEL)
    world.deliver(MAINTENANCES)
    world.reconcile_planned()
    run_until(world, finished(world))
    assert rebooted(world) == ["n0", "n1"]


def test_work_that_was_stored_without_its_selection_carries_on_with_the_nodes_that_match_then():
    world = reboot_of_busy_nodes("n0", "n1")
    world.patch(MAINTENANCES, "m", {"status": {"selectedNodes": None}})
    world.restart_operator()
    world.run(1)
    label(world, "old", "n2")
    end_jobs(world)
    run_until(world, finished(world))
    assert (rebooted(world), world.progress()["phase"]) == (["n0", "n1"], "Succeeded")


def test_the_selection_of_five_thousand_nodes_is_small_and_names_no_other():
    nodes = [f"ip-10-42-{number // 250}-{number % 250}.us-west-2.compute.internal" for number in range(10_000)]
    selection = rollout.selection_of(nodes[:5000])
    spec = {"step": "RebootNode", "nodeSelector": {}, "selectedNodes": selection}
    assert len(json.dumps(GpuMaintenance.model_validate({"metadata": {"name": "m"}, "spec": spec}).wire())) < 41_000
    assert [node for node in nodes if rollout.is_selected(node, selection)] == nodes[:5000]
