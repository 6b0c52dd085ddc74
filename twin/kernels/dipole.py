"""The point dipole, and the uniformly polarised sphere, which is one from outside."""

import math

from twin.compiled import inlined
from twin.kernels.lanes import where
from twin.kernels.loop import SINGULAR, Kernel, Row, Vector3
from twin.units import MU_0

MU_0_OVER_4PI = MU_0 / (4 * math.pi)


@inlined
def _inverse_distance(x: float, y: float, z: float) -> float:
    square = x * x + y * y + z * z
    return where(square > 0.0, 1.0 / math.sqrt(square), 0.0)


@inlined
def _dipole(x: float, y: float, z: float, m: Row) -> Vector3:
    """(3(m·r̂)r̂ − m)/r³."""
    inverse = _inverse_distance(x, y, z)
    square = inverse * inverse
    cube = square * inverse
    along = (m[0] * x + m[1] * y + m[2] * z) * (3.0 * square)
    return (along * x - m[0]) * cube, (along * y - m[1]) * cube, (along * z - m[2]) * cube


@inlined
def dipole_field(x: float, y: float, z: float, mx: float, my: float, mz: float) -> Vector3:
    """B in T at the offset (x, y, z) in m from a moment in A·m²; 0 at the dipole itself."""
    return _dipole(x, y, z, (MU_0_OVER_4PI * mx, MU_0_OVER_4PI * my, MU_0_OVER_4PI * mz))


@inlined
def dipole_gradient(
    x: float, y: float, z: float, mx: float, my: float, mz: float
) -> tuple[float, float, float, float, float, float]:
    """The symmetric gradient of `dipole_field` in T/m, as xx, xy, xz, yy, yz, zz."""
    inverse = _inverse_distance(x, y, z)
    square = inverse * inverse
    scale = 3.0 * MU_0_OVER_4PI * square * square * inverse
    dot = mx * x + my * y + mz * z
    along = 2.5 * dot * square
    u, v, w = scale * (mx - along * x), scale * (my - along * y), scale * (mz - along * z)
    diagonal = scale * dot
    return (
        2.0 * u * x + diagonal,
        u * y + v * x,
        u * z + w * x,
        2.0 * v * y + diagonal,
        v * z + w * y,
        2.0 * w * z + diagonal,
    )


@inlined
def _sphere(x: float, y: float, z: float, p: Row) -> Vector3:
    radius = p[3]
    inside = x * x + y * y + z * z < radius * radius * (1.0 - SINGULAR)
    scale = 2.0 / (radius * radius * radius)
    return where(inside, (scale * p[0], scale * p[1], scale * p[2]), _dipole(x, y, z, p))


DIPOLE = Kernel(_dipole, rotated=False, cost=0.4)  # p: µ0/4π · moment
SPHERE = Kernel(_sphere, rotated=False, cost=0.5)  # p: µ0/4π · moment, radius
