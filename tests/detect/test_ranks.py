import json
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumend.detect.ranks import LARGEST_ANSWER, InvalidStatus, RankProcess, Reason, find_suspects, parse_status
from tests.cpu import cpu_seconds

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def process(rank):
    return RankProcess(f"10.0.0.{rank // 2}", 4 + rank % 2)


def as_json(groups):
    """Each group maps its members' global ranks to their counts of AllReduce."""

    def entry(number, rank, count):
        return {"rank": number, **process(rank)._asdict(), "status": {}, "collective_counts": {"AllReduce": count}}

    communicators = [
        {"hash": hex(name), "ranks": [entry(number, *member) for number, member in enumerate(group.items())]}
        for name, group in enumerate(groups)
    ]
    return "OK\n" + json.dumps({"nccl_version": "2.29.2", "communicators": communicators})


def as_text(groups, collective="AllReduce"):
    """As `verbose status` prints it: the ranks of a count are listed only if they are one, or fewer than half."""
    lines = [f"0 {len(groups)} 2 1-2 9 9 RUNNING MISMATCH"]
    for name, group in enumerate(groups):
        by_count = defaultdict(list)
        for number, (rank, count) in enumerate(group.items()):
            place = f"-- GPU 0 (NVML 3) managed by process {process(rank).pid} on node {process(rank).host}"
            by_count[count].append((number, place))
        if len(by_count) > 1:
            lines += [f"#0-{name} ({name:016x}) MISMATCH"]
            lines += [f"  Communicator ranks have different {collective} operation counts"]
        for count, members in by_count.items() if len(by_count) > 1 else ():
            if len(members) == 1:
                lines += [f"  Rank {members[0][0]} has launched up to operation {count} {members[0][1]}"]
                continue
            lines += [f"  {len(members)} ranks have launched up to operation {count}"]
            lines += [f"  Rank {number} {place}" for number, place in members if 2 * len(members) < len(group)]
    return "\n".join(lines)


def suspects(*answers, **options):
    return [suspect.process for suspect in find_suspects([parse_status(answer) for answer in answers], **options)]


def grid(rows, columns, culprit):
    """Each step is a collective in the row, then one in the column. The culprit's row is stuck in the first."""
    row = culprit // columns
    by_row = [{r * columns + c: 9 - (r * columns + c == culprit) for c in range(columns)} for r in range(rows)]
    by_column = [{r * columns + c: 9 - (r == row) for r in range(rows)} for c in range(columns)]
    return by_row + by_column


@seeded
@given(st.sampled_from([as_json, as_text]), st.integers(2, 5), st.integers(2, 5), st.integers(0, 24))
def test_the_cause_is_named_and_not_those_who_wait_for_it(form, rows, columns, culprit):
    culprit %= rows * columns
    groups = grid(rows, columns, culprit)
    later = [{rank: count + 3 for rank, count in group.items()} for group in groups]
    assert suspects(form(groups), form(groups)) == [process(culprit)]
    assert suspects(form(groups), form(later)) == []
    assert suspects(form(groups)) == []
    assert suspects(form(groups), known_hung=True) == [process(culprit)]


def test_a_process_that_works_in_another_group_is_no_suspect():
    idle = {0: 9, 1: 9, 2: 8}
    assert suspects(as_json([idle, {2: 5, 3: 5}]), as_json([idle, {2: 6, 3: 6}])) == []


def test_the_global_rank_comes_only_from_a_group_of_all():
    [partial] = find_suspects([parse_status(as_json(grid(2, 2, 3)))], known_hung=True)
    [whole] = find_suspects([parse_status(as_json([*grid(2, 2, 3), dict.fromkeys(range(4), 1)]))], known_hung=True)
    assert (partial.rank, whole.rank) == (None, 3)


def test_the_text_of_nccl_2_24():
    assert suspects(as_text([{0: 9, 1: 8, 2: 9}], "collective"), known_hung=True) == [process(1)]
    dead = "DEAD\n  1 job process is considered dead\n  Process 7 on node fd00::1 managing GPU 2\n"
    missing = "#0-0 (ab) INCOMPLETE\n  Missing communicator data from 1 rank\n  The missing rank: 2\n"
    assert suspects(dead + missing) == [RankProcess("fd00::1", 7)]
    assert suspects("0 1 1 4 4 4 RUNNING OK\n" + dead) == []


def test_a_rank_that_left_its_communicator():
    answer = (
        "#0-0 (ab) MISMATCH\n  Communicator ranks have different status\n  3 ranks have status RUNNING\n"
        "  Rank 1 has status NOCOMM -- GPU 0 managed by process 5 on node 10.0.0.0\n"
    )
    [suspect] = find_suspects([parse_status(answer)] * 2)
    assert (suspect.process, suspect.reason) == (process(1), Reason.LEFT)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.sampled_from(["rank", "host", "pid", "status", "collective_counts", "cuda_dev"]), anything)
def test_a_lying_answer_is_refused_or_names_something_safe_to_show(field, value):
    document = json.loads(as_json([{0: 9, 1: 8, 2: 9}])[3:])
    document["communicators"][0]["ranks"][1][field] = value
    try:
        found = suspects(json.dumps(document), known_hung=True)
    except InvalidStatus:
        return
    assert all(each.host.isprintable() and isinstance(each.pid, int) for each in found)


@pytest.mark.parametrize(
    "answer",
    [
        lambda: "",
        lambda: "x" * (LARGEST_ANSWER + 1),
        lambda: '{"communicators": ' + "[" * 100_000,
        lambda: '{"communicators": [' + "[]," * 2_000_000,
        lambda: "\n" * 1_000_000,
        lambda: ("1 " * 200 + "\n") * 5_000,
    ],
)
def test_a_hostile_answer_is_refused_quickly(answer):
    text = answer()

    def refuse():
        with pytest.raises(InvalidStatus):
            parse_status(text)

    assert cpu_seconds(refuse) < 2
