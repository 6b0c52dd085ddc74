"""The plates study: LSTMs and GRUs on raw windows, beside our methods, under two protocols."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

import learn
import twin
from learn.published.architectures import parameter_count
from magtwin.studies.conditions import FITTED, Conditions
from magtwin.studies.plates_networks import (
    CONDITIONS,
    END_TO_END,
    FIXED,
    FRESH,
    OVERLAPPED,
    PLANS,
    SCORE_OF,
    Rerun,
    Shape,
)
from magtwin.studies.sizes import Size, Stage, cuts
from magtwin.studies.study import Study
from magtwin.studies.training import Trained, Training, our_network
from magtwin.studies.trials import GUESS, Control, Trial, side_by_side
from magtwin.validation.loading import MethodLike
from magtwin.validation.validate import Validation
from solvers.methods import Method, Predict
from twin.bench.bench import Bench

_SHOWN = ("detection_accuracy", "class_accuracy")
_PUBLISHED = dict(zip(_SHOWN, (0.9923, 0.9807), strict=True))


@dataclass(frozen=True)
class Swept:
    """One network's accuracy at its own role, with windows end to end and overlapped."""

    parameters: int
    losses: list[float]
    single: float
    overlapped: float

    @classmethod
    def of(cls, shape: Shape, trained: Trained) -> "Swept":
        accuracies = (trained.scores[it][SCORE_OF[shape.role]] for it in (END_TO_END, OVERLAPPED))
        return cls(parameter_count(trained.model.network), trained.history.training, *accuracies)


@dataclass(frozen=True, kw_only=True)
class PlatesStudy(Study):
    class_names: list[str]
    sweep: dict[Shape, Swept]
    windows: dict[int, Swept]
    """The deepest bidirectional LSTM classifier, by the length of its window."""
    whole_turns: bool
    sweep_epochs: int
    examples: xr.Dataset
    """A record of each plate, at the least height and speed."""


def trainings(size: Size, seed: int) -> dict[str, Training]:
    rerun = Rerun(plan := PLANS[size], seed)

    def records(condition: str, field_on: bool) -> xr.Dataset:
        return rerun.sets(condition, field_on).training

    found = rerun.trainings()
    for case in ((FIXED, True), (FIXED, False), (FRESH, False)):
        found[_ours(*case)] = our_network(partial(records, *case), seed, epochs=plan.our_epochs)
    ours = our_network(lambda: "plates", seed, runs=plan.our_runs, epochs=plan.our_epochs)
    return {_ours(FRESH, True): ours} | found


def run(size: Size, seed: int, networks: dict[str, Trained], stage: Stage) -> PlatesStudy:
    plan, full = PLANS[size], PLANS["paper"]
    rerun = Rerun(plan, seed)
    trials = _trials(rerun, networks, stage)
    fixed = trials[0].results["lstm"]
    return PlatesStudy(
        name="plates",
        size=size,
        seed=seed,
        trials=trials,
        cuts=cuts(
            ("Records", plan.records, full.records),
            ("Layers", plan.depths, full.depths),
            ("Epochs of the best pair", plan.recipe.epochs, full.recipe.epochs),
            ("Epochs in the sweep", plan.sweep_epochs, full.sweep_epochs),
            ("Batch", plan.recipe.batch_size, full.recipe.batch_size),
            ("Adam's rate", _rate(plan.recipe), _rate(full.recipe)),
            ("Windows", plan.windows, full.windows),
            ("Conditions", len(plan.conditions), len(full.conditions)),
        ),
        conditions=_conditions(rerun, networks),
        class_names=fixed.class_names,
        sweep={it: Swept.of(it, networks[name]) for it, name in rerun.sweep.items()},
        windows={it.window: Swept.of(it, networks[name]) for it, name in rerun.windows.items()},
        whole_turns=plan.whole_turns,
        sweep_epochs=plan.sweep_epochs,
        examples=_examples(fixed.bench, seed),
    )


def _ours(condition: str, field_on: bool) -> str:
    return f"network-{condition}" + "-field-off" * (not field_on)


def _trials(rerun: Rerun, networks: dict[str, Trained], stage: Stage) -> list[Trial]:
    def results(condition: str, field_on: bool = True) -> dict[str, Validation]:
        sets = rerun.sets(condition, field_on)
        pair = (networks[it].model for it in rerun.pair_names(condition, field_on))
        methods: dict[str, MethodLike] = {"lstm": _paired(*pair)}
        if ours := networks.get(_ours(condition, field_on)):
            methods |= {"physics": "physics", "network": ours.model}
        methods[GUESS] = "blind"
        return side_by_side(sets.bench, methods, sets.test, stage)

    def control(condition: str, note: str) -> Control:
        anew = "For the control, the networks were trained anew with the plate's field off. "
        return Control(note=anew + note, shown=_SHOWN, results=results(condition, field_on=False))

    return [
        Trial(
            key=FIXED,
            title=f"The likely published protocol: {FIXED}",
            note="The plate is always at the arc's centre, each plate has one setup, and both "
            "networks train on four fifths of this unit's records. lstm is the paper's best pair "
            "with overlap: a one-way detector and a bidirectional classifier, here "
            f"{rerun.plan.depths[-1]} deep. It sees only a window of readings, while the others "
            "also know the arm's position.",
            shown=_SHOWN,
            results=results(FIXED),
            published={"lstm": _PUBLISHED},
            control=control(FIXED, "The tilt and offset of each plate's setup can still name it."),
        ),
        Trial(
            key=FITTED,
            title="The same protocol, under a condition fitted to the paper",
            note="The table of conditions lists what was changed. It was chosen to come near the "
            "published figures, and is no evidence of what the authors' bench was like.",
            shown=_SHOWN,
            results=results(FITTED),
            published={"lstm": _PUBLISHED},
            control=control(FITTED, "What they still score comes from the protocol."),
        ),
        Trial(
            title="Fresh setups and placements: plates",
            note="Each record has a setup of its own, the plate lies anywhere within 0.8 m of the "
            "centre, and one in six is empty. The LSTMs trained on this unit; our network trained "
            "on others. Plate A, and B at the greater heights, lie under the noise.",
            shown=(*_SHOWN, "pass_detection_rate"),
            results=results(FRESH),
            control=control(FRESH, "The guess knows where along the arc plates tend to lie."),
        ),
    ]


def _conditions(rerun: Rerun, networks: dict[str, Trained]) -> Conditions:
    titles = ("detection", "class")

    def accuracies(condition: str) -> dict[str, float]:
        pair = zip(titles, rerun.pair_names(condition), _SHOWN, strict=True)
        return {title: networks[name].scores[OVERLAPPED][score] for title, name, score in pair}

    return Conditions(
        note=f"The best pair, trained anew on {FIXED} with other values than those that we assume. "
        "The label is wider than the signal of the weakest plates, so the one-way detector must go "
        "on reporting a plate after its signal has passed.",
        rows=[(CONDITIONS[it], accuracies(it)) for it in rerun.plan.conditions],
        published=dict(zip(titles, _PUBLISHED.values(), strict=True)),
    )


def _paired(detector: Method, classifier: Method) -> Method:
    def method(bench: Bench, calibration: xr.Dataset) -> Predict:
        detect, classify = detector(bench, calibration), classifier(bench, calibration)
        return lambda recording: {**classify(recording), "detected": detect(recording)["label"]}

    return method


def _rate(recipe: learn.Recipe) -> str:
    return f"{recipe.rate:g}, annealed and clipped" if recipe.anneal else f"{recipe.rate:g}"


def _examples(bench: Bench, seed: int) -> xr.Dataset:
    nearest = {"sources.plate.position_mm.2": -200, "procedure.steps.1.speed_m_s": 1}
    runs = bench.levels.placements_per_setup * np.arange(bench.levels.setups_per_unit)
    return twin.simulate(bench.changed(nearest), runs, seed)
