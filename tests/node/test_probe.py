"""The real prober and its real child process. Only NVML's answers are scripted."""

import asyncio
import os
import signal
from dataclasses import replace
from pathlib import Path

import pynvml as nv
import pytest

from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.readings import Probe, ProbeState
from gpumend.node.children import library
from gpumend.node.children.process import Child
from gpumend.node.nvml.prober import DriverLibraries, Prober
from gpumend.node.procfs.blocked import blocked_in_driver
from tests.node.standin_nvml import HEALTHY, SPINNING, Script

FIRST, SECOND = "0000:3b:00", "0000:3c:00"
BASICS = ("nvmlDeviceGetUtilizationRates", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetPowerUsage")
HANGS = HEALTHY | {"nvmlDeviceGetPowerUsage": "hang"}


def drive(script: Script, scenario, locate=DriverLibraries, **options):
    async def run():
        prober = Prober(locate, command=script.command, start_deadline=20, **options)
        try:
            return await scenario(prober)
        finally:
            await prober.close()

    return asyncio.run(run())


async def twice(prober: Prober) -> Probe:
    await prober.probe()
    await asyncio.sleep(0.15)
    return await prober.probe()


async def until_it_hangs(script: Script, prober: Prober) -> asyncio.Task[Probe]:
    """Starts a probe, and returns once the child is inside the call that never ends."""
    script.set(HANGS)
    earlier = script.calls().count("nvmlDeviceGetPowerUsage")
    probing = asyncio.create_task(prober.probe())
    while script.calls().count("nvmlDeviceGetPowerUsage") == earlier:
        assert not probing.done()
        await asyncio.sleep(0.01)
    return probing


def field(value: int, code: int = 0) -> dict:
    return {"nvmlDeviceGetFieldValues": [{"nvmlReturn": code, "value": {"uiVal": value}}]}


def errors(code: int, *names: str) -> dict:
    return {name: {"error": code} for name in names}


ECC = {"nvmlDeviceGetEccMode": [1, 1]}


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({}, []),
        (errors(nv.NVML_ERROR_NOT_SUPPORTED, *HEALTHY), []),
        (errors(nv.NVML_ERROR_FUNCTION_NOT_FOUND, *HEALTHY), []),
        (errors(nv.NVML_ERROR_UNKNOWN, "nvmlDeviceGetPowerUsage"), []),
        (field(1, nv.NVML_ERROR_NOT_SUPPORTED), []),
        ({"nvmlDeviceGetRemappedRows": [0, 0, 1, 1]}, []),
        (errors(nv.NVML_ERROR_UNKNOWN, *BASICS), ["Lost/unreachable"]),
        (errors(nv.NVML_ERROR_GPU_IS_LOST, BASICS[0]), ["Lost/unreachable"]),
        (errors(nv.NVML_ERROR_RESET_REQUIRED, *BASICS), ["ResetRequired/recovery-action"]),
        (field(2), ["ResetRequired/recovery-action"]),
        (ECC | {"nvmlDeviceGetRemappedRows": [0, 1, 0, 1]}, ["MemoryError/remap-failed"]),
        (ECC | {"nvmlDeviceGetRetiredPagesPendingStatus": 1}, ["MemoryError/remap-pending"]),
        ({"nvmlDeviceGetGpuFabricInfo": [3, nv.NVML_ERROR_TIMEOUT]}, ["LinkError/fabric"]),
        (ECC | {"nvmlDeviceGetSramEccErrorStatus": 1}, ["MemoryError/worn-out"]),
    ],
)
def test_nvml_answers_become_faults_of_that_gpu_only(tmp_path, answers, expected):
    result = drive(Script(tmp_path, HEALTHY, HEALTHY | answers), Prober.probe)
    assert [gpu.pci for gpu in result.gpus] == [FIRST, SECOND]
    assert [finding.id for finding in ProbeDetector().feed(result)] == [f"{SECOND}/{name}" for name in expected]


def test_a_reading_has_links_fabric_and_an_old_drivers_processes(tmp_path):
    answers = errors(nv.NVML_ERROR_FUNCTION_NOT_FOUND, "nvmlDeviceGetComputeRunningProcesses_v3") | field(4)
    answers |= {
        "nvmlDeviceGetComputeRunningProcesses_v2": [{"pid": 9}],
        "nvmlDeviceGetNvLinkState": 1,
        "nvmlDeviceGetNvLinkRemotePciInfo": {"busId": "00000000:AF:00.0"},
        "nvmlDeviceGetGpuFabricInfo": [3, 0],
    }
    [gpu] = drive(Script(tmp_path, HEALTHY | answers), Prober.probe).gpus
    assert (gpu.nvlinks, gpu.nvlink_peers, gpu.fabric_ready, gpu.sample.pids) == (4, ("0000:af:00",), True, (9,))


@pytest.mark.parametrize(
    ("gpu", "options", "never_called"),
    [
        (SPINNING | {"nvmlDeviceGetArchitecture": nv.NVML_DEVICE_ARCH_AMPERE}, {"recording": True}, "nvmlGpm"),
        (SPINNING | {"nvmlDeviceGetArchitecture": nv.NVML_DEVICE_ARCH_UNKNOWN}, {}, "nvmlGpm"),
        (SPINNING, {"gpm": False}, "nvmlGpm"),
        (HEALTHY, {}, "nvmlGpmSampleGet"),
    ],
)
def test_counters_are_left_alone_unless_they_are_safe_wanted_and_needed(tmp_path, gpu, options, never_called):
    script = Script(tmp_path, gpu)
    assert drive(script, twice, **options).gpus[0].sample.gpm is None
    assert never_called not in script.calls()


def test_counters_are_read_for_a_gpu_that_looks_stuck(tmp_path):
    script = Script(tmp_path, SPINNING, SPINNING | errors(nv.NVML_ERROR_UNKNOWN, "nvmlGpmSampleGet"))
    first, second = drive(script, twice).gpus
    assert (first.sample.gpm["sm_util"], second.sample.gpm) == (12, None)
    assert "Pcie" not in script.calls()


@pytest.mark.parametrize(
    ("code", "words"),
    [(nv.NVML_ERROR_DRIVER_NOT_LOADED, "not loaded"), (nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "versions")],
)
def test_a_driver_that_is_not_ready_is_no_fault_and_is_tried_again(tmp_path, code, words):
    script = Script(tmp_path)
    script.set(HEALTHY, init=code)

    async def scenario(prober):
        early = await prober.probe()
        assert (early.state, ProbeDetector().feed(early)) == (ProbeState.UNAVAILABLE, [])
        assert words in early.message
        script.set(HEALTHY)
        assert (await prober.probe()).state is ProbeState.ANSWERED

    drive(script, scenario)


def test_no_library_is_no_fault(tmp_path):
    async def probe_once(libraries):
        prober = Prober(lambda: libraries)
        result = await prober.probe()
        await prober.close()
        return result.state

    assert asyncio.run(probe_once(None)) is asyncio.run(probe_once(DriverLibraries(tmp_path))) is ProbeState.UNAVAILABLE


@pytest.mark.promise(9)
@pytest.mark.parametrize(("trouble", "state"), [("hang", ProbeState.HUNG), ("crash", ProbeState.CRASHED)])
def test_a_call_that_hangs_or_crashes_names_its_gpu_and_the_child_is_replaced(tmp_path, trouble, state):
    script = Script(tmp_path, HEALTHY, HEALTHY | {"nvmlDeviceGetPowerUsage": trouble})

    async def scenario(prober):
        result = await prober.probe()
        assert (result.state, result.hung_on) == (state, SECOND)
        script.set(HEALTHY, HEALTHY)
        assert (await prober.probe()).state is ProbeState.ANSWERED

    drive(script, scenario, deadline=1)


@pytest.mark.promise(9)
def test_a_child_that_will_not_die_is_not_replaced_while_it_lives(tmp_path, monkeypatch):
    waits, wait = [], Child.wait

    async def recorded_wait(child, timeout):
        waits.append(timeout)
        return await wait(child, timeout)

    async def scenario(prober):
        await prober.probe()
        pid = prober.pid
        with monkeypatch.context() as unkillable:
            unkillable.setattr(Child, "kill", lambda child: None)
            unkillable.setattr("gpumend.node.nvml.prober._TIME_TO_DIE", 0.05)
            unkillable.setattr(Child, "wait", recorded_wait)
            unkillable.setattr(prober, "_deadline", 0.05)
            os.kill(pid, signal.SIGSTOP)
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
            try:
                states = [(await prober.probe()).state for _ in range(3)]
                assert (states, prober.pid) == ([ProbeState.HUNG] * 3, pid)
                assert waits == [0.05, 0, 0]  # Only the first probe gives it time to exit.
            finally:
                os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert (await prober.probe()).state is ProbeState.ANSWERED

    drive(Script(tmp_path, HEALTHY), scenario)


def test_closing_ends_the_child_even_in_the_middle_of_a_probe(tmp_path):
    script = Script(tmp_path, HEALTHY)

    async def scenario(prober):
        await prober.probe()
        pid = prober.pid
        waiting = await until_it_hangs(script, prober)
        await prober.close()
        assert not Path(f"/proc/{pid}").exists()
        assert (await waiting).state is ProbeState.UNAVAILABLE

    drive(script, scenario)


def test_a_cancelled_probe_or_a_new_driver_gets_a_new_child(tmp_path):
    script, libraries = Script(tmp_path, HEALTHY), [DriverLibraries(identity="old")]

    async def scenario(prober):
        await prober.probe()
        pids = {prober.pid}
        libraries[0] = replace(libraries[0], identity="new")
        await prober.probe()
        pids.add(prober.pid)
        probing = await until_it_hangs(script, prober)
        probing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await probing
        script.set(HEALTHY)
        assert (await prober.probe()).state is ProbeState.ANSWERED
        assert len(pids | {prober.pid}) == 3

    drive(script, scenario, locate=lambda: libraries[0])


def test_an_absolute_link_is_followed_within_the_hosts_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(library.ctypes, "CDLL", str)
    for name in ("libcuda.so.570.1", "libcuda.so.580.1"):
        (tmp_path / name).touch()
    (tmp_path / "libcuda.so.1").symlink_to("/usr/lib64/libcuda.so.570.1")
    assert library.load(str(tmp_path), "libcuda") == str(tmp_path / "libcuda.so.570.1")


def task(proc: Path, path: str, name: str, state: str, threads: int = 1, **files: str) -> None:
    (proc / path).mkdir(parents=True)
    files |= {"stat": f"1 ({name}) {state} {'0 ' * 16}{threads} 0 0\n", "status": "voluntary_ctxt_switches:\t5\n"}
    for file, content in files.items():
        (proc / path / file).write_text(content)


def test_only_tasks_blocked_inside_the_driver_are_found(tmp_path):
    driver, nfs = "[<0>] os_acquire_mutex+0x1/0x2 [nvidia]\n", "[<0>] rpc_wait+0x1/0x2 [sunrpc]\n"
    task(tmp_path, "10", "smi", "D", stack=driver)
    task(tmp_path, "11", "a) D ", "S", stack=driver)
    task(tmp_path, "12", "reader", "D", stack=nfs + driver)
    task(tmp_path, "13", "no-stack", "D", wchan="uvm_gpu_retain")
    task(tmp_path, "14", "disk", "D", wchan="nvme_wait_ready")
    for pid, state in ((20, "Z"), (30, "S")):
        task(tmp_path, f"{pid}", "trainer", state, threads=2)
        task(tmp_path, f"{pid}/task/{pid + 1}", "worker", "D", threads=2, stack=driver)
    (tmp_path / "99").mkdir()
    assert {(found.tid, found.switches) for found in blocked_in_driver(tmp_path, ())} == {(10, 5), (13, 5), (21, 5)}
    assert {found.tid for found in blocked_in_driver(tmp_path, {30})} == {10, 13, 21, 31}
