from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.solvers.dipole.truth import BOARD, EARTH, rms_distance, under_board

CHANNELS = [f"s{n}_B{axis}_uT" for n in range(1, 17) for axis in "xyz"]


@pytest.fixture
def real(data):
    return data / "magnet-array"


def locate_table(cli, table, sensors, *options):
    table.to_csv("readings.csv", index=False)
    return cli("locate", "readings.csv", "--sensors", sensors, "--json", *options)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_real_tracks(cli, real, number):
    table, sensors = pd.read_csv(real / f"track{number}.csv"), real / "sensors.csv"
    known = table[["true_x_mm", "true_y_mm", "true_z_mm"]].to_numpy() / 1e3
    result = locate_table(cli, table, sensors).json
    assert all(result["ok"])
    assert result["background"] == "none"
    assert rms_distance(result["position_m"], known) == pytest.approx(
        result["reference_error_rms_m"]
    )
    assert result["reference_error_rms_m"] < 1.4e-3
    assert locate_table(cli, table[CHANNELS], sensors).json["position_m"] == result["position_m"]
    for divisor in (1, 20):
        raw = locate_table(cli, table[CHANNELS] / divisor + np.tile(EARTH * 1e6, 16), sensors).json
        assert (all(raw["ok"]), raw["background"]) == (True, "uniform")
        assert rms_distance(raw["position_m"], known) < 1.4e-3
    expected = np.sqrt(np.mean(np.square(result["position_error_m"])))
    assert expected == pytest.approx(result["reference_error_rms_m"], rel=0.15)
    corrected = locate_table(cli, table, sensors, "--self-calibrate").json
    assert corrected["reference_error_rms_m"] < 0.4e-3


@pytest.mark.parametrize(("offset", "background"), [(0, "uniform"), (100, "per-sensor")])
def test_four_close_real_sensors_with_raw_readings(cli, real, offset, background):
    table = pd.read_csv(real / "track3.csv")
    table[CHANNELS] = table[CHANNELS] / 20 + np.tile(EARTH * 1e6, 16)
    table[CHANNELS] += np.random.default_rng(0).normal(0, offset, 48)
    table = table.filter(regex="^(s(6|7|10|11)_|true)")
    result = locate_table(cli, table, real / "sensors.csv").json
    assert result["background"] == background
    assert result["reference_error_rms_m"] < 3.5e-3


def test_calibrated_on_two_real_tracks_the_third_is_closer(cli, real):
    sensors = "--sensors", real / "sensors.csv"
    calibrate = "calibrate", "array", real / "track1.csv", real / "track2.csv", *sensors
    assert cli(*calibrate, "--out", "board.json").status == 0
    assert cli(*calibrate, "--out", "board.json").status == 2
    for extra in (sensors, ()):
        result = cli("locate", real / "track3.csv", "--calibration", "board.json", "--json", *extra)
        assert all(result.json["ok"])
        assert result.json["reference_error_rms_m"] < 0.3e-3


def test_real_poses_close_together_still_improve_on_the_nominal_array(cli, real):
    pd.read_csv(real / "track1.csv")[:21].to_csv("few.csv", index=False)
    cli("calibrate", "array", "few.csv", "--sensors", real / "sensors.csv", "--out", "board.json")
    result = cli("locate", real / "track3.csv", "--calibration", "board.json", "--json").json
    assert result["reference_error_rms_m"] < 1.1e-3


@pytest.fixture
def made(cli):
    """Positions and a table of readings, beside a sensors.csv in reverse order."""
    position, _, readings = under_board(np.random.default_rng(7), 6, errors=0.003)
    names = pd.Index([f"s{n}" for n in range(1, 17)], name="sensor")
    pd.DataFrame(BOARD, names, ["x_m", "y_m", "z_m"])[::-1].to_csv("sensors.csv")
    return position, pd.DataFrame(readings.reshape(6, -1) * 1e6, columns=CHANNELS)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_bad_row_costs_no_other(cli, made):
    position, table = made
    table.iloc[2, 7] = np.nan
    outcome = locate_table(cli, table, "sensors.csv")
    assert (outcome.status, outcome.json["ok"]) == (0, [True, True, False, True, True, True])
    assert "line 4" in outcome.err
    assert rms_distance(outcome.json["position_m"], position) < 5e-4


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dead_sensor_is_left_out(cli, made):
    made[1]["s4_By_uT"] = np.nan
    assert all(locate_table(cli, made[1], "sensors.csv").json["ok"])


def test_no_magnet_exits_with_1(cli, made):
    table = 0 * made[1] + np.random.default_rng(0).normal(30, 1, (6, 48))
    assert locate_table(cli, table, "sensors.csv").status == 1


def test_readings_with_the_magnet_away_remove_each_sensors_offset(cli, made):
    position, table = made
    offsets = np.random.default_rng(0).normal(0, 500, 48)
    (0 * table + offsets).to_csv("empty.csv", index=False)
    result = locate_table(cli, table + offsets, "sensors.csv", "--background", "empty.csv").json
    assert result["background"] == "given"
    assert rms_distance(result["position_m"], position) < 5e-4


def test_out_is_written_once(cli, made):
    position, table = made
    assert locate_table(cli, table, "sensors.csv", "--out", "track.csv").status == 0
    written = pd.read_csv("track.csv")[[f"position_{axis}_m" for axis in "xyz"]]
    assert rms_distance(written, position) < 5e-4
    assert "exists" in locate_table(cli, table, "sensors.csv", "--out", "track.csv").err
    assert "6 of 6 rows are ok" in cli("locate", "readings.csv", "--sensors", "sensors.csv").out


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (6, ("--sensors", "sensors.csv"), "readings.csv: too few sensors"),
        (48, ("--sensors", "absent.csv"), "absent.csv"),
        (48, (), "--sensors"),
        (48, ("--sensors", "sensors.csv", "--background", "nome"), "nor one of auto"),
        (48, ("--calibration", "sensors.csv"), "not a calibration file"),
    ],
)
def test_bad_input_gets_one_line(cli, made, columns, options, message):
    made[1].iloc[:, :columns].to_csv("readings.csv", index=False)
    outcome = cli("locate", "readings.csv", *options)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


def test_mislisted_sensors_are_named_and_left_out(cli):
    position, _, readings = under_board(np.random.default_rng(7), 30)
    table = pd.DataFrame(readings.reshape(30, -1) * 1e6, columns=CHANNELS)
    names = pd.Index([f"s{n}" for n in (15, *range(2, 8), 1, *range(9, 15), 8, 16)], name="sensor")
    pd.DataFrame(BOARD, names, ["x_m", "y_m", "z_m"]).to_csv("sensors.csv")
    outcome = locate_table(cli, table, "sensors.csv")
    assert "sensors s1, s8 and s15 disagrees" in outcome.err
    assert (outcome.json["left_out"], all(outcome.json["ok"])) == (["s1", "s8", "s15"], True)
    assert rms_distance(outcome.json["position_m"], position) < 1e-3


@pytest.mark.parametrize(
    ("signs", "unit", "message"),
    [
        ((-1, 1, 1), "_mm", "only 0 of 63 rows are ok"),
        ((1, 1, -1), "_mm", "from the table's own known positions"),
        ((1, 1, 1), "_m", "implausible"),
    ],
)
def test_a_real_track_with_a_wrong_sign_or_unit_exits_with_1(cli, real, signs, unit, message):
    table = pd.read_csv(real / "track3.csv")
    table[CHANNELS] *= np.tile(signs, 16)
    Path("sensors.csv").write_text((real / "sensors.csv").read_text().replace("_mm", unit))
    outcome = locate_table(cli, table, "sensors.csv")
    assert (outcome.status, any(outcome.json["ok"])) == (1, False)
    assert message in outcome.err
    assert signs[2] > 0 or all(message in reason for reason in outcome.json["reason"])


def test_two_real_magnets(cli, real):
    tracks = real / "track1.csv", real / "track2.csv"
    cli("calibrate", "array", *tracks, "--sensors", real / "sensors.csv", "--out", "board.json")
    table = pd.read_csv(real / "track3.csv")
    pairs = np.random.default_rng(0).integers(63, size=(80, 2))
    known = table[["true_x_mm", "true_y_mm", "true_z_mm"]].to_numpy()[pairs] / 1e3
    apart = np.linalg.norm(known[:, 0] - known[:, 1], axis=1) >= 0.025
    pd.DataFrame(table[CHANNELS].to_numpy()[pairs].sum(axis=1), columns=CHANNELS).to_csv(
        "two.csv", index=False
    )
    options = "--calibration", "board.json", "--magnets", 2, "--moment-am2", 0.855
    result = cli("locate", "two.csv", *options, "--json", "--out", "track.csv").json
    found, ok = np.array(result["position_m"]), np.array(result["ok"])
    misses = np.min(
        [((found - it) ** 2).sum(axis=2).mean(axis=1) for it in (known, known[:, ::-1])], axis=0
    )
    assert ok[apart].mean() > 0.85
    assert np.sqrt(misses[apart].mean()) < 1.3e-3
    assert np.sqrt(misses[ok].max()) < 5e-3
    assert pd.read_csv("track.csv")["magnet2_position_z_m"].to_numpy() == pytest.approx(
        found[:, 1, 2]
    )
    assert cli("locate", "two.csv", *options).out.count("yes") == 2 * ok.sum()
