import numpy as np
import pytest

import twin
from tests.twin.small_benches import PASS, SINE_COIL, TRACK, assert_close, bench

ON_TRACK = {"rig": TRACK, "procedure.steps": PASS}
FIELD_ANGLE = np.arctan2(20, 10)


def read(changes=None, seconds=1, **sensor):
    other = {"sensors.other": {"rate_Hz": 100} | sensor}
    return twin.simulate(bench((changes or {}) | other, seconds), 1).other.values[0]


def test_the_needle_follows_the_horizontal_field():
    assert_close(read(kind="needle"), FIELD_ANGLE)
    assert_close(read(kind="needle", zero_deg=90, offset_rad=0.1), FIELD_ANGLE - np.pi / 2 + 0.1)
    assert_close(read(kind="needle", step_deg=5), np.radians(65))


def test_friction_is_uniform_and_reading_error_normal():
    stuck = np.degrees(read(seconds=50, kind="needle", friction_deg=5) - FIELD_ANGLE)
    assert 4.98 < abs(stuck).max() <= 5
    assert stuck.std() == pytest.approx(5 / np.sqrt(3), rel=0.03)
    assert read(seconds=50, kind="needle", noise_rad=0.01).std() == pytest.approx(0.01, rel=0.05)


def test_the_range_finder_reads_the_travel():
    travel = np.arange(400) / 100
    assert_close(read(ON_TRACK, kind="range-finder", standoff_m=1, offset_mm=3), travel + 1.003)
    noisy = read(ON_TRACK, kind="range-finder", noise_mm=2)
    assert np.std(noisy - travel) == pytest.approx(2e-3, rel=0.1)
    windowed = read(ON_TRACK, kind="range-finder", window_m=[0.995, 2.995])
    assert np.flatnonzero(np.isfinite(windowed)).tolist() == list(range(100, 300))


def test_the_lidar_sees_a_turned_box_and_else_the_floor():
    box = {"kind": "cuboid", "size_m": [0.2, 0.61, 0.1], "polarization_T": [0, 0, 1]}
    box |= {"position_m": [0.5, 0, -0.35], "rotation_deg": [0, 0, 90]}
    distance = read(ON_TRACK | {"sources.box": box}, kind="lidar", floor_m=-1, sees=["box"])
    over_box = abs(np.arange(400) / 100 - 2.5) < 0.305
    assert_close(distance, np.where(over_box, 0.3, 1))
    absent = ON_TRACK | {"sources.box": box | {"present": 0}}
    assert_close(read(absent, kind="lidar", floor_m=-1, sees=["box"]), 1)


def test_a_tilted_lidar_reads_the_slant_range():
    tilted = ON_TRACK | {"rig.tilt_deg": [30, 0, 0]}
    assert_close(read(tilted, kind="lidar", floor_m=-1), 1 / np.cos(np.radians(30)))


def test_the_drive_monitor_hides_the_current():
    coil = {"sources.coil": SINE_COIL | {"current_A": 7}}
    waveform = read(coil, kind="drive-monitor", source="coil")
    assert_close(waveform, np.sin(2 * np.pi * 5 * np.arange(100) / 100))
