"""Which run comes next in the live view, and where the user has put its target."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle

import numpy as np
from numpy.typing import ArrayLike

from hil.acquisition.connection import Devices
from magtwin.scenery import Scenery, region_of, telling_run
from twin.bench.draw import Draw
from twin.bench.question import Question
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.simulation.world import World

REPEATS = 10**9  # Runs for each placement: the target stays where it is, and the noise is new.
_SLACK = 0.02  # Of the region's size, which is only that of a sample of placements.


class Placement:
    def __init__(self, devices: Devices, replayed: Sequence[int]) -> None:
        self._devices, self._bench = devices, devices.bench
        self._first = telling_run(self._bench, devices.seed) if devices.simulated else 0
        self._runs: Iterator[int] = cycle(replayed) if replayed else count(self._first)
        self._begun: Iterator[int] | None = None
        self._moved: tuple[str, Floats] | None = None
        question = self._bench.question or Question()
        grounded = all(self._bench.frame(it.mount).is_world for it in question.targets)
        self._sources = question.sources if grounded and not question.several else ()
        self.can_move = devices.simulated and bool(self._sources)
        devices.world.start(self._first)

    @property
    def is_new(self) -> bool:
        """Whether no run has begun with it yet."""
        return self._runs is not self._begun

    @property
    def outside(self) -> bool:
        """Whether the user has put the target where the bench file never would.

        The readings cannot always tell: a far target looks like a smaller near one, or like none.
        """
        moved, region = self._moved, region_of(self._bench)
        if moved is None or region is None:
            return False
        slack = _SLACK * np.ptp(region, axis=0).max()
        return bool(((moved[1] < region[0] - slack) | (moved[1] > region[1] + slack)).any())

    def position(self, draw: Draw) -> Floats:
        return np.array(draw.sources[self._target(draw)].source.position[0])

    def start_run(self, prepare: bool) -> None:
        self._begun = runs = self._runs
        self._devices.start(next(runs), prepare)
        with self._devices.world.changing() as world:
            if moved := self._moved:
                world.place(*moved)

    def move(self, position: ArrayLike) -> None:
        """Raises `InputError`, and moves nothing, where the model does not hold."""
        if not self.can_move:
            raise InputError("only a simulated target can be moved, and only one on the ground")
        if np.shape(position) != (3,) or not (np.abs(position) < 1e6).all():
            raise InputError(f"a position needs three finite numbers in m, got {position!r:.60}")
        trial = World(self._bench, self._devices.seed, runs=self._first)
        moved = self._target(trial.draw), np.array(position, float)
        trial.place(*moved)
        Scenery(self._bench, trial.draw, 0, {}).field_map(np.array([[-1, -1], [1, 1]]), 1)
        with self._devices.world.changing() as world:
            self._moved = moved
            world.place(*moved)

    def draw_next(self) -> None:
        """From the next run on, the bench file's next draw."""
        self._first += REPEATS
        self._runs, self._moved = count(self._first), None

    def _target(self, draw: Draw) -> str:
        """Of a group's sources, the one that is there, if any is."""
        return max(self._sources, key=lambda name: bool(draw.sources[name].is_present[0]))
