from pathlib import Path

import numpy as np
import pytest

WINDOWS = [(), ("--start-s", 40, "--stop-s", 140)]


@pytest.mark.parametrize("window", WINDOWS)
def test_the_dipole_of_a_real_pass_is_found(cli, data, window):
    outcome = cli("survey", "pass", data / "tracked-sensor" / "pass_28.csv", "--json", *window)
    assert (outcome.status, outcome.json["ok"]) == (0, True)
    np.testing.assert_allclose(outcome.json["position_m"], [0.091, -0.514, 1.213], atol=0.006)
    assert np.linalg.norm(outcome.json["moment_Am2"]) == pytest.approx(0.043, rel=0.1)
    assert 0.014 < outcome.json["lag_s"] < 0.017


def test_none_is_found_without_a_close_pass(cli, data):
    outcome = cli("survey", "pass", data / "tracked-sensor" / "quiet_31.csv", "--report", "r.html")
    assert (outcome.status, "Found no dipole" in outcome.out) == (1, True)
    assert "not trusted" in Path("r.html").read_text(encoding="utf-8")


def test_the_depth_of_a_real_bar_comes_with_its_interval_and_residual(cli, data):
    table = data / "rebar" / "rebar_2019.csv", "--unit", "nT", "--length-unit", "m"
    result = cli("survey", "profile", *table, "--report", "bar.html", "--json").json
    low, high = result["depth_interval_m"]
    assert result["ok"]
    assert 1.8 < low < 2.20 < high < 2.8
    page = Path("bar.html").read_text(encoding="utf-8")
    assert "residual" in page
    assert "data:image/png" in page
    assert cli("survey", "profile", *table, "--report", "bar.html").status == 2


def test_a_table_without_positions_is_refused(cli):
    Path("log.csv").write_text("Bx_uT,By_uT,Bz_uT\n" + "1,2,3\n" * 30)
    outcome = cli("survey", "pass", "log.csv")
    assert (outcome.status, "x_m" in outcome.err) == (2, True)
