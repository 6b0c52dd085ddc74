"""The statistics that scores are made of, each with its 95% interval.

Each takes values in rising order. `group` numbers the independent draws, such as units, that the
values belong to. The plain percentile bootstrap is not used: it covers too rarely for an RMS, a
high quantile or a share near 1.

The intervals are too narrow for an RMS with a long tail, for misses that gather in a few groups,
and for a 95th percentile of a few runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import betaincinv, stdtrit

from twin.numerics.arrays import Floats, Ints

Interval = tuple[float, float]

_RESAMPLES = 1000
_NORMAL_95 = 1.959964


class Statistic(Protocol):
    def __call__(self, values: Floats, weights: Floats) -> Floats:
        """Its value for each row of `weights` (resample, value)."""

    def interval(self, values: Floats, group: Ints) -> Interval: ...


@dataclass(frozen=True)
class Mean:
    least: float = -np.inf
    most: float = np.inf

    def __call__(self, values: Floats, weights: Floats) -> Floats:
        return np.asarray(np.clip(weights @ values / weights.sum(axis=1), self.least, self.most))

    def interval(self, values: Floats, group: Ints) -> Interval:
        """The bootstrap-t, which follows skew, and no narrower than Student's on either side."""
        if not group.any():
            return self.least, self.most
        sizes, mean = np.bincount(group), values.mean()
        sums = np.bincount(group, values - mean)
        pivots = []
        for times in resamples(len(sizes)):
            shift = times @ sums / (times @ sizes)
            spread = np.sqrt((times * (sums - shift[:, None] * sizes) ** 2).sum(axis=1))
            varies = spread > 1e-9 * np.linalg.norm(sums)
            pivots.append((times @ sums)[varies] / spread[varies])
        width = student(group)
        under, over = np.quantile(np.concatenate([[0], *pivots]), [0.025, 0.975])
        error = np.linalg.norm(sums) / len(values)
        low, high = mean - max(over, width) * error, mean + max(-under, width) * error
        return max(low, self.least), min(high, self.most)


class Share:
    def __call__(self, values: Floats, weights: Floats) -> Floats:
        return Mean(0, 1)(values, weights)

    def interval(self, values: Floats, group: Ints) -> Interval:
        """Clopper and Pearson's, for as many independent trials as the groups are worth."""
        if (values % 1).any():
            return Mean(0, 1).interval(values, group)
        trials = _worth(values, group)
        hits = values.mean() * trials
        low = betaincinv(hits, trials - hits + 1, 0.025) if values.any() else 0.0
        high = 1.0 if values.all() else betaincinv(hits + 1, trials - hits, 0.975)
        if group.max() + 1 == len(values) or not values.var():
            return low, high
        # Misses may gather in a few groups, and that skew is the bootstrap's to find.
        below, above = Mean(0, 1).interval(values, group)
        return min(low, below), max(high, above)


class Rms:
    def __call__(self, values: Floats, weights: Floats) -> Floats:
        return np.sqrt(Mean()(values**2, weights))

    def interval(self, values: Floats, group: Ints) -> Interval:
        scale = values[-1] or 1.0
        low, high = scale * np.sqrt(Mean(0).interval((values / scale) ** 2, group))
        return low, high


@dataclass(frozen=True)
class Quantile:
    level: float
    least: float = 0.0

    def __call__(self, values: Floats, weights: Floats) -> Floats:
        """As `numpy.quantile` would give with each value repeated by its weight."""
        reached = weights.cumsum(axis=1)
        rank = self.level * (reached[:, -1:] - 1)
        low, high = (values[(reached > end(rank)).argmax(axis=1)] for end in (np.floor, np.ceil))
        return np.where(reached[:, -1] > 0, low + (high - low) * (rank[:, 0] % 1), np.nan)

    def interval(self, values: Floats, group: Ints) -> Interval:
        """Woodruff's: the values between the limits of the share that lies under the quantile."""
        if not group.any():
            return self.least, np.inf
        count, level = len(values), self.level
        # Few groups show a tail's clustering poorly, so that of the middle counts too.
        unders = (np.where(values <= np.quantile(values, it), 1.0, 0.0) for it in (level, 0.5))
        own, middle = (_worth(under, group) for under in unders)
        trials = min(own, np.sqrt(own * middle))
        reach = _NORMAL_95 * np.sqrt(level * (1 - level) / trials)
        skew = (1 - 2 * level) * (_NORMAL_95**2 - 1) / (6 * trials)
        low, high = (_ranked(values, count * (level + skew + it) - 0.5) for it in (-reach, reach))
        return max(low, self.least), high


def resamples(groups: int, width: int = 0) -> Iterator[Floats]:
    """Blocks (resample, group) of how often each was drawn, small enough to widen to `width`."""
    generator, size = np.random.default_rng(0), max(1, 2_000_000 // max(groups, width))
    for start in range(0, _RESAMPLES, size):
        rows = min(size, _RESAMPLES - start)
        drawn = generator.integers(groups, size=(rows, groups)) + groups * np.arange(rows)[:, None]
        times = np.bincount(drawn.ravel(), minlength=rows * groups)
        yield times.reshape(rows, groups).astype(np.float64)


def student(group: Ints) -> float:
    """The half-width in standard errors, where these are taken with no Bessel's correction."""
    count = group.max() + 1
    return float(stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1)))


def _worth(hits: Floats, group: Ints) -> float:
    """How many independent trials would scatter as much (Korn and Graubard, 1998)."""
    scatter = np.square(np.bincount(group, hits - hits.mean())).sum()
    if not hits.var() or not group.any():
        return float(group.max() + 1)
    widening = (student(group) / student(np.arange(len(hits)))) ** 2
    return float(len(hits) / max(scatter / (len(hits) * hits.var()) * widening, 1))


def _ranked(values: Floats, rank: float) -> float:
    """The value at a rank from 0. Past either end it goes on by the outermost values' spread."""
    inside = float(np.clip(rank, 0, len(values) - 1))
    outer = values[-4:] if rank > 0 else values[:4]
    return float(
        np.interp(inside, range(len(values)), values) + 2 * (rank - inside) * np.ptp(outer)
    )
