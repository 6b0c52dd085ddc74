"""What the readings may hold besides the bench's own model, for the diagnosis to try."""

from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import chdtri

from solvers.methods.model.errors import Errors
from solvers.methods.model.model import Model
from solvers.methods.model.rewritten import sensor_points
from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.reasons import DECISIVE, FALSE_ALARMS, RICHER_MODEL, SPARE, SUSPECT, Reason
from twin.bench.apparatus import parts_of
from twin.bench.placed import PlacedSource
from twin.iron import IronBall
from twin.motion.frame import place_of
from twin.numerics.arrays import Bools, Floats
from twin.schema.units import MU_0
from twin.simulation.forward import repeated
from twin.simulation.jacobian import differences
from twin.simulation.unknowns import Values, independent, is_under
from twin.sources.base import Source
from twin.sources.dipole import Dipole

_PLACES, _PROBES = 64, 8
_WIDENED = 0.05  # How often noise alone may widen a covariance.
_FIELD = 1e-9  # T. Small beside any steady field, so that a total-field sensor stays linear.
_STEP = 1e-5  # In rad, or as a share of the standoff.
_POINT = 3e-3  # The radius of a ball that acts as a dipole, as a share of the standoff.
_ROUNDING = 1e-11  # Of the signal. It is all that a step such as a cylinder's roll changes.
TRACE = 1e-3  # A pattern that a fit absorbs down to this share holds only errors of differences.


class Rivals:
    size = 3 * _PLACES

    def __init__(self, model: Model, errors: Errors) -> None:
        self._model, self._errors = model, errors

    @cached_property
    def patterns(self) -> dict[Reason, Floats]:
        """The values (1, rival, axis, value) of a uniform field, and of a dipole at some places."""
        model = self._model
        if model.observer.target is not None or model.bench.lock_ins:  # A lock-in sees neither.
            return {}
        places, distances = self._places
        moments = 1e7 * _FIELD * (distances[:, None, None] ** 3 * np.eye(3)).reshape(-1, 3)
        alone = PlacedSource(source=Dipole(moment=np.zeros(3)))
        operator = model.operator.with_sources({"rival": alone})
        shift = operator.draw({}).ambient.shift
        fields = {"ambient.shift": _FIELD * np.eye(3) + (0 if shift is None else shift)}
        dipoles = {"sources.rival.position": places.repeat(3, 0), "sources.rival.moment": moments}
        base, found = operator.readings({}), {}
        for reason, values in {Reason.BACKGROUND: fields, Reason.SECOND_SOURCE: dipoles}.items():
            change = np.nan_to_num(model.observer.reduced(operator.readings(values) - base))
            found[reason] = change.reshape(1, -1, 3, change.shape[1])
        return found

    def metal(self, given: Values, rows: int) -> Floats:
        """(row, place, 2, value): what metal at some places adds to a lock-in's readings.

        A magnetic ball answers in phase with the coils, and a poor conductor in quadrature.
        """
        model, sources = self._model, self._model.operator.bench.sources
        coils = {name: it for name, it in sources.items() if it.is_driven}
        others = [f"sources.{name}" for name in sources if name not in coils]
        given = {key: it for key, it in given.items() if not is_under(key, others)}
        radius = np.array(_POINT * model.standoff)
        operator = model.operator.with_sources(
            coils | {"rival": PlacedSource(source=IronBall(radius=radius))}
        )
        hertz = max(np.asarray(it.frequencies).max() for it in model.bench.lock_ins.values())
        poor = 1 / (2 * np.pi * hertz * MU_0 * radius**2)
        balls = {
            "sources.rival.position": np.tile(np.repeat(self._places[0], 2, axis=0), (rows, 1)),
            "sources.rival.mu_r": np.tile([2.0, 1.0], rows * _PLACES),
            "sources.rival.conductivity": np.tile([0, poor], rows * _PLACES),
        }
        read = model.observer.reduced(operator.readings(repeated(given, 2 * _PLACES) | balls))
        base = model.observer.reduced(operator.with_sources(coils).readings(given))
        return np.nan_to_num(read.reshape(rows, _PLACES, 2, -1) - base[:, None, None])

    def fixed_numbers(self, given: Values, signal: Floats) -> Floats:
        """(row, number, 1, value): changes of the strength, and of each fixed pose or size."""
        changes = self._changes(given, len(signal), self._telling)
        return np.hstack([signal[:, None], changes])[:, :, None]

    def tolerated(self, fit: Linearised, signal: Floats) -> Floats:
        """Each row's χ² from the model's own errors, which may have the very shape of a rival."""
        return np.asarray(np.square(fit.noise.whiten(self._errors.own_share * signal)).sum(axis=1))

    def shift_by_background(self, fit: Linearised) -> Floats:
        """(row, parameter): how far a uniform field would move the fit, where one is suspected.

        The Earth's is often left out of a bench, and may bias a fit more than it spoils it.
        """
        if Reason.BACKGROUND not in self.patterns:
            return np.zeros(fit.jacobian.shape[:2])
        field = self.patterns[Reason.BACKGROUND]
        gains, amounts, _ = fit.scores(field)
        added = fit.noise.whiten(amounts @ field[0, 0])
        shift = (added @ fit.jacobian.mT @ fit.inverse)[:, 0]
        return np.where(gains > chdtri(3, _WIDENED), shift, 0)

    def contradict_the_bench(
        self, fit: Linearised, given: Values, signal: Floats
    ) -> tuple[Bools, Bools, Bools]:
        """Whether one of the `fixed_numbers` fits clearly better.

        Then whether that leaves too little for any other account of the residual, and last whether
        it also refutes the bench: a run that strains a prior may just be an odd one.
        """
        gains = fit.scores(self.fixed_numbers(given, signal))[0]
        gain = gains.max(axis=1)
        beyond = np.maximum(np.sqrt(gain) - np.sqrt(self.tolerated(fit, signal)), 0) ** 2
        often = p_value(beyond, 1, fit.cost, fit.dof, fit.noise.dof) * gains.shape[1]
        # With few values, other faults hide this one, and a false alarm costs less than a miss.
        better = often < FALSE_ALARMS[Reason.PRIOR] * np.where(fit.dof <= SPARE, SUSPECT, 1)
        wholly = better & (gain > (1 - DECISIVE) * (fit.cost - fit.dof))
        usual = (fit.strain**2 < chdtri(1, RICHER_MODEL)).all(axis=1)
        return better, wholly, wholly & usual & (often < FALSE_ALARMS[Reason.PRIOR])

    @cached_property
    def _places(self) -> tuple[Floats, Floats]:
        """Near the sensors and far, and the distance of each from one of them."""
        model, streams = self._model, independent("rivals", _PLACES)
        points = sensor_points(model.bench)
        span = float(np.linalg.norm(np.ptp(points, axis=0))) + model.standoff
        pick, reach = streams.uniform("around", "run", (2,)).T
        away = streams.normal("direction", "run", (3,))
        distances = 2 * span * (model.standoff / span / 4) ** reach
        away *= (distances / np.linalg.norm(away, axis=1))[:, None]
        return points[(pick * len(points)).astype(np.int64)] + away, distances

    @cached_property
    def _numbers(self) -> Values:
        """The targets' poses and sizes, but no errors. Metal's size would take a new solve."""
        model, found = self._model, Values()
        draw, sources = model.operator.draw({}), model.operator.bench.sources
        places = [f"sources.{name}" for name in model.switched if not sources[name].count]
        places += [place_of(it.mount) for it in model.question.targets if it.sensor]
        for place, part in parts_of(draw):
            for name, quantity in part.quantities().items() if place in places else []:
                key, sized = f"{place}.{name}", isinstance(part, Source) and not part.induced
                if getattr(part, name) is None:
                    found |= {key: np.zeros((1, 3))} if name == "rotation" else {}
                elif name in ("position", "rotation") or (sized and quantity.dimension == "length"):
                    found[key] = draw.number(key)
        return {k: it for k, it in found.items() if it.size <= 3 and k not in model.nuisance}

    @cached_property
    def _telling(self) -> list[tuple[str, int]]:
        """The elements of `_numbers` whose change the fitted ones cannot make up for."""
        model = self._model
        if model.question.classes:  # `ok` then speaks of the class alone.
            return []
        elements = [(key, at) for key, it in self._numbers.items() for at in range(it.size)]
        x, there = model.classified(_PROBES)[0], model.in_turn(_PROBES)
        changes = self._changes(model.given(x, there), _PROBES, elements)
        each = np.eye(len(model.fitted))
        jacobian = differences(model.signal_of, model.presence(there), model.fitted, x, each)
        jacobian = np.nan_to_num(jacobian)
        left = abs(changes - changes @ np.linalg.pinv(jacobian, 1e-6) @ jacobian).max(axis=2)
        rounding = _ROUNDING * abs(model.signal(x, there)).max(axis=1, keepdims=True)
        tells = left > TRACE * abs(changes).max(axis=2) + rounding
        sources = len(np.unique(there, axis=0))  # Each shows only in its own turns.
        return list(compress(elements, tells.mean(axis=0) >= 0.5 / sources))

    def _changes(self, given: Values, rows: int, elements: list[tuple[str, int]]) -> Floats:
        """(row, element, value): what a small step in each does to the signal."""
        model, count = self._model, len(elements) + 1
        if not elements:
            return np.empty((rows, 0, len(model.kept)))
        moved = repeated({key: self._numbers[key] for key, _ in elements} | given, count)
        for index, (key, at) in enumerate(elements, 1):
            steps = np.zeros((rows * count, *moved[key].shape[1:]))
            step = _STEP * (1 if key.endswith(".rotation") else model.standoff)
            steps.reshape(rows, count, -1)[:, index, at] = step
            moved[key] = moved[key] + steps
        signals = model.signal_of(moved).reshape(rows, count, -1)
        return np.nan_to_num(signals[:, 1:] - signals[:, :1])
