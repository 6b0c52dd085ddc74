"""`load_recording`: users' tables, and magtwin's own files, as one kind of recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from twin.bench.parsing import built_in_benches
from twin.bench.question import Question
from twin.datasets.reading import open_dataset
from twin.numerics.arrays import Floats, Ints
from twin.numerics.randomness import Level
from twin.recording.layout import new_recording, padding
from twin.recording.netcdf import open_recording
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.sensors.array import Channel
from twin.tables.answers import Answers, known_answers
from twin.tables.channels import AXES, TOTAL
from twin.tables.formats import is_recording, read_file
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.readings import Readings, to_readings
from twin.tables.sensors import Sensors, match_names
from twin.tables.table import Table, some
from twin.tables.times import time_columns

if TYPE_CHECKING:
    from twin.bench.bench import Bench

RecordingLike: TypeAlias = xr.Dataset | PathLike

_DIMENSIONS = {"m": "length", "rad": "angle", "T": "field"}
_MOST_PADDING = 20  # Padded size over true size, past which runs are too unequal to stack.


def load_recording(
    source: RecordingLike,
    bench: "Bench | None" = None,
    table: TableOptions = DEFAULTS,
    *,
    calibration: bool = False,
) -> xr.Dataset:
    """A recording from a `.nc` file, a dataset's folder, or any table that `read_file` takes.

    With a `bench`, the channels are the bench's, in its order, and a table is cut into the
    bench's runs. A table's known poses become `reference_*`. `calibration` is `open_dataset`'s.
    """
    if isinstance(source, xr.Dataset):
        return _with_channels_of(bench, source, "the recording")
    if not is_recording(source):
        return to_recording(to_readings(read_file(source, table), partial=True), bench)
    if Path(source).is_dir():
        opened = open_dataset(source, calibration=calibration)
    else:
        opened = open_recording(source)
    return _with_channels_of(bench, opened, str(source))


def is_bench(name: PathLike) -> bool:
    """Whether a name is a bench's, and not that of data.

    A bare word that names no file is taken for a misspelt bench, for the sake of the message.
    """
    if isinstance(name, str) and name in built_in_benches():
        return True
    return Path(name).suffix.lower() == ".toml" or not (Path(name).exists() or Path(name).suffix)


def _with_channels_of(bench: "Bench | None", recording: xr.Dataset, source: str) -> xr.Dataset:
    names = list(recording["channel"].values)
    if bench is None or (wanted := [channel.name for channel in _channels(bench)]) == names:
        return recording
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"{source}: has no channel {some(missing)} of the bench {bench.name}")
    return recording.sel(channel=wanted)


def _channels(bench: "Bench") -> list[Channel]:
    from twin.recording.assembly import channels_of

    return channels_of(bench)


def sensors_of(recording: xr.Dataset, source: str) -> Sensors:
    """The nominal names and positions of a recording's three-axis sensors."""
    axes = recording["axis"].values
    if len(axes) % 3 or not np.allclose(axes.reshape(-1, 3, 3), np.eye(3), atol=1e-9):
        raise InputError(f"{source}: its sensors do not each read x, y and z along the same axes")
    names = tuple(map(str, recording["sensor"].values[::3]))
    return Sensors(source, names, recording["position"].values[::3])


@dataclass(frozen=True)
class _Runs:
    """The rows of a table, cut into runs at `starts`."""

    starts: Ints
    rows: int

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts, append=self.rows)

    def padded(self, values: NDArray[Any]) -> NDArray[Any]:
        taken = np.arange(self.lengths.max()) < self.lengths[:, None]
        whole = padding((*taken.shape, *values.shape[1:]), values.dtype)
        whole[taken] = values
        return whole


def to_recording(readings: Readings, bench: "Bench | None" = None) -> xr.Dataset:
    """`readings` as a recording: see `load_recording`."""
    channels, field = _field(readings, bench)
    answers = known_answers(readings, (bench and bench.question) or Question())
    runs = _Runs(_run_starts(readings, answers, bench), len(readings))
    if runs.lengths.max() * len(runs.starts) > max(_MOST_PADDING * runs.rows, 10**5):
        raise InputError(f"{readings.table.source}: its runs differ too much in length; split it")
    needs_time = bench is not None or time_columns(readings.table)
    time = np.zeros(len(readings)) if runs.lengths.max() == 1 else np.full(len(readings), np.nan)
    if runs.lengths.max() > 1 and (needs_time or readings.has_time):
        time = readings.time
    padded_time = runs.padded(time)
    if bench is not None and readings.table.find(["run"]) is None:
        padded_time -= np.fmin.reduce(padded_time, axis=1, keepdims=True)
    variables = dict(_references(answers, runs, bench))
    if bench is not None:
        variables |= _measured(readings.table, runs, bench)
    indices = _indices(readings.table, runs)
    recording = new_recording(
        runs.padded(field), padded_time, runs.lengths, channels, indices, variables
    )
    if np.isnan(time).all():
        recording["valid"] = recording["B"].notnull().all("channel")
    if bench is not None:
        recording.attrs["bench"] = bench.to_toml()
        if "current" in recording:
            recording.coords["coil"] = bench.supplied_coils
    return recording


def _field(readings: Readings, bench: "Bench | None") -> tuple[list[Channel], Floats]:
    """The channels, and (row, channel) in T."""
    components = [TOTAL] if readings.is_total else list(AXES)
    has = np.asarray(~np.isnan(readings.values).all(axis=0))
    if bench is None:
        axes = np.zeros((1, 3)) if readings.is_total else np.eye(3)
        channels = [
            Channel(readings.sensors[i] or "s1", components[j], np.full(3, np.nan), axes[j])
            for i, j in np.argwhere(has)
        ]
        return channels, readings.field[:, has]
    channels, source = _channels(bench), readings.table.source
    mixed = len({channel.component == TOTAL for channel in channels}) > 1
    # `Readings` hold neither frequencies nor two kinds of sensor, so these go by their full names.
    if bench.lock_ins or (mixed and all(readings.table.find([it.name]) for it in channels)):
        own = [readings.table.need([channel.name], "field") for channel in channels]
        return channels, np.stack([readings.table.si(column, "field") for column in own], axis=1)
    names = list(dict.fromkeys(channel.sensor for channel in channels))
    rows = dict(zip(names, match_names(names, readings.sensors, bench.name, source), strict=True))
    columns = []
    for channel in channels:
        vector = readings.field[:, rows[channel.sensor]]
        if channel.component == TOTAL and has[rows[channel.sensor]].all():
            columns.append(np.linalg.norm(vector, axis=1))
            continue
        axis = components.index(channel.component) if channel.component in components else None
        if axis is None or not has[rows[channel.sensor], axis]:
            raise InputError(f"{source}: has no readings of {channel.name}, which {bench.name} has")
        columns.append(vector[:, axis])
    return channels, np.stack(columns, axis=1)


def _run_starts(readings: Readings, answers: Answers, bench: "Bench | None") -> Ints:
    """A run starts where a `run` column changes or, on a still bench, where the target moves."""
    if column := readings.table.find(["run"]):
        return _where_changed(column.values if column.text is None else column.text)
    if bench is None or bench.rig.moves:
        return np.zeros(1, np.int64)
    if np.max(bench.dry_run.recorded) * bench.rate < 1.5:
        return np.arange(len(readings))
    if "position" in answers and not (bench.question and bench.question.per_sample):
        return _where_changed(answers["position"])
    return np.zeros(1, np.int64)


def _where_changed(values: NDArray[Any]) -> Ints:
    """A row with a gap stays in the run before it."""
    values = values.reshape(len(values), -1)
    known = np.flatnonzero((values == values).all(axis=1))
    changed = (values[known[1:]] != values[known[:-1]]).any(axis=1)
    return np.append(0, known[1:][changed])


def _indices(table: Table, runs: _Runs) -> dict[Level, Ints]:
    """Each run's number at each level. Calibration runs count down from −1."""
    role = table.find(["role"])
    roles = np.array(role.labels())[runs.starts] if role else np.full(len(runs.starts), "")
    calibrates = np.char.startswith(np.char.lower(roles), "cal")
    run = np.where(calibrates, -np.cumsum(calibrates, dtype=np.int64), np.cumsum(~calibrates) - 1)
    indices: dict[Level, Ints] = {"unit": 0 * run, "setup": 0 * run, "placement": run, "run": run}
    for level in indices:
        column = table.find([level])
        given = column.values[runs.starts] if column else np.full(len(run), np.nan)
        distinct = len(np.unique(given)) == len(given) and np.array_equal(given < 0, calibrates)
        if np.all(given % 1 == 0) and (level != "run" or distinct):
            indices[level] = given.astype(np.int64)
    return indices


def _references(answers: Answers, runs: _Runs, bench: "Bench | None") -> Iterator[Any]:
    """Each has a value for each run if it holds still in them, and else one for each sample."""
    moves = bool(bench and bench.question and bench.question.per_sample)
    for name, known in answers.items():
        dims = ("target", "xyz")[3 - known.ndim :]
        steady = np.isin(_where_changed(known), runs.starts).all()
        if steady and not (dims and moves) and name != "label":
            yield f"reference_{name}", (("run", *dims), known[runs.starts])
        else:
            yield f"reference_{name}", (("run", "sample", *dims), runs.padded(known))


def _measured(table: Table, runs: _Runs, bench: "Bench") -> dict[str, Any]:
    """What else the bench records at each sample, from the columns of the same names."""
    dims = ("run", "sample")
    variables: dict[str, Any] = {}
    units = {"stage": "m", "turn": "rad"}
    for name, sensor in bench.sensors.items():
        if name not in bench.magnetometers:
            units[f"reference_{name}" if sensor.reference else name] = sensor.unit
    for name, unit in units.items():
        if table.find(aliases := [name, name.removeprefix("reference_")]):
            values = runs.padded(table.quantity(aliases, _DIMENSIONS.get(unit)))
            variables[name] = (dims, values, {"units": unit})
    has_travel = any(units[it] == "m" and not it.startswith("reference_") for it in variables)
    if bench.rig.moves and not has_travel:
        travel = table.quantity(["stage", "travel", "position", "distance"], "length")
        variables["stage"] = (dims, runs.padded(travel), {"units": "m"})
    if coils := bench.supplied_coils:
        shared = ["current", "i"] if len(coils) == 1 else []
        currents = [table.quantity([f"current_{coil}", *shared], "current") for coil in coils]
        variables["current"] = (
            (*dims, "coil"),
            runs.padded(np.transpose(currents)),
            {"units": "A"},
        )
    return variables
