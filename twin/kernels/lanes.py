"""Lanes: a numba type that stands for a float, but holds one value for each of several points.

A kernel is written for scalars and the loop calls it on lanes, so it is vectorised by construction.
Lanes may also be dual numbers, which carry their derivatives along three directions; then the same
kernel gives its own gradient. One lane of those stands for a source's number, or for a GPU's point.

Lanes have arithmetic, comparisons, `abs`, `min`, `max` and, from `math`, `sqrt`, `exp`, `log`,
`log1p`, `sin`, `cos`, `atan` and `atan2`. In place of `if`, use `where` and `anywhere`.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from twin.kernels import vectors
from twin.kernels.vectors import BOOLS, DOUBLES, WIDTH, Vector

T = TypeVar("T")
_SCALARS = (types.Float, types.Integer)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, wide: bool, derivatives: int) -> None:
        self.wide, self.derivatives = wide, derivatives
        super().__init__(name=f"Lanes({wide}, {derivatives})")

    def unify(self, context: Any, other: Any) -> Any:
        return _widest([self, other])

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if _widest([self, other]) == self else None


class Mask(types.Type):  # type: ignore[misc]
    """The outcome of a comparison, for each lane."""


PLAIN, DUALS, DUAL, MASK = Lanes(True, 0), Lanes(True, 3), Lanes(False, 3), Mask("Mask")


def _storage(kind: Any) -> Any:
    if kind == MASK:
        return BOOLS
    return ir.ArrayType(DOUBLES if kind.wide else DOUBLES.element, 1 + kind.derivatives)


for _class in (Lanes, Mask):
    register_model(_class)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _storage(kind)))


def _widest(kinds: Sequence[Any]) -> Lanes | None:
    """The lanes that a mix of lanes and scalars gives, or None for any other mix."""
    lanes = [kind for kind in kinds if not isinstance(kind, _SCALARS)]
    if not lanes or not all(isinstance(kind, Lanes) for kind in lanes):
        return None
    return Lanes(any(kind.wide for kind in lanes), max(kind.derivatives for kind in lanes))


def unpack(context: Any, builder: Any, kind: Any, value: Any, wide: bool = True) -> list[Vector]:
    """The value of lanes or of a scalar, then any derivatives."""
    if isinstance(kind, Lanes):
        parts = cgutils.unpack_tuple(builder, value)
    else:
        parts = [context.cast(builder, value, kind, types.float64)]
    if wide and parts[0].type != DOUBLES:
        parts = [vectors.repeated(builder, part) for part in parts]
    return [Vector(builder, part) for part in parts]


def pack(builder: Any, parts: Sequence[Vector]) -> Any:
    return cgutils.pack_array(builder, [part.value for part in parts])


def _promote(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    parts = unpack(context, builder, source, value, target.wide)
    return pack(builder, parts + [parts[0].like(0)] * (1 + target.derivatives - len(parts)))


for _source in (Lanes, *_SCALARS):
    lower_cast(_source, Lanes)(_promote)


def _define(function: Any, arity: int, emit: Callable[..., Any], compares: bool = False) -> None:
    """Teach numba `function` on lanes. `emit` takes the builder and each argument's parts."""

    def result(*kinds: Any) -> Any:
        widest = _widest(kinds)
        return (MASK if widest.wide else types.boolean) if widest and compares else widest

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = any(kind in (PLAIN, DUALS) for kind in signature.args)
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(unpack(context, builder, *pair, wide) for pair in pairs))

    type_callable(function)(lambda _: (lambda a: result(a), lambda a, b: result(a, b))[arity - 1])
    for classes in itertools.product((Lanes, *_SCALARS), repeat=arity):
        if Lanes in classes:
            lower_builtin(function, *classes)(lower)


def _differentiable(functions: Sequence[Any], value: Any, partials: Any) -> None:
    """`partials` takes the result and the arguments, and gives the derivative by each argument."""

    def emit(builder: Any, *arguments: list[Vector]) -> Any:
        values = [argument[0] for argument in arguments]
        result = value(*values)
        terms = [
            [derivative.times(partial) for derivative in argument[1:]]
            for argument, partial in zip(arguments, partials(result, *values), strict=True)
            if argument[1:]
        ]
        derivatives = [sum(others, first) for first, *others in zip(*terms, strict=True)]
        return pack(builder, [result, *derivatives])

    for function in functions:
        _define(function, partials.__code__.co_argcount - 1, emit)


def _either(a: Vector, mask: Any) -> tuple[Vector, Vector]:
    return a.like(1).only_if(mask, 0), a.like(0).only_if(mask, 1)


# At a kink the derivative is that of one side, so a kernel's branches must take the same side: for
# `abs` it is that of `x < 0` being false. That of a root of 0 is 0, which is right wherever the
# kernel is smooth, as in √(x² + y²) on an axis.
_RULES: list[tuple[list[Any], Any, Any]] = [
    ([operator.add, operator.iadd], operator.add, lambda r, a, b: (1, 1)),
    ([operator.sub, operator.isub], operator.sub, lambda r, a, b: (1, -1)),
    ([operator.mul, operator.imul], operator.mul, lambda r, a, b: (b, a)),
    ([operator.truediv, operator.itruediv], operator.truediv, lambda r, a, b: (1 / b, 1 / b * -r)),
    ([operator.neg], operator.neg, lambda r, a: (-1,)),
    ([abs], abs, lambda r, a: (a.like(-1).only_if(a < 0, 1),)),
    ([min], lambda a, b: a.only_if(a < b, b), lambda r, a, b: _either(a, a < b)),
    ([max], lambda a, b: a.only_if(a > b, b), lambda r, a, b: _either(a, a > b)),
    ([math.sqrt], lambda a: a.call("sqrt"), lambda r, a: ((0.5 / r).only_if(r > 0, 0),)),
    ([math.exp], vectors.exp, lambda r, a: (r,)),
    ([math.log], vectors.log, lambda r, a: (1 / a,)),
    ([math.log1p], lambda a: vectors.log(a, 1), lambda r, a: (1 / (a + 1),)),
    ([math.sin], vectors.sin, lambda r, a: (vectors.sin(a, 0.5),)),
    ([math.cos], lambda a: vectors.sin(a, 0.5), lambda r, a: (-vectors.sin(a),)),
    ([math.atan], lambda a: vectors.atan2(a, a.like(1)), lambda r, a: (1 / (a * a + 1),)),
    ([math.atan2], vectors.atan2, lambda r, y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
]
for _rule in _RULES:
    _differentiable(*_rule)


def _define_comparison(function: Any, relation: str) -> None:
    _define(function, 2, lambda builder, a, b: a[0].compare(relation, b[0]), compares=True)


for _name, _relation in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_comparison(getattr(operator, _name), _relation)


def _define_logic(functions: Sequence[Any], instruction: str) -> None:
    for function in functions:
        type_callable(function)(lambda _: lambda a, b: MASK if a == b == MASK else None)
        lower_builtin(function, Mask, Mask)(lambda c, b, s, masks: getattr(b, instruction)(*masks))


_define_logic([operator.and_, operator.iand], "and_")
_define_logic([operator.or_, operator.ior], "or_")
type_callable(operator.invert)(lambda _: lambda a: MASK if a == MASK else None)
lower_builtin(operator.invert, Mask)(lambda c, builder, s, masks: builder.not_(masks[0]))


def _in_lanes(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.Tuple([_in_lanes(member) for member in kind])
    return _widest([kind, PLAIN])


def _select(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
    if not isinstance(chosen.type, ir.Aggregate):
        return builder.select(mask, chosen, other)
    for index in range(len(chosen.type.elements)):
        members = (builder.extract_value(value, index) for value in (chosen, other))
        chosen = builder.insert_value(chosen, _select(builder, mask, *members), index)
    return chosen


def _where(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen` where the condition holds and `other` elsewhere: numbers, or tuples of them."""
    both = (chosen, other) if condition != MASK else (_in_lanes(chosen), _in_lanes(other))
    kind = typing.unify_types(*both)
    return kind(condition, kind, kind), lambda c, builder, s, values: _select(builder, *values)


def _anywhere(typing: Any, condition: Any) -> Any:
    """Whether the condition holds in any lane: for skipping work that no point needs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition != MASK:
            return values[0]
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), emit


def _like(typing: Any, model: Any, value: Any) -> Any:
    """`value` with the type of `model`: for the start of a variable that a loop updates."""
    return model(model, model), lambda c, b, s, values: values[1]


def _value_of(typing: Any, number: Any) -> Any:
    """A source's number without its derivatives: for a count."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return unpack(context, builder, number, values[0], wide=False)[0].value

    return types.float64(number), emit


def _stays_zero(typing: Any, number: Any) -> Any:
    """Whether a source's number is 0, and so are its derivatives: for skipping its terms."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = unpack(context, builder, number, values[0], wide=False)
        return functools.reduce(builder.and_, [part.compare("==", 0) for part in parts])

    return types.boolean(number), emit


def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """The polynomial in `x` with a tuple of at least three coefficients, the constant first."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = x in (PLAIN, DUALS)
        at, *derivatives = unpack(context, builder, x, values[0], wide)
        numbers = cgutils.unpack_tuple(builder, values[1])
        terms = [unpack(context, builder, types.float64, it, wide)[0] for it in numbers]
        value = vectors.polynomial(at, terms)
        if not isinstance(x, Lanes):
            return value.value
        slope = vectors.polynomial(at, [term * power for power, term in enumerate(terms)][1:])
        return pack(builder, [value, *(it.times(slope) for it in derivatives)])

    return x(x, coefficients), emit


where: Callable[[Any, T, T], T] = intrinsic(_where)
anywhere: Callable[[Any], bool] = intrinsic(_anywhere)
like: Callable[[float, float], float] = intrinsic(_like)
polynomial: Callable[[float, tuple[float, ...]], float] = intrinsic(_polynomial)
value_of: Callable[[float], float] = intrinsic(_value_of)
stays_zero: Callable[[float], bool] = intrinsic(_stays_zero)
