"""The API server's clock, which the operator, the agents and the plugin all go by.

It is the local clock plus a correction from the Date header of each answer. The correction changes only when an
answer contradicts it, so the clock does not jitter, and it is zero while the two clocks agree.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

PRECISION = 1.0
"""A Date header has whole seconds."""


def local_now() -> datetime:
    return datetime.now(UTC)


@lru_cache(1)
def _epoch_seconds(header: str) -> float | None:
    try:
        moment = parsedate_to_datetime(header)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def corrected(correction: float, least: float, most: float) -> float:
    """The correction to use, given that the server is ahead by between `least` and `most` seconds."""
    for candidate in (correction, 0.0):
        if least - PRECISION <= candidate <= most + PRECISION:
            return candidate
    return (least + most) / 2


class ServerClock:
    def __init__(self, wall: Callable[[], float] | None = None, monotonic: Callable[[], float] | None = None) -> None:
        self._wall = wall or (lambda: time.time())
        self._monotonic = monotonic or (lambda: time.monotonic())
        self._correction = 0.0
        self._wall_at_boot: float | None = None
        """The wall clock less the monotonic one, which changes only when the wall clock is set."""

    def _local(self) -> float:
        """The wall clock. If it was set since the last reading, the correction takes that back."""
        before = self._monotonic()
        wall = self._wall()
        after = self._monotonic()
        interrupted = after - before > PRECISION / 4
        if self._wall_at_boot is not None and not interrupted:
            step = wall - after - self._wall_at_boot
            if abs(step) > PRECISION:
                self._wall_at_boot += step
                self._correction -= step
                if abs(self._correction) <= PRECISION:
                    self._correction = 0.0
        return wall

    def observe(self, date_header: str, round_trip: float) -> None:
        """Takes the Date header of an answer that has just come, `round_trip` seconds after the request left."""
        stamped = _epoch_seconds(date_header)
        if stamped is None:
            return
        received = self._local()
        self._wall_at_boot = received - self._monotonic()
        least = stamped - received
        self._correction = corrected(self._correction, least, least + PRECISION + round_trip)

    def now(self) -> datetime:
        local = self._local()
        return datetime.fromtimestamp(local + self._correction, UTC)
