"""What a terminal and a launcher do to a program's lines: a progress bar among them, and a prefix before each."""

import re
from collections.abc import Callable
from string import ascii_letters

# Quoting in Markdown, and what kubectl, a container runtime, Slurm, pdsh and the journal put before a line.
_PREFIX = re.compile(
    r"(?:> ?|\[pod/[^\]]{1,400}\] |\d{4}-\d\d-\d\dT\S{8,30} (?:std(?:out|err) [FP] |[\w.-]+ \S+\[\d+\]: )?"
    r"|\w{3} +\d+ [\d:]{8} [\w.-]+ \S+: | {0,5}\d{1,6}: |[a-z][\w.-]{0,60}\d: ){0,4}"
)
_LONGEST_PREFIX = 800
_LETTERS = frozenset(ascii_letters)


def prefix_of(line: str) -> str:
    return _PREFIX.match(f"{line[:_LONGEST_PREFIX]} ")[0]  # type: ignore[index]


def without_progress(line: str, matters: Callable[[str], bool]) -> list[str]:
    """The lines among the steps of a progress bar, which carriage returns divide. Each gets the whole line's prefix.

    However many steps there are, they make no more than two lines, so they do not tear apart the output around them.
    """
    prefix = prefix_of(line.partition("\r")[0])
    pieces = [piece for piece in line.removeprefix(prefix).split("\r") if piece.strip()]
    if len(pieces) > 1:
        first, *middle, last = pieces
        kept = [first] if matters(first) or not _alike(first, pieces[1]) else []
        kept += filter(matters, middle if matters(line) else ())
        pieces = kept + ([last] if matters(last) or not _alike(last, pieces[-2]) else [])
    return [prefix + piece for piece in pieces]


def _alike(one: str, other: str) -> bool:
    """Whether they differ only in numbers and in the bar itself."""
    return _LETTERS.intersection(one) == _LETTERS.intersection(other)
