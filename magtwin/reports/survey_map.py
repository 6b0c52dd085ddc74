"""The report of a mapped survey, and the drawing of an anomaly map."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from magtwin.reports.page import Page
from twin.motion.raster import Raster
from twin.numerics.arrays import Floats
from twin.recording.layout import bench_of
from twin.schema.errors import InputError
from twin.tables import Readings

if TYPE_CHECKING:
    from solvers.surveys.mapping.from_files import MappedSurvey
    from solvers.surveys.mapping.maps import Grid

_MOST_LABELS = 60


def draw_grid(axes: Any, grid: "Grid", label: str = "anomaly (nT)") -> None:
    """In colours that leave the strongest half percent off the scale, so that weak targets show."""
    values, half = grid.values * 1e9, (grid.x[1] - grid.x[0]) / 2 if len(grid.x) > 1 else 0.5
    limit = max(float(np.nanquantile(np.abs(values), 0.995)), 1e-3)
    extent = grid.x[0] - half, grid.x[-1] + half, grid.y[0] - half, grid.y[-1] + half
    image = axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent)
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.8, extend="both")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.grid(False)


def table_grid(readings: Readings) -> "Grid | None":
    """The map of a table's first sensor, if its positions cover an area."""
    with suppress(InputError):
        if readings.place is not None:
            field = readings.field[:, 0]
            is_vector = not readings.is_total and np.isfinite(field[:, 2]).any()
            return _grid(readings.place, field if is_vector else field[:, 0])
    return None


def recording_grid(run: xr.Dataset) -> "Grid | None":
    """The map of one run's first sensor, if its bench's rig scans an area."""
    if "bench" not in run.attrs or not isinstance((bench := bench_of(run)).rig, Raster):
        return None
    from solvers.methods.survey import heads, readings_of, survey_sensors

    with suppress(InputError):
        name = survey_sensors(bench)[0]
        positions, field = heads(bench, name, run), readings_of(bench, run, name)
        is_total = field.shape[1] == positions.shape[1]
        return _grid(positions[:, 0], field[:, 0] if is_total else field[:, :3])
    return None


def _grid(positions: Floats, field: Floats) -> "Grid | None":
    from solvers.surveys.mapping.maps import EARTH, anomaly_grid

    # In the Earth's field, the magnitude does not depend on how the sensor was held.
    if field.ndim == 2 and np.nanmedian(total := np.linalg.norm(field, axis=1)) > EARTH[0]:
        field = total
    width, length, height = np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0)
    return anomaly_grid(positions, field) if height < 0.5 * min(width, length) else None


def map_page(name: str, survey: "MappedSurvey", summary: str, table: list[list[str]]) -> Page:
    page = Page(f"Survey map: {name}")
    page.text(summary)
    caption = "The anomaly map." + " Targets have their numbers in the table." * bool(
        survey.targets
    )
    with page.figure(caption, 7.5, 6.5) as figure:
        draw_grid(axes := figure.add_subplot(), survey.anomaly)
        for is_ok, marker, label in ((True, "ko", "target, ok"), (False, "kx", "target, not ok")):
            if places := [it.position[:2] for it in survey.targets if it.ok == is_ok]:
                axes.plot(*np.transpose(places), marker, fillstyle="none", ms=5, label=label)
        if survey.targets:
            figure.legend(loc="outside upper center", ncols=2)
        for number, target in enumerate(survey.targets[:_MOST_LABELS], 1):
            axes.annotate(
                str(number), tuple(target.position[:2]), (4, 4), textcoords="offset points"
            )
    page.heading("Targets")
    page.table(table[0], table[1:])
    page.heading("What the targets leave")
    caption = "The residual, on its own scale. A compact feature here may be a missed target."
    with page.figure(caption, 7.5, 6.5) as figure:
        draw_grid(figure.add_subplot(), survey.residual, "residual (nT)")
    return page
