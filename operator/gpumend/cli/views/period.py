"""The stretch of time that a report is about, and how much of it the records still cover."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.policy import Timers
from gpumend.api.remediation import RemediationStatus
from gpumend.api.vocabulary import format_duration
from gpumend.cli.problems import Problem
from gpumend.cli.views.screen import clock
from gpumend.plan.snapshot import Policy

USUAL_LENGTH = timedelta(days=30)
Moment = datetime | timedelta | None
"""A time, or how long ago that is."""


@dataclass(frozen=True)
class Period:
    since: datetime
    until: datetime

    @classmethod
    def of(cls, since: Moment, until: Moment, now: datetime) -> "Period":
        """By default it ends now, and is 30 days long."""
        end = min(now, now - until if isinstance(until, timedelta) else until or now)
        start = now - since if isinstance(since, timedelta) else since or end - USUAL_LENGTH
        if start >= end:
            raise Problem(f"the period would begin at {clock(start)} UTC, which is not before its end at {clock(end)}.")
        return cls(start, end)

    def touches(self, start: datetime | None, end: datetime | None) -> bool:
        """Whether something lies in the period, at least in part. None is an open end."""
        return not ((start and start > self.until) or (end and end < self.since))

    def has(self, status: RemediationStatus) -> bool:
        return self.touches(status.started_at, status.finished_at if status.phase.closed else None)

    def hours_of(self, start: datetime, end: datetime) -> float:
        """How much of this stretch lies in the period."""
        return max(0, (min(end, self.until) - max(start, self.since)).total_seconds()) / 3600


def retention(policies: Iterable[Policy | None]) -> timedelta:
    """How long all of these policies keep their finished records."""
    kept = (span(policy.spec.timers.retention) for policy in policies if policy)
    return min(kept, default=span(Timers().retention))


def past_the_records(kept: timedelta, period: Period, now: datetime) -> list[str]:
    """A warning if the period begins before the time for which records are kept."""
    if period.since >= now - kept:
        return []
    lost = f"what ended before {clock(now - kept)} UTC may be missing"
    return [
        f"The period reaches past the records: they are kept for {format_duration(kept.total_seconds())}, so {lost}."
    ]
