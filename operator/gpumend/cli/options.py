"""kubectl's usual flags, declared once for every command that talks to a cluster."""

import functools
import gc
import importlib
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

_PANEL = "Like kubectl"


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


class ReportOutput(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"
    HTML = "html"


def _flag(*names: str, text: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=_PANEL, **more)


@dataclass(frozen=True)
class Flags:
    output: Annotated[Output, _flag("--output", "-o", text="json and yaml hold everything, and are stable.")] = (
        Output.TEXT
    )
    namespace: Annotated[
        str | None, _flag("--namespace", "-n", text="A job's namespace. Otherwise gpumend's, if no policy says so.")
    ] = None
    kubeconfig: Annotated[Path | None, _flag(text="Instead of $KUBECONFIG.")] = None
    context: Annotated[str | None, _flag(text="A context of the kubeconfig.")] = None
    server: Annotated[str | None, _flag("--server", "-s", text="Instead of the context's server.")] = None
    token: Annotated[str | None, _flag(text="A bearer token, instead of the context's user.")] = None
    as_user: Annotated[str | None, _flag("--as", text="A user to impersonate.")] = None
    as_group: Annotated[list[str] | None, _flag(text="A group to impersonate; repeat it.")] = None
    request_timeout: Annotated[str, _flag(text="How long to wait for each answer.")] = "20s"


NAMES = [field.name for field in fields(Flags)]
SPELLINGS = {"-o", "-n", "-s", "--as", *("--" + name.replace("_", "-") for name in NAMES)}


def _import_aiohttp() -> None:
    """Keeps aiohttp from reading the system's certificates, twice, for TLS contexts that no command uses."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ |= {} if given is None else {"SSL_CERT_FILE": given}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Offers each field of Flags as an option, and passes them to the command as its first argument.

    An option that the command declares under the same name takes the place of the usual one.
    """
    own = list(inspect.signature(command).parameters.values())[1:]
    usual = [each for each in inspect.signature(Flags).parameters.values() if all(each.name != p.name for p in own)]

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        # Listing a large fleet makes millions of objects and no garbage. Looking for some took a third of the time.
        gc.set_threshold(200_000)
        _import_aiohttp()
        command(Flags(**{each.name: given.pop(each.name) for each in usual}), **given)

    # Keyword-only options go last, so that a new one moves no other.
    parameters = sorted([*own, *usual], key=lambda parameter: parameter.kind)
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


def command_first(words: list[str]) -> list[str]:
    """kubectl takes `--context prod status` as well as `status --context prod`."""
    index = 0
    while index < len(words) and words[index].partition("=")[0] in SPELLINGS:
        index += 1 if "=" in words[index] else 2
    return [*words[index : index + 1], *words[:index], *words[index + 1 :]]
