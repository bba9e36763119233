"""A saved file as a stream of UTF-8 chunks, whatever packed, encoded or coloured it. Memory stays flat."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from gpumend.offline.review import Unreadable

CHUNK = 512 << 10  # small enough to stay in the CPU's cache between searches
LONGEST_LINE = 1 << 20
LARGEST_UNPACKED = 4 << 30

_PACKED = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": "it is packed with zstd; pipe it through zstdcat",
    b"PK\x03\x04": "it is a zip archive; unpack it and name the log",
    b"LPKSHHRH": "it is a binary journal; pipe in `journalctl -k --file FILE`",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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
    head = next(text).removeprefix(codecs.BOM_UTF8)
    if len(head) - len(head.translate(None, _CONTROL_BYTES)) > max(16, len(head.replace(b"\0", b"")) // 20):
        raise Unreadable("it is a binary file, not a log")
    only_carriage_returns, pasted = b"\r" in head and b"\n" not in head, _NO_BREAK_SPACE in head
    for chunk in prepend(head, text):
        if only_carriage_returns:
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


class _Rewound(io.RawIOBase):
    """Standard input cannot seek, so the bytes that told its format are put back this way."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _unpacked(stream: IO[bytes]) -> Iterator[bytes]:
    head = stream.read(CHUNK)
    unpack = next((unpack for magic, unpack in _PACKED.items() if head.startswith(magic)), None)
    if unpack is None:
        yield from prepend(head, iter(lambda: stream.read(CHUNK), b""))
        return
    size = 0
    try:
        with unpack(_Rewound(head, stream)) as packed:  # type: ignore[operator]
            while chunk := packed.read(CHUNK):
                if (size := size + len(chunk)) > LARGEST_UNPACKED:
                    raise Unreadable(f"it unpacks to more than {LARGEST_UNPACKED >> 30} GiB; unpack it into a pipe")
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise Unreadable(f"it is compressed, but damaged or cut short ({error})") from None


def _encoding(head: bytes) -> str | None:
    """None for UTF-8 and whatever else keeps ASCII as it is."""
    start = head[:400]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 4 > 4 * min(even, odd) and not start.startswith(tuple(_MARKS)):
        return "utf-16-be" if even > odd else "utf-16-le"
    # Stray bytes can look like a mark, but wide text is also full of NULs.
    return next(
        (name for mark, name in _MARKS.items() if start.startswith(mark) and start.count(0) >= len(start) // 8), None
    )


def _as_utf8(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    encoding = _encoding(head)
    if encoding is None:
        return prepend(head, rest)
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    return (decoder.decode(chunk).encode() for chunk in prepend(head, rest))
