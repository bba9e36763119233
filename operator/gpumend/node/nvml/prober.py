"""Asks NVML through a child process, so that a driver that hangs cannot take the agent with it."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpumend.api.vocabulary import format_duration
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample
from gpumend.node.children.process import Child, ChildEnded

DEADLINE = 30.0
"""For one GPU's answers, which take milliseconds. A driver that is freeing a large job can hold its lock for seconds;
one call to a dead GSP waits 45, or each of our calls waits 6."""
START_DEADLINE = 120.0
"""For each step of starting up. Without persistence mode, the first handle boots the GPUs."""
_TIME_TO_DIE = 2.0


@dataclass(frozen=True)
class DriverLibraries:
    directory: Path | None = None
    """Holds libnvidia-ml.so.1 and libcuda.so.1. None leaves it to the default loader."""
    root: str = "/"
    identity: str = ""
    """Changes when the driver is replaced."""

    @property
    def arguments(self) -> list[str]:
        return [f"--libraries={self.directory}"] if self.directory else []


class Prober:
    def __init__(
        self,
        locate: Callable[[], DriverLibraries | None],
        *,
        gpm: bool = True,
        deadline: float = DEADLINE,
        start_deadline: float | None = None,
        recording: bool = False,
        command: Sequence[str] = (sys.executable, "-m", "gpumend.node.nvml.child"),
    ) -> None:
        """Prepares to ask the driver that `locate` finds.

        With `recording`, every field of a sample is read every time, including those that no rule needs.
        """
        self._locate = locate
        self._command = [*command, *(["--gpm"] if gpm else []), *(["--recording"] if recording else [])]
        self._deadline = deadline
        self._start_deadline = start_deadline or deadline * START_DEADLINE / DEADLINE
        self._turn = asyncio.Lock()
        self._child: Child | None = None
        self._libraries: DriverLibraries | None = None
        self._answered: Child | None = None
        self._abandoned: Child | None = None
        self._abandoned_at = 0.0
        self._closing = 0
        self._asking: str | None = None
        self.last: Probe | None = None

    @property
    def pid(self) -> int | None:
        """The child's pid, also of one that would not die."""
        child = self._child or self._abandoned
        return child.pid if child else None

    async def probe(self) -> Probe:
        async with self._turn:
            self.last = await self._probe()
            return self.last

    async def close(self) -> None:
        """Ends the child, and with it every handle on the driver. The next probe starts another."""
        self._closing += 1
        try:
            if self._child:
                self._child.kill()  # so that a probe under way ends now
            async with self._turn:
                await self._drop_child()
        finally:
            self._closing -= 1

    async def _probe(self) -> Probe:
        if self._abandoned and not await self._abandoned_child_is_gone():
            message = "the process that asks it was killed, and cannot exit"
            return Probe(time.monotonic(), ProbeState.HUNG, message=message, hung_on=self._asking)
        try:
            libraries = self._locate()
            if libraries != self._libraries:
                await self._drop_child()
                self._libraries = libraries
            if libraries is None:
                return _unavailable("no NVIDIA driver was found on the host")
            if self._abandoned or self._closing:
                return _unavailable("the driver's handles are being closed")
            self._child = self._child or Child([*self._command, *libraries.arguments])
        except OSError as error:
            return _unavailable(f"the driver cannot be queried: {error}")
        try:
            return await self._converse(self._child, libraries)
        except asyncio.CancelledError:
            # Its answer would be taken for the next question's.
            self._abandon_child()
            raise

    async def _converse(self, child: Child, libraries: DriverLibraries) -> Probe:
        deadline = self._deadline if child is self._answered else self._start_deadline
        self._asking = None
        child.ask()
        try:
            while "asking" in (message := await child.receive(deadline)):
                self._asking = message["asking"]
                deadline = self._start_deadline if message.get("starting") else self._deadline
        except TimeoutError:
            state, reason = ProbeState.HUNG, f"NVML did not return within {format_duration(deadline)}"
        except ChildEnded as ending:
            state, reason = ProbeState.CRASHED, f"the process that asks NVML {ending}"
        else:
            if "unavailable" in message:
                return _unavailable(message["unavailable"])
            self._answered, self._asking = child, None
            return Probe(
                time.monotonic(),
                ProbeState.ANSWERED,
                tuple(map(_reading, message["gpus"])),
                message["message"],
                driver_version=message["driver_version"],
                driver_root=libraries.root,
            )
        await self._drop_child()
        if self._closing and state is ProbeState.CRASHED:
            return _unavailable("the driver's handles are being closed")
        return Probe(time.monotonic(), state, message=reason, hung_on=self._asking)

    def _abandon_child(self) -> None:
        if self._child:
            self._child.discard()
            self._abandoned, self._abandoned_at, self._child = self._child, time.monotonic(), None

    async def _drop_child(self) -> None:
        self._abandon_child()
        if self._abandoned and await self._abandoned.wait(_TIME_TO_DIE):
            self._abandoned = None

    async def _abandoned_child_is_gone(self) -> bool:
        """Waits for a killed child to exit, and says whether it has.

        Closing the last handle shuts the GPUs down, which is slow, so a child gets as long to exit as to start.
        """
        assert self._abandoned
        hung = self.last is not None and self.last.state is ProbeState.HUNG
        if await self._abandoned.wait(0 if hung else self._abandoned_at + self._start_deadline - time.monotonic()):
            self._abandoned = None
        return self._abandoned is None


def _unavailable(message: str) -> Probe:
    return Probe(time.monotonic(), ProbeState.UNAVAILABLE, message=message)


def _tuples(row: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in row.items()}


def _reading(row: dict[str, Any]) -> GpuReading:
    fields = _tuples(row)
    fields["link_recoveries"] = tuple(map(tuple, row.get("link_recoveries", ())))
    if "sample" in fields:
        fields["sample"] = Sample(**_tuples(fields["sample"]))
    return GpuReading(**fields)
