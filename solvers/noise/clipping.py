"""Readings at the end of a sensor's range, where nobody has said what that range is."""

import numpy as np

from solvers.noise.diagnosis import p_value
from solvers.noise.reasons import FALSE_ALARMS, Reason
from twin.numerics.arrays import Bools, Floats

_NEIGHBOURS = 8
_AT_REST = 0.05  # Of a channel's range.


def clipped(values: Floats) -> Bools:
    """Which of (sample, ...) readings pile up at their channel's highest or lowest value.

    Coarse steps also give equal readings, but then the steps just inside hold as many.
    """
    flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    # A logger that repeats a whole row tells nothing new.
    fresh = flat[np.r_[True, (flat[1:] != flat[:-1]).any(axis=1)][: len(flat)]]
    found, rest = np.zeros(flat.shape, dtype=bool), _AT_REST * _ranges(fresh)
    for extreme in (np.fmin, np.fmax):
        ends = extreme.reduce(fresh, initial=np.nan)
        counts = (fresh == ends).sum(axis=0)
        for channel in np.flatnonzero(counts > 2):
            read = fresh[np.isfinite(fresh[:, channel]), channel]
            levels = np.unique(read, return_counts=True)[1]
            inside = (levels if extreme is np.fmin else levels[::-1])[1 : _NEIGHBOURS + 1]
            # A quiet sensor that rests also repeats itself, but then so do the other channels.
            moves = _ranges(fresh[fresh[:, channel] == ends[channel]]) > rest
            if len(inside) < _NEIGHBOURS or not moves.any():
                continue
            # A binomial tail is that of an F-test: could the end be one more level like these?
            pile, others = counts[channel], inside.max() * _NEIGHBOURS
            often = p_value(_NEIGHBOURS, 2 * others + 2, _NEIGHBOURS + 1, 2 * (pile + others + 1))
            if often < FALSE_ALARMS[Reason.CLIPPED]:
                found[:, channel] |= flat[:, channel] == ends[channel]
    return found.reshape(values.shape)


def _ranges(rows: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(rows, initial=np.nan) - np.fmin.reduce(rows, initial=np.nan))
