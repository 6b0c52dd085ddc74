"""Benches from fields that no built-in one covers, written from the manual alone."""

import numpy as np
import pytest

import magtwin
import solvers
import twin
from solvers.scores import SCORES
from twin.tables import read_readings

BARS = {"a": -40, "b": 0, "c": 40}
BUSBARS = (
    "".join(
        f"""
        [sources.{name}]
        kind = "polyline"
        vertices_mm = [[{x}, -1000, 0], [{x}, 1000, 0]]
        current_kA = {{ uniform = [-0.2, 0.2], per = "placement" }}
        """
        for name, x in BARS.items()
    )
    + """
    [sensors.strip]
    kind = "magnetometer"
    grid = [6, 1]
    pitch_mm = 20
    centre_mm = [0, 0, 15]
    axes = "xz"
    rate_kHz = 1
    noise_uT = 2

    [task]
    kind = "estimate"
    numbers = { a = "sources.a.current", b = "sources.b.current", c = "sources.c.current" }
    """
)

HEART_PHANTOM = """
[sources.heart]
kind = "dipole"
moment_nAm2 = [0, 0, 400]
position_mm = [0, 0, -80]
drive = { kind = "sine", frequency_Hz = 10 }

[sensors.gradiometer]
kind = "magnetometer"
axes = "z"
baseline_mm = [0, 0, 50]
rate_Hz = 500
noise_density_fT_rtHz = 50

[procedure]
steps = [{ do = "acquire", duration_s = 2 }]
"""

CUBESAT = """
[rig]
kind = "arm"
radius_mm = 100

[sources.satellite]
kind = "dipole"
mount = "rig"
moment_mAm2 = { normal = [0, 20], per = "placement" }
position_mm = { uniform = [[-40, 60, -40], [40, 140, 40]], per = "placement" }

[sensors.fluxgates]
kind = "magnetometer"
mount = "ground"
positions_mm = [[300, 0, 0], [450, 0, 0]]
rate_Hz = 2
noise_nT = 0.1

[procedure]
steps = [{ do = "move", speed_mm_s = 50 }, { do = "acquire" }]

[task]
kind = "estimate"
numbers = { mx = "sources.satellite.moment.x" }
"""

LEVEL_GAUGE = """
[sources.float]
kind = "ring"
inner_radius_mm = 8
outer_radius_mm = 13
length_mm = 6
polarization_T = [0, 0, 0.39]
position_mm = [
    { normal = [0, 0.5], per = "placement" },
    { normal = [0, 0.5], per = "placement" },
    { uniform = [-100, 100], per = "placement" },
]

[sensors.chain]
kind = "magnetometer"
grid = [1, 1, 8]
pitch_mm = 30
axes = "z"
rate_Hz = 10
noise_uT = 10
gain_percent = { normal = [0, 1], per = "unit" }
offset_uT = { normal = [0, 50], per = "unit" }

[task]
kind = "estimate"
numbers = { level = "sources.float.position.z" }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, changes=()):
        (tmp_path / "bench.toml").write_text(text)
        return twin.load_bench(tmp_path / "bench.toml", changes)

    return load


def test_busbars_follow_amperes_law_and_their_currents_are_found(load):
    bench = load(BUSBARS)
    runs = twin.simulate(bench, runs=20)
    across = runs.position.values[0, 0] - 1e-3 * np.array([*BARS.values()])
    currents = np.column_stack([runs[f"true_{name}"] for name in BARS])
    assert 150 < abs(currents).max() < 200
    expected = currents @ (2e-7 * 0.015 / (across**2 + 0.015**2))
    assert runs.B.values[:, 0, 0] == pytest.approx(expected, abs=8e-6)

    answers = solvers.physics(bench.nominal())(twin.without_truth(runs))
    assert answers["ok"].all()
    assert answers["b"] == pytest.approx(currents[:, 1], abs=0.5)


def test_a_gradiometer_reads_a_heart_phantom_in_femtotesla_of_noise(load):
    run = twin.simulate(load(HEART_PHANTOM), runs=1).isel(run=0, channel=0)
    amplitude = 2e-7 * 400e-9 * (0.105**-3 - 0.055**-3)
    noise = run.B - amplitude * np.sin(2 * np.pi * 10 * run.time)
    of_each_head = 50 * np.sqrt(250)
    assert 1e15 * noise.values.std() == pytest.approx(np.sqrt(2) * of_each_head, rel=0.1)


def test_a_table_tells_femtotesla_from_feet(tmp_path):
    (tmp_path / "log.csv").write_text("x_ft,y_ft,z (FT),Bx_fT,By [fT],Bz_fT\n1,2,3,10,20,30\n")
    readings = read_readings(tmp_path / "log.csv")
    assert 1e15 * readings.field.ravel() == pytest.approx([10, 20, 30])
    assert readings.position.ravel() == pytest.approx([0.3048, 0.6096, 0.9144])


def test_a_satellite_on_a_turntable_gives_its_residual_moment(load):
    scores = magtwin.validate(load(CUBESAT), "physics", runs=8).scores
    assert scores["ok_share"] == 1
    assert scores["mx_error_rms_Am2"] < 1e-5
    assert SCORES["mx_error_rms_Am2"].text(1.5e-6) == "1.50 µA·m²"


def test_a_float_that_wobbles_about_its_sensors_has_honest_intervals(load):
    # On the axis, the readings see the float's sideways play only by its square.
    scores = magtwin.validate(load(LEVEL_GAUGE), "physics", runs=200).scores
    assert scores["ok_share"] > 0.95
    assert scores["ok_coverage"] > 0.9
    assert scores["ok_wrong_share"] == 0
