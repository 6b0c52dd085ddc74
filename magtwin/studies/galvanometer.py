"""The galvanometer study: the tangent law and networks A, B and C, beside our methods."""

from dataclasses import dataclass, replace

import numpy as np

import learn
import twin
from learn.published import galvanometer as needle
from learn.published.architectures import parameter_count
from magtwin.studies.sizes import Size, Stage, cuts
from magtwin.studies.study import Study
from magtwin.studies.training import Trained, Training, our_network
from magtwin.studies.trials import Control, Trial, side_by_side
from magtwin.validation.loading import MethodLike
from solvers.published.galvanometer import observations
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats, Ints

PARTS = ("training", "validation", "test")

_SHOWN = ("field_error_rms_T", "interval_coverage")
_SITE_UT = 39.0
_OTHER_SITE_UT = 25


@dataclass(frozen=True)
class Plan:
    depths: tuple[int, ...]
    epochs: int
    experiments: int
    our_runs: int | None = None


PLANS = {
    "quick": Plan(depths=(3,), epochs=1000, experiments=20, our_runs=200),
    "standard": Plan(depths=needle.DEPTHS, epochs=2500, experiments=500),
    "paper": Plan(depths=needle.DEPTHS, epochs=2500, experiments=2000),
}


@dataclass(frozen=True)
class Regression:
    """One trained network on the paper's one experiment."""

    activation: str
    depth: int
    parameters: int
    history: learn.History
    estimates: Floats


@dataclass(frozen=True, kw_only=True)
class GalvanometerStudy(Study):
    table: Floats
    """The kept observations of that experiment, as `table_of` gives them."""
    parts: dict[str, Ints]
    true_field: float
    search: list[Regression]
    """The best on validation comes first."""
    models: dict[str, Regression]


def trainings(size: Size, seed: int) -> dict[str, Training]:
    """The paper's own networks take seconds, and which of them are trained depends on a search."""
    return {"network": our_network(lambda: "galvanometer", seed, runs=PLANS[size].our_runs)}


def run(size: Size, seed: int, networks: dict[str, Trained], stage: Stage) -> GalvanometerStudy:
    plan, full = PLANS[size], PLANS["paper"]
    bench = twin.load_bench("galvanometer", {"ambient.strength_uT": _SITE_UT})
    experiment = twin.simulate(bench, 1, seed)
    observed = observations(bench, experiment)
    table = needle.table_of(observed)[observed.kept]
    parts = dict(zip(PARTS, needle.stratified_split(table[:, 2], seed), strict=True))
    training, validation = table[parts["training"]], table[parts["validation"]]
    recipe = replace(needle.RECIPE, epochs=plan.epochs, seed=seed)
    with stage("Searching depths and activations") as progress:
        search = needle.search(bench, training, validation, plan.depths, recipe, progress)
    shape = search[0].network.settings["depth"], search[0].network.settings["activation"]
    with stage("Training models A and B"):
        trained = {
            "model-A": needle.train_needle_network(
                bench, training, validation, "A", *shape, recipe
            ),
            "model-B": needle.train_needle_network(
                bench, training, validation, "B", *shape, recipe
            ),
            "model-C": search[0],
        }
    ours = networks["network"].model
    methods: dict[str, MethodLike] = {"tangent-law": "tangent-law"}
    methods |= {
        "model-C": learn.Model(search[0].network, checked=False),
        "physics": "physics",
        "network": ours,
    }
    models = {name: _regression(it, table) for name, it in trained.items()}
    test = parts["test"]
    return GalvanometerStudy(
        name="galvanometer",
        size=size,
        seed=seed,
        trials=_trials(bench, methods, plan.experiments, seed, stage),
        cuts=cuts(
            ("Depths searched", plan.depths, full.depths), ("Epochs", plan.epochs, full.epochs)
        ),
        metrics={
            name: regression_metrics(it.estimates[test], table[test, -1])
            for name, it in models.items()
        },
        table=table,
        parts=parts,
        true_field=float(experiment["true_field"][0]),
        search=[_regression(it, table) for it in search],
        models=models,
    )


def regression_metrics(estimates: Floats, targets: Floats) -> dict[str, float]:
    errors = targets - estimates
    square = float(np.mean(errors**2))
    return {
        "r2": 1 - square / float(targets.var()) if np.ptp(targets) else np.nan,
        "mse_T2": square,
        "rmse_T": square**0.5,
        "mae_T": float(np.mean(abs(errors))),
        "mape": float(np.mean(abs(errors / targets))),
    }


def _regression(trained: needle.Candidate, table: Floats) -> Regression:
    network = trained.network
    return Regression(
        activation=network.settings["activation"],
        depth=network.settings["depth"],
        parameters=parameter_count(network),
        history=trained.history,
        estimates=network.estimates(table),
    )


def _trials(
    bench: Bench, methods: dict[str, MethodLike], count: int, seed: int, stage: Stage
) -> list[Trial]:
    runs = 1 + np.arange(count)
    fewer = runs[: max(count // 5, 10)]
    here = twin.simulate(bench, runs, seed)
    elsewhere = twin.simulate(bench.changed({"ambient.strength_uT": _OTHER_SITE_UT}), fewer, seed)
    control = twin.simulate(bench.changed({"ambient.strength_uT": 0}), fewer, seed)
    control["true_field"] = here["true_field"]
    return [
        Trial(
            title="Fresh experiments",
            note="Each is on another unit. Model C learned from one earlier experiment, and its "
            "answer is the mean of its outputs. Its target is computed from its own inputs, so it "
            "learns the tangent law and gets no closer to the true field than that does, unless it "
            "leans towards the field that it was trained at. The paper's figures are how far "
            "the means of its one experiment lie from its reference.",
            shown=_SHOWN,
            results=side_by_side(bench, methods, here, stage),
            published={
                "tangent-law": {"field_error_rms_T": 1.611e-6},
                "model-C": {"field_error_rms_T": 1.678e-6},
            },
            control=Control(
                note="With the Earth's field off, errors are still counted from 39 µT. So a small "
                "one would show a method that had learned the answer.",
                shown=_SHOWN[:1],
                results=side_by_side(bench, methods, control, stage),
            ),
        ),
        Trial(
            key="another site",
            title=f"Another site: {_OTHER_SITE_UT} µT",
            note="The same methods and currents. One that has learned the answer fails here.",
            shown=_SHOWN,
            results=side_by_side(bench, methods, elsewhere, stage),
        ),
    ]
