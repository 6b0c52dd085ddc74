"""The fit of a few dipoles to the readings around them, and the errors that those share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.noise.diagnosis import Linearised
from solvers.noise.matrices import inverse_normal, solve_damped
from solvers.noise.model import TWIN, Noise
from solvers.optimise.descent import Objective, descend
from solvers.surveys.mapping.lines import Lines
from solvers.surveys.mapping.places import Places
from twin.numerics.arrays import Floats, Ints

RADIUS = 3.0  # Of a window, in depths of its dipole.
_MOST_PATTERNS = 200
_CLUTTER_SCALES = 1.5, 4, 10  # Line spacings.
_FREE = 3e4  # Standard deviations.
_MOST_KNOTS = 11  # Across a window.
# m² for 1 A·m²: the variance of the magnetisation along a steel body four diameters long, whose
# volume gives that moment when it lies level in the Earth's field.
_EXTENT = 0.02
_TRACELESS = np.array(
    [
        *(
            np.eye(3)[[i]].T * np.eye(3)[j] + np.eye(3)[[j]].T * np.eye(3)[i]
            for i, j in ((0, 1), (0, 2), (1, 2))
        ),
        np.diag([1, -1, 0]),
        np.diag([1, 1, -2]) / np.sqrt(3),
    ]
) / np.sqrt(2)


class Errors(NamedTuple):
    """Standard deviations of a survey's errors, in T or m. They are estimated from its fits."""

    noise: float
    jitter: float
    """Of the position, anew for each reading."""
    level: float
    """Of each line."""
    drift: float
    """Along a line. Like the next two, it holds for about a target's depth."""
    sway: float
    """Of the horizontal position."""
    heave: float
    """Of the height."""
    fine_clutter: float
    """From the ground, and so alike on neighbouring lines, over each of `_CLUTTER_SCALES`."""
    clutter: float
    coarse_clutter: float

    @classmethod
    def usual(cls, lines: Lines) -> "Errors":
        """Where the estimate starts. An error that the readings hardly show stays near this."""
        noise, shift = lines.noise, 0.01 * lines.spacing
        return cls(noise, 0.3 * shift, noise, 0.2 * noise, 3 * shift, shift, *[0.1 * noise] * 3)


@dataclass(frozen=True, eq=False)
class Window:
    """Some `rows` of a survey, whose `values` lack the fields of all but the `dipoles`."""

    lines: Lines
    rows: Ints
    places: Places
    values: Floats
    dipoles: Floats
    """(dipole, 6): the best guess so far, which sizes the errors that grow with the anomaly."""
    depth: float
    errors: Errors
    faintest: float = 1.0
    """The χ² below which a shared error counts as white noise, which is quicker."""

    @cached_property
    def noise(self) -> Noise:
        """White noise, and each shared error that matters as a pattern of unknown size."""
        deviation = np.linalg.norm(np.array(self.errors[:2])[:, None] * self._white, axis=0)
        families = [
            (size * a, b) for size, (a, b) in zip(self.errors[2:], self._shared, strict=True)
        ]
        families.append((self._extents(), np.ones((1, len(deviation)))))
        powers = [a**2 @ ((b / deviation) ** 2).T for a, b in families]
        least = max(self.faintest, np.sort(np.concatenate(powers, axis=None))[-_MOST_PATTERNS:][0])
        kept, variance = [self._planes()], deviation**2
        for (a, b), power in zip(families, powers, strict=True):
            i, j = np.nonzero(power >= least)
            kept.append(a[i] * b[j])
            variance += np.sum((power < least).T @ a**2 * b**2, axis=0)  # The rest count as white.
        factors, deviation = np.concatenate(kept), np.sqrt(variance)
        # Larger patterns than this are as good as free, and would only cost the whitener digits.
        limits = _FREE / np.linalg.norm(factors / deviation, axis=1).clip(1e-300)
        return Noise.independent(deviation, dof=TWIN).plus((factors.T * limits.clip(0, 1)).T[None])

    def descend(self, starts: Floats, iterations: int = 20) -> tuple[Floats, float]:
        """The best minimum (dipole, 6) below `starts` (start, dipole, 6), and its χ²."""
        count = starts.shape[1]
        starts = np.array([self._with_best_moments(start) for start in starts])
        low, high = (np.tile(np.r_[it, [side * np.inf] * 3], count) for side, it in self.bounds)
        objective = Objective.of(
            lambda rows: np.array([self.places.anomaly(it)[0] for it in rows]),
            np.tile(self.values, (len(starts), 1)),
            self.noise,
            jacobian=lambda rows: np.array([self.places.anomaly(it, True)[1:] for it in rows]),
            bounds=(low, high),
        )
        with np.errstate(all="ignore"):
            ends, costs, _ = descend(objective, starts.reshape(len(starts), -1), iterations, 1e-4)
        return ends[costs.argmin()].reshape(count, 6), float(costs.min())

    @cached_property
    def bounds(self) -> tuple[tuple[int, Floats], tuple[int, Floats]]:
        """The least and the greatest position: under the readings, or a little beside them."""
        low, high = self.places.points.min(axis=0), self.places.points.max(axis=0)
        top, width = np.median(self.places.points[:, 2]), (high - low)[:2].max()
        return (
            (-1, np.r_[low[:2] - self.depth, top - width]),
            (1, np.r_[high[:2] + self.depth, top - 0.1 * self.lines.spacing]),
        )

    def cost(self, dipoles: Floats) -> float:
        return float(np.sum(self.noise.whiten(self.values - self.places.anomaly(dipoles)) ** 2))

    def gain_of(self, start: Floats) -> float:
        """The χ² that one more dipole gains where it starts, by one linear step: a quick trial."""
        rows = self.places.anomaly(np.r_[self.dipoles, [start]], True)
        white = self.noise.whiten(np.r_[self.values - rows[:1], rows[1:]][None])[0]
        normal, pull = white[1:] @ white[1:].T, white[1:] @ white[0]
        old, gain = self.dipoles.size, pull @ solve_damped(normal, pull, 1e-9)
        return float(gain - pull[:old] @ solve_damped(normal[:old, :old], pull[:old], 1e-9))

    def _with_best_moments(self, dipoles: Floats) -> Floats:
        """The anomaly is all but linear in the moments, so one step finds them."""
        rows = self.places.anomaly(dipoles, True)
        by_moment = rows[1:].reshape(len(dipoles), 6, -1)[:, 3:].reshape(-1, len(self.values))
        white = self.noise.whiten(np.r_[self.values - rows[:1], by_moment][None])[0]
        step = solve_damped(white[1:] @ white[1:].T, white[1:] @ white[0], 1e-9)
        return np.asarray(dipoles + np.pad(step.reshape(-1, 3), [(0, 0), (3, 0)]))

    def linearised(self, dipoles: Floats) -> Linearised:
        """Its last three parameters are the lag and two turns of the Earth's field."""
        rows = self.places.anomaly(dipoles, True)
        by_position = rows[1:].reshape(len(dipoles), 6, -1)[:, :3].sum(axis=0)
        by_lag = np.vecdot(by_position.T, self.lines.velocity[self.rows])
        ambient, step = self.places.ambient, 1e-6
        turned = [replace(self.places, ambient=ambient + step * it) for it in self.places.turns]
        by_turn = [(it.anomaly(dipoles)[0] - rows[0]) / step for it in turned]
        jacobian = np.array([[*rows[1:], by_lag, *by_turn]])
        return Linearised.of(self.values - rows[:1], jacobian, self.noise)

    def evidence(self, fit: Linearised) -> Floats:
        """(2, error): the squares that the fit gives each error, and what it should if that were
        of the right size. Their ratio is the update of restricted maximum likelihood."""
        pull = self.noise.transposed(fit.remainder[:, None])[0, 0]
        span = self.noise.transposed(fit.span)[0]
        precision = self.noise.precision(1).ravel() - np.sum(span**2, axis=0)
        found = [(np.sum((it * pull) ** 2), it**2 @ precision) for it in self._white]
        for a, b in self._shared:
            patterns = (a[:, None] * b).reshape(-1, len(pull))
            expected = np.sum(self.noise.whiten(patterns[None]) ** 2) - np.sum(
                (patterns @ span.T) ** 2
            )
            found.append((np.sum((patterns @ pull) ** 2), expected))
        return np.asarray(np.transpose(found) * np.square(self.errors))

    @cached_property
    def _derivatives(self) -> Floats:
        """(dipole, 3, reading): by each dipole's position."""
        rows = self.places.anomaly(self.dipoles, True)[1:]
        return rows.reshape(len(self.dipoles), 6, len(self.rows))[:, :3]

    @cached_property
    def _white(self) -> Floats:
        slope = np.linalg.norm(self._derivatives.sum(axis=0), axis=0)
        return np.asarray(
            np.array([np.ones_like(slope), slope]) / np.sqrt(self.lines.count[self.rows])
        )

    @cached_property
    def _shared(self) -> list[tuple[Floats, Floats]]:
        """For each of the shared `Errors` at unit size, rows whose products are its patterns."""
        line, along = self.lines.line[self.rows], self.lines.along[self.rows]
        levels = 1.0 * (np.unique(line)[:, None] == line)
        # Where lines lie close, fewer knots on each keep the work within bounds.
        drifts = _tents(along / (self.depth * max(1, len(levels) / 16)))
        gradient, one = self._derivatives.sum(axis=0), np.ones((1, len(line)))
        grounds = [self._ground(scale * self.lines.spacing) for scale in _CLUTTER_SCALES]
        return [
            (levels, one),
            *((drifts, it) for it in (one, gradient[:2], gradient[2:])),
            *grounds,
        ]

    def _ground(self, scale: float) -> tuple[Floats, Floats]:
        """Bumps of about this width. In a wide window, fewer and lower ones stand for them."""
        plan = self.places.points[:, :2]
        step = max(scale, np.sqrt(np.ptp(plan, axis=0).prod()) / _MOST_KNOTS)
        knots = (np.arange(np.floor(it.min()), it.max() + 1)[:, None] - it for it in plan.T / step)
        east, north = (np.exp(-((it / 0.85) ** 2)) for it in knots)
        return east * (scale / step), north

    def _planes(self) -> Floats:
        """A plane of any size for each stream."""
        stream, plan = self.lines.stream[self.rows], self.places.points[:, :2]
        plane = np.c_[np.ones(len(plan)), (plan - plan.mean(axis=0)) / self.depth].T
        return np.asarray(
            ((np.unique(stream)[:, None] == stream)[:, None] * plane).reshape(-1, len(plan))
        )

    def _extents(self) -> Floats:
        """What a body adds to its dipole's anomaly by being long, in any direction."""
        step = 1e-4 * self.depth
        moved = (self.places.anomaly(self.dipoles + step * it, True)[1:] for it in np.eye(6)[:3])
        shape = 3, len(self.dipoles), 6, len(self.rows)
        second = (np.reshape(list(moved), shape)[:, :, :3] - self._derivatives) / step
        moments = np.linalg.norm(self.dipoles[:, 3:], axis=1)
        variance = np.minimum(_EXTENT * moments ** (2 / 3), (0.2 * self.depth) ** 2)
        # Along one axis, that variance gives each of the five terms √(2/15) of its size.
        patterns = np.einsum("qij,idjn->dqn", _TRACELESS, second) * np.sqrt(2 / 15) / 2
        return np.asarray((patterns * variance[:, None, None]).reshape(-1, len(self.rows)))


def with_prior(fit: Linearised, shared_error: Floats) -> Linearised:
    """A window's fit, with these standard errors on the lag and the Earth's direction."""
    stiffness = np.r_[np.zeros(fit.jacobian.shape[1] - 3), 1 / shared_error]
    return replace(fit, stiffness=stiffness[None])


def strengths_of(fit: Linearised, dipoles: Floats) -> Floats:
    """For each dipole, the χ² by which its moment differs from none."""
    blocks = [fit.inverse[0, i + 3 : i + 6, i + 3 : i + 6] for i in range(0, dipoles.size, 6)]
    precisions = inverse_normal(np.nan_to_num(blocks, posinf=1e30))[0]
    moments = dipoles[:, 3:]
    return np.asarray(np.nan_to_num(np.einsum("di,dij,dj->d", moments, precisions, moments)))


def _tents(position: Floats) -> Floats:
    """(knot, reading): a weight that falls off smoothly to the next whole numbers."""
    below = np.floor(position)
    knots = np.unique(np.r_[below, below + 1])
    share, columns = (position - below) * np.pi / 2, np.arange(len(position))
    tents, index = np.zeros((len(knots), len(position))), np.searchsorted(knots, below)
    tents[index, columns], tents[index + 1, columns] = np.cos(share), np.sin(share)
    return tents
