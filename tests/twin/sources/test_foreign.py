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
    *(
        magpylib.magnet.CylinderSegment(dimension=dimension, polarization=J, **POSE)
        for dimension in [(0.2, 1.5, 2, -20, 200), (0.5, 1.5, 2, 0, 360), (0, 1.5, 2, -180, 180)]
    ),
]
ON_THEIRS = [
    magpylib.magnet.Tetrahedron(vertices=CORNERS, polarization=J, **POSE),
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
    tolerance = 1e-7 if isinstance(scene.sources[0], twin.Segment) else 1e-9  # magpylib's error.
    assert_close(scene.field(POINTS), theirs.getB(POINTS), tolerance)
    assert_close(scene.to_magpylib().getB(POINTS), theirs.getB(POINTS), tolerance)


def test_the_gradient_of_a_foreign_shape():
    mesh = magpylib.magnet.TriangularMesh.from_ConvexHull(
        points=np.mgrid[:2, :2, :2].reshape(3, -1).T - 0.5, polarization=J, **POSE
    )
    right = twin.Scene([twin.Cuboid(size=(1, 1, 1), polarization=J, **POSE)]).gradient(POINTS)
    assert_close(twin.Scene([mesh]).gradient(POINTS).reshape(-1, 9), right.reshape(-1, 9), 1e-7)


def test_a_segment_on_its_faces_its_edges_and_its_axis():
    wedge = magpylib.magnet.CylinderSegment(polarization=J, dimension=(0.01, 0.03, 0.02, 0, 90))
    scene = twin.Scene([wedge])
    faces = np.array([(20, 0, 4), (0, 20, 4), (6, 8, 4), (18, 24, 4), (10, 10, 10)]) / 1e3
    normals = np.array([(0, -1, 0), (-1, 0, 0), (-0.6, -0.8, 0), (0.6, 0.8, 0), (0, 0, 1)])
    assert_close(scene.field(faces), wedge.getB(faces + 1e-7 * normals), 1e-4)
    on, off = (scene.gradient(faces + gap * normals).reshape(-1, 9) for gap in (0, 1e-8))
    assert_close(on, off, 1e-4)
    assert not scene.field([(0.01, 0, 0), (0.02, 0, 0.01), (0.018, 0.024, -0.01)]).any()

    turn, axis = Rotation.from_euler("y", 90, degrees=True), np.outer([-0.01, 0, 0.01], (0, 0, 1))
    turned = twin.Scene([wedge.copy(orientation=turn)]).gradient(turn.apply(axis))
    beside = turn.as_matrix() @ scene.gradient(axis + 1e-11) @ turn.as_matrix().T
    assert_close(turned.reshape(-1, 9), beside.reshape(-1, 9), 1e-7)


def test_a_rings_inner_wall_gives_the_value_in_its_hole():
    scene = twin.Scene([twin.Ring(inner_radius=0.5, outer_radius=1, length=1, polarization=J)])
    wall = np.array([0.3, 0.4, 0.1])
    assert_close(scene.field(wall), scene.field(wall * (1 - 1e-10)))


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3], None])
def test_a_polyhedron_on_a_face_and_on_an_edge(order):
    if order:
        shape = magpylib.magnet.Tetrahedron(vertices=np.array(CORNERS)[order], polarization=J)
    else:
        shape = magpylib.magnet.TriangularMesh.from_ConvexHull(points=CORNERS, polarization=J)
    faces, normals = np.array([(0.2, 0.3, 0), (0.2, 0.3, 0.5)]), np.array([(0, 0, -1), (1, 1, 1)])
    assert_close(twin.Scene([shape]).field(faces), shape.getB(faces + 1e-6 * normals), 1e-4)
    assert not twin.Scene([shape]).field([(0.5, 0, 0), (0, 0, 1)]).any()


def test_a_susceptibility_is_refused_and_not_ignored():
    group = magpylib.Collection(cube := ON_OUR_KERNELS[5].copy())
    group.susceptibility = 1000
    with pytest.raises(twin.InputError, match="Cuboid has a susceptibility"):
        twin.Scene([group])
    cube.susceptibility = 0
    assert_close(twin.Scene([group]).field(POINTS), cube.getB(POINTS))


def test_nested_collections_mix_with_our_sources_and_are_copied():
    inner = magpylib.Collection(ON_THEIRS[0].copy(), magpylib.Sensor())
    outer = magpylib.Collection(inner, ON_OUR_KERNELS[5].copy()).rotate_from_angax(40, "x")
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


@pytest.mark.parametrize(
    ("kind", "keys", "varying"),
    [
        (magpylib.current.Circle, {"diameter": [1, 2], "current": 1}, "diameter"),
        (magpylib.current.Circle, {"diameter": 1, "current": [1, 2]}, "current"),
        (
            magpylib.magnet.Tetrahedron,
            {"vertices": CORNERS, "polarization": [J, J]},
            "polarization",
        ),
        (magpylib.magnet.Cylinder, {"dimension": [(1, 2)] * 3, "polarization": J}, "dimension"),
    ],
)
def test_a_path_over_a_size_or_strength_is_refused(kind, keys, varying):
    pytest.importorskip("magpylib", minversion="6", reason="such paths came with magpylib 6")
    with pytest.raises(twin.InputError, match=rf"sources\[0\]: .*path over its {varying}"):
        twin.Scene([kind(**keys)])
