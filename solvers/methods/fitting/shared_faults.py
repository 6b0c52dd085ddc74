"""What is wrong with the bench is wrong in every run, so many runs show what one alone cannot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from solvers.methods.fitting.fit import Fit, Fitter
from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.matrices import inverse_root, solve_damped
from solvers.noise.model import TWIN
from solvers.noise.reasons import FALSE_ALARMS, RICHER_MODEL, Reason
from solvers.optimise.pooled import side_by_side
from twin.numerics.arrays import Floats, Ints
from twin.simulation.unknowns import Values

_FEWEST_RUNS, _MOST_RUNS = 16, 128
_VALUES = 2048  # Of all the pooled runs, as the work grows with their number.
# Of one run. With fewer, errors may act by their squares. More are about as many as a pool has.
_FEWEST_VALUES, _MOST_VALUES = 9, 256
_WORTH_A_LOOK = 0.05  # How often noise alone may start the search for a second source.
_MATTERS = 1.0  # A shift of this χ² takes a 95% ellipsoid down to 88%.


def shown_by_many(fit: Fit) -> Ints:
    """The rows' reasons, with none left ok if many show a background or refute a fixed number.

    The fault is then in the others too, where a near source hides it or the fit takes it up. The
    rows share their sensors' errors, but however alike that makes them, a share q of them raise a
    false alarm at most 1 / q times as often as one does (Markov's inequality).
    """
    code = fit.code
    for reason, shows in {
        Reason.BACKGROUND: code == Reason.BACKGROUND,
        Reason.PRIOR: fit.refutes,
    }.items():
        if shows.sum() > max(
            FALSE_ALARMS[reason] / RICHER_MODEL * len(code), 1
        ):  # One is a mishap.
            code = np.where(code == Reason.OK, reason, code)
    return code


def pooled_runs(runs: Ints, values: int) -> Ints:
    """Those to pool, of `runs` with so many values each. None if it would gain little."""
    if len(runs) < _FEWEST_RUNS or not _FEWEST_VALUES <= values <= _MOST_VALUES:
        return runs[:0]
    count = min(len(runs), np.clip(_VALUES // values, _FEWEST_RUNS, _MOST_RUNS))
    return runs[np.linspace(0, len(runs) - 1, count).astype(np.int64)]


def shown_together(fitter: Fitter, fit: Linearised, given: Values, signal: Floats) -> Reason:
    """The rival that one score test of all these runs finds, if it would move their answers.

    Each run passed by itself. They may or may not be of one unit, so they are taken to share one
    draw of the bench's errors and noise besides having their own.
    """
    model, errors, rivals, rows = fitter.model, fitter.errors, fitter.rivals, len(signal)
    noise = np.tile(np.linalg.cholesky(fitter.noise.dense).T, (rows, 1, 1))
    drawn = errors.jacobian.expanded(errors.derivatives(given, rows))
    pool = _Pool(fit, np.hstack([drawn, *errors.shaken(given, signal), noise]))
    accounts = {Reason.PRIOR: rivals.fixed_numbers(given, signal)} | rivals.patterns
    if not pool.leaves_much:
        accounts.pop(Reason.SECOND_SOURCE, None)
    elif model.bench.lock_ins:
        accounts[Reason.SECOND_SOURCE] = rivals.metal(given, rows)
    tolerated = rivals.tolerated(fit, signal).mean()
    levels = {Reason.OK: 1.0}
    for reason, patterns in accounts.items():
        score = pool.best_of(patterns)
        if score.absorbed > _MATTERS and score.left > tolerated:
            levels[reason] = score.p_value / FALSE_ALARMS[reason]
    return min(levels, key=levels.__getitem__)


class _Score(NamedTuple):
    p_value: float
    absorbed: float
    """The χ² by which the rival moves a run's fit, on average."""
    left: float
    """The χ² that it leaves in a run's residual."""


class _Pool:
    """Fits whose readings hold the same standard normal amounts of `shared` (row, k, value).

    Their priors do not count, since the user may have kept to any part of one.
    """

    def __init__(self, fit: Linearised, shared: Floats) -> None:
        self._noise, self._span = fit.noise, replace(fit, stiffness=1e-3 * fit.stiffness).span
        shared = self._left(fit.noise.whiten(shared))
        self._shared = inverse_root(shared @ shared.T + np.eye(len(shared))) @ shared
        self._residual = residual = self._left(fit.residual[:, None])[0]
        present = np.broadcast_to(fit.noise.present, fit.residual.shape)
        self._dof = present.sum() - np.square(self._span).sum()
        self.leaves_much = residual @ residual > chdtri(self._dof, _WORTH_A_LOOK)

    def best_of(self, patterns: Floats) -> _Score:
        """Of patterns (1 or row, rival, term, value), whose amounts are the same in all rows."""
        rows, (tries, terms) = len(self._span), patterns.shape[1:3]
        white = self._noise.whiten(np.broadcast_to(patterns, (rows, *patterns.shape[1:])))
        own = self._left(white.reshape(rows, tries * terms, -1))
        alike = (own @ self._shared.T).reshape(tries, terms, -1)
        own, explained = own.reshape(tries, terms, -1), self._shared @ self._residual
        # What the fit absorbs all but a trace of, only the errors of differences would test.
        traces = 1e-6 * np.square(white).sum(axis=(0, 3))[..., None] * np.eye(terms)
        pulls = own @ self._residual - alike @ explained
        amounts = solve_damped(own @ own.mT - alike @ alike.mT + traces, pulls)
        gains = np.vecdot(pulls, amounts)
        best = gains.argmax()
        cost = max(self._residual @ self._residual - explained @ explained, self._dof)
        whole, left = (np.square(amounts[best] @ it).sum() for it in (white[:, best], own[best]))
        often = float(p_value(gains[best], terms, cost, self._dof, TWIN)) * tries
        return _Score(often, (whole - left) / rows, left / rows)

    def _left(self, white: Floats) -> Floats:
        """What the fits leave of whitened patterns (row, k, value), as (k, row × value)."""
        return side_by_side(white - white @ self._span.mT @ self._span)
