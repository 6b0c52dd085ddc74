"""`validate`: a method's scores on a bench."""

from dataclasses import dataclass, field
from functools import cached_property

import xarray as xr

from magtwin.validation.loading import MethodLike, load_method, method_name
from magtwin.validation.runs import runs_on
from magtwin.validation.scoring import Progress, outcomes_on
from solvers.methods.answers import task_of
from solvers.scores import Scores, breakdowns, confusion, score
from twin.arrays import Ints
from twin.bench.bench import Bench
from twin.bench.loading import BenchLike, load_bench
from twin.files import PathLike
from twin.tables.options import DEFAULTS, TableOptions
from twin.tasks import Classify


@dataclass(frozen=True)
class Validation(Scores):
    """`scores` and `intervals` by name, and what they came from."""

    bench: Bench
    method: MethodLike
    on: str
    seed: int
    outcomes: xr.Dataset = field(repr=False)
    """How each run went. `solvers.score(outcomes.isel(run=...))` scores a part of them."""

    @property
    def runs(self) -> int:
        return self.outcomes.sizes["run"]

    @property
    def method_name(self) -> str:
        return method_name(self.method)

    @property
    def class_names(self) -> list[str]:
        task = self.bench.task
        return task.class_names(self.bench) if isinstance(task, Classify) else []

    @cached_property
    def confusion(self) -> Ints | None:
        """Counts (true class, answer), with missing answers last. None if there are no classes."""
        return confusion(self.outcomes) if self.class_names else None

    @cached_property
    def breakdowns(self) -> dict[str, dict[str, Scores]]:
        """The scores by "class" and, for labels, by "height" and "speed"."""
        return breakdowns(self.outcomes, self.class_names) if self.class_names else {}


def validate(
    bench: BenchLike,
    method: MethodLike = "physics",
    on: PathLike | xr.Dataset = "twin",
    runs: int | None = None,
    seed: int = 0,
    *,
    table: TableOptions = DEFAULTS,
    progress: Progress | None = None,
) -> Validation:
    """Score a method, which sees only the nominal bench and runs without their truth.

    Parameters
    ----------
    method
        A name, "module:function", the path of a saved network, or a function
        `method(bench, calibration)` that returns `predict(recording)`.
    on
        "twin", "virtual", "emulated", a devices file, or a recording: a Dataset, a `.nc` file,
        a dataset's folder or a table.
    runs
        How many measurement runs: by default 100, or all of a recording's.
    table
        What a table's headings leave open, such as its unit.
    """
    bench = load_bench(bench)
    task_of(bench)
    loaded = load_method(method)
    outcomes = outcomes_on(bench, loaded, runs_on(bench, on, runs, seed, table), progress)
    where = "a recording" if isinstance(on, xr.Dataset) else str(on)
    return Validation(
        **vars(score(outcomes)), bench=bench, method=method, on=where, seed=seed, outcomes=outcomes
    )
