"""Tells a line that keeps coming from one that a working machine logs now and then."""

from collections import deque
from collections.abc import Callable

from gpumend.detect.kernel.lines import remember

LogTime = Callable[[], float | None]
"""Gives the seconds at which a line was logged, from any start. Few lines need it, and in a saved log it takes work."""


def unknown_time() -> None:
    return None


class FloodCounter:
    def __init__(self, lines: int, within: float) -> None:
        self._lines = lines
        self._within = within
        self._latest: dict[str, deque[float | None]] = {}

    def floods(self, key: str, t: float | None, times: int = 1) -> bool:
        """Counts a line. True once enough of its kind came close together, or came at unknown times."""
        if key not in self._latest:
            remember(self._latest, key, deque(maxlen=self._lines))
        latest = self._latest[key]
        latest.extend([t] * min(times, self._lines))
        # A saved log may have its newest line first.
        known = [each for each in latest if each is not None]
        return len(latest) == self._lines and (not known or max(known) - min(known) <= self._within)

    def forget(self) -> None:
        self._latest.clear()
