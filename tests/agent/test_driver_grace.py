"""What the agent makes of links that are down, while the driver may still be starting and afterwards."""

import pytest

from gpumend.api.health import AgentStatus, HealthStatus
from gpumend.sandbox.hardware import Cure, Symptom
from tests.agent.test_checks import Node
from tests.sandbox.controls import connect_nvlinks

DOWN = "0000:07:00/LinkError/links-down"
NOT_LOADED = "the NVIDIA kernel module is not loaded"


def restart_agent(node):
    stored = HealthStatus(
        boot_id=node.monitor.boot_id,
        agent=AgentStatus(),
        gpus=list(node.monitor.inventory.gpus),
        driver=node.monitor.driver,
        faults=node.faults,
    )
    node.start_agent(stored)


@pytest.fixture
def node():
    node = Node()
    connect_nvlinks(node, fabric=True)
    assert node.after(240) == []
    return node


def reboot(node):
    node.boot()
    node.t = 0


def late_driver(node):
    reboot(node)
    restart_agent(node)
    node.driver_problem = NOT_LOADED
    node.after(420)
    node.driver_problem = None


def late_agent(node):
    reboot(node)
    node.t = 420
    restart_agent(node)


def upgrade(node):
    node.driver_problem = NOT_LOADED
    node.after(30)
    node.driver_problem = None


def let_go(node):
    node.monitor.let_go = "an upgrade"
    node.after(30)
    node.monitor.let_go = None


@pytest.mark.parametrize("arrival", [late_driver, late_agent, upgrade, let_go])
def test_the_grace_counts_from_the_drivers_arrival_and_the_checks_wait_for_it(node, arrival):
    arrival(node)
    node.gpus[0].nvlinks = 4
    assert (node.after(180), node.verify()) == ([], "Inconclusive")
    assert (node.after(30), node.verify()) == ([DOWN], "Failed")


def test_a_new_agent_gives_a_driver_that_was_ready_no_grace(node):
    restart_agent(node)
    node.gpus[0].nvlinks = 4
    assert (node.after(90), node.monitor.driver.state, node.verify()) == ([], "Ready", "Inconclusive")
    assert node.after(30) == [DOWN]


def test_a_fault_from_before_a_let_go_does_not_fail_the_checks_while_links_train(node):
    node.gpus[0].nvlinks = 4
    assert node.after(120) == [DOWN]
    let_go(node)
    assert node.verify() == "Inconclusive"
    node.gpus[0].nvlinks = 18
    assert node.verify() == "Succeeded"


def test_links_between_gpus_get_a_minute_after_a_reset():
    node = Node()
    connect_nvlinks(node)
    node.after(240)
    node.monitor.was_reset([])
    node.gpus[0].nvlinks = 4
    node.t += 29
    assert (node.after(30), node.after(30)) == ([], [DOWN])


@pytest.mark.parametrize(("joins", "seconds"), [(False, 300), (True, 30)])
def test_links_have_time_while_the_fabric_is_in_progress_but_not_for_ever(node, joins, seconds):
    node.monitor.was_reset([])
    node.gpus[0].nvlinks, node.gpus[0].fabric_ready = 4, False
    assert (node.after(300), node.verify()) == ([], "Inconclusive")
    node.gpus[0].fabric_ready = joins
    assert node.after(seconds) == []
    assert DOWN in node.after(30)


def test_a_fabric_in_progress_excuses_no_lost_gpu(node):
    node.gpus[0].fabric_ready = False
    node.break_gpu(1, Symptom.LOST, Cure.REBOOT)
    assert (node.after(30), node.verify()) == (["0000:17:00/Lost/unreachable"], "Failed")


def test_a_new_node_is_held_against_itself_until_a_person_accepts_it():
    node = Node()
    connect_nvlinks(node, fabric=True)
    node.gpus[0].nvlinks = 16
    assert (node.after(180), node.after(30)) == ([], [DOWN])
    restart_agent(node)
    assert node.after(30) == [DOWN]
    assert node.verify(new_baseline=True) == "Succeeded"
    restart_agent(node)
    node.after(30)
    assert [(fault.code, fault.severity) for fault in node.faults] == [("fewer-links", "Info")]
