"""`physics` on small benches that are unlike the built-in ones, and that once misled it."""

import pytest

import magtwin
import solvers
import twin

PROBE = """
[sources.drive]
kind = "loop"
radius_mm = 5
turns = 50
current_mA = 20
drive = { kind = "sine", frequency_kHz = 100 }

[sources.ball]
kind = "iron-ball"
mu_r = 1
radius_mm = 4
conductivity_MS_m = { uniform = [5, 58], per = "placement" }
position_mm = [0, 0, { normal = [9, 0.3], per = "placement" }]

[sensors.pickup]
kind = "pickup"
radius_mm = 3
turns = 50
centre_mm = [0, 0, 0.5]
frequencies_kHz = [100]
rate_Hz = 100
noise_uV = 2
gain_percent = { normal = [0, 0.02], per = "unit" }

[task]
kind = "estimate"
numbers = { gap = "sources.ball.position.z", sigma = "sources.ball.conductivity" }
"""

PROXIMITY_SWITCH = """
[sources.bias]
kind = "cylinder"
radius_mm = 3
length_mm = 4
position_mm = [0, 0, -3]
polarization_T = [0, 0, { normal = [1.0, 0.02], per = "unit" }]

[sources.ball]
kind = "iron-ball"
radius_mm = 2
position_mm = { uniform = [[-3, -0.3, 3], [3, 0.3, 5]], per = "placement" }

[sensors.hall]
kind = "magnetometer"
grid = [2, 1]
pitch_mm = 2
axes = "xz"
rate_Hz = 1000
noise_uT = 20

[levels]
placements_per_setup = 20

[procedure]
calibration = { runs = 4, without = ["ball"] }

[task]
kind = "locate"
target = "ball"
"""

TACTILE_PAD = """
[ambient]
strength_uT = 49
inclination_deg = 65
heading_deg = { uniform = [0, 360], per = "placement" }

[sources.magnet]
kind = "cylinder"
radius_mm = 1
length_mm = 1
polarization_T = [0, 0, { normal = [1.3, 0.02], per = "unit" }]
position_mm = { uniform = [[-1, -1, 2.5], [1, 1, 4]], per = "placement" }
rotation_deg = { normal = [0, 2], per = "placement" }

[sensors.hall]
kind = "magnetometer"
rate_Hz = 100
noise_uT = 0.1

[task]
kind = "locate"
target = "magnet"
"""

VALVE = """
[levels]
placements_per_setup = 2

[sources.coil]
kind = "solenoid"
radius_mm = 8
length_mm = 20
turns = 200
current_A = { uniform = [0.1, 1], per = "placement" }

[sources.coil.drive]
kind = "square"
frequency_Hz = 37
low = 0
duty_percent = { normal = [50, 5], per = "unit" }

[sensors.hall]
kind = "magnetometer"
grid = [3, 3]
pitch_mm = 15
centre_mm = [0, 0, 20]
rate_Hz = 1000
noise_uT = 2

[procedure]
steps = [{ do = "acquire", duration_s = 0.1 }]

[task]
kind = "estimate"
numbers = { current = "sources.coil.current" }
"""

CONVEYOR = """
[rig]
kind = "track"
start_mm = [-150, 0, 0]
end_mm = [150, 0, 0]

[sources.magnet]
kind = "dipole"
moment_mAm2 = [0, 0, { normal = [50, 5], per = "placement" }]
position_mm = { uniform = [[-50, -10, -50], [50, 10, -30]], per = "placement" }

[sensors.probe]
preset = "rm3100"
bandwidth_Hz = 20
delay_ms = { normal = [10, 3], per = "unit" }

[procedure]
steps = [{ do = "move", speed_mm_s = 300 }, { do = "acquire" }]

[task]
kind = "locate"
target = "magnet"
"""

TWO_PHASES = (
    "".join(
        f"""
        [sources.{name}]
        kind = "polyline"
        vertices_mm = [[{x}, -1000, 0], [{x}, 1000, 0]]
        current_A = {{ uniform = [10, 200], per = "placement" }}
        drive.kind = "sine"
        drive.frequency_Hz = 50
        drive.phase_deg = {{ normal = [{phase}, 15], per = "run" }}
        """
        for name, x, phase in [("a", -20, 0), ("b", 20, 120)]
    )
    + """
    [sensors.strip]
    kind = "magnetometer"
    grid = [2, 1]
    pitch_mm = 30
    centre_mm = [0, 0, 15]
    rate_Hz = 500
    noise_uT = 2

    [procedure]
    steps = [{ do = "acquire", duration_ms = 20 }]

    [task]
    kind = "estimate"
    numbers = { a = "sources.a.current", b = "sources.b.current" }
    """
)

ENCODER_HEAD = """
[sensors.hall]
kind = "magnetometer"
mount = "head"
grid = [2, 1]
pitch_mm = 1
axes = "z"
rate_Hz = 1000
noise_uT = 30
gain_percent = { normal = [0, 0.5], per = "unit" }

[task]
kind = "estimate"
numbers = { x = "frames.head.position.x" }
"""


def encoder(poles, reach_mm, height_mm=0.8):
    """A head within ± `reach_mm` of the middle of a strip, whose period is 4 mm."""
    strip = {
        f"pole{at}": {
            "kind": "cuboid",
            "size_mm": [2, 10, 1],
            "position_mm": [2 * at + 1 - poles, 0, -0.5],
            "polarization_T": [0, 0, 0.25 * (-1) ** at],
        }
        for at in range(poles)
    }
    place = [{"uniform": [-reach_mm, reach_mm], "per": "placement"}, 0, height_mm]
    return {"sources": strip, "frames.head": {"kind": "fixed", "position_mm": place}}


@pytest.fixture
def load(tmp_path):
    def load(text, changes=()):
        (tmp_path / "bench.toml").write_text(text)
        return twin.load_bench(tmp_path / "bench.toml", changes)

    return load


def assert_honest_and_near_the_bound(bench, runs, errors):
    scores, least = magtwin.validate(bench, runs=runs).scores, solvers.bound(bench, 30)
    assert scores["ok_share"] > 0.95
    assert 0.9 < scores["ok_coverage"] < 0.995
    for name in errors:
        assert 0.6 < scores[name] / least.with_errors.scores[name] < 1.5


def test_numbers_of_very_unlike_size_each_get_their_interval(load):
    assert_honest_and_near_the_bound(load(PROBE), 100, ["gap_error_rms_m", "sigma_error_rms_S_m"])


def test_a_procedure_may_ask_for_calibration_runs_alone(load):
    bench = load(PROXIMITY_SWITCH)
    assert twin.simulate(bench, runs=1, calibration=True).B.shape == (5, 1, 4)
    assert_honest_and_near_the_bound(bench, 100, ["position_error_median_m"])


def test_an_axis_with_little_background_does_not_drown_the_others(load):
    assert_honest_and_near_the_bound(load(TACTILE_PAD), 100, ["position_error_rms_m"])


def test_a_bench_with_no_noise_at_all_is_answered_honestly(load):
    bench = load(TACTILE_PAD, {"ambient": "off", "sensors.hall.noise": "off"})
    scores = magtwin.validate(bench, runs=100).scores
    assert scores["ok_share"] > 0.95
    assert 0.9 < scores["ok_coverage"] < 0.995


WANDERING_SUPPLY = {
    "supplies.bench": {"limit_A": 2, "noise_percent": 1},
    "sources.coil": {"drive": "off", "current_A": "off", "supply": "bench"},
    "sources.coil.turns": {"uniform": [180, 220], "per": "placement"},
    "procedure.steps": [{"do": "current", "to_A": 1}, {"do": "acquire", "samples": 50}],
    "task.numbers": {"current": "off", "turns": "sources.coil.turns"},
}


@pytest.mark.parametrize("changes", [{}, WANDERING_SUPPLY], ids=["duty", "supply"])
def test_an_uncertain_drive_does_not_average_out_over_the_sensors(load, changes):
    scores = magtwin.validate(load(VALVE, changes), runs=300).scores
    assert scores["ok_share"] > 0.95
    assert 0.88 < scores["ok_coverage"] < 0.99


def test_a_number_that_cannot_be_fitted_is_refused_beside_one_that_can(load):
    with pytest.raises(twin.InputError, match=r"cannot estimate sources\.coil\.drive\.duty"):
        solvers.physics(load(VALVE, {"task.numbers.duty": "sources.coil.drive.duty"}))


def test_currents_are_found_whatever_their_power_factor(load):
    assert_honest_and_near_the_bound(load(TWO_PHASES), 100, ["a_error_rms_A", "b_error_rms_A"])


def test_a_moving_sensor_is_taken_to_be_where_it_was_before_its_lag(load):
    scores = magtwin.validate(load(CONVEYOR), runs=60).scores
    # The usual lag of 18 ms is 5.4 mm of travel, and each unit's own 3 ms are 0.9 mm.
    assert 0.6e-3 < scores["position_error_rms_m"] < 1.2e-3
    assert scores["ok_share"] > 0.95
    assert scores["ok_coverage"] > 0.9


def test_an_encoder_takes_no_period_outside_its_stroke_for_a_rival(load):
    bench = load(ENCODER_HEAD, encoder(8, 1.9, {"uniform": [0.5, 1], "per": "placement"}))
    assert_honest_and_near_the_bound(bench, 200, ["x_error_rms_m"])


def test_an_encoder_tells_periods_apart_only_near_the_ends_of_its_strip(load):
    short = magtwin.validate(load(ENCODER_HEAD, encoder(8, 6)), runs=300)
    assert short.scores["ok_wrong_share"] == 0
    assert short.scores["ok_share"] > 0.7
    long = magtwin.validate(load(ENCODER_HEAD, encoder(20, 12)), runs=100)
    assert long.reasons["ambiguous"] > 90
