"""A survey's targets, and whether each can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from solvers.noise.diagnosis import diagnose
from solvers.noise.model import UNKNOWN
from solvers.noise.reasons import TOLERANCE, Reason, implausible, words
from solvers.surveys.mapping.window import Window, strengths_of, with_prior
from twin.numerics.arrays import Floats


@dataclass(frozen=True)
class Target:
    """A buried dipole. It can be trusted only if `ok`."""

    position: Floats
    moment: Floats
    covariance: Floats
    """6 × 6: position, then moment."""
    depth: float
    """Below the sensor, or below the ground where the sensor's height was given."""
    peak: float
    """T: its largest anomaly among the readings."""
    code: int
    """The `Reason` why it is not `ok`, or 0."""

    @property
    def ok(self) -> bool:
        return self.code == Reason.OK

    @property
    def reason(self) -> str:
        return words(self.code)

    @property
    def position_error(self) -> Floats:
        """The standard error along x, y and z."""
        return np.asarray(np.sqrt(np.diag(self.covariance)[:3]))

    @property
    def moment_error(self) -> Floats:
        return np.asarray(np.sqrt(np.diag(self.covariance)[3:]))


def judged(window: Window, wanted: list[int], shared_error: Floats) -> Iterator[Target]:
    """The `wanted` dipoles of a window, refitted, with their covariances and verdicts."""
    dipoles, _ = window.descend(window.dipoles[None])
    fit = with_prior(window.linearised(dipoles), shared_error)
    scatter = np.sqrt(fit.cost[0] / len(window.rows)) * window.errors.noise
    (_, low), (_, high) = window.bounds
    # Bumps of magnetic ground fit as dipoles whose moments' 95% regions hold 0.
    faint = strengths_of(fit, dipoles) < chdtri(3, 0.05)
    for index in wanted:
        dipole, block = dipoles[index], slice(6 * index, 6 * index + 6)
        covariance = fit.inverse[0, block, block]
        nearest = np.linalg.norm(window.places.points - dipole[:3], axis=1).min()
        flags: dict[Reason, ArrayLike] = {
            Reason.NO_SOURCE: faint[index],
            Reason.LOOSE: np.any((dipole[:3] <= low) | (dipole[:3] >= high)),
            Reason.IMPLAUSIBLE: implausible("moment", np.linalg.norm(dipole[3:])),
        }
        looseness = np.sqrt([np.trace(covariance[:3, :3])]) / nearest
        peak = float(np.abs(window.places.anomaly(dipole)).max())
        # A residual that is small beside the target is its shape, and only widens its errors.
        misfit = 2 * scatter / peak
        noise = replace(fit.noise, dof=UNKNOWN) if misfit < TOLERANCE else fit.noise
        verdict = diagnose(
            replace(fit, noise=noise),
            shape=(len(window.rows), 1, 1),
            looseness=looseness,
            flags=flags,
            misfit=misfit,
        )
        yield Target(
            position=dipole[:3],
            moment=dipole[3:],
            covariance=covariance * verdict.variance[0],
            depth=window.places.height(dipole) - dipole[2],
            peak=peak,
            code=int(verdict.code[0]),
        )
