"""Builds a web page as a tree. Text only ever becomes a text node or an attribute's value, so it cannot be markup."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from gpumend.cli.views.screen import BAD, FAINT, WARN, Part
from gpumend.observe.text import plain

_CLASSES = {FAINT: "faint", WARN: "warn", BAD: "warn"}
_NUMBER = re.compile(r"unknown|<?[0-9][0-9,.]*(%( to [0-9.]+%)?)?|([0-9]+[dhms]){1,2}")


def tag(name: str, /, *content: Element | str, **attributes: str | float) -> Element:
    """An element. In an attribute's name, `_` stands for `-`, and is dropped at the end."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value != ""}
    element = Element(name, {k: plain(v) if isinstance(v, str) else f"{round(v, 2):g}" for k, v in named.items()})
    for each in content:
        if isinstance(each, Element):
            element.append(each)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + plain(each)
        else:
            element.text = (element.text or "") + plain(each)
    return element


def _styled(part: Part | Element) -> Element | str:
    return tag("span", part[0], class_=_CLASSES.get(part[1], "")) if isinstance(part, tuple) else part


def _is_number(cell: Part | Element) -> bool:
    text = cell[0] if isinstance(cell, tuple) else cell
    return isinstance(text, str) and _NUMBER.fullmatch(text) is not None


class Page:
    """A `Sheet` on which each heading begins a section."""

    def __init__(self) -> None:
        self.sections: list[Element] = []

    def heading(self, title: str, style: str = "") -> None:
        self.sections.append(tag("section", tag("h2", title, class_=_CLASSES.get(style, ""))))

    def add(self, *elements: Element) -> None:
        self.sections[-1].extend(elements)

    def say(self, *parts: Part, indent: int = 0) -> None:
        self.add(tag("p", *map(_styled, parts)))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Part | Element]]) -> None:
        if not (body := list(rows)):
            return
        aligned = ["number" if all(map(_is_number, column)) else "" for column in zip(*body, strict=True)]

        def row(kind: str, cells: Sequence[Part | Element]) -> Element:
            return tag("tr", *(tag(kind, _styled(c), class_=how) for c, how in zip(cells, aligned, strict=True)))

        head = [tag("thead", row("th", header))] if header else []
        self.add(tag("div", tag("table", *head, tag("tbody", *(row("td", cells) for cells in body))), class_="scroll"))
