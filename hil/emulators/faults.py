"""What can go wrong on the wire."""

from typing import Annotated

import numpy as np
from pydantic import Field

from twin.parts import Part

Probability = Annotated[float, Field(ge=0, le=1)]


class Faults(Part):
    """Standing faults of an emulated instrument. Probabilities are per byte.

    `burst` is the most bytes that one fault touches, and `commands` damages the host's bytes too.
    `baud` is the device's own rate: a client at another, or on a socket, gets noise. For an event
    such as a stage's `hit_limit` or a supply's `trip`, use the emulator's `inject`.
    """

    flip: Probability = 0.0
    drop: Probability = 0.0
    repeat: Probability = 0.0
    burst: Annotated[int, Field(ge=1, le=65536)] = 1
    commands: bool = False
    drift_ppm: Annotated[float, Field(ge=-1e5, le=1e5)] = 0.0
    baud: int | None = None

    def damage(self, data: bytes, random: np.random.Generator) -> tuple[bytes, int]:
        """`data` as it arrives, and the number of faults in it."""
        probabilities = np.array([self.flip, self.drop, self.repeat])
        if not (total := float(probabilities.sum())):
            return data, 0
        places = np.flatnonzero(random.random(len(data)) < total).tolist()
        damaged = bytearray(data)
        for at in reversed(places):
            run = damaged[at : at + int(random.integers(1, self.burst + 1))]
            flipped = bytearray(byte ^ 1 << int(random.integers(8)) for byte in run)
            outcomes = (flipped, bytearray(), run * 2)
            damaged[at : at + len(run)] = outcomes[random.choice(3, p=probabilities / total)]
        return bytes(damaged), len(places)
