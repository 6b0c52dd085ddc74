"""`fit_dipole`: the position and moment of a dipole, from readings alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.examine import Examined, Task
from solvers.dipole.judged import judged, task_of
from solvers.dipole.layout import Layout
from solvers.dipole.search import Problem
from solvers.noise.diagnosis import Judged
from solvers.noise.reasons import TOLERANCE
from solvers.results import Shown
from twin.kernels.threads import shared
from twin.numerics.arrays import Floats, Ints
from twin.schema.errors import InputError

Progress = Callable[[int, int], None] | None

MOST_MAGNETS = 8
_STRENGTH_TOLERANCE = 0.01  # How well a strength that the user gives is known.
BLOCK_READINGS = 30_000  # The Jacobians of a block stay in the processor's cache.


@dataclass(frozen=True)
class DipoleFit(Judged, Shown):
    """The result of a dipole fit, in SI. Each field has the batch axes of the readings first.

    With several dipoles, positions and moments are (dipole, 3), and the covariance takes one
    dipole's six after another's.
    """

    position: Floats
    moment: Floats
    covariance: Floats
    """6 × 6, position then moment. It holds the sensors' errors as far as the residual shows."""
    residual: Floats
    """The readings less the fit, in the readings' shape."""
    background: Floats
    """The uniform field that was fitted beside the dipole, or zero."""
    misfit: Floats
    """The residual's RMS, as a fraction of the signal."""
    code: Ints
    """The `Reason` why it is not `ok`, or 0."""
    sensor: Ints
    """The index of the sensor to blame, or −1."""

    @property
    def verdict(self) -> Ints:
        """The same as `code`."""
        return self.code

    @property
    def position_error(self) -> Floats:
        """The expected RMS distance from the true position."""
        variances = np.diagonal(self.covariance, 0, -2, -1).reshape(*self.position.shape[:-1], 6)
        return np.asarray(np.sqrt(variances[..., :3].sum(axis=-1)))[()]


def fit_dipole(
    points: ArrayLike,
    readings: ArrayLike,
    *,
    axes: ArrayLike | None = None,
    background: bool = False,
    noise: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    side: ArrayLike | None = None,
    guess: ArrayLike | None = None,
    progress: Progress = None,
) -> DipoleFit:
    """Fit one dipole to each row of readings. No guess is needed, and no row affects another.

    Parameters
    ----------
    points
        (n, 3) sensor positions in m.
    readings
        (n, 3) or (..., n, 3) in T. A row with a NaN is fitted without it, and is not `ok`.
    axes
        What the sensors measure, if not x, y and z: (n, k, 3) for readings (..., n, k), or (3,) or
        (n, 3) for readings (..., n) from single-axis sensors. A vector's length is its gain.
    background
        Fit a uniform field in each row too. Otherwise the readings must be free of one.
    noise
        The standard deviation of a reading in T: one number, or one for each; infinity leaves a
        channel out. With none, it is estimated from each row's residual.
    tolerance
        The fraction of the signal that gain, axis and position errors may leave unexplained.
    side
        A direction from a planar array towards the source. It matters only if all channels point
        out of the plane or all lie in it: a mirror image then reads the same. The default is
        below (−z); for an upright array, −y or else −x.
    guess
        (..., 3) positions to try first. A bad guess costs time only.
    """
    problem, batch, shape = pose_problem(points, readings, axes, background, noise, side)
    task = task_of(problem, noise is not None, tolerance)
    starts = None if guess is None else _guesses(guess, batch)
    return as_fit(fit_rows(problem, task, starts, progress), problem.layout, batch, shape)


def fit_rows(problem: Problem, task: Task, starts: Floats | None, progress: Progress) -> Examined:
    """One dipole for each row, block by block on all threads."""
    size = max(1, BLOCK_READINGS // problem.values.shape[1])
    if len(problem) <= size:
        return judged(problem, task, starts)
    whole, done = Examined.empty(len(problem), 1, *problem.basis.shape), []

    def work(begin: int, end: int) -> bool:
        for first in range(begin, end, size):
            rows = slice(first, first + size)
            part = whole.of_rows(rows)
            judged(problem[rows], task, None if starts is None else starts[rows], part)
            done.append(len(part.code))
            if progress:
                progress(sum(done), len(problem))
        return True

    shared(work, len(problem), size, seconds=1e-7 * problem.values.size)
    return whole


def as_fit(
    found: Examined,
    layout: Layout,
    batch: tuple[int, ...],
    shape: tuple[int, ...],
    dipoles: tuple[int, ...] = (),
) -> DipoleFit:
    """With the `batch` axes, an axis for any `dipoles`, and residuals in the `shape` of a row."""
    vectors, patterns = (*batch, *dipoles, 3), found.amounts.shape[1]
    background = found.amounts @ layout.visible_axes if patterns else np.zeros((*batch, 3))
    each: tuple[Any, ...] = found.misfit, found.code, found.sensor
    return DipoleFit(
        found.position.reshape(vectors),
        found.moment.reshape(vectors),
        found.covariance.reshape(batch + found.covariance.shape[1:]),
        found.residual.reshape(batch + shape),
        background.reshape(*batch, 3),
        *[values.reshape(batch) if batch else values[0] for values in each],
    )


def pose_problem(
    points: ArrayLike,
    readings: ArrayLike | None,
    axes: ArrayLike | None,
    background: bool,
    noise: ArrayLike | None,
    side: ArrayLike | None,
) -> tuple[Problem, tuple[int, ...], tuple[int, ...]]:
    """Check a user's arrays. Also gives the batch axes of the readings, and the shape of a row."""
    layout = Layout.of(points, axes)
    if layout.radius == 0:
        raise InputError("all sensors have the same position")
    shape = layout.shape if axes is None or np.ndim(axes) == 3 else layout.shape[:1]
    values, batch = as_rows(np.empty((0, *shape)) if readings is None else readings, shape)
    weights = layout.geometry.singles[:, 0, 0] if noise is None else _weights(noise, shape)
    basis = layout.uniform if background else layout.axes[:0]
    if (have := np.count_nonzero(weights)) < (needed := len(basis) + 9):
        raise InputError(
            f"too few sensors: a dipole{' and a background need' if background else ' needs'} "
            f"{needed} channels ({-(-needed // 3)} three-axis sensors), got {have}"
        )
    toward = None if side is None else np.asarray(side, dtype=np.float64)
    if toward is not None and toward.shape != (3,):
        raise InputError(f"side must be a direction of 3 numbers, got the shape {toward.shape}")
    return Problem(layout, basis, values, weights[None], toward), batch, shape


def as_rows(readings: ArrayLike, shape: tuple[int, ...]) -> tuple[Floats, tuple[int, ...]]:
    """The readings as (row, channel), and their batch axes."""
    given = np.asarray(readings, dtype=np.float64)
    if given.shape[-len(shape) :] != shape:
        raise InputError(
            f"readings must end in the shape {shape} to match the points, got {given.shape}"
        )
    if not (given.flags.c_contiguous and given.flags.writeable):  # Or numba would compile anew.
        given = given.copy()
    return given.reshape(-1, math.prod(shape)), given.shape[: -len(shape)]


def strengths_known(problem: Problem, magnets: int | None, moment: ArrayLike | None) -> Floats:
    """Check a user's number of magnets and their strength, and give the `prior` of `kernels`."""
    count = 1 if magnets is None else magnets
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_MAGNETS:
        raise InputError(f"the number of magnets must be from 1 to {MOST_MAGNETS}, got {magnets!r}")
    if (lacking := 3 - problem.dof(count).min()) > 0:
        have = np.count_nonzero(problem.weights[0])
        raise InputError(
            f"too few sensors: {count} magnets need {have + lacking} channels, got {have}"
        )
    prior = np.zeros((count, 6))
    if moment is not None:
        strengths = np.asarray(moment, dtype=np.float64).ravel()
        if len(strengths) not in (1, count) or not ((strengths > 0) & (strengths < np.inf)).all():
            raise InputError(
                f"the moment must be above 0, for all magnets or for each; got {moment}"
            )
        prior[:, 0], prior[:, 1] = strengths, 1 / (_STRENGTH_TOLERANCE * strengths)
    return prior


def _weights(noise: ArrayLike, shape: tuple[int, ...]) -> Floats:
    deviations = np.asarray(noise, dtype=np.float64)
    if not (deviations > 0).all():
        raise InputError(f"noise must be above 0, got {deviations.min():g}")
    try:
        return np.divide(1, deviations, out=np.empty(shape)).ravel()
    except ValueError:
        raise InputError(f"noise of shape {deviations.shape} does not match {shape}") from None


def _guesses(guess: ArrayLike, batch: tuple[int, ...]) -> Floats:
    try:
        return np.broadcast_to(np.asarray(guess, dtype=np.float64), (*batch, 3)).reshape(-1, 1, 3)
    except ValueError:
        raise InputError(f"guess must have the shape {(*batch, 3)} or (3,)") from None
