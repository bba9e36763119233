"""WaitForRecovery and shared incidents: a node returns on evidence, and a switch gets nobody rebooted."""

from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.remediation import read_remediation
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from tests.plan.helpers import cordoned, needs_person, ran, steps, waiting
from tests.plan.test_planned import run_until
from tests.plan.whole_node import (
    CRITICAL,
    DEAD_NIC,
    NO_FABRIC,
    PORT_DOWN,
    SLOW,
    busy_world,
    change_record,
    clear_on,
    ending,
    plan,
    pods_left,
    raise_on,
)
from tests.plan.world import World

SWITCH = ("n0", "n1", "n2", "n3")
POWER_BRAKE = SLOW | {"mayBeShared": True}


def test_a_node_is_held_until_its_fault_has_stayed_away():
    world = busy_world()
    raise_on(world, PORT_DOWN)
    world.run(10)
    assert (cordoned(world), pods_left(world), needs_person(world)) == (True, 2, False)
    clear_on(world, PORT_DOWN)
    world.run(0.9, 3)
    assert (cordoned(world), waiting(world)) == (True, "WaitForRecovery")
    world.run(3)
    assert (cordoned(world), ending(world), ran(world), pods_left(world)) == (False, ("Succeeded", "Recovered"), [], 2)


def test_a_critical_fault_is_drained_after_two_minutes_and_then_holds_no_slot():
    world = busy_world(budget={"maxRepairing": 1, "maxCordoned": 9})
    raise_on(world, PORT_DOWN | CRITICAL)
    world.run(1.9, 4)
    assert (cordoned(world), waiting(world), pods_left(world)) == (True, "MayBeShared", 2)
    world.run(2, 4)
    assert (waiting(world), pods_left(world)) == ("WaitForRecovery", 0)
    world.fault("n1")
    world.run(5)
    assert (ran(world, "n1"), ran(world)) == (["ResetGPU"], [])


def test_a_degraded_fault_lets_jobs_finish_and_asks_for_a_person_when_it_lasts():
    world = busy_world()
    raise_on(world, PORT_DOWN)
    world.run(35)
    assert (waiting(world), needs_person(world), pods_left(world)) == ("JobsFinishing", True, 2)
    world.run(240)
    assert (waiting(world), needs_person(world), pods_left(world), ran(world)) == ("WaitForRecovery", True, 0, [])


def test_a_fault_that_keeps_coming_back_asks_for_a_person():
    world = busy_world()
    for _ in range(5):
        assert not world.records("n0") or not needs_person(world)
        clear_on(world, PORT_DOWN)
        world.run(0.5, 2)
        raise_on(world, PORT_DOWN)
        world.run(0.5, 2)
    assert (cordoned(world), needs_person(world), len(world.records("n0"))) == (True, True, 1)


@pytest.mark.promise(12)
def test_a_passing_gpu_check_does_not_cure_a_port():
    world = busy_world()
    raise_on(world, PORT_DOWN)
    world.run(1, 2)
    change_record(world, release={"id": "1"})
    world.run(5)
    assert world.store[HEALTHS]["n0"]["status"]["order"]["state"] == "Succeeded"
    assert (cordoned(world), world.status("n0")["handledRelease"]) == (True, "1")
    assert "still there" in world.status("n0")["recovery"]["checksFailed"]


@pytest.mark.promise(12)
def test_the_check_that_raised_a_fault_is_asked_to_confirm_its_cure():
    world = busy_world()
    raise_on(world, PORT_DOWN | {"check": "rdma"})
    world.run(1, 2)
    clear_on(world, PORT_DOWN)
    run_until(world, lambda: world.status("n0")["phase"] == "Verifying")
    assert world.store[HEALTHS]["n0"]["spec"]["order"]["checks"] == ["rdma"] and cordoned(world)


@pytest.mark.promise(12)
def test_a_silent_agent_confirms_nothing():
    world = busy_world()
    raise_on(world, PORT_DOWN)
    world.run(1, 2)
    world.boxes["n0"].agent_alive = False
    clear_on(world, PORT_DOWN)
    world.run(40)
    assert (cordoned(world), waiting(world), needs_person(world)) == (True, "WaitForRecovery", True)


@pytest.mark.promise(12)
def test_a_slowdown_is_cleared_only_by_a_release():
    world = busy_world()
    raise_on(world, SLOW)
    world.run(1, 2)
    clear_on(world, SLOW)
    world.run(20)
    assert (cordoned(world), needs_person(world)) == (True, True)
    change_record(world, release={"id": "1"})
    world.calm_down()
    assert world.store[HEALTHS]["n0"]["spec"]["order"]["vouched"]
    world.run(3)
    assert (cordoned(world), ending(world)) == (False, ("Succeeded", "Released"))


def test_a_wait_in_vain_goes_on_to_the_next_remedy():
    world = busy_world(drain={"degradedFinishWithin": "0s"})
    raise_on(world, NO_FABRIC)
    world.run(29)
    assert (ran(world), plan(world)) == ([], ["WaitForRecovery", "RebootNode", "Quarantine"])
    world.run(8, 16)
    assert (ran(world), ending(world), cordoned(world)) == (["RebootNode"], ("Succeeded", "Repaired"), False)


def test_a_gpu_fault_beside_a_port_keeps_its_timing_and_its_step():
    world = busy_world()
    raise_on(world, PORT_DOWN)
    world.fault("n0")
    world.run(1.5)
    assert (ran(world), pods_left(world)) == (["ResetGPU"], 1)
    world.run(20)
    assert (steps(world), cordoned(world), pods_left(world)) == (["ResetGPU Succeeded"], True, 1)
    clear_on(world, PORT_DOWN)
    world.run(4)
    assert (cordoned(world), ran(world), len(world.records("n0"))) == (False, ["ResetGPU"], 1)


@pytest.mark.parametrize("remedy", ["RebootNode", "ResetGPU"])
def test_a_dead_nic_is_rebooted_after_two_minutes_and_never_gets_a_gpu_reset(remedy):
    world = busy_world()
    raise_on(world, DEAD_NIC | {"remedy": remedy, "pci": "0000:0c:00"}, "n0", "n1")
    world.run(1.9, 4)
    assert (cordoned(world), waiting(world), pods_left(world)) == (True, "MayBeShared", 2)
    world.run(8, 16)
    assert (ran(world), ending(world)) == (["RebootNode"], ("Succeeded", "Repaired"))


def test_a_fatal_sxid_keeps_its_timing():
    world = busy_world(4)
    for node in SWITCH:
        world.fault(node, None, None, kind="LinkError", component="NVSwitch", sxid=20034, id="node/LinkError/20034")
    world.run(1.5)
    assert [ran(world, node) for node in SWITCH] == [["ResetGPU"]] * 4


@pytest.mark.parametrize("fault", [DEAD_NIC, PORT_DOWN | CRITICAL, NO_FABRIC], ids=lambda fault: fault["id"])
def test_a_shared_incident_evicts_nothing_whatever_the_budget_and_the_operator_do(fault):
    world = busy_world(5, budget={"maxRepairing": 9, "maxCordoned": 2})
    for node in SWITCH:
        raise_on(world, fault, node)
        world.run(0.5, 1)
    world.run(5, 2)
    world.restart_operator()
    world.run(300, 4)
    assert [cordoned(world, node) for node in SWITCH] == [True, True, False, False]
    assert all(world.status(node)["sharedIncidents"] and not needs_person(world, node) for node in SWITCH)

    # The last two get their cordon only when the incident has shrunk to themselves.
    clear_on(world, fault, "n0", "n1")
    world.run(5, 8)
    world.restart_operator()
    world.run(40, 4)
    assert [cordoned(world, node) for node in SWITCH] == [False, False, True, True]
    assert (waiting(world, "n3"), needs_person(world, "n3")) == ("SharedIncident", True)
    clear_on(world, fault, "n2", "n3")
    world.run(5, 8)
    assert [(cordoned(world, node), pods_left(world, node), ran(world, node)) for node in SWITCH] == [
        (False, 2, [])
    ] * 4


@pytest.mark.parametrize(("fault", "told"), [(POWER_BRAKE, True), (DEAD_NIC, True), (PORT_DOWN, False)])
def test_a_shared_incident_says_when_its_nodes_need_a_release(fault, told):
    world = busy_world(4)
    raise_on(world, fault, *SWITCH)
    world.run(5, 4)
    wait = world.status("n0")["waiting"]
    assert (wait["reason"], "`kubectl gpumend release n0`" in wait["message"]) == ("SharedIncident", told)
    policy_of = world.fleet.policy_of
    (incident,) = world.fleet.across.shared.incidents(timedelta(minutes=2), policy_of["n0"], policy_of)
    assert ("kubectl gpumend release" in incident.message) is told


def test_the_nodes_of_a_shared_power_brake_return_only_on_a_release():
    world = busy_world(4)
    raise_on(world, POWER_BRAKE, *SWITCH)
    world.run(5, 4)
    clear_on(world, POWER_BRAKE, *SWITCH)
    world.run(60, 4)
    assert all(cordoned(world, node) for node in SWITCH)
    for node in SWITCH:
        change_record(world, node, release={"id": "1"})
    world.run(3)
    assert [(cordoned(world, node), ran(world, node)) for node in SWITCH] == [(False, [])] * 4


def test_faults_that_are_minutes_apart_are_each_nodes_own():
    world = busy_world()
    for node in world.boxes:
        raise_on(world, PORT_DOWN | CRITICAL, node)
        world.run(1.5, 2)
    world.run(3, 4)
    assert [pods_left(world, node) for node in world.boxes] == [0, 0, 0]


def test_a_request_takes_a_node_out_of_its_incident():
    world = busy_world(4)
    raise_on(world, DEAD_NIC, *SWITCH)
    world.run(3, 3)
    world.create(REMEDIATIONS, "asked", {"spec": {"nodeName": "n0", "step": "RebootNode"}})

    def held_until_rebooted():
        assert cordoned(world) or ran(world)

    world.run(6, check=held_until_rebooted)
    assert ending(world) == ("Succeeded", "Repaired")
    assert [ran(world, node) for node in SWITCH] == [["RebootNode"], [], [], []]


def test_an_operator_that_dies_after_every_write_still_drains_waits_and_returns():
    world = busy_world(1, timers={"sharedWithin": "0s", "clearFor": "0s", "settle": "0s"})

    def limp():
        for _ in range(12):
            world.reconcile("n0", most=1)
            world.kubelet("n0")
            world.agent("n0")

    raise_on(world, PORT_DOWN | CRITICAL)
    limp()
    assert (cordoned(world), waiting(world), pods_left(world)) == (True, "WaitForRecovery", 0)
    clear_on(world, PORT_DOWN)
    limp()
    assert (cordoned(world), ending(world), len(world.records("n0"))) == (False, ("Succeeded", "Recovered"), 1)


def test_a_release_does_not_return_a_node_whose_accepted_port_is_still_down():
    world = busy_world()
    agent = world.store[HEALTHS]["n0"]["status"]["agent"] | {"features": ["VerifyByCheck"]}
    raise_on(world, PORT_DOWN | {"source": "Probe", "check": "rdma", "preexisting": True})
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.ACCEPT: "all"}}})
    world.calm_down()
    change_record(world, release={"id": "1"})
    world.calm_down()
    order = world.store[HEALTHS]["n0"]["spec"]["order"]
    world.report("n0", agent=agent, order={"id": order["id"], "state": "Succeeded"})
    world.calm_down()
    assert cordoned(world) and "still there" in world.status("n0")["recovery"]["checksFailed"]


def test_a_record_stores_the_wait_as_it_is():
    world = busy_world()
    raise_on(world, NO_FABRIC)
    world.run(1, 2)
    for status in (world.status("n0"), read_remediation(world.records("n0")[0]).wire()["status"]):
        assert (status["rung"], status["plan"][0], status["faults"][0]["remedy"]) == ("WaitForRecovery",) * 3
        assert "waitForRecovery" not in status


def test_a_wait_that_an_earlier_release_stored_apart_goes_on_and_is_stored_as_it_is():
    world = busy_world()
    raise_on(world, NO_FABRIC)
    world.run(1, 2)
    before, name = world.status("n0"), world.records("n0")[0]["metadata"]["name"]
    as_it_was_stored = {
        "rung": None,
        "plan": before["plan"][1:],
        "faults": [fault | {"remedy": "None"} for fault in before["faults"]],
        "waitForRecovery": {"rung": True, "plan": True, "faults": ["fabric"]},
    }
    world.patch(REMEDIATIONS, name, {"status": as_it_was_stored})
    world.restart_operator()
    world.calm_down()
    assert world.status("n0") == before
    world.run(40, 20)
    assert world.status("n0")["rung"] == "RebootNode"


@pytest.mark.parametrize(("minutes", "phase"), [(21, "Succeeded"), (35, "Quarantined")])
def test_the_checks_after_a_reboot_wait_for_a_driver_that_is_still_being_built(minutes, phase):
    world = World()
    world.fault("n0", cure="RebootNode", remedy="RebootNode")
    while not ran(world):
        world.run(0.1, 1)
    world.report("n0", driver={"state": "Unavailable", "message": "no driver is loaded"})
    world.run(minutes, minutes)
    world.report("n0", driver={"state": "Ready"})
    world.run(3)
    assert (world.status("n0")["phase"], ran(world)) == (phase, ["RebootNode"])
