"""What the load test's child makes of a GPU, over stand-ins for libcuda and NVML."""

import os
import time

import pytest

from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.detect.readings import Sample
from gpumend.node.cuda.libcuda import Cuda
from gpumend.node.cuda.load import child, gpu, kernels, run, schedule, watch
from tests.node.standin_cuda import GIB, SMS, StandInCuda

GPU = "0000:3b:00"
NO_SUCH_PID = 1 << 30
EVERY_FORMAT = ("FP32", "FP64", "TF32", "FP16", "BF16", "INT8", "FP8")


@pytest.fixture(autouse=True)
def no_inputs(monkeypatch):
    """The stand-in does not read them, and they take time."""
    monkeypatch.setattr(kernels.chains, "random_case", lambda *_: b"")
    monkeypatch.setattr(kernels.matrices, "random_case", lambda *_: b"")


def reading(*pids: int) -> dict:
    return {"sample": {"t": time.monotonic(), "pci": GPU, "pids": list(pids)}}


def load(cuda: StandInCuda, read=reading, seconds: float = 0.01) -> LoadRun:
    return run._load_run(GPU, child.load(Cuda(cuda), GPU, seconds, read))


@pytest.mark.parametrize(
    ("capability", "missing"),
    [
        (60, {"TF32", "FP16", "BF16", "INT8", "FP8"}),
        (70, {"TF32", "BF16", "INT8", "FP8"}),
        (75, {"TF32", "BF16", "FP8"}),
        (80, {"FP8"}),
        *((capability, set()) for capability in (89, 90, 100, 120)),
    ],
)
def test_it_runs_what_the_card_has_and_names_the_rest(capability, missing):
    result = load(StandInCuda(capability))
    assert (result.end, result.mismatches, result.sms) == (RunEnd.COMPLETED, (), SMS)
    assert set(result.formats) == set(EVERY_FORMAT) - missing
    assert {line.partition(":")[0] for line in result.skipped} == missing
    assert (result.speeds.tensor_tflops is None) == ("FP16" in missing)


def test_an_older_driver_loses_only_the_kernels_that_it_cannot_compile():
    cuda = StandInCuda(89)
    cuda.newest_ptx = 8.2
    result = load(cuda)
    assert (result.end, result.formats) == (RunEnd.COMPLETED, EVERY_FORMAT[:-1])
    assert result.skipped == ("FP8 by mma: the driver does not take its PTX",)
    cuda.newest_ptx = 5.0
    assert load(cuda).end is RunEnd.UNSUPPORTED


@pytest.mark.parametrize("free", [GIB, 4 * GIB, 79 * GIB + 12345])
def test_it_walks_the_free_memory_and_gives_it_back(free):
    cuda = StandInCuda(free=free)
    result = load(cuda)
    assert (result.end, result.memory_free) == (RunEnd.COMPLETED, free)
    assert free - 0.3 * GIB < result.memory_tested < free
    assert sum(cuda.allocated.values()) < 2 << 20


def test_memory_that_is_also_the_hosts_is_mostly_left_alone():
    result = load(StandInCuda(free=100 * GIB, integrated=1))
    assert result.memory_tested == 2 * GIB
    assert "the host's" in result.skipped[-1]


def test_speeds_are_bytes_over_the_gpus_time():
    speeds = load(StandInCuda()).speeds  # Everything takes it a millisecond.
    assert (speeds.memory_gbps, speeds.to_gpu_gbps, speeds.from_gpu_gbps) == (2147.5, 33.6, 33.6)


def test_a_long_test_heats_the_card_again_in_each_cycle(monkeypatch):
    monkeypatch.setattr(schedule, "CYCLE_SECONDS", 0.1)
    test = schedule.Schedule(gpu.GpuUnderTest(Cuda(StandInCuda()), lambda: None))
    began = time.monotonic()
    test.run(0.25)
    assert len(test.heats) == 3
    assert time.monotonic() - began >= 0.25


def test_a_wrong_result_names_its_sm_and_a_wrong_word_its_address():
    cuda, left = StandInCuda(), {".tf32": (2, 0x10, 0x11, 3), "%seed": (1, 5, 7, 4096)}
    cuda.wrong = lambda ptx: next((left.pop(mark) for mark in list(left) if mark in ptx), None)
    result = load(cuda)
    assert result.end is RunEnd.COMPLETED
    assert result.mismatches == (
        ResultMismatch("TF32", 2, 0x10, 0x11, sm=3),
        ResultMismatch("memory", 1, 5, 7, address=4096),
    )


@pytest.mark.parametrize(
    ("call", "code", "after_launches", "end"),
    [
        ("cuInit", 802, 0, RunEnd.NOT_RUN),
        ("cuInit", 999, 0, RunEnd.NOT_RUN),
        ("cuDevicePrimaryCtxRetain", 46, 0, RunEnd.NOT_RUN),
        ("cuMemAllocHost_v2", 2, 0, RunEnd.NOT_RUN),
        ("cuModuleLoadData", 221, 0, RunEnd.UNSUPPORTED),
        ("cuMemAlloc_v2", 2, 1, RunEnd.NOT_RUN),
        ("cuLaunchKernel", 2, 1, RunEnd.NOT_RUN),
        ("cuLaunchKernel", 701, 0, RunEnd.NOT_RUN),
        ("cuStreamQuery", 214, 1, RunEnd.BROKE),
        ("cuStreamQuery", 719, 1, RunEnd.BROKE),
        ("cuStreamQuery", 600, 1, RunEnd.BROKE),  # for ever not ready
    ],
)
def test_only_an_error_under_load_counts_against_the_gpu(monkeypatch, call, code, after_launches, end):
    monkeypatch.setattr(gpu, "KERNEL_TIMEOUT", 0.05)
    cuda = StandInCuda()
    cuda.fails = lambda name: code if name == call and cuda.launches >= after_launches else 0
    result = load(cuda)
    assert (result.end, result.mismatches) == (end, ())
    assert result.message


def test_a_card_that_is_full_or_partly_taken_is_not_tested():
    assert "memory is in use" in load(StandInCuda(free=100 << 20)).message
    result = load(StandInCuda(free_sms=3))
    assert (result.end, result.sms) == (RunEnd.NOT_RUN, 3)


def test_it_gives_way_to_a_process_that_arrives():
    cuda = StandInCuda()
    result = load(cuda, lambda: reading(os.getpid(), *([NO_SUCH_PID] if cuda.launches else [])), seconds=60)
    assert (result.end, result.mismatches) == (RunEnd.NOT_RUN, ())
    assert result.seconds < 30


def test_what_keeps_it_from_starting():
    assert child.obstacle(reading()) is None
    assert child.obstacle(reading() | {"mig_enabled": True})["end"] == RunEnd.UNSUPPORTED
    assert child.obstacle(reading(NO_SUCH_PID))["end"] == RunEnd.NOT_RUN
    assert child.obstacle({"lost": "NVML says that it is lost"})["end"] == RunEnd.NOT_RUN


@pytest.mark.parametrize(("mode", "judged"), [("VGPU", False), ("Passthrough", True)])
def test_a_vgpu_that_others_may_share_has_no_speeds(mode, judged):
    outcome = child.load(Cuda(StandInCuda()), GPU, 0.01, reading)
    result = run._load_run(GPU, child.comparable(outcome, {"virtualization": mode}))
    assert (result.end, result.speeds.memory_gbps is not None) == (RunEnd.COMPLETED, judged)
    assert any("vGPU" in line for line in result.skipped) != judged


def test_it_does_not_take_itself_or_a_monitor_for_a_workload(monkeypatch):
    assert watch.others([os.getpid()], with_context=True) == 0
    assert watch.others([NO_SUCH_PID], with_context=True) == 0  # its own, by the host's number
    assert watch.others([NO_SUCH_PID, NO_SUCH_PID + 1], with_context=True) == 1
    assert watch.others([1], with_context=False) == 1
    monkeypatch.setattr(watch.processes, "MONITORS", {watch.processes.describe(watch.Path("/proc"), 1).name})
    assert watch.others([1], with_context=False) == 0


def test_power_is_taken_from_the_heat_and_a_power_cap_is_no_slowdown():
    power_cap, hardware_thermal = 0x4, 0x40
    rows = [
        (5, 90, 99, hardware_thermal),
        (10.5, 300, 50, 0),
        (12, 690, 70, power_cap),
        (14, 700, 81, hardware_thermal),
    ]
    samples = [
        Sample(t, GPU, power_mw=watts * 1000, power_limit_mw=700_000, temperature_c=heat, clock_event_reasons=reasons)
        for t, watts, heat, reasons in [*rows, (16, 200, 60, 0)]
    ]
    expected = {"power_watts": 695, "power_limit_watts": 700, "temperature": 81, "slowdown_share": 0.25}
    assert watch.summarize(samples, [(10, 15)]) == expected
    assert watch.summarize([Sample(12, GPU)], [(10, 15)]) == dict.fromkeys(expected)
