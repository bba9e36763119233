"""Links that a node loses to its switch, and a link that keeps having to recover."""

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.api.health import AgentStatus, HealthStatus
from gpumend.sandbox import racks
from tests.agent.test_checks import Node
from tests.agent.test_driver_grace import DOWN, reboot, restart_agent
from tests.sandbox.controls import connect_nvlinks

TRAY = "node/LinkError/switch-links-down"
UNSTABLE = "0000:07:00/LinkError/nvlink-unstable/14"
HOUR, DAY = 3600, 86400


@pytest.fixture
def node():
    node = Node()
    connect_nvlinks(node, fabric=True)
    node.gpus[0].link_recoveries = dict.fromkeys(range(18), 0) | {14: 505}
    assert node.after(240) == []
    return node


def test_links_that_every_gpu_loses_are_the_switchs_fault_even_if_they_go_one_after_the_other(node):
    seen = set()
    for gpu in node.gpus:
        gpu.nvlinks = 16
        seen.update(node.after(30))
    seen.update(node.after(120))
    (fault,) = node.faults
    assert (seen, fault.component, fault.remedy, fault.may_be_shared) == ({TRAY}, "NVSwitch", "WaitForRecovery", True)
    assert "16 of 18" in fault.message
    assert (node.verify(), node.verify(checks=["switch-links"])) == ("Succeeded", "Failed")
    racks.set_switch_tray([node], up=True)
    assert node.after(30) == [] and node.verify(checks=["switch-links"]) == "Succeeded"


def test_a_link_of_one_gpu_is_its_own_fault_once_it_has_lasted_and_also_after_the_tray_is_back(node):
    node.gpus[0].nvlinks = 17
    assert (node.after(60), node.after(60)) == ([], [DOWN])
    racks.set_switch_tray([node], up=False)
    assert node.after(150) == [TRAY]
    racks.set_switch_tray([node], up=True)
    node.gpus[0].nvlinks = 17
    assert node.after(150) == [DOWN]


def test_gpus_that_are_linked_to_each_other_have_no_switch_to_blame():
    node = Node()
    connect_nvlinks(node)
    node.after(240)
    racks.set_switch_tray([node], up=False)
    assert {fault.code for _ in node.after(30) for fault in node.faults} == {"links-down"}


@pytest.mark.parametrize("training_for", [30, 300, 480])
def test_links_that_train_after_a_boot_are_never_a_fault(node, training_for):
    """As in github.com/NVIDIA/NVSentinel/issues/1701."""
    reboot(node)
    restart_agent(node)
    for gpu in node.gpus:
        gpu.nvlinks, gpu.fabric_ready = 0, False
    assert not any(node.after(30) for _ in range(training_for // 30))
    assert node.verify(checks=["switch-links"]) == "Inconclusive"
    for gpu in node.gpus:
        gpu.nvlinks, gpu.fabric_ready = 18, True
        assert node.after(30) == []
    assert node.after(900) == [] and node.verify(checks=["switch-links"]) == "Succeeded"


def test_links_that_never_train_are_the_switchs_fault_in_the_end(node):
    reboot(node)
    restart_agent(node)
    for gpu in node.gpus:
        gpu.nvlinks, gpu.fabric_ready = 0, False
    node.after(900)
    assert [fault.id for fault in node.faults if fault.severity != "Info"] == [TRAY]


def recover(node, *after):
    for seconds in after:
        node.t += seconds
        node.gpus[0].link_recoveries[14] += 1
        node.after(30)
    return node.after(660)


def test_a_link_that_keeps_recovering_is_named_for_as_long_as_the_public_incident_took(node):
    """github.com/marin-community/marin/issues/9086: three more in 21 minutes, and the link failed five days later."""
    assert recover(node, 0, 600, 600) == [UNSTABLE]
    (fault,) = node.faults
    assert (fault.severity, fault.title) == ("Info", "LinkError (nvlink-unstable) on 0000:07:00 link 14")
    assert "508 times in all" in fault.message
    node.t += 5 * DAY
    assert node.after(30) == [UNSTABLE]
    node.start_agent(HealthStatus(boot_id=node.boot_id(), agent=AgentStatus(), faults=node.faults), Intervals())
    assert node.after(60) == [UNSTABLE]
    node.t += 7 * DAY
    assert node.after(30) == []


def test_an_old_count_one_burst_and_rare_recoveries_are_no_such_warning(node):
    node.gpus[0].link_recoveries[14] += 50
    assert recover(node, 0) == []
    assert recover(node, 8 * DAY, 4 * DAY, 4 * DAY) == []
