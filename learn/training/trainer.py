"""The one training loop, for any module and loss, on a fixed set or an endless stream."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Literal, TypeVar

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from learn.examples import Examples, count_of, taken
from learn.training.checkpoints import Checkpoints, State
from learn.training.soap import Soap
from twin.schema.errors import InputError
from twin.schema.files import PathLike
from twin.schema.memory import keeping_large_blocks

Module = TypeVar("Module", bound=nn.Module)

_OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.AdamW, fused=True),
    "soap": Soap,
}
_WARM_UP = 0.03


@dataclass(frozen=True)
class Recipe:
    """The settings of a training. The defaults are plain Adam at a constant rate."""

    epochs: int
    batch_size: int = 256
    rate: float = 1e-3
    optimiser: Literal["adam", "soap"] = "adam"
    anneal: bool = False
    """Warm the rate up, then lower it in a straight line to 0."""
    weight_decay: float = 0.0
    clip: float | None = None
    """The greatest norm of the gradient."""
    patience: int | None = None
    """Stop after this many epochs with no better validation loss, and keep the best weights."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "rate", "patience"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name}: must be above 0, got {value}")


@dataclass
class History:
    """The mean losses of each epoch that was run."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def epochs_since_best(self) -> int:
        return len(self.validation) - 1 - int(np.argmin(self.validation))


def fit(
    module: Module,
    loss: Callable[[Module, Examples], Tensor],
    training: Examples | Callable[[int], Examples],
    recipe: Recipe,
    *,
    validation: Examples | None = None,
    device: str = "auto",
    mixed_precision: bool = False,
    checkpoint: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> History:
    """Train `module` in place, and leave it on the CPU in evaluation mode.

    `loss(module, batch)` is a mean over the batch. `training` is a fixed set, or a function that
    gives each epoch's examples. If `checkpoint` exists, training goes on from it, and ends with
    the weights that it would have reached without the break. With `mixed_precision`, a CPU that has
    bfloat16 instructions uses them for matrix products; weights and losses stay in float32.
    """
    if recipe.patience is not None and validation is None:
        raise ValueError("early stopping needs validation examples")
    target = choose_device(device)
    module.to(target)
    if mixed_precision and get_host_cpu_features().get("avx512bf16"):
        loss = torch.autocast("cpu", torch.bfloat16)(loss)
    optimiser = _OPTIMISERS[recipe.optimiser](
        module.parameters(), lr=recipe.rate, weight_decay=recipe.weight_decay
    )
    state = State(module, optimiser)
    checkpoints = Checkpoints(checkpoint, asdict(recipe))
    history = History(**checkpoints.restore(state))
    # A fixed set crosses to the device once, and not batch by batch.
    training = training if callable(training) else _on(target, training)
    validation = validation and _on(target, validation)
    while len(history.training) < recipe.epochs and not _has_stalled(history, recipe):
        epoch = len(history.training)
        with seeded(recipe.seed, epoch):
            examples = training(epoch) if callable(training) else training
            history.training.append(_run_epoch(module, loss, examples, optimiser, recipe, epoch))
            if validation is not None:
                history.validation.append(mean_loss(module, loss, validation, recipe.batch_size))
        if recipe.patience is not None and history.epochs_since_best == 0:
            state.keep_as_best()
        checkpoints.save_if_due(state, vars(history))
        if progress:
            progress(epoch + 1, recipe.epochs)
    if state.best:
        module.load_state_dict(state.best)
    module.cpu().eval()
    return history


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """Seed torch inside the block only. Build a module in one, to fix its first weights."""
    words = np.random.SeedSequence([key % 2**64 for key in keys]).generate_state(1)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        # Not `torch.manual_seed`, which takes longer than a small epoch.
        torch.default_generator.manual_seed(int(words[0]))
        if torch.cuda.device_count():
            torch.cuda.manual_seed_all(int(words[0]))
        yield


def choose_device(name: str) -> torch.device:
    """ "auto" is CUDA where there is one, and else the CPU."""
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name == "auto":
        return torch.device("cuda" if cards else "cpu")
    known = ["cpu", *(["cuda", *cards] if cards else [])]
    if name not in known:
        raise InputError(f"device: torch has no {name!r} here; choose auto or {', '.join(known)}")
    return torch.device(name)


@torch.no_grad()
def mean_loss(
    module: Module, loss: Callable[[Module, Examples], Tensor], examples: Examples, batch_size: int
) -> float:
    module.eval()
    batches = _batches(module, examples, torch.arange(count_of(examples)), batch_size)
    total = sum(float(loss(module, batch)) * count_of(batch) for batch in batches)
    return total / count_of(examples)


@keeping_large_blocks()
def _run_epoch(
    module: Module,
    loss: Callable[[Module, Examples], Tensor],
    examples: Examples,
    optimiser: torch.optim.Optimizer,
    recipe: Recipe,
    epoch: int,
) -> float:
    module.train()
    count, done, losses = count_of(examples), 0, []
    for batch in _batches(module, examples, torch.randperm(count), recipe.batch_size):
        done += count_of(batch)
        share = (epoch + (done - count_of(batch) / 2) / count) / recipe.epochs
        for group in optimiser.param_groups:
            group["lr"] = recipe.rate * (min(share / _WARM_UP, 1 - share) if recipe.anneal else 1)
        optimiser.zero_grad()
        value = loss(module, batch)
        value.backward()  # type: ignore[no-untyped-call, unused-ignore]
        if recipe.clip is not None:
            nn.utils.clip_grad_norm_(module.parameters(), recipe.clip)
        optimiser.step()
        losses.append(value.detach() * count_of(batch))  # Reading it now would stall a GPU.
    if not math.isfinite(mean := float(torch.stack(losses).sum()) / count):
        raise InputError(f"training diverged in epoch {epoch + 1}: the loss is {mean}")
    return mean


def _batches(module: nn.Module, examples: Examples, order: Tensor, size: int) -> Iterator[Examples]:
    """Batches of nearly equal size, as a last one of a single example would upset training."""
    device = next(module.parameters()).device
    order = order.to(next(iter(examples.values())).device)
    for rows in order.tensor_split(math.ceil(len(order) / size)):
        yield _on(device, taken(examples, rows))


def _on(device: torch.device, examples: Examples) -> Examples:
    return {name: values.to(device) for name, values in examples.items()}


def _has_stalled(history: History, recipe: Recipe) -> bool:
    if recipe.patience is None or not history.validation:
        return False
    return history.epochs_since_best >= recipe.patience
