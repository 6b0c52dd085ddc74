"""The forward operator against the twin's own runs, and its Jacobian against a dipole's formula."""

import numpy as np
import pytest

import twin
from twin.simulation.forward import Commands, ForwardOperator
from twin.simulation.jacobian import Jacobian, sensors_of
from twin.simulation.unknowns import NOISE, SHAKE, Unknowns, drawn_values

DIPOLE = twin.parse_bench("""
    [sources.magnet]
    kind = "dipole"
    moment_Am2 = [0, 0, 2]
    position_mm = { normal = [[0, 0, -50], [3, 3, 3]], per = "run" }
    [sensors.pair]
    kind = "magnetometer"
    rate_Hz = 1
    positions_mm = [[0, 0, 0], [0, 0, 50]]
    axes = "z"
    gain_percent = { normal = [0, 1], per = "unit" }
""")


def noiseless(name):
    bench = twin.load_bench(name)
    random = {*NOISE, *SHAKE, "mains", "site"}
    return bench.changed({it: "off" for it in bench.effects() if it.split(".")[-1] in random})


def own_values(bench, draw):
    there = {f"sources.{name}.present": it.present for name, it in draw.sources.items()}
    return drawn_values(bench, draw) | there


@pytest.mark.parametrize("name", ["magnet-array", "coil-map", "plates", "em-tracker"])
def test_it_gives_a_run_from_the_numbers_that_were_drawn(name):
    bench = noiseless(name)
    recording = twin.simulate(bench, [2])
    operator = ForwardOperator.steady(bench, Commands.of_run(recording, 0), Unknowns.of(bench))
    readings = operator.readings(own_values(bench, bench.draw([2])))
    np.testing.assert_allclose(
        readings, recording.B, rtol=0, atol=1e-11 * float(abs(recording.B).max())
    )


def test_it_gives_a_needles_angles():
    bench = noiseless("galvanometer").changed({"supplies.supply.step_uA": 1})
    recording, operator = twin.simulate(bench, [1]), ForwardOperator
    operator = operator.steady(bench, Commands.of_run(recording, 0), Unknowns.of(bench))
    angles = operator.read(own_values(bench, bench.draw([1])), ["angle"])["angle"]
    np.testing.assert_allclose(angles[..., 0], recording.angle, rtol=1e-10)


@pytest.mark.parametrize("changes", [{}, {"axes": "total"}, {"baseline_mm": [0, 0, 4]}])
def test_the_short_cut_for_fixed_sensors_changes_nothing(changes):
    errors = {"offset_uT": 3, "mounting_deg": [1, 2, 3]}
    bench = DIPOLE.changed({"sensors.pair": changes | errors, "ambient.strength_uT": 50})
    operator = ForwardOperator.steady(
        bench, Commands(*np.zeros((2, 2)), np.array([0, 1.0])), Unknowns.of(bench)
    )
    given = {"sources.magnet.position": np.array([[0.01, 0.02, -0.04], [0, 0, -0.06]])}
    np.testing.assert_allclose(
        operator.readings(given), operator.read(given, ["pair"])["pair"], rtol=1e-12
    )


@pytest.mark.parametrize(
    "key", ["sources.magnet.position", "frames.shelf.position", "ambient.shift"]
)
@pytest.mark.parametrize("apart", [{}, {"apart_mm": 5}])
def test_what_a_key_leaves_alone_is_still_read(key, apart):
    place = {"uniform": [[40, 0, 0], [50, 9, 9]], "per": "run"}
    other = {"kind": "dipole", "moment_Am2": [1, 0, 0], "position_mm": place, "count": 2}
    bench = DIPOLE.changed(
        {
            "frames.shelf": {"kind": "fixed", "position_mm": [0, 30, 0]},
            "sources.other": other | {"mount": "shelf"},
            "sources.third": other | apart,
            "ambient.field_uT": [0, 0, 50],
        }
    )
    streams = bench.draw([3]).streams
    operator = ForwardOperator(bench, Commands(*np.zeros((3, 1))), streams)
    given = {key: np.array([[0.01, 0.02, -0.04], [0, 0, -0.06]])}
    np.testing.assert_allclose(
        operator.readings(given), operator.read(given, ["pair"])["pair"], rtol=1e-12
    )
    np.testing.assert_allclose(operator.readings({}), twin.simulate(bench, [3]).B, rtol=1e-12)


def test_the_jacobian_is_that_of_a_dipole_on_its_axis():
    unknowns = Unknowns.of(DIPOLE)
    operator = ForwardOperator.steady(DIPOLE, Commands(*np.zeros((3, 1))), unknowns)
    jacobian = Jacobian.of(DIPOLE, unknowns, *sensors_of(DIPOLE, ["pair"]))
    compressed = jacobian.compressed(operator.readings, {}, np.zeros((1, 5)), central=True)
    distances = np.array([0.05, 0.1])
    field = 2e-7 * 2 / distances**3
    expected = np.vstack([np.zeros((2, 2)), 3 * field / distances * 3e-3, 0.01 * np.diag(field)])
    assert compressed.shape[1] == 4, "one step serves both gains"
    np.testing.assert_allclose(jacobian.expanded(compressed)[0], expected, rtol=1e-6, atol=1e-12)
    blocks, patterns = jacobian.covariance(compressed, blocks=2)
    whole = np.diag(blocks.ravel()) + patterns[0].T @ patterns[0]
    np.testing.assert_allclose(whole, expected.T @ expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["magnet-array", "coil-map", "iron-balls", "em-tracker"])
def test_coordinates_give_back_the_values_and_have_unit_spread(name):
    bench = twin.load_bench(name)
    unknowns, drawn = Unknowns.of(bench), drawn_values(bench, bench.dry_run.draw)
    x = unknowns.coordinates(drawn)
    for key, values in unknowns.values(x).items():
        np.testing.assert_allclose(values, drawn[key], rtol=0, atol=1e-8 * abs(drawn[key]).max())
    np.testing.assert_allclose(x.std(axis=0)[~unknowns.free], 1, atol=0.3)


def test_a_row_that_iron_refuses_costs_no_other():
    ball = {"kind": "iron-ball", "radius_mm": 10, "position_mm": [100, 0, 0]}
    bench = DIPOLE.changed({"sources.ball": ball})
    operator = ForwardOperator.steady(bench, Commands(*np.zeros((3, 1))), Unknowns.of(bench))
    places = np.array([[0, 0, -0.05], [0.101, 0, 0], [0, 0, -0.06]])
    readings = operator.readings({"sources.magnet.position": places})
    assert np.isnan(readings).all(axis=(1, 2)).tolist() == [False, True, False]
