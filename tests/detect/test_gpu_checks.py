"""The rules for slowdown, the fabric's mask and the early warnings, with the false alarms that they must not raise."""

import pytest

from gpumend.detect.gpu.early_warnings import ErrorRateRule, PcieWidthRule, TemperatureRule
from gpumend.detect.gpu.fabric import mask_problems
from gpumend.detect.gpu.slowdown import SlowdownRule, SlowdownTracker
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample
from gpumend.detect.rule import Context
from gpumend.offline.recording import RecordingReview

PCI = "0000:07:00"
LOADED = {"gpu_util": 100, "memory_util": 40, "power_mw": 690e3, "power_limit_mw": 700e3, "sm_clock_max_mhz": 1980}


def sample(t, reasons=0, clock=1980, **more):
    return Sample(t, PCI, clock_event_reasons=reasons, sm_clock_mhz=clock, **LOADED | more)


def codes(rule, reading_at, seconds, *, grace=0):
    """The codes of the faults at the end."""
    raised = frozenset()
    for t in range(0, seconds + 1, 5):
        outcome = rule.judge(Probe(t, ProbeState.ANSWERED, (reading_at(t),)), Context(t, raised, t < grace))
        raised = frozenset(finding.id for finding in outcome.findings) | (raised & outcome.undecided)
    return sorted(name.rpartition("/")[2] for name in raised)


@pytest.mark.parametrize(
    ("sample_at", "expected"),
    [
        pytest.param(lambda t: sample(t, 0x4, 900), [], id="power cap"),
        pytest.param(lambda t: sample(t, 0x24, 1700), [], id="a warm card's trim"),
        pytest.param(lambda t: sample(t, 0x21, 345, gpu_util=0), [], id="idle"),
        pytest.param(lambda t: sample(t, 0x8 * (t % 60 < 25)), [], id="blips"),
        pytest.param(lambda t: sample(t, None, 345), [], id="no reasons given"),
        pytest.param(lambda t: sample(t, 0x48 * (t % 60 < 45), 345), ["thermal-slowdown"], id="most of the time"),
        pytest.param(lambda t: sample(t, 0x20, 345), ["thermal-slowdown"], id="software thermal"),
        pytest.param(lambda t: sample(t, 0x88, 345, gpu_util=0), ["power-brake"], id="brake"),
        pytest.param(lambda t: sample(t, 0x8 * (t < 400), power_mw=1e5), ["hardware-slowdown"], id="then light load"),
        pytest.param(lambda t: sample(t, 0x8 * (t < 400)), [], id="then heavy load"),
    ],
)
def test_slowdown_live_and_in_a_recording(sample_at, expected):
    assert codes(SlowdownRule(), lambda t: GpuReading(PCI, sample=sample_at(t)), 1200) == expected
    recording = RecordingReview(300)
    for t in range(0, 1201, 5):
        recording.feed(sample_at(t))
    serious = [tally.finding for tally in recording.finish().faults.values() if tally.finding.severity != "Info"]
    assert [(finding.kind, finding.code) for finding in serious] == [("Slowdown", code) for code in expected]


@pytest.mark.parametrize(
    ("own", "peers", "slow"),
    [
        pytest.param({}, {}, True, id="held at half"),
        pytest.param({"clock": 1600}, {}, False, id="a trim"),
        pytest.param({"reasons": 0}, {}, False, id="locked clocks"),
        pytest.param({"power_mw": 690e3}, {}, False, id="heavier work at its power limit"),
        pytest.param({}, {"gpu_util": 0}, False, id="idle peers"),
        pytest.param({}, {"clock": 1200}, False, id="peers at their power cap"),
        pytest.param({}, {"sm_clock_max_mhz": 2520}, False, id="peers of another model"),
    ],
)
def test_a_clock_that_the_driver_trims_for_heat_is_held_against_busy_peers(own, peers, slow):
    tracker = SlowdownTracker(600)
    for t in range(0, 600, 20):
        tracker.feed(sample(t, **{"reasons": 0x20, "clock": 1000, "power_mw": 300e3} | own), [sample(t, **peers)] * 3)
    assert bool(tracker.finding) == slow


@pytest.mark.parametrize(("mask", "count"), [(0, 0), (0x80, 0), (0x1AA, 0), (0x11AA, 0), (0xA9, 1), (0x59A, 2)])
def test_a_fabric_mask_is_read_field_by_field(mask, count):
    assert len(mask_problems(mask)) == count


@pytest.mark.parametrize(
    ("lanes_at", "widest", "expected"),
    [
        (lambda t: 8, {}, []),
        (lambda t: 8, {"a": 16}, ["pcie-narrow"]),
        (lambda t: 16 if t < 50 else None, {}, []),
        (lambda t: 16 if t < 50 else 8 if t < 200 else None, {}, ["pcie-narrow"]),
    ],
)
def test_a_link_is_narrow_against_its_own_past_and_idleness_changes_nothing(lanes_at, widest, expected):
    assert codes(PcieWidthRule(widest), lambda t: GpuReading(PCI, "a", pcie_lanes=lanes_at(t)), 400) == expected


@pytest.mark.parametrize(
    ("count_at", "expected"),
    [(lambda t: 9000, []), (lambda t: min(t, 90), []), (lambda t: 9000 * (t < 200), []), (abs, ["nvlink-replays"])],
    ids=["an old total", "training", "a reset", "rising"],
)
def test_only_a_rise_after_the_links_have_trained_is_reported(count_at, expected):
    def reading(t):
        return GpuReading(PCI, error_counts={"nvlink-replays": count_at(t), "pcie-replays": t // 5})

    assert codes(ErrorRateRule(), reading, 300, grace=100) == expected


@pytest.mark.parametrize(("limit", "expected"), [(87, ["hot"]), (95, []), (0, []), (None, [])])
def test_heat_is_held_against_the_cards_own_limit(limit, expected):
    gpu = GpuReading(PCI, sample=sample(0, temperature_c=92), temperature_limit_c=limit)
    assert codes(TemperatureRule(), lambda t: gpu, 120) == expected
