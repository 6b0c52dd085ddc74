"""Moving points into lanes and results out of them, for the loop."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from twin.kernels import lanes, vectors
from twin.kernels.vectors import WIDTH, Vector

_POINTER = types.CPointer(types.float64)
_ALIGNMENT = ir.IntType(32)(8)


def _address(typing: Any, array: Any, offset: Any) -> Any:
    """A pointer `offset` numbers into a contiguous array or past another pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = values[0]
        if array != _POINTER:
            start = context.make_array(array)(context, builder, start).data
        return builder.gep(start, [values[1]])

    return _POINTER(array, types.intp), emit


def _first(builder: Any, count: Any, numbers: int) -> Any:
    """A mask over `numbers` for each lane, true in the first `count` lanes."""
    kind = ir.VectorType(ir.IntType(32), WIDTH * numbers)
    owners = ir.Constant(kind, [index // numbers for index in range(kind.count)])
    limit = vectors.repeated(builder, builder.trunc(count, kind.element), kind.count)
    return builder.icmp_signed("<", owners, limit)


def _read(builder: Any, pointer: Any, mask: Any) -> Any:
    kind = ir.VectorType(ir.DoubleType(), mask.type.count)
    name = f"llvm.masked.load.v{kind.count}f64.p0"
    return vectors.call(builder, name, kind, pointer, _ALIGNMENT, mask, ir.Constant(kind, None))


def _write(builder: Any, pointer: Any, mask: Any, numbers: Any, whole: Any) -> None:
    with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
        with all_lanes:  # Masked stores are slow before AVX-512.
            builder.store(numbers, builder.bitcast(pointer, numbers.type.as_pointer()), align=8)
        with some_lanes:
            name = f"llvm.masked.store.v{numbers.type.count}f64.p0"
            vectors.call(builder, name, ir.VoidType(), numbers, pointer, _ALIGNMENT, mask)


def _load(typing: Any, pointer: Any, count: Any) -> Any:
    """x, y and z of `count` points. Spare lanes repeat the first, so they add no slow case."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = _read(builder, values[0], _first(builder, values[1], 3))
        used = _first(builder, values[1], 1)
        axes = []
        for axis in range(3):
            each = vectors.shuffled(builder, numbers, numbers, range(axis, 3 * WIDTH, 3))
            first = vectors.shuffled(builder, numbers, numbers, [axis] * WIDTH)
            axes.append(lanes.pack(builder, [Vector(builder, builder.select(used, each, first))]))
        return context.make_tuple(builder, signature.return_type, axes)

    # Naming the module here puts its file into the key of the disk cache.
    assert vectors.WIDTH == WIDTH
    return types.UniTuple(lanes.PLAIN, 3)(pointer, types.intp), emit


def _with_slopes(typing: Any, point: Any, wanted: Any) -> Any:
    """x, y and z; if the constant `wanted` is true, each with a slope of 1 along its own axis."""
    if not wanted.literal_value:
        return point(point, wanted), lambda context, builder, signature, values: values[0]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        axes = []
        for axis, packed in enumerate(cgutils.unpack_tuple(builder, values[0])):
            [value] = lanes.unpack(context, builder, lanes.PLAIN, packed)
            axes.append(lanes.pack(builder, [value, *(value.like(n == axis) for n in range(3))]))
        return context.make_tuple(builder, signature.return_type, axes)

    return types.UniTuple(lanes.SLOPED, 3)(point, wanted), emit


def _store(typing: Any, pointer: Any, count: Any, field: Any, add: Any) -> Any:
    """Write or `add` a field at `count` points or, if it carries slopes, its gradient."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, points, components, adding = values
        columns = []
        for packed in cgutils.unpack_tuple(builder, components):
            value, *slopes = lanes.unpack(context, builder, field.dtype, packed)
            columns += [column.value for column in slopes or [value]]
        mask = _first(builder, points, len(columns))
        numbers = _interleaved(builder, columns)
        whole = builder.icmp_signed("==", points, points.type(WIDTH))
        with builder.if_else(adding) as (added, written):
            with added:
                total = builder.fadd(_read(builder, target, mask), numbers)
                _write(builder, target, mask, total, whole)
            with written:
                _write(builder, target, mask, numbers, whole)

    return types.void(pointer, types.intp, field, types.boolean), emit


def _interleaved(builder: Any, columns: list[Any]) -> Any:
    """One long vector: the first lane of every column, then the second, and so on."""
    order = [column * WIDTH + lane for lane in range(WIDTH) for column in range(len(columns))]
    while len(columns) > 1:
        pairs = zip(columns[::2], [*columns[1::2], columns[-1]], strict=False)
        columns = [vectors.shuffled(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors.shuffled(builder, columns[0], columns[0], order)


address: Callable[[Any, int], Any] = intrinsic(_address)
load: Callable[[Any, int], Any] = intrinsic(_load)
with_slopes: Callable[[Any, bool], Any] = intrinsic(prefer_literal=True)(_with_slopes)
store: Callable[[Any, int, Any, bool], None] = intrinsic(_store)
