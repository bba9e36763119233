"""Pauses: the fleet's, kept in a ConfigMap that no chart manages, and a node's, kept in its annotations.

Each key that starts with `pause.` is one party's pause, and its value is the reason. `resumedAt` is when a person last
lifted the failure brake.

A pause's end is stored beside it: under `until.` and the pause's key, or in the annotation `gpumend.dev/paused-until`.
An end holds a digest of the reason that it was written with, so it does not apply to a later pause in the same place.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from gpumend.api import keys
from gpumend.api.base import timestamp

PREFIX = "pause."
END_PREFIX = "until."
RESUMED_AT = "resumedAt"


@dataclass(frozen=True)
class Pause:
    reason: str
    until: datetime | None = None
    """None if it lasts until someone lifts it."""

    def holds(self, now: datetime) -> bool:
        return self.until is None or now < self.until


@dataclass(frozen=True)
class FleetPause:
    reasons: tuple[str, ...] = ()
    resumed_at: datetime | None = None
    ends: tuple[datetime | None, ...] = ()
    """When each of the reasons ends. Empty if none does."""

    def at(self, now: datetime) -> "FleetPause":
        """Without the pauses that have ended."""
        if not self.ends:
            return self
        left = [pause for pause in map(Pause, self.reasons, self.ends) if pause.holds(now)]
        return _fleet_pause(left, self.resumed_at)

    @property
    def until(self) -> datetime | None:
        """When the last pause ends. None if one of them has no end."""
        return None if None in self.ends else max(filter(None, self.ends), default=None)


def _fleet_pause(pauses: list[Pause], resumed_at: datetime | None) -> FleetPause:
    ends = tuple(pause.until for pause in pauses)
    return FleetPause(tuple(pause.reason for pause in pauses), resumed_at, ends if any(ends) else ())


def _time(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _digest(reason: str) -> str:
    return hashlib.sha256(reason.encode(errors="replace")).hexdigest()[:16]


def stored_end(pause: Pause) -> str | None:
    """The value to store beside a pause's reason."""
    return f"{timestamp(pause.until)} {_digest(pause.reason)}" if pause.until else None


def _read_end(reason: str, stored: str | None) -> datetime | None:
    """An end that cannot be read, or that is another pause's, is no end."""
    time, _, digest = (stored or "").partition(" ")
    return _time(time) if digest and digest == _digest(reason) else None


def stored_pauses(data: Mapping[str, str]) -> dict[str, Pause]:
    """The pauses in the ConfigMap by their keys, also those that have ended."""
    return {
        key: Pause(reason or key, _read_end(reason, data.get(END_PREFIX + key)))
        for key, reason in sorted(data.items())
        if key.startswith(PREFIX)
    }


def read_pause(data: dict[str, str]) -> FleetPause:
    """Parses the data of the pause ConfigMap. `FleetPause.at` leaves out what has ended."""
    return _fleet_pause(list(stored_pauses(data).values()), _time(data.get(RESUMED_AT, "")))


def node_pause(annotations: Mapping[str, str], now: datetime) -> Pause | None:
    """A node's pause, unless it has ended."""
    reason = annotations.get(keys.PAUSED)
    pause = None if reason is None else Pause(reason, _read_end(reason, annotations.get(keys.PAUSED_UNTIL)))
    return pause if pause and pause.holds(now) else None
