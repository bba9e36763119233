"""Reads the value of a flag that is a duration."""

import typer

from gpumend.api.vocabulary import format_duration, parse_duration


def seconds(text: str, option: str, *, positive: bool = False, at_least: float = 0) -> float:
    """Takes Go's spelling, such as 1h30m, or a bare number of seconds. `option` is named in the error."""
    try:
        value = parse_duration(f"{text}s" if text.isdigit() else text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if positive and not value:
        raise typer.BadParameter("it must be longer than zero", param_hint=option)
    if value < at_least:
        raise typer.BadParameter(f"it must be at least {format_duration(at_least)}", param_hint=option)
    return value
