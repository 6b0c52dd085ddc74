"""What pictures of a bench need: its bodies, sensors and paths, and a map of the field."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

import twin
from magtwin.outlines import outline
from twin.bench import whereabouts
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.bench.placed import of_runs
from twin.bench.question import Question
from twin.motion.move import Move
from twin.numerics.arrays import Floats
from twin.numerics.samples import Samples
from twin.poses import rotate
from twin.scene import field_by_run
from twin.simulation.unknowns import independent
from twin.sources.base import Source
from twin.sources.wave import SurfaceWave

_PATH_POINTS = 201
_MARGIN = 0.15
_SMALLEST_VIEW = 0.01  # m
_MAP_DECADES = 4
_PLACEMENTS_TRIED = 32
_REGION_DRAWS = 512
_REGIONAL = 20  # Widths of a map, from which on a source only tints the whole of it.


@dataclass(frozen=True)
class Scenery:
    """One drawn run, at `time`, with the rig at `travel` and supplied coils at their `currents`."""

    bench: Bench
    draw: Draw
    travel: float
    currents: dict[str, float]
    time: float = 0.0

    @property
    def _instant(self) -> tuple[Move, Samples]:
        return Move.resting(np.array([self.travel])), Samples.once(np.array([self.time]))

    @cached_property
    def targets(self) -> Floats:
        """Where each body is whose position is asked for, (target, 3), if it is there."""
        return _places(self.bench.question or Question(), self.draw, *self._instant)

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Those that are there, in the world's frame. A driven one is at its amplitude."""
        sources = {}
        for name, placed in self.draw.in_world(self.draw.sources, *self._instant).items():
            source, there = placed.source, placed.members_present[0]
            if name in self.currents:
                source = source.replace(current=np.full(source.batch_shape, self.currents[name]))
            if there.any():
                sources[name] = source if there.all() else of_runs(source, (slice(None), there))
        return sources

    @cached_property
    def bodies(self) -> dict[str, list[Source]]:
        """The single sources that have a place."""
        return {
            name: list(source.singles())
            for name, source in self.sources.items()
            if not isinstance(source, twin.UniformField | SurfaceWave)
        }

    @cached_property
    def paths(self) -> dict[str, list[Floats]]:
        """Lines (point, 3) for each frame that moves: where its copies go in a run."""
        grid = Samples.numbered(np.zeros(1, np.int64), np.array([_PATH_POINTS]), _PATH_POINTS - 1)
        duration = float(np.median(self.bench.dry_run.duration))
        paths = {}
        for name, frame in self.draw.frames.items():
            if frame.has_stage:
                length = self.draw.rig.path_length().item()
                paths[name] = [frame.nominal_pose(grid.time * length, grid).origin]
            elif not frame.is_still:
                pose = self.draw.pose(name, self._instant[0], grid.at(grid.time * duration))
                paths[name] = list(pose.origin.reshape(_PATH_POINTS, -1, 3).swapaxes(0, 1))
        return paths

    @cached_property
    def outlines(self) -> list[Floats]:
        return [line for some in self.bodies.values() for one in some for line in outline(one)]

    @cached_property
    def sensors(self) -> dict[str, Floats]:
        """The (head, 3) of each sensor that has a place."""
        places = {}
        for name, sensor in self.bench.typical.sensors.items():
            heads = getattr(sensor, "head_positions", getattr(sensor, "position", None))
            if heads is not None:
                pose = self.draw.pose(sensor.mount, *self._instant)
                places[name] = pose.origin + rotate(pose.rotation, np.reshape(heads, (-1, 3)))
        return places

    @cached_property
    def bounds(self) -> Floats:
        """The least and greatest corner. Dipoles are often far clutter, so only a target counts."""
        lines = [*self.outlines, *(line for some in self.paths.values() for line in some)]
        if (region := region_of(self.bench)) is not None:
            reach = _reach(self.bench)
            lines.append(region + np.array([[-reach], [reach]]) * (1, 1, 0))
        origin = np.zeros((0 if self.sensors else 1, 3))
        every = np.concatenate([self.targets, *self.sensors.values(), *lines, origin])
        low, high = every.min(axis=0), every.max(axis=0)
        margin = _MARGIN * max((high - low).max(), _SMALLEST_VIEW / _MARGIN)
        return np.array([low - margin, high + margin])

    @property
    def map_height(self) -> float:
        """That of the main sensor's middle."""
        heads = self.sensors.get(self.bench.main_sensor, self.bounds)
        return float(heads[:, 2].mean())

    def square(self) -> Floats:
        """The least and greatest (x, y) of a square about the bounds."""
        low, high = self.bounds[:, :2]
        return np.asarray((low + high) / 2 + np.array([[-0.5], [0.5]]) * (high - low).max())

    def regional(self, area: Floats) -> list[str]:
        """The dipoles that a map of `area` leaves out, as it does the uniform ambient field."""
        middle = np.append(area.mean(axis=0), self.map_height)
        return [
            name
            for name, it in self.sources.items()
            if isinstance(it, twin.Dipole)
            and np.linalg.norm(it.position - middle, axis=-1).min() > _REGIONAL * np.ptp(area[:, 0])
        ]

    def field_map(self, area: Floats, pixels: int) -> Floats:
        """The size (y, x) in T of the field less the uniform ambient one, at `map_height`."""
        share = (np.arange(pixels) + 0.5) / pixels
        x, y = np.meshgrid(*(low + share * (high - low) for low, high in area.T))
        points = np.stack([x, y, np.full_like(x, self.map_height)], axis=-1).reshape(-1, 3)
        near = (it for name, it in self.sources.items() if name not in self.regional(area))
        sources = [*self.draw.ambient_sources(), *near]
        field = field_by_run(sources, points, [0, len(points)]) - self.draw.ambient.steady_field()
        return np.asarray(np.linalg.norm(field, axis=1).reshape(pixels, pixels))


def colour_range(field_map: Floats) -> tuple[float, float]:
    """Limits for a logarithmic scale that the pixels beside a wire do not use up."""
    low, high = np.nanpercentile(field_map, [1, 99.8])
    high = high if high > 0 else 1e-9
    return float(np.clip(low, high / 10**_MAP_DECADES, high / 2)), float(high)


@lru_cache(maxsize=8)
def region_of(bench: Bench) -> Floats | None:
    """The least and greatest corner of where the bench file puts its targets, if it draws that."""
    if bench.question is None or not bench.question.targets:
        return None
    draw = Draw.of(bench, independent("region", _REGION_DRAWS))
    places = _places(bench.question, draw, *draw.at_start())
    if not len(places) or not np.ptp(places, axis=0).any():
        return None
    return np.array([places.min(axis=0), places.max(axis=0)])


def border(region: Floats) -> Floats:
    """A region from above, as a line (point, 2)."""
    return np.column_stack([region[[0, 1, 1, 0, 0], 0], region[[0, 0, 1, 1, 0], 1]])


def _places(question: Question, draw: Draw, move: Move, samples: Samples) -> Floats:
    """(n, 3): the targets that are there, of all runs. Unlike their truth, it solves no iron."""
    placed = draw.in_world({name: draw.sources[name] for name in question.sources}, move, samples)
    places = [
        it.source.position.reshape(-1, 3)[it.members_present.ravel()] for it in placed.values()
    ]
    sensors = (it.name for it in question.targets if it.sensor)
    places += [whereabouts.of_sensor(draw, it, move, samples)["position"][:, 0] for it in sensors]
    return np.concatenate([np.empty((0, 3)), *places])


def _reach(bench: Bench) -> float:
    """How far the largest target extends from its centre."""
    drawn, names = bench.dry_run.draw.sources, (bench.question or Question()).sources
    return max((float(drawn[name].source.half_size.max()) for name in names), default=0.0)


def telling_run(bench: Bench, seed: int) -> int:
    """The run with the most and the largest targets among the first placements."""
    if bench.question is None or not bench.question.sources:
        return 0
    firsts = np.arange(_PLACEMENTS_TRIED) * bench.levels.runs_per_placement
    drawn = bench.draw(firsts, seed).sources
    sizes = [
        np.where(it.is_present, it.source.half_size.max(axis=-1), -1)
        for name in bench.question.sources
        for it in drawn[name].members()
    ]
    return int(firsts[np.sum(sizes, axis=0).argmax()])
