"""Each effect by itself, against its closed form."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import twin
from tests.twin.small_benches import COIL_FIELD, EARTH, SINE_COIL, assert_close, bench, readings
from twin.bench.documents import presets

TIME = np.arange(100) / 100
COIL_ALONE = {"sources.coil": SINE_COIL, "ambient": "off"}
DIPOLE = {"sources.magnet": {"kind": "dipole", "moment_Am2": [0, 0, 1]}, "ambient": "off"}


def on_dipole_axis(z):
    return 2e-7 / z**3


def test_a_flawless_sensor_reads_the_field():
    assert_close(readings(), EARTH, 1e-15)


def test_gain_and_offset():
    read = readings(gain_percent=[1, -2, 3], offset_nT=[100, 200, -300])
    assert_close(read, EARTH * [1.01, 0.98, 1.03] + [1e-7, 2e-7, -3e-7])


def test_mounting_turns_the_sensor_not_the_field():
    turn = Rotation.from_rotvec([3, -4, 5], degrees=True)
    assert_close(readings(mounting_deg=[3, -4, 5]), turn.inv().apply(EARTH))


def test_the_array_turns_with_its_sensors():
    recording = twin.simulate(bench(positions_m=[[1, 0, 0]], rotation_deg=[0, 0, 90]), 1)
    assert_close(recording.B.values[0], [20e-6, -10e-6, -40e-6])
    assert_close(recording.position.values, [0, 1, 0])
    assert_close(recording.axis.values @ EARTH, recording.B.values[0, 0])


def test_non_orthogonality():
    lean = np.radians(2)
    y = np.sin(lean) * EARTH[0] + np.cos(lean) * EARTH[1]
    assert_close(readings(non_orthogonality_deg=[2, 0, 0]), [EARTH[0], y, EARTH[2]])
    z = np.sin(lean) * EARTH[1] + np.cos(lean) * EARTH[2]
    assert_close(readings(non_orthogonality_deg=[0, 0, 2]), [EARTH[0], EARTH[1], z])


def test_position_error():
    read = readings(DIPOLE, centre_m=[0, 0, 0.1], position_error_mm=[0, 0, 5])
    assert_close(read, [0, 0, on_dipole_axis(0.105)])


def test_temperature_moves_gain_and_offset():
    warm = {"ambient.temperature_K": 5, "ambient.warming_K_s": 2}
    read = readings(warm, gain_temperature_ppm_K=300, offset_temperature_nT_K=10)
    warmth = (5 + 2 * TIME)[:, None]
    assert_close(read, EARTH * (1 + 3e-4 * warmth) + 1e-8 * warmth)


def test_drift():
    assert_close(readings(drift_nT_s=50) - EARTH, 50e-9 * TIME[:, None], 1e-6)


def test_nonlinearity_is_cubic_and_never_folds_back():
    read = readings(range_uT=50, nonlinearity_percent=-2)
    assert_close(read, EARTH - 0.02 * 50e-6 * (EARTH / 50e-6) ** 3)
    assert_close(readings(range_uT=1, nonlinearity_percent=-2), [1e-6, 1e-6, -1e-6])


def test_quantisation_and_clipping():
    assert_close(readings(step_uT=3), [9e-6, 21e-6, -39e-6])
    assert_close(readings(range_uT=15), [10e-6, 15e-6, -15e-6])


def test_carrier_residue():
    ripple = readings(carrier_residue_percent=1, carrier_frequency_Hz=23)[:, 0] / EARTH[0] - 1
    spectrum = abs(np.fft.rfft(ripple)) / 50
    assert_close(spectrum, 0.01 * (np.arange(51) == 23))


@pytest.mark.parametrize("frequency", [2, 5, 40, 130])
def test_bandwidth_has_first_order_gain_and_phase_and_the_rest_aliases(frequency):
    changes = COIL_ALONE | {"sources.coil.drive.frequency_Hz": frequency}
    settled = readings(changes, seconds=2, bandwidth_Hz=5)[100:, 2]
    phasor = np.exp(2j * np.pi * frequency * TIME) / (1 + 1j * frequency / 5)
    assert_close(settled, COIL_FIELD * phasor.imag, 5e-3)


def test_aliasing():
    fast = readings(COIL_ALONE | {"sources.coil.drive.frequency_Hz": 105})
    assert_close(fast[:, 2], COIL_FIELD * np.sin(2 * np.pi * 5 * TIME), 1e-8)


def test_delay():
    read = readings(COIL_ALONE, delay_ms=13)[:, 2]
    assert_close(read, COIL_FIELD * np.sin(2 * np.pi * 5 * (TIME - 0.013)), 1e-8)


def test_sample_and_hold_repeats_signal_and_noise():
    held = readings(COIL_ALONE, update_rate_Hz=19.7)[:, 2]
    assert_close(held, COIL_FIELD * np.sin(2 * np.pi * 5 * np.floor(TIME * 19.7) / 19.7), 1e-8)
    noisy = readings(update_rate_Hz=19.7, noise_nT=100, flicker_nT_rtHz=10, bandwidth_Hz=5)
    assert len(np.unique(noisy[:, 0])) == 20


def test_jitter():
    ramp = {"ambient.drift_uT_s": [1, 0, 0]}
    instants = (readings(ramp, seconds=50, jitter_ms=2)[:, 0] - EARTH[0]) / 1e-6
    assert np.std(instants - np.arange(5000) / 100) == pytest.approx(2e-3, rel=0.05)


def test_dropouts_are_marked_and_nothing_is_invented():
    recording = twin.simulate(bench(seconds=100, dropout_percent=10), 1)
    lost = ~recording.valid.values
    assert lost.mean() == pytest.approx(0.1, rel=0.1)
    assert np.isnan(recording.B.values[lost]).all()
    assert_close(recording.B.values[~lost], EARTH)


def test_outputs():
    assert_close(readings(axes="xz"), EARTH[[0, 2]])
    assert_close(readings(axes="total", gain_percent=1), 1.01 * np.linalg.norm(EARTH))
    gradiometer = readings(DIPOLE, axes="z", centre_m=[0, 0, 0.2], baseline_m=[0, 0, 0.1])
    assert_close(gradiometer, on_dipole_axis(0.25) - on_dipole_axis(0.15))
    mean = readings(DIPOLE, axes="z", positions_m=[[0, 0, 0.1], [0, 0, 0.2]], average=True)
    assert_close(mean, (on_dipole_axis(0.1) + on_dipole_axis(0.2)) / 2)


def test_layouts():
    grid = bench(grid=[3, 2], pitch_mm=[10, 4], centre_mm=[0, 0, 1]).sensors["probe"]
    expected = [[x, y, 1] for y in (-2, 2) for x in (-10, 0, 10)]
    assert_close(grid.sensor_positions * 1e3, expected)
    corners = bench(cube_m=2).sensors["probe"].sensor_positions
    assert len(np.unique(corners, axis=0)) == 8
    assert_close(abs(corners), 1)


def test_sensors_at_other_rates_get_their_own_time_axis():
    slow = {"kind": "magnetometer", "rate_Hz": 10}
    fast = {"kind": "magnetometer", "rate_Hz": 100, "axes": "z"}
    recording = twin.simulate(bench({"sensors.slow": slow, "sensors.fast": fast}), 1)
    assert list(recording.channel.values)[2:] == ["probe_s1_Bz", "fast_s1_Bz"]
    assert_close(recording.slow_time.values[0], np.arange(10) / 10)
    assert_close(recording.slow.values[0], EARTH)


@pytest.mark.parametrize("name", [n for n, it in presets().items() if it["kind"] == "magnetometer"])
def test_presets_read_the_field_with_noise(name):
    read = readings(seconds=5, preset=name)
    assert 0 < read[:, 0].std() < 2e-6
    assert_close(np.diff(read, axis=0).mean(axis=0) + EARTH[0], EARTH[0], 0.01)
