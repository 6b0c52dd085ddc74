"""The scores, as statistics of the runs' outcomes, and their intervals by the bootstrap."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtr, stdtrit

from twin.arrays import Floats, Ints
from twin.display import html_table
from twin.errors import InputError

FALSE_ALARM_RATE = 0.01
_RESAMPLES = 1000
_ENOUGH_UNITS = 10

# A statistic takes values in rising order and weights (resample, value), and gives (resample,).
Statistic = Callable[[Floats, Floats], Floats]


def _mean(values: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ values / weights.sum(axis=1))


def _share(values: Floats, weights: Floats) -> Floats:
    return np.clip(_mean(values, weights), 0, 1)


def _rms(values: Floats, weights: Floats) -> Floats:
    return np.sqrt(_mean(values**2, weights))


def _quantile(level: float, values: Floats, weights: Floats) -> Floats:
    """As `numpy.quantile` would give with each value repeated by its weight."""
    reached = weights.cumsum(axis=1)
    rank = level * (reached[:, -1:] - 1)
    low, high = (values[(reached > side(rank)).argmax(axis=1)] for side in (np.floor, np.ceil))
    return np.where(reached[:, -1] > 0, low + (high - low) * (rank[:, 0] % 1), np.nan)


_median = partial(_quantile, 0.5)

# Each score's outcome and statistic. A score is given if its outcome is there.
SCORES: dict[str, tuple[str, Statistic]] = {
    "accuracy": ("correct", _share),
    "detection_accuracy": ("detection", _share),
    "class_accuracy": ("correct_share", _share),
    "false_alarm_share": ("false_alarms", _share),
    "position_error_rms_m": ("position_error", _rms),
    "position_error_median_m": ("position_error", _median),
    "position_error_p95_m": ("position_error", partial(_quantile, 0.95)),
    "angle_error_median_rad": ("angle_error", _median),
    "moment_error_median": ("moment_error", _median),
    "map_ssim": ("map_ssim", _mean),
    "position_coverage": ("position_covered", _share),
    "field_error_rms_T": ("field_error", _rms),
    "interval_coverage": ("covered", _share),
    "ok_share": ("ok", _share),
    "answered_share": ("answered", _share),
}


@dataclass(frozen=True)
class Scores:
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """95% intervals."""
    resampled: str
    """What the intervals resample: "unit", "placement" or "run"."""
    groups: int
    """How many of those there are."""

    def _repr_html_(self) -> str:
        rows = [(name, value, self.intervals.get(name, "")) for name, value in self.scores.items()]
        header = ["score", "value", "95% interval"]
        return html_table(f"Scores over {self.groups:,} {self.resampled}s", header, rows)


def score(outcomes: xr.Dataset) -> Scores:
    """Each score that the outcomes allow, with its interval."""
    statistics = dict(_statistics(outcomes))
    if not statistics.keys() - {"ok_share", "answered_share"}:
        raise InputError("no run has a truth to score against")
    level, group = _groups(outcomes)
    count = int(group.max()) + 1
    whole = np.ones((1, len(group)))
    with np.errstate(invalid="ignore", divide="ignore"):
        scores = {name: float(of(whole)[0]) for name, of in statistics.items()}
        blocks = [[of(weights) for of in statistics.values()] for weights in _resamples(group)]
    # Percentiles alone are too narrow for few groups (Hesterberg, 2015).
    tail = ndtr(np.sqrt(count / max(count - 1, 1)) * stdtrit(max(count - 1, 1), 0.025))
    intervals = {}
    for (name, value), draws in zip(scores.items(), np.concatenate(blocks, axis=1), strict=True):
        low, high = np.nanquantile(np.append(draws, value), [tail, 1 - tail])
        if low == high and value in (0, 1) and SCORES.get(name, ("", _share))[1] is _share:
            # With no miss, or no hit, all resamples agree; the exact binomial limit does not.
            limit = 0.025 ** (1 / len(np.unique(outcomes["placement"])))
            low, high = (limit, 1.0) if value else (0.0, 1 - limit)
        intervals[name] = (min(float(low), value), max(float(high), value))
    return Scores(scores, intervals, level, count)


def counted(outcomes: xr.Dataset, column: str) -> Floats:
    """An outcome as the scores count it: a missing answer is worse than any that was given.

    It is at least the width of the bench for a position, and the whole of a field or a moment.
    """
    values = outcomes[column].values
    if not np.isinf(values).any():
        return values
    least = 1.0
    if column == "position_error":
        least = 2 * np.nanmax(outcomes["distance"].values) or 1.0
    elif column == "field_error":
        least = np.nanmax(abs(outcomes["true_field"].values)) or 1.0
    return np.where(np.isinf(values), values[np.isfinite(values)].max(initial=least), values)


def _statistics(outcomes: xr.Dataset) -> Iterator[tuple[str, Callable[[Floats], Floats]]]:
    """Each score as a function of the runs' weights."""
    for name, (column, statistic) in SCORES.items():
        if column in outcomes and not np.isnan(values := counted(outcomes, column)).all():
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
            yield name, partial(_of_ordered, statistic, values[order], order)
    if "evidence" in outcomes and 0 < (holds := outcomes["true_class"].values > 0).mean() < 1:
        yield "pass_detection_rate", partial(_detection_rate, outcomes["evidence"].values, holds)


def _of_ordered(statistic: Statistic, values: Floats, order: Ints, weights: Floats) -> Floats:
    return statistic(values, weights[:, order])


def _detection_rate(evidence: Floats, holds: Floats, weights: Floats) -> Floats:
    """The share of targets with more evidence than all but `FALSE_ALARM_RATE` of the empty runs."""
    empty = np.flatnonzero(holds == 0)
    empty = empty[np.argsort(-evidence[empty])]
    alarms = weights[:, empty].cumsum(axis=1)
    threshold = evidence[empty][(alarms > FALSE_ALARM_RATE * alarms[:, -1:]).argmax(axis=1)]
    found = (weights * holds * (evidence > threshold[:, None])).sum(axis=1)
    return np.where(alarms[:, -1] > 0, found / (weights @ holds), np.nan)


def _groups(outcomes: xr.Dataset) -> tuple[str, Ints]:
    for level, enough in (("unit", _ENOUGH_UNITS), ("placement", 2)):
        distinct, group = np.unique(outcomes[level].values, return_inverse=True)
        if len(distinct) >= enough:
            return level, group
    return "run", np.arange(outcomes.sizes["run"])


def _resamples(group: Ints) -> Iterator[Floats]:
    """Blocks of weights (resample, run): how often each run's group was drawn."""
    generator, count = np.random.default_rng(0), group.max() + 1
    size = max(1, 2_000_000 // len(group))
    for start in range(0, _RESAMPLES, size):
        rows = min(size, _RESAMPLES - start)
        drawn = generator.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        times = np.bincount(drawn.ravel(), minlength=rows * count).reshape(rows, count)
        yield times.astype(np.float64)[:, group]
