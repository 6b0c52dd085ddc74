import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from solvers import fit_pass, fit_profile
from tests.solvers.dipole.truth import CUBE, EARTH, directions, field, rms_distance


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def wandering(time):
    path = np.c_[np.sin(0.9 * time), np.cos(1.3 * time), 0.2 * np.sin(0.4 * time)]
    return path, Rotation.from_rotvec(np.c_[np.sin(2 * time), np.cos(3 * time), np.sin(time)])


def test_a_turning_sensor_with_a_lag_and_an_offset(rng):
    time, source = np.arange(0, 30, 0.01), np.array([0.2, 0.1, -0.5])
    path, turns = wandering(time - 0.02)
    readings = turns.inv().apply(field(path, source, [1, -2, 3]) + EARTH)
    readings += rng.normal(0, 3e-8, readings.shape) + np.array([2e-6, 0, -1e-6])
    path, turns = wandering(time)
    path[100:130] = np.nan
    fit = fit_pass(path, readings, orientations=turns, time=time)
    assert fit.ok
    assert fit.lag == pytest.approx(0.02, abs=1e-3)
    assert rms_distance(fit.position, source) < 2e-3
    np.testing.assert_allclose(fit.moment, [1, -2, 3], rtol=0.02)
    np.testing.assert_allclose(fit.background, EARTH, rtol=0.01)


@pytest.mark.parametrize("mounts", [np.zeros((1, 3)), 2 * CUBE])
def test_a_straight_pass(rng, mounts):
    path, source = np.linspace([0.5, -2, 0.35], [0.5, 2, 0.35], 200), np.array([0.1, 0.1, 0])
    points = (path[:, None] + mounts).reshape(-1, 3)
    empty = EARTH + rng.normal(0, 1e-9, (200, len(mounts), 3))
    one = empty + field(points, source, [0.1, 0.05, -0.1]).reshape(empty.shape)
    fit = fit_pass(path, one, mounts=mounts)
    assert fit.ok
    assert rms_distance(fit.position, source) < 3 * fit.position_error < 0.03
    assert not fit_pass(path, empty, mounts=mounts).ok
    two = one + field(points, [0.3, -1, 0], [0.05, 0, 0.05]).reshape(empty.shape)
    assert "another source" in fit_pass(path, two, mounts=mounts).reason


def total_field(along, centres, moment):
    points = np.outer(along, [0.6, 0.8, 0])
    return np.linalg.norm(EARTH + sum(field(points, c, moment) for c in centres), axis=1)


ALONG = np.linspace(0, 20, 61)


def test_a_profile_needs_no_heading_and_its_interval_covers(rng):
    fits = [
        fit_profile(ALONG, total_field(ALONG, [[4.8, 6.4, -2]], m) + rng.normal(0, 1e-9, 61))
        for m in 10 * directions(rng, 30)
    ]
    assert all(fit.ok for fit in fits)
    assert sum(fit.depth_interval[0] < 2 < fit.depth_interval[1] for fit in fits) >= 25
    assert np.median([fit.position for fit in fits]) == pytest.approx(8, abs=0.03)


def test_a_bar_across_a_sloping_profile():
    centres = np.array([4.8, 6.4, -2]) + np.outer(np.linspace(-2.97, 2.97, 100), [0.8, -0.6, 0])
    total = total_field(ALONG, centres, [0.01, 0, -0.03]) + 1e-9 * ALONG
    fit = fit_profile(ALONG, total, length=6)
    assert (fit.depth, fit.trend) == pytest.approx((2, 1e-9), rel=0.005, abs=0)
    np.testing.assert_allclose(fit.predict(ALONG) + fit.residual, total, rtol=1e-12)


def test_a_profile_of_noise_or_of_two_sources_is_not_ok(rng):
    noise = rng.normal(0, 1e-9, 61)
    assert not fit_profile(ALONG, 5e-5 + noise).ok
    assert not fit_profile(ALONG, np.full(61, 5e-5)).ok
    two = total_field(ALONG, [[3, 4, -2], [8.4, 11.2, -2]], [0, 3, -9])
    assert not fit_profile(ALONG, two + noise).ok


def test_a_close_pair_a_step_and_a_wrong_unit_are_named(rng):
    noise = rng.normal(0, 1e-9, 61)
    pair = total_field(ALONG, [[5.64, 7.52, -1.5], [6.36, 8.48, -1.5]], [1, 0, -3])
    assert "another source" in fit_profile(ALONG, pair + noise).reason
    assert "step" in fit_profile(ALONG, 5e-5 + 2e-8 * (ALONG > 11) + noise).reason
    one = total_field(ALONG, [[6, 8, -2]], [1, 0, -9]) + noise
    assert "implausible" in fit_profile(ALONG, 1e3 * one).reason
    flattened = fit_profile(ALONG, np.minimum(one, np.sort(one)[-7]))
    assert flattened.depth_interval[0] < 2 < flattened.depth_interval[1]


def test_a_narrow_anomaly_on_a_long_line_is_not_thinned_away(rng):
    along = np.linspace(0, 1000, 5000)
    total = total_field(along, [[0.6 * 311, 0.8 * 311, -0.7]], [0, 1, -2])
    fit = fit_profile(along, total + rng.normal(0, 1e-9, 5000))
    assert fit.ok
    assert (fit.position, fit.depth) == pytest.approx((311, 0.7), abs=0.01)
