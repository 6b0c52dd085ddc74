"""Writing netCDF-4 through h5py: `to_netcdf` has a fixed cost that rivals simulating a shard."""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable.{:10d}"


def write_netcdf(recording: xr.Dataset, path: Path) -> dict[str, tuple[int, str]]:
    """Store each variable in one piece, and return its offset in the file and its type there."""
    places = {}
    with _PatientFile(path, "w+") as file, h5py.File(file, "w", track_order=True) as root:
        root.attrs.update(recording.attrs)
        root.attrs["coordinates"] = " ".join(map(str, recording.coords))
        dimensions = {}
        for name, variable in recording.variables.items():
            values, dims, attrs = variable.values, variable.dims, dict(variable.attrs)
            stored = values.dtype
            if stored.kind == "b":
                values, attrs["dtype"] = values.view(np.int8), "bool"
            elif stored.kind in "UO":
                stored = (values := _utf8(values)).dtype
                values, attrs["_Encoding"] = values[..., None].view("S1"), "utf-8"
                dims = (*dims, f"{name}_character")
            dataset = root.create_dataset(name, data=values)
            dataset.attrs.update(attrs)
            dimensions[name] = dataset, dims
            places[str(name)] = dataset.id.get_offset() or 0, stored.str
        _attach_dimensions(root, dimensions)
    if file.error:
        raise file.error
    return places


def _attach_dimensions(root: Any, variables: dict[Any, tuple[Any, tuple[Any, ...]]]) -> None:
    sizes = {
        dim: size
        for dataset, dims in variables.values()
        for dim, size in zip(dims, dataset.shape, strict=True)
    }
    scales = {}
    for number, (dim, size) in enumerate(sizes.items()):
        labelled = dim in variables
        scales[dim] = scale = (
            variables[dim][0] if labelled else root.create_dataset(dim, size, "f4")
        )
        scale.make_scale(dim if labelled else _BARE_DIMENSION.format(size))
        scale.attrs["_Netcdf4Dimid"] = np.int32(number)
    for name, (dataset, dims) in variables.items():
        if name not in sizes:
            for axis, dim in enumerate(dims):
                h5py.h5ds.attach_scale(dataset.id, scales[dim].id, axis)
        elif len(dims) > 1:  # A scale can have no scales attached.
            dataset.attrs["_Netcdf4Coordinates"] = np.array([*map([*sizes].index, dims)], np.int32)


def _utf8(text: NDArray[Any]) -> NDArray[np.bytes_]:
    try:
        return text.astype(bytes)  # Ten times as quick, but only for ASCII.
    except UnicodeEncodeError:
        return np.strings.encode(text.astype(str), "utf-8")


class _PatientFile(io.FileIO):
    """Keeps an error for later: HDF5 cannot close a file once a write to it has failed."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)
