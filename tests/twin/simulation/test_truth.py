"""The recorded truth is what made the readings: magpylib gives them back from it."""

import magpylib
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import twin
from tests.twin.small_benches import EARTH, assert_close


def drawn(low, high, per="run"):
    return {"uniform": [low, high], "per": per}


ANY_WAY = {"direction": 1, "per": "run"}
TABLE = {
    "points_m": [[0, 0, 0], [0.1, 0.2, 0], [0.3, 0.2, 0.1]],
    "rotations_deg": [[0, 0, 0], [40, 0, 20], [10, 90, 0]],
    "times_s": [0, 0.2, 0.7],
}
PATHS = [
    {"kind": "track", "start_m": [-0.2, 0, 0.1], "end_m": [0.2, 0.1, 0.1]},
    {"kind": "arm", "radius_m": 0.2, "start_deg": drawn(0, 360), "length_m": 0.4},
    {"kind": "raster", "corner_m": [0, 0, 0.1], "size_m": [0.1, 0.1], "spacing_m": 0.05},
    {"kind": "tumble", "turns": 0.1, "position_m": [0.1, 0, 0]},
    {"kind": "path", **TABLE},
]
FIXED = {"kind": "fixed", "position_m": drawn(-0.2, 0.2), "axis": ANY_WAY}
WANDER = {"kind": "wander", "region_m": [[-0.2] * 3, [0.2] * 3], "axis": ANY_WAY, "tumble_deg": 50}
FREE = [
    WANDER | {"apart_m": 0.05},
    {"kind": "pass", "position_m": drawn(-0.2, 0.2), "velocity_m_s": ANY_WAY, "time_s": 0.2},
    {"kind": "trajectory", "start_s": drawn(0, 0.2), **TABLE},
]
ERRORS = {
    "tilt_deg": drawn(-20, 20),
    "wobble_deg": 10,
    "play_mm": 20,
    "flex_deg": 5,
    "surge": 0.3,
    "bend_deg": 5,
    "vibration_deg_per_m_s": 3,
}
OTHERS = {
    "cylinder": {"radius_mm": 5, "length_mm": drawn(5, 20), "polarization_T": [0.3, 0, 1]},
    "cuboid": {"size_mm": [5, 10, 20], "polarization_T": ANY_WAY},
    "loop": {"radius_mm": 30, "current_A": 50, "drive": {"kind": "sine", "frequency_Hz": 0.7}},
}


def with_errors(tables):
    some = st.sets(st.sampled_from(sorted(ERRORS)))
    return st.builds(
        lambda table, keys: table | {key: ERRORS[key] for key in sorted(keys)},
        st.sampled_from(tables),
        some,
    )


MOUNTS = st.sampled_from(["ground", "rig", "belt", "loose"])
POSED = {"position_m": drawn(-0.1, 0.1), "axis": ANY_WAY, "rotation_deg": drawn(-90, 90)}


@st.composite
def magnets(draw):
    counts = [{}, {"count": 2}, {"count": {"choice": [0, 1, 2], "per": "run"}}]
    target = draw(st.sampled_from([*counts, {"mount": "swarm"}]))
    kind = draw(st.sampled_from(sorted(OTHERS)))
    return {
        "target": {"kind": "dipole", "moment_Am2": ANY_WAY, "mount": draw(MOUNTS)} | POSED | target,
        "other": {"kind": kind, "mount": draw(MOUNTS)} | OTHERS[kind] | POSED,
    }


@st.composite
def iron(draw):
    """One ball, as only a uniform field makes it exactly a dipole, and clear of every sensor."""
    ball = {"kind": "iron-ball", "radius_m": drawn(0.05, 0.2), "mu_r": drawn(2, 200)}
    ball |= POSED | {"position_m": {"direction": 1.5, "per": "run"}, "mount": draw(MOUNTS)}
    return {"target": ball | {"remanent_moment_Am2": ANY_WAY}}


@st.composite
def benches(draw, sources):
    rig = draw(with_errors([FIXED, *PATHS]))
    frames = {
        "belt": draw(with_errors([FIXED, *(path | {"speed_m_s": 0.5} for path in PATHS)])),
        "loose": draw(st.sampled_from(FREE)),
        "swarm": WANDER | {"count": 2, "apart_m": 0.05},
    }
    array = {"kind": "magnetometer", "rate_Hz": 10, "grid": [2], "pitch_mm": 70}
    array |= {"rotation_deg": [10, 20, 30], "mount": draw(MOUNTS)}
    array |= {"mounting_deg": drawn(-9, 9, "unit"), "position_error_mm": drawn(-9, 9, "unit")}
    steps = [{"do": "move", "speed_m_s": 0.5}] * (rig["kind"] != "fixed")
    steps += [{"do": "acquire", "duration_s": 0.3}]
    steps += [{"do": "operator", "action": "turn", "angle_deg": 50}, steps[-1]]
    return twin.Bench.from_document(
        {
            "truth": "all",
            "ambient": {"field_T": EARTH.tolist()},
            "rig": rig,
            "frames": frames,
            "sources": draw(sources),
            "sensors": {"array": array},
            "procedure": {"steps": steps},
            "task": {"kind": "locate", "target": "target"},
        }
    )


def the_other(kind, now):
    """The source that is not asked about, from `true_sources.other.*`."""
    own = {name.removeprefix("true_sources.other."): it.values for name, it in now.items()}
    pose = {
        "position": own["world_position"],
        "orientation": Rotation.from_quat(own["world_orientation"]),
    }
    if kind == "cylinder":
        size = (0.01, float(own["length"]))
        return magpylib.magnet.Cylinder(dimension=size, polarization=(0.3, 0, 1), **pose)
    if kind == "cuboid":
        size = (0.005, 0.01, 0.02)
        return magpylib.magnet.Cuboid(dimension=size, polarization=own["polarization"], **pose)
    return magpylib.current.Circle(diameter=0.06, current=50 * float(own["strength"]), **pose)


def field_at_heads(now, sources):
    return magpylib.getB(sources, now["true_sensors.array.world_position"].values, sumup=True)


def along_axes(now, field):
    turns = Rotation.from_quat(now["true_sensors.array.world_orientation"].values)
    return turns.inv().apply(field).ravel()


@settings(max_examples=60)
@given(benches(magnets()), st.integers(0, 1000))
def test_magpylib_gives_the_readings_back_from_the_truth(bench, seed):
    recording = twin.simulate(bench, 2, seed)
    for run, sample in [(0, 1), (1, 5)]:
        now = recording.isel(run=run, sample=sample)
        places, moments, axes = (
            now[f"true_{key}"].values.reshape(-1, 3) for key in ("position", "moment", "axis")
        )
        np.testing.assert_allclose(axes, moments, atol=1e-12)  # Each moment is of 1 A·m².
        sources = [
            magpylib.misc.Dipole(position=place, moment=moment)
            for place, moment in zip(places, moments, strict=True)
            if np.isfinite(place).all()
        ]
        sources.append(the_other(bench.document["sources"]["other"]["kind"], now))
        assert_close(now.B.values, along_axes(now, field_at_heads(now, sources) + EARTH), rtol=1e-7)


@settings(max_examples=20)
@given(benches(iron()), st.integers(0, 1000))
def test_an_iron_balls_truth_is_the_dipole_that_made_the_readings(bench, seed):
    recording = twin.simulate(bench, 2, seed)
    for run, sample in [(0, 1), (1, 5)]:
        now = recording.isel(run=run, sample=sample)
        radius, mu_r, remanent, turn = (
            now[f"true_sources.target.{key}"].values
            for key in ("radius", "mu_r", "remanent_moment", "world_orientation")
        )
        induced = 4 * np.pi * radius**3 * (mu_r - 1) / (mu_r + 2) * EARTH / magpylib.mu_0
        place, moment = now.true_position.values, now.true_moment.values
        assert_close(moment, induced + Rotation.from_quat(turn).apply(remanent), rtol=1e-7)
        ball = magpylib.misc.Dipole(position=place, moment=moment)
        anomaly = now.B.values - along_axes(now, EARTH)
        assert_close(anomaly, along_axes(now, field_at_heads(now, [ball])), rtol=1e-7)


def test_truth_is_there_without_a_task_and_changes_no_reading():
    bench = twin.load_bench("iron-balls", {"task": "off"})
    plain, labelled = twin.simulate(bench, 4), twin.simulate(bench.changed({"truth": "all"}), 4)
    np.testing.assert_array_equal(plain.B, labelled.B)
    asked = twin.simulate("iron-balls", 4)
    assert_close(labelled["true_sources.ball.world_moment"].fillna(0), asked.true_moment.fillna(0))
    np.testing.assert_array_equal(labelled["true_sources.ball.present"], asked.true_class > 0)
    assert labelled["true_sources.site.position"].shape == (4, 12, 3)
    assert labelled["true_sensors.cube.gain"].shape == (4, 8, 3)
    assert labelled["true_rig.world_position"].dims == ("run", "sample", "xyz")
    public = twin.without_truth(labelled)
    assert set(public.variables) == set(twin.without_truth(plain).variables)
    assert "truth" not in public.attrs["bench"]


def test_all_the_truth_is_stored_in_a_dataset(tmp_path):
    bench = twin.load_bench("finger-tracking", {"truth": "all", "sensors.board.grid": [2, 1]})
    twin.generate(bench, tmp_path / "runs", runs=3, workers=1)
    assert twin.open_dataset(tmp_path / "runs").load().identical(twin.simulate(bench, 3))
