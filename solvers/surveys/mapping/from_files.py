"""`survey_map`: a survey's table to its map and targets, and those to files."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.calibration.platform import PlatformCalibration
from solvers.surveys.mapping.maps import SurveyMap, map_survey
from solvers.surveys.mapping.places import field_direction
from solvers.surveys.mapping.tables import SurveyTable
from solvers.table_rows import during, errors_naming
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.files import PathLike, writing
from twin.tables import DEFAULTS, Readings, TableOptions, read_table, write_table
from twin.tables.times import calendar_times

_USUAL_YEAR = 2025.0  # For a survey with no date: the field turns by a few degrees a decade.
_FAR_FROM_IGRF = np.radians(15)


@dataclass(frozen=True)
class MappedSurvey(SurveyMap):
    """A `SurveyMap` of a table."""

    geodetic: Floats | None
    """(target, 2): latitude and longitude in degrees, if the table has them."""
    base_range: float | None
    """T: by how much the base station's field varied during the survey."""
    has_time: bool

    def columns(self) -> dict[str, NDArray[Any]]:
        """The targets, under names that carry their units."""
        names = {
            "position_m": "position",
            "position_error_m": "position_error",
            "depth_m": "depth",
            "moment_Am2": "moment",
            "moment_error_Am2": "moment_error",
            "peak_T": "peak",
            "ok": "ok",
            "reason": "reason",
        }
        columns = {
            key: np.array([getattr(it, name) for it in self.targets]) for key, name in names.items()
        }
        for key in ("position_m", "position_error_m", "moment_Am2", "moment_error_Am2"):
            columns[key] = columns[key].reshape(-1, 3)
        if self.geodetic is not None:
            columns |= {"latitude_deg": self.geodetic[:, 0], "longitude_deg": self.geodetic[:, 1]}
        return {"target": np.arange(len(self.targets)) + 1} | columns

    def rows(self) -> list[dict[str, Any]]:
        """`columns`, target by target, with None for what is not finite."""
        lists = {
            key: (
                np.where(np.isfinite(it), it, np.array(None)) if it.dtype.kind == "f" else it
            ).tolist()
            for key, it in self.columns().items()
        }
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]

    def save_targets(self, path: PathLike, overwrite: bool = False) -> None:
        """As GeoJSON, or as any table that `export` writes, by the suffix of `path`."""
        if not str(path).lower().endswith(".geojson"):
            write_table(path, self.columns(), overwrite)
            return
        plan = (
            self.columns()["position_m"][:, :2] if self.geodetic is None else self.geodetic[:, ::-1]
        )
        features = [
            {"type": "Feature", "geometry": {"type": "Point", "coordinates": at}, "properties": row}
            for at, row in zip(plan.tolist(), self.rows(), strict=True)
        ]
        with writing(path, overwrite) as partial:
            partial.write_text(json.dumps({"type": "FeatureCollection", "features": features}))

    def save_grid(self, path: PathLike, overwrite: bool = False) -> None:
        """The anomaly map as a table, with a row for each node that has a value."""
        grid = self.anomaly
        i, j = np.nonzero(np.isfinite(grid.values))
        columns = {"x_m": grid.x[j], "y_m": grid.y[i], "B_total_nT": grid.values[i, j] * 1e9}
        write_table(path, {key: it.round(4) for key, it in columns.items()}, overwrite)


def survey_map(
    path: PathLike,
    *,
    base: PathLike | None = None,
    platform: PathLike | PlatformCalibration | None = None,
    sensors: PathLike | None = None,
    separation: float = 0.0,
    height: float = 0.0,
    inclination: float | None = None,
    declination: float = 0.0,
    lag: float | None = None,
    start: float | None = None,
    stop: float | None = None,
    table: TableOptions = DEFAULTS,
    progress: Callable[[int, int], None] | None = None,
) -> MappedSurvey:
    """`map_survey` on a table. The arguments are the options of `magtwin survey map`, in SI."""
    for name, length in (("--separation-m", separation), ("--height-m", height)):
        if not 0 <= length < np.inf:
            raise InputError(f"{name} must be 0 or more, not {length}")
    if not abs(inclination or 0) <= np.pi / 2 or (declination and inclination is None):
        raise InputError("--inclination-deg must be from -90 to 90, and given with a declination")
    survey, base_range = SurveyTable.of(read_table(path, table), sensors, separation), None
    readings, level = survey.readings, float(np.nanmedian(survey.values))
    if lag is not None and survey.time is None:
        raise InputError(f"{path}: has no time, which --lag-s needs; give --rate-hz")
    if platform is not None:
        is_loaded = isinstance(platform, PlatformCalibration)
        survey = survey.compensated(platform if is_loaded else PlatformCalibration.load(platform))  # type: ignore[arg-type]
    if base is not None:
        survey, base_range = survey.less_base(base)
    if stack := survey.stack_height:
        survey, separation = survey.as_gradiometer(), abs(stack)
    lift = [0, 0, height * (len(readings.place_columns) == 2)]  # With no z, the ground is at 0.
    positions = np.where(
        during(readings, start, stop)[:, None, None], survey.positions + lift, np.nan
    )
    igrf = _igrf(readings) if inclination is None else None
    with errors_naming(path):
        result = map_survey(
            positions,
            survey.values,
            time=survey.time,
            direction=None if inclination is None else field_direction(inclination, declination),
            expected=igrf,
            strength=level,
            separation=separation,
            lag=lag,
            height=height,
            progress=progress,
        )
    if igrf is not None and result.direction @ igrf < np.cos(_FAR_FROM_IGRF) * np.linalg.norm(igrf):
        message = "the anomalies show another direction of the Earth's field than the IGRF's"
        warnings.warn(f"{path}: {message}; theirs was used", stacklevel=2)
    places = _geodetic(readings, np.reshape([it.position for it in result.targets], (-1, 3)))
    return MappedSurvey(
        **vars(result), geodetic=places, base_range=base_range, has_time=survey.time is not None
    )


def _first_fix(readings: Readings) -> Floats | None:
    fixes = np.empty((0, 3)) if readings.geodetic is None else readings.geodetic
    return next(iter(fixes[np.isfinite(fixes).all(axis=1)]), None)


def _igrf(readings: Readings) -> Floats | None:
    """The Earth's main field where and when the survey was made, if the table says where."""
    if (fix := _first_fix(readings)) is None:
        return None
    from twin.ambient.earth import earth_field

    year = _USUAL_YEAR
    with suppress(InputError):
        seconds = np.nanmedian(calendar_times(readings.table))
        year = min(1970 + seconds / 31_557_600, 2030) if seconds > 1e8 else year
    return earth_field(*np.degrees(fix[:2]), date=float(year))


def _geodetic(readings: Readings, positions: Floats) -> Floats | None:
    """Where the table has its own x and y, they are mapped onto its fixes."""
    if (fix := _first_fix(readings)) is None:
        return None
    from pymap3d import enu2geodetic, geodetic2enu

    assert readings.geodetic is not None and readings.place is not None
    rows = np.flatnonzero(np.isfinite(readings.geodetic + readings.place).all(axis=1))
    rows = rows[:: 1 + len(rows) // 5000]
    local = np.transpose(geodetic2enu(*readings.geodetic[rows].T, *fix, deg=False))
    own, wanted = (
        np.insert(it[:, :2] - readings.place[rows[0], :2], 2, 1, 1)
        for it in (readings.place[rows], positions)
    )
    places = wanted @ np.linalg.lstsq(own, local)[0]
    return np.asarray(np.degrees(enu2geodetic(*places.T, *fix, deg=False)[:2]).T)
