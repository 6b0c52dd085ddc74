"""A rig that stays where it is."""

import numpy as np

from twin.arrays import Floats
from twin.parts import Position, default
from twin.poses import Pose
from twin.rigs.rig import Rig
from twin.samples import Samples


class Fixed(Rig):
    """A carrier with no stage. It can still tilt and wobble."""

    moves = False

    position: Position = default((0, 0, 0))
    """Where the carrier's origin is."""

    def path(self, travel: Floats, samples: Samples) -> Pose:
        return Pose.level(samples.spread(self.position))

    def path_length(self) -> Floats:
        return np.zeros(())
