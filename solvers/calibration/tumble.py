"""Hard and soft iron, from a sensor that was turned every way in a steady field.

The fit tries an offset alone, a gain for each axis, and a full ellipsoid. It takes a richer model
only if that fits clearly better, and much better where the directions are poorly covered.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.calibration.ellipsoid import (
    MODELS,
    UNIT_SPHERE,
    correction,
    radial_errors,
    scatter_about,
    sphere_through,
    usable_rows,
)
from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.matrices import solve_damped
from solvers.noise.reasons import APART, RICHER_MODEL, UNEVEN_TUMBLE, Reason
from solvers.optimise.fit import ModelFit, cramer_rao, fit_model
from solvers.results import Explained, Shown
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError

_FEWEST_READINGS, _MOST_READINGS = 24, 2000
_USUAL_SOFT_IRON = 0.05
_WORST_GAIN_RATIO = 5
_EVEN_COVER = 3  # The dilution of readings from all over the sphere.
_TOO_FEW = "the readings cover too few directions; turn about every axis"
UNSTEADY = "the readings lie on no ellipsoid; was the field steady?"


@dataclass(frozen=True)
class TumbleFit(Explained, Shown):
    """Corrected readings are `matrix @ (raw − offset)`, in the unit of the raw ones.

    The matrix is symmetric with determinant 1: a tumble shows neither the sensor's overall gain
    nor how it is mounted.
    """

    offset: Floats
    matrix: Floats
    radius: float
    """The corrected readings' mean magnitude."""
    scatter: float
    """Their standard deviation over that mean."""
    offset_error: float
    """The offset's standard error, which allows for any soft iron that the model lacks."""
    model: str
    """The richest of `MODELS` that the readings support; or "level", whose offset has a NaN."""
    used: Bools
    """Which rows were fitted."""
    clipped: Bools
    """Which rows were left out, as a reading lay at the end of the sensor's range."""
    reason: str

    def correct(self, raw: ArrayLike) -> Floats:
        return np.asarray(
            (np.asarray(raw, np.float64) - np.nan_to_num(self.offset)) @ self.matrix.T
        )


def fit_tumble(readings: ArrayLike) -> TumbleFit:
    """Fit (n, 3) readings in any unit, in the order in which they were taken.

    NaN, wild and clipped readings are left out. If the offset changed during the log, as when a
    case was put on, but one unbroken stretch holds most of the tumbling, that stretch is fitted.
    """
    raw = np.asarray(readings, dtype=np.float64)
    if raw.ndim != 2 or raw.shape[1] != 3:
        raise InputError(f"readings must have the shape (n, 3), got {raw.shape}")
    used, lost = usable_rows(raw)
    if used.sum() < _FEWEST_READINGS:
        raise InputError(f"too few readings: a tumble needs {_FEWEST_READINGS}, got {used.sum()}")
    with np.errstate(all="ignore"):
        whole = _without_outliers(raw, used)
        return replace(whole if whole.ok else _steady_stretch(raw, used) or whole, clipped=lost)


def _without_outliers(raw: Floats, used: Bools) -> TumbleFit:
    fit = _fit(raw, used, robust=True)
    errors = np.abs(np.linalg.norm(fit.correct(raw), axis=1) / fit.radius - 1)
    wild = used & (errors > max(10 * np.median(errors[used]), 0.05))
    fit = _fit(raw, used & ~wild if wild.sum() < 0.05 * used.sum() else used)
    return _with_unseen_iron(fit, raw) if fit.ok and fit.model != "ellipsoid" else fit


def _with_unseen_iron(fit: TumbleFit, raw: Floats) -> TumbleFit:
    """Allow for soft iron that the model lacks: part of an ellipsoid passes for a sphere."""
    points = (raw[fit.used] - fit.offset)[:: -(-fit.used.sum() // _MOST_READINGS)] / fit.radius
    full = fit_model(
        lambda p: radial_errors(p, points),
        np.zeros(len(points)),
        UNIT_SPHERE,
        prior=(0, [np.inf] * 4 + [_USUAL_SOFT_IRON] * 5),
        scale=1.0,
        iterations=20,
    )
    share = float(np.linalg.norm([full.parameters[:3], full.error[:3]]))
    error = max(fit.offset_error, share * fit.radius)
    return replace(fit, offset_error=error, reason="" if share < APART else _TOO_FEW)


def _steady_stretch(raw: Floats, used: Bools) -> TumbleFit | None:
    rows = np.flatnonzero(used)
    cells = np.round(raw[rows] / (np.ptp(raw[rows], axis=0).max() / 16 + 1e-300))
    # Tumbling is counted in cells first visited, to which rests and noise add little.
    firsts = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    for low, high in ((0.1, 0.45), (0.3, 0.7), (0.55, 0.9)):
        first, last = firsts[int(low * len(firsts))], firsts[int(high * len(firsts))]
        if last - first < 4 * _FEWEST_READINGS:
            continue
        seed = _fit(raw, np.isin(np.arange(len(raw)), rows[first:last]))
        errors = np.abs(np.linalg.norm(seed.correct(raw[rows]), axis=1) / seed.radius - 1)
        astray = np.convolve(errors > 5 * seed.scatter, np.ones(9), "same") > 4
        breaks = np.r_[-1, np.flatnonzero(astray), len(rows)]
        first, last = breaks[breaks < first].max() + 1, breaks[breaks >= last].min()
        if seed.ok and ((firsts >= first) & (firsts < last)).mean() > 0.5:
            fit = _without_outliers(raw, np.isin(np.arange(len(raw)), rows[first:last]))
            return fit if fit.ok else None
    return None


def _fit(raw: Floats, used: Bools, robust: bool = False) -> TumbleFit:
    centre, size = raw[used].mean(axis=0), raw[used].std(axis=0).max() or 1.0
    points = (raw[used] - centre) / size
    some = points[:: -(-len(points) // _MOST_READINGS)]
    name, chosen = "sphere", _solve(some, sphere_through(some), robust)
    for richer in ("axes", "ellipsoid"):
        start = np.pad(chosen.parameters, (0, MODELS[richer] - len(chosen.parameters)))
        if _improves(fit := _solve(some, start, robust), chosen, some):
            name, chosen = richer, fit
    parameters = chosen.parameters
    if chosen.ok and not robust and len(some) < len(points):
        parameters = _solve(points[:: -(-len(points) // 100_000)], parameters).parameters
    offset, matrix = centre + size * parameters[:3], correction(parameters[None])[0]
    magnitudes = np.linalg.norm((raw[used] - offset) @ matrix, axis=1)
    radius, error = magnitudes.mean(), float(size * np.linalg.norm(chosen.error[:3]))
    reason = "" if chosen.ok else _TOO_FEW if chosen.code == Reason.LOOSE else UNSTEADY
    scatter = float(magnitudes.std() / radius)
    return TumbleFit(offset, matrix, float(radius), scatter, error, name, used, ~used, reason)


def _solve(points: Floats, start: Floats, robust: bool = False) -> ModelFit:
    def tests(fit: Linearised, parameters: Floats) -> dict[str, Any]:
        scatter = scatter_about(parameters, points)
        gains = np.linalg.eigvalsh(correction(parameters))
        # Noise lends even a flat ring some thickness, so the covariance alone proves no cover.
        covered = _dilution(parameters[0], points) * np.fmax(scatter, 1e-3) < _EVEN_COVER * APART
        return {
            "misfit": scatter,
            "tolerance": UNEVEN_TUMBLE,
            "looseness": np.sqrt(np.linalg.trace(fit.inverse[:, :3, :3])) / abs(parameters[:, 3]),
            "flags": {Reason.LOOSE: ~covered | (gains[:, -1] > _WORST_GAIN_RATIO * gains[:, 0])},
        }

    model, zeros = partial(radial_errors, points=points), np.zeros(len(points))
    return fit_model(model, zeros, start, scale=1.0, robust=robust, tests=tests, iterations=20)


def _improves(richer: ModelFit, simpler: ModelFit, points: Floats) -> bool:
    """With poor cover a richer model also fits the room's unevenness, and its offset strays."""
    more = slice(len(simpler.parameters), None)
    extra = richer.parameters[more]
    gain = extra @ solve_damped(richer.covariance[more, more], extra)
    real = p_value(gain, len(extra), gain + richer.dof, simpler.dof) < RICHER_MODEL
    after, before = (
        max(_dilution(fit.parameters, points), 2 * _EVEN_COVER) * fit.noise
        for fit in (richer, simpler)
    )
    return bool(real and after < before and (richer.ok or richer.code == Reason.STRUCTURE))


def _dilution(parameters: Floats, points: Floats) -> float:
    """How far the offset moves for an error in the magnitudes that does not average out."""
    model = partial(radial_errors, points=points)
    covariance = cramer_rao(model, parameters, np.sqrt(len(points)), scale=1.0)
    return float(np.sqrt(np.trace(covariance[:3, :3])))
