import csv

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat

from twin import InputError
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
