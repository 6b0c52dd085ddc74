"""Field kernels through `Scene`, beside every peer that has the shape, on one thread each."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import cfsem
import magpylib
import numpy as np
import pymagba
from scipy.spatial.transform import Rotation

import twin
from benchmarks.harness import Row, best_time, peak_bytes
from twin.compiled import inlined
from twin.kernels.loop import Kernel
from twin.numerics.arrays import Floats
from twin.scene import field_by_run

GOALS = {"dipole": 12, "loop": 6, "segment": 6, "cylinder": 12, "cuboid": 20}
OTHER_SHAPES = ["cylinder, tilted J", "solenoid", "thick coil", "sphere", "polyline, 50 vertices"]
# The square roots and divisions of one source at one ordinary point. One unit does both.
DIVIDER_WORK = {
    "dipole": (1, 1),
    "loop": (2, 2),
    "segment": (2, 1),
    "cylinder": (10, 8),
    "cuboid": (8, 9),
}
_AGREEMENT = 1e-6  # The peers' own errors set this.

Work = Callable[[], Floats]


@dataclass(frozen=True)
class Layout:
    """Sources of 1–3 cm, turned at random, and points, all mixed in a 20 cm cube."""

    position: Floats
    orientation: Rotation
    size: Floats
    vector: Floats
    points: Floats

    @classmethod
    def drawn(cls, sources: int, points: int) -> "Layout":
        random = np.random.default_rng(0)
        return cls(
            random.uniform(-0.1, 0.1, (sources, 3)),
            Rotation.random(sources, rng=random),
            random.uniform(0.01, 0.03, (sources, 3)),
            random.normal(size=(sources, 3)),
            random.uniform(-0.1, 0.1, (points, 3)),
        )


def run(quick: bool) -> Iterator[Row]:
    threads = twin.get_threads()
    timed = partial(best_time, budget=0.02 if quick else 0.5, least=1 if quick else 3)
    many = Layout.drawn(*((10, 1000) if quick else (100, 10_000)))
    one = Layout.drawn(1, 10_000 if quick else 1_000_000)
    try:
        twin.set_threads(1)
        costs = [_time_of(operation, timed) for operation in (_root, _quotient)]
        for shape, goal in GOALS.items():
            row = _against_peers(shape, many, goal, timed)
            share = f"{np.dot(DIVIDER_WORK[shape], costs) / row.ours:.0%} of the divider's limit"
            yield replace(row, remark="; ".join(filter(None, [share, row.remark])))
        for shape in GOALS:
            yield _against_peers(shape, one, 1, timed)
        for shape in OTHER_SHAPES:
            yield _against_peers(shape, many, None, timed)
        for shape in ("ring", "ring segment"):  # On fewer points, as magpylib is slow for them.
            yield _against_peers(shape, Layout.drawn(10, 200 if quick else 1000), None, timed)
        for shape in GOALS:
            yield _small_call(shape, timed)
            yield _gradient(shape, many, timed)
        yield from _runs(100 if quick else 10_000, timed)
        for shape in ("dipole", "cuboid"):
            yield _two_threads(shape, Layout.drawn(100, 1000 if quick else 200_000), timed)
    finally:
        twin.set_threads(threads)


def source_of(shape: str, at: Layout) -> twin.Source:
    pose = {"position": at.position, "orientation": at.orientation}
    radius, length, current = at.size[:, 0] / 2, at.size[:, 1], at.vector[:, 2]
    match shape:
        case "dipole":
            return twin.Dipole(position=at.position, moment=at.vector)
        case "loop":
            return twin.Loop(radius=radius, current=current, **pose)
        case "segment":
            ends = np.stack([at.position, at.position + at.orientation.apply(at.size)], axis=1)
            return twin.Polyline(vertices=ends, current=current)
        case "cylinder" | "cylinder, tilted J":
            polarization = at.vector * (0, 0, 1) if shape == "cylinder" else at.vector
            return twin.Cylinder(radius=radius, length=length, polarization=polarization, **pose)
        case "cuboid":
            return twin.Cuboid(size=at.size, polarization=at.vector, **pose)
        case "sphere":
            return twin.Sphere(radius=radius, polarization=at.vector, **pose)
        case "ring" | "ring segment":
            tube = {"inner_radius": radius / 2, "outer_radius": radius, "length": length}
            if shape == "ring":
                return twin.Ring(**tube, polarization=at.vector, **pose)
            return twin.Segment(**tube, end_angle=100 * length, polarization=at.vector, **pose)
        case "solenoid":
            return twin.Solenoid(radius=radius, length=length, current=current, **pose)
        case "thick coil":
            return twin.ThickCoil(
                inner_radius=radius / 2, outer_radius=radius, length=length, **pose
            )
    turn = np.linspace(0, 2 * np.pi, 50)
    helix = np.stack([np.cos(turn), np.sin(turn), turn / 10], axis=-1)
    return twin.Polyline(vertices=at.size[:, None] / 2 * helix, current=current, **pose)


def _peers(shape: str, source: twin.Source, points: Floats) -> dict[str, Work]:
    if shape == "thick coil":
        return {}
    drawn = twin.Scene([source]).to_magpylib().children
    if shape in ("ring", "ring segment"):
        return {"magpylib": partial(magpylib.getB, drawn, points, sumup=True)}
    members = [_in_pymagba(it) for it in drawn]
    whole = members[0] if len(members) == 1 else pymagba.magnets.SourceCollection(members)
    peers = {"pymagba": partial(whole.compute_B, points)}
    columns = tuple(points.T.copy())
    if isinstance(source, twin.Dipole):
        given = tuple(source.position.T.copy()), tuple(source.moment.T.copy())
        peers["cfsem"] = partial(cfsem.flux_density_dipole, *given, columns, par=False)
    elif isinstance(source, twin.Loop):
        given = tuple(source.position.T.copy()), tuple(source.matrix[..., 2].T.copy())
        function = cfsem.flux_density_circular_filament_cartesian
        peers["cfsem"] = partial(
            function, source.current, source.radius, *given, columns, par=False
        )
    elif isinstance(source, twin.Polyline):
        paths = np.array([it.orientation.apply(it.vertices) + it.position for it in drawn])
        given = (tuple(a.reshape(-1, 3).T.copy()) for a in (paths[:, :-1], np.diff(paths, axis=1)))
        current = np.repeat(source.current, paths.shape[1] - 1)
        function = cfsem.flux_density_linear_filament
        peers["cfsem"] = partial(function, columns, *given, current, par=False)
    elif isinstance(source, twin.Cuboid):
        peers["magpylib.core"] = partial(_cuboids_in_magpylib_core, drawn, points)
    return peers


def _in_pymagba(it):
    pose = {"position": it.position, "orientation": it.orientation}
    magnets, currents = pymagba.magnets, pymagba.currents
    match type(it).__name__:
        case "Dipole":
            return magnets.Dipole(moment=it.moment, **pose)
        case "Circle":
            return currents.CircularCurrent(diameter=it.diameter, current=it.current, **pose)
        case "Polyline":
            return currents.PathCurrent(vertices=it.vertices, current=it.current, **pose)
        case "Sphere":
            return magnets.SphereMagnet(diameter=it.diameter, polarization=it.polarization, **pose)
        case "Cylinder":
            size = dict(zip(("diameter", "height"), it.dimension, strict=True))
            return magnets.CylinderMagnet(polarization=it.polarization, **size, **pose)
    return magnets.CuboidMagnet(dimensions=it.dimension, polarization=it.polarization, **pose)


def _cuboids_in_magpylib_core(cuboids: list, points: Floats) -> Floats:
    total = np.zeros_like(points)
    for it in cuboids:
        matrix = it.orientation.as_matrix()
        given = (np.broadcast_to(value, points.shape) for value in (it.dimension, it.polarization))
        total += (
            magpylib.core.magnet_cuboid_Bfield((points - it.position) @ matrix, *given) @ matrix.T
        )
    return total


def _check(peer: str, theirs: Floats | tuple[Floats, ...], ours: Floats) -> None:
    theirs = np.stack(theirs, axis=-1) if isinstance(theirs, tuple) else theirs
    errors = np.linalg.norm(theirs - ours, axis=-1) / np.linalg.norm(ours, axis=-1)
    # Not the largest error: the peers lose digits beside wires and near axes.
    if not np.quantile(errors, 0.99) < _AGREEMENT:
        raise AssertionError(f"{peer} differs from us by {np.quantile(errors, 0.99):.1e}")


def _against_peers(shape: str, at: Layout, goal: float | None, timed) -> Row:
    source = source_of(shape, at)
    ours = partial(twin.Scene([source]).field, at.points)
    pairs = len(at.position) * len(at.points)
    times = {}
    for peer, work in _peers(shape, source, at.points).items():
        _check(peer, work(), ours())
        times[peer] = timed(work) / pairs * 1e9
    fastest = min(times, key=times.get, default="")
    name = f"{shape}, {len(at.position)} × {len(at.points):,} points"
    others = ", ".join(f"{peer} {time:.3g}" for peer, time in times.items() if peer != fastest)
    time = timed(ours) / pairs * 1e9
    return Row(name, "ns/pair", time, fastest, times.get(fastest), goal, peak_bytes(ours), others)


@inlined
def _root(x):
    return math.sqrt(x) + 1.0


@inlined
def _quotient(x):
    return 3.0 / x + 1.0


def _time_of(operation, timed) -> float:
    """The machine's least time for `operation` on one number, in ns."""

    def chains(x, y, z, p):
        for _ in range(1000):
            x, y, z = operation(x), operation(y), operation(z)
        return x, y, z

    points, kernel = np.ones((160, 3)), Kernel(chains, rotated=False, cost=0)
    arguments = np.zeros((1, 1, 3)), points, np.array([0, 160]), np.empty_like(points), False
    return timed(partial(kernel.sum, *arguments)) / (1000 * points.size) * 1e9


def _small_call(shape: str, timed) -> Row:
    at = Layout.drawn(1, 9)
    scene = twin.Scene([source_of(shape, at)])
    ours, theirs = partial(scene.field, at.points), partial(scene.to_magpylib()[0].getB, at.points)
    _check("magpylib", theirs(), ours())
    name = f"{shape}, one call on 9 points"
    return Row(name, "µs", timed(ours) * 1e6, "magpylib", timed(theirs) * 1e6, 100)


def _gradient(shape: str, at: Layout, timed) -> Row:
    source = source_of(shape, at)
    ours = partial(twin.Scene([source]).gradient, at.points)
    per_pair = 1e9 / (len(at.position) * len(at.points))
    peers = _peers(shape, source, at.points)
    times = {peer: 6 * timed(work) * per_pair for peer, work in peers.items()}
    fastest = min(times, key=times.get)
    name = f"{shape} gradient, {len(at.position)} × {len(at.points):,} points"
    baseline = f"central differences, 6 × {fastest}"
    time = timed(ours) * per_pair
    return Row(name, "ns/pair", time, baseline, times[fastest], peak_bytes=peak_bytes(ours))


def _runs(count: int, timed) -> Iterator[Row]:
    """The simulator's two kinds of work: many short runs, and long ones among many dipoles."""
    for shape, runs, sources, points in (
        ("cylinder", count, 1, 16),
        ("dipole", count // 100, 14, 7000),
    ):
        at = Layout.drawn(runs * sources, runs * points)
        source = source_of(shape, at)
        if sources > 1:
            by_run = (value.reshape(runs, sources, 3) for value in (at.position, at.vector))
            source = twin.Dipole(position=next(by_run), moment=next(by_run))
        work = partial(field_by_run, [source], at.points, np.arange(runs + 1) * points)
        name = f"{shape} by run, {runs:,} runs of {sources} × {points:,} points"
        time = timed(work) / (runs * sources * points) * 1e9
        yield Row(name, "ns/pair", time, peak_bytes=peak_bytes(work))


def _two_threads(shape: str, at: Layout, timed) -> Row:
    work = partial(twin.Scene([source_of(shape, at)]).field, at.points)
    times = []
    for threads in (2, 1):
        twin.set_threads(threads)
        times.append(timed(work) * 1e3)
    name = f"{shape} on two threads, 100 × {len(at.points):,} points"
    return Row(name, "ms", times[0], "one thread", times[1], 1.8)
