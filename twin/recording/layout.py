"""What every recording holds, and the operations that keep it so."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from twin.arrays import Floats, Ints
from twin.errors import InputError
from twin.randomness import Level

if TYPE_CHECKING:
    from twin.bench.bench import Bench
    from twin.sensors.array import Channel

FORMAT_VERSION = 1


def new_recording(
    field: Floats,
    time: Floats,
    length: Ints,
    channels: "Sequence[Channel]",
    indices: Mapping[Level, Ints],
    variables: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """`field` (run, sample, channel) in T, at `time` (run, sample), both padded with NaN."""
    per_channel = ("channel", "xyz")
    role = np.where(indices["run"] < 0, "calibration", "measurement")
    return xr.Dataset(
        {
            "B": (("run", "sample", "channel"), field, {"units": "T"}),
            "time": (("run", "sample"), time, {"units": "s"}),
            # A product with zeros is NaN where any channel is, and is quicker than `isnan().any()`.
            "valid": (("run", "sample"), np.isfinite(field @ np.zeros(len(channels)) + time)),
            "length": ("run", length),
            **(variables or {}),
        },
        coords={
            **{str(level): ("run", index) for level, index in indices.items()},
            "role": ("run", role),
            "channel": np.array([channel.name for channel in channels], dtype=str),
            "sensor": ("channel", np.array([channel.sensor for channel in channels], dtype=str)),
            "position": (per_channel, _rows([c.position for c in channels]), {"units": "m"}),
            "axis": (per_channel, _rows([channel.axis for channel in channels])),
            "xyz": ["x", "y", "z"],
        },
        attrs={"format_version": FORMAT_VERSION},
    )


def padding(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """What stands past the end of a shorter run: NaN, or else 0 or False."""
    return np.full(shape, np.nan, dtype) if dtype.kind == "f" else np.zeros(shape, dtype)


def concatenate(recordings: Sequence[xr.Dataset]) -> xr.Dataset:
    """The runs of recordings of one bench, one after another, padded to the longest."""
    first = recordings[0]
    if len(recordings) == 1:
        return first
    joined = {}
    for name, variable in first.variables.items():
        if "run" in variable.dims:
            parts = [recording.variables[name].values for recording in recordings]
            joined[name] = xr.Variable(variable.dims, _stacked(parts), variable.attrs)
        else:
            joined[name] = variable
    coords = {name: joined.pop(name) for name in first.coords}
    return xr.Dataset(joined, coords, first.attrs)


def bench_of(recording: xr.Dataset) -> "Bench":
    """The bench that a recording was made on."""
    if "bench" not in recording.attrs:
        raise InputError("the recording holds no bench")
    return _parsed(recording.attrs["bench"])


def without_truth(recording: xr.Dataset) -> xr.Dataset:
    """What a method may see: no `true_*`, no `reference_*`, no seed, and only the nominal bench."""
    secret = [n for n in recording.variables if str(n).startswith(("true_", "reference_"))]
    public = recording.drop_vars(secret)
    public.attrs = {"format_version": FORMAT_VERSION}
    public.encoding = {}
    if "bench" in recording.attrs:
        public.attrs["bench"] = _nominal_text(recording.attrs["bench"])
    return public


@lru_cache(maxsize=8)
def _parsed(text: str) -> "Bench":
    from twin.bench.loading import parse_bench

    return parse_bench(text)


@lru_cache(maxsize=8)
def _nominal_text(text: str) -> str:
    return _parsed(text).nominal().to_toml()


def _rows(vectors: list[Floats]) -> Floats:
    return np.array(vectors, dtype=np.float64).reshape(-1, 3)


def _stacked(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    widest = np.max([part.shape[1:] for part in parts], axis=0)
    whole = padding((sum(map(len, parts)), *widest), parts[0].dtype)
    start = 0
    for part in parts:
        whole[start : start + len(part), *map(slice, part.shape[1:])] = part
        start += len(part)
    return whole
