"""Dataclasses whose arrays share their first axis, and working through rows a block at a time."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from twin.numerics.arrays import Ints


class Rows:
    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def with_rows(self, rows: Any, other: Self) -> Self:
        """A copy, in which these `rows` are those of `other`."""
        copy = type(self)(*map(np.array, vars(self).values()))
        for own, values in zip(vars(copy).values(), vars(other).values(), strict=True):
            own[rows] = values
        return copy


R = TypeVar("R", bound=Rows)


def joined(parts: Sequence[R], axis: int = 0) -> R:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return type(parts[0])(*(np.concatenate(column, axis) for column in columns))


def in_blocks(rows: int | Ints, size: int) -> list[Ints]:
    """The `rows`, or that many from 0, in blocks of `size` or of at least 1."""
    numbers = np.arange(rows) if isinstance(rows, int) else rows
    return np.split(numbers, range(max(size, 1), len(numbers), max(size, 1)))
