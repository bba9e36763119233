"""Finds many words in a block of text, at close to the speed of reading it.

libc's wmemchr finds one aligned group of four bytes with vector instructions. Four passes, over copies that are shifted
by a byte each, find it anywhere. That is several times faster than strstr or bytes.find.
"""

import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence

_GROUP = ctypes.sizeof(ctypes.c_wchar)
_PAGE, _VECTOR = 4096, 64
_SHORT = 2048  # below this, the calls cost more than they save

_wmemchr = ctypes.PyDLL(None).wmemchr
_wmemchr.argtypes, _wmemchr.restype = (ctypes.c_void_p, ctypes.c_int32, ctypes.c_size_t), ctypes.c_void_p


class WordFinder:
    def __init__(self) -> None:
        self._copy = ctypes.create_string_buffer(0)

    def find(self, data: bytes, start: int, end: int, words: Sequence[bytes]) -> list[int]:
        """Where any of the words begins in data[start:end], in no order. Each has four bytes or more.

        The search is fast if the first four bytes of each word are rare.
        """
        if end - start < _SHORT:
            return [place for word in words if word in data for place in _find_slowly(data, start, end, word)]
        if len(self._copy) < end - start + _PAGE:
            self._copy = ctypes.create_string_buffer(len(data) + _PAGE)
        # memmove returns its destination. ctypes.cast would keep the data alive until the next collection.
        source = ctypes.memmove(ctypes.c_char_p(data), data, 0)
        copy = self._destination(source + start)
        groups = _by_first_group(tuple(words))
        places = []
        for first in range(start, start + _GROUP):
            base = source + first
            if base % _GROUP:
                base = ctypes.memmove(copy, base, end - first)
            count = (end - first) // _GROUP
            for group, its_words in groups:
                found = _wmemchr(base, group, count)
                while found:
                    offset = found - base
                    if data.startswith(its_words, first + offset, end):
                        places.append(first + offset)
                    found = _wmemchr(found + _GROUP, group, count - offset // _GROUP - 1)
        return places

    def _destination(self, source: int) -> int:
        """An aligned address half a page from the source. AMD's CPUs copy ten times slower to a nearby offset."""
        buffer = ctypes.addressof(self._copy)
        return buffer + (source // _VECTOR * _VECTOR + _PAGE // 2 - buffer) % _PAGE


@functools.cache
def _by_first_group(words: tuple[bytes, ...]) -> list[tuple[int, tuple[bytes, ...]]]:
    """Words that begin alike share a pass."""
    groups: dict[int, tuple[bytes, ...]] = {}
    for word in words:
        group = int.from_bytes(word[:_GROUP], sys.byteorder, signed=True)
        groups[group] = (*groups.get(group, ()), word)
    return list(groups.items())


def _find_slowly(data: bytes, start: int, end: int, word: bytes) -> Iterator[int]:
    while (start := data.find(word, start, end)) >= 0:
        yield start
        start += 1
