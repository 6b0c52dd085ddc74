"""What a recording of a moving dipole holds beside it: a uniform field, or offsets."""

from dataclasses import dataclass, replace

import numpy as np

from solvers.dipole.judged import without_gaps
from solvers.dipole.search import Problem, best_of
from solvers.dipole.shared_errors import SharedErrors, fit_shared
from solvers.noise.diagnosis import p_value
from solvers.noise.matrices import inverse_normal
from solvers.noise.reasons import CLEAR_OFFSETS, DRIFT, RICHER_MODEL, SHARED_DOF, SPARE
from twin.numerics.arrays import Floats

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


@np.errstate(all="ignore")
def uniform_background(sample: Sample) -> SharedField:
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
def sensor_offsets(sample: Sample, field: Floats) -> SharedField | None:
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


@np.errstate(all="ignore")
def changes(sample: Sample, steady: SharedErrors) -> bool:
    """Whether many rows fit clearly better than `steady` with a field of their own."""
    each, count = sample.with_each_rows_field(), sample.near.shape[1]
    if len(each.problem) < 2 or each.problem.dof(count).min() < SPARE:
        return False
    # The sensors' errors are fitted again, as under one field they take up much of a drift.
    own = replace(each, near=steady.positions).errors() or steady
    terms, dof = len(each.problem.basis), sample.problem.dof(count)
    gains = np.mean(p_value(steady.left - own.left, terms, steady.left, dof) < DRIFT[1]) > DRIFT[0]
    return bool(gains and _above_rounding(np.sqrt(steady.left), sample.problem))


def _moves_well(values: Floats, errors: SharedErrors) -> bool:
    """What hardly changes, or only between a few poses, could as well be offsets as the dipole."""
    signal = np.sqrt(np.mean((values - errors.amounts) ** 2))
    changes = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)
    of_noise = errors.scatter * np.sqrt(values.shape).sum()
    error = np.sqrt(np.diagonal(errors.covariance).mean())
    is_wide = np.sqrt(values.var(axis=0).mean()) > 0.2 * signal
    return bool(is_wide and changes[3] > 3 * of_noise and error < 0.05 * signal)


def _above_rounding(amounts: Floats, problem: Problem) -> bool:
    """Nor so far above the readings that they in turn would be lost in its rounding."""
    return bool(1e-7 < np.abs(amounts).max() / np.abs(problem.values).max() < 1e7)
