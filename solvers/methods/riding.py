"""A target that rides the rig past still sensors: each sample is located by itself."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from solvers.methods import Predict
from solvers.methods.answers import Answers
from twin.bench.bench import Bench
from twin.errors import InputError
from twin.tasks import Locate


def rides(bench: Bench) -> bool:
    assert isinstance(bench.task, Locate)
    return bench.rig.moves and bench.sources[bench.task.target].mount == "rig"


def still_bench(bench: Bench) -> Bench:
    """The bench as one sample sees it."""
    assert isinstance(bench.task, Locate)
    target = bench.task.target
    if any(sensor.mount == "rig" for sensor in bench.magnetometers.values()):
        raise InputError(
            f"{target} rides the rig, so physics needs mount = 'ground' on the sensors"
        )
    if bench.sources[target].is_driven:
        raise InputError(f"{target} rides the rig, so physics needs it to have no drive or supply")
    others = {f"sensors.{name}": "off" for name in bench.sensors if name not in bench.magnetometers}
    return bench.changed(
        others | {"rig": "off", "procedure.steps": [{"do": "acquire", "samples": 1}]}
    )


def each_sample(
    set_up: Callable[[xr.Dataset | None], Callable[..., Answers]], calibration: xr.Dataset | None
) -> Predict:
    """From a method for runs of one sample, one whose answers are (run, sample, ...)."""
    single = set_up(None if calibration is None else _as_runs(calibration))

    def predict(recording: xr.Dataset, start: Mapping[str, Any] | None = None) -> Answers:
        recorded = np.isfinite(recording["time"].values)
        if start is not None:
            vectors = {
                key: np.asarray(start[key])
                for key in ("position", "axis", "moment")
                if key in start
            }
            shape = (*recorded.shape, 3)
            start = {
                k: np.broadcast_to(it.reshape(len(it), -1, 3), shape)[recorded]
                for k, it in vectors.items()
            }
        answers = {}
        for key, found in single(_as_runs(recording), start).items():
            answers[key] = np.full(
                (*recorded.shape, *found.shape[1:]), np.nan if found.dtype.kind == "f" else False
            )
            answers[key][recorded] = found
        answers.pop("map", None)
        return answers

    return predict


def _as_runs(recording: xr.Dataset) -> xr.Dataset:
    field = recording["B"].values[np.isfinite(recording["time"].values)][:, None]
    return xr.Dataset(
        {
            "B": (("run", "sample", "channel"), field),
            "time": (("run", "sample"), np.zeros(field.shape[:2])),
            "length": ("run", np.ones(len(field), np.int64)),
        }
    )
