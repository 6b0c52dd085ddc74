"""A plan says what backs each of a bench's devices. A devices file is a plan written down."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from hil.devices.protocols import PROTOCOLS, Daqmx, Protocol, Wiring
from twin.bench.bench import Bench
from twin.parts import Part, PlacedError, reading_file, within
from twin.schema.errors import InputError, suggestion
from twin.schema.files import PathLike, read_text
from twin.sensors import Sensor
from twin.sensors.lidar import Lidar

FORMAT_VERSION = 1
STAGE, OPERATOR = "stage", "operator"

PlanLike: TypeAlias = PathLike | Mapping[str, Any]

_EMULATOR_KEYS = {"transport", "faults", "motioncal"}
_INSTRUMENT_KEYS = {"url", "channels", "columns", "field_per_volt", "length_per_volt"}


class Plan(dict[str, Wiring]):
    realtime = False


class _File(Part):
    format: int = FORMAT_VERSION
    others: Literal["virtual", "emulated", "replay"] | None = None
    """What backs the devices that have no table."""
    recording: str | None = None
    """What is replayed, where a device names nothing else."""
    realtime: bool = False
    """Keep to real time, even if no device is real."""
    devices: dict[str, dict[str, Any]] = {}


def parts_of(bench: Bench) -> dict[str, Part | None]:
    """Each device's name, with its description in the bench."""
    parts: dict[str, Part | None] = {**bench.sensors, **bench.supplies}
    rigs = [it.draw.rig for it in (bench.dry_run, bench.calibration_dry_run) if it.draw.rig.moves]
    longest = max(rigs, key=lambda rig: np.max(rig.path_length()), default=None)
    own: dict[str, Part | None] = {} if longest is None else {STAGE: longest}
    if taken := parts.keys() & {*own, OPERATOR}:
        raise InputError(f"{bench.name}: the name {taken.pop()!r} is that of another device")
    return parts | own | {OPERATOR: None}


def load_plan(bench: Bench, devices: PlanLike) -> Plan:
    """From "virtual", "emulated", a devices file or its tables, or a recording to replay."""
    if isinstance(devices, Mapping):
        return _plan(bench, dict(devices), Path())
    if devices in ("virtual", "emulated"):
        return _plan(bench, {"others": devices}, Path())
    path = Path(devices)
    if path.is_dir() or path.suffix == ".nc":
        return _plan(bench, {"others": "replay", "recording": str(path)}, Path())
    if not path.exists() and not path.suffix:
        raise InputError(f"{path}: no such file; {suggestion(str(path), ['virtual', 'emulated'])}")
    text = read_text(path, 2**20)
    try:
        return _plan(bench, tomllib.loads(text), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _plan(bench: Bench, document: dict[str, Any], folder: Path) -> Plan:
    if (version := document.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise PlacedError("format", f"is {version!r}, but this magtwin reads {FORMAT_VERSION}")
    parts = parts_of(bench)
    with reading_file():
        file = _File(**document)
        for name in file.devices.keys() - parts.keys():
            raise PlacedError(f"devices.{name}", f"no such device; {suggestion(name, parts)}")
        plan = Plan()
        plan.realtime = file.realtime
        for name, part in parts.items():
            with within(f"devices.{name}"):
                wiring = _wiring(_table(file, name, part, folder), part)
                _check_sharing(wiring, plan)
            plan[name] = wiring
    return plan


def _table(file: _File, name: str, part: Part | None, folder: Path) -> dict[str, Any]:
    if name in file.devices:
        table = {"backing": "real"} | file.devices[name]
    elif file.others or _is_person(part):
        table = {"backing": file.others or "real"}
    else:
        # Never by default: simulated readings would pass for real ones.
        raise InputError('is missing; describe it, or put others = "virtual" at the top')
    if table["backing"] == "replay":
        if not isinstance(recording := table.get("recording", file.recording), str):
            raise PlacedError("recording", "needs the path of a recording to replay")
        table["recording"] = str(folder / recording)
    return table


def _wiring(table: dict[str, Any], part: Part | None) -> Wiring:
    protocol = table.get("protocol") or _usual_protocol(part)
    if protocol is None:
        return Wiring(**table)
    with within("protocol"):
        kind = PROTOCOLS[str(protocol)]
    if table["backing"] in ("virtual", "replay"):  # the other keys may stay, for a later day
        return Wiring(**{key: table[key] for key in Wiring.model_fields if key in table})
    table["protocol"] = protocol
    wiring = kind(**table)
    wiring.check_part(part)
    _check_backing(wiring)
    return wiring


def _check_backing(wiring: Protocol) -> None:
    if wiring.backing == "real":
        if stray := wiring.given & _EMULATOR_KEYS:
            raise PlacedError(stray.pop(), 'is only for backing = "emulated"')
        if not wiring.url and not isinstance(wiring, Daqmx):
            raise PlacedError("url", "is missing; give a serial port or socket://HOST:PORT")
    elif stray := wiring.given & _INSTRUMENT_KEYS - {"url"}:
        raise PlacedError(stray.pop(), 'is only for backing = "real"')


def _check_sharing(wiring: Wiring, earlier: Plan) -> None:
    for name, other in earlier.items():
        if wiring.port and wiring.port == other.port:
            assert isinstance(wiring, Protocol) and isinstance(other, Protocol)
            wiring.check_sharing(other, name)


def _is_person(part: Part | None) -> bool:
    return part is None or (isinstance(part, Sensor) and part.polled and not part.protocol)


def _usual_protocol(part: Part | None) -> str | None:
    if _is_person(part):
        return None
    return getattr(part, "protocol", None) or ("tfmini" if isinstance(part, Lidar) else "frames")
