"""`Model`: a trained network as a method, and as a folder on disk."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import xarray as xr
from pydantic import BaseModel, ValidationError

from learn.checking import checked_by_physics
from learn.network import NETWORKS, Network
from learn.tensor_files import FORMAT_VERSION, check_version, read_tensors, to_bytes
from solvers.methods import METHODS, Method, Predict, across_units
from solvers.methods.answers import question_of, required_answers
from twin.bench.bench import Bench
from twin.bench.parsing import parse_bench
from twin.schema.errors import InputError
from twin.schema.files import PathLike, read_text, writing

CARD, WEIGHTS = "model.json", "weights.safetensors"
_MAX_CARD_BYTES = 32 * 2**20


class _Card(BaseModel, extra="forbid"):
    format: int
    network: str
    settings: dict[str, Any]
    notes: dict[str, Any]
    weights_sha256: str
    bench: str


@dataclass(frozen=True)
class Model:
    """A trained network.

    A method like any other: `model(bench, calibration)` returns `predict(recording)`.
    """

    network: Network
    checked: bool = True
    """Whether an answer is ok only if the bench's physics agrees with it and with the readings."""

    across_units = True  # Each run is answered by itself.

    @property
    def bench(self) -> Bench:
        """The nominal bench that it was trained for."""
        return self.network.bench

    def __call__(self, bench: Bench, calibration: xr.Dataset | None = None) -> Predict:
        if _form(bench) != _form(self.bench):
            raise InputError(f"the model is for the task of {self.bench.name}, not of {bench.name}")
        if calibration is not None and not calibration.sizes.get("run"):
            calibration = None
        if calibration is not None:
            self.network.check_recording(calibration)
        calibrated = self.network.eval().calibrated(calibration)

        def predict(recording: xr.Dataset) -> Any:
            self.network.check_recording(recording)
            with torch.no_grad():
                return self.network.answer(recording, calibrated)

        return checked_by_physics(predict, bench, calibration) if self.checked else predict

    def unchecked(self) -> "Model":
        """The network alone, which is much quicker. Only its `novelty` then sets `ok`."""
        return replace(self, checked=False)

    def refined(self) -> Method:
        """A method that starts the fit of `physics` from this model's answer.

        It gives the fit's answers, and the network's `novelty`.
        """

        @across_units
        def refined(bench: Bench, calibration: xr.Dataset) -> Predict:
            guess = self.unchecked()(bench, calibration)
            fit: Callable[..., Any] = METHODS["physics"](bench, calibration)

            def predict(recording: xr.Dataset) -> Any:
                start = guess(recording)
                return fit(recording, start=start) | {"novelty": start.get("novelty")}

            return predict

        # What it was trained on flatters the fit's start too.
        vars(refined).update(unseen_seed=self.unseen_seed, check_unseen=self.check_unseen)
        return refined

    def unseen_seed(self, seed: int) -> int:
        """`seed`, or another if that is the seed of a dataset that it was trained on."""
        return seed + 2**32 if str(seed) == self.network.notes.get("dataset_seed") else seed

    def check_unseen(self, recording: xr.Dataset) -> None:
        """Refuse to be scored on runs that it was trained on."""
        if known := set(self.network.notes.get("fingerprints", "").split()):
            for run, fingerprint in zip(
                recording["run"].values, fingerprints(recording), strict=True
            ):
                if fingerprint in known:
                    raise InputError(
                        f"the model was trained on run {run} of this recording, so its score "
                        "would flatter it; score it on other runs"
                    )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write model.json and weights.safetensors in the folder `path`."""
        check_model_folder(path, overwrite)
        weights = to_bytes(self.network.state_dict())
        card = _Card(
            format=FORMAT_VERSION,
            network=_kind_of(self.network),
            settings=self.network.settings,
            notes=self.network.notes,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            bench=self.bench.to_toml(),
        )
        # Both are written whole before either replaces its forerunner.
        with writing(Path(path, CARD), True) as text, writing(Path(path, WEIGHTS), True) as numbers:
            text.write_text(card.model_dump_json(indent=2), encoding="utf-8")
            numbers.write_bytes(weights)


def load_model(path: PathLike) -> Model:
    """The model in a folder that `Model.save` wrote. Either of its two files names it too."""
    folder = Path(path).parent if Path(path).name in (CARD, WEIGHTS) else Path(path)
    if not (folder / CARD).is_file():
        raise InputError(f"{path}: is not a saved model, which is a folder with a {CARD}")
    card = _read_card(folder / CARD)
    tensors, _ = read_tensors(folder / WEIGHTS)
    if hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest() != card.weights_sha256:
        raise InputError(f"{folder / WEIGHTS}: is damaged, or belongs to another {CARD}")
    try:
        with torch.random.fork_rng(devices=[]):
            network = NETWORKS[card.network](parse_bench(card.bench), **card.settings)
        network.load_state_dict(tensors)
    except InputError as error:
        raise InputError(f"{folder / CARD}: {error}") from None
    except (TypeError, ValueError, KeyError, RuntimeError):
        raise InputError(f"{folder / CARD}: its settings do not describe its weights") from None
    network.notes = card.notes
    return Model(network.eval())


def fingerprints(recording: xr.Dataset) -> list[str]:
    """A short hash of each run's readings, which does not depend on its padding."""
    runs = zip(recording["B"].values, recording["length"].values, strict=True)
    return [hashlib.sha256(field[:length].tobytes()).hexdigest()[:12] for field, length in runs]


def check_model_folder(path: PathLike, overwrite: bool) -> None:
    """Raise if saving at `path` would cost the user a file. Call it before training."""
    if Path(path).exists() and not Path(path).is_dir():
        raise InputError(f"{path} is a file; a model is a folder")
    if not overwrite and any(Path(path, name).exists() for name in (CARD, WEIGHTS)):
        raise InputError(f"{path} holds a model; choose another name, or pass --overwrite")


def _read_card(path: Path) -> _Card:
    text = read_text(path, _MAX_CARD_BYTES)
    try:
        fields = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path}: is not the JSON of a model") from None
    check_version(path, fields.get("format"))
    try:
        return _Card.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {first['loc'][0]}: {first['msg']}") from None


def _form(bench: Bench) -> tuple[list[str], int]:
    """What its question's answers are, and for how many targets."""
    question = question_of(bench)
    return required_answers(question), len(question.targets)


def _kind_of(network: Network) -> str:
    for kind in NETWORKS.names():
        if NETWORKS[kind] is type(network):
            return kind
    raise InputError(f"{type(network).__name__} is not in learn.NETWORKS; register it to save it")
