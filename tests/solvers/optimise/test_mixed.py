import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize

from solvers.optimise.mixed import Normal, fit_mixed

KINDS = np.array([0, 0, 1])


def fitted(fixed, random, values):
    """From the designs (group, reading, effect), and the readings (group, reading)."""
    normal = Normal(
        random.mT @ random,
        random.mT @ fixed,
        (fixed.mT @ fixed).sum(axis=0),
        np.vecdot(random.mT, values[:, None]),
        np.vecdot(fixed.mT, values[:, None]).sum(axis=0),
    )
    kinds = KINDS[: random.shape[2]]
    return fit_mixed(normal, kinds, residual=(np.sum(values**2), values.size - fixed.shape[2]))


def test_balanced_groups_give_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    values = 5 + rng.normal(0, 2, (40, 1)) + rng.normal(0, 1, (40, 6))
    fit = fitted(np.ones((40, 6, 1)), np.ones((40, 6, 1)), values)
    within, between = values.var(axis=1, ddof=1).mean(), values.mean(axis=1).var(ddof=1)
    found = (
        fit.fixed[0],
        fit.noise,
        *(fit.noise * it for it in (fit.variances[0], fit.covariance[0, 0])),
    )
    expected = values.mean(), within, between - within / 6, between / 40
    assert found == pytest.approx(expected, rel=0.01)


def test_two_kinds_reach_the_restricted_likelihoods_maximum():
    rng = np.random.default_rng(1)
    fixed, random = rng.normal(size=(20, 6, 2)), rng.normal(size=(20, 6, 3))
    effects = rng.normal(0, [2, 2, 0.5], (20, 1, 3))
    values = fixed @ [3, -1] + np.vecdot(random, effects) + rng.normal(0, 0.3, (20, 6))
    x, y = fixed.reshape(-1, 2), values.ravel()

    def deviance(logs):
        blocks = random * np.exp(logs[KINDS]) @ random.mT + np.exp(logs[2]) * np.eye(6)
        weights = block_diag(*np.linalg.inv(blocks))
        left = y - x @ np.linalg.solve(x.T @ weights @ x, x.T @ weights @ y)
        volume = np.linalg.slogdet(blocks)[1].sum() + np.linalg.slogdet(x.T @ weights @ x)[1]
        return volume + left @ weights @ left

    fit, best = fitted(fixed, random, values), np.exp(minimize(deviance, np.zeros(3)).x)
    assert [*fit.noise * fit.variances, fit.noise] == pytest.approx(best, rel=0.02)
