"""The circular loop, by the arithmetic-geometric mean (AGM) of its nearest and farthest distances.

The textbook formulas subtract elliptic integrals that nearly cancel, far away and near the axis.
With K = π/2M and E from the AGM's sum of squares, that subtraction is done here by algebra.
"""

import math

from twin.compiled import inlined
from twin.kernels.lanes import anywhere, like, where
from twin.kernels.loop import SINGULAR, Kernel, Row, Vector3
from twin.kernels.vectors import economised

# Once the AGM has brought the parameter m this low, polynomials finish the job.
_SMALL = 1 / 8
_TERMS = [(math.comb(2 * n, n) / 4**n) ** 2 for n in range(22)]
_K = economised(_TERMS, _SMALL, 8)  # (2/π)·K(m)
_D = economised([4 * n / (2 * n - 1) * _TERMS[n] for n in range(1, 22)], _SMALL, 8)  # (4/π)(K−E)/m


@inlined
def _polynomial(m: float, c: Row) -> float:
    square = m * m
    even = (((c[8] * square + c[6]) * square + c[4]) * square + c[2]) * square + c[0]
    return (((c[7] * square + c[5]) * square + c[3]) * square + c[1]) * m + even


@inlined
def ring(a2: float, rho2: float, z: float) -> Vector3:
    """B_ρ/ρ, B_z and A_φ/ρ of a loop with µ0·I = 1, given its radius and ρ squared."""
    z2, inset = z * z, a2 - rho2
    middle = a2 + rho2 + z2
    product = (inset - z2) * (inset - z2) + 4.0 * a2 * z2  # Of both distances, squared.
    off_wire = product > (2.0 * SINGULAR * a2) * (2.0 * SINGULAR * a2)

    # The squares of the two means, and their difference, after the first step.
    low = math.sqrt(where(off_wire, product, middle * middle))
    high = 0.5 * (middle + low)
    weight = inverse = 1.0 / high
    m = a2 * rho2 * inverse * inverse
    total = like(m, 0.0)
    while anywhere(m > _SMALL):
        next_low = math.sqrt(high * low)
        next_high = 0.25 * (high + low) + 0.5 * next_low
        next_inverse = 1.0 / next_high
        shrink = 0.25 * m * high * next_inverse
        stepped = 0.5 * weight * shrink, total + weight, shrink * shrink
        low, high, inverse = where(
            m > _SMALL, (next_low, next_high, next_inverse), (low, high, inverse)
        )
        weight, total, m = where(m > _SMALL, stepped, (weight, total, m))

    scale = 0.25 * a2 * math.sqrt(inverse)
    first = scale * _polynomial(m, _K)
    potential = total * first + weight * scale * _polynomial(m, _D)
    over_product = where(off_wire, 1.0 / product, 0.0)
    radial = z * (4.0 * first - middle * potential) * over_product
    axial = (2.0 * (inset + z2) * first - (inset - z2) * rho2 * potential) * over_product
    return radial, axial, potential


@inlined
def _loop(x: float, y: float, z: float, p: Row) -> Vector3:
    radial, axial, _ = ring(p[0], x * x + y * y, z)
    radial *= p[1]
    return radial * x, radial * y, axial * p[1]


LOOP = Kernel(_loop, cost=1.5)  # p: radius², µ0·I
