"""Stands in for the program of a network test: two pods meet, and report the speed of the slower machine's link."""

import asyncio
from collections.abc import Mapping

from gpumend.api.base import Json
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Machine

JOB: Json = {"template": {"spec": manifests.pod_spec()}}
"""A `networkTest.job` for simulated nodes."""
RUN_SECONDS = 0.5


def environment(pod: Json, address: str) -> Mapping[str, str]:
    """The variables of the pod's first container, as its kubelet would set them."""
    return {each["name"]: each.get("value", address) for each in pod["spec"]["containers"][0].get("env", [])}


class SimulatedProgram:
    def __init__(self) -> None:
        self._meetings: dict[str, tuple[Machine, asyncio.Future[Machine]]] = {}
        """By the address of rank 0: its machine, and that of rank 1 once it has come."""

    async def __call__(self, machine: Machine, pod: Json) -> tuple[int, str]:
        """Runs one rank to its exit code and its termination message."""
        variables = environment(pod, machine.address)
        master = variables["MASTER_ADDR"]
        if variables["RANK"] == "0":
            self._meetings[master] = machine, asyncio.get_running_loop().create_future()
            try:
                other = await self._meetings[master][1]
            finally:
                del self._meetings[master]
        elif master in self._meetings:
            other, joined = self._meetings[master]
            joined.set_result(machine)
        else:
            return 1, f"nothing listens at {master}"
        await asyncio.sleep(RUN_SECONDS)
        speed = min(machine.network_speed, other.network_speed)
        return (0, f"{speed:g} GB/s") if speed else (1, "the all-reduce timed out")
