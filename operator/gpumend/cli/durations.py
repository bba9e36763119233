"""Reads the value of a flag that is a duration or a date."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import typer

from gpumend.api.vocabulary import format_duration, parse_duration

_WEEKS = re.compile(r"^([0-9]{1,3}(?:\.[0-9]{1,3})?)w(?:([0-9]{1,4})d)?")


def _as_in_resources(text: str) -> str:
    """The text with the unit that a bare number lacks, and with days for weeks."""
    if text.replace(".", "", 1).isdigit():
        return f"{text}s"
    return _WEEKS.sub(lambda found: f"{Decimal(found[1]) * 7 + int(found[2] or 0)}d", text)


def seconds(text: str, option: str, *, positive: bool = False, at_least: float = 0) -> float:
    """Takes a spelling such as 1h30m or 2w, or a bare number of seconds. `option` is named in the error."""
    try:
        value = parse_duration(_as_in_resources(text))
    except ValueError:
        message = f"{text!r} is not a duration; write it like 90s, 1h30m, 7d or 2w, up to ten years"
        raise typer.BadParameter(message, param_hint=option) from None
    if positive and not value:
        raise typer.BadParameter("it must be longer than zero", param_hint=option)
    if value < at_least:
        raise typer.BadParameter(f"it must be at least {format_duration(at_least)}", param_hint=option)
    return value


def spelled(text: str, option: str) -> str:
    """The duration as a resource takes it."""
    seconds(text, option)
    return _as_in_resources(text)


def past_moment(text: str, option: str) -> datetime | timedelta:
    """Takes a date or a time, in UTC unless it names an offset; or a duration, which means that long ago."""
    try:
        return timedelta(seconds=seconds(text, option))
    except typer.BadParameter:
        pass
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        message = f"{text!r} is no duration and no date; write it like 7d, 2w, 2026-03-01 or 2026-03-01T08:00Z"
        raise typer.BadParameter(message, param_hint=option) from None
    if moment > datetime.now(UTC):
        raise typer.BadParameter(f"{moment:%Y-%m-%d %H:%M} UTC is in the future", param_hint=option)
    return moment
