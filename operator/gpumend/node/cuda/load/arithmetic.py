"""Keeps one kernel running on every SM, with new inputs at each launch."""

import time
from ctypes import c_uint32
from random import Random

from gpumend.node.cuda.load.gpu import GpuUnderTest
from gpumend.node.cuda.load.kernels import Kernel
from gpumend.node.cuda.load.mismatches import MismatchCounter

LAUNCH_SECONDS = 0.25
"""Several times what the host needs to make the next inputs, and far below a display's watchdog."""
_FIRST_ROUNDS = 256
"""Milliseconds on any card, and enough for a thread to meet every case."""
_MOST_ROUNDS = 2**31 - 1
"""The kernel counts them in 32 bits, whatever the card's timer has said."""


class Arithmetic:
    def __init__(self, gpu: GpuUnderTest, kernel: Kernel, counter: MismatchCounter, random: Random) -> None:
        self.kernel = kernel
        self.sms: set[int] = set()
        """Those that ran it."""
        self._gpu, self._counter, self._random = gpu, counter, random
        self._program = gpu.compile(kernel.ptx)
        self._data = kernel.random_data(random)
        self._rounds_per_second = 0.0

    def run(self, until: float) -> float:
        """Launches the kernel at least once. Returns its operations per second, over the time that it ran."""
        rounds, seconds = 0, 0.0
        while not rounds or time.monotonic() < until:
            wanted = min(LAUNCH_SECONDS, until - time.monotonic())
            now = min(max(_FIRST_ROUNDS, round(wanted * self._rounds_per_second)), _MOST_ROUNDS)
            took = self._launch(now)
            self._rounds_per_second = now / took
            rounds, seconds = rounds + now, seconds + took
        return rounds * self._program.blocks * self.kernel.operations / seconds

    def _launch(self, rounds: int) -> float:
        data = self._gpu.upload(self._data)
        with self._gpu.timed() as timing:
            self._gpu.launch(self._program, data, c_uint32(rounds))
        self._data = self.kernel.random_data(self._random)  # while the GPU works
        report = self._gpu.finish()
        self.sms |= report.sms
        self._counter.add(self.kernel.format.name, report.wrong, report.expected, report.found, sm=report.where)
        return timing.seconds
