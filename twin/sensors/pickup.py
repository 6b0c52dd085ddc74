"""The pickup coil, read as a voltage or through a lock-in amplifier."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from twin.numerics.arrays import Complexes, Floats
from twin.numerics.samples import Samples
from twin.parts import Angle, PlacedError, Quantity, default
from twin.poses import about_z, compose, rotate, rotation_matrix
from twin.scene import field_by_run
from twin.schema.errors import InputError
from twin.sensors.array import Channel, SensorArray
from twin.sensors.disc import DiscRule
from twin.sensors.noise import digitise
from twin.sensors.sensor import Memory
from twin.sensors.surroundings import Mounted, Surroundings
from twin.sources.drives import Drive, Square, same_frequency

_STEP = 1e-4  # Of the shortest period. The difference then gives a sine's slope to 1e-7.
_ROUNDING = 1e-12
_EACH_HEAD = ("head", "xyz")


class Pickup(SensorArray):
    """A flat coil across each of `axes`, whose voltage is minus the rate of change of its flux.

    With `frequencies`, a lock-in gives the peak volts I and Q of I·sin ωt + Q·cos ωt at each.
    A gradiometer's two coils, and coils that are averaged, share one amplifier.
    """

    unit = "V"
    circles: ClassVar[tuple[int, int]] = 4, 32  # Of the first rule over its face, and the finest.
    imperfections = (
        *("position_error", "mounting", "gain"),
        *SensorArray.imperfections,
        *("phase", "offset", "noise", "noise_density", "step"),
    )

    axes: Literal["xyz", "xy", "xz", "yz", "x", "y", "z"] = "z"
    """The axes of each sensor's coils."""
    radius: Annotated[Floats, Quantity("length", above=0, varies=False)] | None = None
    """Of each coil."""
    turns: Annotated[Floats, Quantity(above=0, varies=False)] = default(1)
    area: Annotated[Floats, Quantity("area", above=0, varies=False)] | None = None
    """Instead of `radius`, for a coil so small that the field is uniform across it."""
    frequencies: Annotated[Floats, Quantity("frequency", (None,), above=0, varies=False)] | None = (
        None
    )
    """Those of the lock-in, which averages over each sample's 1 / `rate`."""
    null: Annotated[Floats, Quantity("fraction")] | None = None
    """The share that is left of the direct coupling from the driven coils on its own mount."""
    position_error: Annotated[Floats, Quantity("length", _EACH_HEAD)] | None = None
    """Where each head really is, less where it should be, along the carrier's axes."""
    mounting: Annotated[Floats, Quantity("angle", _EACH_HEAD)] | None = None
    """A rotation vector that turns each head from the array's axes."""
    gain: Annotated[Floats, Quantity("fraction", ("head", "axis"))] | None = None
    """The gain less 1."""
    phase: Angle | None = None
    """How far the lock-in's reference lags the drives."""
    offset: Annotated[Floats, Quantity("voltage", ("channel",))] | None = None
    noise: Annotated[Floats, Quantity("voltage", at_least=0)] | None = None
    """White noise: its RMS in each sample."""
    noise_density: Annotated[Floats, Quantity("voltage density", at_least=0)] | None = None
    """White noise at the amplifier's input: its one-sided amplitude density."""
    step: Annotated[Floats, Quantity("voltage", above=0)] | None = None
    """The size of one count."""
    range: Annotated[Floats, Quantity("voltage", above=0)] | None = None
    """Readings clip at ± this."""

    def check(self) -> None:
        super().check()
        if (self.radius is None) == (self.area is None):
            raise InputError("give either a radius or an area")
        if self.frequencies is None and self.phase is not None:
            raise PlacedError("phase", "is a lock-in's, so it needs frequencies")
        if self.frequencies is not None and not 0 < len({*self.frequencies}) == self._tones:
            raise PlacedError("frequencies", "needs one or more, all different")

    def check_sources(self, sources: Mapping[str, Mounted]) -> None:
        drives = {name: it.drive for name, it in sources.items() if it.drive}
        if self.frequencies is None:
            if stepped := [name for name, it in drives.items() if isinstance(it, Square)]:
                raise InputError(
                    f"the steps of {stepped[0]}'s square drive induce spikes that no sample would "
                    "catch; give the drive as a table with a rise time, or give frequencies"
                )
            return
        for frequency in self.frequencies:
            self._check_carried(float(frequency), drives)

    def _check_carried(self, frequency: float, drives: dict[str, Drive]) -> None:
        """The lock-in is simulated as ideal, so refuse what a real one would not separate."""
        if frequency < self.rate:
            raise PlacedError("rate", f"must not be above the lock-in's {frequency:g} Hz")
        carried = False
        for name, drive in drives.items():
            for tone in drive.tones_near(frequency):
                if same_frequency(tone, frequency).all():
                    carried = True
                elif (abs(tone - frequency) < self.rate * (1 - 1e-9)).any():
                    raise PlacedError(
                        "frequencies",
                        f"{name} is driven at {tone[0]:.9g} Hz, which a lock-in that gives "
                        f"{self.rate:g} samples a second cannot tell from {frequency:.9g} Hz",
                    )
        if not carried:
            cause = f"no source has a sine, square or tones drive that carries {frequency:g} Hz"
            raise PlacedError("frequencies", cause)

    @property
    def _tones(self) -> int:
        return 0 if self.frequencies is None else len(self.frequencies)

    @property
    def channel_count(self) -> int:
        return super().channel_count * (2 * self._tones or 1)

    @property
    def width(self) -> int:
        return (
            super().width
            * len(self.axes)
            * len(DiscRule.of(self._first_circles).weights)
            * (2 * self._tones or 3)
        )

    def rough(self) -> "Pickup":
        return _RoughPickup.model_construct(self.given, **dict(self))

    def size_of(self, axis: str) -> int:
        return self.channel_count if axis == "channel" else super().size_of(axis)

    @property
    def effective_area(self) -> float:
        """Turns times area, in m²."""
        one_turn = self.area if self.radius is None else np.pi * self.radius**2
        assert one_turn is not None
        return float(self.turns * one_turn)

    def channels(self) -> list[Channel]:
        """Coil by coil, and for a lock-in frequency by frequency, in phase then in quadrature."""
        if self.frequencies is None:
            return super().channels()
        return [
            replace(channel, component=f"{channel.component}_{frequency:.9g}Hz_{part}")
            for channel in super().channels()
            for frequency in self.frequencies
            for part in "IQ"
        ]

    def white_noise(self) -> Floats | None:
        """The RMS of the white noise in one sample, in V."""
        if self.noise_density is None:
            return self.noise
        # A mixer that gives peak volts doubles the noise's power.
        band = self.conversion_rate if self._tones else self.conversion_rate / 2
        from_density = self.noise_density * math.sqrt(band)
        return from_density if self.noise is None else np.hypot(self.noise, from_density)

    def field_noise(self) -> Floats:
        """The same for each of a lock-in's channels of `B`, in T, as (run, channel)."""
        noise = self.white_noise()
        per_volt = abs(self.as_field(np.ones(self.channel_count)))
        return np.multiply.outer(np.zeros(1) if noise is None else noise, per_volt)

    def as_field(self, volts: Floats) -> Floats:
        """A lock-in's readings (..., channel) as the mean field through each coil, in T."""
        phasors = np.ascontiguousarray(volts).view(np.complex128)
        each = phasors.reshape(*phasors.shape[:-1], -1, self._tones) / self._volts_per_tesla
        return np.asarray(each.view(np.float64).reshape(volts.shape))

    def sense(self, environment: Surroundings, samples: Samples, memory: Memory) -> Floats:
        means = self._means(self._first_circles, environment, samples, memory)
        if self.gain is not None:
            means = means * samples.spread(1 + self.gain)[:, None]
        means = np.swapaxes(self.combined(means), 1, 2)
        if self.frequencies is None:
            return np.asarray(-self.effective_area * means[..., 0])
        phasors = means * self._volts_per_tesla
        if self.phase is not None:
            phasors *= samples.spread(np.exp(1j * self.phase))[:, None, None]
        return np.ascontiguousarray(phasors).view(np.float64).reshape(len(samples), -1)

    def convert(
        self, signal: Floats, environment: Surroundings, samples: Samples, memory: Memory
    ) -> Floats:
        figures = {"offset": self.offset, "step": self.step, "limit": self.range}
        return digitise(signal, samples, memory.keys("noise"), noise=self.white_noise(), **figures)

    def _means(
        self, circles: int, environment: Surroundings, samples: Samples, memory: Memory
    ) -> Any:
        """Each coil's mean of `_signal` along its axis, (sample, frequency, head, axis).

        The samples at which a source is near a coil are taken again, on twice as many circles.
        """
        rule, runs = DiscRule.of(circles), len(samples.counts)
        turned = compose(self.frame, about_z(np.array(environment.turn)))[None, None]
        if self.mounting is not None:
            turned = compose(turned, rotation_matrix(self.mounting))
        turned = np.broadcast_to(turned, (runs, self.size_of("head"), 3, 3))
        discs = np.stack([np.roll(rule.points, axis, axis=1) for axis in self.sensed_axes])
        centres = self.head_positions + (0 if self.position_error is None else self.position_error)
        nodes = centres[..., None, None, :] + rotate(
            turned[:, :, None, None], (self.radius or 0) * discs
        )

        field, floor = self._signal(nodes.reshape(runs, -1, 3), environment, samples, memory)
        field = field.reshape(*field.shape[:2], *nodes.shape[1:])
        turned = samples.spread(turned)
        flex = environment.flexing(self.mount, memory.name, self.size_of("head"), samples)
        if flex is not None:
            turned = compose(rotation_matrix(flex), turned)
        normal = np.einsum("sfhani,shia->sfhan", field, turned[..., self.sensed_axes])
        means = rule.mean(normal)
        coarse = rule.is_too_coarse(normal, field, floor[:, None, None, None]).any(axis=(1, 2, 3))
        if circles < self.circles[1]:
            # In pieces, each of which needs no more memory than this did.
            for some in np.array_split(
                np.flatnonzero(coarse), 1 + 4 * coarse.sum() // len(samples)
            ):
                if len(some):
                    starts = np.searchsorted(some, samples.starts)
                    near = Samples(starts, samples.index[some], samples.time[some])
                    means[some] = self._means(2 * circles, environment, near, memory)
        elif coarse.any() and memory.streams.checked:
            raise InputError(
                f"sensors.{memory.name}: at {samples.time[coarse][0]:g} s a source touches or "
                "passes through the face of its coil, where the flux cannot be summed"
            )
        return means

    def _signal(
        self, nodes: Floats, environment: Surroundings, samples: Samples, memory: Memory
    ) -> tuple[Any, Floats]:
        """What `_field` gives for a lock-in, and otherwise its rate of change."""
        now, floor = self._field(nodes, environment, samples, memory)
        if self.frequencies is not None:
            return now, floor
        # A forward difference, since what changes by steps does so just as a sample begins.
        step = _STEP / max(environment.fastest_signal, self.conversion_rate)
        steps = (samples.time + step) - samples.time
        (soon, _), (later, later_floor) = (
            self._field(nodes, environment, samples.at(samples.time + n * steps), memory)
            for n in (1, 2)
        )
        change = 2 * (soon - now) - 0.5 * (later - now)
        return change / steps[:, None, None, None], (floor + later_floor) / steps

    def _field(
        self, nodes: Floats, environment: Surroundings, samples: Samples, memory: Memory
    ) -> tuple[Any, Floats]:
        """B (sample, frequency, node, 3) on the carrier, and a bound on its rounding (sample,)."""
        field: Any
        if self.frequencies is None:
            kept = memory.kept.setdefault(f"{nodes.shape[1]} nodes at {environment.turn}", {})
            field, carrier = environment.field(nodes, self.mount, samples, kept)
            field = field[:, None]
        else:
            field, carrier = environment.phasors(nodes, self.mount, samples, self.frequencies)
        floor = _ROUNDING * abs(field[:, :, 0]).sum(axis=(1, 2))
        field = field @ carrier[:, None]
        if self.null is not None:
            field -= self._nulled(self.null, nodes, environment, samples)
        return field, floor

    def _nulled(
        self, null: Floats, nodes: Floats, environment: Surroundings, samples: Samples
    ) -> Any:
        """The field (sample, frequency, node, 3) that the null takes away, on the carrier."""
        total: Any = 0.0
        starts = np.arange(len(nodes) + 1) * nodes.shape[1]
        for name, placed in environment.sources.items():
            if placed.is_driven and placed.mount == self.mount:
                field = field_by_run([placed.source], nodes.reshape(-1, 3), starts)
                field = field.reshape(nodes.shape) * ((1 - null) * placed.is_present)[:, None, None]
                strength = (
                    environment.strength(name, samples)[:, None]
                    if self.frequencies is None
                    else environment.amplitudes(name, samples, self.frequencies)
                )
                total = total + samples.spread(field)[:, None] * strength[..., None, None]
        return total

    @property
    def _first_circles(self) -> int:
        return 0 if self.radius is None else self.circles[0]

    @property
    def _volts_per_tesla(self) -> Complexes:
        assert self.frequencies is not None
        return np.asarray(-2j * np.pi * self.frequencies * self.effective_area)


class _RoughPickup(Pickup):
    circles = 2, 2
