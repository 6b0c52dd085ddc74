"""Averaging a run's samples into stations: places on the path, or sweeps."""

import math

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from twin.bench.bench import Bench
from twin.compiled import compiled
from twin.numerics.arrays import Floats
from twin.numerics.samples import dense
from twin.schema.errors import InputError
from twin.simulation.nominal import measured_travel

_VALUES_AT_ONCE = 100_000
_SMOOTHING = 0.15  # s. A stage's surge is much slower, and a range finder's noise is white.


def by_travel(bench: Bench, recording: xr.Dataset, count: int) -> Floats:
    """B (run, station, channel) at `count` evenly spaced travels from one end to the other.

    Each is a mean under a triangular window, so every sample counts. NaN where none is near.
    """
    if not bench.rig.moves:
        raise InputError(f"{bench.name} has no stage, and so no travel")
    place = np.clip(smoothed_travel(bench, recording) / path_length(bench), 0, 1) * (count - 1)
    return averaged(recording["B"].values, place, count)


def path_length(bench: Bench) -> float:
    return float(np.ravel(bench.typical.rig.path_length())[0])


def smoothed_travel(bench: Bench, recording: xr.Dataset) -> Floats:
    """The travel (run, sample), with most of a range finder's noise taken out."""
    from scipy.ndimage import uniform_filter1d

    travel = measured_travel(bench, recording)
    if "stage" not in recording:
        return travel
    stage = recording["stage"].values
    lead = travel - stage
    known, width = np.isfinite(lead), round(_SMOOTHING * bench.rate) | 1
    if not lead[known].any():
        return np.asarray(stage)
    total, share = (uniform_filter1d(it, width) for it in (np.where(known, lead, 0), 1.0 * known))
    return np.asarray(stage + total / np.maximum(share, 0.5 / width))


def bridged(values: Floats) -> Floats:
    """(run, sample, column), with each lone NaN replaced by the cubic through its neighbours."""
    run, sample, column = np.nonzero(np.isnan(values[:, 2:-2]))
    a, b, c, d = (values[run, sample + step, column] for step in (0, 1, 3, 4))
    filled = values.copy()
    filled[run, sample + 2, column] = (4 * (b + c) - a - d) / 6
    return filled


def averaged(values: ArrayLike, place: Floats, count: int) -> Floats:
    """Means (run, station, column) of `values` (run, sample, column), leaving out NaN.

    A sample whose `place` (run, sample) lies between two stations is shared between them.
    """
    values = np.asarray(values)
    means = [mean_products(values[it], [], place[it], count)[0] for it in few_runs(values)]
    return np.concatenate(means)


def few_runs(values: Floats) -> list[slice]:
    """Pieces of a recording that are small enough for their copies to stay in the cache."""
    size = max(_VALUES_AT_ONCE // max(math.prod(values.shape[1:]), 1), 1)
    return [slice(first, first + size) for first in range(0, max(len(values), 1), size)]


def mean_products(values: Floats, waves: list[Floats], place: Floats, count: int) -> Floats:
    """`averaged`, and then the same of the values times each of the `waves` (run, sample)."""
    means = np.empty((len(values), count, 1 + len(waves), values.shape[2]))
    _average(
        dense(values), dense(np.reshape(waves, (len(waves), *place.shape))), dense(place), means
    )
    return np.moveaxis(means, 2, 0)


@compiled
def _average(values: Floats, waves: Floats, place: Floats, means: Floats) -> None:
    runs, count, terms, columns = means.shape
    sums, weights = np.empty((count + 1, terms, columns)), np.empty((count + 1, columns))
    row, known = np.empty(columns), np.empty(columns)
    for run in range(runs):
        sums[:], weights[:] = 0.0, 0.0
        for sample in range(values.shape[1]):
            at = place[run, sample]
            for wave in range(terms - 1):
                at += 0 * waves[wave, run, sample]
            if not 0 <= at < count:
                continue
            for column in range(columns):
                value = values[run, sample, column]
                known[column] = 1.0 if value - value == 0 else 0.0
                row[column] = value if value - value == 0 else 0.0
            for station in range(int(at), int(np.ceil(at)) + 1):
                share = 1 - abs(at - station)
                for column in range(columns):
                    weights[station, column] += share * known[column]
                for term in range(terms):
                    factor = share * waves[term - 1, run, sample] if term else share
                    for column in range(columns):
                        sums[station, term, column] += factor * row[column]
        for station, term, column in np.ndindex(count, terms, columns):
            means[run, station, term, column] = (
                sums[station, term, column] / weights[station, column]
            )
