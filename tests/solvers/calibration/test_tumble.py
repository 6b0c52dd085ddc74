import numpy as np
import pytest

from solvers import calibrate_tumble, fit_tumble
from tests.solvers.dipole.truth import directions
from twin import InputError

OFFSET = np.array([120.0, -300, 45])
SOFT = np.array([[1.2, 0.1, -0.05], [0.1, 0.8, 0.15], [-0.05, 0.15, 1.0]])


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def tumbled(rng, units, soft=SOFT, noise=0.3):
    return 50 * units @ soft + OFFSET + rng.normal(0, noise, units.shape)


@pytest.mark.parametrize(
    ("soft", "model"),
    [(np.eye(3), "sphere"), (np.diag([1.1, 1, 0.9]), "axes"), (SOFT, "ellipsoid")],
)
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_fits_what_is_there_and_no_more(rng, soft, model, unit):
    fit = fit_tumble(unit * tumbled(rng, directions(rng, 600), soft))
    assert (fit.ok, fit.model) == (True, model)
    np.testing.assert_allclose(fit.offset / unit, OFFSET, atol=0.1)
    np.testing.assert_allclose(
        fit.matrix @ soft, np.cbrt(np.linalg.det(soft)) * np.eye(3), atol=3e-3
    )


def test_exact_readings_of_half_the_sphere_give_the_exact_ellipsoid(rng):
    units = directions(rng, 300)
    fit = fit_tumble(tumbled(rng, units[units[:, 2] > 0], noise=0))
    assert fit.ok
    np.testing.assert_allclose(fit.offset, OFFSET, rtol=1e-6)


def test_spikes_and_gaps_are_left_out(rng):
    raw = tumbled(rng, directions(rng, 500))
    raw[7], raw[90], raw[200, 1], raw[300] = 32767, 0, np.nan, raw[300] + 40
    fit = fit_tumble(raw)
    assert np.flatnonzero(~fit.used).tolist() == [7, 90, 200, 300]
    np.testing.assert_allclose(fit.offset, OFFSET, atol=0.1)


@pytest.mark.parametrize("step", [1e-9, 0.5])
def test_clipped_rows_are_left_out_but_coarse_steps_are_not(rng, step):
    raw = step * np.round(tumbled(rng, directions(rng, 2000)) / step)
    assert not fit_tumble(raw).clipped.any()
    fit = fit_tumble(raw.clip(-330, 150))
    assert fit.ok
    np.testing.assert_array_equal(fit.clipped, ((raw <= -330) | (raw >= 150)).any(axis=1))
    assert np.linalg.norm(fit.offset - OFFSET) < 3 * fit.offset_error < 0.5


def test_a_field_a_thousand_times_the_earths_is_implausible(rng, tmp_path):
    raw = 1e3 * tumbled(rng, directions(rng, 200))
    np.savetxt(tmp_path / "log.csv", raw, delimiter=",", header="Bx_uT,By_uT,Bz_uT", comments="")
    assert "implausible" in calibrate_tumble(tmp_path / "log.csv").reason


TURN = np.linspace(0, 40, 800)
FLAT = np.c_[0.5 * np.cos(TURN), 0.5 * np.sin(TURN), np.full(800, -0.87)]


@pytest.mark.parametrize("noise", [0, 0.05, 1])
@pytest.mark.parametrize("units", [FLAT, np.tile([0.0, 0, 1], (800, 1))], ids=["spun", "at rest"])
def test_too_little_turning_fails(rng, units, noise):
    assert not fit_tumble(tumbled(rng, units, noise=noise)).ok


@pytest.mark.parametrize(("lowest", "share"), [(0.5, 1), (0.8, 0.3)])
def test_a_cap_of_an_ellipsoid_is_not_taken_for_another_sphere(rng, lowest, share):
    units = directions(rng, 1000)
    soft = np.eye(3) + share * (SOFT - np.eye(3))
    fit = fit_tumble(tumbled(rng, units[units[:, 2] > lowest], soft))
    assert not fit.ok or np.linalg.norm(fit.offset - OFFSET) < 2.5 * fit.offset_error


def test_too_few_readings():
    with pytest.raises(InputError, match="too few"):
        fit_tumble(np.eye(3))


@pytest.mark.parametrize(("name", "baseline"), [("qmc5883l.csv", 0.0280), ("counts.txt", 0.0206)])
def test_real_tumbles_reach_the_baseline(cli, data, name, baseline):
    outcome = cli("calibrate", "tumble", data / "tumble" / name, "--json")
    result = outcome.json
    assert (outcome.status, result["ok"]) == (0, True)
    lines = (data / "tumble" / name).read_text().replace(",", " ").splitlines()
    raw = np.loadtxt(lines[3:] if name.endswith("csv") else lines)
    sizes = np.linalg.norm((raw - result["offset"]) @ np.transpose(result["matrix"]), axis=1)
    assert [result["scatter"], sizes.std() / sizes.mean()] == pytest.approx(
        [baseline] * 2, rel=0.03
    )


def test_a_real_log_that_fits_no_ellipsoid_fails(cli, data):
    outcome = cli("calibrate", "tumble", data / "tumble" / "phone-bad.txt", "--json")
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert outcome.json["scatter"] > 0.15


def test_the_offset_of_a_real_attached_magnet(data):
    path, truth = data / "tracked-sensor" / "attached_32.csv", [-6.71, -1.56, 57.90]
    with pytest.warns(UserWarning, match="offset changes"):
        whole = calibrate_tumble(path)
    for fit in (whole, calibrate_tumble(path, start=44, stop=92)):
        assert (fit.ok, fit.model, fit.unit) == (True, "sphere", "uT")
        assert np.linalg.norm(fit.offset - truth) < 1


@pytest.mark.parametrize(("turns", "status"), [(2, 0), (0.5, 1)])
def test_level_turns_give_the_horizontal_and_leave_the_vertical_unknown(cli, turns, status):
    heading = np.linspace(0, 2 * np.pi * turns, 200)
    ring = np.c_[15 + 20 * np.cos(heading), 7 + 18 * np.sin(heading), np.full(200, -40)]
    np.savetxt("drive.txt", ring + np.random.default_rng(0).normal(0, 0.2, ring.shape))
    done = cli("calibrate", "tumble", "drive.txt", "--json")
    assert (done.status, done.json["model"], done.json["offset"][2]) == (status, "level", None)
    if not status:
        np.testing.assert_allclose(done.json["offset"][:2], [15, 7], atol=0.06)
        gains = np.diag(done.json["matrix"])
        assert (gains[1] / gains[0], gains[2]) == pytest.approx((20 / 18, 1), abs=0.005)


def test_clipped_rows_do_not_flatten_the_ring_of_level_turns(rng, tmp_path):
    heading = np.linspace(0, 4 * np.pi, 400)
    ring = np.c_[15 + 20 * np.cos(heading), 7 + 18 * np.sin(heading), np.full(400, -20)]
    np.savetxt(tmp_path / "drive.txt", (ring + rng.normal(0, 0.4, ring.shape)).clip(-31, 31))
    with pytest.warns(UserWarning, match="the sensor clips"):
        fit = calibrate_tumble(tmp_path / "drive.txt")
    assert (fit.ok, fit.model) == (True, "level")
    assert np.linalg.norm(fit.offset[:2] - [15, 7]) < 3 * fit.offset_error < 0.4
