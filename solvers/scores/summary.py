"""From the runs' outcomes to scores, and to the change in scores between two sets of outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtr

from solvers.scores.definitions import FALSE_ALARM_RATE, SCORES, number_scores
from solvers.scores.statistics import Interval, Quantile, Share, Statistic, resamples, student
from twin.bench.display import html_table, text_table
from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError

_LEADING = ("accuracy", "detection_accuracy", "class_accuracy", "recall", "position_error_median_m")
_ENOUGH_GROUPS = 10
_LEVELS = ("unit", "setup", "placement")


@dataclass(frozen=True)
class Scores:
    scores: dict[str, float]
    intervals: dict[str, Interval]
    """95% intervals."""
    resampled: str
    """What the intervals take as independent: "unit", "setup", "placement" or "run"."""
    groups: int
    """How many of those there are."""

    def value_text(self, name: str, like: float = 0) -> str:
        """A score in the unit that suits it, or that suits the value `like`."""
        return SCORES[name].text(self.scores[name], like=like)

    def interval_text(self, name: str, like: float = 0, unit: bool = True) -> str:
        return SCORES[name].text(*self.intervals[name], like=like or self.scores[name], unit=unit)

    def text(self, name: str, like: float = 0) -> str:
        """A score and its interval, or a dash if there is no such score."""
        if name not in self.scores:
            return "–"
        return f"{self.value_text(name, like)} ({self.interval_text(name, like, unit=False)})"

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header and rows for people to read."""
        return ["score", "value", "95% interval", "name"], [
            [SCORES[name].title, self.value_text(name), self.interval_text(name), name]
            for name in self.scores
        ]

    @property
    def caption(self) -> str:
        return f"Intervals resample {plural(self.groups, self.resampled)}."

    def __str__(self) -> str:
        return f"{self.caption}\n\n{text_table(*self.table())}"

    def _repr_html_(self) -> str:
        return html_table(self.caption, *self.table())


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def score(outcomes: xr.Dataset) -> Scores:
    """Each score that the outcomes allow, with its interval."""
    samples = dict(_samples(outcomes))
    if not samples.keys() - {"ok_share", "answered_share"}:
        raise InputError("no run has a truth to score against")
    level, group = _groups(outcomes)
    scores = {name: sample.value for name, sample in samples.items()}
    # With no miss, or no hit, nothing says that a unit's placements go together.
    apart = _numbered(outcomes, *_LEVELS) if level in ("unit", "setup") else group
    intervals = {
        name: _around(value, samples[name].interval(apart if value in (0, 1) else group))
        for name, value in scores.items()
    }
    return Scores(scores, intervals, level, int(group.max()) + 1)


def leading(scores: Scores) -> list[str]:
    """The one or two scores that say most."""
    errors = [
        name for kind in ("_error_rms", "_error_worst") for name in scores.scores if kind in name
    ]
    return [name for name in (*_LEADING, *errors) if name in scores.scores][:2]


def values_of(outcomes: xr.Dataset) -> dict[str, float]:
    """The scores alone, which is much quicker than with their intervals."""
    return {name: sample.value for name, sample in _samples(outcomes)}


def change(before: xr.Dataset, after: xr.Dataset) -> Scores:
    """Each score after less before, on the same runs. Pairing them narrows the intervals."""
    first, second = dict(_samples(before)), dict(_samples(after))
    level, group = _groups(before)
    count = int(group.max()) + 1
    # Percentiles alone are too narrow for few groups (Hesterberg, 2015).
    tail = ndtr(-student(group)) if count > 1 else 0
    scores, intervals = {}, {}
    for name in [name for name in first if name in second]:
        scores[name] = second[name].value - first[name].value
        weights = (times[:, group] for times in resamples(count, len(group)))
        draws = np.concatenate([second[name](it) - first[name](it) for it in weights])
        ends = np.nanquantile(np.append(draws, scores[name]), [tail, 1 - tail])
        intervals[name] = _around(scores[name], ends if count > 1 else (-np.inf, np.inf))
    return Scores(scores, intervals, level, count)


def counted(outcomes: xr.Dataset, column: str) -> Floats:
    """An outcome as the scores count it: a missing answer is as bad as the worst that was given.

    It is at least the width of the bench for a position, and the whole of a number or a moment.
    """
    values = outcomes[column].values
    if not np.isinf(values).any():
        return values
    least = 1.0
    if column == "position_error" and "distance" in outcomes:
        least = 2 * np.nanmax(outcomes["distance"].values) or 1.0
    elif (truth := f"true_{column.removesuffix('_error')}") in outcomes:
        least = np.nanmax(abs(outcomes[truth].values)) or 1.0
    return np.where(np.isinf(values), values[np.isfinite(values)].max(initial=least), values)


class _Sample:
    """A statistic of the outcomes (run, ...) that are not NaN."""

    def __init__(self, statistic: Statistic, values: Floats) -> None:
        order = np.argsort(values, axis=None)[: np.count_nonzero(~np.isnan(values))]
        self._runs, self._values = order // values[0].size, values.ravel()[order]
        self._statistic, self._count = statistic, len(values)

    def __call__(self, weights: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return self._statistic(self._values, weights[:, self._runs])

    @property
    def value(self) -> float:
        return float(self(np.ones((1, self._count)))[0])

    def interval(self, group: Ints) -> Interval:
        return self._statistic.interval(self._values, _renumbered(group[self._runs]))


class _Detections:
    """The share of targets with more evidence than all but `FALSE_ALARM_RATE` of the empty runs."""

    def __init__(self, evidence: Floats, holds: Bools) -> None:
        self._evidence, self._holds = evidence, holds
        empty = np.flatnonzero(~holds)
        self._empty = empty[np.argsort(-evidence[empty])]

    def __call__(self, weights: Floats) -> Floats:
        alarms = weights[:, self._empty].cumsum(axis=1)
        first_silent = (alarms > FALSE_ALARM_RATE * alarms[:, -1:]).argmax(axis=1)
        found = self._evidence > self._evidence[self._empty[first_silent], None]
        with np.errstate(invalid="ignore"):
            share = (weights * found) @ self._holds / (weights @ self._holds)
        return np.where(alarms[:, -1] > 0, share, np.nan)

    @property
    def value(self) -> float:
        return float(self(np.ones((1, len(self._holds))))[0])

    def interval(self, group: Ints) -> Interval:
        """The uncertainties of the threshold and of the share, added in quadrature."""
        empty, targets = self._empty[::-1], self._evidence[self._holds]
        evidence = self._evidence[empty].clip(-1e300, 1e300)
        quantile = Quantile(1 - FALSE_ALARM_RATE, -np.inf)
        lenient, strict = quantile.interval(evidence, _renumbered(group[empty]))
        threshold = evidence[-1 - int(FALSE_ALARM_RATE * len(empty))]
        share = Share().interval(1.0 * (targets > threshold), _renumbered(group[self._holds]))
        moved = [np.mean(targets > strict), np.mean(targets > lenient)]
        down, up = np.hypot(np.subtract(share, self.value), np.subtract(moved, self.value))
        return max(self.value - down, 0), min(self.value + up, 1)


def _samples(outcomes: xr.Dataset) -> Iterator[tuple[str, _Sample | _Detections]]:
    for name in _score_names(outcomes):
        it = SCORES[name]
        if it.column == "evidence":
            if 0 < (holds := outcomes["true_class"].values > 0).mean() < 1:
                yield name, _Detections(outcomes["evidence"].values, holds)
        elif not np.isnan(values := counted(outcomes, it.column)).all():
            if not it.worst_of_unit:
                yield name, _Sample(it.statistic, values)
            elif (unit := _numbered(outcomes, "unit")).max() + 1 < len(unit):
                yield name, _Sample(it.statistic, _largest_in_each(unit, values))


def _score_names(outcomes: xr.Dataset) -> list[str]:
    """Those that the outcomes allow. A number's error is the column that has a unit."""
    units = {str(key): it.attrs["units"] for key, it in outcomes.items() if "units" in it.attrs}
    names = [name for column, unit in units.items() for name in number_scores(column, unit)]
    names += [key for key, it in SCORES.items() if it.column in outcomes.keys() - units.keys()]
    # A classifier's rare miss is metres off. That would set an RMS, and no interval foresee it.
    return [it for it in names if it != "position_error_rms_m" or "correct" not in outcomes]


def _largest_in_each(group: Ints, values: Floats) -> Floats:
    """The largest of each group at its first run, and NaN at the others."""
    largest = np.full(len(values), np.nan)
    np.fmax.at(largest, np.unique(group, return_index=True)[1][group], values)
    return largest


def _groups(outcomes: xr.Dataset) -> tuple[str, Ints]:
    """The highest level of which there are enough, and each run's number at it."""
    unit, setup, placement = (_numbered(outcomes, *_LEVELS[:depth]) for depth in (1, 2, 3))
    if unit.max() + 1 >= _ENOUGH_GROUPS:
        return "unit", unit
    if _ENOUGH_GROUPS <= setup.max() + 1 <= placement.max():
        return "setup", setup
    return ("placement", placement) if placement.any() else ("run", np.arange(len(unit)))


def _numbered(outcomes: xr.Dataset, *levels: str) -> Ints:
    """From 0 at the last of `levels`, which a user's table may number anew in each unit."""
    numbers = np.zeros(outcomes.sizes["run"], np.int64)
    for level in levels:
        numbers = _renumbered(numbers * len(numbers) + _renumbered(outcomes[level].values))
    return numbers


def _renumbered(numbers: Ints) -> Ints:
    return np.unique(numbers, return_inverse=True)[1]


def _around(value: float, ends: Interval | Floats) -> Interval:
    return min(float(ends[0]), value), max(float(ends[1]), value)
