"""`gpumend demo` and `gpumend sandbox`."""

import importlib.util
import shlex
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumend.api.vocabulary import Mode

if TYPE_CHECKING:
    from gpumend.sandbox.cluster import Sandbox

USUAL_NODES, USUAL_GPUS = 16, 8


def _run(main: Callable[[], Coroutine[Any, Any, bool]], *, interrupted: int) -> None:
    import asyncio
    import logging
    import signal

    if not all(map(importlib.util.find_spec, ("rattler", "cryptography"))):
        typer.echo("error: this needs the sandbox extra: install gpumend again as 'gpumend[sandbox]'", err=True)
        raise typer.Exit(2)
    from gpumend.kube.client import ApiError
    from gpumend.sandbox.tools import SandboxError

    async def until_signal() -> bool:
        task = asyncio.create_task(main())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        return await task

    logging.basicConfig(level=logging.ERROR)
    try:
        raise typer.Exit(0 if asyncio.run(until_signal()) else 1)
    except asyncio.CancelledError:
        raise typer.Exit(interrupted) from None
    except (SandboxError, ApiError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


def demo(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Incidents or groups of them. By default, all.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the names, and play nothing.")] = False,
) -> None:
    """Play faults, hung jobs and planned work on a throwaway cluster. Exits 1 if an outcome is wrong."""

    async def main() -> bool:
        from rich.console import Console

        from gpumend.sandbox import demo, narration

        groups, followed = demo.choose(names or [])
        if listing:
            narration.list_names(Console(), groups)
            return True
        return await demo.run_groups(Console(), groups, followed)

    _run(main, interrupted=130)


def _welcome(box: "Sandbox", fleet: Sequence[str]) -> str:
    return (
        "".join(f"\n  {line}" for line in fleet) + ("\n" if fleet else "") + "\nIn another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig))}\n"
        f"  export PATH={shlex.quote(box.search_path())}:$PATH\n"
        "  kubectl get gpumend\n"
        "  gpumend break gpu-1 xid 119      # or: kubectl gpumend drill gpu-1\n"
        "  kubectl gpumend status --watch\n\n"
        f"The operator logs to {box.plane.processes['operator'].log}\n"
        f"and serves http://127.0.0.1:{box.metrics_ports['operator']}/metrics. Ctrl-C removes everything."
    )


def sandbox(
    play: Annotated[bool, typer.Option(help="Also play the demo's incidents, to have something to look at.")] = False,
    nodes: Annotated[
        int | None,
        typer.Option(min=1, max=64, help=f"GPU nodes, in place of the demo's. With only --gpus, {USUAL_NODES}."),
    ] = None,
    gpus: Annotated[
        int | None,
        typer.Option(min=1, max=16, help=f"GPUs and InfiniBand ports in each. With only --nodes, {USUAL_GPUS}."),
    ] = None,
    mode: Annotated[Mode, typer.Option(case_sensitive=False, help="The policy's mode at the start.")] = Mode.ENFORCE,
    dra: Annotated[
        bool, typer.Option("--dra", help="Serve the GPUs through DRA, with `isolation: GPU`. Reboots renumber them.")
    ] = False,
) -> None:
    """Keep a throwaway cluster with simulated GPU nodes running, until Ctrl-C.

    With --nodes, --gpus or --dra, some nodes run a training Job, some an inference service, and a quarter are idle.
    `gpumend break` breaks them. `helm upgrade` and `helm uninstall` work on the release, and their hooks print here.
    """
    if play and (nodes or gpus or dra or mode is not Mode.ENFORCE):
        raise typer.BadParameter("the demo's incidents need the demo's own nodes, in Enforce", param_hint="--play")

    async def main() -> bool:
        import asyncio

        from gpumend.sandbox import demo, operator_deployment, rehearsal
        from gpumend.sandbox.breaks import listener, request
        from gpumend.sandbox.cluster import STEADY, Sandbox
        from gpumend.sandbox.groups.gpus import GpuFaults

        typer.echo(demo.STARTING)
        played = [group() for group in demo.GROUPS if play]
        layout = rehearsal.NodeLayout.of(nodes or USUAL_NODES) if nodes or gpus or dra else None
        values = rehearsal.values(mode, dra=dra) if layout else demo.values(mode)
        async with Sandbox(values, intervals=STEADY, dra=dra or play) as box:
            box.hooks.show = typer.echo
            if layout:
                await rehearsal.set_up(box, layout, gpus or USUAL_GPUS, dra=dra)
            else:
                await demo.set_up(box, played or [GpuFaults()])
            await box.add_namespace(request.NAMESPACE)
            typer.echo(_welcome(box, layout.describe() if layout else []))
            await asyncio.gather(
                listener.listen(box), operator_deployment.follow(box), *(group.play(box) for group in played)
            )
        return True

    _run(main, interrupted=0)
