"""The forward operator's derivatives by any key of a bench, exact where the field has a formula."""

from collections.abc import Callable

import numpy as np

from twin.bench.apparatus import parts_of
from twin.numerics.arrays import Floats
from twin.simulation.forward import UNREAD, ForwardOperator, repeated
from twin.simulation.unknowns import Values
from twin.sources.base import Source
from twin.sources.derivatives import field_jacobian

# Differences of the fourth order, in steps that are this share of a number or of its least size.
_OFFSETS, _WEIGHTS = np.array([1, -1, 2, -2]), np.array([8, -8, -1, 1]) / 12
_STEP = 1e-4
_LEAST_SIZES = {"field": 1e-6, "voltage": 1e-6, "moment": 1e-3, "current": 1e-3}
_SHIFT = 1e-5  # In m: the step of a position, which has no size of its own.


def by_key(operator: ForwardOperator, values: Values, key: str) -> Floats:
    """∂ `readings` (row, point, channel, ...) by each number of `values[key]`, which is (row, ...).

    The field's own formula serves for a still source, or its frame, that linear magnetometers read
    with no metal about. All else takes differences of the fourth order.
    """
    values = {k: np.broadcast_to(it, (len(values[key]), *it.shape[1:])) for k, it in values.items()}
    sources, steps = operator.bench.sources, _steps(operator, values[key], key)
    exact = operator.reads_at_heads(values) and not key.startswith("ambient.")
    if exact and not any(it.source.induced for it in sources.values()):
        found = _by_formula(operator, values, key, steps)
    else:
        found = _differences(operator.readings, values, key, steps)
    return found.reshape(*found.shape[:3], *values[key].shape[1:])


def _by_formula(operator: ForwardOperator, values: Values, key: str, steps: Floats) -> Floats:
    """By the chain rule. Only how the key poses the sources, which is smooth, takes differences."""
    rows, size = len(steps), values[key][0].size
    draw = operator.draw(values, only=UNREAD)
    changes = [np.zeros((rows, size, *it.points.shape)) for it in operator.heads]
    for name, placed in draw.in_world(draw.sources, *draw.at_start()).items():
        if not (moves := _moves(operator, values, key, steps, name, placed.source)):
            continue
        there = placed.members_present[:, None, :, None, None]
        for heads, change in zip(operator.heads, changes, strict=True):
            points, starts = (
                np.tile(heads.points, (rows, 1)),
                len(heads.points) * np.arange(rows + 1),
            )
            for number, by in field_jacobian(placed.source, points, starts, moves).items():
                by = by.reshape(rows, len(heads.points), -1, *by.shape[-2:]) * there
                change += np.einsum("rpmik,rmke->repi", by, moves[number], optimize=True)
    parts = zip(operator.heads, operator.fields(draw), changes, strict=True)
    return np.moveaxis(np.concatenate([it.changes(*own) for it, *own in parts], axis=-1), 1, -1)


def _moves(
    operator: ForwardOperator, values: Values, key: str, steps: Floats, name: str, source: Source
) -> Values:
    """(row, member, number, element): how `key` changes a source's numbers, if it does."""
    shape = len(steps), operator.bench.sources[name].count or 1

    def numbers(source: Source) -> Values:
        found = {own: value for own, value, _ in source.broadcast_to(source.batch_shape).numbers()}
        found["rotation"] = np.broadcast_to(source.matrix, (*source.batch_shape, 3, 3))
        return {own: it.reshape(len(it), shape[1], -1) for own, it in found.items()}

    def in_world(values: Values) -> Floats:
        draw = operator.draw(values, only=UNREAD)
        world = draw.in_world({name: draw.sources[name]}, *draw.at_start())
        return np.concatenate([*numbers(world[name].source).values()], axis=2)

    own = numbers(source)
    ends = np.cumsum([it.shape[2] for it in own.values()])
    moves = dict(
        zip(own, np.split(_differences(in_world, values, key, steps), ends[:-1], 2), strict=True)
    )
    # dR Rᵀ is the cross product with a small turn about the world's axes.
    cross = np.einsum(
        "rmije,rmkj->rmike",
        moves["rotation"].reshape(*shape, 3, 3, -1),
        own["rotation"].reshape(*shape, 3, 3),
    )
    moves["rotation"] = cross[:, :, [2, 0, 1], [1, 2, 0]]
    return {number: it for number, it in moves.items() if it.any()}


def _differences(
    function: Callable[[Values], Floats], values: Values, key: str, steps: Floats
) -> Floats:
    """(row, ..., element), with one of the `steps` for each row."""
    moved, columns = repeated(values, len(_OFFSETS)), []
    for element in np.eye(values[key][0].size).reshape(-1, *values[key].shape[1:]):
        shifts = np.multiply.outer(np.outer(steps, _OFFSETS).ravel(), element)
        found = function(moved | {key: moved[key] + shifts})
        found = np.moveaxis(found.reshape(len(steps), len(_OFFSETS), *found.shape[1:]), 1, -1)
        columns.append((((found - found[..., :1]) @ _WEIGHTS).T / steps).T)
    return np.stack(columns, axis=-1)


def _steps(operator: ForwardOperator, value: Floats, key: str) -> Floats:
    place, _, name = key.rpartition(".")
    parts = [part for at, part in parts_of(operator.bench) if at == place]
    quantity = next(it.quantities()[name] for it in parts if name in it.quantities())
    size = abs(value).reshape(len(value), -1).max(axis=1)
    if quantity.above == 0:
        return np.asarray(_STEP * size)
    if quantity.dimension == "length":
        return np.full(len(value), _SHIFT)
    return np.asarray(_STEP * np.maximum(size, _LEAST_SIZES.get(quantity.dimension, 1.0)))
