"""Locating a target: a search among the prior's draws, then a fit under the bench's own errors."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr

from solvers.detection.background import Background, EmptyTwin
from solvers.detection.matrices import matrix_power
from solvers.detection.observer import Observer
from solvers.methods import Predict
from solvers.methods.answers import Answers, checked_answers
from solvers.methods.maps import source_map
from solvers.methods.prior import Prior
from solvers.methods.readout import Readout, unclipped
from solvers.methods.riding import each_sample, rides, still_bench
from solvers.methods.search import Catalogue
from solvers.methods.unknowns import Guesses, Unknowns
from solvers.methods.whitened import downhill, fit_whitened
from twin.arrays import Floats
from twin.bench.bench import Bench
from twin.tasks import Locate

_AMPLE = 16  # With this many values more than unknowns, a false minimum cannot fit.
_FEW_TRIES, _MANY_TRIES = 2, 12
_ROUGH = 0.03  # The share of the signal that a unit's errors are, before the pose is known.
_APART = 0.2  # Of the distance to the nearest sensor: two answers differ, or one is too vague.
_AS_LIKELY = 8.0  # In χ², for a rival answer.
_STANDS_OUT = 50.0  # In χ², over that of no target.
_VALUES_AT_ONCE = 400_000


def locate(bench: Bench, calibration: xr.Dataset | None, signed: bool) -> Predict:
    shared = _locator(bench, signed)
    if rides(bench):
        return each_sample(lambda empty: _Unit(shared, empty).predict, calibration)
    return _Unit(shared, calibration).predict


class Locator:
    """What is the same for every unit of a bench."""

    def __init__(self, bench: Bench, signed: bool) -> None:
        assert isinstance(bench.task, Locate)
        self.bench, self._has_map = bench, bench.task.map_area is not None
        standoff = Prior(bench, 512).standoff
        watched = still_bench(bench) if rides(bench) else bench
        self.observer = observer = Observer(watched, bench.task.target, standoff)
        magnitudes = not signed and observer.is_modulated and observer.sweeps > 1
        self.readout = Readout(observer, magnitudes, 10 * standoff)
        self.twin, self.layout = EmptyTwin(observer), observer.heads.layout
        self.usual = self._catalogue(8192, rides(bench))
        spare = self.readout.size - len(self.usual.unknowns.deviation)
        self.is_ample = spare >= _AMPLE and not self.layout.collinear
        self._least_variance = (1e-6 * standoff) ** 2

    @cached_property
    def thorough(self) -> Catalogue:
        """For runs that the usual fit fails. Given enough values, the target may be anywhere."""
        return self._catalogue(32768, self.is_ample or rides(self.bench))

    def _catalogue(self, count: int, loose: bool) -> Catalogue:
        while count > 2048 and count * self.readout.size > 8e6:
            count //= 2
        return Catalogue(Unknowns(Prior(self.bench, count, loose, self.layout)), self.readout)

    def described(self, unknowns: Unknowns, found: Guesses, covariance: Floats) -> Answers:
        source = unknowns.source(found.parameters, found.base)
        active, strength = unknowns.prior.active(source), unknowns.strength(found.parameters)
        moment = active.dipole_moment * strength
        # A body points along its own z, but a point or a ball only along its moment.
        has_axis = (np.ptp(source.half_size, axis=-1) > 0) | ~moment.any(axis=-1)
        axis = np.where(has_axis[:, None], source.matrix[..., 2], moment)
        answers = {
            "position": source.position,
            "axis": axis / np.linalg.norm(axis, axis=1, keepdims=True),
            "moment": moment,
            "covariance": unknowns.position_covariance(covariance)
            + self._least_variance * np.eye(3),
        }
        if self._has_map:
            answers["map"] = source_map(self.bench, active) * strength[..., None]
        return answers


_locator = lru_cache(maxsize=4)(Locator)


class _Unit:
    def __init__(self, locator: Locator, calibration: xr.Dataset | None) -> None:
        self._locator, self._background = locator, Background(locator.twin, calibration)
        self._fitters: dict[int, _Fitter] = {}

    def predict(self, recording: xr.Dataset, start: Mapping[str, Any] | None = None) -> Answers:
        """`start` holds another method's answers, to be tried first. A bad one costs only time."""
        locator = self._locator
        cleaned, clipped = unclipped(locator.observer, recording)
        values = locator.readout.of(self._background.residuals(cleaned))
        hints = (
            np.full((len(values), 6), np.nan) if start is None else self._hints(recording, start)
        )
        speeds = locator.twin.speed_groups(recording["length"].values)
        step = max(1, _VALUES_AT_ONCE // (values.shape[1] * _MANY_TRIES))
        answers: Answers = {}
        for speed in np.unique(speeds):
            if speed not in self._fitters:
                noise = locator.readout.noise(self._background.covariance(speed))
                self._fitters[speed] = _Fitter(locator, noise)
            own = np.flatnonzero(speeds == speed)
            for rows in np.split(own, range(step, len(own), step)):
                for key, found in self._fitters[speed].answers(values[rows], hints[rows]).items():
                    answers.setdefault(key, np.empty((len(values), *found.shape[1:])))[rows] = found
        for found in answers.values():
            found[np.isfinite(values).sum(axis=1) < len(locator.usual.unknowns.deviation) - 1] = (
                np.nan
            )
        in_line = locator.layout.collinear and not locator.observer.bench.rig.moves
        return answers | {"ok": (answers["ok"] > 0) & ~clipped & (not in_line)}

    def _hints(self, recording: xr.Dataset, start: Mapping[str, Any]) -> Floats:
        """(run, 6): a position, then a direction or 0."""
        given = checked_answers(self._locator.bench, recording, start)
        position = given["position"].reshape(len(given["position"]), -1)[:, :3]
        direction = given.get("moment", given.get("axis", 0 * position))
        direction = np.nan_to_num(direction.reshape(len(position), -1)[:, :3], posinf=0, neginf=0)
        length = np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-300)
        return np.concatenate([position, direction / length], axis=1)


class _Fitter:
    """For runs whose values have the covariance `noise` when there is no target."""

    def __init__(self, locator: Locator, noise: Floats) -> None:
        self._locator, self._readout, self._noise = locator, locator.readout, noise
        self._whitener = matrix_power(noise, -0.5)  # Symmetric, so a sensor stays a sensor.
        self._tables: dict[Catalogue, Floats] = {}

    @np.errstate(all="ignore")  # A trial step may leave the model's range, and is then refused.
    def answers(self, values: Floats, hints: Floats) -> Answers:
        locator = self._locator
        tries = _FEW_TRIES if locator.is_ample else _MANY_TRIES
        answers, explained = self._round(locator.usual, values, tries, hints)
        if len(again := np.flatnonzero(~explained)):
            second, explained = self._round(
                locator.thorough, values[again], 2 * _MANY_TRIES, hints[again]
            )
            better = explained | (second["surprise"] < answers["surprise"][again] - 100)
            for key, found in second.items():
                answers[key][again[better]] = found[better]
        del answers["surprise"]
        return answers

    def _round(
        self, catalogue: Catalogue, values: Floats, tries: int, hints: Floats
    ) -> tuple[Answers, Floats]:
        """The answers from one catalogue, and whether the stated errors explain each residual."""
        unknowns, layout, rows = catalogue.unknowns, self._locator.layout, np.arange(len(values))
        white = np.nan_to_num(values) @ self._whitener
        signs, starts = self._starts(catalogue, white, np.isfinite(values), tries, hints)
        ends, costs = self._descend(catalogue, white, np.isfinite(values), signs, starts)
        places, first = unknowns.position(ends.parameters), costs.argmin(axis=1)
        reach = _APART * layout.distance(places[rows, first])
        elsewhere = np.linalg.norm(places - places[rows, first, None], axis=2) > reach[:, None]
        rivals = np.where(elsewhere, costs, np.inf)
        contested = np.flatnonzero(rivals.min(axis=1) < 3 * costs.min(axis=1) + 30)
        owner, chosen = np.r_[rows, contested], np.r_[first, rivals.argmin(axis=1)[contested]]
        found, fit = self._polish(
            catalogue, values[owner] * signs[owner, chosen, None], ends[owner, chosen]
        )
        pick, rival = rows.copy(), np.arange(len(rows), len(owner))
        lead = fit["surprise"][rival] - fit["surprise"][contested]
        pick[contested[lead < 0]] = rival[lead < 0]
        places = unknowns.position(found.parameters)
        differ = np.linalg.norm(places[rival] - places[contested], axis=1) > reach[contested]
        fit = {key: it[pick] for key, it in fit.items()}
        answers = self._locator.described(unknowns, found[pick], fit["covariance"])
        error = np.sqrt(np.einsum("rii->r", answers["covariance"]))
        ok = fit["explained"] & (error < _APART * layout.distance(answers["position"]))
        ok &= np.vecdot(white, white) - fit["cost"] > _STANDS_OUT
        ok[contested[differ & (abs(lead) < _AS_LIKELY)]] = False
        return answers | {"ok": ok, "surprise": fit["surprise"]}, fit["explained"]

    def _starts(
        self, catalogue: Catalogue, white: Floats, present: Floats, tries: int, hints: Floats
    ) -> tuple[Floats, Guesses]:
        """(row, try): the sign that the readings are taken with, and where each try starts."""
        if catalogue not in self._tables:
            self._tables[catalogue] = catalogue.signals @ self._whitener
        either = not (self._locator.observer.knows_sign or self._readout.magnitudes)
        signs = [1.0, -1.0] if either else [1.0]
        parts = [
            catalogue.best(self._tables[catalogue], sign * white, present, tries) for sign in signs
        ]
        starts = Guesses(
            *(np.concatenate([vars(it)[key] for it in parts], 1) for key in vars(parts[0]))
        )
        if (hinted := (abs(hints) < 1e9).all(axis=1)).any():
            near = catalogue.near(hints[hinted, :3], hints[hinted, 3:])
            starts.parameters[hinted, tries - 1], starts.base[hinted, tries - 1] = (
                near.parameters,
                near.base,
            )
        return np.tile(np.repeat(signs, tries), (len(white), 1)), starts

    def _descend(
        self, catalogue: Catalogue, white: Floats, present: Floats, signs: Floats, starts: Guesses
    ) -> tuple[Guesses, Floats]:
        """Each try's minimum and its cost, with weights that need no pose."""
        weights = present / np.sqrt(1 + _ROUGH**2 * self._readout.level(white))
        ends, costs = downhill(
            lambda parameters, base: catalogue.signal(parameters, base) @ self._whitener,
            (white[:, None] * signs[..., None]).reshape(signs.size, -1),
            np.repeat(weights, signs.shape[1], axis=0),
            starts.parameters.reshape(signs.size, -1),
            catalogue.unknowns.deviation,
            (starts.base.reshape(-1, 4),),
            iterations=20,
        )
        return Guesses(ends.reshape(starts.parameters.shape), starts.base), costs.reshape(
            signs.shape
        )

    def _polish(
        self, catalogue: Catalogue, values: Floats, starts: Guesses
    ) -> tuple[Guesses, dict[str, Any]]:
        """The fit under the errors that a unit has at that pose."""
        unknowns, step, fits = catalogue.unknowns, self._readout.cases_at_once, []
        for rows in np.split(np.arange(len(values)), range(step, len(values), step)):
            start = starts[rows]
            source = unknowns.prior.active(unknowns.source(start.parameters, start.base))
            errors = np.nan_to_num(self._readout.errors(source, len(rows)), copy=False)
            errors *= unknowns.strength(start.parameters)[..., None] ** 2
            errors += self._noise
            fits.append(
                fit_whitened(
                    catalogue.signal,
                    values[rows],
                    errors,
                    start.parameters,
                    unknowns.deviation,
                    (start.base,),
                )
            )
        fit = {key: np.concatenate([vars(it)[key] for it in fits]) for key in vars(fits[0])}
        return Guesses(fit["parameters"], starts.base), fit
