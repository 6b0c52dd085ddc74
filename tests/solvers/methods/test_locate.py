"""`physics` on locate tasks: the built-in benches, changed ones, and readings it must distrust."""

import numpy as np
import pytest

import magtwin
import solvers
import twin
from benchmarks.honesty import bench_of
from tests.solvers.dipole.truth import field
from twin.recording import without_truth

ARRAY = twin.load_bench("magnet-array", {"levels.placements_per_setup": 1})
COIL = twin.load_bench("coil-map")
RIDING = {
    "rig": {"kind": "track", "start_mm": [-10, 0, 0], "end_mm": [10, 0, 0]},
    "sources.magnet.mount": "rig",
    "procedure.steps": [{"do": "move", "speed_mm_s": 10}, {"do": "acquire"}],
}


def drawn(**distribution):
    return distribution | {"per": "placement"}


def dipole(strength):
    places = drawn(uniform=[[-40, -40, -50], [40, 40, -20]])
    return {"kind": "dipole", "moment_Am2": drawn(direction=strength), "position_mm": places}


def answered(bench, actual, runs=60):
    """What `physics` for `bench` says of runs of a bench that is changed by `actual`."""
    recording = twin.simulate(bench.changed(actual), runs, seed=1)
    answers = solvers.physics(bench)(without_truth(recording))
    return answers, np.linalg.norm(answers["position"] - recording.true_position.values, axis=1)


def test_it_reaches_the_bound_with_honest_ellipsoids():
    scores = magtwin.validate(ARRAY, runs=400, seed=1).scores
    assert 0.3e-3 < scores["position_error_rms_m"] < 0.5e-3
    assert 0.92 < scores["position_coverage"] < 0.99
    assert scores["ok_share"] > 0.99


def test_it_recovers_a_dipole_from_the_textbook_formula():
    flawless = ARRAY.changed(dict.fromkeys(ARRAY.effects(), "off"))
    bench = flawless.changed({"sources.magnet": dipole({"uniform": [0.5, 2]})})
    recording = without_truth(twin.simulate(bench, 1))
    position, moment = np.array([0.012, -0.007, -0.031]), np.array([0.3, -0.5, 0.6])
    recording.B[0, 0] = field(recording.position.values[::3], position, moment).ravel()
    answers = solvers.physics(bench)(recording)
    np.testing.assert_allclose(answers["position"][0], position, rtol=1e-4)
    np.testing.assert_allclose(answers["moment"][0], moment, rtol=1e-4)
    assert answers["ok"][0]


def test_the_real_tracks_are_within_a_millimetre_uncalibrated(data):
    scores = magtwin.validate("magnet-array", on=data / "magnet-array" / "track3.csv").scores
    assert scores["position_error_rms_m"] < 1e-3
    assert scores["ok_share"] == 1


@pytest.mark.parametrize(("method", "limit"), [("physics", 0.3e-3), ("physics-signed", 0.15e-3)])
def test_the_coil_is_found_and_mapped(method, limit):
    scores = magtwin.validate(COIL, method, runs=100, seed=1).scores
    assert scores["position_error_median_m"] < limit
    assert scores["angle_error_median_rad"] < np.radians(1)
    assert scores["map_ssim"] > 0.99


def test_physics_reads_only_the_coils_magnitudes():
    recording = without_truth(twin.simulate(COIL, 5))
    flipped = recording.assign(B=recording.B * np.array([1, -1, -1, 1, -1, 1, 1, -1, 1]))
    first, second = (solvers.physics(COIL)(it)["position"] for it in (recording, flipped))
    np.testing.assert_allclose(first, second, rtol=1e-6)
    assert not solvers.physics_signed(COIL)(flipped)["ok"].any()


@pytest.mark.parametrize(
    ("bench", "changes", "limit"),
    [
        (ARRAY, {"sensors.array.axes": "z"}, 1.3e-3),
        (ARRAY, {"sources.magnet.position_mm": [5, 3, -30]}, 0.4e-3),
        (ARRAY, {"sensors.array.axes": "total", "ambient.strength_uT": 50}, 1.6e-3),
        (ARRAY, {"ambient.field_uT": drawn(direction=500)}, 0.7e-3),
        (ARRAY, RIDING | {"sensors.array.mount": "ground", "rig.play_mm": 2}, 0.7e-3),
        (COIL, {"sensors.drive": "off", "sensors.array.dropout_percent": 10}, 0.2e-3),
    ],
)
def test_a_changed_bench_needs_no_code(bench, changes, limit):
    scores = magtwin.validate(bench.changed(changes), "physics-signed", runs=30, seed=1).scores
    assert scores["position_error_median_m"] < limit
    assert scores["ok_share"] > 0.85


def test_iron_is_magnetised_by_the_benchs_own_magnet():
    places = drawn(uniform=[[-10, -10, -30], [10, 10, -20]])
    changes = {
        "sources.bias": {"kind": "dipole", "moment_Am2": [0, 0, 60], "position_mm": [0, 0, -130]},
        "sources.magnet": {"kind": "iron-ball", "radius_mm": 8, "position_mm": places},
        "procedure.calibration": {"runs": 10, "without": ["magnet"]},
    }
    scores = magtwin.validate(twin.load_bench("magnet-array", changes), runs=20).scores
    assert scores["position_error_rms_m"] < 0.4e-3


def test_a_magnet_on_an_arm_is_found_past_large_offsets_and_clipping():
    bench = twin.parse_bench("""
        rig = { kind = "arm", radius_mm = 40, pivot_mm = [0, 0, 60] }
        procedure.steps = [{ do = "move", speed_mm_s = 200 }, { do = "acquire" }]
        task = { kind = "locate", target = "magnet" }
        sensors.corners = { preset = "lis3mdl", mount = "ground", grid = [2, 2], pitch_mm = 80 }
        [sources.magnet]
        kind = "dipole"
        moment_Am2 = [0, 0, 0.5]
        mount = "rig"
        position_mm = { uniform = [[-10, -10, -10], [10, 10, 10]], per = "placement" }
    """)
    scores = magtwin.validate(bench, runs=30).scores
    assert scores["position_error_rms_m"] < 0.1e-3
    assert scores["ok_share"] > 0.9


def test_the_drone_finds_the_shell(request):
    scores = magtwin.validate(request.config.rootpath / "examples/drone.toml", runs=8).scores
    assert scores["position_error_rms_m"] < 0.1
    assert scores["ok_share"] == 1


def test_faint_clutter_is_not_left_in_a_false_minimum():
    """The search alone misplaces it in these runs. The last was then ok, and 6.4 deviations off."""
    bench = bench_of(9, 5)[0]
    recording = twin.simulate(bench, np.array([5, 24, 27]), seed=905)
    answers = solvers.physics(bench)(without_truth(recording))
    misses = answers["position"] - recording.true_position.values
    scaled = np.linalg.solve(answers["covariance"], misses[..., None])[..., 0]
    assert answers["ok"].all()
    assert np.vecdot(misses, scaled).max() < 4**2


def test_a_magnet_far_from_where_the_bench_says_is_found_but_not_ok():
    above = drawn(uniform=[[-30, -30, 20], [30, 30, 40]])
    answers, errors = answered(ARRAY, {"sources.magnet.position_mm": above}, 20)
    assert not answers["ok"].any()
    assert (answers["reason"] == "prior").mean() > 0.5
    assert errors.max() < 2e-3


def test_a_mirror_image_that_the_bench_allows_is_ambiguous():
    bench = ARRAY.changed({"sensors.array.axes": "z", "sources.magnet.position_mm": [5, 3, -30]})
    answers, errors = answered(bench, {}, 300)
    assert set(answers["reason"]) == {"ambiguous"}
    assert np.median(errors) < 1e-3, "it answers below the array"


@pytest.mark.parametrize(
    "actual",
    [
        {"sources.magnet.present": 0},
        {"sources.other": dipole(0.8)},
        {"sensors.array.range_mT": 0.5},
    ],
    ids=["pure noise", "a second source", "clipping that the bench does not state"],
)
def test_what_the_bench_does_not_explain_is_not_ok(actual):
    assert not answered(ARRAY, actual)[0]["ok"].any()


@pytest.mark.parametrize(
    "added_uT",
    [[20, 0, -45], [10, 0, -22], [-30, 35, 15], np.linspace([0, 0, -100], [0, 0, 100], 63)],
    ids=["the Earth's", "half of it", "the Earth's on a tilted array", "a drift"],
)
def test_a_background_that_many_real_runs_show_leaves_none_ok(data, added_uT):
    recording = without_truth(twin.load_recording(data / "magnet-array" / "track3.csv", ARRAY))
    recording.B[:, 0] += 1e-6 * np.tile(added_uT, 16)
    answers = solvers.physics(ARRAY)(recording)
    assert not answers["ok"].any()
    assert (answers["reason"] == "background").mean() > 0.5


@pytest.mark.parametrize(("higher_mm", "ok"), [(0, 1), (0.5, 0), (2, 0)])
def test_a_coil_off_the_height_that_the_bench_fixes_is_not_ok(higher_mm, ok):
    """No one run shows 0.5 mm. At 2 mm most do, but some fit well at another pose."""
    x, y, z = COIL.document["sources"]["coil"]["position_mm"]
    answers = answered(COIL, {"sources.coil.position_mm": [x, y, z + higher_mm]})[0]
    assert answers["ok"].mean() == pytest.approx(ok, abs=0.04 * ok)
    assert ok or (answers["reason"] == "prior").mean() > 0.5


def test_a_magnet_of_another_shape_is_not_ok():
    answers, errors = answered(ARRAY, {"sources.magnet.length_mm": 12})
    assert np.median(errors) > 0.4e-3
    assert set(answers["reason"]) <= {"prior", "excess"}


def test_runs_outside_a_drawn_range_cost_no_other():
    strong = COIL.changed({"sources.coil.current_mA": drawn(cycle=[50, 50, 400])})
    ok = solvers.physics(COIL)(without_truth(twin.simulate(strong, 60, seed=1)))["ok"]
    assert not ok[2::3].any()
    assert ok.mean() > 0.6


def test_metal_that_the_bench_leaves_out_is_not_ok():
    bench = twin.load_bench("em-tracker")
    ball = {"kind": "iron-ball", "mu_r": 1, "conductivity_S_m": 1e5, "radius_mm": 35}
    answers = answered(bench, {"sources.ball": ball | {"position_mm": [170, 0, 100]}}, 100)[0]
    assert not answers["ok"].any()
    assert (answers["reason"] == "second_source").mean() > 0.5


@pytest.mark.parametrize(("runs", "disturbed"), [(4, 1), (60, 0), (60, 5)])
def test_a_background_in_a_few_runs_costs_no_other(runs, disturbed):
    recording = without_truth(twin.simulate(ARRAY, runs, seed=1))
    recording.B[:disturbed] += np.tile([0, 200e-6, -400e-6], 16)
    answers = solvers.physics(ARRAY)(recording)
    assert answers["ok"].tolist() == [False] * disturbed + [True] * (runs - disturbed)


def test_clipped_readings_are_left_out_and_blamed_only_if_too_few_remain():
    bench = ARRAY.changed({"sensors.array.range_mT": 3})
    answers, errors = answered(bench, {})
    clipped = (abs(twin.simulate(bench, 60, seed=1).B.values) >= 3e-3).any(axis=(1, 2))
    assert clipped.mean() > 0.3
    assert answers["ok"].mean() > 0.95
    assert np.median(errors[clipped]) < 0.6e-3
    answers = answered(ARRAY.changed({"sensors.array.range_uT": 1}), {}, 5)[0]
    assert set(answers["reason"]) == {"clipped"}


def test_the_priors_rescue_sensors_on_a_line():
    line = ARRAY.changed({"sensors.array.positions_mm": [[10 * i, 0, 0] for i in range(6)]})
    scores = magtwin.validate(line, runs=200, seed=1).scores
    assert scores["ok_share"] > 0.95
    assert 0.91 < scores["ok_coverage"] < 0.99


def test_a_faulty_sensor_is_named():
    recording = without_truth(twin.simulate(ARRAY, 10, seed=1))
    recording.B[..., 12:15] *= 1.3
    answers = solvers.physics(ARRAY)(recording)
    assert set(answers["reason"]) == {"faulty_sensor"}
    assert set(answers["blamed"]) == {"s5"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bench", [ARRAY, COIL], ids=repr)
def test_a_bad_run_costs_no_other(bench):
    recording, predict = without_truth(twin.simulate(bench, 5)), solvers.physics(bench)
    before = predict(recording)["position"]
    recording.B[0], recording.B[1], recording.B[2], recording.B[3, 0, 0] = np.nan, 0, 9.9e37, np.nan
    after = predict(recording)
    assert after["ok"].tolist() == [False, False, False, True, True]
    assert np.isnan(after["position"][0]).all()
    np.testing.assert_allclose(after["position"][4], before[4], rtol=1e-6)


def test_a_start_finds_what_the_search_misses_and_a_bad_one_does_no_harm(monkeypatch):
    recording, predict = twin.simulate(COIL, 20, seed=2), solvers.physics(COIL)
    truth = recording.true_position.values

    def found(start):
        position = predict(without_truth(recording), start=start)["position"]
        return (np.linalg.norm(position - truth, axis=1) < 1.5e-3).mean()

    assert found({"position": truth[::-1] * 50}) >= 0.95
    # A search that always offers its first draw leaves all to the start.
    monkeypatch.setattr(
        "solvers.methods.fitting.bodies.Bank._leaders",
        lambda bank, gain, count: np.zeros((len(gain), count), int),
    )
    assert found({"position": np.nan * truth}) < 0.75
    assert found({"position": truth + 1e-3, "axis": recording.true_axis.values}) >= 0.9


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (RIDING | {"rig.play_mm": 2}, "mount = 'ground'"),
        ({"sensors.array": {"positions_mm": "off", "grid": [101, 100], "pitch_mm": 5}}, "30,000"),
        ({"task": "off"}, r"no \[task\]"),
    ],
)
def test_what_it_cannot_do_is_refused(changes, cause):
    with pytest.raises(twin.InputError, match=cause):
        solvers.physics(ARRAY.changed(changes))
