"""How often the diagnosis refuses a right fit, and what no test of one reading can see.

It also fits the simple model to noiseless readings of something else. The χ² that is left, at the
noise given, is all that any test has to go on, and a test needs about 11.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

import solvers
import twin
from benchmarks.fits import CUBE, cube_readings
from benchmarks.harness import Row
from solvers.kit.trial import trials
from twin.numerics.arrays import Floats
from twin.scene import each_field

_BOARD = np.array([[x, y, 0] for x in (-18, -6, 6, 18) for y in (-9, -3, 3, 9)]) * 1e-3
_NOISE, _PLACE = 4e-6, np.array([0.01, 0.005, -0.04])


def run(quick: bool) -> Iterator[Row]:
    rows = 2_000 if quick else 20_000
    for noise in (1e-8, 1e-7, 1e-6):
        truth, readings = cube_readings(rows, noise)
        work = f"fit_dipole, 8 sensors, {noise * 1e9:g} nT of unknown noise"
        yield _false_alarms(work, solvers.fit_dipole(CUBE, readings), truth[:, :3])
    runs = trials("magnet-array", rows // 5)
    fit = solvers.fit_dipole(runs[0].points, [each.readings for each in runs])
    yield _false_alarms("fit_dipole, magnet-array", fit, np.array([each.position for each in runs]))

    for length in (0, 0.008, 0.015, 0.025):
        yield from _bars(length, rows // 2)

    moment, half = (0, 0, 0.1), np.array([0.002, 0, 0])
    bar = twin.Cylinder(radius=0.002, length=0.015, moment=moment, position=_PLACE)
    pair = [twin.Dipole(moment=(0, 0, 0.05), position=_PLACE + s * half) for s in (-1, 1)]
    yield _unseen("A 15 mm bar magnet, 40 mm under the board", twin.Scene([bar]))
    yield _unseen("Two magnets 4 mm apart, there", twin.Scene(pair))
    yield _unseen_in_profile("Two sources 0.4 m apart along a profile", [[-0.2, 0], [0.2, 0]])
    yield _unseen_in_profile("A 3 m bar across it", [[0, y] for y in np.linspace(-1.4, 1.4, 15)])


def _sigmas(fit: solvers.DipoleFit, position: Floats) -> Floats:
    error = fit.position - position
    scaled = np.linalg.solve(fit.covariance[..., :3, :3], error[..., None])[..., 0]
    return np.asarray(np.sqrt(np.vecdot(error, scaled)))


def _false_alarms(work: str, fit: solvers.DipoleFit, position: Floats) -> Row:
    wrong = np.mean(fit.ok & (_sigmas(fit, position) > 6))
    return Row(work, "% not ok", 100 * np.mean(~fit.ok), remark=f"{wrong:.2%} ok yet 6σ off")


def _bars(length: float, rows: int) -> Iterator[Row]:
    """A magnet of 0.1 A·m² that wanders and turns 25 to 50 mm under the board, in 3 µT of noise."""
    time = np.arange(rows)[:, None] / 100
    path = [0, 0, -0.0375] + 0.0125 * np.sin(time * [2.1, 3.3, 1.3] + [0, 1, 2])
    pose = {
        "position": path,
        "orientation": Rotation.from_rotvec(2 * np.sin(time * [1.1, 1.7, 0.7])),
    }
    kind = partial(twin.Cylinder, radius=0.002, length=length) if length else twin.Dipole
    readings = each_field(kind(moment=(0, 0, 0.1)).replace(**pose), _BOARD)
    readings += np.random.default_rng(0).normal(0, 3e-6, readings.shape)
    for name, fit in {
        "fit_dipole": solvers.fit_dipole(_BOARD, readings),
        "Tracker": solvers.Tracker(_BOARD).follow(readings),
        "fit_track": solvers.fit_track(_BOARD, readings),
    }.items():
        sigmas, misses = _sigmas(fit, path), np.linalg.norm(fit.position - path, axis=1)
        ratio = np.linalg.norm(fit.position_error[fit.ok]) / np.linalg.norm(misses[fit.ok])
        remark = (
            f"{fit.ok.mean():.0%} ok, of which {np.mean(sigmas[fit.ok] < 2.796):.0%} are covered"
        )
        remark += f"; it states {ratio:.2f} times its error"
        wrong = 100 * np.mean(fit.ok & (sigmas > 6))
        yield Row(
            f"{name}, a magnet {1e3 * length:g} mm long", "% ok yet 6σ off", wrong, remark=remark
        )


def _unseen(work: str, scene: twin.Scene) -> Row:
    """What the best dipole leaves of noiseless readings is all that any test has to go on."""
    fit = solvers.fit_dipole(_BOARD, scene.field(_BOARD), noise=_NOISE)
    moved = f"it moves the answer {1e3 * np.linalg.norm(fit.position - _PLACE):.2f} mm"
    return Row(work, "χ²", float(np.sum(fit.residual**2) / _NOISE**2), remark=moved)


def _unseen_in_profile(work: str, places: list[list[float]]) -> Row:
    line, moment = np.linspace([-10, 0, 0], [10, 0, 0], 81), np.array([0, 2, -5]) / len(places)
    sources = [twin.Dipole(position=(*place, -1.5), moment=moment) for place in places]
    field = twin.Scene(sources).field(line) + np.array([0, 2e-5, -4.5e-5])
    fit = solvers.fit_profile(line[:, 0], np.linalg.norm(field, axis=1))
    depth = f"1.5 m deep, it seems {fit.depth:.2f} m"
    return Row(
        f"{work}, in 2 nT of noise", "χ²", float(np.sum(fit.residual**2) / 4e-18), remark=depth
    )
