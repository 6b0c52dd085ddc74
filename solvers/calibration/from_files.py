"""Calibration from tables: a tumble, an array's readings of known poses, or a flight."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from solvers.calibration.array import ArrayFit, fit_array
from solvers.calibration.level_turns import fit_level_turns
from solvers.calibration.platform import PlatformFit, fit_platform
from solvers.calibration.tumble import TumbleFit, fit_tumble
from solvers.noise.reasons import Reason, implausible, words
from solvers.table_rows import during, errors_naming, three_axis_readings
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.tables import DEFAULTS, Readings, TableOptions, match_names, read_sensors, read_table
from twin.tables.readings import line_readings


@dataclass(frozen=True)
class Tumble(TumbleFit):
    unit: str | None
    """The file's own unit, which is that of the offset and the radius."""


def calibrate_tumble(
    path: PathLike,
    *,
    sensor: str | None = None,
    start: float | None = None,
    stop: float | None = None,
    table: TableOptions = DEFAULTS,
) -> Tumble:
    """`fit_tumble` on a log, or on its part from `start` to `stop` seconds.

    A log of level turns gets `fit_level_turns`. `sensor` picks one from a log of several.
    """
    readings = three_axis_readings(path, table)
    if sensor is None and len(readings.sensors) > 1:
        names = ", ".join(readings.sensors)
        raise InputError(f"{path}: holds the sensors {names}; pick one with --sensor")
    index = match_names([sensor], readings.sensors, "--sensor", str(path))[0] if sensor else 0
    raw = np.where(during(readings, start, stop)[:, None], readings.values[:, index], np.nan)
    with errors_naming(path):
        fit = fit_tumble(raw)
    fit = fit if fit.ok else fit_level_turns(raw) or fit
    if fit.clipped.any():
        message = f"left out {fit.clipped.sum():,} rows in which the sensor clips"
        warnings.warn(f"{path}: {message}", stacklevel=2)
    if fit.ok and fit.used.sum() < 0.9 * np.isfinite(raw[~fit.clipped]).all(axis=1).sum():
        first, last = readings.table.lines[fit.used][[0, -1]]
        message = f"the offset changes during the log; this result holds for lines {first}–{last}"
        warnings.warn(f"{path}: {message}", stacklevel=2)
    if fit.ok and implausible("ambient field", fit.radius * (readings.scale or 0)):
        fit = replace(fit, reason=words(Reason.IMPLAUSIBLE))
    return Tumble(**vars(fit), unit=readings.unit)


def calibrate_array(
    readings: PathLike | Sequence[PathLike],
    sensors: PathLike,
    *,
    moment: float | None = None,
    table: TableOptions = DEFAULTS,
) -> ArrayFit:
    """`fit_array` on tables that hold the magnet's poses in true_x_mm... and true_axis_x...

    Save the result with `.calibration.save(path)`.
    """
    paths = [readings] if isinstance(readings, str | os.PathLike) else list(readings)
    if not paths:
        raise InputError("give at least one table of readings")
    tables = [three_axis_readings(path, table) for path in paths]
    array = read_sensors(sensors, table).matching(tables[0])
    poses = zip(*(_poses(each, tables[0]) for each in tables), strict=True)
    fields, positions, axes = (np.concatenate(parts) for parts in poses)
    with errors_naming(", ".join(map(str, paths))):
        return fit_array(array.positions, fields, positions, axes, moment=moment, names=array.names)


def calibrate_platform(
    path: PathLike,
    *,
    start: float | None = None,
    stop: float | None = None,
    table: TableOptions = DEFAULTS,
) -> PlatformFit:
    """`fit_platform` on a table of the time, a total field and a three-axis sensor.

    Save the result with `.calibration.save(path)`.
    """
    rows = read_table(path, table)
    total, vector = (line_readings(rows, total=is_total) for is_total in (True, False))
    if total.instance or len(total.sensors) + len(vector.sensors) > 2:
        raise InputError(f"{path}: holds several sensors of a kind; leave some out with --columns")
    values = np.where(during(total, start, stop), total.field[:, 0, 0], np.nan)
    has_places = total.place is not None and np.isfinite(total.place).mean() > 0.9
    with errors_naming(path):
        return fit_platform(
            values, vector.field[:, 0], total.time, total.place if has_places else None
        )


def _poses(readings: Readings, first: Readings) -> tuple[Floats, Floats, Floats]:
    source = readings.table.source
    if readings.reference_position is None or readings.reference_axis is None:
        raise InputError(
            f"{source}: needs the magnet's known pose, in columns such as true_x_mm, true_y_mm, "
            "true_z_mm and true_axis_x, true_axis_y, true_axis_z"
        )
    order = match_names(first.sensors, readings.sensors, first.table.source, source)
    return readings.field[:, order], readings.reference_position, readings.reference_axis
