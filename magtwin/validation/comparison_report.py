"""The report of `compare`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from magtwin.reports.page import Page
from magtwin.scales import unit_for
from magtwin.validation.comparison import Comparison, point_title, shown
from solvers.identification.measure import Measure

_FIGURES = {
    "residual": ("Each channel's RMS difference from the twin's prediction at the known poses", ""),
    "scatter": ("Each channel's RMS about its mean", ""),
    "spectrum": ("Amplitude spectral density, with the channels pooled", "Frequency (Hz)"),
    "allan_deviation": ("Allan deviation, with the channels pooled", "Averaging time (s)"),
}
_MOST_LABELS = 64


def comparison_page(comparison: Comparison) -> Page:
    page = Page(f"{comparison.bench.name} against {Path(comparison.source).name}")
    page.text(f"Largest mismatch: {comparison.largest}.")
    for note in comparison.notes:
        page.text(note)
    header = ["Measure", "Where", "Recorded", "Twin", "Twin's range", "Ratio"]
    page.heading("Summary")
    page.table(header, [row for it in comparison.measures.values() for row in _summary(it)])
    for name, measure in comparison.measures.items():
        if name in _FIGURES:
            caption, label = _FIGURES[name]
            page.heading(_title(measure))
            with page.figure(f"{caption}. The band is the range of the twin's repeats.") as figure:
                _draw(figure.add_subplot(xlabel=label), measure)
            if measure.axis is not None:
                page.table(header, [_row(measure, i) for i in range(len(measure.points))])
    return page


def _summary(measure: Measure) -> list[list[object]]:
    if measure.name not in _FIGURES:
        return [_row(measure, i) for i in range(len(measure.points))]
    return [_row(measure, measure.worst)]


def _row(measure: Measure, i: int) -> list[object]:
    point = measure.points[i]
    values = (measure.recorded[i], measure.twin[i], *measure.bounds[:, i])
    recorded, twin, low, high = (shown(value, measure.unit, point) for value in values)
    numbers = [recorded, twin, f"{low} to {high}", f"{measure.ratio[i]:.2f}"]
    return [_title(measure), point_title(point), *numbers]


def _draw(axes: Axes, measure: Measure) -> None:
    x = np.arange(len(measure.points)) if measure.axis is None else measure.axis
    unit, size = unit_for(measure.recorded, "T")
    axes.fill_between(x, *measure.bounds / size, color="C0", alpha=0.2, lw=0, label="Twin's range")
    axes.plot(x, measure.twin / size, color="C0", label="Twin")
    style = "o" if measure.axis is None else "o-"
    axes.plot(x, measure.recorded / size, style, color="C1", markersize=4, label="Recording")
    axes.set_ylabel(f"{_title(measure)} ({measure.unit.replace('T', unit)})")
    axes.legend()
    if measure.axis is None:
        step = len(x) // _MOST_LABELS + 1
        axes.set_xticks(x[::step], measure.points[::step], rotation=90 * (len(x) > 9))
        axes.set_ylim(bottom=0)
        return
    axes.set(xscale="log", yscale="log" if measure.recorded.any() else "linear")
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            steps = range(1, 10) if high < 5 * low else (1, 2, 5) if high < 1e3 * low else (1,)
            axis.set_major_locator(LogLocator(subs=steps))


def _title(measure: Measure) -> str:
    return measure.name.replace("_", " ").capitalize()
