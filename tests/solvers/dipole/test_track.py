import numpy as np
import pytest

from solvers import fit_track
from tests.solvers.dipole.truth import (
    BOARD,
    CUBE,
    EARTH,
    field,
    in_cube,
    of_bars,
    rms_distance,
    sigmas,
    under_board,
)
from twin import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("sensors", [4, 8])
def test_the_earths_field_is_found_and_removed(rng, sensors, rows):
    position, _, readings = in_cube(rng, rows)
    fit = fit_track(CUBE[:sensors], readings[:, :sensors] + EARTH)
    assert fit.background_kind == "uniform"
    np.testing.assert_allclose(fit.background[0], EARTH, atol=1e-7)
    assert fit.ok.all()
    assert rms_distance(fit.position, position) < 3e-4


def test_a_background_far_above_the_signal_is_found(rng):
    position, _, readings = in_cube(rng, 20)
    fit = fit_track(CUBE, readings / 30 + EARTH)
    assert (fit.background_kind, fit.ok.all()) == ("uniform", True)
    assert rms_distance(fit.position, position) < 3e-5


@pytest.mark.parametrize(("errors", "noise"), [(0, 0), (0, 4e-6), (0.012, 4e-6)])
def test_sensor_errors_are_not_taken_for_a_background(rng, errors, noise):
    kinds = [
        fit_track(BOARD, under_board(rng, 30, errors, noise)[2]).background_kind for _ in range(8)
    ]
    assert set(kinds) == {"none"}


def test_spoilt_and_empty_rows_do_not_move_the_background(rng):
    position, _, readings = in_cube(rng, 30)
    readings[3], readings[4:10] = np.nan, rng.normal(0, 1e-8, (6, 8, 3))
    readings += EARTH
    readings[:3] = readings[:3].clip(-4e-5, 4e-5)
    fit = fit_track(CUBE, readings)
    assert all("clip" in reason for reason in fit.reason[:3])
    assert fit.ok.tolist() == [False] * 10 + [True] * 20
    assert rms_distance(fit.position[10:], position[10:]) < 3e-5


def test_offsets_of_each_sensor_are_found_where_the_magnet_moves(rng):
    position, _, readings = under_board(rng, 40)
    offsets = rng.normal(0, 2e-3, (16, 3))
    fit = fit_track(BOARD, readings + offsets + EARTH)
    assert (fit.background_kind, fit.ok.all()) == ("per-sensor", True)
    np.testing.assert_allclose(fit.offsets + fit.background[0], offsets + EARTH, atol=5e-6)
    assert rms_distance(fit.position, position) < 0.8e-3


@pytest.mark.parametrize("poses", [1, 2])
def test_a_magnet_that_rests_is_not_taken_for_offsets(rng, poses):
    position, _, readings = (np.repeat(each, 20, axis=0) for each in under_board(rng, poses))
    readings += rng.normal(0, 4e-6, readings.shape)
    fit = fit_track(BOARD, readings)
    assert (fit.background_kind, fit.ok.all()) == ("none", True)
    assert rms_distance(fit.position, position) < 1.5e-3
    with pytest.raises(InputError, match="where the magnet moves"):
        fit_track(BOARD, readings, background="per-sensor")


def test_a_repeated_reading_counts_once(rng):
    readings = under_board(rng, 1)[2]
    once, often = (fit_track(BOARD, readings.repeat(count, axis=0)) for count in (1, 30))
    np.testing.assert_allclose(often.covariance[0], once.covariance[0], rtol=1e-6)


def test_errors_that_rows_share_are_in_the_covariance_or_corrected(rng):
    position, moment, _ = under_board(rng, 60)
    readings = field(BOARD, position, moment) * [1, 1, 1.04] + rng.normal(0, 1e-6, (60, 16, 3))
    plain, corrected = (fit_track(BOARD, readings, self_calibrate=on) for on in (False, True))
    error = rms_distance(plain.position, position)
    assert error < np.sqrt(np.mean(plain.position_error**2)) < 2.5 * error
    assert rms_distance(corrected.position, position) < error / 4


def test_an_array_too_large_for_all_responses_still_gets_its_background(rng):
    points = np.array([[x, y, 0] for x in range(-5, 6) for y in range(-5, 6)]) * 5e-3
    position, moment, _ = under_board(rng, 5)
    fit = fit_track(points, field(points, position, moment) + EARTH)
    np.testing.assert_allclose(fit.position, position, atol=1e-7)


@pytest.mark.parametrize("magnets", [None, 2])
def test_no_rows_and_no_magnet(magnets):
    assert fit_track(BOARD, np.empty((0, 16, 3)), magnets=magnets).ok.shape == (0,)
    assert not fit_track(BOARD, np.tile(EARTH, (9, 16, 1)), magnets=magnets).ok.any()


def test_the_other_choices_of_background(rng):
    position, _, readings = in_cube(rng, 10)
    assert not fit_track(CUBE, readings + EARTH, background="none").ok.any()
    given = fit_track(CUBE, readings + EARTH, background=EARTH)
    each = fit_track(CUBE, readings + rng.normal(0, 3e-5, (10, 1, 3)), background="per-row")
    assert max(rms_distance(fit.position, position) for fit in (given, each)) < 3e-5


@pytest.mark.parametrize("noise", [1e-8, 3e-6])
def test_a_recording_shows_a_shape_that_no_row_of_it_does(rng, noise):
    position = rng.uniform([-0.015, -0.015, -0.05], [0.015, 0.015, -0.025], (50, 3))
    fit = fit_track(BOARD, of_bars(rng, position, 0.015) + rng.normal(0, noise, (50, 16, 3)))
    assert fit.ok.mean() > 0.95
    assert np.mean(sigmas(fit, position) < 2.8) > 0.9
    assert np.sqrt(np.mean(fit.position_error**2)) < 1.5 * rms_distance(fit.position, position)


def test_self_calibration_allows_for_misplaced_sensors(rng):
    position, moment, _ = under_board(rng, 60)
    readings = field(BOARD + rng.normal(0, 2e-4, (16, 3)), position, moment)
    readings = readings * rng.normal(1, 0.012, (16, 3)) + rng.normal(0, 4e-6, readings.shape)
    fit = fit_track(BOARD, readings, self_calibrate=True)
    assert rms_distance(fit.position, position) < 0.4e-3
    assert np.mean(sigmas(fit, position) < 2.8) > 0.85


def test_a_drifting_background_is_fitted_in_each_row(rng):
    position, _, readings = under_board(rng, 40)
    fit = fit_track(BOARD, readings + np.linspace(0, 2e-4, 40)[:, None, None])
    assert (fit.background_kind, fit.ok.all()) == ("per-row", True)
    assert np.mean(sigmas(fit, position) < 2.8) > 0.85


def test_a_short_recording_is_not_taken_for_a_drift(rng):
    fits = [fit_track(BOARD[::3], under_board(rng, 6)[2][:, ::3]) for _ in range(12)]
    assert {fit.background_kind for fit in fits} == {"none"}


def test_a_rail_that_only_the_whole_recording_shows(rng):
    *_, readings = under_board(rng, 200)
    limit = np.quantile(readings[:, 5, 2], 0.9)
    readings[:, 5, 2] = np.minimum(readings[:, 5, 2], limit)
    fit = fit_track(BOARD, readings)
    assert set(fit.reason[readings[:, 5, 2] == limit]) == {
        "the readings of sensor 6 clip at the end of their range"
    }
