"""The noise model: what turns a batch of rows into independent values of unit variance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from solvers.noise.matrices import inverse_roots
from twin.numerics.arrays import Bools, Floats, Ints

# The degrees of freedom behind a model's overall scale. Each residual adds its own to them.
UNKNOWN = 0.0
TWIN = 200.0  # Simulations give it to 5%, which also allows for the long tails of products.
EXACT = 1e7


@dataclass(frozen=True)
class Noise:
    """Whitening multiplies by `weights`, then by `matrix`, then shrinks along each of `shrinks`.

    Each array's first axis is the row, and has the length 1 if all rows are alike.
    """

    weights: Floats
    """(row, n): 0 hides a value."""
    dof: float
    log_determinant: Floats
    """(row,): of the covariance. With χ², it compares fits whose covariances differ."""
    matrix: Floats | None = None
    """(row, block, m, m), along the diagonal."""
    shrinks: tuple[Floats, ...] = ()
    """Orthogonal rows D (row, k, n) of the maps I − DᵀD."""

    @classmethod
    def independent(
        cls, deviation: ArrayLike, present: Bools | None = None, dof: float = EXACT
    ) -> Self:
        """Each value has its own standard deviation (row, n); infinity hides it."""
        weights = np.atleast_2d(np.divide(True if present is None else present, deviation))
        return cls(weights, dof, -2 * np.log(np.where(weights > 0, weights, 1)).sum(axis=1))

    @classmethod
    def correlated(
        cls, covariance: Floats, present: Bools | None = None, dof: float = TWIN
    ) -> Self:
        """From a covariance (n, n) for all rows, (row, n, n), or blocks (row, block, m, m)."""
        own = np.array(covariance, dtype=np.float64, ndmin=3, order="C")
        own = own[:, None] if own.ndim == 3 else own
        weights: Floats = np.ones((1, own.shape[1] * own.shape[2]))
        if present is not None and len(own) == len(present) and not present.all():
            there = present.reshape(own.shape[:3])
            own *= there[:, :, None] & there[..., None]
            np.einsum("rbii->rbi", own)[~there] = 1
            weights = present.astype(np.float64)
        if own.shape[1] == 1:
            inverse_roots(own[:, 0])
        else:  # Too many and too small for a call each.
            own = np.linalg.inv(np.linalg.cholesky(own * (1 + 1e-10 * np.eye(own.shape[2]))))
        noise = cls(weights, dof, -2 * np.log(np.einsum("rbii->rbi", own)).sum(axis=(1, 2)), own)
        return noise if present is None else noise.only(present)

    @property
    def present(self) -> Bools:
        return self.weights > 0

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        def taken(array: Floats) -> Floats:
            return array if len(array) == 1 else array[rows]

        matrix = None if self.matrix is None else taken(self.matrix)
        weights, volume = taken(self.weights), taken(self.log_determinant)
        return type(self)(weights, self.dof, volume, matrix, tuple(map(taken, self.shrinks)))

    def plus(self, factors: Floats) -> Self:
        """With errors that are any standard normal amounts of the patterns (row, k, n)."""
        if not factors.size:
            return self
        powers, directions = _principal(self.whiten(factors))
        roots = np.sqrt(1 + powers)
        shrink = directions / np.sqrt(roots * (1 + roots))[..., None]
        volume = self.log_determinant + np.log1p(powers).sum(axis=1)
        return replace(self, log_determinant=volume, shrinks=(*self.shrinks, shrink))

    def scaled(self, factor: Floats) -> Self:
        """With each row's deviations multiplied by its `factor`."""
        volume = self.log_determinant + 2 * np.log(factor) * self.present.sum(axis=1)
        return replace(self, weights=self.weights / factor[:, None], log_determinant=volume)

    def only(self, present: Bools) -> Self:
        """With the other values hidden."""
        lost = self.present & ~present
        if not lost.any():
            return self
        hidden = replace(self, weights=self.weights * present)
        if self.matrix is None and not self.shrinks:
            return hidden
        # A hidden value is one that may be off by any amount.
        order = np.argsort(~lost, axis=1, kind="stable")[:, : lost.sum(axis=1).max(), None]
        patterns = (order == np.arange(lost.shape[1])) & lost[:, None]
        powers, directions = _principal(self.whiten(1.0 * patterns))
        lengths = np.where(powers > 1e-14 * powers[:, -1:], np.sqrt(powers), np.inf)
        return replace(hidden, shrinks=(*self.shrinks, directions / lengths[..., None]))

    def whiten(self, values: Floats) -> Floats:
        """Values (row, n) or (row, ..., n), in the same shape. Hidden ones may be NaN."""
        weights = self.weights[:, None]
        white = _stacked(values) * weights
        if not weights.all():
            np.copyto(white, 0.0, where=weights == 0)
        if self.matrix is not None:
            white = _by_blocks(white, self.matrix.mT)
        for shrink in self.shrinks:
            white = white - _times(_times(white, shrink.mT), shrink)
        return white.reshape(len(white), *values.shape[1:])

    def transposed(self, white: Floats) -> Floats:
        """The whitener's transpose on (row, k, n). For a residual: what pulls at each reading."""
        for shrink in self.shrinks[::-1]:
            white = white - _times(_times(white, shrink.mT), shrink)
        white = white if self.matrix is None else _by_blocks(white, self.matrix)
        return white * self.weights[:, None]

    def precision(self, size: int) -> Floats:
        """(row, group, size, size): the inverse covariance within each run of `size` values."""
        if self.matrix is None:
            blocks = self.weights.reshape(len(self.weights), -1, size, 1) ** 2 * np.eye(size)
        else:
            _, count, length, _ = self.matrix.shape
            own = self.matrix * self.weights.reshape(-1, count, 1, length)
            blocks = _block_grams(own.reshape(-1, length, length), size)
            blocks = blocks.reshape(len(own), -1, size, size)
        for index, shrink in enumerate(self.shrinks):
            lost = shrink * np.sqrt(2 - np.vecdot(shrink, shrink))[..., None]
            before = replace(self, shrinks=self.shrinks[:index])
            blocks = blocks - _block_grams(before.transposed(lost), size)
        return np.asarray(blocks)


def _stacked(values: Floats) -> Floats:
    return values.reshape(len(values), np.prod(values.shape[1:-1], dtype=int), values.shape[-1])


def _times(rows: Floats, matrices: Floats) -> Floats:
    """`rows @ matrices`, as one large product where all rows share the matrix."""
    if len(matrices) > 1 or not rows.size:
        return rows @ matrices
    return np.reshape(rows.reshape(-1, rows.shape[2]) @ matrices[0], (*rows.shape[:2], -1))


def _by_blocks(rows: Floats, blocks: Floats) -> Floats:
    """`_times` matrices that have `blocks` (row, block, m, m) along their diagonals."""
    if blocks.shape[1] == 1:
        return _times(rows, blocks[:, 0])
    found = rows.reshape(*rows.shape[:2], *blocks.shape[1:3]).swapaxes(1, 2) @ blocks
    return found.swapaxes(1, 2).reshape(len(found), *rows.shape[1:])


def _principal(rows: Floats) -> tuple[Floats, Floats]:
    """Orthogonal rows with the same RᵀR, and their squared lengths in rising order."""
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    if rows.shape[1] > rows.shape[2]:
        powers, vectors = np.linalg.eigh(rows.mT @ rows)
        return np.maximum(powers, 0), np.sqrt(np.maximum(powers, 0))[..., None] * vectors.mT
    powers, mixes = np.linalg.eigh(rows @ rows.mT)
    return np.maximum(powers, 0), mixes.mT @ rows


def _block_grams(rows: Floats, size: int) -> Floats:
    grouped = rows.reshape(*rows.shape[:2], rows.shape[2] // size, size).swapaxes(1, 2)
    return grouped.mT @ grouped
