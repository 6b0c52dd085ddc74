"""The plates study's data sets, and the recurrent networks that train on them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np
import xarray as xr

import learn
import twin
from learn.published import plates as recurrent
from learn.published.architectures import Cell
from magtwin.studies.conditions import FITTED, Condition
from magtwin.studies.training import Fitted, Training
from magtwin.studies.trials import ENDLESS, measurements, simulated
from magtwin.validation.validate import Validation, validate
from twin.bench.bench import Bench

FIXED, FRESH, WHOLE_TURNS = "plates-fixed", "fresh", "whole-turns"
END_TO_END, OVERLAPPED = "end to end", "overlapped"
SCORE_OF: dict[recurrent.Role, str] = {
    "detector": "detection_accuracy",
    "classifier": "class_accuracy",
}


def _remanence(median: float, per: str) -> dict[str, Any]:
    drawn = {"direction": {"lognormal": [median, 0.5]}, "normal_to": [0, 0, 1], "per": per}
    return {"sources.plate.remanence_ratio": drawn}


_STRONG, _INDOORS = _remanence(10, "setup"), {"ambient.site_nT": 2000}
# Each of the 16 sensors' own, so their mean has a quarter. The scatter within a setup stays.
_OFFSETS = {"sensors.array.offset_nT.normal": [0, 4000]}
CONDITIONS = {
    FIXED: Condition("The bench as it is"),
    "remanence": Condition("Each plate keeps one remanence, 10 times its induced moment", _STRONG),
    "site": Condition("A site field of 2 µT, as in a building", _INDOORS),
    "offsets": Condition("The offset changes by 1 µT between setups", _OFFSETS),
    FITTED: Condition(
        "More remanence, site field and offset (fitted to the paper)", _STRONG | _INDOORS | _OFFSETS
    ),
}

_WHOLE_TURN = {"rig.length_m": "off", "rig.start_rad": -np.pi, "sources.plate.along_m": 2 * np.pi}
_LONGEST_RECORD = 800  # Samples, on the 4 m arc at 1 m/s.
# Far fewer epochs get further with smaller batches and a higher rate that is annealed.
_HURRIED = learn.Recipe(epochs=1, batch_size=50, rate=7e-3, anneal=True, clip=1.0)


@dataclass(frozen=True)
class Plan:
    records: int
    fresh_records: int
    recipe: learn.Recipe
    depths: tuple[int, ...]
    """The paper's best pair is rerun at the last of them."""
    sweep_epochs: int
    windows: tuple[int, ...]
    conditions: tuple[str, ...] = (FIXED, FITTED)
    our_runs: int | None = None
    our_epochs: int | None = None

    @property
    def whole_turns(self) -> bool:
        """Whether the windows are compared on whole turns of the arm, as long ones must be."""
        return max(self.windows) > _LONGEST_RECORD


PLANS = {
    "quick": Plan(
        50, 24, replace(_HURRIED, epochs=2), (1,), 2, (16, 64), our_runs=200, our_epochs=3
    ),
    "standard": Plan(900, 1000, replace(_HURRIED, epochs=12), (1, 3), 4, (16, 64, 256)),
    "paper": Plan(
        900,
        2000,
        recurrent.RECIPE,
        (1, 3, 5, 7, 9),
        300,
        (10, 30, 64, 128, 300, 1000, 2000),
        tuple(CONDITIONS),
    ),
}


@dataclass(frozen=True)
class Sets:
    """One unit's records. Each set starts with its calibration runs."""

    bench: Bench
    training: xr.Dataset
    test: xr.Dataset


@dataclass(frozen=True)
class Shape:
    role: recurrent.Role
    cell: Cell
    layers: int
    bidirectional: bool
    window: int = recurrent.WINDOW

    def __str__(self) -> str:
        window = f"-window{self.window}" * (self.window != recurrent.WINDOW)
        return f"{self.role}-{'bi' * self.bidirectional}{self.cell.lower()}{self.layers}{window}"


@dataclass(frozen=True)
class Rerun:
    plan: Plan
    seed: int

    @property
    def pair(self) -> tuple[Shape, Shape]:
        """The paper's best detector and classifier."""
        depth = self.plan.depths[-1]
        return Shape("detector", "LSTM", depth, False), Shape("classifier", "LSTM", depth, True)

    def sets(self, condition: str, field_on: bool = True) -> Sets:
        """The paper's 8:2 split by record, which puts each plate's one setup on both sides."""
        if condition == FRESH:
            return self._fresh_sets(field_on)
        changes = {"levels.placements_per_setup": self.plan.records // 5}
        changes |= CONDITIONS[FITTED if condition == WHOLE_TURNS else condition].changes
        bench = twin.load_bench(FIXED, changes | (_WHOLE_TURN if condition == WHOLE_TURNS else {}))
        recording = simulated(bench, np.arange(self.plan.records), self.seed, field_on)
        calibration = np.flatnonzero(recording["role"].values == "calibration")
        parts = learn.split(recording, (0.8, 0.2), "placement", self.seed)
        return Sets(bench, *(recording.isel(run=[*calibration, *part]) for part in parts))

    def pair_names(self, condition: str, field_on: bool = True) -> list[str]:
        return [self._name(it, condition, field_on, self.plan.recipe.epochs) for it in self.pair]

    @property
    def sweep(self) -> dict[Shape, str]:
        """The networks of each cell, direction and depth, and their names."""
        kinds = product(get_args(recurrent.Role), get_args(Cell), self.plan.depths, (False, True))
        shapes = [Shape(*kind) for kind in kinds]
        return {it: self._name(it, FITTED, True, self.plan.sweep_epochs) for it in shapes}

    @property
    def windows(self) -> dict[Shape, str]:
        """The best classifier with each length of window, and their names."""
        shapes = [replace(self.pair[1], window=it) for it in self.plan.windows]
        return {it: self._name(it, self._of_windows, True, self.plan.sweep_epochs) for it in shapes}

    def trainings(self) -> dict[str, Training]:
        cases = [(it, True) for it in (*self.plan.conditions, FRESH)]
        cases += [(it, False) for it in (FIXED, FITTED, FRESH)]
        wanted = [(shape, *case, self.plan.recipe.epochs) for case in cases for shape in self.pair]
        for shapes, condition in ((self.sweep, FITTED), (self.windows, self._of_windows)):
            wanted += [(it, condition, True, self.plan.sweep_epochs) for it in shapes]
        return {
            self._name(*it): Training(partial(self._train, *it), partial(self._test, *it[1:3]))
            for it in wanted
        }

    @property
    def _of_windows(self) -> str:
        return WHOLE_TURNS if self.plan.whole_turns else FITTED

    def _name(self, shape: Shape, condition: str, field_on: bool, epochs: int) -> str:
        brief = epochs != self.plan.recipe.epochs
        return f"{shape}-{condition}" + "-field-off" * (not field_on) + "-brief" * brief

    def _fresh_sets(self, field_on: bool) -> Sets:
        bench = twin.load_bench("plates", {"levels.setups_per_unit": ENDLESS})
        count = self.plan.records * 4 // 5
        parts = np.arange(count), count + np.arange(self.plan.fresh_records)
        return Sets(bench, *(simulated(bench, part, self.seed, field_on) for part in parts))

    def _train(
        self, shape: Shape, condition: str, field_on: bool, epochs: int, **options: Any
    ) -> Fitted:
        sets = self.sets(condition, field_on)
        options |= vars(shape) | {
            "recipe": replace(self.plan.recipe, epochs=epochs, seed=self.seed)
        }
        return recurrent.train_window_network(sets.bench, measurements(sets.training), **options)

    def _test(self, condition: str, field_on: bool, model: learn.Model) -> dict[str, Validation]:
        sets, network, results = self.sets(condition, field_on), model.network, {}
        assert isinstance(network, recurrent.WindowNetwork)
        for test in (END_TO_END, OVERLAPPED):
            network.overlap = test == OVERLAPPED
            results[test] = validate(sets.bench, model, on=sets.test)
        return results
