"""Magnetometers at all of some commands at once: the forward operator's short cut.

Most trial rows change only sources that lie still. The sensors' poses and responses are then the
same in every row, and are worked out once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from twin.bench.draw import Draw
from twin.bench.whereabouts import of_heads
from twin.compiled import compiled
from twin.motion.move import Move
from twin.numerics.arrays import Floats, Ints
from twin.numerics.samples import Samples, dense
from twin.sensors.magnetometer import Magnetometer


@dataclass(frozen=True)
class Heads:
    sensor: Magnetometer
    points: Floats
    """(place, 3): everywhere in the world that a head comes to."""
    places: Ints
    """The place of each head at each command."""
    axes: Floats
    """(command and head, sensed axis, 3), with any gain that the bench fixes."""

    @classmethod
    def of(cls, draw: Draw, name: str, move: Move, samples: Samples, turn: Floats) -> Self:
        """For a draw of one run."""
        sensor = draw.sensors[name]
        assert isinstance(sensor, Magnetometer)
        origins = of_heads(draw, name, move, samples).origin
        points, places = np.unique(origins.reshape(-1, 3), axis=0, return_inverse=True)
        angles, which = np.unique(turn, return_inverse=True)
        shape = (1, origins.shape[1], len(sensor.sensed_axes), 3)
        rows = np.vstack([np.broadcast_to(sensor.response(it), shape) for it in angles])[which]
        axes = rows @ draw.pose(sensor.mount, move, samples).rotation.mT[:, None]
        return cls(sensor, points, places.ravel(), dense(axes.reshape(-1, *shape[2:])))

    def readings(self, field: Floats) -> Floats:
        """(row, command, channel), less the offsets, of a field (row, place, 3)."""
        return self.sensor.combined(self.sensor.magnitude_if_total(self._sensed(field)))

    def changes(self, field: Floats, changes: Floats) -> Floats:
        """(row, k, command, channel), as that field has small `changes` (row, k, place, 3)."""
        sensed = self._sensed(changes.reshape(-1, *field.shape[1:]))
        sensed = sensed.reshape(*changes.shape[:2], *sensed.shape[1:])
        if self.sensor.axes == "total":
            whole = self._sensed(field)[:, None]
            sensed = np.vecdot(sensed, whole / self.sensor.magnitude_if_total(whole))[..., None]
        return self.sensor.combined(sensed)

    def _sensed(self, field: Floats) -> Floats:
        sensed = _along_axes(field, self.places, self.axes)
        return sensed.reshape(len(field), -1, len(self.sensor.head_positions), sensed.shape[2])


@compiled
def _along_axes(field: Floats, places: Ints, axes: Floats) -> Floats:
    sensed = np.empty((len(field), *axes.shape[:2]))
    for row in range(len(field)):
        for head, place in enumerate(places):
            x, y, z = field[row, place, 0], field[row, place, 1], field[row, place, 2]
            for axis in range(axes.shape[1]):
                along = axes[head, axis, 0] * x + axes[head, axis, 1] * y + axes[head, axis, 2] * z
                sensed[row, head, axis] = along
    return sensed
