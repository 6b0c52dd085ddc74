"""Cylindrical current sheets and magnets, as two discs of magnetic charge.

A disc's solid angle, and the integral that transverse polarisation adds, are means of

    (β₀D + γ₀ + t·(β₁D + γ₁)) / (1 + qD),    t = (D² − low²)/(high² − low²),

over the distance D to the rim, with the weight of an elliptic integral. Gauss's substitution
D → (D + low·high/D)/2 takes one step of the arithmetic-geometric mean and keeps this form, with
coefficients that are sums of positive terms. So nothing cancels, however far away the disc is.
"""

import math
from typing import TypeAlias

from twin.compiled import inlined
from twin.kernels.lanes import anywhere, like, stays_zero, where
from twin.kernels.loop import SINGULAR, Kernel, Row, Vector3
from twin.kernels.ring import ring

_Numerator: TypeAlias = tuple[float, float, float, float]  # β₀, γ₀, β₁, γ₁
# (high, low, q); a common scale, and γ₀ and γ₁ of the radial integral, which has no denominator;
# the solid angle's numerator, which has no β₁; the transverse integral's numerator.
_State: TypeAlias = tuple[Vector3, Vector3, Vector3, _Numerator]

_CONVERGED = 2e-8  # The error goes as this gap to the power 1.75 or more.
_SHORT = 500.0  # From this many half-lengths, two loops stand for the sheet to 1e-10.
_NEAR_AXIS = 5e-4


@inlined
def _step(state: _State) -> _State:
    """One Gauss substitution. It turns t into `share` + (1/2 − `share`)·t."""
    (high, low, q), (scale, constant, weight), n, w = state
    g, span = high * low, high + low
    denominator = 1.0 + q * q * g
    inverse = 1.0 / (span * denominator)
    norm, share = span * inverse, low * denominator * inverse
    rest, qg = (0.5 - share) * norm, q * g
    n_gamma, beta, gamma = n[1] + share * n[2], w[0] + share * w[2], w[1] + share * w[3]
    return (
        (0.5 * span, math.sqrt(g), 2.0 * q * norm),
        (scale, constant + weight * share, weight * (0.5 - share)),
        ((n[0] + q * n_gamma) * norm, (n_gamma + qg * n[0]) * norm, n[2] * rest),
        (
            (beta + q * gamma) * norm,
            (gamma + qg * beta) * norm,
            2.0 * rest * w[2],
            (w[3] + qg * w[2]) * rest,
        ),
    )


@inlined
def _start(a2: float, rho2: float, z: float) -> _State:
    """The state for z ≥ 0 above a disc, after a first substitution that is done by algebra."""
    z2 = z * z
    inset = a2 - rho2 - z2
    spread = 4.0 * a2 * z2
    g = math.sqrt(max(inset * inset + spread, SINGULAR**4 * a2 * a2))
    high2 = 0.5 * (a2 + rho2 + z2 + g)

    # `excess` is g + inset, which would cancel away from the disc.
    p, apart = g + z2, g + abs(inset)
    inverse = 1.0 / (p * apart * high2)
    norm, over_high2 = apart * high2 * inverse, p * apart * inverse
    excess = where(inset < 0.0, spread * p * high2 * inverse, apart) * norm
    q, scale = 2.0 * z * norm, 0.5 * a2 * over_high2
    angle = excess, excess * z, 2.0 * q * rho2 * scale
    beta, gamma = z2 * norm, z * g * norm
    means = math.sqrt(high2), math.sqrt(g), q
    return means, (scale, scale, -scale), angle, (beta, gamma, -beta, -gamma)


@inlined
def _unfinished(state: _State) -> bool:
    high, low, _ = state[0]
    return low < (1.0 - _CONVERGED) * high


@inlined
def _finish(state: _State) -> Vector3:
    """A disc's Ω/4π, then a/(4πρ)·∮cos θ/D dθ and a²/4π·∮sin²θ/(D(D + z)) dθ."""
    (high, low, q), (scale, constant, weight), n, w = state
    mean = 0.5 * (high + low)
    inverse = 1.0 / (mean + q * mean * mean)
    return (
        (0.25 * (n[0] * mean + n[1]) + 0.125 * n[2]) * inverse,
        (constant + 0.5 * weight) * (1.0 + q * mean) * inverse,
        scale * (0.5 - ((w[0] + 0.5 * w[2]) * mean + w[1] + 0.5 * w[3]) * inverse),
    )


@inlined
def _by_discs(a2: float, b: float, rho2: float, z: float) -> Vector3:
    # The two ends take turns, so that each works while the other waits for a root.
    top, bottom = _start(a2, rho2, abs(z - b)), _start(a2, rho2, z + b)
    top, bottom = _step(top), _step(bottom)
    top, bottom = _step(top), _step(bottom)
    while anywhere(_unfinished(top) | _unfinished(bottom)):
        top = where(_unfinished(top), _step(top), top)
        bottom = where(_unfinished(bottom), _step(bottom), bottom)
    near, far = _finish(top), _finish(bottom)

    # An endless cylinder's B_z and A_φ/ρ, from which its missing ends are taken away.
    within = rho2 < a2 * (1.0 - SINGULAR)
    endless_axial, endless_potential = where(within, (1.0, 0.5), (0.0, 0.5 * a2 / rho2))
    axial, potential = where(
        z < b, (endless_axial - near[0], endless_potential - near[2]), (near[0], near[2])
    )
    return near[1] - far[1], axial - far[0], potential - far[2]


@inlined
def _by_loops(a2: float, b: float, rho2: float, z: float) -> Vector3:
    radial = axial = potential = like(z, 0.0)
    for node in (-b / math.sqrt(3.0), b / math.sqrt(3.0)):
        height = z - node
        slope, own = ring(a2, rho2 + height * height, height)
        radial, potential = radial + slope * height, potential + own
        axial += 0.5 * (slope * (a2 - rho2 + height * height) + own)
    return b * radial, b * axial, b * potential


@inlined
def sheet(a2: float, b: float, rho2: float, z: float) -> Vector3:
    """B_ρ/ρ, B_z and A_φ/ρ of a current sheet with µ0·K = 1 and half-length b; 0 on its rims."""
    height, inset = abs(z), a2 - rho2
    to_middle = (inset - z * z) * (inset - z * z) + 4.0 * a2 * z * z
    short = to_middle > 2.0 * (_SHORT * b) * (_SHORT * b) * (a2 + rho2 + z * z)
    zero = like(z, 0.0)
    result = zero, zero, zero
    if anywhere(~short):
        result = _by_discs(a2, b, rho2, height)
    if anywhere(short):
        result = where(short, _by_loops(a2, b, rho2, height), result)
    skin2 = SINGULAR**2 * (a2 + b * b)
    on_rim = (inset * inset <= 4.0 * a2 * skin2) & ((height - b) * (height - b) <= skin2)
    radial = where(z < 0.0, -result[0], result[0])
    return where(on_rim, (zero, zero, zero), (radial, result[1], result[2]))


@inlined
def _solenoid(x: float, y: float, z: float, p: Row) -> Vector3:
    radial, axial, _ = sheet(p[0], p[1], x * x + y * y, z)
    radial *= p[2]
    return radial * x, radial * y, axial * p[2]


@inlined
def _curvature_on_axis(a2: float, b: float, z: float) -> float:
    """An eighth of ∂²B_z/∂z² on a sheet's axis, for z ≥ 0."""
    near, far = math.sqrt(a2 + (z - b) * (z - b)), math.sqrt(a2 + (z + b) * (z + b))
    ratio = far / near
    powers = (((ratio + 1.0) * ratio + 1.0) * ratio + 1.0) * ratio + 1.0
    excess = 4.0 * z * b / ((near + far) * near) * powers  # ratio⁵ − 1
    return 3 / 16 * a2 * ((z - b) * excess - 2.0 * b) / (far * far * far * far * far)


@inlined
def _cylinder(x: float, y: float, z: float, p: Row) -> Vector3:
    a2, b, jx, jy, jz = p[0], p[1], p[2], p[3], p[4]
    if stays_zero(jx) and stays_zero(jy):  # A third quicker: LLVM drops the transverse integral.
        return _solenoid(x, y, z, (a2, b, jz))
    rho2, height = x * x + y * y, abs(z)
    radial, axial, potential = sheet(a2, b, rho2, z)

    # The response along ρ less that along φ, over ρ². Its limit spares the gradient a 0/0.
    beyond = max(height - b, 0.0)
    near_axis = rho2 < _NEAR_AXIS**2 * (a2 + beyond * beyond)
    unevenness = (2.0 * potential - axial) / rho2
    if anywhere(near_axis):
        unevenness = where(near_axis, _curvature_on_axis(a2, b, height), unevenness)

    inside = (rho2 < a2 * (1.0 - SINGULAR)) & (height < b * (1.0 - SINGULAR))
    even, outward = where(inside, 1.0, 0.0) - potential, jx * x + jy * y
    along_rho = unevenness * outward + radial * jz
    return even * jx + along_rho * x, even * jy + along_rho * y, radial * outward + axial * jz


SOLENOID = Kernel(_solenoid, cost=5)  # p: radius², half-length, µ0·K
CYLINDER = Kernel(_cylinder, cost=6)  # p: radius², half-length, J
