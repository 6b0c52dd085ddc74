"""A sensor's offset, gains and non-orthogonality from a tumble, with their intervals."""

from dataclasses import dataclass

import numpy as np

from solvers.calibration.ellipsoid import MODELS, UNIT_SPHERE, correction
from solvers.calibration.tumble import fit_tumble
from solvers.identification.estimate import Estimate, margin_factor
from solvers.identification.response import propagated, split_response
from solvers.optimise.fit import fit_model
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

_FOLDS = 16
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Tumbled:
    sensor: dict[str, Estimate]
    """(3,) each: the offset and, if the directions that were covered show them, the gain and the
    non-orthogonality."""
    strength: Estimate
    noise: Estimate
    """From the magnitude's change between readings, so the room's unevenness adds little."""


def fit_tumbled_array(readings: Floats, field: float | None = None) -> list[Tumbled] | str:
    """`fit_tumbled` for (row, sensor, 3). All saw one field, so the first sets the scale."""
    fits = []
    for sensor in readings.swapaxes(0, 1):
        fit = fit_tumbled(sensor, field)
        if isinstance(fit, str):
            return fit
        fits.append(fit)
        field = float(fit.strength.value)
    return fits


def fit_tumbled(readings: Floats, field: float | None = None) -> Tumbled | str:
    """Fit (row, 3) readings in T, or say why not. Unless `field` is known, the gains average 0."""
    try:
        start = fit_tumble(readings)
    except InputError as error:
        return str(error)
    if not start.ok:
        return start.reason
    points = (readings[start.used] - start.offset) / start.radius
    some, guess = points[:: len(points) // _MOST_ROWS + 1], UNIT_SPHERE[: MODELS[start.model]]
    # Errors persist for a while, so the jackknife leaves out whole stretches.
    held = np.arange(len(some)) * _FOLDS // len(some) == np.arange(-1, _FOLDS)[:, None]
    target = np.where(held, np.nan, 0.0)
    best, *folds = fit_model(lambda p: _distances(p, some), target, guess, scale=1.0).parameters
    errors = (folds - np.mean(folds, axis=0)) * np.sqrt((_FOLDS - 1) / _FOLDS)

    def quantities(parameters: Floats) -> dict[str, Floats]:
        radii = start.radius * parameters[:, 3, None, None]
        sizes, leaning, _ = split_response(radii * np.linalg.inv(correction(parameters)))
        strength = np.full(len(sizes), field) if field else sizes.mean(axis=1)
        found = {"offset": start.offset + start.radius * parameters[:, :3], "strength": strength}
        if start.model != "sphere" or field:
            found["gain"] = sizes / strength[:, None] - 1
        return found | ({"non_orthogonality": leaning} if start.model == "ellipsoid" else {})

    found = propagated(quantities, best, errors, margin_factor(_FOLDS - 1))
    noise = start.radius * np.diff(_distances(best[None], points)[0]).std() / np.sqrt(2)
    margin = margin_factor(len(points)) * noise * np.sqrt(0.75 / len(points))
    strength = found.pop("strength")
    return Tumbled(found, strength, Estimate.around(noise, margin))


def _distances(parameters: Floats, points: Floats) -> Floats:
    """From the ellipsoid, in the readings' own scale, where the noise is even."""
    matrices = correction(parameters)
    corrected = matrices @ (points.T - parameters[:, :3, None])
    size = np.linalg.norm(corrected, axis=1)
    return np.asarray(
        (size - parameters[:, 3:4]) * size / np.linalg.norm(matrices @ corrected, axis=1)
    )
