"""The compiled inner loops of dipole fits: a scan of places, and a descent from one of them.

A channel is a point and an axis, and reads `axis · B`. By reciprocity that equals the moment times
the field of a dipole `axis`, so one kernel call gives a channel's derivative by all of the moment.
Readings are linear in the moments, so only positions are iterated (variable projection).

`points` and `axes` are (3, channel). A `design` is a weighted Jacobian, one row per unknown: the
background's, each dipole's moment, each dipole's position, and last the residual. A `prior` is
(dipole, 6) or empty: a strength and 1 / its deviation, then a position and 1 / its deviation. It
adds four columns for each dipole to the design, as though it had been read.
"""

import math
from functools import partial

import numpy as np

from twin.compiled import bare, inlined
from twin.kernels.dipole import dipole_field, dipole_gradient
from twin.numerics.arrays import Bools, Floats

# Sums over channels vectorise only if they may be reordered. No row of a batch depends on another.
_REORDERED = {"contract", "nsz", "reassoc"}
kernel, step = partial(bare, fastmath=_REORDERED), partial(inlined, fastmath=_REORDERED, _nrt=False)

WORK_ROWS = 8  # Of scratch: the weighted axes, three for a scan or a descent, values and weights.
VALUES, WEIGHTS = 6, 7


@step
def dot(rows: Floats, i: int, j: int) -> float:
    total = 0.0
    for c in range(rows.shape[1]):
        total += rows[i, c] * rows[j, c]
    return total


@step
def length(values: Floats, at: int) -> float:
    return math.sqrt(values[at] ** 2 + values[at + 1] ** 2 + values[at + 2] ** 2)


@step
def weigh(rows: Floats, work: Floats, out: Floats) -> None:
    for i in range(rows.shape[0]):
        for c in range(rows.shape[1]):
            out[i, c] = rows[i, c] * work[WEIGHTS, c]


@step
def _moment_rows(
    points: Floats, axes: Floats, x: float, y: float, z: float, out: Floats, row: int
) -> None:
    for c in range(points.shape[1]):
        out[row, c], out[row + 1, c], out[row + 2, c] = dipole_field(
            points[0, c] - x, points[1, c] - y, points[2, c] - z, axes[0, c], axes[1, c], axes[2, c]
        )


@step
def position_rows(
    points: Floats, axes: Floats, unknowns: Floats, moment: int, at: int, out: Floats, row: int
) -> None:
    mx, my, mz = unknowns[moment], unknowns[moment + 1], unknowns[moment + 2]
    x, y, z = unknowns[at], unknowns[at + 1], unknowns[at + 2]
    for c in range(points.shape[1]):
        xx, xy, xz, yy, yz, zz = dipole_gradient(
            points[0, c] - x, points[1, c] - y, points[2, c] - z, mx, my, mz
        )
        u, v, w = -axes[0, c], -axes[1, c], -axes[2, c]
        out[row, c] = xx * u + xy * v + xz * w
        out[row + 1, c] = xy * u + yy * v + yz * w
        out[row + 2, c] = xz * u + yz * v + zz * w


@kernel
def explained(
    points: Floats, known: Floats, count: int, x: float, y: float, z: float, work: Floats
) -> float:
    """The sum of squares that one more dipole at (x, y, z) would take off the last row of `known`.

    Its first `count` rows are orthonormal, and fitted already. `work` holds the weighted axes.
    """
    _moment_rows(points, work, x, y, z, work, 3)
    last = known.shape[0] - 1
    aa = ab = ac = bb = bc = cc = ar = br = cr = 0.0
    for n in range(points.shape[1]):
        a, b, c, r = work[3, n], work[4, n], work[5, n], known[last, n]
        aa, ab, ac = aa + a * a, ab + a * b, ac + a * c
        bb, bc, cc = bb + b * b, bc + b * c, cc + c * c
        ar, br, cr = ar + a * r, br + b * r, cr + c * r
    ridge = 1e-11 * (aa + bb + cc) + 1e-300
    for i in range(count):
        a = b = c = 0.0
        for n in range(points.shape[1]):
            r = known[i, n]
            a, b, c = a + work[3, n] * r, b + work[4, n] * r, c + work[5, n] * r
        aa, ab, ac = aa - a * a, ab - a * b, ac - a * c
        bb, bc, cc = bb - b * b, bc - b * c, cc - c * c
    by_a = 1 / (aa + ridge)
    bb, bc, br = bb - ab * ab * by_a, bc - ab * ac * by_a, br - ab * ar * by_a
    by_b = 1 / (bb + ridge)
    cc = cc - ac * ac * by_a - bc * bc * by_b
    cr = cr - ac * ar * by_a - bc * br * by_b
    return float(ar * ar * by_a + br * br * by_b + cr * cr / (cc + ridge))


@kernel
def scan(
    points: Floats,
    axes: Floats,
    weights: Floats,
    known: Floats,
    places: Floats,
    work: Floats,
    gains: Floats,
) -> None:
    """`explained` for each row at each of its `places` (row, place, 3)."""
    for row in range(len(known)):
        for c in range(points.shape[1]):
            work[WEIGHTS, c] = weights[min(row, len(weights) - 1), c]
        weigh(axes, work, work)
        for k in range(places.shape[1]):
            x, y, z = places[row, k, 0], places[row, k, 1], places[row, k, 2]
            gains[row, k] = explained(points, known[row], known.shape[1] - 1, x, y, z, work)


@kernel
def factorise(design: Floats, start: int, stop: int, damping: float, factor: Floats) -> None:
    """Extend the Cholesky factor of the normal matrix by rows `start` to `stop`.

    The diagonal holds reciprocals. The last row gains the forward-solved right-hand side.
    """
    last = design.shape[0] - 1
    for i in range(start, stop):
        for j in range(i):
            entry = dot(design, i, j)
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = entry * factor[j, j]
        square, right = dot(design, i, i), dot(design, i, last)
        pivot = square * (1 + damping)
        for k in range(i):
            pivot -= factor[i, k] * factor[i, k]
            right -= factor[i, k] * factor[last, k]
        factor[i, i] = 1 / np.sqrt(max(pivot, 1e-15 * square + 1e-300))
        factor[last, i] = right * factor[i, i]


@step
def back_solve(factor: Floats, start: int, stop: int, out: Floats) -> None:
    last = factor.shape[0] - 1
    for i in range(stop - 1, start - 1, -1):
        entry = factor[last, i]
        for k in range(i + 1, stop):
            entry -= factor[k, i] * out[k]
        out[i] = entry * factor[i, i]


@kernel
def invert(factor: Floats, out: Floats) -> None:
    """The inverse of the normal matrix, from its factor."""
    size = out.shape[0]
    for j in range(size - 1, -1, -1):
        for i in range(j, -1, -1):
            entry = factor[i, i] if i == j else 0.0
            for k in range(i + 1, size):
                entry -= factor[k, i] * out[j, k]
            out[i, j] = out[j, i] = entry * factor[i, i]


@step
def _fit_moments(
    points: Floats,
    first: int,
    prior: Floats,
    level: float,
    now: Floats,
    design: Floats,
    factor: Floats,
    work: Floats,
) -> float:
    """Solve for all but the positions, and leave the residual. Gives what they explain."""
    channels, linear, last = points.shape[1], (len(now) + first) // 2, len(design) - 1
    for row in range(first, linear, 3):
        at = row - first + linear
        _moment_rows(points, work, now[at], now[at + 1], now[at + 2], design, row)
    for c in range(channels):
        design[last, c] = work[VALUES, c] * work[WEIGHTS, c]
    for k in range(len(prior)):
        # A strength is linear in the moment along the way that it pointed last.
        row, at, column = first + 3 * k, linear + 3 * k, channels + 4 * k
        design[last, column] = level * prior[k, 1] * prior[k, 0]
        for i in range(3):
            design[row + i, column] = (
                level * prior[k, 1] * now[row + i] / (length(now, row) + 1e-300)
            )
            design[at + i, column + 1 + i] = level * prior[k, 5]
            design[last, column + 1 + i] = level * prior[k, 5] * (prior[k, 2 + i] - now[at + i])
    factorise(design, 0, linear, 0.0, factor)
    back_solve(factor, 0, linear, now)
    taken = 0.0
    for i in range(linear):
        taken += factor[last, i] ** 2
        factor[last, i], amount = 0.0, now[i]
        for c in range(design.shape[1]):
            design[last, c] -= amount * design[i, c]
    return taken


@step
def _promise(factor: Floats, start: int, stop: int) -> float:
    total = 0.0
    for i in range(start, stop):
        total += factor[len(factor) - 1, i] ** 2
    return total


@kernel
def descend(
    points: Floats,
    axes: Floats,
    mirror: Floats,
    basis: Floats,
    prior: Floats,
    level: float,
    iterations: int,
    now: Floats,
    design: Floats,
    factor: Floats,
    work: Floats,
) -> tuple[float, bool]:
    """Levenberg–Marquardt on the unknowns `now`. Gives the cost, and whether it came to rest.

    `work` holds the values and weights. `level` is the noise of a weighted value, beside which the
    prior counts. Positions are kept above the plane `mirror`: a normal and a height, or zeros.
    """
    size, first, last = len(now), len(basis), len(design) - 1
    linear, change, kept = (size + first) // 2, work[3], work[4]
    weigh(axes, work, work)
    weigh(basis, work, design)
    for i in range(len(design) if len(prior) else 0):
        for c in range(points.shape[1], design.shape[1]):
            design[i, c] = 0.0
    best, cost, damping, left = np.inf, np.inf, 1e-4, iterations
    while True:
        left -= 1
        for at in range(linear, size, 3):
            depth = mirror[3] - mirror[0] * now[at] - mirror[1] * now[at + 1]
            depth -= mirror[2] * now[at + 2]
            for i in range(3 * (depth > 0)):
                now[at + i] += 2 * depth * mirror[i]
        taken = _fit_moments(points, first, prior, level, now, design, factor, work)
        cost, turning = dot(design, last, last), 0.0
        for k in range(len(prior)):
            linearised = design[last, points.shape[1] + 4 * k]
            strain = level * prior[k, 1] * (prior[k, 0] - length(now, first + 3 * k))
            cost, turning = cost + strain**2 - linearised**2, turning + (strain - linearised) ** 2
        if best < np.inf and not cost < best:
            for i in range(size):
                now[i] = kept[i]
            best, damping = np.inf, max(100 * damping, 1e-3)
            continue
        best, damping = cost, 0.1 * damping
        for row in range(first, linear, 3):
            position_rows(
                points, work, now, row, row - first + linear, design, row - first + linear
            )
        factorise(design, linear, size, damping, factor)
        promised, rounding = turning + _promise(factor, linear, size), 1e-26 * taken
        if left <= 0 or not promised > 1e-5 * cost + rounding:
            # In a long valley it may be the damping alone that keeps the step short.
            factorise(design, linear, size, 0.0, factor)
            if left <= 0 or not promised > 1e-8 * cost + rounding:
                break
            if _promise(factor, linear, size) < 1e-5 * cost:
                break
            factorise(design, linear, size, damping, factor)
        back_solve(factor, linear, size, change)
        for i in range(size):
            kept[i] = now[i]
            now[i] += change[i] if i >= linear else 0.0
    return cost, left > 0


@step
def load(values: Floats, weights: Floats, row: int, work: Floats) -> tuple[int, int, float]:
    """Put a row into `work`. Gives its number of channels, one that is lost or −1, and its RMS."""
    count, lost, total, own = 0, -1, 0.0, min(row, len(weights) - 1)
    for c in range(values.shape[1]):
        value, weight = values[row, c], weights[own, c]
        # The square of anything larger overflows; instruments send such values for "no reading".
        if not abs(value) < 1e30:
            value, weight, lost = 0.0, 0.0, c if weight > 0 else lost
        work[VALUES, c], work[WEIGHTS, c] = value, weight
        count, total = count + (weight > 0), total + (value * weight) ** 2
    return count, lost, math.sqrt(total / count)


@kernel
def refine(
    points: Floats,
    axes: Floats,
    mirror: Floats,
    basis: Floats,
    prior: Floats,
    values: Floats,
    weights: Floats,
    iterations: int,
    factor: Floats,
    work: Floats,
    unknowns: Floats,
    designs: Floats,
    inverses: Floats,
    costs: Floats,
    converged: Bools,
) -> None:
    """`descend` on each row. `costs` come in as the noise's level, or NaN for 1% of the signal."""
    for row in range(len(values)):
        rms, now, design = load(values, weights, row, work)[2], unknowns[row], designs[row]
        level = 0.01 * rms if math.isnan(costs[row]) else costs[row]
        costs[row], converged[row] = descend(
            points, axes, mirror, basis, prior, level, iterations, now, design, factor, work
        )
        invert(factor, inverses[row])
