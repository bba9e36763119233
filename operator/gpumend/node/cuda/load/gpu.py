"""The GPU as the load test uses it: work is queued, and only `finish` waits, so that a hang is always noticed."""

import ctypes
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

from gpumend.node.cuda import libcuda
from gpumend.node.cuda.libcuda import Cuda, CudaCallError
from gpumend.node.cuda.load.kernels import ENTRY, THREADS

KERNEL_TIMEOUT = 20.0
"""Seconds for queued work, which takes well under one."""
_POLL_EVERY = 0.001
_STILL_WORKING = 600  # CUDA_ERROR_NOT_READY
_REPORT = struct.Struct("<4Q1024s")  # As ptx/frame.ptx writes it. The last part has a byte for each SM.
_LARGEST_INPUT = 1 << 20


class Hung(Exception):
    pass


@dataclass(frozen=True)
class Program:
    function: c_void_p
    blocks: int
    """As many as fit on the card at once, so that every SM gets its share."""


@dataclass(frozen=True)
class KernelReport:
    """What the kernels found since the last report."""

    wrong: int
    expected: int
    found: int
    where: int
    """The SM or the address of that wrong word."""
    sms: frozenset[int]


@dataclass
class Timing:
    seconds: float = 0.0
    """By the GPU's clock. It is known after `finish`."""


class GpuUnderTest:
    def __init__(self, cuda: Cuda, before_waiting: Callable[[], None]) -> None:
        """`before_waiting` may raise, to end the test."""
        self._cuda = cuda
        self._before_waiting = before_waiting
        self.sms = cuda.attribute(libcuda.MULTIPROCESSOR_COUNT)
        self.capability = 10 * cuda.attribute(libcuda.CAPABILITY_MAJOR) + cuda.attribute(libcuda.CAPABILITY_MINOR)
        self.shares_host_memory = bool(cuda.attribute(libcuda.INTEGRATED))
        self._report, self._host_report = self.allocate(_REPORT.size), self.allocate_pinned(_REPORT.size)
        self._input, self._host_input = self.allocate(_LARGEST_INPUT), self.allocate_pinned(_LARGEST_INPUT)
        self._timings: list[tuple[Timing, c_void_p, c_void_p]] = []
        self._clear_report()

    def compile(self, ptx: str) -> Program:
        function, per_sm = self._cuda.compile(ptx.encode(), ENTRY), c_int()
        self._cuda.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", byref(per_sm), function, THREADS, c_size_t(0))
        return Program(function, per_sm.value * self.sms)

    def free_memory(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._cuda.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def allocate(self, size: int) -> int:
        return self._cuda.allocate(size)

    def free(self, address: int) -> None:
        self._cuda.call("cuMemFree_v2", c_uint64(address))

    def allocate_pinned(self, size: int) -> int:
        """Host memory that the GPU can copy to and from."""
        address = c_void_p()
        self._cuda.call("cuMemAllocHost_v2", byref(address), c_size_t(size))
        return address.value or 0

    def copy(self, target: int, source: int, size: int) -> None:
        """Either end may be on the card or pinned."""
        self._cuda.call("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), None)

    def upload(self, data: bytes) -> int:
        """Replaces the kernels' input, and returns its address. Call `finish` before the next upload."""
        assert len(data) <= _LARGEST_INPUT
        ctypes.memmove(self._host_input, data, len(data))
        self.copy(self._input, self._host_input, len(data))
        return self._input

    def launch(self, program: Program, data: int, *values: c_uint32 | c_uint64) -> None:
        self._cuda.launch(program.function, program.blocks, THREADS, c_uint64(self._report), c_uint64(data), *values)

    @contextmanager
    def timed(self) -> Iterator[Timing]:
        """Times the work that is queued in the block."""
        timing, start = Timing(), self._mark()
        yield timing
        self._timings.append((timing, start, self._mark()))

    def finish(self) -> KernelReport:
        """Waits for the queued work. Raises Hung."""
        self.copy(self._host_report, self._report, _REPORT.size)
        self._clear_report()
        self._wait()
        for timing, start, end in self._timings:
            milliseconds = c_float()
            self._cuda.call("cuEventElapsedTime", byref(milliseconds), start, end)
            timing.seconds = milliseconds.value / 1000
            for event in (start, end):
                self._cuda.call("cuEventDestroy_v2", event)
        self._timings = []
        wrong, expected, found, where, ran = _REPORT.unpack(ctypes.string_at(self._host_report, _REPORT.size))
        return KernelReport(wrong, expected, found, where, frozenset(sm for sm, mark in enumerate(ran) if mark))

    def _clear_report(self) -> None:
        self._cuda.call("cuMemsetD8Async", c_uint64(self._report), 0, c_size_t(_REPORT.size), None)

    def _mark(self) -> c_void_p:
        event = c_void_p()
        self._cuda.call("cuEventCreate", byref(event), 0)
        self._cuda.call("cuEventRecord", event, None)
        return event

    def _wait(self) -> None:
        deadline = time.monotonic() + KERNEL_TIMEOUT
        while True:
            self._before_waiting()
            # The clock is read first, so that a pause of this process cannot pass for a hang of the GPU.
            late = time.monotonic() > deadline
            try:
                return self._cuda.call("cuStreamQuery", None)
            except CudaCallError as error:
                if error.code != _STILL_WORKING:
                    raise
            if late:
                raise Hung
            time.sleep(_POLL_EVERY)
