"""How far a real unit's signal strays from the model's: the errors that grow with the signal."""

from functools import cached_property
from typing import Any

import numpy as np

from solvers.methods.model.model import Model, without_effects
from solvers.noise.covariance import Covariance
from solvers.noise.matrices import matrix_power
from twin.numerics.arrays import Floats
from twin.recording.batches import simulate
from twin.simulation.forward import NUDGE, repeated
from twin.simulation.jacobian import Jacobian, sensors_of
from twin.simulation.shake import Shake
from twin.simulation.unknowns import NOISE, SHAKE, Values, distributions_of, independent, stratified
from twin.sources.drives import Sine

_FEW_VALUES, _VARIANTS = 8, 64
_SHAKEN_RUNS, _TRIAL_RUNS = 512, 8
_DRIVEN_RUNS, _DRIVEN_VALUES = 512, 5e6
_LEAST_FACTOR = 0.01
_FLAWLESS = 1e-4  # Of the signal. With less noise, a fit cannot follow the curved valleys of χ².
_STATIONS_ALIKE = 2.0  # Half of the signal's width.
_STEP = 1e-5  # Of a nudge: in rad, or as a share of the standoff.


class Errors:
    """They have three parts: the bench's drawn errors, its frames' shake, and the model's own."""

    def __init__(self, model: Model) -> None:
        self._model, observer = model, model.observer
        channels = sensors_of(model.bench, list(observer.arrays))
        arrays, numbers = (np.tile(it, observer.stations)[model.kept] for it in channels)
        self.jacobian = Jacobian.of(model.bench, model.nuisance, arrays, numbers)
        self._units = _STEP * np.repeat([model.standoff, 1], 3)

    def covariance(self, given: Values, signal: Floats) -> Covariance:
        """For rows that give this `signal`."""
        model, rows = self._model, len(signal)
        if signal.shape[1] > _FEW_VALUES:
            blocks, drawn = self.jacobian.covariance(self.derivatives(given, rows), model.blocks)
        else:
            # A lone sensor often sits where, by symmetry, errors of place act by their squares.
            units = {k: np.concatenate([it] * rows) for k, it in self._variants.items()}
            apart = model.signal_of(repeated(given, _VARIANTS) | units) if units else signal
            drawn = (apart.reshape(rows, -1, signal.shape[1]) - signal[:, None]) / _VARIANTS**0.5
            blocks = np.zeros((rows, *self._alike.shape))
        if self.own_share:
            rest = np.nan_to_num(self.own_share * np.sqrt(self._level(signal)), posinf=0)
            rest = rest.reshape(blocks.shape[:3])
            blocks += np.einsum("rbi,bij,rbj->rbij", rest, self._alike, rest)
        patterns = np.hstack([drawn, *self.shaken(given, signal)])
        return Covariance.of(blocks, np.nan_to_num(patterns, copy=False, posinf=0, neginf=0))

    @property
    def own_share(self) -> float:
        """The model's own errors, as a share of the signal."""
        return max(float(np.hypot(self._misfit, self._bend)), _FLAWLESS * self._is_noiseless)

    def examples(self, given: Values) -> Floats:
        """(row, value): what a unit of its own, in a run of its own, adds to each row's signal."""
        model, signal = self._model, self._model.coarse.signal_of(given)
        streams = independent("units", len(signal))
        units = model.nuisance.values(streams.normal("x", "run", (len(model.nuisance),)))
        errors = model.coarse.signal_of(given | units) - signal
        for at, patterns in enumerate(self._in_time(signal)):
            errors += streams.normal(f"pattern {at}", "run", (1,)) * patterns[:, 0]
        for mount in self._shaking:
            nudges = Shake.of(model.bench, mount, model.observer.middles.time, len(signal)).nudges
            errors += model.coarse.signal_of(given | {f"{mount}.{NUDGE}": nudges}) - signal
        return errors

    def derivatives(self, given: Values, rows: int, at: Floats | float = 0.0) -> Floats:
        """By the nuisance, compressed."""
        x = np.zeros((rows, len(self._model.nuisance))) + at
        return self.jacobian.compressed(self._model.signal_of, given, x)

    def shaken(self, given: Values, signal: Floats) -> list[Floats]:
        """Patterns (row, k, value) that lag, a drive and frames' shake add in normal amounts."""
        found, rows = self._in_time(signal), len(signal)
        for mount, modes in self._modes.items():
            nudges = {f"{mount}.{NUDGE}": np.tile(np.diag(self._units), (rows, 1))[:, None]}
            moved = self._model.signal_of(repeated(given, 6) | nudges).reshape(rows, 6, -1)
            found.append(np.einsum("rav,vak->rkv", moved - signal[:, None], modes, optimize=True))
        return found

    def _in_time(self, signal: Floats) -> list[Floats]:
        """Patterns (row, 1, value) of lag and of a drive, which the forward operator lacks."""
        drive = [self._drive_error * signal[:, None]] if self._drive_varies else []
        return [*self._model.observer.lag_errors(signal), *drive]

    def _level(self, signal: Floats) -> Floats:
        level = self._model.level(signal)
        # A station's error follows the signal's bends, and not its value.
        return np.asarray(level + 0.01 * level.max(axis=1, keepdims=True))

    @cached_property
    def _alike(self) -> Floats:
        """How the model's own errors are correlated: within a channel, over a few stations."""
        observer = self._model.observer
        kept = self._model.kept.reshape(self._model.blocks, 1, -1)
        station, channel = np.divmod(kept, observer.channels)
        along = np.exp(-abs(station.mT - station) / _STATIONS_ALIKE)
        return np.asarray(along * (channel.mT == channel))

    @cached_property
    def _variants(self) -> Values:
        nuisance = self._model.nuisance
        x = stratified("variants", _VARIANTS).normal("x", "run", (len(nuisance),))
        if 0 < len(nuisance) < _VARIANTS / 2:  # Uncorrelated, they give the first order exactly.
            x = x @ matrix_power(x.T @ x / _VARIANTS, -0.5)
        return nuisance.values(x)

    @property
    def _shaking(self) -> list[str]:
        model = self._model
        parts = [*model.operator.bench.sources.values(), *model.observer.arrays.values()]
        return sorted({it.mount for it in parts if not model.bench.frame(it.mount).is_still})

    @cached_property
    def _modes(self) -> dict[str, Floats]:
        """The principal components (value, 6, k) of each frame's shake, in `_units`."""
        model, observer, modes = self._model, self._model.observer, {}
        for mount in self._shaking:
            nudges = Shake.of(model.bench, mount, observer.commands.time, _SHAKEN_RUNS).nudges
            runs = nudges.reshape(_SHAKEN_RUNS, -1, observer.stations, 6).mean(axis=1) / self._units
            if runs.any():
                flat = runs.reshape(_SHAKEN_RUNS, -1)
                powers, mixes = np.linalg.eigh(flat @ flat.T)
                kept = mixes[:, powers > 1e-4 * powers[-1]] / np.sqrt(_SHAKEN_RUNS)
                modes[mount] = (runs.transpose(1, 2, 0) @ kept)[model.kept // observer.channels]
        return modes

    @cached_property
    def _misfit(self) -> float:
        """The share of the signal by which the model misses the twin's noiseless runs.

        Stations stand for many samples, and a lock-in or a low-pass is taken as flawless.
        Bodies may be taken as not feeling each other.
        """
        model = self._model
        if model.observer.stations == 1 and model.observer.target is None and not model.apart:
            return 0.0
        added, expected, factors = self._trials
        factors = factors if self._drive_varies else np.sign(factors)
        return self._share(np.nansum((added - factors[:, None] * expected) ** 2, axis=1), expected)

    @cached_property
    def _is_noiseless(self) -> bool:
        sensors: list[Any] = [
            self._model.bench.typical.sensors[name] for name in self._model.observer.arrays
        ]
        return any(not np.any(it.white_noise()) and it.step is None for it in sensors)

    @cached_property
    def _drive_varies(self) -> bool:
        """Whether its supply wanders, or it has drawn keys. A lock-in finds a sine's phase."""
        bench, name = self._model.bench, self._model.observer.target
        if name is None:
            return False
        source, place = bench.sources[name], f"sources.{name}.drive."
        keys = {key for key in distributions_of(bench) if key.startswith(place)}
        if isinstance(source.drive, Sine):
            keys.discard(f"{place}phase")
        return bool(keys) or f"supplies.{source.supply}.noise" in bench.effects()

    @cached_property
    def _drive_error(self) -> float:
        """The share of the read signal by which a drive unlike the typical one scales all of it."""
        _, expected, factors = self._trials
        factors = factors if self._model.observer.knows_sign else abs(factors)
        factors = np.maximum(factors[expected.any(axis=1)], _LEAST_FACTOR)
        return float(np.sqrt(np.mean(np.square(1 / factors - 1)))) if len(factors) else 0.0

    @cached_property
    def _trials(self) -> tuple[Floats, Floats, Floats]:
        """The values of noiseless runs, the model's for them, and the best factor on the latter."""
        model, count = self._model, _TRIAL_RUNS
        quiet = without_effects(model.bench, {*NOISE, *SHAKE, "mains"}, but=["supplies"])
        if self._drive_varies:  # Each run is then a unit of its own, and draws its own drive.
            count = int(np.clip(_DRIVEN_VALUES / quiet.dry_run.values_per_run, 32, _DRIVEN_RUNS))
            quiet = quiet.changed({f"levels.{key}": 1 for key in type(quiet.levels).model_fields})
        runs = simulate(quiet, count)
        added, expected = model.features(runs), model.simulated(quiet, runs)
        if names := [*model.switched, *model.clutter]:
            empty = quiet.changed({f"sources.{name}.present": 0 for name in names})
            added = added - model.features(simulate(empty, count))
        added[model.observer.clipped(runs)] = np.nan
        added, expected = model.values_of(added), model.values_of(expected)
        overlap, size = (np.nansum(it * expected + 0 * added, axis=1) for it in (added, expected))
        return added, expected, overlap / np.maximum(size, 1e-300)

    @cached_property
    def _bend(self) -> float:
        """The share of the signal that the errors add beyond their first order."""
        model, rows = self._model, 4 * _TRIAL_RUNS
        if len(model.kept) <= _FEW_VALUES and not self._shaking:
            return 0.0
        given = model.given(model.classified(rows)[0], model.in_turn(rows))
        unit = independent("units", rows).normal("x", "run", (len(model.nuisance),))
        time = model.observer.commands.time
        nudges = {it: Shake.of(model.bench, it, time, rows).nudges for it in self._shaking}
        ahead, middle, behind = (
            model.signal_of(
                given
                | model.nuisance.values(sign * unit)
                | {f"{k}.{NUDGE}": sign * it for k, it in nudges.items()}
            )
            for sign in (1, 0, -1)
        )
        return self._share(np.nansum(((ahead + behind) / 2 - middle) ** 2, axis=1), middle)

    def _share(self, squares: Floats, signal: Floats) -> float:
        """Twice the usual share of each row's `squares` in its signal, as their tails are long."""
        sizes = self._level(signal).sum(axis=1)
        shares = squares[sizes > 0] / sizes[sizes > 0]
        return 2 * float(np.sqrt(np.median(shares))) if len(shares) else 0.0
