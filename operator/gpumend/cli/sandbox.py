"""`gpumend demo` and `gpumend sandbox`."""

import importlib.util
import shlex
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer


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


def demo() -> None:
    """Play GPU, network and node incidents on a throwaway cluster. Exits 1 if an outcome is wrong."""

    async def main() -> bool:
        from rich.console import Console

        from gpumend.sandbox.demo import run

        return await run(Console())

    _run(main, interrupted=130)


def sandbox(
    play: Annotated[bool, typer.Option(help="Also play the demo's incidents, to have something to look at.")] = False,
) -> None:
    """Keep a throwaway cluster with simulated GPU nodes running, until Ctrl-C."""

    async def main() -> bool:
        import asyncio

        from gpumend.sandbox import demo
        from gpumend.sandbox.cluster import Sandbox
        from gpumend.sandbox.groups.gpus import GpuFaults

        typer.echo("Starting a Kubernetes control plane on loopback. GPUs and kubelets are simulated.")
        async with Sandbox() as box:
            groups = [group() for group in demo.GROUPS] if play else [GpuFaults()]
            await demo.set_up(box, groups)
            typer.echo(
                "\nIn another terminal:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig))}\n"
                f"  export PATH={shlex.quote(box.search_path())}:$PATH\n"
                "  kubectl get gpumend\n"
                "  kubectl gpumend drill gpu-1\n"
                "  kubectl gpumend status --watch\n\n"
                f"The operator logs to {box.plane.processes['operator'].log}\n"
                f"and serves http://127.0.0.1:{box.metrics_ports['operator']}/metrics. Ctrl-C removes everything."
            )
            await asyncio.gather(asyncio.Event().wait(), *(group.play(box) for group in groups if play))
        return True

    _run(main, interrupted=0)
