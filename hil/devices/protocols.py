"""Each protocol's keys in a devices file, and how it makes its driver and its emulator."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hil.backends import Clock, Motor, OperatorBackend, Source, Supply
from hil.drivers import text
from hil.drivers.frames import FramesDriver
from hil.drivers.grbl import GrblDriver
from hil.drivers.hmr2300 import Hmr2300Driver
from hil.drivers.operator import OperatorDriver
from hil.drivers.scpi import MODELS, ScpiDriver
from hil.drivers.tfmini import TfminiDriver
from hil.emulators.base import Emulator
from hil.emulators.faults import Faults
from hil.emulators.frames import FramesEmulator
from hil.emulators.grbl import GrblEmulator
from hil.emulators.hmr2300 import Hmr2300Emulator
from hil.emulators.ports import Transport
from hil.emulators.scpi import ScpiEmulator
from hil.emulators.text import TextEmulator
from hil.emulators.tfmini import TfminiEmulator
from hil.transport.frames import ChannelDescription
from hil.transport.links import Link
from hil.virtual import WorldOutput
from twin.motion import Rig
from twin.numerics.arrays import Floats
from twin.parts import Part, PlacedError, Quantity, default
from twin.schema.errors import InputError
from twin.schema.registry import Registry
from twin.sensors import Sensor
from twin.sources.drives import Supply as SupplyPart

Backing = Literal["virtual", "emulated", "real", "replay"]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_NO_RAMPS = 1e8  # mm/s²


class Wiring(Part):
    """What stands behind one device."""

    backing: Backing
    recording: str | None = None
    """What to replay."""

    @property
    def port(self) -> str | None:
        """The `url` of a real device, which others may share."""
        return getattr(self, "url", None) if self.backing == "real" else None


class Protocol(Wiring):
    """The base class of an instrument's protocol.

    A device behind a driver. `part` below is its description in the bench.
    """

    drives: ClassVar[type[Part]]

    protocol: str
    url: str | None = None
    """A serial port, or socket://HOST:PORT."""
    baud: Annotated[int, Field(gt=0)] = 115200
    timeout: Annotated[Floats, Quantity("time", above=0, at_most=600, varies=False)] = default(3)
    """How long the device may stay silent."""
    transport: Transport | None = None
    """Of its emulator."""
    faults: Faults = Field(default_factory=Faults)
    """Of its emulator."""

    def check_part(self, part: Any) -> None:
        """Refuse a device that this protocol cannot serve."""
        if not isinstance(part, self.drives):
            raise InputError(f"{self.protocol} drives a {self.drives.__name__.lower()}")

    def check_sharing(self, other: "Protocol", name: str) -> None:
        """Refuse what conflicts with the device `name`, which opens the same port first."""
        self._check_agrees(other, name, {"baud"})

    def _check_agrees(self, other: "Protocol", name: str, keys: set[str]) -> None:
        for key in type(self).model_fields:
            if key in keys & self.given and getattr(self, key) != getattr(other, key, None):
                raise PlacedError(key, f"must be the same as for {name}, which has the same url")

    def driver(self, link: Link, part: Any) -> Any:
        """A `Source`, `Motor` or `Supply` of `hil.backends`."""
        raise NotImplementedError

    def emulator(self, backend: Any, part: Any, clock: Clock, seed: int) -> Emulator:
        """The instrument's side of the bytes, on a virtual `backend`."""
        raise InputError(f"{self.protocol} has no emulator")


class SensorProtocol(Protocol):
    """The base class of a sensor's protocol."""

    drives = Sensor

    channels: list[Annotated[int, Field(ge=0, strict=True)]] | None = None
    """The instrument's channels, from 0, in the sensor's order. Sensors may share a `url`."""
    delay: Annotated[Floats, Quantity("time", varies=False)] = default(0)
    """How long before its promptest arrival a sample is taken."""
    field_per_volt: Annotated[Floats, Quantity("field", varies=False)] | None = None
    length_per_volt: Annotated[Floats, Quantity("length", varies=False)] | None = None
    length_at_zero_volts: Annotated[Floats, Quantity("length", varies=False)] = default(0)

    def check_part(self, part: Any) -> None:
        super().check_part(part)
        if self.channels is not None and len(self.channels) != part.channel_count:
            needed = f"the sensor has {part.channel_count}"
            raise PlacedError("channels", f"lists {len(self.channels)}, but {needed}")

    def check_sharing(self, other: Protocol, name: str) -> None:
        super().check_sharing(other, name)
        if isinstance(other, SensorProtocol):  # one driver reads for both
            self._check_agrees(other, name, {"protocol", "columns", "address"})
            if self.channels == other.channels:
                raise PlacedError("channels", f"must differ from those of {name}, on the same url")

    def claim(self, driver: Any, part: Sensor) -> None:
        """Tell the driver of a port, before it is first read, of each sensor that it serves."""

    def units(self, driver: Any, part: Sensor) -> list[str]:
        """The SI unit of each of the driver's channels; "" for a pure number."""
        return [si_unit(part)] * driver.width


class Frames(SensorProtocol):
    def driver(self, link: Link, part: Sensor) -> Source:
        return FramesDriver(link, float(self.timeout))

    def units(self, driver: FramesDriver, part: Sensor) -> list[str]:
        return [channel.unit for channel in driver.description.channels]

    def emulator(self, backend: Source, part: Sensor, clock: Clock, seed: int) -> Emulator:
        channels = [
            ChannelDescription(str(number), si_unit(part)) for number in range(backend.width)
        ]
        return FramesEmulator(backend, clock, channels)


class Text(SensorProtocol):
    unit: str | None = None
    """Of numbers that have none in the line: by default uT, m, deg or V."""
    columns: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Numbers in each line, if there are more than the sensor has channels."""
    motioncal: bool = False
    """Whether the emulator prints MotionCal's lines."""

    def check_part(self, part: Any) -> None:
        super().check_part(part)
        known = [*text.UNITS[si_unit(part)], "V"]
        if self._unit(part) not in known:
            raise PlacedError(
                "unit", f"must be one of {', '.join(filter(None, dict.fromkeys(known)))}"
            )

    def driver(self, link: Link, part: Sensor) -> Source:
        width = self.columns or part.channel_count
        return text.TextDriver(link, float(part.rate), width, self._unit(part), float(self.timeout))

    def claim(self, driver: text.TextDriver, part: Sensor) -> None:
        for column in set(self.channels or ()) & set(range(driver.width)):
            driver.units[column] = self._unit(part)

    def units(self, driver: Source, part: Sensor) -> list[str]:
        return ["V" if self.unit == "V" else si_unit(part)] * driver.width

    def emulator(self, backend: Source, part: Sensor, clock: Clock, seed: int) -> Emulator:
        if self.motioncal:
            _require(part, "T", 3, "MotionCal")
        return TextEmulator(backend, self._unit(part), self.motioncal)

    def _unit(self, part: Sensor) -> str:
        usual = {"T": "uT", "rad": "deg"}.get(part.unit, si_unit(part))
        return usual if self.unit is None else self.unit.replace("µ", "u").replace("μ", "u")


class Hmr2300(SensorProtocol):
    baud: Literal[9600, 19200] = 9600
    address: Annotated[int, Field(ge=0, le=99)] = 99
    """Its ID on an RS-485 bus; 99 is any."""

    def check_part(self, part: Any) -> None:
        super().check_part(part)
        _require(part, "T", 3 if self.channels is None else part.channel_count, "an HMR2300")

    def driver(self, link: Link, part: Sensor) -> Source:
        return Hmr2300Driver(link, float(part.rate), self.baud, self.address, float(self.timeout))

    def emulator(self, backend: Source, part: Sensor, clock: Clock, seed: int) -> Emulator:
        return Hmr2300Emulator(backend, self.address % 99)


class Tfmini(SensorProtocol):
    unit: Literal["cm", "mm"] = "cm"

    def check_part(self, part: Any) -> None:
        super().check_part(part)
        _require(part, "m", 1, "a TFmini")

    def driver(self, link: Link, part: Sensor) -> Source:
        return TfminiDriver(link, float(part.rate), self.unit, float(self.timeout))

    def emulator(self, backend: Source, part: Sensor, clock: Clock, seed: int) -> Emulator:
        return TfminiEmulator(backend)


class Daqmx(SensorProtocol):
    """It has no link: all such devices are read as one task."""

    inputs: str
    """As NI names them: "PXI1Slot2/ai0:23"."""
    range_V: Positive = 10.0
    terminals: Literal["DIFF", "RSE", "NRSE", "PSEUDO_DIFF"] = "DIFF"

    def check(self) -> None:
        if stray := self.given & {"url", "channels"}:
            raise PlacedError(stray.pop(), "daqmx takes inputs instead")

    def units(self, driver: Source, part: Sensor) -> list[str]:
        return ["V"] * driver.width


class Grbl(Protocol):
    drives = Rig

    axis: Literal["X", "Y", "Z"] = "X"
    home: bool = False
    """Home on connecting. Travel then counts from home, away from the switch."""
    unlock: bool = False
    """Clear an alarm on connecting, once the operator has put the stage at its start."""

    def driver(self, link: Link, part: Rig) -> Motor:
        return GrblDriver(link, self.axis, self.home, self.unlock, float(self.timeout))

    def emulator(self, backend: Motor, part: Rig, clock: Clock, seed: int) -> Emulator:
        if self.axis != "X":
            raise PlacedError("axis", "the emulator has only X")
        speed = 100.0 if part.speed_limit is None else float(part.speed_limit)
        emulator = GrblEmulator(backend, clock, (0.0, float(np.max(part.path_length()))), speed)
        emulator.homes_one_axis = self.home
        emulator.settings |= {21: 1, 22: self.home, 23: self.home, 120: _NO_RAMPS}
        emulator.reset()  # with homing enabled, it starts locked
        return emulator


class Scpi(Protocol):
    drives = SupplyPart

    baud: Annotated[int, Field(gt=0)] = 9600
    model: Literal["dp832", "e36312a", "twin"] | None = None
    """By default, what the supply says that it is."""
    channel: Literal[1, 2, 3] = 1
    compliance_V: Positive | None = None
    """The most voltage that it may use to drive the current: the bench's `voltage`, or else 5."""

    def check_sharing(self, other: Protocol, name: str) -> None:
        super().check_sharing(other, name)
        if isinstance(other, Scpi) and self.channel == other.channel:
            raise PlacedError("channel", f"must differ from that of {name}, on the same url")

    def driver(self, link: Link, part: SupplyPart) -> Supply:
        supply = ScpiDriver(
            link,
            float(part.limit),
            self.channel,
            self.compliance_V or (5.0 if part.voltage is None else float(part.voltage)),
            self.model,
            float(self.timeout),
        )
        if part.reversible and supply.model is not MODELS["twin"]:
            raise link.error("this supply cannot reverse, but the bench says reversible = true")
        return supply

    def emulator(self, backend: WorldOutput, part: SupplyPart, clock: Clock, seed: int) -> Emulator:
        model, limit = self.model or "twin", float(part.limit)
        offset = MODELS[model].error * np.random.default_rng(abs(seed)).uniform(-1, 1)
        ends = (-limit if part.reversible else 0.0, limit)
        return ScpiEmulator(
            backend,
            ends,
            model,
            self.channel,
            offset,
            lambda: backend.resistance or min(1, 1 / limit),
        )


class RemoteOperator(Protocol):
    """The operator of a bench that `emulate` serves, whose world is in another program."""

    def check_part(self, part: Any) -> None:
        if part is not None or self.backing != "real":
            raise InputError("is only for the operator of a bench that `emulate` serves")

    def driver(self, link: Link, part: None) -> OperatorBackend:
        return OperatorDriver(link, float(self.timeout))


PROTOCOLS: Registry[type[Protocol]] = Registry(
    "protocols",
    {
        "frames": "hil.devices.protocols:Frames",
        "text": "hil.devices.protocols:Text",
        "hmr2300": "hil.devices.protocols:Hmr2300",
        "tfmini": "hil.devices.protocols:Tfmini",
        "daqmx": "hil.devices.protocols:Daqmx",
        "grbl": "hil.devices.protocols:Grbl",
        "scpi": "hil.devices.protocols:Scpi",
        "operator": "hil.devices.protocols:RemoteOperator",
    },
)


def si_unit(sensor: Sensor) -> str:
    return "" if sensor.unit == "1" else sensor.unit


def _require(sensor: Sensor, unit: str, channels: int, instrument: str) -> None:
    if (sensor.unit, sensor.channel_count) != (unit, channels):
        has = f"this sensor has {sensor.channel_count} in {sensor.unit}"
        raise InputError(f"{instrument} has {channels} channel(s) in {unit}, but {has}")
