"""`show`: one picture of a bench or of a recording."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave

import twin
from magtwin.reports import traces
from magtwin.reports.layout import draw_layout, draw_map
from magtwin.reports.metal import conductors_of, draw_spectra
from magtwin.reports.page import HALF, Page, label_log_axes, styled_figure
from magtwin.reports.survey_map import draw_grid, recording_grid, table_grid
from magtwin.scenery import Scenery, telling_run
from magtwin.wording import class_titles, measured
from twin.bench.bench import Bench
from twin.bench.loading import BenchLike
from twin.bench.question import Question
from twin.schema.errors import InputError
from twin.schema.files import PathLike, writing
from twin.tables import read_table, to_readings, to_recording
from twin.tables.formats import is_recording
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.recordings import is_bench

_SIZE = (10, 8)
_MOST_RUNS = 2000  # Of a dataset, whatever its size.
_MOST_SAMPLES = 2e7
_FEWEST_FOR_A_SPECTRUM = 16


class Panel(NamedTuple):
    """A figure by itself on a page, where panels wrap to the window; or part of a .png."""

    caption: str
    draw: Callable[[Any], None]
    width: float = HALF
    height: float = 4.3


@dataclass(frozen=True)
class Picture:
    """A figure and the facts that go with it. A notebook displays it."""

    title: str
    facts: dict[str, str]
    rows: list[list[Panel]]

    @property
    def caption(self) -> str:
        return " ".join(panel.caption for row in self.rows for panel in row)

    def draw(self, figure: Figure) -> None:
        """All the panels on one figure."""
        grid = figure.add_gridspec(len(self.rows), height_ratios=[it[0].height for it in self.rows])
        for place, row in zip(grid, self.rows, strict=True):  # type: ignore[call-overload]
            widths, whole = [it.width for it in row], figure.add_subfigure(place)
            parts = whole.subfigures(1, len(row), squeeze=False, width_ratios=widths)[0]
            for part, panel in zip(parts, row, strict=True):
                panel.draw(part)

    def add_to(self, page: Page) -> None:
        for panel in (panel for row in self.rows for panel in row):
            with page.figure(panel.caption, panel.width, panel.height) as figure:
                panel.draw(figure)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """As a page that stands alone (.html), or as the figure only (.png)."""
        check_suffix(path)
        if Path(path).suffix.lower() != ".png":
            return self._page().save(path, overwrite)
        with writing(path, overwrite) as partial:
            partial.write_bytes(self._repr_png_())
        return Path(path)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with styled_figure(*_SIZE) as figure:
            figure.suptitle(self.title, fontweight="bold")
            self.draw(figure)
            label_log_axes(figure)
            canvas = FigureCanvasAgg(figure)
            pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
        # Six bits a colour look the same, and take two fifths off the file.
        imsave(image, np.frombuffer(pixels, np.uint8).reshape(*size[::-1], 4) | 3, format="png")
        return image.getvalue()

    def _page(self) -> Page:
        page = Page(self.title)
        self.add_to(page)
        page.table([], self.facts.items())
        return page


def show(
    subject: BenchLike | xr.Dataset,
    *,
    run: int | None = None,
    seed: int = 0,
    table: TableOptions = DEFAULTS,
) -> Picture:
    """A picture of a bench, or of a recording, a dataset or a table of readings.

    `run` is the number of the run to draw: by default one of a bench that shows its target well,
    and a recording's first. `seed` draws a bench's run.
    """
    if isinstance(subject, Bench) or (not isinstance(subject, xr.Dataset) and is_bench(subject)):
        return _of_bench(twin.load_bench(subject), run, seed)
    title = "Recording" if isinstance(subject, xr.Dataset) else Path(subject).resolve().name
    if isinstance(subject, xr.Dataset) or is_recording(subject):
        recording = twin.load_recording(subject, calibration=(run or 0) < 0)
        return _of_recording(title, recording, run)
    readings = to_readings(read_table(subject, table), partial=True)
    return _of_recording(title, to_recording(readings), run, table_grid(readings))


def check_suffix(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ".png"):
        raise InputError(f"{path}: a picture's name must end in .html or .png")


def _of_bench(bench: Bench, run: int | None, seed: int) -> Picture:
    number = telling_run(bench, seed) if run is None else run
    recording = twin.simulate(bench, [number], seed)
    travel = bench.typical.rig.path_length().item() / 4 if bench.rig.moves else 0.0
    scenery = Scenery(bench, bench.draw([number], seed), travel, _strongest_currents(recording))
    readings, heading = _one_run(recording, 0), f"Run {number} of seed {seed}"
    layout = Panel(
        "The bench to scale. Dotted lines fall to the floor of the plot.",
        lambda figure: draw_layout(figure.add_subplot(projection="3d"), scenery),
    )
    field = Panel(_map_caption(scenery), lambda figure: draw_map(figure.add_subplot(), scenery))
    below = [_run_panel(readings, heading)]
    if conductors := conductors_of(scenery):
        caption = "Each metal body's polarisability α, along its axis (solid) and across (dashed)."
        below.append(Panel(caption, lambda figure: draw_spectra(figure, conductors)))
    return Picture(bench.name, bench.facts() | _truth(bench, readings), [[layout, field], below])


def _map_caption(scenery: Scenery) -> str:
    placed, far = scenery.bench.sources.values(), scenery.regional(scenery.square())
    notes = {
        "A driven source is at its amplitude.": any(it.drive for it in placed),
        "The supplies are at the run's largest setting.": bool(scenery.currents),
        "The stage is a quarter of the way along its path.": scenery.bench.rig.moves,
        f"The field of the distant {' and '.join(far)} is left out.": bool(far),
    }
    return " ".join(["The field in the plane of the sensors.", *filter(notes.get, notes)])


def _truth(bench: Bench, run: xr.Dataset) -> dict[str, str]:
    """The classes, and the right answer for the run that is drawn."""
    question, titles = bench.question or Question(), class_titles(bench)
    said = [f"class {titles[int(run['true_class'])]}"] if titles else []
    said += [f"{it.name} {measured(run[f'true_{it.name}'], it.unit)}" for it in question.numbers]
    if question.targets:
        first = run["true_position"].isel(sample=0, missing_dims="ignore").values.reshape(-1, 3)
        verb = "starts at" if question.per_sample else "at"
        said += [
            f"{target.name} {verb} {measured(place, 'm')}"
            for target, place in zip(question.targets, first, strict=True)
            if np.isfinite(place).all()
        ] or ["no target"] * (not titles)
    facts = {"Classes": ", ".join(titles), "The answer in this run": "; ".join(said)}
    return {name: text for name, text in facts.items() if text}


def _strongest_currents(recording: xr.Dataset) -> dict[str, float]:
    if "current" not in recording:
        return {}
    currents = np.nan_to_num(recording["current"].values[0])
    strongest = currents[abs(currents).sum(axis=1).argmax()]
    return dict(zip(map(str, recording["coil"].values), strongest.tolist(), strict=True))


def _of_recording(title: str, recording: xr.Dataset, run: int | None, grid: Any = None) -> Picture:
    if "B" not in recording or recording["B"].dims != ("run", "sample", "channel"):
        raise InputError(f"{title}: needs B with the dimensions run, sample and channel")
    if not recording.sizes["run"] or (run is not None and run not in recording.indexes["run"]):
        raise InputError(f"{title}: has no run {run or 0}")
    index = 0 if run is None else int(recording.indexes["run"].get_indexer_for(pd.Index([run]))[0])
    most = int(np.clip(_MOST_SAMPLES / recording.sizes["sample"], 1, _MOST_RUNS))
    some = recording.isel(run=slice(most))
    across_runs = recording.sizes["sample"] == 1 < recording.sizes["run"] and run is None
    readings = some.isel(sample=0) if across_runs else _one_run(recording, index)
    series, several = traces.Series(readings), recording.sizes["run"] > 1
    part = f"The first {most:,} runs" if most < recording.sizes["run"] else "All runs"
    heading = part if across_runs else f"Run {readings['run'].item()}" if several else "Readings"
    small: list[Panel] = []
    if not across_runs and len(series.valid_times) >= _FEWEST_FOR_A_SPECTRUM and series.period > 0:
        caption = "The spectrum of each component, as the RMS over the sensors."
        small.append(_small_panel(caption, traces.draw_spectrum, series))
    if len(series.clock) > 1:
        caption = "The step from each valid sample to the next, in which a gap is a spike."
        small.append(_small_panel(caption, traces.draw_gaps, series))
    if several and not across_runs:
        small.append(_small_panel("How long each run is.", traces.draw_lengths, some))
    large, facts = [_run_panel(readings, heading)], _facts(recording, series, heading)
    if grid := grid or recording_grid(recording.isel(run=index)):
        caption = "The readings as a map, less the regional field."
        large.insert(0, _small_panel(caption, draw_grid, grid)._replace(width=7, height=5))
        facts["Map"] = f"{np.ptp(grid.x):.3g} m × {np.ptp(grid.y):.3g} m"
    return Picture(title, facts, [large, small] if small else [large])


def _small_panel(caption: str, draw: Callable[[Any, Any], None], subject: Any) -> Panel:
    return Panel(caption, lambda figure: draw(figure.add_subplot(), subject), height=2.6)


def _one_run(recording: xr.Dataset, index: int) -> xr.Dataset:
    run = recording.isel(run=index)
    return run.isel(sample=slice(max(int(run["length"]), 1)))


def _run_panel(readings: xr.Dataset, heading: str) -> Panel:
    def draw(figure: Any) -> None:
        if readings.sizes.get("sample") == 1 and readings.sizes["channel"]:
            traces.draw_one_sample(figure.add_subplot(), readings, heading)
        else:
            traces.draw_traces(figure, traces.Series(readings), heading)

    caption = "The readings, by component."
    if "turn" in readings:
        caption += " After a turn, a trace is named for the axis that it then measures."
    return Panel(caption, draw, width=9, height=3.4 + 0.5 * len(traces.Series(readings).others()))


def _facts(recording: xr.Dataset, series: traces.Series, heading: str) -> dict[str, str]:
    samples, lost = len(series.clock), len(series.clock) - len(series.valid_times)
    drawn = f"{samples:,} samples"
    if series.is_timed and series.period > 0:
        drawn += f" over {np.nanmax(series.clock):.4g} s, at {1 / series.period:.4g} Hz"
    channels, shown = recording.sizes["channel"], len(series.components)
    facts = {
        "Runs": f"{recording.sizes['run']:,}",
        "Channels": f"{channels}" + f", of which the first {shown} are drawn" * (shown < channels),
        heading: f"{drawn}; {lost:,} not valid; {series.gaps:,} gap{'s' * (series.gaps != 1)}",
        "Variables": ", ".join(map(str, recording.data_vars)),
    }
    return facts | ({"Seed": recording.attrs["seed"]} if "seed" in recording.attrs else {})
