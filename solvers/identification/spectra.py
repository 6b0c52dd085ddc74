"""How a signal's noise is spread over frequencies and over averaging times."""

import numpy as np
from scipy import fft

from twin.numerics.arrays import Floats, Ints

_BANDS_PER_DECADE = 4
_FEWEST_CYCLES = 4


def averaging_counts(samples: int) -> Ints:
    """1, 2, 5, 10... samples, as far as a record holds eight stretches of them."""
    counts = np.outer(10 ** np.arange(10), [1, 2, 5]).ravel()
    return counts[counts <= samples / 8]


def allan_deviation(values: Floats, counts: Ints) -> Floats:
    """The overlapping Allan deviation (count, channel) of evenly spaced (sample, channel)."""
    sums = np.cumsum(np.vstack([0 * values[:1], values - values.mean(axis=0)]), axis=0)
    steps = ((sums[2 * m :] - 2 * sums[m:-m] + sums[: -2 * m]) / m for m in counts)
    return np.sqrt([np.mean(step**2, axis=0) / 2 for step in steps])


def band_edges(samples: int, rate: float) -> Floats:
    """Bands of equal ratio, from a few cycles in the record up to half the rate."""
    lowest = _FEWEST_CYCLES * rate / samples
    count = max(int(_BANDS_PER_DECADE * np.log10(rate / 2 / lowest)), 1)
    return np.geomspace(lowest, rate / 2, count + 1)


def periodogram(values: Floats, rate: float) -> tuple[Floats, Floats]:
    """Frequencies, and the power (frequency, channel) that is its variance for white noise."""
    window = np.hanning(len(values))[:, None]
    power = abs(fft.rfft((values - values.mean(axis=0)) * window, axis=0)) ** 2
    return fft.rfftfreq(len(values), 1 / rate), power / (window**2).sum()


def band_density(values: Floats, rate: float, edges: Floats) -> Floats:
    """The one-sided amplitude density (band, channel) in unit/√Hz, RMS over each band."""
    frequency, power = periodogram(values, rate)
    bands = np.split(2 * power / rate, np.searchsorted(frequency, edges))[1:-1]
    return np.sqrt([band.mean(axis=0) for band in bands])
