"""Helpers for the tests of the readers."""

import io
from unittest import mock

from hypothesis import settings

from gpumend.offline import analysis, files
from gpumend.offline.review import Unreadable
from tests.memory import held_bytes, in_fork, start_tracing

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


def memory_is_flat(text):
    """Whether a file of many copies of the text holds under 100 bytes more for each, which is less than one line."""
    lead, copy = FILLER.encode(), text.encode()
    first, last, held = 8, 38, {}

    class Copies(io.BytesIO):
        """Gives one copy at a time. Tracing is slow, so it begins once the readers are loaded."""

        def read(self, size):
            done, into_copy = divmod(self.tell() - len(lead), len(copy))
            if done == 2:
                start_tracing()
            if done in (first, last) and not into_copy:
                held[done] = held_bytes()
            return super().read(min(size, len(copy) - into_copy if done >= 0 else len(lead)))

    def growth():
        analysis.review(Copies(lead + copy * last), 300)
        return held[last] - held[first]

    review(text)
    return in_fork(growth) < 100 * (last - first)
