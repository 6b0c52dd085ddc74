"""Smooth paths that keep a least distance from each other, and can be read at any time.

Each path is a cubic B-spline. Where two would come too close, their waypoints are pushed apart, so
the bodies swerve in good time. A sweep reaches only three knots further, and there is a fixed
number of sweeps, so a path is the same however it is cut into blocks.
"""

import math

import numpy as np

from twin.compiled import compiled
from twin.numerics.arrays import Floats
from twin.numerics.samples import Samples, dense
from twin.numerics.smooth_noise import spline_weights
from twin.schema.errors import InputError

_SWEEPS = 16
_CHORDS = 4  # Straight pieces that stand for the spline between two knots.
_CLEARANCE = 1.1  # A swerve aims this much wider than it must, so that few sweeps are enough.
_LAST_PUSHES = 1000


def knots_for(samples: Samples, rate: float, steered: bool) -> Samples:
    """The knots, `rate` each second, that the paths at `samples` depend on."""
    first, end = np.zeros((2, len(samples.counts)), np.int64)
    filled = samples.counts > 0
    knot, margin = np.floor(samples.time * rate).astype(np.int64), 3 * _SWEEPS * steered
    first[filled] = np.minimum.reduceat(knot, samples.starts[:-1][filled]) - margin
    end[filled] = np.maximum.reduceat(knot, samples.starts[:-1][filled]) + margin + 4
    return Samples.numbered(first, end, rate)


def paths(
    waypoints: Floats,
    knots: Samples,
    samples: Samples,
    regions: Floats,
    distances: Floats,
    obstacles: Floats,
) -> Floats:
    """Where each body is, (sample, body, 3), at `samples` whose time is counted in knots.

    Each body has `waypoints` (knot, body, 3), a region (body, 2, 3) and a least distance (body).
    """
    bodies, still = len(regions), obstacles.shape[1]
    # An obstacle is a body whose region is one point.
    points = np.concatenate([waypoints, knots.spread(obstacles[..., :3])], axis=1)
    boxes = np.empty((len(obstacles), bodies + still, 2, 3))
    boxes[:, :bodies], boxes[:, bodies:] = regions, obstacles[:, :, None, :3]
    least = np.concatenate([np.tile(distances, (len(obstacles), 1)), obstacles[..., 3]], axis=1)
    places = np.empty((len(samples), bodies + still, 3))
    for run in np.flatnonzero(samples.counts):
        own, rows = (slice(*it.starts[run : run + 2]) for it in (knots, samples))
        times, first = dense(samples.time[rows]), knots.index[own.start]
        steered = bodies * bool(distances.any())
        if not _follow(points[own], first, times, boxes[run], least[run], steered, places[rows]):
            raise InputError("the region is too crowded to keep that distance; enlarge it")
    return places[:, :bodies]


@compiled
def _follow(
    points: Floats,
    first: int,
    times: Floats,
    boxes: Floats,
    least: Floats,
    steered: int,
    out: Floats,
) -> bool:
    """One run. The first `steered` bodies avoid all others. Return whether they could."""
    for _ in range(_SWEEPS):
        if not _swerve(points, boxes, least, steered):
            break
    for sample in range(len(times)):
        knot = math.floor(times[sample])
        a, b, c, d = spline_weights(times[sample] - knot)
        k = knot - first
        for body in range(points.shape[1]):
            for axis in range(3):
                early = a * points[k, body, axis] + b * points[k + 1, body, axis]
                late = c * points[k + 2, body, axis] + d * points[k + 3, body, axis]
                out[sample, body, axis] = early + late
        if not _separate(out[sample], boxes, least, steered):
            return False
    return True


@compiled
def _swerve(points: Floats, boxes: Floats, least: Floats, steered: int) -> bool:
    """Push the waypoints once, across each near miss. Return whether there was any."""
    pushes, pushed = np.zeros_like(points), False
    for knot in range(len(points) - 3):
        for one in range(steered):
            for other in range(one + 1, points.shape[1]):
                wanted = max(least[one], least[other])
                t, x, y, z = _closest(points, knot, one, other)
                distance = math.sqrt(x * x + y * y + z * z)
                if distance >= wanted * (1 + _CLEARANCE) / 2 or distance == 0:
                    continue
                pushed, weights = True, spline_weights(t)
                # The weights' squares add up to about a half, and each body moves half the way.
                scale = _CLEARANCE * wanted / distance - 1
                for step in range(4):
                    for axis, gap in enumerate((x, y, z)):
                        pushes[knot + step, one, axis] += scale * weights[step] * gap
                        pushes[knot + step, other, axis] -= scale * weights[step] * gap
    for knot in range(len(points)):
        for body in range(steered):
            for axis in range(3):
                moved = points[knot, body, axis] + pushes[knot, body, axis]
                points[knot, body, axis] = min(
                    max(moved, boxes[body, 0, axis]), boxes[body, 1, axis]
                )
    return pushed


@compiled
def _closest(points: Floats, knot: int, one: int, other: int) -> tuple[float, float, float, float]:
    """When, after this knot, two bodies come closest, and the gap between them then."""
    best, found = np.inf, (0.0, 0.0, 0.0, 0.0)
    x, y, z = _gap(points, knot, one, other, 0.0)
    for chord in range(_CHORDS):
        u, v, w = _gap(points, knot, one, other, (chord + 1) / _CHORDS)
        a, b, c = u - x, v - y, w - z
        share = min(max(-(a * x + b * y + c * z) / (a * a + b * b + c * c + 1e-300), 0.0), 1.0)
        a, b, c = x + share * a, y + share * b, z + share * c
        if a * a + b * b + c * c < best:
            best, found = a * a + b * b + c * c, ((chord + share) / _CHORDS, a, b, c)
        x, y, z = u, v, w
    return found


@compiled
def _gap(points: Floats, knot: int, one: int, other: int, t: float) -> tuple[float, float, float]:
    x = y = z = 0.0
    for step, weight in enumerate(spline_weights(t)):
        x += weight * (points[knot + step, one, 0] - points[knot + step, other, 0])
        y += weight * (points[knot + step, one, 1] - points[knot + step, other, 1])
        z += weight * (points[knot + step, one, 2] - points[knot + step, other, 2])
    return x, y, z


@compiled
def _separate(places: Floats, boxes: Floats, least: Floats, steered: int) -> bool:
    """Make up at one instant for the little that swerving may have left."""
    for _ in range(_LAST_PUSHES):
        clear = True
        for one in range(steered):
            for other in range(one + 1, len(places)):
                square = 0.0
                for axis in range(3):
                    square += (places[one, axis] - places[other, axis]) ** 2
                wanted = max(least[one], least[other])
                if square >= wanted * wanted:
                    continue
                clear, scale = False, (1.001 * wanted / math.sqrt(square + 1e-300) - 1) / 2
                for axis in range(3):
                    push = scale * (places[one, axis] - places[other, axis])
                    for body, moved in ((one, push), (other, -push)):
                        low, high = boxes[body, 0, axis], boxes[body, 1, axis]
                        places[body, axis] = min(max(places[body, axis] + moved, low), high)
        if clear:
            return True
    return False
