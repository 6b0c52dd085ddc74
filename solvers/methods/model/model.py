"""`Model`: the part of a run's features that the question's unknowns give."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from solvers.methods.detection.averaging import bridged
from solvers.methods.detection.observer import Observer
from solvers.methods.model.setting import PROBES, Setting, absent, share
from solvers.noise.covariance import Covariance
from twin.bench.bench import Bench
from twin.bench.documents import OFF
from twin.motion import RIG
from twin.motion.frame import place_of
from twin.numerics.arrays import Bools, Floats, Ints
from twin.recording.assembly import channels_of
from twin.schema.errors import InputError
from twin.simulation.unknowns import Values, drawn_values, is_under

_WEAK_COUPLING = 0.01
_TIME_DETAIL = 1 / 32  # Of a run, in which something passes by itself.
_WIDE = 0.4  # A key that changes the signal by this share is fitted, and is no mere error.
_MOST_CHANNELS = 30_000
_MANY_VALUES = 256  # Past this, a full covariance costs more than it adds.


class Model(Setting):
    """Rows of `fitted` coordinates x, and of which `bodies` are `there`, give rows of values.

    The values are a run's features less its background. Unless `signed`, a modulated target that
    is read in several sweeps gives only each sensor's magnitude.
    """

    def __init__(self, nominal: Bench, signed: bool = True) -> None:
        if (channels := len(channels_of(nominal))) > _MOST_CHANNELS:
            raise InputError(f"physics takes at most {_MOST_CHANNELS:,} channels, not {channels:,}")
        super().__init__(nominal)
        self.observer = self._observer()
        self.operator = self.operator.at(self.observer.commands)
        self.magnitudes = not signed and self.observer.is_modulated and self.observer.sweeps > 1
        spots = self.observer.spot_of
        self._spots: Any = sparse.csr_array((np.ones(len(spots)), (spots, np.arange(len(spots)))))
        firsts = np.unique(spots, return_index=True)[1]
        self.kept = firsts if self.magnitudes else np.arange(len(spots))
        """For each value, the feature that stands for it."""
        self._choose_keys()
        self._has_iron = any(self.bench.sources[it].source.induced for it in self.bodies)
        self.apart = self._has_iron
        """Whether the bodies' signals are added up, as iron hardly feels the others."""
        if self.apart and len(self.bodies) > 1:
            given = self.given(self.classified(PROBES)[0], self.there_in(self.prior(PROBES, [])))
            whole = self._together(given)
            self.apart = share(self.features_of(given) - whole, whole) < _WEAK_COUPLING

    def classified(self, count: int) -> tuple[Floats, Ints, Ints]:
        """Draws of x, the class that each would have if it were there, and that which it has."""
        draw, classes_of = self.prior(count, list(self.fitted)), self.question.classes_of
        there = {name: it.replace(present=np.ones(count)) for name, it in draw.sources.items()}
        x = self.fitted.coordinates(drawn_values(self.bench, draw))
        if_there = classes_of(replace(draw, sources=there))
        return np.broadcast_to(x, (count, x.shape[1])), if_there, classes_of(draw)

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
            theirs = [f"sources.{it}" for it in others]
            own = {key: it for key, it in given.items() if not is_under(key, theirs)}
            # In a Jacobian, most rows leave this body as it was.
            fresh = np.arange(len(total)) == 0
            for values in (it.reshape(len(it), -1) for it in own.values() if len(it) > 1):
                fresh[1:] |= (values[1:] != values[:-1]).any(axis=1)
            own = {key: it[fresh] if len(it) > 1 else it for key, it in own.items()}
            total += self._together(own | absent(others))[fresh.cumsum() - 1]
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
        coarse.operator = self.operator.at(self.observer.middles).rough()
        coarse._usual_base = coarse._without({})
        return coarse

    def simulated(self, bench: Bench, runs: xr.Dataset) -> Floats:
        """The signal's features in runs of `bench`, a variant of the model's own, with seed 0."""
        draw = bench.draw(runs["run"].values, 0)
        values = {key: it for key, it in drawn_values(bench, draw).items() if key in self._draws}
        return self.features_of(values | self.presence(self.there_in(draw)))

    @cached_property
    def clutter_signals(self) -> Floats:
        """(example, feature) of all the clutter that calibration runs have too."""
        if not (names := set(self.clutter) - set(self.bench.taken_away)):
            return np.empty((0, len(self.kept)))
        there = self.there_in(self.prior(400, [])) & np.isin(self.bodies, [*names])
        return self.features_of(self.given(self.classified(400)[0], there))

    @property
    def is_modulated(self) -> bool:
        """Whether locking in to the model's own source leaves no background but noise."""
        return self.observer.is_modulated and self.observer.target in self.switched

    def _read(self, given: Values) -> Floats:
        readings = self.operator.readings(given)
        if self._lit_by is None:
            return readings
        return readings - self.operator.readings(given | absent([self._lit_by]))

    def _without(self, given: Values) -> Floats | float:
        gone = absent([*self.switched, *self.clutter])
        return self._read(given | gone) if gone else 0.0

    def _observer(self) -> Observer:
        bench = self.bench
        parts = self.operator.bench.sources, bench.magnetometers, bench.lock_ins
        mounts = {it.mount for table in parts for it in table.values()}
        timed = any(not bench.frame(mount).is_still for mount in mounts - {RIG})
        carrier = self._drives[0] if len(self._drives) == 1 else None
        detail = _TIME_DETAIL * float(bench.dry_run.duration.max()) if timed else self.standoff
        if len(self._drives) > 1:  # Their waveforms need every sample.
            timed, detail = True, 1 / bench.rate
        observer = Observer(bench, carrier, detail, timed)
        self._lit_by = carrier if observer.is_modulated and carrier not in self.switched else None
        return observer

    def _choose_keys(self) -> None:
        """Fit what moves the answer or much of the signal. The rest that shows is nuisance."""
        mounts = [it.mount for it in self.question.targets if it.sensor or self.frozen]
        own = [*(f"sources.{name}" for name in self.bodies), *map(place_of, mounts)]
        for key in (number.key for number in self.question.numbers):
            # As for a target, all that is drawn of a source or a frame: such as where it lies.
            own.append(key.rpartition(".")[0] if is_under(key, ["sources", "frames"]) else key)
        given = {key: it for key, it in self._draws.items() if is_under(key, own)} | self._probes
        self._usual_base = base = self._without({})
        signal, answer = self._read(given) - base, np.nan_to_num(self._answer(given))
        fitted, nuisance = list(given.keys() & self._draws.keys()), []
        self._in_base = {f"{name}.nudge" for name in self.bench.mounts if np.any(base)}
        for key, value in self._draws.items():
            own_base = self._without({key: value})
            self._in_base |= {key} if np.any(own_base != base) else set()
            if key not in given:
                change = share(self._read(given | {key: value}) - own_base - signal, signal)
                moved = np.nan_to_num(self._answer(given | {key: value})) - answer
                if change > _WIDE or share(moved, answer) > 1e-12:
                    fitted.append(key)
                elif change > 1e-9:
                    nuisance.append(key)
        self.fitted = self._unknowns.only([key for key in self._draws if key in fitted])
        self.nuisance = self._unknowns.only(nuisance)

    def _answer(self, given: Values) -> Floats:
        # A source's axis follows its moment, which all that magnetises iron moves a little.
        return self.poses(given) if self.question.targets and not self.bodies else self.items(given)


def without_effects(bench: Bench, names: Collection[str], but: Collection[str] = ()) -> Bench:
    """Those of the sources stay, as do those of the tables in `but`."""
    keys = [key for key in bench.effects() if key.rpartition(".")[2] in names]
    return bench.changed({key: OFF for key in keys if not is_under(key, ["sources", *but])})
