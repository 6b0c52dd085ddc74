"""The thick coil: current sheets summed over the radius by Gauss's rule.

As a function of the radius a, a sheet's field jumps at a = ρ and has branch points at ρ ± i·z,
with z measured from either end. Panels start at the radius nearest ρ, and each is no wider than
its distance from the nearer branch point. So every panel converges equally fast.
"""

import math

import numpy as np

from twin.compiled import inlined
from twin.kernels.cylinder import sheet
from twin.kernels.lanes import anywhere, like, where
from twin.kernels.loop import Kernel, Row, Vector3

_FAR = 12.0  # From this many thicknesses, the short rule does the whole winding to 1e-11.
_NARROWEST = 1e-11  # Of the thickness. Only points level with an end need panels so narrow.
_LONG_RULE, _SHORT_RULE = 9, 4
_NODES, _WEIGHTS = np.hstack(
    [np.polynomial.legendre.leggauss(nodes) for nodes in (_LONG_RULE, _SHORT_RULE)]
)


@inlined
def _panel(
    start: float, width: float, b: float, rho2: float, z: float, first: int, last: int
) -> tuple[float, float]:
    radial = axial = like(z, 0.0)
    for node in range(first, last):
        a = start + width * (0.5 + 0.5 * _NODES[node])
        field = sheet(a * a, b, rho2, z)
        radial, axial = radial + _WEIGHTS[node] * field[0], axial + _WEIGHTS[node] * field[1]
    return radial, axial


@inlined
def _winding(x: float, y: float, z: float, p: Row) -> Vector3:
    inner, outer, b, strength = p[0], p[1], p[2], p[3]
    rho2 = x * x + y * y
    rho, thickness = math.sqrt(rho2), outer - inner
    nearest = where(rho <= inner, inner, where(rho < outer, rho, outer))
    aside, height = abs(rho - nearest), abs(z) - b
    beyond = max(height, 0.0)
    far = aside * aside + beyond * beyond > (_FAR * thickness) * (_FAR * thickness)

    radial = axial = zero = like(z, 0.0)
    # Three sweeps share one copy of the code: far points; near ones inward; near ones outward.
    for sweep in range(3):
        if sweep == 0:
            origin, extent = like(z, inner), where(far, thickness, zero)
            first, last = _LONG_RULE, _LONG_RULE + _SHORT_RULE
        else:
            side = nearest - inner if sweep == 1 else outer - nearest
            origin, extent = nearest, where(far, 0.0, side)
            first, last = 0, _LONG_RULE
        sign, done = -1.0 if sweep == 1 else 1.0, zero
        while anywhere(done < extent):
            clear = math.sqrt((aside + done) * (aside + done) + height * height)
            reach = where(far, extent, min(done + max(clear, _NARROWEST * thickness), extent))
            width = reach - done
            sums = _panel(origin + sign * done, sign * width, b, rho2, z, first, last)
            added = radial + width * sums[0], axial + width * sums[1]
            radial, axial = where(done < extent, added, (radial, axial))
            done = reach
    scale = 0.5 * strength / thickness
    return scale * radial * x, scale * radial * y, scale * axial


WINDING = Kernel(_winding, cost=50)  # p: inner radius, outer radius, half-length, µ0·N·I/length
