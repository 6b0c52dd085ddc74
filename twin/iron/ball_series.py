"""A ball's multipoles: fitting the applied field, and the field of the ball's response.

Lengths are in radii and series in tesla. `cavity` is the inner radius to the power 2l + 1.
"""

from functools import cache
from math import sqrt
from typing import TypeVar

import numpy as np
from numpy.polynomial import legendre

from twin.arrays import Floats, Ints
from twin.compiled import compiled, inlined
from twin.harmonics import (
    Series,
    field_terms,
    harmonic_field,
    inner_field,
    inner_harmonics,
    outer_field,
)
from twin.iron.base import largest_distance
from twin.kernels.dipole import MU_0_OVER_4PI, dipole_field
from twin.kernels.lanes import anywhere, where
from twin.kernels.loop import SINGULAR
from twin.kernels.memory import address, load, store
from twin.kernels.vectors import WIDTH

Number = TypeVar("Number", float, Floats)

_SURFACE = 1 - 100 * SINGULAR  # in radii squared: a point on the surface counts as outside


@cache
def probes(degree: int) -> tuple[Floats, Floats]:
    """Return points on rings of the unit sphere and then its centre, and [ring, l, m] weights.

    The weights take the Fourier sums of the radial field round each ring to the applied series.
    """
    z, ring_weights = legendre.leggauss(degree + 1)
    around = 2 * degree + 2
    rings = np.outer(np.sqrt(1 - z * z), np.exp(2j * np.pi * np.arange(around) / around))
    points = np.column_stack([rings.real.ravel(), rings.imag.ravel(), np.repeat(z, around)])
    n = np.arange(degree + 1)
    scale = np.outer(-(2 * n + 1) / np.maximum(n, 1), np.where(n > 0, 1, 0.5)) / around
    weights = inner_harmonics(points[::around].copy(), degree).real * scale
    return np.vstack([points, np.zeros(3)]), weights * ring_weights[:, None, None]


@inlined
def _set_dipole(series: Series, x: float, y: float, z: float) -> None:
    """Give a series the potential (x, y, z)·r, over r³ if it is an outer one."""
    series[1, 0], series[1, 1] = z, sqrt(2) * complex(x, -y)


@compiled
def _analyse(samples: Floats, points: Floats, weights: Floats) -> Series:
    size = len(weights)
    around = 2 * size
    turns = np.exp(-2j * np.pi * np.arange(around) / around)
    series = np.zeros((size, size), np.complex128)
    radial = (
        samples[:, 0] * points[:, 0] + samples[:, 1] * points[:, 1] + samples[:, 2] * points[:, 2]
    )
    for ring in range(size):
        for m in range(size):
            total, turn = 0j, 0
            for k in range(around):
                total += radial[ring * around + k] * turns[turn]
                turn += m if turn + m < around else m - around
            for n in range(max(m, 2), size):
                series[n, m] += weights[ring, n, m] * total
    # The field at the centre is the dipole term exactly, whatever the rings miss.
    _set_dipole(series, -samples[-1, 0], -samples[-1, 1], -samples[-1, 2])
    return series


@inlined
def _power(series: Series, degree: int) -> float:
    """Return the mean square of one degree's field over the surface."""
    total = series[degree, 0].real ** 2
    for m in range(1, degree + 1):
        total += (series[degree, m].real ** 2 + series[degree, m].imag ** 2) / 2
    return float(degree * total)


@compiled
def fit(
    samples: Floats, points: Floats, weights: Floats, allowed: Floats, pool: Series, offsets: Ints
) -> tuple[Ints, Floats, Floats]:
    """Fit [ball, probe, 3] samples of the applied field, and put each series in the pool.

    Returns the degree beyond which the terms are within `allowed`, the largest misfit of the
    whole series, and how much it differs from the one that it replaces.
    """
    size = len(weights)
    degrees = np.empty(len(samples), np.int64)
    misfits, changes = np.zeros((2, len(samples)))
    for ball in range(len(samples)):
        series = _analyse(samples[ball], points, weights)
        misfits[ball] = largest_distance(harmonic_field(series, False, points), samples[ball])
        kept = pool[offsets[ball] : offsets[ball] + size * size].reshape(size, size)
        kept -= series
        for n in range(1, size):
            changes[ball] += _power(kept, n)
        kept[:] = series
        degree, dropped = size - 1, sqrt(_power(series, size - 1))
        while degree > 1 and dropped <= allowed[ball]:
            degree -= 1
            dropped += sqrt(_power(series, degree))
        degrees[ball] = degree
    return degrees, misfits, np.sqrt(changes)


def response(degree: int, mu_r: Number, cavity: Number) -> Number:
    """Return the outer series over the applied one, in one degree."""
    chi = mu_r - 1
    # (2l + 1)² µ + l(l + 1) χ² (1 - cavity), which has no cancellation in a thin wall.
    below = (2 * degree + 1) ** 2 * mu_r + degree * (degree + 1) * chi * chi * (1 - cavity)
    return -degree * chi * (1 - cavity) * (degree + mu_r * (degree + 1)) / below


_response = inlined(response)


@compiled
def _inside_terms(outer: Series, mu_r: float, hollow: float) -> tuple[Floats, Floats, Floats]:
    """Return the terms of B inside: in the cavity, and the inner and outer parts in the iron.

    The last is in units of the inner radius, which keeps its high powers in range.
    """
    cavity, inner, inverted = outer.copy(), outer.copy(), outer.copy()
    for n in range(1, len(outer)):
        power, weight = hollow ** (2 * n + 1), n + mu_r * (n + 1)
        cavity[n] *= (n + 1) * (mu_r - 1) / weight
        inner[n] *= -(n + 1) * (1 + power * n * (mu_r - 1) / weight) / (n * (1 - power))
        inverted[n] *= -mu_r * (2 * n + 1) * hollow ** (n - 1) / (weight * (1 - power))
    return field_terms(cavity, False), field_terms(inner, False), field_terms(inverted, True)


@compiled
def _add_inside(
    points: Floats,
    out: Floats,
    centre: Floats,
    radius: float,
    hollow: float,
    mu_r: float,
    outer: Series,
) -> None:
    cavity, inner, inverted = _inside_terms(outer, mu_r, hollow)
    for start in range(0, len(points), WIDTH):
        count = min(WIDTH, len(points) - start)
        x, y, z = load(address(points, 3 * start), count)
        x, y, z = (x - centre[0]) / radius, (y - centre[1]) / radius, (z - centre[2]) / radius
        square = x * x + y * y + z * z
        if anywhere(square < _SURFACE):
            field = inner_field(inner, x, y, z)
            if hollow > 0:
                u, v, w = outer_field(inverted, x / hollow, y / hollow, z / hollow)
                field = field[0] + u, field[1] + v, field[2] + w
                field = where(square * _SURFACE < hollow**2, inner_field(cavity, x, y, z), field)
            field = where(square < _SURFACE, field, (0.0, 0.0, 0.0))
            store(address(out, 3 * start), count, field, True)


@compiled
def _add_outside(points: Floats, out: Floats, centre: Floats, radius: float, outer: Series) -> bool:
    """Add the field at the points outside one ball. Return whether any lies inside."""
    terms, scale, any_inside = field_terms(outer, True), 1 / radius, False
    sideways = outer[1, 1] / (sqrt(2) * MU_0_OVER_4PI)
    mx, my, mz = sideways.real, -sideways.imag, outer[1, 0].real / MU_0_OVER_4PI
    cx, cy, cz = centre[0], centre[1], centre[2]
    for start in range(0, len(points), WIDTH):
        count = min(WIDTH, len(points) - start)
        x, y, z = load(address(points, 3 * start), count)
        x, y, z = (x - cx) * scale, (y - cy) * scale, (z - cz) * scale
        field = outer_field(terms, x, y, z) if len(outer) > 2 else dipole_field(x, y, z, mx, my, mz)
        inside = x * x + y * y + z * z < _SURFACE
        if anywhere(inside):
            field, any_inside = where(inside, (0.0, 0.0, 0.0), field), True
        store(address(out, 3 * start), count, field, True)
    return any_inside


@compiled
def add_field(
    points: Floats,
    starts: Ints,
    out: Floats,
    bodies: Ints,
    shapes: tuple[Floats, Floats, Floats, Floats, Floats],
    series: tuple[Series, Ints, Ints, Ints],
) -> None:
    """Add the field of some balls in each run. The tuples hold `Balls`' arrays."""
    centres, radii, hollows, mu_rs, remanents = shapes
    pool, offsets, sizes, degrees = series
    for run in range(len(starts) - 1):
        own, own_out = points[starts[run] : starts[run + 1]], out[starts[run] : starts[run + 1]]
        for body in bodies[: len(bodies) if len(own) else 0]:
            radius, hollow, mu_r = radii[run, body], hollows[run, body], mu_rs[run, body]
            outer = np.zeros((degrees[run, body] + 1, degrees[run, body] + 1), np.complex128)
            remanent = remanents[run, body]
            _set_dipole(outer, remanent[0], remanent[1], remanent[2])
            for n in range(1, len(outer)):
                factor = _response(n, mu_r, hollow ** (2 * n + 1))
                for m in range(n + 1):
                    outer[n, m] += factor * pool[offsets[run, body] + n * sizes[run, body] + m]
            if _add_outside(own, own_out, centres[run, body], radius, outer):
                _add_inside(own, own_out, centres[run, body], radius, hollow, mu_r, outer)
