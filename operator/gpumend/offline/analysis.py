"""Reads a saved log or recording to its verdict. A log is searched a block at a time: few lines are ever decoded."""

import ctypes
import re
from collections.abc import Iterator
from typing import IO

from gpumend.detect.telemetry import parse_sample
from gpumend.offline import files
from gpumend.offline.files import Block
from gpumend.offline.kernel_log import formats
from gpumend.offline.kernel_log.reader import LogReview
from gpumend.offline.recording import RecordingReview
from gpumend.offline.review import Review, Unreadable

_DRIVER = (b"NVRM", b"SXid")
_DRIVER_FRAME = b"[nvidia"
_DUMP_HEADERS = (b"INFO: task", b"BUG: soft lockup", b"state:D stack:")
_LONGEST_DUMP = 16 << 10
_MESSAGE_IN_BYTES = (b'"MESSAGE":[', b'"MESSAGE": [', b'"MESSAGE" : [')
_RECORDS_TO_JUDGE_BY = 2000
_SAMPLE = re.compile(rb'(?:\s*(?:#|```).*\n)*\s*\{[^\n]*"(?:gpu_util|pci)"\s*:')
_SAMPLES_IN_A_DOCUMENT = re.compile(rb'\s*(?:\[\s*\{|\{\s*\n)[^}]*"gpu_util"')

# libc's search is vectorised, and several times faster than bytes.find for a short word. Blocks hold no NUL.
_strstr = ctypes.CDLL(None).strstr
_strstr.argtypes, _strstr.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p


def review(stream: IO[bytes], stuck_after: float, *, one_job: bool = False) -> Review:
    """Raises Unreadable."""
    source = files.chunks(stream)
    head = next((chunk for chunk in source if chunk.strip(b"\0 \t\r\n")), None)
    if head is None:
        raise Unreadable("it is empty. (Without root, dmesg may print nothing.)")
    source = files.prepend(head, source)
    if _SAMPLE.match(head):
        return _review_recording(files.blocks(source, b"\n"), RecordingReview(stuck_after, one_job=one_job))
    if _SAMPLES_IN_A_DOCUMENT.match(head):
        raise Unreadable(
            "a recording has one sample on each line; `jq -c` writes it that way (`jq -c '.[]'` for a list)"
        )
    layout = formats.layout_of(head)
    as_json = b'"MESSAGE"' in head
    return _review_log(files.blocks(source, layout.separator), layout, _MESSAGE_IN_BYTES * as_json)


def _review_recording(blocks: Iterator[Block], recording: RecordingReview) -> Review:
    lines = (line for block in blocks for line in block.records(b"\n"))
    cut_short: Unreadable | None = None
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith(("#", "```")):
            continue
        if cut_short:
            raise cut_short
        try:
            sample = parse_sample(line)
        except ValueError as error:
            cut_short = Unreadable(f"line {number} is not a telemetry sample: {error}")
            # A recorder that is killed leaves half a line, but only at the end.
            if line.rstrip().endswith("}") or not line.startswith("{"):
                raise cut_short from None
        else:
            recording.feed(sample)
    result = recording.finish()
    if cut_short:
        result.notes.append("The last line is cut short, and was left out.")
    return result


def _review_log(blocks: Iterator[Block], layout: formats.Layout, extra_words: tuple[bytes, ...]) -> Review:
    log = LogReview()
    is_log, judged = False, 0
    for block in blocks:
        if not is_log and judged < _RECORDS_TO_JUDGE_BY:
            records = block.records(layout.separator)[: _RECORDS_TO_JUDGE_BY - judged]
            is_log = any(formats.is_log_record(record, layout) for record in records)
            judged += sum(map(bool, records))
        _search(block, layout, extra_words, log)
    if not is_log and not log.saw_the_driver:
        raise Unreadable(
            "it is neither a kernel log (dmesg, journalctl -k, syslog, nvidia-bug-report) "
            "nor a recording from `gpumend record`"
        )
    return log.finish()


def _search(block: Block, layout: formats.Layout, extra_words: tuple[bytes, ...], log: LogReview) -> None:
    data, position, last = block
    hits = _places(data, position, (*_DRIVER, *extra_words))
    # A dump matters only if a frame of the driver follows, here or in the next block.
    dumps_from = position if _strstr(data, _DRIVER_FRAME) else max(position, last - _LONGEST_DUMP)
    hits += _places(data, dumps_from, _DUMP_HEADERS)

    separator = layout.separator
    for hit in [*sorted(hit for hit in hits if hit < last), last]:
        while position <= hit:
            if not log.wants_next:
                if hit == last:
                    return
                if (start := data.rfind(separator, position, hit)) >= 0:
                    position = start + len(separator)
            end = data.find(separator, position, last)
            end = last if end < 0 else end
            log.feed(layout.read(data[position:end].decode(errors="replace")))
            position = end + len(separator)


def _places(data: bytes, start: int, words: tuple[bytes, ...]) -> list[int]:
    base, places = _strstr(data, b""), []
    for word in words:
        found = _strstr(base + start, word)
        while found:
            places.append(found - base)
            found = _strstr(found + len(word), word)
    return places
