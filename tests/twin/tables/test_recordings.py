"""Tables become recordings, and recordings become tables, with nothing lost."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import twin
from twin.tables import read_readings, read_sensors


@pytest.mark.parametrize("name", ["magnet-array", "coil-map", "iron-balls", "galvanometer"])
def test_exported_csv_loads_as_the_recording(tmp_path, name):
    bench = twin.load_bench(name)
    original = twin.simulate(bench, runs=[-1, 0, 1] if name == "iron-balls" else 2)
    loaded = twin.load_recording(twin.export(original, tmp_path / "runs.csv"), bench)
    secret = [key for key in original.variables if key.startswith("true_")]
    for key, variable in original.drop_vars(secret).variables.items():
        assert loaded[key].dims == variable.dims
        if key == "reference_axis":
            assert_allclose(loaded[key], variable, rtol=1e-14)
        else:
            assert_array_equal(loaded[key], variable, err_msg=key)
    assert not [key for key in loaded if key.startswith("true_")]
    if name == "iron-balls":
        assert_array_equal(loaded["reference_class"], original["true_class"])
        assert_array_equal(loaded["reference_position"], original["true_position"])


def test_real_track_has_a_run_for_each_pose(data):
    recording = twin.load_recording(
        data / "magnet-array/track1.csv", twin.load_bench("magnet-array")
    )
    assert recording["B"].shape == (63, 1, 48)
    assert recording["B"].sel(channel="s2_Bx")[0, 0] == pytest.approx(5013.86e-6)
    assert_allclose(recording["reference_position"][0], [0.014086, 0.003096, -0.022452])


def test_table_without_a_bench_is_one_run(data):
    recording = twin.load_recording(data / "phone-and-imu/phyphox.csv")
    assert list(recording["channel"].values) == ["s1_Bx", "s1_By", "s1_Bz"]
    assert recording["valid"].sum() == recording["length"][0] == 3000


def test_table_that_lacks_a_sensor_of_the_bench_is_refused(data):
    with pytest.raises(twin.InputError, match=r"sensor s1, s2.* is not in .*phyphox"):
        twin.load_recording(data / "phone-and-imu/phyphox.csv", twin.load_bench("magnet-array"))


def test_own_recording_reads_as_readings_and_sensors(tmp_path):
    recording = twin.simulate("magnet-array", runs=5)
    twin.save_recording(recording, tmp_path / "runs.nc")
    readings = read_readings(tmp_path / "runs.nc")
    assert_array_equal(readings.field.reshape(5, 1, 48), recording["B"])
    assert_array_equal(readings.reference_position, recording["reference_position"])
    positions = read_sensors(tmp_path / "runs.nc").matching(readings).positions
    assert_array_equal(positions, recording["position"][::3])


def test_locate_takes_own_recording_with_its_sensors(cli):
    recording = twin.simulate("magnet-array", runs=5)
    twin.save_recording(recording, "runs.nc")
    located = cli("locate", "runs.nc", "--json").json["position_m"]
    assert_allclose(located, recording["true_position"], atol=3e-3)


def test_export_command_writes_each_format(cli, tmp_path):
    recording = twin.simulate("magnet-array", runs=5)
    twin.save_recording(recording, "runs.nc")
    for name in ("runs.npz", "runs.mat"):
        assert cli("export", "runs.nc", "--out", name, "--runs", 3, "--json").json == {"out": name}
    with np.load("runs.npz", allow_pickle=False) as arrays:
        assert_array_equal(arrays["B"], recording["B"][:3])
        assert twin.parse_bench(str(arrays["bench"])) == twin.bench_of(recording)
    assert_array_equal(loadmat("runs.mat")["B"], recording["B"][:3])
    assert cli("export", "runs.nc", "--out", "runs.mat").status == 2


def test_export_does_not_drop_a_time_whose_unit_is_open(cli, tmp_path):
    (tmp_path / "log.csv").write_text("time,Bx_uT,By_uT,Bz_uT\n45356.5,1,2,3\n45356.75,1,2,3\n")
    assert "--time-unit" in cli("export", "log.csv", "--out", "out.npz").err
    assert cli("export", "log.csv", "--out", "out.npz", "--time-unit", "day").status == 0
    with np.load("out.npz") as arrays:
        assert_allclose(arrays["time"], [[0, 21600]])


def test_sensor_named_as_a_formula_is_exported_as_text(cli, tmp_path):
    (tmp_path / "log.csv").write_text("t_s,=evil Bx_uT,=evil By_uT,=evil Bz_uT\n0,1,2,3\n1,1,2,3\n")
    assert cli("export", "log.csv", "--out", "out.csv").status == 0
    with (tmp_path / "out.csv").open() as file:
        assert "'=evil_Bx_T" in next(csv.reader(file))


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("em-tracker", ["position"]),
        ("angle-sensor", ["angle"]),
        ("finger-tracking", ["position", "axis", "moment"]),
        ("uxo-survey", ["position"]),
    ],
)
def test_readings_and_known_answers_survive_an_export(tmp_path, name, answers):
    original = twin.simulate(bench := twin.load_bench(name), 1)
    loaded = twin.load_recording(twin.export(original, tmp_path / f"{name}.csv"), bench)
    assert_array_equal(loaded["B"], original["B"])
    for key in answers:
        found, true = loaded[f"reference_{key}"], original[f"true_{key}"]
        assert found.dims == true.dims
        np.testing.assert_allclose(found, true, rtol=1e-12)


def known_number(tmp_path, key, heading):
    bench = twin.parse_bench("""
        [sources.coil]
        kind = "loop"
        radius_mm = 10
        current_A = { uniform = [1, 2], per = "run" }
        [sources.magnet]
        kind = "dipole"
        position_mm = [0, 0, -50]
        moment_Am2 = { normal = [0, 1], per = "run" }
        [sensors.probe]
        kind = "magnetometer"
        rate_Hz = 10
        positions_mm = [[0, 0, 20]]
        [procedure]
        steps = [{ do = "acquire", samples = 1 }]
    """).changed({"task": {"kind": "estimate", "numbers": {"size": key}}})
    (path := tmp_path / "log.csv").write_text(f"Bx_uT,By_uT,Bz_uT,{heading}\n1,2,3,20\n")
    return twin.load_recording(path, bench)["reference_size"].item()


@pytest.mark.parametrize(
    ("key", "heading"),
    [
        ("sources.coil.current", "true_size_mA"),
        ("sources.coil.current", "Reference size (milliamps)"),
        ("sources.magnet.moment.z", "true_size_mAm2"),
    ],
)
def test_a_known_number_is_read_in_its_unit_and_never_without(tmp_path, key, heading):
    assert known_number(tmp_path, key, heading) == pytest.approx(0.02)
    with pytest.raises(twin.InputError, match="'true_size' names no unit"):
        known_number(tmp_path, key, "true_size")
