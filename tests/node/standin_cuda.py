"""A stand-in for libcuda that is enough for the load test. Its kernels compute nothing, and report what a test says.

The kernels themselves run in tests/gpu.
"""

import ctypes
import re
import struct
from itertools import count

from gpumend.node.cuda import libcuda
from gpumend.node.cuda.load import memory

SMS = 4
GIB = 1 << 30


class StandInCuda:
    def __init__(self, capability: int = 80, free: int = 4 * GIB, free_sms: int = SMS, integrated: int = 0) -> None:
        self.fails = lambda call: 0
        """The error code that a call returns."""
        self.newest_ptx = 9.0
        self.wrong = lambda ptx: None
        """What a kernel finds: the count, the expected and the found word, and where."""
        self.launches = 0
        self.allocated: dict[int, int] = {}
        self._attributes = {
            libcuda.MULTIPROCESSOR_COUNT: SMS,
            libcuda.CAPABILITY_MAJOR: capability // 10,
            libcuda.CAPABILITY_MINOR: capability % 10,
            libcuda.INTEGRATED: integrated,
        }
        self._free, self._free_sms = free, free_sms
        self._pointers = count(1 << 60, 1 << 40)
        self._pinned: list[ctypes.Array] = []
        self._modules: list[str] = []
        self._report, self._report_at = bytearray(32 + 1024), 0
        self._written = (0, 0, 0)

    def __getattr__(self, name):
        work = getattr(self, f"_{name}") if hasattr(StandInCuda, f"_{name}") else lambda *arguments: None
        return lambda *arguments: self.fails(name) or work(*arguments)

    def _cuDeviceGetAttribute(self, value, number, _):
        value._obj.value = self._attributes[number]

    def _cuMemGetInfo_v2(self, free, _):
        free._obj.value = self._free

    def _cuMemAlloc_v2(self, pointer, size):
        pointer._obj.value = next(self._pointers)
        self.allocated[pointer._obj.value] = size.value

    def _cuMemFree_v2(self, pointer):
        del self.allocated[pointer.value]

    def _cuMemAllocHost_v2(self, pointer, size):
        self._pinned.append(ctypes.create_string_buffer(size.value))
        pointer._obj.value = ctypes.addressof(self._pinned[-1])

    def _cuModuleLoadData(self, module, ptx):
        self._modules.append(ptx.decode())
        module._obj.value = len(self._modules)
        return 222 if float(re.search(r"\.version (\S+)", ptx.decode())[1]) > self.newest_ptx else 0

    def _cuModuleGetFunction(self, function, module, _):
        function._obj.value = module.value

    def _cuOccupancyMaxActiveBlocksPerMultiprocessor(self, blocks, *_):
        blocks._obj.value = 2

    def _cuEventElapsedTime(self, milliseconds, *_):
        milliseconds._obj.value = 1.0

    def _cuLaunchKernel(self, function, *rest):
        self.launches += 1
        ptx, parameters = self._modules[function.value - 1], rest[-2]
        if ".param .u64 seed" in ptx:
            _, data, _, offset, seed, _, write = (ctypes.c_uint64.from_address(at).value for at in parameters)
            if write:
                self._written = (data, offset, seed)
                return
        self._report[32 : 32 + self._free_sms] = b"\1" * self._free_sms
        if wrong := self.wrong(ptx):
            self._report[:32] = struct.pack("<4Q", *wrong)

    def _cuMemsetD8Async(self, pointer, _, size, __):
        self._report, self._report_at = bytearray(size.value), pointer.value

    def _cuMemcpyAsync(self, target, source, size, _):
        data, offset, seed = self._written
        if source.value == self._report_at:
            ctypes.memmove(target.value, bytes(self._report), size.value)
        elif target.value < 1 << 60:  # a piece of the pattern, to the host
            first = offset + source.value - data
            words = struct.pack("<1024Q", *(memory.pattern(first + 8 * word, seed) for word in range(1024)))
            ctypes.memmove(target.value, words, len(words))
