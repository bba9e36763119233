"""The arguments that several commands have."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from gpumend.api.policy import Selector

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
All = Annotated[bool, typer.Option("--all", "-A", help="Shorten no list.")]


def gpu_option(more: str) -> Any:
    return typer.Option(metavar="GPU", help=f"A GPU's index, PCI address, UUID or serial. {more}")


def selector_option(text: str) -> Any:
    return typer.Option("--selector", "-l", help=text, show_default=False)


def chosen_nodes(names: list[str] | str | None, selector: str | None) -> "list[str] | Selector":
    """The nodes' names, each once, or the selector."""
    from gpumend.cli.arguments.selectors import parse_selector

    if bool(names) == (selector is not None):
        raise typer.BadParameter("give either nodes or --selector", param_hint="NODE")
    if selector is not None:
        return parse_selector(selector)
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
