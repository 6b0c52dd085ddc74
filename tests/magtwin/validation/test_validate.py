import pickle
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import hil
import magtwin
import twin
from twin.recording import save_recording

RMS = "position_error_rms_m"
METHODS = """
import numpy as np
import solvers

def fit(bench, calibration):
    print("chatter")
    def predict(runs):
        return solvers.fit_dipole(runs.position.values[::3], runs.B.values.reshape(-1, 16, 3))
    return predict

def raises(bench, calibration):
    return lambda runs: np.linalg.inv(np.zeros((2, 2)))

def exits(bench, calibration):
    raise SystemExit(0)

def wrong_shape(bench, calibration):
    return lambda runs: np.zeros((runs.sizes["run"], 2))

def misspelt(bench, calibration):
    return lambda runs: {"positions": 0}

def one_argument(runs): ...

def returns_nothing(bench, calibration): ...
"""


@pytest.fixture
def mine(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("my_methods.py").write_text(METHODS)
    return lambda *arguments: cli("validate", "magnet-array", *arguments)


@pytest.mark.parametrize("place", ["my_methods", "my_methods.py"])
def test_a_users_function_is_scored_and_its_prints_stay_out_of_the_json(mine, place):
    done = mine("--method", f"{place}:fit", "--runs", 30, "--json")
    low, high = done.json["intervals"][RMS]
    assert 1e-4 < low < done.json["scores"][RMS] < high < 2e-3
    assert done.json["scores"].keys() == done.json["intervals"].keys()
    assert "chatter" in done.err and "bound" not in done.json and not list(Path().glob("*.html"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method my_methods.py:raises", "LinAlgError at my_methods.py, line 12: Singular"),
        ("--method my_methods.py:exits", "SystemExit at my_methods.py, line 15"),
        ("--method my_methods.py:wrong_shape", "shape (63, 2), but a recording of 63 runs needs"),
        ("--method my_methods.py:misspelt", "did you mean positions?"),
        ("--method my_methods.py:one_argument", "takes (bench, calibration)"),
        ("--method my_methods.py:returns_nothing", "must return a function"),
        ("--method my_methods.py:fitt", "did you mean fit?"),
        ("--method my_methods.py", "name the function too"),
        ("--method absent:fit", "no module absent"),
        ("--method physic", "did you mean physics?"),
        ("--on virtal", "did you mean virtual?"),
        ("--runs 0", "from 1 to"),
        ("--set task=off", "has no [task]"),
        ("--out my_methods.py", "exists"),
    ],
)
def test_bad_input_gets_one_line(mine, arguments, cause):
    done = mine(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert cause in done.err and done.err.count("\n") == 1


def test_every_source_of_runs_gives_the_same_scores(mine):
    Path("lab.toml").write_text('others = "virtual"\n[devices.array]\nbacking = "emulated"\n')
    twin.generate("magnet-array", "folder", runs=12, seed=3)
    save_recording(twin.simulate("magnet-array", 12, seed=3), "runs.nc")
    places = ["twin", "virtual", "emulated", "lab.toml", "folder", "runs.nc"]
    first, *others = (mine("--on", it, "--runs", 8, "--seed", 3, "--json").json for it in places)
    for other in others:
        assert other["runs"] == 8 and other["scores"] == pytest.approx(first["scores"], rel=1e-3)


@pytest.mark.parametrize(("bench", "runs"), [("coil-map", 2), ("galvanometer", 1)])
def test_emulated_instruments_score_as_the_twin(bench, runs):
    simulated, emulated = (magtwin.validate(bench, on=it, runs=runs) for it in ("twin", "emulated"))
    assert emulated.scores == pytest.approx(simulated.scores, rel=1e-4, abs=0)


@pytest.mark.parametrize(
    ("bench", "cause"), [("galvanometer", "no true field"), ("magnet-array", "devices.operator")]
)
def test_runs_that_could_not_be_scored_are_refused_before_they_are_made(bench, cause, tmp_path):
    save_recording(twin.simulate(bench, 1), tmp_path / "one.nc")  # Too short for the 100 runs.
    (tmp_path / "lab.toml").write_text('others = "replay"\nrecording = "one.nc"\n')
    with pytest.raises(twin.InputError, match=cause):
        magtwin.validate(bench, on=tmp_path / "lab.toml")


def test_a_real_track_is_scored_against_its_known_poses(mine, data):
    track = data / "magnet-array" / "track3.csv"
    done = mine("--on", track, "--method", "my_methods.py:fit", "--json").json
    assert done["runs"] == 63 and 1e-3 < done["scores"][RMS] < 1.4e-3


@pytest.mark.parametrize("on", ["twin", "virtual", "folder"])
def test_a_method_gets_its_units_calibration_and_no_truth(on, tmp_path):
    seed, seen = 918273645, []
    changes = {"procedure.calibration.runs": 2, "levels.placements_per_setup": 3}
    bench = twin.load_bench("magnet-array", changes | {"sources.magnet.position_mm": [7.7, 1, -30]})
    if on == "folder":
        twin.generate(bench, on := tmp_path / "secret", runs=6, seed=seed)

    def spy(nominal, calibration):
        def predict(runs):
            seen.append((nominal, calibration, runs))
            return np.zeros((runs.sizes["run"], 3))

        return predict

    magtwin.validate(bench, spy, on, runs=6, seed=seed)
    assert [(set(c.unit.values), set(r.unit.values)) for _, c, r in seen] == [
        ({0}, {0}),
        ({1}, {1}),
    ]
    assert all(set(c.role.values) == {"calibration"} and c.sizes["run"] == 2 for _, c, _ in seen)
    everything = pickle.dumps(seen)
    for secret in (
        b"true_",
        b"reference_position",
        b"7.7",
        b"secret",
        str(seed).encode(),
        np.float64(7.7e-3).tobytes(),
    ):
        assert secret not in everything
    gains = [it.draw([0], seed).sensors["array"].gain for it in (bench, seen[0][0])]
    assert not np.allclose(*gains)


def test_a_method_that_works_in_place_cannot_change_its_score():
    def tampering(bench, calibration):
        def predict(runs):
            runs["valid"][:], runs["length"][:] = False, 0
            return np.zeros((runs.sizes["run"], 1, 3))

        return predict

    distance = np.linalg.norm(twin.simulate("magnet-array", 9).true_position, axis=1)
    found = magtwin.validate("magnet-array", tampering, runs=9)
    assert found.scores[RMS] == pytest.approx(np.mean(distance**2) ** 0.5)


def test_text_and_notebook_give_units_intervals_and_their_scope():
    found = magtwin.validate(twin.load_bench("magnet-array", {"name": "<i>mine"}), runs=20)
    assert f"{found.scores[RMS] * 1e3:.3f} mm" in str(found)
    assert "20 placements" in str(found) and "ask for 630 runs" in str(found)
    assert found.interval_text(RMS) in found._repr_html_() and "<i>" not in found._repr_html_()


def test_runs_on_real_devices_outlive_a_method_that_fails(cli):
    Path("mine.py").write_text("def method(bench, calibration):\n    return lambda runs: 1 / 0\n")
    with hil.emulate("magnet-array", transport="socket") as emulation:
        emulation.write_devices_file("lab.toml")
        failed = cli(
            "validate", "magnet-array", "--on=lab.toml", "--runs=2", "--method=mine.py:method"
        )
    [folder] = Path().glob("magtwin-runs-*")
    assert failed.status == 2 and str(folder) in failed.err and "ZeroDivisionError" in failed.err
    assert twin.open_dataset(folder)["reference_position"].shape == (2, 3)


def test_the_scores_outlive_a_break_in_the_limits(cli, monkeypatch):
    monkeypatch.setattr("magtwin.validation.validate.bound", Mock(side_effect=KeyboardInterrupt))
    stopped = cli("validate", "magnet-array", "--runs=2", "--limits")
    assert stopped.status == 130 and "position_error_rms_m" in stopped.err
