"""The table of checks on a simulated machine: slowdown, the fabric, and what holds for every check."""

import asyncio
from dataclasses import replace

import pytest

from gpumend.agent.checks.table import CHECKS, Check
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import AgentStatus, HealthStatus, Order
from gpumend.api.vocabulary import CheckName
from gpumend.detect.rule import CheckRule, RuleOutcome
from gpumend.sandbox.hardware import Cure, Machine, Symptom, Tenant, Throttle, gsp_timeout_line
from tests.agent.orders import carry_out
from tests.sandbox.controls import connect_nvlinks, start_fabric_manager, stop_fabric_manager

HOT = "0000:17:00/Slowdown/thermal-slowdown"
GONE = "node/LinkError/fabric-manager-gone"
UPGRADED = HealthStatus(agent=AgentStatus(version="0.1.0"))


class Node(Machine):
    def __init__(self, stored=None, **options):
        self.t = 1000
        super().__init__(3)
        self.work()
        self.start_agent(stored or HealthStatus(), **options)

    def uptime(self):
        return self.t

    def work(self):
        self.tenants["job"] = Tenant("team/job", "job", tuple(gpu.pci for gpu in self.gpus))

    def start_agent(self, stored, intervals=None, **options):
        self.monitor = HostMonitor(self, intervals or Intervals(), stored, lambda: None, lost=False, **options)

    def reboot_now(self):
        stored = HealthStatus(
            boot_id=self.boot_id(), agent=AgentStatus(), faults=self.faults, checks=self.monitor.check_statuses
        )
        self.t = 30
        self.boot()
        self.start_agent(stored)

    @property
    def faults(self):
        return self.monitor.faults.current()

    def after(self, seconds):
        async def run():
            for _ in range(seconds // 30):
                self.t += 30
                await self.monitor.probe()
                await self.monitor.poll(self.monitor.checks["fabric-manager"])

        asyncio.run(run())
        return [fault.id for fault in self.faults]

    def verify(self, **fields):
        order = Order(id="1", action="Verify", boot_id=self.boot_id(), **fields)
        return asyncio.run(carry_out(order, self, self.monitor)).state


def test_the_table_has_a_row_for_each_name():
    assert [check.name for check in CHECKS] == list(CheckName)


def test_a_hot_gpu_is_named_beside_the_others_and_only_a_person_clears_it_once_idle():
    node = Node()
    node.throttle_gpu(1)
    assert node.after(330) == []
    assert node.after(60) == [HOT]
    assert "0000:17:00 runs at 345 MHz and 92 C, beside 2 at " in node.faults[0].message
    node.tenants.clear()
    node.monitor.was_reset([])
    node.reboot_now()
    assert node.after(1500) == [HOT]
    assert node.verify(checks=["nvml"]) == "Succeeded"
    assert node.verify(checks=["slowdown"]) == "Failed"
    assert (node.verify(checks=["slowdown"], vouched=True), node.after(60)) == ("Succeeded", [])


def test_nobody_can_vouch_for_a_brake_that_is_still_on():
    node = Node()
    node.throttle_gpu(1, Throttle.POWER_BRAKE)
    node.after(420)
    assert [(fault.code, fault.may_be_shared) for fault in node.faults] == [("power-brake", True)]
    assert node.verify(checks=["slowdown"], vouched=True) == "Failed"


@pytest.mark.parametrize(("healthy_first", "preexisting"), [(0, True), (120, None)])
def test_a_slowdown_is_preexisting_only_if_it_was_there_at_the_upgrade(healthy_first, preexisting):
    node = Node(UPGRADED)
    node.after(healthy_first)
    node.throttle_gpu(1)
    assert node.after(420) == [HOT] and node.faults[0].preexisting is preexisting


def test_fabric_manager_counts_only_where_it_ran_and_not_while_it_restarts_or_the_driver_is_away():
    node = Node()
    assert (node.after(600), node.monitor.checks["fabric-manager"].status.state) == ([], "NotApplicable")
    start_fabric_manager(node)
    node.after(30)
    stop_fabric_manager(node, for_good=True)
    node.driver_problem = "the NVIDIA kernel module is not loaded"
    assert node.after(600) == []
    node.driver_problem = None
    assert node.after(180) == []
    assert node.after(30) == [GONE]
    assert (node.faults[0].remedy, node.faults[0].then) == ("WaitForRecovery", "RebootNode")
    node.reboot_now()
    assert (node.after(300), node.verify(checks=["fabric-manager"])) == ([], "Inconclusive")
    assert node.after(300) == [GONE] and not node.faults[0].preexisting
    start_fabric_manager(node)
    assert node.verify(checks=["fabric-manager"]) == "Succeeded"


def test_a_fabric_that_is_still_unhealthy_after_its_reboot_is_not_preexisting():
    node = Node()
    connect_nvlinks(node, fabric=True)
    node.gpus[0].fabric_health = 0x80
    assert node.after(300) == []
    node.gpus[0].fabric_health = 0x81
    assert node.after(120) == ["node/LinkError/fabric-unhealthy"]
    node.reboot_now()
    assert node.after(300) == []
    assert node.after(300) and not node.faults[0].preexisting


def test_a_line_of_the_gpu_driver_is_never_preexisting_and_a_recent_one_is_not_stale():
    async def run():
        node = Node(UPGRADED)
        node.log(gsp_timeout_line("0000:07:00"), age=60)
        node.log("mce: Uncorrected hardware memory error in user-access at 3f2a1c000", age=60)
        node.log("NVRM: Attempting to remove device 0000:17:00.0 with non-zero usage count!")
        following = asyncio.create_task(node.monitor.follow_log())
        while len(node.faults) < 3:
            await asyncio.sleep(0)
        following.cancel()
        assert not any(fault.stale for fault in node.faults)
        return {fault.xid or fault.code: fault.preexisting for fault in node.faults}

    assert asyncio.run(run()) == {119: None, "host-uncorrected": True, "removed": None}


def test_a_check_that_hangs_or_fails_is_unknown_and_holds_up_no_other():
    class Broken(CheckRule):
        def judge(self, reading, context):
            return RuleOutcome(problem=reading.no_such_field)

    hangs = Check("hangs", lambda host: lambda *_: asyncio.sleep(60), lambda *_: Broken(), (), deadline=0.05)
    fails = replace(hangs, name="fails", reader=lambda host: lambda *_: asyncio.sleep(0, True), deadline=60)

    async def run():
        node = Node(intervals=Intervals(probe=0.01, port_down_after=0), table=[hangs, fails, *CHECKS])
        node.connect_rdma(1)
        checking = asyncio.create_task(node.monitor.keep_checking())
        while node.monitor.inventory.active_ports != 1:
            await asyncio.sleep(0.01)
        node.set_port(0, up=False)
        while not node.faults or node.monitor.checks["hangs"].status.message == "starting":
            await asyncio.sleep(0.01)
        checking.cancel()
        return {status.name: (status.state, status.message) for status in node.monitor.check_statuses}

    states = asyncio.run(run())
    assert states["hangs"][0] == "Unknown" and "did not answer" in states["hangs"][1]
    assert states["fails"] == ("Unknown", "its rule failed with AttributeError")
    assert states["rdma"] == ("OK", None)


def test_with_the_nvml_check_off_the_gpus_are_still_listed():
    node = Node(off=["nvml"])
    node.break_gpu(0, Symptom.LOST, Cure.REBOOT)
    assert (node.after(60), len(node.monitor.inventory.gpus)) == ([], 3)
