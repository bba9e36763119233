"""Writes the load test's kernels: the templates in ptx/, with their repeated lines filled in.

Each asks for the oldest PTX version and target that has its instructions. The driver compiles it for any later card,
except that wgmma exists only on Hopper.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from random import Random
from string import Template

from gpumend.node.cuda.load import chains, matrices
from gpumend.node.cuda.load.formats import BF16, FP8, FP16, FP32, FP64, INT8, TF32, NumberFormat
from gpumend.node.cuda.load.matrices import Shape

ENTRY = "test"
THREADS = 128
PATTERN_MULTIPLIER = 0x9E3779B97F4A7C15  # Any odd number with well-mixed bits.
_HOPPER = 90
_WARP_CASES = 4
_CHAIN_CASES = 256


@dataclass(frozen=True)
class Kernel:
    """A kernel that computes in one number format, round after round, and compares each result with the answer."""

    format: NumberFormat
    instruction: str
    ptx: str
    random_data: Callable[[Random], bytes]
    """Makes new inputs, with their answers."""
    operations: int
    """What one block does in one round. A multiply-add counts as two."""


def for_card(capability: int) -> list[Kernel]:
    """The kernels for a compute capability such as 90. A format's fastest comes first."""
    kernels = [_wgmma(format) for format in (BF16, FP16, TF32, INT8, FP8)] if capability == _HOPPER else []
    kernels += [_fma(FP32), _fma(FP64)]
    kernels += [_wmma(format, way) for format, way in _WMMA.items() if capability >= way.capability]
    return [*kernels, _mma_fp8()] if capability >= 89 else kernels


def pattern() -> str:
    """The kernel that writes or checks the memory pattern."""
    words = [
        line
        for word in (0, 1)
        for line in (
            f"add.u64 %e{word}, %place{word}, %seed;",
            f"mul.lo.u64 %e{word}, %e{word}, {PATTERN_MULTIPLIER:#x};",
            f"shr.u64 %high, %e{word}, 32;",
            f"xor.b64 %e{word}, %e{word}, %high;",
            f"xor.b64 %e{word}, %e{word}, %mask;",
        )
    ]
    compare = [
        line for word in (0, 1) for line in (*_compare([word], "b64"), f"@%differs mov.u64 %where, %place{word};")
    ]
    parameters = ", ".join(f".param .u64 {name}" for name in ("size", "offset", "seed", "mask", "write"))
    return _write("pattern", "6.0", "sm_50", 64, parameters, words=words, compare=compare)


def _write(
    name: str, version: str, target: str, bits: int, parameters: str = ".param .u32 rounds", **parts: int | list[str]
) -> str:
    def fill(name: str, **values: object) -> str:
        template = Template(files(__package__).joinpath("ptx", f"{name}.ptx").read_text())
        return template.substitute(values, bits=bits, threads=THREADS)

    body = fill(name, **{key: "\n    ".join(part) if isinstance(part, list) else part for key, part in parts.items()})
    return fill("frame", version=version, target=target, parameters=parameters, body=body)


def _registers(name: str, group: int, size: int) -> str:
    """One group of consecutive registers: `{%a4, %a5}` is group 2 of size 2."""
    return "{" + ", ".join(f"%{name}{group * size + index}" for index in range(size)) + "}"


def _compare(words: Iterable[int], type: str) -> list[str]:
    """Compares the results in %d with the answers in %e, without a branch."""
    # As floats, two words are equal only with equal bits, or as +0 and -0. PTX leaves the sign of a zero sum open.
    test = "neu" if type.startswith("f") else "ne"
    return [
        line
        for word in words
        for line in (
            f"setp.{test}.{type} %differs, %d{word}, %e{word};",
            "@%differs add.u32 %wrong, %wrong, 1;",
            f"@%differs mov.b{type[1:]} %found, %d{word};",
            f"@%differs mov.b{type[1:]} %expected, %e{word};",
        )
    ]


def _fma(format: NumberFormat) -> Kernel:
    bits = 8 * format.size
    link = [f"fma.rn.{format.ptx} %d0, %d0, %factor, %term;", f"add.u{bits} %d1, %d1, %d0;"]
    ptx = _write(
        "fma",
        "6.0",
        "sm_50",
        bits,
        size=format.size,
        cases=_CHAIN_CASES,
        chain=link * chains.LINKS,
        compare=_compare((1, 0), f"b{bits}"),
    )

    def random_data(random: Random) -> bytes:
        return b"".join(chains.random_case(format, random) for _ in range(_CHAIN_CASES))

    return Kernel(format, "fma", ptx, random_data, 2 * chains.LINKS * THREADS)


@dataclass(frozen=True)
class _Wmma:
    capability: int
    version: str
    side: int
    """Both m and n of one instruction."""
    k: int
    registers: int
    """That hold one thread's share of a tile."""


_WMMA = {
    BF16: _Wmma(80, "7.0", side=16, k=16, registers=4),
    FP16: _Wmma(70, "6.3", side=16, k=16, registers=8),
    TF32: _Wmma(80, "7.0", side=16, k=8, registers=4),
    INT8: _Wmma(72, "6.3", side=16, k=16, registers=2),
    FP64: _Wmma(80, "7.0", side=8, k=4, registers=1),
}


def _wmma(format: NumberFormat, way: _Wmma) -> Kernel:
    """wmma compiles to the instructions of mma.sync, and hides how each generation spreads a tile over a warp."""
    shape = Shape(format, m=way.side, n=2 * way.side, k=way.k, panel=way.side, a_tiles=16, b_tiles=4)
    size, sums, results = f"m{way.side}n{way.side}k{way.k}", format.sum_ptx, way.side**2 // 32
    types = "f32.f32" if format is FP16 else f"{sums}.{format.ptx}.{format.ptx}.{sums}"

    def load(matrix: str, order: str, type: str, registers: str, at: int, stride: int) -> str:
        return f"wmma.load.{matrix}.sync.aligned.{order}.{size}.global.{type} {registers}, [%at + {at}], {stride};"

    loads = [
        load("a", "row", format.ptx, _registers("a", tile, way.registers), shape.a_at(tile), shape.k)
        for tile in range(shape.a_tiles)
    ]
    for panel in range(shape.panels):
        for tile in range(shape.b_tiles):
            registers = _registers("b", tile * shape.panels + panel, way.registers)
            loads.append(load("b", "col", format.ptx, registers, shape.b_at(tile, panel), shape.k))
        loads.append(load("c", "row", sums, _registers("e", panel, results), shape.answer_at(panel), shape.panel))
    instruction = f"wmma.mma.sync.aligned.row.col.{size}.{types}"
    return _warp_product(shape, instruction, way.version, way.capability, loads, way.registers, way.registers)


def _mma_fp8() -> Kernel:
    """wmma has no FP8. In mma.sync, each thread of a warp holds 8 of the 256 bytes of eight rows."""
    shape = Shape(FP8, m=16, n=32, k=32, panel=8, a_tiles=2, b_tiles=2)
    loads = []
    for tile in range(shape.a_tiles):
        # A's registers alternate between the upper eight rows and the lower.
        for half in (0, 1):
            registers = f"{{%a{4 * tile + half}, %a{4 * tile + half + 2}}}"
            loads.append(_load_pair(registers, shape.a_at(tile) + 256 * half))
    for panel in range(shape.panels):
        for tile in range(shape.b_tiles):
            loads.append(_load_pair(_registers("b", tile * shape.panels + panel, 2), shape.b_at(tile, panel)))
        loads += _load_answer(shape, panel)
    return _warp_product(shape, "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", "8.4", 89, loads, 4, 2)


def _load_pair(registers: str, at: int) -> str:
    return f"ld.global.v2.b32 {registers}, [%mine + {at}];"


def _load_answer(shape: Shape, panel: int) -> list[str]:
    """Loads a thread's four words of a panel that is eight columns wide."""
    return [_load_pair(_registers("e", 2 * panel + half, 2), shape.answer_at(panel) + 256 * half) for half in (0, 1)]


def _warp_product(
    shape: Shape, instruction: str, version: str, capability: int, loads: list[str], a_size: int, b_size: int
) -> Kernel:
    """`a_size` and `b_size` are the registers in the instruction's operands."""
    bits, results = 8 * shape.format.sum_size, shape.m * shape.n // 32
    multiply = []
    for a, b in chain.from_iterable(map(shape.pairs, range(shape.b_tiles))):
        for panel in range(shape.panels):
            left, right = _registers("a", a, a_size), _registers("b", b * shape.panels + panel, b_size)
            sums = _registers("d", panel, results // shape.panels)
            multiply.append(f"{instruction} {sums}, {left}, {right}, {sums};")
    ptx = _write(
        "warp_product",
        version,
        f"sm_{capability}",
        bits,
        a_registers=shape.a_tiles * a_size,
        b_registers=shape.b_tiles * shape.panels * b_size,
        results=results,
        cases=_WARP_CASES,
        case_bytes=shape.size,
        load=loads,
        clear=[f"mov.b{bits} %d{word}, 0;" for word in range(results)],
        multiply=multiply,
        compare=_compare(range(results), shape.format.sum_ptx),
    )

    def random_data(random: Random) -> bytes:
        return b"".join(matrices.random_case(shape, random) for _ in range(_WARP_CASES))

    return Kernel(shape.format, instruction.partition(".")[0], ptx, random_data, shape.operations * THREADS // 32)


def _wgmma(format: NumberFormat) -> Kernel:
    a_tiles, b_tiles = (2, 2) if format is FP8 else (8, 4)  # FP8's short sums have room for few products.
    shape = Shape(format, m=64, n=256, k=32 // format.size, panel=8, a_tiles=a_tiles, b_tiles=b_tiles)
    results = shape.m * shape.n // THREADS
    instruction = f"wgmma.mma_async.sync.aligned.m64n256k{shape.k}.{format.sum_ptx}.{format.ptx}.{format.ptx}"
    # Floats take a sign for A and for B, and those of 16 bits also whether to transpose each.
    options = "" if format is INT8 else ", 1, 1, 0, 0" if format.size == 2 else ", 1, 1"
    ptx = _write(
        "warpgroup_product",
        "8.0",
        "sm_90a",
        32,
        tile_bytes=shape.answer_at(0),
        a_tiles=a_tiles,
        b_tiles=b_tiles,
        results=results,
        describe=[
            *(f"add.u64 %a{tile}, %descriptor, {shape.a_at(tile) // 16};" for tile in range(a_tiles)),
            *(f"add.u64 %b{tile}, %descriptor, {shape.b_at(tile) // 16};" for tile in range(b_tiles)),
        ],
        multiply=[
            f"{instruction} {_registers('d', 0, results)}, %a{a}, %b{b}, {1 if a else '%adding'}{options};"
            for a, b in shape.pairs(0)
        ],
        rotate=[f"mov.u64 %b{tile}, %b{tile + 1};" for tile in range(b_tiles - 1)],
        last_b=b_tiles - 1,
        compare=[
            line
            for panel in range(shape.panels)
            for line in (*_load_answer(shape, panel), *_compare(range(4 * panel, 4 * panel + 4), format.sum_ptx))
        ],
    )
    return Kernel(format, "wgmma", ptx, lambda random: matrices.random_case(shape, random), shape.operations)
