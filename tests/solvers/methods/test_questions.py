"""`physics` and the bound on each kind of question, and on benches that once misled them."""

from pathlib import Path

import numpy as np
import pytest

import magtwin
import solvers
import twin
from solvers.methods.fitting.bodies import Body
from solvers.methods.model.asked import Asked
from solvers.methods.model.model import Model
from twin.recording import without_truth

CASES = Path(__file__).parents[2] / "twin" / "bench" / "cases"
RMS = "position_error_rms_m"
ONE_RUN_A_UNIT = {"levels.placements_per_setup": 1}


def scored(bench, runs):
    return magtwin.validate(bench, runs=runs, seed=1).scores


@pytest.mark.parametrize(
    ("bench", "score", "runs"),
    [
        ("em-tracker", RMS, 300),
        ("angle-sensor", "angle_error_rms_rad", 1000),
        (CASES / "stroke.toml", RMS, 500),
        (CASES / "two-magnets.toml", "position_error_median_m", 100),
    ],
    ids=["a sensor's pose", "an angle", "one Hall sensor", "two magnets"],
)
def test_it_reaches_the_bound_and_is_honest(bench, score, runs):
    bench = twin.load_bench(bench, ONE_RUN_A_UNIT)
    scores, least = scored(bench, runs), solvers.bound(bench, 60, 1).with_errors.scores[score]
    # The RMS of a position's bound has a long tail, which 60 runs give only roughly.
    assert (0.6 if "position" in score else 0.85) * least < scores[score] < 1.25 * least
    assert scores["ok_share"] > 0.95
    assert 0.91 < scores["ok_coverage"] < 0.99


def test_a_passing_car_gives_its_speed_and_lane():
    bench = twin.load_bench(Path(__file__).with_name("road.toml"))
    scores, least = scored(bench, 100), solvers.bound(bench, 60, 1).with_errors.scores
    for score in ["speed_error_rms_m_s", "lane_error_rms_m"]:
        assert 0.6 * least[score] < scores[score] < 1.25 * least[score]
    assert scores["ok_share"] > 0.95
    assert 0.91 < scores["ok_coverage"] < 0.99


def test_a_strength_is_estimated_with_the_place_of_its_source():
    bench = twin.parse_bench("""
        task = { kind = "estimate", numbers = { current = "sources.cable.current" } }
        [sources.cable]
        kind = "polyline"
        vertices_m = [[0, 0, -1], [0, 0, 1]]
        current_A = { uniform = [20, 100], per = "placement" }
        position_mm = { uniform = [[-5, -5, 0], [5, 5, 0]], per = "placement" }
        [sensors.ring]
        kind = "magnetometer"
        positions_mm = [[20, 0, 0], [0, 20, 0], [-20, 0, 0], [0, -20, 0]]
        axes = "xy"
        rate_Hz = 10
        noise_uT = 0.1
    """)
    scores = scored(bench, 200)
    # Each of the four tangential readings gives 10 µT an ampere.
    assert scores["current_error_rms_A"] == pytest.approx(0.1 / 10 / 2, rel=0.15)
    assert 0.91 < scores["ok_coverage"] < 0.99


def test_a_large_array_loses_nothing_by_its_covariance_in_blocks():
    array = {"positions_mm": "off", "grid": [10, 10], "pitch_mm": 6}
    array["offset_uT"] = {"normal": [0, 10], "per": "unit"}
    changes = {"sensors.array": array, "ambient.shift_uT": {"normal": [0, 100], "per": "run"}}
    scores = scored(twin.load_bench("magnet-array", changes | ONE_RUN_A_UNIT), 100)
    assert scores["position_error_median_m"] < 0.17e-3, "a full covariance gives 0.13 mm"
    assert scores["ok_share"] > 0.95
    assert scores["ok_coverage"] > 0.85


def test_a_track_pools_what_its_samples_share():
    bench = twin.load_bench(CASES / "hand.toml", {"procedure.steps.0.duration_s": 0.5})
    scores = scored(bench, 6)
    assert scores[RMS] < 0.25e-3, "sample by sample it is 0.45 mm"
    assert scores["ok_share"] > 0.99
    assert scores["ok_coverage"] > 0.85


def test_three_fingers_keep_their_names():
    scores = scored(twin.load_bench("finger-tracking", {"procedure.steps.0.duration_s": 0.3}), 1)
    assert scores[RMS] < 0.4e-3
    assert scores["name_swap_share"] == 0
    assert scores["ok_share"] > 0.9


def test_an_unknown_number_of_magnets_is_counted():
    count = {"choice": [0, 1, 2], "per": "placement"}
    bench = twin.load_bench(
        CASES / "two-magnets.toml", {"sources.magnet": {"count": count, "apart_mm": 25}}
    )
    recording = twin.simulate(bench, 20, seed=1)
    found = np.isfinite(solvers.physics(bench)(without_truth(recording))["position"][..., 0])
    np.testing.assert_array_equal(found.sum(axis=1), recording.true_count)


def test_clutter_is_fitted_and_not_taken_for_the_target():
    scores = scored(CASES / "uxo-clutter.toml", 4)
    assert scores[RMS] < 0.1
    assert scores["ok_wrong_share"] == 0


def test_iron_is_found_by_the_field_of_a_driven_coil():
    scores = scored(CASES / "detector.toml", 10)
    assert scores[RMS] < 2e-3
    assert scores["ok_share"] == 1


def test_trial_poses_keep_metal_out_of_the_coils():
    model = Model(twin.load_bench("metal-detector").nominal())
    tube = Body.of(Asked(model), "tube")
    low, high = tube.bounds
    assert np.isinf(low).all(), "it may lie at any depth"
    assert np.isfinite(high).sum() == 1
    x = tube.draws(1)
    x[:, tube.columns] = np.where(np.isfinite(high), high, x[:, tube.columns])
    highest = model.given(x, tube.there[None])["sources.tube.position"][0, 2]
    assert highest == pytest.approx(-0.04, abs=1e-3), "the bench draws it from -0.15 to -0.05"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda field: 1.3 * field, "prior"),
        (lambda field: field + np.tile([0, 200e-6, -400e-6], 16), "background"),
        (lambda field: field * np.tile([1, 1, -1], 16), None),
    ],
    ids=["stronger", "a background", "every z reversed"],
)
def test_changed_real_readings_are_not_ok(data, change, reason):
    bench = twin.load_bench("magnet-array")
    recording = without_truth(twin.load_recording(data / "magnet-array" / "track3.csv", bench))
    answers = solvers.physics(bench)(recording.assign(B=change(recording.B)))
    assert not answers["ok"].any()
    assert reason is None or (answers["reason"] == reason).mean() > 0.7
