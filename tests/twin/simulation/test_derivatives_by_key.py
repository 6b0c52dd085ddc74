"""The forward operator's exact derivatives, against a dipole's formula and magpylib."""

import magpylib
import numpy as np
import pytest
from scipy.constants import mu_0
from scipy.spatial.transform import Rotation

import twin
from twin.simulation.derivatives import by_key
from twin.simulation.forward import Commands, ForwardOperator
from twin.simulation.unknowns import Unknowns

BENCH = twin.parse_bench("""
    ambient.field_uT = [0, 20, -40]
    frames.shelf = { kind = "fixed", position_mm = [0, 0, -40], rotation_deg = [0, 0, 90] }
    [sources.magnets]
    kind = "dipole"
    mount = "shelf"
    count = 2
    moment_Am2 = [0, 0.01, 0.02]
    [sensors.pair]
    kind = "magnetometer"
    rate_Hz = 1
    positions_mm = [[0, 0, 0], [30, 0, 10]]
    gain_percent = 2
""")
POINTS = np.array([[0, 0, 0], [0.03, 0, 0.01]])
PLACES = np.array([[[0.01, 0.02, 0], [-0.02, 0, 0.01]], [[0, 0, 0], [0.01, 0.01, -0.01]]])


def operator_of(bench):
    return ForwardOperator.steady(bench, Commands(*np.zeros((3, 1))), Unknowns.of(bench))


@pytest.mark.parametrize("axes", ["xyz", "total"])
def test_those_by_place_are_exact(axes):
    def readings(places):
        turn = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
        apart, moment = POINTS[:, None] - places @ turn.T - [0, 0, -0.04], turn @ [0, 0.01, 0.02]
        square = (apart * apart).sum(axis=2, keepdims=True)
        each = (3 * apart * (apart @ moment)[..., None] / square - moment) / square**1.5
        field = 1.02 * (mu_0 / (4 * np.pi) * each.sum(axis=1) + [0, 20e-6, -40e-6])
        return field.ravel() if axes == "xyz" else np.sqrt((field * field).sum(axis=1))

    key, operator = (
        "sources.magnets.position",
        operator_of(BENCH.changed({"sensors.pair.axes": axes})),
    )
    steps = 1e-30j * np.eye(6).reshape(6, 2, 3)
    right = np.array([[readings(it + step).imag / 1e-30 for step in steps] for it in PLACES])
    found = by_key(operator, {key: PLACES}, key)
    assert found.shape == (2, 1, right.shape[2], 2, 3)
    np.testing.assert_allclose(
        found.reshape(2, -1, 6), right.mT, rtol=0, atol=1e-11 * abs(right).max()
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("frames.shelf.rotation", [0.3, -0.2, 1.0]),
        ("sources.magnets.radius", 0.004),
        ("sensors.pair.gain", 0.02),
    ],
)
def test_those_by_a_turn_a_size_and_a_gain_are_magpylibs(key, value):
    magnet = {"kind": "cylinder", "mount": "shelf", "position_mm": [5, 10, 0]}
    magnet |= {"radius_mm": 4, "length_mm": 6, "polarization_T": [0.3, 0, 1]}
    bench = BENCH.changed({"sources.magnets": "off"}).changed({"sources.magnets": magnet})

    def readings(rotation=(0, 0, np.pi / 2), radius=0.004, gain=0.02):
        turn = Rotation.from_rotvec(rotation)
        source = magpylib.magnet.Cylinder(
            position=turn.apply([0.005, 0.01, 0]) - [0, 0, 0.04],
            orientation=turn,
            dimension=(2 * radius, 0.006),
            polarization=(0.3, 0, 1),
        )
        return (1 + gain) * (source.getB(POINTS) + np.array([0, 20e-6, -40e-6])).ravel()

    name, value = key.rpartition(".")[2], np.array(value)
    steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
    right = np.array(
        [readings(**{name: value + it}) - readings(**{name: value - it}) for it in steps]
    )
    given = value.reshape(1, 1, 1) if name == "gain" else value[None]
    found = by_key(operator_of(bench), {key: given}, key).reshape(6, -1)
    np.testing.assert_allclose(found, right.T / 2e-6, rtol=0, atol=1e-6 * abs(found).max())
