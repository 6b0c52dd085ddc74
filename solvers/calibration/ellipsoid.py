"""The ellipsoid on which a turning sensor's readings lie.

Its parameters are the centre (3), the radius, two ratios of the gains and three skews. A simpler
model has only the first few.
"""

import numpy as np

from solvers.noise.clipping import clipped
from twin.numerics.arrays import Bools, Floats

MODELS = {"sphere": 4, "axes": 6, "ellipsoid": 9}
"""The offset and the radius; with a gain for each axis; with any soft iron."""

UNIT_SPHERE = np.eye(9)[3]


def usable_rows(raw: Floats) -> tuple[Bools, Bools]:
    """The rows of (n, 3) that are finite, not clipped and not far outside the rest; and those that
    are clipped."""
    lost = np.asarray(clipped(raw).any(axis=1))
    used = np.isfinite(raw).all(axis=1) & ~lost
    if used.any():
        reach = np.linalg.norm(raw[used] - np.median(raw[used], axis=0), axis=1)
        used[used] = reach <= 4 * np.quantile(reach, 0.98)
    return used, lost


def sphere_through(points: Floats) -> Floats:
    """The centre and radius from |x|² = 2 c·x + k, which is linear."""
    design = np.c_[2 * points, np.ones(len(points))]
    centre = np.linalg.lstsq(design, (points**2).sum(axis=1))[0][:3]
    return np.append(centre, np.linalg.norm(points - centre, axis=1).mean())


def radial_errors(parameters: Floats, points: Floats) -> Floats:
    """(row, point): each corrected reading's size, less the radius."""
    corrected = correction(parameters) @ (points.T - parameters[:, :3, None])
    return np.asarray(np.sqrt(np.einsum("rin,rin->rn", corrected, corrected)) - parameters[:, 3:4])


def scatter_about(parameters: Floats, points: Floats) -> Floats:
    """The standard deviation of the corrected readings' sizes, over the radius."""
    return np.asarray(radial_errors(parameters, points).std(axis=1) / abs(parameters[:, 3]))


def correction(parameters: Floats) -> Floats:
    """The exponential of a symmetric, traceless matrix: positive, with determinant 1."""
    xx, yy, xy, xz, yz = np.pad(parameters[:, 4:], [(0, 0), (0, 9 - parameters.shape[1])]).T
    logarithm = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, -xx - yy]]).transpose(2, 0, 1)
    sizes, axes = np.linalg.eigh(np.nan_to_num(logarithm))
    return np.asarray(axes * np.exp(sizes)[:, None] @ axes.mT)
