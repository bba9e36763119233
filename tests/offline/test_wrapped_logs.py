import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline import files, text_file
from gpumend.offline.search import WordFinder
from tests.detect.test_kernel import names
from tests.detect.test_kernel_families import CASES, LOST
from tests.offline.reading import damaged, grows_by_less_than, review, seeded, summary, survives, verdicts

FOUND = ["0000:3b:00/Lost/79 Critical RebootNode"]
WRAPPERS = {
    "Fluent Bit": lambda line: json.dumps({"date": 1.5, "log": f"[  512.000100] {line}\n"}),
    "nested JSON": lambda line: json.dumps({"_source": {"event": json.dumps({"message": line})}}),
    "indented JSON": lambda line: json.dumps({"events": [{"message": line}]}, indent=2),
    "Loki": lambda line: f'2026-12-25T04:10:59Z {{node="gpu-1", unit="k"}} {line}',
    "container log": lambda line: f"2026-12-25T04:10:59.1Z stdout F [  512.000100] {line}",
    "logfmt": lambda line: f'level=warn source=kmsg msg="{line}"',
    "bold": lambda line: f"**[  512.000100] {line}**",
    "list": lambda line: f"- `{line}`",
    "table": lambda line: f"| gpu-1 | {line} |",
    "cut": lambda line: f"00100] {line}",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_line_is_read_with_a_note(wrapper):
    log = WRAPPERS[wrapper](LOST)
    assert verdicts(log) == FOUND
    assert "cannot prove" in review(log).notes[0]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_dump_is_followed(wrapper):
    lines = ["BUG: kernel NULL pointer dereference, address: 08", "Call Trace:", " uvm_x+0x1/0x2 [nvidia_uvm]"]
    assert verdicts("\n".join(map(WRAPPERS[wrapper], lines))) == ["node/Other/oops Critical RebootNode"]
    lines[2] = " ?" + lines[2]
    assert verdicts("[  1.000000] x\n" + "\n".join(map(WRAPPERS[wrapper], lines))) == []


@pytest.mark.parametrize("cut", range(1, 11))
def test_a_paste_may_lose_its_first_characters(cut):
    assert summary(review(LOST[cut:])) == FOUND


def test_rsyslog_may_fold_a_line():
    assert verdicts(f"Dec 25 04:10:59 gpu-1 kernel: message repeated 3 times: [ {LOST}]") == FOUND


@pytest.mark.parametrize("case", CASES)
def test_every_family_is_found_in_a_large_file(case):
    lines, live, *saved = CASES[case]
    log = "".join(f"[  512.000100] {line}\n" for line in lines)
    assert verdicts(log) == sorted(saved[0] if saved else live)


@pytest.mark.parametrize("case", CASES)
def test_every_fault_is_found_deep_in_a_system_log(case, monkeypatch):
    monkeypatch.setattr(text_file, "TOOLS_IN_A_SYSTEM_LOG", 0)
    monkeypatch.setattr(files, "CHUNK", 4096)
    chatter = "[  1.000000] eth0: link up\n" * random.Random(case).randrange(600, 900)
    log = "".join(f"[  512.000100] {line}\n" for line in CASES[case][0])
    deep, alone = ([fault for fault in summary(review(text)) if "Info" not in fault] for text in (chatter + log, log))
    assert deep == alone


@seeded
@given(names, st.sampled_from(list(WRAPPERS)))
def test_no_name_forges_a_fault_in_a_wrapped_line(name, wrapper):
    segfault = f"{name.replace(chr(10), ' ')}[77]: segfault at 0 ip 1 sp 2 error 4 in {LOST}[400000+1000]"
    assert summary(review("[  1.000000] x\n" + WRAPPERS[wrapper](segfault))) == []


@seeded
@given(st.sampled_from(list(WRAPPERS)), st.sampled_from(list(CASES)), st.randoms())
def test_a_damaged_log_gives_a_verdict_or_a_reason(wrapper, case, chance):
    survives(damaged("\n".join(map(WRAPPERS[wrapper], CASES[case][0])), chance))


def test_memory_is_flat():
    log = "".join(wrap(LOST) + "\n" for wrap in WRAPPERS.values())
    assert grows_by_less_than(100_000, log * 40, log * 400)


@seeded
@given(st.randoms(use_true_random=True), st.integers(0, 9), st.integers(0, 9), st.sampled_from([50, 3000]))
def test_the_finder_agrees_with_a_plain_search(chance, start, short, size):
    data = bytes(chance.choices(b"ab\xff", k=size))
    wanted, end = (b"abab", b"\xffaab\xff", b"bbbbbb"), size - short
    expected = [at for word in wanted for at in range(start, end) if data.startswith(word, at, end)]
    assert sorted(WordFinder().find(data, start, end, wanted)) == sorted(expected)
