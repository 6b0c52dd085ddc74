"""The plates study's figures and tables."""

from dataclasses import replace

import numpy as np

from learn.published.architectures import Cell
from magtwin.reports.page import Page
from magtwin.studies.conditions import FITTED
from magtwin.studies.plates import PlatesStudy
from magtwin.studies.plates_networks import FIXED, SCORE_OF, Shape
from magtwin.studies.report import draw_losses, formatted
from magtwin.studies.trials import Trial
from magtwin.wording import class_titles
from solvers.scores import SCORES, breakdowns

_METHODS = ("lstm", "physics", "network")
_DEPTHS = (1, 3, 5, 7, 9)
# The paper's detection and class accuracy in %, without overlap, at each of those depths.
_PUBLISHED: dict[tuple[Cell, bool], tuple[list[float], list[float]]] = {
    ("LSTM", False): ([86.05, 96.95, 97.32, 97.49, 98.09], [66.69, 80.04, 83.67, 85.72, 87.44]),
    ("LSTM", True): ([81.77, 96.37, 96.85, 97.66, 97.90], [66.63, 83.81, 91.01, 94.80, 95.93]),
    ("GRU", False): ([86.28, 95.99, 97.07, 97.27, 97.44], [66.69, 77.01, 83.02, 85.23, 85.22]),
    ("GRU", True): ([81.80, 94.55, 95.88, 96.25, 97.60], [66.69, 79.88, 89.44, 92.59, 95.51]),
}
# The same for the best pair, by height in cm and speed in m/s.
_PUBLISHED_BY_PASS = {
    (20, 1): (98.33, 94.43),
    (20, 3): (98.15, 96.53),
    (20, 5): (98.41, 97.13),
    (30, 1): (97.15, 94.26),
    (30, 3): (98.27, 96.60),
    (30, 5): (98.43, 98.09),
    (40, 1): (97.65, 92.58),
    (40, 3): (98.47, 96.66),
    (40, 5): (98.04, 97.13),
}


def add_figures(page: Page, study: PlatesStudy) -> None:
    _records(page, study)
    for title, key in (("the likely published protocol", FIXED), ("fresh setups", "")):
        page.heading(f"By plate, height and speed: {title}")
        _breakdown(page, study.trial(key), study.class_names)
    page.heading("By height and speed, beside the paper")
    _by_pass(page, study)
    page.heading("Cell, direction and depth")
    page.text(
        f"Under the fitted condition, after {study.sweep_epochs} epochs. Each cell gives the "
        "accuracy in % with windows end to end, then with overlap. The published figures are "
        "without overlap. Parameters are the classifier's."
    )
    _sweep(page, study)
    _depths(page, study)
    _losses(page, study)
    _windows(page, study)


def _name(shape: Shape) -> str:
    return f"{'bidirectional ' * shape.bidirectional}{shape.cell}"


def _records(page: Page, study: PlatesStudy) -> None:
    page.heading("The records")
    titles = class_titles(study.trial().results["lstm"].bench)
    page.text(f"The plates are {', '.join(titles[1:])}.")
    caption = (
        "Each plate at 20 cm and 1 m/s, with its labelled samples shaded. The slope is the arm's "
        "tilt turning in the Earth's field, and the site's own field."
    )
    with page.figure(caption, height=7) as figure:
        panels = figure.subplots(study.examples.sizes["run"], sharex=True)
        for number, axes in enumerate(panels):
            run = study.examples.isel(run=number)
            axes.plot(run["time"], run["B"][:, 0] * 1e6, linewidth=0.7)
            marked = run["time"].values[run["true_label"].values > 0]
            axes.axvspan(marked[0], marked[-1], color="C1", alpha=0.15)
            axes.set(ylabel=f"plate {study.class_names[int(run['true_class'])]}\nBz (µT)")
        axes.set(xlabel="time (s)")
        figure.align_ylabels()


def _breakdown(page: Page, trial: Trial, names: list[str]) -> None:
    parts = [breakdowns(trial.results[method].outcomes, names) for method in _METHODS]
    rows = [
        [
            f"{'plate' if by == 'class' else by} {group}",
            *(
                " / ".join(
                    formatted(name, part[by][group].scores[name]) for name in trial.shown[:2]
                )
                for part in parts
            ),
        ]
        for by, groups in parts[0].items()
        for group in groups
    ]
    page.table(["detection / class", *_METHODS], rows)


def _by_pass(page: Page, study: PlatesStudy) -> None:
    page.text(
        "Detection / class accuracy in %. The paper gives these without overlap, and we with."
    )
    parts = [
        breakdowns(study.trial(key).results["lstm"].outcomes, study.class_names)
        for key in (FIXED, FITTED)
    ]
    rows = []
    for place, (by, unit) in enumerate((("height", "cm"), ("speed", "m/s"))):
        values = sorted({it[place] for it in _PUBLISHED_BY_PASS})
        if any(len(part.get(by, ())) != len(values) for part in parts):
            continue  # Too few records to hold each of them.
        for value, *ours in zip(values, *(part[by].values() for part in parts), strict=True):
            theirs = [it for key, it in _PUBLISHED_BY_PASS.items() if key[place] == value]
            cells = [[100 * it.scores[name] for name in SCORE_OF.values()] for it in ours]
            cells = [np.mean(theirs, axis=0).tolist(), *cells]
            rows.append([f"{by} {value} {unit}", *(f"{a:.1f} / {b:.1f}" for a, b in cells)])
    page.table(["passes", "published", "the bench as it is", "fitted condition"], rows)


def _sweep(page: Page, study: PlatesStudy) -> None:
    rows = []
    for shape in [it for it in study.sweep if it.role == "detector"]:
        pair = study.sweep[shape], study.sweep[replace(shape, role="classifier")]
        row = [_name(shape), str(shape.layers), f"{pair[1].parameters:,}"]
        for ours, theirs in zip(pair, _PUBLISHED[shape.cell, shape.bidirectional], strict=True):
            row += [f"{ours.single * 100:.1f}, {ours.overlapped * 100:.1f}"]
            row += [f"{theirs[_DEPTHS.index(shape.layers)]:.2f}"]
        rows.append(row)
    header = ["network", "layers", "parameters", "detection", "published", "class", "published"]
    page.table(header, sorted(rows))


def _depths(page: Page, study: PlatesStudy) -> None:
    caption = "Accuracy without overlap: the paper's on its own data (dashed), and ours."
    with page.figure(caption, height=3.2) as figure:
        for number, (axes, role) in enumerate(zip(figure.subplots(1, 2), SCORE_OF, strict=True)):
            for colour, ((cell, both_ways), published) in enumerate(_PUBLISHED.items()):
                shapes = [Shape(role, cell, layers, both_ways) for layers in _DEPTHS]
                ours = {
                    it.layers: study.sweep[it].single * 100 for it in shapes if it in study.sweep
                }
                axes.plot(_DEPTHS, published[number], f"C{colour}--", linewidth=1)
                axes.plot(list(ours), list(ours.values()), f"C{colour}o-", label=_name(shapes[0]))
            axes.set(xlabel="layers", ylabel=f"{SCORES[SCORE_OF[role]].title} (%)", xticks=_DEPTHS)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")


def _losses(page: Page, study: PlatesStudy) -> None:
    deepest = max(shape.layers for shape in study.sweep)
    roles = {"detector": "detector's L1 loss", "classifier": "classifier's cross-entropy"}
    with page.figure(f"Training the {deepest}-layer networks.", height=3.2) as figure:
        for axes, (role, label) in zip(figure.subplots(1, 2), roles.items(), strict=True):
            losses = {
                _name(shape): it.losses
                for shape, it in study.sweep.items()
                if (shape.role, shape.layers) == (role, deepest)
            }
            draw_losses(axes, losses, label)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")


def _windows(page: Page, study: PlatesStudy) -> None:
    deepest = max(shape.layers for shape in study.sweep)
    swept, windows = study.windows, list(study.windows)
    caption = f"The {deepest}-layer bidirectional LSTM's class accuracy, by the window's length."
    if study.whole_turns:
        caption += " Here a record is a whole turn of the arm, so fewer samples are near the plate."
    with page.figure(caption, height=3) as figure:
        axes = figure.subplots()
        axes.plot(windows, [swept[it].single * 100 for it in windows], "o-", label="end to end")
        axes.plot(windows, [swept[it].overlapped * 100 for it in windows], "s-", label="overlapped")
        axes.set(xscale="log", xlabel="window (samples)", ylabel="class accuracy (%)")
        axes.set_xticks(windows, map(str, windows))
        axes.minorticks_off()
        figure.legend(loc="outside right center")
