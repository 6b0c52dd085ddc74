"""Arithmetic on SIMD vectors, written out as LLVM instructions while a kernel compiles.

The elementary functions are polynomials, because calls into the C library take one number at a
time. Each is good to a few units in the last place. Single doubles also go to NVIDIA's compiler,
which lacks `fneg`, `fabs` and `rint`.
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
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@dataclass(frozen=True)
class Vector:
    """`WIDTH` doubles, or one. Each operation appends an instruction; comparisons give masks."""

    builder: Any
    value: Any

    def like(self, other: "Vector | float") -> "Vector":
        if isinstance(other, Vector):
            return other
        return Vector(self.builder, self.constant(ir.DoubleType(), float(other)))

    @property
    def is_wide(self) -> bool:
        return bool(self.value.type == DOUBLES)

    def of(self, element: Any) -> Any:
        """The type that holds as many of `element` as this holds doubles."""
        return ir.VectorType(element, WIDTH) if self.is_wide else element

    def constant(self, element: Any, value: float) -> Any:
        return ir.Constant(self.of(element), [value] * WIDTH if self.is_wide else value)

    def call(self, intrinsic: str) -> Self:
        name = f"llvm.{intrinsic}.v{WIDTH}f64" if self.is_wide else f"llvm.{intrinsic}.f64"
        return type(self)(self.builder, call(self.builder, name, self.value.type, self.value))

    def rounded(self) -> "Vector":
        """To the nearest whole number."""
        return self.call("rint") if self.is_wide else (self + 1.5 * 2**52) - 1.5 * 2**52

    def times(self, partial: "Vector | float") -> "Vector":
        """The product for the chain rule, which LLVM may drop where it knows that this is 0."""
        flags = [*_FLAGS, "nnan"]
        return Vector(
            self.builder, self.builder.fmul(self.value, self.like(partial).value, flags=flags)
        )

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
        return self.like(-0.0) - self

    def __abs__(self) -> "Vector":
        if self.is_wide:
            return self.call("fabs")
        bits = self.builder.and_(self.builder.bitcast(self.value, _INT64), _INT64(2**63 - 1))
        return Vector(self.builder, self.builder.bitcast(bits, self.value.type))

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


def polynomial(x: Vector, coefficients: Sequence[Vector | float]) -> Vector:
    """Horner's rule, on the even and the odd terms apart so that two chains run at once."""
    square = x * x
    even, odd = (_horner(square, coefficients[start::2]) for start in (0, 1))
    return odd * x + even


def _horner(x: Vector, coefficients: Sequence[Vector | float]) -> Vector:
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
    bits = builder.bitcast((whole * math.sqrt(2)).value, x.of(_INT64))
    biased = builder.lshr(bits, x.constant(_INT64, 52))
    power = _power_of_two(x, biased)
    exponent = (
        Vector(builder, builder.sitofp(builder.trunc(biased, x.of(_INT32)), x.value.type)) - 1023
    )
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
    halvings = (x * (1 / math.log(2))).rounded()
    rest = x - halvings * 0.6931471803691238 - halvings * 1.9082149292705877e-10  # ln 2, in two
    biased = builder.sext(builder.fptosi((halvings + 1023).value, x.of(_INT32)), x.of(_INT64))
    power = _power_of_two(x, biased)
    value = polynomial(rest, [1 / math.factorial(n) for n in range(14)]) * power
    return x.like(0).only_if(x < -708, x.like(math.inf).only_if(x > 709, value))


def sin(x: Vector, half_turns: float = 0.0) -> Vector:
    """sin(x + π·half_turns), for |x| up to 1e7; past that, as good as `x` itself."""
    turns = (x * (1 / math.pi) + half_turns).rounded()
    whole = turns - half_turns
    rest = x - whole * 3.141592651605606 - whole * 1.984187159361081e-09  # π, in two parts
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 14)]
    value = _odd_series(rest, series, math.pi / 2, 7)
    return (-value).only_if((turns * 0.5).compare("!=", (turns * 0.5).rounded()), value)


def _power_of_two(like: Vector, biased_exponent: Any) -> Vector:
    bits = like.builder.shl(biased_exponent, like.constant(_INT64, 52))
    return Vector(like.builder, like.builder.bitcast(bits, like.value.type))
