"""The iron-ball paper's ResNet-18 on its flux tensors."""

from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from learn.examples import Examples
from learn.network import Network
from learn.published.architectures import resnet18
from learn.training.trainer import History, Recipe, fit, seeded
from solvers.published.preprocessing import PASS_POSITIONS, flux_tensor
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats, Ints
from twin.recording.assembly import channels_of
from twin.schema.errors import InputError

THRESHOLD = 0.75
RECIPE = Recipe(epochs=100, batch_size=32, anneal=True)  # The paper gives only the epochs.


class FluxNetwork(Network):
    """It has an output for each target. A top probability under `threshold` means none."""

    mean: Tensor
    spread: Tensor

    def __init__(self, bench: Bench, width: int = 64) -> None:
        super().__init__(bench, width=width)
        if not self.question.classes:
            raise InputError(f"the ResNet classifies passes, which {bench.name} does not ask for")
        self.threshold = THRESHOLD
        """The paper sets it for its final test alone."""
        self.layers = resnet18(len(self.question.classes) - 1, width)
        sensors = len(channels_of(bench)) // 3
        self.register_buffer("mean", torch.zeros(PASS_POSITIONS, sensors, 4))
        self.register_buffer("spread", torch.ones(sensors, 4))

    def forward(self, tensors: Tensor) -> Tensor:
        scaled = (_levelled(tensors) - self.mean) / self.spread
        logits: Tensor = self.layers(scaled.permute(0, 3, 1, 2))
        return logits

    def answer(self, recording: xr.Dataset, calibration: xr.Dataset | None) -> xr.Dataset:
        tensors = _in_microtesla(flux_tensor(self.bench, recording))
        logits = torch.cat([self(part) for part in tensors.split(256)])
        classes = thresholded(logits.softmax(dim=1).numpy(), self.threshold)
        return xr.Dataset({"class": ("run", classes)})


def thresholded(probabilities: Floats, threshold: float = THRESHOLD) -> Floats:
    """The class of each row of the targets' probabilities: 0 if none is sure enough."""
    top = probabilities.max(axis=1)
    return np.where(np.isnan(top), np.nan, (probabilities.argmax(axis=1) + 1) * (top >= threshold))


def train_flux_network(
    bench: Bench,
    training: tuple[Floats, Ints],
    watched: tuple[Floats, Ints] | None = None,
    width: int = 64,
    recipe: Recipe = RECIPE,
    **options: Any,
) -> tuple[FluxNetwork, History]:
    """Each set is flux tensors and their classes, from 1. `watched` only adds to the history.

    `options` are those of `fit`.
    """
    with seeded(recipe.seed):
        network = FluxNetwork(bench, width)
    examples = _examples(*training)
    # The paper names no scaling, but the Earth's field is a thousand times the balls'.
    levelled = _levelled(examples["tensor"])
    network.mean.copy_(levelled.mean(dim=0))
    network.spread.copy_((levelled - network.mean).std(dim=(0, 1)))
    validation = None if watched is None else _examples(*watched)
    options = {"validation": validation, "mixed_precision": True} | options
    return network, fit(network, _loss, examples, recipe, **options)


def _examples(tensors: Floats, classes: Ints) -> Examples:
    return {"tensor": _in_microtesla(tensors), "target": torch.tensor(classes - 1).long()}


def _levelled(tensors: Tensor) -> Tensor:
    """Less each run's own offsets, by which the network would only learn to name its placement."""
    return tensors - tensors.mean(dim=1, keepdim=True)


def _in_microtesla(tensors: Floats) -> Tensor:
    return torch.tensor(tensors * 1e6).float()


def _loss(network: FluxNetwork, batch: Examples) -> Tensor:
    return nn.functional.cross_entropy(network(batch["tensor"]), batch["target"])
