import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline.jobs import nccl, pytorch
from gpumend.offline.review import Unreadable
from tests.offline.job_logs import all_but, signalled, timed_out
from tests.offline.reading import damaged, memory_is_flat, review, seeded, survives, verdicts

JOBS = Path(__file__).parents[1] / "data/jobs"
EXPECTED = json.loads((JOBS / "expected.json").read_text())
PREFIXES = ["[pod/train-1-x7/main] ", "[default1]:", " 3: ", "2026-12-25T04:10:59.1Z ", "[rank0]:"]


def ranks(text):
    verdicts(text)
    return [suspect.rank for suspect in review(text).suspects]


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
def test_real_jobs(case):
    text = (JOBS / case["file"]).read_text()
    keys = case["suspects"][0] if case["suspects"] else ()
    assert [{key: getattr(suspect, key) for key in keys} for suspect in review(text).suspects] == case["suspects"]
    assert any("Critical" in fault for fault in verdicts(text)) == bool(case["suspects"])


@pytest.mark.parametrize("name", ["ddp-asleep.txt", "ddp-asleep.json", "watchdog-ddp.log"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_launchers_prefixes(name, prefix):
    if prefix.endswith(":") and not name.endswith(".log"):
        prefix = "> "
    assert ranks("".join(prefix + line for line in (JOBS / name).read_text().splitlines(True))) == [3]


def test_one_answer_names_who_is_behind_without_blaming_it():
    answer = review("Job summary" + (JOBS / "ddp-asleep.txt").read_text().split("Job summary")[1])
    assert answer.suspects == []
    assert "rank 3" in answer.faults["job/Hung/job-behind"].finding.message


def test_an_answer_that_is_cut_short_or_too_long_gives_no_clean_verdict(monkeypatch):
    text = (JOBS / "ddp-healthy.json").read_text()
    with pytest.raises(Unreadable, match="cut short"):
        review(text[:-200])
    monkeypatch.setattr(nccl, "LARGEST_ANSWER", 500)
    with pytest.raises(Unreadable, match="longer than"):
        review(text)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (all_but([], 4), []),
        (all_but([2], 4), [2]),
        (all_but([0], 4), [0]),
        (all_but([3], 4, operation="_ALLGATHER_BASE", sizes=(8, 32)), [3]),
        (all_but(range(8), 16), []),
        (all_but([1, 2], 4) + signalled(1, enqueued=5) + signalled(2, enqueued=4), [2]),
        (all_but([1], 4) + timed_out(1, "BROADCAST"), [1]),
        (all_but([1], 4) + timed_out(1, sizes=(9, 9)), [1]),
        (all_but([3], 4) + timed_out(3, "BROADCAST", group="ID 2 PG GUID 7", local=1), []),
        (re.sub(r"\[rank\d\]:", "", all_but([2], 4)), [2]),
        (re.sub(r"\[rank\d\]:", "", all_but([2], 4, group="ID 2 PG GUID 7")), []),
    ],
    ids=lambda value: str(value)[:8],
)
def test_the_rank_without_a_time_out_is_the_suspect(log, expected):
    assert ranks(log) == expected


@seeded
@given(st.integers(3, 12), st.sampled_from(PREFIXES), st.randoms())
def test_the_order_of_lines_and_their_running_together_do_not_matter(size, prefix, chance):
    culprit = chance.randrange(size)
    lines = (all_but([culprit], size) + signalled(culprit, enqueued=4)).splitlines()
    chance.shuffle(lines)
    log = "".join(prefix + line + chance.choice(["\n", "\n", ""]) for line in lines)
    assert [suspect.rank for suspect in review(log).suspects] == [culprit]


@seeded
@given(st.sampled_from(["one-host-killed.json", "two-groups-asleep.txt", "watchdog-ddp.log"]), st.randoms())
def test_damaged_output_gives_a_verdict_or_a_reason(name, chance):
    survives(damaged((JOBS / name).read_text(), chance))


@pytest.mark.parametrize("name", ["two-ranks-asleep.json", "ddp-asleep.txt", "watchdog-ddp.log"])
def test_memory_is_flat(name):
    text = (JOBS / name).read_text()
    assert memory_is_flat(text)


def test_the_number_of_ranks_is_limited(monkeypatch):
    monkeypatch.setattr(pytorch, "MOST_RANKS", 3)
    with pytest.raises(Unreadable, match="more than 3 ranks"):
        review(all_but([], 4))
