"""Maintenance windows."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from gpumend.api.base import span
from gpumend.api.policy import Window
from gpumend.api.vocabulary import StepKind


def _first_opening(window: Window, after: datetime) -> datetime:
    return next(CronSim(window.schedule, after.astimezone(ZoneInfo(window.time_zone)))).astimezone(UTC)


def problem(windows: Sequence[Window], now: datetime) -> str | None:
    for index, window in enumerate(windows):
        where = f"spec.maintenanceWindows[{index}]"
        try:
            _first_opening(window, now)
        except (CronSimError, StopIteration) as error:
            return f"{where}.schedule: {str(error) or 'it never opens'}"
        except (ZoneInfoNotFoundError, ValueError, OSError):
            return f"{where}.timeZone: {window.time_zone!r} is not an IANA time zone"
    return None


def closed_until(windows: Sequence[Window], step: StepKind, now: datetime) -> datetime | None:
    """When the next window for this step opens, or None if the step may begin now."""
    openings = [_first_opening(window, now - span(window.duration)) for window in windows if step in window.steps]
    return min(openings) if openings and min(openings) > now else None


def too_short(windows: Sequence[Window], step: StepKind) -> bool:
    """Whether every window for this step closes before a step could begin in it."""
    return all(span(window.duration) < timedelta(seconds=1) for window in windows if step in window.steps)
