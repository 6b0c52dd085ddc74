"""A flawless bench that tests change in one way at a time."""

import numpy as np

import twin

EARTH = np.array([10e-6, 20e-6, -40e-6])

FLAWLESS = """
[ambient]
field_uT = [10, 20, -40]

[sensors.probe]
kind = "magnetometer"
rate_Hz = 100

[procedure]
steps = [{ do = "acquire", duration_s = 1 }]
"""

SINE_COIL = {
    "kind": "loop",
    "radius_m": 0.1,
    "current_A": 1,
    "drive": {"kind": "sine", "frequency_Hz": 5},
}
COIL_FIELD = 4e-7 * np.pi / (2 * 0.1)  # At its centre.

TRACK = {"kind": "track", "start_m": [-2, 0, 0], "end_m": [2, 0, 0]}
PASS = [{"do": "move", "speed_m_s": 1}, {"do": "acquire"}]


def bench(changes=None, seconds=1, **probe):
    settings = {f"sensors.probe.{key}": value for key, value in probe.items()}
    duration = {"procedure.steps.0.duration_s": seconds}
    return twin.parse_bench(FLAWLESS).changed(duration | settings | (changes or {}))


def readings(changes=None, seconds=1, **probe):
    """B (sample, channel) of one run."""
    return twin.simulate(bench(changes, seconds, **probe), runs=1).B.values[0]


def assert_close(actual, expected, rtol=1e-9):
    """Relative to the largest expected value, so that zeros are held to the same scale."""
    expected = np.broadcast_to(expected, np.shape(actual))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())
