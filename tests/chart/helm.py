"""Renders the chart, and speaks to a control plane as one user or another."""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import yaml

from gpumend.api.base import Json
from gpumend.kube.client import Api
from gpumend.sandbox.control_plane import ControlPlane
from gpumend.sandbox.tools import fetch_tools

REPOSITORY = Path(__file__).parents[2]
CHART = REPOSITORY / "charts" / "gpumend"
OPERATOR = "system:serviceaccount:gpumend:gpumend-operator"
AGENT = "system:serviceaccount:gpumend:gpumend-agent"
WITH_HOOKS = "--api-versions=batch/v1/Job"

T = TypeVar("T")


def succeed(done: subprocess.CompletedProcess[str]) -> str:
    assert done.returncode == 0, done.stderr
    return done.stdout


def template(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [fetch_tools()["helm"], "template", "gpumend", CHART, "-n", "gpumend", "--kube-version=1.34.0"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=60)


def render(*arguments: str) -> dict[str, Json]:
    """Objects by Kind/name."""
    documents = yaml.load_all(succeed(template(*arguments)), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in documents if each}


def call(plane: ControlPlane, request: Callable[[Api], Awaitable[T]], *, user: str = "", token: str = "") -> T:
    """One request: as the administrator, as a user whom the administrator impersonates, or with a token."""

    async def send() -> T:
        async with Api(lambda: plane.credentials(token)) as api:
            api.extra_headers = [("Impersonate-User", user)] if user else []
            return await request(api)

    return asyncio.run(send())


def eventually(holds: Callable[[], object], what: str) -> None:
    """Roles, CRDs and admission policies each take a moment to come into force."""
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.1)
