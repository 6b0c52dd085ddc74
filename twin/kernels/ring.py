"""The circular loop, by the arithmetic-geometric mean (AGM) of its nearest and farthest distances.

The textbook formulas subtract elliptic integrals that nearly cancel, far away and near the axis.
With K = π/2M and E from the AGM's sum of squares, that subtraction is done here by algebra.
"""

import math

from twin.compiled import inlined
from twin.kernels.lanes import anywhere, like, polynomial, where
from twin.kernels.loop import SINGULAR, Kernel, Row, Vector3
from twin.kernels.vectors import economised

# Once the AGM has brought the parameter m this low, polynomials finish the job.
_SMALL = 1 / 8
# The same test, with some margin, on numbers that wait for no root: a wrong branch costs less.
_NEAR = 1.01 * ((1 - _SMALL) / (1 + _SMALL)) ** 2
_TERMS = [(math.comb(2 * n, n) / 4**n) ** 2 for n in range(22)]
_K = economised(_TERMS, _SMALL, 8)  # (2/π)·K(m)
_D = economised([4 * n / (2 * n - 1) * _TERMS[n] for n in range(1, 22)], _SMALL, 8)  # (4/π)(K−E)/m


@inlined
def ring(a2: float, r2: float, z: float) -> tuple[float, float]:
    """B_ρ/(ρ·z) and A_φ/ρ of a loop with µ0·I = 1 and radius √a2, at √r2 from its centre.

    With these as s and t, B is s·z times the offset, plus (s·(a2 − r2) + t)/2 along the axis.
    """
    inset, middle = a2 - r2, a2 + r2
    product = inset * inset + 4.0 * a2 * z * z  # Of both distances, squared.

    # Twice the squares of the two means after the first step, and the parameter m = 1 − low/high.
    root = math.sqrt(product)
    low, high = 2.0 * root, middle + root
    inverse = 1.0 / high
    m = (middle - root) * inverse
    if anywhere(product < _NEAR * middle * middle):
        on_wire = product <= 4.0 * SINGULAR**2 * a2 * a2
        m, inverse, product = where(on_wire, (0.0, 0.0, 1.0), (m, inverse, product))
        total, weight = like(m, 0.0), inverse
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
        first = polynomial(m, _K)
        second = total * first + weight * polynomial(m, _D)
    else:
        first, second = polynomial(m, _K), inverse * polynomial(m, _D)
    scale = a2 * 0.5**0.5 * inverse * math.sqrt(high)
    return (2.0 * first - middle * second) * (scale / product), second * scale


@inlined
def _loop(x: float, y: float, z: float, p: Row) -> Vector3:
    height, r2 = p[0] * x + p[1] * y + p[2] * z, x * x + y * y + z * z
    slope, potential = ring(p[3], r2, height)
    outward, axial = slope * (height * p[4]), (slope * (p[3] - r2) + potential) * (0.5 * p[4])
    return outward * x + axial * p[0], outward * y + axial * p[1], outward * z + axial * p[2]


LOOP = Kernel(_loop, rotated=False, cost=1.5)  # p: axis, radius², µ0·I
