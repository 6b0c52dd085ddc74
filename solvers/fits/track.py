"""Following a dipole through a recording, or reading by reading as they arrive."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from solvers.fits.background import shared_background
from solvers.fits.dipole import (
    TOLERANCE,
    DipoleFit,
    fit_blocks,
    joined,
    pose_problem,
    search_block,
    single,
    without_gaps,
)
from solvers.fits.dipole_search import Problem
from solvers.fits.verdict import EXACT, Finding
from twin.arrays import Floats
from twin.errors import InputError, suggestion

BACKGROUNDS = ("auto", "none", "uniform", "per-row")


@dataclass(frozen=True)
class TrackFit(DipoleFit):
    """A `DipoleFit` of each row, and what was done about the background."""

    background_kind: str
    """"none", "uniform" (one for all rows), "per-row" or "given"."""
    background_note: str
    """The same in a sentence, with the reason."""


def fit_track(
    points: ArrayLike,
    readings: ArrayLike,
    *,
    background: str | ArrayLike = "auto",
    offsets: ArrayLike | None = None,
    axes: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    side: ArrayLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> TrackFit:
    """As `fit_dipole`, for the rows of one recording, which may hold a background.

    `background` is "auto": fit one uniform field for all rows, and keep it if it is more than the
    sensors' own errors could explain; "none"; "uniform": keep it anyway; "per-row": fit one in
    each row, which is less exact; or a known uniform field (3,) in T.
    `offsets`, in the shape of one row, are taken off first; clipping is judged before that.
    """
    each = isinstance(background, str) and background == "per-row"
    problem, batch, shape = pose_problem(points, readings, axes, each, noise, side)
    if offsets is not None:
        if np.shape(offsets) != shape:
            raise InputError(f"offsets must have the shape {shape}, got {np.shape(offsets)}")
        problem = problem.less(np.asarray(offsets, dtype=np.float64).ravel())
    field, kind, note = _background(problem, background)
    rest = problem.less(field @ problem.layout.axes)
    fit = joined(fit_blocks(rest, None, noise is not None, tolerance, progress), batch, shape)
    fit = replace(fit, background=fit.background + field)
    return TrackFit(**vars(fit), background_kind=kind, background_note=note)


def _background(problem: Problem, choice: str | ArrayLike) -> tuple[Floats, str, str]:
    if not isinstance(choice, str):
        field = np.asarray(choice, dtype=np.float64)
        if field.shape != (3,) or not np.isfinite(field).all():
            raise InputError(f"a known background must be 3 finite numbers, got {field}")
        return field, "given", f"Subtracted the given background of {_microtesla(field)}."
    if choice not in BACKGROUNDS:
        raise InputError(f"unknown background {choice!r}; {suggestion(choice, BACKGROUNDS)}")
    if choice == "none":
        return np.zeros(3), "none", "Took the readings as free of background."
    if choice == "per-row":
        return np.zeros(3), "per-row", "Fitted a uniform background in each row."
    found = shared_background(problem)
    if found.real or choice == "uniform":
        note = f"Fitted and subtracted one uniform background of {_microtesla(found.field)}."
        return found.field, "uniform", note
    size = np.linalg.norm(found.field) * 1e6
    note = (
        f"Subtracted no background: the sensors' errors explain the {size:.3g} µT that fits best."
    )
    return np.zeros(3), "none", note


def _microtesla(field: Floats) -> str:
    return f"({', '.join(f'{part * 1e6:.4g}' for part in field)}) µT"


class Tracker:
    """Fits one reading after another, each from the previous pose.

    While the source moves a little and fits as well as it did, that spares the global search and
    the tests behind `ok`. They run again when it jumps or fits worse, and every `recheck` readings.
    The other options are those of `fit_dipole`.
    """

    def __init__(
        self,
        points: ArrayLike,
        *,
        axes: ArrayLike | None = None,
        background: bool = False,
        tolerance: float = TOLERANCE,
        side: ArrayLike | None = None,
        recheck: int = 25,
    ) -> None:
        self._points, self._options = points, (axes, background, None, side)
        self._tolerance, self._recheck = tolerance, recheck
        self._checked: Finding | None = None
        self._position: Floats | None = None
        self._unchecked = 0

    @np.errstate(all="ignore")
    def update(self, readings: ArrayLike) -> DipoleFit:
        """The fit of one more reading of all sensors."""
        problem, batch, shape = pose_problem(self._points, readings, *self._options)
        if batch:
            raise InputError(f"update takes one reading of the shape {shape}; see fit_track")
        finding = self._follow(problem)
        self._unchecked += 1
        if finding is None:
            finding = search_block(problem, self._position, False, self._tolerance)
            self._checked, self._unchecked = finding, 0
        fit = single(problem, finding)
        self._position = fit.position[:, None] if fit.ok[0] else None
        return joined([fit], batch, shape)

    def _follow(self, given: Problem) -> Finding | None:
        if self._position is None or self._checked is None or self._unchecked >= self._recheck:
            return None
        if without_gaps(given)[1].any():
            return None
        problem = replace(given, weights=self._checked.weights)
        finding = Finding.of(problem, problem.refine(self._position))
        moved = np.linalg.norm(finding.solution.positions - self._position)
        near = moved < 0.3 * problem.layout.distance(self._position).item()
        as_good = finding.misfit[0] < max(1.3 * self._checked.misfit[0], EXACT)
        return finding if near and as_good else None
