"""Reads one text file, which may mix a kernel log with the output of tools and jobs.

The first records are all read, to tell what the file is and to count the kernel's. After them, only those that hold a
word of some reader are decoded.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

from gpumend.offline import files, lines, markup, words
from gpumend.offline.files import Block
from gpumend.offline.kernel_log import formats, reader, wrappers
from gpumend.offline.kernel_log.reader import LogReview
from gpumend.offline.review import Review
from gpumend.offline.search import WordFinder

if TYPE_CHECKING:
    from gpumend.offline.tools import ToolReaders

_RECORDS_TO_JUDGE_BY = 500
_KERNEL_LINES_TO_COUNT = 5000  # all of an ordinary dmesg
_WORDS = WordFinder([*reader.WORDS, *words.TOOLS])
_BLANK_LINES = re.compile(rb"(?:\s*(?=\n))?")
_KERNEL_TAG = WordFinder(["kernel"])
# nvidia-smi's lists of processes. A tenant chooses those names, and nothing else on these lines matters.
_PROCESS_ROW = re.compile(r"\| +\d+ +(?:\S+ +\S+ +)?\d+ +[CGM+]+ ")
_PROCESS_NAME = re.compile(r"[\s>]*(?:Name +: |<process_name>)")


def _has_a_word(text: str) -> bool:
    data = text.encode()
    return bool(_WORDS.find(data, 0, len(data)))


def _lines_in(record: str) -> list[str]:
    """The kernel draws no progress bars, so a carriage return in its line is part of a name that a tenant chose."""
    if formats.is_kernel_message(formats.read_line(record.partition("\r")[0])):
        return [record]
    return lines.without_progress(record, _has_a_word)


def _is_from_a_tool(text: str) -> bool:
    return any(word in text for word in words.TOOLS)


class TextFile:
    def __init__(self, head: bytes, open_tools: Callable[[Review], "ToolReaders"]) -> None:
        """`open_tools` is called only if a line needs it, since loading those readers takes longer than most logs."""
        self._layout = formats.layout_of(head)
        self._open_tools = open_tools
        self._tools: ToolReaders | None = None
        self._from_tools = Review()
        self._log = LogReview()
        self._records = 0
        self._skipped = False
        self.is_log = False
        """Whether its first records are those of a log, the kernel's or not."""

    def read(self, source: Iterator[bytes]) -> Review:
        for block in files.blocks(source, self._layout.separator):
            self._read_block(block)
        review = self._log.finish()
        review.basis.all_lines_counted = not self._skipped
        if self._tools:
            self._tools.finish()
        review.merge(self._from_tools)
        return review

    def _wants_next(self) -> bool:
        counted = min(self._log.kernel_lines, _KERNEL_LINES_TO_COUNT)
        if self._records < _RECORDS_TO_JUDGE_BY + counted or self._log.wants_next:
            return True
        return self._tools is not None and self._tools.wants_next

    def _read_block(self, block: Block) -> None:
        data, position, last = block
        separator = self._layout.separator
        for hit in self._hits(block):
            while position <= hit:
                if not self._wants_next():
                    if hit == last:
                        self._skipped = True
                        return
                    if (start := data.rfind(separator, position, hit)) >= 0:
                        self._skipped, position = True, start + len(separator)
                end = data.find(separator, position, last)
                end = last if end < 0 else end
                record = data[position:end].decode(errors="replace")
                if self._layout is not formats.LINES or self._log.in_name:
                    self._read_record(record)
                elif not (text := record.rstrip()):
                    end = _BLANK_LINES.match(data, end, last).end()  # type: ignore[union-attr]
                else:
                    for line in _lines_in(record) if "\r" in text else [record]:
                        self._read_record(line)
                position = end + len(separator)

    def _hits(self, block: Block) -> Iterator[int]:
        """The places whose records are to be read, in order, and then the block's end."""
        # A system log needs one line of the kernel's to be called clean.
        tags = [] if self._log.kernel_lines else sorted(_KERNEL_TAG.find(*block))
        wanted = takewhile(lambda _: not self._log.kernel_lines, tags)
        return heapq.merge(sorted(_WORDS.find(*block)), wanted, [block.end])

    def _read_record(self, record: str) -> None:
        self._records += 1
        if not self.is_log and self._records <= _RECORDS_TO_JUDGE_BY:
            self.is_log = formats.is_log_record(record, self._layout)
        lists_a_process = _PROCESS_ROW.search(record, 0, 200) or _PROCESS_NAME.match(record, 0, 200)
        if lists_a_process and not formats.is_kernel_message(self._layout.read(record)):
            return
        kernel_lines, in_name = self._log.kernel_lines, self._log.in_name
        for message in wrappers.messages(record, self._layout):
            self._log.feed(message)
        if in_name or self._log.in_name or self._log.kernel_lines > kernel_lines:
            return
        if self._tools is None and _is_from_a_tool(markup.without_marks(record)):
            self._tools = self._open_tools(self._from_tools)
        if self._tools:
            self._tools.feed(record)
