"""The nominal bench, rewritten so that all that a fit must find is a drawn number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.methods.answers import question_of
from twin.bench import whereabouts
from twin.bench.bench import Bench
from twin.bench.documents import OFF
from twin.bench.draw import Draw
from twin.motion import RIG
from twin.motion.frame import place_of
from twin.numerics.arrays import Floats
from twin.numerics.randomness import LEVELS
from twin.poses import as_rotation
from twin.schema.distributions import finest_level
from twin.schema.errors import InputError
from twin.simulation.shake import Shake, usual_commands
from twin.simulation.unknowns import independent, without_procedure

_DRAWS = 128
_LONE_SENSOR_REACH = 0.1  # m
_ANY_FIELD = 35e-6  # T on each axis, like the Earth's.
_ROAMING = 0.2  # The spread of a source's position, over its distance from the sensors.
_MOST_CLUTTER = 6
_SLIGHT_TURN, _ANY_TURN = 0.02, 1.1  # rad


@dataclass(frozen=True)
class Rewritten:
    bench: Bench
    """Each target, and each source of `clutter`, is a source of its own with no count."""
    origins: dict[str, str]
    """For each of those, its name in the nominal bench."""
    clutter: list[str]
    """Other sources that may lie anywhere, and so are fitted too."""
    roaming: list[str]
    """Those that are left to the background: too many, or the same in the calibration runs."""
    frozen: bool
    """A target's motion is hidden, so each run of `bench` stands for one sample."""


def rewritten(nominal: Bench) -> Rewritten:
    question, hidden = question_of(nominal), _hidden_frames(nominal)
    frozen = bool(hidden) and not question.classes
    bench = nominal.changed(_stand_ins(nominal, hidden)) if nominal.withheld else nominal
    arrays = bench.magnetometers | bench.lock_ins
    for name, sensor in arrays.items():
        frame = bench.frame(sensor.mount)
        lost = frame.is_free or (frozen and frame.moves) or sensor.mount in hidden
        if lost and not (question.targets and question.target.sensor and sensor.mount in hidden):
            raise InputError(
                f"physics needs to know where {name} is at each sample; give it mount = 'ground'"
                + (", as the target moves at random" if frozen else " or a commanded frame")
            )
    if not frozen and any(bench.frame(mount).is_free for mount in hidden):
        raise InputError("physics cannot classify a target on a frame that wanders")
    driven = any(bench.sources[it].is_driven for it in question.sources)
    if frozen and driven and not bench.lock_ins:
        raise InputError("a target that moves at random needs a lock-in to read its drive")
    if frozen:
        others = {f"sensors.{name}": OFF for name in bench.sensors if name not in arrays}
        steps = {"procedure.steps": [{"do": "acquire", "samples": 1}]}
        tables = _frozen(nominal, hidden)
        if RIG in hidden:  # A table of the same kind would keep its old keys.
            bench = bench.changed(steps | {RIG: OFF})
        bench = bench.changed(others | steps | tables)
    roaming = _roaming(bench)
    clutter: list[str] = []
    for name in roaming if question.sources else []:
        count = sum(bench.sources[it].count or 1 for it in [*clutter, name])
        if count <= _MOST_CLUTTER and not _is_calibrated(bench, name) and not frozen:
            clutter.append(name)
    bench, origins = _separated(bench, [*question.sources, *clutter], hidden if frozen else [])
    roaming = [name for name in roaming if name not in clutter]
    return Rewritten(bench, origins, [k for k in origins if origins[k] in clutter], roaming, frozen)


def sensor_points(bench: Bench, mount: str = "ground") -> Floats:
    """(point, 3): where the sensors go, in the frame of `mount`."""
    draw, (move, samples) = bench.typical, usual_commands(bench, 1000).for_rows(1)
    arrays = bench.magnetometers | bench.lock_ins
    points = np.hstack([whereabouts.of_heads(draw, it, move, samples).origin for it in arrays])
    pose = draw.pose(mount, move, samples)
    origin = pose.origin.reshape(len(points), -1, 3)
    turn = pose.rotation.reshape(len(points), -1, 3, 3)
    points = ((points - origin[:, :1]) @ turn[:, 0]).reshape(-1, 3)
    return np.asarray(points[:: 1 + len(points) // 20_000])


def _hidden_frames(bench: Bench) -> list[str]:
    """The targets' frames whose motion does not follow from the commands and the drawn numbers."""
    question, time = question_of(bench), usual_commands(bench, 8).time
    mounts = dict.fromkeys(it.mount for it in question.targets if question.per_sample)
    return [mount for mount in mounts if Shake.of(bench, mount, time, 4).nudges.any()]


def _stand_ins(bench: Bench, hidden: list[str]) -> dict[str, Any]:
    """Broad distributions for the keys that were withheld."""
    changes: dict[str, Any] = {}
    for key in bench.withheld or []:
        place = key.rpartition(".")[0]
        if place == "ambient":
            changes["ambient.field_T"] = {"normal": [0, _ANY_FIELD], "per": "unit"}
        elif place.startswith("sources."):
            mount = bench.sources[place.removeprefix("sources.")].mount
            if mount not in hidden and f"{place_of(mount)}.position" not in (bench.withheld or []):
                centre = None if bench.frame(mount).is_still else np.zeros((1, 3))
                changes[f"{place}.position_m"] = _around(sensor_points(bench, mount), centre)
        else:
            changes[f"{place}.position_m"] = _around(sensor_points(bench))
    return changes


def _around(sensors: Floats, centres: Floats | None = None) -> dict[str, Any]:
    """Anywhere, near or far. Where a mirror image reads the same, below is a little likelier."""
    span = float(np.linalg.norm(np.ptp(sensors, axis=0))) or _LONE_SENSOR_REACH
    centres = sensors - [0, 0, span / 10] if centres is None else centres
    box = {"uniform": [centres.min(axis=0), centres.max(axis=0)]}
    return {"direction": {"lognormal": [span / 2, 1.3]}, "plus": box, "per": "placement"}


def _frozen(bench: Bench, mounts: list[str]) -> dict[str, Any]:
    """For each frame, a still one whose pose is drawn from those that it passes through."""
    tables: dict[str, Any] = {}
    for mount in mounts:
        poses = Shake.of(bench, mount, usual_commands(bench, 32).time, _DRAWS).true
        origins = poses.origin.reshape(-1, 3)
        turns = as_rotation(poses.rotation).as_rotvec().reshape(-1, 3)
        position = {"uniform": [origins.min(axis=0), origins.max(axis=0)], "per": "run"}
        if bench.withheld:  # Then nothing says where on its frame a target sits.
            position = _around(sensor_points(bench), origins)
        # A narrow prior would drag a round source's unseen roll along a curved valley.
        spread = np.maximum(turns.std(axis=0), _ANY_TURN * (turns.std(axis=0).max() > _SLIGHT_TURN))
        rotation = {"normal": [turns.mean(axis=0), spread], "per": "run"}
        tables[place_of(mount)] = {
            "kind": "fixed",
            "position_m": position,
            "rotation_rad": rotation,
        }
        for name in set(bench.riders(mount)) & set(bench.sources):
            tables |= {f"sources.{name}.count": it for it in [bench.sources[name].count] if it}
    return tables


def _roaming(bench: Bench) -> list[str]:
    """The other sources whose place differs widely between runs, or changes within one."""
    asked, sensors = question_of(bench), sensor_points(bench)[::16]
    draw = Draw.of(without_procedure(bench).replace(sensors={}), independent("roaming", _DRAWS))
    names = []
    for name, placed in draw.in_world(draw.sources, *draw.at_start()).items():
        mount = bench.sources[name].mount
        own = (f"sources.{name}", place_of(mount))
        if placed.is_driven or any(key.startswith(own) for key in asked.keys if key != RIG):
            continue
        places = placed.source.position
        gaps = np.linalg.norm(places.reshape(-1, 1, 3)[:_DRAWS] - sensors, axis=2).min(axis=1)
        spread = np.linalg.norm(places.std(axis=0), axis=-1).max()
        if spread > _ROAMING * np.median(gaps) or bench.frame(mount).is_free:
            names.append(name)
    return names


def shared_level(bench: Bench) -> int:
    """The place in `LEVELS` of the most frequent draw that calibration runs share, or −1."""
    if not bench.procedure.calibration.runs or bench.procedure.calibration.differs:
        return -1
    return LEVELS.index("setup" if bench.levels.setups_per_unit == 1 else "unit")


def _is_calibrated(bench: Bench, name: str) -> bool:
    """Whether the background takes it away, or has to."""
    placed = bench.sources[name]
    grouped = any(name in group.sources for group in bench.one_of.values())
    if not bench.frame(placed.mount).is_still or (grouped and placed.count):
        return True
    lasts = finest_level(placed.source.position) <= shared_level(bench)
    return lasts and name not in bench.taken_away


def _separated(bench: Bench, names: list[str], frames: list[str]) -> tuple[Bench, dict[str, str]]:
    """With each member of these sources as a source, on its own copy of one of these `frames`."""
    changes: dict[str, Any] = {}
    members = {name: [name] for name in names}
    for name in [name for name in names if bench.sources[name].count]:
        placed, table = bench.sources[name], bench.document["sources"][name]
        members[name] = [f"{name}-{number + 1}" for number in range(placed.count or 0)]
        chances = bench.dry_run.draw.sources[name].members_present.mean(axis=0)
        changes[f"sources.{name}"] = OFF
        for member, chance in zip(members[name], chances, strict=True):
            own = {key: value for key, value in table.items() if key != "count"}
            if placed.drawn_count is not None and chance < 1:
                own["present"] = {"choice": [0, 1], "weights": [1 - chance, chance], "per": "run"}
            if placed.mount in frames and placed.mount != RIG:
                changes[f"frames.{member}"] = bench.document["frames"][placed.mount]
                own["mount"] = member
            changes[f"sources.{member}"] = own
    if changes:
        changes["procedure.calibration.without"] = [
            it for name in bench.taken_away for it in members.get(name, [name])
        ]
        if (question := question_of(bench)).several:
            named = dict.fromkeys(
                it.name if it.member is None else it.sources[0] for it in question.targets
            )
            changes["task.target"] = [it for name in named for it in members.get(name, [name])]
        if "procedure" not in bench.document:
            del changes["procedure.calibration.without"]
    origins = {member: name for name, own in members.items() for member in own}
    return bench.changed(changes) if changes else bench, origins
