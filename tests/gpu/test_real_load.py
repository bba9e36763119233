import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import HealthStatus, Order
from gpumend.api.load import LoadOrder
from gpumend.cli.check import find_libraries
from gpumend.detect.gpu.load_run import LoadRun, RunEnd
from gpumend.detect.readings import GpuReading
from gpumend.node.cuda.load.memory import REGION
from gpumend.node.cuda.load.run import run_load
from gpumend.node.nvml.prober import Prober
from gpumend.node.real import RealHost
from tests.agent.orders import carry_out
from tests.gpu import faulty_load

pytestmark = pytest.mark.gpu

SECONDS = 5


async def first_gpu() -> GpuReading:
    prober = Prober(lambda: find_libraries(Path("/")))
    probe = await prober.probe()
    await prober.close()
    return probe.gpus[0]


@pytest.fixture(scope="module")
def gpu(real_gpu) -> GpuReading:
    return asyncio.run(first_gpu())


def load(gpu: GpuReading, fault: str | None = None, seconds: float = SECONDS) -> LoadRun:
    options = {"command": (sys.executable, faulty_load.__file__, fault)} if fault else {}
    [run] = asyncio.run(run_load([gpu.pci], seconds, find_libraries(Path("/")), **options))
    print(run)
    return run


def test_ten_in_a_row_pass(gpu):
    for _ in range(10):
        run = load(gpu, seconds=8)
        assert (run.end, run.mismatches) == (RunEnd.COMPLETED, ())
        assert run.memory_tested >= 0.9 * run.memory_free
        if gpu.architecture == "Hopper":
            assert (set(run.formats), run.skipped) == (faulty_load.SMS.keys(), ())


def assert_each_format_is_located(run: LoadRun) -> None:
    assert run.end is RunEnd.COMPLETED
    found = {m.part: (m.count, m.sm, m.expected ^ m.found) for m in run.mismatches if m.address is None}
    assert found == {name: (1, faulty_load.SMS[name], 1) for name in run.formats}
    assert {"FP32", "FP64"} <= found.keys()


def test_one_wrong_bit_in_each_format_in_memory_and_in_each_copy_is_located(gpu):
    run = load(gpu, "first-kernels")
    assert_each_format_is_located(run)
    word, byte = divmod(faulty_load.BYTE, 8)
    stored = {m.part: m for m in run.mismatches if m.sm is None}
    found = {part: (m.count, m.address % REGION, m.expected ^ m.found) for part, m in stored.items()}
    assert found == dict.fromkeys(("memory", "copy", "host-copy"), (1, 8 * word, faulty_load.BIT << 8 * byte))
    assert stored["memory"].address // REGION == faulty_load.WALKED_REGION


def test_one_wrong_bit_is_also_located_by_the_kernels_for_other_cards(gpu):
    assert_each_format_is_located(load(gpu, "last-kernels"))


def test_an_error_that_is_the_same_every_time_is_seen(gpu):
    assert {mismatch.part for mismatch in load(gpu, "every-time").mismatches} == {"FP32", "host-copy"}


def test_a_kernel_that_does_not_end_is_reported_and_killed(gpu):
    run = load(gpu, "hang")
    assert (run.end, run.mismatches) == (RunEnd.BROKE, ())
    assert not asyncio.run(first_gpu()).sample.pids


def test_it_does_not_start_beside_a_workload(gpu, running):
    with running("stream"):
        run = load(gpu)
    assert (run.end, run.seconds) == (RunEnd.NOT_RUN, 0)
    assert "another process" in run.message


async def until_loaded(host: RealHost) -> None:
    """Waits for two seconds of full load. A single reading may still show the test before."""
    in_a_row = 0
    async with asyncio.timeout(60):
        while in_a_row < 10:
            sample = (await host.probe()).gpus[0].sample
            in_a_row = in_a_row + 1 if sample.gpu_util >= 90 and sample.pids else 0
            await asyncio.sleep(0.2)


def test_it_gives_way_to_a_workload_that_arrives(gpu, running):
    async def scenario() -> LoadRun:
        host = RealHost(Path("/"))
        test = asyncio.create_task(host.load_test([gpu.pci], 60))
        await until_loaded(host)
        with running("stream") as workload:
            async with asyncio.timeout(10):
                [run] = await test
            assert workload.poll() is None
        await host.close()
        return run

    run = asyncio.run(scenario())
    assert (run.end, run.mismatches) == (RunEnd.NOT_RUN, ())
    assert run.seconds > 1
    assert "another process" in run.message


def test_it_is_no_workload_and_cancelling_frees_the_gpu(gpu):
    async def scenario() -> None:
        host = RealHost(Path("/"))
        test = asyncio.create_task(host.load_test([gpu.pci], 60))
        await until_loaded(host)
        assert await host.workloads([]) == []
        usage = await host.usage()
        assert not usage.holders and not any(usage.pods.values())
        began = time.monotonic()
        test.cancel()
        await asyncio.wait([test])
        print(f"gone after {time.monotonic() - began:.2f} s")
        assert test.cancelled()
        assert not (await host.probe()).gpus[0].sample.pids
        await host.close()

    asyncio.run(scenario())


def test_check_with_load_passes():
    command = [sys.executable, "-c", "from gpumend.cli.main import main; main()", "check", "--load", "5s", "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {gpu["loadTest"]["outcome"] for gpu in json.loads(done.stdout)["gpus"]} == {"Passed"}


def test_an_order_passes_twice_and_the_agent_finds_no_fault_in_its_own_load():
    async def scenario() -> None:
        host = RealHost(Path("/"))
        monitor = HostMonitor(host, Intervals(probe=1, usage=1), HealthStatus(), lambda: None, lost=False)
        loops = [asyncio.create_task(loop()) for loop in (monitor.keep_probing, monitor.keep_mapping_pods)]
        order = Order(id="test", action="Verify", boot_id=host.boot_id(), load=LoadOrder(seconds=15))
        for _ in range(2):  # The second is judged against the card's own past.
            answer = await carry_out(order, host, monitor, 1)
            results = [gpu.load_test for gpu in monitor.inventory.gpus]
            print(answer.message, results)
            assert answer.state == "Succeeded", answer.message
            assert all(result.outcome == "Passed" and result.best_speeds for result in results)
            assert [fault for fault in monitor.faults.current() if fault.severity != "Info"] == []
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        await host.close()

    asyncio.run(scenario())
