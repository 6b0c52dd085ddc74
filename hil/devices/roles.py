"""The roles that a bench's devices play. Each is the same whatever stands behind it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hil.backends import Health, OperatorBackend
from hil.devices.feeds import Timekeeper
from hil.virtual import SharedWorld
from twin.bench.draw import Draw
from twin.bench.procedure import Operate
from twin.schema.errors import InputError


@dataclass(frozen=True)
class Site:
    """Where a device stands: its name, what backs it, and the time and world around it."""

    name: str
    backing: str
    protocol: str | None
    timekeeper: Timekeeper
    world: SharedWorld
    lock: AbstractContextManager[object]  # shared by the devices on one link

    def now(self) -> float:
        return self.timekeeper.clock.now()


class Device:
    role: ClassVar[str]

    def __init__(self, site: Site) -> None:
        self.site = site
        self.name, self.backing, self.protocol = site.name, site.backing, site.protocol
        self._health = Health()

    @property
    def health(self) -> Health:
        return self._health

    def __repr__(self) -> str:
        return f"<{self.backing} {self.role} {self.name!r}>"


class AngleReader(Device):
    """A needle, or whatever else gives one angle when it is asked."""

    role = "angle reader"

    def __init__(self, site: Site, read: Callable[[], float]) -> None:
        super().__init__(site)
        self._read = read

    def read(self) -> float:
        """One reading in rad; NaN if there is none."""
        angle = self._read()
        self._health.samples += 1
        return angle


class Operator(Device):
    """Whoever does what no instrument can. The world follows, whether or not they are real."""

    role = "operator"

    def __init__(
        self, site: Site, backend: OperatorBackend | None, supplies: Mapping[str, Any]
    ) -> None:
        super().__init__(site)
        self._backend, self._supplies = backend, supplies

    def prepare(self, draw: Draw) -> None:
        """Undo what was done in the last run, as the next starts from the bench as described."""
        if self._backend:
            with self.site.world.reading() as world:
                settings, seed = world.settings, world.seed
            self._backend.prepare(settings, draw, seed)

    def perform(self, step: Operate) -> None:
        with self.site.world.reading() as world:
            settings, draw = world.settings, world.draw
        settings.operated(step)  # refuses a step that makes no sense on this bench
        with ExitStack() as stack:
            if step.rewires:
                switched = step.action == "switch"
                name = settings.bench.sources[step.source or ""].supply if switched else step.supply
                stack.enter_context(self._supplies[settings.supply_named(name)].unpowered())
            if self._backend:
                self._backend.perform(step, settings, draw)
            with self.site.world.changing() as world:
                world.operate(step)
        self.site.timekeeper.watchdog.raise_fault()

    def place(self, source: str) -> None:
        """Put a source where this run has it."""
        self.perform(Operate(action="place", source=source))

    def switch(self, coil: str) -> None:
        self.perform(Operate(action="switch", source=coil))

    def reverse(self, supply: str | None = None) -> None:
        self.perform(Operate(action="reverse", supply=supply))

    def turn(self, angle: float) -> None:
        """Turn each sensor about z, to `angle` (rad) from where the bench has it."""
        if not np.isfinite(angle):
            raise InputError(f"{self.name}: cannot turn to {angle}")
        self.perform(Operate(action="turn", angle=np.array(angle)))
