"""Where sources and sensors really are and how they point, from the poses that make the field."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from twin.bench.drawn import DrawnApparatus
from twin.bench.placed import PlacedSource, grouped_by_presence, separately_present
from twin.motion.move import Move
from twin.numerics.arrays import Floats, Ints
from twin.numerics.samples import Samples
from twin.poses import Pose, about_z, as_rotation, compose, rotate, rotation_matrix, z_towards
from twin.sensors.array import SensorArray
from twin.sources.base import Source

Vectors = dict[str, Floats]


def of_sources(
    draw: DrawnApparatus, names: Collection[str], move: Move, samples: Samples
) -> dict[str, Vectors]:
    """Each source's position, axis and moment (sample, member, 3); NaN where it is absent.

    A coil's moment is that at its peak, and iron's that in the steady field.
    """
    irons = [name for name in names if draw.sources[name].source.induced]
    draw = replace(draw, sources=with_fixed_remanence(draw)) if irons else draw
    # What moves past iron that lies still changes its moment only for that while.
    passing = all(draw.frames[draw.sources[name].mount].is_still for name in irons)
    felt = {
        name: one
        for name, one in draw.sources.items()
        if irons and not one.is_driven and (draw.frames[one.mount].is_still or not passing)
    }
    world = draw.in_world(felt | {name: draw.sources[name] for name in names}, move, samples)
    moments = _induced({name: world[name] for name in felt}, irons, draw, samples) if irons else {}
    found = {}
    for name in names:
        source, there = world[name].source, world[name].members_present
        moment = moments[name] if name in irons else source.dipole_moment
        moment = moment.reshape(source.position.shape)
        vectors = {"position": source.position, "axis": _axis(source, moment), "moment": moment}
        found[name] = {
            key: np.where(there[..., None], values.reshape(*there.shape, 3), np.nan)
            for key, values in vectors.items()
        }
    return found


def with_fixed_remanence(draw: DrawnApparatus) -> dict[str, PlacedSource]:
    """The sources, with each `remanence_ratio` turned into a moment as a run starts.

    Where sources move, the induced moment that the ratio refers to changes, but remanence must not.
    """
    irons: dict[str, Any] = {
        name: one.source
        for name, one in draw.sources.items()
        if getattr(one.source, "remanence_ratio", None) is not None
    }
    steady = (one for one in draw.sources.values() if not one.is_driven)
    if not irons or all(draw.frames[one.mount].is_still for one in steady):
        return draw.sources
    sources = dict(draw.sources)
    for name, iron in irons.items():
        sources[name] = sources[name].replace(source=iron.without_remanence())
    soft = replace(draw, sources=dict(sources))
    for name, iron in irons.items():
        induced = np.nan_to_num(of_sources(soft, [name], *draw.at_start())[name]["moment"])
        size = np.linalg.norm(induced.reshape(iron.position.shape), axis=-1, keepdims=True)
        fixed = iron.replace(remanence_ratio=None, remanent_moment=iron.remanence_ratio * size)
        sources[name] = sources[name].replace(source=fixed)
    return sources


def of_heads(
    draw: DrawnApparatus, name: str, move: Move, samples: Samples, turn: float = 0.0
) -> Pose:
    """The pose of each of a sensor's heads, (sample, head, ...), with its errors of place."""
    sensor = draw.sensors[name]
    assert isinstance(sensor, SensorArray)
    shape = (len(draw), len(sensor.head_positions), 3)
    shift, mounting = (
        np.zeros(shape) if (it := getattr(sensor, key, None)) is None else it
        for key in ("position_error", "mounting")
    )
    axes = compose(compose(sensor.frame, about_z(np.array(turn))), rotation_matrix(mounting))
    axes, pose = samples.spread(axes), draw.pose(sensor.mount, move, samples)
    context = draw.context(sensor.mount, move)
    if (flex := draw.frames[sensor.mount].flexing(name, shape[1], samples, context)) is not None:
        # Sensors apply flex in Cayley's form, which turns by 2 atan(size / 2).
        half = np.linalg.norm(flex, axis=-1, keepdims=True) / 2 + 1e-300
        axes = compose(rotation_matrix(flex * np.arctan(half) / half), axes)
    rotation, heads = pose.rotation[:, None], samples.spread(sensor.head_positions + shift)
    return Pose(pose.origin[:, None] + rotate(rotation, heads), compose(rotation, axes))


def of_sensor(draw: DrawnApparatus, name: str, move: Move, samples: Samples) -> Vectors:
    """The middle of its heads, and its one sensed axis or else its z: each (sample, 1, 3)."""
    sensor, heads = draw.sensors[name], of_heads(draw, name, move, samples)
    assert isinstance(sensor, SensorArray)
    own = sensor.sensed_axes[0] if len(sensor.sensed_axes) == 1 else 2
    axis = heads.rotation[..., own].mean(axis=1, keepdims=True)
    return {"position": heads.origin.mean(axis=1, keepdims=True), "axis": _unit(axis)}


def pointed(source: Source, axis: Floats) -> Source:
    """A magnet or a coil, turned the shortest way that gives it this `true_axis`."""
    moment = source.local_moment
    own = z_towards(np.where(moment.any(axis=-1, keepdims=True), moment, [0.0, 0.0, 1.0]))
    turned = compose(z_towards(axis), np.swapaxes(own, -1, -2))
    return source.replace(orientation=as_rotation(turned))


def has_shape_axis(source: Source) -> Floats:
    """Whether it is iron whose shape shows a direction, which then has no sign."""
    return np.asarray(source.induced & (np.ptp(source.half_size, axis=-1) > 0))


def _axis(source: Source, moment: Floats) -> Floats:
    """The direction that readings can show: a bar's length, a plate's normal, or the moment."""
    half_size = np.broadcast_to(source.half_size, moment.shape)
    matrix = np.broadcast_to(source.matrix, (*moment.shape, 3))
    axis = np.where(moment.any(axis=-1, keepdims=True), moment, matrix[..., 2])
    if source.induced:
        least, middle, most = np.moveaxis(np.sort(half_size, axis=-1), -1, 0)
        odd = np.where(least * most > middle**2, half_size.argmax(-1), half_size.argmin(-1))
        shown = np.take_along_axis(matrix, odd[..., None, None], axis=-1)[..., 0]
        axis = np.where(has_shape_axis(source)[..., None], shown, axis)
    return _unit(axis)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _induced(
    world: Mapping[str, PlacedSource], irons: Sequence[str], draw: DrawnApparatus, samples: Samples
) -> Vectors:
    """The moments (sample, member, 3) of `irons`, magnetised by the rest of `world`."""
    moments = {name: np.zeros((len(samples), world[name].count or 1, 3)) for name in irons}
    asked = [(name, member) for name in irons for member in range(world[name].count or 1)]
    placed = [it for name in irons for it in world[name].members()]
    placed += separately_present([one for name, one in world.items() if name not in irons])
    for rows, solved in magnetised(placed, draw.ambient_sources(samples), len(samples)):
        for number, (name, member) in enumerate(asked):
            if number in solved:
                moments[name][rows, member] = solved[number].dipole_moment
    return moments


def magnetised(
    placed: Sequence[PlacedSource], always: Sequence[Source], runs: int
) -> Iterator[tuple[Ints, dict[int, Source]]]:
    """Groups of runs, each with the sources that it has, solved. `always` count down from −1."""
    from twin.iron import magnetise

    for own, here, sources in grouped_by_presence(placed, always, runs):
        numbers = [*range(-len(always), 0), *np.flatnonzero(here).tolist()]
        solved = magnetise(sources) if any(source.induced for source in sources) else sources
        yield own, dict(zip(numbers, solved, strict=True))
