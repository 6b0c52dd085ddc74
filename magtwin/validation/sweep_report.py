"""The report of a sweep."""

from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from magtwin.reports.page import HALF, Page
from solvers.scores import SCORES, Scores
from twin.numerics.arrays import Floats

if TYPE_CHECKING:
    from magtwin.validation.sweep import Sweep

_WIDE = 20  # Values that span more than this factor get a log axis.


def sweep_page(sweep: "Sweep") -> Page:
    page = Page(f"{sweep.method} on {sweep.bench.name}, along {' and '.join(sweep.vary)}")
    page.text(sweep.caption)
    page.table(*sweep.table())
    for name in sweep.shown:
        with page.figure(
            f"Score: {SCORES[name].title}. Bars are 95% intervals.", HALF, 4
        ) as figure:
            _draw(figure.subplots(), sweep, name)
            figure.legend(loc="outside upper center", ncols=2 if len(sweep.vary) == 1 else 1)
    return page


def _draw(axes: Axes, sweep: "Sweep", name: str) -> None:
    (key, values), *others = sweep.vary.items()
    series = [f", {other} = {it}" for other, choices in others for it in choices] or [""]
    is_number = all(isinstance(it, Real) for it in values)
    places = np.array(values if is_number else range(len(values)), float)
    order = np.argsort(places)
    reached, least = (
        np.reshape([_numbers(getattr(it, part), name) for it in sweep.points], (len(values), -1, 3))
        for part in ("scores", "bound")
    )
    unit, size = SCORES[name].unit(float(np.nanmedian(reached[..., 0])))
    for number, label in enumerate(series):
        value, low, high = reached[order, number].T / size
        style = {"color": f"C{number}", "marker": "o", "label": sweep.method + label}
        reach = np.maximum([value - low, high - value], 0)  # A bootstrap may miss its estimate.
        axes.errorbar(places[order], value, reach, **style)  # type: ignore[arg-type]
        if np.isfinite(limit := least[order, number, 0] / size).any():
            axes.plot(places[order], limit, f"C{number}--", label=f"bound{label}")
    axes.set(xlabel=key, ylabel=SCORES[name].title + f" ({unit})" * bool(unit))
    if not is_number:
        axes.set_xticks(places, map(str, values))
    elif places.max() > _WIDE * places.min() > 0:
        axes.set(xscale="log")
    if np.nanmax(reached[..., 0]) > _WIDE * np.nanmin(reached[..., 0]) > 0:
        axes.set(yscale="log")


def _numbers(scores: Scores | None, name: str) -> Floats:
    """The score and the ends of its interval. NaN stands for none, and for an open end."""
    if scores is None or name not in scores.scores:
        return np.full(3, np.nan)
    numbers = np.array([scores.scores[name], *scores.intervals[name]])
    return np.where(np.isfinite(numbers), numbers, np.nan)
