"""White noise, 1/f noise, a random walk and steady drift in one channel at rest.

The cosine transform leaves white noise and a random walk uncorrelated, and 1/f noise nearly so.
Each coefficient's variance is then a sum of three known shapes, fitted by restricted maximum
likelihood, with intervals from the likelihood's profile.

Above its corner, low-passed noise falls as a random walk does. So a low-pass is tried too, and
kept if the spectrum needs it.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import fft
from scipy.optimize import brentq, nnls
from scipy.special import chdtri

from solvers.identification.estimate import Estimate, margin_factor
from twin.numerics.arrays import Bools, Floats

_INTERVAL_DEVIANCE = 3.84  # χ² of one degree of freedom at 95%.
_KEEP_DEVIANCE = 5.4  # An effect that is absent is kept once in a hundred.
_BANDS = 80
_FILTER_P_VALUE = 1e-3
# An exponential average, and digital Butterworth filters, which also resemble moving averages.
_FILTERS = ((np.sin, 1), *((np.tan, order) for order in (1, 2, 4, 8)))
_FILTER_MARGIN = 1.04  # On the noise's RMS, as a real filter only resembles these.
_CORNER_RATIO = 1.2  # Between the corners that are tried.
_FEWEST_PASSED = 16  # Coefficients under the lowest corner.
_STOP_BAND = 0.15  # The share of the power below which filters differ too much to be modelled.


@dataclass(frozen=True)
class NoiseFit:
    """In the terms of `twin`'s magnetometer. `white` includes the rounding to counts."""

    white: Estimate
    flicker: Estimate
    walk: Estimate
    drift: Estimate
    misfit: float
    """The bands' deviance for each degree of freedom: about 1 if these effects explain it all."""
    independent: float
    """The share of the samples that are worth an independent one: under 1 after a low-pass."""
    scatter_ratio: float
    """The RMS that these effects would give over the record, over the RMS that it has."""


@dataclass(frozen=True)
class _Bands:
    """Mean squares of coefficients, which are χ² with `dof` about `shapes @ variances`."""

    power: Floats
    dof: Floats
    shapes: Floats

    def deviance(self, variances: Floats) -> float:
        ratio = self.power / (self.shapes @ variances + 1e-30)
        return float(self.dof @ (ratio - np.log(ratio) - 1))

    def fitted(self, free: Bools, start: Floats) -> Floats:
        """The likeliest variances, changing only those that are `free`."""
        variances = start.copy()
        target = self.power - self.shapes[:, ~free] @ start[~free]
        for _ in range(30):
            weight = np.sqrt(self.dof) / (self.shapes @ variances + 1e-9 * self.power.min())
            step = np.zeros(len(start))
            step[free] = nnls(self.shapes[:, free] * weight[:, None], target * weight)[0]
            step[free] -= variances[free]
            trials = [variances + share * step for share in (1, 0.5, 0.1)]
            gains = [self.deviance(variances) - self.deviance(trial) for trial in trials]
            if max(gains) > 0:
                variances = trials[int(np.argmax(gains))]
            if max(gains) < 1e-3:
                break
        return variances

    def best(self) -> Floats:
        return self.fitted(np.ones(3, dtype=bool), self.alone() / 3)

    def limits(self, best: Floats, index: int) -> tuple[float, float]:
        """Where the profile likelihood of one variance leaves the interval."""
        others = np.arange(len(best)) != index
        floor = self.deviance(best) + _INTERVAL_DEVIANCE

        def excess(root: float) -> float:
            start = np.where(others, best + self.alone() / 10, root**2)
            return self.deviance(self.fitted(others, start)) - floor

        middle = float(np.sqrt(best[index]))
        high = max(2 * middle, np.sqrt(self.alone()[index]))
        while excess(high) < 0:
            high *= 4
        low = brentq(excess, 0, middle, rtol=1e-4) if middle and excess(0) > 0 else 0.0
        return low**2, brentq(excess, middle, high, rtol=1e-4) ** 2

    def alone(self) -> Floats:
        """About the most of each effect that the spectrum has room for."""
        steady = self.dof >= min(3, self.dof.max())
        return np.asarray((self.power[steady, None] / self.shapes[steady]).min(axis=0))


def fit_noise(values: Floats, rate: float, lines: Floats | None = None) -> NoiseFit:
    """Fit evenly spaced `values`, leaving out the spectrum around the frequencies `lines`."""
    size = float(values.std())
    frequency = np.arange(1, len(values)) * rate / (2 * len(values))
    kept = np.ones(len(frequency), dtype=bool)
    for line in () if lines is None else lines:
        kept &= abs(frequency - line) > 0.15
    frequency = frequency[kept]
    time = np.arange(len(values)) / rate
    signal, ramp = (fft.dct(x - x.mean(), norm="ortho")[1:][kept] for x in (values / size, time))
    walk = 1 / (4 * rate * np.sin(np.pi * frequency / rate) ** 2)
    shapes = np.stack([np.ones(len(frequency)), rate / (2 * frequency), walk], axis=1)
    _, full = _without_drift(signal, ramp, shapes)
    steady = _drift_removed(signal, ramp, shapes @ full)[0]
    gain = _low_pass(steady, shapes, frequency / rate)
    passed = gain >= _STOP_BAND
    filtered = (shapes * gain[:, None])[passed]
    bands, full = _without_drift(signal[passed], ramp[passed], filtered)
    needed = _simplest(bands, full)
    limits = np.array([bands.limits(full, i) for i in range(3)])
    variances = np.c_[needed, np.minimum(limits[:, 0], needed), np.maximum(limits[:, 1], needed)]
    # The white noise is what passes the filter, and what is measured in its stop band.
    stopped = max((steady**2 - gain * (shapes[:, 1:] @ needed[1:]))[~passed].sum(), 0)
    variances[0] = (variances[0] * gain[passed].sum() + stopped) / len(gain)
    independent = variances[0, 0] / needed[0] if needed[0] and gain.min() < 1 else 1.0
    if independent < 1:
        variances[0, 1:] *= np.array([1 / _FILTER_MARGIN, _FILTER_MARGIN]) ** 2
    white, flicker, walked = (Estimate(*size * np.sqrt(row)) for row in variances)
    drift = _drift(size * signal[passed], ramp[passed], size**2 * filtered @ full)
    modelled = np.mean(shapes @ variances[:, 0] + (drift.value * ramp / size) ** 2)
    misfit = bands.deviance(full) / max(len(bands.power) - 3, 1)
    ratio = float(np.sqrt(modelled / np.mean(signal**2)))
    return NoiseFit(white, flicker, walked, drift, misfit, independent, ratio)


def _low_pass(signal: Floats, shapes: Floats, frequency: Floats) -> Floats:
    """The power gain at each `frequency`, in cycles a sample, of the filter that the data need."""
    counts = _band_sums(np.ones(len(signal)))
    power, centres = (_band_sums(it) / counts for it in (signal**2, frequency))
    banded = _band_sums(shapes) / counts[:, None]

    def gain(at: Floats, corner: float, warp: np.ufunc, order: int) -> Floats:
        return np.asarray(1 / (1 + (warp(np.pi * at) / corner) ** (2 * order)))

    def deviance(gains: Floats) -> float:
        kept = gains >= _STOP_BAND
        bands = _Bands(power[kept] + 1e-20, counts[kept], (banded * gains[:, None])[kept])
        return bands.deviance(bands.best())

    unfiltered, best, most = deviance(np.ones(len(power))), np.ones(len(signal)), 0.0
    plain = _Bands(power + 1e-20, counts, banded)
    if plain.deviance(np.array([np.mean(signal**2), 0, 0])) - unfiltered < _KEEP_DEVIANCE:
        return best
    lowest = np.sin(np.pi * frequency[min(_FEWEST_PASSED, len(signal) - 1)])
    corners = np.exp(np.arange(np.log(6), np.log(lowest), -np.log(_CORNER_RATIO)))
    for corner, kind in product(corners, _FILTERS):
        gains = gain(centres, corner, *kind)
        # Each band that is left out is fitted exactly, and so counts as a parameter.
        needed = chdtri(1 + (gains < _STOP_BAND).sum(), _FILTER_P_VALUE)
        if (evidence := unfiltered - deviance(gains) - needed) > most:
            best, most = gain(frequency, corner, *kind), evidence
    return best


def _band_sums(values: Floats) -> Floats:
    """Over bands of equal ratio, along the first axis."""
    starts = np.unique(np.geomspace(1, len(values) + 1, _BANDS).astype(np.int64)[:-1]) - 1
    return np.add.reduceat(values, starts)


def _drift_removed(signal: Floats, ramp: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The residual of a weighted fit of `ramp`, and each coefficient's leverage on that fit."""
    weighted = ramp / variance
    share = ramp / (weighted @ ramp)
    return signal - share * (weighted @ signal), weighted * share


def _without_drift(signal: Floats, ramp: Floats, shapes: Floats) -> tuple[_Bands, Floats]:
    """The bands less their drift, and the likeliest variances. Each depends on the other."""
    banded, variances = _band_sums(shapes), np.array([1.0, 0, 0])
    banded /= _band_sums(np.ones((len(signal), 1)))
    for _ in range(3):
        residual, leverage = _drift_removed(signal, ramp, shapes @ variances)
        dof = _band_sums(1 - leverage)
        bands = _Bands(_band_sums(residual**2) / dof + 1e-20, dof, banded)
        variances = bands.fitted(np.ones(3, dtype=bool), variances + bands.alone() / 10)
    return bands, variances


def _simplest(bands: _Bands, variances: Floats) -> Floats:
    """The variances without those effects that the data can do without."""
    free = np.ones(3, dtype=bool)
    while free.sum() > 1:
        fewer = [free & (np.arange(3) != i) for i in np.flatnonzero(free)[::-1]]
        fits = [bands.fitted(each, each * (variances + bands.alone())) for each in fewer]
        best = int(np.argmin([bands.deviance(fit) for fit in fits]))
        if bands.deviance(fits[best]) - bands.deviance(variances) > _KEEP_DEVIANCE:
            break
        free, variances = fewer[best], fits[best]
    return variances


def _drift(signal: Floats, ramp: Floats, variance: Floats) -> Estimate:
    information = (ramp / variance) @ ramp
    slope = (ramp / variance) @ signal / information
    # The slowest noise, which the slope is confused with, is known from few coefficients.
    margin = margin_factor(5) / np.sqrt(information)
    return Estimate(*np.array([slope * (abs(slope) > margin), slope - margin, slope + margin]))
