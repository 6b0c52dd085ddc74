"""The forward operator: from a bench's numbers to its noiseless readings.

It draws the bench with those numbers in place of its distributions, and reads the result through
the sensors' own models. So it holds no physics, and whatever can be simulated can be fitted.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from twin.bench.apparatus import parts_of
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.bench.placed import PlacedSource
from twin.bench.settings import Settings
from twin.motion import RIG
from twin.motion.frame import place_of
from twin.motion.move import Move
from twin.numerics.arrays import Floats, Ints
from twin.numerics.randomness import LEVELS, Streams
from twin.numerics.samples import Samples
from twin.parts import Part
from twin.poses import Pose, compose, rotation_matrix
from twin.schema.errors import InputError
from twin.sensors.sensor import Memory
from twin.simulation.environment import Environment
from twin.simulation.heads import Heads
from twin.simulation.superposition import Probes, summed
from twin.simulation.unknowns import NOISE, SHAKE, Unknowns, Values, is_under, without_procedure

NUDGE = "nudge"
"""`MOUNT.nudge` (row, point, [copy], 6) shifts a frame along the world's axes, and turns it about
its own. One point serves all."""
SHAKEN = f"shaken.{NUDGE}"
"""A second one, which adds to the first."""

UNREAD = ("ambient", RIG, "frames", "sources", "supplies")
"""The tables of all but the sensors."""

_VALUES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Commands:
    """What the procedure has asked for at each of some points, (point,)."""

    time: Floats
    travel: Floats
    turn: Floats
    currents: Mapping[str, Floats] = field(default_factory=dict)
    """Of the coils with a supply. Any other has 1 A."""

    @classmethod
    def of_run(cls, recording: Any, run: int) -> Self:
        """Those of each sample of one run of a recording."""
        time = recording["time"].values[run]
        time = time[np.isfinite(time)]

        def column(name: str) -> Floats:
            return np.asarray(
                recording[name].values[run, : len(time)] if name in recording else 0 * time
            )

        coils = recording["coil"].values if "current" in recording else []
        currents = {str(name): column("current")[:, at] for at, name in enumerate(coils)}
        return cls(time, column("stage"), column("turn"), currents)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, points: Ints | slice) -> Self:
        currents = {name: it[points] for name, it in self.currents.items()}
        return type(self)(self.time[points], self.travel[points], self.turn[points], currents)

    def for_rows(self, rows: int, points: Ints | None = None) -> tuple[Move, Samples]:
        """The stage's motion, and the samples of `rows` runs that each have all the `points`."""
        points = np.arange(len(self)) if points is None else points
        index, zeros = np.tile(points, rows), np.zeros(rows)
        samples = Samples(len(points) * np.arange(rows + 1), index, self.time[index])
        return _Followed(zeros, zeros, zeros + 1, zeros + 1, self), samples

    @cached_property
    def speed(self) -> Floats:
        in_order = len(self) > 1 and (np.diff(self.time) > 0).all()
        return np.gradient(self.travel, self.time) if in_order else 0 * self.time


class _Split(NamedTuple):
    """The tables that some keys change the field of, and the field of the rest at the heads."""

    places: set[str]
    rest: list[Floats]


@dataclass(frozen=True)
class ForwardOperator:
    """A bench's readings at some `commands`, for rows of numbers.

    Any key of the bench may be given, drawn or fixed, and none is checked.
    """

    bench: Bench
    commands: Commands
    streams: Streams | None = None
    """One run's, for what is not given: presence, and frames that wander or shake."""
    written: Bench | None = None
    """The checked bench, if `bench` is a changed copy of it."""

    @classmethod
    def steady(cls, bench: Bench, commands: Commands, unknowns: Unknowns) -> Self:
        """With each of the `unknowns` at its middle, nothing that is random, and no clipping."""
        given: dict[str, Any] = {}
        middles = unknowns.values(np.zeros((1, len(unknowns))))
        for place, part in parts_of(bench):
            for name in part.quantities():
                value = middles.get(key := f"{place}.{name}")
                idle = value is not None and name in part.imperfections and not value.any()
                idle |= name == "range" and getattr(part, "nonlinearity", None) is None
                if idle or name in SHAKE or key in ("ambient.mains", "ambient.site"):
                    given[key] = None
                elif value is not None:
                    given[key] = value
        return cls(with_values(bench.replace(one_of={}), given), commands, written=bench)

    def with_sources(self, sources: Mapping[str, PlacedSource]) -> Self:
        return replace(self, bench=self.bench.replace(sources=dict(sources)))

    def at(self, commands: Commands) -> Self:
        return replace(self, commands=commands)

    def rough(self) -> Self:
        """With each sensor's quicker model, for a search."""
        sensors = {name: it.rough() for name, it in self.bench.sensors.items()}
        return replace(self, bench=self.bench.replace(sensors=sensors))

    def draw(
        self, values: Values, rows: int | None = None, only: Collection[str] | None = None
    ) -> Draw:
        """A run for each row of `values`. One with a single row serves all.

        To save time, `only` may name the tables that will be looked at, such as "sources.magnet"
        or "sensors". Any other part then stays as it is in the one run that no value has changed.
        """
        own, once = self._once.streams, self._once
        rows = rows or _rows(values)
        streams = _Unchecked(own.seed, {k: it.repeat(rows) for k, it in own.indices.items()})
        nudges: Values = {}
        for key in [key for key in values if key.endswith(NUDGE)]:
            mount = key.partition(".")[0]
            nudges[mount] = nudges.get(mount, 0) + values[key]
        numbers = {key: it for key, it in values.items() if not key.endswith(NUDGE)}
        for mount, nudge in nudges.items():
            if nudge.shape[1] > 1 and self.bench.frame(mount).is_still:
                numbers[f"{place_of(mount)}.play"] = np.zeros(3)  # Or one pose would serve all.
        bench = with_values(self._settled, numbers)

        def wanted(place: str) -> bool:
            return only is None or _is_in(place, only)

        def drawn(table: str, draw: Callable[[Any, str], Any]) -> dict[str, Any]:
            return {
                name: draw(it, at)
                if wanted(at := f"{table}.{name}")
                else getattr(once, table)[name]
                for name, it in getattr(bench, table).items()
            }

        frames: dict[str, Any] = once.frames | {
            name: bench.frame(name).in_runs(streams, name)
            for name, frame in once.frames.items()
            if wanted(place_of(name)) and not frame.is_world
        }
        return _Nudged(
            streams,
            bench.ambient.drawn(streams, "ambient") if wanted("ambient") else once.ambient,
            frames,
            drawn("sources", lambda it, place: it.in_runs(streams, place, frames[RIG])),
            drawn("supplies", lambda it, place: it.drawn(streams, place)),
            drawn("sensors", lambda it, place: it.drawn(streams, place)),
            once.steps,
            nudges,
        )

    def read(self, values: Values, sensors: Collection[str]) -> dict[str, Floats]:
        """Each sensor's readings (row, point, channel), in its own unit."""
        blocks = [self._read(it, sensors) for it in self._blocks(values, sensors)]
        if len(blocks) == 1:
            return blocks[0]
        return {name: np.concatenate([it[name] for it in blocks]) for name in sensors}

    def readings(self, values: Values) -> Floats:
        """The channels of a recording's `B`, (row, point, channel). NaN where a model refuses."""
        return or_nan(self._readings, values, self._shape)

    def _readings(self, values: Values) -> Floats:
        if (split := self._split(frozenset(values))) is None:
            return self._in_full(values)
        blocks = [
            self._at_heads(it, split) for it in self._blocks(values, self.bench.magnetometers)
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _blocks(self, values: Values, sensors: Collection[str]) -> Iterator[Values]:
        width = len(self.commands) * sum(self.bench.sensors[name].width for name in sensors)
        size = max(1, _VALUES_AT_ONCE // width)
        for at in range(0, _rows(values), size):
            yield _taken(values, slice(at, at + size))

    def _in_full(self, values: Values) -> Floats:
        lock_ins = self.bench.lock_ins
        read = self.read(values, [*self.bench.magnetometers, *lock_ins])
        columns = [lock_ins[k].as_field(it) if k in lock_ins else it for k, it in read.items()]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=-1)

    def _read(self, values: Values, sensors: Collection[str]) -> dict[str, Floats]:
        draw, commands = self.draw(values), self.commands
        turns, parts = np.unique(commands.turn), defaultdict(list)
        for turn in turns:
            points = np.flatnonzero(commands.turn == turn)
            move, samples = commands.for_rows(len(draw), points)
            settings = _Commanded.at_start(self.written or self.bench, draw)
            settings = replace(settings, move=move, turn=float(turn), given=commands.currents)
            environment = Environment(draw, settings)
            for name in sensors:
                sensor, memory = draw.sensors[name], Memory(name, draw.streams)
                signal = sensor.sense(environment, samples, memory)
                signal = sensor.convert(signal, environment, samples, memory)
                parts[name].append(signal.reshape(len(draw), len(points), -1))
        if len(turns) == 1:
            return {name: it[0] for name, it in parts.items()}
        order = np.argsort(np.argsort(commands.turn, kind="stable"))
        return {name: np.concatenate(it, axis=1)[:, order] for name, it in parts.items()}

    def _at_heads(self, values: Values, split: _Split) -> Floats:
        fields = self.fields(self.draw(values, only=split.places), split.places)
        columns = [
            heads.readings(field + rest if rest.any() else field)
            for heads, field, rest in zip(self.heads, fields, split.rest, strict=True)
        ]
        readings = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=-1)
        return readings + self._offsets if self._offsets.any() else readings

    def fields(self, draw: Draw, places: Collection[str] = ("ambient", "sources")) -> list[Floats]:
        """(row, place, 3) at each of the `heads`, of the sources and any ambient in `places`."""
        ambient, (move, once) = (
            draw.ambient_sources() if "ambient" in places else [],
            draw.at_start(),
        )
        placed = [it for name, it in draw.sources.items() if _is_in(f"sources.{name}", places)]
        probes = (Probes(it.points[None].repeat(len(draw), axis=0), once) for it in self.heads)
        return [summed(draw, move, ambient, placed, it) for it in probes]

    def reads_at_heads(self, keys: Collection[str]) -> bool:
        """Whether there are `heads`, and these keys leave them as they are."""
        beyond = (is_under(key, self._beyond_heads) and not key.endswith(NUDGE) for key in keys)
        return bool(self.heads) and all(beyond)

    def _split(self, keys: frozenset[str]) -> _Split | None:
        if keys not in self._splits:
            self._splits[keys] = self._split_anew(keys)
        return self._splits[keys]

    def _split_anew(self, keys: frozenset[str]) -> _Split | None:
        if not self.reads_at_heads(keys):
            return None
        needs, sources = {"ambient": {"ambient"}}, self.bench.sources
        for name, it in sources.items():
            on_path = it.along is not None or f"sources.{name}.along" in keys
            needs[f"sources.{name}"] = {f"sources.{name}", place_of(it.mount), *[RIG] * on_path}
        # Iron feels all the others, and frames keep clear of the sources that are kept apart.
        joint = any(it.source.induced or it.apart is not None for it in sources.values())
        touched = {key.rpartition(".")[0] for key in keys}
        places = {place for own in needs.values() if joint or own & touched for place in own}
        return _Split(places, self.fields(self._once, set(needs) - places))

    @cached_property
    def _splits(self) -> dict[frozenset[str], _Split | None]:
        return {}

    @cached_property
    def heads(self) -> list[Heads]:
        """Empty unless all sources are steady and still, and all sensors linear magnetometers."""
        draw, arrays, instants = self._once, self.bench.magnetometers, self.commands.for_rows(1)
        bends = ("range", "gain_temperature")
        if (
            self.bench.lock_ins
            or any(getattr(draw.sensors[it], key) is not None for it in arrays for key in bends)
            or any(
                it.is_driven or not draw.frames[it.mount].is_still for it in draw.sources.values()
            )
            or draw.ambient.variation(instants[1], draw.streams) is not None
        ):
            return []
        return [Heads.of(draw, name, *instants, self.commands.turn) for name in arrays]

    @cached_property
    def _beyond_heads(self) -> list[str]:
        """The keys that leave the heads and their offsets as they are."""
        mounts = set(self.bench.mounts) - {it.mount for it in self.bench.magnetometers.values()}
        steady = [f"ambient.{key}" for key in ("field", "strength", "inclination", "declination")]
        return ["sources", "ambient.shift", *steady, *map(place_of, mounts)]

    @cached_property
    def _offsets(self) -> Floats:
        fields = self.fields(self._once, ["ambient"])
        sensed = [heads.readings(it) for heads, it in zip(self.heads, fields, strict=True)]
        return self.with_sources({})._in_full({}) - np.concatenate(sensed, axis=-1)

    @cached_property
    def _shape(self) -> tuple[int, int]:
        arrays = self.bench.magnetometers | self.bench.lock_ins
        return len(self.commands), sum(it.channel_count for it in arrays.values())

    @cached_property
    def _once(self) -> Draw:
        """The one run that no value has changed."""
        own = self.streams or Streams("operator", dict.fromkeys(LEVELS, np.zeros(1, np.int64)))
        return Draw.of(self._quiet, _Unchecked(own.seed, own.indices))

    @cached_property
    def _settled(self) -> Bench:
        """With what `_once` drew jointly for several sources, so that each can be drawn alone."""
        sources = dict(self._quiet.sources)
        for name, drawn in self._once.sources.items():
            place = {} if drawn.apart is None else {"position": drawn.source.position}
            source = sources[name].source.replace(**place)
            sources[name] = sources[name].replace(source=source, present=drawn.present)
        return self._quiet.replace(sources=sources)

    @cached_property
    def _quiet(self) -> Bench:
        noisy = [(at, it) for at, it in parts_of(self.bench) if at.startswith(("sens", "supp"))]
        off = [f"{at}.{key}" for at, it in noisy for key in NOISE if key in it.imperfections]
        return with_values(without_procedure(self.bench), dict.fromkeys(off))


def or_nan(function: Callable[[Values], Floats], values: Values, shape: tuple[int, ...]) -> Floats:
    """With NaN of this `shape` for each row that is refused, such as a magnet inside iron."""
    try:
        return function(values)
    except InputError:
        if (rows := _rows(values)) == 1:
            return np.full((1, *shape), np.nan)
    halves = slice(rows // 2), slice(rows // 2, None)
    return np.concatenate([or_nan(function, _taken(values, it), shape) for it in halves])


def _is_in(place: str, tables: Collection[str]) -> bool:
    return place in tables or place.partition(".")[0] in tables


def _taken(values: Values, rows: slice) -> Values:
    return {key: it if len(it) == 1 else it[rows] for key, it in values.items()}


def _rows(values: Values) -> int:
    return max(map(len, values.values()), default=1)


def repeated(values: Values, times: int) -> Values:
    """Each row so many times over."""
    return {key: it if len(it) == 1 else np.repeat(it, times, axis=0) for key, it in values.items()}


def with_values(bench: Bench, values: Mapping[str, Any]) -> Bench:
    """An unchecked copy with dotted keys set to arrays in SI, or to None."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *path, last = key.split(".")
        table = tree
        for step in path:
            table = table.setdefault(step, {})
        table[last] = value
        if path[0] == "sources" and last == "position":  # It is then where it is said to be.
            table |= {"apart": None, "keep_inside": None}
    return _replaced(bench, tree)  # type: ignore[no-any-return]


def _replaced(whole: Any, tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if not isinstance(whole, Part):
        return whole | {name: _replaced(whole[name], it) for name, it in tree.items()}
    # A source's own keys stand in one table with those that place it.
    inner = {key: it for key, it in tree.items() if key not in type(whole).model_fields}
    outer = {key: it for key, it in tree.items() if key not in inner}
    outer |= {"source": inner} if inner else {}
    return whole.replace(**{key: _replaced(getattr(whole, key), it) for key, it in outer.items()})


class _Unchecked(Streams):
    checked = False  # A trial step may leave a number's range, and is then simply refused.


@dataclass(frozen=True)
class _Nudged(Draw):
    nudges: Values = field(default_factory=dict)

    def pose(self, mount: str, move: Move, samples: Samples) -> Pose:
        pose = super().pose(mount, move, samples)
        if mount not in self.nudges:
            return pose
        nudges = self.nudges[mount]
        nudge = nudges[samples.run % len(nudges), samples.index % nudges.shape[1]]
        turn = rotation_matrix(nudge[..., 3:])
        return Pose(pose.origin + nudge[..., :3], compose(pose.rotation, turn))


@dataclass(frozen=True)
class _Followed(Move):
    """A move of 1 m, whose progress is thus the travel. A sample's index is its point."""

    commands: Commands

    def progress(self, samples: Samples) -> Floats:
        commands, point = self.commands, samples.index
        late = samples.time - commands.time[point]
        return np.asarray(commands.travel[point] + commands.speed[point] * late)


@dataclass(frozen=True)
class _Commanded(Settings):
    """With each point's current in the coils. A lock-in takes the mean."""

    given: Mapping[str, Floats] = field(default_factory=dict)

    def coil_current(self, coil: str) -> Floats:
        return np.full(len(self.draw), np.mean(self.given.get(coil, 1.0)))

    def coil_flowing(self, coil: str, samples: Samples) -> Floats:
        setting = self.given[coil][samples.index] if coil in self.given else np.ones(len(samples))
        drive = self.draw.sources[coil].drive
        return setting if drive is None else setting * drive.waveform(samples)
