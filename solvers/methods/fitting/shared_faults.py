"""What is wrong with the bench is wrong in every run, so many runs show what one alone cannot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from solvers.methods.fitting.bodies import Body
from solvers.methods.fitting.fit import Fit, Fitter
from solvers.methods.fitting.rivals import TRACE
from solvers.methods.fitting.search import Guesses
from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.model import TWIN, Noise
from solvers.noise.reasons import FALSE_ALARMS, RICHER_MODEL, Reason
from solvers.optimise.pooled import side_by_side
from twin.numerics.arrays import Floats, Ints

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
    code, background = fit.code, fit.code == Reason.BACKGROUND
    for reason, shows in {Reason.BACKGROUND: background, Reason.PRIOR: fit.refutes}.items():
        many = FALSE_ALARMS[reason] / RICHER_MODEL * len(code)
        if shows.sum() > max(many, 1):  # One may be a mishap.
            code = np.where(code == Reason.OK, reason, code)
    return code


@np.errstate(all="ignore")
def shown_together(fitter: Fitter, bodies: Sequence[Body], values: Floats, ok: Fit) -> Reason:
    """The rival that one score test of these runs finds, if it would move their answers.

    Each run passed by itself. They may or may not be of one unit, so they are taken to share one
    draw of the bench's errors and noise besides having their own.
    """
    model, errors, rivals, size = fitter.model, fitter.errors, fitter.rivals, values.shape[1]
    if len(values) < _FEWEST_RUNS or not _FEWEST_VALUES <= size <= _MOST_VALUES or model.blocks > 1:
        return Reason.OK
    rows = min(len(values), max(_VALUES // size, _FEWEST_RUNS), _MOST_RUNS)
    chosen = np.linspace(0, len(values) - 1, rows).astype(np.int64)
    at, values = Guesses(ok.x, ok.there, ok.evidence)[chosen], values[chosen]
    given = model.given(at.x, at.there)
    signal = model.signal_of(given)
    if not model.observer.knows_sign:
        values = values * np.sign(np.nansum(values * signal, axis=1, keepdims=True))
    objective, columns = fitter.objective(values, bodies, at)
    fit = objective.linearised(at.x[:, columns], objective.noise.whiten(signal))
    # No prior counts, since the user may have kept to any part of one.
    span = replace(fit, stiffness=TRACE * fit.stiffness).span

    def left(white: Floats, absorbed: float = 1.0) -> Floats:
        """What the fits leave of (row, k, value), as the one row (1, k, row × value)."""
        return side_by_side(white - absorbed * white @ span.mT @ span)[None]

    noise = np.tile(np.linalg.cholesky(fitter.noise.dense).T, (rows, 1, 1))
    drawn = errors.jacobian.expanded(errors.derivatives(given, rows))
    shared = left(fit.noise.whiten(np.hstack([drawn, *errors.shaken(given, signal), noise])))
    residual, ones = left(fit.residual[:, None])[:, 0], np.ones(shared.shape[:2])
    pool = Linearised(residual, shared, Noise.independent(np.ones(rows * size)), ones, 0 * ones)
    dof = np.isfinite(values).sum() - np.square(span).sum()
    cost = max(np.square(pool.remainder).sum(), dof)

    accounts = {Reason.PRIOR: rivals.fixed_numbers(given, signal)} | rivals.patterns
    if not pool.cost[0] > chdtri(dof, _WORTH_A_LOOK):
        accounts.pop(Reason.SECOND_SOURCE, None)
    elif model.bench.lock_ins:
        accounts[Reason.SECOND_SOURCE] = rivals.metal(given, rows)
    levels, tolerated = {Reason.OK: 1.0}, rivals.tolerated(fit, signal).sum()
    for reason, patterns in accounts.items():
        white = fit.noise.whiten(np.broadcast_to(patterns, (rows, *patterns.shape[1:])))
        tries, terms = white.shape[1:3]
        own = left(white.reshape(rows, -1, size), 1 - TRACE).reshape(1, tries, terms, -1)
        gains, amounts, _ = pool.scores(own)
        best = gains[0].argmax()
        whole, kept = (
            np.square(amounts[0, best] @ it).sum() for it in (white[:, best], own[0, best])
        )
        if whole - kept > _MATTERS * rows and kept > tolerated:
            often = p_value(gains[0, best], terms, cost, dof, TWIN) * tries
            levels[reason] = float(often / FALSE_ALARMS[reason])
    return min(levels, key=levels.__getitem__)
