"""Turning a sensor every way, as one does to calibrate it."""

from typing import Annotated

import numpy as np

from twin.motion.rig import Rig
from twin.numerics.arrays import Floats
from twin.numerics.samples import Samples
from twin.parts import Position, Quantity, default
from twin.poses import Pose, about_z, compose, rotation_matrix

_GOLDEN = (3 - 5**0.5) / 2  # Rates in this ratio never repeat an orientation.


class Tumble(Rig):
    """The carrier spins about its z while that axis nods and circles. 1 m of travel is 1 rad."""

    position: Position = default((0, 0, 0))
    """The point that it turns about."""
    turns: Annotated[Floats, Quantity(above=0)] = default(20)
    """Spins in the whole path. The circling undoes a third of each, so a turntable is an `arm`."""
    nod: Annotated[Floats, Quantity("angle", at_least=0, at_most=np.pi)] = default(np.pi)
    """The furthest that z leans from upright. Under 180° part of the sphere is not covered."""

    def path(self, travel: Floats, samples: Samples) -> Pose:
        lean = samples.spread(self.nod) * np.sin(_GOLDEN**2 * travel)
        leaning = rotation_matrix(np.multiply.outer(lean, [0.0, 1.0, 0.0]))
        rotation = compose(compose(about_z(-(0.5**1.5) * travel), leaning), about_z(travel))
        return Pose(samples.spread(self.position), rotation)

    def path_length(self) -> Floats:
        return 2 * np.pi * self.turns
