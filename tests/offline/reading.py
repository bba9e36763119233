"""Helpers for the tests of the readers."""

import io
from unittest import mock

from hypothesis import settings

from gpumend.offline import analysis, files
from gpumend.offline.review import Unreadable
from tests.memory import peak_bytes

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
FILLER = "an ordinary line of text\n" * 700


def review(text, stuck_after=300):
    return analysis.review(io.BytesIO(text.encode(errors="replace")), stuck_after)


def summary(result):
    return sorted(f"{name} {each.finding.severity} {each.finding.remedy}" for name, each in result.faults.items())


def verdicts(text, stuck_after=300):
    """The faults, after checking that the search of a long file finds the same as reading each line."""
    small = review(text, stuck_after)
    with mock.patch.object(files, "CHUNK", 4096):
        large = review(f"{FILLER}{text}\n{FILLER}", stuck_after)
    assert (summary(large), large.suspects) == (summary(small), small.suspects)
    return summary(small)


def survives(text):
    """Any text gives a reason or a verdict, and nothing that a terminal would act on."""
    try:
        result = review(text)
    except Unreadable as error:
        assert str(error).isprintable()
        return
    assert result.basis or result.faults
    for tally in result.faults.values():
        finding = tally.finding
        assert all(part.isprintable() for part in (finding.id, finding.message, *finding.evidence, *result.notes))


def damaged(text, chance):
    """The text with some lines dropped, repeated, cut, or given odd characters."""
    lines = text.split("\n")
    for _ in range(chance.randrange(1, 6)):
        at = chance.randrange(len(lines))
        line, cut = lines[at], chance.randrange(len(lines[at]) + 1)
        odd = chance.choice(["\x07", "9" * 30, '"', "{", "-", "<", "&x;", "|", ",", "\N{ARABIC-INDIC DIGIT ONE}", "\r"])
        lines[at : at + 1] = chance.choice([[""], [line, line], [line[:cut]], [line[:cut] + odd + line[cut:]]])
    return "\n".join(lines)


def peak_memory(text):
    data = text.encode()
    review(text)  # Loads the readers, which is slow under tracing.
    with mock.patch.object(files, "CHUNK", 4096):
        return peak_bytes(lambda: analysis.review(io.BytesIO(data), 300), warm_ups=3)


def grows_by_less_than(limit, short, long):
    """Whether the longer text needs under `limit` bytes more."""
    return peak_memory(long) < peak_memory(short) + limit
