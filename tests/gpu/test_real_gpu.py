import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpumend.api.vocabulary import Kind, Severity
from gpumend.cli.check import find_libraries
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.readings import Probe, ProbeState
from gpumend.node.actions import resettable
from gpumend.node.cuda.canary import run_canary
from gpumend.node.host import CanaryVerdict
from gpumend.node.nvml.prober import DriverLibraries, Prober
from gpumend.node.procfs import processes

pytestmark = pytest.mark.gpu

WINDOW = 4
DEADLOCKS = ["spin-one-thread", "spin-collective", "spin-every-sm", "spin-with-backoff", "spin-on-lock"]
HEALTHY = ["stream", "floats-one-warp", "hash-every-sm", "hash-one-warp", "walk-in-memory-one-thread", "walk-in-cache"]


def libraries() -> DriverLibraries:
    return find_libraries(Path("/"))


def gpumend(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", "from gpumend.cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def watch(seconds: float, detector: ProbeDetector, *, gpm: bool = True) -> list[tuple[Probe, list[Finding]]]:
    async def probes() -> list[tuple[Probe, list[Finding]]]:
        prober, seen, until = Prober(libraries, gpm=gpm), [], time.monotonic() + seconds
        while not seen or time.monotonic() < until:
            probe = await prober.probe()
            assert probe.state is ProbeState.ANSWERED, probe.message
            seen.append((probe, detector.feed(probe)))
            await asyncio.sleep(0.5)
        await prober.close()
        return seen

    return asyncio.run(probes())


def first_gpu():
    return watch(0, ProbeDetector())[0][0].gpus[0]


@pytest.fixture
def with_counters() -> None:
    if first_gpu().architecture not in ("Hopper", "Blackwell", "Rubin"):
        pytest.skip("GPM needs Hopper or newer")


def stuck(findings: list[Finding]) -> list[Severity]:
    return [finding.severity for finding in findings if finding.kind is Kind.STUCK_UTILIZATION]


def test_check_with_canary_passes():
    done = gpumend("check", "--canary", "-o", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    canaries = [gpu["canary"] for gpu in json.loads(done.stdout)["gpus"]]
    assert canaries
    assert all(canary["verdict"] == "Passed" and "bit for bit" in canary["message"] for canary in canaries), canaries


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        ("xor.b32 %x, %x, %word;\n    ld", "xor.b32 %x, %x, %word; setp.eq.u32 %first, %index, 40000000; "
         "@%first xor.b32 %x, %x, 1;\n    ld", CanaryVerdict.FAILED, "Word 40000000"),
        (".version 6.0", ".version 99.9", CanaryVerdict.INCONCLUSIVE, "PTX"),
    ],
    ids=["one wrong bit", "PTX newer than the driver"],
)  # fmt: skip
def test_canary_with_an_altered_kernel(before, after, verdict, words):
    altered = (
        "from gpumend.node.cuda import canary_child, canary_kernel as k;"
        f"assert {before.encode()!r} in k.PTX; k.PTX = k.PTX.replace({before.encode()!r}, {after.encode()!r});"
        "canary_child.main()"
    )
    result = asyncio.run(run_canary(first_gpu().pci, libraries(), command=(sys.executable, "-c", altered)))
    assert (result.verdict, result.harmless) == (verdict, verdict is CanaryVerdict.INCONCLUSIVE), result
    assert words in result.message


@pytest.mark.parametrize("program", DEADLOCKS)
def test_a_spinning_kernel_is_flagged_until_it_is_killed(running, with_counters, program):
    detector = ProbeDetector(WINDOW)
    with running(program):
        assert stuck(watch(WINDOW + 3, detector)[-1][1]) == [Severity.CRITICAL]
    assert stuck(watch(2, detector)[-1][1]) == []


@pytest.mark.parametrize("program", HEALTHY)
def test_a_healthy_program_is_never_flagged(running, with_counters, program):
    with running(program):
        seen = watch(WINDOW + 3, ProbeDetector(WINDOW))
    assert max(gpu.sample.gpu_util for gpu in seen[-1][0].gpus) >= 90
    assert [finding for _, findings in seen for finding in stuck(findings)] == []


def test_without_counters_a_spin_after_real_work_is_flagged(running):
    with running("stream-then-spin"):
        seen = watch(6 + WINDOW + 4, ProbeDetector(WINDOW), gpm=False)
    assert all(gpu.sample.gpm is None for probe, _ in seen for gpu in probe.gpus)
    assert stuck(seen[-1][1]) == [Severity.CRITICAL]


def test_analyze_reads_what_record_writes(running, with_counters, tmp_path):
    with running("spin-collective"):
        assert gpumend("record", str(tmp_path / "spin.jsonl"), "--duration", "6s").returncode == 0
    done = gpumend("analyze", str(tmp_path / "spin.jsonl"), "--stuck-after", "3s", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["remedy"]) == (1, "RestartWorkload")


def test_a_stopped_child_is_hung_within_the_deadline():
    async def scenario() -> None:
        prober, detector = Prober(libraries, deadline=3), ProbeDetector()
        detector.feed(await prober.probe())
        os.kill(prober.pid, signal.SIGSTOP)
        began = time.monotonic()
        findings = detector.feed(await prober.probe())
        assert 3 <= time.monotonic() - began < 4
        assert [(finding.kind, finding.severity) for finding in findings] == [(Kind.HUNG, Severity.CRITICAL)]
        assert Kind.HUNG not in [finding.kind for finding in detector.feed(await prober.probe())]
        await prober.close()

    asyncio.run(scenario())


def test_a_program_that_has_the_device_open_is_seen_to_be_in_a_resets_way(running):
    """Only the look that comes before a reset is made. Nothing is reset."""
    gpus = watch(1, ProbeDetector())[-1][0].gpus

    def holders():
        return {p.pid: p.uses_cuda for p in resettable.in_the_way(processes.scan(Path("/proc")), gpus)}

    with running(HEALTHY[0]) as program:
        assert holders()[program.pid] is True
    assert program.pid not in holders()
