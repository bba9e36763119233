"""The known answers, against a slow reckoning from the bytes that the GPU is given."""

import math
import re
import struct
from fractions import Fraction
from random import Random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpumend.node.cuda.load import chains, kernels, matrices
from gpumend.node.cuda.load.formats import BF16, FP8, FP16, FP32, FP64, INT8, TF32, NumberFormat
from gpumend.node.cuda.load.matrices import Shape

# The bits of the exponent, the bits of the mantissa that the hardware reads, and the bits that it ignores.
LAYOUTS = {"f32": (8, 23, 0), "f64": (11, 52, 0), "tf32": (8, 10, 13), "f16": (5, 10, 0), "bf16": (8, 7, 0)}
LAYOUTS["e4m3"] = (4, 3, 0)


def decode(data: bytes, type: str) -> list[Fraction]:
    if type in ("s8", "s32"):
        return [Fraction(value) for (value,) in struct.iter_unpack("<b" if type == "s8" else "<i", data)]
    exponent_bits, mantissa_bits, ignored = LAYOUTS[type]
    size, values = (1 + exponent_bits + mantissa_bits + ignored) // 8, []
    for at in range(0, len(data), size):
        rest, mantissa = divmod(int.from_bytes(data[at : at + size], "little") >> ignored, 1 << mantissa_bits)
        sign, exponent = divmod(rest, 1 << exponent_bits)
        assert 0 < exponent < (1 << exponent_bits) - 1 or exponent == mantissa == 0, "neither normal nor zero"
        scale = Fraction(2) ** (exponent - (1 << exponent_bits - 1) + 1 - mantissa_bits)
        values.append((-1) ** sign * ((1 << mantissa_bits) + mantissa) * scale if exponent else Fraction(0))
    return values


def shapes_in_use() -> dict[str, Shape]:
    with pytest.MonkeyPatch.context() as patch:
        shapes, found = [], {}
        patch.setattr(matrices, "random_case", lambda shape, _: shapes.append(shape) or b"")
        for kernel in kernels.for_card(90):
            if kernel.instruction != "fma":
                kernel.random_data(Random())
                found[f"{kernel.format.name}-{kernel.instruction}"] = shapes[-1]
    return found


SHAPES = shapes_in_use()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_products_answer_is_the_exact_sum_over_every_pair_of_tiles(shape):
    random, format = Random(1), shape.format
    data = matrices.random_case(shape, random)
    assert len(data) == shape.size
    assert data != matrices.random_case(shape, random)

    def row(at: int, index: int) -> list[Fraction]:
        return decode(data[at + index * shape.k * format.size :][: shape.k * format.size], format.ptx)

    pairs = [pair for turn in range(shape.b_tiles) for pair in shape.pairs(turn)]
    assert len(pairs) * shape.k == shape.depth
    for _ in range(8):
        i, j = random.randrange(shape.m), random.randrange(shape.n)
        products = [x * y for a, b in pairs for x, y in zip(row(shape.a_at(a), i), row(shape.b_at(b), j), strict=True)]
        at = shape.answer_at(j // shape.panel) + (i * shape.panel + j % shape.panel) * format.sum_size
        assert decode(data[at : at + format.sum_size], format.sum_ptx) == [sum(products)]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_no_sum_can_need_rounding(shape):
    for seed in range(200):
        a_bits, b_bits = matrices._input_bits(shape, Random(seed))
        assert 2 <= min(a_bits, b_bits) <= max(a_bits, b_bits) <= shape.format.precision
        assert shape.depth * (2**a_bits - 1) * (2**b_bits - 1) < 2**shape.format.sum_precision


@pytest.mark.parametrize("format", [FP64, TF32, FP16, BF16, INT8, FP8], ids=lambda format: format.name)
def test_a_format_holds_its_integers_at_both_ends_of_its_range(format: NumberFormat):
    largest = 2**format.precision - 1
    for exponent in (format.exponents[0], format.exponents[-1]):
        values = [integer * 2**exponent for integer in (0, 1, -1, 5, largest, -largest)]
        assert decode(format.encode(values), format.ptx) == values


def test_the_answers_set_and_clear_every_bit_of_a_word():
    shape = SHAPES["BF16-wgmma"]
    answer = memoryview(matrices.random_case(shape, Random(2))[shape.answer_at(0) :]).cast("I")
    for bit in range(32):
        assert {word >> bit & 1 for word in answer} == {0, 1}, bit


def nearest_fp32(exact: Fraction) -> float:
    [bits] = struct.unpack("<I", struct.pack("<f", abs(exact)))
    near = {word: struct.unpack("<f", struct.pack("<I", word))[0] for word in range(max(0, bits - 1), bits + 2)}
    return math.copysign(near[min(near, key=lambda word: (abs(Fraction(near[word]) - abs(exact)), word % 2))], exact)


def numbers(width: int):
    return st.floats(2.0**-20, 2.0**20, width=width).flatmap(lambda x: st.sampled_from((x, -x)))


@given(numbers(32), numbers(32), numbers(32))
@example(1 + 2**-23, 1 - 2**-23, -1.0)  # a rounded product would give 0
@example(1.0, 2.0**-24, 1.0)  # a tie, down to even
@example(-1.0, 2.0**-24, -1 - 2**-23)  # a tie, away to even
@example(1 + 2**-23, 2**-24 - 2**-47, 1 + 2**-23)  # rounding to FP64 first would make it a tie
def test_fma_rounds_once_in_fp32(x, factor, term):
    assert chains.fma(x, factor, term, 24) == nearest_fp32(Fraction(x) * Fraction(factor) + Fraction(term))


@given(numbers(64), numbers(64), numbers(64))
def test_fma_rounds_once_in_fp64(x, factor, term):
    assert chains.fma(x, factor, term, 53) == float(Fraction(x) * Fraction(factor) + Fraction(term))


@pytest.mark.parametrize(("format", "rounded"), [(FP32, nearest_fp32), (FP64, float)], ids=["FP32", "FP64"])
def test_a_chains_answer_is_its_end_and_the_sum_of_its_links(format, rounded):
    for seed in range(20):
        data = chains.random_case(format, Random(seed))
        x, factor, term, end = decode(data[: 4 * format.size], format.ptx)
        total = 0
        for _ in range(chains.LINKS):
            x = Fraction(rounded(x * factor + term))
            total += int.from_bytes(format.encode([float(x)]), "little")
        assert (end, int.from_bytes(data[4 * format.size :], "little")) == (x, total % 256**format.size)


@pytest.mark.parametrize("name", SHAPES)
def test_a_kernel_is_credited_with_the_instructions_that_it_has(name):
    [kernel] = [kernel for kernel in kernels.for_card(90) if name == f"{kernel.format.name}-{kernel.instruction}"]
    sizes = re.findall(r"^ *(?:wgmma\.mma_async|wmma\.mma|mma)\.\S*m(\d+)n(\d+)k(\d+)", kernel.ptx, re.MULTILINE)
    # The four warps of a block each run a warp's instruction. They run wgmma together, once in each turn.
    times = SHAPES[name].b_tiles if kernel.instruction == "wgmma" else 4
    assert kernel.operations == times * sum(2 * int(m) * int(n) * int(k) for m, n, k in sizes)
