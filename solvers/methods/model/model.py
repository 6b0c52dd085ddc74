"""`Model`: the part of a run's features that the question's unknowns give, and its answers."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from solvers.methods.answers import question_of
from solvers.methods.detection.averaging import bridged
from solvers.methods.detection.observer import Observer
from solvers.methods.model.rewritten import rewritten, sensor_points
from solvers.noise.covariance import Covariance
from twin.bench import whereabouts
from twin.bench.bench import Bench
from twin.bench.documents import OFF
from twin.bench.draw import Draw
from twin.motion import GROUND, RIG
from twin.motion.frame import place_of
from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError
from twin.simulation.forward import UNREAD, Commands, ForwardOperator, or_nan, with_values
from twin.simulation.shake import usual_commands
from twin.simulation.unknowns import (
    Unknowns,
    Values,
    drawn_values,
    independent,
    is_under,
    without_procedure,
)

_PROBES = 8  # Draws on which the effect of a source or a key is tried.
# Of the signal, with still sensors and with a stage, whose stations err by more than that.
_NEGLIGIBLE = 1e-4, 3e-3
_WEAK_COUPLING = 0.01
_TIME_DETAIL = 1 / 32  # Of a run, in which something passes by itself.
_WIDE = 0.4  # A key that changes the signal by this share is fitted, and is no mere error.
_MANY_VALUES = 256  # Past this, a full covariance costs more than it adds.
_PATH_DETAIL = 0.01  # Of its length, where there is no source whose distance would tell.


class Model:
    """Rows of `fitted` coordinates x, and of which `bodies` are `there`, give rows of values.

    The values are a run's features less its background. Unless `signed`, a modulated target that
    is read in several sweeps gives only each sensor's magnitude.
    """

    def __init__(self, nominal: Bench, signed: bool = True) -> None:
        self.nominal, self.nominal_question, plan = (
            nominal,
            question_of(nominal),
            rewritten(nominal),
        )
        self.bench = bench = plan.bench
        self.question = question = question_of(bench)
        self.origins, self.clutter, self.frozen = plan.origins, plan.clutter, plan.frozen
        self.bodies = [*question.sources, *self.clutter]
        self._unknowns = unknowns = Unknowns.of(bench)
        ignored = ["ambient.mains", *(f"sources.{name}" for name in plan.roaming)]
        keys = [key for key in unknowns if not is_under(key, ignored) and ".drive." not in key]
        self._draws = self.drawn(max(_PROBES, len(self.bodies)), keys)
        self.operator = ForwardOperator.steady(bench, usual_commands(bench, 24), unknowns)
        self._keep([name for name in bench.sources if name not in plan.roaming])
        self._choose_sources()
        self.observer = self._observer()
        self.operator = self.operator.at(self.observer.commands)
        self.magnitudes = not signed and self.observer.is_modulated and self.observer.sweeps > 1
        spots = self.observer.spot_of
        self._spots: Any = sparse.csr_array((np.ones(len(spots)), (spots, np.arange(len(spots)))))
        self.kept = (
            np.unique(spots, return_index=True)[1] if self.magnitudes else np.arange(len(spots))
        )
        """For each value, the feature that stands for it."""
        self._choose_keys()
        self._has_iron = self.apart = any(bench.sources[it].source.induced for it in self.bodies)
        """Whether the bodies' signals are added up, as iron hardly feels the others."""
        if self.apart and len(self.bodies) > 1:
            draw = self.prior(_PROBES, list(self.fitted))
            there = np.transpose([draw.sources[it].is_present for it in self.bodies])
            given = self.given(self.classified(_PROBES)[0], there)
            whole = self._together(given)
            self.apart = _share(self.features_of(given) - whole, whole) < _WEAK_COUPLING

    def drawn(self, count: int, keys: Collection[str]) -> Values:
        """Draws from the prior of these keys."""
        values = drawn_values(self.bench, self.prior(count, keys))
        return {key: values[key] for key in keys}

    def prior(self, count: int, keys: Collection[str]) -> Draw:
        """Runs in which only these keys, and the sources' presence, are drawn."""
        others = self._unknowns.only([key for key in self._unknowns if key not in keys])
        bench = with_values(
            without_procedure(self.bench), others.values(np.zeros((1, len(others))))
        )
        return Draw.of(bench, independent("prior", count))

    def classified(self, count: int) -> tuple[Floats, Ints, Ints]:
        """Draws of x, the class that each would have if it were there, and that which it has."""
        draw, classes_of = self.prior(count, list(self.fitted)), self.question.classes_of
        there = {name: it.replace(present=np.ones(count)) for name, it in draw.sources.items()}
        x = self.fitted.coordinates(drawn_values(self.bench, draw))
        return (
            np.broadcast_to(x, (count, x.shape[1])),
            classes_of(replace(draw, sources=there)),
            classes_of(draw),
        )

    def in_turn(self, rows: int) -> Bools:
        """(row, body): each of the question's sources by itself, one after the other."""
        turns = np.arange(rows) % max(len(self.question.sources), 1)
        return np.asarray(turns[:, None] == np.arange(len(self.bodies)))

    def columns_of(self, name: str | None, shared: bool) -> Bools:
        """The coordinates that move this body alone and, if `shared`, those of no one body."""
        mounts = {it: place_of(self.bench.sources[it].mount) for it in self.bodies}
        owned = {it: self.fitted.under([f"sources.{it}", at]) for it, at in mounts.items()}
        owners = np.sum([np.zeros(len(self.fitted)), *owned.values()], axis=0)
        return np.where(owners == 1, owned.get(name or "", False), shared)

    def noise_of(self, covariance: Covariance) -> Covariance:
        """The values' covariance, from that of the features."""
        if not self.magnitudes:
            return covariance
        variances = self._spots @ covariance.variances / self._spots.sum(axis=1)
        return Covariance.of(np.diag(variances)[None, None])

    @cached_property
    def blocks(self) -> int:
        """Of the values' covariance: one for each sensor of a large array that is read once."""
        sizes = np.bincount(self.observer.sensor_of)
        apart = self.observer.stations == 1 and sizes.sum() > _MANY_VALUES and not np.ptp(sizes)
        return len(sizes) if apart and not (self.frozen or self.question.classes) else 1

    def features(self, recording: xr.Dataset) -> Floats:
        drops = any(it.dropout is not None for it in self.observer.arrays.values())
        if drops and self.observer.stations > self.observer.sweeps and not self._drives:
            # Or a lost sample would move its station along the path.
            recording = recording.assign(B=recording["B"].copy(data=bridged(recording["B"].values)))
        return (self.observer.features if self.switched else self.observer.at_no_current)(recording)

    def values_of(self, features: Floats) -> Floats:
        return np.sqrt((self._spots @ features.T**2).T) if self.magnitudes else features

    def level(self, values: Floats) -> Floats:
        """For each value, the mean square of those that one sensor read at the same place."""
        if self.magnitudes:
            return values**2
        means = (self._spots @ values.T**2).T / self._spots.sum(axis=1)
        return np.asarray(means[:, self.observer.spot_of])

    def given(self, x: Floats, there: Bools) -> Values:
        """The numbers that the forward operator takes."""
        return self.fitted.values(x) | self.presence(there)

    def signal(self, x: Floats, there: Bools) -> Floats:
        return self.signal_of(self.given(x, there))

    def signal_of(self, given: Values) -> Floats:
        return self.values_of(self.features_of(given))

    def features_of(self, given: Values) -> Floats:
        there = [it for it in self.bodies if given[f"sources.{it}.present"].any()]
        if not self.apart or len(there) < 2:
            return self._together(given)
        total = np.zeros((max(map(len, given.values())), len(self.observer.spot_of)))
        for name in there:
            others = [it for it in self.bodies if it != name]
            own = {
                k: it
                for k, it in given.items()
                if not is_under(k, [f"sources.{it}" for it in others])
            }
            # In a Jacobian, most rows leave this body as it was.
            fresh = np.arange(len(total)) == 0
            for values in (it.reshape(len(it), -1) for it in own.values() if len(it) > 1):
                fresh[1:] |= (values[1:] != values[:-1]).any(axis=1)
            own = {key: it[fresh] if len(it) > 1 else it for key, it in own.items()}
            total += self._together(own | _absent(others))[fresh.cumsum() - 1]
        return total

    def _together(self, given: Values) -> Floats:
        own = {key: it for key, it in given.items() if key in self._in_base}
        base = self._without(own) if own else self._usual_base
        readings = self._read(given)
        return self.observer.reduced(readings - base if np.any(base) else readings)

    @cached_property
    def coarse(self) -> Self:
        """With one point for each station, which is good enough for a search or for changes."""
        coarse = copy(self)
        coarse.apart = self._has_iron  # Bodies pass through each other in a search.
        coarse.operator = self.operator.at(self.observer.middles)
        coarse._usual_base = coarse._without({})
        return coarse

    def simulated(self, bench: Bench, runs: xr.Dataset) -> Floats:
        """The signal's features in runs of `bench`, a variant of the model's own, with seed 0."""
        draw = bench.draw(runs["run"].values, 0)
        values = {key: it for key, it in drawn_values(bench, draw).items() if key in self._draws}
        there = np.array([draw.sources[name].is_present for name in self.bodies], bool)
        return self.features_of(values | self.presence(there.reshape(-1, len(draw)).T))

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
            return np.stack([np.hstack([it[key] for it in each]) for key in keys], 2).reshape(
                -1, *shape
            )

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
        world = draw.in_world(
            {name: draw.sources[name] for name in self.bodies}, *instants
        ).values()
        return np.stack(
            [np.where(it.members_present, it.source.position, np.nan) for it in world], 1
        )

    def gap(self, positions: Floats) -> Floats:
        """From positions (..., 3) to the nearest sensor or, for a sensor's, the nearest source."""
        gaps = self._landmarks.query(np.nan_to_num(positions, posinf=0, neginf=0))[0]
        return np.asarray(gaps + 0 * positions[..., 0])

    @cached_property
    def clutter_signals(self) -> Floats:
        """(example, feature) of all the clutter that calibration runs have too."""
        if not (names := set(self.clutter) - set(self.bench.taken_away)):
            return np.empty((0, len(self.kept)))
        draw = self.prior(400, list(self.fitted))
        there = [draw.sources[it].is_present & (it in names) for it in self.bodies]
        x = self.fitted.coordinates(drawn_values(self.bench, draw))
        return self.features_of(self.given(x, np.transpose(there)))

    @property
    def is_modulated(self) -> bool:
        """Whether locking in to the model's own source leaves no background but noise."""
        return self.observer.is_modulated and self.observer.target in self.switched

    def presence(self, there: Bools) -> Values:
        return {
            f"sources.{it}.present": there[:, at].astype(float) for at, it in enumerate(self.bodies)
        }

    def _read(self, given: Values) -> Floats:
        readings = self.operator.readings(given)
        if self._lit_by is None:
            return readings
        return readings - self.operator.readings(given | _absent([self._lit_by]))

    def _without(self, given: Values) -> Floats | float:
        absent = _absent([*self.switched, *self.clutter])
        return self._read(given | absent) if absent else 0.0

    def _keep(self, names: list[str]) -> None:
        sources = self.operator.bench.sources
        self.operator = self.operator.with_sources({name: sources[name] for name in names})
        gone = [f"sources.{name}" for name in sources if name not in names]
        self._draws = {key: it for key, it in self._draws.items() if not is_under(key, gone)}

    def _choose_sources(self) -> None:
        """Keep the sources that the effect of the unknowns depends on, and find their drives."""
        bench, question, sources = self.bench, self.question, self.operator.bench.sources
        asked = {key: it for key, it in self._draws.items() if is_under(key, question.keys)}
        if not asked and not self.bodies:
            raise InputError(
                f"physics cannot estimate {question.keys[0]}, which has no steady effect"
            )
        self._probes = self.in_turn(max(_PROBES, len(self.bodies)))
        if not bench.lock_ins:  # Each drive is at its peak.
            self.operator = self.operator.with_sources(
                {k: it.replace(drive=None) for k, it in sources.items()}
            )

        def effect(without: list[str]) -> Floats:
            gone, read = _absent(without), self.operator.readings
            return read(asked | self.presence(self._probes) | gone) - read(
                _absent(self.bodies) | gone
            )

        whole, others = effect([]), [name for name in sources if name not in self.bodies]
        felt = [
            name
            for name in others
            if _share(effect([name]) - whole, whole) > _NEGLIGIBLE[bench.rig.moves]
        ]
        steady = [name for name in others if not (self.bodies or sources[name].is_driven)]
        self._keep(list(dict.fromkeys([*self.bodies, *felt, *steady])))
        used = [*question.sources, *felt]
        self._drives = [name for name in used if sources[name].is_driven and not bench.lock_ins]
        if len(self._drives) > 1:  # No one lock-in serves, so the waveforms are fitted as they are.
            self.operator = self.operator.with_sources(
                {k: sources[k] for k in self.operator.bench.sources}
            )
        carried = {it.mount for it in bench.sensors.values()}
        places = {
            k: [f"sources.{k}", *map(place_of, {it.mount} - carried)] for k, it in sources.items()
        }
        owners = [it for it in felt if any(is_under(n.key, places[it]) for n in question.numbers)]
        self.switched = list(question.sources) or self._drives[: len(self._drives) == 1] or owners
        """The sources that the background goes without."""

    def _observer(self) -> Observer:
        bench, question = self.bench, self.question
        parts = [
            *self.operator.bench.sources.values(),
            *(bench.magnetometers | bench.lock_ins).values(),
        ]
        timed = any(it.mount != RIG and not bench.frame(it.mount).is_still for it in parts)
        self.standoff = _PATH_DETAIL * float(np.ravel(bench.typical.rig.path_length())[0]) or 1.0
        """How near the sensors and the target come, in all but a tenth of its draws."""
        self.has_mirror = False
        """Whether the sensors lie in a plane, and the target may be on either side of it."""
        if question.targets:
            given = self.drawn(256, self._draws) | self.presence(self.in_turn(256))
            places = self.items(given)
            self.standoff = float(np.nanquantile(self.gap(places), 0.1)) or self.standoff
            marks = self._landmarks.data
            powers, axes = np.linalg.eigh(
                np.cov(marks.T, bias=True) if len(marks) > 1 else np.zeros((3, 3))
            )
            heights = (places.reshape(-1, 3) - marks[0]) @ axes[:, powers <= 1e-6 * powers[-1]]
            self.has_mirror = bool(((heights > 0).any(axis=0) & (heights < 0).any(axis=0)).any())
        carrier = self._drives[0] if len(self._drives) == 1 else None
        detail = _TIME_DETAIL * float(bench.dry_run.duration.max()) if timed else self.standoff
        if len(self._drives) > 1:  # Their waveforms need every sample.
            timed, detail = True, 1 / bench.rate
        observer = Observer(bench, carrier, detail, timed)
        self._lit_by = carrier if observer.is_modulated and carrier not in self.switched else None
        return observer

    @cached_property
    def _landmarks(self) -> KDTree:
        typical, mount = self.bench.typical, self.question.target.mount
        if not self.bodies:
            world = typical.in_world(typical.sources, *typical.at_start()).values()
            places = [it.source.position.reshape(-1, 3) for it in world]
            return KDTree(np.vstack(places or [np.full((1, 3), 1e3)]))
        # A target that rides is answered where it starts, so the sensors' path is moved to match.
        mount = GROUND if self.bench.frame(mount).is_still else mount
        start = typical.pose(mount, *typical.at_start())
        return KDTree(start.origin + sensor_points(self.bench, mount) @ start.rotation[0].T)

    def _choose_keys(self) -> None:
        """Fit what moves the answer or much of the signal. The rest that shows is nuisance."""
        mounts = [it.mount for it in self.question.targets if it.sensor or self.frozen]
        own = [*(f"sources.{name}" for name in self.bodies), *map(place_of, mounts)]
        for key in (number.key for number in self.question.numbers):
            # As for a target, all that is drawn of a source or a frame: such as where it lies.
            own.append(key.rpartition(".")[0] if is_under(key, ["sources", "frames"]) else key)
        given = {k: it for k, it in self._draws.items() if is_under(k, own)} | self.presence(
            self._probes
        )
        self._usual_base = base = self._without({})
        read, answer = self._read(given), self._answer(given)
        fitted, nuisance = list(given.keys() & self._draws.keys()), []
        self._in_base = {f"{name}.nudge" for name in self.bench.mounts if np.any(base)}
        for key, value in self._draws.items():
            own_base = self._without({key: value})
            self._in_base |= {key} if np.any(own_base != base) else set()
            if key not in given:
                share = _share(
                    self._read(given | {key: value}) - own_base - (read - base), read - base
                )
                if (
                    share > _WIDE
                    or _share(self._answer(given | {key: value}) - answer, answer) > 1e-12
                ):
                    fitted.append(key)
                elif share > 1e-9:
                    nuisance.append(key)
        self.fitted = self._unknowns.only([key for key in self._draws if key in fitted])
        self.nuisance = self._unknowns.only(nuisance)

    def _answer(self, given: Values) -> Floats:
        # A source's axis follows its moment, which all that magnetises iron moves a little.
        of_sensor = self.question.targets and not self.bodies
        return np.nan_to_num(self.poses(given) if of_sensor else self.items(given))


def without_effects(bench: Bench, names: Collection[str]) -> Bench:
    keys = [key for key in bench.effects() if key.rpartition(".")[2] in names]
    return bench.changed({key: OFF for key in keys if not key.startswith("sources.")})


def _absent(names: list[str]) -> Values:
    return {f"sources.{name}.present": np.zeros(1) for name in names}


def _share(change: Floats, whole: Floats) -> float:
    """The median, over the rows, of one's size over the other's."""
    sizes = (
        np.linalg.norm(np.nan_to_num(it).reshape(len(it), -1), axis=1) for it in (change, whole)
    )
    return float(np.median(next(sizes) / np.maximum(next(sizes), 1e-300)))
