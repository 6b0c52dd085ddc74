"""Classes and labels, by a Bayesian matched filter over all that the target may be."""

from functools import lru_cache, partial

import numpy as np
import xarray as xr
from scipy.special import expit, logsumexp

from solvers.methods import Predict
from solvers.methods.answers import Answers, decided_labels
from solvers.methods.detection.averaging import path_length, smoothed_travel
from solvers.methods.matching.cells import Cells, families_of
from solvers.methods.matching.clutter import clutter_of
from solvers.methods.matching.matched import MatchedFilter, Matches, Templates
from solvers.methods.model.asked import Asked
from solvers.methods.model.background import Background, EmptyTwin
from solvers.methods.model.model import Model
from solvers.noise.reasons import Reason
from solvers.optimise.rows import in_blocks
from twin.compiled import compiled
from twin.numerics.arrays import Floats, Ints
from twin.schema.errors import InputError
from twin.simulation.nominal import carrier_pose

_DRAWS_PER_CLASS = 12_000
_LABEL_STEPS = 2000
_BEYOND = 2.6  # Deviations outside all draws. A target on their edge shows it 1 in 200 times.
_RUNS_AT_ONCE = 64
_POSE = ("position", "moment", "covariance")
_STEP = 0.01  # Of a cell's spread.


def keeps_its_look(model: Model) -> bool:
    """Whether the target is one source that does not turn, so that few templates stand for it."""
    turns = model.fitted.free | [key.endswith((".axis", ".rotation")) for key in model.fitted.keys]
    own = model.columns_of(model.bodies[0], shared=True)
    return len(model.question.sources) == 1 and not (turns & own).any()


def classify(model: Model, calibration: xr.Dataset | None) -> Predict:
    shared = _classifier(model)
    return partial(shared.predict, Background(shared.twin, calibration))


class Classifier:
    """What is the same for every unit of a bench."""

    def __init__(self, model: Model) -> None:
        if len(model.question.sources) > 1:
            raise InputError("physics labels samples by one source's classes, and not by a group's")
        self.classes, self._asked = len(model.question.classes), Asked(model)
        x, if_there, drawn = model.classified(_DRAWS_PER_CLASS * self.classes)
        if not drawn.any():  # A control, with the target switched off: look for it all the same.
            drawn = if_there * (np.arange(len(x)) % 2)
        self.twin = EmptyTwin(model, clutter_of(model))
        self._empty_share = float(np.mean(drawn == 0))
        self._cells, families = families_of(model, x, drawn)
        self._templates = Templates(families)
        self._range = x.min(axis=0), x.max(axis=0)
        self._varies = (abs(self._cells.spread) > 1e-6).any(axis=(0, 1))
        self._labels = None if model.question.margin is None else _Labels(model, self._cells)

    def predict(
        self, background: Background, recording: xr.Dataset, start: object = None
    ) -> Answers:
        (residuals, clipped), spread = background.residuals(recording), self._cells.spread
        steps = np.zeros((len(residuals), 0), np.int64)
        if self._labels:
            steps = self._labels.steps(smoothed_travel(self._asked.model.bench, recording))
        # A run with no readings keeps these NaN.
        ratios, shifts = np.zeros((1, len(spread))), np.zeros((1, *spread.shape[:2]))
        unit = np.eye(spread.shape[1])[None]
        nothing = Matches(ratios, shifts, np.zeros(1, bool), unit, np.ones(1))
        answers: Answers = {
            key: np.repeat(np.nan * it, len(residuals), 0)
            for key, it in self._weighed(nothing, steps[:1]).items()
        }
        for rows, whitening in background.groups(residuals, recording["length"].values):
            if "filter" not in whitening.kept:
                seen = whitening.matrix, whitening.present
                whitening.kept["filter"] = MatchedFilter(self._templates, *seen, self.twin.clutter)
            for some in in_blocks(rows, _RUNS_AT_ONCE):
                matches = whitening.kept["filter"](residuals[some][:, whitening.present])
                for key, values in self._weighed(matches, steps[some]).items():
                    answers[key][some] = values
        shares, x = answers["probabilities"], answers.pop("x")
        code = np.nan_to_num(answers.pop("code"), nan=Reason.MISSING).astype(np.int64)
        answers |= self._asked.verdict(code, 0 * code - 1, clipped)
        answers["class"] = shares.argmax(axis=1) + 0 * shares[:, 0]
        there = np.repeat(self._asked.model.in_turn(1), len(x), axis=0)
        poses = self._asked.of_runs(x, there, answers["covariance"], recording)
        answers |= {key: (poses[key].T + 0 * x[:, 0]).T for key in _POSE}
        if self._labels:
            answers |= decided_labels(answers.pop("at_samples"), shares[:, 0])
        return answers

    def _weighed(self, matches: Matches, steps: Ints) -> Answers:
        cells = self._cells
        log_shares = matches.log_ratio + np.log(cells.share)
        evidence = logsumexp(log_shares, axis=1)
        weights = np.exp(log_shares - evidence[:, None])
        odds = evidence - np.log(max(self._empty_share, 1e-300))
        shares = expit(odds)[:, None] * (weights @ np.eye(self.classes)[cells.classes])
        shares[:, 0] = expit(-odds)
        each = cells.x + (matches.shift.swapaxes(0, 1) @ cells.spread).swapaxes(0, 1)
        x, best = (weights[:, None] @ each)[:, 0], log_shares.argmax(axis=1)
        apart, likeliest = each - x[:, None], cells[matches.log_ratio.argmax(axis=1)]
        # Within the likeliest cell, and between the cells.
        covariance = likeliest.spread.mT @ matches.covariance @ likeliest.spread
        covariance += apart.mT @ (weights[..., None] * apart)
        margins = _BEYOND * np.sqrt(np.einsum("rii->ri", covariance))
        unlike = matches.strained | (self._excess(x) > margins).any(axis=1)
        # Under the prior, a far target passes for a smaller one on the edge of the bench's region.
        shift, fits_better = matches.freed()
        freed = likeliest.x + (shift[:, None] @ likeliest.spread)[:, 0]
        unlike |= fits_better & self._excess(freed)[:, self._asked.moving].any(axis=1)
        unlike &= odds > 0
        answers = {
            "probabilities": shares,
            "code": np.select([~matches.explained, unlike], [Reason.EXCESS, Reason.PRIOR]),
            "evidence": evidence - np.log1p(-self._empty_share),
            # What a class fixes, such as its size, is the likeliest's. No body has the mean of two.
            "x": np.where(self._varies, x, cells.x[best]),
            "covariance": covariance,
        }
        if self._labels:
            weights *= expit(odds)[:, None]
            answers["at_samples"] = self._labels.shares(weights, matches.shift, steps)
        return answers

    def _excess(self, x: Floats) -> Floats:
        """How far each coordinate lies outside all that the bench draws."""
        return np.asarray(abs(x - x.clip(*self._range)) * self._varies)


_classifier = lru_cache(maxsize=2)(Classifier)


class _Labels:
    """From the probability of each cell to that of each label along the path."""

    def __init__(self, model: Model, cells: Cells) -> None:
        self._bench, question = model.bench, model.question
        self._class_of, self._classes = cells.classes, len(question.classes)
        steps = [0, *(_STEP * cells.spread.swapaxes(0, 1))]
        draws = [model.operator.draw(model.given(cells.x + it, model.in_turn(1))) for it in steps]
        self._along = question.along(draws[0])
        sources = [it.sources[model.bodies[0]].source for it in draws]
        self._reach = sources[0].half_size[..., 0] + (question.margin or 0)
        ahead, behind = (carrier_pose(self._bench, self._along + it).origin for it in (1e-4, -1e-4))
        first, *moved = (it.position for it in sources)
        self._gains = np.vecdot(np.subtract(moved, first), ahead - behind).T / (2e-4 * _STEP)

    def shares(self, weights: Floats, shift: Floats, steps: Ints) -> Floats:
        """(run, sample, class), from each cell's weight and shift, and each sample's step."""
        along = self._along + np.einsum("rti,ti->rt", shift, self._gains)
        begin, end = (self.steps(along + side * self._reach, beyond=1) for side in (-1, 1))
        return _covered(weights, self._class_of, begin, end, steps, self._classes)

    def steps(self, travel: Floats, beyond: int = 0) -> Ints:
        steps = np.round(np.nan_to_num(travel) / path_length(self._bench) * _LABEL_STEPS)
        return np.asarray(steps.clip(0, _LABEL_STEPS + beyond), np.int64)


@compiled
def _covered(
    weights: Floats, class_of: Ints, begin: Ints, end: Ints, steps: Ints, classes: int
) -> Floats:
    """Each cell adds its weight to its class from the step `begin` to `end`. The rest is none."""
    shares, cover = np.empty((*steps.shape, classes)), np.empty((_LABEL_STEPS + 2, classes))
    for run in range(len(weights)):
        cover[:] = 0
        for cell, number in enumerate(class_of):
            cover[begin[run, cell], number] += weights[run, cell]
            cover[end[run, cell], number] -= weights[run, cell]
        for step, number in np.ndindex(_LABEL_STEPS, classes):
            cover[step + 1, number] += cover[step, number]
        for sample, step in enumerate(steps[run]):
            rest = 1.0
            for number in range(1, classes):
                shares[run, sample, number] = min(max(cover[step, number], 0.0), 1.0)
                rest -= shares[run, sample, number]
            shares[run, sample, 0] = max(rest, 0.0)
    return shares
