"""Surveys made with magpylib are mapped, and their targets found, whatever spoils the readings."""

import json
from pathlib import Path

import magpylib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import magtwin
import solvers
import twin
from twin.tables import write_table

EARTH = 49e-6 * np.array([0.05, 0.42, -0.906]) / np.linalg.norm([0.05, 0.42, -0.906])
PLACES = np.array([[2.6, 2.9, -0.6], [5.6, 5.2, -0.9]])
MOMENTS = np.array([[0.1, 0.3, -0.5], [-0.4, 0.2, -0.3]])
TIME = np.arange(17 * 40) / 10


def walked(time=TIME):
    """17 lines, 8 m long and 0.5 m apart, to and fro at 2 m/s."""
    line, along = np.divmod(np.maximum(2 * time, 0) + 1e-9, 8)
    return np.c_[np.where(line % 2, 8 - along, along), line / 2, np.full(len(time), 0.4)]


def field(points, places=PLACES, moments=MOMENTS, earth=EARTH):
    dipoles = [
        magpylib.misc.Dipole(position=p, moment=m) for p, m in zip(places, moments, strict=True)
    ]
    return earth + magpylib.getB(dipoles, points, sumup=True)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 1e-10, (len(TIME), *shape))


def total(points, *dipoles, seed=0, **more):
    return np.linalg.norm(field(points, *dipoles, **more), axis=1) + noise(seed=seed)


def assert_found(targets, places=PLACES, moments=MOMENTS, within=0.02):
    targets = sorted(targets, key=lambda it: it.position[0])
    assert [it.reason for it in targets] == [""] * len(places)
    assert_allclose([it.position for it in targets], places, atol=within)
    assert_allclose([it.moment for it in targets], moments, atol=2 * within)


def saved(path, **columns):
    place = dict(zip(("x_m", "y_m", "z_m"), walked().T, strict=True))
    write_table(path, {"t_s": TIME, **place, **columns})
    return path


def test_regional_field_lag_stripes_and_spikes_are_taken_out():
    points = walked(TIME - 0.12)
    readings = total(points) + 2e-9 * points[:, 0] + 3e-9 * (TIME // 4 % 2)
    readings[[100, 333]] += 1e-6
    survey = solvers.map_survey(walked(), readings, time=TIME)
    assert_found(survey.targets, within=0.03)
    assert survey.lag == pytest.approx(0.12, abs=0.005)
    assert survey.heading_error == pytest.approx(1.5e-9, rel=0.15)
    assert (survey.spikes, survey.lines) == (2, 17)
    assert_allclose(survey.direction, EARTH / 49e-6, atol=0.08)  # Seeds scatter it by 0.02.
    grid = survey.anomaly
    nodes = np.stack(np.broadcast_arrays(grid.x, grid.y[:, None], 0.4), axis=-1)
    truth = np.linalg.norm(field(nodes), axis=-1) - 49e-6
    assert np.nanstd(grid.values - truth) < 0.03 * truth.std()


def test_anomalies_that_overlap_are_separated():
    places = np.array([[3.6, 4.0, -0.7], [4.5, 4.2, -0.8]])  # Closer together than they are deep.
    survey = solvers.map_survey(walked(), total(walked(), places), direction=EARTH, height=0.4)
    assert_found(survey.targets, places, within=0.04)
    assert_allclose(sorted(it.depth for it in survey.targets), [0.7, 0.8], atol=0.04)


@pytest.mark.parametrize("seed", [1, 6, 8])  # On the last two, some bumps fit as dipoles.
def test_rough_ground_is_no_target(seed):
    rough = gaussian_filter(np.random.default_rng(seed).normal(size=(41, 41)), 3)
    x, y, _ = np.round(walked() * 5).astype(int).T
    ground = 1e-9 * rough[x, y] / rough.std()
    assert solvers.map_survey(walked(), 49e-6 + noise()).targets == ()
    survey = solvers.map_survey(walked(), total(walked()) + ground, direction=EARTH)
    assert_found([it for it in survey.targets if it.ok], within=0.1)


def test_readings_in_no_order():
    order = np.random.default_rng(0).permutation(len(TIME))
    assert_found(
        solvers.map_survey(walked()[order], total(walked())[order], direction=EARTH).targets
    )


@pytest.mark.parametrize("wobble", [0, 2])
def test_vector_survey(tmp_path, wobble):
    """Steady axes are fitted one by one; of a wobbling sensor only the magnitude serves."""
    turns = Rotation.from_rotvec(noise(3, seed=5) * 1e10 * wobble, degrees=True)
    path = saved(tmp_path / "survey.csv", B_T=turns.apply(field(walked())) + noise(3))
    assert_found(solvers.survey_map(path).targets)


def test_gradiometer_cancels_a_storm(tmp_path):
    storm = np.cumsum(noise(seed=9)) * 30
    lower, upper = (total(walked() + np.r_[0, 0, up], seed=int(2 * up)) + storm for up in (0, 0.5))
    path = saved(tmp_path / "survey.csv", TOP_RDG=upper * 1e9, BOTTOM_RDG=lower * 1e9)
    with pytest.raises(twin.InputError, match="--separation-m"):
        solvers.survey_map(path)
    assert_found(solvers.survey_map(path, separation=0.5).targets, within=0.03)


def test_array_turns_with_the_line(tmp_path):
    left = np.outer(np.where(TIME // 4 % 2, -1, 1), [0, 0.12, 0])
    readings = {
        f"{name}_B_T": total(walked() + left * side, seed=side + 1)
        for name, side in (("port", 1), ("star", -1))
    }
    (tmp_path / "sensors.csv").write_text("sensor,x_m,y_m,z_m\nport,0,0.12,0\nstar,0,-0.12,0\n")
    survey = solvers.survey_map(
        saved(tmp_path / "survey.csv", **readings), sensors=tmp_path / "sensors.csv"
    )
    assert_found(survey.targets)


def test_command_with_latitudes_slow_fixes_and_a_base_station(cli):
    def storm(time):
        return 2e-8 * np.sin(time / 1.5)

    earth = twin.earth_field(-34, 151, date=2024.2)
    east, north, _ = walked().T
    # Metres in a degree on WGS 84 at 34° south. A fix comes with every other reading.
    fixes = np.where(np.arange(len(TIME)) % 40 % 2 & (np.arange(len(TIME)) % 40 < 39), np.nan, 1)
    start = np.datetime64("2024-03-01T10:59:30")
    columns = {
        "time": (start + (TIME * 1000).round().astype("timedelta64[ms]")).astype(str),
        "latitude": (-34 + north / 110_922.4) * fixes,
        "longitude": (151 + east / 92_384.8) * fixes,
        "B_total_nT": (total(walked(), earth=earth) + storm(TIME)) * 1e9,
    }
    write_table("survey.csv", columns)
    seconds = np.arange(-10, 80, 0.2).round(1)
    clock = np.where(seconds < 30, 105930 + seconds, 110000 + seconds - 30)
    lines = [
        f"{t:.1f} {57e3 + storm(s) * 1e9:.2f} 99\n" for t, s in zip(clock, seconds, strict=True)
    ]
    Path("base.txt").write_text("/Gem Systems GSM-19\n/time nT sq\n" + "".join(lines))
    Path("short.txt").write_text("/Gem Systems GSM-19\n/time nT sq\n" + "".join(lines[:100]))

    done = cli("survey", "map", "survey.csv", "--base", "base.txt", "--out", "map", "--json")
    targets = sorted(done.json["targets"], key=lambda it: it["position_m"])
    assert (done.status, [it["ok"] for it in targets]) == (0, [True, True])
    assert_allclose([it["position_m"] for it in targets], PLACES - [0, 0, 0.4], atol=0.02)
    assert_allclose([it["moment_Am2"] for it in targets], MOMENTS, atol=0.04)
    points = [
        it["geometry"]["coordinates"]
        for it in json.loads(Path("map/targets.geojson").read_text())["features"]
    ]
    assert_allclose(sorted(points), [151, -34] + PLACES[:, :2] / [92_384.8, 110_922.4], 0, 3e-7)
    assert len(twin.tables.read_table("map/targets.csv")) == 2
    assert Path("map/report.html").read_text().count("data:image/png") == 2
    assert (
        "does not cover the survey" in cli("survey", "map", "survey.csv", "--base", "short.txt").err
    )
    assert "exists" in cli("survey", "map", "survey.csv", "--out", "map").err


def test_a_survey_with_nothing_in_it_writes_empty_lists(cli):
    done = cli("survey", "map", saved("survey.csv", B_T=49e-6 + noise()), "--out", "map", "--json")
    assert (done.status, done.json["targets"]) == (0, [])
    assert Path("map/targets.csv").read_text().count("\n") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t_s,B_nT\n" + "".join(f"{i},5\n" for i in range(99)), "needs each reading's position"),
        ("x_m,y_m,B_nT\n" + "".join(f"{i},{i},5\n" for i in range(99)), "use survey profile"),
        ("x_m,y_m,B_nT\n1,2,3\n", "needs 30 readings"),
    ],
)
def test_what_is_no_survey_is_refused(cli, text, message):
    Path("survey.csv").write_text(text)
    done = cli("survey", "map", "survey.csv")
    assert done.status == 2 and message in done.err


def test_show_draws_a_raster_as_a_map(tmp_path):
    assert (
        magtwin.show(saved(tmp_path / "survey.csv", B_T=total(walked())))
        .facts["Map"]
        .startswith("7.9")
    )
    assert magtwin.show(twin.simulate("uxo-survey", 1)).facts["Map"].startswith("12")


def flown(time, seed, headings=True):
    """A drone's attitude, and what its magnet, its iron and its eddy currents add at the sensor."""
    phases = np.random.default_rng(seed).uniform(0, 6, 3)
    angles = 10 * np.sin(time[:, None] * [0.9, 1.3, 1.9] + phases)
    angles[:, 0] += (
        90 * headings * np.interp(time, [0, 27, 33, 57, 63, 87, 93], [0, 0, 1, 1, 2, 2, 3])
    )
    turns = Rotation.from_euler("ZYX", angles, degrees=True)
    seen = turns.inv().apply(EARTH)
    iron = np.array([[2, 1, 0], [1, -1, 0.5], [0, 0.5, 3]]) * 1e-4
    own = [4e-8, -2e-8, 3e-8] + seen @ iron - 0.2 * np.gradient(seen, time, axis=0) @ iron
    compass = (
        seen * [1.01, 0.99, 1]
        + [2e-7, 0, -1e-7]
        + np.random.default_rng(seed).normal(0, 1e-9, seen.shape)
    )
    return turns, own, compass


def test_platform_is_calibrated_on_one_flight_and_compensated_on_another(cli):
    time = np.arange(1200) / 10
    turns, own, compass = flown(time, 1)
    readings = np.linalg.norm(turns.inv().apply(EARTH) + own, axis=1) + 2e-9 * np.sin(time / 40)
    readings += np.random.default_rng(2).normal(0, 1e-10, len(time))
    write_table("flight.csv", {"t_s": time, "B_total_T": readings, "compass_T": compass})
    done = cli("calibrate", "platform", "flight.csv", "--out", "drone.json", "--json")
    assert done.json["before_T"] > 5e-9 and done.json["after_T"] == pytest.approx(1e-10, rel=0.2)

    turns, own, compass = flown(TIME, 3, headings=False)
    readings = np.linalg.norm(turns.inv().apply(field(walked())) + own, axis=1) + noise()
    path = saved("survey.csv", B_total_T=readings, compass_T=compass)
    survey = solvers.survey_map(path, platform="drone.json")
    assert_found(survey.targets)
    assert np.nanstd(survey.residual.values) < 1e-10 and survey.noise < 1.3e-10


def test_a_flight_with_no_manoeuvres_is_not_a_calibration(cli):
    write_table(
        "flight.csv", {"t_s": TIME, "B_total_T": 49e-6 + noise(), "compass_T": EARTH + noise(3)}
    )
    done = cli("calibrate", "platform", "flight.csv", "--out", "drone.json")
    assert done.status == 1 and "four headings" in done.err and not Path("drone.json").exists()


def test_physics_lists_the_targets_of_the_bench():
    scores = magtwin.validate("uxo-survey", "physics", runs=3, seed=3).scores
    assert scores["precision"] == 1 and scores["recall"] > 0.8
    assert scores["position_error_median_m"] < 0.1
