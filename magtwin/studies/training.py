"""Training a study's networks: side by side, and so that a break loses little."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import xarray as xr

import learn
from learn.model import CARD
from magtwin.studies.sizes import Progress, Stage
from magtwin.validation.validate import Validation
from twin.schema.errors import InputError, suggestion
from twin.schema.memory import free_memory

Fitted: TypeAlias = tuple[learn.Network, learn.History]

_CHECKPOINT = "checkpoint.safetensors"
_NOTE = "study"
_BYTES_A_WORKER = 3e9  # Each simulates its own data, which takes up to 2 GB.


@dataclass(frozen=True)
class Training:
    """One network. Both calls make their own data, so that any process can make them."""

    train: Callable[..., Fitted]
    """Takes the keywords `checkpoint` and `progress`, and `start` if it comes `after` another."""
    test: Callable[[learn.Model], Mapping[str, Validation]] = lambda model: {}
    after: str | None = None


@dataclass(frozen=True)
class Trained:
    """One of a study's networks, with its losses and its scores on its own tests."""

    model: learn.Model
    history: learn.History
    seconds: float
    """Since the last break, with the simulation of its data."""
    scores: dict[str, dict[str, float]]
    """By test."""
    intervals: dict[str, dict[str, list[float]]]

    @classmethod
    def read(cls, folder: Path) -> "Trained":
        model = learn.load_model(folder)
        notes = model.network.notes[_NOTE]
        return cls(model, **notes | {"history": learn.History(**notes["history"])})


def our_network(source: Callable[[], Any], seed: int, **options: int | None) -> Training:
    """The default network, trained on the bench or the runs that `source` gives."""

    def train(checkpoint: Path, progress: Progress | None) -> Fitted:
        given: str | xr.Dataset = source()
        settings: dict[str, Any] = {"seed": seed, "overwrite": True, **options}
        network = learn.train(given, checkpoint.parent, progress=progress, **settings).network
        return network, learn.History(**network.notes["losses"])

    return Training(train)


def matching(trainings: Mapping[str, Training], patterns: Iterable[str]) -> dict[str, Training]:
    """Those whose names match a pattern, and those that they start from."""
    wanted: set[str] = set()
    for pattern in patterns:
        if not (names := [name for name in trainings if fnmatch(name, pattern)]):
            raise InputError(f"no network named {pattern!r}; {suggestion(pattern, trainings)}")
        wanted.update(link for name in names for link in _chain(trainings, name))
    return {name: it for name, it in trainings.items() if name in wanted}


def train_all(
    trainings: Mapping[str, Training], folder: Path, workers: int | None, stage: Stage
) -> dict[str, Trained]:
    """Each network is saved in its own folder under `folder`. Those found there are kept."""
    starts = {it.after for it in trainings.values()}
    chains = [
        {link: trainings[link] for link in _chain(trainings, name)}
        for name in trainings
        if name not in starts and not _is_finished(folder / name)
    ]
    affordable = min(joblib.cpu_count(), int(free_memory() / _BYTES_A_WORKER))
    workers = min(workers or affordable, len(chains))
    if workers > 1:
        pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        with stage(f"Training {len(chains)} networks, {workers} at a time") as progress:
            for done, _ in enumerate(pool((_train, (it, folder), {}) for it in chains), start=1):
                if progress:
                    progress(done, len(chains))
    else:
        for chain in chains:
            with stage(f"Training {[*chain][-1]}") as progress:
                _train(chain, folder, progress)
    return {name: Trained.read(folder / name) for name in trainings}


def _chain(trainings: Mapping[str, Training], name: str) -> Iterator[str]:
    if (earlier := trainings[name].after) is not None:
        yield from _chain(trainings, earlier)
    yield name


def _is_finished(folder: Path) -> bool:
    return (folder / CARD).exists() and _NOTE in learn.load_model(folder).network.notes


def _train(chain: Mapping[str, Training], folder: Path, progress: Progress | None = None) -> None:
    for name, training in chain.items():
        if _is_finished(own := folder / name):
            continue
        began = time.perf_counter()
        options: dict[str, Any] = {"checkpoint": own / _CHECKPOINT, "progress": progress}
        if training.after:
            options["start"] = learn.load_model(folder / training.after).network
        network, history = training.train(**options)
        seconds = time.perf_counter() - began
        results = training.test(model := learn.Model(network, checked=False))
        network.notes[_NOTE] = {
            "history": asdict(history),
            "seconds": seconds,
            "scores": {test: it.scores for test, it in results.items()},
            "intervals": {test: it.intervals for test, it in results.items()},
        }
        model.save(own, overwrite=True)
        (own / _CHECKPOINT).unlink(missing_ok=True)
