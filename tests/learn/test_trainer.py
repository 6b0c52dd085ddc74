import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import learn
import twin
from learn.training import checkpoints
from learn.training.trainer import mean_loss


def examples(count, noise=0.0):
    x = torch.rand(count, 2) * 2 - 1
    return {"x": x, "y": torch.sin(3 * x[:, :1]) * x[:, 1:] + noise * torch.randn(count, 1)}


def squared_error(module, batch):
    return (module(batch["x"]) - batch["y"]).square().mean()


def new_module(width=24):
    with learn.seeded(0):
        layers = nn.Linear(2, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        return nn.Sequential(*layers, nn.Linear(width, 1))


def trained(recipe, **options):
    module = new_module()
    history = learn.fit(module, squared_error, lambda _: examples(320), recipe, **options)
    return torch.cat([it.flatten() for it in module.parameters()]), history


def stop_after(epochs):
    def progress(done, total):
        if done == epochs:
            raise KeyboardInterrupt

    return progress


def test_a_seed_fixes_the_weights_and_leaves_the_callers_stream_alone():
    before = torch.get_rng_state()
    first, again, other = (trained(learn.Recipe(2, seed=seed))[0] for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_soap_ends_far_below_adam():
    soap, adam = (
        trained(learn.Recipe(50, 32, 3e-2, name, anneal=True))[1].training[-1]
        for name in ("soap", "adam")
    )
    assert soap < min(adam / 2, 1e-3)


def test_mixed_precision_learns_as_well_and_keeps_the_weights_in_float32():
    recipe = learn.Recipe(30, 32, 3e-2, anneal=True)
    (_, full), (weights, mixed) = (trained(recipe, mixed_precision=it) for it in (False, True))
    assert weights.dtype == torch.float32
    assert mixed.training[-1] == pytest.approx(full.training[-1], rel=0.3)
    assert mixed.training[-1] < mixed.training[0] / 10


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_a_resumed_training_ends_as_an_unbroken_one(optimiser, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_MOST_SHARE_OF_TIME", 1)
    recipe = learn.Recipe(5, 32, 1e-2, optimiser, anneal=True, patience=9)
    options = {"validation": examples(50), "checkpoint": tmp_path / "state.safetensors"}
    whole, history = trained(recipe, validation=options["validation"])
    with pytest.raises(KeyboardInterrupt):
        trained(recipe, progress=stop_after(3), **options)
    epochs = []
    resumed, same_history = trained(recipe, progress=lambda done, _: epochs.append(done), **options)
    assert epochs == [4, 5] and torch.equal(whole, resumed) and history == same_history


def test_a_checkpoint_of_another_training_is_refused(tmp_path):
    path = tmp_path / "state.safetensors"
    trained(learn.Recipe(1), checkpoint=path)
    with pytest.raises(twin.InputError, match="another recipe"):
        trained(learn.Recipe(2), checkpoint=path)
    with pytest.raises(twin.InputError, match="another network"):
        learn.fit(new_module(5), squared_error, examples(9), learn.Recipe(1), checkpoint=path)


def test_early_stopping_keeps_the_best_epoch():
    with learn.seeded(1):
        few, held_out = examples(16, noise=0.5), examples(200)
    module, recipe = new_module(), learn.Recipe(500, 16, 3e-2, patience=5)
    history = learn.fit(module, squared_error, few, recipe, validation=held_out)
    assert len(history.training) == np.argmin(history.validation) + 6 < 500
    assert mean_loss(module, squared_error, held_out, 16) == min(history.validation)


def test_a_loss_that_is_not_finite_and_an_absent_device_are_errors():
    broken = examples(8) | {"y": torch.full((8, 1), torch.nan)}
    with pytest.raises(twin.InputError, match="diverged in epoch 1"):
        learn.fit(new_module(), squared_error, broken, learn.Recipe(1))
    with pytest.raises(twin.InputError, match="no 'cuda:99' here"):
        trained(learn.Recipe(1), device="cuda:99")


@pytest.mark.parametrize("by", ["placement", "setup", "unit"])
def test_a_split_never_parts_the_runs_of_a_group(by):
    levels = {"runs_per_placement": 3, "placements_per_setup": 4, "setups_per_unit": 2}
    bench = twin.load_bench("magnet-array", {"levels": levels, "procedure.calibration.runs": 2})
    recording = twin.simulate(bench, 240, calibration=True)
    parts = learn.split(recording, (0.7, 0.2, 0.1), by)
    groups = [set(recording[by].values[part]) for part in parts]
    assert [len(part) for part in parts] == [168, 48, 24]
    assert len(set.union(*groups)) == sum(map(len, groups))
    assert sorted(recording["run"].values[np.concatenate(parts)]) == list(range(240))


def test_a_split_by_run_is_refused():
    with pytest.raises(twin.InputError, match="leak"):
        learn.split(twin.simulate("magnet-array", 10), by="run")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_steps_reuse_their_large_blocks():
    # A process of its own: after a failed allocation, glibc uses an arena too small for the block.
    script = """
import resource, statistics, torch, learn
faults = []

def loss_with_a_workspace(module, batch):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(2**26)
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    return module(batch["x"]).square().mean()

learn.fit(torch.nn.Linear(2, 1), loss_with_a_workspace, {"x": torch.ones(320, 2)}, learn.Recipe(5))
assert statistics.median(faults) < 2**4, faults  # Under one block's pages, even huge ones.
"""
    subprocess.run([sys.executable, "-c", script], check=True)
