"""What the parts of a report write to, be it a terminal or a web page, and how they write numbers."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from gpumend.cli.views.screen import Part


class Sheet(Protocol):
    def heading(self, title: str, style: str = ...) -> None: ...

    def say(self, *parts: Part, indent: int = ...) -> None: ...

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Part]]) -> None: ...


def hours(value: float | None) -> str:
    """It is 0 only if nothing was lost."""
    if value is None:
        return "unknown"
    return "0" if not value else "<0.1" if value < 0.1 else f"{value:,.{1 if value < 1000 else 0}f}"


def percent(value: float | None) -> str:
    """Rounded down, so that it is 100 only if nothing was lost."""
    return "unknown" if value is None else f"{math.floor(round(value * 100, 6)) / 100:.2f}%"
