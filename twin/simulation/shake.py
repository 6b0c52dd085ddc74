"""Where a frame goes over many runs, and how far that is from what its drawn numbers say."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.motion.move import Move
from twin.numerics.arrays import Floats
from twin.poses import Pose, as_rotation
from twin.sensors.range_finder import RangeFinder
from twin.simulation.forward import Commands, ForwardOperator, with_values
from twin.simulation.unknowns import (
    Unknowns,
    drawn_values,
    independent,
    is_under,
    without_procedure,
)


def usual_commands(bench: Bench, points: int) -> Commands:
    """Evenly through a run of the usual length, in which the stage goes its whole path."""
    shares = np.linspace(0, 1, 1 if all(it.is_still for it in bench.mounts.values()) else points)
    length = np.ravel(bench.typical.rig.path_length())[0]
    return Commands(shares * np.median(bench.dry_run.duration), shares * length, 0 * shares)


@dataclass(frozen=True)
class Shake:
    """A frame's poses (run, point, ...) as simulated, and as the forward operator has them."""

    true: Pose
    steady: Pose

    @classmethod
    def of(cls, bench: Bench, mount: str, time: Floats, runs: int) -> Self:
        """At each `time` of runs in which the stage goes its whole path at the usual speed."""
        duration = np.median(bench.dry_run.duration)
        measured = any(
            isinstance(it, RangeFinder) and not it.reference for it in bench.sensors.values()
        )
        bench = without_procedure(with_values(bench, {"rig.surge": None} if measured else {}))
        bench = bench.replace(sensors={}, one_of={}, sources={})
        draw, commands = (
            Draw.of(bench, independent("shake", runs)),
            Commands(time, 0 * time, 0 * time),
        )
        unknowns, drawn = Unknowns.of(bench), drawn_values(bench, draw)
        given = {key: drawn[key] for key in unknowns if not is_under(key, ["ambient"])}
        steady = ForwardOperator.steady(bench, commands, unknowns).draw(given, runs)
        zeros, samples = np.zeros(runs), commands.for_rows(runs)[1]
        length = zeros + draw.rig.path_length()
        move = Move(zeros, zeros, length, np.maximum(length, 1e-9) / duration)
        poses = [it.pose(mount, move, samples) for it in (draw, steady)]
        shape = (runs, len(time), *poses[0].origin.shape[1:])
        return cls(
            *(Pose(it.origin.reshape(shape), it.rotation.reshape(*shape, 3)) for it in poses)
        )

    @property
    def nudges(self) -> Floats:
        """(run, point, ..., 6): what takes each steady pose to the true one."""
        turn = as_rotation(self.steady.rotation.mT @ self.true.rotation).as_rotvec()
        nudges = np.concatenate([self.true.origin - self.steady.origin, turn], axis=-1)
        return np.where(abs(nudges) > 1e-12, nudges, 0)
