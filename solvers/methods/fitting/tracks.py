"""Targets whose motion is hidden: a fit for each sample, then one of the errors that they share."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from solvers.dipole.tracker import Tracker
from solvers.methods.answers import Answers, checked_answers
from solvers.methods.fitting.fit import Fit
from solvers.methods.fitting.unit import Unit
from solvers.methods.model.model import Model
from solvers.noise.diagnosis import Linearised, diagnose
from solvers.noise.matrices import spread_of
from solvers.noise.model import Noise
from solvers.noise.reasons import Reason
from solvers.optimise.pooled import Eliminated, side_by_side
from solvers.optimise.rows import in_blocks, joined
from twin.numerics.arrays import Floats
from twin.simulation.heads import Heads
from twin.simulation.jacobian import differences

_ROUNDS = 2  # Gauss–Newton steps of the shared fit, which starts near its minimum.
_DERIVATIVES_AT_ONCE = 20_000_000  # A longer run is pooled in pieces.
_FEWEST_POOLED = 4


class Tracks:
    """For a model that is `frozen`, to which each sample is a run."""

    def __init__(self, model: Model, calibration: xr.Dataset | None) -> None:
        self._model = model
        self._unit = Unit(model, None if calibration is None else _as_runs(calibration))

    def predict(self, recording: xr.Dataset, start: Any = None) -> Answers:
        model, unit, samples = self._model, self._unit, _as_runs(recording)
        recorded = np.isfinite(recording["time"].values)
        values, clipped = unit.background.residuals(samples)
        runs = np.split(np.arange(len(values)), recorded.sum(axis=1).cumsum()[:-1])
        runs = [it for it in runs if len(it)]
        given: Answers = {}
        if self._tracker is not None:
            given = self._tracked([values[it] for it in runs])
        elif start is not None:
            for key, it in checked_answers(model.nominal, recording, start).items():
                if key in ("position", "axis", "moment"):
                    it = it if it.ndim == 3 + model.nominal_question.several else it[:, None]
                    given[key] = np.broadcast_to(it, (*recorded.shape, *it.shape[2:]))[recorded]
        fits = unit.fits(values, np.zeros(len(values), np.int64), given, self._tracker is None)
        if fits.code.shape[1] == 1:
            each = values.shape[1] * (len(model.nuisance) + values.shape[1])
            named = joined([self._named(fits[it, 0]) for it in runs])
            pieces = [piece for it in runs for piece in in_blocks(it, _DERIVATIVES_AT_ONCE // each)]
            fits = joined([self._pooled(named[it], values[it]) for it in pieces])[:, None]
        answers = {}
        for key, it in unit.answers(fits, samples, np.isnan(values).all(axis=1), clipped).items():
            blank = np.nan if it.dtype.kind == "f" else it.dtype.type()
            answers[key] = np.full((*recorded.shape, *it.shape[1:]), blank, it.dtype)
            answers[key][recorded] = it
        return answers

    @cached_property
    def _tracker(self) -> Tracker | None:
        """The compiled one, for several like magnets under one plain array. Others are searched."""
        model, (name, sensor) = self._model, next(iter(self._model.observer.arrays.items()))
        alike = 1 < len(model.bodies) <= 8 and len({*model.origins.values()}) == 1
        plain = sensor.axes != "total" and sensor.baseline is None and not sensor.average
        plain &= [*model.bench.magnetometers] == [*model.observer.arrays] == [name]
        if not (alike and plain) or model.nominal_question.counted:
            return None
        poses = model.poses(model.given(model.classified(64)[0], model.in_turn(1)))[:, 0]
        sizes, commands = np.linalg.norm(poses[:, 2], axis=1), model.observer.commands
        heads = Heads.of(model.operator.draw({}), name, *commands.for_rows(1), commands.turn)
        points = heads.points[heads.places]
        moment = sizes.mean() if sizes.std() < 0.05 * sizes.mean() else None
        side = poses[:, 0].mean(axis=0) - points.mean(axis=0)
        return Tracker(points, magnets=len(model.bodies), moment=moment, axes=heads.axes, side=side)

    def _tracked(self, runs: list[Floats]) -> Answers:
        assert self._tracker is not None
        found, sensors = [], self._unit.shared.asked.shape[1]
        for values in runs:
            self._tracker.reset()
            found.append(self._tracker.follow(values.reshape(len(values), sensors, -1)))
        return {
            key: np.concatenate([getattr(it, key) for it in found])
            for key in ("position", "moment")
        }

    def _named(self, fit: Fit) -> Fit:
        """With like targets in the order that moves them least since the last sample that is ok."""
        bodies, origins = self._unit.shared.bodies[0], np.array([*self._model.origins.values()])
        if len({*origins}) == len(origins) or len({len(it.columns) for it in bodies}) > 1:
            return fit
        places, last = self._unit.shared.asked.items(fit.x, fit.there), None
        columns, unlike = np.array([it.columns for it in bodies]), origins[:, None] != origins
        for row in np.flatnonzero(fit.code == Reason.OK):
            gaps = cdist(places[row] if last is None else last, places[row], "sqeuclidean")
            order = linear_sum_assignment(np.nan_to_num(gaps, nan=1e3) + 1e6 * unlike)[1]
            moved, last = np.arange(fit.x.shape[1]), places[row, order]
            moved[columns] = columns[order]
            fit.x[row], fit.there[row] = fit.x[row, moved], fit.there[row, order]
            fit.covariance[row] = fit.covariance[row][np.ix_(moved, moved)]
        return fit

    @np.errstate(all="ignore")
    def _pooled(self, fit: Fit, values: Floats) -> Fit:
        """One fit of a run's good samples, which share the unit's errors, offsets and strengths.

        A sample that it does not explain keeps its own fit.
        """
        model, rows = self._model, np.flatnonzero(fit.code == Reason.OK)
        if len(rows) < _FEWEST_POOLED:
            return fit
        x, there, values, keys = fit.x[rows], fit.there[rows], values[rows], model.fitted.keys
        # A source's lone number, such as its strength, stays. Its pose on the frame is the frame's.
        stays = np.array([key.startswith("sources.") and keys.count(key) == 1 for key in keys])
        stays &= ~model.fitted.free & [not key.endswith((".position", ".rotation")) for key in keys]
        x[:, stays] = np.median(x[:, stays], axis=0)
        mean, (fast, slow) = np.where(model.fitted.free, x, 0)[:, ~stays], self._noise
        noise, errors = fast.only(np.isfinite(values)), self._unit.shared.errors
        ends = np.cumsum([stays.sum(), len(model.nuisance)])
        common = np.r_[x[0, stays], np.zeros(len(model.nuisance) + len(slow))]
        for _ in range(_ROUNDS):
            x[:, stays], nuisance, drift = np.split(common, ends)
            unit = model.presence(there) | model.nuisance.values(nuisance[None])
            signal = model.signal_of(unit | model.fitted.values(x))
            by_fitted = differences(model.signal_of, unit, model.fitted, x, np.eye(len(keys)))
            by_nuisance = errors.derivatives(model.given(x, there), len(x), nuisance)
            drifts = np.broadcast_to(slow, (len(x), *slow.shape))
            patterns = np.hstack(
                [by_fitted[:, stays], errors.jacobian.expanded(by_nuisance), drifts]
            )
            residual = (values - signal - drift @ slow)[:, None]
            shared, own, whole = (
                np.nan_to_num(noise.whiten(it), copy=False)
                for it in (patterns, by_fitted[:, ~stays], residual)
            )
            # The readings that the linear model has to give from the priors' means.
            whole += (x[:, None, ~stays] - mean[:, None]) @ own + common[None] @ shared
            samples = Eliminated.of(own)
            left = side_by_side(samples.left(shared))
            normal = cho_factor(left @ left.T + np.eye(len(left)))
            common = cho_solve(normal, left @ samples.left(whole).ravel())
            x[:, ~stays] = mean + ((whole - common[None] @ shared) @ samples.gain.mT)[:, 0]
        x[:, stays], nuisance, drift = np.split(common, ends)
        given = model.given(x, there) | model.nuisance.values(nuisance[None])
        residual = values - model.signal_of(given) - drift @ slow
        verdict = diagnose(Linearised.of(residual, by_fitted[:, ~stays], noise))
        reach, covariance = samples.gain @ shared.mT, np.zeros((len(x), len(keys), len(keys)))
        spread = samples.covariance + reach @ cho_solve(normal, np.eye(len(left))) @ reach.mT
        spread *= verdict.variance[:, None, None]
        covariance[:, np.outer(~stays, ~stays)] = spread.reshape(len(x), -1)
        better = verdict.ok & (verdict.ok.mean() > 0.9)  # Or what they were to share is in doubt.
        fit.x[rows[better]], fit.covariance[rows[better]] = x[better], covariance[better]
        return fit

    @cached_property
    def _noise(self) -> tuple[Noise, Floats]:
        """What is new at each sample, and patterns (k, value) of what stays for a run."""
        whole, lasting = self._unit.background.covariance(0).dense, self._unit.background.lasting
        patterns, fast = spread_of(lasting), whole - lasting
        shows = np.square(patterns).sum(axis=1) > 1e-2 * fast.diagonal().min()
        return Noise.correlated(fast), patterns[shows]


def _as_runs(recording: xr.Dataset) -> xr.Dataset:
    field = recording["B"].values[np.isfinite(recording["time"].values)][:, None]
    return xr.Dataset(
        {
            "B": (("run", "sample", "channel"), field),
            "time": (("run", "sample"), np.zeros(field.shape[:2])),
            "length": ("run", np.ones(len(field), np.int64)),
        }
    )
