"""The parts of the load test on one GPU, in their order, and what they found."""

import math
import statistics
import time
from random import Random
from typing import Any

from gpumend.node.cuda import libcuda
from gpumend.node.cuda.libcuda import CudaCallError
from gpumend.node.cuda.load import kernels
from gpumend.node.cuda.load.arithmetic import Arithmetic
from gpumend.node.cuda.load.formats import BF16, FORMATS, FP16, FP32, NumberFormat
from gpumend.node.cuda.load.gpu import GpuUnderTest
from gpumend.node.cuda.load.memory import Memory
from gpumend.node.cuda.load.mismatches import MismatchCounter

CYCLE_SECONDS = 60.0
"""A longer test goes through the parts again, so that the card stays hot for each."""
# Where each part ends, as a share of the cycle. The heat comes first, so that the others meet a hot card.
_HEAT, _FORMATS, _WALK, _COPY_ON_CARD, _COPY_WITH_HOST = 0.5, 0.75, 0.9, 0.94, 1.0


class Schedule:
    def __init__(self, gpu: GpuUnderTest) -> None:
        """Compiles the kernels. It puts no load on the card yet."""
        self._gpu = gpu
        self._counter = MismatchCounter()
        random = Random()
        self._memory = Memory(gpu, self._counter, random)
        self._arithmetic: list[Arithmetic] = []
        self._refused: list[kernels.Kernel] = []
        for kernel in kernels.for_card(gpu.capability):
            try:
                self._arithmetic.append(Arithmetic(gpu, kernel, self._counter, random))
            except CudaCallError as error:
                if error.code not in libcuda.CANNOT_COMPILE or kernel.format is FP32:
                    raise
                self._refused.append(kernel)
        self._heater = next(part for format in (BF16, FP16, FP32) for part in self._parts_in(format))
        self._heat_rates: list[float] = []
        self.heats: list[tuple[float, float]] = []
        """When each spell of the heaviest load began and ended."""

    def run(self, seconds: float) -> None:
        cycles, began = math.ceil(seconds / CYCLE_SECONDS), time.monotonic()
        for cycle in range(cycles):
            self._cycle(began + cycle * seconds / cycles, seconds / cycles)

    def _cycle(self, start: float, length: float) -> None:
        began = time.monotonic()
        self._heat_rates.append(self._heater.run(start + _HEAT * length))
        self.heats.append((began, time.monotonic()))

        others = [part for part in self._arithmetic if part is not self._heater]
        for done, part in enumerate(others, start=1):
            part.run(start + (_HEAT + (_FORMATS - _HEAT) * done / len(others)) * length)

        # Held no longer than needed: work that arrives unannounced would fail for want of memory.
        self._memory.take()
        self._memory.walk(start + _WALK * length)
        self._memory.copy_on_card(start + _COPY_ON_CARD * length)
        self._memory.copy_with_host(start + _COPY_WITH_HOST * length)
        self._memory.give_back()

    def _parts_in(self, format: NumberFormat) -> list[Arithmetic]:
        return [part for part in self._arithmetic if part.kernel.format is format]

    @property
    def sms(self) -> int:
        """How many SMs ran every kernel."""
        return len(set.intersection(*(part.sms for part in self._arithmetic)))

    def findings(self) -> dict[str, Any]:
        """Fields of LoadRun, as far as the test has come."""
        speeds = self._memory.speeds()
        if self._heat_rates and self._heater.kernel.format is not FP32:
            speeds["tensor_tflops"] = round(statistics.mean(self._heat_rates) / 1e12, 1)
        return {
            "speeds": speeds,
            "formats": [format.name for format in FORMATS if any(part.sms for part in self._parts_in(format))],
            "skipped": self._skipped(),
            "mismatches": self._counter.mismatches,
            "sms": self.sms,
            "memory_tested": self._memory.walked,
            "memory_free": self._memory.free,
        }

    def _skipped(self) -> list[str]:
        offered = {kernel.format for kernel in (*self._refused, *(part.kernel for part in self._arithmetic))}
        card = f"compute capability {self._gpu.capability / 10}"
        skipped = [f"{format.name}: {card} has no tensor cores for it" for format in FORMATS if format not in offered]
        skipped += [
            f"{kernel.format.name} by {kernel.instruction}: the driver does not take its PTX"
            for kernel in self._refused
        ]
        if self._gpu.shares_host_memory:
            skipped.append("most of the memory: it is also the host's")
        return skipped
