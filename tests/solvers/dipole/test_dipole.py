import numpy as np
import pytest

import twin
from solvers import fit_dipole
from tests.solvers.dipole.truth import (
    BOARD,
    CUBE,
    EARTH,
    directions,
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
    return np.random.default_rng(0)


def least_variance(position, moment, noise):
    """The Cramér–Rao bound on the squared position error, by central differences."""
    truth = np.c_[position, moment]
    differences = [
        field(CUBE, *np.hsplit(truth + step, 2)) - field(CUBE, *np.hsplit(truth - step, 2))
        for step in 1e-6 * np.eye(6)
    ]
    jacobian = np.stack(differences, axis=1).reshape(len(truth), 6, -1) / 2e-6 / noise
    return np.trace(np.linalg.inv(jacobian @ jacobian.mT)[:, :3, :3], axis1=1, axis2=2)


def test_finds_nearly_every_dipole_and_reaches_the_cramer_rao_bound(rng):
    position, moment, readings = in_cube(rng, 10_000)
    fit, bound = fit_dipole(CUBE, readings), least_variance(position, moment, 1e-8)
    errors = np.linalg.norm(fit.position - position, axis=1)
    assert np.mean(fit.ok & (errors < 6 * np.sqrt(bound))) >= 0.999
    assert np.sqrt(np.mean(errors**2) / bound.mean()) == pytest.approx(1, abs=0.03)
    assert np.mean(fit.position_error**2) / bound.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("noise", [1e-8, 5e-7])
def test_the_whole_covariance_is_honest_when_the_noise_is_given(rng, noise):
    position, moment, readings = in_cube(rng, 1000, noise)
    fit = fit_dipole(CUBE, readings, noise=noise)
    error = np.c_[fit.position - position, fit.moment - moment][..., None]
    assert np.mean(error.mT @ np.linalg.solve(fit.covariance, error)) == pytest.approx(6, rel=0.07)
    assert fit.ok.mean() > 0.99


def test_one_row_gives_plain_values_and_its_residual(rng):
    *_, readings = in_cube(rng, 1)
    fit = fit_dipole(CUBE.tolist(), readings[0].tolist())
    assert (fit.position.shape, fit.covariance.shape, fit.ok, fit.reason) == (
        (3,),
        (6, 6),
        True,
        "",
    )
    expected = readings[0] - field(CUBE, fit.position, fit.moment)
    np.testing.assert_allclose(fit.residual, expected, atol=1e-13)


def test_rows_do_not_depend_on_the_batch(rng):
    *_, readings = under_board(rng, 700)
    whole = fit_dipole(BOARD, readings.reshape(7, 100, 16, 3))
    np.testing.assert_allclose(
        fit_dipole(BOARD, readings[650]).position, whole.position[6, 50], 1e-9
    )
    assert fit_dipole(BOARD, readings[:0]).position.shape == (0, 3)


@pytest.mark.parametrize(
    ("points", "reach"), [(CUBE, 0.12), (CUBE, 3), (BOARD, 0.02), (BOARD, 0.3)]
)
def test_finds_dipoles_beside_sensors_and_far_outside(rng, points, reach):
    position = rng.uniform(-reach, reach, (300, 3))
    fit = fit_dipole(points, field(points, position, directions(rng, 300)))
    assert fit.ok.all()
    np.testing.assert_allclose(fit.position, position, atol=1e-7 * reach, rtol=0)


def test_a_dipole_in_the_plane_of_a_board_where_most_channels_read_zero():
    board = np.array([[x, y, 0] for x in (-0.1, 0, 0.1) for y in (-0.1, 0)])
    fit = fit_dipole(board, field(board, [0, -0.05, 0], [0, 0, 1]))
    assert fit.ok
    np.testing.assert_allclose(fit.position, [0, -0.05, 0], atol=1e-9)


def test_a_dipole_on_the_axis_of_a_square_has_a_twin_and_is_not_ok():
    square = CUBE[::2]
    assert "another position" in fit_dipole(square, field(square, [0, 0, -0.09], [0, 0, 1])).reason


def test_a_dipole_beside_one_sensor_does_not_hide_in_the_fitted_background(rng):
    position = CUBE[0] + 0.006 * directions(rng, 300)
    fit = fit_dipole(CUBE, field(CUBE, position, directions(rng, 300)) + EARTH, background=True)
    assert fit.ok.mean() > 0.98
    np.testing.assert_allclose(fit.position[fit.ok], position[fit.ok], atol=1e-6, rtol=0)


def test_imperfect_sensors_are_ok(rng):
    position, _, readings = under_board(rng, 500)
    fit = fit_dipole(BOARD, readings)
    assert fit.ok.mean() > 0.995
    assert rms_distance(fit.position, position) < 0.8e-3


def test_a_weak_dipole_in_plain_noise_is_ok(rng):
    assert fit_dipole(CUBE, in_cube(rng, 300, noise=2e-6)[2]).ok.mean() > 0.96


@pytest.mark.parametrize(("radius", "length"), [(2e-3, 0.015), (8e-3, 2e-3)], ids=["bar", "disc"])
def test_a_near_magnet_is_not_taken_for_two_sources_and_its_error_is_known(radius, length):
    position = np.array([0, 0.01, -0.027])
    magnet = twin.Cylinder(radius=radius, length=length, moment=(0, 0, 0.1), position=position)
    fit = fit_dipole(BOARD, twin.Scene([magnet]).field(BOARD))
    assert fit.ok
    assert fit.position_error == pytest.approx(rms_distance(fit.position, position), rel=0.3)


def test_a_small_magnets_shape_widens_the_error_however_small_the_residual(rng):
    position = rng.uniform([-0.01, -0.01, -0.035], [0.01, 0.01, -0.025], (40, 3))
    fit = fit_dipole(BOARD, of_bars(rng, position, 0.005) + rng.normal(0, 1e-8, (40, 16, 3)))
    assert fit.ok.all()
    assert fit.misfit.max() < 2e-3
    assert sigmas(fit, position).max() < 4


@pytest.mark.parametrize("noise", [3e-7, 3e-6, 1e-5])
def test_a_length_that_one_row_cannot_show_is_in_its_error(rng, noise):
    position = rng.uniform([-0.015, -0.015, -0.05], [0.015, 0.015, -0.025], (300, 3))
    fit = fit_dipole(BOARD, of_bars(rng, position, 0.015) + rng.normal(0, noise, (300, 16, 3)))
    assert fit.ok.mean() > 0.9
    assert np.mean(fit.ok & (sigmas(fit, position) > 6)) <= 0.01
    stated = np.sqrt(np.mean(fit.position_error[fit.ok] ** 2))
    assert stated == pytest.approx(rms_distance(fit.position[fit.ok], position[fit.ok]), rel=0.25)


def test_the_faulty_sensor_is_named(rng):
    *_, readings = under_board(rng, 50, errors=0.003)
    readings[:, 6] *= -1
    fit = fit_dipole(BOARD, readings)
    assert np.mean((fit.sensor == 6) & ~fit.ok) > 0.95
    assert fit.reason[0].startswith("sensor 7 disagrees")


def test_millimetres_taken_for_metres_give_an_implausible_magnet(rng):
    assert "implausible" in fit_dipole(1e3 * BOARD, under_board(rng, 1)[2][0]).reason


def test_four_sensors_do_not_take_a_second_source_for_noise(rng):
    corners = [0, 3, 5, 6]
    readings = in_cube(rng, 300)[2] + in_cube(rng, 300)[2]
    assert fit_dipole(CUBE[corners], readings[:, corners]).ok.mean() < 0.05


@pytest.mark.parametrize("sensors", [3, 4, 8])
def test_pure_noise_is_not_ok(rng, sensors):
    assert not fit_dipole(CUBE[:sensors], rng.normal(0, 1e-8, (300, sensors, 3))).ok.any()


@pytest.mark.parametrize("level", [np.zeros(3), EARTH])
@pytest.mark.parametrize("points", [CUBE, BOARD])
def test_a_uniform_field_is_not_ok(points, level):
    assert not fit_dipole(points, np.zeros_like(points) + level).ok


@pytest.mark.parametrize("share", [0.9, 0.6, 0.2])
def test_clipping_is_not_ok(rng, share):
    *_, readings = in_cube(rng, 200)
    limit = share * np.abs(readings).max(axis=(1, 2), keepdims=True)
    assert not fit_dipole(CUBE, readings.clip(-limit, limit)).ok.any()


def test_one_clipped_sensor_among_imperfect_ones_is_not_ok(rng):
    *_, readings = under_board(rng, 200)
    limit = 0.6 * np.abs(readings[:, 5]).max(axis=1, keepdims=True)
    readings[:, 5] = readings[:, 5].clip(-limit, limit)
    assert fit_dipole(BOARD, readings).ok.mean() < 0.02


def test_collinear_sensors_are_not_ok():
    line = np.linspace([-0.1, 0.05, 0], [0.1, -0.05, 0.02], 8)
    fit = fit_dipole(line, field(line, [0, 0.03, -0.05], [0.2, 0.3, 1]))
    assert not fit.ok
    assert "line" in fit.reason


@pytest.mark.parametrize(("strength", "reach"), [(1, 0.05), (0.3, 0.05), (1, 0.25)])
def test_a_second_source_is_not_ok(rng, strength, reach):
    *_, readings = in_cube(rng, 300)
    readings += field(CUBE, rng.uniform(-reach, reach, (300, 3)), strength * directions(rng, 300))
    assert fit_dipole(CUBE, readings).ok.mean() < 0.02


def test_a_background_is_refused_unless_it_is_fitted(rng):
    position, _, readings = in_cube(rng, 50)
    assert not fit_dipole(CUBE, readings + EARTH / 20).ok.any()
    fit = fit_dipole(CUBE, readings + EARTH, background=True)
    assert fit.ok.all()
    assert rms_distance(fit.position, position) < 3e-5
    np.testing.assert_allclose(fit.background.mean(axis=0), EARTH, rtol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 9.9e37])
def test_a_bad_reading_costs_only_its_row(rng, bad):
    position, _, readings = in_cube(rng, 4)
    readings[1, 2, 0] = readings[2] = bad
    fit = fit_dipole(CUBE, readings)
    assert fit.ok.tolist() == [True, False, False, True]
    assert "finite" in fit.reason[1]
    assert rms_distance(fit.position[[0, 1, 3]], position[[0, 1, 3]]) < 1e-4
    assert np.isnan(fit.position[2]).all()


def test_three_axis_sensors_in_a_plane_tell_the_side():
    above = [0.004, 0.002, 0.03]
    fit = fit_dipole(BOARD, field(BOARD, above, [0.1, 0, 1]), side=(0, 0, -1))
    np.testing.assert_allclose(fit.position, above, rtol=1e-6)


@pytest.mark.parametrize(("side", "height"), [(None, -0.03), ((0, 0, 1), 0.03)])
@pytest.mark.parametrize("axes", [np.eye(3)[None, 2:], np.eye(3)[None, :2]])
def test_where_a_mirror_image_reads_the_same_the_side_is_chosen(axes, side, height):
    readings = field(BOARD, [0.004, 0.002, 0.03], [0.1, 0.5, 1]) @ axes[0].T
    fit = fit_dipole(BOARD, readings, axes=axes, side=side)
    assert fit.ok
    np.testing.assert_allclose(fit.position, [0.004, 0.002, height], rtol=1e-6)


def test_single_axis_sensors_may_point_anywhere(rng):
    points, axes = rng.uniform(-1, 1, (20, 3)), directions(rng, 20)
    readings = (field(points, [0.3, 2, 0], [5, 0, 1]) * axes).sum(axis=1)
    np.testing.assert_allclose(fit_dipole(points, readings, axes=axes).moment, [5, 0, 1], atol=1e-6)


def test_a_bad_guess_does_no_harm(rng):
    position, _, readings = in_cube(rng, 20)
    assert rms_distance(fit_dipole(CUBE, readings, guess=(3, -2, 1)).position, position) < 3e-5


@pytest.mark.parametrize(
    ("points", "shape", "options", "message"),
    [
        (CUBE[:2], (2, 3), {}, "too few sensors"),
        (CUBE[:3], (3, 3), {"background": True}, "4 three-axis sensors"),
        (CUBE, (7, 3), {}, r"\(8, 3\).*\(7, 3\)"),
        (CUBE.T, (8, 3), {}, "points"),
        (np.where(np.eye(8, 3, -2), np.nan, CUBE), (8, 3), {}, r"points\[2\]"),
        (0 * CUBE, (8, 3), {}, "same position"),
        (CUBE, (8, 3), {"noise": 0}, "noise"),
        (CUBE, (8, 3), {"tolerance": -1}, "tolerance"),
        (CUBE, (8,), {"axes": np.ones((5, 3))}, "axes"),
    ],
)
def test_bad_input_is_named(points, shape, options, message):
    with pytest.raises(InputError, match=message):
        fit_dipole(points, np.ones(shape), **options)
