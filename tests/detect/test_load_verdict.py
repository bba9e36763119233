"""The judge of the load test's runs."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api.health import Gpu
from gpumend.api.load import Speeds
from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.detect.gpu.load_speeds import Round
from gpumend.detect.gpu.load_verdict import judge, to_repeat

NOW = datetime(2026, 1, 1, tzinfo=UTC)
FULL = Speeds(tensor_tflops=600, memory_gbps=2800, to_gpu_gbps=52, from_gpu_gbps=52)
GOOD = LoadRun("", RunEnd.COMPLETED, seconds=60, speeds=FULL, power_watts=690, power_limit_watts=700, slowdown_share=0)
WRONG = replace(GOOD, mismatches=(ResultMismatch("FP8", 3, 0x40, 0x41, sm=5),))
HOT = replace(GOOD, slowdown_share=0.8)
NOT_RUN = LoadRun("", RunEnd.NOT_RUN, "no memory")
UNSUPPORTED = LoadRun("", RunEnd.UNSUPPORTED, "MIG is on")
BROKE = LoadRun("", RunEnd.BROKE, "a kernel did not end")


def at(watts=690, limit=700, **speeds):
    return replace(GOOD, speeds=FULL.replace(**speeds), power_watts=watts, power_limit_watts=limit)


def copying(gbps):
    return at(to_gpu_gbps=gbps, from_gpu_gbps=gbps)


def cards(count, *results):
    results = [*results, *[None] * count]
    return [Gpu(pci=str(index), model="H100", load_test=results[index]) for index in range(count)]


def round_of(runs, gpus=None, usual=None):
    by_pci = {str(index): replace(run, pci=str(index)) for index, run in enumerate(runs)}
    return Round(by_pci, gpus or cards(len(runs)), {"H100": usual} if usual else {})


def slow(runs, gpus=None, usual=None):
    """The indexes of the GPUs that are Slow if they run like this twice."""
    verdicts = judge([round_of(runs, gpus, usual)] * 2, NOW)
    assert {verdict.result.outcome for verdict in verdicts} <= {"Passed", "Slow"}
    return [int(verdict.pci) for verdict in verdicts if verdict.result.outcome == "Slow"]


def result_of(run, earlier=None, *, gpus=1, now=NOW):
    return judge([round_of([run], cards(gpus, earlier))], now)[0].result


@pytest.mark.parametrize(
    ("first", "second", "outcome", "codes"),
    [
        (GOOD, None, "Passed", []),
        (NOT_RUN, None, "Inconclusive", []),
        (UNSUPPORTED, None, "Inconclusive", []),
        (BROKE, None, "Failed", []),
        (WRONG, WRONG, "WrongResult", ["wrong-result"]),
        (WRONG, replace(BROKE, mismatches=WRONG.mismatches), "WrongResult", ["wrong-result"]),
        (WRONG, GOOD, "Inconclusive", ["unconfirmed-wrong-result"]),
        (WRONG, NOT_RUN, "Inconclusive", ["unconfirmed-wrong-result"]),
        (WRONG, BROKE, "Failed", ["unconfirmed-wrong-result"]),
        (HOT, WRONG, "Inconclusive", ["unconfirmed-wrong-result"]),
        (HOT, replace(WRONG, slowdown_share=1), "Slow", ["unconfirmed-wrong-result", "slow-under-load"]),
        (HOT, HOT, "Slow", ["slow-under-load"]),
        (HOT, GOOD, "Passed", []),
        (HOT, NOT_RUN, "Inconclusive", []),
    ],
)
def test_a_doubt_is_repeated_and_only_what_is_confirmed_counts(first, second, outcome, codes):
    assert to_repeat(round_of([first])) == (["0"] if second else [])
    (verdict,) = judge([round_of([run]) for run in (first, second) if run], NOW)
    assert (verdict.result.outcome, [finding.code for finding in verdict.findings]) == (outcome, codes)
    assert (verdict.result.passed_at is not None) == (outcome == "Passed")


def test_the_repeat_takes_the_good_gpus_along_and_holds_nothing_new_against_them_unconfirmed():
    first = round_of([WRONG, GOOD, GOOD, BROKE, UNSUPPORTED])
    assert to_repeat(first) == ["0", "1", "2"]
    verdicts = judge([first, round_of([WRONG, HOT, GOOD], first.gpus)], NOW)
    outcomes = ["WrongResult", "Inconclusive", "Passed", "Failed", "Inconclusive"]
    assert [verdict.result.outcome for verdict in verdicts] == outcomes


@pytest.mark.parametrize(
    ("mismatch", "words"),
    [
        (ResultMismatch("FP8", 3, 0x40, 0x41, sm=0), "FP8 on SM 0 had 0x41 for 0x40"),
        (ResultMismatch("memory", 1, 0, 4, address=0), "memory at address 0x0 had 0x4 for 0x0"),
    ],
)
def test_a_wrong_result_is_located(mismatch, words):
    (verdict,) = judge([round_of([replace(GOOD, mismatches=(mismatch,))])] * 2, NOW)
    assert words in verdict.result.message and words in verdict.findings[0].message


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([GOOD, at(tensor_tflops=540), at(tensor_tflops=640)], []),
        ([GOOD, at(tensor_tflops=450)], [1]),
        ([GOOD, GOOD, at(memory_gbps=2000)], [2]),
        ([GOOD] * 4 + [at(tensor_tflops=400)] * 4, [4, 5, 6, 7]),
        ([GOOD, GOOD, at(350, 350, tensor_tflops=380)], []),
        ([copying(26), copying(26), GOOD], []),
        ([GOOD] * 6 + [copying(24)] * 2, []),
        ([GOOD, GOOD, copying(12)], [2]),
        ([GOOD, replace(GOOD, speeds=Speeds(), slowdown_share=None)], []),
        ([GOOD, replace(GOOD, slowdown_share=0.3)], []),
    ],
)
def test_against_the_nodes_other_gpus(runs, expected):
    assert slow(runs) == expected


def test_a_gpu_of_another_model_is_no_peer_and_one_that_passed_earlier_is():
    half = at(tensor_tflops=300)
    assert slow([half, GOOD], [Gpu(pci="0", model="A100"), Gpu(pci="1", model="H100")]) == []
    assert slow([half], cards(2, None, result_of(GOOD))) == [0]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([at(400, tensor_tflops=400)] * 2, [0, 1]),
        ([at(298, 300, tensor_tflops=300, memory_gbps=2100)] * 2, []),
        ([at(tensor_tflops=100)], [0]),
        ([copying(13)] * 4, []),
        ([copying(13)], [0]),
    ],
)
def test_against_other_nodes_whose_power_limits_and_pcie_may_differ(runs, expected):
    assert slow(runs, usual=FULL) == expected


def test_against_the_cards_best_at_the_same_power_limit():
    past = result_of(at(tensor_tflops=520), result_of(NOT_RUN, result_of(GOOD)))
    assert past.best_speeds == FULL
    assert slow([at(tensor_tflops=450)], cards(1, past)) == [0]
    capped = result_of(at(350, 350, tensor_tflops=380), past)
    assert (capped.outcome, capped.best_speeds.tensor_tflops) == ("Passed", 380)


def test_a_host_copy_made_alone_is_not_held_against_one_made_together():
    alone = result_of(GOOD, gpus=4)
    assert slow([copying(13)] * 4, cards(4, alone)) == []
    together = judge([round_of([GOOD] * 4)], NOW)[0].result
    assert slow([copying(13)] * 4, cards(4, together)) == [0]


def test_a_test_without_a_pass_keeps_the_last_pass_and_measures_nothing():
    later = result_of(NOT_RUN, result_of(GOOD), now=NOW + timedelta(days=1))
    assert (later.passed_at, later.best_speeds, later.speeds, later.seconds) == (NOW, FULL, None, None)


def test_a_pass_says_when_its_speeds_were_not_judged():
    assert "nothing to compare" in result_of(GOOD).message
    assert "nothing to compare" not in result_of(GOOD, result_of(GOOD)).message
