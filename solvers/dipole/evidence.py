"""What one row's dipoles put before the diagnosis. It is compiled, as it costs more than the fit.

The arrays are those of `kernels`, after a descent.
"""

import math

import numpy as np

from solvers.dipole import kernels
from solvers.dipole.kernels import VALUES, WEIGHTS, dot, kernel, step
from twin.numerics.arrays import Floats

# Proportional over constant variance, at the median sensor. The ratios stop at 1 because the
# weakest readings hold the offsets and stray fields, which one row's residual hardly shows.
_RATIOS = (0.0, 0.03, 1.0)
_UNEQUAL = 4.0  # Twice the log-likelihood that unequal weights must gain.
# m² for 1 A·m²: half the variance of the magnetisation along a rod, less that across it. This rod
# is five diameters long, and polarised to 1 T.
_USUAL_EXTENT = 4.7e-5
_LONGEST = 0.02  # The same over the squared distance, for a rod 0.7 times as long as it is far.


@kernel
def orthonormalise(rows: Floats, count: int) -> None:
    """Gram–Schmidt on the first `count` rows, which are then taken out of the last."""
    last = len(rows) - 1
    for i in range(count):
        scale = 1 / math.sqrt(dot(rows, i, i) + 1e-300)
        for c in range(rows.shape[1]):
            rows[i, c] *= scale
        for later in range(i + 1, count + 1):
            j = later if later < count else last
            share = dot(rows, i, j)
            for c in range(rows.shape[1]):
                rows[j, c] -= share * rows[i, c]


@kernel
def without_background(basis: Floats, known: Floats, work: Floats) -> float:
    """Fill `known` for `explained`, before any dipole. Gives the sum of squares that is left."""
    kernels.weigh(basis, work, known)
    for c in range(known.shape[1]):
        known[len(basis), c] = work[VALUES, c] * work[WEIGHTS, c]
    orthonormalise(known, len(basis))
    return dot(known, len(basis), len(basis))


@kernel
def strength_at_rank(signal: Floats, sensors: int, each: int, rank: int, scratch: Floats) -> float:
    """The sum of squares of the sensor that `rank` others exceed, by Hoare's selection."""
    for s in range(sensors):
        scratch[s] = 0.0
        for c in range(s * each, (s + 1) * each):
            scratch[s] += signal[c] ** 2
    low, high = 0, sensors - 1
    while low < high:
        pivot, i, j = scratch[rank], low, high
        while i <= j:
            while scratch[i] > pivot:
                i += 1
            while scratch[j] < pivot:
                j -= 1
            if i <= j:
                scratch[i], scratch[j] = scratch[j], scratch[i]
                i, j = i + 1, j - 1
        low, high = i if j < rank else low, j if rank < i else high
    return float(scratch[rank])


@kernel
def signal_level(basis: Floats, each: int, now: Floats, known: Floats, work: Floats) -> float:
    """A channel's mean square. The fit can match its strongest sensors, so those set no scale."""
    channels = known.shape[1]
    sensors = channels // each
    rank = min((len(now) - len(basis)) // each, sensors // 3)
    square = strength_at_rank(known[len(basis)], sensors, each, rank, work[3])
    if len(basis):
        # Taking off the mean spreads a near source over all sensors; the fitted field does not.
        for c in range(channels):
            work[4, c] = work[VALUES, c]
            for i in range(len(basis)):
                work[4, c] -= now[i] * basis[i, c]
            work[4, c] *= work[WEIGHTS, c]
        square = min(square, strength_at_rank(work[4], sensors, each, rank, work[3]))
    return square / each


@kernel
def shrinking(each: int, ratio: float, work: Floats) -> float:
    """Put into work[5] the factors on the weights for errors that grow with the field by `ratio`.

    Noise is the same at every sensor, but gain and axis errors are a fraction of what each reads.
    Gives the logarithm of the variances' product.
    """
    channels, sensors, volume = work.shape[1], work.shape[1] // each, 0.0
    for c in range(channels):
        work[4, c] = work[VALUES, c] * work[WEIGHTS, c]
    median = strength_at_rank(work[4], sensors, each, sensors // 2, work[3])
    for first in range(0, channels, each):
        square, count = 0.0, 0
        for c in range(first, first + each):
            square, count = square + work[4, c] ** 2, count + (work[WEIGHTS, c] > 0)
        variance = 1 + ratio * square / median if median > 0 else 1.0
        volume += count * math.log(variance)
        for c in range(first, first + each):
            work[5, c] = 1 / math.sqrt(variance)
    return volume


@kernel
def likeliest_ratio(
    each: int, size: int, dof: float, design: Floats, trial: Floats, factor: Floats, work: Floats
) -> float:
    """By restricted maximum likelihood. `trial` and `factor` are scratch."""
    channels, last, chosen, least = work.shape[1], len(design) - 1, 0.0, np.inf
    for ratio in _RATIOS:
        deviance = shrinking(each, ratio, work) + _UNEQUAL * (ratio > 0)
        for k in range(size + 1):
            i = k if k < size else last
            for c in range(channels):
                trial[i, c] = design[i, c] * work[5, c]
            for c in range(channels, design.shape[1]):
                trial[i, c] = design[i, c]
        kernels.factorise(trial, 0, size, 0.0, factor)
        left = dot(trial, last, last)
        for i in range(size):
            left -= factor[last, i] ** 2
            deviance -= 2 * math.log(factor[i, i])
        deviance += dof * math.log(left)
        if deviance < least:
            chosen, least = ratio, deviance
    return chosen


@kernel
def reach(points: Floats, each: int, now: Floats, linear: int, at: int) -> float:
    """From the position `now[at:at + 3]` to the nearest sensor, or half way to another dipole."""
    x, y, z, least = now[at], now[at + 1], now[at + 2], np.inf
    for c in range(0, points.shape[1], each):
        square = (points[0, c] - x) ** 2 + (points[1, c] - y) ** 2 + (points[2, c] - z) ** 2
        least = min(least, square)
    for i in range(linear, len(now), 3):
        square = (now[i] - x) ** 2 + (now[i + 1] - y) ** 2 + (now[i + 2] - z) ** 2
        least = least if i == at else min(least, square / 4)
    return math.sqrt(least)


@kernel
def extent(
    points: Floats, each: int, first: int, now: Floats, design: Floats, factor: Floats, work: Floats
) -> float:
    """What the magnets' lengths and widths would explain. It extends the design and its factor.

    To second order, a magnet with a centre of symmetry adds second derivatives of its dipole field.
    That field has no Laplacian, so five of them give all the others.
    """
    size, linear, gain = len(now), (len(now) + first) // 2, 0.0
    for k in range((size - linear) // 3):
        at = linear + 3 * k
        nudge = 1e-4 * reach(points, each, now, linear, at)
        for axis in (1, 0):  # The second overwrites the one derivative that both give.
            row, before = size + 5 * k + 2 * axis, now[at + axis]
            now[at + axis] += nudge
            kernels.position_rows(points, work, now, first + 3 * k, at, design, row)
            now[at + axis] = before
            for i in range(3):
                for c in range(points.shape[1]):
                    design[row + i, c] = (design[row + i, c] - design[at + i, c]) * (1 / nudge)
    kernels.factorise(design, size, len(design) - 1, 0.0, factor)
    for i in range(size, len(design) - 1):
        gain += factor[len(design) - 1, i] ** 2
    return gain


@step
def round_extent(first: int, now: Floats, factor: Floats, pattern: Floats) -> tuple[float, float]:
    """After `extent`: the amount of a shape that is round about each moment, and its information.

    `pattern` gets that shape in the factor's terms.
    """
    size, last, square, pull = len(now), len(factor) - 1, 0.0, 0.0
    for k in range((size - first) // 6):
        at, row = first + 3 * k, size + 5 * k
        x, y, z = now[at], now[at + 1], now[at + 2]
        for i, share in enumerate((x * x - z * z, 2 * x * y, 2 * x * z, y * y - z * z, 2 * y * z)):
            pattern[row + i] = share / (x * x + y * y + z * z)
    for j in range(size, last):
        pattern[j] /= factor[j, j]
        for i in range(j + 1, last):
            pattern[j] += factor[i, j] * pattern[i]
        square, pull = square + pattern[j] ** 2, pull + pattern[j] * factor[last, j]
    return pull / square, square


@step
def likely_extent(amount: float, variance: float, moment: float, distance: float) -> float:
    """The RMS that a round shape's true amount may have, if it is fitted as `amount`.

    A length can move the answer by many deviations before the residual shows it. So a magnet is
    taken to be a ball or a cube, which have no such amount, or in one case of three a rod or disc
    of the size that its moment needs. Coils are larger, so a clear amount is also believed.
    """
    usual = min(_USUAL_EXTENT * moment ** (2 / 3), _LONGEST * distance**2)
    prior = max(usual**2, amount**2 - 9 * variance)
    share = prior / (prior + variance)
    for_none = math.sqrt(1 + prior / variance) * math.exp(-share * amount**2 / variance / 2)
    return math.sqrt(share * (share * amount**2 + variance) / (1 + 2 * for_none))


@kernel
def best_place(
    points: Floats, offsets: Floats, anchor: Floats, known: Floats, count: int, work: Floats
) -> tuple[float, int]:
    """The most that one more dipole explains at any of the `offsets` from `anchor`, and where."""
    most, best = 0.0, 0
    for k in range(len(offsets)):
        x, y, z = anchor[0] + offsets[k, 0], anchor[1] + offsets[k, 1], anchor[2] + offsets[k, 2]
        gain = kernels.explained(points, known, count, x, y, z, work)
        if gain > most:
            most, best = gain, k
    return most, best


@step
def tied_extremes(offsets: Floats, work: Floats) -> int:
    """How many raw readings share the largest size, as they do when the sensors clip."""
    most, count = 0.0, 0
    for c in range(len(offsets)):
        size = abs(work[VALUES, c] + offsets[c]) * (work[WEIGHTS, c] > 0)
        count = 1 if size > (1 + 1e-12) * most else count + (size >= (1 - 1e-12) * most)
        most = max(most, size)
    return count
