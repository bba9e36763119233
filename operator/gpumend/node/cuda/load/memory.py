"""Walks the card's free memory, and copies on the card and both ways with the host. Every word is checked."""

import ctypes
import time
from array import array
from collections.abc import Callable
from ctypes import c_uint64
from dataclasses import dataclass
from random import Random

from gpumend.node.cuda import libcuda
from gpumend.node.cuda.libcuda import CudaCallError
from gpumend.node.cuda.load import kernels
from gpumend.node.cuda.load.gpu import GpuUnderTest
from gpumend.node.cuda.load.mismatches import MismatchCounter

REGION = 1 << 30
"""One allocation, and one copy on the card. It is far larger than any L2 cache."""
HOST_COPY = 32 << 20
"""Also the pinned memory that each GPU's test takes from the host."""
_LEFT_FREE = 256 << 20  # for the driver
_FEWEST_COPIES = 20  # for a steady speed, even if the walk took their time
_WORDS_CHECKED_BY_HOST = 1024
_ALL_BITS = (1 << 64) - 1


class TooLittleMemory(Exception):
    pass


def pattern(address: int, seed: int) -> int:
    """The word at this address. No two addresses have the same, so a broken address line shows."""
    word = (address + seed) * kernels.PATTERN_MULTIPLIER & _ALL_BITS
    return word ^ word >> 32


@dataclass(frozen=True)
class Region:
    pointer: int
    size: int
    offset: int
    """Where it starts in the memory under test."""


class Memory:
    def __init__(self, gpu: GpuUnderTest, counter: MismatchCounter, random: Random) -> None:
        self._gpu, self._counter, self._random = gpu, counter, random
        self._program = gpu.compile(kernels.pattern())
        self._pinned = gpu.allocate_pinned(HOST_COPY)
        self._regions: list[Region] = []
        self.free: int | None = None
        self.walked: int | None = None
        self._rates: dict[str, list[float]] = {"memory_gbps": [], "to_gpu_gbps": [], "from_gpu_gbps": []}

    def take(self) -> None:
        """Allocates nearly all free memory. Raises TooLittleMemory."""
        self.free = self._gpu.free_memory()
        wanted = self.free - _LEFT_FREE
        if self._gpu.shares_host_memory:
            wanted = min(wanted, 2 * REGION)
        offset = 0
        # The copies need two regions.
        while (size := min(REGION, wanted // 2, wanted - offset) // HOST_COPY * HOST_COPY) > 0:
            try:
                self._regions.append(Region(self._gpu.allocate(size), size, offset))
            except CudaCallError as error:
                if error.code != libcuda.OUT_OF_MEMORY:
                    raise
                break
            offset += size
        if len(self._regions) < 2:
            raise TooLittleMemory

    def give_back(self) -> None:
        while self._regions:
            self._gpu.free(self._regions.pop().pointer)

    def walk(self, until: float) -> None:
        """Writes all of it and then reads all of it, twice, so that every bit holds both a 0 and a 1."""

        def once(seed: int) -> None:
            for mask in (0, _ALL_BITS):
                for region in self._regions:
                    self._write(region, seed, mask)
                for region in self._regions:
                    self._check(region, seed, mask)
                self._finish("memory")
            self.walked = sum(region.size for region in self._regions)

        self._repeat(once, until)

    def copy_on_card(self, until: float) -> None:
        def once(seed: int) -> None:
            source, target = self._two_regions()
            self._write(source, seed + target.offset - source.offset)
            with self._gpu.timed() as timing:
                self._gpu.copy(target.pointer, source.pointer, target.size)
            self._check(target, seed)
            self._finish("copy")
            self._rates["memory_gbps"].append(2 * target.size / timing.seconds)

        self._repeat(once, until, at_least=_FEWEST_COPIES)

    def copy_with_host(self, until: float) -> None:
        """Moves one region to another through the host, piece by piece."""

        def once(seed: int) -> None:
            source, target = self._two_regions()
            self._write(source, seed + target.offset - source.offset)
            timings = []
            for start in range(0, target.size, HOST_COPY):
                with self._gpu.timed() as down:
                    self._gpu.copy(self._pinned, source.pointer + start, HOST_COPY)
                with self._gpu.timed() as up:
                    self._gpu.copy(target.pointer + start, self._pinned, HOST_COPY)
                timings.append((down, up))
            self._check(target, seed)
            if self._finish("host-copy"):
                self._check_on_host(target.offset + target.size - HOST_COPY, seed)
            self._rates["from_gpu_gbps"] += [HOST_COPY / down.seconds for down, _ in timings]
            self._rates["to_gpu_gbps"] += [HOST_COPY / up.seconds for _, up in timings]

        self._repeat(once, until)

    def speeds(self) -> dict[str, float]:
        """Fields of Speeds."""
        # GPUs may share a link to the host. The faster copies had it to themselves, and were queued without a pause.
        return {name: round(_upper_decile(rates) / 1e9, 1) for name, rates in self._rates.items() if rates}

    def _repeat(self, once: Callable[[int], None], until: float, at_least: int = 1) -> None:
        done = 0
        while done < at_least or time.monotonic() < until:
            once(self._random.getrandbits(64))
            done += 1

    def _two_regions(self) -> list[Region]:
        return self._random.sample([region for region in self._regions if region.size == self._regions[0].size], 2)

    def _write(self, region: Region, seed: int, mask: int = 0) -> None:
        self._launch(region, seed, mask, write=True)

    def _check(self, region: Region, seed: int, mask: int = 0) -> None:
        self._launch(region, seed, mask, write=False)

    def _launch(self, region: Region, seed: int, mask: int, *, write: bool) -> None:
        self._gpu.launch(self._program, region.pointer, *map(c_uint64, (region.size, region.offset, seed, mask, write)))

    def _finish(self, part: str) -> bool:
        """Waits for the checks, and says whether all words were right."""
        report = self._gpu.finish()
        self._counter.add(part, report.wrong, report.expected, report.found, address=report.where)
        return not report.wrong

    def _check_on_host(self, offset: int, seed: int) -> None:
        """Compares the start of the last piece with the host's own pattern: the GPU could err twice in the same way."""
        for index, found in enumerate(array("Q", ctypes.string_at(self._pinned, 8 * _WORDS_CHECKED_BY_HOST))):
            address = offset + 8 * index
            if found != (expected := pattern(address, seed)):
                self._counter.add("host-copy", 1, expected, found, address=address)


def _upper_decile(values: list[float]) -> float:
    return sorted(values)[len(values) * 9 // 10]
