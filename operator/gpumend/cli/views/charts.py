"""The charts of `report -o html`, as inline SVG. A cause's colour comes from the class that has its name."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

from gpumend.cli.views.availability import DayShare
from gpumend.cli.views.losses import TITLES, Cause
from gpumend.cli.views.markup import tag
from gpumend.cli.views.sheet import hours

MOST_COLUMNS = 120
"""With more days than this, a column is a week."""
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 960, 260, 68, 14, 30
_MOST_LABELS, _WIDEST = 14, 72


def legend(causes: Mapping[Cause, float]) -> Element:
    entries = (tag("li", tag("i", class_=cause), TITLES[cause]) for cause in Cause if cause in causes)
    return tag("ul", *entries, class_="legend")


def _grid_step(most: float) -> float:
    """A round step, of which up to five reach this value."""
    power = 10.0 ** math.floor(math.log10(most / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= most * 0.999999)


def _stacked(by_cause: Mapping[Cause, float]) -> Iterator[tuple[Cause, float, float]]:
    """Each cause with the sum of those before it, and its own hours."""
    below = 0.0
    for cause in (cause for cause in Cause if by_cause.get(cause)):
        yield cause, below, by_cause[cause]
        below += by_cause[cause]


def days_per_column(days: Sequence[DayShare]) -> int:
    return 1 if len(days) <= MOST_COLUMNS else 7


def by_day(days: Sequence[DayShare]) -> Element:
    """Stacked columns. At least one day must have a loss."""
    size, columns = days_per_column(days), list[tuple[str, dict[Cause, float]]]()
    for index in range(0, len(days), size):
        lost, first = Counter[Cause](), days[index].day
        for day in days[index : index + size]:
            lost.update(day.by_cause)
        columns.append((f"{first:%a} " * (len(days) <= _MOST_LABELS) + f"{first.day} {first:%b}", dict(lost)))
    most = max(sum(lost.values()) for _, lost in columns)
    step = _grid_step(most)
    lines, floor = math.ceil(most / step - 1e-9), _HEIGHT - _BOTTOM
    scale, slot = (floor - _TOP) / (lines * step), (_WIDTH - _LEFT - 16) / len(columns)
    chart = tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="GPU-hours lost", class_="days")
    for line in range(lines + 1):
        y = floor - line * step * scale
        chart.append(tag("line", x1=_LEFT, x2=_WIDTH, y1=y, y2=y))
        chart.append(tag("text", f"{line * step:,.10g}", x=_LEFT - 8, y=y + 4, text_anchor="end"))
    width, every = min(slot * 0.78, _WIDEST), math.ceil(len(columns) / _MOST_LABELS)
    for index, (label, by_cause) in enumerate(columns):
        middle = _LEFT + (index + 0.5) * slot
        for cause, below, own in _stacked(by_cause):
            tip = tag("title", f"{label}: {TITLES[cause]}, {hours(own)} GPU-hours")
            box = {"x": middle - width / 2, "y": floor - (below + own) * scale, "width": width, "height": own * scale}
            chart.append(tag("rect", tip, class_=cause, **box))
        if index % every == 0:
            second = "second" * (index // every % 2)  # A narrow screen has no room for these.
            chart.append(tag("text", label, x=middle, y=floor + 21, text_anchor="middle", class_=second))
    return chart


def bar(by_cause: Mapping[Cause, float], full: float) -> Element:
    """One stacked bar, for a table's row. It fills its cell at `full` hours."""
    parts = (
        tag(
            "rect",
            tag("title", f"{TITLES[cause]}, {hours(own)} GPU-hours"),
            class_=cause,
            height=1,
            x=100 * below / full,
            width=100 * own / full,
        )
        for cause, below, own in _stacked(by_cause)
    )
    return tag("svg", *parts, viewBox="0 0 100 1", preserveAspectRatio="none", class_="bar", role="img")
