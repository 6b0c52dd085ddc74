"""The nominal geometry of an array of magnetic sensors, and the channels that it gives."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import PositiveInt

from twin.numerics.arrays import Floats
from twin.parts import Quantity, default
from twin.poses import rotate, rotation_matrix
from twin.schema.errors import InputError
from twin.sensors.sensor import Sensor

MAX_SENSORS = 100_000


@dataclass(frozen=True)
class Channel:
    """One column of `B`. Its position and axis are nominal, in the frame of what carries it."""

    sensor: str
    component: str  # x, y, z or total
    position: Floats
    axis: Floats  # A unit vector; zeros for the total field.

    @property
    def name(self) -> str:
        return f"{self.sensor}_B{'' if self.component == 'total' else self.component}"


class SensorArray(Sensor):
    """One sensor at `centre`, or several about it: give one of `positions`, `grid` and `cube`.

    A head is a place where the field is sensed: one for each sensor, two for a gradiometer.
    """

    unit = "T"

    centre: Annotated[Floats, Quantity("length", (3,), varies=False)] = default((0, 0, 0))
    """The middle of the array, in its mount's frame."""
    rotation: Annotated[Floats, Quantity("angle", (3,), varies=False)] = default((0, 0, 0))
    """A rotation vector that turns the whole array about its centre."""
    positions: Annotated[Floats, Quantity("length", (None, 3), varies=False)] | None = None
    """A list of positions, which `file` may supply."""
    grid: list[PositiveInt] | None = None
    """How many sensors along x, y and, if given, z. x runs fastest."""
    pitch: Annotated[Floats, Quantity("length", ("grid",), above=0, varies=False)] | None = None
    """The grid's spacing: one length, or one for each of its axes."""
    cube: Annotated[Floats, Quantity("length", above=0, varies=False)] | None = None
    """The side of a cube with a sensor at each corner."""
    names: list[str] | None = None
    """s1, s2 and so on by default."""
    axes: Literal["xyz", "xy", "xz", "yz", "x", "y", "z", "total"] = "xyz"
    """The components that each sensor reads, or the field's magnitude."""
    baseline: Annotated[Floats, Quantity("length", (3,), varies=False)] | None = None
    """Makes each a gradiometer: the reading at +baseline / 2 less that at −baseline / 2."""
    average: bool = False
    """Record only the mean over the sensors."""

    def check(self) -> None:
        given = [name for name in ("positions", "grid", "cube") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"give only one of {' and '.join(given)}")
        if (self.grid is None) != (self.pitch is None):
            raise InputError("grid and pitch go together")
        if self.grid is not None and self.pitch is not None:
            if not 1 <= len(self.grid) <= 3 or self.pitch.shape not in [(), (len(self.grid),)]:
                raise InputError("a grid has 1 to 3 counts, and one pitch or one for each count")
            if math.prod(self.grid) > MAX_SENSORS:
                raise InputError(f"an array holds at most {MAX_SENSORS:,} sensors")
        if self.names is not None and not len(set(self.names)) == len(self.names) == len(self):
            raise InputError(f"names needs {len(self)} different names, one for each sensor")

    def __len__(self) -> int:
        return len(self.sensor_positions)

    def size_of(self, axis: str) -> int:
        return {"head": len(self.head_positions), "axis": len(self.components), "xyz": 3}[axis]

    @property
    def components(self) -> list[str]:
        return ["total"] if self.axes == "total" else list(self.axes)

    @property
    def channel_count(self) -> int:
        return len(self.components) * (1 if self.average else len(self))

    @property
    def width(self) -> int:
        return 3 * len(self.head_positions)

    @cached_property
    def frame(self) -> Floats:
        """The rotation from the array's axes to its carrier's."""
        return rotation_matrix(self.rotation)

    @property
    def sensed_axes(self) -> list[int]:
        """The components that each head senses, before a total field is taken."""
        return [0, 1, 2] if self.axes == "total" else ["xyz".index(axis) for axis in self.axes]

    @cached_property
    def sensor_positions(self) -> Floats:
        """(sensor, 3), in the carrier's frame."""
        layout = np.zeros((1, 3))
        if self.positions is not None:
            layout = self.positions
        elif self.cube is not None:
            layout = self.cube * np.array(list(itertools.product((-0.5, 0.5), repeat=3)))[:, ::-1]
        elif self.grid is not None and self.pitch is not None:
            steps = np.indices(self.grid[::-1]).reshape(len(self.grid), -1)[::-1].T
            layout = np.pad((steps - steps.mean(0)) * self.pitch, [(0, 0), (0, 3 - len(self.grid))])
        return np.asarray(self.centre + rotate(self.frame, layout))

    @cached_property
    def head_positions(self) -> Floats:
        """(head, 3), in the carrier's frame. A gradiometer's two heads follow each other."""
        if self.baseline is None:
            return self.sensor_positions
        half = rotate(self.frame, self.baseline / 2)
        return (self.sensor_positions[:, None] + np.stack([half, -half])).reshape(-1, 3)

    def channels(self) -> list[Channel]:
        """Sensor by sensor, and within a sensor component by component."""
        names = self.names or [f"s{number + 1}" for number in range(len(self))]
        sensors = list(zip(names, self.sensor_positions, strict=True))
        if self.average:
            sensors = [("mean", self.sensor_positions.mean(axis=0))]
        axes = dict(zip("xyz", self.frame.T, strict=True)) | {"total": np.zeros(3)}
        return [
            Channel(name, component, position, axes[component])
            for name, position in sensors
            for component in self.components
        ]

    def magnitude_if_total(self, sensed: Floats) -> Floats:
        """(..., head, sensed axis) to (..., head, component)."""
        if self.axes != "total":
            return sensed
        x, y, z = np.moveaxis(sensed, -1, 0)  # A sum along so short an axis is slow.
        return np.asarray(np.sqrt(x * x + y * y + z * z)[..., None])

    def combined(self, heads: Floats) -> Floats:
        """The heads' readings (..., head, component) as channels (..., channel)."""
        if self.baseline is not None:
            heads = heads[..., 0::2, :] - heads[..., 1::2, :]
        if self.average:
            heads = heads.mean(axis=-2, keepdims=True)
        return heads.reshape(*heads.shape[:-2], math.prod(heads.shape[-2:]))
