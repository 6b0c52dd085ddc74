"""The sites at which some sensors give the least mean variance: an A-optimal design.

Sensors are exchanged one at a time for the best site of a grid (Fedorov, 1972), from several
starts. They are then moved in ever smaller steps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist, pdist

from solvers.bounds.sites import Sites
from twin.bench.bench import Bench
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError

_RUNS, _FEWEST_RUNS = 2048, 128
_GRID_SHARE = 1 / 6  # Of the runs. The grid has only to find the right neighbourhood.
_GRID_SITES = 200
_FEW_SENSORS = 8  # More serve all runs more alike, so that fewer runs do.
_NUMBERS_OF_A_SITE = 4e4  # So that a bench with many unknowns gets fewer runs.
_EXCHANGES_IN_ALL = 24  # Shared among the starts, so that few sensors get several.
_LEAST_GAIN = 2e-3
_FINEST = 1 / 16  # Of the grid's pitch.


@dataclass(frozen=True)
class Placer:
    """`bench` holds one sensor of the array `name`. `region` is (2, 3), in its mount's frame."""

    bench: Bench
    name: str
    region: Floats
    spacing: float

    def positions(self, count: int) -> Floats:
        """(count, 3)"""
        grid, pitch = _grid(self.region, max(_GRID_SITES, 4 * count))
        factors, generator = self._sites.factors(grid, _GRID_SHARE), np.random.default_rng(0)
        found = [
            self._on_grid(grid, factors, count, generator if start else None)
            for start in range(max(_EXCHANGES_IN_ALL // count, 1))
        ]
        variance, positions = min(found, key=lambda it: it[0])
        if not np.isfinite(variance):
            raise InputError(
                f"found no room for {count} sensors {self.spacing * 1e3:g} mm apart in the region"
            )
        positions = self._refined(positions, pitch)
        return np.asarray(positions[np.lexsort(positions.T)])

    def allows(self, positions: Floats) -> bool:
        inside = np.allclose(positions, np.clip(positions, *self.region), rtol=0, atol=1e-9)
        return bool(inside and (pdist(positions) >= self.spacing).all())

    @cached_property
    def _sites(self) -> Sites:
        few = Sites(self.bench, self.name, _FEWEST_RUNS).factors(self.region[:1])
        runs = np.clip(_NUMBERS_OF_A_SITE / few[0].size, _FEWEST_RUNS, _RUNS)
        return Sites(self.bench, self.name, int(runs))

    def _on_grid(
        self, grid: Floats, factors: Floats, count: int, generator: np.random.Generator | None
    ) -> tuple[float, Floats]:
        """It starts with the best site in turn for each sensor, or else with sites at random."""
        precision = self._sites.cases.precision[: len(factors)].copy()
        chosen: list[int] = []
        for _ in range(count):
            if not (free := self._clear_of(grid[chosen], grid)).any():
                return np.inf, grid[chosen]
            costs = (
                generator.random(len(grid)) if generator else self._variances(precision, factors)
            )
            chosen.append(int(np.where(free, costs, np.inf).argmin()))
            precision += _information(factors[:, chosen[-1]])
        variance = np.inf
        while True:
            before = variance
            for place in range(count):
                others = np.delete(grid[chosen], place, axis=0)
                chosen[place], variance = self._exchange(
                    precision, factors, chosen[place], self._clear_of(others, grid)
                )
            if not _has_gained(before, variance):
                return variance, grid[chosen]

    def _refined(self, positions: Floats, pitch: Floats) -> Floats:
        moves = np.diag(pitch)[pitch > 0]
        moves, size = np.vstack([np.zeros(3), moves, -moves]), 0.5
        variance, share = np.inf, np.clip(_FEW_SENSORS / len(positions), _GRID_SHARE, 1)
        while size >= _FINEST:
            near, before = np.clip(positions[:, None] + size * moves, *self.region), variance
            factors = np.split(self._sites.factors(near.reshape(-1, 3), share), len(near), axis=1)
            precision = sum(_information(it[:, 0]) for it in factors)
            precision = precision + self._sites.cases.precision[: len(factors[0])]
            for place, own in enumerate(factors):
                free = self._clear_of(np.delete(positions, place, axis=0), near[place])
                best, variance = self._exchange(precision, own, 0, free)
                positions[place] = near[place, best]
            if not _has_gained(before, variance):
                size /= 2
        return positions

    def _exchange(
        self, precision: Floats, factors: Floats, old: int, free: Bools
    ) -> tuple[int, float]:
        """Put the best `free` site in the place of the `old` one, in `precision` too."""
        precision -= _information(factors[:, old])
        variances = np.where(free, self._variances(precision, factors), np.inf)
        precision += _information(factors[:, best := int(variances.argmin())])
        return best, float(variances[best])

    def _variances(self, precision: Floats, factors: Floats) -> Floats:
        """(site,): the mean variance with one more sensor there, by Woodbury's identity."""
        covariance, answers = np.linalg.inv(precision), self._sites.cases.answers[: len(factors)]
        flat = factors.reshape(len(factors), -1, factors.shape[3])
        spread = (flat @ covariance).reshape(factors.shape)
        pull = (flat @ (covariance @ answers)).reshape(*factors.shape[:3], -1)
        gain = np.linalg.solve(np.eye(factors.shape[2]) + spread @ factors.mT, pull)
        whole = np.sum(answers * (covariance @ answers))
        return np.asarray((whole - np.einsum("csva,csva->s", pull, gain)) / len(factors))

    def _clear_of(self, taken: Floats, sites: Floats) -> Bools:
        return np.asarray((cdist(sites, taken) >= self.spacing * (1 - 1e-9)).all(axis=1))


def _has_gained(before: float, after: float) -> bool:
    """Never where the variance stays at 0 or is NaN, so that every search ends."""
    return before - after > _LEAST_GAIN * abs(after)


def _information(factors: Floats) -> Floats:
    return factors.mT @ factors


def _grid(region: Floats, sites: int) -> tuple[Floats, Floats]:
    """About so many even sites, and their pitch along each axis: 0 where the region is flat."""
    sides = region[1] - region[0]
    pitch = sides.max()
    while (counts := np.where(sides > 0, np.ceil(sides / pitch) + 1, 1)).prod() < sites:
        pitch /= 1.05
    axes = map(np.linspace, region[0], region[1], counts.astype(int))
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 3), sides / np.maximum(counts - 1, 1)
