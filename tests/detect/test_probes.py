import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpumend.detect.findings import Finding
from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.gpu.telemetry import format_sample, parse_sample
from gpumend.detect.readings import BlockedTask, GpuReading, Probe, ProbeState, Sample

DATA = Path(__file__).parents[1] / "data"
CASES = json.loads((DATA / "telemetry/expected.json").read_text())
A, B = "0000:00:06", "0000:00:07"
STUCK = ["StuckUtilization Critical RestartWorkload"]
SUSPECT = ["StuckUtilization Info None"]


def recording(name: str) -> list[Sample]:
    return [parse_sample(line) for line in (DATA / name).read_text().splitlines()]


SPINNING = recording("telemetry/h200-spin-collective.jsonl")[-1]
TRAINING = recording("telemetry/h200-training.jsonl")[-1]
IDLE = recording("telemetry/h200-idle-with-context.jsonl")[-1]


class Run:
    def __init__(self, window: float = 30, step: float = 1) -> None:
        self.detector, self.t, self.step = ProbeDetector(window), 0.0, step
        self.findings: list[Finding] = []

    def probe(self, *gpus: GpuReading, state: ProbeState = ProbeState.ANSWERED, **more) -> list[str]:
        self.t += self.step
        gpus = tuple(replace(gpu, sample=gpu.sample and replace(gpu.sample, t=self.t)) for gpu in gpus)
        self.findings = self.detector.feed(Probe(self.t, state, gpus, **more))
        return [f"{finding.kind} {finding.severity} {finding.remedy}" for finding in self.findings]

    def hold(self, sample: Sample, seconds: float = 0, **changes) -> list[str]:
        for _ in range(max(1, round(seconds / self.step))):
            verdict = self.probe(GpuReading(A, sample=replace(sample, **changes)))
        return verdict


def ever_critical(samples: list[Sample], window: float, step: float = 1) -> bool:
    run = Run(window, step)
    return STUCK in [run.hold(sample) for sample in samples]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_recordings_at_any_speed_with_and_without_counters(case):
    samples = recording(f"telemetry/{case['file']}")
    for step in (0.2, 1, 5):
        assert ever_critical(samples, 10 * step, step) == case["stuck"]
    assert ever_critical([replace(sample, gpm=None) for sample in samples], 10) == case["after_real_work"]
    assert [parse_sample(format_sample(sample)) for sample in samples] == samples


@pytest.mark.parametrize("path", sorted((DATA / "telemetry-thresholds").iterdir()), ids=lambda path: path.name)
def test_the_programs_nearest_to_each_threshold(path):
    assert ever_critical(recording(str(path)), 3) == ("spin" in path.name)


def test_stuck_is_reported_after_the_window_with_its_start():
    run = Run()
    run.hold(TRAINING, 10)
    assert run.hold(SPINNING, 30) == []
    assert run.hold(SPINNING) == STUCK
    assert run.findings[0].since == 11


@pytest.mark.parametrize(
    "then", [IDLE, TRAINING, replace(SPINNING, pids=(8,)), replace(SPINNING, pids=None, processes=2)]
)
def test_stuck_clears_at_once_on_idleness_work_or_a_new_process(then):
    run = Run()
    assert run.hold(SPINNING, 40, pids=(7,)) == STUCK
    assert run.hold(then) == []


def test_stuck_outlasts_its_process():
    run = Run()
    run.hold(SPINNING, 40)
    assert run.hold(SPINNING, 5, processes=0, gpm=None, power_mw=90_000) == STUCK
    assert run.findings[0].since == 1


def test_without_counters_an_empty_gpu_is_stuck_but_not_just_after_an_exit():
    run = Run()
    assert run.hold(SPINNING, 40, gpm=None) == SUSPECT
    assert run.hold(SPINNING, 2, gpm=None, processes=0) == SUSPECT
    assert run.hold(SPINNING, 10, gpm=None, processes=0) == STUCK


@pytest.mark.parametrize(
    ("work_seconds", "work_pid", "work_watts", "expected"),
    [(12, 7, 600, STUCK), (8, 7, 600, SUSPECT), (60, 6, 600, SUSPECT), (60, 7, 150, SUSPECT)],
)
def test_without_counters_the_same_process_must_have_worked_harder(work_seconds, work_pid, work_watts, expected):
    run = Run()
    run.hold(TRAINING, work_seconds, gpm=None, pids=(work_pid,), power_mw=work_watts * 1000)
    assert run.hold(SPINNING, 40, gpm=None, pids=(7,)) == expected


def test_without_counters_moving_power_is_progress():
    run = Run()
    run.hold(TRAINING, 20, gpm=None)
    assert not any(run.hold(SPINNING, 3, gpm=None, power_mw=watts * 1000) for watts in (130, 170) * 20)


@pytest.mark.parametrize(
    "counters",
    [
        dict.fromkeys(SPINNING.gpm, 0.0),
        SPINNING.gpm | {"integer_util": 0.0, "dram_bw_util": 0.0},
        SPINNING.gpm | {"sm_util": 4e9},
        SPINNING.gpm | {"fp32_util": float("nan")},
        {"graphics_util": 100.0},
    ],
)
def test_counters_that_make_no_sense_are_done_without(counters):
    assert Run().hold(SPINNING, 40, gpm=counters) == SUSPECT
    run = Run()
    run.hold(TRAINING, 20)
    assert run.hold(SPINNING, 40, gpm=counters) == STUCK


def test_nvlink_traffic_is_progress_and_mig_says_nothing():
    assert Run().hold(SPINNING, 40, gpm=SPINNING.gpm | {"nvlink_total_rx_per_sec": 9000}) == []
    assert Run().hold(Sample(0, A, processes=1), 40) == []


def test_time_in_which_nobody_looked_does_not_count():
    run = Run()
    run.hold(SPINNING, 20)
    run.t += 3600
    assert run.hold(SPINNING, 20) == []


def two_gpus(run: Run, loads: list[tuple[int, int]], pods=("ml/job", "ml/job")) -> list[tuple[str | None, str]]:
    for pair in loads:
        samples = (
            replace(TRAINING, pci=pci, gpu_util=load, pod=pod)
            for pci, load, pod in zip((A, B), pair, pods, strict=True)
        )
        run.probe(*(GpuReading(sample.pci, sample=sample) for sample in samples))
    return [(finding.pci, f"{finding.kind} {finding.severity}") for finding in run.findings]


def test_a_gpu_that_lags_its_pod_is_named_until_it_keeps_up():
    run, lagging = Run(), [(95, 95), (95, 95), (95, 0)]
    assert two_gpus(run, lagging * 9) == []
    assert two_gpus(run, lagging * 3) == [(B, "StalledUtilization Info")]
    assert two_gpus(run, [(95, 95)] * 30) == []


def test_gpus_that_rest_together_or_belong_apart_do_not_lag():
    assert two_gpus(Run(), [(95, 95), (0, 0)] * 30) == []
    assert two_gpus(Run(), ([(95, 95)] * 9 + [(95, 0)]) * 6) == []
    assert two_gpus(Run(), [(95, 0)] * 60, pods=("ml/a", "ml/b")) == []
    assert two_gpus(Run(), [(95, 0)] * 60, pods=(None, None)) == []


@pytest.mark.promise(12)
@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ({"lost": "gone"}, ["Lost Critical RebootNode"]),
        ({"recovery_action": 1}, ["ResetRequired Critical ResetGPU"]),
        ({"recovery_action": 4}, ["ResetRequired Degraded ResetGPU"]),
        ({"remap_pending": True}, ["MemoryError Degraded ResetGPU"]),
        ({"remap_failed": True}, ["MemoryError Degraded Quarantine"]),
        ({"uncorrected_errors": 2}, ["MemoryError Info None"]),
        ({"fabric_ready": False, "fabric_error": "timeout"}, ["LinkError Degraded ResetGPU"]),
        ({"recovery_action": 0, "fabric_ready": False, "mig_enabled": True, "nvlinks": 0}, []),
    ],
)
def test_what_one_reading_tells(reading, expected):
    assert Run().probe(GpuReading(A, **reading)) == expected


def test_a_fabric_that_never_comes_up_is_mentioned():
    run = Run(step=400)
    assert [run.probe(GpuReading(A, fabric_ready=False)) for _ in range(3)] == [[], [], ["LinkError Info None"]]


def test_silence_is_a_fault_and_cures_nothing():
    run = Run()
    run.hold(SPINNING, 40)
    assert run.probe(state=ProbeState.UNAVAILABLE) == STUCK
    assert run.probe(state=ProbeState.HUNG, hung_on=B) == ["Hung Critical ResetGPU", *STUCK]
    assert run.probe(state=ProbeState.CRASHED) == ["Hung Critical ResetGPU", *STUCK]
    assert run.findings[0].pci == B
    assert run.hold(SPINNING) == STUCK


def test_only_crashes_in_a_row_are_a_fault():
    run = Run()
    assert [run.probe(state=ProbeState.CRASHED) for _ in range(3)] == [[], [], ["Hung Degraded ResetGPU"]]
    assert run.probe() == run.probe(state=ProbeState.CRASHED) == []


def test_a_reset_clears_only_its_own_gpus():
    run = Run()
    run.probe(GpuReading(A, recovery_action=1), GpuReading(B, remap_failed=True))
    run.probe(state=ProbeState.HUNG, hung_on=A)
    run.detector.forget([A])
    assert run.probe(state=ProbeState.UNAVAILABLE) == ["MemoryError Degraded Quarantine"]
    run.detector.forget([])
    assert run.probe(state=ProbeState.UNAVAILABLE) == []


def test_a_task_counts_as_blocked_only_if_it_never_runs():
    run = Run(step=60)
    assert not any(run.probe(blocked=(BlockedTask(5, "busy", "os_acquire_mutex", n),)) for n in range(5))
    task = (BlockedTask(5, "stuck", "os_acquire_mutex", 9),)
    assert [run.probe(blocked=task) for _ in range(3)] == [[], [], ["Hung Critical RebootNode"]]
    assert run.probe(blocked=None) == ["Hung Critical RebootNode"]
    assert run.probe(blocked=()) == []


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("[1]", "not a JSON object"),
        ("[" * 100_000, "not valid JSON"),
        ('{"pci": "0000:00:06"}', "no 't'"),
        ('{"t": NaN, "pci": "0000:00:06"}', "t is nan"),
        ('{"t": 1, "pci": "gpu0"}', "not a PCI address"),
        ('{"t": 1, "pci": "0000:00:06", "gpu_util": "97 %"}', "gpu_util is '97 %'"),
        ('{"t": 1, "pci": "0000:00:06", "gpu_util": 970}', "a percentage"),
        ('{"t": 1, "pci": "0000:00:06", "gpm": {"sm_util": []}}', "gpm.sm_util"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_sample_is_refused_with_the_reason(line, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_sample(line)
