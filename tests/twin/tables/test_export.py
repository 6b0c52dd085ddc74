import csv
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat

import twin
from twin import InputError
from twin.schema.files import writing
from twin.tables import read_table, write_table

ARRAYS = {
    "position_m": np.array([[0.1, 1 / 3, -2e-9], [np.nan, 5, 6]]),
    "ok": np.array([True, False]),
    "sensor": np.array(["=cmd()", 'µ, "a"'], dtype=object),
    "@file": np.array([1, 2]),
}


def test_csv_keeps_every_bit_and_runs_no_formula(tmp_path):
    write_table(tmp_path / "out.csv", ARRAYS)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["position_x_m", "position_y_m", "position_z_m", "ok", "sensor", "'@file"]
    assert (first[4], second[4]) == ("'=cmd()", 'µ, "a"')
    columns = read_table(tmp_path / "out.csv").columns
    assert_array_equal(np.transpose([c.values for c in columns[:3]]), ARRAYS["position_m"])


def test_numpy_and_matlab_keep_shapes_and_text(tmp_path):
    write_table(tmp_path / "out.npz", ARRAYS)
    write_table(tmp_path / "out.mat", ARRAYS)
    with np.load(tmp_path / "out.npz", allow_pickle=False) as numpy_file:
        for saved in (numpy_file, loadmat(tmp_path / "out.mat", simplify_cells=True)):
            assert_array_equal(saved["position_m"], ARRAYS["position_m"])
            assert list(saved["sensor"]) == list(ARRAYS["sensor"])
            assert list(saved["x_file"]) == [1, 2]


def test_existing_file_and_unknown_format_are_refused(tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_table(tmp_path / "out.csv", ARRAYS)
    assert (tmp_path / "out.csv").read_text() == "mine"
    with pytest.raises(InputError, match="must end in"):
        write_table(tmp_path / "out.doc", ARRAYS)


def test_the_second_of_two_writers_to_one_name_is_refused(tmp_path):
    with pytest.raises(InputError, match="exists"), writing(tmp_path / "out.csv") as partial:
        partial.write_text("second")
        write_table(tmp_path / "out.csv", {"first": [1]})
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("out.csv", "first\n1\n")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_a_terminated_writer_leaves_no_partial_file(tmp_path):
    code = """
import signal, sys
from twin.schema.files import writing
with writing(sys.argv[1]) as partial:
    partial.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    ended = subprocess.run([sys.executable, "-c", code, tmp_path / "out.csv"])
    assert (ended.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])


def test_several_targets_are_numbered_and_an_asked_number_has_its_unit(tmp_path):
    for name, heading in [
        ("finger-tracking", "true_position_3_x_m"),
        ("angle-sensor", "true_angle_rad"),
    ]:
        path = twin.export(twin.simulate(name, 1), tmp_path / f"{name}.csv")
        assert heading in path.read_text().partition("\n")[0].split(",")


def test_a_table_keeps_its_poses(tmp_path):
    (path := tmp_path / "walk.csv").write_text(
        "t_s,B_total_nT,latitude,longitude,altitude_m\n0,5e4,50,8,100\n1,5e4,50.0001,8,101\n"
    )
    exported = twin.tables.read_readings(twin.export(path, tmp_path / "out.csv"))
    np.testing.assert_allclose(exported.position, [[0, 0, 0], [0, 11.123, 1]], atol=1e-3)
    np.testing.assert_allclose(np.degrees(exported.geodetic[1, :2]), [50.0001, 8], rtol=1e-12)
