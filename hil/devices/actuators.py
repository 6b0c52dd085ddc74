"""The roles that act on the bench: the stage and the supplies.

The limits are checked here, before a backend sees the command.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from hil.backends import Motion, Motor, Start, Supply
from hil.devices.roles import Device, Site
from hil.devices.watchdog import PERIOD
from hil.errors import DeviceError
from twin.bench.circuit import Circuit, check_update_rate
from twin.numerics.samples import Samples, last_index
from twin.parts import within
from twin.schema.errors import InputError

_SETTLING = 1.0  # s for a current to reach its setting
_READBACK_AGE = 0.3  # s: how old a supply's measurement may be
_OVERDUE = 30.0  # s that a move may take beyond twice its time
_POSITION_TOLERANCE = 1e-3  # m; more than one step of any stage


class Actuator(Device, ABC):
    """Behind a driver it can fail, so it reports to the watchdog. `halt` is the driver's."""

    def __init__(self, site: Site, halt: Callable[[], None] | None) -> None:
        super().__init__(site)
        self._halt, self._watchdog = halt, site.timekeeper.watchdog
        self.has_driver = site.protocol is not None
        self.due = self.confirmed = self._report_due = site.now() if self.has_driver else math.inf
        self.changed = threading.Event()

    @abstractmethod
    def make_safe(self) -> None:
        """Leave it neither moving nor powered, and confirm that."""

    @abstractmethod
    def _report(self) -> bool:
        """Whether it does as it was told. Raises if it is not going to."""

    def halt(self) -> bool:
        if self._halt:
            with suppress(Exception):  # `make_safe` follows, and reports a failure
                self._halt()
        return self._halt is not None

    def tend(self, report: bool) -> None:
        with self._commanding():
            asked = self.site.now()
            if asked + 1e-9 >= self._report_due or (report and asked > self.confirmed):
                if self._report():
                    self.confirmed = asked
                self._report_due = self.site.now() + PERIOD
            self.due = self._report_due

    @contextmanager
    def _commanding(self) -> Iterator[None]:
        with self.site.lock:
            try:
                yield
            except DeviceError as error:
                self._health.error = error.cause
                raise DeviceError(self.name, error.cause) from error.__cause__

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """For an exchange whose failure is a fault of the device: the bench is then made safe."""
        try:
            with self._commanding():
                yield
        except DeviceError as error:
            self._watchdog.trip(error, self)
            self._watchdog.raise_fault()
            raise

    def _refuse_after_fault(self) -> None:
        """Under the lock, so that no command can undo what the watchdog is doing meanwhile."""
        if self._watchdog.fault:
            raise DeviceError(self.name, f"not commanded, as {self._watchdog.fault}")


class Stage(Actuator):
    """The motor that moves the rig.

    It has one coordinate: the travel along the rig's path, in m.
    """

    role = "stage"

    def __init__(self, site: Site, motor: Motor, halt: Callable[[], None] | None = None) -> None:
        super().__init__(site, halt)
        self._motor = motor
        self._target: float | None = None
        self._arrival = self._top_speed = 0.0
        self._has_failed = self._was_cut_short = False

    @property
    def length(self) -> float:
        with self.site.world.reading() as world:
            return float(world.draw.rig.path_length().item())

    def move(self, to: float, speed: float) -> Start:
        """Start a move, and return at once."""
        with within(self.name), self.site.world.reading() as world:
            world.draw.rig.check_move(np.array([to]), np.array([speed]))
        self._watchdog.arm()
        distance = abs(to - self.travel())
        with self._commanding():
            self._refuse_after_fault()
            self._target = None
            start = self._motor.move(to, speed)
            self._target, self._arrival = to, start.time + distance / speed + 2 * start.lag
        self._top_speed, self._was_cut_short = max(self._top_speed, speed), False
        return start

    def motion(self) -> Motion:
        with self._guarded():
            return self._checked_motion()

    def travel(self) -> float:
        return self.motion().travel

    def wait(self) -> None:
        """Return once the stage stands at its target."""
        deadline = self._arrival + max(self._arrival - self.site.now(), 0) + _OVERDUE
        while (motion := self.motion()).moving:
            if (now := self.site.now()) > deadline:
                self.stop()
                raise DeviceError(
                    self.name, f"did not arrive, and was stopped at {motion.travel:g} m"
                )
            late = now >= self._arrival - 1e-6
            self.site.timekeeper.step_towards(now + PERIOD if late else self._arrival)
        self._watchdog.raise_fault()

    def park(self, speed: float | None = None) -> None:
        """Return to the start, by default at the highest speed so far."""
        if speed := speed or self._top_speed:
            self.move(0.0, speed)
            self.wait()

    @property
    def may_park(self) -> bool:
        """Not after a fault, nor after a move was aborted: something may be in its way."""
        return self.has_driver and not (self._has_failed or self._was_cut_short)

    def halt(self) -> bool:
        self._was_cut_short |= self._target is not None and self.site.now() < self._arrival - 1e-6
        self._target = None
        return super().halt()

    def stop(self) -> None:
        """Return once the stage is known to stand still."""
        with self._commanding():
            self._target = None
            self._motor.stop()

    make_safe = stop

    def _report(self) -> bool:
        self._checked_motion()
        return True

    def _checked_motion(self) -> Motion:
        try:
            motion, target = self._motor.motion(), self._target if self.has_driver else None
            miss = 0.0 if motion.moving or target is None else abs(motion.travel - target)
            if miss > _POSITION_TOLERANCE:
                raise DeviceError(self.name, f"stopped at {motion.travel:g} m, not at {target:g} m")
        except DeviceError:
            self._has_failed = True
            raise
        return motion


class CurrentSource(Actuator):
    """A supply that feeds coils.

    `limit`, `resolution` and `error` are in A. If it is not `reversible`, the operator is.
    """

    role = "supply"

    def __init__(self, site: Site, supply: Supply, halt: Callable[[], None] | None = None) -> None:
        super().__init__(site, halt)
        self._supply = supply
        self._part = part = site.world.bench.supplies[site.name]
        self.limit, self.reversible = float(part.limit), part.reversible
        self.resolution = max(supply.step, 0.0 if part.step is None else float(part.step))
        self.error = supply.error
        self.setting: float | None = None  # None while the output is off
        self._sent = self._level = 0.0  # the setting times any drive; what the supply made of it
        self._earlier: deque[tuple[float, float]] = deque(maxlen=64)  # levels, and their ends
        self._settles_by, self._update_due, self._lapsed = -math.inf, math.inf, False

    def set(self, amperes: float) -> None:
        """Turn the output on, at the nearest current that it can give. A drive multiplies that."""
        with within(self.name):
            (circuit := self._circuit()).check(np.array([amperes]))
            if self.has_driver and circuit.drives:
                self._check_playable(circuit)
        self._watchdog.arm()
        with self._guarded():
            self._refuse_after_fault()
            if self.setting is None and self.has_driver:
                self.confirmed = self.site.now()
            self.setting = float(self._part.setting(np.array(amperes)))
            self._send(self._wanted(circuit, self.setting))
            if not circuit.drives:
                self.setting = self._level
            self.due = min(self.due, self._update_due)
        self.changed.set()

    def measure(self) -> float:
        with self._guarded():
            return self._supply.measure()

    def confirm(self) -> None:
        """Return once the current is what was set."""
        deadline = self.site.now() + _SETTLING
        while self.has_driver and self.setting is not None:
            with self._guarded():
                self._earlier.clear()
                if self._gives(amperes := self._supply.measure()):
                    self._settles_by, self._lapsed = -math.inf, False
                    break
                if self.site.now() > deadline:
                    raise self._shortfall(amperes)
            self.site.timekeeper.wait(0.05)
        self._watchdog.raise_fault()

    def tend(self, report: bool) -> None:
        with self._commanding():
            try:
                self._update()
                super().tend(report)
            except DeviceError:
                if self.setting is not None:  # or else it was halted meanwhile
                    raise
            if self.setting is not None:
                self.due = min(self.due, self._update_due)

    def halt(self) -> bool:
        self.setting = None
        return super().halt()

    def off(self) -> None:
        """Return once the output is known to be off."""
        with self._commanding():
            self.setting, self._level = None, 0.0
            self._supply.off()

    make_safe = off

    @contextmanager
    def unpowered(self) -> Iterator[None]:
        """Off while leads are changed, as a coil's current would arc. An error leaves it off."""
        setting = self.setting if self.has_driver else None
        if setting is not None:
            with self._guarded():
                self.off()
        yield
        if setting is not None:
            self.set(setting)

    def _circuit(self) -> Circuit:
        with self.site.world.reading() as world:
            return world.settings.circuit(self.name)

    def _check_playable(self, circuit: Circuit) -> None:
        first, *others = circuit.drives.values()
        check_update_rate(first, self._part.playing_rate)
        updates = Samples.between(np.zeros(1), np.array([100.0]), self._part.playing_rate)
        if len(circuit.drives) < len(circuit.coils) or any(
            (drive.waveform(updates) != first.waveform(updates)).any() for drive in others
        ):
            raise InputError(f"{' and '.join(circuit.coils)} are in series, so they need one drive")
        if self.site.world.bench.lock_ins:
            raise InputError("plays a drive in steps, which a lock-in's model cannot follow")

    def _wanted(self, circuit: Circuit, setting: float) -> float:
        """What to send now, which for a drive also says when the next update is due."""
        self._update_due = math.inf
        if not (self.has_driver and circuit.drives):
            return setting
        began, rate = self.site.world.began, self._part.playing_rate
        now = Samples.once(np.array([self.site.now() - began]))
        self._update_due = began + (last_index(now.time, rate).item() + 1) / rate
        drive = next(iter(circuit.drives.values()))
        level = circuit.held(np.array([setting]), drive, now, rate)
        return float(level.item())

    def _update(self) -> None:
        """Play the drive. Samples do not count that were taken while an update was overdue."""
        if (setting := self.setting) is None:
            return
        due, level = self._update_due, self._wanted(self._circuit(), setting)
        if level not in (self._sent, self._level):
            self._send(level)
        if (now := self.site.now()) > due + 1 / self._part.playing_rate:
            self._watchdog.note_lapse(due, now)

    def _send(self, amperes: float) -> None:
        taken = self._supply.set(amperes)
        self._earlier.append((self._level, self.site.now()))
        self._sent, self._settles_by = amperes, self.site.now() + _SETTLING
        self._level = amperes if taken is None else min(max(taken, -self.limit), self.limit)

    def _report(self) -> bool:
        if self.setting is None:
            self._lapsed = False
            return True
        # Twice, as a digit of one reply may be damaged.
        good = any(self._gives(amperes := self._supply.measure()) for _ in range(2))
        now = self.site.now()
        if not good and now > min(self._settles_by, self.confirmed + _SETTLING):
            raise self._shortfall(amperes)
        if good and self._lapsed:
            self._watchdog.note_lapse(self.confirmed, now)
        self._lapsed = not good
        return good

    def _gives(self, amperes: float) -> bool:
        since = self.site.now() - _READBACK_AGE
        levels = [self._level, *(level for level, ended in self._earlier if ended > since)]
        tolerance = 0.05 * max(map(abs, levels)) + 2 * self.error + self.resolution
        return min(levels) - tolerance <= amperes <= max(levels) + tolerance

    def _shortfall(self, amperes: float) -> DeviceError:
        causes = "a lead is open, or compliance_V is too low"
        return DeviceError(self.name, f"gives {amperes:g} A, not {self._level:g}: {causes}")
