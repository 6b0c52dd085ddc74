"""Drawing a batch of runs from a bench's distributions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
from pydantic import Field

from twin.bench.apparatus import Apparatus
from twin.bench.drawn import DrawnApparatus
from twin.bench.placed import PlacedSource
from twin.bench.procedure import Operate, Procedure, Step
from twin.bench.spacing import kept_apart
from twin.motion import RIG, Rig
from twin.motion.frame import place_of
from twin.numerics.randomness import Streams, TypicalStreams
from twin.parts import within
from twin.schema.errors import InputError


class Experiment(Apparatus):
    """An apparatus and what is done with it: all that a run is drawn from."""

    procedure: Procedure = Field(default_factory=Procedure)
    """By default, one sample."""

    def check(self) -> None:
        super().check()
        with within("procedure.calibration.without"):
            _ = self.taken_away
        if (rig := self.procedure.calibration.rig) is not None:
            with within("procedure.calibration.rig"):
                rig.check_use(as_rig=True)
                if rig.moves != self.rig.moves:
                    raise InputError("must have a stage if [rig] has one, and else none")

    @property
    def taken_away(self) -> list[str]:
        """The sources that calibration runs are made without."""
        return [
            it for name in self.procedure.calibration.without for it in self.sources_called(name)
        ]

    @cached_property
    def typical(self) -> "Draw":
        """One run with each distribution at its middle: what the drawings and data sheets say."""
        return Draw.of(self, TypicalStreams())


@dataclass(frozen=True)
class Draw(DrawnApparatus):
    """The truth of some runs: their apparatus and their steps."""

    steps: list[Step]

    @classmethod
    def of(cls, bench: Experiment, streams: Streams) -> Self:
        calibrates = streams.indices["run"] < 0
        if bench.procedure.calibration.differs and calibrates.any():
            if not calibrates.all():
                raise InputError("calibration runs with their own steps or rig are drawn apart")
            rig, procedure = bench.procedure.calibration.rig, bench.procedure.for_calibration()
            bench = bench.replace(rig=rig or bench.rig, procedure=procedure)
        with within("ambient"):
            ambient = bench.ambient.drawn(streams, "ambient")
        frames, supplies, sensors = {}, {}, {}
        for name, frame in bench.mounts.items():
            with within(place_of(name)):
                frames[name] = frame.in_runs(streams, name)
        sources = _drawn_sources(bench, streams, cast(Rig, frames[RIG]))
        for name, supply in bench.supplies.items():
            with within(f"supplies.{name}"):
                supplies[name] = supply.drawn(streams, f"supplies.{name}")
        for name, sensor in bench.sensors.items():
            with within(f"sensors.{name}"):
                sensors[name] = sensor.drawn(streams, f"sensors.{name}")
        with within("procedure"):
            steps = bench.procedure.in_runs(streams)
        return cls(streams, ambient, frames, sources, supplies, sensors, steps)

    @property
    def turns_sensors(self) -> bool:
        return any(isinstance(step, Operate) and step.action == "turn" for step in self.steps)


def _drawn_sources(bench: Experiment, streams: Streams, rig: Rig) -> dict[str, PlacedSource]:
    sources = {}
    for name, placed in bench.sources.items():
        with within(f"sources.{name}"):
            sources[name] = placed.in_runs(streams, f"sources.{name}", rig)
    allowed = [
        pair
        for name, group in bench.one_of.items()
        for pair in group.presence(streams, f"one_of.{name}").items()
    ]
    allowed += [(name, np.where(streams.indices["run"] < 0, 0.0, 1.0)) for name in bench.taken_away]
    for name, there in allowed:
        sources[name] = sources[name].replace(present=sources[name].present * there)
    return kept_apart(bench.sources, sources, streams)
