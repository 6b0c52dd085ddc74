"""`study`: one paper rerun beside our methods."""

from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING, get_args

from magtwin.studies.sizes import Size, Stage
from magtwin.studies.study import Study
from twin.schema.errors import InputError, check_count, suggestion
from twin.schema.files import PathLike

if TYPE_CHECKING:
    from magtwin.studies.training import Trained

STUDIES = ("coil-map", "iron-balls", "galvanometer", "plates")
MAX_WORKERS = 256


def _silently(title: str) -> nullcontext[None]:
    return nullcontext()


def study(
    name: str,
    size: Size = "quick",
    seed: int = 0,
    *,
    folder: PathLike | None = None,
    workers: int | None = None,
    stage: Stage | None = None,
) -> Study:
    """Rerun the paper behind the built-in bench `name`, beside `physics` and our network.

    `quick` takes seconds and only shows the form of the results, `standard` takes minutes, and
    `paper` is the full recipe. `folder` and `workers` are those of `study_networks`.
    """
    networks = study_networks(name, size, seed, folder=folder, workers=workers, stage=stage)
    found: Study = _module(name, size).run(size, seed, networks, stage or _silently)
    return found


def study_networks(
    name: str,
    size: Size = "quick",
    seed: int = 0,
    *,
    only: Sequence[str] = ("*",),
    folder: PathLike | None = None,
    workers: int | None = None,
    stage: Stage | None = None,
) -> "dict[str, Trained]":
    """Train a study's networks, or `only` those whose names match one of these patterns.

    Networks and checkpoints are kept in `folder`, so that the same call goes on after a break.
    `workers` networks train at a time: by default one on each core, as far as memory allows, or
    one in all at `quick` size.
    """
    trainings = _module(name, size).trainings(size, seed)
    if workers is not None:
        check_count("workers", workers, MAX_WORKERS)
    from magtwin.studies.training import matching, train_all

    wanted = matching(trainings, [only] if isinstance(only, str) else only)
    with TemporaryDirectory() as temporary:
        own = networks_folder(folder or temporary, name, size, seed)
        count = workers or (1 if size == "quick" else None)
        return train_all(wanted, own, count, stage or _silently)


def networks_folder(folder: PathLike, name: str, size: Size, seed: int) -> Path:
    """Named for all that shapes the networks, so that no study takes up another's."""
    return Path(folder, f"{name}-{size}-seed{seed}")


def _module(name: str, size: Size) -> ModuleType:
    if name not in STUDIES:
        raise InputError(f"no study named {name!r}; {suggestion(name, STUDIES)}")
    if size not in get_args(Size):
        raise InputError(f"no size named {size!r}; {suggestion(size, get_args(Size))}")
    needed = ("torch", "safetensors", "pytorch_msssim", "joblib")
    if missing := [it for it in needed if not find_spec(it)]:
        raise InputError(
            f'studies need {missing[0]}: in your clone of magtwin, run pip install ".[learn]"'
        )
    return import_module(f"magtwin.studies.{name.replace('-', '_')}")
