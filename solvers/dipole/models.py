"""Readings of a batch of trial dipoles, from the twin's own kernel."""

import numpy as np

from twin.compiled import bare
from twin.kernels.dipole import dipole_field
from twin.numerics.arrays import Floats


def dipole_readings(points: Floats, positions: Floats, moments: Floats) -> Floats:
    """B (dipole, point, 3) at the same (point, 3). Nothing is checked: a trial may hold NaN."""
    dipoles = np.concatenate(np.broadcast_arrays(positions, moments), axis=1, dtype=np.float64)
    out = np.empty((len(dipoles), len(points), 3))
    _fill(np.array(points.T, np.float64, order="C"), np.ascontiguousarray(dipoles), out)
    return out


@bare
def _fill(points: Floats, dipoles: Floats, out: Floats) -> None:
    for k in range(len(dipoles)):
        x, y, z, mx, my, mz = dipoles[k]
        for n in range(points.shape[1]):
            out[k, n, 0], out[k, n, 1], out[k, n, 2] = dipole_field(
                points[0, n] - x, points[1, n] - y, points[2, n] - z, mx, my, mz
            )
