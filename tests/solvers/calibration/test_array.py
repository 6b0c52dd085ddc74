import json

import numpy as np
import pytest

from solvers import ArrayCalibration, fit_array
from tests.solvers.dipole.truth import BOARD, EARTH, field, under_board
from twin import InputError


@pytest.fixture
def built():
    """An imperfect board's truth, and its readings at 80 poses."""
    rng = np.random.default_rng(6)
    position, moment, _ = under_board(rng, 80)
    sensors, matrices = (
        BOARD + rng.normal(0, 3e-4, (16, 3)),
        rng.normal(np.eye(3), 0.02, (16, 3, 3)),
    )
    matrices[3] = matrices[3] @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]  # Soldered a quarter turn round.
    offsets = EARTH + rng.normal(0, 1e-5, (16, 3))
    readings = (matrices @ field(sensors, position, moment)[..., None])[..., 0] + offsets
    readings += rng.normal(0, 1e-7, readings.shape)
    return ArrayCalibration((), sensors, matrices, offsets, 0.855), (readings, position, moment)


def test_recovers_each_sensor_despite_a_bad_row(built):
    truth, (readings, position, moment) = built
    readings[5], position[9] = readings[6], np.nan
    fit = fit_array(BOARD, readings, position, moment, moment=0.855)
    assert fit.ok
    np.testing.assert_allclose(fit.calibration.positions, truth.positions, atol=3e-6)
    np.testing.assert_allclose(fit.calibration.matrices, truth.matrices, atol=3e-4)
    np.testing.assert_allclose(fit.calibration.offsets, truth.offsets, atol=2e-7)
    assert fit_array(BOARD, *built[1]).calibration.moment == pytest.approx(0.855, rel=0.01)


def test_wrong_poses_one_pose_and_a_dead_axis_fail(built):
    readings, position, moment = built[1]
    assert "known poses" in fit_array(BOARD, readings, position[::-1], moment).reason
    assert not fit_array(BOARD, *(np.repeat(array[:1], 20, 0) for array in built[1])).ok
    readings[:, 4, 2] = 0
    assert "sensor 5 reads nothing" in fit_array(BOARD, readings, position, moment).reason
    with pytest.raises(InputError, match="too few poses"):
        fit_array(BOARD, readings[:5], position[:5], moment[:5])
    with pytest.raises(InputError, match="each of 16 sensors, got 2"):
        fit_array(BOARD, *built[1], names=["a", "b"])


def test_a_distant_sensor_whose_residual_is_all_noise_spoils_nothing():
    rng, points = np.random.default_rng(1), np.r_[BOARD, [[0.2, 0, 0]]]
    position, moment, _ = under_board(rng, 80)
    readings = field(points, position, moment) + rng.normal(0, 3e-6, (80, 17, 3))
    fit = fit_array(points, readings, position, moment)
    assert (fit.ok, fit.misfit[16] > 0.15) == (True, True)
    readings[:, 16] += rng.normal(0, 3e-5, (80, 3))
    assert "sensor 17 does not follow" in fit_array(points, readings, position, moment).reason


@pytest.fixture
def saved(tmp_path):
    calibration = ArrayCalibration(("ü",), BOARD[:1], np.eye(3)[None] / 3, EARTH[None], 0.8)
    calibration.save(tmp_path / "board.json")
    return calibration, tmp_path / "board.json"


def test_the_file_keeps_every_digit_and_is_not_overwritten(saved):
    calibration, path = saved
    np.testing.assert_equal(vars(ArrayCalibration.load(path)), vars(calibration))
    with pytest.raises(InputError, match="exists"):
        calibration.save(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "not a file that"),
        ({"sensors": [{"name": "a"}]}, "position_m"),
        ({"sensors": [{"name": "a", "position_m": [1, None, 3]}]}, "3 finite numbers"),
        ({"sensors": 4}, "board.json"),
    ],
)
def test_a_bad_file_is_refused(saved, change, message):
    path = saved[1]
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        ArrayCalibration.load(path)
