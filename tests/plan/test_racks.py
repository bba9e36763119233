"""Shared incidents in racks and under switches, and NVLink errors that spread over a clique."""

from datetime import timedelta

import pytest

from gpumend.api.topology import TopologyLabels
from gpumend.kube.resources import NODES
from gpumend.plan import lemons
from tests.plan.helpers import cordoned, die_after_each_write, ran, waiting
from tests.plan.test_planned import finished, run_until
from tests.plan.whole_node import NO_FABRIC, PORT_DOWN, busy_world, clear_on, ending, pods_left, raise_on
from tests.plan.world import GPUS

KEYS = {"rack": "nvidia.com/gpu.clique", "switch": "fabric.topograph.run/tier-0"}
RACK = [f"n{index}" for index in range(16)]
TRAY = NO_FABRIC | {"code": "switch-links-down"}


def label(world, **levels):
    for level, domains in levels.items():
        for value, indexes in domains.items():
            for index in indexes:
                world.patch(NODES, f"n{index}", {"metadata": {"labels": {KEYS[level]: value}}})
    world.calm_down()


def incidents(world):
    found = world.fleet.across.shared.incidents(timedelta(minutes=2), "p", world.fleet.policy_of)
    return {each.name: each for each in found}


def rack(nodes=16, **policy):
    """With the default budget."""
    world = busy_world(nodes, **{"budget": {}, **policy})
    world.resync = False
    label(world, rack={"a": range(nodes)})
    return world


def xid(world, code, node, gpu=GPUS[0], cure=None):
    world.fault(node, gpu, cure, id=f"{gpu}/LinkError/{code}", kind="LinkError", xid=code)


def link_fails(world, *down, echoes=None, cure="ResetGPU"):
    """The echoes come first, as they may."""
    for node in world.boxes if echoes is None else echoes:
        for gpu in GPUS:
            if not (node in down and gpu == GPUS[0]):
                xid(world, 145, node, gpu)
        world.calm_down()
    for node in down:
        xid(world, 149, node, cure=cure)
        world.calm_down()


def ever_cordoned(world):
    return [name for name in world.boxes if any("cordonedAt" in each["status"] for each in world.records(name))]


def steps_run(world):
    return {name: ran(world, name) for name in world.boxes if ran(world, name)}


# Domains


def test_the_first_default_labels_are_those_of_the_tests():
    assert (TopologyLabels().rack[0], TopologyLabels().switch[0]) == tuple(KEYS.values())


def test_two_switches_that_fail_alike_are_two_incidents_and_a_lone_port_elsewhere_is_none():
    world = busy_world(9, drain={"degradedFinishWithin": "0s"})
    label(world, switch={"a": range(3), "b": range(3, 6), "c": range(6, 9)})
    raise_on(world, PORT_DOWN, *RACK[:7])
    world.run(5)
    assert {name: each.members for name, each in incidents(world).items()} == {
        "NIC/LinkError in switch a": RACK[:3],
        "NIC/LinkError in switch b": RACK[3:6],
    }
    assert [pods_left(world, name) for name in RACK[:7]] == [2] * 6 + [0]
    assert "in switch b" in world.status("n3")["waiting"]["message"]


@pytest.mark.parametrize(("switches", "shared"), [(4, False), (5, True)])
def test_the_same_fault_under_many_switches_is_one_incident_without_a_domain(switches, shared):
    world = busy_world(switches, drain={"degradedFinishWithin": "0s"})
    world.resync = False
    label(world, switch={str(index): [index] for index in range(switches)})
    for name in world.boxes:
        raise_on(world, PORT_DOWN, name)
        world.run(0.1, 1)
    world.run(5)
    assert list(incidents(world)) == ["NIC/LinkError"] * shared
    assert {pods_left(world, name) for name in world.boxes} == {2 if shared else 0}


def test_a_policy_can_name_other_labels_or_none():
    world = busy_world(4, topology={"switch": ["site"], "rack": []})
    label(world, rack={"a": [0], "b": [1]}, switch={"x": [2]})
    raise_on(world, PORT_DOWN, "n0", "n1", "n2")
    world.run(1)
    assert list(incidents(world)) == ["NIC/LinkError in switch a"]
    world.set_policy(topology={"switch": [], "rack": []})
    world.run(1)
    assert list(incidents(world)) == ["NIC/LinkError"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clique_is_remembered_while_its_label_is_gone(restarts):
    world = rack(4)
    label(world, rack={None: range(4)})
    if restarts:
        world.restart_operator()
    link_fails(world, "n0")
    world.run(1)
    assert list(incidents(world)) == ["GPU/LinkError in rack a"] and ever_cordoned(world) == ["n0"]


# One link of a rack, as in github.com/marin-community/marin/issues/9086


@pytest.mark.parametrize("crashes", [False, True], ids=["undisturbed", "crashing"])
def test_only_the_gpu_whose_link_went_down_is_repaired(crashes):
    world = rack()
    if crashes:
        die_after_each_write(world)
    link_fails(world, "n9")
    world.run(1, 6)
    (incident,) = incidents(world).values()
    assert (incident.nodes, incident.domain, incident.handled) == (16, "rack a", True)
    assert "A link went down on n9" in incident.message and waiting(world, "n9") == "MayBeShared"
    world.run(10, 30)
    assert (steps_run(world), world.boxes["n9"].ran[0][1]["gpus"]) == ({"n9": ["ResetGPU"]}, [GPUS[0]])
    assert ever_cordoned(world) == ["n9"] and not cordoned(world, "n9") and not incidents(world)
    assert sum(pods_left(world, name) for name in RACK) == 31 and not any(map(world.faults, RACK))
    counted = [name for name in RACK for record in world.fleet.records_of(name) if lemons.MachineRecord.of(record)]
    assert counted == ["n9"]


def test_a_gpu_that_echoes_is_repaired_if_its_check_or_its_driver_asks():
    world = rack(4, budget={"maxCordoned": 4})
    world.boxes["n1"].broken[GPUS[1]] = "ResetGPU"
    link_fails(world, "n0")
    world.fault("n2", kind="ResetRequired", xid=154)
    world.run(15, 45)
    assert steps_run(world) == {name: ["ResetGPU"] for name in ("n0", "n1", "n2")}


def test_a_reset_for_another_fault_does_not_spread_to_a_gpu_that_only_echoes():
    world = rack(4, budget={"maxCordoned": 4})
    world.set_policy(mode="Observe")
    world.fault("n0")
    link_fails(world, "n0", "n1", "n2", cure=None)
    world.set_policy(budget={"maxCordoned": 4})
    world.run(15, 45)
    assert [step["gpus"] for each in world.records("n0") for step in each["status"].get("steps", ())] == [[GPUS[0]]]
    assert not any(cordoned(world, name) for name in world.boxes)


def test_an_echo_does_not_fail_a_load_test():
    world = rack(2)
    world.boxes["n0"].pods.clear()
    world.boxes["n0"].can_test()
    world.report("n0")
    world.maintain("Test", nodes=["n0"])
    run_until(world, lambda: world.records("n0") and waiting(world, "n0") == "Checks")
    link_fails(world, "n1")
    run_until(world, finished(world))
    assert world.progress()["done"] == ["n0"]


def test_when_no_link_went_down_nothing_is_taken_out():
    world = rack(4)
    link_fails(world)
    assert "No link went down" in incidents(world)["GPU/LinkError in rack a"].message
    world.run(10)
    assert (ever_cordoned(world), ending(world), incidents(world)) == ([], ("Cancelled", "PassedChecks"), {})


@pytest.mark.parametrize("budget", [{}, {"maxCordoned": 16}], ids=["queued", "cordoned"])
def test_links_that_go_down_on_three_nodes_point_to_the_switch_and_only_a_failed_check_is_repaired(budget):
    world = rack(8, budget=budget)
    world.boxes["n1"].broken[GPUS[0]] = "ResetGPU"
    link_fails(world, *RACK[:5], cure=None)
    world.run(1, 4)
    (incident,) = incidents(world).values()
    assert not incident.handled and "Links went down on 5" in incident.message
    world.run(40, 80)
    assert steps_run(world) == {"n1": ["ResetGPU"]}
    assert not any(cordoned(world, name) for name in world.boxes) and not incidents(world)


def test_two_links_are_both_repaired_and_an_earlier_failure_does_not_make_them_three():
    world = rack(8)
    link_fails(world, "n0")
    world.run(10, 20)
    link_fails(world, "n1", "n2")
    world.run(15, 30)
    assert steps_run(world) == {name: ["ResetGPU"] for name in ("n0", "n1", "n2")}


def test_without_a_clique_each_of_these_xids_is_repaired_at_once():
    world = busy_world(2)
    link_fails(world, "n0", echoes=["n1"])
    world.run(1.5, 12)
    assert steps_run(world) == {"n0": ["ResetGPU"], "n1": ["ResetGPU"]} and not incidents(world)


def test_observe_says_that_an_echo_would_only_be_checked():
    world = rack(3, mode="Observe")
    link_fails(world, "n0")
    world.run(1)
    assert world.status("n1")["message"] == "Enforce would check the GPUs, and repair only one that fails"
    assert "ResetGPU" in world.status("n0")["message"]


# A switch tray


def test_a_failed_tray_reboots_nothing_not_even_a_node_that_shows_it_late():
    world = rack(8)
    link_fails(world, *RACK[:7], echoes=[], cure=None)
    raise_on(world, TRAY, *RACK[:7])
    world.run(15)
    raise_on(world, TRAY, "n7")
    world.run(240, 24)
    assert not steps_run(world) and incidents(world)["NVSwitch/LinkError in rack a"].nodes == 8
    assert all(pods_left(world, name) == 2 for name in world.boxes)
    clear_on(world, TRAY, *world.boxes)
    world.run(40, 80)
    assert not steps_run(world) and not any(cordoned(world, name) for name in world.boxes)


def test_a_reset_that_the_driver_asks_for_is_not_failed_by_the_tray():
    world = rack(4, budget={"maxCordoned": 4})
    for name, box in world.boxes.items():
        box.readings = {gpu: {"nvlinks": 16, "nvlinksExpected": 18} for gpu in GPUS}
        raise_on(world, TRAY, name)
    world.fault("n0", kind="ResetRequired", xid=154)
    world.run(120, 60)
    assert (steps_run(world), waiting(world)) == ({"n0": ["ResetGPU"]}, "SharedIncident")
