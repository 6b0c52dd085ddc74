import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import twin
from tests.twin.iron.reference import CASES, own_field, worst
from twin import Cuboid, Dipole, InputError, IronBall, IronPlate, MetalMesh, Scene, UniformField
from twin.iron.mesh import solve
from twin.iron.mesh.surface import box_surface

EARTH = UniformField(field=(2e-5, -1e-5, -4e-5))
CUBE = trimesh.creation.box([0.02] * 3)


def metal(mesh, **others):
    return MetalMesh(vertices=mesh.vertices, faces=mesh.faces, **others)


@pytest.mark.parametrize("case", [it for it in CASES if it.get("shape") == "box"])
def test_a_cube_of_twelve_triangles(case):
    tensor = metal(CUBE, mu_r=case["mu_r"]).polarisability
    assert_allclose(tensor, case["alpha"] * np.eye(3), atol=8e-4 * case["alpha"])


def test_a_box_far_from_its_own_origin_has_a_plates_field_near_far_and_inside():
    offset, turn = np.array([1.0, 0, 0.5]), Rotation.from_rotvec([0.3, 1, -0.5])
    mesh = metal(CUBE.copy().apply_translation(offset), mu_r=100, orientation=turn)
    block = IronPlate(size=[0.02] * 3, mu_r=100, position=turn.apply(offset), orientation=turn)
    local = np.vstack([np.geomspace(0.012, 1, 30)[:, None] * [1, 0.3, -0.5], [[0, 0.003, 0]]])
    sources = [EARTH, Dipole(position=block.position + 0.1, moment=(0, 1, 0))]
    ours, right = (own_field(sources, [it], turn.apply(offset + local)) for it in (mesh, block))
    assert worst(ours, right) < 0.01


def test_faces_in_any_order_and_a_cavity_make_a_shield():
    ball = trimesh.creation.icosphere(2)
    corners = np.vstack([ball.triangles, 0.9 * ball.triangles])
    corners[::3] = corners[::3, ::-1]
    faces = np.arange(corners.size // 3).reshape(-1, 3)
    mesh = MetalMesh(vertices=corners.reshape(-1, 3), faces=faces, mu_r=300)
    radius = (ball.volume / (4 / 3 * np.pi)) ** (1 / 3)
    shell, points = IronBall(radius=radius, inner_radius=0.9 * radius, mu_r=300), [[0, 0, 0.2]]
    assert worst(Scene([EARTH, mesh]).field(points), Scene([EARTH, shell]).field(points)) < 0.01


def test_a_magnet_over_a_wide_thick_plate_has_an_image():
    place = 0.037, -0.021

    def magnet(side):
        along = np.array([0.6 * side, 0, 0.9]) * (1 if side > 0 else 199 / 201)
        return Cuboid(size=[0.008] * 3, polarization=along, position=(*place, side / 100))

    plate = IronPlate(size=(0.5, 0.5, 0.1), position=(0, 0, -0.05))
    points = np.array([[0, 0, 0.003], [0.008, 0.004, 0.004], [0.01, 0, 0.02]]) + np.append(place, 0)
    assert worst(own_field([magnet(1)], [plate], points), Scene([magnet(-1)]).field(points)) < 0.01


def test_a_thin_plate_near_a_magnet_is_like_a_disc_where_its_edges_are_far():
    magnet, points = Dipole(moment=(0.01, 0, 0.02), position=(0, 0, 0.01)), [[0.005, 0, 0.012]]
    plate, disc = IronPlate(size=(0.3, 0.3, 0.001)), twin.MetalCylinder(radius=0.17, length=0.001)
    assert worst(*(own_field([magnet], [it], points) for it in (plate, disc))) < 0.01


def test_a_back_plate_behind_a_magnet_is_reciprocal():
    plate, place = IronPlate(size=(0.012, 0.012, 0.002)), np.array([0.001, 0, 0.004])
    near, far = (
        Dipole(position=place, moment=(0.01, 0, 0)),
        Dipole(position=(0, 0.1, 0.1), moment=(0, 0, 1)),
    )
    there, back = own_field([near], [plate], far.position), own_field([far], [plate], place)
    assert_allclose(there @ far.moment, back @ near.moment, rtol=0.01)


def test_a_bench_reads_an_stl_file_in_the_unit_that_it_names(tmp_path):
    CUBE.copy().apply_scale(1000).export(tmp_path / "cube.STL", file_type="stl")
    text = """
        format = 1
        ambient.field_uT = [0, 0, 50]
        sources.part = { kind = "metal-mesh", file = "cube.STL", file_unit = "mm", mu_r = 100 }
        sensors.probe = { kind = "magnetometer", centre_m = [0, 0, 0.5], rate_Hz = 10 }
    """
    (tmp_path / "bench.toml").write_text(text)
    readings = twin.simulate(twin.load_bench(tmp_path / "bench.toml"), 2).B.values
    assert_allclose(readings[..., 2] / 50e-6 - 1, 2.797366e-05 / (2 * np.pi * 0.125), rtol=1e-3)
    (tmp_path / "bench.toml").write_text(text.replace('file_unit = "mm",', ""))
    with pytest.raises(InputError, match="names no unit"):
        twin.load_bench(tmp_path / "bench.toml")
    (tmp_path / "cube.STL").write_bytes(b"solid \xff" * 40)
    with pytest.raises(InputError, match=r"cube\.STL"):
        MetalMesh.from_file(tmp_path / "cube.STL", "mm")


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (trimesh.Trimesh(CUBE.vertices, CUBE.faces[1:]), "is open: 3 edges"),
        (CUBE + CUBE.copy().apply_translation([0.005, 0.006, 0.007]), "crosses itself"),
        (CUBE + CUBE.copy().apply_translation([0.01, 0, 0]), "crosses itself"),
        (CUBE + CUBE.copy().apply_translation([0.02, 0.02, 0]), "crosses itself"),
        (trimesh.Trimesh(CUBE.vertices, CUBE.faces + 1, process=False), "from 0 to 7"),
    ],
)
def test_a_mesh_that_bounds_no_solid_is_refused(mesh, cause):
    with pytest.raises(InputError, match=cause):
        metal(mesh)


def test_eddy_currents_in_a_mesh_are_refused_where_they_matter():
    cube = metal(CUBE, mu_r=100)
    assert_allclose(cube.polarisability_at(0.1), cube.polarisability)
    with pytest.raises(InputError, match="eddy currents"):
        Scene([EARTH, cube]).field([0, 0, 0.05], frequency=1e4)


def test_the_matrices_that_are_kept_stay_within_their_memory(monkeypatch):
    surface = box_surface((1, 1, 1)).refined(1.0, 0)
    monkeypatch.setattr(solve, "_kept", {})
    monkeypatch.setattr(solve, "_KEPT_BYTES", 2 * 8 * len(surface.vertices) ** 2)
    solved = [solve.Solved(surface, chi, order=3) for chi in (1, 10, 100)]
    first, again = ([it.strengths(it.nodes.T) for it in solved] for _ in range(2))
    assert list(solve._kept) == solved[1:] and np.any(first) and np.array_equal(first, again)
