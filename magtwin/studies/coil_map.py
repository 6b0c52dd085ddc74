"""The coil-map study: interpolation, fitted segments and the FCNN, beside our methods."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, get_args

import numpy as np
import xarray as xr

import learn
import twin
from learn.examples import Examples
from learn.published import coil_map as fcnn
from magtwin.studies.sizes import Size, Stage, cuts
from magtwin.studies.study import Study
from magtwin.studies.training import Fitted, Trained, Training, our_network
from magtwin.studies.trials import ENDLESS, GUESS, Control, Trial, side_by_side, simulated
from magtwin.validation.loading import MethodLike, load_method
from magtwin.validation.validate import Validation, validate
from solvers.methods.answers import checked_answers
from solvers.methods.maps import posed_map, true_map
from solvers.published.coil_map import lm_segments, mesh_maps, pixels_of, read_map
from solvers.published.maps import Interpolation
from solvers.published.preprocessing import sensor_places
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats
from twin.recording import without_truth

MESH_SIDES = (3, 7, 22, 32, 100)  # The squares nearest to 9, 50, 500, 1000 and 10,000 sensors.

# As draws, and not plain numbers, these stay in the recording's truth, which the true map needs.
_AS_TESTED = {
    "sources.coil.length_mm": {"choice": [19], "per": "placement"},
    "sources.coil.current_mA": {"choice": [50], "per": "placement"},
}
_EXAMPLE_POSE = {
    "sources.coil.position_mm": [8, 29.5, 5],
    "sources.coil.axis": [0, 1, 0],
    "sources.coil.keep_inside_mm": "off",
}
_FCNNS = {f"fcnn-{weight:g}": weight for weight in fcnn.SSIM_WEIGHTS}
_SHOWN = ("position_error_median_m", "position_error_p95_m", "angle_error_median_rad", "map_ssim")
# The paper gives its angle errors as 13% and 2.5% of a full turn.
_PUBLISHED = {
    "fcnn-1": {"position_error_median_m": 5.528e-3, "angle_error_median_rad": 0.13 * 2 * np.pi},
    "fcnn-0": {"position_error_median_m": 2.57e-3, "angle_error_median_rad": 0.025 * 2 * np.pi},
}


@dataclass(frozen=True)
class Plan:
    training_runs: int
    epochs: int
    test_runs: int
    control_runs: int
    our_runs: int | None = None
    our_epochs: int | None = None


PLANS = {
    "quick": Plan(100, epochs=2, test_runs=24, control_runs=8, our_runs=2000, our_epochs=12),
    "standard": Plan(2000, epochs=30, test_runs=1200, control_runs=200),
    "paper": Plan(2000, epochs=200, test_runs=4800, control_runs=1000),
}


@dataclass(frozen=True)
class Example:
    """The paper's one measured pose."""

    recording: xr.Dataset
    pixels: Floats
    places: Floats
    truth: Floats
    mesh_maps: dict[Interpolation, dict[int, Floats]]
    """By the count of flawless sensors."""
    segments: Floats
    maps: dict[str, Floats]
    positions: dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class CoilMapStudy(Study):
    example: Example
    losses: dict[str, list[float]]
    true_map_offset: float
    """How far the true map's own centre of mass lies from the coil's centre, at the median."""


def trainings(size: Size, seed: int) -> dict[str, Training]:
    plan, bench = PLANS[size], _bench()
    recipe = replace(fcnn.RECIPE, epochs=plan.epochs, seed=seed)

    def train(weight: float, **options: Any) -> Fitted:
        return fcnn.train_map_network(
            bench, _examples(plan.training_runs, seed), weight, recipe, **options
        )

    def test(model: learn.Model) -> dict[str, Validation]:
        return {"fresh poses": validate(bench, model, on=_test_runs(plan, plan.test_runs, seed))}

    ours = our_network(lambda: "coil-map", seed, runs=plan.our_runs, epochs=plan.our_epochs)
    return {"network": ours} | {
        name: Training(partial(train, weight), test, after)
        for (name, weight), after in zip(_FCNNS.items(), [None, *_FCNNS], strict=False)
    }


def run(size: Size, seed: int, networks: dict[str, Trained], stage: Stage) -> CoilMapStudy:
    plan, full, bench = PLANS[size], PLANS["paper"], _bench()
    with stage("Simulating"):
        test = _test_runs(plan, plan.test_runs, seed)
        control = _test_runs(plan, plan.control_runs, seed, field_on=False)
    methods: dict[str, MethodLike] = {name: name for name in ("spline", "kriging", "lm-segments")}
    methods |= {name: networks[name].model for name in _FCNNS}
    methods |= {"physics": "physics", "physics-signed": "physics-signed"}
    methods |= {"network": networks["network"].model, GUESS: "blind"}
    some = test.isel(run=slice(500))
    offsets = read_map(bench, true_map(bench, some))["position"] - some["true_position"].values
    return CoilMapStudy(
        name="coil-map",
        size=size,
        seed=seed,
        trials=[
            Trial(
                title="Fresh poses",
                note="The coil is 19 mm long and carries 50 mA, which no method is told. The "
                "number after fcnn is λ₁, the weight of SSIM in its loss, and each trains on "
                "from the one before it. They trained on this unit; our network trained on others.",
                shown=_SHOWN,
                results=side_by_side(bench, methods, test, stage),
                published=_PUBLISHED,
                control=Control(
                    note=f"The control repeats the first {plan.control_runs:,} poses.",
                    shown=_SHOWN[:1],
                    results=side_by_side(bench, methods, control, stage),
                ),
            )
        ],
        cuts=cuts(
            ("Training maps", plan.training_runs, full.training_runs),
            ("FCNN epochs", plan.epochs, full.epochs),
            ("Test poses", plan.test_runs, full.test_runs),
        ),
        example=_example(bench, methods, plan.training_runs + plan.test_runs, seed),
        losses={name: networks[name].history.training for name in _FCNNS},
        true_map_offset=float(np.median(np.linalg.norm(offsets, axis=1))),
    )


def _bench() -> Bench:
    return twin.load_bench("coil-map", {"levels.placements_per_setup": ENDLESS})


@lru_cache(1)  # The five networks share them.
def _examples(count: int, seed: int) -> Examples:
    return fcnn.map_examples(_bench(), simulated(_bench(), np.arange(count), seed))


def _test_runs(plan: Plan, count: int, seed: int, field_on: bool = True) -> xr.Dataset:
    runs = plan.training_runs + np.arange(count)
    return simulated(_bench().changed(_AS_TESTED), runs, seed, field_on)


def _example(bench: Bench, methods: dict[str, MethodLike], number: int, seed: int) -> Example:
    posed = bench.changed(_AS_TESTED | _EXAMPLE_POSE)
    recording = twin.simulate(posed, [number], seed)
    public = without_truth(recording)
    setting = bench.nominal(), public.isel(run=[])
    maps, positions = {}, {}
    for name in [name for name in methods if name != GUESS]:
        answers = checked_answers(bench, public, load_method(methods[name])(*setting)(public))
        position = answers["position"]
        drawn = answers["map"] if "map" in answers else posed_map(bench, position, answers["axis"])
        maps[name], positions[name] = drawn[0], position[0]
    return Example(
        recording=recording,
        pixels=pixels_of(bench),
        places=sensor_places(recording),
        truth=true_map(posed, recording)[0],
        mesh_maps={
            kind: {side**2: mesh_maps(posed, recording, side, kind)[0] for side in MESH_SIDES}
            for kind in get_args(Interpolation)
        },
        segments=lm_segments(*setting)(public)["segments"][0],
        maps=maps,
        positions=positions,
    )
