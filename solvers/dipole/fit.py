"""`fit_dipole`: the position and moment of a dipole, from readings alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.examine import Examined, Task
from solvers.dipole.inputs import as_guesses, pose_problem
from solvers.dipole.judged import judged, task_of
from solvers.dipole.layout import Layout
from solvers.dipole.search import Problem
from solvers.noise.diagnosis import Judged
from solvers.noise.reasons import TOLERANCE
from solvers.results import Shown
from twin.kernels.threads import shared
from twin.numerics.arrays import Floats, Ints

Progress = Callable[[int, int], None] | None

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
    starts = None if guess is None else as_guesses(guess, batch)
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
    vectors, background = (*batch, *dipoles, 3), np.zeros((*batch, 3))
    if found.amounts.size:
        background = (found.amounts @ layout.visible_axes).reshape(background.shape)
    misfit, code, sensor = found.misfit, found.code, found.sensor
    if batch:
        misfit, code, sensor = misfit.reshape(batch), code.reshape(batch), sensor.reshape(batch)
    else:  # A tracker's update has only microseconds to spare.
        misfit, code, sensor = misfit[0], code[0], sensor[0]
    return DipoleFit(
        found.position.reshape(vectors),
        found.moment.reshape(vectors),
        found.covariance.reshape(batch + found.covariance.shape[1:]),
        found.residual.reshape(batch + shape),
        background,
        misfit,
        code,
        sensor,
    )
