"""Random matrix products whose answer is known to the bit.

Tensor cores round in ways that differ between generations. So each input is an integer times its row's power of two,
small enough that no sum needs rounding, in whatever order it is added up. Python's integers then give the answer.

A kernel multiplies every tile of A with every tile of B and adds up the products. The host gets the same from one
product, of the sum of A's tiles and the sum of B's.
"""

from dataclasses import dataclass
from operator import mul
from random import Random

from gpumend.node.cuda.load.formats import NumberFormat

_ONE_SIGN_SHARE = 0.25
"""Of the rows. Mixed signs cancel, so only where two such rows meet does a sum need every bit of its mantissa."""


@dataclass(frozen=True)
class Shape:
    """A case in memory: the tiles of A (m by k), the tiles of B (transposed: n by k), and the answer (m by n).

    All are stored by rows. The answer is cut into panels of a few columns, one after the other.
    """

    format: NumberFormat
    m: int
    n: int
    k: int
    panel: int
    a_tiles: int
    b_tiles: int

    @property
    def panels(self) -> int:
        return self.n // self.panel

    @property
    def depth(self) -> int:
        """How many products make up one word of the answer."""
        return self.a_tiles * self.b_tiles * self.k

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.depth

    def a_at(self, tile: int) -> int:
        return tile * self.m * self.k * self.format.size

    def b_at(self, tile: int, panel: int = 0) -> int:
        return self.a_at(self.a_tiles) + (tile * self.n + panel * self.panel) * self.k * self.format.size

    def answer_at(self, panel: int) -> int:
        return self.b_at(self.b_tiles) + panel * self.m * self.panel * self.format.sum_size

    @property
    def size(self) -> int:
        return self.answer_at(self.panels)

    def pairs(self, turn: int) -> list[tuple[int, int]]:
        """Each tile of A with one of B. In `b_tiles` turns it meets them all.

        Both tiles change from one pair to the next, which draws more power.
        """
        return [(a, (a + turn) % self.b_tiles) for a in range(self.a_tiles)]


@dataclass(frozen=True)
class _Row:
    """One row of a matrix, in each of its tiles."""

    tiles: list[list[int]]
    scale: float

    def total(self) -> list[int]:
        return list(map(sum, zip(*self.tiles, strict=True)))


def _random_row(shape: Shape, tiles: int, bits: int, random: Random) -> _Row:
    limit = 1 << bits
    integers = range(1 - limit, limit)
    if random.random() < _ONE_SIGN_SHARE:
        integers = random.choice((range(limit // 2, limit), range(-limit // 2, -limit, -1)))
    scale = 2 ** random.choice(shape.format.exponents)
    return _Row([random.choices(integers, k=shape.k) for _ in range(tiles)], scale)


def _input_bits(shape: Shape, random: Random) -> tuple[int, int]:
    """Shares out between A and B the bits that a product may have."""
    precision = shape.format.precision
    both = min(2 * precision, shape.format.sum_precision - (shape.depth - 1).bit_length())
    widest = min(precision, both - 2)
    a_bits = random.randint(both - widest, widest)
    return a_bits, both - a_bits


def random_case(shape: Shape, random: Random) -> bytes:
    a_bits, b_bits = _input_bits(shape, random)
    a = [_random_row(shape, shape.a_tiles, a_bits, random) for _ in range(shape.m)]
    b = [_random_row(shape, shape.b_tiles, b_bits, random) for _ in range(shape.n)]
    inputs = [
        integer * row.scale
        for rows, tiles in ((a, shape.a_tiles), (b, shape.b_tiles))
        for tile in range(tiles)
        for row in rows
        for integer in row.tiles[tile]
    ]
    a_totals, b_totals = ([(row.total(), row.scale) for row in rows] for rows in (a, b))
    answer = [
        sum(map(mul, left, right)) * left_scale * right_scale
        for column in range(0, shape.n, shape.panel)
        for left, left_scale in a_totals
        for right, right_scale in b_totals[column : column + shape.panel]
    ]
    return shape.format.encode(inputs) + shape.format.encode_sums(answer)
