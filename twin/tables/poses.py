"""When and where each row of a table was taken."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.tables.channels import AXES
from twin.tables.table import Column, Table
from twin.tables.times import row_times, time_column

POSITIONS = ("{}", "pos_{}", "position_{}", "{}_pos", "{}_position", "p{}", "sensor_{}")
_KNOWN = ("reference", "ref", "true", "magnet")
_REFERENCE_POSITIONS = tuple(f"{known}_{form}" for known in _KNOWN for form in POSITIONS[:3])
_REFERENCE_AXES = tuple(
    f"{known}_{form}" for known in (*_KNOWN, "") for form in ("axis_{}", "direction_{}")
)
_QUATERNIONS = ("q{}", "quat_{}", "quaternion_{}")
_HEIGHTS = ("z", "altitude", "alt", "gps altitude", "elevation", "elev", "height", "up")
_DEGREES = (("latitude", "lat", "gps lat"), ("longitude", "lon", "long", "lng", "gps lon"))
_ANGLES = (("lat", 1, "S"), ("lon", 4, "W"))  # Their limits in right angles.
_PLANS = (
    *((form.format("x"), form.format("y"), form.format("z")) for form in (*POSITIONS, "utm_{}")),
    *((east, north, "z") for east, north in (("easting", "northing"), ("east", "north"))),
)
ALONG = ("position", "distance", "station", "pos", "along", "x", "s")


@dataclass(frozen=True, eq=False)
class Poses:
    """Each is found on demand, so what a file leaves open stops only those who need it."""

    table: Table
    taken: tuple[Column, ...] = field(default=(), kw_only=True)
    """The columns that hold the field, which bare x, y and z may."""

    @cached_property
    def time(self) -> Floats:
        """(row,) seconds."""
        return row_times(self.table)

    @property
    def has_time(self) -> bool:
        with suppress(InputError):
            return bool(time_column(self.table))
        return False

    @cached_property
    def reference_position(self) -> Floats | None:
        """(row, 3) m: the source's known position, from columns such as true_x_mm."""
        return find_vector(self.table, _REFERENCE_POSITIONS, "length")

    @cached_property
    def reference_axis(self) -> Floats | None:
        """(row, 3): the source's known unit axis, from columns such as true_axis_x."""
        return normalised(find_vector(self.table, _REFERENCE_AXES))

    @cached_property
    def position(self) -> Floats | None:
        """(row, 3) m: the sensor's tracked position, which must have a height."""
        if len(self.place_columns) == 2:
            heading = self.place_columns[0].heading
            raise InputError(f"{self.table.source}: has {heading!r} but no column for z")
        return self.place

    @cached_property
    def place(self) -> Floats | None:
        """(row, 3) m, with z = 0 if there is no height. From latitude and longitude, it is east,
        north and up from the first row that has a fix."""
        columns = self.place_columns
        if (fixes := self.geodetic if columns == self._fix_columns else None) is not None:
            from pymap3d import geodetic2enu

            first = fixes[np.isfinite(fixes).all(axis=1).argmax()]
            return np.transpose(geodetic2enu(*fixes.T, *first, deg=False))
        lengths = [self.table.si(c, "length", columns[0].unit) for c in columns]
        return np.transpose([*lengths, 0 * lengths[0]][:3]) if lengths else None

    @cached_property
    def place_columns(self) -> list[Column]:
        """Those of `place`: x and y, or latitude and longitude; and any height."""
        table = replace(
            self.table, columns=tuple(c for c in self.table.columns if c not in self.taken)
        )
        for x, y, z in _PLANS:
            found = [table.find(names, "length") for names in ([x], [y], [z, *_HEIGHTS])]
            if found[0] and found[1] and (found[0].dimension or not self._fix_columns):
                return list(filter(None, found))
        return self._fix_columns

    @cached_property
    def _fix_columns(self) -> list[Column]:
        found = [self.table.find(names, "angle") for names in _DEGREES]
        return list(filter(None, [*found, self.table.find(_HEIGHTS[1:], "length")])) * all(found)

    @cached_property
    def geodetic(self) -> Floats | None:
        """(row, 3): latitude and longitude in rad, and the height in m. NaN marks no fix."""
        if not (columns := self._fix_columns):
            return None
        fixes, rows = np.zeros((3, len(self.table))), np.arange(len(self.table))
        for values, column, (name, limit, negative) in zip(fixes, columns, _ANGLES, strict=False):
            values += self.table.si(column, "angle", "deg")
            if (abs(values) > limit * np.pi / 2).any():
                fix = "for 1e-7 degrees, pass " + self.table.advice(f"{column.number}={name}_degE7")
                raise InputError(
                    f"{self.table.source}: {column.heading!r} is not in degrees; {fix}"
                )
            for letters in (c.text for c in self.table.columns if c.number == column.number + 1):
                values[letters == negative] = -abs(values[letters == negative])
        has_fix = np.isfinite(fixes).all(axis=0) & fixes.any(axis=0)  # Loggers write 0, 0 for none.
        for column in columns[2:]:  # It may come less often than the place.
            if (
                known := has_fix & np.isfinite(height := self.table.si(column, "length", "m"))
            ).any():
                fixes[2] = np.interp(rows, rows[known], height[known])
        return np.where(has_fix, fixes, np.nan).T

    @cached_property
    def quaternion(self) -> Floats | None:
        """(row, 4) as x, y, z, w (SciPy's order): the sensor's tracked rotation to the world."""
        return normalised(find_vector(self.table, _QUATERNIONS, axes="xyzw"))

    @cached_property
    def along(self) -> Floats:
        """(row,) m: the position along a survey line."""
        return self.table.quantity(ALONG, "length")


def find_vector(
    table: Table, forms: Sequence[str], dimension: str | None = None, axes: str = AXES
) -> Floats | None:
    """(row, axis) in SI, from the first of `forms` (such as "true_{}") that has columns."""
    for form in forms:
        found = {axis: table.find([form.format(axis)], dimension) for axis in axes}
        columns: list[Column] = [column for column in found.values() if column]
        if len(columns) == len(axes):
            return np.stack([table.si(column, dimension) for column in columns], axis=-1)
        if len(columns) == len(axes) - 1:
            lacking = next(form.format(axis) for axis in axes if not found[axis])
            raise InputError(
                f"{table.source}: has {columns[0].heading!r} but no column for {lacking}"
            )
    return None


def normalised(vectors: Floats | None) -> Floats | None:
    if vectors is None:
        return None
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, np.nan))
