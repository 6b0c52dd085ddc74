"""A Bayesian matched filter for a family of signals, and thresholds from a false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from solvers.noise.clutter import Clutter, ClutterFilter
from solvers.noise.matrices import inverse_roots, solve_damped, span_of
from twin.compiled import compiled, inlined
from twin.numerics.arrays import Bools, Floats
from twin.numerics.samples import dense
from twin.schema.errors import InputError

_NEGLIGIBLE = 1e-9  # Of the strongest direction's power, in the span of the signals.
_FLOOR = 3e-3  # Of a family's signals: white errors, as a few examples show only some.
_CERTAIN = 1e8  # A larger log-likelihood ratio would round away what parts the templates.
_SPANNING_TEMPLATES = 400
_CHANCE, _SLACK = 1e-4, 2.0  # For a χ² whose covariance is an estimate, with long tails.
_LEAK = 0.3  # The share of a signal that a unit's errors may put outside the templates' span.
_FREED = 10.0  # A prior this many times as wide hardly counts.
_UNSEEN = 2e-3  # Of the noise's power. Directions with less signal are left out.


@dataclass(frozen=True)
class Family:
    """Template t stands for the signals `means[t] + u @ spreads[t]`, with u standard normal."""

    means: Floats
    """(template, feature)"""
    spreads: Floats
    """(template, freedom, feature)"""
    errors: Floats
    """(example, feature): how real signals of this family differ from their templates."""


class Templates:
    """Families of signals, kept along the few directions that they span."""

    def __init__(self, families: Sequence[Family]) -> None:
        signals = [np.concatenate([it.means[:, None], it.spreads], axis=1) for it in families]
        stride = 1 + sum(map(len, signals)) // _SPANNING_TEMPLATES
        self.basis = span_of(np.concatenate(signals)[::stride], _NEGLIGIBLE)
        self.signals = [it @ self.basis for it in signals]
        self.power = sum(
            np.einsum("tfi,tfj->ij", it, it, optimize=True) / len(it) for it in self.signals
        )
        self.errors = [it.errors for it in families]
        self.floors = [_FLOOR**2 * np.mean(it.means**2) for it in families]


@dataclass(frozen=True)
class Matches:
    """The families' templates follow each other."""

    log_ratio: Floats
    """(run, template): the logarithm of the likelihood, over that of noise alone."""
    shift: Floats
    """(run, template, freedom): the most likely u."""
    explained: Bools
    """(run,): noise and one template, or none, account for the readings."""
    precision: Floats
    """(run, freedom, freedom): that of u under the likeliest template, with its prior."""
    variance: Floats
    """(run,): the factor on the inverse of that which gives an honest covariance."""

    @property
    def covariance(self) -> Floats:
        return np.asarray(self.variance[:, None, None] * np.linalg.inv(self.precision))

    @property
    def strained(self) -> Bools:
        """(run,): even the likeliest template needs a u that is too far out."""
        return np.asarray(np.vecdot(self._likeliest, self._likeliest) > _SLACK * self._rarely)

    def freed(self) -> tuple[Floats, Bools]:
        """The likeliest template's u with hardly any prior, and whether that fits far better."""
        u = self._likeliest
        pull = (self.precision @ u[..., None])[..., 0]
        free = solve_damped(self.precision - (1 - _FREED**-2) * np.eye(u.shape[1]), pull)
        return free, np.vecdot(free - u, pull) > self._rarely

    @property
    def _likeliest(self) -> Floats:
        return np.asarray(self.shift[np.arange(len(self.shift)), self.log_ratio.argmax(axis=1)])

    @property
    def _rarely(self) -> float:
        return float(chdtri(max(self.shift.shape[2], 1), _CHANCE))


class MatchedFilter:
    """`templates` in noise that `whitener` (whitened, feature) makes white, and in `clutter`.

    If readings lack some features, `present` marks those that they have.
    """

    def __init__(
        self,
        templates: Templates,
        whitener: Floats,
        present: Bools | None = None,
        clutter: Clutter | None = None,
    ) -> None:
        there = slice(None) if present is None else present
        directions, mixing = np.linalg.qr(whitener @ templates.basis[there])
        powers, mixtures = np.linalg.eigh(mixing @ templates.power @ mixing.T)
        seen = powers >= min(_UNSEEN, 1e-3 * powers[-1])
        self._whitener, self._directions = whitener, directions @ mixtures[:, seen]
        # A family spans fewer directions than all do, and the work grows as their square.
        least = min(_UNSEEN, 1e-3 * powers[-1]) / len(templates.signals)
        self._families = [
            _factored(it @ (mixing.T @ mixtures[:, seen]), least) for it in templates.signals
        ]
        self._freedoms = templates.signals[0].shape[1] - 1
        projection = whitener.T @ self._directions
        errors = [it[:, there] @ projection for it in templates.errors]
        self._errors = [
            it.T @ it / max(len(it), 1) + floor * projection.T @ projection
            for it, floor in zip(errors, templates.floors, strict=True)
        ]
        power = np.diag(powers[seen]) + sum(self._errors)
        self._clutter = None
        if clutter is not None:
            self._clutter = ClutterFilter(clutter, whitener, there, self._directions, power)

    def __call__(self, residuals: Floats) -> Matches:
        """`residuals` (run, feature) are readings less the background's mean."""
        white = residuals @ self._whitener.T
        within = white @ self._directions
        inside, rank = np.vecdot(within, within), within.shape[1]
        outside = np.vecdot(white, white) - inside
        # Runs are (group, member): with clutter each has a covariance of its own, else all share.
        if self._clutter is None:
            within, covariance = within[None], np.eye(rank)[None]
        else:
            within, covariance, accounted = self._clutter(white, within)
            within, outside = within[:, None], outside - accounted
        _, _, misfit, nothing = _whitened(within, covariance.copy())
        ratios, shifts, scores = [], [], np.full(len(white), -np.inf)
        # Under each run's likeliest template: u's spreads, whitened, and how large its errors are.
        spreads, sizes = np.zeros((len(white), self._freedoms, rank)), np.ones(len(white))
        for (amounts, basis), errors in zip(self._families, self._errors, strict=True):
            # A family's own errors add to the noise.
            roots, own, energy, likelihood = _whitened(within, covariance + errors)
            bases = basis @ roots.mT
            gains, volumes, shift = _integrated(amounts, bases @ bases.mT, own @ bases.mT)
            ratios.append(gains + volumes + likelihood[:, None])
            shifts.append(shift.mT)
            misfit = np.minimum(misfit, energy - 2 * gains.max(axis=1))
            leads = np.flatnonzero(ratios[-1].max(axis=1) > scores)
            best, powers = ratios[-1][leads].argmax(axis=1), np.square(amounts[0]).sum(axis=0)
            scores[leads] = ratios[-1][leads, best]
            spreads[leads] = np.moveaxis(amounts[1:, :, best], 2, 0) @ bases[leads % len(bases)]
            sizes[leads] = powers[best] / max(powers.mean(), 1e-300)
        explained = misfit < _SLACK * chdtri(rank, _CHANCE)
        allowed = _SLACK**2 * chdtri(max(white.shape[1] - rank, 1), _CHANCE) + _LEAK**2 * inside
        # A family's errors are those of its usual signal. A stronger one, or a worse fit, has more.
        variance = _SLACK * np.maximum(np.maximum(sizes, misfit / rank), 1)
        return Matches(
            np.hstack(ratios) - np.maximum(nothing, scores - _CERTAIN)[:, None],
            np.hstack(shifts),
            explained & (outside < allowed),
            spreads @ spreads.mT + np.eye(self._freedoms),
            variance,
        )


def _factored(signals: Floats, least: float) -> tuple[Floats, Floats]:
    """Amounts (term, k, template) of the k directions in which they have some `least` power."""
    rows = signals.reshape(-1, signals.shape[2])
    powers, directions = np.linalg.eigh(rows.T @ rows / len(signals))
    basis = directions[:, powers >= min(least, powers[-1])]
    return dense(np.moveaxis(signals @ basis, 0, 2)), basis.T


def _whitened(values: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each group's whitener and whitened values, and each run's χ² and log-likelihood."""
    roots = inverse_roots(covariance)
    white = values @ roots.mT
    energy = np.vecdot(white, white)
    volume = np.log(np.einsum("gii->gi", roots)).sum(axis=1, keepdims=True)
    return roots, white, energy.ravel(), (volume - energy / 2).ravel()


@compiled
def _integrated(amounts: Floats, grams: Floats, pulls: Floats) -> tuple[Floats, Floats, Floats]:
    """For each run and template: the log-likelihood ratio at the most likely u, what integrating
    over u adds to it, and that u as (run, freedom, template).

    The means and spreads are `amounts` (term, k, template) of k directions. Whitened, those have
    the products `grams` (group, k, k) with each other, and `pulls` (group, member, k) with runs.
    The templates come last throughout, so that each loop over them vectorises.
    """
    (terms, rank, count), (groups, members, _) = amounts.shape, pulls.shape
    gains, volumes = np.empty((2, groups * members, count))
    shifts, weighed = np.empty((groups * members, terms - 1, count)), np.empty((rank, count))
    lower, products = np.empty((terms, terms, count)), np.empty((terms, members, count))
    for group in range(groups):
        lower[:] = 0
        for i in range(terms):
            np.dot(grams[group], amounts[i], weighed)
            np.dot(pulls[group], amounts[i], products[i])
            for j in range(i + 1):
                _add_dots(lower[i, j], amounts[j], weighed)
        # Cholesky's factor of the spreads' products plus the identity, with its diagonal inverted.
        volume = np.ones(count)
        for i in range(1, terms):
            for j in range(1, i + 1):
                for k in range(1, j):
                    _add_product(lower[i, j], -1.0, lower[i, k], lower[j, k])
                for t in range(count):
                    own = lower[i, j, t]
                    lower[i, j, t] = own * lower[j, j, t] if j < i else 1 / np.sqrt(max(own, 0) + 1)
            volume *= lower[i, i]
        volumes[group * members : (group + 1) * members] = np.log(volume)
        for member in range(members):
            u, gain = shifts[group * members + member], gains[group * members + member]
            for t in range(count):
                gain[t] = products[0, member, t] - lower[0, 0, t] / 2
            for i in range(1, terms):
                for t in range(count):
                    u[i - 1, t] = products[i, member, t] - lower[i, 0, t]
                for k in range(1, i):
                    _add_product(u[i - 1], -1.0, lower[i, k], u[k - 1])
                _multiply(u[i - 1], lower[i, i])
                _add_product(gain, 0.5, u[i - 1], u[i - 1])
            for i in range(terms - 1, 0, -1):
                for k in range(i + 1, terms):
                    _add_product(u[i - 1], -1.0, lower[k, i], u[k - 1])
                _multiply(u[i - 1], lower[i, i])
    return gains, volumes, shifts


@inlined
def _add_product(out: Floats, factor: float, first: Floats, second: Floats) -> None:
    for t in range(len(out)):
        out[t] += factor * first[t] * second[t]


@inlined
def _add_dots(out: Floats, first: Floats, second: Floats) -> None:
    """Four rows at a time, as the sums then stay in registers."""
    for k in range(0, len(first) - 3, 4):
        for t in range(len(out)):
            some = first[k, t] * second[k, t] + first[k + 1, t] * second[k + 1, t]
            out[t] += some + first[k + 2, t] * second[k + 2, t] + first[k + 3, t] * second[k + 3, t]
    for k in range(len(first) // 4 * 4, len(first)):
        _add_product(out, 1.0, first[k], second[k])


@inlined
def _multiply(out: Floats, factors: Floats) -> None:
    for t in range(len(out)):
        out[t] *= factors[t]


def threshold(empty: ArrayLike, false_alarm_rate: float) -> float:
    """A level that a new empty run's statistic exceeds with at most this chance.

    `empty` holds the statistic of empty runs that played no part in the filter. It is one of
    their values, so nothing is assumed of their distribution.
    """
    values = np.sort(np.asarray(empty, np.float64).ravel())[::-1]
    if not 0 < false_alarm_rate < 1 or np.isnan(values).any():
        raise InputError("needs a false-alarm rate between 0 and 1, and statistics with no NaN")
    rank = int(false_alarm_rate * (len(values) + 1) + 1e-9)
    if not rank:
        needed = int(np.ceil(1 / false_alarm_rate - 1e-9)) - 1
        raise InputError(
            f"a false-alarm rate of {false_alarm_rate:g} needs {needed} empty runs, "
            f"got {len(values)}"
        )
    return float(values[rank - 1])
