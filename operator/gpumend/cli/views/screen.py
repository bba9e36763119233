"""Text output. Every string goes through `plain`, and none is read as markup."""

import os
from collections.abc import Iterable, Sequence, Sized
from datetime import datetime

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpumend.api.vocabulary import format_duration
from gpumend.observe.text import plain

Part = str | tuple[str, str]
"""Text, or text and its style."""
BAD, WARN, GOOD, FAINT = "bold red", "yellow", "green", "dim"
PLUGIN = "kubectl gpumend"
MOST_ERRORS = 8
_UNLIMITED = 10_000
_LEAST_WRAP_WIDTH = 34


def _text(*parts: Part) -> Text:
    return Text.assemble(*(plain(part) if isinstance(part, str) else (plain(part[0]), part[1]) for part in parts))


def age(moment: datetime | None, now: datetime) -> str:
    return format_duration(abs((now - moment).total_seconds())) if moment else ""


def clock(moment: datetime | None) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S") if moment else ""


class Screen:
    """Collects lines, so that a page appears at once and --watch can cut it to the window."""

    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        if not (self.console.is_terminal or os.environ.get("COLUMNS")):
            self.console.width = _UNLIMITED  # In a pipe a row stays on one line, for grep.
        self.lines: list[Text] = []

    def _add(self, block: RenderableType, indent: int) -> None:
        padded = Padding(block, (0, 0, 0, indent), expand=False)
        for segments in self.console.render_lines(padded, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self.lines.append(line)

    def say(self, *parts: Part, indent: int = 0) -> None:
        self._add(_text(*parts), indent)

    def verbatim(self, text: str, style: str = "", indent: int = 2) -> None:
        """Never wrapped, so that it can be copied."""
        self.lines.append(_text(" " * indent, (text, style)))

    def command(self, text: str, indent: int = 2) -> None:
        self.verbatim(text, "cyan", indent)

    def gap(self) -> None:
        if self.lines and self.lines[-1].plain:
            self.lines.append(Text())

    def heading(self, title: str, style: str = "bold") -> None:
        self.gap()
        self.say((title, style))

    def warnings(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.say((f"! {warning}", WARN))

    def errors(self, errors: Sequence[str]) -> None:
        """Names what could not be read."""
        if errors:
            self.heading("This is incomplete", BAD)
        for error in errors[:MOST_ERRORS]:
            self.say(error, indent=2)

    def more(self, entries: Sized, shown: Sized) -> None:
        """Counts the entries that a shortened list leaves out."""
        if hidden := len(entries) - len(shown):
            self.say((f"{hidden:,} more; --all shows them.", FAINT), indent=2)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Part]], indent: int = 2) -> None:
        """Only the last column wraps. Where it would be a sliver, it goes under its row."""
        cells = [[_text(part) for part in row] for row in rows]
        if not cells:
            return
        if header:
            cells.insert(0, [_text((title, FAINT)) for title in header])
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        before_last = indent + sum(width + 2 for width in widths[:-1])
        if self.console.width - before_last >= min(widths[-1], _LEAST_WRAP_WIDTH):
            grid = Table.grid(padding=(0, 2))
            for index in range(len(widths)):
                grid.add_column(no_wrap=index < len(widths) - 1, overflow="fold")
            for row in cells:
                grid.add_row(*row)
            self._add(grid, indent)
            return
        for number, (*first, last) in enumerate(cells):
            for cell, width in zip(first[:-1], widths, strict=False):
                cell.align("left", width)
            self.lines.append(Text(" " * indent) + Text("  ").join(first))
            if last.plain and (number or not header):
                self._add(last, indent + 4)

    def show(self) -> None:
        for line in self.lines:
            self.console.print(line, soft_wrap=True)
        self.lines = []

    def redraw(self, footer: str) -> None:
        height = self.console.height - 2
        cut = f" {len(self.lines) - height} more lines do not fit." if len(self.lines) > height else ""
        self.lines = [*self.lines[:height], _text((footer + cut, FAINT))]
        with self.console:  # One write, so it does not flicker.
            self.console.clear()
            self.show()
