"""The first failure in torchrun's summary of one node. That rank is often only the first to have timed out."""

import re
from typing import NamedTuple

from gpumend.detect.findings import printable

HEADING = "Root Cause (first observed failure)"
_FIELD = re.compile(
    r"host {1,9}: (?P<host>\S{1,253})|rank {1,9}: (?P<rank>\d{1,6}) \(local_rank"
    r"|exitcode {1,9}: (?P<code>-?\d{1,3}) \(pid: (?P<pid>\d{1,10})\)",
    re.ASCII,
)
_LONGEST_ENTRY = 12
_MOST_NODES = 10_000


class Exit(NamedTuple):
    host: str | None
    pid: int
    code: int


class TorchrunReader:
    def __init__(self) -> None:
        self.exits: dict[int, Exit] = {}
        """By global rank."""
        self._lines_left = 0
        self._host: str | None = None
        self._rank: int | None = None

    @property
    def wants_next(self) -> bool:
        return self._lines_left > 0

    def feed(self, line: str) -> None:
        if HEADING in line:
            self._lines_left, self._host, self._rank = _LONGEST_ENTRY, None, None
        if not self._lines_left:
            return
        self._lines_left -= 1
        for found in _FIELD.finditer(line):
            if found["host"]:
                self._host = printable(found["host"])
            elif found["rank"]:
                self._rank = int(found["rank"])
            elif self._rank is not None and len(self.exits) < _MOST_NODES:
                self.exits[self._rank] = Exit(self._host, int(found["pid"]), int(found["code"]))
                self.finish()
                return

    def finish(self) -> None:
        self._lines_left = 0
