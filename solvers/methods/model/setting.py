"""`Setting`: a bench as a method takes it. Its bodies, where they may lie, and what else counts."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from solvers.methods.answers import question_of
from solvers.methods.model.rewritten import rewritten, sensor_points
from twin.bench import whereabouts
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.motion import GROUND
from twin.motion.frame import place_of
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError
from twin.simulation.forward import UNREAD, Commands, ForwardOperator, or_nan, with_values
from twin.simulation.shake import usual_commands
from twin.simulation.unknowns import (
    Unknowns,
    Values,
    independent,
    is_under,
    without_procedure,
)

PROBES = 8  # Draws on which the effect of a source or a key is tried.
_PLACES = 256  # Draws that show where the targets may lie.
# Of the signal, with still sensors and with a stage, whose stations err by more than that.
_NEGLIGIBLE = 1e-4, 3e-3
_PATH_DETAIL = 0.01  # Of its length, where there is no source whose distance would tell.


class Setting:
    """The `bodies` are the question's sources, and then the clutter that is fitted too."""

    def __init__(self, nominal: Bench) -> None:
        plan = rewritten(nominal)
        self.nominal, self.nominal_question = nominal, question_of(nominal)
        bench, question = plan.bench, question_of(plan.bench)
        self.bench, self.question = bench, question
        self.origins, self.clutter, self.frozen = plan.origins, plan.clutter, plan.frozen
        self.bodies = [*question.sources, *self.clutter]
        self._unknowns = unknowns = Unknowns.of(bench)
        ignored = ["ambient.mains", *(f"sources.{name}" for name in plan.roaming)]
        keys = [key for key in unknowns if not is_under(key, ignored)]
        self._draws = self._drawn(max(PROBES, len(self.bodies)), keys)
        self._probes = self.presence(self.in_turn(max(PROBES, len(self.bodies))))
        self.operator = ForwardOperator.steady(bench, usual_commands(bench, 24), unknowns)
        self._choose_sources([name for name in bench.sources if name not in plan.roaming])
        self.standoff = _PATH_DETAIL * float(np.ravel(bench.typical.rig.path_length())[0]) or 1.0
        """How near the sensors and the target come, in all but a tenth of its draws."""
        self.has_mirror = False
        """Whether the sensors lie in a plane, and the target may be on either side of it."""
        if question.targets:
            there = self.presence(self.in_turn(_PLACES))
            places, marks = self.items(self._drawn(_PLACES, self._draws) | there), self._marks.data
            self.standoff = float(np.nanquantile(self.gap(places), 0.1)) or self.standoff
            powers, axes = np.linalg.eigh((marks - marks[0]).T @ (marks - marks[0]))
            heights = (places.reshape(-1, 3) - marks[0]) @ axes[:, powers <= 1e-6 * powers[-1]]
            self.has_mirror = bool(((heights > 0).any(axis=0) & (heights < 0).any(axis=0)).any())

    def prior(self, count: int, keys: Collection[str]) -> Draw:
        """Runs in which only these keys, and the sources' presence, are drawn."""
        others = self._unknowns.only([key for key in self._unknowns if key not in keys])
        middles = others.values(np.zeros((1, len(others))))
        return Draw.of(
            with_values(without_procedure(self.bench), middles), independent("prior", count)
        )

    def in_turn(self, rows: int) -> Bools:
        """(row, body): each of the question's sources by itself, one after the other."""
        turns = np.arange(rows) % max(len(self.question.sources), 1)
        return np.asarray(turns[:, None] == np.arange(len(self.bodies)))

    def presence(self, there: Bools) -> Values:
        present = there.astype(float)
        return {f"sources.{it}.present": present[:, at] for at, it in enumerate(self.bodies)}

    def there_in(self, draw: Draw) -> Bools:
        """(run, body)"""
        there = [draw.sources[name].is_present for name in self.bodies]
        return np.array(there, bool).reshape(-1, len(draw)).T

    def poses(self, given: Values, commands: Commands | None = None) -> Floats:
        """(row, body, 3, 3): the position, axis and moment of each body, or of the target sensor.

        They are those at the start, or else a row follows for each of the `commands`.
        """
        sensors = [it.sensor for it in self.question.targets if it.sensor]
        shape = (1 if commands is None else len(commands), len(sensors or self.bodies), 3, 3)

        def found(given: Values) -> Floats:
            draw = self.operator.draw(given, only=None if sensors else UNREAD)
            instants = draw.at_start() if commands is None else commands.for_rows(len(draw))
            each = [*whereabouts.of_sources(draw, self.bodies, *instants).values()]
            each += [whereabouts.of_sensor(draw, name, *instants) for name in sensors]
            keys = ("position", "axis", "axis" if sensors else "moment")
            vectors = [np.hstack([it[key] for it in each]) for key in keys]
            return np.stack(vectors, axis=2).reshape(-1, *shape)

        return or_nan(found, given, shape).reshape(-1, *shape[1:])

    def items(self, given: Values, commands: Commands | None = None) -> Floats:
        """(row, item, 3): the positions of `poses`, or else each number followed by zeros."""
        if self.question.targets and not self.bodies:
            return self.poses(given, commands)[:, :, 0]
        draw = self.operator.draw(given, only=UNREAD if self.bodies else None)
        if not self.bodies:
            numbers = np.stack([it.of(draw) for it in self.question.numbers], axis=1)
            return np.pad(numbers[..., None], [(0, 0), (0, 0), (0, 2)])
        instants = draw.at_start() if commands is None else commands.for_rows(len(draw))
        world = draw.in_world({name: draw.sources[name] for name in self.bodies}, *instants)
        places = [np.where(it.members_present, it.source.position, np.nan) for it in world.values()]
        return np.stack(places, axis=1)

    def gap(self, positions: Floats) -> Floats:
        """From positions (..., 3) to the nearest sensor or, for a sensor's, the nearest source."""
        gaps = self._marks.query(np.nan_to_num(positions, posinf=0, neginf=0))[0]
        return np.asarray(gaps + 0 * positions[..., 0])

    @cached_property
    def _marks(self) -> KDTree:
        typical, mount = self.bench.typical, self.question.target.mount
        if not self.bodies:
            world = typical.in_world(typical.sources, *typical.at_start()).values()
            places = [it.source.position.reshape(-1, 3) for it in world]
            return KDTree(np.vstack(places or [np.full((1, 3), 1e3)]))
        # A target that rides is answered where it starts, so the sensors' path is moved to match.
        mount = GROUND if self.bench.frame(mount).is_still else mount
        start = typical.pose(mount, *typical.at_start())
        return KDTree(start.origin + sensor_points(self.bench, mount) @ start.rotation[0].T)

    def _drawn(self, count: int, keys: Collection[str]) -> Values:
        draw = self.prior(count, keys)
        return {key: draw.number(key) for key in keys}

    def _choose_sources(self, names: list[str]) -> None:
        """Keep those that the effect of the unknowns depends on, and find their drives."""
        bench, question, sources = self.bench, self.question, self.operator.bench.sources
        undriven = {key: it for key, it in self._draws.items() if ".drive." not in key}
        asked = {key: it for key, it in undriven.items() if is_under(key, question.keys)}
        # Each drive is at its peak, unless a lock-in reads it.
        peaks = {k: it if bench.lock_ins else it.replace(drive=None) for k, it in sources.items()}
        read = self.operator.with_sources({name: peaks[name] for name in names}).readings

        def effect(without: list[str]) -> Floats:
            return read(asked | self._probes | absent(without)) - read(
                absent(self.bodies + without)
            )

        whole, others = effect([]), [name for name in names if name not in self.bodies]
        least = _NEGLIGIBLE[bench.rig.moves]
        felt = [name for name in others if share(effect([name]) - whole, whole) > least]
        steady = [name for name in others if not (self.bodies or sources[name].is_driven)]
        used, kept = [*question.sources, *felt], [*self.bodies, *felt, *steady]
        self._drives = [name for name in used if sources[name].is_driven and not bench.lock_ins]
        # No one lock-in serves several drives, so their waveforms are fitted as they are.
        models, draws = (sources, self._draws) if len(self._drives) > 1 else (peaks, undriven)
        self.operator = self.operator.with_sources({name: models[name] for name in kept})
        gone = [f"sources.{name}" for name in sources if name not in kept]
        self._draws = {key: it for key, it in draws.items() if not is_under(key, gone)}
        for asked_key in (number.key for number in question.numbers):
            if not any(is_under(key, [asked_key]) for key in self._draws):
                raise InputError(f"physics cannot estimate {asked_key}, which has no steady effect")
        carried = {it.mount for it in bench.sensors.values()}

        def is_asked(name: str) -> bool:
            places = [f"sources.{name}", *map(place_of, {sources[name].mount} - carried)]
            return any(is_under(number.key, places) for number in question.numbers)

        lone = self._drives[: len(self._drives) == 1]
        self.switched = list(question.sources) or lone or [*filter(is_asked, felt)]
        """The sources that the background goes without."""


def absent(names: list[str]) -> Values:
    return {f"sources.{name}.present": np.zeros(1) for name in names}


def share(change: Floats, whole: Floats) -> float:
    """The median, over the rows, of one's size over the other's."""
    rows = (np.nan_to_num(it).reshape(len(it), -1) for it in (change, whole))
    part, size = (np.linalg.norm(it, axis=1) for it in rows)
    return float(np.median(part / np.maximum(size, 1e-300)))
