"""The arguments and the help of `maintain`."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpumend.api.vocabulary import PlannedStep
from gpumend.cli.arguments.common import All, Yes, chosen_nodes, gpu_option, selector_option
from gpumend.cli.completion import complete_node
from gpumend.cli.durations import seconds, spelled
from gpumend.cli.options import Flags, with_flags

if TYPE_CHECKING:
    from gpumend.api.maintenance import MaintenanceSpec
    from gpumend.api.policy import Selector
    from gpumend.cli.commands.maintain import MaintenanceResult
    from gpumend.cli.session import Session

_LONGEST_REASON = 500
_MOST_NAMES = 5000
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def _share(text: str) -> int | str:
    if found := re.fullmatch(r"([1-9][0-9]{0,5})|(100|[1-9][0-9]?)%", text):
        return int(text) if found[1] else text
    raise typer.BadParameter("give a count from 1, or a share from 1% to 100%", param_hint="--max-unavailable")


def _test_length(text: str, step: PlannedStep) -> str:
    from gpumend.api.load import LONGEST_SECONDS, SHORTEST_SECONDS

    if step is not PlannedStep.TEST:
        raise typer.BadParameter("it is only for --step Test", param_hint="--test-for")
    if seconds(text, "--test-for", at_least=SHORTEST_SECONDS) > LONGEST_SECONDS:
        raise typer.BadParameter("it must be at most 1h", param_hint="--test-for")
    return spelled(text, "--test-for")


def _deadline(text: str | None) -> str | None:
    return None if text is None or text == "never" else spelled(text, "--deadline")


def _spec(
    chosen: "list[str] | Selector",
    step: PlannedStep,
    reason: str,
    deadline: str | None,
    max_unavailable: str | None,
    test_for: str | None,
) -> "MaintenanceSpec":
    from gpumend.api.maintenance import DEFAULT_UNAVAILABLE, MaintenanceSpec

    if len(reason) > _LONGEST_REASON:
        raise typer.BadParameter(f"it must be at most {_LONGEST_REASON} characters long", param_hint="--reason")
    names, selector = (chosen, None) if isinstance(chosen, list) else (None, chosen)
    if names and not all(0 < len(name) <= 253 for name in names):
        raise typer.BadParameter("a node's name is empty or too long", param_hint="NODE")
    if names and len(names) > _MOST_NAMES:
        raise typer.BadParameter(f"for more than {_MOST_NAMES:,} nodes, use --selector", param_hint="NODE")
    if step is PlannedStep.NETWORK_TEST and max_unavailable == "1":
        raise typer.BadParameter("a network test needs room for a pair of nodes", param_hint="--max-unavailable")
    usual = len(names) if names and step is PlannedStep.HOLD else DEFAULT_UNAVAILABLE
    return MaintenanceSpec(
        step=step,
        nodes=names,
        node_selector=selector,
        reason=reason,
        deadline=_deadline(deadline),
        max_unavailable=usual if max_unavailable is None else _share(max_unavailable),
        test_for=None if test_for is None else _test_length(test_for, step),
    )


def _run(flags: Flags, work: Callable[["Session"], Awaitable["MaintenanceResult"]], *, everything: bool) -> None:
    from gpumend.cli.commands.maintain import render
    from gpumend.cli.session import run_and_show

    run_and_show(flags, work, partial(render, everything=everything), lambda result: result.ok)


@with_flags
def maintain(
    flags: Flags,
    node: Annotated[
        list[str] | None, typer.Argument(metavar="NODE...", help="The nodes.", autocompletion=complete_node)
    ] = None,
    selector: Annotated[str | None, selector_option("The GPU nodes that have these labels now.")] = None,
    step: Annotated[
        PlannedStep | None,
        typer.Option(
            help="What to do. Test is the load test, NetworkTest runs on pairs, and Hold keeps the node for a person."
        ),
    ] = None,
    gpu: Annotated[str | None, gpu_option("A Hold then takes out only this one.")] = None,
    deadline: Annotated[
        str | None, typer.Option(help="Evict jobs this long after their node's cordon. By default, none is evicted.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why. It is shown on each node.", show_default=False)] = "",
    max_unavailable: Annotated[
        str | None,
        typer.Option(
            help="Nodes out at once: a count, or a share of the pool. By default 5%, or all that a Hold names."
        ),
    ] = None,
    test_for: Annotated[str | None, typer.Option(help="The length of the load test. By default, the policy's.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the GpuMaintenance. By default, one is made up.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")] = False,
    progress: Annotated[str | None, typer.Option(metavar="NAME", help="Show how far this work has come.")] = None,
    change: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give this work another --deadline, or with `never` none.")
    ] = None,
    cancel: Annotated[str | None, typer.Option(metavar="NAME", help="Call this work off; its nodes return.")] = None,
    wait: Annotated[
        bool, typer.Option(help="Follow it, and exit 1 unless every node is done, or held for a Hold.")
    ] = False,
    timeout: Annotated[str, typer.Option(help="How long to follow it.")] = "24h",
    everything: All = False,
    yes: Yes = False,
) -> None:
    """Reboot, reset, test or hold nodes, a few at a time and idle ones first. Running jobs may finish."""
    from gpumend.cli.commands import maintain as actions

    limit = seconds(timeout, "--timeout") if wait else None
    for_new_work = (node, selector, step, gpu, deadline, reason, max_unavailable, test_for, name, dry_run, change)
    if (progress is not None or cancel is not None) and any(for_new_work):
        raise typer.BadParameter("it takes only the name of existing work", param_hint="--progress or --cancel")
    if change is not None:
        if deadline is None or wait or any((node, selector, step, gpu, reason, max_unavailable, test_for, name)):
            raise typer.BadParameter("it takes the name of existing work, and --deadline", param_hint="--change")
        _run(
            flags,
            partial(actions.change, name=change, deadline=_deadline(deadline), dry_run=dry_run, yes=yes),
            everything=everything,
        )
    elif cancel is not None:
        if progress is not None or wait:
            raise typer.BadParameter("it cannot be combined with --progress or --wait", param_hint="--cancel")
        _run(flags, partial(actions.cancel, name=cancel, yes=yes), everything=everything)
    elif progress is not None:
        _run(flags, partial(actions.progress, name=progress, wait=limit), everything=everything)
    else:
        chosen = chosen_nodes(node, selector)
        if step is None:
            raise typer.BadParameter(f"say what to do: {', '.join(PlannedStep)}", param_hint="--step")
        if name is not None and not _NAME.fullmatch(name):
            raise typer.BadParameter("use lower-case letters, digits, - and .", param_hint="--name")
        if gpu is not None and not (step is PlannedStep.HOLD and isinstance(chosen, list) and len(chosen) == 1):
            raise typer.BadParameter("it is only for --step Hold, on one node", param_hint="--gpu")
        spec = _spec(chosen, step, reason, deadline, max_unavailable, test_for)
        start = partial(actions.start, spec=spec, name=name, gpu=gpu, dry_run=dry_run, everything=everything)
        _run(flags, partial(start, yes=yes, wait=limit), everything=everything)
