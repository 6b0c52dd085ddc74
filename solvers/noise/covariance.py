"""A covariance whose size and cost grow only in proportion to the number of sensors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from solvers.noise.matrices import matrix_power
from solvers.noise.model import Noise
from twin.numerics.arrays import Bools, Floats


@dataclass(frozen=True)
class Covariance:
    """Each sensor's own errors, and a few patterns that all share. Or else one block of all values.

    Each array's first axis is the row, and has the length 1 if all rows are alike.
    """

    blocks: Floats
    """(row, block, m, m), along the diagonal."""
    patterns: Floats
    """(row, k, value), in standard normal amounts. One block needs none."""

    @classmethod
    def of(cls, blocks: Floats, patterns: Floats | None = None) -> Self:
        """The `blocks` may be overwritten."""
        none = np.empty((1, 0, blocks.shape[1] * blocks.shape[2]))
        if patterns is None or blocks.shape[1] > 1:
            return cls(blocks, none if patterns is None else patterns)
        if patterns.size:
            blocks[:, 0] += patterns.mT @ patterns
        return cls(blocks, none)

    @classmethod
    def of_rows(cls, rows: Floats, blocks: int, floor: Floats | float) -> Self:
        """`rows.T @ rows`, in so many blocks. Patterns under the variance `floor` are left out."""
        if blocks == 1:
            return cls.of((rows.T @ rows)[None, None])
        left, patterns = rows, rows[:0]
        by_chance = (1 + np.sqrt(rows.shape[1] / len(rows))) ** 2  # Marchenko and Pastur's edge.
        while True:  # A strong pattern hides the weaker ones, until it is taken off.
            scaled = left / np.sqrt(np.square(left).sum(axis=0) + floor)
            powers, mixes = np.linalg.eigh(scaled @ scaled.T)
            clear = mixes[:, powers > 2 * by_chance]
            if not 0 < clear.shape[1] < len(rows) / 2 - len(patterns):
                break
            patterns = np.vstack([patterns, found := clear.T @ left])
            left = left - clear @ found
        own = left.reshape(len(rows), blocks, -1).swapaxes(0, 1)
        return cls((own.mT @ own)[None] / (1 - len(patterns) / len(rows)), patterns[None])

    def __add__(self, other: Self) -> Self:
        blocks = self.blocks + other.blocks
        each = [
            np.broadcast_to(it.patterns, (len(blocks), *it.patterns.shape[1:]))
            for it in (self, other)
        ]
        return type(self)(blocks, np.hstack(each))

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.blocks * factor, self.patterns * factor**0.5)

    def plus(self, patterns: Floats) -> Self:
        """With further patterns (k, value), for one row."""
        return self.of(self.blocks.copy(), np.hstack([self.patterns, patterns[None]]))

    @property
    def variances(self) -> Floats:
        """(value,), of the first row."""
        return np.asarray(
            np.einsum("bii->bi", self.blocks[0]).ravel() + (self.patterns[0] ** 2).sum(0)
        )

    @property
    def dense(self) -> Floats:
        """(value, value), of the first row of one block."""
        assert self.blocks.shape[1] == 1
        return np.asarray(self.blocks[0, 0])

    def noise(self, present: Bools | None = None) -> Noise:
        return Noise.correlated(self.blocks, present).plus(self.patterns)

    def symmetric_noise(self) -> Noise:
        """A whitener after which a sensor's values are still its own, as far as can be."""
        ones = np.ones((1, self.patterns.shape[2]))
        return Noise(ones, 0.0, np.zeros(1), matrix_power(self.blocks, -0.5)).plus(self.patterns)
