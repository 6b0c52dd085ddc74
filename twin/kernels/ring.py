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
def _polynomial(m: float, c: tuple[float, ...]) -> float:
    """Estrin's scheme, for a short chain of waits."""
    m2 = m * m
    lower = (c[3] * m + c[2]) * m2 + (c[1] * m + c[0])
    upper = (c[7] * m + c[6]) * m2 + (c[5] * m + c[4])
    return (c[8] * (m2 * m2) + upper) * (m2 * m2) + lower


@inlined
def ring(a2: float, r2: float, z: float) -> Vector3:
    """B_ρ/ρ, B_z and A_φ/ρ of a loop with µ0·I = 1 and radius √a2, at √r2 from its centre."""
    z2, inset, middle = z * z, a2 - r2, a2 + r2
    product = inset * inset + 4.0 * a2 * z2  # Of both distances, squared.
    on_wire = 4.0 * SINGULAR**2 * a2 * a2
    scale = where(product > on_wire, 0.25 * a2 / product, 0.0)

    # The squares of the two means after the first step, and the parameter m = 1 − low/high.
    low = math.sqrt(max(product, on_wire))
    high = 0.5 * middle + 0.5 * low
    weight = inverse = 1.0 / high
    m = a2 * (r2 - z2) * inverse * inverse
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

    first = _polynomial(m, _K)
    second = total * first + weight * _polynomial(m, _D)
    over_mean = inverse * math.sqrt(high)
    scale *= over_mean
    radial = (4.0 * first - middle * second) * (z * scale)
    axial = ((2.0 * inset + 4.0 * z2) * first - inset * (r2 - z2) * second) * scale
    return radial, axial, 0.25 * a2 * over_mean * second


@inlined
def _loop(x: float, y: float, z: float, p: Row) -> Vector3:
    height = p[0] * x + p[1] * y + p[2] * z
    radial, axial, _ = ring(p[3], x * x + y * y + z * z, height)
    radial, axial = radial * p[4], (axial - radial * height) * p[4]
    return radial * x + axial * p[0], radial * y + axial * p[1], radial * z + axial * p[2]


LOOP = Kernel(_loop, rotated=False, cost=1.5)  # p: axis, radius², µ0·I
