"""A saved file as a stream of UTF-8 chunks, whatever packed, encoded or coloured it. Memory stays flat."""

import codecs
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import charset_normalizer
from xopen import xopen

from gpumend.offline.review import Unreadable

CHUNK = 512 << 10  # small enough to stay in the CPU's cache between searches
LONGEST_LINE = 1 << 20
LARGEST_UNPACKED = 4 << 30

_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive; unpack it and name the log",
    b"LPKSHHRH": "it is a binary journal; pipe in `journalctl -k --file FILE`",
}
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_ENCODING_SAMPLE = 4096
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
_HOLE = re.compile(rb"\0\0\0\0+")  # what a crash leaves in a log file, in place of the end of a line
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # from a web page or a chat
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Raises Unreadable, or OSError if the stream itself fails."""
    source = _unpacked(stream)
    head = next(source, b"")
    for magic, advice in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise Unreadable(advice)
    if head[257:262] == b"ustar":
        raise Unreadable("it is a tar archive; unpack it and name the log")
    text = _as_utf8(head, source)
    head = next(text, b"").removeprefix(codecs.BOM_UTF8)
    if len(head) - len(head.translate(None, _CONTROL_BYTES)) > max(16, len(head.replace(b"\0", b"")) // 20):
        raise Unreadable("it is a binary file, not a log")
    pasted = _NO_BREAK_SPACE in head
    has_newlines = False
    for chunk in prepend(head, text):
        has_newlines = has_newlines or b"\n" in chunk.rstrip()
        if not has_newlines:
            chunk = chunk.replace(b"\r", b"\n")
        yield chunk.replace(_NO_BREAK_SPACE, b" ") if pasted else chunk


def prepend(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    yield head
    yield from rest


class Block(NamedTuple):
    """Whole records, with no separator at either end. Offsets into a chunk, since a copy costs as much as a search."""

    data: bytes
    start: int
    end: int

    def records(self, separator: bytes) -> list[str]:
        return self.data[self.start : self.end].decode(errors="replace").split(separator.decode())


def blocks(source: Iterator[bytes], separator: bytes) -> Iterator[Block]:
    """Without colour codes or NULs."""
    partial = b""
    for chunk in source:
        if b"\0" in chunk:
            chunk = _HOLE.sub(b"\n", chunk).replace(b"\0", b"")
        if len(separator) > 1:  # it may lie across two chunks
            partial, chunk = b"", partial + chunk
        first, last = chunk.find(separator), chunk.rfind(separator)
        partial += chunk[:first] if first >= 0 else chunk
        # A progress bar goes back to the start of its line with one of these, and may do so without end.
        if len(partial) > LONGEST_LINE and (step := max(partial.rfind(b"\r"), partial.rfind(b"\b"))) >= 0:
            yield _without_colour(partial, 0, step)
            partial = partial[step + 1 :]
        if len(partial) > LONGEST_LINE:
            raise Unreadable(f"it has a line longer than {LONGEST_LINE >> 20} MiB, which no log has")
        if first >= 0:
            yield _without_colour(partial, 0, len(partial))
            if last > first:
                yield _without_colour(chunk, first + len(separator), last)
            partial = chunk[last + len(separator) :]
    if partial:
        yield _without_colour(partial, 0, len(partial))


def _without_colour(data: bytes, start: int, end: int) -> Block:
    if b"\x1b" not in data:
        return Block(data, start, end)
    data = _TERMINAL_CODE.sub(b"", data[start:end])
    return Block(data, 0, len(data))


def _unpacked(stream: IO[bytes]) -> Iterator[bytes]:
    unpacked = xopen(stream, "rb", threads=0)
    pieces = iter(lambda: unpacked.read(CHUNK), b"")
    return pieces if unpacked is stream else _within_limit(pieces)


def _within_limit(unpacked: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    try:
        for chunk in unpacked:
            if (size := size + len(chunk)) > LARGEST_UNPACKED:
                break
            yield chunk
    except MemoryError:
        raise Unreadable("it is compressed, and there is too little memory to unpack it") from None
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        raise Unreadable(f"it is compressed, but damaged or cut short ({error})") from None
    if size > LARGEST_UNPACKED:
        raise Unreadable(f"it unpacks to more than {LARGEST_UNPACKED >> 30} GiB; unpack it into a pipe")


def _as_utf8(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """Recodes UTF-16 and UTF-32. Any other encoding keeps ASCII as it is, and the rules look at nothing else."""
    sample = head[:_ENCODING_SAMPLE]
    guesses = charset_normalizer.from_bytes(sample, cp_isolation=_WIDE_ENCODINGS)
    # A wide log shrinks as UTF-8. ASCII with a stray byte can pass for Chinese in UTF-16, but that grows.
    encoding = next((guess.encoding for guess in guesses if len(guess.output()) < len(sample)), None)
    if encoding is None:
        return prepend(head, rest)
    return (text.encode() for text in codecs.iterdecode(prepend(head, rest), encoding, errors="replace"))
