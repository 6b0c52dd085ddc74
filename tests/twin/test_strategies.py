import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import twin
from twin import strategies


@pytest.mark.parametrize("kind", strategies.KINDS)
@settings(max_examples=5)
@given(data=st.data())
def test_each_kind_of_source_keeps_to_its_size_and_place(kind, data):
    source = data.draw(strategies.sources([kind], size=0.02, reach=0.1))
    assert np.abs(source.position).max() <= 0.1
    assert source.half_size.max() <= 0.01 + 1e-12
    assert np.isfinite(twin.Scene([source]).field([0.3, 0.2, 0.1])).all()


@given(strategies.scenes(strategies.sources(["dipole"]), 2, 3))
def test_a_scene_has_as_many_sources_as_asked(scene):
    assert len(scene.sources) in (2, 3)


@settings(max_examples=100)
@given(strategies.arrays(3, 36, size=0.5))
def test_sensors_are_distinct_and_never_on_a_line(points):
    assert len(np.unique(points, axis=0)) == len(points)
    assert np.linalg.matrix_rank(points - points.mean(axis=0), rtol=0.05) >= 2
    assert np.abs(points).max() <= 0.25


@settings(max_examples=10)
@given(strategies.benches(strategies.COMPACT_KINDS, sensor_errors=True, earth=True))
def test_a_bench_survives_its_file(bench):
    again = twin.parse_bench(bench.to_toml())
    np.testing.assert_array_equal(twin.simulate(again, 2).B, twin.simulate(bench, 2).B)
    assert len(again.effects()) == 4
