"""`check` and `record`, with the real NVML child over scripted answers."""

import json
from functools import partial

import pynvml as nv
import pytest
import typer
from typer.testing import CliRunner

from gpumend.cli.analyze import analyze
from gpumend.cli.check import check
from gpumend.cli.record import record
from gpumend.node.cuda import canary
from gpumend.node.host import CanaryResult, CanaryVerdict
from gpumend.node.nvml import prober
from tests.node.standin_nvml import HEALTHY, SPINNING, Script

app = typer.Typer()
for command in (analyze, check, record):
    app.command()(command)


@pytest.fixture
def script(tmp_path, monkeypatch):
    script = Script(tmp_path, HEALTHY)
    monkeypatch.setattr(prober, "Prober", partial(prober.Prober, command=script.command, deadline=1, start_deadline=20))
    return script


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_healthy_machine(script):
    result = run("check")
    assert result.exit_code == 0
    assert "0000:3b:00  Stand-in, 0% busy, 120 W" in result.stdout


@pytest.mark.parametrize(
    ("gpu", "options", "kind"),
    [
        (HEALTHY | {"nvmlDeviceGetMemoryInfo": {"error": nv.NVML_ERROR_GPU_IS_LOST}}, [], "Lost"),
        (HEALTHY | {"nvmlDeviceGetMemoryInfo": "hang"}, [], "Hung"),
        (HEALTHY | {"nvmlDeviceGetMemoryInfo": "crash"}, [], "Hung"),
        (SPINNING, ["--watch", "1s"], "StuckUtilization"),
    ],
)
def test_a_fault_exits_1(script, gpu, options, kind):
    script.set(HEALTHY, gpu)
    result = run("check", "-o", "json", *options)
    assert result.exit_code == 1
    assert [(fault["pci"], fault["kind"]) for fault in json.loads(result.stdout)["faults"]] == [("0000:3c:00", kind)]


@pytest.mark.parametrize(
    ("verdict", "harmless", "code"),
    [
        (CanaryVerdict.PASSED, False, 0),
        (CanaryVerdict.FAILED, False, 1),
        (CanaryVerdict.INCONCLUSIVE, True, 0),
        (CanaryVerdict.INCONCLUSIVE, False, 2),
    ],
)
def test_the_canary_sets_the_exit_code_and_spares_a_busy_gpu(script, monkeypatch, verdict, harmless, code):
    tested = []

    async def run_canary(pci, libraries):
        tested.append(pci)
        return CanaryResult(verdict, "so it went", harmless)

    monkeypatch.setattr(canary, "run_canary", run_canary)
    script.set(HEALTHY, SPINNING)
    result = run("check", "--canary")
    assert (result.exit_code, tested) == (code, ["0000:3b:00"])
    assert f"Canary {verdict}: so it went" in result.stdout


def test_without_a_driver_both_exit_2_and_leave_no_file(script, tmp_path):
    script.set(init=nv.NVML_ERROR_DRIVER_NOT_LOADED)
    for result in (run("check"), run("record", tmp_path / "out")):
        assert result.exit_code == 2
        assert "not loaded" in result.stderr
    assert not (tmp_path / "out").exists()


def test_analyze_reads_what_record_writes_and_record_overwrites_nothing(script, tmp_path):
    script.set(HEALTHY, SPINNING)
    arguments = ("record", tmp_path / "out", "--duration", "2s", "--interval", "200ms")
    assert run(*arguments).exit_code == 0
    assert run(*arguments).exit_code == 2
    result = run("analyze", tmp_path / "out", "--stuck-after", "800ms", "-o", "json")
    assert result.exit_code == 1
    assert [fault["id"] for fault in json.loads(result.stdout)["faults"]] == ["0000:3c:00/StuckUtilization"]
