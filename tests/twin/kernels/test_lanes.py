"""The elementary functions on lanes, and their slopes, against NumPy's."""

import math

import numpy as np

from twin.kernels.lanes import polynomial
from twin.kernels.loop import Kernel


def logarithms(x, y, z, p):
    return math.log(x), math.log1p(y), math.exp(z)


def angles(x, y, z, p):
    return math.atan2(x, y), math.sin(z), math.cos(z) + math.atan(x)


def cubics(x, y, z, p):
    terms = 2.0, -3.0, 0.5, 4.0
    return polynomial(x, terms), polynomial(y * z, terms), polynomial(1.5, terms) + 0.0 * z


def evaluate(formula, columns, width):
    points = np.ascontiguousarray(np.transpose(columns))
    out = np.empty((len(points), width))
    starts = np.array([0, len(points)])
    Kernel(formula, rotated=False).sum(np.zeros((1, 1, 3)), points, starts, out, add=False)
    return out.T


def test_logarithms_and_the_exponential():
    x = np.geomspace(1e-100, 1e19, 4000)
    y = np.r_[-np.geomspace(1e-30, 0.99, 2000), np.geomspace(1e-30, 1e9, 2000)]
    z = np.linspace(-700, 700, 4000)
    right = np.log(x), np.log1p(y), np.exp(z)
    np.testing.assert_allclose(evaluate(logarithms, (x, y, z), 3), right, rtol=2e-15)
    slopes = 1 / x, 1 / (1 + y), np.exp(z)
    np.testing.assert_allclose(evaluate(logarithms, (x, y, z), 9)[::4], slopes, rtol=2e-15)
    assert evaluate(logarithms, ([1.0] * 2, [0.0] * 2, [-1e9, 1e9]), 3)[2].tolist() == [0, np.inf]


def test_a_polynomial_and_its_slope():
    x, y, z = np.random.default_rng(0).uniform(1, 2, (3, 40))
    cubic = np.polynomial.Polynomial([2, -3, 0.5, 4])
    right = cubic(x), cubic(y * z), cubic(1.5 + 0 * z)
    np.testing.assert_allclose(evaluate(cubics, (x, y, z), 3), right, rtol=1e-14)
    slopes = cubic.deriv()(x), cubic.deriv()(y * z) * z, cubic.deriv()(y * z) * y
    np.testing.assert_allclose(evaluate(cubics, (x, y, z), 9)[[0, 4, 5]], slopes, rtol=1e-14)


def test_angles():
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, 4000)) * 10 ** random.uniform(-6, 6, (3, 4000))
    got = evaluate(angles, (x, y, z), 3)
    np.testing.assert_allclose(got[0], np.arctan2(x, y), rtol=2e-15)
    np.testing.assert_allclose(got[1:], [np.sin(z), np.cos(z) + np.arctan(x)], rtol=0, atol=2e-15)
    slopes = y / (x * x + y * y), -x / (x * x + y * y), np.cos(z), 1 / (1 + x * x), -np.sin(z)
    got = evaluate(angles, (x, y, z), 9)[[0, 1, 5, 6, 8]]
    np.testing.assert_allclose(got, slopes, rtol=2e-15, atol=2e-15)
