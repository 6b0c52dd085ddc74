"""`demo`: the main job from end to end, on one built-in bench."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from magtwin.reports.page import Page
from magtwin.reports.pictures import show
from magtwin.validation.report import add_results
from magtwin.validation.validate import Validation, validate
from solvers.scores.marking import Progress
from twin.bench.loading import load_bench
from twin.schema.files import PathLike, refuse_existing

_BENCH, _UNITS, _PLACEMENTS = "magnet-array", 10, 20
NEXT_STEPS = f"""\
magtwin init {_BENCH}                    # copy the bench, to edit
magtwin validate {_BENCH}.toml           # score your copy
magtwin validate {_BENCH} --on emulated  # through the real drivers
magtwin generate {_BENCH} --runs 1000 --out data"""


@dataclass(frozen=True)
class Demo:
    """The demo's scores, and where its report is."""

    validation: Validation
    path: Path
    """The report."""

    def _repr_html_(self) -> str:
        return self.validation._repr_html_()


def demo(
    out: PathLike | None = None,
    seed: int = 0,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Demo:
    """Simulate a magnet under a sensor array, locate it, score that and write an HTML report.

    By default the report is magtwin-demo.html in this folder, or else the next free name.
    """
    if out:
        refuse_existing(out, overwrite)
    bench = load_bench(_BENCH, {"levels.placements_per_setup": _PLACEMENTS})
    result = validate(bench, runs=_UNITS * _PLACEMENTS, seed=seed, limits=True, progress=progress)
    page = _page(result)
    path = page.save(out or "magtwin-demo.html", overwrite) if out or overwrite else _keep(page)
    return Demo(result, path)


def _page(result: Validation) -> Page:
    page, picture = Page("magtwin: locating a magnet"), show(result.bench, seed=result.seed)
    page.text(
        f"magtwin simulated {_UNITS} arrays of 16 magnetometers, each with its own errors of gain "
        f"and mounting, and put a magnet under each in {_PLACEMENTS} places. A solver that knows "
        "only the design then found the magnet from the readings, and was scored against the "
        f"truth. Half of its answers lie within {result.value_text('position_error_median_m')}."
    )
    picture.add_to(page)
    add_results(page, result)
    page.heading("Next")
    page.code(NEXT_STEPS)
    return page


def _keep(page: Page) -> Path:
    """Under the first name that is free or holds this very page, so that no file is replaced."""
    names = (Path(f"magtwin-demo{f'-{n}' * (n > 1)}.html") for n in count(1))
    html = page.html()
    while (path := next(names)).exists() or path.is_symlink():
        if path.is_file() and path.read_text("utf-8", "replace") == html:
            return path
    return page.save(path)
