"""Checking the arrays that a user gives to a dipole fit."""

import math

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.layout import Layout
from solvers.dipole.search import Problem
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

MOST_MAGNETS = 8
_STRENGTH_TOLERANCE = 0.01  # How well a strength that the user gives is known.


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


def as_guesses(guess: ArrayLike, batch: tuple[int, ...]) -> Floats:
    try:
        return np.broadcast_to(np.asarray(guess, dtype=np.float64), (*batch, 3)).reshape(-1, 1, 3)
    except ValueError:
        raise InputError(f"guess must have the shape {(*batch, 3)} or (3,)") from None
