"""The command tree. It is installed twice: as gpumend, and as the kubectl plugin."""

from typing import Annotated

import typer

import gpumend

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


def main() -> None:
    app()
