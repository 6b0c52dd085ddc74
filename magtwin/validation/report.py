"""The report of `validate`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from magtwin.reports.page import HALF, Page
from magtwin.reports.score_plots import draw_confusion, draw_ecdf, error_columns
from magtwin.wording import class_meanings
from solvers.methods.answers import question_of
from solvers.scores import SCORES, class_table, counted
from twin.numerics.arrays import Ints

if TYPE_CHECKING:
    from magtwin.validation.budget import Budget
    from magtwin.validation.validate import Validation

_MOST_DOTS = 2000
_BOUNDS = {"white noise alone": ":", "with the bench's errors": "--"}
_BY_GROUP = (
    *("accuracy", "detection_accuracy", "class_accuracy", "pass_detection_rate"),
    "position_error_median_m",
)


def validation_page(result: "Validation") -> Page:
    page = Page(result.title)
    page.table([], result.bench.facts().items())
    add_results(page, result)
    return page


def add_results(page: Page, result: "Validation") -> None:
    page.heading("Scores")
    page.text(result.caption)
    if result.on in ("twin", "virtual", "emulated"):
        page.text("These runs are simulated. A score on the twin is not a score on hardware.")
    page.table(*result.table())
    page.text("The blind guess knows the nominal bench and the commands, but reads no sensor.")
    if result.failures:
        page.heading("Answers that are not ok")
        page.table(*result.reason_table())
    _errors(page, result)
    if result.confusion is not None:
        _classes(page, result, result.confusion)
    if result.bound:
        page.heading("What the noise allows")
        page.text(
            f"{result.bound.caption} With white noise alone, a method would know everything else "
            "about the bench. With the bench's errors, it knows only how large they tend to be, "
            "unless calibration runs measure them. Both bounds are for a method that answers each "
            "run by itself."
        )
        _table(page, *result.bound.table(result))
    if result.budget:
        _budget(page, result.budget)


def _errors(page: Page, result: "Validation") -> None:
    outcomes = result.outcomes
    columns = error_columns(outcomes)
    if not columns:
        return
    page.heading("Errors")
    bounds = result.bound.outcomes if result.bound else ()
    for column in columns:
        caption = f"The share of runs within each {column.replace('_', ' ')}."
        with page.figure(caption, HALF, 3.3) as figure:
            draw_ecdf(axes := figure.add_subplot(), outcomes, column, "the method")
            for (name, style), drawn in zip(_BOUNDS.items(), bounds, strict=False):
                if column in drawn:
                    draw_ecdf(axes, drawn, column, f"bound, {name}", color="0.35", linestyle=style)
            if len(axes.lines) > 1:
                figure.legend(loc="outside upper center", ncols=2)
    if question_of(result.bench).targets and "position_error" in columns:
        _where(page, result)


def _where(page: Page, result: "Validation") -> None:
    errors = counted(result.outcomes, "position_error").ravel() * 1e3
    runs = np.flatnonzero(errors > 0)[:_MOST_DOTS]
    errors, true = errors[runs], result.outcomes["true_position"].values.reshape(-1, 3)[runs] * 1e3
    if not len(runs) or question_of(result.bench).per_sample:
        return
    across, *others = [axis for axis in range(3) if np.ptp(true[:, axis]) > 1e-6] or [0]
    if not others or errors.max() < 2 * errors.min():
        return
    shade = (LogNorm if errors.max() > 30 * errors.min() else Normalize)(errors.min(), errors.max())
    for up in others:
        caption = f"The error at each place of the target, in {'xyz'[across]} and {'xyz'[up]}."
        with page.figure(caption, HALF) as figure:
            axes = figure.add_subplot(xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
            dots = axes.scatter(true[:, across], true[:, up], s=14, c=errors, norm=shade)
            bar = figure.colorbar(dots, label="position error (mm)", format="{x:g}")
            bar.ax.yaxis.set_minor_formatter("")


def _table(page: Page, header: list[str], rows: list[list[str]]) -> None:
    """One whose cells break only between a value and its interval."""
    unbroken = [
        [row[0], *(it.replace(" ", "\xa0").replace("\xa0(", " (") for it in row[1:])]
        for row in rows
    ]
    page.table(header, unbroken)


def _classes(page: Page, result: "Validation", counts: Ints) -> None:
    names, counted_as = result.class_names, "Samples" if "detection" in result.outcomes else "Runs"
    page.heading("Classes")
    side = min(2.2 + 0.35 * len(names), 8)
    with page.figure(
        f"{counted_as} by their true class and the answer.", side + 1.2, side
    ) as figure:
        draw_confusion(figure.add_subplot(), counts, names)
    shares, meanings = np.transpose([*class_table(counts).values()]), class_meanings(result.bench)
    rows = [
        [name, meanings.get(name, ""), *(f"{it:.1%}".replace("nan%", "–") for it in row)]
        for name, row in zip(names, shares, strict=True)
    ]
    page.table(["class", "what it is", "precision", "recall", "specificity", "F1"], rows)
    shown = [name for name in _BY_GROUP if name in result.scores]
    for by, groups in result.breakdowns.items():
        rows = [[group, *map(it.text, shown)] for group, it in groups.items()]
        page.table([f"by {by}", *(SCORES[name].title for name in shown)], rows)


def _budget(page: Page, budget: "Budget") -> None:
    page.heading("What each effect costs")
    page.text(
        f"{budget.caption} The other draws stay as they were, and the method is set up anew for "
        "each. Changes do not add up, as one effect can hide another."
    )
    for name in budget.leading if budget.changes else ():
        caption = f"How the {SCORES[name].title} changes with one effect off, with 95% intervals."
        with page.figure(caption, HALF, 0.9 + 0.24 * len(budget.changes)) as figure:
            _draw_changes(figure.add_subplot(), budget, name)
    _table(page, *budget.table())


def _draw_changes(axes: Axes, budget: "Budget", name: str) -> None:
    unit, size = SCORES[name].unit(budget.baseline.scores[name])
    values = np.array([it.scores[name] for it in budget.changes.values()]) / size
    ends = np.array([it.intervals[name] for it in budget.changes.values()]).T / size
    reach = np.nan_to_num(abs(ends - values), posinf=0)
    axes.barh(list(budget.changes), values, xerr=reach, color="#7fb0d8", error_kw={"lw": 1})
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(f"change ({unit.replace('%', 'points')})")
    axes.set_ylim(len(budget.changes) - 0.4, -0.6)
