"""What a GPU is said to be doing, from recordings of a real one."""

from dataclasses import replace
from pathlib import Path

import pytest

from gpumend.detect.gpu.activity import ActivityTracker
from gpumend.detect.gpu.telemetry import parse_sample
from gpumend.detect.readings import GpuReading, Probe, ProbeState

RECORDINGS = Path(__file__).parents[1] / "data" / "telemetry"
PCI = "0000:07:00"
EVERY = 5
SPINS = sorted(path.stem[5:] for path in RECORDINGS.glob("*.jsonl") if "spin" in path.stem or "deadlock" in path.stem)
WORK = ["training", "training-starved", "decode-batch1", "tiny-kernels", "host-copies", "one-long-kernel-one-block"]


def recording(name):
    return [parse_sample(line) for line in (RECORDINGS / f"h200-{name}.jsonl").read_text().splitlines()]


def played(letters, **changes):
    """A sample for each letter: Working, Stuck or Idle."""
    rows = recording("training-then-deadlock")
    samples = {"W": rows[4], "S": rows[-1], "I": recording("idle-with-context")[-1]}
    return [replace(samples[letter], processes=1, pids=(7,), **changes) for letter in letters]


def watch(samples, tracker=None, start=0, **reading):
    tracker = tracker or ActivityTracker(300, EVERY)
    for number, sample in enumerate(samples):
        t = start + number * EVERY
        tracker.feed(Probe(t, ProbeState.ANSWERED, (GpuReading(PCI, sample=replace(sample, t=t), **reading),)))
    return tracker.activity(PCI, t)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        *((name, "Stuck") for name in SPINS),
        *((name, "Working") for name in WORK),
        ("idle", "Idle"),
        ("idle-with-context", "Idle"),
    ],
)
def test_recordings(name, use):
    assert watch(recording(name)).use == use


@pytest.mark.parametrize(
    ("letters", "use", "worked"),
    [
        ("W", "Unknown", 0),
        ("WWWS", "Working", 5),
        ("WWWI", "Working", 5),
        ("WWSS", "Stuck", 10),
        ("SSSS", "Stuck", None),
        ("SSSWS", "Stuck", None),
        ("SSSWSSSWSS", "Stuck", 10),
        ("SSSWW", "Working", 0),
        ("IIII", "Idle", None),
        ("IIIWIII", "Idle", 15),
        ("SSSIII", "Idle", None),
        ("SSSWIII", "Idle", 15),
    ],
)
def test_one_odd_sample_changes_nothing_and_a_pause_hides_no_work(letters, use, worked):
    activity = watch(played(letters))
    assert (activity.use, activity.worked_seconds_ago) == (use, worked)
    assert activity.watched_seconds == EVERY * (len(letters) - 1)


def test_work_between_two_samples_shows_in_the_counters():
    assert watch(played("III") + played("W", gpu_util=0) + played("II")).worked_seconds_ago == 10


def test_without_counters_only_a_contrast_shows_a_spin():
    assert watch(played("S" * 20, gpm=None)).use == "Unknown"
    activity = watch(played("W" * 10 + "S" * 10, gpm=None))
    assert (activity.use, activity.worked_seconds_ago) == ("Stuck", 50)


def test_a_quiet_kernel_that_ends_was_work():
    assert watch(played("SSSSIII", gpm=None)).worked_seconds_ago == 15


def test_mig_and_a_gpu_that_gives_no_utilization_are_unknown():
    assert watch(played("III"), mig_enabled=True).use == watch(played("III", gpu_util=None)).use == "Unknown"


def test_old_samples_tell_nothing_and_a_break_starts_the_watch_again():
    tracker = ActivityTracker(300, EVERY)
    watch(played("WWW"), tracker)
    assert tracker.activity(PCI, 30).use == "Unknown"
    tracker.feed(Probe(40, ProbeState.HUNG))
    activity = watch(played("III"), tracker, start=45)
    assert (activity.use, activity.worked_seconds_ago, activity.watched_seconds) == ("Idle", None, 10)
