"""The load test's parent, over stand-in children; and how the real child ends."""

import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpumend.api.load import Speeds
from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.node.cuda.load import child, run
from gpumend.node.cuda.load.run import run_load
from gpumend.node.nvml.prober import DriverLibraries
from gpumend.node.procfs import processes
from gpumend.node.real import LET_GO_FILE
from tests.node.machine import Machine

GPUS = ["0000:3b:00", "0000:5e:00"]


def load(program: str, gpus=GPUS[:1], **options):
    command = (sys.executable, "-S", "-c", f"import json, os, sys, time\n{program}")
    return run_load(gpus, 0.1, DriverLibraries(), command=command, **options)


def test_all_gpus_run_at_once_and_each_has_its_own_result(tmp_path):
    wrong = {"part": "BF16", "count": 1, "expected": 2, "found": 3, "sm": 17}
    answer = {"end": "Completed", "speeds": {"tensor_tflops": 700}, "formats": ["BF16"], "mismatches": [wrong]}
    program = f"""
open({str(tmp_path)!r} + "/" + sys.argv[1], "w")
while len(os.listdir({str(tmp_path)!r})) < 2: time.sleep(0.01)
print({json.dumps(answer)!r}) if sys.argv[1] == {GPUS[0]!r} else os.kill(os.getpid(), 9)
"""
    first, second = asyncio.run(load(program, GPUS))
    speeds, mismatches = Speeds(tensor_tflops=700), (ResultMismatch(**wrong),)
    assert first == LoadRun(GPUS[0], RunEnd.COMPLETED, speeds=speeds, formats=("BF16",), mismatches=mismatches)
    assert (second.pci, second.end) == (GPUS[1], RunEnd.NOT_RUN)
    assert "Killed" in second.message


@pytest.mark.parametrize("program", ["time.sleep(60)", "raise SystemExit(3)"])
def test_a_child_that_hangs_or_dies_says_nothing_against_the_gpu(program):
    [result] = asyncio.run(load(program, spare=0.5))
    assert result.end is RunEnd.NOT_RUN
    assert not run._children[GPUS[0]].alive


def test_the_children_are_ours_and_cancelling_kills_them(tmp_path):
    async def scenario():
        test = asyncio.create_task(load(f"open({str(tmp_path)!r} + f'/{{os.getpid()}}', 'w'); time.sleep(60)", GPUS))
        while len(pids := [int(path.name) for path in tmp_path.iterdir()]) < 2:
            await asyncio.sleep(0.01)
        assert all(processes.describe(Path("/proc"), pid).is_gpumend for pid in pids)
        [second] = await load('print(\'{"end": "Completed"}\')')
        assert "an earlier test" in second.message
        test.cancel()
        with pytest.raises(asyncio.CancelledError):
            await test
        assert not any(Path(f"/proc/{pid}").exists() for pid in pids)

    asyncio.run(scenario())


def test_without_a_driver_it_is_not_run(tmp_path):
    [result] = asyncio.run(run_load(GPUS[:1], 5, DriverLibraries(tmp_path)))
    assert result.end is RunEnd.NOT_RUN
    assert "NVML" in result.message


def test_a_host_that_was_told_to_let_go_does_not_open_the_driver(tmp_path):
    machine = Machine(tmp_path)
    machine.install_driver()
    machine.write(LET_GO_FILE.lstrip("/"))
    results = asyncio.run(machine.host().load_test(GPUS, 5))
    assert [(result.end, LET_GO_FILE in result.message) for result in results] == [(RunEnd.NOT_RUN, True)] * 2


@pytest.mark.parametrize(("spare", "close", "status"), [(100, True, 1), (0.5, False, -signal.SIGALRM)])
def test_a_stuck_child_ends_with_its_parent_or_by_its_own_timer(spare, close, status):
    program = (
        "import time; from gpumend.node.cuda.load import child;"
        f"child.SPARE_SECONDS = {spare}; child.run = lambda *_: time.sleep(90); child.main()"
    )
    with subprocess.Popen([sys.executable, "-c", program, GPUS[0], "0.1"], stdin=subprocess.PIPE) as process:
        if close:
            process.stdin.close()
        assert process.wait(60) == status


def test_the_parent_gives_up_before_the_childs_timer():
    assert run.SPARE_SECONDS < child.SPARE_SECONDS
