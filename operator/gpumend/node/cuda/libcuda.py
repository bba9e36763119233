"""Calls libcuda through ctypes, and says what its error codes mean. Only a child process may use it."""

import contextlib
import ctypes
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from gpumend.node.children import library

# Values of CUdevice_attribute.
MULTIPROCESSOR_COUNT = 16
INTEGRATED = 18
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76

OUT_OF_MEMORY = 2
CANNOT_COMPILE = {
    **dict.fromkeys((209, 218, 222), "the driver does not take the test's PTX"),
    **dict.fromkeys((221, 223), "the driver's PTX compiler is missing or switched off"),
}
HARMLESS = {
    OUT_OF_MEMORY: "its memory is in use",
    46: "it is in exclusive or prohibited compute mode, and not ours",
    216: "it is in exclusive use",
    **CANNOT_COMPILE,
    **dict.fromkeys(range(805, 811), "it belongs to an MPS server"),
}
BROKEN = {214: "an uncorrectable ECC error", 220: "an uncorrectable NVLink error", 226: "a contained memory error"}
NOT_READY = {
    100: "CUDA sees no GPU",
    101: "CUDA does not see this GPU",
    802: "the NVSwitch fabric is not ready; is Fabric Manager running?",
    803: "libcuda and the kernel module have different versions",
}


class CudaCallError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"CUDA error {code} in {call}")
        self.code = code


def load(directory: str | None) -> ctypes.CDLL:
    """Loads libcuda, and the PTX compiler that it will ask for. Raises OSError."""
    for compiler in ("libnvidia-gpucomp", "libnvidia-ptxjitcompiler") if directory else ():
        with contextlib.suppress(OSError):
            library.load(directory, compiler)
    return library.load(directory, "libcuda")


class Cuda:
    """One GPU. Every method raises CudaError."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._device = c_int()

    def call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self._library, name)(*arguments):
            raise CudaCallError(name, code)

    def open(self, pci: str | None) -> None:
        """Makes a context on the GPU at this address or, without one, on the first device that CUDA can see."""
        context = c_void_p()
        self.call("cuInit", 0)
        if pci:
            self.call("cuDeviceGetByPCIBusId", byref(self._device), f"{pci}.0".encode())
        else:
            self.call("cuDeviceGet", byref(self._device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self.call("cuCtxSetCurrent", context)

    def attribute(self, number: int) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), number, self._device)
        return value.value

    def compile(self, ptx: bytes, entry: str) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), ptx)
        self.call("cuModuleGetFunction", byref(function), module, entry.encode())
        return function

    def allocate(self, size: int) -> int:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address.value

    def launch(self, function: c_void_p, blocks: int, threads: int, *values: c_uint32 | c_uint64) -> None:
        parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
