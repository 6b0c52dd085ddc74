"""The galvanometer paper's networks A, B and C, and its search over depth and activation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from learn.examples import Examples
from learn.network import Network
from learn.published.architectures import Activation, needle_network
from learn.training.trainer import History, Recipe, fit, seeded
from solvers.published.galvanometer import Observations, mean_estimate, observations
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats, Ints

Inputs = Literal["A", "B", "C"]

RECIPE = Recipe(epochs=2500, batch_size=256, patience=300)  # Full batches; the patience is ours.
DEPTHS = (1, 2, 3, 4, 5)

_INPUT_COUNTS = {"A": 3, "B": 4, "C": 5}


class NeedleNetwork(Network):
    """From one observation to its tangent-law estimate. A run's answer is their mean."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self, bench: Bench, inputs: Inputs = "C", depth: int = 3, activation: Activation = "tanh"
    ) -> None:
        super().__init__(bench, inputs=inputs, depth=depth, activation=activation)
        self.input_count = _INPUT_COUNTS[inputs]
        self.layers = needle_network(self.input_count, depth, activation)
        self.register_buffer("mean", torch.zeros(6, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(6, dtype=torch.float64))

    def examples(self, table: Floats) -> Examples:
        """Standardised inputs and targets, from rows as `table_of` gives them."""
        scaled = ((torch.tensor(table) - self.mean) / self.spread).float()
        return {"inputs": scaled[:, : self.input_count], "target": scaled[:, -1]}

    @torch.no_grad()
    def estimates(self, table: Floats) -> Floats:
        """The field in T for each row."""
        scaled = self.layers(self.examples(table)["inputs"]).double()
        return np.asarray(scaled * self.spread[-1] + self.mean[-1])

    def answer(self, recording: xr.Dataset, calibration: xr.Dataset | None) -> xr.Dataset:
        observed = observations(self.bench, recording)
        estimates = self.estimates(table_of(observed).reshape(-1, 6))
        mean = mean_estimate(estimates.reshape(observed.kept.shape), observed.kept)
        return xr.Dataset(
            {"field": ("run", mean["field"]), "interval": (("run", "end"), mean["interval"])}
        )


@dataclass(frozen=True)
class Candidate:
    network: NeedleNetwork
    history: History


def table_of(observed: Observations) -> Floats:
    """(run, observation, 6): A's inputs I, θ and N; B's tan θ; C's coil field; the target."""
    angle = observed.angle
    columns = [observed.current, angle, observed.turns, np.tan(angle), observed.coil_field]
    return np.stack([*columns, observed.field], axis=-1)


def stratified_split(strata: Floats, seed: int) -> list[Ints]:
    """The rows for training, validation and testing: 70, 15 and 15% of each stratum."""
    order = np.random.default_rng(seed % 2**64).permutation(len(strata))
    groups = [order[strata[order] == value] for value in np.unique(strata)]
    parts = [np.split(it, [round(0.7 * len(it)), round(0.85 * len(it))]) for it in groups]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def train_needle_network(
    bench: Bench,
    training: Floats,
    validation: Floats,
    inputs: Inputs = "C",
    depth: int = 3,
    activation: Activation = "tanh",
    recipe: Recipe = RECIPE,
) -> Candidate:
    """Train on rows of `table_of`, standardised by the training rows alone."""
    with seeded(recipe.seed):
        network = NeedleNetwork(bench, inputs, depth, activation)
    spread = training.std(axis=0)
    network.mean.copy_(torch.tensor(training.mean(axis=0)))
    network.spread.copy_(torch.tensor(np.where(spread > 0, spread, 1)))  # One coil: N is constant.
    examples, watched = network.examples(training), network.examples(validation)
    return Candidate(
        network, fit(network, _loss, examples, recipe, validation=watched, device="cpu")
    )


def search(
    bench: Bench,
    training: Floats,
    validation: Floats,
    depths: Sequence[int] = DEPTHS,
    recipe: Recipe = RECIPE,
    progress: Callable[[int, int], None] | None = None,
) -> list[Candidate]:
    """Model C with each activation and depth, the one with the best validation R² first."""
    shapes, trained = list(product(get_args(Activation), depths)), []
    for activation, depth in shapes:
        trained.append(
            train_needle_network(bench, training, validation, "C", depth, activation, recipe)
        )
        if progress:
            progress(len(trained), len(shapes))
    return sorted(trained, key=lambda it: min(it.history.validation))


def _loss(network: NeedleNetwork, batch: Examples) -> Tensor:
    return nn.functional.mse_loss(network.layers(batch["inputs"]), batch["target"])
