"""`diagnose`: whether the truth lies where a batch of fits say it does, and if not, why.

A small residual proves little and a large one may be plain noise. So each fit is tried against
rival accounts of its residual, such as a faulty sensor or one more source.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.noise import judge
from solvers.noise.matrices import gram, inverse_normal, inverse_roots, solve_damped, solve_small
from solvers.noise.model import TWIN, UNKNOWN, Noise
from solvers.noise.reasons import SEARCHED_PLACES, TOLERANCE, Reason, words
from twin.numerics.arrays import Bools, Floats, Ints

NAMES = np.array(["", *(reason.name.lower() for reason in list(Reason)[1:])], dtype=object)


@dataclass(frozen=True)
class Linearised:
    """A batch of fits near their answers. `residual` and `jacobian` (row, p, n) are whitened."""

    residual: Floats
    jacobian: Floats
    noise: Noise
    stiffness: Floats
    """(row, p): 1 / the deviation of each parameter's Gaussian prior, or 0."""
    strain: Floats
    """(row, p): how many of those deviations the parameter lies from the prior's mean."""

    @classmethod
    def of(cls, residual: Floats, jacobian: Floats | None, noise: Noise) -> Self:
        """From readings less the model, which may hold NaN, and the model's Jacobian if any."""
        noise = noise.only(np.isfinite(residual))
        rows = np.empty((len(residual), 0, residual.shape[1])) if jacobian is None else jacobian
        white = np.nan_to_num(noise.whiten(rows), copy=False, posinf=0, neginf=0)
        none = np.zeros(white.shape[:2])
        return cls(noise.whiten(residual), white, noise, none, none)

    @cached_property
    def normal(self) -> Floats:
        prior = self.stiffness[:, :, None] ** 2 * np.eye(self.jacobian.shape[1])
        return np.asarray(self.jacobian @ self.jacobian.mT + prior)

    @cached_property
    def _inverted(self) -> tuple[Floats, Bools]:
        return inverse_normal(self.normal)

    @property
    def inverse(self) -> Floats:
        """The parameters' covariance, if the noise is as stated."""
        return self._inverted[0]

    @property
    def determined(self) -> Bools:
        return self._inverted[1]

    @cached_property
    def cost(self) -> Floats:
        """χ², with the priors' share."""
        return np.asarray(np.vecdot(self.residual, self.residual) + (self.strain**2).sum(axis=1))

    @cached_property
    def dof(self) -> Ints:
        return np.asarray(self.noise.present.sum(axis=1) - (self.stiffness == 0).sum(axis=1))

    @cached_property
    def span(self) -> Floats:
        """Rows Q for which QᵀQ gives the part of any whitened pattern that the fit absorbs."""
        roots = inverse_roots(self.normal + 1e-300 * np.eye(self.normal.shape[1]))
        return np.nan_to_num(roots @ self.jacobian, copy=False)

    @cached_property
    def remainder(self) -> Floats:
        """The residual at the minimum, which an answer from elsewhere or at a bound may miss."""
        downhill = self.jacobian @ self.residual[..., None]
        step = solve_damped(self.normal, downhill[..., 0] - self.strain * self.stiffness)
        return np.asarray(self.residual - (step[:, None] @ self.jacobian)[:, 0])

    def scores(self, patterns: Floats) -> tuple[Floats, Floats, Floats]:
        """The score test of each of `patterns` (row, rival, term, n), fitted beside the model.

        It gives the χ² gained, the terms' amounts, and the terms along the fit's `span`.
        """
        white = self.noise.whiten(patterns)
        flat, shape = white.reshape(len(white), -1, white.shape[3]), patterns.shape[1:3]
        absorbed = (flat @ self.span.mT).reshape(len(self.residual), *shape, self.span.shape[1])
        pull = (flat @ self.remainder[..., None]).reshape(-1, *shape)
        amounts = solve_small(gram(white) * (1 + 1e-9 * np.eye(shape[1])) - gram(absorbed), pull)
        return np.nan_to_num(np.vecdot(pull, amounts)), amounts, absorbed

    def rival(self, patterns: Floats) -> "Rival":
        """The one of `patterns` with the best score."""
        gains, amounts, absorbed = self.scores(patterns)
        best = np.arange(len(gains)), gains.argmax(axis=1)
        shift = ((amounts[best][:, None] @ absorbed[best]) ** 2).sum(axis=(1, 2))
        return Rival(gains[best], amounts.shape[2], amounts.shape[1], shift=shift)


class Rival(NamedTuple):
    """An account that takes `gain` off each row's χ² with `terms` more unknowns; best of `tries`.

    Its `size` is compared with the tolerance, and is the misfit unless it is given. `shift` is
    the squared distance in χ² by which it would move the answer.
    """

    gain: ArrayLike
    terms: ArrayLike
    tries: ArrayLike = 1
    size: ArrayLike | None = None
    shift: ArrayLike = 0


class Judged:
    """A result whose `code` holds a `Reason` for each row, and `sensor` any to blame."""

    code: Ints

    @property
    def ok(self) -> Bools:
        """Whether the truth lies where the stated uncertainty says."""
        return self.code == 0  # type: ignore[no-any-return]

    @property
    def reason(self) -> NDArray[np.object_]:
        """Why `ok` is false, in words; empty where it is true."""
        return in_words(self.code, getattr(self, "sensor", np.full_like(self.code, -1)))


@dataclass(frozen=True)
class Diagnosis(Judged):
    """For each row, a `Reason`, and the sensor and channel to blame or −1."""

    code: Ints
    sensor: Ints
    channel: Ints
    variance: Floats
    """The factor on a fit's `inverse` that gives an honest covariance."""

    @classmethod
    def of_flags(cls, flags: Mapping[Reason, ArrayLike]) -> Self:
        """The first flag that is raised in each row, where there is no fit to judge."""
        raised = np.broadcast_arrays(*(np.asarray(flags[key], bool) for key in sorted(flags)))
        code = np.select(raised, sorted(flags), Reason.OK)
        return cls(code, np.full_like(code, -1), np.full_like(code, -1), np.ones(code.shape))

    def __getitem__(self, rows: Ints | Bools | slice | int) -> Self:
        return type(self)(**{key: values[rows] for key, values in vars(self).items()})

    @property
    def name(self) -> NDArray[np.object_]:
        """A short name such as "faulty_sensor"; empty where it is ok."""
        return NAMES[self.code]


def in_words(code: Ints, sensor: Ints, names: Sequence[str] | None = None) -> NDArray[np.object_]:
    """Why each row is not ok; empty where it is."""
    keys, index = np.unique((sensor + 1) * len(Reason) + code, return_inverse=True)
    texts = [words(key % len(Reason), key // len(Reason) - 1, names) for key in keys]
    return np.array(texts, dtype=object)[index.reshape(np.shape(code))]


def p_value(
    gain: ArrayLike, terms: ArrayLike, cost: ArrayLike, dof: ArrayLike, noise_dof: float = UNKNOWN
) -> Floats:
    """How often noise lets `terms` more unknowns take `gain` off a χ² of `cost` with `dof`."""
    return np.exp(_log_p(gain, terms, cost, dof, noise_dof=noise_dof))


def _log_p(*test: ArrayLike, noise_dof: float) -> Floats:
    tests = np.stack(np.broadcast_arrays(*test), axis=-1, dtype=np.float64)
    logs = np.empty(tests.shape[:-1])
    judge.log_p_values(
        np.ascontiguousarray(tests.reshape(-1, 4)), float(noise_dof), logs.reshape(-1)
    )
    return logs


@np.errstate(all="ignore")  # A row with no fit holds NaN, which is never ok.
def diagnose(
    fit: Linearised,
    *,
    shape: tuple[int, int, int] | None = None,
    level_dof: ArrayLike = np.inf,
    null_cost: Floats | None = None,
    runner_up: Floats | None = None,
    looseness: Floats | None = None,
    rivals: Mapping[Reason, Floats | Rival] | None = None,
    flags: Mapping[Reason, ArrayLike] | None = None,
    misfit: ArrayLike = np.nan,
    tolerance: float = TOLERANCE,
) -> Diagnosis:
    """Test each row for excess and structure in its residual, a faulty sensor and a strained prior.

    Each argument that is given adds its own test.

    Parameters
    ----------
    shape
        The samples, sensors and axes of a row's values. By default each value is a sensor.
    level_dof
        For each sensor, the degrees of freedom behind the level of its own noise: `level_dof_of`.
    null_cost
        The χ² with no source, on which the fit must gain clearly.
    runner_up
        How far the χ² of the best minimum elsewhere lies above the fit's; infinity for none.
    looseness
        The answer's error under `fit.inverse`, over the length within which the model is linear.
    rivals
        Patterns (row, rival, term, n) that the residual must not hold, or a `Rival` from a refit.
    flags
        Faults that only the caller can see.
    misfit, tolerance
        The residual as a share of the signal, and the share that the sensors' own errors may leave.
        They count only where the noise is `UNKNOWN`. With no misfit, nothing is tolerated.
    """
    rows, length = fit.residual.shape
    samples, _, axes = shape = shape or (1, length, 1)
    faulty, sensor, channel = (
        _noisy_sensor(fit, shape, level_dof) if samples > 1 else _outlier(fit, axes)
    )
    tests = {
        Reason.FAULTY_SENSOR: faulty,
        Reason.EXCESS: Rival(fit.cost, fit.dof),
        Reason.PRIOR: _strained_prior(fit),
    }
    if samples >= 8:
        tests[Reason.STRUCTURE] = _structure(fit, samples)
    if null_cost is not None:
        terms = max(fit.jacobian.shape[1], 1)
        tests[Reason.NO_SOURCE] = Rival(null_cost - fit.cost, terms, SEARCHED_PLACES)
    if runner_up is not None:
        tests[Reason.AMBIGUOUS] = Rival(np.abs(runner_up), 1)
    if looseness is not None:
        tests[Reason.LOOSE] = Rival(looseness, 1)
    for reason, rival in (rivals or {}).items():
        tests[reason] = rival if isinstance(rival, Rival) else fit.rival(rival)

    evidence = np.zeros((rows, *judge.EVIDENCE))
    for reason, rival in tests.items():
        size = misfit if rival.size is None else rival.size
        for column, values in enumerate(rival._replace(size=size)):
            evidence[:, reason, column] = values
    raised = [(Reason.MISSING, ~fit.noise.present.any(axis=1)), (Reason.LOOSE, fit.dof < 0)]
    for reason, where in [*raised, *(flags or {}).items()]:
        evidence[np.broadcast_to(where, rows), reason] = 1, 0, 0, 0, 0
    judged = np.empty((2, rows))
    dof = np.full(rows, fit.dof, dtype=np.float64)
    judge.judge_rows(evidence, fit.cost, dof, float(fit.noise.dof), float(tolerance), judged)
    code, variance = judged[0].astype(np.int64), judged[1]

    sensor, channel = (np.where(code == Reason.FAULTY_SENSOR, it, -1) for it in (sensor, channel))
    return Diagnosis(code, np.where(channel < 0, sensor, channel // axes), channel, variance)


def _likeliest(fit: Linearised, gains: Floats, terms: Floats) -> tuple[Floats, Floats, Ints]:
    """Of (row, k) rivals with different numbers of terms, the gain, terms and index of the best."""
    terms = np.broadcast_to(terms, gains.shape)
    logs = _log_p(gains, terms, fit.cost[:, None], fit.dof[:, None], noise_dof=fit.noise.dof)
    best = np.arange(len(gains)), logs.argmin(axis=1)
    return gains[best], terms[best], best[1]


def _outlier(fit: Linearised, axes: int) -> tuple[Rival, Ints, Ints]:
    """Leave out each channel in turn, then each sensor. Also gives the worst sensor and channel."""
    pulls = fit.noise.transposed(np.concatenate([fit.remainder[:, None], fit.span], axis=1))
    pull, span = np.ascontiguousarray(pulls[:, 0]), np.ascontiguousarray(pulls[:, 1:])
    sizes = np.unique([1, axes])
    found, work = np.empty((len(sizes), 2, len(pull))), np.empty((axes, axes + 1))
    for size, out in zip(sizes, found, strict=True):
        judge.leave_out_rows(pull, span, np.ascontiguousarray(fit.noise.precision(size)), work, out)
    gain, terms, choice = _likeliest(fit, found[:, 0].T, sizes)
    channel, sensor = found[[0, -1], 1].astype(np.int64)
    return Rival(gain, terms, (pull.shape[1] // sizes).sum()), sensor, np.where(choice, -1, channel)


def level_dof_of(white: Floats, shape: tuple[int, int, int]) -> Floats:
    """How well each sensor's noise level is known, from whitened empty runs of many units.

    Noise that is a product, such as of a wobble and a gain error, has another level in each unit.
    """
    levels = np.log(np.square(white).reshape(-1, *shape).mean(axis=(1, 3)) + 1e-300)
    return np.asarray(2 / np.maximum(levels.var(axis=0) - 2 / (shape[0] * shape[2]), 2 / TWIN))


def _noisy_sensor(
    fit: Linearised, shape: tuple[int, int, int], level_dof: ArrayLike
) -> tuple[Rival, Ints, Ints]:
    """The sensor whose samples leave the most. Of one or two, none is an odd one out."""
    left = (fit.residual**2).reshape(-1, *shape).sum(axis=(1, 3))
    counts = fit.noise.present.reshape(-1, *shape).sum(axis=(1, 3))
    worth = 1 / (1 + counts / level_dof)  # Of each value, by Satterthwaite's approximation.
    gain, terms, sensor = _likeliest(fit, worth * left, worth * counts)
    return Rival(gain * (shape[1] > 2), terms, shape[1]), sensor, np.full_like(sensor, -1)


def _structure(fit: Linearised, samples: int) -> Rival:
    """Neyman's smooth test: what the slowest 2, 4, 8, ... cosines along the samples explain."""
    from scipy.fft import dct

    residual = fit.residual.reshape(len(fit.residual), samples, fit.residual.shape[1] // samples)
    power = (dct(residual, axis=1, norm="ortho") ** 2).sum(axis=2).cumsum(axis=1)
    # The fit has taken up about as many slow terms as it has parameters, so fewer show nothing.
    least = min(max(2 * fit.jacobian.shape[1] / residual.shape[2], 2), samples // 2)
    counts = np.unique(np.geomspace(least, samples // 2, int(np.log2(samples / least))).astype(int))
    terms = counts * fit.noise.present.sum(axis=1, keepdims=True) / samples
    return Rival(*_likeliest(fit, power[:, counts - 1], terms)[:2], len(counts))


def _strained_prior(fit: Linearised) -> Rival:
    """Leave out each parameter's prior in turn."""
    untold = 1 - fit.stiffness**2 * np.einsum("rii->ri", fit.inverse)
    gains = np.nan_to_num(fit.strain**2 / np.maximum(untold, 1e-2))
    return Rival(gains.max(axis=1, initial=0), 1, np.maximum((fit.stiffness > 0).sum(axis=1), 1))
