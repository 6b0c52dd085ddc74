import magpylib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import twin

J = (0.3, -0.5, 0.8)
POSE = {"position": (0.3, -0.2, 0.1), "orientation": Rotation.from_rotvec((0.4, -1.1, 0.7))}
POINTS = np.random.default_rng(0).normal(size=(30, 3))
CORNERS = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
ON_OUR_KERNELS = [
    magpylib.misc.Dipole(moment=J, **POSE),
    magpylib.current.Circle(diameter=1.5, current=2, **POSE),
    magpylib.current.Polyline(vertices=CORNERS, current=2, **POSE),
    magpylib.magnet.Sphere(diameter=1.5, polarization=J, **POSE),
    magpylib.magnet.Cylinder(dimension=(2, 1.5), polarization=J, **POSE),
    magpylib.magnet.Cuboid(dimension=(1, 3, 2), magnetization=(1e5, 2e5, -3e5), **POSE),
]
ON_THEIRS = [
    magpylib.magnet.Tetrahedron(vertices=CORNERS, polarization=J, **POSE),
    magpylib.magnet.CylinderSegment(dimension=(0.2, 0.5, 1, 0, 100), polarization=J, **POSE),
    magpylib.misc.CustomSource(
        field_func=lambda field, observers: observers[:, ::-1] * 1.0, **POSE
    ),
]


def assert_close(got, right, tolerance=1e-9):
    assert (np.linalg.norm(got - right, axis=-1) < tolerance * np.linalg.norm(right, axis=-1)).all()


@pytest.mark.parametrize("theirs", ON_OUR_KERNELS + ON_THEIRS, ids=lambda it: type(it).__name__)
def test_a_magpylib_source_keeps_its_field_there_and_back(theirs):
    scene = twin.Scene([theirs])
    assert (scene.sources[0].kernel is not None) == (theirs in ON_OUR_KERNELS)
    assert_close(scene.field(POINTS), theirs.getB(POINTS))
    assert_close(scene.to_magpylib().getB(POINTS), theirs.getB(POINTS))


def test_the_gradient_of_a_foreign_shape():
    mesh = magpylib.magnet.TriangularMesh.from_ConvexHull(
        points=np.mgrid[:2, :2, :2].reshape(3, -1).T - 0.5, polarization=J, **POSE
    )
    right = twin.Scene([twin.Cuboid(size=(1, 1, 1), polarization=J, **POSE)]).gradient(POINTS)
    assert_close(twin.Scene([mesh]).gradient(POINTS).reshape(-1, 9), right.reshape(-1, 9), 1e-7)


def test_nested_collections_mix_with_our_sources_and_are_copied():
    inner = magpylib.Collection(ON_THEIRS[0].copy(), magpylib.Sensor())
    outer = magpylib.Collection(inner, ON_OUR_KERNELS[-1].copy()).rotate_from_angax(40, "x")
    scene = twin.Scene([outer, twin.UniformField(field=J)])
    right = magpylib.getB(outer, POINTS) + J
    outer.move((1, 0, 0))
    assert_close(scene.field(POINTS), right)
    assert len(outer.sources_all) == 2


@pytest.mark.parametrize(
    "source",
    [
        twin.HelmholtzPair(radius=[1, 2], turns=3, **POSE),
        twin.Solenoid(radius=1, length=2, turns=30, **POSE),
        twin.ThickCoil(inner_radius=0.02, outer_radius=0.05, length=0.1, **POSE),
        twin.UniformField(field=J, **POSE),
        twin.SurfaceWave(amplitude=1e-7, wavelength=5, **POSE),
    ],
    ids=lambda source: type(source).__name__,
)
def test_shapes_that_magpylib_lacks_convert_with_their_field(source):
    scene = twin.Scene([source])
    assert_close(scene.to_magpylib().getB(POINTS), scene.field(POINTS))


def test_iron_is_drawn_by_its_outline():
    iron = [twin.IronBall(radius=0.05), twin.IronPlate(size=(0.1, 0.2, 0.002), position=(2, 0, 0))]
    ball, plate = twin.Scene(iron).to_magpylib()
    assert ball.diameter == 0.1
    np.testing.assert_allclose([plate.dimension, plate.position], [(0.1, 0.2, 0.002), (2, 0, 0)])


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (magpylib.Sensor(), "Sensor is no source"),
        (magpylib.magnet.Cuboid(dimension=(1, 1, 1)), "Cuboid has no polarization"),
        (magpylib.misc.Dipole(moment=J, position=[(0, 0, 0), (1, 0, 0)]), "has a path"),
    ],
)
def test_what_has_no_single_field_is_refused(thing, message):
    with pytest.raises(twin.InputError, match=rf"sources\[0\]: .*{message}"):
        twin.Scene([thing])
