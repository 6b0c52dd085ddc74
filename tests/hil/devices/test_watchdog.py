"""Faults of stages and supplies in mid-run, and supplies that play drives."""

import ctypes
import math
import sys
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import hil
import twin
from hil.devices import safety
from hil.drivers.console import Prompter
from twin.bench.procedure import Operate

FAULTS = [
    ("stage", lambda it: it.inject(it.emulator.hit_limit), "limit switch"),
    ("stage", lambda it: it.reset(), "restarted"),
    ("supply", lambda it: it.inject(it.emulator.trip), "protection tripped"),
    ("supply", lambda it: it.reset(), "went off"),
    ("supply", lambda it: setattr(it.emulator, "load", lambda: 1e9), "a lead is open"),
]
SINE = {
    "sources.coil.drive": {"kind": "sine", "frequency_Hz": 2},
    "supplies.supply.reversible": True,
}


@pytest.fixture(scope="module")
def slow(every_role):
    return every_role.changed({"procedure.steps.1.speed_m_s": 0.05, "sensors.needle": "off"})


def at(devices, moment, event):
    """Let `event` happen at exactly this time on the stepped clock."""
    clock, sleep = devices.timekeeper.clock, devices.timekeeper.clock.sleep

    def interrupted(seconds):
        if 0 <= (before := moment - clock.now()) < seconds:
            clock.sleep = sleep
            sleep(before)
            event()
            seconds -= before
        sleep(seconds)

    clock.sleep = interrupted


def state(world):
    with world.reading() as it:
        return it.settings.currents["supply"].item(), bool(it.settings.move.ends > it.now())


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize(("name", "fault", "cause"), FAULTS)
def test_a_fault_is_raised_at_once_and_no_valid_sample_is_false(slow, tmp_path, name, fault, cause):
    with hil.connect(slow, "emulated") as devices:
        at(devices, 2.013, lambda: fault(devices.emulators[name]))
        with pytest.raises(hil.DeviceError, match=f"^{name}: .*{cause}"):
            devices.record(1, out=tmp_path / "out")
        assert devices.now() < 2.013 + 0.11 and state(devices.world) == (0, False)
    run = twin.open_dataset(tmp_path / "out").isel(run=0)
    assert run["valid"].values.tolist() == [True] * 200 + [False] * 10
    assert np.isfinite(run["laser"]).sum() == 100
    np.testing.assert_allclose(run["B"][:200], twin.simulate(slow, 1)["B"][0, :200], 0, 4e-12)


def test_a_moving_stage_that_falls_silent_does_not_keep_the_coil_on(slow):
    """As an Uno does for a second or more, when it restarts."""
    with hil.connect(slow, "emulated") as devices:
        devices["supply"].set(0.05)
        devices["stage"].move(0.2, 0.05)
        at(devices, 1.013, lambda: devices.emulators["stage"].stall(1.5))
        with pytest.raises(hil.DeviceError, match=r"^stage: .*silent"):
            devices.wait(4)
        assert devices.now() < 1.013 + 0.5 and not devices.emulators["supply"].emulator.on


@pytest.mark.parametrize("silent", ["stage", "supply"])
def test_a_silent_device_delays_no_other(slow, silent):
    devices, states = hil.connect(slow, "emulated"), []
    devices["supply"].set(0.05)
    devices["stage"].move(0.2, 0.001)
    devices.emulators[silent].stall(math.inf)
    at(devices, devices.now(), lambda: states.append(state(devices.world)))
    with pytest.raises(hil.DeviceError, match=f"^{silent}: MAY STILL BE ON OR MOVING"):
        devices.close()
    assert states == [(0, True) if silent == "stage" else (pytest.approx(0.05), False)]


def test_in_real_time_the_bench_is_made_safe_while_the_program_is_busy(slow):
    with hil.emulate(slow, transport="socket") as emulation:
        plan, stage = emulation.devices_file(), emulation.instruments["stage"]
        plan["devices"] = {name: it | {"timeout_s": 60} for name, it in plan["devices"].items()}
        with hil.connect(slow, plan) as devices:
            devices["supply"].set(0.05)
            stage.inject(stage.emulator.hit_limit)
            deadline = time.monotonic() + 60
            while emulation.instruments["supply"].emulator.on and time.monotonic() < deadline:
                time.sleep(0.01)
            assert state(emulation.world) == (0, False)
            with pytest.raises(hil.DeviceError, match=r"^stage: .*limit switch"):
                devices["supply"].set(0.05)
            assert not emulation.instruments["supply"].emulator.on
    assert not [thread for thread in threading.enumerate() if thread.name == "watchdog"]


@pytest.mark.parametrize("step", [{"action": "reverse"}, {"action": "switch", "source": "coil"}])
def test_a_supply_is_off_while_the_operator_changes_its_leads(slow, step):
    def operator(prompt):
        devices.wait(5)
        was_on.append(devices.emulators["supply"].emulator.on)

    was_on = []
    with hil.connect(slow, "emulated") as devices:
        devices["operator"]._backend = Prompter(slow, operator)
        devices["supply"].set(0.05)
        devices["operator"].perform(Operate(**step))
        devices.wait(2)
        assert was_on == [False] and devices["supply"].measure() == pytest.approx(0.05)


def test_whatever_one_driver_raises_the_others_are_made_safe(slow):
    devices = hil.connect(slow, "emulated")
    devices["stage"].move(0.2, 0.001)
    devices["supply"]._halt = devices["supply"]._supply.off = Mock(side_effect=TimeoutError)
    with pytest.raises(hil.DeviceError, match=r"^supply: MAY STILL BE ON.*TimeoutError"):
        devices.close()
    assert not state(devices.world)[1]


def test_closing_a_windows_console_makes_the_bench_safe(slow, monkeypatch):
    register = Mock()
    kernel32 = SimpleNamespace(kernel32=SimpleNamespace(SetConsoleCtrlHandler=register))
    monkeypatch.setattr(safety, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "windll", kernel32, raising=False)
    if sys.platform != "win32":
        monkeypatch.setattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE, raising=False)
    with (
        pytest.raises(hil.DeviceError, match=r"^console"),
        hil.connect(slow, "emulated") as devices,
    ):
        handler = register.call_args.args[0]
        devices["supply"].set(0.05)
        devices["stage"].move(0.2, 0.001)
        assert not handler(0) and state(devices.world)[1]  # Ctrl-C is Python's to handle
        assert not handler(2) and state(devices.world) == (0, False)
    register.assert_called_with(handler, False)


def test_a_listening_run_records_where_a_real_stage_stands(slow):
    with hil.emulate(slow, transport="socket") as emulation:
        stage = emulation.devices_file()["devices"]["stage"] | {"timeout_s": 60}
        with hil.connect(slow, {"others": "virtual", "devices": {"stage": stage}}, ask=str) as it:
            it["stage"].move(0.1, 2)
            it["stage"].wait()
            np.testing.assert_allclose(it.record(seconds=0.02)["stage"], 0.1)


@pytest.mark.parametrize("backing", ["virtual", "emulated"])
def test_a_supply_plays_the_twins_drive(slow, backing):
    wound = {"sources.coil.resistance_ohm": 10, "sources.coil.inductance_H": 1}
    supply = {"supplies.supply.update_rate_Hz": 25, "supplies.supply.voltage_V": 2}
    bench = slow.changed(SINE | wound | supply)
    with hil.connect(bench, backing) as devices:
        recording = devices.record(1)
        devices.start(0)
        devices["supply"].set(0.05)
        devices.wait(0.13)
        assert devices["supply"].measure() == pytest.approx(0.05 * np.sin(4 * np.pi * 0.14), 1e-4)
    assert recording["B"][0, :50, 0].min() < -25e-6
    np.testing.assert_allclose(recording["B"], twin.simulate(bench, 1)["B"], 0, 4e-12)


def test_a_drive_that_the_commands_cannot_carry_is_refused(slow):
    fast = slow.changed(SINE | {"sources.coil.drive.frequency_Hz": 50})
    with (
        hil.connect(fast, "emulated") as devices,
        pytest.raises(twin.InputError, match="needs an update_rate of 314 Hz, but has 20"),
    ):
        devices.record(1)


def test_samples_do_not_count_while_an_update_is_overdue(slow):
    bench = slow.changed(SINE | {"supplies.supply.update_rate_Hz": 20})
    with hil.connect(bench, "emulated") as devices:
        at(devices, 1.01, lambda: devices.emulators["supply"].delay(0.3))
        run = devices.record(1).isel(run=0)
    valid = run["valid"].values
    assert valid[:105].all() and not valid[105:130].any() and valid[140:].all()
    expected = twin.simulate(bench, 1)["B"].values[0]
    np.testing.assert_allclose(run["B"].values[valid], expected[valid], 0, 4e-12)


def test_an_e36312a_makes_no_current_by_turning_off_and_its_own_settings_are_recorded():
    plan = {
        "others": "emulated",
        "devices": {"supply": {"backing": "emulated", "model": "e36312a"}},
    }
    shorter = {f"procedure.steps.{at}.times": 20 for at in (1, 4)}
    with hil.connect(twin.load_bench("galvanometer", shorter), plan) as devices:
        milliamperes = abs(devices.record(1)["current"].values[0]).sum(axis=1) * 1e3
    assert milliamperes.min() == 2 and np.allclose(milliamperes, milliamperes.round())


@pytest.mark.parametrize("aborted", [False, True])
def test_a_stage_is_parked_unless_its_move_was_aborted(slow, aborted):
    with hil.connect(slow, "emulated") as devices:
        devices["stage"].move(0.2, 0.1)
        devices.wait(1)
        if aborted:
            devices.make_safe()
    with devices.world.reading() as world:
        assert world.travel().item() == pytest.approx(0.1 * aborted, abs=1e-9)
