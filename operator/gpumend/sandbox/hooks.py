"""Runs the chart's hooks, whose pods would otherwise never end."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.sandbox.control_plane import ControlPlane
from gpumend.sandbox.hardware import Machine

COMMANDS = {
    "upgrade-crds": ("install-crds",),
    "cleanup": ("cleanup", f"--namespace={keys.DEFAULT_NAMESPACE}", "--yes", "--uninstall"),
}
"""By the pod's component. They run on this machine, so no word of them comes from the pod."""
MESSAGE_BYTES = 2048


class Hooks:
    def __init__(self, plane: ControlPlane, token: Callable[[str, Json], Awaitable[str]]) -> None:
        self._plane, self._token = plane, token
        self.show: Callable[[str], None] = lambda _: None
        """Gets each hook's output, since a simulated kubelet serves no logs."""

    async def __call__(self, machine: Machine, pod: Json) -> tuple[int, str]:
        """Runs a hook's command with its pod's rights, to its exit code and its termination message."""
        name, plane = pod["metadata"]["name"], self._plane
        token = await self._token(pod["spec"]["serviceAccountName"], pod)
        kubeconfig = plane.write_kubeconfig(plane.directory / f"{name}.kubeconfig", token)
        command = [sys.executable, "-m", "gpumend", *COMMANDS[pod["metadata"]["labels"][keys.COMPONENT_LABEL]]]
        process = plane.spawn(name, command, KUBECONFIG=str(kubeconfig))
        try:
            while (exit_code := process.exit_code) is None:
                await asyncio.sleep(0.1)
        finally:
            plane.processes.pop(name).kill()
        output = process.log.read_text(errors="replace")
        self.show(f"\nPod {name} exited with {exit_code}:\n{output}")
        return exit_code, output[-MESSAGE_BYTES:]
