"""Fields whose sources are far from the bench: a uniform one, and one that ripples over a site."""

import math

from twin.compiled import inlined
from twin.kernels.loop import Kernel, Row, Vector3


@inlined
def _uniform(x: float, y: float, z: float, p: Row) -> Vector3:
    return p[0], p[1], p[2]


@inlined
def _wave(x: float, y: float, z: float, p: Row) -> Vector3:
    """Minus the gradient of the harmonic potential exp(−kz)·cos(k·r + phase)/k."""
    east, north, wavenumber, amplitude, phase = p[0], p[1], p[2], p[3], p[4]
    angle = wavenumber * (east * x + north * y) + phase
    strength = amplitude * math.exp(-wavenumber * z)
    along = strength * math.sin(angle)
    return along * east, along * north, strength * math.cos(angle)


UNIFORM = Kernel(_uniform, rotated=False, cost=0.1)  # p: B
WAVE = Kernel(_wave)  # p: the wave's direction (2), |k|, amplitude, phase
