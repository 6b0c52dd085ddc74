"""Saving and opening a calibration file, whatever its kind."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.files import PathLike, read_text, writing


def save_calibration(
    path: PathLike, kind: str, version: int, content: dict[str, Any], overwrite: bool
) -> None:
    text = json.dumps({"format": kind, "version": version} | content, indent=1)
    with writing(path, overwrite) as partial:
        partial.write_text(text + "\n")


@contextmanager
def stored_calibration(path: PathLike, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """The content of a file of one format. A key that the block misses becomes a clear error."""
    try:
        stored = json.loads(read_text(path, max_bytes=2**25))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a calibration file: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != kind:
        raise InputError(f"{path}: not a file that `magtwin calibrate {kind.split()[1]}` wrote")
    if stored.get("version") != version:
        raise InputError(
            f"{path}: has format version {stored.get('version')!r}, and this magtwin reads "
            f"version {version}; upgrade magtwin"
        )
    try:
        yield stored
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def stored_array(table: dict[str, Any], key: str, shape: tuple[int, ...], of: str = "") -> Floats:
    array = np.asarray(table[key], dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{key}{of} must be {' × '.join(map(str, shape))} finite numbers")
    return array
