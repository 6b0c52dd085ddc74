"""Tracking a magnet through a table of an array's readings."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.calibration.array import ArrayCalibration
from solvers.dipole.background import BACKGROUNDS
from solvers.dipole.fit import Progress
from solvers.dipole.layout import Layout
from solvers.dipole.track import TrackFit, fit_track
from solvers.noise.diagnosis import in_words
from solvers.noise.reasons import APART, TOLERANCE, Reason, listed
from solvers.table_rows import errors_naming, three_axis_readings
from twin.numerics.arrays import Floats, Ints
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.tables import DEFAULTS, Readings, TableOptions, match_names, read_sensors
from twin.tables.formats import is_recording

_FEW = 0.2  # With a smaller share of rows ok, those few may well be so by chance.


@dataclass(frozen=True)
class Track(TrackFit):
    """The fit of each row of a table."""

    lines: Ints
    """The line of the file that each row came from."""
    time: Floats | None
    reference_error: float | None
    """The RMS distance of the rows that fit from the table's own known positions, if any."""
    sensors: tuple[str, ...]
    """The names of those that gave readings."""
    objection: str
    """Why the track as a whole cannot be trusted, or empty."""

    @property
    def reason(self) -> NDArray[np.object_]:
        reasons = in_words(self.code, self.sensor, self.sensors)
        reasons[self.code == Reason.DISAGREES] = self.objection
        return reasons

    def columns(self) -> dict[str, Any]:
        """One entry for each row, under names that carry their unit."""
        return ({} if self.time is None else {"time_s": self.time}) | {
            "position_m": self.position,
            "moment_Am2": self.moment,
            "position_error_m": self.position_error,
            "misfit": self.misfit,
            "ok": self.ok,
            "reason": self.reason,
        }


def locate(
    readings: PathLike,
    sensors: PathLike | None = None,
    *,
    magnets: int | None = None,
    moment: ArrayLike | None = None,
    calibration: PathLike | ArrayCalibration | None = None,
    background: PathLike | ArrayLike = "auto",
    self_calibrate: bool = False,
    tolerance: float = TOLERANCE,
    table: TableOptions = DEFAULTS,
    progress: Progress = None,
) -> Track:
    """Fit a dipole to each row of `readings`. A bad row is not `ok`, and costs no other row.

    The geometry comes from a `calibration` if there is one, or else from the table of `sensors`.
    One of magtwin's own recordings holds its own.
    The other options are those of `fit_track`; `background` may also be a table of readings that
    were taken with the magnet away.
    """
    found = three_axis_readings(readings, table)
    if sensors is None and calibration is None and is_recording(readings):
        sensors = readings
    array = _geometry(found, sensors, calibration, table)
    recorded = isinstance(background, str | Path) and background not in BACKGROUNDS
    offsets = _empty_readings(str(background), found, table) if recorded else array.offsets
    live = _live_sensors(found)
    with errors_naming(readings):
        fit = fit_track(
            array.positions[live],
            found.field[:, live],
            magnets=magnets,
            moment=moment,
            offsets=offsets[live],
            axes=array.matrices[live],
            background="none" if recorded else background,  # type: ignore[arg-type]
            self_calibrate=self_calibrate,
            tolerance=tolerance,
            progress=progress,
        )
    if recorded:
        note = f"Subtracted each channel's median in {background!s}."
        fit = replace(fit, background_kind="given", background_note=note)
    names = tuple(found.sensors[index] for index in live)
    if fit.left_out.any():
        faulty = listed([*compress(names, fit.left_out)])
        message = "disagrees with the rest, and is left out: is its position or its column wrong?"
        warnings.warn(f"{readings}: {faulty} {message}", stacklevel=2)
    misses = _from_known_positions(found, fit)
    if objection := _far_from_known_positions(fit, misses, array.positions):
        fit.code[fit.ok] = Reason.DISAGREES
    elif not fit.ok.sum() > _FEW * len(fit.ok):
        objection = f"only {fit.ok.sum():,} of {len(fit.ok):,} rows are ok"
    return Track(
        **vars(fit),
        lines=found.table.lines,
        time=found.time if found.has_time else None,
        reference_error=float(np.sqrt(np.mean(misses**2))) if misses.size else None,
        sensors=names,
        objection=objection,
    )


def _geometry(
    readings: Readings,
    sensors: PathLike | None,
    calibration: PathLike | ArrayCalibration | None,
    options: TableOptions,
) -> ArrayCalibration:
    """The sensors in the order of the readings."""
    given = None if sensors is None else read_sensors(sensors, options).matching(readings)
    if calibration is None:
        if given is None:
            raise InputError("give the sensors' positions with --sensors, or a --calibration")
        ideal = np.tile(np.eye(3), (len(given.names), 1, 1))
        return ArrayCalibration(given.names, given.positions, ideal, 0 * given.positions, np.nan)
    if isinstance(calibration, ArrayCalibration):
        whole, source = calibration, "the calibration"
    else:
        whole, source = ArrayCalibration.load(calibration), str(calibration)
    rows = match_names(readings.sensors, whole.names, readings.table.source, source)
    if given is not None:
        shifts = np.linalg.norm(whole.positions[rows] - given.positions, axis=1)
        if shifts.max() > 0.5 * np.linalg.norm(np.ptp(given.positions, axis=0)):
            raise InputError(
                f"{source} puts sensor {given.names[shifts.argmax()]} {shifts.max() * 1e3:.3g} mm "
                f"from where {sensors} does; leave out --sensors if it is the same array"
            )
    arrays = whole.positions[rows], whole.matrices[rows], whole.offsets[rows]
    return ArrayCalibration(readings.sensors, *arrays, whole.moment)


def _empty_readings(path: str, readings: Readings, options: TableOptions) -> Floats:
    if not Path(path).exists():
        choices = ", ".join(BACKGROUNDS)
        raise InputError(f"--background {path} is not a file, nor one of {choices}")
    empty = three_axis_readings(path, options)
    rows = match_names(readings.sensors, empty.sensors, readings.table.source, path)
    if not empty.valid.any():
        raise InputError(f"{path}: no row has a number for every channel")
    return np.asarray(np.median(empty.field[empty.valid][:, rows], axis=0))


def _live_sensors(readings: Readings) -> Ints:
    """All but those with a channel that never gave a number, which would spoil every row."""
    dead = np.any(np.all(np.isnan(readings.values), axis=0), axis=1) & (len(readings) > 1)
    for index in np.flatnonzero(dead):
        message = f"sensor {readings.sensors[index]} has an empty column, and is left out"
        warnings.warn(f"{readings.table.source}: {message}", stacklevel=3)
    return np.flatnonzero(~dead)


def _from_known_positions(readings: Readings, fit: TrackFit) -> Floats:
    """The distance of each `ok` row that has one, for a lone magnet."""
    with suppress(InputError):  # Known positions are a courtesy here, and need not be readable.
        known = readings.reference_position
        if known is not None and known.shape == (len(fit.ok), 3) == (fit.position.size // 3, 3):
            misses = np.linalg.norm(fit.position.reshape(-1, 3) - known, axis=1)[fit.ok]
            return np.asarray(misses[np.isfinite(misses)])
    return np.empty(0)


def _far_from_known_positions(fit: TrackFit, misses: Floats, sensors: Floats) -> str:
    """A mirror image fits the readings as well as the truth does, and only these can show it."""
    reaches = Layout.of(sensors).distance(fit.position[fit.ok])
    if misses.size and (typical := np.median(misses)) > APART * np.median(reaches):
        return (
            f"the magnet lies {typical * 1e3:.3g} mm from the table's own known positions; "
            "check the units, the signs of the axes and the frames"
        )
    return ""
