"""The command tree. It is installed twice: as gpumend, and as the kubectl plugin."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import gpumend
from gpumend.cli import analyze, break_node, check, completion, inspect, install, options, record, sandbox, serve
from gpumend.cli.arguments import maintain, on_call

app = typer.Typer(
    help="Finds GPUs that hang, repairs their node, and gives it back.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gpumend {gpumend.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def _reflowed(command: Callable[..., None]) -> str:
    """The docstring with a line for each paragraph, since typer keeps the line breaks of all but the first."""
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in (command.__doc__ or "").split("\n\n"))


_PANELS: dict[str, list[Callable[..., None]]] = {
    "On call": on_call.ALL,
    "Planned work": [maintain.maintain],
    "Without a cluster": [analyze.analyze, check.check, inspect.inspect, record.record, sandbox.demo, sandbox.sandbox],
    "Run by the chart": [serve.operator, serve.agent, install.install_crds],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel, help=_reflowed(_command))(_command)
app.command("break", help=break_node.HELP, rich_help_panel="Without a cluster")(break_node.break_node)


def main() -> None:
    gc.freeze()  # What the imports made lives to the end; collecting it is a tenth of a short command's time.
    atexit.register(gc.freeze)  # Nor is it worth collecting anything on the way out.
    words = options.command_first(sys.argv[1:])
    # typer prepares every command that it knows, before it runs one.
    asked = [each for each in app.registered_commands if each.callback and [each.callback.__name__] == words[:1]]
    app.registered_commands = [each for each in asked if each.name is None] or app.registered_commands
    app(words)


def complete() -> None:
    """kubectl runs `kubectl_complete-gpumend` with the words so far, to complete `kubectl gpumend`."""
    typer.echo("\n".join([*completion.candidates(app, sys.argv[1:] or [""]), completion.NO_FILES]))
