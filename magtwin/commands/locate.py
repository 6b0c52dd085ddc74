"""`magtwin locate`."""

from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

import solvers
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.commands.verdict import verdict
from magtwin.console import Flag, Json, Overwrite, emit, note, progress
from solvers.tracks import Track
from twin.tables import check_output, write_table

_SHOWN_ROWS = 100
_WORTH_CORRECTING = 0.004


def locate(
    readings: Path,
    /,
    *,
    sensors: Path | None = None,
    calibration: Path | None = None,
    magnets: int | None = None,
    moment: Annotated[float | None, Parameter(name=["--moment-am2", "--moment-Am2"])] = None,
    background: str = "auto",
    self_calibrate: Flag = False,
    tolerance_percent: float = 5,
    out: Path | None = None,
    overwrite: Overwrite = False,
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> int:
    """Track magnets through a table of readings. Exits with 1 if the track cannot be trusted.

    Parameters
    ----------
    readings
        A table with one row for each moment, and columns such as s1_Bx_uT.
    sensors
        A table of the sensors' positions, such as sensor,x_mm,y_mm,z_mm.
    calibration
        A file from `magtwin calibrate array`. Its positions replace those of --sensors.
    magnets
        How many magnets there are, up to 8. Each keeps its number from row to row.
    moment
        The strength of each magnet in A·m², if it is known to about 1%.
    background
        none, uniform (one field for all rows), per-sensor (each one's offsets too) or per-row.
        auto keeps of uniform and per-sensor what the sensors' gain and axis errors do not explain,
        and takes per-row for a field that changes.
        Or a table of readings with the magnet away, to subtract.
    self_calibrate
        Correct the sensors' errors of gain, axis and place, as the recording itself shows them.
    tolerance_percent
        The share of the signal that the sensors' errors may leave unexplained.
    out
        Write every row to a .csv, .tsv, .npz or .mat file.
    """
    if out:
        check_output(out, overwrite)
    with progress("Locating") as advance:
        track = solvers.locate(
            readings,
            sensors,
            magnets=magnets,
            moment=moment,
            calibration=calibration,
            background=background,
            self_calibrate=self_calibrate,
            tolerance=tolerance_percent / 100,
            table=table,
            progress=advance,
        )
    if out:
        write_table(out, _flat(track.columns()), overwrite)
    reasons = track.reason
    for reason in dict.fromkeys(reasons[~track.ok]):
        first, *others = track.lines[reasons == reason]
        more = f" and {len(others):,} more" if others else ""
        note(f"{readings}, line {first}{more}: not ok, as {reason}")
    result = track.columns() | {
        "background": track.background_kind,
        "background_T": track.background[slice(None) if track.background_kind == "per-row" else 0],
        "background_note": track.background_note,
        "offsets_T": track.offsets,
        "sensor_error": track.sensor_error,
        "left_out": [*compress(track.sensors, track.left_out)],
        "reference_error_rms_m": track.reference_error,
        "objection": track.objection,
    }
    if as_json:
        note(track.background_note)
    summary = _summary(track, self_calibrate)
    emit(result, "\n".join([*summary, f"Wrote {out}."] if out else _rows(track) + summary), as_json)
    return verdict(readings, track.objection)


def _flat(columns: dict[str, Any]) -> dict[str, Any]:
    """Several magnets get columns of their own, such as magnet2_position_x_m."""
    if columns["position_m"].ndim < 3:
        return columns
    own = {key: columns.pop(key) for key in ("position_m", "moment_Am2", "position_error_m")}
    count = own["position_m"].shape[1]
    return columns | {f"magnet{k + 1}_{key}": own[key][:, k] for k in range(count) for key in own}


def _rows(track: Track) -> list[str]:
    """A line for each magnet in each row."""
    names = ("x mm", "y mm", "z mm", "± mm", "mx A·m²", "my A·m²", "mz A·m²")
    lines = ["  line" + "".join(f"{name:>11}" for name in names) + "  ok"]
    errors, oks = track.position_error, track.ok
    for index in np.ndindex(errors[:_SHOWN_ROWS].shape):
        millimetres = np.append(track.position[index], errors[index]) * 1e3
        cells = [f"{x:11.2f}" if abs(x) < 1e7 else f"{x:11.2g}" for x in millimetres]
        cells += [f"{part:11.4g}" for part in track.moment[index]]
        line = "" if any(index[1:]) else track.lines[index[0]]
        lines.append(f"{line:>6}{''.join(cells)}  {'yes' if oks[index[0]] else 'no'}")
    if (hidden := len(track.lines) - _SHOWN_ROWS) > 0:
        lines.append(f"... and {hidden:,} more rows; --out or --json gives them all")
    return lines


def _summary(track: Track, is_corrected: bool) -> list[str]:
    lines = [f"{track.ok.sum():,} of {len(track.lines):,} rows are ok.", track.background_note]
    if track.reference_error is not None:
        error = f"{track.reference_error * 1e3:.3g} mm RMS"
        lines.append(
            f"{'They' if track.ok.any() else 'The fits'} lie {error} from the known positions."
        )
    errors = f"gain and axis errors of {track.sensor_error:.1%} RMS"
    if is_corrected and track.sensor_error >= 0:
        lines.append(f"Corrected the sensors' {errors}.")
    elif track.ok.mean() > 0.5 and track.sensor_error > _WORTH_CORRECTING:
        lines.append(f"The sensors show {errors}, which --self-calibrate corrects.")
    return lines
