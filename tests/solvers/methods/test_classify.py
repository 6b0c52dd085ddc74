"""`physics` on classes and labels."""

import numpy as np
import pytest

import magtwin
import solvers
import twin
from twin.recording import without_truth


def unit_of(bench, runs):
    """The first unit's `predict`, and some of its runs."""
    calibration = twin.simulate(bench, bench.calibration_runs([0]), seed=1)
    return solvers.physics(bench, without_truth(calibration)), twin.simulate(bench, runs, seed=1)


@pytest.fixture(scope="module")
def balls():
    return unit_of(twin.load_bench("iron-balls"), 200)


@pytest.fixture(scope="module")
def plates():
    return unit_of(twin.load_bench("plates"), 300)


def test_balls_are_told_apart_with_honest_probabilities(balls):
    predict, recording = balls
    answers, truth = predict(without_truth(recording)), recording.true_class.values
    right = answers["class"] == truth
    assert right.mean() > 0.9
    assert answers["probabilities"].max(axis=1).mean() == pytest.approx(right.mean(), abs=0.04)
    assert (answers["class"][truth == 0] > 0).sum() <= 1, "clutter must raise no alarm"
    assert answers["ok"].mean() > 0.97
    errors = np.linalg.norm(answers["position"] - recording.true_position.values, axis=1)
    assert np.nanmedian(errors) < 0.01
    miss = (answers["position"] - recording.true_position.values)[truth > 0]
    squares = np.vecdot(
        miss, np.linalg.solve(answers["covariance"][truth > 0], miss[..., None])[..., 0]
    )
    assert (squares < 7.81).mean() > 0.92 and np.median(squares) > 1 and squares.max() < 36


@pytest.mark.parametrize("place", [[-500, 0, 0], [-800, 100, 0], [0, 0, -200]])
def test_a_ball_far_outside_its_region_does_not_pass_for_one_on_its_edge(balls, place):
    changes = {"sources.ball.position_mm": place, "sources.ball.present": 1}
    answers = balls[0](without_truth(twin.simulate(twin.load_bench("iron-balls", changes), 60, 1)))
    assert answers["ok"].mean() <= 0.1
    assert (answers["reason"] == "prior").mean() > 0.5


def test_a_second_source_or_a_clipped_sensor_is_not_ok(balls):
    bench = twin.load_bench("iron-balls")
    other = {"kind": "dipole", "moment_Am2": [0.05, 0, 0.1], "position_m": [0.1, 0.9, 0]}
    for actual in ({"sources.other": other}, {"sensors.cube.range_uT": 41.5}):
        recording = twin.simulate(bench.changed(actual), 20, seed=1)
        assert not balls[0](without_truth(recording))["ok"].any()


@pytest.mark.filterwarnings("error")
def test_lost_samples_and_a_dead_channel_leave_the_class(balls):
    predict, recording = balls[0], without_truth(balls[1].isel(run=slice(30))).copy(deep=True)
    before = predict(recording)["class"]
    recording.B[:, ::3], recording.B[:, :, 4], recording.B[0] = np.nan, np.nan, np.nan
    after = predict(recording)
    assert np.isnan(after["class"][0])
    assert not after["ok"][0]
    assert (after["class"] == before)[1:].mean() > 0.9


def test_a_flawless_bench_is_answered_flawlessly():
    bench = twin.load_bench("iron-balls")
    scores = magtwin.validate(bench.changed(dict.fromkeys(bench.effects(), "off")), runs=40).scores
    assert scores["accuracy"] == 1
    assert scores["position_error_median_m"] < 3e-3


def test_plates_are_labelled(plates):
    predict, recording = plates
    outcomes = solvers.outcomes_of(twin.load_bench("plates"), recording, predict(recording))
    scores = solvers.score(outcomes).scores
    assert scores["detection_accuracy"] > 0.925
    assert scores["false_alarm_share"] < 0.14
    large = solvers.score(outcomes.isel(run=outcomes.true_class.values > 2)).scores
    assert large["detection_accuracy"] > 0.99
    assert large["class_accuracy"] > 0.975


def test_the_evidence_bounds_its_own_false_alarms(plates):
    """A likelihood ratio exceeds k in at most 1 / k of the runs with no target."""
    empty = twin.load_bench("plates", {"sources.plate.present": 0})
    evidence = plates[0](without_truth(twin.simulate(empty, 300, seed=1)))["evidence"]
    assert (evidence > np.log(20)).mean() <= 1 / 20
    level = solvers.threshold(evidence[:150], 0.1)
    assert 0.03 < (evidence[150:] > level).mean() < 0.2


def test_a_near_target_that_turns_is_classified_by_its_fit():
    changes = {
        "task": {"kind": "classify", "target": "coil", "by": "length"},
        "sources.coil.length_mm": {"choice": [10, 20, 25], "per": "placement"},
        "sources.coil.present": {"choice": [0, 1, 1], "per": "placement"},
    }
    scores = magtwin.validate(twin.load_bench("coil-map", changes), runs=60).scores
    assert scores["accuracy"] > 0.97
    assert scores["ok_share"] > 0.97


def test_a_target_may_ride_past_sensors_on_the_ground():
    bench = twin.parse_bench("""
        ambient = { strength_uT = 50, inclination_deg = 60 }
        rig = { kind = "track", start_m = [-12, 0, 0.8], end_m = [12, 5, 0.8] }
        procedure.steps = [{ do = "move", speed_m_s = 10 }, { do = "acquire" }]
        task = { kind = "classify", target = "vehicle", by = "radius" }
        sensors.pair = { preset = "rm3100", mount = "ground", positions_m = [[0, 5, 0], [1, 5, 0]] }
        [sources.vehicle]
        kind = "iron-ball"
        mount = "rig"
        radius_m = { choice = [0.3, 0.4, 0.7], per = "placement" }
        present = { choice = [0, 1], per = "placement" }
        position_m = [0, { uniform = [-0.3, 0.3], per = "placement" }, 0]
    """)
    scores = magtwin.validate(bench, runs=60).scores
    assert scores["accuracy"] > 0.97
    assert scores["ok_share"] > 0.97
    assert scores["position_error_median_m"] < 0.06
