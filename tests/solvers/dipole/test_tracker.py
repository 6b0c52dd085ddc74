import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from solvers import Tracker, fit_dipole
from solvers.dipole.search import Problem
from tests.solvers.dipole.truth import BOARD, directions, field, of_bars, rms_distance, sigmas
from twin import InputError

GRID = np.array([[x, y, 0] for x in range(-5, 6, 2) for y in range(-5, 6, 2)]) * 0.015
HOMES = np.array([[x, y, 0.04] for y in (0, -0.05, 0.05) for x in (0, -0.05, 0.05)])


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_the_tracker_matches_fresh_fits_with_few_searches(rng, monkeypatch):
    turn = np.linspace(0, 3, 100)
    position = np.c_[0.02 * np.cos(turn), 0.02 * np.sin(turn), np.full(100, -0.03)]
    position[60:] *= -1
    readings = field(BOARD, position, [0, 0.3, 0.8]) + rng.normal(0, 3e-5, (100, 16, 3))
    readings[40] = readings[40].clip(-1e-3, 1e-3)
    readings[80, 0, 0] = np.nan
    fresh = fit_dipole(BOARD, readings)
    searches, search = [], Problem.minima
    monkeypatch.setattr(Problem, "minima", lambda self: searches.append(1) or search(self))
    tracker = Tracker(BOARD)
    fits = [tracker.update(row) for row in readings]
    assert [row for row, fit in enumerate(fits) if not fit.ok] == [40, 80]
    tracked = np.array([fit.position for fit in fits])
    assert rms_distance(tracked[fresh.ok], fresh.position[fresh.ok]) < 5e-5
    assert len(searches) < 25


def test_a_bars_length_is_in_the_error_between_checks_too(rng):
    time = np.arange(400)[:, None] / 100
    position = [0, 0, -0.0375] + 0.0125 * np.sin(time * [2.1, 3.3, 1.3] + [0, 1, 2])
    turns = Rotation.from_rotvec(1.5 * np.sin(time * [1.1, 1.7, 0.7]))
    readings = of_bars(rng, position, 0.015, turns) + rng.normal(0, 3e-6, (400, 16, 3))
    fit = Tracker(BOARD).follow(readings)
    assert fit.ok.mean() > 0.99
    assert np.mean(sigmas(fit, position) > 6) <= 0.01


def wandering(rng, count, rows, strength=0.2):
    time = np.arange(rows)[:, None, None] / 100
    moves, turns = np.sin(
        rng.uniform(2, 9, (2, 1, count, 3)) * time + rng.uniform(0, 7, (2, 1, count, 3))
    )
    moment = directions(rng, count) + 0.5 * turns
    moment *= np.reshape(strength, (-1, 1)) / np.linalg.norm(moment, axis=2, keepdims=True)
    return HOMES[:count] + 0.01 * moves, moment


def read(rng, position, moment):
    return field(GRID, position, moment).sum(axis=1) + rng.normal(0, 6e-7, (len(position), 36, 3))


def misses(fit, position):
    """Under the names of the first row."""
    names = np.linalg.norm(fit.position[0] - position[0][:, None], axis=2).argmin(axis=1)
    return np.linalg.norm(fit.position[:, names] - position, axis=2), fit.position_error[:, names]


@pytest.mark.parametrize(("count", "moment"), [(1, 0.2), (3, None), (3, 0.2), (8, 0.2)])
def test_magnets_keep_their_names_through_faults_and_a_loss(rng, count, moment):
    position, moments = wandering(rng, count, 120)
    moments[60:70, 0] = 0
    readings = read(rng, position, moments)
    readings[20], readings[40] = np.nan, readings[40].clip(-2e-5, 2e-5)
    fit = Tracker(GRID, magnets=count, moment=moment).follow(readings)
    assert np.flatnonzero(~fit.ok).tolist() == [20, 40, *range(60, 70)]
    errors, stated = (values[fit.ok] for values in misses(fit, position))
    assert errors.max() < 1e-3
    assert np.sqrt(np.mean((errors / stated) ** 2)) == pytest.approx(1, abs=0.15)


def test_magnets_that_circle_each_other_keep_their_names(rng):
    turn = np.linspace(0, 2 * np.pi, 150)[:, None] + [0, np.pi]
    position = np.stack([0.015 * np.cos(turn), 0.015 * np.sin(turn), 0 * turn + 0.03], axis=2)
    fit = Tracker(GRID, magnets=2).follow(read(rng, position, [0, 0, 0.2]))
    assert fit.ok.all()
    assert misses(fit, position)[0].max() < 1e-3


def test_rows_in_any_order_are_found_and_known_strengths_name_them(rng):
    position = HOMES[:3][rng.permuted(np.tile([0, 1, 2], (12, 1)), axis=1)]
    moment = directions(rng, 12, 3) * [[0.2], [0.1], [0.4]]
    fit = Tracker(GRID, magnets=3, moment=[0.2, 0.1, 0.4]).follow(read(rng, position, moment))
    assert fit.ok.all()
    np.testing.assert_allclose(fit.position, position, atol=1e-3)


def test_a_known_strength_helps_and_a_wrong_one_is_refused(rng):
    position, moment = wandering(rng, 3, 100)
    position[..., 2] += 0.03
    readings = read(rng, position, moment)
    free, known, wrong = (
        Tracker(GRID, magnets=3, moment=it).follow(readings) for it in (None, 0.2, 0.4)
    )
    assert misses(known, position)[0].mean() < 0.85 * misses(free, position)[0].mean()
    assert not wrong.ok.any()


def test_a_guess_gives_the_order_and_too_few_magnets_are_not_ok(rng):
    position, moment = wandering(rng, 3, 5)
    tracker, readings = Tracker(GRID, magnets=3), read(rng, position, moment)
    tracker.reset(HOMES[[2, 0, 1]])
    np.testing.assert_allclose(tracker.follow(readings).position, position[:, [2, 0, 1]], atol=1e-3)
    assert not Tracker(GRID, magnets=2).follow(readings).ok.any()


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (GRID, {"magnets": 9}, "from 1 to 8"),
        (GRID, {"magnets": 2, "moment": [1, 2, 3]}, "moment"),
        (GRID, {"moment": 0}, "moment"),
        (BOARD, {"magnets": 8}, "need 51 channels, got 48"),
    ],
)
def test_bad_input_is_named(points, options, message):
    with pytest.raises(InputError, match=message):
        Tracker(points, **options)
