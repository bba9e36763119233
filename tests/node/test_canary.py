"""The canary's judgement, over a stand-in for libcuda. The kernel itself runs in tests/gpu."""

import asyncio
import ctypes
import sys
from array import array

import pytest

from gpumend.node.cuda import canary_child, canary_kernel
from gpumend.node.cuda.canary import run_canary
from gpumend.node.host import CanaryVerdict
from gpumend.node.nvml.prober import DriverLibraries

GPU = "0000:3b:00"
SMS = 4


class Cuda:
    def __init__(self, fail: tuple[str, int] = ("", 0), stuck_bit: bool = False, free_sms: int = SMS) -> None:
        self._fail, self._stuck_bit, self._free_sms = fail, stuck_bit, free_sms
        self._memory: dict[int, bytes] = {}

    def __getattr__(self, name):
        work = getattr(self, f"_{name}") if hasattr(Cuda, f"_{name}") else lambda *arguments: None
        return lambda *arguments: self._fail[1] if name == self._fail[0] else work(*arguments)

    def _cuDeviceGetAttribute(self, value, *_):
        value._obj.value = SMS

    def _cuMemAlloc_v2(self, pointer, _):
        pointer._obj.value = len(self._memory) << 32
        self._memory[len(self._memory)] = b""

    def _cuLaunchKernel(self, _, blocks, *rest):
        seed, period, rounds, mask = (ctypes.c_uint32.from_address(address).value for address in rest[-2][2:])
        words = blocks * canary_kernel.THREADS_PER_BLOCK
        out = bytearray(canary_kernel.expected(seed, period, rounds, mask) * (words // period + 1))
        if self._stuck_bit and words > 2_000_000:
            out[8_000_000] |= 1
        self._memory = {0: bytes(out), 1: array("I", (block % self._free_sms for block in range(blocks))).tobytes()}

    def _cuMemcpyDtoH_v2(self, target, source, size):
        buffer, offset = divmod(source.value, 1 << 32)
        target.raw = self._memory[buffer][offset : offset + size.value]


@pytest.mark.parametrize(
    ("cuda", "verdict", "harmless", "words"),
    [
        (Cuda(), "Passed", False, "all 4 SMs"),
        (Cuda(stuck_bit=True), "Failed", False, "Word 2000000"),
        (Cuda(("cuCtxSynchronize", 719)), "Failed", False, "719"),
        (Cuda(("cuDevicePrimaryCtxRetain", 214)), "Failed", False, "ECC"),
        (Cuda(free_sms=3), "Inconclusive", True, "3 of 4"),
        (Cuda(("cuModuleLoadData", 222)), "Inconclusive", True, "PTX"),
        (Cuda(("cuDevicePrimaryCtxRetain", 46)), "Inconclusive", True, "exclusive"),
        (Cuda(("cuMemAlloc_v2", 2)), "Inconclusive", True, "memory"),
        (Cuda(("cuInit", 802)), "Inconclusive", False, "fabric"),
        (Cuda(("cuInit", 999)), "Inconclusive", False, "999"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_test_that_ran_can_fail(monkeypatch, cuda, verdict, harmless, words):
    monkeypatch.setattr(canary_child, "MEMORY_SLICE", 16 << 20)
    result = canary_child.Canary(cuda, lambda message: None).run(GPU)
    assert (result["verdict"], result["harmless"]) == (verdict, harmless)
    assert words in result["message"]


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        ("import time; time.sleep(30)", CanaryVerdict.INCONCLUSIVE),
        ("raise SystemExit(3)", CanaryVerdict.INCONCLUSIVE),
        ("""import time; print('{"launched": true}', flush=True); time.sleep(30)""", CanaryVerdict.FAILED),
    ],
)
def test_a_child_that_hangs_or_dies(program, verdict):
    result = asyncio.run(run_canary(GPU, DriverLibraries(), 1, command=(sys.executable, "-S", "-c", program)))
    assert (result.verdict, result.harmless) == (verdict, False)


def test_without_libcuda_it_is_inconclusive(tmp_path):
    result = asyncio.run(run_canary(GPU, DriverLibraries(tmp_path)))
    assert (result.verdict, result.harmless) == (CanaryVerdict.INCONCLUSIVE, False)
    assert "libcuda" in result.message
