"""The cuboid magnet, with its axes sorted so that x is the longest and z the shortest.

The textbook sum over eight corners loses three powers of distance over size. Here the difference
along z is taken by algebra, which leaves two powers, and none of a plate's thinness. Where even
that would show, the cuboid is a needle or a speck, and four lines of dipoles stand for it.
"""

import math
from typing import Any, TypeAlias

from numba import types
from numba.extending import intrinsic

from twin.compiled import inlined
from twin.kernels.lanes import anywhere, like, polynomial, where
from twin.kernels.loop import SINGULAR, Kernel, Row, Vector3
from twin.kernels.vectors import economised

Tensor: TypeAlias = tuple[float, float, float, float, float, float]  # xx, yy, zz, xy, xz, yz
_Pair: TypeAlias = tuple[float, float]
_Ratios: TypeAlias = tuple[_Pair, _Pair, _Pair, _Pair, _Pair]  # Two angles and three logarithms.

_NEEDLE = 400.0  # From this many half-widths, the four lines are good to 1e-10.
# From about a side's length away, each angle and logarithm is a series in a tangent under this.
_SMALL = 0.32
_ATAN, _ATANH = (
    economised([sign**n / (2 * n + 1) / math.tau for n in range(24)], _SMALL**2, 8)
    for sign in (-1, 1)
)


@intrinsic  # type: ignore[untyped-decorator]
def _is_dual(typing: Any, number: Any) -> Any:
    """Whether it carries derivatives: a constant, so LLVM drops the other branch."""
    answer = getattr(number, "derivatives", 0) > 0
    return types.boolean(number), lambda context, *_: context.get_constant(types.boolean, answer)


@inlined
def _plus(r: float, u: float, others2: float, careful: bool) -> float:
    """r + u, where r² = u² + others2 and u may be negative."""
    return where(careful & (u < 0.0), others2 / (r - u), r + u)


@inlined
def _ratio(a: _Pair, b: _Pair, c: _Pair, d: _Pair) -> _Pair:
    """a·d/(b·c), where each pair (n, m) stands for 1 + n/m."""
    above, below = a[1] * d[1], b[1] * c[1]
    gain_above = a[0] * d[1] + d[0] * (a[0] + a[1])
    gain_below = b[0] * c[1] + c[0] * (b[0] + b[1])
    return gain_above * below - gain_below * above, above * (below + gain_below)


@inlined
def _turn(x: float, t: float, rise: float) -> _Pair:
    """A complex number whose angle is that between t + ix and t + rise + ix."""
    return t * (t + rise) + x * x, x * rise


@inlined
def _angle(a: _Pair, b: _Pair, c: _Pair, d: _Pair) -> _Pair:
    """A sine and a cosine, to any scale, of the angle of a·d/(b·c), for four complex numbers."""
    re, im = a[0] * d[0] - a[1] * d[1], a[0] * d[1] + a[1] * d[0]
    re_below, im_below = b[0] * c[0] - b[1] * c[1], b[0] * c[1] + b[1] * c[0]
    return im * re_below - re * im_below, re * re_below + im * im_below


@inlined
def _edge(x: float, y: float, z: float, c: float) -> tuple[float, float, float, float]:
    """For an edge along z: the distance to its near end, how much farther the other is, x², y²."""
    x2, y2 = x * x, y * y
    near, far = math.sqrt(x2 + y2 + (z - c) * (z - c)), math.sqrt(x2 + y2 + (z + c) * (z + c))
    return near, 4.0 * c * z / (near + far), x2, y2


@inlined
def _corners(x: float, y: float, z: float, a: float, b: float, c: float) -> _Ratios:
    """For x, y, z ≥ 0. The digits 0 and 1 mark the near and the far side, along x then y."""
    x0, x1, y0, y1, z0 = x - a, x + a, y - b, y + b, z - c
    r00, d00, xx0, yy0 = _edge(x0, y0, z, c)
    r01, d01, _, yy1 = _edge(x0, y1, z, c)
    r10, d10, xx1, _ = _edge(x1, y0, z, c)
    r11, d11, _, _ = _edge(x1, y1, z, c)
    rx00, rx01, rx10, rx11 = r00 + x0, r01 + x0, r10 + x1, r11 + x1
    ry00, ry01, ry10, ry11 = r00 + y0, r01 + y1, r10 + y0, r11 + y1
    rz00, rz01, rz10, rz11 = r00 + z0, r01 + z0, r10 + z0, r11 + z0
    rxz00, ryz00 = rx00 + z0, ry00 + z0
    close = min(min(rx00, ry00), rz00) < r00 * (1 / 32)
    if anywhere(close):  # Beside an edge, those sums cancel.
        zz = z0 * z0
        rx00, rx01 = _plus(r00, x0, yy0 + zz, close), _plus(r01, x0, yy1 + zz, close)
        ry00, ry10 = _plus(r00, y0, xx0 + zz, close), _plus(r10, y0, xx1 + zz, close)
        rz00 = _plus(r00, z0, xx0 + yy0, close)
        rxz00 = where(close & (z0 < x0), rz00 + x0, rx00 + z0)
        ryz00 = where(close & (z0 < y0), rz00 + y0, ry00 + z0)
    e00, e01, e10, e11 = d00 + 2.0 * c, d01 + 2.0 * c, d10 + 2.0 * c, d11 + 2.0 * c

    xx = _angle(
        _turn(x0, ryz00, e00),
        _turn(x0, ry01 + z0, e01),
        _turn(x1, ry10 + z0, e10),
        _turn(x1, ry11 + z0, e11),
    )
    yy = _angle(
        _turn(y0, rxz00, e00),
        _turn(y1, rx01 + z0, e01),
        _turn(y0, rx10 + z0, e10),
        _turn(y1, rx11 + z0, e11),
    )
    xy = _ratio((e00, rz00), (e01, rz01), (e10, rz10), (e11, rz11))
    xz = _ratio((d00, ry00), (d01, ry01), (d10, ry10), (d11, ry11))
    yz = _ratio((d00, rx00), (d01, rx01), (d10, rx10), (d11, rx11))
    return xx, yy, xy, xz, yz


@inlined
def _unwrapped(angle: _Pair, inside: bool) -> float:
    """µ0·H/J along x or y. The angle gives it only up to a whole number, but its range is known."""
    turns = math.atan2(angle[0], angle[1]) * (1 / math.tau)
    lowest = where(inside, -0.85, -7 / 16)
    return where(turns < lowest, turns + 1.0, where(turns > lowest + 1.0, turns - 1.0, turns))


@inlined
def _logarithm(ratio: _Pair) -> float:
    return math.log1p(ratio[0] / ratio[1]) * (0.25 / math.pi)


@inlined
def _tanh(ratio: _Pair) -> _Pair:
    """That of half the ratio's logarithm, as a fraction."""
    return ratio[0], 2.0 * ratio[1] + ratio[0]


@inlined
def _is_small(tangent: _Pair) -> bool:
    return abs(tangent[0]) < _SMALL * tangent[1]


@inlined
def _series(tangent: _Pair, coefficients: tuple[float, ...]) -> float:
    t = tangent[0] / tangent[1]
    return t * polynomial(t * t, coefficients)


@inlined
def _by_corners(x: float, y: float, z: float, a: float, b: float, c: float) -> Tensor:
    """B/J for x, y, z ≥ 0."""
    xx, yy, xy, xz, yz = _corners(x, y, z, a, b, c)
    skin, txy, txz, tyz = SINGULAR * a, _tanh(xy), _tanh(xz), _tanh(yz)
    clear = max(max(x - a, y - b), z - c) > skin
    weak = clear & _is_small(xx) & _is_small(yy) & _is_small(txy) & _is_small(txz) & _is_small(tyz)
    if _is_dual(xx[0]):  # Then nowhere: the general functions have the cheaper derivatives.
        weak = abs(x) < 0.0
    zero = like(x, 0.0)
    t = nothing = zero, zero, zero, zero, zero, zero
    if anywhere(weak):
        u, v = _series(xx, _ATAN), _series(yy, _ATAN)
        t = u, v, -u - v, _series(txy, _ATANH), _series(txz, _ATANH), _series(tyz, _ATANH)
    if anywhere(~weak):
        within_x, within_y, within_z = x < a - skin, y < b - skin, z < c - skin
        inside = within_x & within_y & within_z
        u, v, own = _unwrapped(xx, inside), _unwrapped(yy, inside), where(inside, 1.0, 0.0)
        strong = u + own, v + own, -u - v, _logarithm(xy), _logarithm(xz), _logarithm(yz)
        if anywhere(~clear):
            off_edges = (within_x & within_y) | (within_x & within_z) | (within_y & within_z)
            strong = where(clear | off_edges, strong, nothing)
        t = where(weak, t, strong)
    return t


@inlined
def _line(x: float, y: float, z: float, a: float) -> Tensor:
    """The second derivatives of ∫dx/r along a line from −a to a, for x ≥ 0."""
    x0, x1, rho2 = x - a, x + a, y * y + z * z
    r0, r1 = math.sqrt(x0 * x0 + rho2), math.sqrt(x1 * x1 + rho2)
    above, below = where(x0 < 0.0, (x1 * r0 - x0 * r1, rho2), (4.0 * a * x, x1 * r0 + x0 * r1))
    both, span = 1.0 / (r0 * r1), r0 + r1
    i0, i1, ratio = r1 * both, r0 * both, 1.0 / (below * span)
    cube, squares = above * span * ratio * both, i0 * i0 + i1 * i1  # ∫dx/r³
    fifth = cube * (1.5 * squares + 0.5 * cube * cube * rho2)  # 3∫dx/r⁵
    drop = 4.0 * a * x * below * ratio * both * (squares + both)  # 1/r0³ − 1/r1³
    return (
        x0 * drop - 2.0 * a * i1 * i1 * i1,
        y * y * fifth - cube,
        z * z * fifth - cube,
        y * drop,
        z * drop,
        y * z * fifth,
    )


@inlined
def _sum(s: Tensor, t: Tensor) -> Tensor:
    return s[0] + t[0], s[1] + t[1], s[2] + t[2], s[3] + t[3], s[4] + t[4], s[5] + t[5]


@inlined
def _by_lines(x: float, y: float, z: float, a: float, b: float, c: float) -> Tensor:
    """Gauss's two-point rule along y and along z."""
    across, up, weight = b * 3**-0.5, c * 3**-0.5, 0.25 / math.pi * b * c
    below = _sum(_line(x, y - across, z - up, a), _line(x, y + across, z - up, a))
    above = _sum(_line(x, y - across, z + up, a), _line(x, y + across, z + up, a))
    xx, yy, zz, xy, xz, yz = _sum(below, above)
    return weight * xx, weight * yy, weight * zz, weight * xy, weight * xz, weight * yz


@inlined
def _tensor(x: float, y: float, z: float, a: float, b: float, c: float) -> Tensor:
    """The symmetric matrix that takes J to B, for half-sides a ≥ b ≥ c; 0 on the edges."""
    u, v, w = abs(x), abs(y), abs(z)
    beyond = max(u - a, 0.0)
    needle = beyond * beyond + v * v + w * w > (_NEEDLE * b) * (_NEEDLE * b)
    zero = like(x, 0.0)
    t = zero, zero, zero, zero, zero, zero
    if anywhere(~needle):
        t = _by_corners(u, v, w, a, b, c)
    if anywhere(needle):
        t = where(needle, _by_lines(u, v, w, a, b, c), t)
    sx, sy, sz = where(x < 0.0, -1.0, 1.0), where(y < 0.0, -1.0, 1.0), where(z < 0.0, -1.0, 1.0)
    return t[0], t[1], t[2], sx * sy * t[3], sx * sz * t[4], sy * sz * t[5]


@inlined
def _cuboid(x: float, y: float, z: float, p: Row) -> Vector3:
    xx, yy, zz, xy, xz, yz = _tensor(x, y, z, p[0], p[1], p[2])
    jx, jy, jz = p[3], p[4], p[5]
    return xx * jx + xy * jy + xz * jz, xy * jx + yy * jy + yz * jz, xz * jx + yz * jy + zz * jz


CUBOID = Kernel(_cuboid, cost=6)  # p: half-sides from longest to shortest, J
