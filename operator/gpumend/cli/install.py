"""`gpumend install-crds`, which the chart runs before an upgrade because Helm never upgrades a CRD."""

from pathlib import Path
from typing import Annotated

import typer

ESTABLISHED_WITHIN = 30.0


async def _apply(kubeconfig: Path | None, context: str | None) -> None:
    import asyncio

    from gpumend.api.crds import ALL_DEFINITIONS, manifest
    from gpumend.kube.client import Api
    from gpumend.kube.login import login
    from gpumend.kube.resources import CRDS

    # Helm's own name: Helm 4 applies crds/ at every install, and would stop at fields that another manager changed.
    async with Api(lambda: login(kubeconfig, context), manager="helm") as api:
        for wanted in map(manifest, ALL_DEFINITIONS):
            name = wanted["metadata"]["name"]
            crd = await api.patch(CRDS, name, wanted, kind="apply")
            async with asyncio.timeout(ESTABLISHED_WITHIN):
                while not any(
                    (condition["type"], condition["status"]) == ("Established", "True")
                    for condition in crd.get("status", {}).get("conditions") or []
                ):
                    await asyncio.sleep(0.1)
                    crd = await api.get(CRDS, name) or {}
            typer.echo(f"{name} is up to date")


def install_crds(
    kubeconfig: Annotated[Path | None, typer.Option(help="Instead of $KUBECONFIG.")] = None,
    context: Annotated[str | None, typer.Option(help="A context of the kubeconfig.")] = None,
) -> None:
    """Create or upgrade the CRDs. Stored objects are kept."""
    import asyncio

    from gpumend.kube.client import ApiError
    from gpumend.kube.login import LoginError

    try:
        asyncio.run(_apply(kubeconfig, context))
    except (ApiError, LoginError, TimeoutError) as error:
        typer.echo(f"error: {str(error) or 'the API server did not begin to serve the CRD'}", err=True)
        raise typer.Exit(1) from error
