"""`check` and `record`, with the real NVML child over scripted answers."""

import json
from functools import partial

import pynvml as nv
import pytest
import typer
from typer.testing import CliRunner

import gpumend.cli.check_run  # noqa: F401  The command would import it late, with Prober already replaced.
from gpumend.cli.analyze import analyze
from gpumend.cli.check import check
from gpumend.cli.record import record
from gpumend.node.cuda import canary
from gpumend.node.host import CanaryResult, CanaryVerdict
from gpumend.node.nvml import prober
from tests.node.standin_nvml import HEALTHY, SPINNING, Script
from tests.node.sysfs import Sysfs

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


def test_a_recording_has_the_gpu_that_is_lost(script, tmp_path):
    script.set(HEALTHY, HEALTHY | {"nvmlDeviceGetMemoryInfo": {"error": nv.NVML_ERROR_GPU_IS_LOST}})
    recorded = run("record", tmp_path / "out", "--duration", "600ms", "--interval", "200ms")
    assert recorded.stderr.count("0000:3c:00: NVML says that it is lost") == 1
    result = run("analyze", tmp_path / "out", "-o", "json")
    assert result.exit_code == 1
    assert [fault["id"] for fault in json.loads(result.stdout)["faults"]] == ["0000:3c:00/Lost/unreachable"]


def test_a_gpu_that_has_no_handle_and_no_address_is_no_clean_verdict(script):
    script.set(HEALTHY, {"nvmlDeviceGetHandleByIndex": {"error": nv.NVML_ERROR_IRQ_ISSUE}})
    result = run("check")
    assert result.exit_code == 2 and "GPU 1 cannot be opened" in result.stderr


def test_a_fabric_that_has_not_started_is_no_clean_verdict(script):
    script.set(HEALTHY | {"nvmlDeviceGetGpuFabricInfo": [nv.NVML_GPU_FABRIC_STATE_IN_PROGRESS, 0]})
    result = run("check", "-o", "json")
    assert (result.exit_code, [fault["code"] for fault in json.loads(result.stdout)["faults"]]) == (2, ["no-fabric"])


@pytest.mark.parametrize(
    ("expecting", "code"), [([], 2), (["--expect-rdma-ports", 0], 0), (["--expect-rdma-ports", 2], 1)]
)
def test_ports_that_are_all_down_may_be_uncabled_or_dead(tmp_path, expecting, code):
    sysfs = Sysfs(tmp_path)
    for name in ("mlx5_0", "mlx5_1"):
        sysfs.down(name)
    assert run("check", "--only", "rdma", "--host-root", tmp_path, *expecting).exit_code == code


@pytest.mark.parametrize(
    ("drops", "expect", "code"), [(0, None, 0), (0, 1, 0), (0, 2, 1), (1, None, 1), (1, 1, 0), (None, 2, 2)]
)
def test_the_rdma_check_needs_no_gpu(tmp_path, drops, expect, code):
    sysfs = Sysfs(tmp_path)
    if drops is None:
        sysfs.set("mlx5_1", state="nonsense")
    else:
        sysfs.down("mlx5_1", link_downed=drops)
    expecting = ["--expect-rdma-ports", expect] if expect else []
    result = run("check", "--only", "rdma", "--host-root", tmp_path, *expecting, "-o", "json")
    answer = json.loads(result.stdout)
    assert result.exit_code == code
    assert [(each["name"], each["state"]) for each in answer["checks"]] == [("rdma", "Unknown" if code == 2 else "OK")]
    assert ("mlx5_1" in json.dumps(answer["faults"])) == (code == 1)


def test_a_dead_port_is_found_without_a_driver_and_the_checks_that_could_not_run_are_named(script, tmp_path):
    script.set(init=nv.NVML_ERROR_DRIVER_NOT_LOADED)
    Sysfs(tmp_path / "host").down("mlx5_1", link_downed=1)
    result = run("check", "--host-root", tmp_path / "host")
    assert result.exit_code == 1 and "mlx5_1 (0000:0d:00.0) is down" in result.stdout
    assert "slowdown        could not run: the NVIDIA kernel module is not loaded" in result.stdout


@pytest.mark.parametrize(("options", "severity"), [([], "Info"), (["--watch", "1s"], "Degraded")])
def test_a_slowdown_is_a_fault_only_if_it_was_watched(script, options, severity):
    script.set(HEALTHY | {"nvmlDeviceGetCurrentClocksThrottleReasons": 0x88, "nvmlDeviceGetClockInfo": 345})
    faults = json.loads(run("check", "--only", "slowdown", "-o", "json", *options).stdout)["faults"]
    assert [(fault["kind"], fault["code"], fault["severity"]) for fault in faults] == [
        ("Slowdown", "power-brake", severity)
    ]
