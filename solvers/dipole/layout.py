"""Where an array's channels are and which way they point, and what that geometry leaves open."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

_FLAT = 1e-3  # An array is a line or a plane when it is this thin for its length.
_XYZ = np.eye(3)[None]
_NO_MIRROR = np.zeros(4)


class Geometry(NamedTuple):
    """A `Layout` for compiled code."""

    points: Floats
    axes: Floats
    each: int
    """Channels in a sensor."""
    centre: Floats
    radius: float
    collinear: bool
    encloses: bool
    coarse: Floats
    """A few places in and around the array, relative to its centre."""
    screen: Floats
    """A few at every scale, relative to the sensor that is explained worst."""
    singles: Floats
    units: Floats
    """Identity matrices for each channel, and for each sensor."""


@dataclass(frozen=True, eq=False)
class Layout:
    """`sensors` (n, 3) in metres. Channel k of sensor i reads `directions[i, k] · B`."""

    sensors: Floats
    directions: Floats

    @staticmethod
    def of(points: ArrayLike, axes: ArrayLike | None = None) -> "Layout":
        """Check a user's geometry. `axes` is (3,) or (n, 3) for one channel each, or (n, k, 3)."""
        sensors = np.asarray(points, dtype=np.float64)
        if sensors.ndim != 2 or sensors.shape[1] != 3 or not len(sensors):
            raise InputError(f"points must have the shape (n, 3), got {sensors.shape}")
        directions = _XYZ if axes is None else np.asarray(axes, dtype=np.float64)
        if directions.ndim < 3:
            directions = np.atleast_2d(directions)[:, None]
        if directions.shape[2:] != (3,) or len(directions) not in (1, len(sensors)):
            count = len(sensors)
            raise InputError(
                f"axes must have the shape (3,), ({count}, 3) or ({count}, k, 3), "
                f"got {np.shape(axes)}"  # type: ignore[arg-type]
            )
        # Calls on one array, row by row, share its search grid. Long paths are not worth keeping.
        build = _layout if len(sensors) <= 1000 else _layout.__wrapped__
        return build(sensors.tobytes(), directions.tobytes(), directions.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """Sensors, and channels in each."""
        return self.directions.shape[0], self.directions.shape[1]

    @cached_property
    def points(self) -> Floats:
        """(3, channel)"""
        return np.repeat(self.sensors, self.shape[1], axis=0).T.copy()

    @cached_property
    def axes(self) -> Floats:
        """(3, channel)"""
        return self.directions.reshape(-1, 3).T.copy()

    @cached_property
    def centre(self) -> Floats:
        return np.asarray(self.sensors.mean(axis=0))

    @cached_property
    def radius(self) -> float:
        return float(np.linalg.norm(self.sensors - self.centre, axis=1).max())

    @cached_property
    def visible_axes(self) -> Floats:
        """Orthonormal rows that span the directions in which some channel senses."""
        sizes, directions = np.linalg.eigh(self.axes @ self.axes.T)
        seen = sizes > _FLAT**2 * sizes[-1]
        return np.eye(3) if seen.all() else directions.T[seen]

    @cached_property
    def uniform(self) -> Floats:
        """What the channels read of a unit field along each of the `visible_axes`."""
        return self.visible_axes @ self.axes

    @cached_property
    def _thin_directions(self) -> Floats:
        centred = self.sensors - self.centre
        sizes, directions = np.linalg.eigh(centred.T @ centred)
        return np.asarray(directions.T[sizes <= _FLAT**2 * sizes[-1]])

    @property
    def collinear(self) -> bool:
        return len(self._thin_directions) > 1

    @cached_property
    def mirror(self) -> Floats | None:
        """The normal of the array's plane, if a source and its mirror image read the same.

        They do when every channel points out of the plane, or every channel lies in it.
        """
        if len(self._thin_directions) != 1:
            return None
        normal = self._thin_directions[0]
        lengths = np.linalg.norm(self.axes, axis=0)
        across = np.abs(normal @ self.axes)
        along = np.sqrt(np.maximum(lengths**2 - across**2, 0))
        if (across > _FLAT * lengths).any() and (along > _FLAT * lengths).any():
            return None
        return np.asarray(normal)

    def plane(self, side: Floats | None) -> Floats:
        """The `mirror`'s normal towards `side` and its height along that; zeros if there is none.

        With no `side` that is below the array; for an upright one, towards −y or else −x.
        """
        if self.mirror is None:
            return _NO_MIRROR
        wishes = np.concatenate([[] if side is None else side, -np.eye(3)[::-1].ravel()])
        leanings = wishes.reshape(-1, 3) @ self.mirror
        normal = self.mirror * np.sign(leanings[np.abs(leanings) > _FLAT][0])
        return np.append(normal, normal @ self.centre)

    def folded(self, positions: Floats, side: Floats | None) -> Floats:
        """`positions` mirrored to `side`, where the readings cannot tell the two sides apart."""
        plane = self.plane(side)
        depths = np.maximum(plane[3] - positions @ plane[:3], 0)
        return np.asarray(positions + 2 * depths[..., None] * plane[:3])

    def distance(self, positions: Floats) -> Floats:
        """From each position (..., 3) to the nearest sensor."""
        near, sensors = positions - self.centre, self.sensors - self.centre
        squares = ((sensors**2).sum(axis=1) - 2 * near @ sensors.T).min(axis=-1)
        return np.asarray(np.sqrt(np.maximum(squares + (near**2).sum(axis=-1), 0)))

    def reach(self, positions: Floats) -> Floats:
        """As `distance` for (..., dipole, 3), but at most half the way to another dipole."""
        gaps = np.linalg.norm(positions[..., None, :] - positions[..., None, :, :], axis=-1)
        nearest = np.where(np.eye(positions.shape[-2], dtype=bool), np.inf, gaps).min(axis=-1)
        return np.asarray(np.minimum(self.distance(positions), nearest / 2))

    @cached_property
    def _spacing(self) -> float:
        some = self.sensors[:: -(-len(self.sensors) // 32)]
        gaps = np.linalg.norm(some[:, None] - self.sensors, axis=-1)
        return float(np.where(gaps > 0, gaps, np.inf).min())

    @cached_property
    def geometry(self) -> Geometry:
        (sensors, each), radius = self.shape, self.radius
        encloses = not len(self._thin_directions) and bool(self.distance(self.centre) > radius / 2)
        inner = np.clip(self._spacing, 0.01 * radius, 0.3 * radius)
        radii = np.geomspace(inner, 4 * radius, int(np.log(4 * radius / inner)) + 2)
        return Geometry(
            *(self.points, self.axes, each, self.centre, radius, self.collinear, encloses),
            coarse=shells(radius * np.array([0.2, 0.6, 1.8]), 8),
            screen=shells(radii, 6),
            singles=np.ones((sensors * each, 1, 1)),
            units=np.tile(np.eye(each), (sensors * (1 < each <= 9), 1, 1)),
        )

    @cached_property
    def fine_offsets(self) -> Floats:
        """Places relative to the sensor that reads most, which is about the nearest to a source.

        The pattern of readings changes over a length that grows with the distance from that sensor,
        so shells in geometric steps cover every scale equally well.
        """
        inner, outer = max(0.15 * self._spacing, 0.005 * self.radius), 12 * self.radius
        return shells(np.geomspace(inner, outer, int(np.log(outer / inner) / 0.4) + 1), 32)

    @cached_property
    def fine_neighbours(self) -> Floats:
        """For each fine offset, 0 at those that probably lead to the same minimum, else 1."""
        offsets = self.fine_offsets
        radii = np.linalg.norm(offsets, axis=1)
        gaps = np.linalg.norm(offsets[:, None] - offsets, axis=-1)
        return np.where(gaps < 0.8 * np.maximum.outer(radii, radii), 0.0, 1.0)


@lru_cache(maxsize=16)
def _layout(points: bytes, axes: bytes, per_sensor: int) -> Layout:
    sensors = np.frombuffer(points).reshape(-1, 3)
    directions = np.frombuffer(axes).reshape(-1, per_sensor, 3)
    for name, array in (("points", sensors), ("axes", directions)):
        if not np.isfinite(array).all():
            raise InputError(f"{name}[{np.argwhere(~np.isfinite(array))[0, 0]}] is not finite")
    return Layout(sensors, np.broadcast_to(directions, (len(sensors), per_sensor, 3)))


def shells(radii: Floats, count: int) -> Floats:
    """A Fibonacci spiral on each sphere, twisted from one to the next."""
    index = np.arange(count) + 0.5
    height = 1 - 2 * index / count
    turn = np.pi * (3 - np.sqrt(5)) * index + np.arange(len(radii))[:, None]
    ring = np.sqrt(1 - height**2)
    unit = np.stack(np.broadcast_arrays(ring * np.cos(turn), ring * np.sin(turn), height), axis=-1)
    return np.asarray((radii[:, None, None] * unit).reshape(-1, 3))
