"""The Tolles–Lawson model of what a drone or an aircraft adds to its total-field sensor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.calibration.stored import save_calibration, stored_array, stored_calibration
from solvers.noise.diagnosis import Diagnosis, p_value
from solvers.noise.reasons import HOPELESS, RICHER_MODEL, Reason, words
from solvers.optimise.fit import ModelFit, fit_model
from solvers.results import Explained
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.files import PathLike

FORMAT, VERSION = "magtwin platform calibration", 1
_SHAPES = {"permanent_T": (3,), "induced_T": (3, 3), "eddy_T_s": (3, 3)}
_UPPER = np.triu_indices(3)
_FEWEST_READINGS, _MOST_READINGS = 100, 10_000
_SLOWEST_MANOEUVRE = 20.0  # s. Changes slower than this may be the Earth's own.
_LEAST_TURN = np.radians(1.5)  # RMS, about each of two axes.


@dataclass(frozen=True)
class PlatformCalibration:
    """A vehicle's own field, in the Tolles-Lawson model.

    The platform adds `permanent·u + u·induced·u + u·eddy·du/dt` to a total field.

    u is the three-axis sensor's reading over the total field: the Earth's direction, seen from the
    platform. Taken so, that sensor's gains, mounting and offsets need no calibration of their own.
    """

    permanent: Floats
    induced: Floats
    eddy: Floats

    def field(self, total: ArrayLike, vector: ArrayLike, time: ArrayLike) -> Floats:
        """(row,) in T: subtract it from `total`. `vector` (row, 3) may have gaps."""
        folded = self.induced + np.tril(self.induced, -1).T
        weights = np.r_[self.permanent, folded[_UPPER], self.eddy.ravel()]
        return np.asarray(weights @ _terms(total, vector, time))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        arrays = dict(zip(_SHAPES, (it.tolist() for it in vars(self).values()), strict=True))
        save_calibration(path, FORMAT, VERSION, arrays, overwrite)

    @staticmethod
    def load(path: PathLike) -> "PlatformCalibration":
        with stored_calibration(path, FORMAT, VERSION) as stored:
            return PlatformCalibration(*(stored_array(stored, *it) for it in _SHAPES.items()))


@dataclass(frozen=True)
class PlatformFit(Explained):
    """A `calibration`, and the readings' scatter in T `before` and `after` it."""

    calibration: PlatformCalibration
    before: float
    after: float
    noise: float
    """The sensor's own, from neighbouring readings."""
    reason: str


def fit_platform(
    total: ArrayLike, vector: ArrayLike, time: ArrayLike, positions: ArrayLike | None = None
) -> PlatformFit:
    """Fit a flight that rolls, pitches and yaws on several headings, far from the ground.

    `total` (row,) and `vector` (row, 3) are in T, and `time` in s. With `positions` (row, 3), the
    Earth's gradient is fitted beside the platform; its slow changes always are.
    """
    terms = _terms(total, vector, time)
    values, times = np.asarray(total, float), np.asarray(time, float)
    places = np.zeros((0, len(values))) if positions is None else np.asarray(positions, float).T
    rows = np.flatnonzero(np.isfinite(terms.sum(axis=0) + places.sum(axis=0)))
    if len(rows) < _FEWEST_READINGS:
        raise InputError(f"too few readings: a flight needs {_FEWEST_READINGS}, got {len(rows)}")
    noise = float(1.4826 * np.median(np.abs(np.diff(values[rows], 2))) / np.sqrt(6))
    rows = rows[:: -(-len(rows) // _MOST_READINGS)]
    terms, places, values, times = terms[:, rows], places[:, rows], values[rows], times[rows]
    places = (places.T - places.mean(axis=1)) / (places.std(axis=1) + 1e-3)
    share = (times - times.min()) / np.ptp(times)

    def fitted(cosines: int) -> ModelFit:
        slow = np.cos(np.pi * np.arange(cosines)[:, None] * share)
        design = np.concatenate(
            [terms - terms.mean(axis=1, keepdims=True), places.T, [share], slow]
        )
        # The prior only holds the terms that no flight can tell apart, such as the trace.
        return fit_model(
            lambda weights: weights @ design,
            values - values.mean(),
            np.zeros(len(design)),
            prior=(0, [30 * max(values.std(), 1e-12)] * len(design)),
            jacobian=lambda weights: np.tile(design, (len(weights), 1, 1)),
            iterations=12,
        )

    fit, cosines = fitted(1), 4
    while cosines <= min(2 * np.ptp(times) / _SLOWEST_MANOEUVRE, 128):
        richer = fitted(cosines)
        cost, left = (np.sum(it.residual**2) for it in (fit, richer))
        more = len(richer.parameters) - len(fit.parameters)
        if p_value(cost - left, more, cost, len(rows) - len(fit.parameters)) < RICHER_MODEL:
            fit = richer
        cosines *= 2
    weights, after = fit.parameters[: len(terms)], float(fit.residual.std())
    before = float(np.std(weights @ terms + fit.residual))
    turns = np.linalg.svd(terms[:3].T - terms[:3].mean(axis=1), compute_uv=False) / len(rows) ** 0.5
    flags = {
        Reason.LOOSE: turns[1] < _LEAST_TURN * np.linalg.norm(terms[:3, 0]),
        Reason.EXCESS: after > max(HOPELESS * before, 3 * noise),
    }
    code = int(Diagnosis.of_flags(flags).code)
    advice = "; roll, pitch and yaw on four headings" * (code == Reason.LOOSE)
    induced = np.zeros((3, 3))
    induced[_UPPER] = weights[3:9]
    calibration = PlatformCalibration(weights[:3], induced, weights[9:].reshape(3, 3))
    return PlatformFit(calibration, before, after, noise, words(code) + advice)


def _terms(total: ArrayLike, vector: ArrayLike, time: ArrayLike) -> Floats:
    """(18, row). A slower three-axis sensor is interpolated to the rows of the total field."""
    total, vector, time = (np.asarray(it, np.float64) for it in (total, vector, time))
    if total.ndim != 1 or time.shape != total.shape or vector.shape != (*total.shape, 3):
        shapes = f"{total.shape}, {vector.shape} and {time.shape}"
        raise InputError(
            f"total, vector and time must be (row,), (row, 3) and (row,), got {shapes}"
        )
    known = np.flatnonzero(np.isfinite(vector.sum(axis=1) + time))
    times, first = np.unique(time[known], return_index=True)
    if len(times) < 2:
        raise InputError("the three-axis sensor has fewer than two readings")
    own = vector[known[first]]
    field, change = (
        np.array([np.interp(time, times, axis) for axis in it.T]) / total
        for it in (own, np.gradient(own, times, axis=0))
    )
    products = field[:, None] * field, field[:, None] * change
    return np.concatenate([field, products[0][_UPPER], products[1].reshape(9, -1)])
