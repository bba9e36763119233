"""Completion. Typer does it for `gpumend`; for `kubectl gpumend`, kubectl has a protocol of its own."""

import inspect
from enum import EnumType
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import typer

from gpumend.cli.options import Flags, command_first

NO_FILES = ":4"
"""The last line of an answer to kubectl: do not fall back on file names."""


def _nodes(given: dict[str, Any], begun: str) -> list[str]:
    import asyncio

    from gpumend.cli.session import connect
    from gpumend.kube.client import ApiError
    from gpumend.kube.login import LoginError
    from gpumend.kube.resources import HEALTHS

    async def names() -> set[str]:
        kubeconfig = Path(given["kubeconfig"]) if given.get("kubeconfig") else None
        async with connect(Flags(kubeconfig=kubeconfig, context=given.get("context"), request_timeout="3s")) as api:
            return await api.names(HEALTHS)

    try:
        return sorted(name for name in asyncio.run(names()) if name.startswith(begun))
    except (ApiError, LoginError, OSError):
        return []


def complete_node(context: typer.Context, incomplete: str) -> list[str]:
    return _nodes(context.params, incomplete)


def choices(command: Any, parameter: str) -> list[str]:
    """From the annotation, because Typer's own objects differ between its releases."""
    kinds = [inspect.signature(command.callback).parameters[parameter].annotation]
    for kind in kinds:
        if isinstance(kind, EnumType):
            return [member.value for member in kind.__members__.values()]  # type: ignore[var-annotated]
        kinds += get_args(kind)
    return []


def candidates(app: typer.Typer, words: list[str]) -> list[str]:
    """For the last word, which may be empty."""
    done, begun = command_first(words[:-1]), words[-1]
    commands: dict[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    if not done or done[0] not in commands:
        return [name for name in commands if name.startswith(begun)]
    parameters = commands[done[0]].params
    options = {flag: each for each in parameters for flag in each.opts if flag.startswith("-")}
    if (option := options.get(done[-1])) and not option.is_flag:
        return [choice for choice in choices(commands[done[0]], option.name) if choice.startswith(begun)]
    if begun.startswith("-"):
        return [flag for flag in options if flag.startswith(begun)]
    split = [part for word in done for part in word.split("=", 1)]
    given = {flag.lstrip("-"): value for flag, value in pairwise(split)}
    return _nodes(given, begun) if any(each.name == "node" and each.opts == ["node"] for each in parameters) else []
