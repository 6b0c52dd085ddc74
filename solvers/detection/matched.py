"""A Bayesian matched filter for a family of signals, and thresholds from a false-alarm rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.detection.matrices import inverse_root
from twin.arrays import Bools, Floats
from twin.errors import InputError

_NEGLIGIBLE = 1e-9  # Of the strongest direction's power, in the span of the signals.
_SPANNING_TEMPLATES = 800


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
        sample = np.concatenate(signals)[::stride]
        sample /= np.maximum(np.linalg.norm(sample, axis=(1, 2), keepdims=True), 1e-300)
        sample = sample.reshape(-1, sample.shape[2])
        powers, directions = np.linalg.eigh(sample.T @ sample)
        self.basis = directions[:, powers >= _NEGLIGIBLE * powers[-1]]
        self.signals = [it @ self.basis for it in signals]
        self.errors = [it.errors for it in families]


@dataclass(frozen=True)
class Matches:
    """The families' templates follow each other."""

    log_ratio: Floats
    """(run, template): the logarithm of the likelihood, over that of noise alone."""
    shift: Floats
    """(run, template, freedom): the most likely u."""


class MatchedFilter:
    """`templates` in noise that `whitener` (whitened, feature) makes white.

    If readings lack some features, `present` marks those that they have.
    """

    def __init__(
        self, templates: Templates, whitener: Floats, present: Bools | None = None
    ) -> None:
        there = slice(None) if present is None else present
        directions, mixing = np.linalg.qr(whitener @ templates.basis[there])
        self._projection = whitener.T @ directions
        self._filters = [
            _FamilyFilter(signals, mixing, errors[:, there] @ self._projection)
            for signals, errors in zip(templates.signals, templates.errors, strict=True)
        ]

    def __call__(self, residuals: Floats) -> Matches:
        """`residuals` (run, feature) are readings less the background's mean."""
        white = residuals @ self._projection
        ratios, shifts = zip(*(match(white) for match in self._filters), strict=True)
        return Matches(np.concatenate(ratios, axis=1), np.concatenate(shifts, axis=1))


class _FamilyFilter:
    """It whitens once more, as the family's own errors add to the noise."""

    def __init__(self, signals: Floats, mixing: Floats, errors: Floats) -> None:
        count, terms, rank = signals.shape
        self._whitener = inverse_root(np.eye(len(mixing)) + errors.T @ errors / max(len(errors), 1))
        white = (signals.reshape(-1, rank) @ (self._whitener @ mixing).T).reshape(count, terms, -1)
        mean, spreads = white[:, 0], white[:, 1:]
        self._roots = np.linalg.inv(np.linalg.cholesky(spreads @ spreads.mT + np.eye(terms - 1)))
        white[:, 1:] = self._roots @ spreads
        self._signals = white.reshape(count * terms, -1)
        self._overlap = (white[:, 1:] @ mean[..., None])[..., 0]
        volumes = np.log(np.diagonal(self._roots, axis1=1, axis2=2)).sum(axis=1)
        self._constant = volumes + np.log(self._whitener.diagonal()).sum() - (mean**2).sum(1) / 2

    def __call__(self, white: Floats) -> tuple[Floats, Floats]:
        own = white @ self._whitener.T
        products = (own @ self._signals.T).reshape(len(own), len(self._constant), -1)
        pull = products[..., 1:] - self._overlap
        excused = (white**2 - own**2).sum(axis=1, keepdims=True)
        gain = (np.einsum("rtf,rtf->rt", pull, pull) + excused) / 2
        shift = (pull.swapaxes(0, 1) @ self._roots).swapaxes(0, 1)
        return products[..., 0] + self._constant + gain, shift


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
            f"a false-alarm rate of {false_alarm_rate:g} needs {needed} empty runs, got {len(values)}"
        )
    return float(values[rank - 1])
