"""Giving each device of a plan its backing."""

import gc
import math
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Generic, TypeVar, cast

import twin
from hil.backends import OperatorBackend, Source, Unhomed
from hil.devices.actuators import CurrentSource, Stage
from hil.devices.conversion import conversion
from hil.devices.device_set import DeviceSet
from hil.devices.feeds import Feed, RealClock, Timekeeper
from hil.devices.plans import OPERATOR, STAGE, Plan, parts_of
from hil.devices.protocols import Daqmx, Protocol, SensorProtocol
from hil.devices.replay import ReplaySource
from hil.devices.roles import AngleReader, Device, Operator, Site
from hil.devices.serving import plug_in, warm_up
from hil.devices.streams import Stream
from hil.drivers.console import Ask, Prompter, read_angle
from hil.drivers.daqmx import DaqmxDriver
from hil.emulators.instrument import Server, SteppedLink
from hil.transport.links import Link, open_link
from hil.virtual import (
    MirroredMotor,
    MirroredSupply,
    SharedWorld,
    WorldMotor,
    WorldOutput,
    WorldSupply,
)
from twin.bench.bench import Bench
from twin.parts import within
from twin.schema.errors import InputError
from twin.sensors import Sensor
from twin.simulation.world import SteppedClock

_DRIVERS_TURN = 0.5  # s of a stepped clock between two looks at the drivers


D = TypeVar("D", bound=DeviceSet)


class Builder(Generic[D]):
    """Opens devices one by one. Closing `devices`, which is of the given `kind`, ends them all."""

    def __init__(
        self, bench: Bench, plan: Plan, seed: int | None, realtime: bool, ask: Ask, kind: type[D]
    ) -> None:
        self.bench, self.plan, self.parts, self.ask = bench, plan, parts_of(bench), ask
        self._open_recording = cache(partial(twin.open_dataset, calibration=True))
        if seed is None:
            replayed = [self._open_recording(w.recording) for w in plan.values() if w.recording]
            seed = int(replayed[0].attrs.get("seed", 0)) if replayed else 0
        stepped = not realtime and all(wiring.backing != "real" for wiring in plan.values())
        if not stepped:
            warm_up(bench)
        self.clock = SteppedClock() if stepped else RealClock()
        self.keeper = Timekeeper(self.clock, stepped)
        self.world = SharedWorld(bench, seed, self.clock)
        self.devices = kind(bench, seed, self.keeper, self.world)
        self.closing = self.devices.closing
        if not stepped:
            # A full collection of all that is loaded stops every thread for longer than a port's
            # buffer lasts. Frozen objects are left out of it.
            gc.freeze()
            self.closing.callback(gc.unfreeze)
        self._locks: dict[str, threading.RLock] = {}
        self._links: dict[str, Link] = {}
        self._feeds: dict[str, Feed] = {}

    def device(self, name: str) -> Device:
        wiring, part = self.plan[name], self.parts[name]
        protocol = getattr(wiring, "protocol", None)
        lock = self._locks.setdefault(wiring.port or name, threading.RLock())
        site = Site(name, wiring.backing, protocol, self.keeper, self.world, lock)
        if name == OPERATOR:
            return Operator(site, self._operator, self.devices)
        if name == STAGE:
            return self._stage(site)
        if not isinstance(part, Sensor):
            return self._supply(site)
        if part.polled:
            return AngleReader(site, self._angle(site, part))
        return self._stream(site, part)

    @cached_property
    def _operator(self) -> OperatorBackend | None:
        wiring = self.plan[OPERATOR]
        if isinstance(wiring, Protocol):
            return cast(OperatorBackend, wiring.driver(self._link(OPERATOR, wiring), None))
        ask = {"real": self.ask, "emulated": lambda prompt: ""}.get(wiring.backing)
        return ask and Prompter(self.bench, ask)

    def _stage(self, site: Site) -> Stage:
        if not (driver := self._driver(site)):
            return Stage(site, WorldMotor(self.world))
        is_real = site.backing == "real"
        if isinstance(driver, Unhomed) and not driver.is_located:
            if is_real:  # so it takes a real person, whoever does the operator's other work
                person = self._operator if self.plan[OPERATOR].backing == "real" else None
                (person or Prompter(self.bench, self.ask)).return_stage(driver.forward)
            driver.zero()
        motor = MirroredMotor(driver, WorldMotor(self.world)) if is_real else driver
        return Stage(site, motor, getattr(driver, "halt", None))

    def _supply(self, site: Site) -> CurrentSource:
        if not (driver := self._driver(site)):
            return CurrentSource(site, WorldSupply(self.world, site.name))
        mirrored = MirroredSupply(driver, WorldOutput(self.world, site.name))
        supply = mirrored if site.backing == "real" else driver
        return CurrentSource(site, supply, getattr(driver, "halt", None))

    def _driver(self, site: Site) -> Any:
        """None for a virtual actuator, or a replayed one: the procedure repeats its commands."""
        wiring = self.plan[site.name]
        if not isinstance(wiring, Protocol):
            return None
        with site.lock:  # the watchdog may be using its link for another channel
            return wiring.driver(self._link(site.name, wiring), self.parts[site.name])

    def _angle(self, site: Site, sensor: Sensor) -> Callable[[], float]:
        name = site.name
        if site.protocol:
            stream = self._stream(site, sensor)
            return lambda: float(stream.read(1 / stream.rate).values[0, 0])
        if site.backing == "replay":
            tape = self._replay(name)
            return lambda: float(tape.play(1)[0, 0])
        if site.backing == "virtual":
            return lambda: self.world.read_once(name)

        def typist(prompt: str) -> str:
            return f"{math.degrees(self.world.read_once(name)):.9f}"

        return lambda: read_angle(name, self.ask if site.backing == "real" else typist)

    def _stream(self, site: Site, sensor: Sensor) -> Stream:
        name, wiring = site.name, self.plan[site.name]
        if site.backing == "replay":
            return Stream(site, sensor, self._feed(name, lambda: self._replay(name)))
        if not isinstance(wiring, SensorProtocol):
            return Stream(site, sensor, self._feed(name, lambda: self.world.source(name)))
        columns = wiring.channels
        if isinstance(wiring, Daqmx):
            feed, columns = self._card(name, wiring, sensor)
        else:
            feed = self._feed(wiring.port or name, lambda: self._instrument(name, wiring))
        return Stream(site, sensor, feed, conversion(name, wiring, sensor, feed.source, columns))

    def _instrument(self, name: str, wiring: SensorProtocol) -> Source:
        """One driver for all the sensors on a port."""
        driver: Source = wiring.driver(self._link(name, wiring), self.parts[name])
        for other, sharer in self.plan.items():
            if isinstance(sharer, SensorProtocol) and wiring.port and sharer.port == wiring.port:
                sharer.claim(driver, self.bench.sensors[other])
        return driver

    def _replay(self, name: str) -> ReplaySource:
        tape = ReplaySource(self.world, name, self._open_recording(self.plan[name].recording))
        self.devices.tapes.append(tape)
        return tape

    def _card(self, name: str, wiring: Daqmx, sensor: Sensor) -> tuple[Feed, list[int]]:
        if wiring.backing != "real":
            raise InputError(f"devices.{name}: daqmx has no emulator")
        sharing = {key: each for key, each in self.plan.items() if isinstance(each, Daqmx)}
        if len({(each.range_V, each.terminals) for each in sharing.values()}) > 1:
            raise InputError(f"devices.{name}: all daqmx devices need one range_V and terminals")
        inputs = [each.inputs for each in sharing.values()]
        options = (float(sensor.rate), wiring.range_V, wiring.terminals, float(wiring.timeout))
        feed = self._feed("daqmx://", lambda: DaqmxDriver(name, self.clock, inputs, *options))
        assert isinstance(feed.source, DaqmxDriver)
        return feed, feed.source.columns[list(sharing).index(name)]

    def _feed(self, key: str, open_source: Callable[[], Source]) -> Feed:
        if key not in self._feeds:
            self._feeds[key] = feed = Feed(open_source())
            self.closing.callback(feed.close)
            self.keeper.add(feed)
        return self._feeds[key]

    def _link(self, name: str, wiring: Protocol) -> Link:
        if wiring.backing == "emulated":
            return self._emulated_link(name, wiring)
        url = wiring.url or ""
        if url not in self._links:
            self._links[url] = open_link(name, url, self.clock, wiring.baud)
            self.closing.callback(self._links[url].close)
        return self._links[url]

    def _emulated_link(self, name: str, wiring: Protocol) -> Link:
        with within(f"devices.{name}"):
            instrument = plug_in(self.world, name, wiring, self.devices.seed, "socket")
        self.closing.callback(instrument.unplug)
        self.devices.emulators[name] = instrument
        link = open_link(name, instrument.url, self.clock, wiring.baud)
        self.closing.callback(link.close)
        if self.keeper.stepped:
            self.keeper.stride = _DRIVERS_TURN
            return SteppedLink(link, instrument)
        self.closing.callback(Server([instrument]).close)
        return link
