from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import learn
import twin
from learn import data

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def loaded(dataset, batches=None, **options):
    parts = list(islice(DataLoader(dataset, batch_size=10, **options), batches))
    order = torch.cat([part["run"] for part in parts]).argsort()
    return {name: torch.cat([part[name] for part in parts])[order] for name in parts[0]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, passes):
    folder = tmp_path_factory.mktemp("data") / "set"
    twin.generate(passes, folder, 70, workers=1, runs_per_shard=30)
    return folder


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_gives_each_run_once(folder, passes, workers):
    dataset = learn.RunDataset(folder, dtype=torch.float64)
    assert dataset[0]["run"] == 0  # The files are open before the workers start.
    got, runs = loaded(dataset, shuffle=True, num_workers=workers), twin.simulate(passes, 70)
    np.testing.assert_array_equal(got["B"], runs.B.fillna(0))
    np.testing.assert_array_equal(got["valid"], runs.valid)
    np.testing.assert_array_equal(got["true_position"], runs.true_position)


@pytest.mark.parametrize("calibration", [False, True])
def test_a_dataset_takes_one_part_of_a_split(folder, calibration):
    runs = twin.open_dataset(folder, calibration=calibration)
    part = learn.split(runs, by="unit")[1]
    got = loaded(learn.RunDataset(folder, part, variables=["B"], calibration=calibration))
    np.testing.assert_array_equal(got["run"], runs.run[part])
    assert set(got) == {"B", "run", "placement", "setup", "unit"}


def test_workers_share_a_stream_without_repeats(passes, monkeypatch):
    monkeypatch.setattr(data, "_VALUES_PER_BLOCK", 20.5 * passes.dry_run.values_per_run)
    stream = learn.RunStream(passes, seed=4)
    alone, shared = (loaded(stream, 8, num_workers=count) for count in (0, 2))
    assert shared["run"].tolist() == shared["unit"].tolist() == list(range(80))
    assert torch.equal(alone["B"], shared["B"])
    scored = twin.simulate(passes, 80, seed=4).true_position.values.astype(np.float32)
    assert not np.isin(shared["true_position"], scored).any()


def test_a_stream_reaches_a_spawned_worker():
    stream = learn.RunStream("magnet-array", start=100)
    spawned = loaded(stream, 1, num_workers=1, multiprocessing_context="spawn")
    assert spawned["run"].tolist() == list(range(100, 110))
    assert torch.equal(spawned["B"], loaded(stream, 1)["B"])


def test_a_stream_gives_each_units_calibration_runs_first(passes):
    items = list(islice(learn.RunStream(passes, calibration=True), 130))
    assert [bool(it["run"] < 0) for it in items] == [True] * 30 + [False] * 90 + [True] * 10
    assert [int(it["unit"]) for it in items] == [0] * 120 + [1] * 10


def test_an_unknown_variable_is_refused(folder):
    with pytest.raises(twin.InputError, match="true_position"):
        learn.RunDataset(folder, variables=["true_positon"])


def test_a_moving_target_that_is_absent_is_not_at_the_origin():
    changes = {
        "sources.magnet.present": {"choice": [0, 1], "per": "run"},
        "procedure.steps.0.duration_s": 0.05,
    }
    items = islice(learn.RunStream(twin.load_bench("finger-tracking", changes)), 8)
    positions = torch.stack([item["true_position"] for item in items])
    assert 0 < positions.isnan().float().mean() < 1 and not (positions == 0).any()
