"""Reads a saved log or recording to its verdict. A log is searched a block at a time: few lines are ever decoded."""

import ctypes
import re
from collections.abc import Iterator
from typing import IO

from gpumend.cli import saved_file
from gpumend.detect import saved
from gpumend.detect.review import LogReview, RecordingReview, Review, Unreadable
from gpumend.detect.telemetry import parse_sample

_DRIVER = (b"NVRM", b"SXid")
_DRIVER_FRAME = b"[nvidia"
_DUMP_HEADERS = (b"INFO: task ", b"BUG: soft lockup", b"state:D stack:")
_LONGEST_DUMP = 16 << 10
_MESSAGE_IN_BYTES = (b'"MESSAGE":[', b'"MESSAGE": [', b'"MESSAGE" : [')
_RECORDS_TO_JUDGE_BY = 2000
_SAMPLE = re.compile(rb'\s*\{[^\n]*"(?:gpu_util|pci)"\s*:')

# libc's search is vectorised, and several times faster than bytes.find for a short word. Blocks hold no NUL.
_strstr = ctypes.CDLL(None).strstr
_strstr.argtypes, _strstr.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p


def review(stream: IO[bytes], stuck_after: float, *, one_job: bool = False) -> Review:
    """Raises Unreadable."""
    source = saved_file.chunks(stream)
    head = next((chunk for chunk in source if chunk.strip(b"\0 \t\r\n")), None)
    if head is None:
        raise Unreadable("it is empty. (Without root, dmesg may print nothing.)")
    source = saved_file.prepend(head, source)
    if _SAMPLE.match(head):
        return _review_recording(saved_file.whole_records(source, b"\n"), RecordingReview(stuck_after, one_job=one_job))
    layout = saved.layout_of(head)
    as_json = b'"MESSAGE"' in head
    return _review_log(saved_file.whole_records(source, layout.separator), layout, _MESSAGE_IN_BYTES * as_json)


def _review_recording(blocks: Iterator[bytes], recording: RecordingReview) -> Review:
    lines = (line for block in blocks for line in block.decode(errors="replace").split("\n"))
    cut_short: Unreadable | None = None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if cut_short:
            raise cut_short
        try:
            sample = parse_sample(line)
        except ValueError as error:
            cut_short = Unreadable(f"line {number} is not a telemetry sample: {error}")
            # A recorder that is killed leaves half a line, but only at the end.
            if number == 1 or line.rstrip().endswith("}") or not line.startswith("{"):
                raise cut_short from None
        else:
            recording.feed(sample)
    result = recording.finish()
    if cut_short:
        result.notes.append("The last line is cut short, and was left out.")
    return result


def _review_log(blocks: Iterator[bytes], layout: saved.Layout, extra_words: tuple[bytes, ...]) -> Review:
    log = LogReview()
    is_log, judged = False, 0
    for block in blocks:
        if not is_log and judged < _RECORDS_TO_JUDGE_BY:
            records = block.split(layout.separator)[: _RECORDS_TO_JUDGE_BY - judged]
            is_log = any(saved.is_log_record(record.decode(errors="replace"), layout) for record in records)
            judged += sum(map(bool, records))
        _search(block, layout, extra_words, log)
    if not is_log and not log.saw_the_driver:
        raise Unreadable(
            "it is neither a kernel log (dmesg, journalctl -k, syslog, nvidia-bug-report) "
            "nor a recording from `gpumend record`"
        )
    return log.finish()


def _search(block: bytes, layout: saved.Layout, extra_words: tuple[bytes, ...], log: LogReview) -> None:
    hits = [hit for word in (*_DRIVER, *extra_words) for hit in _places(block, word)]
    # A dump matters only if a frame of the driver follows, here or in the next block.
    dumps_from = 0 if any(True for _ in _places(block, _DRIVER_FRAME)) else max(0, len(block) - _LONGEST_DUMP)
    hits += [hit for word in _DUMP_HEADERS for hit in _places(block, word, dumps_from)]

    separator, position = layout.separator, 0
    for hit in [*sorted(hits), len(block) + 1]:
        while position <= min(hit, len(block)):
            if not log.wants_next:
                if hit > len(block):
                    return
                if (start := block.rfind(separator, position, hit)) >= 0:
                    position = start + len(separator)
            end = block.find(separator, position)
            end = len(block) if end < 0 else end
            log.feed(layout.read(block[position:end].decode(errors="replace")))
            position = end + len(separator)


def _places(block: bytes, word: bytes, start: int = 0) -> Iterator[int]:
    base = ctypes.cast(ctypes.c_char_p(block), ctypes.c_void_p).value or 0
    while found := _strstr(base + start, word):
        yield found - base
        start = found - base + len(word)
