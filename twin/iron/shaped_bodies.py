"""Bodies with a `Shape` while they are solved: the level that each needs, and its amplitudes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twin.compiled import compiled
from twin.iron.base import Applied, Bodies, Neighbours, in_pieces, length
from twin.iron.shape import Placements, Shape, squared_norm, times
from twin.iron.shaped import Shaped
from twin.numerics.arrays import Floats, Ints, Numbers
from twin.poses import rotate
from twin.schema.errors import InputError
from twin.schema.units import MU_0
from twin.sources.base import column, flattened

_LEVELS = 32  # more than any shape has
_PROBES_AT_ONCE = 60_000
_NEGLIGIBLE = 0.1  # of the misfit that is allowed
_CLOSE, _PROGRESS = 3e-4, 4.0  # a share of the applied field, and a gain from level to level
_GRADIENT_STEP = 0.05  # of the distance: the field steps slightly where its series or grid changes
_CHECKED_FOR_SATURATION = 3  # runs of each body: those in the strongest field


class _Cohort(NamedTuple):
    """Items that share a shape, a level and a rate."""

    shape: Shape
    level: int
    rate: complex
    items: Ints  # run · count + body
    key: int  # of the shape and the level


class ShapedBodies(Bodies):
    def __init__(self, irons: Sequence[Shaped], runs: int, laplace: Numbers | None = None) -> None:
        """`laplace` is s, for all runs or for each, if the field varies as exp(st)."""
        super().__init__(irons, runs)
        self.radius = np.zeros_like(self.strength)
        self.fills_box = np.array([getattr(iron, "fills_box", False) for iron in self.owners])
        self.unit = self.stacked("unit")
        self.shapes: list[Shape] = []
        kinds = []
        for iron in irons:
            shapes, index = iron.shapes()
            kinds.append(index + len(self.shapes))
            self.shapes += shapes
        self.kind = self.joined(kinds).astype(np.int64)
        self.centre = self.position
        if any(iron.centre.any() for iron in irons):
            self.centre = self.centre + rotate(self.matrix, self.stacked("centre", 3))
        to_own = flattened(self.matrix.swapaxes(-1, -2)) / column(self.unit)
        self._poses = np.concatenate([to_own, self.centre], axis=-1).reshape(-1, 12)
        self._level = np.zeros(self.kind.size, np.int64)
        # Each shape and level has a table of amplitudes, in which an item has the row `_slot`.
        self._tables: dict[int, Numbers] = {}
        self._slot = np.full(self.kind.size, -1)
        self._filled: dict[int, int] = {}
        self._type = float if laplace is None else complex
        self.rates, self._rate = np.zeros(1), np.zeros_like(self._level)
        if laplace is not None:
            self.retune(laplace)

    def retune(self, laplace: Numbers) -> None:
        """Go to another s, keeping the applied field."""
        self.laplace = laplace
        rates = (self.diffusion_time * np.reshape(laplace, (-1, 1))).ravel()
        if (rates == rates[:1]).all():
            self.rates, self._rate = rates[:1], np.zeros_like(self._level)
        else:
            self.rates, self._rate = np.unique(rates, return_inverse=True)

    @cached_property
    def diffusion_time(self) -> Floats:
        return MU_0 * self.stacked("conductivity") * self.unit**2

    @cached_property
    def polarisability(self) -> Floats:
        own = np.reshape([shape.polarisability() for shape in self.shapes], (-1, 3, 3))
        return np.asarray(own[self.kind] * self.unit[..., None, None] ** 3)

    def expect(self, neighbours: Callable[[], Neighbours]) -> None:
        near = neighbours()
        items = near.runs * self.count + near.bodies
        places, gaps = self._to_own(items, near.places), near.sizes / self.unit.flat[items]
        for kind, own in _groups(self.kind.flat[items]):
            gaps[own] = np.maximum(gaps[own], self.shapes[kind].distance(places[own]))
            for item, some in _groups(items[own]) if self.shapes[kind].focuses else ():
                shape = self.shapes[kind].around(places[own[some]], gaps[own[some]])
                self.shapes += [shape] * (shape not in self.shapes)
                self.kind.flat[item] = self.shapes.index(shape)
        for kind, own in _groups(self.kind.flat[items]):
            shape, level = self.shapes[kind], 0
            own = own[[not shape.is_inert(rate) for rate in self.rates[self._rate[items[own]]]]]
            while len(own := own[gaps[own] < shape.spacing(level)]) and shape.has_level(level + 1):
                level += 1
                self._level[items[own]] = level
            # No level would notice these, so it is no use trying.
            for item in items[own[3 * gaps[own] < shape.spacing(level)]][:1]:
                body = self.describe(*divmod(item, self.count))
                raise InputError(
                    f"the field varies too strongly across {body}: a source or other metal is "
                    "inside it or all but touches it. Move that away"
                )

    def _respond(self, runs: Ints, bodies: Ints, applied: Applied) -> Floats:
        pending = wanted = runs * self.count + bodies
        # The level never falls, or the iteration between bodies might not settle.
        change, levels = np.zeros(self.kind.size), self._level.copy()
        while len(pending):
            unfit = [pending[:0]]
            for it in self._cohorts(pending, levels):
                most = _PROBES_AT_ONCE // len(it.shape.probes(it.level))
                for piece in in_pieces(it.items // self.count, most):
                    unfit.append(self._fit(it._replace(items=it.items[piece]), applied, change))
            pending = np.sort(np.concatenate(unfit))
            levels[pending] += 1
        return np.asarray(change[wanted])

    def _fit(self, cohort: _Cohort, applied: Applied, change: Floats) -> Ints:
        """Keep the fits that are good enough, and return the items that need a higher level."""
        shape, level, _, items, key = cohort
        runs, bodies = np.divmod(items, self.count)
        points = _placed(shape.probes(level), self._poses, items)
        fields = applied(points, runs, bodies) @ self.matrix[runs, bodies]
        strength = np.sqrt(sum(map(squared_norm, fields)) / points.shape[1])
        used, which = np.unique(self._rate[items], return_inverse=True)
        rates = self.rates[used].tolist()
        shares = np.array([1e9 if shape.is_inert(r) else shape.tolerance(level, r) for r in rates])
        allowed = shares[which] * strength
        amplitudes, misfit = shape.fit(level, fields[0], _NEGLIGIBLE * allowed)
        if len(fields) > 1:
            imaginary, further = shape.fit(level, fields[1], _NEGLIGIBLE * allowed)
            amplitudes, misfit = amplitudes + 1j * imaginary, np.hypot(misfit, further)
        # A shield asks for a very close fit, which is given up once more modes no longer help.
        stalled = (misfit < _CLOSE * strength) & (_PROGRESS * misfit > self.misfit.flat[items])
        unfit = (misfit > allowed) & ~(stalled & (self.misfit.flat[items] > 0))
        self.strength.flat[items], self.misfit.flat[items] = strength, misfit * (shares[which] < 1)
        if unfit.any() and self.shapes[key // _LEVELS].has_level(key % _LEVELS + 1):
            items, amplitudes, unfit = items[~unfit], amplitudes[~unfit], items[unfit]
        else:
            unfit = items[:0]
        if len(items):
            self._slot[items[self._level[items] != key % _LEVELS]] = -1
            self._level[items] = key % _LEVELS
            table = self._table_for(items, key, amplitudes)
            change[items] = shape.change(level, table[self._slot[items]], amplitudes)
            table[self._slot[items]] = amplitudes
        return np.asarray(unfit)

    def _table_for(self, items: Ints, key: int, amplitudes: Numbers) -> Numbers:
        """Give each item a row, doubling the table when it is full."""
        table = self._tables.get(key, amplitudes[:0])
        table = table.astype(np.result_type(table, amplitudes), copy=False)
        new, filled = items[self._slot[items] < 0], self._filled.get(key, 0)
        self._slot[new], self._filled[key] = filled + np.arange(len(new)), filled + len(new)
        if self._filled[key] > len(table):
            larger = np.zeros((2 * filled + len(new), table.shape[1]), table.dtype)
            larger[:filled] = table[:filled]
            table = larger
        self._tables[key] = table
        return table

    def _cohorts(self, items: Ints, trying: Ints | None = None) -> Iterator[_Cohort]:
        """Split items, keeping their order. For a fit at the levels `trying`, rates may differ."""
        levels = self._level if trying is None else trying
        keys = self.kind.reshape(-1)[items] * _LEVELS + levels[items]
        keys = keys * len(self.rates) + (trying is None) * self._rate[items]
        for whole, group in _groups(keys):
            key, rate = divmod(whole, len(self.rates))
            solver = self.shapes[key // _LEVELS].solver(key % _LEVELS)
            yield _Cohort(*solver, self.rates[rate].item(), items[group], key)

    def _amplitudes(self, cohort: _Cohort, remanence: bool = True) -> Numbers:
        amplitudes = self._tables[cohort.key][self._slot[cohort.items]]
        remanent = self.remanent.reshape(-1, 3)[cohort.items]
        if remanence and remanent.any():
            # Uniform remanence spreads through soft iron just as a uniform field's response does.
            shape, cube = cohort.shape, column(self.unit.flat[cohort.items] ** 3)
            per_moment = np.linalg.solve(shape.polarisability().T, shape.uniform(cohort.level))
            return np.asarray(amplitudes + times(MU_0 * remanent / cube, per_moment))
        return np.asarray(amplitudes)

    def induced(self) -> Numbers:
        moments = np.zeros((self.kind.size, 3), self._type)
        for it in self._cohorts(np.arange(self.kind.size)):
            amplitudes = self._amplitudes(it, remanence=False)
            if not it.shape.is_inert(it.rate) and amplitudes.any():
                moments[it.items] = it.shape.moments(it.level, amplitudes, it.rate)
        return moments.reshape(self.position.shape) * column(self.unit**3 / MU_0)

    def add_field(self, points: Floats, spans: Ints, out: Floats) -> None:
        owners = spans[:, 0] * self.count + spans[:, 1]
        wanted, rows = np.zeros(self.kind.size, bool), np.empty(self.kind.size, np.int64)
        wanted[owners] = True
        cohorts = list(self._cohorts(np.flatnonzero(wanted)))
        numbers = np.empty_like(rows)
        for number, it in enumerate(cohorts):
            rows[it.items], numbers[it.items] = np.arange(len(it.items)), number
        order = np.argsort(numbers[owners], kind="stable")
        bounds = np.searchsorted(numbers[owners][order], np.arange(len(cohorts) + 1))
        for number, it in enumerate(cohorts):
            if not it.shape.is_inert(it.rate) and (amplitudes := self._amplitudes(it)).any():
                own = order[bounds[number] : bounds[number + 1]]
                local = np.column_stack([rows[owners[own]], spans[own, 2:]])
                placements = Placements(self._poses[it.items], local)
                it.shape.add_field(it.level, amplitudes, it.rate, placements, points, out)

    def polarisation(self, applied: Applied) -> Floats:
        """Work it out in a few runs, and scale it to the others by the applied field."""
        own = [(shape.mu_r - 1, shape.volume) for shape in self.shapes]
        chi, volume = np.reshape(own, (-1, 2))[self.kind].transpose(2, 0, 1)
        remanent = MU_0 * length(self.remanent) / (volume * self.unit**3)
        bound = np.minimum(chi, 20 / volume) * 3 * self.strength + 3 * remanent
        bound *= 1 + self._level.reshape(bound.shape) ** 2  # A near source's peak is above its RMS.
        for body in np.flatnonzero((bound > 0.05 * self.stacked("saturation")).any(axis=0)):
            shares = []
            for run in np.argsort(-bound[:, body])[:_CHECKED_FOR_SATURATION]:
                [it] = self._cohorts(np.array([run * self.count + body]))
                if not it.shape.is_inert(0):
                    points = _placed(it.shape.core, self._poses, it.items)
                    field = np.zeros((2, *points.shape[1:]))
                    outer = applied(points, np.array([run]), np.array([body]))[:, 0]
                    field[: len(outer)] = outer
                    where = Placements(self._poses[it.items], np.array([[0, 0, points.shape[1]]]))
                    it.shape.add_field(it.level, self._amplitudes(it), 0, where, points[0], field)
                    highest = math.sqrt((field * field).sum(axis=(0, 2)).max())
                    found = highest * (1 - 1 / it.shape.mu_r) + remanent[run, body] / it.shape.mu_r
                    shares.append(found / max(bound[run, body], 1e-300))
            bound[:, body] *= max(shares, default=0.0)
        return np.asarray(bound)

    def gradient_step(self, points: Floats, starts: Ints, bodies: Ints) -> Floats:
        nearest = np.full(len(points), np.inf)
        for run, body in np.ndindex(self.runs, len(bodies)):
            own, at = slice(starts[run], starts[run + 1]), (run, int(bodies[body]))
            least = 1e-3 * self.half_size[at].min()
            distance = np.maximum(np.abs(self.distance(*at, points[own])), least)
            nearest[own] = np.minimum(nearest[own], distance)
        return np.asarray(_GRADIENT_STEP * nearest)

    def distance(self, run: int, body: int, points: Floats) -> Floats:
        local = self._to_own(np.array([run * self.count + body]), points)
        return np.asarray(self.shapes[self.kind[run, body]].distance(local) * self.unit[run, body])

    def surface(self, run: int, body: int) -> Floats:
        local, item = self.shapes[self.kind[run, body]].surface, run * self.count + body
        return np.asarray(_placed(local, self._poses, np.array([item]))[0])

    def _to_own(self, items: Ints, points: Floats) -> Floats:
        poses = self._poses[items]
        return rotate(poses[:, :9].reshape(-1, 3, 3), points - poses[:, 9:])


def _groups(keys: Ints) -> list[tuple[int, Ints]]:
    """Return each distinct key, rising, with the places at which it stands."""
    if (keys == keys[:1]).all():
        return [(int(keys[0]), np.arange(len(keys)))] if len(keys) else []
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return [(int(keys[group[0]]), group) for group in groups]


@compiled
def _placed(local: Floats, poses: Floats, items: Ints) -> Floats:
    """Return [item, point, 3]: where points of a shape are in the world."""
    points = np.empty((len(items), len(local), 3))
    for row in range(len(items)):
        pose = poses[items[row]]
        square = 1 / (pose[0] ** 2 + pose[1] ** 2 + pose[2] ** 2)
        for axis in range(3):
            a, b, c = square * pose[axis], square * pose[3 + axis], square * pose[6 + axis]
            centre = pose[9 + axis]
            for k in range(len(local)):
                points[row, k, axis] = centre + (
                    a * local[k, 0] + b * local[k, 1] + c * local[k, 2]
                )
    return points
