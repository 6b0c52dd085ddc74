"""Devices files, and the commands that take them."""

import math
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hil
import twin
from hil.backends import Block
from hil.devices.feeds import RealClock
from hil.devices.protocols import Text
from hil.drivers.console import read_angle
from hil.emulators.frames import FramesEmulator
from hil.emulators.instrument import Instrument, Server
from hil.emulators.operator import OperatorEmulator
from hil.emulators.ports import SocketPort
from hil.emulators.text import TextEmulator
from hil.transport.frames import ChannelDescription
from hil.transport.links import open_link
from hil.virtual import SharedWorld
from tests.hil.doubles import Clock, Signal

BENCH = Path(__file__).parents[1] / "every_role.toml"
TWIN = 'others = "virtual"\n'


def with_file(cli, text, *arguments):
    Path("devices.toml").write_text(text, encoding="utf-8")
    return cli(*arguments, "--devices", "devices.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "format: is 2, but this magtwin reads 1"),
        ("[devices", "not valid TOML"),
        ('[devices.probe]\nurl = "x"', 'devices.laser: is missing; describe it, or put others = "'),
        (TWIN + "[devices.prob]", "devices.prob: no such device; did you mean probe?"),
        (TWIN + "[devices.probe]", "devices.probe.url: is missing"),
        (TWIN + '[devices.probe]\nurl = "x"\nbaudrate = 1', "baudrate: unknown key"),
        (TWIN + '[devices.probe]\nurl = "x"\ntimeout = 1', "timeout: needs a unit"),
        (TWIN + '[devices.probe]\nprotocol = "frame"', "did you mean frames?"),
        (TWIN + '[devices.probe]\nprotocol = "grbl"', "devices.probe: grbl drives a rig"),
        (TWIN + '[devices.probe]\nprotocol = "tfmini"', "a TFmini has 1 channel(s) in m"),
        (TWIN + '[devices.probe]\nprotocol = "text"\nunit = "mm"', "unit: must be one of T, mT"),
        (TWIN + '[devices.probe]\nurl = "x"\nchannels = [0]', "lists 1, but the sensor has 3"),
        (TWIN + '[devices.probe]\nurl = "x"\nfaults.flip = 0.1', 'only for backing = "emulated"'),
        (TWIN + '[devices.probe]\nbacking = "replay"', "recording: needs the path"),
        (TWIN + '[devices.probe]\nprotocol = "operator"', "is only for the operator"),
        (TWIN + '[devices.probe]\nbacking = "simulated"', "backing: should be 'virtual'"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_place(cli, text, message):
    outcome = with_file(cli, text, "check", BENCH)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert outcome.err.startswith("magtwin: devices.toml: ") and message in outcome.err


@pytest.mark.parametrize("backing", ["virtual", "emulated"])
@pytest.mark.parametrize("name", ["plates", "galvanometer", "coil-map", "iron-balls"])
def test_check_passes_a_built_in_bench(cli, name, backing):
    outcome = cli("check", name, "--devices", backing, "--json")
    assert (outcome.status, outcome.json["ok"]) == (0, True)
    for row in outcome.json["devices"]:
        sensor = twin.load_bench(name).sensors.get(row["name"])
        if sensor and not sensor.polled:
            assert row["rate_Hz"] == pytest.approx(sensor.rate, rel=1e-4)


def test_check_finds_a_dp832_too_coarse(cli):
    text = TWIN + '[devices.supply]\nbacking = "emulated"\nmodel = "dp832"'
    outcome = with_file(cli, text, "check", "galvanometer")
    assert outcome.status == 1
    assert "too coarse for the 500-turn coil" in outcome.out


def test_check_reports_every_device_though_some_fail(cli):
    text = TWIN + '[devices.stage]\nurl = "no-such-port"\n'
    text += '[devices.laser]\nbacking = "emulated"\nfaults.baud = 9600\ntimeout_s = 0.5\n'
    text += '[devices.probe]\nbacking = "emulated"\nfaults.flip = 0.003\n'
    outcome = with_file(cli, text, "check", BENCH, "--json")
    rows = {row["name"]: row for row in outcome.json["devices"]}
    assert outcome.status == 1 and rows["supply"]["ok"]
    assert (
        not rows["stage"]["answers"] and "cannot open no-such-port" in rows["stage"]["problems"][0]
    )
    assert not rows["laser"]["answers"]
    assert rows["probe"]["answers"] and "samples were lost" in rows["probe"]["problems"][0]


def test_record_names_a_device_that_fails(cli):
    outcome = with_file(
        cli, TWIN + '[devices.stage]\nurl = "no-such-port"', "record", BENCH, "--out=r"
    )
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert outcome.err.startswith("magtwin: stage: cannot open no-such-port: there is no such port")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_port_that_is_in_use_is_named(clock, plug):
    instrument, _ = plug(TextEmulator(Signal(clock, 10, 1, np.sin)), "pty")
    with pytest.raises(hil.DeviceError, match=r"in use by another program$"):
        open_link("second", instrument.url, clock)


def test_check_suspects_the_rate_of_a_sketch_that_is_slow(every_role):
    probe = {"backing": "emulated", "protocol": "text", "faults": {"drift_ppm": -3e4}}
    probe, *_ = hil.check(every_role, {"others": "virtual", "devices": {"probe": probe}}, seconds=2)
    assert probe.rate_Hz == pytest.approx(97, abs=1)
    assert "runs slower than sensors.probe.rate_Hz" in probe.problems[0]


def test_record_writes_a_dataset(cli):
    outcome = cli("record", "plates", "--devices=emulated", "--seconds=2", "--out=run", "--json")
    assert (outcome.json["runs"], outcome.json["samples"]) == (1, 400)
    assert outcome.json["health"]["array"]["lost"] == 0
    assert twin.open_dataset("run")["B"].shape == (1, 400, 1)


@pytest.fixture
def arduino():
    """One board in real time, whose channels are (name, unit, value, noise)."""
    closers = []

    def serve(rate, *channels):
        clock, (names, units, values, noise) = RealClock(), zip(*channels, strict=True)
        signal = Signal(clock, rate, len(names), lambda k: np.array(values) + np.sin(k) * noise)
        emulator = FramesEmulator(signal, clock, list(map(ChannelDescription, names, units)))
        instrument = Instrument(emulator, SocketPort(), clock)
        closers.extend([Server([instrument]).close, instrument.unplug])
        return {"url": instrument.url, "timeout_s": 60}

    yield serve
    for close in closers:
        close()


def test_two_sensors_share_one_board_and_are_scaled_from_volts(every_role, arduino):
    board = arduino(100, ("d", "V", 2.0, 0), *((axis, "V", n, 0) for n, axis in enumerate("xyz")))
    probe = board | {"channels": [3, 2, 1], "field_per_volt_uT": 10}
    laser = board | {"channels": [0], "length_per_volt_mm": -100, "length_at_zero_volts_m": 1}
    bench = every_role.changed({"sensors.laser.rate_Hz": 100})
    with hil.connect(
        bench, {"others": "virtual", "devices": {"probe": probe, "laser": laser}}
    ) as it:
        recording = it.record(seconds=0.1)
    np.testing.assert_allclose(recording["B"][0], [[20e-6, 10e-6, 0]] * 10, rtol=1e-12)
    np.testing.assert_allclose(recording["laser"][0], 0.8, rtol=1e-12)
    assert not [name for name in recording if name.startswith(("true_", "reference_"))]


def test_sensors_on_one_line_of_text_each_have_their_own_unit(every_role):
    clock = RealClock()
    sketch = TextEmulator(Signal(clock, 100, 4, lambda k: 0 * k + [20, 10, 0, 800]), "T")
    instrument = Instrument(sketch, SocketPort(), clock)
    board = {"url": instrument.url, "timeout_s": 60, "protocol": "text", "columns": 4}
    plan = {
        "probe": board | {"channels": [0, 1, 2]},
        "laser": board | {"channels": [3], "unit": "mm"},
    }
    bench = every_role.changed({"sensors.laser.rate_Hz": 100})
    with (
        closing(instrument.port),
        closing(Server([instrument])),
        hil.connect(bench, {"others": "virtual", "devices": plan}) as it,
    ):
        field, distance = (np.nanmax(it[name].read(0.2).values, axis=0) for name in plan)
    np.testing.assert_allclose([*field, *distance], [20e-6, 10e-6, 0, 0.8], rtol=1e-12)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {}, "second.channels: must differ from those of probe"),
        ({"channels": [0, 1, 2]}, {"protocol": "text"}, "protocol: must be the same as for probe"),
        ({"channels": [0, 1, 2]}, {"baud": 9600}, "baud: must be the same"),
        ({"protocol": "hmr2300", "address": 1}, {"protocol": "hmr2300", "address": 2}, "address"),
    ],
)
def test_sensors_on_one_port_never_get_each_others_readings(every_role, first, second, message):
    sensor = {"kind": "magnetometer", "rate_Hz": 100, "positions_mm": [[0, 0, 10]]}
    tables = {"probe": first | {"url": "x"}, "second": second | {"url": "x"}}
    with pytest.raises(twin.InputError, match=message):
        hil.connect(
            every_role.changed({"sensors.second": sensor}), {"others": "virtual", "devices": tables}
        )


def test_two_supplies_cannot_be_one_output():
    names = list(twin.load_bench("field-cage").supplies)
    plan = {"others": "virtual", "devices": {name: {"url": "x"} for name in names}}
    with pytest.raises(twin.InputError, match=f"channel: must differ from that of {names[0]}"):
        hil.connect("field-cage", plan)


@pytest.mark.parametrize(
    ("rate", "channels", "problem"),
    [
        (50, [("x", "T", 2e-5, 1e-8)] * 3, "runs at 50 Hz, not 100; use --set sensors.probe.rate"),
        (100, [("x", "T", 2e-5, 1e-8)] * 2, "has 2 channels, but the bench's sensor has 3"),
        (100, [("x", "V", 2.0, 1e-3)] * 3, "reads in V, not in T; give field_per_volt_uT"),
        (100, [("x", "T", 2e-2, 1e-5)] * 3, "check its unit"),
        (100, [("x", "T", 2e-5, noise) for noise in (1e-8, 0, 1e-8)], "saturated on channel 1"),
    ],
)
def test_check_names_what_is_wrong_with_a_real_sensor(every_role, arduino, rate, channels, problem):
    plan = {"others": "virtual", "devices": {"probe": arduino(rate, *channels)}}
    probe, *others = hil.check(every_role, plan, seconds=0.1)
    assert any(problem in each for each in probe.problems)
    assert all(finding.ok for finding in others)


def test_virtual_sensors_follow_real_actuators(every_role):
    with hil.emulate(every_role, transport="socket") as emulation:
        tables = emulation.devices_file()["devices"]
        real = {name: tables[name] | {"timeout_s": 60} for name in ("supply", "stage")}
        with hil.connect(every_role, {"others": "virtual", "devices": real}, ask=str) as devices:
            recording = devices.record(2)
    expected = twin.simulate(every_role, 2)
    for run in range(2):
        np.testing.assert_allclose(recording["B"][run, 27], expected["B"][run, 27], atol=2e-7)


def test_a_served_bench_follows_the_clients_runs_and_operator():
    bench = twin.load_bench("coil-map", {f"procedure.steps.{at}.duration_s": 0.2 for at in (1, 3)})
    with hil.emulate(bench, seed=1, transport="socket") as emulation:
        plan = emulation.devices_file()
        plan["devices"] = {name: it | {"timeout_s": 60} for name, it in plan["devices"].items()}
        with hil.connect(bench, plan, seed=2) as devices:
            recording = devices.record([3, 4])
        del plan["devices"]["operator"]
        with (
            hil.connect(
                bench, {"others": "virtual", "devices": {"array": plan["devices"]["array"]}}
            ) as devices,
            pytest.raises(twin.InputError, match="array is real, so the operator who is to turn"),
        ):
            devices.record(1)
    expected = twin.simulate(bench, [3, 4], seed=2)
    np.testing.assert_array_equal(recording["reference_position"], expected["true_position"])
    for sweep in (slice(100, 200), slice(300, 400)):  # whole periods, well after each step
        found, wanted = (it["B"][:, sweep].std("sample") for it in (recording, expected))
        np.testing.assert_allclose(found, wanted, rtol=0.01)


def test_the_served_operator_refuses_nonsense_and_goes_on(every_role):
    operator = OperatorEmulator(SharedWorld(every_role, 0, Clock()))
    lines = [b"\xff", b"[]", b"[" * 1000, b'{"run": 1e99, "seed": 0}', b'{"action": "fly"}']
    lines += [b'{"action": "switch", "source": "x"}', b'{"action": "turn", "angle": "a"}']
    lines += [b'{"action": "reverse", "self": 1}', np.random.default_rng(0).bytes(5000)]
    assert b"ok" not in operator.receive(b"\n".join(lines) + b"\n").splitlines()
    assert operator.receive(b'{"action": "reverse"}\n') == b"ok\n"


def prompts_for(bench, runs, **changes):
    prompts = []
    plan = {"others": "virtual", "devices": {"operator": {}}}
    with hil.connect(twin.load_bench(bench, changes), plan, ask=prompts.append) as devices:
        return prompts, devices.record(runs)


def test_a_real_operator_is_told_what_to_place_and_what_to_undo():
    quick = {f"procedure.steps.{step}.duration_s": 0.01 for step in (1, 3)}
    prompts, recording = prompts_for("coil-map", 2, **quick)
    x, y, _ = (f"{round(value * 1e3, 3):g}" for value in recording["reference_position"][0].values)
    assert prompts[0].startswith(f"Place coil at ({x}, {y}, 5) mm, its z along")
    assert "length" in prompts[0] and "mA" in prompts[0]
    assert prompts[1:3] == [
        "Turn each sensor about z to 90°, then press Enter.",
        "Turn each sensor back to 0°, then press Enter.",
    ]
    assert not [name for name in recording if name.startswith("true_")]


def test_calibration_runs_have_the_target_taken_away():
    prompts, _ = prompts_for(
        "plates", [-1, -2], **{"procedure.steps.1.speed_m_s": 6, "rig.length_m": 3}
    )
    assert prompts == ["Take plate away, then press Enter."]


@pytest.mark.parametrize(
    ("typed", "degrees"),
    [(["42"], 42), (["−12,5°"], -12.5), (["350 deg"], -10), (["", "4o", "1e9", " .5 "], 0.5)],
)
def test_angles_as_people_type_them(typed, degrees):
    assert read_angle("needle", lambda _: typed.pop(0)) == pytest.approx(math.radians(degrees))


def test_with_nobody_at_the_terminal_a_prompt_is_an_error(cli):
    outcome = with_file(cli, TWIN + "[devices.operator]", "record", "magnet-array", "--out=r")
    assert outcome.status == 1 and "nobody is at the terminal" in outcome.err


def test_a_users_own_protocol(every_role):
    class Inverted(Text):
        def driver(self, link, part):
            driver = super().driver(link, part)
            poll = driver.poll
            driver.poll = lambda wait: (Block.of(it.time, -it.values) for it in poll(wait))
            return driver

    hil.PROTOCOLS.register("inverted", Inverted)
    laser = {"backing": "emulated", "protocol": "inverted"}
    with hil.connect(every_role, {"others": "virtual", "devices": {"laser": laser}}) as devices:
        assert devices["laser"].read(0.1).values.tolist() == [[-0.5]] * 5


def test_a_magnet_on_a_free_frame_is_given_no_pose_to_match():
    quick = {"procedure.steps.0.duration_s": 0.02}
    prompts, recording = prompts_for("finger-tracking", 1, **quick)
    assert prompts[-1].startswith("Put magnet on finger, and move that about")
    assert "reference_position" not in recording


def test_a_pickups_volts_cross_a_text_link():
    plan = {"devices": {"pickup": {"backing": "emulated", "protocol": "text", "unit": "uV"}}}
    with hil.connect("em-tracker", plan | {"others": "virtual"}) as devices:
        recording = devices.record(1)
    np.testing.assert_allclose(recording["B"], twin.simulate("em-tracker", 1)["B"], rtol=1e-8)
