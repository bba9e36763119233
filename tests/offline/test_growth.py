"""No small file takes long. The bounds are far above linear time, and far below quadratic."""

import json
import re
import sys
from contextlib import suppress

import pytest

from gpumend.offline.jobs import flight_recorder
from gpumend.offline.review import Unreadable
from tests.cpu import cpu_seconds
from tests.offline.job_logs import entry
from tests.offline.reading import review
from tests.offline.test_pasted import TEXTS

RUNS = [" ", "\n", "1", "a", "[", '"', "\\", "<", "*", "a.", "1:", "[1] ", "-> "]


def seconds(function, *arguments):
    def call():
        with suppress(Unreadable):
            function(*arguments)

    return cpu_seconds(call)


def patterns():
    """The compiled patterns of the readers and the rules, each as its module uses it."""
    review(TEXTS["query"][0])  # Loads every reader.
    for name, module in list(sys.modules.items()):
        if name.startswith(("gpumend.offline.", "gpumend.detect.kernel.", "gpumend.detect.ranks.")):
            source = module.__loader__.get_source(name)
            for key, value in vars(module).items():
                for pattern in value.values() if isinstance(value, dict) else [value]:
                    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
                        searched = re.search(rf"\b{key}\.(?:search|sub|find|split)", source)
                        yield f"{name}.{key}", pattern.pattern, pattern.findall if searched else pattern.match


def test_no_pattern_is_quadratic_in_a_long_run_or_in_its_own_words():
    found, slow = list(patterns()), set()
    assert len(found) > 100
    for name, source, use in found:
        words = {word.replace("\\", "") for word in re.findall(r"(?:[A-Za-z _:=-]|\\[(\[]){6,}", source)}
        texts = [start + run * (20_000 // len(run)) for start in ("", "[", "NVRM:") for run in RUNS]
        texts += [word * (200_000 // len(word)) for word in words]
        slow |= {(name, text[:30]) for text in texts if seconds(use, text) > 0.3}
    assert not slow


FILES = {
    "empty lines in a query": "GPU 0000:4a:00.0" + "\n" * 5_000_000,
    "empty lines in an answer": '"nccl_version"' + "\n" * 5_000_000,
    "a field that goes on": "__CURSOR=1\nMESSAGE=NVRM\N{GRINNING FACE}\n" + " x\n" * 200_000,
    "a time of spaces": json.dumps({"pri": 1, "time": " " * 500_000, "msg": "NVRM: x"}),
    "a comment in XML": '<gpu id="a"><!--' + ("x" * 500 + "\n") * 7000,
    "deep indentation": '{"dmesg":[\n' + " " * 200_000 + "{\n" + " " * 600_000,
    "a long fraction": f"2026-12-25T04:10:59.{'1' * 370} NVRM\n" * 2000,
    "arrows": "Fabric " + "\N{RIGHTWARDS ARROW}<" * 50_000,
    "a progress bar": "a\n" + "\r1%" * 200_000 + "NVRM",
}


@pytest.mark.parametrize("name", FILES)
def test_no_file_stalls_the_readers(name):
    assert seconds(review, FILES[name]) < 5


def test_the_flight_recorder_keeps_a_limited_number_of_ranks(monkeypatch):
    monkeypatch.setattr(flight_recorder, "_MOST_LISTED_RANKS", 10)
    reader = flight_recorder.FlightRecorderReader()
    for line in "".join(entry("{3}", group=group) for group in "aaabcd").splitlines():
        reader.feed(line)
    assert [mismatch.group for mismatch in reader.mismatches] == ["a", "b"]
