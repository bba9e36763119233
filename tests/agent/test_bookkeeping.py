import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.agent import orders
from gpumend.agent.faults import MAX_OWN_FAULTS, FaultTracker
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import HealthStatus, Order
from gpumend.api.vocabulary import Kind, OrderAction, OrderState, Remedy, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.gpu import inventory
from gpumend.detect.readings import GpuReading
from gpumend.sandbox.hardware import Cure, Machine, Symptom

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TIMEOUT = Finding(Kind.GSP_TIMEOUT, Severity.CRITICAL, Remedy.RESET_GPU, "timed out", "0000:07:00", xid=119)
REBOOT = Order(id="1", action=OrderAction.REBOOT_NODE, boot_id="b", expires=NOW)


def test_a_tenants_many_xids_cannot_push_out_a_real_fault():
    faults = FaultTracker("b")
    faults.logged(TIMEOUT, NOW, check="kernel-log", stale=False)
    for xid in range(1000, 2000):
        harmless = Finding(Kind.OTHER, Severity.INFO, Remedy.NONE, "", "0000:07:00", xid=xid)
        faults.logged(harmless, NOW, check="kernel-log", stale=False)
    assert len(faults.current()) == MAX_OWN_FAULTS and TIMEOUT.id in {fault.id for fault in faults.current()}


def test_a_new_line_makes_an_old_fault_news_again():
    faults = FaultTracker("b")
    faults.logged(TIMEOUT, NOW - timedelta(hours=2), check="kernel-log", stale=True)
    faults.logged(TIMEOUT, NOW, check="kernel-log", stale=False)
    assert [(fault.first_seen, fault.stale) for fault in faults.current()] == [(NOW, None)]


def test_gpus_that_move_or_are_swapped_are_not_missing_but_a_smaller_number_is():
    known = inventory.update_inventory([], [GpuReading("0000:07:00", "a"), GpuReading("0000:17:00", "b")])
    swapped = inventory.update_inventory(known, [GpuReading("0001:00:00", "c"), GpuReading("0002:00:00", "d")])
    assert inventory.shortfalls(swapped) == []
    fewer = inventory.update_inventory(known, [GpuReading("0000:07:00", "b")])
    assert [finding.kind for finding in inventory.shortfalls(fewer)] == [Kind.LOST]


def test_links_are_held_against_the_most_that_were_ever_up():
    known = inventory.update_inventory([], [GpuReading("0000:07:00", "a", nvlinks=18)])
    (finding,) = inventory.shortfalls(inventory.update_inventory(known, [GpuReading("0000:07:00", "a", nvlinks=16)]))
    assert "16" in finding.message and finding.severity is Severity.DEGRADED


@pytest.mark.promise(3)
@pytest.mark.parametrize(
    ("allowed", "boot", "now", "state"),
    [
        ({OrderAction.REBOOT_NODE}, "b", NOW - timedelta(seconds=1), None),
        ({OrderAction.RESET_GPU}, "b", NOW - timedelta(seconds=1), OrderState.FAILED),
        ({OrderAction.REBOOT_NODE}, "the next", NOW - timedelta(seconds=1), OrderState.INCONCLUSIVE),
        ({OrderAction.REBOOT_NODE}, "b", NOW, OrderState.INCONCLUSIVE),
    ],
)
def test_an_order_is_refused_if_it_is_not_allowed_or_late_or_for_another_boot(allowed, boot, now, state):
    refusal = orders.refusal(REBOOT, frozenset(allowed), boot, now)
    assert (refusal and refusal.state) == state


@pytest.mark.promise(6)
@pytest.mark.parametrize(("grace", "expected"), [(60, []), (0, [Kind.LOST])])
def test_what_the_driver_says_just_after_a_reset_is_unknown_and_no_fault(grace, expected):
    async def after_reset():
        machine = Machine()
        monitor = HostMonitor(
            machine, Intervals(boot_grace=0, reset_grace=grace), HealthStatus(), lambda: None, lost=False
        )
        await monitor.probe()
        monitor.was_reset(["0000:07:00"])
        machine.break_gpu(0, Symptom.LOST, Cure.REBOOT)
        await monitor.probe()
        return monitor

    monitor = asyncio.run(after_reset())
    assert [fault.kind for fault in monitor.faults.current()] == expected
    assert (monitor.driver.state == "Ready") == bool(expected)


def test_after_a_reset_a_line_that_names_no_gpu_is_not_taken_for_an_echo():
    async def twice():
        machine = Machine()
        monitor = HostMonitor(machine, Intervals(), HealthStatus(), lambda: None, lost=False)
        following = asyncio.create_task(monitor.follow_log())
        machine.break_gpu(0, Symptom.XID_119, Cure.RESET)
        await asyncio.sleep(0.01)
        monitor.was_reset(["0000:07:00"])
        machine.log("NVRM: nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)")
        await asyncio.sleep(0.01)
        following.cancel()
        return monitor.faults.current()

    assert [fault.kind for fault in asyncio.run(twice())] == [Kind.RESET_REQUIRED]
