"""The bound against closed forms, and against fits that share no code with it."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import twin
from solvers import bound
from twin.bench.parsing import parse_bench

CUBE = """
[sources.target]
kind = "dipole"
moment_Am2 = { normal = [[0.5, 0, 1], [0.2, 0.2, 0.2]], per = "placement" }
position_mm = { uniform = [[-50, -50, -50], [50, 50, 50]], per = "placement" }
[sensors.cube]
kind = "magnetometer"
rate_Hz = 10
cube_mm = 200
noise_nT = 10
[task]
kind = "locate"
target = "target"
"""
LOGGER = """
ambient.field_uT = [0, 20, -40]
procedure.steps = [{ do = "acquire", samples = 25 }]
task = { kind = "estimate-field", component = "vertical" }
[sensors.probe]
kind = "magnetometer"
rate_Hz = 10
grid = [4]
pitch_mm = 10
noise_nT = 30
"""
RMS, FIELD = "position_error_rms_m", "field_error_rms_T"


def dipole_field(points, unknowns):
    apart = points - unknowns[:3]
    size = np.linalg.norm(apart, axis=1, keepdims=True)
    return (
        1e-7
        * (3 * apart * (apart @ unknowns[3:])[:, None] / size**5 - unknowns[3:] / size**3).ravel()
    )


def truths_of(bench, runs):
    recording = twin.simulate(bench, runs)
    return (
        recording,
        recording.position.values[::3],
        np.c_[recording.true_position, recording.true_moment],
    )


@pytest.mark.parametrize(
    ("changes", "alone", "together"),
    [
        ({}, 3, 3),
        ({"average": True}, 3, 3),
        ({"step_nT": 40 * 12**0.5}, 5, 5),
        ({"noise": "off", "noise_density_nT_rtHz": 30}, 3 * 5**0.5, 3 * 5**0.5),
        ({"offset_nT": {"normal": [0, 8], "per": "unit"}}, 3, 5),
        ({"gain_ppm": {"normal": [0, 200], "per": "unit"}}, 3, 5),
    ],
)
def test_a_mean_of_100_readings(changes, alone, together):
    found = bound(parse_bench(LOGGER).changed({"sensors.probe": changes}), 5)
    assert found.noise_alone.scores[FIELD] * 1e9 == pytest.approx(alone, rel=1e-4)
    assert found.with_errors.scores[FIELD] * 1e9 == pytest.approx(together, rel=1e-4)


def test_errors_that_act_by_their_product_count_once():
    """With one reading, no method errs less than the reading itself does."""
    gain = {"normal": [0, 0.01], "per": "unit"}
    bench = parse_bench(LOGGER).changed(
        {
            "sensors.probe": {"grid": [1], "axes": "z", "noise_nT": 0.01, "gain": gain},
            "sensors.probe.gain_temperature_percent_K": {"normal": [0, 1], "per": "unit"},
            "ambient.temperature_K": {"normal": [0, 4], "per": "unit"},
        }
    )
    scores = bound(bench, 200).with_errors.scores
    assert scores[FIELD] == pytest.approx(40e-6 * np.hypot(0.01, 0.04), rel=0.1)
    assert list(scores) == [FIELD], "there is no bound on a unit's worst error"


def test_lost_readings_tell_nothing():
    found = bound(parse_bench(LOGGER).changed({"sensors.probe.dropout": 0.2}), 100)
    assert found.noise_alone.scores[FIELD] * 1e9 == pytest.approx(3 / 0.8**0.5, rel=0.02)


def test_a_dipoles_bound_is_the_textbooks():
    bench = parse_bench(CUBE)
    _, points, truths = truths_of(bench, 20)
    variances = []
    for truth in truths:
        slopes = optimize.approx_fprime(truth, lambda it: dipole_field(points, it) / 1e-8)
        variances.append(np.trace(np.linalg.inv(slopes.T @ slopes)[:3, :3]))
    assert bound(bench, 20).noise_alone.scores[RMS] == pytest.approx(
        np.mean(variances) ** 0.5, rel=1e-4
    )


def test_a_weighted_fit_reaches_the_bound_with_gain_errors():
    bench = parse_bench(CUBE).changed({"sensors.cube.gain": {"normal": [0, 0.005], "per": "unit"}})
    recording, points, truths = truths_of(bench, 600)
    errors = []
    for readings, truth in zip(recording.B.values[:, 0], truths, strict=True):
        noise = np.hypot(1e-8, 0.005 * readings)
        fit = optimize.leastsq(
            lambda it, b, s: (dipole_field(points, it) - b) / s, truth, (readings, noise)
        )
        errors.append(np.linalg.norm(fit[0][:3] - truth[:3]))
    found = bound(bench, 600)
    assert found.with_errors.scores[RMS] == pytest.approx(
        np.mean(np.square(errors)) ** 0.5, rel=0.08
    )
    assert found.with_errors.scores["position_error_median_m"] == pytest.approx(
        np.median(errors), rel=0.08
    )
    assert found.noise_alone.scores[RMS] < 0.2 * found.with_errors.scores[RMS]


def test_a_target_that_never_moves_is_still_unknown():
    near = {"uniform": [[9.99, 0, 0], [10.01, 0.01, 0.01]], "per": "run"}
    bench = parse_bench(CUBE).changed({"sensors.cube.noise_nT": 0.01})
    fixed, drawn = (bench.changed({"sources.target.position_mm": it}) for it in ([10, 0, 0], near))
    assert bound(fixed, 5).noise_alone.scores[RMS] == pytest.approx(
        bound(drawn, 5).noise_alone.scores[RMS], rel=1e-3, abs=0
    )


def test_the_galvanometer_by_hand():
    spread = np.hypot(0.5, 12**-0.5)

    def information(x):
        low, high = (x - 5) / spread, (x + 5) / spread
        slope = (stats.norm.pdf(high) - stats.norm.pdf(low)) / spread
        return slope**2 / (stats.norm.sf(low) - stats.norm.sf(high)) / 10

    per_radian = 2 * integrate.quad(information, 0, 9)[0] * (180 / np.pi) ** 2
    # The angle moves by sin θ cos θ for each relative change of the field.
    lever = np.mean(np.sin(2 * np.radians(np.linspace(8, 72, 1000))) ** 2 / 4)
    alone = 39e-6 / np.sqrt(450 * per_radian * lever)
    found = bound(twin.load_bench("galvanometer", {"ambient.strength_uT": 39}), 30)
    assert found.noise_alone.scores[FIELD] == pytest.approx(alone, rel=0.02, abs=0)
    together = np.hypot(alone, 39e-6 * 0.005 / 2**0.5)
    assert found.with_errors.scores[FIELD] == pytest.approx(together, rel=0.02, abs=0)
    assert found.left_out == ["supplies.supply.noise"]


def test_the_chance_of_detection_is_that_of_a_matched_filter():
    bench = parse_bench(CUBE).changed(
        {
            "sources.target": {"position_mm": [500, 0, -500], "moment_Am2": [0, 0, 0.002]},
            "rig": {"kind": "track", "start_m": [0, 0, 0], "end_m": [1, 0, 0]},
            "procedure.steps": [{"do": "move", "speed_m_s": 1}, {"do": "acquire"}],
            "task": {"kind": "label", "target": "target", "margin_m": 0.1},
        }
    )
    signal = twin.simulate(bench.changed({"sensors.cube.noise": "off"}), 1).B.values
    expected = stats.norm.sf(stats.norm.isf(0.01) - np.linalg.norm(signal) / 1e-8)
    assert 0.2 < expected < 0.9
    assert bound(bench, 3).noise_alone.scores["pass_detection_rate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sensors.cube.noise": "off"}, "needs white noise"),
        ({"sources.target.present": 0}, "holds a target"),
        (
            {
                "sensors.cube": {
                    "cube": "off",
                    "grid": [40, 40],
                    "pitch_m": 1,
                    "gain": {"normal": [0, 0.1], "per": "unit"},
                }
            },
            "at most 2,000 unknowns",
        ),
    ],
)
def test_refusals(changes, cause):
    with pytest.raises(twin.InputError, match=cause):
        bound(parse_bench(CUBE).changed(changes))
