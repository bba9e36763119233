"""Marks that people add to what they paste, and progress bars, change no verdict."""

import json
import re

import pytest

from gpumend.offline import files
from tests.cli.test_analyze import JOURNALS, TELEMETRY, journal
from tests.detect.test_kernel import DRIVER_FRAME, HUNG, XID, dump
from tests.detect.test_kernel_families import FRAME, OOPS
from tests.offline import test_fabric_manager as manager
from tests.offline.job_logs import all_but, entry
from tests.offline.reading import review, summary, verdicts
from tests.offline.test_jobs import JOBS
from tests.offline.test_nvidia_smi import BUS, csv, query, table, xml

AFTER = [
    " <---",
    "   <=== look, here: No",
    "<--",
    " <- Yes?",
    " <<<<",
    " \u2190 this",
    " \u2b05\ufe0f",
    " \U0001f448 bad",
]
AFTER += [
    "  # see: this",
    " // odd",
    " !!!",
    " (!)",
    " ***",
    " --> reset it",
    " => 2",
    " \u26a0\ufe0f",
    "   (this one)",
]
BEFORE = ["--> ", "==>", ">>> ", "\u2192 ", "\U0001f449 ", "* ", "- ", "+ ", "! "]
AROUND = ["**{}**", "*{}*", "`{}`", "<b>{}</b>", "--> {} <--", ">>>{}<<<"]
OF_A_LINE = [
    *("{}" + mark for mark in AFTER),
    *(mark + "{}" for mark in BEFORE),
    *AROUND,
    "{}\n      ^^^^^ here",
]
OF_A_VALUE = [*AROUND, "{} <--", "--> {}", "{} \u274c"]
OF_A_READING = [
    *OF_A_VALUE,
    "__{}__",
    "=={}==",
    "[{}]",
    "{} (was 0)",
    "{}!",
    "{} - why?",
    "{}   since noon",
    "{} <- bad",
]


def dmesg(*lines):
    return "".join(f"[  512.000100] {line}\n" for line in lines)


def verdict(text):
    found = review(text, 10)
    return summary(found), found.suspects


ONE_ANSWER = (JOBS / "one-host-killed.json").read_text()
RECORDING = "\n".join((TELEMETRY / "h200-training-then-deadlock.jsonl").read_text().splitlines()[::4])
# Each text, and a pattern for the lines that its verdict rests on.
TEXTS = {
    "query": (query(pending="Yes"), "GPU 0|Remapped|Pending|Status|Action"),
    "table": (table(fan="ERR!", temp="ERR!", pstate="ERR!"), "ERR|Off"),
    "xml": (xml(failed="Yes"), "<gpu id|row_failure|status"),
    "csv": (csv(status="Success", failed="Yes"), "."),
    "error": (f"Unable to determine the device handle for GPU{BUS}: GPU requires reset", "."),
    "lspci": ("4a:00.0 3D controller: NVIDIA Corporation Device 2330\n\t!!! Unknown header type 7f", "."),
    "fabric manager": (manager.OWN("ERROR", manager.SWITCH("fatal error 24007")), "."),
    "xid": (dmesg(f"{XID}45, pid=7, name=a, Ch 00000008 caused by previous Xid 79"), "."),
    "hung task": (dmesg(*dump(HUNG, DRIVER_FRAME)), "INFO|Call|nvidia"),
    "oops without prefixes": (f"{OOPS}\nCall Trace:\n{FRAME}", "."),
    "journal": ("".join(map(JOURNALS["json-pretty"], journal())), "MESSAGE"),
    "journal's export": ("".join(map(JOURNALS["export"], journal())), "MESSAGE"),
    "nccl": ((JOBS / "ddp-asleep.txt").read_text(), "MISMATCH|Rank 3|Job summary"),
    "nccl's JSON": (ONE_ANSWER, "unresponsive|missing_ranks"),
    "watchdog": (all_but([2], 4), "."),
    "flight recorder": (entry("{3}"), "."),
    "recording": (RECORDING, '"t": 2'),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_marked_line_reads_as_itself(name):
    text, marked = TEXTS[name]
    expected = verdict(text)
    assert any("Info" not in fault for fault in expected[0])
    first, *rest = text.split("\n") if name == "recording" else ["", *text.split("\n")]
    for mark in OF_A_LINE:
        lines = [mark.format(line) if re.search(marked, line) else line for line in rest]
        assert verdict("\n".join([first, *lines]).lstrip("\n")) == expected, mark


@pytest.mark.parametrize("form", [query, csv])
@pytest.mark.parametrize(
    "values",
    [
        {"pending": "Yes"},
        {"failed": "Yes", "ecc": "Disabled"},
        {"action": "Drain and Reset"},
        {"dram": "2"},
        {"status": "Success", "action": "None"},
        {"state": "Completed", "status": "Insufficient Resources"},
        {"temp": "ERR!", "pstate": "ERR!"},
    ],
)
def test_a_marked_reading_reads_as_itself(form, values):
    expected = verdict(form(**values))
    for mark in OF_A_READING:
        assert verdict(form(**{name: mark.format(value) for name, value in values.items()})) == expected, mark


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (xml(failed="Yes"), "Yes"),
        (table(fan="ERR!", temp="ERR!", pstate="ERR!"), BUS),
        (dmesg(f"{XID}79, pid=7, name=a, GPU has fallen off the bus."), "79"),
        (ONE_ANSWER, "true"),
    ],
    ids=["xml", "table", "xid", "nccl"],
)
def test_a_marked_value_reads_as_itself(text, value):
    for mark in OF_A_VALUE:
        if not (text.startswith("<") and mark.startswith(">")):
            assert verdict(text.replace(value, mark.format(value))) == verdict(text), mark


def test_a_note_is_no_evidence():
    assert verdicts(query(pending="No  <-- Yes before the reset", temp="41 C <-- GPU is lost next")) == []
    assert verdicts("4a:00.0 3D controller: NVIDIA Corporation Device (rev a1) <-- was (rev ff)\n" + query()) == []
    assert verdicts(dmesg(f"{XID}149, NETIR_INT ... <-- not Fatal")) == ["0000:3b:00/LinkError/149 Info None"]


def test_evidence_keeps_its_marks():
    line = dmesg(f"{XID}**79**, GPU has fallen off the bus. <-- at noon")
    assert [tally.finding.evidence for tally in review(line).faults.values()] == [(line.rstrip(),)]


def bar(steps):
    return "".join(
        f"\rEpoch 1: {100 * n // steps:3}%|\u2588\u2588  | {n}/{steps} [00:07, 4.1it/s]" for n in range(steps)
    )


@pytest.mark.parametrize("name", sorted(TEXTS.keys() - {"recording", "journal", "journal's export"}))
def test_a_progress_bar_may_be_on_any_line(name, monkeypatch):
    text = f"starting\n{TEXTS[name][0].rstrip()}\n"
    expected = verdict(text)
    assert verdict(text.replace("\n", f"\n{bar(3)}\n")) == expected
    assert verdict(text.replace("\n", f"\n{bar(3)}\r").replace("\n", "\r\n")) == expected
    monkeypatch.setattr(files, "CHUNK", 8192)
    monkeypatch.setattr(files, "LONGEST_LINE", 16384)
    lines = text.splitlines(True)
    for at in (0, len(lines) // 2, len(lines)):
        assert verdict("".join([*lines[:at], bar(2000), "\r", *lines[at:]])) == expected, at


def test_a_message_that_breaks_into_a_bar_keeps_its_prefix():
    log = all_but([2], 4) + f"[pod/train-2/main] {bar(50)}[rank2]: RuntimeError: CUDA error: uncorrectable ECC error\n"
    assert [(suspect.rank, suspect.pod) for suspect in review(log).suspects] == [(2, "train-2")]
    forged = f"Dec 25 04:10:59 gpu-1 app[4]: {bar(2)}\r{XID}79, GPU has fallen off the bus."
    assert summary(review(dmesg("eth0: link up") + forged)) == []
    assert summary(review(dmesg("x", f"a[7]: segfault at 0 ip 1 sp 2 error 4 in \r{XID}79, x[400000+1000]"))) == []


@pytest.mark.parametrize("name", ["query", "csv", "recording", "nccl"])
def test_every_line_may_end_in_a_carriage_return(name):
    text = TEXTS[name][0]
    assert verdict(text.replace("\n", "\r") + "\n") == verdict(text)


def test_a_bar_may_be_drawn_with_backspaces():
    log = "starting\n" + "\b\b\b\b 50%" * 150_000 + "\n" + json.dumps({"log": f"{XID}79, x"})
    assert summary(review(log)) == ["0000:3b:00/Lost/79 Critical RebootNode"]
