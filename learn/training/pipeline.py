"""`train`: from a bench or a dataset to a model."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

import twin
from learn.batches import Unit
from learn.examples import count_of, taken
from learn.model import Model, check_model_folder
from learn.network import NETWORKS
from learn.networks.base import DefaultNetwork, Tensors, as_tensors, is_finite, joined
from learn.training import corpus
from learn.training.trainer import Recipe, choose_device, fit, seeded
from solvers.methods.answers import question_of
from twin.bench.bench import Bench
from twin.bench.loading import BenchLike, load_bench
from twin.schema.errors import InputError, check_count
from twin.schema.files import PathLike
from twin.tables.formats import is_recording
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.recordings import is_bench

MAX_EPOCHS = 10**5
MAX_EXAMPLE_VALUES = 2e8

_FEWEST_STEPS_PER_EPOCH = 20
_EMPTY_RUNS = (100, 4000)
_TICKS = 1000


@contextmanager
def _one_thread() -> Iterator[None]:
    """Layers this small gain little from more, and the weights would depend on how many."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def train(
    source: BenchLike | xr.Dataset,
    out: PathLike | None = None,
    *,
    runs: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    bench: BenchLike | None = None,
    changes: Mapping[str, Any] | Iterable[str] = (),
    table: TableOptions = DEFAULTS,
    device: str = "auto",
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Model:
    """Train our default network for a bench's task.

    Parameters
    ----------
    source
        A bench, to train on its twin. Or runs with known answers: a Dataset, a dataset's folder,
        a `.nc` file or a table.
    out
        A folder for the model. A checkpoint lies there meanwhile, so that the same call goes on
        after a break.
    runs
        How many runs to simulate, or to take from a recording. By default, as many as a minute
        simulates, or all.
    bench
        The bench of a recording that holds none, such as a table.
    changes
        Those of `Bench.changed`.
    """
    if runs is not None:
        check_count("runs", runs, corpus.MAX_RUNS, corpus.FEWEST_RUNS)
    if epochs is not None:
        check_count("epochs", epochs, MAX_EPOCHS)
    choose_device(device)
    if out is not None:
        check_model_folder(out, overwrite)
    bench, recording = _opened(source, bench, changes, table)
    with seeded(seed):
        network = default_network(bench)
    if recording is None:
        given = corpus.from_twin(network, runs, seed)
    else:
        network.check_recording(recording)
        given = corpus.from_recording(recording, runs, seed)
    report = progress or (lambda done, total: None)
    training, held_out = _prepared(network, given, seed, lambda share: report(share // 2, _TICKS))
    recipe = _recipe(network, count_of(training), epochs, seed)
    # Named for all that shapes the training, so that it is never taken up by another.
    name = corpus.digest(network.bench.to_toml(), given.notes, given.training_runs, recipe)
    checkpoint = None if out is None else Path(out, f"checkpoint-{name}.safetensors")
    history = fit(
        network,
        type(network).loss,
        training,
        recipe,
        validation=held_out,
        device=device,
        checkpoint=checkpoint,
        progress=lambda done, total: report((total + done) * _TICKS // (2 * total), _TICKS),
    )
    network.fit_judgement(training, held_out)
    counts = {"training_runs": given.training_runs, "held_out_runs": given.held_out_runs}
    network.notes = counts | {"recipe": asdict(recipe), "losses": asdict(history)} | given.notes
    model = Model(network)
    if out is not None and checkpoint is not None:
        model.save(out, overwrite)
        checkpoint.unlink(missing_ok=True)
    return model


def default_network(bench: Bench) -> DefaultNetwork:
    """An untrained network for the bench's task."""
    question = question_of(bench)
    if question.numbers:
        kind = "field" if question.numbers[0].key == "ambient" else "number"
    elif question.margin is not None:
        kind = "label"
    else:
        kind = "several" if question.several else "pose"
    network = NETWORKS[kind](bench.nominal())
    assert isinstance(network, DefaultNetwork)
    return network


def _opened(
    source: BenchLike | xr.Dataset,
    bench: BenchLike | None,
    changes: Mapping[str, Any] | Iterable[str],
    table: TableOptions,
) -> tuple[Bench, xr.Dataset | None]:
    if isinstance(source, Bench) or (not isinstance(source, xr.Dataset) and is_bench(source)):
        if bench is not None:
            raise InputError(f"--bench goes with a recording, but {source} is a bench")
        return load_bench(source, changes), None
    if not isinstance(source, xr.Dataset) and is_recording(source):
        source = twin.open_dataset(source, calibration=True)
    if bench is None and not (isinstance(source, xr.Dataset) and "bench" in source.attrs):
        raise InputError("the recording does not say what its bench is; name it with --bench")
    loaded = load_bench(twin.bench_of(source) if bench is None else bench, changes)  # type: ignore[arg-type]
    return loaded, twin.load_recording(source, loaded, table)


def _prepared(
    network: DefaultNetwork, given: corpus.Corpus, seed: int, report: Callable[[int], None]
) -> tuple[Tensors, Tensors]:
    """The two parts, through fixed layers that are fitted to the training part alone."""
    empty_runs = network.needs_empty_runs * int(np.clip(given.training_runs / 4, *_EMPTY_RUNS))
    total, done = given.training_runs + given.held_out_runs + empty_runs, 0

    def collected(units: Iterator[Unit], count: int) -> Tensors:
        nonlocal done
        parts, unusable = [], 0
        for runs, examples, left_out in _examples(network, units):
            if sum(it.numel() for it in examples.values()) / runs * count > MAX_EXAMPLE_VALUES:
                raise InputError(f"{count:,} runs are too many to hold in memory; lower --runs")
            parts.append(examples)
            done, unusable = done + runs, unusable + left_out
            report(done * _TICKS // total)
        if count_of(whole := joined(parts)) < 2:
            raise InputError("too few runs are whole enough to train on: readings are missing")
        if unusable:
            warnings.warn(f"left out {unusable:,} runs in which readings are missing", stacklevel=2)
        return whole

    training = collected(given.training, given.training_runs)
    held_out = collected(given.held_out, given.held_out_runs)
    empty = None
    if empty_runs:
        empty = collected(corpus.empty_runs(network.bench, empty_runs, seed), empty_runs)
    network.fit_scaling(training, empty)
    return network.encoded(training), network.encoded(held_out)


def _examples(network: DefaultNetwork, units: Iterator[Unit]) -> Iterator[tuple[int, Tensors, int]]:
    """For each batch: its count of runs, its usable examples, and the count of runs with none."""
    for calibration, batches in units:
        baseline = network.calibrated(calibration)
        for batch in batches:
            runs, inputs = batch.sizes["run"], as_tensors(network.inputs(batch, baseline))
            usable = is_finite(inputs).reshape(runs, -1)
            left_out = int((~usable.any(1)).sum())
            stride = 1 + usable.sum(1, keepdim=True) // (corpus.EXAMPLES_PER_RUN + 1)
            kept = (usable & (usable.cumsum(1) % stride == 0)).flatten()
            yield runs, taken(inputs | as_tensors(network.targets(batch)), kept), left_out


def _recipe(network: DefaultNetwork, examples: int, epochs: int | None, seed: int) -> Recipe:
    effort = network.effort
    epochs = epochs or int(np.clip(round(effort.examples_seen / examples), 3, effort.most_epochs))
    return Recipe(
        epochs=epochs,
        batch_size=int(np.clip(examples // _FEWEST_STEPS_PER_EPOCH, 16, effort.batch_size)),
        rate=effort.rate,
        optimiser="soap",
        anneal=True,
        weight_decay=effort.weight_decay,
        clip=1.0,
        patience=max(epochs // 2, 5),  # Long, as the loss is noisy until the rate has fallen.
        seed=seed,
    )
