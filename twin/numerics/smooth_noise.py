"""Smooth random functions of time or distance, with unit variance, that can be read anywhere.

White noise on a grid of knots is filtered and then joined by a cubic B-spline. Each knot depends
only on its number, so the function is the same however it is cut into blocks.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from twin.compiled import compiled, inlined
from twin.numerics.arrays import Floats, Ints
from twin.numerics.randomness import Keys, fill_normal
from twin.numerics.samples import Samples, dense

# The cubic B-spline's autocorrelation at whole numbers of knots.
_SPLINE_OVERLAP = np.array([1, 120, 1191, 2416, 1191, 120, 1]) / 5040


@dataclass(frozen=True)
class Spectrum:
    """A spectrum's shape, relative to a frequency that the caller gives."""

    taps: Floats
    knots_per_cycle: float

    @classmethod
    def from_taps(cls, taps: Floats, knots_per_cycle: float) -> "Spectrum":
        variance = np.convolve(taps, _SPLINE_OVERLAP, "same") @ taps
        return cls(taps / math.sqrt(variance), knots_per_cycle)

    def sample(self, keys: Keys, samples: Samples, cycles: Floats, spread: Floats) -> Floats:
        """Independent functions (sample, ...) with the RMS `spread` (run, ...), at `cycles`."""
        knots = cycles * self.knots_per_cycle
        flat = dense(spread.reshape(len(spread), -1))
        values = np.empty((len(samples), flat.shape[1]))  # Unlike numba's, it gets huge pages.
        _smooth_noise(keys, samples.starts, knots, self.taps, flat, values)
        return values.reshape(len(samples), *spread.shape[1:])


@cache
def band(lowest: float = 0.0) -> Spectrum:
    """Flat from `lowest` times the frequency up to the frequency."""
    knots_per_cycle = 5
    reach = math.ceil(2 * knots_per_cycle / (lowest or 1))
    cycles = np.arange(-reach, reach + 1) / knots_per_cycle
    taps = np.sinc(2 * cycles) - lowest * np.sinc(2 * lowest * cycles)
    return Spectrum.from_taps(taps * np.hamming(len(taps)), knots_per_cycle)


@cache
def resonance(quality: float) -> Spectrum:
    """A peak at the frequency, whose width is the frequency over `quality`."""
    knots_per_cycle = 8
    cycles = np.arange(math.ceil((2 * quality + 1) * knots_per_cycle)) / knots_per_cycle
    ringing = np.exp(-np.pi * cycles / quality) * np.sin(2 * np.pi * cycles)
    return Spectrum.from_taps(ringing, knots_per_cycle)


@inlined
def spline_weights(t: float) -> tuple[float, float, float, float]:
    """Of a cubic B-spline's four knots, at the share `t` of the way between the middle two."""
    u = 1 - t
    first, last = u * u * u * (1 / 6), t * t * t * (1 / 6)
    return first, 2 / 3 - t * t + 3 * last, 2 / 3 - u * u + 3 * first, last


@compiled
def _smooth_noise(
    keys: Keys, starts: Ints, where: Floats, taps: Floats, spread: Floats, values: Floats
) -> None:
    width = spread.shape[1]
    for run in range(len(keys)):
        if starts[run] == starts[run + 1]:
            continue
        here = where[starts[run] : starts[run + 1]]
        first = math.floor(here.min())
        knots = _knots(keys[run], first, math.floor(here.max()) - first + 4, taps, width)
        for knot in range(len(knots)):
            for i in range(width):
                knots[knot, i] *= spread[run, i]
        for sample in range(starts[run], starts[run + 1]):
            knot = math.floor(where[sample])
            w0, w1, w2, w3 = spline_weights(where[sample] - knot)
            k = knot - first
            for i in range(width):
                near = w1 * knots[k + 1, i] + w2 * knots[k + 2, i]
                values[sample, i] = w0 * knots[k, i] + near + w3 * knots[k + 3, i]


@compiled
def _knots(key: np.uint64, first: int, count: int, taps: Floats, width: int) -> Floats:
    white = np.empty((count + len(taps)) * width)
    fill_normal(key, first * width, white)
    knots = np.zeros(count * width)
    for tap in range(len(taps)):
        shifted = white[tap * width :]
        for i in range(len(knots)):
            knots[i] += taps[tap] * shifted[i]
    return knots.reshape(count, width)
