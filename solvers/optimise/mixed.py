"""Linear mixed models, by restricted maximum likelihood (REML).

Each group of readings has random effects of its own, beside fixed effects that all groups share.
The random effects of one kind are drawn with one variance, which is fitted too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twin.numerics.arrays import Floats, Ints

_SETTLED = 0.03  # The change of a variance, in its standard errors, at which it is left alone.
_WEAKEST = 1e-10  # A prior's information beside the readings', so that rounding cannot outweigh it.


class Normal(NamedTuple):
    """The normal equations with no prior, for k random effects in each group and p fixed ones."""

    random: Floats
    """(group, k, k)"""
    coupling: Floats
    """(group, k, p)"""
    fixed: Floats
    """(p, p)"""
    random_gradient: Floats
    """(group, k)"""
    fixed_gradient: Floats
    """(p,)"""


@dataclass(frozen=True)
class MixedFit:
    """Covariances and variances are in units of the `noise`, a reading's variance."""

    fixed: Floats
    information: Floats
    """On the fixed effects."""
    covariance: Floats
    """Its inverse."""
    random: Floats
    conditional: Floats
    """(group, k, k): the random effects' covariance, if the fixed ones were known."""
    moves: Floats
    """(group, k, p): the derivatives of the random effects by the fixed ones."""
    seen: Floats
    """(group, k): the share of each random effect's variance that the readings reveal."""
    noise: float
    variances: Floats
    """(kind,)"""
    variance_errors: Floats
    settled: bool


def fit_mixed(
    normal: Normal,
    kinds: Ints,
    variances: Floats | None = None,
    residual: tuple[float, float] | None = None,
    rounds: int = 30,
) -> MixedFit:
    """Solve for the effects and update the `variances` of their `kinds` (k,), in turn.

    The readings are whitened, unless the noise is to be fitted from the `residual`: its sum of
    squares before the fit, and its degrees of freedom after that of the fixed effects.
    """

    def by_kind(values: Floats) -> Floats:
        return np.asarray(np.bincount(kinds, values.sum(axis=0)), dtype=np.float64)

    # The variances at which the prior counts as much as the readings.
    even = np.bincount(kinds) * len(normal.random) / by_kind(abs(_diagonal(normal.random)) + 1e-100)
    variances = even if variances is None else variances
    for _ in range(rounds):
        prior = np.minimum(variances, even / _WEAKEST)[kinds]
        conditional = _inverse(normal.random + np.diag(1 / prior))
        moves = -conditional @ normal.coupling
        coupling, stacked = np.concatenate(normal.coupling), np.concatenate(moves)
        information = normal.fixed + coupling.T @ stacked
        covariance = _inverse(information)
        fixed = covariance @ (normal.fixed_gradient + normal.random_gradient.ravel() @ stacked)
        random = np.vecdot(conditional, normal.random_gradient[:, None]) + moves @ fixed
        noise = 1.0
        if residual is not None:
            gain = fixed @ normal.fixed_gradient + np.vdot(random, normal.random_gradient)
            noise = max(1e-10 * residual[0] + 1e-300, residual[0] - gain) / residual[1]
        through_fixed = np.vecdot(stacked @ covariance, stacked).reshape(random.shape)
        seen = np.clip(1 - (_diagonal(conditional) + through_fixed) / prior, 1e-9, 1)
        # Harville's update: the effects' squares, over the share of them that should show.
        errors = variances * np.sqrt(2 / by_kind(seen**2))
        found = by_kind(random**2) / by_kind(seen) / noise
        before, variances = variances, np.fmax(found, 1e-4 * errors)
        if settled := bool(np.all(abs(variances - before) < _SETTLED * errors)):
            break
    effects = fixed, information, covariance, random, conditional, moves, seen
    return MixedFit(*effects, noise, variances, errors, settled)


def _diagonal(matrices: Floats) -> Floats:
    return np.diagonal(matrices, 0, -2, -1)


def _inverse(normal: Floats) -> Floats:
    """Several times quicker than `inverse_normal`, which also tells whether it exists."""
    sizes = np.sqrt(abs(_diagonal(normal))) + 1e-100
    scales = sizes[..., None] * sizes[..., None, :]
    return np.asarray(np.linalg.inv(normal / scales + 1e-12 * np.eye(sizes.shape[-1])) / scales)
