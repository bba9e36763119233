"""Cuts saved output of NCCL's status port into its answers, and keeps the last two."""

import re
from collections import deque

from gpumend.detect.ranks import LARGEST_ANSWER, InvalidStatus, Status, parse_status
from gpumend.detect.ranks.text_form import is_status_line

_JSON_START = re.compile(r'\s*+(?:OK\s*+)?\{?\s*+(?="nccl_version")')
_TEXT_PART = re.compile(r"\s*(?:Communicators\.\.\.|#\d+-\d+ \([0-9a-f]+\) )")
_MOST_STRAY_LINES = 50


class NcclReader:
    def __init__(self) -> None:
        self.answers: deque[Status] = deque(maxlen=2)
        self.count = 0
        self.problem: str | None = None
        """Why the latest answer that could not be read was left out."""
        self._lines: list[str] | None = None
        self._size = 0
        self._depth = 0
        """Braces that are open. Zero in a text answer."""
        self._stray_lines = 0
        self._has_table = False

    @property
    def wants_next(self) -> bool:
        return self._lines is not None

    def feed(self, line: str) -> None:
        if start := _JSON_START.match(line):
            self._start()
            line = "{" + line[start.end() :]
        elif line.strip() == "Job summary":
            self._start()
        elif _TEXT_PART.match(line):
            # A paste may lack the summary, or all but the warnings.
            is_table = "Communicators" in line
            if self._lines is None or (is_table and self._has_table):
                self._start()
            self._has_table |= is_table
        if self._lines is None:
            return
        if start or self._depth:
            self._keep(self._lines, line)
            self._depth += line.count("{") - line.count("}")
            if self._depth <= 0:
                self.finish()
        elif is_status_line(line):
            self._stray_lines = 0
            self._keep(self._lines, line)
        else:
            self._stray_lines += 1
            if self._stray_lines > _MOST_STRAY_LINES:
                self.finish()

    def finish(self) -> None:
        lines, self._lines, self._depth = self._lines, None, 0
        if not lines:
            return
        try:
            self.answers.append(parse_status("\n".join(lines)))
            self.count += 1
        except InvalidStatus as error:
            self.problem = str(error)

    def _start(self) -> None:
        self.finish()
        self._lines, self._size, self._stray_lines, self._has_table = [], 0, 0, False

    def _keep(self, lines: list[str], line: str) -> None:
        self._size += len(line) + 1
        if self._size > LARGEST_ANSWER:
            self._lines, self.problem = None, f"it is longer than {LARGEST_ANSWER >> 20} MiB"
        elif lines and self._depth and len(lines[-1]) < 4096:
            # JSON has a line for each value, and a string for each would take ten times its size.
            lines[-1] += line.strip()
        else:
            lines.append(line.strip())
