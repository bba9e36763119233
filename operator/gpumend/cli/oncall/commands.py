"""Arguments and help. Each command imports its work only when it runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpumend.cli.oncall.options import Flags, with_flags

if TYPE_CHECKING:
    from gpumend.cli.oncall.session import Session

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


@with_flags
def cleanup(
    flags: Flags,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Stop the running operator first.")] = False,
    release: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Only return this node to service, unchecked; repeat it.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Undo what gpumend changed, except its cordons. `helm uninstall` runs this."""
    from gpumend.cli.oncall import cleanup, session

    if uninstall and release:
        raise typer.BadParameter("it cannot be combined with --uninstall", param_hint="--release")

    async def main(at: "Session") -> bool:
        work = cleanup.release(at, release, yes=yes) if release else cleanup.cleanup(at, uninstall=uninstall, yes=yes)
        at.show(done := await work, cleanup.render)
        return not done.errors

    session.run(flags, main)
