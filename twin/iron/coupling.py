"""Magnetising all the metal among some sources: by the others, and by each other."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from twin.compiled import compiled
from twin.iron.ball import Balls, IronBall
from twin.iron.base import Applied, Bodies, Magnetised, Neighbours, length, spans_of
from twin.iron.overlap import check_apart
from twin.iron.shaped import Shaped
from twin.iron.shaped_bodies import ShapedBodies
from twin.numerics.arrays import Bools, Complexes, Floats, Ints, Numbers
from twin.schema.errors import InputError
from twin.sources.base import Source
from twin.sources.sums import sum_by_run

_SETTLED = 1e-5  # the next sweep's change, as a share of the applied field
_MAX_SWEEPS = 400
# `check_range` is stricter. This only stops a run that lies far outside the draws that it saw.
_GROSS_MISFIT = 0.1
_NEAR = 2.0  # times a body's reach from its centre


class Solution:
    """The metal among `sources`, magnetised in every run. No run depends on another.

    With `laplace`, which is s for all runs or for each, the sources vary as exp(st).
    """

    def __init__(
        self, sources: Sequence[Source], runs: int | None = None, laplace: Numbers | None = None
    ) -> None:
        self.sources = sources
        self.runs = count_runs(sources) if runs is None else runs
        self.others = [source for source in sources if not source.induced]
        self._parts = 1 if laplace is None else 2
        self.groups, self.members = self._gather(laplace)
        self._interacting = sum(group.count for group in self.groups) > 1
        if self._interacting:
            check_apart(self.groups)
        for group in self.groups:
            group.expect(partial(self.neighbours, group))
            everything = np.divmod(np.arange(self.runs * group.count), max(group.count, 1))
            group.respond(*everything, self.applied_to(group, mutual=False))
            group.fix_remanence()
        self.check_misfit(_GROSS_MISFIT)
        self._settle()

    def _gather(self, laplace: Numbers | None) -> tuple[list[Bodies], list[tuple[Bodies, Ints]]]:
        """Return the groups, and for each metal source its group and its bodies there."""
        irons = [source for source in self.sources if isinstance(source, Shaped)]
        simple = [laplace is None and self._is_lone_ball(iron) for iron in irons]
        groups: dict[bool, Bodies] = {}
        if balls := [it for it, chosen in zip(irons, simple, strict=True) if chosen]:
            groups[True] = Balls([it for it in balls if isinstance(it, IronBall)], self.runs)
        if rest := [it for it, chosen in zip(irons, simple, strict=True) if not chosen]:
            groups[False] = ShapedBodies(rest, self.runs, laplace)
        members, used = [], dict.fromkeys(groups, 0)
        for iron, key in zip(irons, simple, strict=True):
            members.append((groups[key], used[key] + np.arange(math.prod(iron.batch_shape[1:]))))
            used[key] += len(members[-1][1])
        return list(groups.values()), members

    def _is_lone_ball(self, iron: Shaped) -> bool:
        """Whether it is a ball with nothing in its cavity, as the closed form needs."""
        if not isinstance(iron, IronBall) or not iron.inner_radius.any():
            return isinstance(iron, IronBall)
        cavity = Balls([iron], self.runs)
        near = self.neighbours(cavity)
        at = near.runs, near.bodies
        reach = length(near.places - cavity.position[at]) + near.sizes
        return not (reach < cavity.hollow[at] * cavity.radius[at]).any()

    def retune(self, laplace: Numbers) -> None:
        for group in self.groups:
            assert isinstance(group, ShapedBodies)
            group.retune(laplace)
        self._settle()

    def neighbours(self, group: Bodies) -> Neighbours:
        """Return the sources near each body, but for itself and fields with no place."""
        found = [(np.zeros(0, np.int64),) * 2 + (np.zeros((0, 3)), np.zeros(0))]
        reach = _NEAR * length(group.half_size)
        for source in self.sources:
            if group.count == 1 and source is group.irons[0]:
                continue
            places = self._by_run(source, source.position)
            runs, bodies, which = _near_pairs(group.position, reach, places).T
            if len(runs) and (source.half_size.any() or source.local_moment.any()):
                places, half = (
                    places[runs, which],
                    self._by_run(source, source.half_size)[runs, which],
                )
                itself = (places == group.position[runs, bodies]).all(axis=1)
                itself &= (half == group.half_size[runs, bodies]).all(axis=1) & source.induced
                found.append(tuple(it[~itself] for it in (runs, bodies, places, half.max(axis=1))))
        return Neighbours(*map(np.concatenate, zip(*found, strict=True)))

    def _by_run(self, source: Source, vectors: Floats) -> Floats:
        further = source.batch_shape[1:]
        spread = np.broadcast_to(vectors, (self.runs, *further, 3))
        return np.array(spread.reshape(self.runs, math.prod(further), 3))

    def applied_to(self, group: Bodies, mutual: bool = True) -> Applied:
        """Return the field of the sources that are not metal and, if `mutual`, of other metal."""
        mutual = mutual and self._interacting

        def applied(points: Floats, runs: Ints, bodies: Ints) -> Floats:
            each, flat = points.shape[1], points.reshape(-1, 3)
            starts = each * np.searchsorted(runs, np.arange(self.runs + 1))
            field = sum_by_run(self.others, flat, starts)[None]
            if mutual and self._parts > 1:
                field = np.concatenate([field, np.zeros_like(field)])
            for other in self.groups if mutual else ():
                own = None
                if other is group:
                    own = np.zeros((self.runs, group.count, 2), np.int64)
                    own[runs, bodies] = each * (np.arange(len(runs))[:, None] + [0, 1])
                other.add_field(flat, spans_of(starts, np.arange(other.count), own), field)
            return np.asarray(field.reshape(-1, *points.shape))

        return applied

    @cached_property
    def _turns(self) -> list[tuple[Bodies, Bools]]:
        """Bodies far enough apart to be magnetised at once, as [run, body]."""
        turns = []
        for group in self.groups:
            colours = _colours(group.position, _NEAR * group.half_size.max(axis=-1))
            turns += [(group, colours == colour) for colour in range(colours.max(initial=0) + 1)]
        return turns

    def _settle(self) -> None:
        """Gauss-Seidel, which converges here because each step lowers the energy."""
        last = np.full(self.runs, float(self._interacting))
        for _ in range(_MAX_SWEEPS):
            if not last.any():
                return
            change = np.zeros(self.runs)
            for group, chosen in self._turns:
                runs, bodies = np.nonzero(chosen & (last[:, None] > 0))
                np.maximum.at(change, runs, group.respond(runs, bodies, self.applied_to(group)))
            self.check_misfit(_GROSS_MISFIT)
            # The changes still to come add up as a geometric series.
            ratio = np.minimum(change / np.maximum(last, 1e-300), 0.99)
            last = np.where(change * ratio > _SETTLED * (1 - ratio), change, 0.0)
        raise InputError("the metal bodies are too closely packed for their fields to settle")

    def check_misfit(self, limit: float) -> None:
        """Refuse if the response to what the model leaves out may pass `limit` of the whole."""
        for group in self.groups:
            shares = group.neglected()
            for run, body in np.argwhere(shares > limit)[:1]:
                raise InputError(
                    f"the field varies too strongly across {group.describe(run, body)}: the model "
                    f"would miss up to {min(shares[run, body], 1):.0%} of its response. A source "
                    "or other metal is inside it or all but touches it: move that away"
                )

    def per_body(self, value: Callable[[Bodies], Floats]) -> Floats:
        """Return [run, body] with the bodies in the order of their sources."""
        values = {id(group): value(group) for group in self.groups}
        return np.hstack([values[id(group)][:, bodies] for group, bodies in self.members])

    def own_field(self, points: Floats, starts: Ints) -> Floats:
        """Return the metal's B, as [real or imaginary, point, 3]."""
        field = np.zeros((self._parts, len(points), 3))
        starts = starts[[0, -1]] if self.runs == 1 else starts
        for group in self.groups:
            group.add_field(points, spans_of(starts, np.arange(group.count)), field)
        return field

    def magnetised(self) -> list[Source]:
        """Return the sources in order, with each metal one replaced."""
        result, members = [], iter(self.members)
        for source in self.sources:
            if source.induced:
                group, bodies = next(members)
                shape = self.runs, *source.batch_shape[1:], 3
                position = group.position[:, bodies].reshape(shape)
                source = Magnetised.model_construct(position=position, state=group, bodies=bodies)
            result.append(source)
        return result


def magnetise(sources: Sequence[Source]) -> list[Source]:
    """Return the sources with each metal one replaced by the ordinary source that it becomes.

    Each source's first batch axis is the run, of length 1 if all runs share it. The result is
    linear in the sources' strength, so saturation is not judged here: see `check_range`.
    """
    return Solution(sources).magnetised()


def moments(sources: Sequence[Source]) -> list[Floats]:
    """Return each metal source's whole moment in A·m² along the world's axes, as (run, ..., 3).

    The sources may be those that `magnetise` returned. With no batch axes at all, a moment is (3,).
    """
    batched = any(source.batch_shape for source in sources)
    found = [one.dipole_moment for one in magnetise(sources) if isinstance(one, Magnetised)]
    return found if batched else [moment[0] for moment in found]


def solutions(sources: Sequence[Source], laplaces: Numbers) -> Iterator[tuple[int, Solution]]:
    """Yield the solution at each s of [s] or [s, run]; each is good only until the next."""
    soft = [it.without_remanence() if isinstance(it, Shaped) else it for it in sources]
    runs = laplaces.shape[1] if laplaces.ndim > 1 else None
    solution = None
    # The fastest comes first, as a shield then needs the finest fit of the applied field.
    for index in np.argsort(-np.abs(laplaces).reshape(len(laplaces), -1).max(axis=1)).tolist():
        if solution is None:
            solution = Solution(soft, runs, laplaces[index])
        else:
            solution.retune(laplaces[index])
        yield index, solution


def response(
    sources: Sequence[Source],
    points: Floats,
    starts: Ints,
    laplaces: Numbers,
    check: Callable[[Solution], None] | None = None,
) -> Complexes:
    """Return [point, s, 3] of the metal's own B, when the other sources vary as exp(st)."""
    field = np.empty((len(laplaces), len(points), 3), complex)
    for index, solution in solutions(sources, laplaces):
        if check is not None:
            check(solution)
        field.real[index], field.imag[index] = solution.own_field(points, starts)
    return field.swapaxes(0, 1)


def count_runs(sources: Sequence[Source]) -> int:
    counts = {source.batch_shape[0] for source in sources if source.batch_shape} - {1}
    if len(counts) > 1:
        raise InputError(f"the sources differ in their number of runs: {sorted(counts)}")
    return max(counts, default=1)


@compiled
def _within(a: Floats, run: int, i: int, b: Floats, j: int, reach: float) -> bool:
    x, y, z = a[run, i, 0] - b[run, j, 0], a[run, i, 1] - b[run, j, 1], a[run, i, 2] - b[run, j, 2]
    return bool(x * x + y * y + z * z < reach * reach)


@compiled
def _near_pairs(centres: Floats, reach: Floats, places: Floats) -> Ints:
    """Return rows of a run, a body and a place that is within the body's reach."""
    found = [0][:0]
    for run, body in np.ndindex(reach.shape):
        for place in range(places.shape[1]):
            if _within(centres, run, body, places, place, float(reach[run, body])):
                found.extend((run, body, place))
    return np.array(found).reshape(-1, 3)


@compiled
def _colours(centres: Floats, reach: Floats) -> Ints:
    """Number the bodies of each run so that two within reach of each other differ."""
    colours, taken = np.zeros(reach.shape, np.int64), np.zeros(reach.shape[1] + 1, np.bool_)
    for run, body in np.ndindex(reach.shape):
        taken[:] = False
        for other in range(body):
            if _within(centres, run, body, centres, other, reach[run, body] + reach[run, other]):
                taken[colours[run, other]] = True
        colours[run, body] = np.argmin(taken)
    return colours
