"""`identify` and `compare`: how long they take, and how often the intervals hold the truth.

`python -m benchmarks.identify` prints the coverage over fresh simulated benches.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

import magtwin
import solvers
import twin
from benchmarks.harness import DATA, Row, best_time

_SENSOR = """
[ambient]
field_uT = [15, 3, -41]
[sensors.array]
kind = "magnetometer"
rate_Hz = 400
noise_nT = { uniform = [20, 40], per = "unit" }
[procedure]
steps = [{ do = "acquire", duration_s = 30 }]
"""
_AT_REST = {
    "sensors.array.flicker_nT_rtHz": {"uniform": [4, 8], "per": "unit"},
    "sensors.array.walk_nT_rts": {"uniform": [0, 5], "per": "unit"},
    "sensors.array.drift_nT_s": {"normal": [0, 4], "per": "unit"},
    "sensors.array.step_nT": 15,
    "ambient.mains_nT": [80, -40, 20],
    "ambient.mains_frequency_Hz": {"uniform": [49.8, 50.2], "per": "unit"},
}
_TUMBLED = {
    "rig": {"kind": "tumble"},
    "procedure.steps": [{"do": "move", "speed_m_s": 4}, {"do": "acquire"}],
    "sensors.array.rate_Hz": 50,
    "sensors.array.noise_nT": 200,
    "sensors.array.offset_uT": {"normal": [0, 20], "per": "unit"},
    "sensors.array.gain_percent": {"normal": [0, 5], "per": "unit"},
    "sensors.array.non_orthogonality_deg": {"normal": [0, 2], "per": "unit"},
}


def run(quick: bool) -> Iterator[Row]:
    seconds = 250 if quick else 2500
    log = twin.simulate(
        twin.parse_bench(_SENSOR).changed(_AT_REST | {"procedure.steps.0.duration_s": seconds}), 1
    )
    cost = best_time(partial(solvers.identify, log))
    yield Row(f"identify, {400 * seconds:,} rows at rest", "s", cost)
    tracks = [DATA / "magnet-array" / f"track{number}.csv" for number in (1, 2, 3)]
    if tracks[0].exists():
        fit = partial(solvers.identify, tracks[:2], bench="magnet-array")
        yield Row("identify, two real tracks", "s", best_time(fit))
        cost = best_time(partial(magtwin.compare, fit().bench, tracks[2]))
        yield Row("compare, one real track", "s", cost)


def coverage(seeds: int = 20) -> dict[str, float]:
    """The share of 95% intervals that hold what the twin drew."""
    sensor = twin.parse_bench(_SENSOR)
    cases = {
        "at rest": (sensor.changed(_AT_REST), 1, {}),
        "tumble": (sensor.changed(_TUMBLED), 1, {"field": np.linalg.norm([15e-6, 3e-6, 41e-6])}),
        "known poses": (twin.load_bench("magnet-array"), 63, {"moment": 0.855}),
    }
    hits = defaultdict(list)
    for case, (bench, runs, options) in cases.items():
        for seed in range(100, 100 + seeds):
            draw = bench.draw([0], seed)
            parts = {"ambient": draw.ambient, "sensors.array": draw.sensors["array"]}
            found = solvers.identify(twin.simulate(bench, runs, seed), **options)
            for key, finding in found.findings.items():
                place, _, name = key.rpartition(".")
                truth = getattr(parts.get(place, bench.task), name, None)
                if truth is not None and np.size(truth):
                    hits[f"{case}: {name}"].append(np.mean(finding.covers(truth)))
    return {name: float(np.mean(shares)) for name, shares in hits.items()}


if __name__ == "__main__":
    for name, share in coverage().items():
        print(f"{name:36}{share:.1%}")
