"""What the twin expects the sensors to read, from the design and from where the target is."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from solvers.methods.answers import Answers
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.bench.placed import PlacedSource
from twin.bench.procedure import Capture
from twin.bench.question import Question
from twin.bench.whereabouts import pointed
from twin.motion.frame import GROUND, place_of
from twin.numerics.arrays import Floats
from twin.parts import Part
from twin.sensors.sensor import Memory
from twin.simulation.environment import Environment
from twin.sources.dipole import Dipole

P = TypeVar("P", bound=Part)

# The imperfections that a prediction can follow. Of those that vary, it takes the middle.
_SYSTEMATIC = {"position_error", "mounting", "non_orthogonality", "gain", "nonlinearity"}
_SYSTEMATIC |= {"offset", "delay", "update_rate", "tilt", "shift"}


def _single_target(bench: Bench) -> str | None:
    """The source that is asked about, if there is just one and no free frame carries it."""
    question = bench.question
    if question is None or question.several or len(question.sources) != 1:
        return None
    return None if bench.frame(question.target.mount).is_free else question.sources[0]


def set_by_hand(bench: Bench) -> list[str]:
    """The still frames whose pose is asked for. On real devices only an operator knows it."""
    asked = (bench.question or Question()).set_by_hand
    return [name for name, it in bench.frames.items() if place_of(name) in asked and it.is_drawn]


def expected_bench(bench: Bench, actual: Draw, estimate: Answers | None) -> Draw:
    """The bench as designed, with its targets at the `estimate`, or else as `actual` has them."""
    typical, question = bench.typical, bench.question or Question()
    sources = {
        name: placed.replace(drive=actual.sources[name].drive)
        for name, placed in typical.sources.items()
    }
    frames = {name: _steady(frame) for name, frame in typical.frames.items()}
    for name, frame in actual.frames.items():
        if place_of(name) in question.set_by_hand and not frame.moves:
            frames[name] = frame
    for name, placed in bench.sources.items():
        if f"sources.{name}" in question.set_by_hand:
            sources[name] = actual.sources[name]
        elif _is_clutter(bench, placed):
            sources[name] = sources[name].replace(present=np.zeros(1))
    if (target := _single_target(bench)) and not question.per_sample:
        sources[target] = _estimated(typical.sources[target], estimate or {}) or sources[target]
        sources[target] = sources[target].replace(drive=actual.sources[target].drive)
    elif question.sources and (dipoles := _as_dipoles(question, estimate or {})):
        sources |= {name: sources[name].replace(present=np.zeros(1)) for name in question.sources}
        sources[question.sources[0]] = dipoles
    return replace(
        typical,
        streams=actual.streams,
        sources=sources,
        frames=frames,
        ambient=_steady(typical.ambient),
        supplies={name: _steady(supply) for name, supply in typical.supplies.items()},
        sensors={name: _steady(sensor) for name, sensor in typical.sensors.items()},
    )


def predicted(expected: Draw, piece: Capture, sensor: str) -> Floats:
    """The readings (sample, channel) at the instants of a piece, under its commands."""
    environment, memory = Environment(expected, piece.settings), Memory(sensor, expected.streams)
    return expected.sensors[sensor].read(environment, piece.blocks[sensor].samples, memory).values


def _latest(question: Question, values: Floats, *shape: int) -> Floats:
    """An answer of one run as (target, *shape). Of a track, its last sample."""
    targets = values.shape[-len(shape) - 1] if question.several else 1
    return np.asarray(values.reshape(-1, targets, *shape)[-1])


def _is_clutter(bench: Bench, placed: PlacedSource) -> bool:
    """Whether nobody knows where it is."""
    position, frame = placed.source.position, bench.frame(placed.mount)
    known = isinstance(position, np.ndarray) or placed.is_driven or not frame.is_world
    return frame.is_free or not known


def _as_dipoles(question: Question, estimate: Answers) -> PlacedSource | None:
    if "position" not in estimate or "moment" not in estimate:
        return None
    position, moment = (_latest(question, estimate[key], 3) for key in ("position", "moment"))
    found = np.isfinite(position + moment).all(axis=1)
    if not found.any():
        return None
    source = Dipole(position=position[None, found], moment=moment[None, found])
    return PlacedSource(source=source, count=int(found.sum()), present=np.ones(1))


def _steady(part: P) -> P:
    return part.replace(**dict.fromkeys(set(part.imperfections) - _SYSTEMATIC))


def _estimated(typical: PlacedSource, estimate: Answers) -> PlacedSource | None:
    if "class" in estimate and estimate["class"] == 0:
        return typical.replace(present=np.zeros(1))
    known = {
        key: values[None]
        for key in ("position", "axis", "moment")
        if (values := estimate.get(key)) is not None
        and values.shape == (3,)
        and np.isfinite(values).all()
    }
    if "position" not in known:
        return None
    source = typical.source.replace(position=known["position"])
    if "moment" in known and (source.induced or isinstance(source, Dipole)):
        source = Dipole(position=known["position"], moment=known["moment"])
    elif "axis" in known and not source.induced:
        source = pointed(source, known["axis"])
    return typical.replace(source=source, mount=GROUND, present=np.ones(1))
