"""`physics` on each bench: its set-up, and its time for a run beside that of simulating one."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import solvers
import twin
from benchmarks.harness import Row, best_time
from twin.recording import without_truth

_RUNS = {
    "magnet-array": 630,
    "coil-map": 200,
    "galvanometer": 200,
    "iron-balls": 200,
    "plates": 300,
    str(Path(__file__).parents[1] / "examples" / "drone.toml"): 20,
}


def run(quick: bool) -> Iterator[Row]:
    for name, most in _RUNS.items():
        bench, runs = twin.load_bench(name), most // (5 if quick else 1)
        empty = bench.calibration_runs([0])
        calibration = without_truth(twin.simulate(bench, empty)) if len(empty) else None
        recording = without_truth(twin.simulate(bench, runs))
        # A bench of another name shares nothing but the compiled code.
        solvers.physics(bench.changed({"name": "warm-up"}), calibration)(recording.isel(run=[0]))
        start = time.perf_counter()
        predict = solvers.physics(bench, calibration)
        set_up = f"set-up {time.perf_counter() - start:.2g} s"
        cost = best_time(partial(predict, recording), least=1) / runs
        simulation = best_time(partial(twin.simulate, bench, runs), least=1) / runs
        work = f"physics on {bench.name}, a run"
        yield Row(work, "ms", 1e3 * cost, "simulating it", 1e3 * simulation, remark=set_up)
    yield _beside_magpylib(5 if quick else 20)


def _beside_magpylib(runs: int) -> Row:
    """The script that a user would write: SciPy on magpylib's cylinder, from the usual pose."""
    import magpylib
    from scipy.spatial.transform import Rotation

    bench = twin.load_bench("magnet-array")
    recording = without_truth(twin.simulate(bench, 630))
    points = recording["position"].values[::3]
    magnet = magpylib.magnet.Cylinder(dimension=(0.01, 0.01), polarization=(0, 0, -1.368))

    def misses(pose: np.ndarray, readings: np.ndarray) -> np.ndarray:
        magnet.position, magnet.orientation = pose[:3], Rotation.from_rotvec([*pose[3:], 0])
        return np.asarray(1e3 * (magnet.getB(points).ravel() - readings))

    def script() -> None:
        for readings in recording["B"].values[:runs, 0]:
            least_squares(misses, [0.014, 0.004, -0.035, 0, 0], args=(readings,), method="lm")

    ours = best_time(partial(solvers.physics(bench), recording)) / 630
    theirs = best_time(script, least=1) / runs
    peer = "`least_squares` on magpylib"
    return Row("A cylinder's pose from 48 channels", "ms", 1e3 * ours, peer, 1e3 * theirs, goal=2)
