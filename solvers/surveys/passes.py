"""A fixed dipole seen by a sensor or an array that moves along a tracked path."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from solvers.dipole.layout import Layout
from solvers.dipole.models import dipole_readings
from solvers.dipole.search import Problem, Solution, best_of
from solvers.noise.clipping import clipped
from solvers.noise.diagnosis import Diagnosis, Linearised, Rival, diagnose
from solvers.noise.matrices import solve_damped
from solvers.noise.model import UNKNOWN, Noise
from solvers.noise.reasons import RICHER_MODEL, UNEVEN_PASS, Reason, implausible
from solvers.optimise.fit import fit_model
from solvers.results import Explained, Shown
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError

_FEWEST_SAMPLES = 12
_MOST_DERIVATIVES = 4_000_000  # A longer record is thinned: to 74,000 samples for one sensor.
_LONGEST_LAG = 0.25  # s
_FAINT = "the best dipole is too faint to tell from the room's unevenness"


@dataclass(frozen=True)
class PassFit(Explained, Shown):
    """The dipole that fits best, in the world's frame; it was found only if `ok`."""

    position: Floats
    moment: Floats
    covariance: Floats
    """6 × 6, position then moment, allowing for the residual's correlation in time."""
    background: Floats
    """The room's uniform field at the middle of the path."""
    lag: float
    """Seconds by which the readings trail the poses."""
    used: Bools
    """(sample,): which samples were fitted."""
    anomaly: Floats
    """(used, sensor, 3): the dipole's field along the world's axes."""
    residual: Floats
    """(used, sensor, 3): what the fit leaves, along the world's axes."""
    contrast: float
    """The dipole's largest field at a sensor, over the residual's RMS."""
    reason: str

    @property
    def position_error(self) -> float:
        return float(np.sqrt(np.trace(self.covariance[:3, :3])))


@dataclass(frozen=True)
class _Path:
    """Poses at the times when they are known, and the sensors' places on the body."""

    times: Floats
    positions: Floats
    quaternions: Floats
    mounts: Floats

    def at(self, times: Floats) -> tuple[Floats, Floats]:
        """Each sensor's position (sample, sensor, 3), and the rotation matrices to the world."""
        index = np.clip(np.searchsorted(self.times, times) - 1, 0, len(self.times) - 2)
        share = ((times - self.times[index]) / np.diff(self.times)[index])[:, None].clip(0, 1)
        centres = self.positions[index] + share * np.diff(self.positions, axis=0)[index]
        # Steps are small, so a straight line between quaternions does; SciPy's Slerp is far slower.
        before, after = self.quaternions[index], self.quaternions[index + 1]
        after = after * np.where((before * after).sum(axis=1, keepdims=True) < 0, -1, 1)
        matrices = Rotation.from_quat(before + share * (after - before)).as_matrix()
        return centres[:, None] + self.mounts @ matrices.mT, matrices


def fit_pass(
    positions: ArrayLike,
    readings: ArrayLike,
    *,
    orientations: Rotation | ArrayLike | None = None,
    time: ArrayLike | None = None,
    mounts: ArrayLike | None = None,
) -> PassFit:
    """Look for one fixed dipole beside a uniform field, its gradient and the sensors' offsets.

    Parameters
    ----------
    positions
        (sample, 3): the tracked body in m. Clipping, or NaN here or below, leaves a sample out.
    readings
        (sample, 3) or (sample, sensor, 3) in T, along the body's axes.
    orientations
        From the body to the world: a `Rotation`, or (sample, 4) quaternions as x, y, z, w.
        With none, the body keeps the world's axes.
    time
        (sample,) seconds. With it and `orientations`, the readings' lag is fitted too.
    mounts
        (sensor, 3): the sensors' places on the body; one sensor is taken to be at its origin.
    """
    path, values, used = _checked(positions, readings, orientations, time, mounts)
    lag = _lag(path, values) if time is not None and orientations is not None else 0.0
    points, matrices = path.at(path.times - lag)
    problem, shares = _problem(points, matrices, values)
    with np.errstate(all="ignore"):
        minima = problem.minima(8)
        best = best_of(minima)
        residual = best.residual.reshape(values.shape) @ matrices.mT
        anomaly = dipole_readings(points.reshape(-1, 3), best.positions[0], best.moments[0])
        contrast = float(np.linalg.norm(anomaly, axis=-1).max() / residual.std())
        background = (best.unknowns[0, :-6] @ shares)[:3]
        found = _diagnosis(problem, best, minima, matrices, background)
    order = best.size - np.array([3, 2, 1, 6, 5, 4])
    return PassFit(
        position=best.positions[0, 0],
        moment=best.moments[0, 0],
        covariance=best.inverse[0][np.ix_(order, order)] * found.variance,
        background=background,
        lag=lag,
        used=used,
        anomaly=anomaly.reshape(values.shape),
        residual=residual,
        contrast=contrast,
        reason=_FAINT if found.code[0] == Reason.STRUCTURE else found.reason[0],
    )


def _diagnosis(
    problem: Problem, best: Solution, minima: list[Solution], matrices: Floats, background: Floats
) -> Diagnosis:
    """Along the world's axes, where the room's unevenness changes slowly though the body turns."""
    design = best.design.reshape(best.size + 1, len(matrices), -1, 3) @ matrices.mT
    rows, noise = design.reshape(1, len(design), -1), Noise(problem.weights, UNKNOWN, np.zeros(1))
    pair = best_of(problem.with_one_more(best, problem.starts(best, 3)[0], 15))
    signal = problem.without_background()[:, -1]
    change, peak = best.residual - pair.residual, np.abs(signal).max()
    # A second dipole that leaves most of the residual is only a part of the room's unevenness.
    size = np.abs(change).max() / peak if pair.cost < best.cost / 2 else UNEVEN_PASS
    nearer = np.linalg.norm(pair.positions - best.positions, axis=2).argmin()
    moved = pair.positions[0, nearer] - best.positions[0, 0]
    shift = moved @ solve_damped(best.inverse[0, -3:, -3:], moved)
    return diagnose(
        Linearised.of(rows[:, -1], rows[:, :-1], noise),
        shape=design.shape[1:],
        null_cost=np.vecdot(signal, signal),
        runner_up=problem.runner_up(best, minima),
        looseness=problem.looseness(best),
        rivals={
            Reason.SECOND_SOURCE: Rival(best.cost - pair.cost, 6, 6, size, shift),
            Reason.EXCESS: Rival(0, 0),  # Plain noise averages out, however large it is.
        },
        flags={Reason.IMPLAUSIBLE: implausible("ambient field", np.linalg.norm(background))},
        misfit=np.sqrt(best.cost / signal.size) / peak,
        tolerance=UNEVEN_PASS,
    )


def _problem(points: Floats, matrices: Floats, values: Floats) -> tuple[Problem, Floats]:
    """The problem, and each of its basis patterns in terms of the physical ones, uniform first."""
    samples, sensors = values.shape[:2]
    axes = np.broadcast_to(matrices.mT[:, None], (samples, sensors, 3, 3))
    layout = Layout.of(points.reshape(-1, 3), axes.reshape(-1, 3, 3))
    if not layout.radius > 0:
        raise InputError("the sensor does not move")
    x, y, z = (layout.points - layout.centre[:, None]) / layout.radius
    u, v, w = layout.axes
    gradient = [x * u - z * w, y * v - z * w, x * v + y * u, x * w + z * u, y * w + z * v]
    offsets = np.tile(np.eye(3 * sensors), samples)
    patterns = np.concatenate([layout.axes, gradient, offsets])
    # A body that does not turn cannot tell offsets from the field, nor a line see every gradient.
    shares = _independent(patterns)
    flat = values.reshape(1, -1)
    return Problem(layout, shares @ patterns, flat, np.ones_like(flat)), shares


def _independent(patterns: Floats) -> Floats:
    """Rows that pick each pattern which those before it do not already span."""
    gram = patterns @ patterns.T
    kept: list[int] = []
    for index in range(len(gram)):
        shared = gram[index, kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, index])
        if gram[index, index] - shared > 1e-6 * gram[0, 0]:
            kept.append(index)
    return np.eye(len(gram))[kept]


def _lag(path: _Path, values: Floats) -> float:
    """The delay with which the turning body's readings best show one uniform field."""
    stride = slice(None, None, -(-len(values) // 4000))
    times, mean = path.times[stride], values[stride].mean(axis=1)

    def model(parameters: Floats) -> Floats:
        return np.array([p[1:4] @ path.at(times - p[0])[1] + p[4:] for p in parameters])

    size = float(np.abs(mean).max()) + 1e-30
    fit = fit_model(
        model,
        mean.ravel(),
        np.zeros(7),
        linear=range(1, 7),
        prior=(0, [_LONGEST_LAG, *[100 * size] * 6]),
        scale=[1, *[size] * 6],
        robust=True,
    )
    lag, is_clear = float(fit.parameters[0]), fit.interval(1 - RICHER_MODEL)[0].prod() > 0
    return lag if is_clear and abs(lag) < _LONGEST_LAG else 0.0


def _checked(
    positions: ArrayLike,
    readings: ArrayLike,
    orientations: Rotation | ArrayLike | None,
    time: ArrayLike | None,
    mounts: ArrayLike | None,
) -> tuple[_Path, Floats, Bools]:
    centres, values = np.asarray(positions, np.float64), np.asarray(readings, np.float64)
    values = values[:, None] if values.ndim == 2 else values
    places = np.zeros((1, 3)) if mounts is None else np.asarray(mounts, np.float64)
    count = len(centres)
    turns = orientations.as_quat() if isinstance(orientations, Rotation) else orientations
    quaternions = np.tile([0.0, 0, 0, 1], (count, 1)) if turns is None else np.asarray(turns)
    times = np.arange(count, dtype=np.float64) if time is None else np.asarray(time, np.float64)
    for name, array, shape in (
        ("positions", centres, (count, 3)),
        ("mounts", places, (len(places), 3)),
        ("readings", values, (count, len(places), 3)),
        ("orientations", quaternions, (count, 4)),
        ("time", times, (count,)),
    ):
        if array.shape != shape:
            raise InputError(f"{name} must have the shape {shape}, got {array.shape}")
    used = np.isfinite(np.c_[centres, quaternions, times, values.reshape(count, -1)]).all(axis=1)
    used &= quaternions.any(axis=1) & ~clipped(values).any(axis=(1, 2))
    if used.sum() >= _FEWEST_SAMPLES:
        used[used] = times[used] > np.r_[-np.inf, np.maximum.accumulate(times[used])[:-1]]
        used[used] = _under_way(centres[used])
        most = max(_MOST_DERIVATIVES // (places.size * (places.size + 15)), 100)
        used &= (used.cumsum() - 1) % max(1, -(-used.sum() // most)) == 0
    if used.sum() < _FEWEST_SAMPLES:
        raise InputError(
            f"too few samples: a pass needs {_FEWEST_SAMPLES} in motion that have a pose and a "
            f"reading, got {used.sum()}"
        )
    units = Rotation.from_quat(quaternions[used]).as_quat()
    return _Path(times[used], centres[used], units, places), values[used], used


def _under_way(centres: Floats) -> Bools:
    """All but the rests at both ends, which tell nothing new and are when things get moved."""
    least = 0.005 * np.linalg.norm(np.ptp(centres, axis=0))
    left, arriving = (np.linalg.norm(centres - end, axis=1) > least for end in centres[[0, -1]])
    return np.asarray(np.maximum.accumulate(left) & np.maximum.accumulate(arriving[::-1])[::-1])
