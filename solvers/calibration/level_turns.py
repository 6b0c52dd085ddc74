"""The horizontal part of hard and soft iron, from a car or a boat that can only turn."""

import numpy as np
from numpy.typing import ArrayLike

from solvers.calibration.ellipsoid import (
    correction,
    radial_errors,
    scatter_about,
    sphere_through,
    usable_rows,
)
from solvers.calibration.tumble import UNSTEADY, TumbleFit
from solvers.optimise.fit import fit_model

_MOST_READINGS = 20_000
_FLATTEST = 0.25  # Level turns are at most so thick beside their width,
_STEEPEST = np.radians(20)  # and tilted by at most so much against one of the sensor's axes.


def fit_level_turns(readings: ArrayLike) -> TumbleFit | None:
    """Fit the ellipse that a car or a boat draws by turning; None if the readings are no such ring.

    The sensor's vertical axis keeps the gain 1, and its offset is unknown.
    """
    raw = np.asarray(readings, dtype=np.float64)
    used, lost = usable_rows(raw)
    centre = raw[used].mean(axis=0)
    _, widths, axes = np.linalg.svd(raw[used] - centre, full_matrices=False)
    up = int(np.abs(axes[2]).argmax())
    tilt, level = np.arccos(min(abs(axes[2, up]), 1)), np.roll(np.arange(3), 2 - up)
    if not widths[2] < _FLATTEST * widths[1] or tilt > _STEEPEST:
        return None
    size = widths[0] / np.sqrt(used.sum())
    points = (raw[used] - centre)[:, level] * [1, 1, 0] / size
    # The centre, the radius, the ratio of the gains and their skew, among the ellipsoid's terms.
    terms = np.eye(9)[[0, 1, 3, 4, 6]] - np.outer(np.eye(5)[3], np.eye(9)[5])
    some = points[:: -(-len(points) // _MOST_READINGS)]
    fit = fit_model(
        lambda p: radial_errors(p @ terms, some),
        np.zeros(len(some)),
        np.r_[sphere_through(some)[[0, 1, 3]], 0, 0],
        scale=1.0,
        robust=True,
        tests=lambda _, p: {"misfit": scatter_about(p @ terms, some)},
    )
    flat = correction(fit.parameters[None] @ terms)[0]
    x, y, _ = flat @ (points - np.r_[fit.parameters[:2], 0]).T
    angles, magnitudes = np.sort(np.arctan2(y, x)), size * np.hypot(x, y)
    reason = "" if fit.ok else UNSTEADY
    if np.diff(angles, append=angles[0] + 2 * np.pi).max() > np.pi / 2:
        reason = "the readings cover too few directions; make a full turn, or tumble the sensor"
    offset, matrix = np.full(3, np.nan), np.eye(3)
    offset[level[:2]] = centre[level[:2]] + size * fit.parameters[:2]
    matrix[np.ix_(level, level)] = flat
    # On a tilted sensor, part of the vertical field passes for an offset.
    error = float(np.hypot(size * np.linalg.norm(fit.error[:2]), np.sin(tilt) * centre[up]))
    radius, scatter = float(magnitudes.mean()), float(magnitudes.std() / magnitudes.mean())
    return TumbleFit(offset, matrix, radius, scatter, error, "level", used, lost, reason)
