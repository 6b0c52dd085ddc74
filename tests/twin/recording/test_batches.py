import platform
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import xarray as xr

import hil
import twin
from tests.twin.small_benches import EARTH, PASS, TRACK, assert_close, bench
from twin import InputError
from twin.bench import dry_run

FLIGHT = {
    "runs": 1,
    "without": ["shell"],
    "rig": {"kind": "tumble", "turns": 0.5, "nod_deg": 0},
    "steps": [{"do": "move", "speed_m_s": np.pi}, {"do": "acquire"}],
}
SURVEY = {
    "rig": TRACK,
    "sources.shell": {"kind": "dipole", "moment_Am2": [0, 0, 1], "position_m": [0, 0, -1]},
    "procedure": {"steps": PASS, "calibration": FLIGHT},
    "levels.placements_per_setup": 2,
}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "runs", "size"),
    [("iron-balls", 60_000, "1[78].. GB"), ("magnet-array", 10**12, "59.,...")],
)
def test_what_cannot_fit_is_refused_at_once(monkeypatch, name, runs, size):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16e9))
    with pytest.raises(InputError, match=f"{runs:,} runs would take {size}.* use generate"):
        twin.simulate(name, runs)


def test_calibration_runs_count_towards_the_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e9))
    with pytest.raises(InputError, match="4,100 runs would take"):
        twin.simulate("iron-balls", np.arange(100) * 200, calibration=True)


def test_many_sources_make_batches_small():
    places = {"uniform": [-1, 1], "per": "run"}
    crowd = {"kind": "dipole", "count": 20_000, "moment_Am2": places, "position_m": places}
    many = bench({"sources.crowd": crowd}, 0.01)
    assert peak_bytes(lambda: twin.simulate(many, 200)) < 100e6  # In one batch, over 400 MB.


def test_a_long_run_is_computed_in_pieces(monkeypatch):
    changes = {"procedure.steps.0.duration_s": 60, "sensors.board.grid": [1, 1]}
    changes |= {"sensors.board.flicker_nT_rtHz": 50}
    runs, peaks = [], []
    for values in (1e9, 2e4):
        monkeypatch.setattr(dry_run, "_VALUES_AT_ONCE", values)
        long = twin.load_bench("finger-tracking", changes)
        runs.append(twin.simulate(long, 1))
        peaks.append(peak_bytes(lambda long=long: twin.simulate(long, 1)))
    xr.testing.assert_identical(*runs)
    assert peaks[1] < 3 * runs[0].nbytes < peaks[0]


def test_calibration_runs_may_take_a_path_of_their_own(tmp_path):
    survey = bench(SURVEY)
    runs = twin.simulate(survey, 3, calibration=True)
    assert runs.length.values.tolist() == [100, 100, 400, 400, 400]
    assert_close(np.linalg.norm(runs.B[0, :100], axis=1), np.linalg.norm(EARTH))
    assert np.ptp(runs.B.values[0, :100, 0]) > 1e-5
    twin.generate(survey, tmp_path / "runs", 3, workers=1)
    assert twin.open_dataset(tmp_path / "runs", calibration=True).load().identical(runs)
    with hil.connect(survey, "virtual") as devices:
        xr.testing.assert_allclose(devices.record(3, calibration=True).B, runs.B, atol=1e-15)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("rig", {"kind": "fixed"}, "calibration.rig: must have a stage"),
        ("steps", [*PASS, {"do": "operator", "action": "turn", "angle_deg": 9}], "must turn"),
        ("steps.0.to_m", 4, "procedure.calibration.*beyond the travel"),
    ],
)
def test_calibration_runs_that_cannot_work_are_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        bench(SURVEY).changed({f"procedure.calibration.{key}": value})


def test_batches_of_uneven_runs_join_as_one(monkeypatch):
    changes = {"rig.end_m": [0.5, -1.8, 0.35]}
    whole = twin.simulate(twin.load_bench("iron-balls", changes), 40)
    monkeypatch.setattr(dry_run, "_MOST_RUNS_AT_ONCE", 3)
    xr.testing.assert_identical(twin.simulate(twin.load_bench("iron-balls", changes), 40), whole)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_batches_reuse_their_memory():
    import resource

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [bytearray(2**24) for _ in range(8)]
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    twin.simulate("magnet-array", 1)
    page_faults()
    assert page_faults() < 2**12  # One block's pages.
