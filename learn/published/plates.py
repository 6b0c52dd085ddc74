"""The plates paper's recurrent detectors and classifiers, on raw windows."""

from typing import Any, Literal

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from learn.examples import Examples
from learn.network import Network
from learn.published.architectures import Cell, Recurrent
from learn.training.trainer import History, Recipe, fit, seeded
from solvers.scores.truth import truth_named
from twin.bench.bench import Bench
from twin.numerics.arrays import Ints
from twin.recording.assembly import channels_of
from twin.schema.errors import InputError

Role = Literal["detector", "classifier"]

RECIPE = Recipe(epochs=300, batch_size=200)
WINDOW = 64

_UNLABELLED = -1
_WINDOWS_AT_ONCE = 512


class WindowNetwork(Network):
    """It labels each sample of a window. A detector's labels are only 0 and 1."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        bench: Bench,
        role: Role = "classifier",
        cell: Cell = "LSTM",
        layers: int = 9,
        bidirectional: bool = True,
        window: int = WINDOW,
    ) -> None:
        shape = {"cell": cell, "layers": layers, "bidirectional": bidirectional}
        super().__init__(bench, role=role, window=window, **shape)
        if self.question.margin is None:
            raise InputError(f"this network labels samples, which {bench.name} does not ask for")
        self.detects, self.window = role == "detector", window
        self.overlap = True
        """Step by a quarter of a window and average, or else by whole windows."""
        outputs = 1 if self.detects else len(self.question.classes)
        channels = len(channels_of(bench))
        self.layers = Recurrent(cell, layers, bidirectional, outputs, channels)
        self.register_buffer("mean", torch.zeros(channels, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(channels, dtype=torch.float64))

    def forward(self, windows: Tensor) -> Tensor:
        outputs: Tensor = self.layers(((windows - self.mean) / self.spread).nan_to_num().float())
        return outputs

    def answer(self, recording: xr.Dataset, calibration: xr.Dataset | None) -> xr.Dataset:
        step = max(self.window // 4, 1) if self.overlap else self.window
        runs, samples = map(torch.tensor, windows(recording["length"].values, self.window, step))
        field = torch.tensor(recording["B"].values)
        outputs = torch.cat([self(it) for it in field[runs, samples].split(_WINDOWS_AT_ONCE)])
        if self.detects:
            votes = nn.functional.one_hot((outputs[..., 0] > 0.5).long(), 2).float()
        else:
            votes = outputs.softmax(dim=-1)
        summed = torch.zeros(*field.shape[:2], votes.shape[-1])
        summed.index_put_((runs, samples), votes, accumulate=True)
        return xr.Dataset({"label": (("run", "sample"), summed.argmax(dim=-1).numpy())})

    def examples(self, recording: xr.Dataset) -> Examples:
        """Windows that follow one another, with their labels.

        A real record begins at any moment. Cut from the twin's exact start, each window would hold
        the plate at a few places only, and the network would fail on the overlapped ones.
        """
        labels = truth_named(recording, "label")
        if labels is None:
            raise InputError("training needs a recording with true_label or reference_label")
        lengths = recording["length"].values
        early = np.random.default_rng(0).integers(self.window, size=len(lengths))
        runs, samples = windows(lengths, self.window, self.window, early)
        repeated = np.diff(samples, prepend=-1) == 0
        return {
            "window": torch.tensor(recording["B"].values[runs, samples]),
            "label": torch.tensor(np.where(repeated, _UNLABELLED, labels[runs, samples])).long(),
        }


def windows(lengths: Ints, window: int, step: int, early: Ints | int = 0) -> tuple[Ints, Ints]:
    """Indices (window, 1) of runs and (window, sample) of samples that cover every run.

    A run's first window starts with the run, and its last ends with it. Those between start `early`
    by so many samples. A run shorter than a window repeats its last sample.
    """
    last_start = np.maximum(lengths - window, 0)
    early = np.where(last_start > 0, early, 0)
    counts = -(-(last_start + early) // step) + 1
    runs = np.repeat(np.arange(len(lengths)), counts)
    number = np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]
    samples = np.clip(number * step - early[runs], 0, last_start[runs])[:, None] + np.arange(window)
    return runs[:, None], np.minimum(samples, lengths[runs, None] - 1)


def train_window_network(
    bench: Bench,
    training: xr.Dataset,
    role: Role,
    cell: Cell,
    layers: int,
    bidirectional: bool,
    window: int = WINDOW,
    recipe: Recipe = RECIPE,
    **options: Any,
) -> tuple[WindowNetwork, History]:
    """A detector learns by the L1 loss, and a classifier by cross-entropy.

    `options` are those of `fit`.
    """
    with seeded(recipe.seed):
        network = WindowNetwork(bench, role, cell, layers, bidirectional, window)
    # The paper feeds raw readings, and names no unit. Scaled by their spread, which the largest
    # plate sets, the small plates would be lost: that cost two points on validation runs.
    network.mean.copy_(torch.tensor(np.nanmedian(training["B"].values, axis=(0, 1))))
    network.spread.fill_(1e-6)
    options = {"mixed_precision": True} | options
    return network, fit(network, _loss, network.examples(training), recipe, **options)


def _loss(network: WindowNetwork, batch: Examples) -> Tensor:
    outputs, labels = network(batch["window"]).flatten(0, 1).float(), batch["label"].flatten()
    if not network.detects:
        return nn.functional.cross_entropy(outputs, labels, ignore_index=_UNLABELLED)
    known = labels != _UNLABELLED  # As weights: picking by a mask would stall a GPU.
    errors: Tensor = (outputs[:, 0] - (labels > 0).float()).abs()
    return (errors * known).sum() / known.sum()
