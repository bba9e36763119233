"""Reads and writes a label selector as kubectl's `--selector` takes it."""

import re

import typer
from pydantic import ValidationError

from gpumend.api.policy import Requirement, Selector

_KEY = r"(?:[a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9][A-Za-z0-9._-]*"
_VALUE = r"[A-Za-z0-9._-]*"
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


def _requirement(term: str) -> Requirement:
    if found := re.fullmatch(rf"(!?)\s*({_KEY})", term):
        return Requirement(key=found[2], operator="DoesNotExist" if found[1] else "Exists")
    if found := re.fullmatch(rf"({_KEY})\s*(==?|!=)\s*({_VALUE})", term):
        return Requirement(key=found[1], operator="NotIn" if found[2] == "!=" else "In", values=[found[3]])
    if found := re.fullmatch(rf"({_KEY})\s+(in|notin)\s*\(((?:\s*{_VALUE}\s*,)*\s*{_VALUE}\s*)\)", term):
        values = [value.strip() for value in found[3].split(",")]
        return Requirement(key=found[1], operator="In" if found[2] == "in" else "NotIn", values=values)
    raise ValueError(term)


def parse_selector(text: str) -> Selector:
    """An empty selector is refused: it would select every node, and is most often a shell variable that is unset."""
    try:
        return Selector(match_expressions=[_requirement(term.strip()) for term in _COMMA_OUTSIDE_BRACKETS.split(text)])
    except ValidationError:
        raise typer.BadParameter("it is too long for a label selector", param_hint="--selector") from None
    except ValueError as error:
        message = f"cannot read {str(error)!r}; write it like pool=a,zone!=b or 'rack in (r1,r2)'"
        raise typer.BadParameter(message, param_hint="--selector") from None


def _term(requirement: Requirement) -> str:
    if requirement.values:
        return f"{requirement.key} {requirement.operator.lower()} ({','.join(requirement.values)})"
    return requirement.key if requirement.operator == "Exists" else f"!{requirement.key}"


def selector_text(selector: Selector) -> str:
    equal = (f"{key}={value}" for key, value in selector.match_labels.items())
    return ",".join((*equal, *map(_term, selector.match_expressions)))
