"""The simulated machine's load test, and what the sandbox can make go wrong with it. Nothing is computed."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from gpumend.api.load import Speeds
from gpumend.detect.gpu.load_run import LoadRun, ResultMismatch, RunEnd
from gpumend.sandbox.gpus import THROTTLED_DEGREES, SimulatedGpu, Symptom

SPEEDS = Speeds(tensor_tflops=600, memory_gbps=2800, to_gpu_gbps=52, from_gpu_gbps=52)
FORMATS = ("FP32", "FP64", "TF32", "FP16", "BF16", "INT8", "FP8")
POWER_LIMIT_WATTS = 700
WRONG_BIT = ResultMismatch("BF16", count=1, expected=0x3F80, found=0x3F81, sm=17)


class LoadTrouble(Enum):
    MISCALCULATES = auto()
    SLOW = auto()
    """Matrix products run at half speed, which shows only beside another GPU, other nodes or an earlier pass."""
    BREAKS = auto()
    INCONCLUSIVE = auto()
    """The test cannot start, through no fault of the GPU."""


class LoadControls(ABC):
    """A part of Machine."""

    gpus: list[SimulatedGpu]

    def __init__(self) -> None:
        self.load_seconds = 0.1
        """How long a run really takes, whatever was asked for. A change also holds for the run that is under way."""
        self.under_load: tuple[str, ...] = ()
        """The GPUs that are being loaded now."""
        self._load_troubles: dict[str, tuple[LoadTrouble | None, float]] = {}
        """By UUID, with the number of runs that it still spoils."""

    @abstractmethod
    def _note(self, what: str, gpus: Sequence[str] = (), reason: str = "") -> None: ...

    def spoil_load(self, index: int, trouble: LoadTrouble | None, *, runs: int | None = None) -> None:
        """Gives the card this trouble in its next `runs`, by default in all. None ends it; no reset or reboot does."""
        self._load_troubles[self.gpus[index].uuid] = (trouble, math.inf if runs is None else runs)

    def fails_under_load(self, gpu: SimulatedGpu) -> bool:
        trouble, runs = self._load_troubles.get(gpu.uuid, (None, 0))
        return trouble is not None and runs > 0

    async def load_test(self, gpus: Sequence[str], seconds: float) -> list[LoadRun]:
        chosen = [gpu for gpu in self.gpus if gpu.pci in gpus and not gpu.vfio]
        self._note("load-test", [gpu.pci for gpu in chosen], f"{seconds:g}s")
        self.under_load = tuple(gpu.pci for gpu in chosen if not gpu.mig_enabled)
        clock = asyncio.get_running_loop().time
        began = clock()
        try:
            while clock() - began < self.load_seconds:
                await asyncio.sleep(0.02)
        finally:
            self.under_load = ()
        return [_run(gpu, self._next_trouble(gpu), seconds) for gpu in chosen]

    def _next_trouble(self, gpu: SimulatedGpu) -> LoadTrouble | None:
        trouble, runs = self._load_troubles.get(gpu.uuid, (None, 0))
        self._load_troubles[gpu.uuid] = (trouble, runs - 1)
        return trouble if runs > 0 else None


def _run(gpu: SimulatedGpu, trouble: LoadTrouble | None, seconds: float) -> LoadRun:
    if gpu.mig_enabled:
        return LoadRun(gpu.pci, RunEnd.UNSUPPORTED, "MIG is on")
    if trouble is LoadTrouble.INCONCLUSIVE:
        return LoadRun(gpu.pci, RunEnd.NOT_RUN, "CUDA did not start")
    if trouble is LoadTrouble.BREAKS or gpu.symptom not in (None, Symptom.LAG):
        return LoadRun(gpu.pci, RunEnd.BROKE, "a kernel did not end", seconds)
    run = LoadRun(
        gpu.pci,
        RunEnd.COMPLETED,
        seconds=seconds,
        speeds=SPEEDS,
        formats=FORMATS,
        mismatches=(WRONG_BIT,) if trouble is LoadTrouble.MISCALCULATES else (),
        power_watts=690,
        power_limit_watts=POWER_LIMIT_WATTS,
        temperature=70,
        slowdown_share=0,
    )
    if gpu.throttle:
        slowed = SPEEDS.replace(tensor_tflops=120.0)
        return replace(run, speeds=slowed, power_watts=250, temperature=THROTTLED_DEGREES, slowdown_share=0.9)
    if trouble is LoadTrouble.SLOW:
        return replace(run, speeds=SPEEDS.replace(tensor_tflops=300.0), power_watts=400)
    return run
