"""`bound`: the scores of a method that drew all the information from each run.

The noise is each sensor's white noise and rounding, and a needle's friction by its exact Fisher
information. Clipped and lost readings tell nothing. For `label`, the bound on `pass_detection_rate`
is that of a matched filter that knows the signal. There is none on classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from solvers.bounds.information import Information, Limit
from solvers.bounds.noise import white_variance
from solvers.bounds.problem import Problem
from solvers.methods.answers import question_of
from solvers.noise.matrices import spread_of
from solvers.optimise.blas import one_thread
from solvers.scores import SCORES, Scores, score
from solvers.scores.definitions import FALSE_ALARM_RATE
from solvers.scores.statistics import Share
from twin.bench.bench import Bench
from twin.bench.display import html_table, text_table
from twin.bench.loading import BenchLike, load_bench
from twin.motion.frame import place_of
from twin.numerics.arrays import Floats, Ints
from twin.recording.batches import run_numbers, simulate_in_batches
from twin.schema.errors import InputError
from twin.simulation.unknowns import SHAKE

MAX_UNKNOWNS = 2000
_DERIVATIVES_IN_ALL = 6e7  # A few seconds' work.
_FEWEST_RUNS, _MOST_RUNS = 20, 200
_DRAWS = 64  # Errors drawn for each run, from which the medians come.
# What changes at random from sample to sample or place to place, and has no unknown of its own.
_PROCESSES = (*SHAKE, "flicker", "walk", "jitter", "site")


@dataclass(frozen=True)
class Bound:
    """The best scores that the noise allows, alone and with the bench's other errors."""

    noise_alone: Scores
    """If all but the target and the white noise were known."""
    with_errors: Scores
    """If of the bench's other draws, such as gains and clutter, only the spreads are known."""
    runs: Ints
    """The runs that it was worked out for."""
    left_out: list[str]
    """Effects that both take as known. The more these matter, the further out of reach both lie."""
    outcomes: tuple[xr.Dataset, xr.Dataset] = field(repr=False)
    """Errors drawn at each of the two bounds, several for each run."""

    @property
    def caption(self) -> str:
        known = f" It takes as known: {', '.join(self.left_out)}." if self.left_out else ""
        return (
            f"Cramér–Rao bound at the truth of {len(self.runs):,} runs on the twin, as a mean over "
            f"all units: a few lucky ones can beat it.{known}"
        )

    def table(self, reached: Scores | None = None) -> tuple[list[str], list[list[str]]]:
        """A header and rows for people to read, beside the scores that a method `reached`."""
        columns = {
            "white noise alone": self.noise_alone,
            "with the bench's errors": self.with_errors,
        }
        columns |= {"the method": reached} if reached else {}
        rows = [
            [SCORES[name].title, *(it.text(name) for it in columns.values())]
            for name in self.with_errors.scores
        ]
        return ["score (95% interval)", *columns], rows

    def __str__(self) -> str:
        return f"{self.caption}\n\n{text_table(*self.table())}"

    def _repr_html_(self) -> str:
        return html_table(self.caption, *self.table())


@one_thread()
def bound(
    bench: BenchLike,
    runs: int = 100,
    seed: int = 0,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> Bound:
    """The Cramér–Rao bound on a bench's scores, for a method that answers each run by itself.

    It is worked out at the truth of those `runs` that hold a target, or of a sample of them.
    """
    bench = load_bench(bench)
    question = question_of(bench)
    if not white_variance(bench.typical.sensors[bench.main_sensor]).any():
        raise InputError(f"the bound needs white noise, and sensors.{bench.main_sensor} has none")
    problem = Problem(bench)
    if (unknowns := len(problem.unknowns)) > MAX_UNKNOWNS:
        raise InputError(
            f"the bound takes at most {MAX_UNKNOWNS:,} unknowns; {bench.name} has {unknowns:,}"
        )
    information = Information(problem, seed)
    channels = sum(bench.sensors[name].channel_count for name in problem.sensors)
    each = unknowns * channels * bench.dry_run.recorded.max() * bench.rate
    count = int(np.clip(_DERIVATIVES_IN_ALL / max(each, 1), _FEWEST_RUNS, _MOST_RUNS))
    chosen, limits = _with_target(bench, run_numbers(bench, runs), seed, count), []
    for recording in simulate_in_batches(bench, chosen, seed):
        for run in range(recording.sizes["run"]):
            limits.append(information.limits(recording, run))
            if progress:
                progress(len(limits), len(chosen))
    alone, together = (_as_outcomes(bench, chosen, it) for it in zip(*limits, strict=True))
    hidden = [f"{place_of(it.mount)}." for it in question.targets if question.per_sample]
    left_out = [
        key
        for key in bench.effects()
        if key.rpartition(".")[2] in (("noise",) if key.startswith("supplies.") else _PROCESSES)
        and not key.startswith(("sources.", *hidden))
    ]
    return Bound(_scores(alone), _scores(together), chosen, left_out, (alone, together))


def _with_target(bench: Bench, runs: Ints, seed: int, most: int) -> Ints:
    # Taken at random, as even steps could fall in with a cycle of placements.
    runs = np.random.default_rng(0).permutation(runs)[: 50 * most]
    if targets := question_of(bench).targets:
        draw = bench.draw(runs, seed)
        runs = runs[np.any([it.is_present(draw) for it in targets], axis=0)]
    if not len(runs):
        raise InputError("the bound needs a run that holds a target")
    return np.sort(runs[:most])


def _as_outcomes(bench: Bench, runs: Ints, limits: tuple[Limit, ...]) -> xr.Dataset:
    question, generator = question_of(bench), np.random.default_rng(0)
    units = {f"{it.name}_error": {"units": it.unit} for it in question.numbers}
    columns = {
        name: np.concatenate([_drawn(it.errors[name], generator) for it in limits])
        for name in limits[0].errors
    }
    if question.margin is not None:
        clearances = np.repeat([it.clearance for it in limits], _DRAWS)
        columns["detected"] = ndtr(clearances + ndtri(FALSE_ALARM_RATE))[:, None]
    variables = {
        name: (("run", "target"), it) if question.several else ("run", it[:, 0], units.get(name))
        for name, it in columns.items()
        if (it > 0).any()
    }
    indices = bench.levels.indices(np.repeat(runs, _DRAWS), 0)
    return xr.Dataset(variables, {level: ("run", it) for level, it in indices.items()})


def _drawn(covariance: Floats, generator: np.random.Generator) -> Floats:
    """The sizes (draw, item) of errors. Over a track they are the RMS of all its samples'."""
    sizes = np.linalg.norm(spread_of(covariance), axis=-1)
    draws = generator.standard_normal((_DRAWS, *sizes.shape))
    draws /= np.sqrt(np.mean(draws**2, axis=0))  # So that their RMS is the bound's, exactly.
    errors = np.sqrt(np.square(draws * sizes).sum(axis=-1).mean(axis=1))
    return np.where(errors > 0, errors, np.nan)  # A target that is not there has no error.


def _scores(outcomes: xr.Dataset) -> Scores:
    found = score(outcomes.drop_vars("detected", errors="ignore"))
    # A unit's errors are drawn as if unrelated, so there is no bound on its worst.
    kept = {name: it for name, it in found.scores.items() if not SCORES[name].worst_of_unit}
    found = replace(found, scores=kept)
    if "detected" not in outcomes:
        return found
    rates = outcomes["detected"].values[::_DRAWS]
    low, high = map(float, Share().interval(rates, np.arange(len(rates))))
    return replace(
        found,
        scores={"pass_detection_rate": float(rates.mean())} | found.scores,
        intervals={"pass_detection_rate": (low, high)} | found.intervals,
    )
