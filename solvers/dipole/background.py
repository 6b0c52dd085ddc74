"""What a recording of a moving dipole holds beside it: a uniform field, or offsets."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.judged import without_gaps
from solvers.dipole.search import Problem, best_of
from solvers.dipole.shared_errors import SharedErrors, fit_shared
from solvers.noise.diagnosis import p_value
from solvers.noise.matrices import inverse_normal
from solvers.noise.reasons import CLEAR_OFFSETS, RICHER_MODEL, SHARED_DOF, SPARE
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError, suggestion

BACKGROUNDS = ("auto", "none", "uniform", "per-sensor", "per-row")
MOST_CHANNELS = 300  # The cost of fitting all responses grows with the cube of their number.
_MOST_ROWS = 256  # The sensors' errors, not their noise, limit the estimate well before this.
FEWEST_ROWS = 8  # For what belongs to one sensor.


@dataclass(frozen=True)
class SharedField:
    """A uniform `field` (3,) in T, and the `offsets` (channel,) that the sensors add to it."""

    field: Floats
    offsets: Floats
    real: bool
    """Whether it is more than the sensors' gain and axis errors could explain."""
    errors: SharedErrors | None


@dataclass(frozen=True)
class Sample:
    """Enough whole rows, from all over a recording, to fit what the rows share."""

    problem: Problem
    near: Floats
    """(row, dipole, 3): where the dipoles roughly are."""
    uniform: Floats
    """The median of a uniform field that was fitted in each row, along the `visible_axes`."""

    @staticmethod
    @np.errstate(all="ignore")
    def of(given: Problem, count: int) -> "Sample":
        usable = (np.abs(given.values) < 1e30) | (given.weights == 0)
        whole = np.flatnonzero(usable.all(axis=1) & given.values.any(axis=1))
        most = max(_MOST_ROWS // count**2, FEWEST_ROWS)
        problem = without_gaps(given[whole[:: max(1, -(-len(whole) // most))]])
        # A logger that repeats a reading tells nothing new.
        problem = problem[np.unique(problem.values, axis=0, return_index=True)[1]]
        patterns = problem.layout.uniform
        if not len(problem):
            return Sample(problem, np.empty((0, count, 3)), np.zeros(len(patterns)))
        each = replace(problem, basis=patterns)
        each = each if each.dof(count).min() >= 3 else problem
        solution = best_of(each.search(count))
        uniform = solution.unknowns[:, : len(patterns)] * (each is not problem)
        return Sample(problem, solution.positions, np.median(uniform, axis=0))

    def less(self, background: SharedField) -> "Sample":
        """Without a `background`, whose fit has also placed the dipoles better."""
        near = background.errors.positions if background.errors else self.near
        taken = background.field @ self.problem.layout.axes + background.offsets
        return Sample(self.problem.less(taken), near, self.uniform)

    def with_each_rows_field(self) -> "Sample":
        return replace(self, problem=replace(self.problem, basis=self.problem.layout.uniform))

    def errors(self, places: bool = False) -> SharedErrors | None:
        """The sensors' errors, with or without those of their `places`."""
        rows, channels = self.problem.values.shape
        if not rows or channels > MOST_CHANNELS:
            return None
        return fit_shared(self.problem, np.zeros((0, channels)), [np.zeros(0)], self.near, places)


def chosen_background(sample: Sample, choice: str | ArrayLike) -> tuple[SharedField, str, str]:
    """What to subtract, its kind, and a sentence about it."""
    nothing = SharedField(np.zeros(3), np.zeros(sample.problem.values.shape[1]), False, None)
    if not isinstance(choice, str):
        field = np.asarray(choice, dtype=np.float64)
        if field.shape != (3,) or not np.isfinite(field).all():
            raise InputError(f"a known background must be 3 finite numbers, got {field}")
        note = f"Subtracted the given background of {_microtesla(field)}."
        return replace(nothing, field=field), "given", note
    if choice not in BACKGROUNDS:
        raise InputError(f"unknown background {choice!r}; {suggestion(choice, BACKGROUNDS)}")
    if choice == "none":
        return nothing, "none", "Took the readings as free of background."
    if choice == "per-row":
        return nothing, "per-row", "Fitted a uniform background in each row."
    uniform = _uniform_background(sample)
    own = None if choice == "uniform" else _sensor_offsets(sample, uniform.field)
    if own and (own.real or choice == "per-sensor"):
        size = np.sqrt(np.mean(own.offsets**2)) * 1e6
        note = (
            f"Fitted and subtracted a background of {_microtesla(own.field)}, and each sensor's "
            f"own offsets of {size:.3g} µT RMS."
        )
        return own, "per-sensor", note
    if choice == "per-sensor":
        raise InputError(
            "the sensors' offsets can be fitted only where the magnet moves well, and for up to "
            f"{MOST_CHANNELS} channels; subtract readings with the magnet away instead"
        )
    if uniform.real or choice == "uniform":
        note = f"Fitted and subtracted one uniform background of {_microtesla(uniform.field)}."
        return uniform, "uniform", note
    size = np.linalg.norm(uniform.field) * 1e6
    why = f"the sensors' errors explain the {size:.3g} µT that fits best"
    return nothing, "none", f"Subtracted no background: {why if size else 'too few readings'}."


def _microtesla(field: Floats) -> str:
    return f"({', '.join(f'{part * 1e6:.4g}' for part in field)}) µT"


@np.errstate(all="ignore")
def _uniform_background(sample: Sample) -> SharedField:
    """One uniform field for all rows."""
    problem, none = sample.problem, np.zeros(sample.problem.values.shape[1])
    if len(none) > MOST_CHANNELS:  # Of a very large array, a share from all over it will do.
        sensors, each = problem.layout.shape
        problem = problem.some_sensors(
            np.random.default_rng(0).permutation(sensors) < MOST_CHANNELS // each
        )
    patterns = problem.layout.uniform
    dof = min(problem.dof(sample.near.shape[1]).sum() - len(patterns), SHARED_DOF)
    if dof < 3:
        return SharedField(np.zeros(3), none, False, None)
    # The starts: none at all, the field of the quietest row, and the median of a fit in each row.
    uniform = np.linalg.lstsq(patterns.T, problem.values.T)[0].T
    quietest = uniform[np.linalg.norm(problem.values - uniform @ patterns, axis=1).argmin()]
    errors = fit_shared(problem, patterns, [0 * quietest, quietest, sample.uniform], sample.near)
    gain = errors.amounts @ inverse_normal(errors.covariance)[0] @ errors.amounts
    clear = p_value(gain, len(patterns), gain + dof, len(patterns) + dof) < RICHER_MODEL
    real = clear and _above_rounding(errors.amounts, problem)
    field = errors.amounts @ problem.layout.visible_axes
    return SharedField(field, none, bool(real), errors if problem is sample.problem else None)


@np.errstate(all="ignore")
def _sensor_offsets(sample: Sample, field: Floats) -> SharedField | None:
    """An offset for each channel, from a uniform `field`; None unless the dipole moves enough."""
    values, layout = sample.problem.values, sample.problem.layout
    if len(values) < FEWEST_ROWS or values.shape[1] > MOST_CHANNELS:
        return None
    quietest = values[np.linalg.norm(values - field @ layout.axes, axis=1).argmin()]
    starts = [field @ layout.axes, np.median(values, axis=0), quietest]
    errors = fit_shared(sample.problem, np.eye(values.shape[1]), starts, sample.near)
    if not _moves_well(values, errors):
        return None
    information, patterns = inverse_normal(errors.covariance)[0], layout.uniform
    amounts = np.linalg.lstsq(patterns.T, errors.amounts)[0]
    offsets = errors.amounts - amounts @ patterns
    pull = patterns @ information @ offsets
    uniform_part = pull @ inverse_normal(patterns @ information @ patterns.T)[0] @ pull
    clear = offsets @ information @ offsets - uniform_part > CLEAR_OFFSETS * len(offsets)
    real = clear and _above_rounding(offsets, sample.problem)
    return SharedField(amounts @ layout.visible_axes, offsets, bool(real), errors)


def changes(sample: Sample, steady: SharedErrors) -> bool:
    """Whether the rows fit clearly better than `steady` with a field of their own."""
    each = sample.with_each_rows_field().problem
    can_tell = len(each) > 1 and each.dof(sample.near.shape[1]).min() >= SPARE
    return bool(can_tell and steady.drift < RICHER_MODEL and _above_rounding(steady.scatter, each))


def _moves_well(values: Floats, errors: SharedErrors) -> bool:
    """What hardly changes, or only between a few poses, could as well be offsets as the dipole."""
    signal = np.sqrt(np.mean((values - errors.amounts) ** 2))
    changes = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)
    of_noise = errors.scatter * np.sqrt(values.shape).sum()
    error = np.sqrt(np.diagonal(errors.covariance).mean())
    is_wide = np.sqrt(values.var(axis=0).mean()) > 0.2 * signal
    return bool(is_wide and changes[3] > 3 * of_noise and error < 0.05 * signal)


def _above_rounding(amounts: Floats | float, problem: Problem) -> bool:
    """Nor so far above the readings that they in turn would be lost in its rounding."""
    return bool(1e-7 < np.abs(amounts).max() / np.abs(problem.values).max() < 1e7)
