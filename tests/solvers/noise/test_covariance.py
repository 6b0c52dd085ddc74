"""Covariances in blocks and patterns, against the same as one full matrix."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from solvers.noise.covariance import Covariance


def full(covariance, row=0):
    patterns = covariance.patterns[row]
    return block_diag(*covariance.blocks[row]) + patterns.T @ patterns


@pytest.mark.parametrize("rows", [1, 2])
def test_its_noise_has_the_full_matrixs_chi_square_and_precision(rows):
    rng = np.random.default_rng(0)
    roots, values = rng.normal(size=(rows, 5, 3, 4)), rng.normal(size=(2, 15))
    covariance = Covariance.of(roots @ roots.mT, rng.normal(size=(rows, 2, 15)))
    present = np.arange(30).reshape(2, 15) != 19
    noise = covariance.noise(present)
    for row, there in enumerate(present):
        matrix = full(covariance, row % rows)[there][:, there]
        precision = np.zeros((15, 15))
        precision[np.ix_(there, there)] = np.linalg.inv(matrix)
        white = noise.whiten(values)
        assert white[row] @ white[row] == pytest.approx(values[row] @ precision @ values[row])
        pull = noise.transposed(white[:, None])[row, 0]
        np.testing.assert_allclose(pull, precision @ values[row], atol=1e-7)
        np.testing.assert_allclose(noise.precision(3)[row, 1], precision[3:6, 3:6], atol=1e-7)
    assert noise.log_determinant[0] == pytest.approx(np.linalg.slogdet(full(covariance))[1])


def test_fewer_runs_than_values_whiten_fresh_ones():
    rng = np.random.default_rng(1)
    shared = rng.normal(size=(4, 900)) * np.array([[1e4], [1e2], [3], [0.5]])
    mixing = rng.normal(size=(300, 3, 3)) * rng.lognormal(size=(300, 1, 1))

    def runs(count):
        own = (rng.normal(size=(300, count, 3)) @ mixing).swapaxes(0, 1).reshape(count, -1)
        return own + rng.normal(size=(count, 4)) @ shared

    covariance = Covariance.of_rows(runs(400) / 20, 300, 0.0)
    assert 4 <= covariance.patterns.shape[1] < 20
    assert np.square(covariance.noise().whiten(runs(50))).mean() == pytest.approx(1, abs=0.1)
