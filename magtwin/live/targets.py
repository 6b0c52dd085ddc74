"""The targets that an estimate reports, each paired with its truth."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from magtwin.live.estimator import Estimate
from solvers.scores.matching import squared_distances
from twin.bench.question import Question
from twin.numerics.arrays import Floats

_ELLIPSE_95 = 2.448  # Standard deviations, in two dimensions.


class Found(NamedTuple):
    """A target that the method reports."""

    row: int  # Its place in the answers.
    position: Floats
    covariance: Floats  # NaN where the method states none.
    truth: Floats  # The position of the target that it is paired with, or NaN.

    @property
    def ellipse(self) -> Floats:
        """The level line (point, 3) about 0 that holds 95% of the errors in x and y, if any."""
        if not np.isfinite(self.covariance).all():
            return np.empty((0, 3))
        variances, axes = np.linalg.eigh(self.covariance[:2, :2])
        angle = np.linspace(0, 2 * np.pi, 49)
        circle = np.stack([np.cos(angle), np.sin(angle)], axis=1)
        return np.pad(_ELLIPSE_95 * (circle * np.sqrt(abs(variances))) @ axes.T, [(0, 0), (0, 1)])


def found_targets(question: Question, estimate: Estimate) -> list[Found]:
    """None where the answer is that nothing is there, although a method may give a position."""
    if "position" not in estimate.last or (question.classes and not given_class(estimate)):
        return []
    positions = estimate.last["position"].reshape(-1, 3)
    covariances = estimate.last.get("covariance", np.full((3, 3), np.nan))[..., :3, :3]
    covariances = np.broadcast_to(covariances, (len(positions), 3, 3))
    rows, truths = np.flatnonzero(np.isfinite(positions).all(axis=1)), true_places(estimate)
    distances = np.sqrt(squared_distances(positions[rows], truths))
    radius = question.match_radius if question.counted and question.match_radius else np.inf
    paired = np.full_like(positions, np.nan)
    for own, true in zip(*linear_sum_assignment(np.minimum(distances, radius)), strict=True):
        if distances[own, true] <= radius:
            paired[rows[own]] = truths[true]
    return [Found(row, positions[row], covariances[row], paired[row]) for row in rows.tolist()]


def true_places(estimate: Estimate) -> Floats:
    places = estimate.truth.get("position", np.empty(0)).reshape(-1, 3)
    return np.asarray(places[np.isfinite(places).all(axis=1)])


def given_class(estimate: Estimate) -> int | None:
    """The run's own, or else the commonest of its samples' labels but none."""
    given = np.ravel(estimate.answers.get("class", estimate.answers.get("label", np.nan)))
    if not np.isfinite(given).any():
        return None
    return int(np.bincount(given[given > 0].astype(int), minlength=1).argmax())
