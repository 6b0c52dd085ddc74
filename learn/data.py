"""Runs as torch datasets, for your own networks: from files, or without end from the twin."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, get_worker_info

import twin
from learn.batches import training_bench
from twin.bench.loading import BenchLike, load_bench
from twin.numerics.randomness import LEVELS
from twin.recording.batches import run_numbers, simulate_in_batches
from twin.schema.errors import InputError, suggestion
from twin.schema.files import PathLike

Item = dict[str, Tensor]

_VALUES_PER_BLOCK = 2e6
_SPARE_WIDTH = 1.25  # Over the longest of the sampled runs, where lengths differ.


class RunDataset(Dataset[Item]):
    """The runs of a dataset's folder or a `.nc` file, read when they are asked for.

    An item maps each variable, and `run`, `placement`, `setup` and `unit`, to a tensor in SI. All
    items have one shape: lost and padded readings are 0, and `valid` is False there. The truth of
    a target that is absent is NaN.

    Parameters
    ----------
    runs
        The places of the runs to use, such as one part of `learn.split`.
    variables
        The variables to read; by default, all.
    calibration
        Put the calibration runs first. Their `run` is negative.
    """

    def __init__(
        self,
        path: PathLike,
        runs: ArrayLike | None = None,
        *,
        variables: Sequence[str] | None = None,
        calibration: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._path, self._calibration, self._dtype = Path(path).absolute(), calibration, dtype
        with twin.open_dataset(self._path, calibration=calibration) as recording:
            self._names = _chosen(recording, variables)
            self._places = np.arange(recording.sizes["run"])[slice(None) if runs is None else runs]  # type: ignore[index]
        self._opened: dict[int | None, xr.Dataset] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """A `DataLoader` asks for a whole batch through this."""
        # An open file cannot be shared between processes, so each worker opens its own.
        worker = getattr(get_worker_info(), "id", None)
        if worker not in self._opened:
            self._opened[worker] = twin.open_dataset(self._path, calibration=self._calibration)
        batch = self._opened[worker].isel(run=self._places[list(indices)])
        return list(_items(batch, self._names, {}, self._dtype))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}


class RunStream(IterableDataset[Item]):
    """Runs of a bench without end, as items like those of `RunDataset`.

    Each is a new unit and placement, and none is a run that `simulate`, `generate` or `validate`
    gives with any seed. Workers share the runs out, so none comes twice.

    Parameters
    ----------
    start
        The first run's number. Every iteration begins there.
    calibration
        Give each unit's calibration runs, and then three times as many measurement runs.
    samples
        The length that runs are padded to; by default, somewhat over the longest expected.
    """

    def __init__(
        self,
        bench: BenchLike,
        seed: int = 0,
        *,
        start: int = 0,
        variables: Sequence[str] | None = None,
        calibration: bool = False,
        samples: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        bench = load_bench(bench)
        flat = training_bench(bench, calibration)
        # The teacher of a network may know the answers, which a nominal bench withholds.
        self._bench = bench.changed({"levels": flat.document["levels"], "withheld": []})
        self._seed, self._start, self._dtype = seed, start, dtype
        self._calibration = calibration and bench.procedure.calibration.runs > 0
        first = twin.simulate(self._bench, 1, seed)
        self._names = _chosen(first, variables)
        self._widths = _widths(self._bench, first, samples)

    def __iter__(self) -> Iterator[Item]:
        worker, workers = 0, 1
        if (info := get_worker_info()) is not None:
            worker, workers = info.id, info.num_workers
            twin.set_threads(1)
        size = int(np.clip(_VALUES_PER_BLOCK / self._bench.dry_run.values_per_run, 1, 4096))
        size = self._bench.levels.runs_per_unit if self._calibration else size
        for block in itertools.count(self._start // size + worker, workers):
            runs = np.arange(max(block * size, self._start), (block + 1) * size)
            numbers = run_numbers(self._bench, runs, self._calibration)
            for batch in simulate_in_batches(self._bench, numbers, self._seed):
                yield from _items(batch, self._names, self._widths, self._dtype)


def _chosen(recording: xr.Dataset, variables: Sequence[str] | None) -> list[str]:
    known = [str(name) for name in recording.data_vars]
    for name in variables or ():
        if name not in (*known, *LEVELS):
            raise InputError(f"variables: there is no {name!r}; {suggestion(name, known)}")
    return list(dict.fromkeys([*(variables or known), *LEVELS]))


def _widths(bench: twin.Bench, first: xr.Dataset, samples: int | None) -> dict[str, int]:
    """A size for each time axis that all runs fit in."""
    lengths = np.round(bench.dry_run.recorded * bench.rate)
    if samples is None and lengths.min() == lengths.max():
        samples = first.sizes["sample"]
    widths = {"sample": samples or math.ceil(lengths.max() * _SPARE_WIDTH)}
    for name, sensor in bench.sensors.items():
        own = math.ceil((widths["sample"] + 1) * sensor.rate / bench.rate * _SPARE_WIDTH)
        widths |= dict.fromkeys([f"{name}_sample", f"reference_{name}_sample"], own)
    return widths


def _items(
    batch: xr.Dataset, names: list[str], widths: Mapping[str, int], dtype: torch.dtype
) -> Iterator[Item]:
    columns = [_column(name, batch.variables[name], widths, dtype).unbind() for name in names]
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _column(
    name: str, variable: xr.Variable, widths: Mapping[str, int], dtype: torch.dtype
) -> Tensor:
    values = variable.values
    spare = [widths.get(str(dim), size) - size for dim, size in variable.sizes.items()]
    if min(spare) < 0:
        raise InputError(f"a run has {values.shape[1]:,} samples; raise samples= to hold it")
    tensor = torch.from_numpy(np.pad(values, [(0, count) for count in spare]))
    if not tensor.is_floating_point():
        return tensor if tensor.dtype == torch.bool else tensor.long()
    if not any(str(dim).endswith("sample") for dim in variable.dims):
        return tensor.to(dtype)
    # A target that is absent from a run has no pose, and 0 would put it at the origin.
    absent = torch.from_numpy(
        np.isnan(values).all(axis=1, keepdims=True) & name.startswith("true_")
    )
    return tensor.nan_to_num().masked_fill(absent, torch.nan).to(dtype)
