"""The iron-balls study: ResNet-18 on the paper's grid of placements, beside our methods."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import learn
import twin
from learn.published import iron_balls as resnet
from magtwin.studies.conditions import FITTED, Condition, Conditions
from magtwin.studies.sizes import Size, Stage, cuts
from magtwin.studies.study import Study
from magtwin.studies.training import Fitted, Trained, Training, our_network
from magtwin.studies.trials import (
    ENDLESS,
    GUESS,
    Control,
    Trial,
    measurements,
    side_by_side,
    simulated,
)
from magtwin.validation.loading import MethodLike
from magtwin.validation.validate import Validation, validate
from solvers.methods.answers import question_of
from solvers.published.preprocessing import flux_tensor
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats, Ints
from twin.recording import concatenate

TEST, FINAL_TEST, FRESH_BALLS = "paper's test", "paper's final test", "fresh placements of a ball"
ASSUMED = "assumed"


def _remanence(median: float) -> dict[str, Any]:
    drawn = {"direction": {"lognormal": [median, 0.5]}, "per": "placement"}
    return {"sources.ball.remanence_ratio": drawn}


CONDITIONS = {
    ASSUMED: Condition("The bench as it is"),
    "wobble": Condition("A tenth of the wobble", {"rig.wobble_deg": 0.02}),
    "remanence": Condition("A fifth of the remanence", _remanence(0.03)),
    FITTED: Condition("Two fifths of the remanence (fitted to the paper)", _remanence(0.06)),
}
_PUBLISHED = {TEST: 0.90, FINAL_TEST: 0.841}

_GRID_PLACEMENTS, _RANDOM_PLACEMENTS = 3 * 25, 3 * 5
_FINAL_COUNTS = np.array([7, 40, 32, 28])  # By class, at the paper's 40 runs a placement.
_RUNS_APART = 100  # The run numbers that each of the paper's placements has to itself.
_FIRST_EMPTY, _FIRST_FRESH, _FIRST_SPARE = 10**5, 10**6, 10**7
_RUNS_AT_ONCE = 250
_SHOWN = ("accuracy", "position_error_median_m")


@dataclass(frozen=True)
class Plan:
    repeats: int
    width: int
    epochs: int
    fresh_runs: int
    control_runs: int
    """What our network's control trains on."""
    conditions: tuple[str, ...] = (ASSUMED, FITTED)
    our_runs: int | None = None
    our_epochs: int | None = None


PLANS = {
    "quick": Plan(2, width=4, epochs=2, fresh_runs=32, control_runs=48, our_runs=200, our_epochs=1),
    "standard": Plan(40, width=8, epochs=30, fresh_runs=1000, control_runs=1500),
    "paper": Plan(
        40, width=64, epochs=100, fresh_runs=2000, control_runs=3000, conditions=(*CONDITIONS,)
    ),
}


@dataclass(frozen=True, kw_only=True)
class IronBallsStudy(Study):
    class_names: list[str]
    history: learn.History
    example: xr.Dataset
    """One pass by the largest ball."""
    example_tensor: Floats
    placements: dict[str, Floats]


@dataclass(frozen=True)
class Protocol:
    """The paper's sets of runs. All the benches share a seed, and so one unit."""

    bench: Bench
    repeats: int
    seed: int

    @classmethod
    def under(cls, condition: str, plan: Plan, seed: int) -> "Protocol":
        changes = {"levels.placements_per_setup": ENDLESS, **CONDITIONS[condition].changes}
        return cls(twin.load_bench("iron-balls", changes), plan.repeats, seed)

    def placed(self, on_grid: bool) -> Bench:
        """The three balls in turn. 3 and 25 have no common factor, so each meets the whole grid."""
        radii = {"cycle": question_of(self.bench).class_values, "per": "placement"}
        changes = {"levels.runs_per_placement": _RUNS_APART, "sources.ball.radius_m": radii}
        grid = {"grid": [-200, 200, 5], "per": "placement"}
        places = {f"sources.ball.position_mm.{axis}": grid for axis in (0, 1) if on_grid}
        return self.bench.changed({**changes, **places, "sources.ball.present": 1})

    @property
    def grid_runs(self) -> Ints:
        return _runs(np.arange(_GRID_PLACEMENTS), np.arange(self.repeats))

    def tensors(self, field_on: bool) -> tuple[Floats, Ints]:
        """The training set, simulated piece by piece, as its raw runs would fill a gigabyte."""
        bench, tensors, classes = self.placed(on_grid=True), [], []
        for runs in np.array_split(self.grid_runs, len(self.grid_runs) // _RUNS_AT_ONCE + 1):
            piece = measurements(simulated(bench, runs, self.seed, field_on))
            tensors.append(flux_tensor(bench, piece))
            classes.append(piece["true_class"].values)
        return np.concatenate(tensors), np.concatenate(classes)

    def reused(self, field_on: bool) -> xr.Dataset:
        """Further runs at the training placements."""
        further = self.repeats + np.arange(max(self.repeats // 10, 1))
        runs = _runs(np.arange(_GRID_PLACEMENTS), further)
        return simulated(self.placed(on_grid=True), runs, self.seed, field_on)

    def tests(self, field_on: bool = True) -> tuple[xr.Dataset, xr.Dataset]:
        """The random placements' runs, as the test set and, with some empty runs, the final one."""
        runs = _runs(_GRID_PLACEMENTS + np.arange(_RANDOM_PLACEMENTS), np.arange(self.repeats))
        held = simulated(self.placed(on_grid=False), runs, self.seed, field_on)
        counts, classes = -(-_FINAL_COUNTS * self.repeats // 40), held["true_class"].values
        order = np.random.default_rng(self.seed % 2**64).permutation(len(classes))
        final = np.zeros(len(classes), bool)
        for ball in (1, 2, 3):
            final[order[classes[order] == ball][: counts[ball]]] = True
        absent = self.bench.changed({"sources.ball.present": 0})
        empty = twin.simulate(absent, _FIRST_EMPTY + np.arange(counts[0]), self.seed)
        with_calibration = final | (held["role"].values == "calibration")
        return held.isel(run=~final), concatenate([held.isel(run=with_calibration), empty])


def trainings(size: Size, seed: int) -> dict[str, Training]:
    plan = PLANS[size]
    cases = [*((it, True) for it in plan.conditions), (ASSUMED, False), (FITTED, False)]
    found = {}
    for condition, field_on in cases:
        given = Protocol.under(condition, plan, seed), plan, field_on
        name = f"resnet-{condition}" + "-field-off" * (not field_on)
        found[name] = Training(partial(_train, *given), partial(_test, *given))
    return found | {
        "network": our_network(lambda: "iron-balls", seed, runs=plan.our_runs),
        "network-field-off": our_network(
            partial(_spare_runs, plan, seed), seed, epochs=plan.our_epochs
        ),
    }


def run(size: Size, seed: int, networks: dict[str, Trained], stage: Stage) -> IronBallsStudy:
    plan, full = PLANS[size], PLANS["paper"]
    protocol = Protocol.under(ASSUMED, plan, seed)
    bench, (test, final) = protocol.bench, protocol.tests()
    held = measurements(test)

    def methods_of(suffix: str) -> dict[str, MethodLike]:
        theirs, ours = (networks[it + suffix].model for it in (f"resnet-{ASSUMED}", "network"))
        return {"resnet": theirs, "physics": "physics", "network": ours, GUESS: "blind"}

    methods, controls = methods_of(""), methods_of("-field-off")
    largest = held.isel(run=[int(held["true_class"].values.argmax())])
    grid = protocol.placed(on_grid=True).draw(protocol.grid_runs[:: plan.repeats], seed)
    return IronBallsStudy(
        name="iron-balls",
        size=size,
        seed=seed,
        trials=[
            *_papers_trials(bench, methods, test, final, stage),
            *_fresh_trials(protocol, methods, controls, plan.fresh_runs, stage),
        ],
        cuts=cuts(
            ("Runs at each placement", plan.repeats, full.repeats),
            ("ResNet's first width", plan.width, full.width),
            ("ResNet's epochs", plan.epochs, full.epochs),
            ("Conditions", len(plan.conditions), len(full.conditions)),
        ),
        conditions=_conditions(plan, networks),
        class_names=list(question_of(bench).classes),
        history=networks[f"resnet-{ASSUMED}"].history,
        example=largest,
        example_tensor=flux_tensor(bench, largest)[0],
        placements={
            "training": grid.sources["ball"].source.position,
            "test": np.unique(held["true_position"].values, axis=0),
        },
    )


def _spare_runs(plan: Plan, seed: int) -> xr.Dataset:
    """What our network's control trains on."""
    runs = _FIRST_SPARE + np.arange(plan.control_runs)
    return simulated(Protocol.under(ASSUMED, plan, seed).bench, runs, seed, field_on=False)


def _train(protocol: Protocol, plan: Plan, field_on: bool, **options: Any) -> Fitted:
    bench, held = protocol.bench, measurements(protocol.tests(field_on)[0])
    watched = flux_tensor(bench, held), held["true_class"].values
    recipe = replace(resnet.RECIPE, epochs=plan.epochs, seed=protocol.seed)
    tensors = protocol.tensors(field_on)
    return resnet.train_flux_network(bench, tensors, watched, plan.width, recipe, **options)


def _test(
    protocol: Protocol, plan: Plan, field_on: bool, model: learn.Model
) -> dict[str, Validation]:
    bench, (test, final) = protocol.bench, protocol.tests(field_on)
    runs, present = _FIRST_FRESH + np.arange(plan.fresh_runs // 2), {"sources.ball.present": 1}
    fresh = simulated(bench.changed(present), runs, protocol.seed, field_on)
    return {
        TEST: validate(bench, _forced(model), on=test),
        FINAL_TEST: validate(bench, model, on=final),
        FRESH_BALLS: validate(bench, _forced(model), on=fresh),
    }


def _forced(model: MethodLike) -> learn.Model:
    """The ResNet with no threshold, so that it always names a ball."""
    assert isinstance(model, learn.Model) and isinstance(model.network, resnet.FluxNetwork)
    network = deepcopy(model.network)
    network.threshold = 0
    return learn.Model(network, checked=False)


def _conditions(plan: Plan, networks: dict[str, Trained]) -> Conditions:
    named = {it: CONDITIONS[it] for it in plan.conditions}
    named[f"{FITTED}-field-off"] = Condition("The fitted one, with the ball's field off")
    return Conditions(
        note="The ResNet, trained anew with other values than those that we assume. The paper's "
        "tests have 15 placements, so each is worth 7 points; the fresh placements estimate the "
        "same accuracy far better, and are what is compared with the published one.",
        rows=[
            (
                it,
                {
                    test: found["accuracy"]
                    for test, found in networks[f"resnet-{name}"].scores.items()
                },
            )
            for name, it in named.items()
        ],
        published={FRESH_BALLS: _PUBLISHED[TEST]},
    )


def _runs(placements: Ints, repeats: Ints) -> Ints:
    return np.add.outer(placements * _RUNS_APART, repeats).ravel()


def _papers_trials(
    bench: Bench, methods: dict[str, MethodLike], test: xr.Dataset, final: xr.Dataset, stage: Stage
) -> list[Trial]:
    rivals = {name: method for name, method in methods.items() if name != GUESS}
    return [
        Trial(
            key=TEST,
            title="The paper's test set",
            note="Five random placements of each ball. The ResNet trained on a 5 × 5 grid on this "
            "unit; our network trained on other units. With so few placements, a score depends "
            "much on how each ball's remanence happened to lie. As in the paper, the ResNet "
            "here names its likeliest ball, however unsure it is.",
            shown=_SHOWN,
            results=side_by_side(
                bench, rivals | {"resnet": _forced(methods["resnet"])}, test, stage
            ),
            published={"resnet": {"accuracy": _PUBLISHED[TEST]}},
        ),
        Trial(
            key=FINAL_TEST,
            title="The paper's final test",
            note="Other runs at those placements, and a few with no ball.",
            shown=_SHOWN,
            results=side_by_side(bench, rivals, final, stage),
            published={"resnet": {"accuracy": _PUBLISHED[FINAL_TEST]}},
        ),
    ]


def _fresh_trials(
    protocol: Protocol,
    methods: dict[str, MethodLike],
    controls: dict[str, MethodLike],
    count: int,
    stage: Stage,
) -> list[Trial]:
    bench, seed, runs = protocol.bench, protocol.seed, _FIRST_FRESH + np.arange(count)
    fresh, fresh_off = (simulated(bench, runs, seed, field_on) for field_on in (True, False))
    reused, reused_off = (protocol.reused(field_on) for field_on in (True, False))
    return [
        Trial(
            title="Fresh placements",
            note="One run at each, on the same unit. A quarter have no ball.",
            shown=_SHOWN,
            results=side_by_side(bench, methods, fresh, stage),
            control=Control(
                note="For the control, both networks were trained anew on this unit's runs with "
                "the ball's field off.",
                shown=_SHOWN[:1],
                results=side_by_side(bench, controls, fresh_off, stage),
            ),
        ),
        Trial(
            key="reused placements",
            title="How not to test: the training placements reused",
            note="Further runs at the grid's placements, as a split by run would give. The "
            "ResNet names its likeliest ball.",
            shown=_SHOWN[:1],
            results=side_by_side(bench, {"resnet": _forced(methods["resnet"])}, reused, stage),
            control=Control(
                note="A guess gets exactly a third. With the field off, any more is a leak: the "
                "network recognises a placement by its clutter.",
                shown=_SHOWN[:1],
                results=side_by_side(
                    bench, {"resnet": _forced(controls["resnet"])}, reused_off, stage
                ),
            ),
        ),
    ]
