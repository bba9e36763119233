"""`check --load`, with the real NVML child over scripted answers, and a simulated load."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import typer
from typer.testing import CliRunner

from gpumend.cli import load_test
from gpumend.cli.check import check
from gpumend.node.nvml import prober
from gpumend.sandbox.hardware import LoadTrouble, Machine
from tests.node.standin_nvml import HEALTHY, Script

app = typer.Typer()
app.command()(check)


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def used_by(pid):
    return HEALTHY | {"nvmlDeviceGetComputeRunningProcesses_v3": [{"pid": pid}]}


@pytest.fixture
def script(tmp_path, monkeypatch):
    script = Script(tmp_path, HEALTHY, HEALTHY)
    monkeypatch.setattr(prober, "Prober", partial(prober.Prober, command=script.command))
    monkeypatch.setattr(load_test, "Prober", prober.Prober)
    return script


@pytest.fixture
def machine(script, monkeypatch):
    machine = Machine()
    machine.gpus[0].pci, machine.gpus[1].pci = "0000:3b:00", "0000:3c:00"
    machine.load_seconds = 0
    monkeypatch.setattr(load_test, "run_load", lambda gpus, seconds, libraries: machine.load_test(gpus, seconds))
    return machine


def test_only_the_flag_loads_the_gpus(machine):
    assert (run().exit_code, machine.history) == (0, [])
    result = run("--load", "90")
    assert (result.exit_code, [event.reason for event in machine.history]) == (0, ["90s"])
    assert result.stdout.count("Load test Passed") == 2 and "matrix products 600 TFLOP/s" in result.stdout


@pytest.mark.parametrize(
    ("trouble", "runs", "code", "outcome", "fault"),
    [
        (LoadTrouble.MISCALCULATES, None, 1, "WrongResult", "wrong-result"),
        (LoadTrouble.MISCALCULATES, 1, 2, "Inconclusive", "unconfirmed-wrong-result"),
        (LoadTrouble.SLOW, None, 1, "Slow", "slow-under-load"),
        (LoadTrouble.BREAKS, None, 1, "Failed", "load-test"),
        (LoadTrouble.INCONCLUSIVE, None, 2, "Inconclusive", None),
    ],
)
def test_the_outcome_sets_the_exit_code(machine, trouble, runs, code, outcome, fault):
    machine.spoil_load(1, trouble, runs=runs)
    result = run("--only", "load-test", "--load", "5s", "-o", "json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, [gpu["loadTest"]["outcome"] for gpu in answer["gpus"]]) == (code, ["Passed", outcome])
    assert [(each["pci"], each["code"]) for each in answer["faults"]] == ([("0000:3c:00", fault)] if fault else [])
    assert ("inconclusive" in result.stderr) == (code == 2)


@pytest.mark.parametrize("pid", [os.getppid(), 2**22 + 1], ids=["seen", "in another namespace"])
def test_it_refuses_beside_a_workload(script, machine, pid):
    script.set(HEALTHY, used_by(pid))
    result = run("--load", "1m")
    assert (result.exit_code, machine.history) == (2, [])
    assert "in use by" in result.stderr and "No GPU fault found" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--load", "4s"], "5s to 1h"),
        (["--load", "61m"], "5s to 1h"),
        (["--load", "soon"], "not a duration"),
        (["--load", ""], "not a duration"),
        (["--only", "load-test"], "--load 60s"),
    ],
)
def test_bad_input(machine, arguments, words):
    result = run(*arguments)
    assert (result.exit_code, machine.history) == (2, []) and words in " ".join(result.stderr.replace("│", "").split())


_AT_A_TERMINAL = """
import asyncio, functools, sys
import typer
from gpumend.cli import load_test
from gpumend.cli.check import check
from gpumend.node.nvml import prober

async def run_load(gpus, seconds, libraries):
    try:
        await asyncio.sleep(seconds)
    finally:
        print("the load has ended")

load_test.run_load = run_load
load_test.Prober = prober.Prober = functools.partial(prober.Prober, command=sys.argv[1:])
sys.argv[1:] = ["--load", "1m"]
typer.run(check)
"""


def test_a_terminal_shows_progress_and_ctrl_c_ends_the_load(script):
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", _AT_A_TERMINAL, *script.command]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True) as process,
        open(ours, "rb") as tty,
    ):
        os.close(theirs)
        shown = b""
        while b"s of 1m" not in shown:
            shown += tty.read1()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[0], process.returncode) == ("the load has ended\n", 130)
