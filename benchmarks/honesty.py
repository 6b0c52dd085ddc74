"""Whether `physics` is honest on benches that nobody has tuned it to: they are drawn at random.

    python -m benchmarks.honesty --seed 4
    python -m benchmarks.honesty --faults

On each bench, at most 1% of the runs may be ok yet over 6σ off, and the 95% regions should cover
92% to 99% of the ok answers. Where the bound says that the target can be found, 95% should be ok.
`--faults` instead gives `physics` runs that its bench describes wrongly.
"""

import time
from collections.abc import Iterator
from typing import Any

import cyclopts
import numpy as np
from scipy import stats

import magtwin
import solvers
import twin
from benchmarks.harness import Row
from twin.bench.bench import Bench
from twin.bench.documents import overridden
from twin.recording import without_truth

Table = dict[str, Any]

_FINDABLE = 0.03  # The bound's RMS error, over the target's depth.
_LEVEL = 0.01  # A share misses its goal if sampling would stray that far less often than this.


def bench_of(seed: int, number: int) -> tuple[Bench, float]:
    """A bench, and its target's depth. The numbers go through all mixes of its main features."""
    draw = np.random.default_rng([seed, number])
    moves, iron, clutter = number % 2, number // 2 % 2, number // 4 % 2
    depth = float(np.exp(draw.uniform(np.log(0.03), np.log(1.5))))
    signal = 10 ** draw.uniform(-7, -6.3) if iron else 10 ** draw.uniform(-6.3, -4.5)  # T
    moment = 1e7 * signal * depth**3
    low, high = np.array([[-0.7, -0.7, -1.3], [0.7, 0.7, -0.7]]) * depth
    target = _iron(draw, moment) if iron else _magnet(draw, moment, depth)
    sensors = _sensors(draw, depth, signal, moves)
    tables: Table = {
        "name": f"{'moving' if moves else 'still'} {sensors['axes']}, {target['kind']}"
        + ", clutter" * clutter,
        "ambient": {"strength_uT": draw.uniform(30, 60), "inclination_deg": draw.uniform(20, 75)},
        "sources": {"target": target | {"position_m": _placed(uniform=[low, high])}},
        "sensors": {"array": sensors},
        "task": {"kind": "locate", "target": "target"},
        "procedure": {"steps": [{"do": "acquire", "samples": int(draw.integers(1, 5))}]},
    }
    if clutter:
        tables["sources"]["clutter"] = {
            "kind": "dipole",
            "moment_Am2": _placed(direction=moment * draw.uniform(0.1, 0.4)),
            "position_m": _placed(uniform=[low * [2.5, 2.5, 1.5], high * [2.5, 2.5, 1]]),
        }
        for source in tables["sources"].values():
            source["apart_m"] = depth
    if moves:
        tables |= _motion(draw, depth, sensors["rate_Hz"])
    if iron or draw.random() < 0.3:  # Or the errors on the Earth's field would hide the target.
        tables["procedure"]["calibration"] = {"runs": 8, "without": [*tables["sources"]]}
        tables["levels"] = {"placements_per_setup": 10}
    return Bench.from_document(overridden({}, tables)), depth


def _placed(**distribution: Any) -> Table:
    return distribution | {"per": "placement"}


def _error(spread: float) -> Table:
    return {"normal": [0, spread], "per": "unit"}


def _magnet(draw: np.random.Generator, moment: float, depth: float) -> Table:
    size = depth * draw.uniform(0.05, 0.25)
    strength = {"normal": [moment, moment * draw.uniform(0.005, 0.1)], "per": "unit"}
    axis = _placed(direction=1, around=[0, 0, 1], within_deg=draw.choice([15, 45, 180]))
    shapes: list[Table] = [
        {"kind": "dipole"},
        {"kind": "cylinder", "radius_m": size / 2, "length_m": size},
        {"kind": "cuboid", "size_m": size * draw.uniform(0.5, 1.5, 3)},
    ]
    return shapes[draw.integers(3)] | {"moment_Am2": [0, 0, strength], "axis": axis}


def _iron(draw: np.random.Generator, moment: float) -> Table:
    radius = (moment / (4 * np.pi * 36)) ** (1 / 3)  # In 45 µT, which is 36 A/m.
    remanence = {"remanence_ratio": _placed(direction={"lognormal": [draw.uniform(0.1, 0.4), 0.4]})}
    if draw.random() < 0.5:
        return {
            "kind": "iron-ball",
            "radius_m": _placed(uniform=[0.85 * radius, 1.15 * radius]),
        } | remanence
    bar = {
        "size_m": radius * np.array([3.5, 1, 1]),
        "rotation_deg": [0, 0, _placed(uniform=[-90, 90])],
    }
    return {"kind": "iron-plate"} | bar | remanence


def _sensors(draw: np.random.Generator, depth: float, signal: float, moves: int) -> Table:
    axes = str(draw.choice(["xyz", "z", "total"] if moves else ["xyz", "xyz", "xz", "z", "total"]))
    across = (
        int(draw.integers(2, 4)) + (len(axes) != 3)
        if moves
        else int(draw.integers(4, 6)) + (len(axes) != 3)
    )
    return {
        "kind": "magnetometer",
        "axes": axes,
        "rate_Hz": 20,
        "grid": [1 if moves else across, across],
        "pitch_m": depth * draw.uniform(2, 3) / (across - 1),
        "noise_T": signal * 10 ** draw.uniform(-3, -2),
        "offset_T": _error(signal * draw.uniform(0, 0.02)),
        "gain": _error(draw.uniform(1e-3, 1e-2)),
        "mounting_deg": _error(draw.uniform(0.05, 1)),
        "position_error_m": _error(depth * draw.uniform(0, 0.01)),
    }


def _motion(draw: np.random.Generator, depth: float, rate: float) -> Table:
    reach, seconds = 2.5 * depth, draw.uniform(40, 80) / rate
    rig = {"kind": "track", "start_m": [-reach, 0, 0], "end_m": [reach, 0, 0], "band_Hz": 1}
    rig |= {"wobble_deg": draw.uniform(0, 0.1), "play_m": depth * draw.uniform(0, 0.01)}
    steps = [{"do": "move", "speed_m_s": 2 * reach / seconds}, {"do": "acquire"}]
    return {"rig": rig | {"surge_percent": draw.uniform(0, 2)}, "procedure": {"steps": steps}}


def _misses(share: float, count: int, low: float, high: float) -> bool:
    hits = round(share * count)
    return bool(
        min(stats.binom.cdf(hits, count, low), stats.binom.sf(hits - 1, count, high)) < _LEVEL
    )


def rows(seed: int, benches: range, runs: int) -> Iterator[Row]:
    for number in benches:
        (bench, depth), start = bench_of(seed, number), time.process_time()
        # With one seed, all benches would have the same placements, and so the same bad luck.
        result = magtwin.validate(bench, runs=runs, seed=1000 * seed + number)
        cost, scores = (time.process_time() - start) / runs, result.scores
        least = solvers.bound(bench, 20, seed).with_errors.scores["position_error_rms_m"]
        ok, wrong = scores["ok_share"], scores.get("ok_wrong_share", 0.0)
        coverage, findable = scores.get("ok_coverage", np.nan), least < _FINDABLE * depth
        missed = {
            "wrong": _misses(wrong, runs, 0, 0.01),
            "coverage": ok > 0 and _misses(coverage, round(ok * runs), 0.92, 0.99),
            "ok": findable and _misses(ok, runs, 0.95, 1),
        }
        remark = (
            f"ok {ok:.0%}, coverage {coverage:.0%}, wrong {wrong:.0%}; the bound is "
            f"{least / depth:.1%} of the depth; {result.reasons or ''}"
            + "".join(f" **misses {name}**" for name, it in missed.items() if it)
        )
        yield Row(f"{number}: {bench.name}", "ms", 1e3 * cost, remark=remark)


def fault_rows(runs: int) -> Iterator[Row]:
    coil, array, tracker = map(twin.load_bench, ("coil-map", "magnet-array", "em-tracker"))
    x, y, z = coil.document["sources"]["coil"]["position_mm"]
    free = coil.changed({"sources.coil.position_mm": [x, y, _placed(uniform=[z - 2, z + 2])]})
    task = {"kind": "estimate", "numbers": {"z": "sources.coil.position.z"}}
    least = solvers.bound(free.changed({"task": task}), runs).with_errors.scores
    yield Row("The bound on a coil's height, from one run", "mm RMS", 1e3 * least["z_error_rms_m"])
    faults = {
        f"A coil {it} mm too high": (coil, {"sources.coil.position_mm": [x, y, z + it]})
        for it in (2, 0.5, 0.1)
    }
    faults |= {
        f"A background of {it} µT": (array, {"ambient.field_uT": [0.4 * it, 0, -0.9 * it]})
        for it in (50, 25, 10)
    }
    disc = twin.load_bench("em-tracker-metal").document["sources"]["disc"]
    faults["A disc beside the tracker"] = tracker, {"sources.disc": disc}
    for name, (bench, changes) in faults.items():
        recording = without_truth(twin.simulate(bench.changed(changes), runs, seed=1))
        predict = solvers.physics(bench)
        alone = np.mean([predict(recording.isel(run=[it]))["ok"] for it in range(runs)])
        yield Row(name, "% ok", 100 * predict(recording)["ok"].mean(), remark=f"{alone:.0%} alone")


def run(quick: bool) -> Iterator[Row]:
    yield from rows(4, range(2 if quick else 32), 20 if quick else 100)
    yield from fault_rows(20 if quick else 60)


def main(
    *, seed: int = 4, first: int = 0, benches: int = 32, runs: int = 100, faults: bool = False
) -> None:
    for row in fault_rows(runs) if faults else rows(seed, range(first, first + benches), runs):
        print(row.work, row.cells()[1], row.remark, sep=" | ", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
