"""The summed field of sources on still and moving frames, with the iron that they magnetise.

Where sources move, the iron is solved at each sample. Iron that lies still is solved only once
while what passes it is four times their joint size away and adds under 0.1% to the field that
magnetises it. The two are then coupled as dipoles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twin.bench.drawn import DrawnApparatus
from twin.bench.placed import PlacedSource, grouped_by_presence, of_runs, separately_present
from twin.bench.whereabouts import magnetised
from twin.motion.move import Move
from twin.numerics.arrays import Bools, Complexes, Floats, Ints
from twin.numerics.samples import Samples
from twin.poses import Pose, rotate
from twin.scene import field_by_run
from twin.schema.units import MU_0
from twin.sources.base import Source
from twin.sources.dipole import Dipole

# What passes iron this many times their joint size away, and adds no more than this share to the
# field that magnetises it, is coupled to it as to a dipole. That errs by under 0.1% of its field.
_FAR, _WEAK = 4.0, 1e-3


@dataclass(frozen=True)
class Probes:
    """Points (sample, point, 3) in the world, at which B or its complex amplitudes are wanted."""

    points: Floats
    samples: Samples
    frequencies: Floats | None = None
    # Instead: (sample, term) values of s, for the metal's own B when all else varies as exp(st).
    laplaces: Complexes | None = None

    @property
    def terms(self) -> int | None:
        each = self.frequencies if self.laplaces is None else self.laplaces
        return None if each is None else each.shape[-1]

    def each_alone(self) -> "Probes":
        """With each sample as a run of its own."""
        return replace(self, samples=Samples.once(self.samples.time))

    def of_runs(self, runs: Ints) -> "tuple[Ints | slice, Probes]":
        """Where the samples of some runs are, and these probes there."""
        starts = self.samples.starts
        if len(runs) == len(starts) - 1:
            return slice(None), self
        some = Samples.numbered(starts[runs], starts[runs + 1], 1)
        points = self.points.take(some.index, axis=0)
        laplaces = None if self.laplaces is None else self.laplaces[some.index]
        return some.index, replace(self, points=points, samples=some, laplaces=laplaces)

    def empty(self) -> Any:
        if self.terms is None:
            return np.empty_like(self.points)
        return np.empty((*self.points.shape[:2], self.terms, 3), np.complex128)

    def field_of(self, sources: Sequence[Source], out: Floats | None = None) -> Any:
        """(sample, point, 3), added to any `out`; or else (sample, point, term, 3)."""
        flat, starts = self.points.reshape(-1, 3), self.samples.starts * self.points.shape[1]
        if self.laplaces is not None:
            from twin.iron import response

            if not (len(flat) and any(source.induced for source in sources)):
                return np.zeros_like(self.empty())
            first = np.minimum(self.samples.starts[:-1], len(self.laplaces) - 1)
            field = response(sources, flat, starts, self.laplaces[first].T)
        elif self.frequencies is None:
            out = None if out is None else out.reshape(-1, 3)
            return field_by_run(sources, flat, starts, out).reshape(self.points.shape)
        else:
            field = field_by_run(sources, flat, starts, frequency=self.frequencies)
        return field.reshape(*self.points.shape[:2], *field.shape[1:])


@dataclass(frozen=True)
class _Riders:
    """The sources on frames that move."""

    in_world: list[PlacedSource]  # With each sample as a run of its own.
    on_frame: list[PlacedSource]
    pose: Callable[[str], Pose]

    def field(self, rest: list[Source], others: list[PlacedSource], rows: Ints, at: Probes) -> Any:
        """Their field at some samples, as they, the `rest` and `others` magnetise their iron.

        Where all ride one frame, they do the same to each other at every sample. That part, which
        needs the finest model, is solved once for each run.
        """
        each, moving = at.each_alone(), [one.of_runs(rows) for one in self.in_world]
        field, mounts = np.zeros_like(at.points), {one.mount for one in self.on_frame}
        pose = self.pose(min(mounts))
        if len(mounts) == 1 and pose.origin.ndim == 2:
            origin, rotation = pose.origin[rows, None], pose.rotation[rows, None]
            local = rotate(np.swapaxes(rotation, -1, -2), at.points - origin)
            field = rotate(rotation, _by_run([], self.on_frame, replace(at, points=local)))
            moving = soft_iron(moving)
        for own, solved in magnetised([*moving, *others], rest, len(rows)) if moving else ():
            part, some = each.of_runs(own)
            field[part] += some.field_of([solved[it] for it in range(len(moving)) if it in solved])
        return field


def soft_iron(sources: Sequence[PlacedSource]) -> list[PlacedSource]:
    """The iron among `sources` without its remanence, which belongs to one term alone."""
    iron: list[Any] = [placed for placed in sources if placed.source.induced]
    return [placed.replace(source=placed.source.without_remanence()) for placed in iron]


def summed(
    draw: DrawnApparatus,
    move: Move,
    ambient: list[Source],
    placed: list[PlacedSource],
    probes: Probes,
) -> Any:
    """The field of `ambient` and `placed` sources, while the stage makes `move`."""
    if not len(probes.samples):
        return probes.empty()

    def in_world(is_still: bool, samples: Samples) -> list[PlacedSource]:
        some = (one for one in placed if draw.frames[one.mount].is_still == is_still)
        numbered = {str(number): one for number, one in enumerate(some)}
        return separately_present(list(draw.in_world(numbered, move, samples).values()))

    still, moving = in_world(True, draw.at_start()[1]), in_world(False, probes.samples)
    if not moving:
        return _by_run(ambient, still, probes)
    if any(one.source.induced for one in placed):
        riding = separately_present([one for one in placed if not draw.frames[one.mount].is_still])
        riders = _Riders(moving, riding, lambda mount: draw.pose(mount, move, probes.samples))
        return _with_iron(ambient, still, riders, probes)
    field = _by_run([], moving, probes.each_alone())
    if ambient or still:
        field += _by_run(ambient, still, probes)
    return field


def _by_run(ambient: list[Source], placed: list[PlacedSource], probes: Probes) -> Any:
    """The field of sources that keep still within each of the probes' runs."""
    runs = len(probes.samples.counts)
    if probes.terms is not None:
        waves = probes.empty()
        for own, _, there in grouped_by_presence(placed, ambient, runs):
            rows, some = probes.of_runs(own)
            waves[rows] = some.field_of([*map(_once_if_alike, there)])
        return waves
    # Source by source, so that those which are always there need no copy of the points.
    field = probes.field_of(ambient) if ambient else np.zeros_like(probes.points)
    for one in placed:
        if not one.source.induced and len(own := np.flatnonzero(one.is_present)):
            rows, some = probes.of_runs(own)
            source = one.source if some is probes else of_runs(one.source, own)
            part = some.field_of([source], field[rows])
            if some is not probes:
                field[rows] = part
    if any(one.source.induced for one in placed):
        flat, bounds = probes.points.reshape(-1, 3), probes.samples.starts * field.shape[1]
        for own, solved in magnetised(placed, ambient, runs):
            irons: list[Any] = [
                solved[it] for it in solved if it >= 0 and placed[it].source.induced
            ]
            for iron in irons:
                iron.add_field_between(flat, bounds[own], bounds[own + 1], field.reshape(-1, 3))
    return field


def _once_if_alike(source: Source) -> Source:
    """As one run if it is the same in all. Metal that only such sources reach is solved once."""
    arrays = [value for _, value, rank in source.numbers() if value.ndim > rank]
    arrays += [] if source.orientation is None else [source.orientation.as_quat()]
    return of_runs(source, slice(1)) if all((it == it[:1]).all() for it in arrays) else source


def _with_iron(
    ambient: list[Source], still: list[PlacedSource], riders: _Riders, probes: Probes
) -> Any:
    """Iron feels all else, so each sample is a scene of its own, unless the coupling is weak."""
    run, field, moving = probes.samples.run, probes.empty(), riders.in_world
    coupled = np.arange(len(run))
    if ambient and probes.terms is None and any(one.source.induced for one in still):
        coupled = np.flatnonzero(~_fill_where_weak(field, ambient, still, riders, probes))
    if len(coupled):
        rows, some = probes.each_alone().of_runs(coupled)
        scene = [one.of_runs(run[coupled]) for one in still]
        scene += moving if len(coupled) == len(run) else [one.of_runs(coupled) for one in moving]
        field[rows] = _by_run([of_runs(source, run[coupled]) for source in ambient], scene, some)
    return field


def _fill_where_weak(
    field: Floats,
    ambient: list[Source],
    still: list[PlacedSource],
    riders: _Riders,
    probes: Probes,
) -> Bools:
    """Solve the still iron once for each run. Return the samples at which that is good enough."""
    run, runs = probes.samples.run, len(probes.samples.counts)
    others = [one for one in still if not one.source.induced]
    irons = [it for one in still if one.source.induced for it in one.members()]
    centres = np.stack([one.source.position for one in irons], axis=1)
    there = np.stack([one.is_present for one in irons], axis=1)
    weak = np.asarray(
        (_is_far(centres[run], irons, run, riders.in_world) | ~there[run]).all(axis=1)
    )
    if not len(far := np.flatnonzero(weak)):
        return weak
    moments = np.zeros_like(centres)
    for own, solved in magnetised([*irons, *others], ambient, runs):
        rows, some = probes.of_runs(own)
        field[rows] = some.field_of(list(solved.values()))
        for body in set(range(len(irons))) & set(solved):
            moments[own, body] = solved[body].dipole_moment
    # The field of what moves, as the rest magnetises it, at the probes and at the still iron.
    run, heads = run[far], probes.points.shape[1]
    points = np.concatenate([probes.points[far], centres[run]], axis=1)
    starts = np.searchsorted(run, np.arange(runs + 1))
    at = Probes(points, Samples(starts, far, probes.samples.time[far]))
    rest = [of_runs(source, run) for source in ambient] + [_dipoles(centres[run], moments[run])]
    passing = riders.field(rest, [one.of_runs(run) for one in others], far, at)
    added = passing[:, heads:] * there[run, :, None]
    steady = Probes(centres, Samples.once(np.zeros(runs))).field_of(ambient)
    limit = _WEAK * np.linalg.norm(steady, axis=-1)
    weak[far] = (np.linalg.norm(added, axis=-1) <= limit[run]).all(axis=1)
    bodies: list[Any] = [one.source for one in irons]
    response = np.stack([body.polarisability for body in bodies], axis=1)[run]
    echoes = _dipoles(centres[run], rotate(response, added / MU_0))
    echo = replace(at.each_alone(), points=probes.points[far]).field_of([echoes])
    field[far] += passing[:, :heads] + echo
    return weak


def _is_far(
    centres: Floats, irons: list[PlacedSource], run: Ints, moving: list[PlacedSource]
) -> Bools:
    """Whether all that moves is far from each still body, (sample, body)."""
    sizes = np.stack([np.linalg.norm(one.source.half_size, axis=-1) for one in irons], axis=1)[run]
    far = np.ones(sizes.shape, bool)
    for source in (one.source for one in moving):
        places = source.position.reshape(len(run), -1, 1, 3)
        own = np.linalg.norm(source.half_size, axis=-1).reshape(len(run), -1, 1)
        gaps = np.linalg.norm(places - centres[:, None], axis=-1)
        far &= (gaps > _FAR * (own + sizes[:, None])).all(axis=1)
    return far


def _dipoles(positions: Floats, moments: Floats) -> Dipole:
    return Dipole.model_construct(position=positions, moment=moments)
