import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import learn
import twin


@pytest.fixture(scope="module")
def magnets():
    return twin.simulate("magnet-array", 40, seed=1)


def test_a_new_process_gives_the_same_answers(tmp_path, passes, classifier, labeller):
    runs = twin.simulate(passes, 40, seed=1, calibration=True)
    twin.save_recording(runs, tmp_path / "runs.nc")
    models = {"classifier": classifier, "labeller": labeller}
    for name, model in models.items():
        model.save(tmp_path / name)
    script = (
        f"import learn\nfor name in {list(models)}:\n"
        "  learn.predict(name, 'runs.nc').to_netcdf(name + '.nc', engine='h5netcdf')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, model in models.items():
        xr.testing.assert_equal(
            xr.load_dataset(tmp_path / f"{name}.nc"), learn.predict(model, runs)
        )


def test_answers_keep_the_order_of_the_runs_and_use_each_units_calibration(passes, classifier):
    runs = twin.simulate(passes, 90, seed=1, calibration=True)
    shuffled = runs.isel(run=np.random.default_rng(0).permutation(runs.sizes["run"]))
    answers, measured = learn.predict(classifier, shuffled), shuffled.role == "measurement"
    np.testing.assert_array_equal(answers.run, shuffled.run[measured])
    assert (answers["class"] == shuffled.true_class[measured]).mean() > 0.95
    np.testing.assert_array_equal(answers.position.isnull().all("xyz"), answers["class"] == 0)


def test_calibration_runs_may_come_apart(passes, classifier):
    runs = twin.simulate(passes, 10, seed=1, calibration=True)
    empty, measured = runs.isel(run=slice(30)), runs.isel(run=slice(30, None))
    with pytest.raises(twin.InputError, match="--calibration"):
        learn.predict(classifier, measured)
    apart = learn.predict(classifier, measured, calibration=empty)
    xr.testing.assert_equal(apart, learn.predict(classifier, runs))


def test_a_fit_from_the_networks_answer_is_closer(locator, magnets):
    alone, refined = (learn.predict(locator, magnets, refine=it) for it in (False, True))
    errors = [float(abs(it.position - magnets.true_position).mean()) for it in (alone, refined)]
    assert errors[1] < min(0.8 * errors[0], 0.4e-3)


def test_a_stream_from_an_instant_bench_is_answered_sample_by_sample(locator, magnets):
    stream = twin.simulate(twin.load_bench("magnet-array", {"procedure.steps.1.samples": 40}), 1)
    stream.B.values[0] = magnets.B.values[:, 0]
    each = learn.predict(locator, magnets).position
    np.testing.assert_allclose(learn.predict(locator, stream).position[0], each, atol=1e-7)


def test_a_run_with_a_lost_reading_gets_no_answer(locator, magnets):
    damaged = magnets.copy(deep=True)
    damaged.B.values[3, 0, 5] = np.nan
    answers = learn.predict(locator, damaged)
    assert np.isnan(answers.position[3]).all()
    assert np.flatnonzero(~answers.ok).tolist() == [3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sensors.probe.axes": "z"}, "has no channel"),
        ({"sensors.probe.rate_Hz": 50}, "needs 40 samples a second, but the input has 50"),
        ({"sensors.probe.centre_mm": [0, 0, 30]}, "the model has the position of"),
    ],
)
def test_other_sensors_are_refused(passes, classifier, change, message):
    with pytest.raises(twin.InputError, match=message):
        learn.predict(classifier, twin.simulate(passes.changed(change), 2, calibration=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"network": "os:system"}, "os:system"),
        ({"settings": {"width": 7}}, "do not describe its weights"),
        ({"settings": {"width": 10**6}}, "do not describe its weights"),
        ({"weights_sha256": "0"}, "is damaged"),
        ({"bench": "["}, "model.json"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, locator, change, message):
    card = shutil.copytree(locator, tmp_path / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(twin.InputError, match=message):
        learn.load_model(card)
