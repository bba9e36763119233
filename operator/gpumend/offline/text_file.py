"""Reads one text file, which may mix a kernel log with the output of tools and jobs.

A small file is read line by line. A large one is searched a block at a time, and few of its lines are ever decoded.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gpumend.offline import files, words
from gpumend.offline.files import Block
from gpumend.offline.kernel_log import formats, wrappers
from gpumend.offline.kernel_log.reader import LogReview
from gpumend.offline.review import Review
from gpumend.offline.search import WordFinder

if TYPE_CHECKING:
    from gpumend.offline.tools import ToolReaders

TOOLS_IN_A_SYSTEM_LOG = 8 << 20
"""After this many bytes, a stretch of system log is searched only for faults of the kernel and of Fabric Manager."""

_RECORDS_TO_JUDGE_BY = 500
_LONGEST_DUMP = 16 << 10
_MOST_WAITING = 8
_KERNEL_TAG = (b"kernel",)
_SYSTEM_LOG_LINE = re.compile(rb"(?:\w{3} +\d+ [\d:.]+|\d{4}-\d\d-\d\dT\S+) \S+ \S+: |\[ *\d+\.\d{6}\]|\[\w{3} \w{3} ")
# nvidia-smi's lists of processes. A tenant chooses those names, and nothing else on these lines matters.
_LISTS_A_PROCESS = re.compile(r"\| +\d+ +(?:\S+ +\S+ +)?\d+ +[CGM+]+ |^[\s>]*(?:Name +: |<process_name>)")
_TOOL_WORDS = tuple(word.decode() for word in words.TOOLS)


class TextFile:
    def __init__(self, head: bytes, open_tools: Callable[[Review], "ToolReaders"], *, small: bool) -> None:
        """`open_tools` is called only if a line needs it, since loading those readers takes longer than most logs."""
        self._layout = formats.layout_of(head)
        self._small = small
        self._kernel_words = words.SYSTEM_LOG + (words.JOURNAL_BYTES if b'"MESSAGE"' in head else ())
        self._open_tools = open_tools
        self._tools: ToolReaders | None = None
        self._from_tools = Review()
        self._log = LogReview()
        self._finder = WordFinder()
        self._records = 0
        self._searched = 0
        self._gpu_named_until = 0
        self.is_log = False
        """Whether its first records are those of a log, the kernel's or not."""

    def read(self, source: Iterator[bytes]) -> Review:
        for block, hits in self._search(files.blocks(source, self._layout.separator)):
            self._read_block(block, hits)
        review = self._log.finish()
        review.basis.all_lines_counted = self._small or self._records < _RECORDS_TO_JUDGE_BY
        if self._tools:
            self._tools.finish()
        review.merge(self._from_tools)
        return review

    def _wants_next(self) -> bool:
        if self._small or self._records < _RECORDS_TO_JUDGE_BY or self._log.wants_next:
            return True
        return self._tools is not None and self._tools.wants_next

    def _read_block(self, block: Block, hits: list[int]) -> None:
        data, position, last = block
        separator = self._layout.separator
        for hit in [*sorted(hits), last]:
            while position <= hit:
                if not self._wants_next():
                    if hit == last:
                        return
                    if (start := data.rfind(separator, position, hit)) >= 0:
                        position = start + len(separator)
                end = data.find(separator, position, last)
                end = last if end < 0 else end
                self._read_record(data[position:end].decode(errors="replace"))
                position = end + len(separator)

    def _search(self, blocks: Iterator[Block]) -> Iterator[tuple[Block, list[int]]]:
        """Each block with its places of interest.

        A dump's header is one only if a frame of a driver follows, so a block waits until the next have been searched.
        """
        waiting: deque[tuple[Block, list[int]]] = deque()
        for block in blocks:
            hits = self._hits(block)
            if any(block.data.startswith(words.DRIVER_FRAMES, hit) for hit in hits):
                hits += self._finder.find(*block, words.DUMP_HEADERS)
                for (data, start, end), earlier in waiting:
                    earlier += self._finder.find(data, max(start, end - _LONGEST_DUMP), end, words.DUMP_HEADERS)
            keep = 0 if block.end - block.start >= _LONGEST_DUMP else _MOST_WAITING
            while len(waiting) > keep:
                yield waiting.popleft()
            waiting.append((block, hits))
        yield from waiting

    def _hits(self, block: Block) -> list[int]:
        if self._small:
            return []
        data, start, end = block
        self._searched += end - start
        wanted = self._kernel_words
        if not self._log.kernel_lines:
            wanted += _KERNEL_TAG
        if self._searched < TOOLS_IN_A_SYSTEM_LOG or not _is_system_log(block):
            wanted += words.ONLY_INFO + words.TOOLS
        hits = self._finder.find(data, start, end, wanted)
        # A port's lines on PCIe recovery matter only around those of a GPU.
        if any(data.startswith(words.GPU_ADDRESS, hit) for hit in hits):
            self._gpu_named_until = self._searched + files.CHUNK
        if self._searched - (end - start) <= self._gpu_named_until:
            hits += self._finder.find(data, start, end, words.AFTER_A_GPU_ADDRESS)
        return hits

    def _read_record(self, record: str) -> None:
        self._records += 1
        if not self.is_log and self._records <= _RECORDS_TO_JUDGE_BY:
            self.is_log = formats.is_log_record(record, self._layout)
        if _LISTS_A_PROCESS.search(record, 0, 200) and not formats.is_kernel_message(self._layout.read(record)):
            return
        kernel_lines, in_name = self._log.kernel_lines, self._log.in_name
        for message in wrappers.messages(record, self._layout):
            self._log.feed(message)
        if in_name or self._log.in_name or self._log.kernel_lines > kernel_lines:
            return
        if self._tools is None and any(word in record for word in _TOOL_WORDS):
            self._tools = self._open_tools(self._from_tools)
        if self._tools:
            self._tools.feed(record)


def _is_system_log(block: Block) -> bool:
    """Judged by its first and last line."""
    data, start, end = block
    last_line = max(start, data.rfind(b"\n", start, end) + 1)
    return all(_SYSTEM_LOG_LINE.match(data, place) for place in (start, last_line))
