"""The empty background's covariance, against fresh runs of the twin."""

from pathlib import Path

import numpy as np

import twin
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
