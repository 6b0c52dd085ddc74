"""Watching stages and supplies, and making the bench safe as soon as one fails.

A moving stage may stay silent for a tenth of its `timeout`. After a fault, the samples since the
last good report are marked as not valid.
"""

import math
import threading
from collections import deque
from contextlib import suppress
from typing import ClassVar, Protocol

import numpy as np

from hil.backends import Clock
from hil.devices.safety import uninterrupted
from hil.errors import DeviceError, cause_of
from twin.numerics.arrays import Bools, Floats

PERIOD = 0.1  # s between two reports; GRBL's documentation advises against asking more often


class Watched(Protocol):
    name: str
    role: ClassVar[str]
    due: float  # when it next needs tending; never, if it cannot fail
    confirmed: float  # when its last good report was asked for
    changed: threading.Event  # set when `due` has come nearer

    def tend(self, report: bool) -> None:
        """Do what is due, and with `report` ask for one anyway. Raises if the device has failed."""

    def halt(self) -> bool:
        """Tell it to stop without waiting for a reply, if it can be told so."""

    def make_safe(self) -> None: ...


class Watchdog:
    """In real time each device has a thread, so that a silent one cannot hide another's fault.

    A fault is kept until the program next waits or commands, where it is raised once.
    """

    def __init__(self, clock: Clock, stepped: bool) -> None:
        self._clock, self._stepped = clock, stepped
        self._devices: list[Watched] = []
        self._threads: list[threading.Thread] = []
        self._handling = threading.RLock()
        self._lapses: deque[tuple[float, float]] = deque(maxlen=1000)
        self._armed, self._closing = True, False
        self.fault: Exception | None = None

    def add(self, device: Watched) -> None:
        self._devices = sorted([*self._devices, device], key=lambda it: it.role != "supply")
        if not self._stepped and device.due < math.inf:
            thread = threading.Thread(target=self._run, args=[device], name="watchdog", daemon=True)
            self._threads.append(thread)
            thread.start()

    @property
    def due(self) -> float:
        return min((it.due for it in self._devices if self._armed), default=math.inf)

    @property
    def confirmed(self) -> float:
        """The time up to which every device is known to have done as it was told."""
        return min((it.confirmed for it in self._devices), default=math.inf)

    def note_lapse(self, since: float, until: float) -> None:
        """A device did not do as it was told between these times, but does again."""
        self._lapses.append((since, until))

    def in_lapse(self, times: Floats) -> Bools:
        lapsed = np.zeros(len(times), bool)
        for since, until in reversed(self._lapses.copy()) if len(times) else ():
            if until < times[0]:
                break
            lapsed |= (since <= times) & (times <= until)
        return lapsed

    def arm(self) -> None:
        """Raise a fault that is still kept; or watch again, after one that was raised."""
        with self._handling:
            self.raise_fault()
            self._armed = True

    def tend(self, report: bool = False) -> None:
        """Give each device its turn in the caller's thread, and raise any fault."""
        for device in self._devices:
            self._tend(device, report)
        self.raise_fault()

    def trip(self, fault: Exception, failed: Watched | None = None) -> None:
        """Make the bench safe. A stage that has `failed` may be silent, so it is not waited for."""
        with self._handling:
            self._armed, self.fault = False, self.fault or fault
            with suppress(DeviceError):  # whoever closes the devices learns of that
                self.make_safe(None if failed and failed.role == "supply" else failed)

    def raise_fault(self) -> None:
        if self.fault:
            with self._handling:
                fault, self.fault = self.fault, None
            if fault:
                raise fault

    def make_safe(self, unconfirmed: Watched | None = None) -> None:
        """Tell every device to stop, and only then wait for each to confirm it, supplies first."""
        causes = {}
        with uninterrupted():
            for device in [it for it in self._devices if not it.halt() or it is not unconfirmed]:
                try:
                    device.make_safe()
                except Exception as error:  # whatever one driver raises, the others must stop
                    causes[device.name] = cause_of(error)
            if causes:
                why = "; ".join(causes.values())
                raise DeviceError(", ".join(causes), f"MAY STILL BE ON OR MOVING: {why}")

    def close(self) -> None:
        self._closing = True
        for device in self._devices:
            device.changed.set()
        for thread in self._threads:
            thread.join()

    def _tend(self, device: Watched, report: bool = False) -> None:
        if self._armed and device.due < (math.inf if report else self._clock.now() + 1e-9):
            try:
                device.tend(report)
            except Exception as error:  # raised again in the thread that waits
                if self._armed:  # or else it only follows from the fault before
                    self.trip(error, device)

    def _run(self, device: Watched) -> None:
        while not self._closing:
            device.changed.clear()
            self._tend(device)
            device.changed.wait(max(device.due - self._clock.now(), 0) if self._armed else PERIOD)
