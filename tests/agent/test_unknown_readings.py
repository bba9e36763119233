"""A Monitor and its orders on a simulated machine, and on the real host's code over stand-ins."""

import asyncio
from datetime import UTC, datetime, timedelta

import pynvml as nv
import pytest

from gpumend.agent import report, verify
from gpumend.agent.faults import FaultTracker
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import Gpu, GpuHealth, HealthStatus, Order
from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.readings import GpuReading, Usage
from gpumend.node.nvml import reader
from gpumend.node.nvml.prober import DriverLibraries, Prober
from gpumend.sandbox.hardware import Cure, Machine, Symptom, gsp_timeout_line
from tests.agent.orders import carry_out
from tests.node import machine as real
from tests.node.standin_nvml import HEALTHY, Script
from tests.sandbox.controls import connect_nvlinks, set_mig

FIRST, SECOND = "0000:07:00", "0000:17:00"
NO_GRACE = Intervals(boot_grace=0, reset_grace=0)
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def watch(host, intervals=NO_GRACE):
    return HostMonitor(host, intervals, HealthStatus(), lambda: None, lost=False)


def faults(monitor):
    return [fault.id for fault in monitor.faults.current()]


def probed(monitor):
    asyncio.run(monitor.probe())
    return faults(monitor)


async def log_is_read(monitor, machine):
    following = asyncio.create_task(monitor.follow_log())
    while monitor.position < machine._log[-1].sequence:
        await asyncio.sleep(0.01)
    following.cancel()


def links(up, **more):
    count = [{"nvmlReturn": nv.NVML_ERROR_NOT_SUPPORTED, "value": {"uiVal": 0}}]
    return HEALTHY | {"nvmlDeviceGetFieldValues": count, "nvmlDeviceGetNvLinkState": up, **more}


def after_each(tmp_path, *states):
    """The faults after each state of a scripted NVML, read by the real child process."""
    script, machine = Script(tmp_path), real.Machine(tmp_path / "host")

    async def run():
        machine.prober = Prober(DriverLibraries, command=script.command)
        monitor, found = watch(machine.host()), []
        for gpus in states:
            script.set(*gpus)
            await monitor.probe()
            await machine.prober.close()
            assert monitor.driver.state == "Ready"
            found.append([fault.partition("/")[2] for fault in faults(monitor)])
        return found

    return asyncio.run(run())


def test_mig_on_any_gpu_excuses_every_gpus_links(tmp_path):
    mig = links(0, nvmlDeviceGetMigMode=[1, 1])
    found = after_each(tmp_path, [links(1), links(1)], [mig, links(0)], [links(1), links(1)], [links(1), links(0)])
    assert found == [[], [], [], ["LinkError/links-down"]]


def test_a_fabric_that_is_not_supported_is_a_fault_only_where_there_was_one(tmp_path):
    joined, left = ([HEALTHY | {"nvmlDeviceGetGpuFabricInfo": [3, code]}] for code in (0, nv.NVML_ERROR_NOT_SUPPORTED))
    fault = ["LinkError/fabric"]
    assert after_each(tmp_path, left, joined, left, left, joined) == [[], [], fault, fault, []]


@pytest.mark.parametrize(("error", "expected"), [(nv.NVML_ERROR_TIMEOUT, None), (nv.NVML_ERROR_NOT_SUPPORTED, 4)])
def test_a_link_that_cannot_be_asked_is_not_down(monkeypatch, error, expected):
    def unsupported(*_):
        raise nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED)

    def state(_, link):
        if link >= 4:
            raise nv.NVMLError(error)
        return 1

    for name in dir(nv):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(nv, name, state if name == "nvmlDeviceGetNvLinkState" else unsupported)
    assert reader.NvmlGpu(None, FIRST, gpm=False, recording=False).read()["nvlinks"] == expected


def test_links_have_time_to_train_after_mig_is_turned_off():
    machine = Machine()
    connect_nvlinks(machine, 12)
    monitor = watch(machine, Intervals(boot_grace=0, reset_grace=60))
    probed(monitor)
    set_mig(machine, 0)
    assert probed(monitor) == []
    assert [(gpu.mig_enabled, gpu.nvlinks) for gpu in monitor.inventory.gpus] == [(True, None), (None, None)]
    set_mig(machine, 0, False)
    machine.gpus[0].nvlinks = 3
    assert (probed(monitor), monitor.driver.state) == ([], "Unavailable")


@pytest.mark.parametrize("still_listed", [False, True])
def test_a_gpu_on_vfio_is_not_missing_and_comes_back(tmp_path, still_listed):
    machine = real.Machine(tmp_path)
    kept, handed = machine.prober.gpus
    monitor = watch(machine.host())
    probed(monitor)
    driver = f"sys/bus/pci/devices/{handed.pci}.0/driver"
    machine.link(driver, "../../drivers/vfio-pci")
    machine.prober.gpus = [kept, GpuReading(handed.pci, lost="lost")] if still_listed else [kept]
    assert (probed(monitor), [gpu.pci for gpu in monitor.inventory.gpus]) == ([], [kept.pci])
    (tmp_path / driver).unlink()
    machine.prober.gpus = [kept, handed]
    probed(monitor)
    assert (probed(monitor), len(monitor.inventory.gpus)) == ([], 2)
    machine.prober.gpus = [kept]
    assert probed(monitor) == [f"{handed.pci}/Lost/missing"]


def test_a_peer_on_vfio_excuses_direct_links():
    machine = Machine()
    connect_nvlinks(machine, 12)
    monitor = watch(machine)
    probed(monitor)
    machine.gpus[1].vfio = True
    assert (probed(monitor), [gpu.pci for gpu in monitor.inventory.gpus]) == ([], [FIRST])


def test_a_gpu_that_nvml_may_not_open_is_unknown_and_not_missing(tmp_path):
    machine = real.Machine(tmp_path)
    monitor = watch(machine.host())
    probed(monitor)
    machine.prober.gpus[1] = GpuReading(machine.prober.gpus[1].pci, unreadable="no permission")
    assert (probed(monitor), monitor.driver.state) == ([], "Unavailable")


@pytest.mark.parametrize(("model", "severity"), [("H100", "Info"), ("A100", "Critical")])
def test_an_xid_74_from_before_the_agent_started_is_judged_by_the_card(model, severity):
    async def run():
        machine = Machine(model=model)
        registers = "0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0"
        machine.log(f"NVRM: Xid (PCI:{FIRST}): 74, NVLink: fatal error detected on link 3({registers})")
        monitor = watch(machine)
        reading = asyncio.create_task(log_is_read(monitor, machine))
        await asyncio.sleep(0.05)
        await monitor.probe()
        await reading
        return [fault.severity for fault in monitor.faults.current()]

    assert asyncio.run(run()) == [severity]


def order(machine, action, gpus=()):
    return Order(id="1", action=action, gpus=gpus, boot_id=machine.boot_id())


def test_a_resets_own_xids_are_cleared_however_late_they_are_read_and_no_others():
    async def run():
        machine = Machine()
        monitor = watch(machine)
        machine.log(gsp_timeout_line(FIRST))
        machine.log(gsp_timeout_line(SECOND))
        assert (await carry_out(order(machine, "ResetGPU", [FIRST]), machine, monitor)).state == "Succeeded"
        machine.log(f"NVRM: Xid (PCI:{FIRST}): 120, GSP task exception", age=60)
        await log_is_read(monitor, machine)
        return set(faults(monitor))

    assert asyncio.run(run()) == {f"{SECOND}/GspTimeout/119", f"{FIRST}/GspTimeout/120"}


@pytest.mark.parametrize("step", ["reset", "boot"])
def test_a_driver_that_still_hangs_fails_the_checks_even_during_the_grace(step):
    async def run():
        machine = Machine()
        machine.break_gpu(0, Symptom.HANG, Cure.NOTHING)
        monitor = watch(machine, Intervals())
        if step == "reset":
            await carry_out(order(machine, "ResetGPU", [FIRST]), machine, monitor)
        return await carry_out(order(machine, "Verify"), machine, monitor)

    assert asyncio.run(run()).state == "Failed"


def test_the_checks_do_not_wait_out_another_probe_of_a_hung_driver(monkeypatch):
    monkeypatch.setattr(verify, "HANG_RECHECK_SECONDS", 0.05)

    async def run():
        machine = Machine()
        machine.break_gpu(0, Symptom.HANG, Cure.NOTHING)
        monitor = watch(machine)
        await monitor.probe()
        async with monitor.driver_lock, asyncio.timeout(10):
            return await carry_out(order(machine, "Verify"), machine, monitor)

    assert asyncio.run(run()).state == "Failed"


def test_a_driver_that_hangs_from_the_start_is_not_said_to_be_starting():
    machine = Machine()
    machine.break_gpu(0, Symptom.HANG, Cure.NOTHING)
    monitor = watch(machine)
    assert (probed(monitor), monitor.driver.message) == ([f"{FIRST}/Hung/nvml"], "NVML missed its deadline")


def test_a_driver_that_is_not_loaded_yet_is_inconclusive():
    machine = Machine()
    machine.driver_problem = "the NVIDIA kernel module is not loaded"
    answer = asyncio.run(carry_out(order(machine, "Verify"), machine, watch(machine, Intervals())))
    assert (answer.state, answer.reason) == ("Inconclusive", "DriverUnavailable")


def test_an_info_fault_ends_after_a_day_and_not_when_the_clock_is_set():
    known = FaultTracker("b")
    harmless = Finding(Kind.OTHER, Severity.INFO, Remedy.NONE, "", FIRST, xid=38)
    known.logged(harmless, NOW, check="kernel-log", stale=False)
    known.probed([], 100, NOW, complete=True, check="nvml")
    known.probed([], 105, NOW + timedelta(days=3), complete=True, check="nvml")
    assert len(known.current()) == 1
    known.probed([], 105 + 86400, NOW, complete=True, check="nvml")
    assert known.current() == []


def test_a_gpus_lists_are_bounded_and_no_list_of_pods_is_shortened():
    many = tuple(f"ns/{number}" for number in range(5000))
    own = HealthStatus(boot_id="b", gpus=[Gpu(pci=FIRST), Gpu(pci=SECOND)])
    usage = Usage(pods={FIRST: many, SECOND: many[:1]}, holders={FIRST: many})
    first, second = report.complete(own, GpuHealth(metadata={"name": "n"}), usage, NOW).gpus
    assert (first.pods, second.pods) == (None, None)
    assert 0 < len(first.holders) < 100
