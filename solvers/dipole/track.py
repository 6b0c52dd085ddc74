"""Following dipoles through a recording, whose rows share a background and sensor errors."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.background import FEWEST_ROWS, MOST_CHANNELS, Sample, changes, chosen_background
from solvers.dipole.examine import Examined
from solvers.dipole.fit import BLOCK_READINGS, DipoleFit, Progress, as_fit, fit_rows
from solvers.dipole.inputs import pose_problem, strengths_known
from solvers.dipole.judged import task_of, without_gaps
from solvers.dipole.search import NO_PRIOR, Problem, best_of
from solvers.dipole.shared_errors import SHAPE, SharedErrors, with_shared_errors
from solvers.dipole.tracker import Follower
from solvers.noise.clipping import clipped
from solvers.noise.reasons import APART, SPARE, TOLERANCE, Reason
from solvers.optimise.rows import in_blocks
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError

_FAULTY = 2.5  # A sensor's usual residual, over its tolerance plus the others' residual.


@dataclass(frozen=True)
class TrackFit(DipoleFit):
    """A `DipoleFit` of each row, and what was done about the background."""

    background_kind: str
    """"none", "uniform" (one for all rows), "per-sensor" (with offsets), "per-row" or "given"."""
    background_note: str
    """The same in a sentence, with the reason."""
    offsets: Floats
    """Each channel's fitted offset beside the uniform field, or zero, in the shape of one row."""
    sensor_error: float
    """The RMS error of the sensors' gains and axes, as far as the recording shows it."""
    left_out: Bools
    """(sensor,): which disagree with the rest all through the recording, and were not used."""


def fit_track(
    points: ArrayLike,
    readings: ArrayLike,
    *,
    magnets: int | None = None,
    moment: ArrayLike | None = None,
    background: str | ArrayLike = "auto",
    offsets: ArrayLike | None = None,
    self_calibrate: bool = False,
    axes: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    side: ArrayLike | None = None,
    progress: Progress = None,
) -> TrackFit:
    """As `fit_dipole`, for the rows of one recording, which may hold a background.

    Parameters
    ----------
    magnets, moment
        As for `Tracker`, which then follows the rows in their order.
    background
        "uniform": fit one field for all rows. "per-sensor": fit an offset for each channel too,
        which needs a dipole that moves. "auto": keep each of those if it is more than the sensors'
        gain and axis errors could explain, and go on to "per-row" if the field changes. "none".
        "per-row": fit a field in each row, which is less exact. Or a known uniform field (3,) in T.
    offsets
        Known offsets in the shape of one row, which are taken off first.
    self_calibrate
        Correct the errors of gain, axis and place that the recording shows. Otherwise they only
        widen the covariance. It needs no known poses, and gains most from wide movement.
    """
    each = isinstance(background, str) and background == "per-row"
    problem, batch, shape = pose_problem(points, readings, axes, each, noise, side)
    if offsets is not None:
        if np.shape(offsets) != shape:
            raise InputError(f"offsets must have the shape {shape}, got {np.shape(offsets)}")
        problem = problem.less(np.asarray(offsets, dtype=np.float64).ravel())
    prior = strengths_known(problem, magnets, moment)
    alone = magnets is None and moment is None
    problem = replace(problem, prior=NO_PRIOR if alone else prior)
    if self_calibrate and problem.values.shape[1] > MOST_CHANNELS:
        raise InputError(f"self-calibration takes up to {MOST_CHANNELS} channels")

    sample = Sample.of(problem, len(prior))
    shared, kind, note = chosen_background(sample, background)
    if not (sound := _sound_sensors(sample.less(shared), tolerance)).all():
        problem = problem.some_sensors(sound)
        shared, kind, note = chosen_background(sample := Sample.of(problem, len(prior)), background)
    sample = sample.less(shared)
    errors = shared.errors or sample.errors()
    if kind != "given" and background == "auto" and errors and changes(sample, errors):
        sample, errors, kind = sample.with_each_rows_field(), None, "per-row"
        note = "Fitted a uniform background in each row, as it changes during the recording."
    if self_calibrate or not errors:
        errors = sample.errors(places=self_calibrate)
    layout, at_rail = problem.layout, clipped(problem.values)
    problem = replace(problem, basis=sample.problem.basis)
    problem = problem.less(shared.field @ layout.axes + shared.offsets)
    if self_calibrate and errors:
        corrected = errors.corrected(layout)
        basis = layout.visible_axes[: len(problem.basis)] @ corrected.axes
        problem = replace(problem, layout=corrected, basis=basis)

    task = task_of(problem, noise is not None, tolerance)._replace(shape_known=errors is not None)
    if alone:
        found = fit_rows(problem, task, None, progress)
    else:
        found = Follower(problem, task).through(problem.values, progress)
    if errors:
        _widen(problem, found, errors, self_calibrate)
    rows = at_rail.any(axis=1) & (found.code != Reason.MISSING)
    found.code[rows] = Reason.CLIPPED
    found.sensor[rows] = at_rail[rows].argmax(axis=1) // layout.shape[1]

    def of_all_sensors(values: Floats, filler: float) -> Floats:
        whole = np.full((*values.shape[:-1], len(sound) * layout.shape[1]), filler)
        whole[..., sound.repeat(layout.shape[1])] = values
        return whole

    sensor = np.append(np.flatnonzero(sound), -1)[found.sensor]
    found = found._replace(residual=of_all_sensors(found.residual, np.nan), sensor=sensor)
    fit = as_fit(found, layout, batch, shape, () if magnets is None else (magnets,))
    return TrackFit(
        **vars(replace(fit, background=fit.background + shared.field)),
        background_kind=kind,
        background_note=note,
        offsets=of_all_sensors(shared.offsets, 0.0).reshape(shape),
        sensor_error=float(np.sqrt(np.mean(errors.errors[1:4] ** 2))) if errors else np.nan,
        left_out=~sound,
    )


@np.errstate(all="ignore")
def _sound_sensors(sample: Sample, tolerance: float) -> Bools:
    """All but those that disagree with the rest in most rows, if the rest then agree."""
    problem, (sensors, each) = sample.problem, sample.problem.layout.shape
    sound, near = np.ones(sensors, dtype=bool), sample.near
    for _ in range(min(sensors // 3, 16) + 1 if len(problem) >= FEWEST_ROWS else 0):
        rest = problem.some_sensors(sound)
        if rest.dof(near.shape[1]).min() < SPARE:
            break
        afresh = rest.minima(2) if near.shape[1] == 1 and not sound.all() else []
        fit = best_of([rest.refine(near), *afresh])
        left, read = (
            np.linalg.norm(values.reshape(len(rest), -1, each), axis=2)
            for values in (fit.residual, rest.values * rest.weights)
        )
        allowed = tolerance * read + np.median(left, axis=1, keepdims=True)
        faults, near = np.nanmedian(left / allowed, axis=0), fit.positions
        if not faults.max() > _FAULTY:
            return sound
        sound[np.flatnonzero(sound)[faults.argmax()]] = False
    return np.ones(sensors, dtype=bool)


def _widen(problem: Problem, found: Examined, errors: SharedErrors, corrected: bool) -> None:
    """Put the shared errors into the covariance of the rows that are ok, which may not stay so."""
    rows = np.flatnonzero(found.code == Reason.OK)
    bias = errors.errors * ((np.arange(len(errors.errors)) == SHAPE) | (not corrected))[:, None]
    for some in in_blocks(rows, BLOCK_READINGS // found.weights.shape[1]) if len(rows) else ():
        part = found.of_rows(some)
        covariance = with_shared_errors(without_gaps(problem[some]), part, bias, errors.root)
        found.covariance[some] = covariance
        variances = np.diagonal(covariance, 0, 1, 2).reshape(len(some), -1, 6)[..., :3].sum(axis=2)
        loose = ~(variances < (APART * problem.layout.reach(part.position)) ** 2).all(axis=1)
        found.code[some[loose]] = Reason.LOOSE
