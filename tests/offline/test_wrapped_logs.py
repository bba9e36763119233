import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline import files
from gpumend.offline.review import Unreadable
from gpumend.offline.search import WordFinder
from tests.detect.test_kernel import names
from tests.detect.test_kernel_families import CASES, LOST
from tests.docs.fault_reference import GPU, KERNEL_LINES
from tests.offline.reading import FILLER, damaged, memory_is_flat, review, seeded, summary, survives, verdicts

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
    monkeypatch.setattr(files, "CHUNK", 4096)
    chatter = "Dec 25 04:10:59 gpu-1 cron[1]: x\n" * random.Random(case).randrange(600, 900)
    log = "".join(f"[  512.000100] {line}\n" for line in CASES[case][0])
    assert summary(review(chatter + log)) == summary(review(log))


@pytest.mark.parametrize("lines", KERNEL_LINES, ids=lambda lines: lines[:40])
def test_every_line_of_the_reference_is_found_by_its_words(lines):
    lines = lines.replace("Call Trace:", "Modules linked in: nvidia mlx5_core\nCall Trace:")
    log = "".join(f"[  512.000100] {line}\n" for line in [f"NVRM: GPU at PCI:{GPU}: GPU-1", *lines.split("\n")])
    assert verdicts(log)


def test_a_late_kernel_line_makes_a_system_log_clean():
    chatter = "Dec 25 04:10:59 gpu-1 cron[1]: the kernel is fine\n" * 30_000
    basis = review(f"{chatter}Dec 25 04:10:59 gpu-1 kernel: eth0: link up\n{chatter}").basis
    assert (basis.kernel_lines, basis.all_lines_counted) == (1, False)


def test_the_lines_of_an_ordinary_dmesg_are_counted_exactly():
    basis = review("[  1.000000] eth0: link up\n" * 4000).basis
    assert (basis.kernel_lines, basis.all_lines_counted) == (4000, True)


@pytest.mark.parametrize("mention", ["XID 79", "Xid=79", "SXid error 20034", "it has fallen off the bus"])
def test_a_loose_mention_deep_in_a_file_spoils_a_clean_verdict(mention):
    with pytest.raises(Unreadable, match="not in a form that can be read"):
        review(f"[  1.000000] eth0: link up\n{FILLER}we saw {mention}\n")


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
    assert memory_is_flat(log)


@seeded
@given(st.randoms(use_true_random=True), st.integers(0, 9), st.integers(0, 9), st.sampled_from([1, 64, 65, 200]))
def test_the_finder_agrees_with_a_plain_search(chance, start, short, count):
    data = "".join(f"<{chance.randrange(300)}>" for _ in range(500)).encode()
    wanted, end = [f"<{number}>" for number in range(count)], len(data) - short
    expected = [at for at in range(start, end) if data.startswith(tuple(map(str.encode, wanted)), at, end)]
    assert sorted(WordFinder(wanted).find(data, start, end)) == expected
