"""The empty background's covariance, against fresh runs of the twin."""

from pathlib import Path

import numpy as np

import twin
from benchmarks.honesty import bench_of
from solvers.methods.model.background import Background, EmptyTwin
from solvers.methods.model.model import Model

CASES = Path(__file__).parents[2] / "twin" / "bench" / "cases"


def test_it_holds_at_the_ends_of_a_run_that_wobbles_in_the_earths_field():
    bench = twin.load_bench(CASES / "uxo-platform.toml")
    background = Background(EmptyTwin(Model(bench.nominal())))
    empty = twin.simulate(bench.changed({"sources.uxo.present": 0}), 60, seed=1)
    precision = np.linalg.inv(background.covariance(0).dense)
    # Each value's miss from what all the others predict, in its own standard deviations.
    misses = background.residuals(empty)[0] @ precision / np.sqrt(precision.diagonal())
    powers = (misses**2).reshape(60, background.observer.stations, -1).mean(axis=(0, 2))
    assert 0.8 < powers.mean() < 1.25
    assert powers[[0, 1, 2, -3, -2, -1]].max() < 2.5


def test_it_holds_after_a_few_calibration_runs_whose_wobble_dwarfs_their_noise():
    bench = bench_of(9, 15)[0]
    shared = EmptyTwin(Model(bench.nominal()))
    empty, powers = bench.changed({f"sources.{it}.present": 0 for it in bench.sources}), []
    for unit in range(4):
        background = Background(shared, twin.simulate(bench, bench.calibration_runs([unit])))
        residuals = background.residuals(twin.simulate(empty, 10 * unit + np.arange(10)))[0]
        powers.append(np.mean(background.covariance(0).noise().whiten(residuals) ** 2))
    assert 0.6 < min(powers) < max(powers) < 1.1
