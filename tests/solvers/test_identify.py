"""`identify` recovers what the twin drew, and what real recordings are known to hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import solvers
import twin
from solvers.identification.response import split_response
from solvers.identification.spectra import allan_deviation, band_density
from twin.tables import TableOptions, write_table

ONE_SENSOR = """
[ambient]
field_uT = [15, 3, -41]
[sensors.array]
kind = "magnetometer"
rate_Hz = 400
noise_nT = { uniform = [20, 40], per = "unit" }
[procedure]
steps = [{ do = "acquire", duration_s = 30 }]
"""
WANDERING = {
    "sensors.array.flicker_nT_rtHz": {"uniform": [4, 8], "per": "unit"},
    "sensors.array.drift_nT_s": {"normal": [0, 4], "per": "unit"},
    "sensors.array.step_nT": 15,
    "ambient.mains_nT": [80, -40, 20],
    "ambient.mains_frequency_Hz": {"uniform": [49.8, 50.2], "per": "unit"},
    "ambient.harmonics_percent": [0, 15],
}
TUMBLED = {
    "rig": {"kind": "tumble"},
    "procedure.steps": [{"do": "move", "speed_m_s": 4}, {"do": "acquire"}],
    "sensors.array.rate_Hz": 50,
    "sensors.array.noise_nT": 200,
    "sensors.array.offset_uT": {"normal": [0, 20], "per": "unit"},
    "sensors.array.gain_percent": {"normal": [0, 5], "per": "unit"},
    "sensors.array.non_orthogonality_deg": {"normal": [0, 2], "per": "unit"},
}


def one_sensor(changes=()):
    return twin.parse_bench(ONE_SENSOR).changed(changes)


def recorded(bench, seed, runs=1):
    """A recording that no longer says what bench made it."""
    return twin.simulate(bench, runs, seed).drop_attrs(deep=False)


def drawn(bench, seed, key):
    draw = bench.draw([0], seed)
    *place, name = key.split(".")
    value = getattr(draw.ambient if place == ["ambient"] else draw.sensors["array"], name)
    return np.squeeze(value)


def round_trip(bench, keys, /, seeds, runs=1, **options):
    """For each key, whether each interval holds what was drawn; and the errors."""
    covered, errors = {key: [] for key in keys}, {key: [] for key in keys}
    for seed in range(seeds):
        found = solvers.identify(recorded(bench, seed, runs), **options)
        for key in keys:
            truth, finding = drawn(bench, seed, key), found.findings[key]
            covered[key].append(finding.covers(truth))
            errors[key].append(finding.value - truth)
    coverage = {key: np.mean(hits) for key, hits in covered.items()}
    return coverage, {key: np.sqrt(np.mean(np.square(each))) for key, each in errors.items()}, found


def test_rest_round_trip():
    limits = {
        "sensors.array.noise": 0.5e-9,
        "sensors.array.flicker": 1e-9,
        "sensors.array.drift": 1e-9,
        "sensors.array.step": 1e-15,
        "ambient.mains": 1e-9,
        "ambient.mains_frequency": 3e-4,
    }
    coverage, errors, found = round_trip(one_sensor(WANDERING), limits, seeds=8)
    assert min(coverage.values()) >= 0.75, coverage
    assert np.mean(list(coverage.values())) >= 0.9
    assert all(errors[key] < limit for key, limit in limits.items()), errors
    assert_allclose(found.findings["ambient.harmonics"].value, [0, 0.15, 0, 0], atol=0.015)


def test_random_walk_is_told_from_flicker():
    bench = one_sensor({"sensors.array.walk_nT_rts": 30})
    coverage, errors, found = round_trip(bench, ["sensors.array.walk"], seeds=3)
    assert coverage["sensors.array.walk"] > 0.75
    assert errors["sensors.array.walk"] < 5e-9
    assert not found.findings["sensors.array.flicker"].shown


@pytest.mark.parametrize(
    ("taps", "poles", "is_ok"),
    [([1, 2, 1], [1], True), ([1], [1, -0.4], True), ([1] * 8, [1], False)],
)
def test_filtered_noise_is_not_taken_for_a_walk(tmp_path, taps, poles, is_ok):
    noise = signal.lfilter(taps, poles, np.random.default_rng(0).normal(size=(2100, 3)), axis=0)
    field = [18, 2, -42] + 0.5 * noise[100:] / noise[100:].std(axis=0)
    write_table(tmp_path / "rest.csv", {"t_s": np.arange(2000) / 200, "B_uT": field})
    found = solvers.identify(tmp_path / "rest.csv")
    assert_allclose(found.findings["sensors.array.noise"].value, 500e-9, rtol=0.05)
    assert not found.findings["sensors.array.walk"].shown
    assert "low-pass" in found.notes[-1]
    assert found.ok == is_ok


def test_effects_that_are_absent_are_marked_and_left_out():
    found = solvers.identify(recorded(one_sensor(), 0))
    assert set(found.bench.effects()) == {"sensors.array.noise"}
    assert "#   sensors.array.flicker: not seen; under" in found.to_toml()
    assert "#   sensors.array.gain: needs a full tumble" in found.to_toml()
    assert twin.parse_bench(found.to_toml()) == found.bench


@pytest.mark.parametrize("updates", [19.7, 25, 50, 75, 95])
def test_update_rate_counts_conversions_that_repeat(updates):
    changes = {"rate_Hz": 100, "update_rate_Hz": updates, "noise_nT": 250, "step_nT": 400}
    bench = one_sensor({"sensors.array": changes, "procedure.steps.0.duration_s": 60})
    found = solvers.identify(recorded(bench, 1))
    assert found.findings["sensors.array.update_rate"].covers(updates)
    assert found.findings["sensors.array.update_rate"].value == pytest.approx(updates, rel=1e-3)
    assert found.change_rate < 0.97 * updates
    assert_allclose(found.findings["sensors.array.noise"].value, 250e-9, rtol=0.08)
    assert not found.findings["sensors.array.flicker"].shown


def test_quiet_sensor_that_repeats_itself_is_not_taken_as_held():
    bench = one_sensor({"sensors.array": {"noise_nT": 150, "step_nT": 400}})
    assert "sensors.array.update_rate" not in solvers.identify(recorded(bench, 0)).findings


def test_aliased_mains_are_found_or_said_to_be_hidden():
    changes = {"sensors.array.rate_Hz": 100, "ambient.mains_nT": [300, 0, 100]}
    found = solvers.identify(recorded(one_sensor(changes | {"ambient.mains_frequency_Hz": 60}), 0))
    assert found.findings["ambient.mains_frequency"].value == pytest.approx(60, abs=1e-3)
    assert_allclose(found.findings["ambient.mains"].value, [3e-7, 0, 1e-7], atol=4e-9)
    found = solvers.identify(recorded(one_sensor({"sensors.array.rate_Hz": 50}), 0))
    assert "50 Hz would not show" in found.undetermined["ambient.mains"]


def test_tumble_round_trip():
    keys = [f"sensors.array.{name}" for name in ("offset", "gain", "non_orthogonality")]
    field = np.linalg.norm([15e-6, 3e-6, 41e-6])
    coverage, errors, found = round_trip(one_sensor(TUMBLED), keys, seeds=6, field=field)
    assert min(coverage.values()) >= 0.75, coverage
    assert np.all(np.array(list(errors.values())) < [30e-9, 1e-3, 1e-3]), errors
    assert_allclose(found.findings["sensors.array.noise"].value, 200e-9, rtol=0.1)
    assert "sensors.array.mounting" in found.undetermined


def test_known_poses_round_trip():
    bench = twin.load_bench(
        "magnet-array", {"sensors.array.offset_uT": {"normal": [0, 20], "per": "unit"}}
    )
    keys = [f"sensors.array.{name}" for name in ("gain", "mounting", "position_error", "offset")]
    coverage, errors, found = round_trip(
        bench, keys, 4, runs=63, bench="magnet-array", moment=0.855
    )
    assert min(coverage.values()) >= 0.8, coverage
    assert np.all(np.array(list(errors.values())) < [5e-3, 5e-3, 7e-5, 3e-6]), errors
    for key, truth in [
        ("task.reference_scatter", 0.15e-3),
        ("task.reference_tilt", np.radians(0.4)),
        ("sensors.array.noise", 4e-6),
    ]:
        finding = found.findings[key]
        assert abs(finding.value - truth) < 1.5 * (finding.high - finding.value) < 0.3 * truth
    assert not found.findings["sensors.array.gain_scatter"].shown


@pytest.mark.parametrize("scatter", [0, 0.5])
def test_known_poses_with_no_noise(scatter):
    task = {"reference_scatter_mm": scatter, "reference_tilt_deg": scatter}
    bench = twin.load_bench("magnet-array", {"sensors.array.noise": "off", "task": task})
    found = solvers.identify(recorded(bench, 1, 63), bench="magnet-array", moment=0.855).findings
    assert not found["sensors.array.noise"].shown
    assert found["task.reference_scatter"].value == pytest.approx(scatter * 1e-3, rel=0.2)
    key = "sensors.array.position_error"
    assert_allclose(found[key].value, drawn(bench, 1, key), atol=1e-7 + scatter * 4e-4)


def test_response_splits_into_what_the_twin_composes():
    errors = {
        "gain": [0.1, -0.2, -2.05],
        "mounting": [0.3, -1, 2],
        "non_orthogonality": [0.1, 0, -0.2],
    }
    sensor = twin.SENSORS["magnetometer"](rate=1, **{k: [v] for k, v in errors.items()})
    sizes, leaning, mounting = split_response(sensor.response())
    assert_allclose([sizes[0] - 1, mounting[0], leaning[0]], list(errors.values()), atol=1e-12)


def test_shuffled_poses_are_not_trusted(data, tmp_path):
    track = twin.tables.read_readings(data / "magnet-array/track1.csv")
    columns = {f"{name}_B_T": track.field[:, i] for i, name in enumerate(track.sensors)}
    poses = {"true_position_m": track.reference_position[::-1], "true_axis": track.reference_axis}
    write_table(tmp_path / "wrong.csv", columns | poses)
    found = solvers.identify(tmp_path / "wrong.csv", bench="magnet-array")
    assert "does not follow the known poses" in found.reason
    assert "NOT TO BE TRUSTED" in found.to_toml()


def test_real_held_log(data):
    found = solvers.identify(data / "phone-and-imu/xio.csv")
    assert found.change_rate == pytest.approx(19.7, abs=0.05)
    # While the sensor is turned fast no reading repeats, and they change 20.4 times a second.
    assert found.findings["sensors.array.update_rate"].value == pytest.approx(20.4, abs=0.1)
    assert_allclose(found.findings["sensors.array.noise"].value, 0.29e-6, rtol=0.1)


def test_real_rest_and_tumble_in_one_log(data):
    found = solvers.identify(data / "tumble/qmc5883l.csv", table=TableOptions(unit="8.33 nT"))
    offset = solvers.calibrate_tumble(data / "tumble/qmc5883l.csv").offset * 8.33e-9
    assert_allclose(found.findings["sensors.array.offset"].value[0], offset, atol=0.5e-6)
    assert 55 < float(found.notes[0].split()[4]) < 64  # The end of the rest.
    assert_allclose(found.findings["sensors.array.noise"].value, 21.5 * 8.33e-9, rtol=0.1)


def test_log_with_nothing_to_identify_is_refused(tmp_path):
    walk = np.random.default_rng(0).normal(0, 1, (2000, 3)).cumsum(axis=0)
    write_table(tmp_path / "walk.csv", {"t_s": np.arange(2000) / 50, "B_uT": walk})
    with pytest.raises(twin.InputError, match=r"walk.csv: no known poses.*no stretch at rest"):
        solvers.identify(tmp_path / "walk.csv")


def test_driven_coil_is_not_taken_for_noise():
    found = solvers.identify(twin.simulate("coil-map", 1))
    assert "a tone at" in found.reason


def test_spectra_agree_with_other_libraries():
    allantools = pytest.importorskip("allantools")
    values = np.random.default_rng(0).normal(0, 2, (20_000, 1))
    theirs = allantools.oadev(values[:, 0], data_type="freq", taus=[1, 10, 100])[1]
    assert_allclose(allan_deviation(values, np.array([1, 10, 100]))[:, 0], theirs, rtol=1e-9)
    assert_allclose(band_density(values, 200, np.array([10, 50, 100])), 0.2, rtol=0.03)
