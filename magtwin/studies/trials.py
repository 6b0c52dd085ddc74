"""What the studies share: one unit's runs, their field-off control, and scoring side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import xarray as xr

import twin
from magtwin.studies.sizes import Stage
from magtwin.validation.loading import MethodLike
from magtwin.validation.validate import Validation, validate
from solvers.methods.answers import question_of
from solvers.scores import SCORES
from twin.bench.bench import Bench
from twin.numerics.arrays import Ints

ENDLESS = 10**9  # As a count of placements or setups, it keeps every run on one unit.
FIELD_OFF = "field off"
GUESS = "guess"  # What the tables call the method `blind`.


@dataclass(frozen=True, kw_only=True)
class Control:
    """A trial's runs again, with the target's field switched off."""

    note: str
    shown: tuple[str, ...]
    results: dict[str, Validation]

    @property
    def leaks(self) -> list[str]:
        """The methods with a score whose interval is wholly better than that of the guess."""
        guessed = self.results[GUESS]
        return [
            method
            for method, result in self.results.items()
            if any(_clearly_better(result, guessed, name) for name in self.shown)
        ]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Several methods scored on the same runs."""

    key: str = ""
    """Empty for a study's main trial."""
    title: str
    note: str
    shown: tuple[str, ...]
    """The scores that its table shows."""
    results: dict[str, Validation]
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    control: Control | None = None

    def label(self, method: str, field_off: bool = False) -> str:
        """Such as "network", or "network (plates-fixed, field off)"."""
        words = ", ".join(filter(None, [self.key, FIELD_OFF * field_off]))
        return f"{method} ({words})" if words else method

    def labelled(self) -> dict[str, Validation]:
        controls = self.control.results if self.control else {}
        return {self.label(method): result for method, result in self.results.items()} | {
            self.label(method, field_off=True): result for method, result in controls.items()
        }


def side_by_side(
    bench: Bench, methods: Mapping[str, MethodLike], recording: xr.Dataset, stage: Stage
) -> dict[str, Validation]:
    results = {}
    for name, method in methods.items():
        with stage(f"Scoring {name}") as progress:
            results[name] = validate(bench, method, on=recording, progress=progress)
    return results


def simulated(bench: Bench, runs: Ints, seed: int, field_on: bool = True) -> xr.Dataset:
    """Runs after their unit's calibration runs. With the field off, all else is the same.

    The truth then still tells of the target, so whatever scores above a guess has found a leak.
    """
    recording = twin.simulate(bench, runs, seed, calibration=True)
    if not field_on:
        absent = bench.changed({f"sources.{question_of(bench).target.name}.present": 0})
        recording["B"] = twin.simulate(absent, runs, seed, calibration=True)["B"]
    return recording


def measurements(recording: xr.Dataset) -> xr.Dataset:
    return recording.isel(run=recording["role"].values == "measurement")


def _clearly_better(one: Validation, other: Validation, name: str) -> bool:
    (low, high), (other_low, other_high) = one.intervals[name], other.intervals[name]
    return low > other_high if SCORES[name].dimension == "share" else high < other_low
