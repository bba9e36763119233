"""`gpumend break`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpumend.cli.completion import complete_node
from gpumend.cli.durations import seconds
from gpumend.cli.options import Flags, with_flags
from gpumend.sandbox.breaks.choices import MEANINGS, CuredBy, What

if TYPE_CHECKING:
    from gpumend.cli.views.screen import Screen
    from gpumend.sandbox.breaks.request import Answer

HELP = "\n".join(
    [
        "Break a simulated node of `gpumend sandbox`, or mend it. It does nothing to any other node.",
        "",
        "WHAT is one of:",
        "",
        *(f"- `{what}`: {meaning}" for what, meaning in MEANINGS.items()),
    ]
)
_NO_SANDBOX = "no sandbox answers. Start one with `gpumend sandbox`, and export the KUBECONFIG that it prints."


def _render(answer: "Answer", screen: "Screen") -> None:
    from gpumend.cli.views.screen import BAD

    for each in answer.nodes:
        if each.done:
            screen.say(f"{each.node}: {each.message}")
        else:
            screen.say((f"{each.node} is unchanged: {each.message}", BAD))


@with_flags
def break_node(
    flags: Flags,
    node: Annotated[
        str, typer.Argument(metavar="NODE", help="A node, or several with commas.", autocompletion=complete_node)
    ],
    what: Annotated[What | None, typer.Argument(metavar="WHAT", help="See above.", show_choices=False)] = None,
    detail: Annotated[str | None, typer.Argument(metavar="DETAIL", help="An Xid's code, or a kernel line.")] = None,
    gpu: Annotated[
        str | None, typer.Option(help="An index, an address or a UUID. By default, the first with a pod.")
    ] = None,
    port: Annotated[str | None, typer.Option(help="An index, or a name such as mlx5_0. By default, the first.")] = None,
    cured_by: Annotated[
        CuredBy | None, typer.Option(help="The least that cures the GPU. By default, its fault's usual remedy.")
    ] = None,
    mend: Annotated[
        bool, typer.Option("--mend", help="Mend WHAT as a person would, or without WHAT, everything.")
    ] = False,
) -> None:
    from pydantic import ValidationError

    from gpumend.cli.problems import Problem
    from gpumend.cli.session import Session, run
    from gpumend.sandbox.breaks.request import BreakRequest
    from gpumend.sandbox.breaks.sender import NotDelivered, send

    nodes = list(dict.fromkeys(name.strip() for name in node.split(",")))
    try:
        request = BreakRequest(nodes=nodes, what=what, detail=detail, gpu=gpu, port=port, cured_by=cured_by, mend=mend)
    except ValidationError as error:
        first = error.errors()[0]
        raise typer.BadParameter(str(first.get("ctx", {}).get("error", first["msg"]))) from None

    async def main(session: Session) -> bool:
        try:
            answer = await send(session.api, request, seconds(flags.request_timeout, "--request-timeout"))
        except NotDelivered as error:
            raise Problem(str(error)) from None
        session.show(answer, _render)
        return all(each.done for each in answer.nodes)

    run(flags, main, no_cluster=_NO_SANDBOX)
