"""Keeping free-running sensors read while time passes."""

import math
import threading
import time
from collections.abc import Callable

import numpy as np

from hil.backends import Block, Clock, Source
from hil.devices.watchdog import PERIOD, Watchdog
from hil.errors import cause_of


class RealClock:
    """Seconds since it was made."""

    def __init__(self) -> None:
        self._zero = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._zero

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Feed:
    """Hands a source's blocks to its `outlets`: from a thread once started, else when pumped."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.outlets: list[Callable[[Block], None]] = []
        self.error: Exception | None = None
        self._newest = -math.inf
        self._closing = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self._thread.start()

    def pump(self, wait: bool = False) -> None:
        if self.error:
            return
        try:
            for block in self.source.poll(wait):
                if block.time[0] <= self._newest:  # the estimate of the device's clock has moved
                    ordered = self._newest + 1e-7 * np.arange(1, len(block.time) + 1)
                    block = block._replace(time=np.maximum(block.time, ordered))
                self._newest = block.time[-1]
                for outlet in self.outlets:
                    outlet(block)
        except Exception as error:  # raised again in the thread that waits for this feed
            self.source.health.error = cause_of(error)
            self.error = error

    def close(self) -> None:
        self._closing = True
        if self._thread:
            self._thread.join()
        self.source.close()

    def _run(self) -> None:
        while not (self._closing or self.error):
            self.pump(wait=True)


class Timekeeper:
    """Lets time pass: for real, or by moving a stepped clock and pumping the feeds."""

    def __init__(self, clock: Clock, stepped: bool) -> None:
        self.clock, self.stepped = clock, stepped
        self.feeds: list[Feed] = []
        self.watchdog = Watchdog(clock, stepped)
        # The longest step. Drivers must get their turn, to wake a device that has fallen silent.
        self.stride = 60.0 if stepped else PERIOD

    def add(self, feed: Feed) -> None:
        self.feeds.append(feed)
        if not self.stepped:
            feed.start()

    def step_towards(self, until: float) -> bool:
        """Let one stride pass at most, and say whether `until` has come."""
        now = self.clock.now()
        goal = min(until, now + self.stride)
        if self.stepped:
            self._step_to(goal)
        else:
            self._sleep_until(goal)
        self.watchdog.raise_fault()
        return until <= goal

    def _step_to(self, goal: float) -> None:
        try:
            while (due := self.watchdog.due) < goal - 1e-9:
                self._sleep_until(due)
                self.watchdog.tend()
            self._sleep_until(goal)
        finally:
            for feed in self.feeds:
                feed.pump()
        self.watchdog.tend()

    def _sleep_until(self, time: float) -> None:
        self.clock.sleep(max(time - self.clock.now(), 0.0))

    def wait(self, seconds: float) -> None:
        until = self.clock.now() + seconds
        while not self.step_towards(until):
            pass

    def raise_failure(self) -> None:
        for feed in self.feeds:
            if feed.error:
                raise feed.error
