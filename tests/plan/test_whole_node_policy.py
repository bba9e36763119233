"""`expect`, `nodeSignals`, and the rules that hold whole-node faults back."""

import pytest

from gpumend.api import keys
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from gpumend.plan import preview
from tests.plan.helpers import ROOMY, cordoned, needs_person, ran, verdict, waiting
from tests.plan.whole_node import (
    CRITICAL,
    DEAD_NIC,
    PORT_DOWN,
    SLOW,
    busy_world,
    change_record,
    clear_on,
    ending,
    plan,
    pods_left,
    raise_on,
    set_condition,
)

MAINTENANCE = {"name": "maintenance", "condition": {"type": "Due"}}
AT_ONCE = {"degradedFinishWithin": "0s"}


def offer(world, resources, *nodes, labels=None):
    """Sets the Nodes' capacity."""
    resources = resources if isinstance(resources, dict) else {"nvidia.com/gpu": str(resources)}
    for node in nodes or ["n0"]:
        status = {"capacity": resources, "allocatable": resources}
        world.patch(NODES, node, {"metadata": {"labels": labels or {}}, "status": status})


def held(world):
    return [node for node in world.boxes if cordoned(world, node)]


def shortfalls(world):
    return world.fleet.across.shortfalls(world.fleet.policies["p"])


# expect


def test_a_short_node_is_cordoned_and_never_drained_until_it_is_whole():
    world = busy_world(expect={"gpus": 2}, drain=AT_ONCE, rules=[{"match": {"components": ["GPU"]}, **CRITICAL}])
    offer(world, 1)
    world.run(300, 6)
    assert (held(world), pods_left(world), ran(world), needs_person(world)) == (["n0"], 2, [], True)
    offer(world, 0)
    world.run(10, 6)
    assert held(world) == ["n0"], "a count that is unknown is no cure"
    offer(world, 2)
    world.run(4, 8)
    assert (held(world), ending(world)) == ([], ("Succeeded", "Recovered"))


def test_a_typo_cordons_no_node_when_the_policy_arrives_or_the_operator_starts():
    world = busy_world(5)
    world.set_policy(expect={"gpus": 20}, budget=ROOMY)
    world.run(1, 2)
    world.restart_operator()
    world.run(1, 2)
    assert [(each.resource, each.nodes) for each in shortfalls(world)] == [("gpus", 5)]
    assert held(world) == [] and not world.store[REMEDIATIONS]
    assert [each.steps for each in preview.consequences(world.fleet.snapshot("n0", world.now))] == [()]


def test_a_typo_cordons_no_node_while_the_agents_begin_to_count_one_by_one():
    world = busy_world(5, expect={"rdmaPorts": 80})
    for node in world.boxes:
        world.report(node, rdmaPortCount=8)
        world.run(1, 1)
        assert held(world) == []
    assert [each.nodes for each in shortfalls(world)] == [5]


def test_ports_that_are_lost_to_a_switch_cast_no_doubt_on_the_policy():
    world = busy_world(5, expect={"rdmaPorts": 8})
    for node in world.boxes:
        world.report(node, rdmaPortCount=7)
    world.run(1, 1)
    assert [each.nodes for each in shortfalls(world)] == [5]
    raise_on(world, PORT_DOWN, *world.boxes)
    world.run(1, 1)
    assert shortfalls(world) == []


@pytest.mark.parametrize(("nodes", "short", "cordons"), [(4, 2, 2), (4, 3, 0), (30, 3, 3), (29, 3, 0)])
def test_three_nodes_and_over_a_tenth_only_raise_an_alert(nodes, short, cordons):
    world = busy_world(nodes)
    offer(world, 1, *list(world.boxes)[:short])
    world.set_policy(expect={"gpus": 2}, budget=ROOMY)
    world.calm_down()
    assert (len(held(world)), bool(shortfalls(world))) == (cordons, not cordons)


@pytest.mark.parametrize(
    ("resources", "labels", "short"),
    [
        ({"nvidia.com/gpu": "0"}, {}, False),
        ({"nvidia.com/gpu": "1", "nvidia.com/mig-1g.10gb": "7"}, {}, False),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-7g.40gb"}, False),
        ({"nvidia.com/gpu": "1"}, {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}, False),
        ({"nvidia.com/gpu": "8"}, {"nvidia.com/gpu.replicas": "4"}, False),
        ({"nvidia.com/gpu": "4"}, {"nvidia.com/gpu.replicas": "4"}, True),
    ],
)
def test_capacity_counts_only_where_it_shows_physical_gpus(resources, labels, short):
    world = busy_world(expect={"gpus": 2})
    offer(world, resources, labels=labels)
    offer(world, 1, "n1")
    world.calm_down()
    assert held(world) == (["n0", "n1"] if short else ["n1"])


def test_a_port_count_that_is_absent_is_not_zero():
    world = busy_world(expect={"rdmaPorts": 8})
    world.report("n1", rdmaPortCount=0)
    world.report("n2", rdmaPortCount=8)
    world.calm_down()
    assert held(world) == ["n1"]


# nodeSignals


def test_signals_on_many_nodes_form_no_shared_incident():
    world = busy_world(nodeSignals=[MAINTENANCE | CRITICAL])
    for node in world.boxes:
        set_condition(world, "Due", "True", node)
    world.run(0.5, 4)
    assert [(pods_left(world, node), waiting(world, node)) for node in world.boxes] == [(0, "WaitForRecovery")] * 3


@pytest.mark.promise(12)
def test_a_signal_holds_its_node_through_a_reboot_and_an_unknown_status():
    world = busy_world(nodeSignals=[MAINTENANCE])
    set_condition(world, "Due", "Unknown", "n1")
    set_condition(world, "Due", "True")
    world.run(1, 2)
    world.reboot("n0")
    set_condition(world, "Due", "Unknown")
    world.run(10, 6)
    assert held(world) == ["n0"]
    set_condition(world, "Due", "False")
    world.run(4, 8)
    assert (held(world), ran(world), len(world.records("n0"))) == ([], [], 1)


def test_a_signal_that_outlasts_its_reboot_ends_in_quarantine():
    world = busy_world(nodeSignals=[MAINTENANCE | CRITICAL | {"remedy": "RebootNode"}])
    set_condition(world, "Due", "True")
    world.run(25, 25)
    assert (ran(world), ending(world)[0]) == (["RebootNode"], "Quarantined")


def test_a_dismissed_signal_counts_again_only_once_it_has_been_away():
    world = busy_world(nodeSignals=[MAINTENANCE])
    set_condition(world, "Due", "True")
    world.run(1, 2)
    change_record(world, release={"id": "1", "force": True})
    world.run(5, 4)
    assert (held(world), verdict(world)) == ([], ("True", "FaultAccepted"))
    for status in ("False", "True"):
        set_condition(world, "Due", status)
        world.run(1, 1)
    assert (held(world), len(world.records("n0"))) == (["n0"], 2)


def test_observe_records_a_signal_once_and_enforce_acts_on_it_at_once():
    world = busy_world(nodeSignals=[MAINTENANCE], mode="Observe")
    set_condition(world, "Due", "True")
    world.run(5, 4)
    assert (held(world), [record["status"]["phase"] for record in world.records("n0")]) == ([], ["Observed"])
    world.set_policy(nodeSignals=[MAINTENANCE], budget=ROOMY)
    world.calm_down()
    assert held(world) == ["n0"]


# Upgrades


@pytest.mark.parametrize("accepted", ["all", f"other, {PORT_DOWN['id']}"])
def test_a_port_that_was_down_before_the_upgrade_is_only_reported_until_it_is_accepted(accepted):
    world = busy_world(drain=AT_ONCE, rules=[{"match": {"components": ["NIC"]}, "steps": ["WaitForRecovery"]}])
    raise_on(world, PORT_DOWN | {"preexisting": True}, *world.boxes)
    world.run(10, 4)
    assert (held(world), verdict(world)) == ([], ("True", "PreexistingFault"))
    (foreseen,) = preview.consequences(world.fleet.snapshot("n0", world.now))
    assert (foreseen.steps, foreseen.needs_acceptance) == (("WaitForRecovery",), True)
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.ACCEPT: accepted}}})
    world.run(4, 6)
    assert (held(world), pods_left(world), verdict(world)) == (["n0"], 0, ("False", "LinkError"))


@pytest.mark.parametrize(("step", "holds"), [("RebootNode", True), ("ResetGPU", False)])
def test_a_request_takes_up_a_preexisting_fault_only_if_its_step_reaches_it(step, holds):
    world = busy_world()
    raise_on(world, PORT_DOWN | {"preexisting": True})
    world.create(REMEDIATIONS, "asked", {"spec": {"nodeName": "n0", "step": step}})
    world.run(5, check=lambda: world.faults("n0") or raise_on(world, PORT_DOWN | {"preexisting": True}))
    assert (ran(world), cordoned(world)) == ([step], holds)
    clear_on(world, PORT_DOWN)
    world.run(4, 8)
    assert ending(world)[0] == "Succeeded"


NEW_FAULTS = [PORT_DOWN, SLOW, SLOW | {"kind": "LinkError", "check": "fabric-health", "then": "Quarantine"}]


@pytest.mark.parametrize("fault", NEW_FAULTS, ids=["port", "slowdown", "fabric"])
def test_a_catch_all_rule_gives_its_steps_to_no_whole_node_fault(fault):
    rules = [{"steps": ["RebootNode"], **CRITICAL}]
    world = busy_world(rules=rules, nodeSignals=[MAINTENANCE], expect={"gpus": 2})
    raise_on(world, fault)
    set_condition(world, "Due", "True", "n1")
    offer(world, 1, "n2")
    world.run(10, 6)
    for node in world.boxes:
        assert (plan(world, node)[0], ran(world, node), pods_left(world, node)) == ("WaitForRecovery", [], 2)


@pytest.mark.parametrize(("code", "step"), [("bus", "Quarantine"), ("pcie", "RebootNode")])
def test_a_catch_all_rule_gives_its_steps_only_to_kernel_lines_of_core_gpu_faults(code, step):
    world = busy_world(rules=[{"steps": ["Quarantine"]}], mode="Approve")
    world.fault("n0", kind="Lost", remedy="RebootNode", code=code, check="kernel-log")
    world.calm_down()
    assert plan(world)[0] == step


@pytest.mark.parametrize(("rule", "records"), [({"steps": []}, 0), ({"mode": "Observe"}, 1)])
def test_a_catch_all_rule_holds_every_whole_node_fault_back(rule, records):
    world = busy_world(rules=[rule], nodeSignals=[MAINTENANCE], expect={"gpus": 2})
    raise_on(world, DEAD_NIC)
    set_condition(world, "Due", "True", "n1")
    offer(world, 1, "n2")
    world.run(3, 3)
    for node in world.boxes:
        assert (verdict(world, node)[0], cordoned(world, node), len(world.records(node))) == ("False", False, records)


def test_a_rule_matches_component_source_and_code():
    match = {"components": ["NIC"], "sources": ["ib-probe"], "codes": ["port-down"]}
    world = busy_world(rules=[{"match": match, "steps": ["ResetGPU", "Quarantine"]}], timers={"sharedWithin": "0s"})
    for node, change in zip(world.boxes, [{}, {"code": "port-slow"}, {"source": "another"}], strict=True):
        raise_on(world, PORT_DOWN | {"code": "port-down"} | change, node)
        world.run(1, 1)
    assert [plan(world, node) for node in world.boxes] == [["Quarantine"], ["WaitForRecovery"], ["WaitForRecovery"]]


def test_a_check_that_cannot_run_shows_in_the_verdict_and_leads_to_no_reboot():
    world = busy_world(drain=AT_ONCE)
    checks = [{"name": "fabric-manager", "state": "Unknown", "message": "no /proc"}]
    for node in ("n0", "n1"):
        world.patch(HEALTHS, node, {"status": {"checks": checks}})
    raise_on(world, PORT_DOWN | {"check": "fabric-manager", "then": "RebootNode"})
    world.run(45)
    assert (verdict(world, "n1"), ran(world), needs_person(world)) == (("Unknown", "CheckUnavailable"), [], True)
