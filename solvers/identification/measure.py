"""One measure of a recording beside the range that its twin's repeats give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from twin.numerics.arrays import Floats

NEGLIGIBLE = 1.1  # A factor that does not matter, however steady the twin is.
_FALSE_ALARM_RATE = 0.002  # Of each measure, over all its points.


@dataclass(frozen=True)
class Measure:
    """One measure at several `points`: the recording's, and the twin's RMS over its repeats."""

    name: str
    unit: str
    points: list[str]
    recorded: Floats
    twin: Floats
    bounds: Floats
    """(2, point): the least and the most that the twin gives from one time to the next."""
    axis: Floats | None = None
    """The points as numbers, if they are times or frequencies."""

    @classmethod
    def of(
        cls, name: str, unit: str, points: list[str], values: Floats, axis: Floats | None = None
    ) -> "Measure":
        """From `values` (1 + repeat, point), of the recording and then of the twin's repeats."""
        return cls(name, unit, points, values[0], rms(values[1:], 0), _range(values[1:]), axis)

    @cached_property
    def ratio(self) -> Floats:
        """The recording's over the twin's."""
        return _ratio(self.recorded, self.twin)

    @cached_property
    def excess(self) -> Floats:
        """The factor by which the recording lies outside the range of the twin's repeats."""
        nearest = np.clip(self.recorded, *self.bounds)
        return np.asarray(np.fmax(_ratio(self.recorded, nearest), _ratio(nearest, self.recorded)))

    def badness(self, point: int) -> tuple[float, float]:
        """Ranks by how far outside the twin's range, and within that by how near to its end."""
        excess, ratio = np.nan_to_num([self.excess[point], self.ratio[point]], nan=1)
        end = _ratio(self.bounds[int(ratio > 1), point], self.twin[point])
        gone, whole = abs(np.log(np.nan_to_num([ratio, end], nan=1) + 1e-300))
        return max(excess, NEGLIGIBLE), gone / (whole + np.log(NEGLIGIBLE))

    @cached_property
    def worst(self) -> int:
        return max(range(len(self.points)), key=self.badness)


def rms(values: Floats, axis: int) -> Floats:
    return np.asarray(np.sqrt(np.mean(np.square(values), axis=axis)))


def _range(repeats: Floats) -> Floats:
    """The limits (2, point) within which one more of the RMS values (repeat, point) would lie.

    An RMS of few numbers strays far beyond the repeats, above all towards 0. So its square is
    taken as χ², with as few degrees of freedom as the repeats allow.
    """
    count, squares = len(repeats), np.square(repeats) + 1e-300
    spread = np.log(squares.mean(axis=0)) - np.log(squares).mean(axis=0)  # About 1 / dof.
    dof = np.clip(chdtri(count - 1, 0.95) / count / (spread + 1e-12), 0.5, 1e9)
    tail = _FALSE_ALARM_RATE / (2 * repeats.shape[1])
    low, high = np.sqrt(squares.mean(axis=0) * chdtri(dof, [[1 - tail], [tail]]) / dof)
    return np.array([np.fmin(low, repeats.min(axis=0)), np.fmax(high, repeats.max(axis=0))])


def _ratio(above: Floats, below: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(above == below, 1.0, above / below)
