"""A recording as a table with one row for each sample, and its export."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from twin.numerics.arrays import Floats, Ints
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.tables.formats import is_recording, read_file
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.readings import Readings, to_readings
from twin.tables.recordings import RecordingLike, load_recording, to_recording
from twin.tables.table import Column, Table, warn
from twin.tables.writers import check_output, flat_columns, write_table

MAX_VALUES = 300_000_000
_LEVELS = ("run", "unit", "setup", "placement", "role")
_UNITS = {"position": "m", "travel": "m", "along": "m", "moment": "Am2", "field": "T"}


def export(
    recording: RecordingLike,
    out: PathLike,
    *,
    runs: int | None = None,
    overwrite: bool = False,
    table: TableOptions = DEFAULTS,
) -> Path:
    """Write a recording, a dataset or a user's table, in SI, as `out`'s suffix says.

    NumPy and MATLAB files hold each variable in its own shape; CSV and TSV have a row for each
    sample. `runs` keeps only that many from the start, with their units' calibration runs.
    """
    check_output(out, overwrite)
    if runs is not None and runs < 1:
        raise InputError(f"--runs must be 1 or more, not {runs}")
    if isinstance(recording, xr.Dataset) or is_recording(recording):
        loaded = load_recording(recording, calibration=True)
    else:
        loaded = _with_poses(to_readings(read_file(recording, table), partial=True))
    loaded = loaded.isel(run=_first_runs(loaded, runs))
    _check_size(loaded, "export fewer with --runs")
    arrays: dict[str, Any]
    if Path(out).suffix.lower() in (".csv", ".tsv"):
        arrays = to_columns(loaded)
    else:
        arrays = {str(name): variable.values for name, variable in loaded.variables.items()}
        arrays |= loaded.attrs
    write_table(out, arrays, overwrite)
    return Path(out)


def _with_poses(readings: Readings) -> xr.Dataset:
    """A table as a recording, with where its sensor was, under names that the reader knows."""
    recording = to_recording(readings)
    poses: dict[str, tuple[Floats, str]] = {}
    try:
        if (place := readings.place) is not None:
            axes = "xyz"[: 2 if len(readings.place_columns) == 2 else 3]
            poses |= {axis: (values, "m") for axis, values in zip(axes, place.T, strict=False)}
        if (fixes := readings.geodetic) is not None:
            poses |= {"latitude": (fixes[:, 0], "rad"), "longitude": (fixes[:, 1], "rad")}
        if (turns := readings.quaternion) is not None:
            poses |= {f"q{axis}": (it, "1") for axis, it in zip("xyzw", turns.T, strict=True)}
    except InputError as error:
        warn(f"left out the sensor's poses: {error}")
    taken = np.arange(recording.sizes["sample"]) < recording["length"].values[:, None]
    for name, (values, unit) in poses.items():
        padded = np.full(taken.shape, np.nan)
        padded[taken] = values
        recording[name] = ("run", "sample"), padded, {"units": unit}
    return recording


def _first_runs(recording: xr.Dataset, count: int | None) -> Ints:
    """So many measurement runs, and the calibration runs of their units."""
    measures, units = recording["role"].values == "measurement", recording["unit"].values
    kept = measures & (np.cumsum(measures) <= (count or len(measures)))
    return np.flatnonzero(kept | (~measures & (np.isin(units, units[kept]) | (count is None))))


def to_table(recording: xr.Dataset, source: str) -> Table:
    """The measurement runs, as the table that their export would be read as."""
    recording = recording.isel(run=recording["role"].values == "measurement")
    _check_size(recording, f"export part of {source} with --runs")
    columns = [
        Column.headed(heading, values.astype(np.float64))
        for name, array in to_columns(recording).items()
        if array.dtype.kind in "fiub"
        for heading, values in flat_columns(name, array)
    ]
    return Table(source, tuple(columns), np.arange(len(columns[0].values)) + 1)


def _check_size(recording: xr.Dataset, fix: str) -> None:
    if (size := recording["B"].size) > MAX_VALUES:
        raise InputError(f"{size:,} readings are past the limit of {MAX_VALUES:,} at once; {fix}")


def to_columns(recording: xr.Dataset) -> dict[str, NDArray[Any]]:
    """Arrays with one entry for each sample, under names that carry their unit."""
    lengths = recording["length"].values
    taken = np.arange(recording.sizes["sample"]) < lengths[:, None]
    columns = {name: np.repeat(recording[name].values, lengths) for name in _LEVELS}
    time = recording["time"].values
    if not np.isnan(time).all():
        columns["time_s"] = time[taken]
    field = recording["B"].values[taken]
    columns |= {f"{name}_T": field[:, i] for i, name in enumerate(recording["channel"].values)}
    for name, variable in _other_variables(recording):
        values, own_axis = variable.values, f"{name}_sample"
        if own_axis in variable.dims:
            values = _resampled(values, recording[f"{name}_time"].values, time)[taken]
        else:
            values = values[taken] if "sample" in variable.dims else np.repeat(values, lengths, 0)
        unit = variable.attrs.get("units") or _UNITS.get(name.partition("_")[2])
        suffix = "" if unit in (None, "1") else f"_{unit}"
        if "coil" in variable.dims:
            coils = enumerate(recording["coil"].values)
            columns |= {f"{name}_{coil}{suffix}": values[:, i] for i, coil in coils}
        elif values.ndim > 2:  # Such as three targets, which must not be named x, y and z.
            columns |= {f"{name}_{i + 1}{suffix}": values[:, i] for i in range(values.shape[1])}
        else:
            columns[name + suffix] = values
    return columns


def _other_variables(recording: xr.Dataset) -> Iterator[tuple[str, xr.DataArray]]:
    for key, variable in recording.data_vars.items():
        name = str(key)
        is_own_clock = name.endswith("_time") and name.removesuffix("_time") in recording
        if name not in ("B", "time", "valid", "length") and not is_own_clock:
            yield name, variable


def _resampled(values: Floats, own_time: Floats, time: Floats) -> Floats:
    """A sensor with a rate of its own, interpolated to the field's instants."""
    flat = values.reshape(*own_time.shape, -1)
    result = np.full((*time.shape, flat.shape[-1]), np.nan)
    for run, column in np.ndindex(len(flat), flat.shape[-1]):
        if (known := np.isfinite(own_time[run])).any():
            result[run, :, column] = np.interp(
                time[run], own_time[run, known], flat[run, known, column]
            )
    return result.reshape(*time.shape, *values.shape[2:])
