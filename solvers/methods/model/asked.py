"""From a model's coordinates to what the question asks for, with its uncertainty."""

from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np
import xarray as xr
from scipy.special import ndtri

from solvers.methods.answers import Answers
from solvers.methods.detection.averaging import smoothed_travel
from solvers.methods.model.model import Model
from solvers.noise.diagnosis import NAMES
from solvers.noise.reasons import APART, Reason
from twin.numerics.arrays import Bools, Floats, Ints
from twin.recording.assembly import channels_of
from twin.simulation.forward import Commands
from twin.simulation.jacobian import differences
from twin.simulation.unknowns import Values

_DRAWS = 256
_TAIL = 0.03


class Asked:
    """Its items (row, item, 3) are each target's position, then each number followed by zeros."""

    def __init__(self, model: Model) -> None:
        self.model, self._question = model, model.question
        self._targets = len(model.question.targets)
        self.periods = np.array([it.period or np.nan for it in model.question.numbers])

    def items(self, x: Floats, there: Bools, commands: Commands | None = None) -> Floats:
        return self._items(self.model.given(x, there), commands)

    def _items(self, given: Values, commands: Commands | None) -> Floats:
        found = self.model.items(given, commands)
        return self._of_targets(found) if self._targets else found

    def _of_targets(self, of_bodies: Floats) -> Floats:
        bodies, each = self.model.bodies, of_bodies.swapaxes(0, 1)
        columns = [[*map(bodies.index, it.sources)] or [0] for it in self._question.targets]
        # All of a target's alternatives but one are NaN, which `fmax` passes over.
        return np.stack([reduce(np.fmax, each[it]) for it in columns], axis=1)

    def jacobian(self, x: Floats, there: Bools, commands: Commands | None = None) -> Floats:
        """(row, item, 3, coordinate). With `commands`, x is one row, and there is one for each."""
        found = np.zeros((len(commands or x), self._targets or len(self.periods), 3, x.shape[1]))
        some = self._differences(x, there, commands, np.eye(x.shape[1])[self.moving])
        found[..., self.moving] = some.mT.reshape(*found.shape[:3], len(self.moving))
        return found

    def _differences(
        self, x: Floats, there: Bools, commands: Commands | None, steps: Floats
    ) -> Floats:
        items, model = partial(self._items, commands=commands), self.model
        return differences(items, model.presence(there), model.fitted, x, steps)

    def distances(self, items: Floats, others: Floats) -> Floats:
        """(row, item), to the nearest of the other targets or to the same number."""
        if self._targets:
            gaps = np.linalg.norm(items[:, :, None] - others[:, None], axis=3)
            return np.asarray(np.nan_to_num(gaps, nan=np.inf).min(axis=2) + 0 * items[..., 0])
        return abs(self._wrapped(items[..., 0] - others[..., 0]))

    def reach(self, items: Floats) -> Floats:
        """(row, item): the length over which the model bends.

        A number is too loose once the readings have not halved the spread of its prior.
        """
        if self._targets:
            return self.model.gap(items)
        return np.asarray(0 * items[..., 0] + np.fmin(self.spreads / 2 / APART, self.periods / 4))

    def beyond(self, items: Floats, margins: Floats) -> Bools:
        """(row,): whether an item lies further than its margin outside all that the bench draws.

        A fit cannot tell, as it takes a distribution with hard ends for a Gaussian.
        """
        middle, half = self._range
        apart = items - middle
        if not self._targets:
            apart[..., 0] = self._wrapped(apart[..., 0])
        return np.asarray((abs(apart) > half + margins[..., None]).any(axis=(1, 2)))

    def answers(
        self, x: Floats, there: Bools, covariance: Floats | None, commands: Commands | None = None
    ) -> Answers:
        spread = np.zeros((len(x), 1, 3, 3))
        if covariance is not None:
            jacobian = self.jacobian(x, there, commands)
            spread = jacobian @ covariance[:, None] @ jacobian.mT
        if self._targets:
            poses = self._of_targets(self.model.poses(self.model.given(x, there), commands))
            keys = ["position", "axis", *["moment"] * bool(self.model.bodies)]
            found = dict(zip(keys, np.moveaxis(poses, 2, 0), strict=False))
            # The least covariance lets a position that the bench fixes have an inverse.
            found["covariance"] = spread + (1e-6 * self.model.standoff) ** 2 * np.eye(3)
            several = self.model.nominal_question.several
            return {key: it if several else it[:, 0] for key, it in found.items()}
        values = self._middles + self._wrapped(self.items(x, there)[..., 0] - self._middles)
        answers: Answers = {}
        for at, number in enumerate(self._question.numbers):
            reaches = np.sqrt(spread[:, at, 0, :1]) * ndtri([0.025, 0.975])
            answers |= {number.name: values[:, at], number.interval: values[:, at, None] + reaches}
        return answers

    def of_runs(
        self, x: Floats, there: Bools, covariance: Floats | None, recording: xr.Dataset
    ) -> Answers:
        """`answers`, which a target on a frame whose motion is known has for each sample."""
        if not self._question.per_sample:
            return self.answers(x, there, covariance)
        answers: Answers = {}
        travel = smoothed_travel(self.model.bench, recording)
        for run in range(len(x)):
            own = x[[run]], there[[run]], None if covariance is None else covariance[[run]]
            commands = Commands.of_run(recording, run)
            commands = replace(commands, travel=np.nan_to_num(travel[run, : len(commands)]))
            for key, it in self.answers(*own, commands).items():
                if key not in answers:
                    answers[key] = np.full((*travel.shape, *it.shape[1:]), np.nan)
                answers[key][run, : len(it)] = it
        return answers

    def verdict(self, code: Ints, sensor: Ints, clipped: Bools) -> Answers:
        """Clipped features (row, feature) were left out, so they only explain a failure."""
        observer = self.model.observer
        blames = (code != Reason.OK) & clipped.any(axis=1)
        worst = clipped.reshape(len(code), -1, observer.channels).sum(axis=1).argmax(axis=1)
        sensor = np.where(blames, worst * len(self._names) // observer.channels, sensor)
        code = np.where(blames, Reason.CLIPPED, code)
        names = np.array([*self._names, ""])
        return {"ok": code == Reason.OK, "reason": NAMES[code].astype(str), "blamed": names[sensor]}

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The stations, sensors and axes of the values. Of unlike sensors, each channel is one."""
        model, sensors = self.model, len(self._names)
        axes = 1 if model.magnitudes else model.observer.channels // sensors
        return len(model.kept) // (sensors * axes), sensors, axes

    @cached_property
    def spreads(self) -> Floats:
        """Of each number's prior."""
        return np.asarray(self._drawn[..., 0].std(axis=0) if not self._targets else np.empty(0))

    @cached_property
    def _middles(self) -> Floats:
        return np.asarray(self._drawn[..., 0].mean(axis=0))

    @cached_property
    def _range(self) -> tuple[Floats, Floats]:
        """The items' middle and half their range, which goes on where the draws thin out."""
        least, low, high, most = np.nanquantile(self._drawn, [0, _TAIL, 1 - _TAIL, 1], axis=0)
        low, high = 2 * least - low, 2 * most - high
        return (low + high) / 2, (high - low) / 2

    @cached_property
    def _drawn(self) -> Floats:
        return self.items(self.model.classified(_DRAWS)[0], self.model.in_turn(_DRAWS))

    @cached_property
    def moving(self) -> Ints:
        """The coordinates that the items depend on."""
        model, there = self.model, self.model.in_turn(max(len(self._question.sources), 1))
        commands = model.observer.commands[::16] if self._question.per_sample else None
        x = np.repeat(model.classified(_DRAWS)[0][:1], len(there), axis=0)
        sizes = abs(np.nan_to_num(self._differences(x, there, commands, np.eye(x.shape[1]))))
        # Each item has its own unit, and so its own scale.
        least = 1e-9 * sizes.max(axis=1, keepdims=True, initial=0)
        return np.flatnonzero((sizes > least).any(axis=(0, 2)))

    @cached_property
    def _names(self) -> list[str]:
        channels = channels_of(self.model.bench)
        sensors = list(dict.fromkeys(it.sensor for it in channels))
        alike = not np.ptp(np.bincount(self.model.observer.sensor_of))
        return sensors if alike or self.model.magnitudes else [it.name for it in channels]

    def _wrapped(self, differences: Floats) -> Floats:
        turns = np.round(differences / self.periods) * self.periods
        return np.asarray(differences - np.nan_to_num(turns))
