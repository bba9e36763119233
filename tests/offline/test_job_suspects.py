"""Who is blamed in PyTorch's logs. The expected ranks are model-labelled."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline.review import JobSuspect, Unreadable
from tests.cpu import cpu_seconds
from tests.offline.job_logs import (
    all_but,
    desync,
    entry,
    idle,
    in_group,
    raised,
    root_cause,
    signalled,
    signalled_itself,
    timed_out,
)
from tests.offline.reading import damaged, memory_is_flat, review, seeded, survives, verdicts

ECC = "CUDA error: uncorrectable ECC error encountered"
NVLINK = "CUDA error: uncorrectable NVLink error detected during the execution"
ILLEGAL = "CUDA error: an illegal memory access was encountered"
PEER = "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
TYPE, STATE = "COLLECTIVE_TYPE_MISMATCH, found 'broadcast'", "COLLECTIVE_STATE_MISMATCH"
GATHER = {"operation": "_ALLGATHER_BASE", "sizes": (8, 32)}
WATCHDOG_DIED = "[E ProcessGroupNCCL.cpp:1] [{}Rank 2] watchdog thread terminated with exception: " + ILLEGAL + "\n"
OTHER_GROUP = "ID 3 PG GUID 9(dp)"


def bare(log):
    return re.sub(r"\[rank\d+\]: ?", "", log)


CASES = {
    "group: all its members wait": (in_group([4, 5]) + idle([0, 1, 2, 3, 6, 7]), []),
    "group: the first ranks": (in_group([0, 1, 2, 3]) + idle(range(4, 8)), []),
    "group: six of eight": (in_group(range(6)) + idle([6, 7]), []),
    "group: a gap": (in_group([4, 5, 6, 7], [6]) + idle([0, 1, 2, 3, 6]), [6]),
    "group: no log of the first": (in_group([4, 5, 6, 7], [4]), [4]),
    "group: strided": (in_group([1, 3, 5, 7], [5]) + idle([0, 2, 4, 5, 6]), [5]),
    "group: uneven": (in_group([0, 1, 5, 7], [5]) + idle([2, 3, 4, 5, 6]), []),
    "group: size from a gather": (in_group([4, 5, 6, 7], [7], **GATHER), [7]),
    "group: size from the job's": (in_group([4, 5, 6, 7], [7]) + idle([0, 1, 2, 3, 7]), [7]),
    "group: a copy of the default": (in_group(range(8), [7], "1") + idle([7]), [7]),
    "group: one member known": (in_group([4, 5], [4]) + idle([0, 1, 2, 3, 4]), []),
    "group: waits in another": (in_group([4, 5, 6, 7], [6]) + in_group([1, 5, 9, 13], [5], OTHER_GROUP), [6]),
    "group: no names": (in_group([0, 1], group=None) + in_group([4, 5, 6, 7], [5], None), [5]),
    "group: no names, nobody missing": (in_group([0, 1, 2, 3], group=None) + in_group([6, 7], group=None), []),
    "group: one name for two": (in_group([0, 1, 2, 3]) + in_group([4, 5, 6, 7], [5]), [5]),
    "group: another call": (in_group([4, 5, 6], [6]) + timed_out(6, "BROADCAST", (8, 8), "7", 2), [6]),
    "group: default work queued behind": (in_group([0, 1]) + signalled_itself([0, 1]) + idle([2, 3]), []),
    "group: and the default": (all_but([2, 3], 4) + in_group([2, 3], [3]) + idle([3]), [3]),
    "idle: two of four": (all_but([1, 2], 4) + idle([1, 2]), [1, 2]),
    "idle: all but one": (timed_out(0) + idle([1, 2, 3]), []),
    "idle: no group named": (all_but([3], 4, group=None) + idle([3]), [3]),
    "idle: beside sends": (all_but([2, 3], 4, operation="RECV") + idle([2, 3]), []),
    "tail: one behind": (signalled_itself([0, 1, 3]) + idle([2]), [2]),
    "tail: 2.3": (
        signalled_itself([0, 1], signal="a timeout signal from this local rank")
        + signalled(2, 4, signal="a global timeout from another rank"),
        [2],
    ),
    "tail: 2.4": (signalled(1, 5) + signalled(2, 4, signal="a global dump signal from rank 0"), [2]),
    "tail: nothing launched": (signalled_itself([0, 1]) + signalled(2, -1, 2**64 - 1), [2]),
    "tail: nothing completed": (signalled_itself([0, 1]) + signalled(2, 1, 2**64 - 1), []),
    "tail: all wait": (signalled_itself(range(4)), []),
    "tail: a line is cut off": (signalled_itself([0, 1, 3]), []),
    "tail: time-outs are cut off": (timed_out(3) + signalled_itself([0, 1, 3]), []),
    "tail: the signaller is cut off": (all_but([2], 4) + signalled(3, 5, signal="a dump signal from  rank 2"), []),
    "tail: of a sub-group": (signalled_itself([0, 1, 2], enqueued=4) + idle([3]), []),
    "tail: only bystanders": (idle(range(4)), []),
    "tail: completed that collective": (signalled_itself([0, 1, 2]) + signalled(3, 5, 5), []),
    "desync: the last rank": (all_but([3], 4) + desync(2, absent="3"), [3]),
    "desync: alone": (desync(0, absent="2, 5-7"), [2, 5, 6, 7]),
    "desync: never joined": (bare(timed_out(0)) + desync(0, never="1, 3"), [1, 3]),
    "desync: all joined": (all_but([], 4) + desync(0, joined="0, 1, 2, 3"), []),
    "desync: in an earlier one": (timed_out(0) + desync(0, joined="2"), [2]),
    "desync: one finished": (desync(0, joined="0, 1, 2", absent="3"), [3]),
    "desync: half finished": (desync(0, joined="0, 1", absent="2, 3"), []),
    "desync: sub-group": (in_group([4, 5, 6, 7], [6, 7]) + desync(1, absent="2, 3"), [6, 7]),
    "desync: after a line with no prefix": (
        in_group([4, 5, 6, 7], [6, 7]) + bare(in_group([4, 5], [4])) + desync(1, absent="2, 3"),
        [6, 7],
    ),
    "desync: members unknown": (in_group([4, 5], [5]) + desync(0, absent="1"), []),
    "desync: sub-group, no prefix": (bare(in_group([4, 5, 6])) + desync(0, absent="3"), []),
    "desync: waits in another": (in_group([2, 3]) + all_but([2, 3], 4) + desync(0, absent="2, 3"), []),
    "desync: a huge range": (desync(0, absent="1-999999"), []),
    "recorder: several": (entry("{1, 3}"), [1, 3]),
    "recorder: later entries": (entry("{2}") + entry("{1, 2}"), [2]),
    "recorder: two groups": (entry("{2, 3}") + entry("{3}", "{2, 3}", "4:tp"), [3]),
    "recorder: a cycle": (entry("{0}", "{0, 1}", "1:a") + entry("{1}", "{0, 1}", "2:b"), []),
    "recorder: only sizes": (entry("{2, 3}", "4") + entry("{3}", "2", "4:tp"), [3]),
    "recorder: wrapped buffer": (entry("{0}", state="completed") + entry("{2}"), [2]),
    "recorder: one line": ("Not all ranks joining collective for group 0:pg collective x Missing ranks are {1}\n", [1]),
    "recorder: another call": (entry(culprits={2: TYPE}) + entry("{0}"), [2]),
    "recorder: the first is odd": (entry(culprits=dict.fromkeys([1, 2, 3], TYPE)), [0]),
    "recorder: all differ": (entry(culprits={rank: f"SIZE {rank}" for rank in (1, 2, 3)}), []),
    "recorder: a tie": (entry(culprits={2: TYPE, 3: TYPE}), []),
    "recorder: another state": (entry(culprits={2: STATE}), []),
    "recorder: dumps are missing": ("We cannot decide what's wrong with this collective entry: ranks ({3})\n", []),
    "cuda: alone": (raised([6], ILLEGAL), [6]),
    "cuda: Triton": (raised([6], "Triton Error [CUDA]: misaligned address"), [6]),
    "cuda: before silence": (all_but([1, 2], 8) + raised([2], NVLINK), [2]),
    "cuda: ECC first": (raised([0, 1], ILLEGAL) + raised([2], NVLINK) + raised([3], ECC), [3]),
    "cuda: peers are victims": (raised([0, 1, 3], PEER) + raised([2], ILLEGAL), [2]),
    "cuda: only peers": (raised([5, 7], PEER), []),
    "cuda: every rank": (raised(range(4), ILLEGAL), []),
    "cuda: a few ranks": (raised([4, 7], NVLINK), [4, 7]),
    "cuda: after its time-out": (all_but([2], 4) + raised([0], ILLEGAL), [2]),
    "cuda: caught": (all_but([], 4) + "[rank4]: retrying after a CUDA error: busy\n" + timed_out(4), []),
    "cuda: watchdog, no prefix": (WATCHDOG_DIED.format(""), [2]),
    "cuda: watchdog of a sub-group": (WATCHDOG_DIED.format("PG 3 "), []),
    "torchrun: names the traceback's rank": (bare(raised([0], ECC)) + root_cause(11), [11]),
    "torchrun: first to time out": (all_but([], 4) + root_cause(1, -6), []),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("prefix", ["", "[default1]:", " 3: ", "[pod/train-1/main] 2026-12-25T04:10:59.1Z "])
def test_suspects(case, prefix):
    log, expected = CASES[case]
    log = "".join(prefix + line for line in log.splitlines(True))
    assert [suspect.rank for suspect in review(log).suspects] == expected
    assert [fault.split()[-2] for fault in verdicts(log)] == (["Critical"] * len(expected) or ["Info"])


def test_torchrun_gives_the_host_and_the_process():
    result = review(raised([5], PEER) + raised([6], ECC) + root_cause(6))
    assert result.suspects == [JobSuspect("had an uncorrectable ECC error", "gpu-7", 81, 6)]
    assert ECC in result.worst_first()[0].finding.evidence[0]


@pytest.mark.parametrize(
    "rest", ["", root_cause(1, -6), root_cause(1) + root_cause(9), bare(raised([0], ECC)) + root_cause(1)]
)
def test_a_cuda_error_of_no_known_rank_gives_no_clean_verdict(rest):
    with pytest.raises(Unreadable):
        review(bare(raised([0], ECC)) + rest)


@seeded
@given(st.sampled_from(list(CASES)), st.sampled_from(list(CASES)), st.randoms())
def test_damaged_logs_give_a_verdict_or_a_reason(first, second, chance):
    survives(damaged(CASES[first][0] + CASES[second][0], chance))


@pytest.mark.parametrize("piece", ["[1, ", "1, ", " ", "[PG 1", "missing ranks: {1", "Culprit rank 1; ", "host : "])
def test_long_odd_lines_take_linear_time(piece):
    line = f"Root Cause (first observed failure) Not all ranks joining collective [{piece * (400_000 // len(piece))}"
    assert review(line).suspects == []
    assert cpu_seconds(lambda: review(line)) < 3


def test_memory_is_flat():
    log = all_but([3], 4) + desync(0, absent="3") + entry("{3}") + bare(raised([3], ECC)) + root_cause(3)
    assert memory_is_flat(log)
