"""A table as magnetometer readings: fields by sensor, times and poses."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError
from twin.tables import instances
from twin.tables.cells import FIELD_UNITS, field_unit, ratio
from twin.tables.channels import AXES, TOTAL, FieldColumn, find_channels, natural_order
from twin.tables.headings import COUNTS, find_unit, key
from twin.tables.poses import ALONG, Poses
from twin.tables.table import Column, Table, some
from twin.tables.times import time_column


@dataclass(frozen=True, eq=False)
class Readings(Poses):
    """Readings in the order of a table's rows; a number that could not be read is NaN.

    `values` is (row, sensor, 3) along x, y, z, or (row, sensor, 1) for a total field, in `unit`:
    the file's own, "counts", or None where it names none. `scale` is tesla per unit, if known.
    """

    sensors: tuple[str, ...]
    values: Floats
    unit: str | None
    scale: float | None
    instance: Column | None = None
    """In a log with one sensor to a line, the column that says which."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_total(self) -> bool:
        return bool(self.values.shape[-1] == 1)

    @property
    def valid(self) -> Bools:
        """The rows in which every reading is a number."""
        return np.asarray(np.isfinite(self.values).all(axis=(1, 2)))

    @cached_property
    def field(self) -> Floats:
        """`values` in tesla."""
        if self.scale is not None:
            return self.values * self.scale
        if self.unit is None:
            fix = "names no unit for the field; give it, as in --unit uT or --unit '0.15 uT'"
        else:
            fix = f"is in {self.unit}; give the field of one, as in --unit '0.15 uT'"
        raise InputError(f"{self.table.source}: {fix}")

    def rows(self, chosen: Bools | Ints) -> "Readings":
        table = self.table.rows(chosen)
        same = dict(zip(self.table.columns, table.columns, strict=True))
        taken = tuple(same.get(column, column) for column in self.taken)
        return replace(self, table=table, values=self.values[chosen], taken=taken)

    def summary(self) -> str:
        """One line on what was read as the field, the time and the position."""
        table, unit = self.table, self.unit or "no known unit"
        unit += f" of {self.scale * 1e6:g} uT" if self.scale and self.unit == COUNTS else ""
        field = f"{'total field' if self.is_total else 'field'} {_listed(self.taken)} in {unit}"
        field += f" for each {self.instance.heading!r}" if self.instance else ""
        time = place = "none"
        with suppress(InputError):
            clock = time_column(table)
            kind = "as a clock" if clock.clock else f"in {clock.unit}".lower()
            time = f"{clock.heading!r} {kind}"
        with suppress(InputError):
            along = table.find(ALONG[:5], "length")
            if columns := self.place_columns or list(filter(None, [along])):
                default = "deg" if columns == self._fix_columns else table.options.length_unit
                place = f"{_listed(columns)} in {columns[0].unit or default or 'no known unit'}"
        logger = f" ({table.logger})" if table.logger else ""
        return f"read {table.source}{logger}: {field}; time {time}; position {place}"


def _listed(columns: Sequence[Column]) -> str:
    return some((repr(column.heading) for column in columns), 4)


def to_readings(table: Table, *, partial: bool = False) -> Readings:
    """The readings in a table. With `partial`, an axis that has no column is NaN, not an error."""
    readings = line_readings(table, partial=partial)
    return side_by_side(readings, readings.instance) if readings.instance else readings


def line_readings(table: Table, *, partial: bool = False, total: bool | None = None) -> Readings:
    """As `to_readings`, but with a row for each line. `total` picks the total or the vector."""
    table = instances.magnetometer_rows(table)
    if not (found := find_channels(table, total)):
        raise InputError(f"{table.source}: has no {'total field' if total else 'Bx, By and Bz'}")
    channels = [it._replace(column=_with_typed_units(it.column, table)) for it in found]
    dead = [channel for channel in channels if np.isnan(channel.column.values).all()]
    if {channel.sensor for channel in dead} == {channel.sensor for channel in channels}:
        table.check_numeric(dead[0].column)  # An array can spare a sensor, but not all.
    table.report_gaps([channel.column for channel in channels])
    unit, scale, factors = _common_unit(table, channels)
    names = {key(channel.sensor): channel.sensor for channel in channels}
    sensors = sorted(names.values(), key=natural_order)
    axes = [TOTAL] if channels[0].axis == TOTAL else list(AXES)
    # Filled channel by channel. With many, that is quicker while each is contiguous.
    shape = len(table), len(sensors), len(axes)
    values = np.empty(shape, order="F" if len(sensors) > 1 else "C").transpose(1, 2, 0)
    missing = {(sensor, axis) for sensor in sensors for axis in axes}
    for (sensor, axis, column), factor in zip(channels, factors, strict=True):
        sensor = names[key(sensor)]
        np.multiply(column.values, factor, out=values[sensors.index(sensor), axes.index(axis)])
        missing.remove((sensor, axis))
    if missing and not partial:
        lacking = some(f"{sensor} B{axis}".strip() for sensor, axis in sorted(missing))
        raise InputError(f"{table.source}: has no column for {lacking}")
    for sensor, axis in missing:
        values[sensors.index(sensor), axes.index(axis)] = np.nan
    if len(sensors) > 1 and not sensors[0]:
        sensors[0] = "s0" if "s1" in names else "s1"
    by_row, taken = np.ascontiguousarray(values.transpose(2, 0, 1)), [it.column for it in found]
    instance = instances.instance_column(table, by_row[:, 0], taken)
    readings = Readings(table, tuple(sensors), by_row, unit, scale, instance, taken=tuple(taken))
    logging.getLogger("twin.tables").info(readings.summary())
    return readings


def _with_typed_units(column: Column, table: Table) -> Column:
    """A column with the unit that the next column, or one called "units", gives for each row."""
    beside = [
        c for c in table.columns if c.number == column.number + 1 or c.key in ("unit", "units")
    ]
    for text in (c.text for c in beside if c.text is not None and not column.unit):
        if (unit := find_unit(text[0])) and unit.dimension == "field":
            ratios = {typed: ratio(typed, text[0]) for typed in set(text)}
            return replace(column, unit=text[0], values=column.values * [ratios[it] for it in text])
    return column


def _common_unit(
    table: Table, channels: list[FieldColumn]
) -> tuple[str | None, float | None, list[float]]:
    """The readings' unit, its size in tesla, and each channel's factor to that unit."""
    columns = [channel.column for channel in channels]
    own = [find_unit(column.unit) for column in columns]
    physical = [unit for unit in own if unit and unit.symbol != COUNTS]
    given = _given_unit(table)
    if not physical:
        symbol = COUNTS if any(own) else next(filter(None, (c.unit for c in columns)), None)
        if given is None:
            return symbol, None, [1.0] * len(own)
        if symbol and given[0] != COUNTS:
            raise InputError(
                f"{table.source}: is in {symbol}; give the field of one, as in --unit '0.15 uT'"
            )
        return symbol or given[0], given[1], [1.0] * len(own)
    unit = min(physical, key=lambda each: each.scale)
    if table.options.unit and all(own) and given != (unit.symbol, unit.scale):
        raise InputError(f"{table.source}: is in {unit.symbol}, not --unit {table.options.unit}")
    factors = []
    for column, each in zip(columns, own, strict=True):
        # One unit at the end of a header serves all of it: "x, y, z (uT)".
        shared = unit.scale if each is None and len(set(physical)) == 1 else None
        scale = each.scale if each and each.symbol != COUNTS else given[1] if given else shared
        if scale is None:
            raise InputError(
                f"{table.source}: column {column.heading!r} is not in {unit.symbol} as others "
                f"are; give its --unit, or leave it out with {table.advice(f'{column.number}=-')}"
            )
        factors.append(scale / unit.scale)
    return unit.symbol, unit.scale, factors


def _given_unit(table: Table) -> tuple[str, float | None] | None:
    """The unit that the user, the lines above the header or the logger's format gives."""
    text = table.options.unit or table.notes.get("units") or table.notes.get("unit") or ""
    if (unit := field_unit(text)) is None and table.options.unit is not None:
        raise InputError(f"--unit {text!r} is not {FIELD_UNITS}")
    return unit


def side_by_side(readings: Readings, column: Column) -> Readings:
    """Gather a log with one sensor to a line into one row for each round of the sensors."""
    labels = column.labels()
    turns = {label: turn for turn, label in enumerate(dict.fromkeys(filter(None, labels)))}
    turn = np.array([turns.get(label, -1) for label in labels])
    rows = np.flatnonzero(turn >= 0)
    if np.all(np.diff(turn[rows]) >= 0) and readings.has_time:  # One sensor after another.
        rows = rows[np.argsort(time_column(readings.table).values[rows], kind="stable")]
    starts = np.diff(turn[rows], prepend=len(turns)) <= 0
    if len(readings.sensors) > 1 or (np.all(np.diff(turn[rows]) >= 0) and starts.mean() > 0.75):
        raise instances.pick_one(readings.table, column)
    sensors = sorted(turns, key=natural_order)
    values = np.full((starts.sum(), len(turns), readings.values.shape[-1]), np.nan)
    values[np.cumsum(starts) - 1, turn[rows]] = readings.values[rows, 0]
    values = values[:, [turns[sensor] for sensor in sensors]]
    return replace(readings.rows(rows[starts]), sensors=tuple(sensors), values=values)
