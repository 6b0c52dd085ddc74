import numpy as np
import pytest
from scipy import stats

from tests.twin.small_benches import assert_close, bench

RUNS = np.arange(4000)


def drawn(key, value, changes=None, runs=RUNS):
    magnet = {"kind": "sphere", "radius_m": 1, "moment_Am2": [0, 0, 1], "position_m": [0, 0, 9]}
    loaded = bench({"sources.magnet": magnet, f"sources.magnet.{key}": value} | (changes or {}))
    return getattr(loaded.draw(runs, seed=1).sources["magnet"].source, key.split("_")[0])


@pytest.mark.parametrize(
    ("table", "law"),
    [
        ({"uniform": [2, 5]}, stats.uniform(2, 3)),
        ({"normal": [10, 1]}, stats.norm(10, 1)),
        ({"lognormal": [3, 0.5]}, stats.lognorm(0.5, scale=3)),
        ({"normal": [20, 3], "plus": {"normal": [0, 4]}, "per": "unit"}, None),
    ],
)
def test_laws_in_the_unit_of_their_key(table, law):
    millimetres = 1e3 * drawn("position_mm", {"per": "run"} | table)
    assert stats.kstest(millimetres.ravel(), (law or stats.norm(20, 5)).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(millimetres.T) - np.eye(3)).max() < 0.05


def test_tangent():
    angles = np.degrees(np.arctan(drawn("radius_m", {"tangent": [2, 8, 72], "per": "run"}) / 2))
    assert stats.kstest(angles, stats.uniform(8, 64).cdf).pvalue > 1e-3


def test_choice_takes_whole_vectors_by_weight():
    table = {"choice": [[1, 2, 3], [4, 5, 6]], "weights": [1, 3], "per": "run"}
    values, counts = np.unique(drawn("position_m", table), axis=0, return_counts=True)
    assert values.tolist() == table["choice"]
    assert counts / len(RUNS) == pytest.approx([0.25, 0.75], abs=0.02)


def test_grids_cover_every_combination_in_turn():
    expected = sorted([x, y, 7] for x in (0, 1) for y in (0, 2, 4))
    whole = {"grid": [[0, 0, 7], [1, 4, 7], [2, 3, 1]], "per": "run"}
    by_axis = [{"grid": [0, 1, 2], "per": "run"}, {"grid": [0, 4, 3], "per": "run"}, 7]
    for value in (whole, by_axis):
        assert sorted(drawn("position_m", value, runs=range(6)).tolist()) == expected


def test_directions():
    anywhere = drawn("moment_Am2", {"direction": 2, "per": "run"})
    assert_close(np.linalg.norm(anywhere, axis=1), 2)
    assert all(stats.kstest(it, stats.uniform(-2, 4).cdf).pvalue > 1e-3 for it in anywhere.T)
    cone = drawn(
        "moment_Am2", {"direction": 1, "around": [3, 0, 4], "within_deg": 20, "per": "run"}
    )
    assert np.degrees(np.arccos(cone @ [0.6, 0, 0.8])).max() == pytest.approx(20, abs=0.05)
    flat = drawn("moment_Am2", {"direction": 1, "normal_to": [1, 1, 0], "per": "run"})
    assert abs(flat @ [1, 1, 0]).max() < 1e-14
    assert flat[:, 2].std() == pytest.approx(np.sqrt(0.5), rel=0.03)


@pytest.mark.parametrize(
    ("level", "runs"), [("run", 1), ("placement", 2), ("setup", 6), ("unit", 24)]
)
def test_a_value_holds_for_its_level(level, runs):
    nesting = {"runs_per_placement": 2, "placements_per_setup": 3, "setups_per_unit": 4}
    values = drawn("radius_m", {"uniform": [1, 2], "per": level}, {"levels": nesting}, range(48))
    assert np.array_equal(values, np.repeat(values[::runs], runs))
    assert len(np.unique(values)) == 48 // runs
