"""The number formats that the load test multiplies in, and their bytes."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Encoder = Callable[[Sequence[float]], bytes]


def _packer(code: str) -> Encoder:
    return lambda values: struct.pack(f"<{len(values)}{code}", *values)


_float32 = _packer("f")


def _bfloat16(values: Sequence[float]) -> bytes:
    """The upper half of each FP32."""
    return memoryview(_float32(values)).cast("H")[1::2].tobytes()


def _e4m3(values: Sequence[float]) -> bytes:
    return bytes(map(_E4M3.__getitem__, values))


_E4M3 = {0.0: 0} | {
    (-1) ** sign * math.ldexp(8 + fraction, exponent - 10): sign << 7 | exponent << 3 | fraction
    for sign in (0, 1)
    for exponent in range(1, 15)
    for fraction in range(8)
}


@dataclass(frozen=True)
class NumberFormat:
    name: str
    ptx: str
    size: int
    """Bytes."""
    precision: int
    """It holds every integer of this many bits, beside the sign."""
    exponents: range
    """Such an integer may be scaled by these powers of two, and neither it nor a sum of products leaves the range."""
    encode: Encoder
    sum_ptx: str = "f32"
    """The type in which a tensor core adds up products."""
    sum_precision: int = 24
    """The bits that it keeps while it does."""
    encode_sums: Encoder = _float32

    @property
    def sum_size(self) -> int:
        return 8 if self.sum_ptx == "f64" else 4


FP32 = NumberFormat("FP32", "f32", 4, 24, range(-40, 41), _float32)
FP64 = NumberFormat("FP64", "f64", 8, 53, range(-400, 401), _packer("d"), "f64", 53, _packer("d"))
TF32 = NumberFormat("TF32", "tf32", 4, 11, range(-40, 41), _float32)
FP16 = NumberFormat("FP16", "f16", 2, 11, range(-14, 5), _packer("e"))
BF16 = NumberFormat("BF16", "bf16", 2, 8, range(-40, 41), _bfloat16)
INT8 = NumberFormat("INT8", "s8", 1, 7, range(1), _packer("b"), "s32", 31, _packer("i"))
# Ada and Hopper keep only about 14 bits of a sum of FP8 products, although they return it as FP32.
FP8 = NumberFormat("FP8", "e4m3", 1, 4, range(-6, 5), _e4m3, sum_precision=13)

FORMATS = (FP32, FP64, TF32, FP16, BF16, INT8, FP8)
