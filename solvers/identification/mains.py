"""The mains' field in a recording at rest, also where it aliases.

Mains that alias to 0 Hz or to half the rate cannot be measured, nor can any below 10 conversions a
second.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import gammainccinv

from solvers.identification.estimate import Estimate, margin_factor
from solvers.identification.spectra import periodogram
from twin.numerics.arrays import Bools, Floats

_NOMINAL = (50.0, 60.0)
_TOLERANCE = 0.01  # Of the mains' frequency and the sensor's clock together.
_COHERENT_S = 5.0  # The mains keep their phase for about this long.
_ORDERS = 5
LOWEST_RATE = 10.0  # Hz; below it the aliases of 50 and 60 Hz fill the spectrum.


@dataclass(frozen=True)
class Mains:
    frequency: Estimate
    amplitude: Estimate
    """(channel,), with signs relative to the strongest channel."""
    harmonics: Estimate
    """The second and later, relative to the first."""
    lines: Floats
    """The frequencies at which they appear in the recording."""
    hum: Floats
    """(row, channel): what they add."""


def alias(frequency: Floats | float, rate: float) -> Floats:
    return np.asarray(abs((frequency + rate / 2) % rate - rate / 2))


def is_visible(frequency: Floats | float, rate: float, duration: float) -> Bools:
    """At 0 and at half the rate, a line's amplitude cannot be told from its phase."""
    margin = 1 / min(duration, _COHERENT_S)
    line = alias(frequency, rate)
    return (line > max(2 * margin, 12 / duration)) & (line < rate / 2 - margin)


def find_mains(values: Floats, rate: float) -> Mains | None:
    """The mains in evenly spaced `values` (row, channel), if they stand out of the noise."""
    frequency = _find_frequency(values, rate) if rate >= LOWEST_RATE else None
    if frequency is None:
        return None
    duration = len(values) / rate
    orders: list[int] = []
    for order in range(1, _ORDERS + 1):
        apart = abs(alias(order * frequency, rate) - alias(np.array(orders) * frequency, rate))
        if order == 1 or (is_visible(order * frequency, rate, duration) and apart.min() > 0.5):
            orders.append(order)
    phasors, hums = _phasors(values, rate, np.array(orders) * frequency)
    spectrum = periodogram(values - hums.sum(axis=0), rate)
    lines = alias(np.array(orders) * frequency, rate)
    floors = np.array([_floors(*spectrum, line).mean(axis=0) for line in lines])
    errors = np.sqrt(2 * floors / len(values))
    amplitudes = [_amplitude(*pair) for pair in zip(phasors, errors, strict=True)]
    size = np.linalg.norm(amplitudes[0])
    direction = amplitudes[0] / size
    shares, margins = np.zeros(_ORDERS - 1), np.full(_ORDERS - 1, np.inf)
    for order, phasor, error in zip(orders[1:], phasors[1:], errors[1:], strict=True):
        along = np.array([np.linalg.norm(error * direction)])
        shares[order - 2] = _amplitude(phasor @ direction[:, None], along)[0] / size
        margins[order - 2] = margin_factor(40) * along[0] / size
    shown = shares > 2 * margins
    found = [0, *(orders.index(int(order)) for order in np.flatnonzero(shown) + 2)]
    # The Cramér-Rao bound of a tone's frequency.
    spread = np.sqrt(3) / (np.pi * duration * np.linalg.norm(amplitudes[0] / errors[0]))
    return Mains(
        Estimate.around(frequency, margin_factor(40) * spread),
        Estimate.around(amplitudes[0], margin_factor(40) * errors[0]),
        Estimate(shares * shown, np.where(shown, shares - margins, 0), shares + margins),
        lines[found],
        hums[found].sum(axis=0),
    )


def ruling_line(values: Floats, rate: float) -> float | None:
    """The frequency of a tone that holds most of the variance, if there is one."""
    frequency, power = periodogram(values, rate)
    pooled = power.sum(axis=1)
    peak = int(pooled.argmax())
    rules = peak > 5 and pooled[peak - 2 : peak + 3].sum() > pooled.sum() / 2
    return float(frequency[peak]) if rules else None


def _floors(frequency: Floats, power: Floats, line: float) -> Floats:
    """Each channel's noise power just below a line and just above it, as (side, channel)."""
    centre, gap = np.searchsorted(frequency, [line, 1 / _COHERENT_S])
    gap, width = min(max(gap, 2), centre // 4), max(min(len(power) // 20, centre // 3), 12)
    below, above = power[max(centre - gap - width, 1) : centre - gap], power[centre + gap :][:width]
    sides = [side for side in (below, above) if len(side) >= min(len(below), 6)]
    return np.array([np.median(side, axis=0) / np.log(2) for side in sides])


def _find_frequency(values: Floats, rate: float) -> float | None:
    duration = len(values) / rate
    frequency, power = periodogram(values, rate)
    best, excess = None, 1.0
    for nominal in _NOMINAL:
        reach = int(_TOLERANCE * nominal * duration) + 1
        # Nearest first, since an alias and its mirror image are equally strong.
        trials = nominal + np.array(sorted(range(-reach, reach + 1), key=abs)) / duration
        trials = trials[is_visible(trials, rate, duration)]
        if not len(trials):
            continue
        lines = power[np.rint(alias(trials, rate) * duration).astype(int)]
        peak = (lines / lines.mean(axis=0)).sum(axis=1).argmax()
        # The higher side counts, or the slope of 1/f noise would pass for a line.
        floor = _floors(frequency, power, float(alias(trials[peak], rate))).max(axis=0)
        # The floor is itself noisy, hence the factor.
        threshold = 1.5 * gammainccinv(values.shape[1], 1e-3 / len(trials))
        if (score := (lines[peak] / floor).sum() / threshold) > 1.01 * excess:
            best, excess, weights = trials[peak], score, 1 / floor
    if best is None:
        return None
    time, centred = np.arange(len(values)) / rate, values - values.mean(axis=0)
    sharpest = minimize_scalar(
        lambda shift: -weights @ abs(np.exp(2j * np.pi * (best + shift) * time) @ centred) ** 2,
        bounds=(-0.8 / duration, 0.8 / duration),
        options={"xatol": 1e-5 / duration},
    )
    return float(best + sharpest.x)


def _phasors(
    values: Floats, rate: float, frequencies: Floats
) -> tuple[NDArray[np.complex128], Floats]:
    """Complex amplitudes (line, stretch, channel), and each line's waveform."""
    stretches = max(int(len(values) / rate / _COHERENT_S), 1)
    phasors = np.empty((len(frequencies), stretches, values.shape[1]), dtype=complex)
    hums = np.empty((len(frequencies), *values.shape))
    for index, rows in enumerate(np.array_split(np.arange(len(values)), stretches)):
        waves = np.exp(2j * np.pi * np.outer(rows / rate, frequencies))
        design = np.c_[waves.real, waves.imag, np.ones(len(rows)), np.linspace(-1, 1, len(rows))]
        cosines, sines = np.split(np.linalg.lstsq(design, values[rows])[0][:-2], 2)
        phasors[:, index] = cosines - 1j * sines
        hums[:, rows] = (waves.T[..., None] * phasors[:, index, None]).real
    return phasors, hums


def _amplitude(phasors: NDArray[np.complex128], error: Floats) -> Floats:
    """The real vector that phasors (stretch, channel) share, less what noise adds to them."""
    whitened = phasors / error
    products = (whitened.conj().T @ whitened).real / len(phasors)
    sizes, directions = np.linalg.eigh(products - 2 * len(phasors) * np.eye(len(error)))
    amplitude = np.sqrt(max(sizes[-1], 0)) * directions[:, -1] * error
    return np.asarray(amplitude * np.sign(amplitude[abs(amplitude).argmax()]))
