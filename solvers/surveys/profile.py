"""The place and depth of a buried source, from the total field along a straight line."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.models import dipole_readings
from solvers.noise.clipping import clipped
from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.reasons import RICHER_MODEL, Reason, implausible
from solvers.optimise.fit import ModelFit, fit_model
from solvers.optimise.rows import in_blocks
from solvers.results import Explained, Shown
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

_FEWEST_STATIONS = 10
_SEARCHED = 1000  # Stations.
_BLOCK_VALUES = 500_000
_LOOSE = "the readings hardly fix the depth: the line must cross the whole anomaly closely"
_WORDS = {
    Reason.SIMPLE_MODEL: "the source is not compact; give its length if it crosses the line",
    Reason.BACKGROUND: "the readings hold a step, as when the instrument or its base level changes",
    Reason.PRIOR: _LOOSE,
    Reason.LOOSE: _LOOSE,
}


@dataclass(frozen=True)
class ProfileFit(Explained, Shown):
    """Lengths are in m and fields in T. Each interval is at 95%, and takes the model as right."""

    position: float
    """Along the line."""
    position_interval: Floats
    depth: float
    """The distance from the sensor's line: a depth if the line passes over the source."""
    depth_interval: Floats
    depth_error: float
    base: float
    """The undisturbed field at the middle of the line."""
    trend: float
    """Its slope in T/m; 0 unless the readings clearly have one."""
    residual: Floats
    scatter: float
    reason: str
    _curve: "partial[Floats]"

    def predict(self, along: ArrayLike) -> Floats:
        """The fitted total field at any places along the line."""
        return self._curve(np.asarray(along, dtype=np.float64).ravel()).reshape(np.shape(along))


def fit_profile(along: ArrayLike, total: ArrayLike, *, length: float = 0.0) -> ProfileFit:
    """Fit one compact source to the total field (n,) in T at the places `along` (n,) in m.

    A weak anomaly adds to the total only by its part along the Earth's field. Whatever that
    direction, the line's heading and the moment, it is a sum of three fixed shapes, so the fit
    needs none of them and remanence does no harm. NaN leaves a station out, as does clipping.

    `length` spreads the source evenly over that many metres across the line, as for a pipe or bar.
    """
    places, values = np.asarray(along, np.float64), np.asarray(total, np.float64)
    if places.ndim != 1 or places.shape != values.shape:
        raise InputError(f"along and total must both be (n,), got {places.shape}, {values.shape}")
    if not 0 <= length < np.inf:
        raise InputError(f"length must not be negative, got {length:g}")
    order = np.argsort(places, kind="stable")
    known = order[np.isfinite(places + values)[order]]
    known = known[~clipped(np.c_[places, values][known])[:, 1]]
    if (stations := len(np.unique(places[known]))) < _FEWEST_STATIONS:
        raise InputError(f"too few stations: a profile needs {_FEWEST_STATIONS}, got {stations}")
    middle, level = (places[known].min() + places[known].max()) / 2, np.median(values[known])
    x, y = places[known] - middle, values[known] - level
    flat, sloped = (_fit(x, y, level, length, trend) for trend in (False, True))
    cost, less = ((fit.residual**2).sum() for fit in (flat, sloped))
    fit = sloped if p_value(cost - less, 1, cost, flat.dof) < RICHER_MODEL else flat
    best = fit.parameters + np.r_[middle, np.zeros(4), level, np.zeros(int(fit is sloped))]
    residual = np.full(len(places), np.nan)
    residual[known] = fit.residual
    return ProfileFit(
        position=float(best[0]),
        position_interval=middle + fit.interval()[0],
        depth=float(np.exp(best[1])),
        depth_interval=np.exp(fit.interval()[1].clip(max=100)),
        depth_error=float(np.exp(best[1]) * fit.error[1]),
        base=float(best[5]),
        trend=float(best[6:].sum()),
        residual=residual,
        scatter=float(fit.noise),
        reason=_WORDS.get(Reason(int(fit.code)), str(fit.reason)),
        _curve=partial(_total_field, best[None], length=length, middle=middle),
    )


def _fit(x: Floats, y: Floats, level: float, length: float, trend: bool) -> ModelFit:
    """Parameters: the place, the depth's logarithm, three amplitudes, the base and its slope."""
    stations, span, size = np.unique(x), np.ptp(x), np.ptp(y) + 1e-30
    shallowest = np.log(max(np.diff(stations).min() / 2, span / 2000))
    extremes = x[[y.argmin(), y.argmax()]]
    places = np.r_[np.quantile(stations, np.linspace(0, 1, 15)), extremes, extremes.mean()]
    grid = np.reshape(np.meshgrid(places, np.linspace(shallowest, np.log(span / 2), 12)), (2, -1)).T
    count = 4 + trend
    fitted = partial(
        fit_model,
        linear=range(2, 2 + count),
        bounds=(
            [stations[0], shallowest, *[-np.inf] * count],
            [stations[-1], np.log(span), *[np.inf] * count],
        ),
        # Across a long source two of the shapes become one; this keeps their sum finite.
        prior=(0, [np.inf, np.inf, *[1e3 * size] * 3, *[np.inf] * (count - 3)]),
        scale=[span, 1, *[size] * 4, size / span][: 2 + count],
        tries=6,
    )
    starts = np.pad(grid, [(0, 0), (0, count)])
    if len(x) > 2 * _SEARCHED:  # Stations from all along the line, and those that stand out.
        some = np.union1d(
            np.arange(0, len(x), len(x) // _SEARCHED), np.argsort(abs(y))[-_SEARCHED:]
        )
        model = partial(_total_field, x=x[some], length=length)
        starts = fitted(model, y[some], candidates=starts).minima
    tests = partial(_tests, x, y, level, length, grid)
    fit = fitted(partial(_total_field, x=x, length=length), y, candidates=starts, tests=tests)
    return replace(fit, dof=fit.dof - 3)  # So weak a prior gives none back.


def _total_field(parameters: Floats, x: Floats, length: float, middle: float = 0.0) -> Floats:
    depth = np.exp(parameters[:, 1])
    xx, xz, zz = parameters[:, 2:5].T * depth**3 * 1e7  # So that amplitudes are fields.
    points = np.stack([x, 0 * x, 0 * x], axis=1)
    total = parameters[:, 5:6] + parameters[:, 6:].sum(axis=1, keepdims=True) * (x - middle)
    # Gauss–Legendre in the angle at which the line sees each piece, which suits any length.
    nodes, weights = np.polynomial.legendre.leggauss(24 if length else 1)
    widest = np.arctan(length / 2 / depth)
    for node, weight in zip(nodes, weights, strict=True):
        centres = np.stack([parameters[:, 0], depth * np.tan(node * widest), -depth], axis=1)
        share = (weight * np.cos(node * widest) ** -2 / 2)[:, None]
        upright = dipole_readings(points, centres, np.stack([xz, 0 * xz, zz], axis=1))[..., 2]
        level = dipole_readings(points, centres, np.stack([xx, 0 * xx, 0 * xx], axis=1))[..., 0]
        total = total + share * (upright + level)
    return np.asarray(total)


def _tests(
    x: Floats, y: Floats, level: float, length: float, grid: Floats, fit: Linearised, best: Floats
) -> dict[str, Any]:
    """The rivals: one more source, anywhere or right beside the first; a longer one; a step."""

    def shapes(places: Floats, across: float) -> Floats:
        each = np.c_[places.repeat(3, axis=0), np.tile(np.eye(3, 4), (len(places), 1))]
        return _total_field(each, x, across).reshape(1, len(places), 3, -1)

    depth = np.exp(best[0, 1])
    beside = best[:, :2] + [[a * depth, b] for a in (-0.5, 0, 0.5) for b in (-0.6, -0.3)]
    others = np.r_[grid, beside]
    blocks = in_blocks(len(others), _BLOCK_VALUES // len(x))
    second = max(
        (fit.rival(shapes(others[it], 0)) for it in blocks), key=lambda it: np.max(it.gain)
    )
    jumps = np.argsort(-np.abs(np.diff(fit.residual[0])))[:16]
    anomaly = _total_field(best * (np.arange(best.shape[1]) < 5), x, length)
    smooth = fit.noise.whiten((y - np.polynomial.Polynomial.fit(x, y, 1)(x))[None])
    return {
        "rivals": {
            Reason.SECOND_SOURCE: second._replace(tries=len(others)),
            Reason.SIMPLE_MODEL: shapes(best[:, :2], length + 3 * depth),
            Reason.BACKGROUND: 1.0 * (np.arange(len(x)) > jumps[:, None])[None, :, None],
        },
        "null_cost": np.vecdot(smooth, smooth),
        "looseness": np.sqrt(fit.inverse[:, 1, 1]),
        "misfit": np.sqrt(fit.cost / fit.dof) / (np.ptp(fit.noise.whiten(anomaly)) / 2),
        "flags": {Reason.IMPLAUSIBLE: implausible("ambient field", abs(level))},
    }
