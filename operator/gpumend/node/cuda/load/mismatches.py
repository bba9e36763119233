"""The wrong results of one run, by the part of the test that found them."""

from typing import Any


class MismatchCounter:
    def __init__(self) -> None:
        self._parts: dict[str, dict[str, Any]] = {}

    def add(self, part: str, count: int, expected: int, found: int, **where: int) -> None:
        """Counts wrong words, if there are any. A part keeps the description of its first."""
        if count:
            first = {"part": part, "count": 0, "expected": expected, "found": found, **where}
            self._parts.setdefault(part, first)["count"] += count

    @property
    def mismatches(self) -> list[dict[str, Any]]:
        """Each has the fields of a Mismatch."""
        return list(self._parts.values())
