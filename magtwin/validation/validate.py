"""`validate`: a method's scores on a bench, and what limits them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from magtwin.validation.budget import Budget, error_budget
from magtwin.validation.loading import MethodLike, load_method, method_name
from magtwin.validation.runs import runs_on
from solvers.bounds import Bound, bound
from solvers.methods.answers import question_of
from solvers.noise.reasons import FEWEST_OK
from solvers.scores import SCORES, Scores, breakdowns, confusion, score
from solvers.scores.blind import blind_guess
from solvers.scores.marking import Progress, marks_on
from solvers.scores.summary import plural, values_of
from twin.bench.bench import Bench
from twin.bench.display import html_table, text_table
from twin.bench.loading import BenchLike, load_bench
from twin.numerics.arrays import Ints
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.tables.options import DEFAULTS, TableOptions

if TYPE_CHECKING:
    from magtwin.reports.page import Page

_MOST_BUDGET_RUNS = 1000
_SHOWN_REASONS, _SHOWN_SENSORS = 12, 3
_VERDICTS = {"ok_share", "answered_share"}
_PLACES = {"twin": "the twin", "virtual": "virtual devices", "emulated": "emulated instruments"}


@dataclass(frozen=True, repr=False)
class Validation(Scores):
    """The result of `validate`. `scores` and `intervals` by name, and what they came from."""

    bench: Bench
    method: MethodLike
    on: str
    seed: int
    outcomes: xr.Dataset
    """How each run went. `solvers.score(outcomes.isel(run=...))` scores a part of them."""
    blind: dict[str, float]
    """The scores of a guess that knows the nominal bench and the commands, but no reading."""
    unscored: dict[str, str]
    """The answers that have no scores, each with why."""
    failures: Counter[tuple[str, str]]
    """How many answers are not ok, by their reason and the sensor that they blame, or ""."""
    bound: Bound | None = None
    budget: Budget | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return self.outcomes.sizes["run"]

    @property
    def method_name(self) -> str:
        return method_name(self.method)

    @property
    def class_names(self) -> list[str]:
        return list(question_of(self.bench).classes)

    @property
    def reasons(self) -> dict[str, int]:
        """How many answers are not ok for each reason, the commonest first."""
        return dict(_totals(self.failures, 0).most_common())

    @property
    def blamed(self) -> dict[str, int]:
        """How many answers blame each sensor."""
        return {name: count for name, count in _totals(self.failures, 1).most_common() if name}

    @property
    def fault(self) -> str:
        """Why the method cannot be trusted here, or why nothing shows that it can; else empty."""
        if not self.scores.keys() - _VERDICTS:
            return "nothing that it answers depends on the readings, so there is no score"
        if (share := self.scores.get("answered_share", 1)) < FEWEST_OK:
            return f"only {share:.0%} of the answers are numbers"
        if (share := self.scores.get("ok_share", 1)) < FEWEST_OK:
            return f"only {share:.0%} of the answers are ok; most say: {next(iter(self.reasons))}"
        if (share := self.scores.get("ok_wrong_share", 0)) > 1 - FEWEST_OK:
            return f"{share:.0%} of the answers are marked ok, yet lie far from the known ones"
        return ""

    def table(self) -> tuple[list[str], list[list[str]]]:
        header, rows = super().table()
        for row, name in zip(rows, self.scores, strict=True):
            row.insert(-1, SCORES[name].text(self.blind[name]) if name in self.blind else "–")
        return [*header[:-1], "blind guess", header[-1]], rows

    def reason_table(self) -> tuple[list[str], list[list[str]]]:
        """The commonest reasons for not ok, for people to read."""
        rows = []
        for reason, count in [*self.reasons.items()][:_SHOWN_REASONS]:
            sensors = [
                f"{sensor} ({times:,})"
                for (said, sensor), times in self.failures.most_common()
                if sensor and said == reason
            ]
            more = ["..."] * (len(sensors) > _SHOWN_SENSORS)
            rows.append([reason, f"{count:,}", ", ".join(sensors[:_SHOWN_SENSORS] + more)])
        return ["reason", "answers", "sensors blamed"], rows

    @cached_property
    def confusion(self) -> Ints | None:
        """Counts (true class, answer), with missing answers last. None if there are no classes."""
        return confusion(self.outcomes) if self.class_names else None

    @cached_property
    def breakdowns(self) -> dict[str, dict[str, Scores]]:
        """The scores by "class" and, for labels, by "height" and "speed"."""
        return breakdowns(self.outcomes, self.class_names) if self.class_names else {}

    @property
    def title(self) -> str:
        return f"{self.method_name} on {self.bench.name}"

    @property
    def caption(self) -> str:
        where = f"{_PLACES[self.on]}, seed {self.seed}" if self.on in _PLACES else self.on
        ran = f"{self.title}: {plural(self.runs, 'run')} on {where}."
        return " ".join([ran, super().caption, *self.notes])

    def page(self) -> "Page":
        """The report. `page().save(path)` writes it as one HTML file."""
        from magtwin.validation.report import validation_page

        return validation_page(self)

    def __str__(self) -> str:
        return "\n\n".join(f"{it[0]}\n\n{text_table(*it[1:])}" for it in self._tables())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return "<br>".join(html_table(*table) for table in self._tables())

    def _tables(self) -> list[tuple[str, list[str], list[list[str]]]]:
        tables = [(self.caption, *self.table())]
        if self.failures:
            tables.append(
                (f"Not ok: {plural(self.failures.total(), 'answer')}.", *self.reason_table())
            )
        if self.bound:
            tables.append((self.bound.caption, *self.bound.table(self)))
        if self.budget:
            tables.append((self.budget.caption, *self.budget.table()))
        return tables


def _totals(failures: Counter[tuple[str, str]], place: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for words, count in failures.items():
        totals[words[place]] += count
    return totals


def validate(
    bench: BenchLike,
    method: MethodLike = "physics",
    on: PathLike | xr.Dataset | Bench = "twin",
    runs: int | None = None,
    seed: int = 0,
    *,
    limits: bool = False,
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
        a dataset's folder or a table. Another `Bench` gives the runs of its twin, of whose
        differences the method is not told.
    runs
        How many measurement runs: by default 100, or all of a recording's.
    limits
        Also work out, on the twin, the Cramér–Rao `bound` and the error `budget`.
    table
        What a table's headings leave open, such as its unit.
    """
    bench = load_bench(bench)
    question_of(bench)
    loaded = load_method(method)
    if hasattr(loaded, "unseen_seed"):  # A network may have been trained on this seed's runs.
        seed = loaded.unseen_seed(seed)
    guess = blind_guess(bench.nominal())
    marks, blind = marks_on(bench, loaded, runs_on(bench, on, runs, seed, table), progress, guess)
    outcomes, guessed = marks.outcomes, blind.outcomes
    scores = score(outcomes)
    unscored = {
        name: f"a blind guess gets the {name} exactly, as the bench and its commands fix it"
        for name in guess.exact(guessed)
        if any(SCORES[it].of == name for it in scores.scores)
    }
    scores = _earned(scores, unscored, bench)
    result = Validation(
        **vars(scores),
        bench=bench,
        method=method,
        on=_place(on),
        seed=seed,
        outcomes=outcomes,
        blind={key: it for key, it in values_of(guessed).items() if key in scores.scores},
        unscored=unscored,
        failures=marks.failures,
    )
    result.notes.extend(_notes(result))
    return with_limits(result, loaded, progress) if limits else result


def with_limits(result: Validation, method: MethodLike, progress: Progress | None) -> Validation:
    """With the bound and the error budget, which may take far longer than the scores did."""
    bench, seed, count = result.bench, result.seed, min(result.runs, _MOST_BUDGET_RUNS)
    try:
        result = replace(result, bound=bound(bench, result.runs, seed, progress=progress))
    except InputError as error:
        result.notes.append(f"Left out: {error}.")
    return replace(result, budget=error_budget(bench, method, count, seed, progress=progress))


def _earned(scores: Scores, unscored: dict[str, str], bench: Bench) -> Scores:
    """Without the scores of what needs no reading, or of the uncertainty stated for it."""
    uncertain = {it.name for it in question_of(bench).numbers} or {"position"}
    given = {*unscored, *["uncertainty"] * (uncertain <= unscored.keys())}
    names = [name for name in scores.scores if SCORES[name].of not in given]
    return replace(
        scores,
        scores={name: scores.scores[name] for name in names},
        intervals={name: scores.intervals[name] for name in names},
    )


def _place(on: PathLike | xr.Dataset | Bench) -> str:
    if isinstance(on, Bench):
        return "twin"
    return "a recording" if isinstance(on, xr.Dataset) else str(on)


def _notes(result: Validation) -> Iterator[str]:
    if result.resampled != "unit":
        units, wanted = (
            len(np.unique(result.outcomes["unit"])),
            10 * result.bench.levels.runs_per_unit,
        )
        more = f"; for that, ask for {wanted:,} runs" if result.on in _PLACES else ""
        yield f"They hold only for the {plural(units, 'unit')} here, not for any unit{more}."
    if result.scores.get("answered_share", 1) < 1:
        yield "Missing answers count as the worst."
    yield from (f"No score: {why}." for why in result.unscored.values())
