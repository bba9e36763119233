"""Reading and writing the times in a Lease.

`renewTime` is by the holder's clock, so it tells only that the Lease has changed. When it changed is known from having
seen that happen, and from the time that the API server stamps in `managedFields`.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from gpumend.api.base import Json
from gpumend.kube.versions import older

DEFAULT_SECONDS = 180
STAMP_PRECISION = timedelta(seconds=1)
SKEW_TOLERANCE = timedelta(seconds=2)
SLOW_REQUEST = timedelta(seconds=10)
"""A renewal that was long on its way looks like a clock that is behind."""


def micro_time(moment: datetime) -> str:
    """Formats a time for a Lease, which takes exactly six decimals."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _duration(lease: Json) -> timedelta:
    return timedelta(seconds=(lease.get("spec") or {}).get("leaseDurationSeconds") or DEFAULT_SECONDS)


def _renew_time(lease: Json) -> str:
    return (lease.get("spec") or {}).get("renewTime") or ""


def expiry(lease: Json) -> datetime:
    """When the Lease ends by its holder's clock. To compare with ours, use `held_until`."""
    return datetime.fromisoformat(_renew_time(lease) or lease["metadata"]["creationTimestamp"]) + _duration(lease)


def _stamp(lease: Json) -> datetime | None:
    """The API server's time of the last renewal, rounded down to a second."""
    times = [
        entry["time"]
        for entry in lease["metadata"].get("managedFields") or []
        if "time" in entry and "f:renewTime" in (entry.get("fieldsV1") or {}).get("f:spec", {})
    ]
    # A second manager that writes the same value shares the field, without having renewed anything.
    return datetime.fromisoformat(min(times)) if times else None


def held_until(lease: Json) -> datetime:
    """When a Lease that is read only once ends, by the API server's clock.

    If its managedFields were stripped, the holder's own word is all that there is.
    """
    stamp = _stamp(lease)
    return stamp + STAMP_PRECISION + _duration(lease) if stamp else expiry(lease)


def _steady_skew(measured: timedelta, current: timedelta) -> timedelta:
    """Rounds a measured skew: to zero unless the clock is clearly off, and to `current` while that explains it."""
    if abs(measured) <= SKEW_TOLERANCE:
        return timedelta(0)
    for candidate in (current, timedelta(0)):
        if -SLOW_REQUEST <= measured - candidate <= SKEW_TOLERANCE:
            return candidate
    return timedelta(seconds=round(measured.total_seconds()))


def clock_skew(lease: Json, current: timedelta = timedelta(0)) -> timedelta:
    """How far the holder's clock is ahead of the API server's. `current` is the last result for this Lease."""
    stamp, renewed = _stamp(lease), _renew_time(lease)
    if not (stamp and renewed):
        return current
    return _steady_skew(datetime.fromisoformat(renewed) - stamp - STAMP_PRECISION / 2, current)


@dataclass(frozen=True, slots=True)
class ObservedLease:
    renew_time: str
    version: str
    stamp: datetime | None
    read_at: datetime
    live_until: datetime
    clock_skew: timedelta


def observe(lease: Json, earlier: ObservedLease | None, now: datetime) -> ObservedLease:
    """What is known of a Lease after reading it at `now`. All times are on the reader's clock."""
    renew_time, version = _renew_time(lease), lease["metadata"].get("resourceVersion", "")
    if earlier and renew_time == earlier.renew_time:
        return replace(earlier, read_at=now)
    stamp = _stamp(lease)
    if earlier and stamp and earlier.stamp and stamp <= earlier.stamp and older(version, earlier.version):
        return earlier  # From a cache that is behind.
    # It changed between the last read and this one. The stamp only narrows that down.
    renewed = stamp + STAMP_PRECISION if stamp else now
    if earlier:
        renewed = max(renewed, earlier.read_at)
    skew = clock_skew(lease, earlier.clock_skew if earlier else timedelta(0))
    return ObservedLease(renew_time, version, stamp, now, min(renewed, now) + _duration(lease), skew)
