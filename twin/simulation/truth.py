"""`truth = "all"`: everything that was drawn or moved, for users to label their own datasets."""

from typing import Any

import numpy as np

from twin.bench import whereabouts
from twin.bench.apparatus import parts_of
from twin.bench.draw import Draw, Experiment
from twin.bench.drawn import DrawnApparatus
from twin.bench.question import Variables
from twin.motion.frame import place_of
from twin.motion.move import Move
from twin.numerics.arrays import Floats
from twin.numerics.samples import Samples
from twin.poses import Pose, as_rotation
from twin.schema.distributions import Distribution
from twin.sensors.array import SensorArray
from twin.simulation.environment import Environment


def run_truth(bench: Experiment, draw: Draw) -> Variables:
    """Each drawn key, the steady ambient field, and the poses of what keeps still."""
    truth: Variables = {"true_ambient.steady_field": (("xyz",), draw.ambient.steady_field())}
    for place, part in parts_of(bench):
        for key, quantity in part.quantities().items():
            if isinstance(getattr(part, key), Distribution) and key != "drawn_count":
                values, name = draw.number(f"{place}.{key}"), f"true_{place}.{key}"
                own = [_dimension(place, key, *it) for it in enumerate(quantity.shape)]
                members = [f"{place}.member"] * (values.ndim - 1 - len(own))
                truth[name] = ((*members, *own), np.array(values))
    for name, placed in draw.sources.items():
        there = placed.members_present.astype(np.int8)
        truth |= _named(f"sources.{name}", "member" if placed.count else None, present=there)
    return truth | _poses(draw, *draw.at_start(), still=True)


def sample_truth(environment: Environment, samples: Samples) -> Variables:
    """The poses of what moves or is turned, and the strength of each driven source."""
    draw, settings = environment.draw, environment.settings
    truth = _poses(draw, settings.move, samples, still=False)
    for name, placed in draw.sources.items():
        if placed.is_driven:
            truth[f"true_sources.{name}.strength"] = ((), environment.strength(name, samples))
    for name, sensor in draw.sensors.items():
        if isinstance(sensor, SensorArray):
            heads = whereabouts.of_heads(draw, name, settings.move, samples, settings.turn)
            truth |= _posed(f"sensors.{name}", "head", heads)
    return truth


def _poses(draw: DrawnApparatus, move: Move, samples: Samples, still: bool) -> Variables:
    mounts = [name for name, frame in draw.frames.items() if frame.is_still == still]
    truth: Variables = {}
    for mount in mounts:
        if not (frame := draw.frames[mount]).is_world:
            members = "member" if frame.copies else None
            truth |= _posed(place_of(mount), members, draw.pose(mount, move, samples))
    riders = {name: placed for name, placed in draw.sources.items() if placed.mount in mounts}
    found = whereabouts.of_sources(draw, riders, move, samples)
    for name, placed in draw.in_world(riders, move, samples).items():
        place, source = f"sources.{name}", placed.source
        members = "member" if placed.count else None
        rotation = np.broadcast_to(source.matrix, (*source.position.shape, 3))
        truth |= _posed(place, members, Pose(source.position, rotation))
        truth |= _named(place, members, world_moment=found[name]["moment"])
    return truth


def _posed(place: str, several: str | None, pose: Pose) -> Variables:
    quaternions, rows = as_rotation(pose.rotation).as_quat(), len(pose.origin)
    count = pose.origin.shape[1] if several else 1
    return _named(
        place,
        several,
        world_position=np.array(pose.origin).reshape(rows, count, 3),
        world_orientation=quaternions.reshape(rows, count, 4),
    )


def _named(place: str, several: str | None, **arrays: Floats | Any) -> Variables:
    """Arrays (row, one of several, ...), which lose that axis where there is only ever one."""
    last = {(): (), (3,): ("xyz",), (4,): ("xyzw",)}
    return {
        f"true_{place}.{key}": ((f"{place}.{several}", *last[values.shape[2:]]), values)
        if several
        else (last[values.shape[2:]], values[:, 0])
        for key, values in arrays.items()
    }


def _dimension(place: str, key: str, axis: int, length: int | str | None) -> str:
    if length in (3, "xyz"):
        return "xyz"
    return f"{place}.{length}" if isinstance(length, str) else f"{place}.{key}.{axis}"
