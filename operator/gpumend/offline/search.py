"""Finds many words in a block of text at once."""

from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, MatchKind

# The library is eight times as fast for leftmost matches of at most this many words: it then uses vector instructions.
_MOST_WORDS = 64


class WordFinder:
    def __init__(self, words: Iterable[str]) -> None:
        ordered = sorted({word.encode() for word in words})  # Words that begin alike are cheaper together.
        passes = -(-len(ordered) // _MOST_WORDS)
        size = -(-len(ordered) // passes)
        self._searches = [
            BytesAhoCorasick(ordered[first : first + size], MatchKind.LeftmostFirst)
            for first in range(0, len(ordered), size)
        ]

    def find(self, data: bytes, start: int, end: int) -> list[int]:
        """Where words begin in data[start:end], in no order. Of words that overlap, it may give only the first."""
        text = memoryview(data)[start:end]
        return [start + place for search in self._searches for _, place, _ in search.find_matches_as_indexes(text)]
