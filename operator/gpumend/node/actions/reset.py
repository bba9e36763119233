"""One GPU reset through nvidia-smi, with persistence mode put back whatever happens."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gpumend.api.vocabulary import OrderAction, format_duration
from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs
from gpumend.node.actions.effects import CommandOutput, Effects
from gpumend.node.driver import DriverInstall
from gpumend.node.host import ActionResult

_NOT_SUPPORTED = 3
_EXIT_CODES = {
    2: "nvidia-smi refused its arguments",
    _NOT_SUPPORTED: "this GPU does not support it",
    4: "nvidia-smi had no permission",
    6: "nvidia-smi does not find the GPU",
    8: "a power cable is not connected",
    9: "the driver is not loaded",
    10: "the GPU's interrupts do not work",
    12: "nvidia-smi cannot load NVML",
    13: "this driver does not implement it",
    14: "the GPU's infoROM is corrupt",
    15: "the GPU is off the bus or cannot be reached",
    127: "nvidia-smi could not be started; check agent.driverRoot",
}


@dataclass(frozen=True)
class Timeouts:
    """The deadlines of a reset.

    In seconds. Each call to a dead GSP takes up to 45, and the operator waits 600 for the whole order.
    """

    setting: float = 60
    reset: float = 240
    between_tries: float = 5
    tries: int = 3


@dataclass(frozen=True)
class Holders:
    """The processes that have a GPU open when it is to be reset."""

    names: str
    may_leave: bool
    """One of them is a workload or somebody's tool, which a reboot would end."""


LookForHolders = Callable[[], Awaitable[Holders | None]]


def in_use(ran: CommandOutput) -> bool:
    """Whether nvidia-smi refused because the GPU is in use.

    It has no exit code of its own, and older drivers say "process" for "client".
    """
    return bool(re.search(r"in use by another (client|process)", ran.output, re.IGNORECASE))


def failure(ran: CommandOutput, seconds: float) -> str | None:
    """What went wrong, with nvidia-smi's own first words. None if nothing did."""
    if ran.code == 0 and not in_use(ran) and "could not be reset" not in ran.output:
        return None
    if ran.code is None:
        meaning = f"nvidia-smi did not finish within {format_duration(seconds)}"
    elif in_use(ran):
        meaning = "the GPU is in use"
    else:
        meaning = f"{_EXIT_CODES.get(ran.code, 'nvidia-smi failed')} (exit {ran.code})"
    said = hostfs.one_line(ran.output.strip().split("\n\n")[0], 300)
    return f"{meaning}: {said}" if said else meaning


def _selector(gpu: GpuReading) -> str:
    return gpu.uuid or f"{gpu.pci}.0"


class Resetter:
    def __init__(self, effects: Effects, timeouts: Timeouts) -> None:
        self._effects = effects
        self._timeouts = timeouts
        self._journal = effects.state / "restore-persistence"
        self.unsupported: set[str] = set()
        """GPUs for which nvidia-smi has said so."""

    async def _smi(self, driver: DriverInstall, seconds: float, *arguments: str) -> CommandOutput:
        assert driver.smi
        return await self._effects.run(
            OrderAction.RESET_GPU,
            [driver.smi, *arguments],
            seconds=seconds,
            chroot=driver.chroot,
            library_path=driver.library_path,
        )

    def pending_restores(self) -> list[str]:
        """GPUs whose persistence mode this agent, or one that died, turned off and has not turned on again."""
        return hostfs.read(self._journal).split()

    def _set_pending_restores(self, selectors: Sequence[str]) -> None:
        if not selectors:
            self._journal.unlink(missing_ok=True)
            return
        draft = self._journal.with_suffix(".new")
        draft.write_text("\n".join(selectors) + "\n")
        draft.replace(self._journal)

    async def restore(self, driver: DriverInstall) -> str | None:
        """Turns persistence mode back on where it is owed.

        Returns what went wrong, if anything. What is not restored stays owed.
        """
        problem = None
        for selector in self.pending_restores():
            ran = await self._smi(driver, self._timeouts.setting, "-i", selector, "-pm", "1")
            if ran.code == 0:
                self._set_pending_restores([other for other in self.pending_restores() if other != selector])
                continue
            problem = failure(ran, self._timeouts.setting)
            if ran.code is None:
                break
        return problem

    async def _persistent(self, driver: DriverInstall, gpu: GpuReading) -> bool:
        if gpu.persistence_mode is not None:
            return gpu.persistence_mode
        query = ("-i", _selector(gpu), "--query-gpu=persistence_mode", "--format=csv,noheader")
        return (await self._smi(driver, self._timeouts.setting, *query)).output.strip() == "Enabled"

    async def _release(self, driver: DriverInstall, gpus: Sequence[GpuReading]) -> str | None:
        problem = None
        for gpu in gpus:
            if await self._persistent(driver, gpu):
                self._set_pending_restores(sorted({*self.pending_restores(), _selector(gpu)}))
                ran = await self._smi(driver, self._timeouts.setting, "-i", _selector(gpu), "-pm", "0")
                problem = failure(ran, self._timeouts.setting) or problem
                if ran.code is None:
                    break
        return problem

    async def _attempt(
        self, driver: DriverInstall, gpus: Sequence[GpuReading], *, everything: bool, look: LookForHolders
    ) -> CommandOutput | Holders:
        """What nvidia-smi said, or the holders because of whom it was not started."""
        # Only without -i are the NVSwitches reset too.
        which = () if everything else ("-i", ",".join(map(_selector, gpus)))
        for tries_left in reversed(range(self._timeouts.tries)):
            outcome = await look() or await self._smi(driver, self._timeouts.reset, "--gpu-reset", *which)
            if not (tries_left and (isinstance(outcome, Holders) or (in_use(outcome) and outcome.code is not None))):
                break
            await asyncio.sleep(self._timeouts.between_tries)  # Some monitors open the GPU only now and then.
        return outcome

    async def reset(
        self, driver: DriverInstall, gpus: Sequence[GpuReading], *, everything: bool, look: LookForHolders
    ) -> ActionResult:
        """Resets these GPUs, unless someone has them open. Our own handle must be closed already."""
        try:
            # A failure here is not the end: the persistence daemon may have let go all the same.
            not_released = await self._release(driver, gpus)
            outcome = await self._attempt(driver, gpus, everything=everything, look=look)
        finally:
            not_restored = await self.restore(driver)
        problem: str | None
        if isinstance(outcome, Holders):
            problem = f"the reset was not started, because the GPU is held by {outcome.names}"
        else:
            problem = failure(outcome, self._timeouts.reset)
            if outcome.code == _NOT_SUPPORTED and len(gpus) == 1:
                self.unsupported.add(gpus[0].pci)
        done = f"reset {'every GPU' if everything else ', '.join(gpu.pci for gpu in gpus)}"
        notes = [
            problem or done,
            f"persistence mode could not be turned off: {not_released}" if problem and not_released else "",
            f"persistence mode is not back on yet: {not_restored}" if not_restored else "",
        ]
        message = "; ".join(note.rstrip(".") for note in notes if note)
        return ActionResult(not problem, message, busy=isinstance(outcome, Holders) and outcome.may_leave)
