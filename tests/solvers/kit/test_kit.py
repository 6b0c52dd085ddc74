from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import solvers
import twin
from solvers import kit
from solvers.dipole.inputs import pose_problem
from solvers.dipole.judged import without_gaps
from solvers.kit.properties import NotApplicable
from solvers.kit.trial import trials
from twin import strategies


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("holds", kit.PROPERTIES)
def test_fit_dipole_has_each_property(holds):
    assert kit.check(solvers.fit_dipole, holds, examples=30) == [holds.__name__]


def strongest_of_several(points, readings):
    fit = solvers.fit_dipoles(points, readings)
    return fit.position[0], fit.moment[0], fit.covariance[:6, :6]


def with_background(points, readings):
    return solvers.fit_dipole(points, readings, background=True)


@pytest.mark.parametrize("solver", [strongest_of_several, with_background])
def test_our_other_dipole_solvers_have_them(solver):
    assert "has_honest_intervals" in kit.check(solver, examples=8)


def test_a_track_recovers_the_truth_and_ignores_order():
    properties = kit.recovers_truth, kit.ignores_sensor_order
    assert len(kit.check(solvers.fit_track, *properties, examples=10)) == 2


@settings(max_examples=12)
@given(strategies.benches(kinds=strategies.COMPACT_KINDS))
def test_fit_source_recovers_every_kind_of_source(bench):
    source = bench.sources["target"].source
    kit.recovers_truth(lambda points, readings: solvers.fit_source(source, points, readings), bench)


def spoilt(**faults):
    def solver(points, readings):
        fit = solvers.fit_dipole(points, readings)
        return replace(fit, **{name: fault(getattr(fit, name)) for name, fault in faults.items()})

    return solver


def from_one_start(points, readings):
    problem = without_gaps(pose_problem(points, readings, None, False, None, None)[0])
    start = points.mean(axis=0) + np.ptp(points) * np.array([0.01, 0.02, 0.3])
    return problem.refine(start[None, None]).positions[0, 0]


FAULTS = {
    "a sign": (spoilt(moment=np.negative), "recovers_truth"),
    "a unit": (spoilt(position=lambda metres: 1e3 * metres), "recovers_truth"),
    "swapped axes": (spoilt(position=lambda xyz: xyz[[1, 0, 2]]), "recovers_truth"),
    "a local minimum": (from_one_start, "recovers_truth"),
    "a covariance too small": (spoilt(covariance=lambda c: c / 3), "has_honest_intervals"),
    "a covariance too large": (spoilt(covariance=lambda c: c * 4), "has_honest_intervals"),
    "always ok": (spoilt(code=lambda code: 0), "refuses_noise"),
    "a dropped sensor": (lambda p, b: solvers.fit_dipole(p[1:], b[1:]), "ignores_sensor_order"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_seeded_fault_shrinks_to_a_small_bench_file(fault):
    solver, name = FAULTS[fault]
    with pytest.raises(kit.PropertyFailure) as caught:
        kit.check(solver, getattr(kit, name), examples=20)
    path = caught.value.path
    assert path.name in str(caught.value)
    assert path.stat().st_size < 1000
    assert twin.simulate(path, runs=1).sizes["channel"] <= 24
    with pytest.raises(AssertionError):
        getattr(kit, name)(solver, path)
    getattr(kit, name)(solvers.fit_dipole, path)


@pytest.mark.parametrize(
    ("holds", "fault"),
    [
        (kit.follows_rotation, lambda position: np.r_[position[:2], abs(position[2])]),
        (kit.follows_shift, lambda position: position.clip(-1, 1)),
        (kit.follows_scale, lambda position: position.round(4)),
    ],
)
def test_each_symmetry_catches_its_own_fault(holds, fault):
    with pytest.raises(kit.PropertyFailure, match=holds.__name__):
        kit.check(spoilt(position=fault), holds, examples=20)


def test_a_crash_is_a_failure_and_what_is_not_returned_is_passed_over():
    with pytest.raises(kit.PropertyFailure, match="ZeroDivisionError"):
        kit.check(lambda points, readings: 1 / 0)

    def bare(points, readings):
        return solvers.fit_dipole(points, readings).position

    assert kit.check(bare, examples=3) == [holds.__name__ for holds in kit.PROPERTIES[:5]]
    with pytest.raises(NotApplicable):
        kit.check(bare, kit.has_honest_intervals)


def test_fit_dipole_is_ok_on_the_magnet_array_bench():
    runs = trials("magnet-array", 1000)
    fit = solvers.fit_dipole(runs[0].points, [run.readings for run in runs])
    assert fit.ok.mean() > 0.995
    assert np.sqrt(3 * np.mean((fit.position - [run.position for run in runs]) ** 2)) < 0.8e-3
