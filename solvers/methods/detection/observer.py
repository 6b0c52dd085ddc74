"""One short vector for each run, whatever its length, and the commands that it stands for."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from solvers.methods.detection.averaging import averaged, few_runs, path_length, smoothed_travel
from solvers.methods.detection.lock_in import phasors, regressed, signed
from solvers.noise.matrices import MOST_FEATURES
from twin.bench.bench import Bench
from twin.numerics.arrays import Bools, Floats, Ints
from twin.numerics.samples import Samples
from twin.recording.assembly import channels_of
from twin.recording.batches import simulate
from twin.schema.errors import InputError
from twin.sensors.drive_monitor import DriveMonitor
from twin.simulation.forward import Commands
from twin.sources.drives import Sine

_USUAL_FEATURES = 1000
_TRIAL_RUNS = 16


class Observer:
    """Reduces runs to features (run, station × channel) in T.

    A station is a stretch of the path or, if `timed`, of the run, in one sweep of the operator's
    turns. Its feature is the mean reading or, if the source `target` is driven, the amplitude that
    follows the drive. `detail` is the width, in m or s, of the finest feature that matters.
    """

    def __init__(
        self, bench: Bench, target: str | None = None, detail: float = np.inf, timed: bool = False
    ) -> None:
        self.arrays = bench.magnetometers | bench.lock_ins
        if not channels_of(bench):
            raise InputError(f"{bench.name} has no magnetometer")
        self.bench, self.target, self._timed = bench, target, timed
        self.channels = len(channels_of(bench))
        runs = int(np.clip(2e6 / bench.dry_run.values_per_run, 1, _TRIAL_RUNS))
        trial = simulate(bench, runs)
        time, travel = trial["time"].values - self._lag, self._travel(trial)
        self._length = max(np.nanmax(time), 1e-9) if timed else path_length(bench)
        turn = trial["turn"].values if "turn" in trial else np.zeros(1)
        self._turns = np.unique(turn[np.isfinite(turn)])
        self._per_sweep = self._stations_per_sweep(detail, int(trial["length"].min()))
        self._count = self._per_sweep * len(self._turns)
        progress = time if timed else travel
        moments = np.stack([time, travel, progress, progress**2, progress**3], axis=-1)
        moments = averaged(moments, place := self._place(trial), self._count)
        self._used = np.flatnonzero(np.isfinite(moments[..., 0]).any(axis=0))
        self.stations = len(self._used)
        time, travel, *powers = np.nanmean(moments[:, self._used], axis=0).T
        coils: Any = trial["coil"].values if "current" in trial else []
        means = averaged(trial["current"], place, self._count) if len(coils) else moments
        means = np.nanmean(means[:, self._used], axis=0)
        currents = {str(it): means[:, at] for at, it in enumerate(coils) if it != target}
        self.middles = Commands(time, travel, self._turns[self._used // self._per_sweep], currents)
        self.commands, self._weights = self.middles, np.ones((1, self.stations))
        if self._per_sweep > 1:
            nodes, self._weights = _gauss_rule(*powers)
            both = self.middles[np.tile(np.arange(self.stations), 2)]
            time, travel = (nodes, both.travel) if timed else (both.time, nodes)
            self.commands = Commands(time, travel, both.turn, both.currents)

    def features(self, recording: xr.Dataset) -> Floats:
        """(run, feature). NaN where a station has no reading."""
        field, place = recording["B"].values, self._place(recording)
        if field.shape[2] != self.channels:
            got = f"the recording has {field.shape[2]} channels"
            raise InputError(f"{got}, but the bench {self.bench.name} has {self.channels}")
        placed = self.bench.typical.sources.get(self.target or "")
        if placed is None or not placed.is_driven:
            values = averaged(field, place, self._count)
        elif isinstance(placed.drive, Sine):
            values = self._locked(recording, placed.drive, place)
        else:
            wave = self._waveform(recording)
            values = regressed(field, [wave], place, self._count)[0]
            if not self.is_modulated:
                values = averaged(field, place, self._count) / self._mean(wave, place)
        return values[:, self._used].reshape(len(field), self.stations * self.channels)

    def clipped(self, recording: xr.Dataset) -> Bools:
        """The features (run, feature) with any reading at its sensor's range, which biases them."""
        field = recording["B"].values
        shape, least = (len(field), self.stations * self.channels), self._range.min()
        if (
            np.isinf(least)
            or max(np.fmax.reduce(field, None), -np.fmin.reduce(field, None)) < least
        ):
            return np.zeros(shape, bool)
        share = averaged(1.0 * (abs(field) >= self._range), self._place(recording), self._count)
        return np.asarray(share[:, self._used] > 0).reshape(shape)

    def reduced(self, readings: Floats) -> Floats:
        """The features (row, feature) of readings at the `commands`, or at the `middles`."""
        if readings.shape[1] == self.stations:
            return readings.reshape(len(readings), -1)
        first, second = readings[:, : self.stations], readings[:, self.stations :]
        shares = self._weights[..., None]
        return np.asarray(shares[0] * first + shares[1] * second).reshape(len(readings), -1)

    def lag_errors(self, features: Floats) -> list[Floats]:
        """Patterns (row, 1, feature): a unit's own lag shifts them, and a low-pass widens them."""
        if not self._lag or self.sweeps > 1 or self.stations < 3:
            return []
        with np.errstate(all="ignore"):  # A stage that goes back passes stations at one mean time.
            along = features.reshape(len(features), self.stations, -1)
            slope = np.gradient(along, self.middles.time, axis=1)
            bend = np.gradient(slope, self.middles.time, axis=1)
        shift, width = self._lags.sum(axis=0).std(), np.mean(self._lags[1] ** 2) / 2
        patterns = np.nan_to_num([shift * slope, width * bend], posinf=0, neginf=0)
        return list(patterns.reshape(2, len(features), 1, -1))

    def at_no_current(self, recording: xr.Dataset) -> Floats:
        """The features, less what follows the current of one or two coils that step it.

        Subtracting their nominal field instead would leave the sensors' errors on that field.
        """
        features = self.features(recording)
        if not 1 <= recording.sizes.get("coil", 0) <= 2:
            return features
        currents, place = recording["current"].values, self._place(recording)
        waves = list(np.moveaxis(currents, 2, 0))
        gains = regressed(recording["B"].values, waves, place, self._count)
        driven = np.einsum("krsc,rsk->rsc", gains, averaged(currents, place, self._count))
        return np.asarray(features - np.nan_to_num(driven[:, self._used]).reshape(features.shape))

    @cached_property
    def sensor_of(self) -> Ints:
        """The number of each channel's sensor."""
        return np.unique([it.sensor for it in channels_of(self.bench)], return_inverse=True)[1]

    @cached_property
    def spot_of(self) -> Ints:
        """For each feature, a number that is shared by those of one sensor at one travel."""
        spots = np.add.outer(self._used % self._per_sweep * self.channels, self.sensor_of)
        return np.unique(spots.ravel(), return_inverse=True)[1]

    @cached_property
    def _range(self) -> Floats:
        """The reading from which each channel counts as clipped."""

        def limit(sensor: Any) -> float:
            if sensor.range is None or sensor.baseline is not None:
                return np.inf
            step = 0 if sensor.step is None else sensor.step.max()
            return float((1 - 1e-6) * sensor.range.min() - step)

        return self._each_channel(limit)

    @cached_property
    def rounding(self) -> Floats:
        """Each channel's variance from steps that its noise is too weak to smooth.

        Empty runs do not show it, as they may stay on one step.
        """

        def deviation(sensor: Any) -> float:
            figures = sensor.step, sensor.white_noise()
            step, noise = (0 if it is None else it.mean() for it in figures)
            return float(step / 12**0.5 * (noise < step / 2))

        return self._each_channel(deviation) ** 2

    def _each_channel(self, value: Callable[[Any], float]) -> Floats:
        """A figure of each typical sensor, with a lock-in's volts turned into tesla."""
        columns = []
        for name, array in self.arrays.items():
            scale = np.ones(array.channel_count)
            if name in self.bench.lock_ins:
                scale = abs(self.bench.lock_ins[name].as_field(scale))
            columns.append(scale * value(self.bench.typical.sensors[name]))
        return np.concatenate(columns)

    @property
    def sweeps(self) -> int:
        return len(self._turns)

    @cached_property
    def is_modulated(self) -> bool:
        """Whether the target's strength varies within a station, which parts it from all else."""
        placed = self.bench.typical.sources.get(self.target or "")
        if placed is None or not placed.is_driven:
            return False
        trial = simulate(self.bench, 1)
        wave, place = self._waveform(trial), self._place(trial)
        return bool(np.isfinite(regressed(wave[..., None], [wave], place, self._count)[0]).any())

    @property
    def knows_sign(self) -> bool:
        """Not so if the drive's phase is left to chance, and nothing monitors it."""
        drive = self.bench.sources[self.target].drive if self.target else None
        by_chance = isinstance(drive, Sine) and not isinstance(drive.phase, np.ndarray)
        return not by_chance or self._monitor is not None

    def _stations_per_sweep(self, detail: float, samples: int) -> int:
        if not (self.bench.rig.moves or self._timed):
            return 1
        width = self.channels * len(self._turns)
        ample, least = 4 * self._length / detail, 1.5 * self._length / detail
        wanted = max(min(ample, _USUAL_FEATURES / width), min(least, MOST_FEATURES / width), 8)
        drive = self.bench.typical.sources[self.target].drive if self.target else None
        per_station = self.bench.rate / drive.main_frequency() if isinstance(drive, Sine) else 1
        return max(2, int(min(wanted, samples / len(self._turns) / max(per_station, 1))))

    @cached_property
    def _lags(self) -> Floats:
        """(2, unit): by how much the sensors' delay and their low-pass make the readings late."""
        draw = self.bench.dry_run.draw
        lags = np.zeros((2, len(draw)))
        for sensor in (draw.sensors[name] for name in self.arrays):
            lags[0] += 0 if sensor.delay is None else sensor.delay
            lags[1] += 0 if sensor.bandwidth is None else 1 / (2 * np.pi * sensor.bandwidth)
        return lags / len(self.arrays)

    @property
    def _lag(self) -> float:
        return float(self._lags.sum(axis=0).mean())

    def _travel(self, recording: xr.Dataset) -> Floats:
        """(run, sample): where each reading was really taken."""
        travel = smoothed_travel(self.bench, recording)
        if not self._lag:
            return travel
        speed = np.nan_to_num(np.diff(travel, prepend=travel[:, :1])) * self.bench.rate
        return np.asarray(np.maximum(travel - self._lag * speed, 0))

    def _place(self, recording: xr.Dataset) -> Floats:
        """Each sample's station, which may lie between two."""
        place = np.where(np.isfinite(recording["time"].values), 0.0, np.nan)
        if self._per_sweep > 1:
            time = recording["time"].values
            progress = time - self._lag if self._timed else self._travel(recording)
            place += np.clip(progress / self._length, 0, 1) * (self._per_sweep - 1)
        if self.sweeps > 1:
            borders = (self._turns[1:] + self._turns[:-1]) / 2
            place += self._per_sweep * np.searchsorted(borders, _needed(recording, "turn"))
        return place

    def _mean(self, wave: Floats, place: Floats) -> Floats:
        mean = averaged(wave[..., None], place, self._count)
        return np.where(mean == 0, np.nan, mean)

    @cached_property
    def _monitor(self) -> str | None:
        for name, sensor in self.bench.sensors.items():
            watches = isinstance(sensor, DriveMonitor) and sensor.source == self.target
            if watches and not sensor.reference:
                return name
        return None

    def _waveform(self, recording: xr.Dataset) -> Floats:
        """What multiplies the target's field, (run, sample)."""
        assert self.target is not None
        placed, time = self.bench.typical.sources[self.target], recording["time"].values
        wave = np.ones(time.shape)
        if name := self._monitor:
            wave = _needed(recording, name)
            if f"{name}_time" in recording:
                own = zip(time, recording[f"{name}_time"].values, wave, strict=True)
                wave = np.array([np.interp(t, at[at == at], it[at == at]) for t, at, it in own])
        elif placed.drive is not None:
            samples = Samples(np.array([0, time.size]), np.zeros(time.size, np.int64), time.ravel())
            wave = placed.drive.waveform(samples).reshape(time.shape)
        if placed.supply is not None:
            _needed(recording, "current")
            wave = wave * recording["current"].sel(coil=self.target).values
        return wave

    def _locked(self, recording: xr.Dataset, drive: Sine, place: Floats) -> Floats:
        hertz, time = drive.main_frequency(), recording["time"].values
        field, wave = recording["B"].values, self._waveform(recording)[..., None]
        found = np.concatenate(
            [
                phasors(np.dstack([field[it], wave[it]]), time[it], hertz, place[it], self._count)
                for it in few_runs(field)
            ]
        )
        loss = self._each_channel(
            lambda it: 1 if it.bandwidth is None else np.hypot(1, hertz / it.bandwidth[0])
        )
        return signed(found[..., :-1], found[..., -1:]) * loss


def _gauss_rule(mean: Floats, square: Floats, cube: Floats) -> tuple[Floats, Floats]:
    """Two places and weights for each station, with the moments of all that it averages."""
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    third = cube - 3 * mean * spread**2 - mean**3
    skew = np.clip(third / np.maximum(spread, 1e-4 * abs(mean).max() + 1e-30) ** 3, -20, 20)
    steps = skew / 2 + np.outer([-1, 1], np.sqrt(1 + skew**2 / 4))
    return np.ravel(mean + spread * steps), abs(steps[::-1]) / np.ptp(steps, axis=0)


def _needed(recording: xr.Dataset, name: str) -> Floats:
    if name not in recording:
        raise InputError(f"the recording has no {name}, which its bench records")
    return np.asarray(recording[name].values)
