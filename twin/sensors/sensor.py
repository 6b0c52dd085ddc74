"""What all sensors share: when they sample, and which samples they lose."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np

from twin.numerics.arrays import Floats, Ints
from twin.numerics.randomness import Keys, Streams, normal_noise, uniform_noise
from twin.numerics.samples import Block, Samples, last_index
from twin.parts import Duration, Frequency, Part, Quantity
from twin.schema.errors import InputError
from twin.sensors.low_pass import LowPass
from twin.sensors.surroundings import Mounted, Surroundings

MAX_RATE = 1e7  # Hz
MAX_OVERSAMPLING = 10_000
_POINTS_PER_CYCLE = 32  # Straight lines between this many keep a sine's amplitude to 0.3%.

Rate = Annotated[Floats, Quantity("frequency", above=0, at_most=MAX_RATE, varies=False)]


@dataclass
class Memory:
    """One sensor's random streams, and what it keeps from one block to the next."""

    name: str
    streams: Streams
    kept: dict[str, Any] = field(default_factory=dict)

    def keys(self, effect: str) -> Keys:
        return self.streams.keys(f"sensors.{self.name}/{effect}")

    def normal(self, effect: str, samples: Samples) -> Floats:
        return normal_noise(samples.spread(self.keys(effect)), samples.index)

    def uniform(self, effect: str, samples: Samples) -> Floats:
        return uniform_noise(samples.spread(self.keys(effect)), samples.index)


class Sensor(Part):
    """The base class of every sensor.

    It samples at t = k / rate from the run's start. A subclass gives `sense` and `convert`.
    """

    unit: ClassVar[str]
    polled: ClassVar[bool] = False  # Read by the operator, one value at a time.
    imperfections: ClassVar[tuple[str, ...]] = (
        *("bandwidth", "delay", "jitter", "update_rate", "dropout"),
    )

    rate: Rate
    """Samples each second. Whatever is faster than half of this aliases."""
    mount: str = "rig"
    """The frame that it is fixed to. On a bench with no rig, the rig is the ground."""
    protocol: str | None = None
    """The protocol that its emulator speaks, if not the usual one for its kind."""
    reference: bool = False
    """Its readings only label the data: they are named `reference_*`, and no method sees them."""
    bandwidth: Frequency | None = None
    """The −3 dB point of a first-order low-pass before the converter."""
    delay: Duration | None = None
    """How much older a reading is than its time stamp."""
    jitter: Duration | None = None
    """RMS error of the sampling instant."""
    update_rate: Rate | None = None
    """It converts only this often, and repeats its last value in between."""
    dropout: Annotated[Floats, Quantity("fraction", at_least=0, at_most=1)] | None = None
    """The chance that a sample is lost."""

    @abstractmethod
    def sense(self, environment: Surroundings, samples: Samples, memory: Memory) -> Floats:
        """What reaches the sensor at each instant, as a new array (sample, ...)."""

    def convert(
        self, signal: Floats, environment: Surroundings, samples: Samples, memory: Memory
    ) -> Floats:
        """The readings (sample, channel) that its electronics make of `signal`."""
        return signal.reshape(len(samples), self.channel_count)

    def rough(self) -> "Sensor":
        """A quicker model of it, if there is one, that is good to a few percent."""
        return self

    def check_sources(self, sources: Mapping[str, Mounted]) -> None:
        """Raise `InputError` if it cannot read these sources, which are drawn for a few runs."""

    @property
    def channel_count(self) -> int:
        return 1

    @property
    def width(self) -> int:
        """How many numbers it takes to compute one sample."""
        return self.channel_count

    @property
    def sources_named(self) -> list[str]:
        """The sources that its keys refer to."""
        return []

    @property
    def conversion_rate(self) -> float:
        return float(self.rate if self.update_rate is None else self.update_rate)

    def read(self, environment: Surroundings, samples: Samples, memory: Memory) -> Block:
        if not len(samples):
            return Block(samples, np.empty((0, self.channel_count)))
        conversions = samples
        if self.update_rate is not None:
            latest = last_index(samples.time, self.conversion_rate)
            conversions = Samples(samples.starts, latest, latest / self.conversion_rate)
        if self.bandwidth is None:
            instants = self._instants(conversions, conversions.index, memory)
            signal = self.sense(environment, instants, memory)
        else:
            signal = self._filtered(self.bandwidth, environment, conversions, memory)
        values = self.convert(signal, environment, conversions, memory)
        if self.dropout is not None:
            values[memory.uniform("dropout", samples) < samples.spread(self.dropout)] = np.nan
        return Block(samples, values)

    def oversampling(self, fastest: float) -> int:
        """The low-pass's steps for each conversion, where signals reach `fastest` Hz."""
        steps = math.ceil(_POINTS_PER_CYCLE * max(fastest / self.conversion_rate, 0.5))
        if steps > MAX_OVERSAMPLING:
            raise InputError(
                f"a bandwidth cannot be simulated with {fastest:g} Hz on the bench and only "
                f"{self.conversion_rate:g} samples a second; raise the rate"
            )
        return steps

    def _instants(self, samples: Samples, conversion: Ints, memory: Memory) -> Samples:
        """When the sensor really looks."""
        time = samples.time
        if self.delay is not None:
            time = time - samples.spread(self.delay)
        if self.jitter is not None:
            error = memory.normal("jitter", Samples(samples.starts, conversion, time))
            time = time + samples.spread(self.jitter) * error
        return samples if time is samples.time else samples.at(time)

    def _filtered(
        self, bandwidth: Floats, environment: Surroundings, conversions: Samples, memory: Memory
    ) -> Floats:
        steps = self.oversampling(environment.fastest_signal)
        low_pass = memory.kept.setdefault(
            "low pass", LowPass(bandwidth, steps * self.conversion_rate)
        )
        wanted = conversions.index * steps
        fine = low_pass.needs(conversions.starts, wanted)
        signal = self.sense(
            environment, self._instants(fine, -(-fine.index // steps), memory), memory
        )
        return np.asarray(low_pass.apply(signal, fine, conversions.starts, wanted))
