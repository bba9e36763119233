"""The RDMA check from sysfs files to faults, on a clock that the test turns."""

import asyncio
import os
import threading

import pytest

from gpumend.agent import report
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import AgentStatus, HealthStatus, Order
from gpumend.api.verdict import agent_verdict
from gpumend.node.sysfs import rdma
from gpumend.sandbox.hardware import Machine
from tests.agent.orders import carry_out
from tests.node.sysfs import Sysfs

DOWN = "mlx5_1/LinkError/port-down"
FLAPPING = "mlx5_1/LinkError/port-flapping"
SECOND = "0000:0d:00.0"


class Node(Machine):
    """Simulated GPUs, and the real reader of sysfs."""

    def __init__(self, root, uptime=1000, stored=None, off=()):
        self.t = uptime
        super().__init__()
        self.reader = rdma.RdmaReader(root, deadline=5)
        self.start_agent(stored or HealthStatus(), off)

    def uptime(self):
        return self.t

    async def rdma(self, known):
        return await self.reader.read(known)

    def start_agent(self, stored, off=()):
        self.monitor = HostMonitor(self, Intervals(), stored, lambda: None, lost=False, off=off)

    def after(self, *steps):
        """The faults after a reading at the end of each of these many seconds."""

        async def run():
            for seconds in steps:
                self.t += seconds
                await self.monitor.poll(self.monitor.checks["rdma"])

        asyncio.run(run())
        return [fault.id for fault in self.monitor.faults.current()]

    def read_log(self):
        async def run():
            following = asyncio.create_task(self.monitor.follow_log())
            while self.monitor.position < self._log[-1].sequence:
                await asyncio.sleep(0)
            following.cancel()

        asyncio.run(run())

    @property
    def status(self):
        monitor = self.monitor
        return HealthStatus(
            boot_id=monitor.boot_id,
            agent=AgentStatus(),
            faults=monitor.faults.current(),
            rdma_ports=monitor.inventory.ports,
            rdma_port_count=monitor.inventory.active_ports,
            checks=[monitor.checks["rdma"].status],
        )

    def reboot_now(self):
        stored, self.t = self.status, 30
        self.boot()
        self.start_agent(stored)

    def verify(self, **fields):
        order = Order(id="1", action="Verify", boot_id=self.boot_id(), **fields)
        return asyncio.run(carry_out(order, self, self.monitor))


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


@pytest.fixture
def node(sysfs):
    node = Node(sysfs.root)
    assert (node.after(0), node.status.rdma_port_count) == ([], 2)
    return node


def test_a_port_that_stays_down_is_a_fault_and_a_blip_is_not(sysfs, node):
    sysfs.down("mlx5_1", link_downed=1)
    assert (node.after(10, 10), node.status.rdma_port_count) == ([], 2)
    assert (node.after(10), node.status.rdma_port_count) == ([DOWN], 1)
    (fault,) = node.status.faults
    assert (fault.severity, fault.remedy, fault.may_be_shared, fault.pci) == ("Degraded", "WaitForRecovery", True, None)
    assert fault.title == "LinkError (port-down) on mlx5_1" and SECOND in fault.message
    assert node.status.rdma_ports[1].counters["link_downed"] == 1
    sysfs.up("mlx5_1")
    assert node.after(10) == []


def test_a_healthy_node_has_nothing_to_write_while_its_counters_move(sysfs, node):
    before = node.status
    sysfs.set("mlx5_0", symbol_error=7, port_rcv_errors=900, port_xmit_discards=10**6, rnr_nak_retry_err=50)
    assert node.after(10, 10) == [] and report.write_delay(before, node.status) is None
    sysfs.set("mlx5_0", symbol_error=500)
    assert node.after(10) == ["mlx5_0/LinkError/port-errors"] and node.status.faults[0].severity == "Info"


def test_flaps_are_counted_and_the_fault_outlasts_a_restart_of_the_agent(sysfs, node):
    sysfs.set("mlx5_1", link_downed=2)
    assert node.after(10) == []
    sysfs.set("mlx5_1", link_downed=3)
    assert node.after(10) == [FLAPPING]
    node.start_agent(node.status)
    assert node.after(10, 590) == [FLAPPING]
    assert node.after(20) == []


def test_a_saturated_counter_is_no_fault_and_hides_no_flap_and_a_decrease_is_a_reset(sysfs):
    sysfs.set("mlx5_0", link_downed=255)
    sysfs.set("mlx5_1", link_downed=255)
    node = Node(sysfs.root)
    assert node.after(0, 10) == []
    sysfs.set("mlx5_0", link_downed=0)
    for _ in range(3):
        sysfs.down("mlx5_1")
        node.after(10)
        sysfs.up("mlx5_1")
        node.after(10)
    assert node.after(10) == [FLAPPING]


def test_a_port_is_slow_against_its_own_best_even_after_a_reboot(sysfs, node):
    sysfs.add("mlx5_2", "0000:0e:00.0")
    sysfs.up("mlx5_2", "100 Gb/sec (4X EDR)")
    assert node.after(10, 20) == []
    sysfs.up("mlx5_1", "200 Gb/sec (2X NDR)")
    node.reboot_now()
    assert node.after(0, 600) == ["mlx5_1/LinkError/port-slow"]


def test_a_nic_that_is_gone_from_the_bus_needs_a_reboot_but_not_during_a_firmware_reset(sysfs, node):
    sysfs.unplug("mlx5_1")
    assert node.after(10, 50) == []
    assert node.after(10) == ["mlx5_1/Lost/nic-missing"]
    assert (node.status.faults[0].severity, node.status.faults[0].remedy) == ("Critical", "RebootNode")


def test_a_driver_that_is_unloaded_never_leads_to_a_reboot(sysfs, node):
    sysfs.unload("mlx5_1")
    assert node.after(10, 590) == []
    assert node.after(10) == [DOWN]


def test_nics_at_other_addresses_after_a_reboot_are_not_missing(sysfs, node):
    sysfs.unplug("mlx5_1")
    sysfs.add("mlx5_1", "0101:00:00.0")
    node.reboot_now()
    assert (node.after(0, 600, 600), node.status.rdma_port_count) == ([], 2)


def test_a_device_in_a_pod_is_no_fault_and_still_counts(sysfs, node):
    sysfs.write("sys/module/ib_core/parameters/netns_mode", "N")
    sysfs.hide("mlx5_1")
    for each in (node, Node(sysfs.root)):
        assert (each.after(10, 600), each.status.rdma_port_count) == ([], 2)
        assert sorted(port.state for port in each.status.rdma_ports) == ["Active", "InPod"]


def test_a_port_that_was_never_cabled_is_no_fault(sysfs):
    sysfs.down("mlx5_1")
    node = Node(sysfs.root, uptime=9000)
    assert (node.after(0, 600), node.status.rdma_port_count) == ([], 1)


@pytest.mark.parametrize(
    "files",
    [
        {"sys/class/infiniband/mlx5_1/device/physfn": ""},
        {"sys/class/infiniband/mlx5_1/device/vpd": "\x82 VA MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7"},
        {"sys/class/infiniband/mlx5_1/device/net/ens1/mtu": 1500, "sys/class/net/bond0/lower_ens1": ""},
    ],
    ids=["virtual function", "NVSwitch bridge", "management"],
)
def test_what_jobs_do_not_use_raises_nothing_from_its_state_its_counters_or_its_firmware(sysfs, files):
    sysfs.default_routes(bond0=0, rail0=100)
    sysfs.write("sys/class/infiniband/mlx5_0/device/net/rail0/mtu", 9000)
    for name in ("mlx5_0", "mlx5_1"):
        sysfs.set(name, link_layer="Ethernet")
    for path, text in files.items():
        sysfs.write(path, text)
    node = Node(sysfs.root)
    node.after(0)
    sysfs.down("mlx5_1", link_downed=9, symbol_error=9000)
    sysfs.default_routes()
    assert node.after(10, 600) == [] and [port.name for port in node.status.rdma_ports] == ["mlx5_0"]
    node.log(f"mlx5_core {SECOND}: health recovery failed")
    node.read_log()
    assert [fault.severity for fault in node.status.faults] == ["Info"]


def test_bring_up_after_a_boot_is_unknown_until_the_grace_ends(sysfs, node):
    node.reboot_now()
    node.after(0)
    sysfs.set("mlx5_0", link_downed=8)
    sysfs.down("mlx5_1")
    assert (node.after(10, 400), node.status.rdma_port_count) == ([], None)
    assert node.verify(checks=["rdma"]).reason == "CheckUnavailable"
    assert node.after(200) == [DOWN]


def test_waiting_for_the_subnet_manager_is_no_fault_of_the_node_and_no_cure(sysfs, node):
    sysfs.set("mlx5_0", state="2: INIT")
    sysfs.down("mlx5_1")
    node.after(10, 20)
    sysfs.set("mlx5_1", state="2: INIT")
    node.after(10, 20)
    assert [fault.id for fault in node.status.faults if fault.severity != "Info"] == [DOWN]


def test_a_read_that_hangs_leaves_only_that_device_unknown(sysfs, node):
    state = sysfs.device("mlx5_0") / "ports/1/state"
    state.unlink()
    os.mkfifo(state)
    node.reader = rdma.RdmaReader(sysfs.root, deadline=0.5)
    sysfs.down("mlx5_1")
    threads = set(threading.enumerate())
    assert (node.after(10, 20, 20), node.status.rdma_port_count) == ([DOWN], None)
    assert [port.state for port in node.status.rdma_ports] == ["Unknown", "Down"]
    for thread in set(threading.enumerate()) - threads:
        thread.join(0.2)
    (waiting,) = set(threading.enumerate()) - threads
    sysfs.up("mlx5_1")
    node.after(10)
    verdict = agent_verdict(node.status)
    assert (verdict.status, verdict.reason) == ("Unknown", "CheckUnavailable") and "mlx5_0" in verdict.message
    state.write_text("4: ACTIVE")
    waiting.join()
    state.unlink()
    sysfs.up("mlx5_0")
    assert (node.after(10), agent_verdict(node.status).status) == ([], "True")


def test_a_read_that_fails_cures_nothing(sysfs, node):
    sysfs.down("mlx5_1")
    node.after(10, 20)
    (sysfs.device("mlx5_1") / "ports/1/state").unlink()
    assert (node.after(10), node.status.checks[0].state) == ([DOWN], "Unknown")


def test_a_counter_that_is_refused_is_not_asked_again(sysfs, node):
    sysfs.set("mlx5_1", link_downed="N/A (no PMA)")
    node.after(10)
    sysfs.set("mlx5_1", link_downed=4)
    sysfs.down("mlx5_1")
    assert node.after(10, 20) == [DOWN] and node.status.rdma_ports[1].counters == {"symbol_error": 0}


def test_a_port_that_was_down_before_the_upgrade_is_preexisting_until_it_recovers(sysfs):
    sysfs.down("mlx5_1", link_downed=1)
    node = Node(sysfs.root, stored=HealthStatus(agent=AgentStatus(version="0.1.0")))
    node.after(0)
    node.start_agent(node.status)
    node.after(1)
    sysfs.down("mlx5_0")
    node.after(10, 20)
    assert {fault.device: fault.preexisting for fault in node.status.faults} == {"mlx5_1": True, "mlx5_0": None}
    sysfs.up("mlx5_0")
    node.reboot_now()
    node.after(0, 600)
    assert [(fault.id, fault.preexisting) for fault in node.status.faults] == [(DOWN, True)]
    sysfs.up("mlx5_1")
    node.after(10)
    sysfs.down("mlx5_1")
    assert node.after(10, 20) == [DOWN] and not node.status.faults[0].preexisting


def test_the_driver_neither_cures_a_port_nor_stops_its_check(sysfs, node):
    node.monitor.let_go = "an upgrade"
    asyncio.run(node.monitor.probe())
    sysfs.down("mlx5_1")
    assert node.after(10, 20) == [DOWN] and node.monitor.checks["slowdown"].status.state == "Unknown"
    node.monitor.let_go = None
    node.monitor.was_reset([])
    asyncio.run(node.monitor.probe())
    assert node.monitor.driver.state == "Ready" and [fault.id for fault in node.status.faults] == [DOWN]


def test_a_port_fails_only_the_verification_of_its_own_repair_and_a_person_can_accept_it(sysfs, node):
    sysfs.down("mlx5_1")
    node.after(10, 20)
    assert node.verify(checks=["kernel-log"]).state == "Succeeded"
    assert node.verify(checks=["rdma"]).state == "Failed"
    assert node.verify(checks=["rdma"], vouched=True).state == "Succeeded"
    assert (node.after(10, 600), node.status.rdma_port_count) == ([], 1)


def test_switching_the_check_off_drops_its_faults_and_its_count(sysfs, node):
    sysfs.down("mlx5_1")
    node.after(10, 20)
    node.start_agent(node.status, off=["rdma"])
    assert (node.status.faults, node.status.rdma_port_count, node.status.checks[0].state) == ([], None, "Off")


@pytest.mark.parametrize(
    ("later_line", "port_is_up", "dead"),
    [(None, False, True), (None, True, False), ("health recovery succeeded", False, False)],
)
def test_firmware_that_stopped_is_dead_only_if_neither_it_nor_its_port_recovers(
    sysfs, node, later_line, port_is_up, dead
):
    for line in filter(None, ("device's health compromised - reached miss count", later_line)):
        node.log(f"mlx5_core {SECOND}: {line}")
    node.read_log()
    if not port_is_up:
        sysfs.down("mlx5_1")
    node.after(170)
    assert not [fault for fault in node.status.faults if fault.severity == "Critical"]
    node.after(20)
    critical = [(f.id, f.remedy, f.check) for f in node.status.faults if f.severity == "Critical"]
    assert critical == [("mlx5_1/Hung/nic-firmware", "RebootNode", "rdma")] * dead


def test_efa_reads_active_with_dead_firmware_and_ena_is_not_efa(tmp_path):
    Sysfs(tmp_path, 0).add("rdmap16s27", "0000:10:1b.0", "Unknown", vendor="0x1d0f")
    node = Node(tmp_path)
    node.after(0)
    node.log("ena 0000:00:05.0 eth0: Admin queue is closed")
    node.log("efa 0000:10:1b.0 rdmap16s27: Admin queue is closed")
    node.read_log()
    assert node.after(200) == ["rdmap16s27/Hung/nic-firmware"] and node.status.faults[0].severity == "Critical"
