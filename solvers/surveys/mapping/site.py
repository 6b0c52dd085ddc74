"""A survey's readings less their background and the dipoles found so far."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from solvers.surveys.mapping.background import line_levels, regional
from solvers.surveys.mapping.lines import Lines, spikes
from solvers.surveys.mapping.places import Buried, Places
from solvers.surveys.mapping.window import RADIUS, Errors, Window
from twin.kernels.dipole import MU_0_OVER_4PI
from twin.numerics.arrays import Floats

PILOTS = 8  # The strongest dipoles, from which what all fits share is estimated.
LARGEST_GROUP = 7
_ROWS_EACH = 350  # A window has at most so many readings for each dipole, and as many again.


class Site:
    """`model` is the sum of the anomalies of the dipoles `found`. The `stale` ones need a refit."""

    def __init__(self, lines: Lines, places: Places, lag: float) -> None:
        self.lines, self.lag, self._counts = lines, lag, lines.count
        self.places = replace(places, points=lines.lagged(lag))
        self.found: dict[int, Buried] = {}
        self.stale: set[int] = set()
        self.model = np.zeros(len(lines.values))
        self.errors = Errors.usual(lines)
        self.fit_background()

    @property
    def residual(self) -> Floats:
        return self.lines.values - self.regional - self.heading - self.model

    def white(self) -> Floats:
        """The residual over its noise, with 1% of the fitted anomalies counted as noise too."""
        residual = self.residual
        noise = np.hypot(self.errors.noise / np.sqrt(self.lines.count), 0.01 * self.model)
        return np.asarray((residual - line_levels(self.lines, residual)) / noise)

    def fit_background(self) -> None:
        """Also weigh the readings anew: spikes not at all, and those in turns less."""
        lines = self.lines
        self.regional, self.heading = regional(lines, self.places.points, lines.values - self.model)
        # Stripes differ from place to place, so the pilots alone cannot show their size.
        self.least_level = max(2 * float(line_levels(lines, self.residual).std()), lines.noise)
        self.errors = self.errors._replace(level=self.least_level)
        spoilt = lines.is_turning * np.abs(self.heading).max() / lines.noise
        is_lost = lines.is_between_lines(self.lag) | spikes(
            self.residual / (lines.noise + 0.01 * np.abs(self.model)), 1.0
        )
        self.lines = replace(
            lines, count=np.where(is_lost, 1e-8, 1 / (1 / self._counts + spoilt**2))
        )

    def neighbours(self, position: Floats, depth: float) -> list[int]:
        """The dipoles whose anomalies overlap that of one at `position`, nearest first."""
        keys = list(self.found)
        others = np.reshape([(*it.dipole[:2], it.depth) for it in self.found.values()], (-1, 3))
        apart = np.linalg.norm(others[:, :2] - position[:2], axis=1) / (others[:, 2] + depth)
        return [keys[i] for i in np.argsort(apart)[:LARGEST_GROUP] if apart[i] < 1.5]

    def groups(self, wanted: Iterable[int]) -> Iterator[tuple[list[int], list[int]]]:
        """Dipoles to fit together, and those of them that have all their neighbours there."""
        close = {key: self.neighbours(*self.found[key][:2]) for key in wanted if key in self.found}
        left = set(close)
        for key in sorted(close, key=lambda key: -len(close[key])):
            if key in left and key in self.found:
                members = [it for it in dict.fromkeys([key, *close[key]]) if it in self.found]
                own = [
                    it
                    for it in members
                    if it in left and (it == key or set(close[it]) <= set(members))
                ]
                left -= set(own)
                yield members, own

    def window(self, members: list[int], extra: Buried | None = None) -> Window:
        targets = [self.found[key] for key in members]
        around = [*targets, extra] if extra else targets
        radii = [RADIUS * max(it.depth, self.lines.spacing) for it in around]
        rows = np.unique(
            np.concatenate(list(map(self.places.near, (it.dipole for it in around), radii)))
        )
        if len(rows) > (most := _ROWS_EACH * min(len(around) + 1, 5)):  # Far ones tell least.
            points = self.places.points[rows]
            distance = np.min(
                [np.linalg.norm(points - it.dipole[:3], axis=1) / it.depth for it in around], 0
            )
            lots = np.random.default_rng(0).random(len(rows)) * distance**3
            rows = np.sort(rows[np.argpartition(lots, most)[:most]])
        places = self.places[rows]
        values = self.lines.values[rows] - self.regional[rows] - self.heading[rows]
        values += sum(places.tapered(target) for target in targets) - self.model[rows]
        dipoles = np.reshape([it.dipole for it in targets], (-1, 6))
        depth = max(float(np.mean([it.depth for it in around])), 0.5 * self.lines.spacing)
        return Window(self.lines, rows, places, values, dipoles, depth, self.errors)

    def put(self, keys: list[int], dipoles: Floats, window: Window) -> None:
        for key, dipole in zip(keys, dipoles, strict=True):
            self.remove(key)
            depth = max(window.places.height(dipole) - dipole[2], 0.1 * self.lines.spacing)
            # Where its field falls below a fifth of the noise.
            reach = np.cbrt(5 * MU_0_OVER_4PI * np.linalg.norm(dipole[3:]) / self.lines.noise)
            least = 2 * RADIUS * max(depth, self.lines.spacing)
            self.found[key] = Buried(dipole, depth, float(np.clip(reach, least, 4 * least)))
            self.places.add(self.found[key], self.model)

    def remove(self, key: int) -> None:
        if key in self.found:
            self.places.add(self.found.pop(key), self.model, -1)

    def pilots(self) -> list[list[int]]:
        def peak(key: int) -> float:
            return float(
                np.linalg.norm(self.found[key].dipole[3:])
                / max(self.found[key].depth, self.lines.spacing) ** 3
            )

        return [members for members, _ in self.groups(sorted(self.found, key=peak)[-PILOTS:])]

    def move(self, lag: float, ambient: Floats) -> None:
        """Take another lag and another Earth's field."""
        self.lag = float(lag)
        self.places = replace(self.places, points=self.lines.lagged(lag), ambient=ambient)
        self.model[:] = 0
        for target in self.found.values():
            self.places.add(target, self.model)
        self.stale |= set(self.found)
