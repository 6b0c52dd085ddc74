"""A Bayesian matched filter for a family of signals, and thresholds from a false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from solvers.detection.clutter import Clutter, ClutterFilter
from solvers.detection.matrices import inverse_root, inverse_roots, span_of
from twin.arrays import Bools, Floats
from twin.compiled import compiled
from twin.errors import InputError

_NEGLIGIBLE = 1e-9  # Of the strongest direction's power, in the span of the signals.
_SPANNING_TEMPLATES = 400
_CHANCE, _SLACK = 1e-4, 2.0  # For a χ² whose covariance is an estimate, with long tails.
_LEAK = 0.3  # The share of a signal that a unit's errors may put outside the templates' span.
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


@dataclass(frozen=True)
class Matches:
    """The families' templates follow each other."""

    log_ratio: Floats
    """(run, template): the logarithm of the likelihood, over that of noise alone."""
    shift: Floats
    """(run, template, freedom): the most likely u."""
    explained: Bools
    """(run,): noise and one template, or none, account for the readings."""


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
        mixtures = mixtures[:, powers >= min(_UNSEEN, 1e-3 * powers[-1])]
        directions, self._mixing = directions @ mixtures, mixtures.T @ mixing
        self._whitener, self._projection = whitener, whitener.T @ directions
        self._signals = templates.signals
        errors = [it[:, there] @ self._projection for it in templates.errors]
        self._errors = [it.T @ it / max(len(it), 1) for it in errors]
        self._clutter = None
        if clutter is None:
            self._filters = self._filters_in(np.eye(len(self._mixing)))
        else:
            power = self._mixing @ templates.power @ self._mixing.T + sum(self._errors)
            self._clutter = ClutterFilter(clutter, whitener, there, directions, power)

    def __call__(self, residuals: Floats) -> Matches:
        """`residuals` (run, feature) are readings less the background's mean."""
        white = residuals @ self._projection
        inside = np.vecdot(white, white)
        outside = np.square(residuals @ self._whitener.T).sum(axis=1) - inside
        if self._clutter is None:
            ratios, shifts, misfit = _matched(self._filters, white)
        else:
            white, covariance, accounted = self._clutter(residuals, white)
            roots, outside = inverse_roots(covariance), outside - accounted
            runs = [
                _matched(self._filters_in(root), (root @ it)[None])
                for root, it in zip(roots, white, strict=True)
            ]
            ratios, shifts, misfit = map(np.concatenate, zip(*runs, strict=True))
        rank, rest = white.shape[1], residuals.shape[1] - white.shape[1]
        explained = misfit < _SLACK * chdtri(rank, _CHANCE)
        explained &= outside < _SLACK**2 * chdtri(max(rest, 1), _CHANCE) + _LEAK**2 * inside
        return Matches(ratios, shifts, explained)

    def _filters_in(self, root: Floats) -> list["_FamilyFilter"]:
        """For readings that `root` has whitened further."""
        pairs = zip(self._signals, self._errors, strict=True)
        return [
            _FamilyFilter(signals, root @ self._mixing, root @ errors @ root.T)
            for signals, errors in pairs
        ]


def _matched(filters: list["_FamilyFilter"], white: Floats) -> tuple[Floats, Floats, Floats]:
    """Each template's ratio and shift, and the least χ² of any of them or of no target."""
    ratios, shifts, misfits = zip(*(match(white) for match in filters), strict=True)
    misfit = np.min([*misfits, np.vecdot(white, white)], axis=0)
    return np.concatenate(ratios, axis=1), np.concatenate(shifts, axis=1), misfit


class _FamilyFilter:
    """It whitens once more, as the family's own errors add to the noise."""

    def __init__(self, signals: Floats, mixing: Floats, errors: Floats) -> None:
        self._whitener = inverse_root(np.eye(len(mixing)) + errors)
        self._signals = signals.reshape(-1, signals.shape[2]) @ (self._whitener @ mixing).T
        white = self._signals.reshape(*signals.shape[:2], -1)
        self._gram, self._volume = white @ white.mT, np.log(self._whitener.diagonal()).sum()

    def __call__(self, white: Floats) -> tuple[Floats, Floats, Floats]:
        own = white @ self._whitener.T
        products = (self._signals @ own.T).reshape(*self._gram.shape[:2], -1)
        gains, volumes, shifts = _integrated(self._gram, products)
        energy = np.vecdot(own, own)
        excused = (np.vecdot(white, white) - energy) / 2 + self._volume
        return gains + volumes + excused[:, None], shifts, energy - 2 * gains.max(axis=1)


@compiled
def _integrated(gram: Floats, products: Floats) -> tuple[Floats, Floats, Floats]:
    """The log-likelihood ratio at the most likely u, what integrating over u adds, and that u.

    `gram` (template, term, term) holds the products of a template's mean and spreads with each
    other, and `products` (template, term, run) those with the readings.
    """
    templates, terms, runs = products.shape
    size = terms - 1
    gains, volumes = np.empty((runs, templates)), np.empty(templates)
    shifts = np.empty((runs, templates, size))
    lower, inverse, u = np.empty((size, size)), np.empty(size), np.empty(size)
    for t in range(templates):
        volume = 1.0
        for i in range(size):
            for j in range(i + 1):
                rest = gram[t, i + 1, j + 1]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest * inverse[j]
                else:
                    inverse[i] = 1 / np.sqrt(max(rest, 0.0) + 1)
            volume *= inverse[i]
        volumes[t] = np.log(volume)
        for run in range(runs):
            gain = 0.0
            for i in range(size):
                rest = products[t, i + 1, run] - gram[t, i + 1, 0]
                for k in range(i):
                    rest -= lower[i, k] * u[k]
                u[i] = rest * inverse[i]
                gain += u[i] ** 2
            for i in range(size - 1, -1, -1):
                for k in range(i + 1, size):
                    u[i] -= lower[k, i] * u[k]
                u[i] *= inverse[i]
                shifts[run, t, i] = u[i]
            gains[run, t] = products[t, 0, run] + (gain - gram[t, 0, 0]) / 2
    return gains, volumes, shifts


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
