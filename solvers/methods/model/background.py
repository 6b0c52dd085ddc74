"""What a bench reads with no target, and how to whiten that away.

A few dozen empty runs cannot give a covariance of a thousand features. So its structure comes
from the nominal twin, and the empty runs give what is the unit's own: the mean, and how noise is
shared between its channels. Noise has two parts:

- slow: offsets, tilt and clutter, which differ between runs but are fixed functions of the travel;
- fast: wobble and sensor noise, which are stationary. In a cosine basis along the path, each
  frequency then has its own covariance between channels, which depends on the speed.
  That basis mirrors a run at its ends, where smooth noise gets a kink, so they have their own part.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import fft, linalg

from solvers.methods.model.model import Model, without_effects
from solvers.noise.clutter import Clutter, ClutterFilter
from solvers.noise.covariance import Covariance
from solvers.noise.matrices import (
    LEAST_NOISE,
    MOST_FEATURES,
    inverse_root,
    matrix_power,
    robust_covariance,
    transport,
)
from twin.bench.bench import Bench
from twin.numerics.arrays import Bools, Floats, Ints
from twin.recording.batches import simulate_in_batches
from twin.schema.errors import InputError
from twin.simulation.unknowns import NOISE, SHAKE

_FAST = {*NOISE, *SHAKE, "mains", "jitter", "dropout"} - {"surge", "bend"}
_SIMULATED_VALUES = 2e7  # About a second's work.
_RUNS_PER_UNIT = 4
_RUNS_FOR_BLOCKS = 512  # They give each sensor's level to 3%.
_END_STATIONS = 6  # How far the kink at an end shows.
_END_ROUNDS = 6


class EmptyTwin:
    """What a model leaves out of runs of the nominal bench. It serves every unit, so keep it.

    The runs go without the model's sources. If it has none, its signal is taken off them.
    """

    def __init__(self, model: Model, clutter: Clutter | None = None) -> None:
        self.model, self.observer, self.clutter, bench = model, model.observer, clutter, model.bench
        features = self.observer.stations * self.observer.channels
        if features > MOST_FEATURES and model.blocks == 1:
            raise InputError(
                f"a run of {bench.name} has {features:,} values after averaging, but a "
                f"covariance is limited to {MOST_FEATURES:,}"
            )
        # Stations share their noise's covariance, so only a lone one needs many runs.
        most = max(1000, 60 * features * (self.observer.stations == 1))
        self._runs = int(np.clip(_SIMULATED_VALUES / bench.dry_run.values_per_run, 48, most))
        self._runs = self._runs if model.blocks == 1 else _RUNS_FOR_BLOCKS
        if any(
            it.source.induced and not bench.frame(it.mount).is_still
            for it in bench.sources.values()
        ):
            self._runs = min(self._runs, 128)  # Iron that moves is solved anew for each sample.
        self._runs -= self._runs % _RUNS_PER_UNIT
        self._absent = [*model.switched, *([clutter.name] if clutter else model.clutter)]
        absent = {f"sources.{name}.present": 0 for name in self._absent}
        unread = {f"sensors.{name}": "off" for name, it in bench.sensors.items() if it.reference}
        self._noisy = bench.changed(absent | unread)
        self._quiet = without_effects(self._noisy, _FAST)
        self._fast: dict[tuple[int, int], tuple[Floats, Floats]] = {}
        self._kept: dict[tuple[bool, int], tuple[Floats, Floats]] = {}

    def runs(self, noisy: bool, per_unit: int) -> tuple[Floats, Floats]:
        """Features (run, feature), and each run's number of samples."""
        if (noisy, per_unit) not in self._kept:
            bench = _nested(self._noisy if noisy else self._quiet, per_unit)
            batches = simulate_in_batches(bench, np.arange(self._runs), seed=0)
            pairs = [(self._left_over(bench, it), it["length"].values) for it in batches]
            features, lengths = map(np.concatenate, zip(*pairs, strict=True))
            self._kept[noisy, per_unit] = _filled(features), lengths
        return self._kept[noisy, per_unit]

    def _left_over(self, bench: Bench, runs: xr.Dataset) -> Floats:
        features = self.model.features(runs)
        return features if self._absent else features - self.model.simulated(bench, runs)

    @property
    def one_unit(self) -> int:
        return self._runs

    @cached_property
    def slow_within_unit(self) -> Covariance:
        return self._slow(_RUNS_PER_UNIT, _RUNS_PER_UNIT)

    @cached_property
    def slow_across_units(self) -> Covariance:
        return self._slow(1, self._runs)

    def _slow(self, per_unit: int, together: int) -> Covariance:
        """About the mean of each so many runs `together`."""
        runs, blocks = self.runs(False, per_unit)[0], self.model.blocks
        groups = runs.reshape(-1, together, runs.shape[1])
        apart = (groups - groups.mean(axis=1, keepdims=True)).reshape(runs.shape)
        floor = self.fast_in_blocks.variances + LEAST_NOISE**2 if blocks > 1 else 0.0
        return Covariance.of_rows(apart / np.sqrt(len(runs) - len(groups)), blocks, floor)

    @cached_property
    def fast_in_blocks(self) -> Covariance:
        """At a lone station, which has no spectrum."""
        noise = (self.runs(True, 1)[0] - self.runs(False, 1)[0]) / np.sqrt(self._runs)
        return Covariance.of_rows(noise, self.model.blocks, LEAST_NOISE**2)

    @cached_property
    def left_out_of_calibration(self) -> Floats | float:
        """The mean of the sources, other than the target, that calibration runs go without."""
        others = set(self._quiet.taken_away) - set(self._absent)
        if not others or self.model.is_modulated:
            return 0.0
        bare = self._quiet.changed({f"sources.{name}.present": 0 for name in others})
        batches = simulate_in_batches(_nested(bare, 1), np.arange(self._runs), seed=0)
        features = _filled(np.concatenate([self.observer.features(it) for it in batches]))
        return np.asarray((self.runs(False, 1)[0] - features).mean(axis=0))

    @cached_property
    def length_borders(self) -> Floats:
        """Numbers of samples that part the runs into up to three groups of like speed."""
        lengths = np.sort(self.observer.bench.dry_run.recorded * self.observer.bench.rate)
        gaps = np.flatnonzero(lengths[1:] > 1.2 * lengths[:-1])
        if 0 < len(gaps) < 5:
            return np.asarray(np.sqrt(lengths[gaps] * lengths[gaps + 1]))
        varied = lengths[-1] > 1.3 * lengths[0]
        return np.quantile(lengths, [1 / 3, 2 / 3]) if varied else np.empty(0)

    def speed_groups(self, lengths: Floats | Ints) -> Ints:
        return np.searchsorted(self.length_borders, lengths)

    def fast(self, per_unit: int, group: int) -> tuple[Floats, Floats]:
        """The fast noise's `_spectra` and `_end_patterns`, for one group of speeds."""
        if (per_unit, group) not in self._fast:
            noisy, lengths = self.runs(True, per_unit)
            noise = noisy - self.runs(False, per_unit)[0]
            own = self.speed_groups(lengths) == group
            noise = noise[own] if own.sum() > 4 else noise
            noise = noise.reshape(len(noise), self.observer.stations, -1)
            stationary = noise
            for _ in range(_END_ROUNDS):  # The ends leak into the spectra, which then hide them.
                spectra = _spectra(stationary)
                ends, amounts = _end_patterns(noise, spectra)
                if not len(ends):
                    break
                stationary = noise - np.tensordot(amounts, ends, 1)
            self._fast[per_unit, group] = spectra, ends
        return self._fast[per_unit, group]

    @cached_property
    def rough_covariance(self) -> Floats:
        """(channel, channel), of one unit's `_roughness`."""
        runs = self.runs(True, self.one_unit)[0]
        return robust_covariance(_roughness(runs - runs.mean(axis=0), self.observer.channels))


@dataclass
class Whitening:
    """For runs of one speed with the same `present` features."""

    present: Bools
    covariance: Floats
    kept: dict[str, Any] = field(default_factory=dict)  # For what its users derive from it.

    @cached_property
    def matrix(self) -> Floats:
        """W, with which `residual @ W.T` has the unit covariance."""
        return inverse_root(self.covariance)


class Background:
    """One unit's background. With no empty calibration runs, it is that of any unit."""

    def __init__(self, twin: EmptyTwin, calibration: xr.Dataset | None = None) -> None:
        self.twin, self.observer = twin, twin.observer
        self._mixing: Floats | None = None
        self._whitenings: dict[tuple[int, bytes], Whitening] = {}
        model = twin.model
        empty = model.switched and set(model.switched) <= set(model.bench.taken_away)
        empty = empty and not model.bench.procedure.calibration.differs
        if calibration is None or not calibration.sizes["run"] or not empty:
            self.mean = twin.runs(True, 1)[0].mean(axis=0) * (not model.is_modulated)
            self._slow, self._per_unit, self._excess = twin.slow_across_units, 1, 1.0
            return
        features = self.observer.features(calibration)
        weights = np.isfinite(features) * calibration["length"].values[:, None]
        with np.errstate(invalid="ignore"):
            self.mean = (np.nan_to_num(features) * weights).sum(axis=0) / weights.sum(axis=0)
        self.mean += twin.left_out_of_calibration
        self._slow, self._excess = twin.slow_within_unit, 1 + 1 / len(features)
        self._per_unit = 1
        rough = _roughness(features - self.mean, self.observer.channels)
        if len(rough) > 10 * self.observer.channels and len(features) > 1:
            self._per_unit = twin.one_unit
            own = robust_covariance(rough) * len(features) / (len(features) - 1)
            self._mixing, self._rough_rows = transport(twin.rough_covariance, own), len(rough)
        if twin.clutter and twin.clutter.name not in model.bench.taken_away:
            self._declutter(features, twin.clutter)
        elif len(clutter := model.clutter_signals):  # The calibration runs have their own.
            self.mean -= clutter.mean(axis=0)
            apart = clutter - clutter.mean(axis=0)
            self._slow = self._slow.plus(apart / np.sqrt((len(clutter) - 1) * len(features)))

    def _declutter(self, features: Floats, clutter: Clutter) -> None:
        """Take the calibration runs' own clutter out of the mean, and allow for what stays."""
        whitener = inverse_root(self.covariance(len(self.twin.length_borders) // 2).dense)
        none = np.empty((len(whitener), 0))
        found = ClutterFilter(clutter, whitener, slice(None), none, none[:0])
        common, spreads = found.common_part(_filled(features - self.mean) @ whitener.T)
        rows = linalg.solve_triangular(whitener, np.c_[common, spreads.T], lower=True)
        self.mean += rows[:, 0]
        self._slow = self._slow.plus(rows[:, 1:].T)

    def residuals(self, recording: xr.Dataset) -> tuple[Floats, Bools]:
        """The features (run, feature) less the mean, and which clip and so are NaN."""
        features, clipped = self.twin.model.features(recording), self.observer.clipped(recording)
        return np.where(clipped, np.nan, features - self.mean), clipped

    def groups(self, residuals: Floats, lengths: Ints) -> Iterator[tuple[Ints, Whitening]]:
        """The runs that share each whitening. Runs with no features at all are left out."""
        speeds = self.twin.speed_groups(lengths)
        present = np.isfinite(residuals)
        members: dict[tuple[int, bytes], list[int]] = {}
        for run in np.flatnonzero(present.any(axis=1)):
            members.setdefault((int(speeds[run]), present[run].tobytes()), []).append(int(run))
        for key, runs in members.items():
            there = present[runs[0]]
            whitening = self._whitenings.get(key)
            if whitening is None:
                whitening = Whitening(there, self.covariance(key[0]).dense[np.ix_(there, there)])
                if len(self._whitenings) < 8:
                    self._whitenings[key] = whitening
            yield np.array(runs), whitening

    @property
    def lasting(self) -> Floats:
        """The part of the `covariance` that stays the same while a run lasts."""
        return self._slow.dense * self._excess

    def covariance(self, group: int) -> Covariance:
        """Of the features, for one group of speeds."""
        twin = self.twin
        total = self._slow + (twin.fast_in_blocks if twin.model.blocks > 1 else self._fast(group))
        least = 1e-11 * total.variances.max() + LEAST_NOISE**2
        diagonal = np.einsum("bii->bi", total.blocks[0])
        diagonal += least + np.tile(self.observer.rounding, self.observer.stations).reshape(
            diagonal.shape
        )
        return total * self._excess

    def _fast(self, group: int) -> Covariance:
        spectra, ends = self.twin.fast(self._per_unit, group)
        if self._mixing is not None:
            # The mixing's sampling error turns a loud direction, such as a smooth wobble's, into
            # quiet ones. That leak is counted twice, as it has long tails.
            rough = self.twin.rough_covariance
            loudness = np.einsum("kii->k", np.linalg.solve(rough, spectra))
            spectra = spectra + np.multiply.outer(2 * loudness / self._rough_rows, rough)
            spectra, ends = self._mixing @ spectra @ self._mixing.T, ends @ self._mixing.T
        stations, channels = spectra.shape[:2]
        cosines = fft.dct(np.eye(stations), axis=0, norm="ortho")
        halfway = (cosines[:, None, :, None] * spectra[:, :, None]).reshape(stations, -1)
        total = (cosines.T @ halfway).reshape(1, 1, stations * channels, -1)
        return Covariance.of(total, ends.reshape(1, len(ends), stations * channels))


def _roughness(residuals: Floats, channels: int) -> Floats:
    """Second differences along the path, (row, channel), in which slow noise hardly shows."""
    rows = np.diff(residuals.reshape(len(residuals), -1, channels), 2, axis=1).reshape(-1, channels)
    return np.asarray(rows[np.isfinite(rows).all(axis=1)])


def _nested(bench: Bench, per_unit: int) -> Bench:
    """With each run a new placement, and a new setup too if a unit has several."""
    several = bench.levels.setups_per_unit > 1
    counts = {"runs_per_placement": 1, "placements_per_setup": 1, "setups_per_unit": 1}
    counts["setups_per_unit" if several else "placements_per_setup"] = per_unit
    return bench.changed({"levels": counts})


def _filled(features: Floats) -> Floats:
    known = np.isfinite(features)
    mean = np.where(known, features, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, features, mean)


def _spectra(noise: Floats) -> Floats:
    """Each frequency's covariance, pooled with enough of its neighbours to be well known."""
    runs, stations, channels = noise.shape
    coefficients = fft.dct(noise, axis=1, norm="ortho").swapaxes(0, 1)
    products = coefficients.mT @ coefficients / runs
    reach = np.minimum(np.arange(stations), np.ceil(max(10 * channels, 400) / runs / 2)).astype(int)
    spectra = np.stack([products[k - r : k + r + 1].mean(axis=0) for k, r in enumerate(reach)])
    # Few samples leave some directions far too quiet; raise them towards the quiet quarter's level.
    quiet = np.quantile(np.linalg.eigvalsh(products.mean(axis=0)), 0.25, method="lower")
    quiet = quiet if runs * stations > 2 * channels else np.trace(products.mean(axis=0)) / channels
    shortfall = np.minimum(channels / (runs * (2 * reach + 1)), 1)
    return np.asarray(spectra + np.multiply.outer(max(quiet, 0) * shortfall, np.eye(channels)))


def _end_patterns(noise: Floats, spectra: Floats) -> tuple[Floats, Floats]:
    """Patterns (k, station, channel) that a run's ends hold in normal amounts, beyond `spectra`.

    They matter where smooth noise, such as wobble in the Earth's field, dwarfs the white noise.
    Their likeliest amounts (run, k) follow them.
    """
    runs, stations, channels = noise.shape
    found, amounts = [np.empty((0, stations, channels))], [np.empty((runs, 0))]
    if stations < 4 * _END_STATIONS:
        return found[0], amounts[0]
    floor = 1e-11 * spectra.mean(axis=0).max() + LEAST_NOISE**2
    precisions = np.linalg.inv(spectra + floor * np.eye(channels))
    cosines, size = fft.dct(np.eye(stations), axis=0, norm="ortho"), _END_STATIONS * channels
    pulls = fft.dct(noise, axis=1, norm="ortho").swapaxes(0, 1) @ precisions
    by_chance = (1 + np.sqrt(size / runs)) ** 2  # The edge of Marchenko and Pastur's law.
    for end in (slice(_END_STATIONS), slice(-_END_STATIONS, None)):
        own = cosines[:, end]
        normal = np.einsum("ks,kt,kcd->sctd", own, own, precisions, optimize=True)
        root = matrix_power(normal.reshape(size, size), -0.5)
        white = np.tensordot(own, pulls, (0, 0)).swapaxes(0, 1).reshape(runs, size) @ root
        powers, directions = np.linalg.eigh(white.T @ white / runs)
        clear = powers > 2 * by_chance
        excess = directions[:, clear] * np.sqrt(powers[clear] - 1)
        amounts.append(white @ excess / powers[clear])
        rows = excess.T @ root
        found.append(np.zeros((len(rows), stations, channels)))
        found[-1][:, end] = rows.reshape(len(rows), _END_STATIONS, channels)
    return np.concatenate(found), np.hstack(amounts)
