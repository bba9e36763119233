"""The process that runs the canary on one GPU through libcuda, and compares every word with the host's."""

import contextlib
import ctypes
import os
import sys
from array import array
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import pynvml as nv

from gpumend.node.children import library
from gpumend.node.children.library import Send
from gpumend.node.cuda import canary_kernel, libcuda
from gpumend.node.cuda.canary_kernel import THREADS_PER_BLOCK
from gpumend.node.cuda.libcuda import BROKEN, HARMLESS, NOT_READY, Cuda, CudaCallError
from gpumend.node.nvml import child
from gpumend.node.nvml.reader import NvmlGpu

MEMORY_SLICE = 256 << 20  # larger than any L2 cache, so that it reaches the memory itself
# Periods are prime, so that a broken address line cannot land a word on its twin.
_ARITHMETIC = {"period": 251, "rounds": 1024, "mask": 0}
_MEMORY = {"period": 65521, "rounds": 2}
_BLOCKS_PER_SM = 32
_LAUNCHES_TO_REACH_EVERY_SM = 4


class WrongAnswer(Exception):
    pass


def outcome(verdict: str, message: str, *, harmless: bool = False) -> dict[str, Any]:
    return {"verdict": verdict, "message": message, "harmless": harmless}


def judge_error(error: CudaCallError, *, launched: bool) -> dict[str, Any]:
    """The verdict on a CUDA error.

    A check that could not run has found nothing. Once the kernel is under way, an error is the GPU's.
    """
    if error.code in BROKEN:
        return outcome("Failed", f"The GPU had {BROKEN[error.code]} ({error})")
    if error.code in HARMLESS:
        return outcome("Inconclusive", f"The GPU was not tested: {HARMLESS[error.code]} ({error})", harmless=True)
    if launched:
        return outcome("Failed", f"The test kernel did not complete ({error})")
    return outcome("Inconclusive", f"The GPU was not tested: {NOT_READY.get(error.code, 'CUDA failed')} ({error})")


class Canary:
    def __init__(self, library: Any, send: Send) -> None:
        self._cuda = Cuda(library)
        self._send = send
        self._function = c_void_p()
        self._out = self._ran_on = 0
        self._launched = False

    def run(self, pci: str | None) -> dict[str, Any]:
        """Runs the canary on the GPU at this address or, without one, on the only device that CUDA can see."""
        try:
            sms = self._prepare(pci)
            reached: set[int] = set()
            for _ in range(_LAUNCHES_TO_REACH_EVERY_SM):
                if len(reached) < sms:
                    reached |= self._compute(sms * _BLOCKS_PER_SM, _random_seed(), **_ARITHMETIC)
            seed = _random_seed()
            for mask in (0, 0xFFFFFFFF):  # every bit holds both a 0 and a 1
                self._compute(MEMORY_SLICE // 4 // THREADS_PER_BLOCK, seed, mask=mask, **_MEMORY)
        except CudaCallError as error:
            return judge_error(error, launched=self._launched)
        except WrongAnswer as error:
            return outcome("Failed", str(error))
        if len(reached) < sms:
            message = f"Results were right, but only {len(reached)} of {sms} SMs were free to run the test"
            return outcome("Inconclusive", message, harmless=True)
        message = f"Results from all {sms} SMs and {MEMORY_SLICE >> 20} MiB of memory match the host's bit for bit"
        return outcome("Passed", message)

    def _prepare(self, pci: str | None) -> int:
        self._cuda.open(pci)
        sms = self._cuda.attribute(libcuda.MULTIPROCESSOR_COUNT)
        self._function = self._cuda.compile(canary_kernel.PTX, "canary")
        size = max(MEMORY_SLICE, sms * _BLOCKS_PER_SM * THREADS_PER_BLOCK * 4)
        self._out = self._cuda.allocate(size)
        self._ran_on = self._cuda.allocate(size // THREADS_PER_BLOCK)
        return sms

    def _fetch(self, address: int, size: int) -> bytearray:
        data = bytearray(size)
        target = (ctypes.c_char * size).from_buffer(data)
        self._cuda.call("cuMemcpyDtoH_v2", target, c_uint64(address), c_size_t(size))
        return data

    def _compute(self, blocks: int, seed: int, *, period: int, rounds: int, mask: int) -> set[int]:
        """Runs the kernel and compares its output. Returns the SMs that took part."""
        buffers = map(c_uint64, (self._out, self._ran_on))
        numbers = map(c_uint32, (seed, period, rounds, mask))
        self._cuda.launch(self._function, blocks, THREADS_PER_BLOCK, *buffers, *numbers)
        self._launched = True
        self._send({"launched": True})
        pattern = canary_kernel.expected(seed, period, rounds, mask)
        self._cuda.call("cuCtxSynchronize")
        ran_on = array("I", self._fetch(self._ran_on, blocks * 4))

        pattern *= max(1, (4 << 20) // len(pattern))
        size = blocks * THREADS_PER_BLOCK * 4
        for offset in range(0, size, len(pattern)):
            got = self._fetch(self._out + offset, min(len(pattern), size - offset))
            if not pattern.startswith(got):
                pairs = enumerate(zip(array("I", got), array("I", pattern), strict=False), start=offset // 4)
                index, (wrong, right) = next(pair for pair in pairs if pair[1][0] != pair[1][1])
                sm = ran_on[index // THREADS_PER_BLOCK]
                raise WrongAnswer(f"Word {index}, computed on SM {sm}, is {wrong:#010x} and should be {right:#010x}")
        return set(ran_on)


def _random_seed() -> int:
    """A new seed, so that what an earlier run left in memory cannot pass."""
    return int.from_bytes(os.urandom(4))


def _identify(pci: str, directory: str | None) -> tuple[str | None, list[str] | None]:
    """The GPU's UUID and its MIG instances, as far as NVML will say."""
    if child.start(directory) is None:
        with contextlib.suppress(nv.NVMLError):
            handle = nv.nvmlDeviceGetHandleByPciBusId(f"{pci}.0")
            return nv.nvmlDeviceGetUUID(handle), NvmlGpu(handle, pci, gpm=False, recording=False).mig_instances()
    return None, None


def run(pci: str, directory: str | None, send: Send) -> dict[str, Any]:
    uuid, instances = _identify(pci, directory)
    if instances == []:
        return outcome("Inconclusive", "The GPU was not tested: MIG is on, and it has no instance", harmless=True)
    # Hiding the other GPUs keeps a broken one from failing this test, and this test away from their work.
    if visible := instances[0] if instances else uuid:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    try:
        result = Canary(libcuda.load(directory), send).run(None if instances else pci)
    except (OSError, AttributeError) as error:
        return outcome("Inconclusive", f"The GPU was not tested: libcuda cannot be used: {error}")
    if instances:
        result["message"] += f" (on the first of its {len(instances)} MIG instances)"
    return result


def main() -> None:
    send = library.open_channel()
    send(run(sys.argv[1], library.library_option(sys.argv[2:]), send))


if __name__ == "__main__":
    main()
