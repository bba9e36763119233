"""The load test's child, with a fault planted on the GPU. usage: faulty_load.py FAULT [the child's arguments]

The comparisons are the product's own. Only what they are given is changed.
"""

import ctypes
import dataclasses
import sys

from gpumend.node.cuda.load import child, gpu, kernels, memory
from gpumend.node.cuda.load.formats import FORMATS

SMS = {format.name: 1 + 2 * index for index, format in enumerate(FORMATS)}
"""Where each format goes wrong."""
BYTE = 123_456_789
"""Within a region."""
BIT = 0x10
WALKED_REGION = 2


def edit_kernels(edit) -> None:
    real = kernels.for_card

    def for_card(capability):
        found = real(capability)
        return [dataclasses.replace(kernel, ptx=edit(kernel, found)) for kernel in found]

    kernels.for_card = for_card


def before_comparing(ptx: str, lines: str) -> str:
    assert ptx.count("// Compare.") == 1
    return ptx.replace("// Compare.", lines)


def flip_a_result(which: int) -> None:
    """Flips the lowest bit of one result, once, on one SM, in each format's first or last kernel."""

    def edit(kernel, all_kernels):
        if kernel is not [other for other in all_kernels if other.format is kernel.format][which]:
            return kernel.ptx
        flip = f"""{{
            .reg .pred %now;
            .reg .u32 %done;
            setp.eq.u32 %now, %sm, {SMS[kernel.format.name]};
            setp.eq.and.u32 %now, %thread, 77, %now;
            setp.eq.and.u32 %now, %round, 100, %now;
            mov.u32 %done, 1;
            @%now atom.global.exch.b32 %done, [flipped], 1;
            setp.eq.u32 %now, %done, 0;
            @%now xor.b{8 * kernel.format.sum_size} %d0, %d0, 1;
        }}"""
        return before_comparing(kernel.ptx, flip).replace(".visible", ".global .u32 flipped;\n.visible")

    edit_kernels(edit)


def flip_in_memory() -> None:
    """Flips one bit of the card's memory just before it is checked: in the walk, and after each kind of copy."""
    real_check, done = memory.Memory._check, set()

    def check(self, region, *arguments):
        part = sys._getframe(1).f_code.co_qualname.split(".")[1]
        if part not in done and (part != "walk" or region is self._regions[WALKED_REGION]):
            done.add(part)
            byte, at, one = ctypes.c_uint8(), ctypes.c_uint64(region.pointer + BYTE), ctypes.c_size_t(1)
            self._gpu._cuda.call("cuMemcpyDtoH_v2", ctypes.byref(byte), at, one)
            byte.value ^= BIT
            self._gpu._cuda.call("cuMemcpyHtoD_v2", at, ctypes.byref(byte), one)
        real_check(self, region, *arguments)

    memory.Memory._check = check


def err_the_same_way_every_time() -> None:
    """Every SM rounds FP32 towards zero, and both writes and expects a wrong pattern."""
    edit_kernels(lambda kernel, _: kernel.ptx.replace("fma.rn.f32", "fma.rz.f32"))
    wrong = kernels.pattern().replace("%e1, 32;", "%e1, 31;")
    kernels.pattern = lambda: wrong


def in_fp32(lines: str) -> None:
    edit_kernels(lambda kernel, _: before_comparing(kernel.ptx, lines) if kernel.format.name == "FP32" else kernel.ptx)


def hang() -> None:
    gpu.KERNEL_TIMEOUT = 2.0
    in_fp32("{ .reg .u64 %t, %end; mov.u64 %end, %globaltimer; add.u64 %end, %end, 30000000000;"
            "SPIN: mov.u64 %t, %globaltimer; setp.lt.u64 %again, %t, %end; @%again bra SPIN; ret; }")  # fmt: skip


FAULTS = {
    "first-kernels": lambda: (flip_a_result(0), flip_in_memory()),
    "last-kernels": lambda: flip_a_result(-1),
    "every-time": err_the_same_way_every_time,
    "hang": hang,
}

if __name__ == "__main__":
    FAULTS[sys.argv.pop(1)]()
    child.main()
