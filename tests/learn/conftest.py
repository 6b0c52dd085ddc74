import pytest

import learn
import twin

# A pass that is quick to simulate. Each unit has its own offsets, far above the signal.
PASS = """
name = "pass"
levels.placements_per_setup = 30
ambient.field_uT = [0, 20, -40]

[sources.ball]
kind = "iron-ball"
present = { choice = [0, 1], weights = [1, 2], per = "placement" }
radius_mm = { choice = [30, 50], per = "placement" }
position_m = { uniform = [[-0.3, -0.05, -0.35], [0.3, 0.05, -0.3]], per = "placement" }

[sensors.probe]
kind = "magnetometer"
rate_Hz = 40
noise_nT = 2
offset_uT = { normal = [0, 5], per = "unit" }

[rig]
kind = "track"
start_m = [-1, 0, 0]
end_m = [1, 0, 0]

[procedure]
steps = [{ do = "move", speed_m_s = { uniform = [1, 2], per = "run" } }, { do = "acquire" }]
calibration = { runs = 30, without = ["ball"] }

[task]
kind = "classify"
target = "ball"
by = "radius"
"""


@pytest.fixture(scope="session")
def passes():
    return twin.parse_bench(PASS)


@pytest.fixture(scope="session")
def locator(tmp_path_factory):
    """The folder of a briefly trained magnet-array model."""
    folder = tmp_path_factory.mktemp("models") / "locator"
    learn.train("magnet-array", folder, runs=5000, epochs=25)
    return folder


@pytest.fixture(scope="session")
def classifier(passes):
    return learn.train(passes, runs=1500, epochs=24)


@pytest.fixture(scope="session")
def labeller(passes):
    bench = passes.changed(
        {"task": {"kind": "label", "target": "ball", "by": "radius", "margin_m": 0.3}}
    )
    return learn.train(bench, runs=1200, epochs=8)
