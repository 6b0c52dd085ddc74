"""Metal whose response is that of a `Shape`, at any size, pose and frequency."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from twin.iron.base import Iron
from twin.iron.eddies import check_eddies_alone
from twin.iron.shape import Shape
from twin.numerics.arrays import Complexes, Floats, Ints
from twin.schema.errors import InputError
from twin.schema.units import MU_0

_LEAST_SUSCEPTIBILITY = 1e-6  # of a body with remanence, which enters as an applied field


class Shaped(Iron):
    """A body that names its `Shape`. A subclass gives `half_size`, `proportions` and `shape`."""

    fills_box: ClassVar[bool] = False

    @property
    def unit(self) -> Floats:
        """The length that is 1 in its shape."""
        return np.asarray(self.half_size.max(axis=-1))

    @property
    def centre(self) -> Floats:
        """Where its shape's origin is, along its own axes."""
        return np.zeros(3)

    @property
    def proportions(self) -> Floats:
        """The (..., n) numbers that decide its shape, whatever its size."""
        return np.zeros(0)

    def shape(self, proportions: tuple[float, ...], mu_r: float) -> Shape:
        raise NotImplementedError

    def shapes(self) -> tuple[list[Shape], Ints]:
        """Return the distinct shapes in the batch, and which each body has."""
        least = 0.0 if self.remanent_moment is None else _LEAST_SUSCEPTIBILITY
        mu_r = np.maximum(self.mu_r, 1 + least)
        # Rounding to single precision lets scaled copies of a body share one solve.
        proportions = self.proportions.astype(np.float32)
        batch = np.broadcast_shapes(mu_r.shape, proportions.shape[:-1])
        rows = np.empty((*batch, proportions.shape[-1] + 1))
        rows[..., :-1], rows[..., -1] = proportions, mu_r
        rows = rows.reshape(-1, rows.shape[-1])
        if (rows == rows[:1]).all():
            rows, index = rows[:1], np.zeros(len(rows), np.int64)
        else:
            rows, index = np.unique(rows, axis=0, return_inverse=True)
        return [self.shape(tuple(row[:-1]), row[-1]) for row in rows.tolist()], index.reshape(batch)

    def wireframe(self) -> list[Floats]:
        """Return lines along its own axes that draw one unbatched body."""
        return [self.centre + self.unit * line for line in self.shapes()[0][0].wireframe()]

    @property
    def polarisability(self) -> Floats:
        """The (..., 3, 3) tensor in m³, along the world's axes, from a uniform H to the moment."""
        return np.ascontiguousarray(self.polarisability_at(0.0).real)

    def polarisability_at(self, frequency: ArrayLike) -> Complexes:
        """The same for fields that vary as exp(+iωt). Frequencies in Hz broadcast as a batch."""
        hertz = np.asarray(frequency)
        if hertz.dtype.kind not in "fiu" or not ((hertz >= 0) & (hertz < np.inf)).all():
            raise InputError(f"frequency: needs numbers in Hz, 0 or more, got {frequency!r:.60}")
        shapes, index = self.shapes()
        rates = 2j * np.pi * hertz * MU_0 * self.conductivity * self.unit**2
        index, rates = np.broadcast_arrays(index, rates)
        keys = list(zip(index.ravel().tolist(), rates.ravel().tolist(), strict=True))
        known = {key: check_eddies_alone(self, shapes[key[0]], key[1]) for key in set(keys)}
        own = np.array([known[key] for key in keys], complex).reshape(*index.shape, 3, 3)
        world = self.matrix @ own @ self.matrix.swapaxes(-1, -2) * self.unit[..., None, None] ** 3
        batch = np.broadcast_shapes(self.batch_shape, hertz.shape)
        return np.array(np.broadcast_to(world, (*batch, 3, 3)))
