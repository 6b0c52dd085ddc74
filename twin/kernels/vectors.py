"""Arithmetic on SIMD vectors, written out as LLVM instructions while a kernel compiles.

The elementary functions are polynomials, because calls into the C library take one number at a
time. Each is good to a few units in the last place.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

# Two AVX-512 registers: one works while the other waits for a square root.
WIDTH = 16

DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
BOOLS = ir.VectorType(ir.IntType(1), WIDTH)
_FLAGS = ["contract", "nsz"]
_INT32 = ir.VectorType(ir.IntType(32), WIDTH)
_INT64 = ir.VectorType(ir.IntType(64), WIDTH)


@dataclass(frozen=True)
class Vector:
    """`WIDTH` doubles. Each operation appends an instruction; comparisons give LLVM masks."""

    builder: Any
    value: Any

    def like(self, other: "Vector | float") -> "Vector":
        if isinstance(other, Vector):
            return other
        return Vector(self.builder, ir.Constant(DOUBLES, [float(other)] * WIDTH))

    def call(self, intrinsic: str) -> Self:
        name = f"llvm.{intrinsic}.v{WIDTH}f64"
        return type(self)(self.builder, call(self.builder, name, DOUBLES, self.value))

    def compare(self, relation: str, other: "Vector | float") -> Any:
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return compare(relation, self.value, self.like(other).value)

    def only_if(self, mask: Any, otherwise: "Vector | float") -> "Vector":
        chosen = self.builder.select(mask, self.value, self.like(otherwise).value)
        return Vector(self.builder, chosen)

    def _apply(self, instruction: str, other: "Vector | float") -> "Vector":
        emit = getattr(self.builder, instruction)
        return Vector(self.builder, emit(self.value, self.like(other).value, flags=_FLAGS))

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._apply("fadd", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._apply("fsub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._apply("fmul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._apply("fdiv", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value, flags=_FLAGS))

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def __lt__(self, other: "Vector | float") -> Any:
        return self.compare("<", other)

    def __gt__(self, other: "Vector | float") -> Any:
        return self.compare(">", other)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffled(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    indices = list(picks)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


def repeated(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    one = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return shuffled(builder, one, one, [0] * WIDTH)


def economised(series: Sequence[float], limit: float, degree: int) -> tuple[float, ...]:
    """A polynomial of low `degree` that follows a long Taylor `series` from 0 to `limit`."""
    # Only the terms past `degree` are fitted, so the leading ones take no rounding error.
    tail = Polynomial([0.0] * (degree + 1) + list(series[degree + 1 :]))
    fitted = tail.convert(kind=Chebyshev, domain=[0, limit]).cutdeg(degree).convert(kind=Polynomial)
    return tuple(np.add(series[: degree + 1], fitted.coef).tolist())


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule, on the even and the odd terms apart so that two chains run at once."""
    square = x * x
    even, odd = (_horner(square, coefficients[start::2]) for start in (0, 1))
    return odd * x + even


def _horner(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _odd_series(x: Vector, series: Sequence[float], limit: float, degree: int) -> Vector:
    """x + x³·series(x²), for |x| up to `limit`."""
    square = x * x
    return x * square * polynomial(square, economised(series, limit**2, degree)) + x


def log(x: Vector, plus: float = 0.0) -> Vector:
    """ln(x + plus) for a positive sum, with no digit of a small `x` lost to the addition."""
    builder, whole = x.builder, x + plus
    bits = builder.bitcast((whole * math.sqrt(2)).value, _INT64)
    biased = builder.lshr(bits, _integers(52))
    power = Vector(builder, builder.bitcast(builder.shl(biased, _integers(52)), DOUBLES))
    exponent = Vector(builder, builder.sitofp(builder.trunc(biased, _INT32), DOUBLES)) - 1023
    ratio = (x + (plus - power)) / (whole + power)
    atanh = _odd_series(ratio, [1 / n for n in range(3, 31, 2)], 3 - math.sqrt(8), 6)
    return exponent * math.log(2) + atanh * 2


def atan2(y: Vector, x: Vector) -> Vector:
    steep = abs(y) > abs(x)
    small, large = abs(x).only_if(steep, abs(y)), abs(y).only_if(steep, abs(x))
    limit = math.tan(math.pi / 8)
    turned = small > large * limit
    below = (small + large).only_if(turned, large)
    tangent = (small - large).only_if(turned, small) / below.only_if(below > 0, 1)
    angle = _odd_series(tangent, [(-1) ** n / (2 * n + 1) for n in range(1, 25)], limit, 10)
    angle = (angle + math.pi / 4).only_if(turned, angle)
    angle = (math.pi / 2 - angle).only_if(steep, angle)
    angle = (math.pi - angle).only_if(x < 0, angle)
    return (-angle).only_if(y < 0, angle)


def exp(x: Vector) -> Vector:
    builder = x.builder
    halvings = (x * (1 / math.log(2))).call("rint")
    rest = x - halvings * 0.6931471803691238 - halvings * 1.9082149292705877e-10  # ln 2, in two
    biased = builder.sext(builder.fptosi((halvings + 1023).value, _INT32), _INT64)
    power = Vector(builder, builder.bitcast(builder.shl(biased, _integers(52)), DOUBLES))
    value = polynomial(rest, [1 / math.factorial(n) for n in range(14)]) * power
    return x.like(0).only_if(x < -708, x.like(math.inf).only_if(x > 709, value))


def sin(x: Vector, half_turns: float = 0.0) -> Vector:
    """sin(x + π·half_turns), for |x| up to 1e7; past that, as good as `x` itself."""
    turns = (x * (1 / math.pi) + half_turns).call("rint")
    whole = turns - half_turns
    rest = x - whole * 3.141592651605606 - whole * 1.984187159361081e-09  # π, in two parts
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 14)]
    value = _odd_series(rest, series, math.pi / 2, 7)
    return (-value).only_if((turns * 0.5).compare("!=", (turns * 0.5).call("rint")), value)


def _integers(value: int) -> Any:
    return ir.Constant(_INT64, [value] * WIDTH)
