"""Readings from the textbook formula, which shares nothing with the kernels under test."""

import itertools

import magpylib
import numpy as np
from scipy.spatial.transform import Rotation

CUBE = np.array(list(itertools.product([-0.1, 0.1], repeat=3)))
BOARD = np.array([[x, y, 0] for x in (-18, -6, 6, 18) for y in (-9, -3, 3, 9)]) * 1e-3
EARTH = np.array([18e-6, -5e-6, -45e-6])


def field(points, position, moment):
    offset = points - np.asarray(position)[..., None, :]
    moment = np.asarray(moment)[..., None, :]
    r = np.linalg.norm(offset, axis=-1, keepdims=True)
    return 1e-7 * (3 * offset * (offset * moment).sum(-1, keepdims=True) / r**5 - moment / r**3)


def directions(rng, *shape):
    vectors = rng.normal(size=(*shape, 3))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def in_cube(rng, rows, noise=1e-8):
    """Positions, unit moments and the readings of `CUBE`."""
    position, moment = rng.uniform(-0.05, 0.05, (rows, 3)), directions(rng, rows)
    return position, moment, field(CUBE, position, moment) + rng.normal(0, noise, (rows, 8, 3))


def under_board(rng, rows, errors=0.012, noise=4e-6):
    """Positions, moments and the readings of one `BOARD` whose sensors are imperfect."""
    position = rng.uniform([-0.011, -0.021, -0.048], [0.039, 0.029, -0.022], (rows, 3))
    moment = 0.855 * directions(rng, rows)
    response = np.eye(3) + rng.normal(0, errors, (16, 3, 3))
    readings = (response @ field(BOARD, position, moment)[..., None])[..., 0]
    return position, moment, readings + rng.normal(0, noise, readings.shape)


def of_bars(rng, position, length, turns=None):
    """`BOARD`'s readings of bar magnets of 0.1 A·m², by magpylib."""
    strength = 0.1 * 4e-7 / (0.002**2 * length)
    turns = Rotation.random(len(position), rng) if turns is None else turns
    return magpylib.magnet.Cylinder(
        position, turns, dimension=(0.004, length), polarization=(0, 0, strength)
    ).getB(BOARD)


def sigmas(fit, position):
    """How many standard deviations each position is off."""
    error = (fit.position - position)[..., None]
    return np.sqrt(error.mT @ np.linalg.solve(fit.covariance[..., :3, :3], error)).ravel()


def rms_distance(first, second):
    return np.sqrt(np.mean(np.sum((np.asarray(first) - second) ** 2, axis=-1)))
