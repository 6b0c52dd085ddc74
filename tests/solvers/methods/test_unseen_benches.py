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


def test_an_uncertain_duty_does_not_average_out_over_the_sensors(load):
    scores = magtwin.validate(load(VALVE), runs=300).scores
    assert scores["ok_share"] > 0.95
    assert 0.88 < scores["ok_coverage"] < 0.99


def test_an_encoder_takes_no_period_outside_its_stroke_for_a_rival(load):
    bench = load(ENCODER_HEAD, encoder(8, 1.9, {"uniform": [0.5, 1], "per": "placement"}))
    assert_honest_and_near_the_bound(bench, 200, ["x_error_rms_m"])


def test_an_encoder_tells_periods_apart_only_near_the_ends_of_its_strip(load):
    short = magtwin.validate(load(ENCODER_HEAD, encoder(8, 6)), runs=300)
    assert short.scores["ok_wrong_share"] == 0
    assert short.scores["ok_share"] > 0.7
    long = magtwin.validate(load(ENCODER_HEAD, encoder(20, 12)), runs=100)
    assert long.reasons["ambiguous"] > 90
