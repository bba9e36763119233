"""Random chains of fused multiply-adds. IEEE 754 says how each is rounded, so the host knows every bit."""

import math
from random import Random

from gpumend.node.cuda.load.formats import NumberFormat

LINKS = 32


def fma(x: float, factor: float, term: float, precision: int) -> float:
    """x * factor + term, rounded once to `precision` bits, with ties to even."""
    (a, a_unit), (b, b_unit), (c, c_unit) = x.as_integer_ratio(), factor.as_integer_ratio(), term.as_integer_ratio()
    exact = a * b * c_unit + c * a_unit * b_unit
    exponent = 1 - (a_unit * b_unit * c_unit).bit_length()  # The units are powers of two.
    excess = max(0, exact.bit_length() - precision)
    kept, lost = divmod(exact, 1 << excess)
    if 2 * lost + kept % 2 > 1 << excess:
        kept += 1
    return math.ldexp(kept, exponent + excess)


def _random_number(format: NumberFormat, exponent: int, random: Random) -> float:
    """A number of either sign with a full mantissa, from 2 ** exponent to twice that."""
    fraction = format.precision - 1
    return random.choice((-1, 1)) * math.ldexp(1 << fraction | random.getrandbits(fraction), exponent - fraction)


def random_case(format: NumberFormat, random: Random) -> bytes:
    """Five words: the start, the factor, the term, the chain's end, and the sum of the bits of all its links."""
    exponent = random.choice(format.exponents)
    start = _random_number(format, exponent, random)
    factor = _random_number(format, random.choice((-1, 0)), random)
    term = _random_number(format, exponent + random.randint(-8, 8), random)
    x, total = start, 0
    for _ in range(LINKS):
        x = fma(x, factor, term, format.precision)
        total += int.from_bytes(format.encode([x]), "little")
    return format.encode([start, factor, term, x]) + (total % (1 << 8 * format.size)).to_bytes(format.size, "little")
