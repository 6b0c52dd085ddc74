"""A three-channel supply that takes the commands of the Rigol DP832 and the Keysight E36312A.

As either of those it starts at 0 V, so a client must set a voltage before any current flows.
"""

import math
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from hil.backends import Supply
from hil.drivers.scpi import KEYSIGHT, MODELS, STATES
from hil.emulators.base import Emulator
from hil.transport.links import Splitter

_KEYWORDS = """ALL AMPLitude APPLy CLEar CURRent DC ERRor IMMediate INSTrument LEVel MEASure MODE
    NEXT NSELect OCP OUTPut OVP POWer PROTection QUEStion SCALar SELect SOURce STATe SYSTem TRIPped
    VALue VOLTage"""
_SHORT = {
    form: re.sub("[a-z]", "", keyword)
    for keyword in _KEYWORDS.split()
    for form in (keyword.upper(), re.sub("[a-z]", "", keyword))
}
_OPTIONAL = {"AMPL", "DC", "IMM", "LEV", "NEXT", "SCAL", "SEL", "SOUR"}
_SYNONYMS = {"OUTP:STAT": "OUTP", "INST": "INST:NSEL", "MEAS": "MEAS:VOLT"} | {
    f"OUTP:{guard}{tail}": f"{quantity}:PROT{meaning}"
    for guard, quantity in (("OCP", "CURR"), ("OVP", "VOLT"))
    for tail, meaning in (
        *(("", ":STAT"), (":STAT", ":STAT"), (":VAL", "")),
        *((":QUES", ":TRIP"), (":CLE", ":CLE")),
    )
}
_CHANNEL = re.compile(r"\(@(\d)\)|CH(\d)")
_SOURCE = re.compile(r"(?<=SOUR)(?:CE)?(\d)")
_QUEUE = 20
_ERRORS = {
    0: "No error",
    -104: "Data type error",
    -109: "Missing parameter",
    -113: "Undefined header",
    -222: "Data out of range",
    -350: "Queue overflow",
}


class _Refused(Exception):
    """Carries the SCPI error number."""


@dataclass
class _Quantity:
    """The setting of a voltage or a current, with its protection."""

    level: float
    most: float
    protection: float
    least: float = 0.0
    protected: bool = False
    tripped: bool = False


@dataclass
class _Output:
    voltage: _Quantity
    current: _Quantity
    on: bool = False


class ScpiEmulator(Emulator):
    """Channel `channel` feeds `supply`, whose ohms `load` gives; the others feed dummy loads.

    `offset` is this unit's error of current, and `ends` are the least and most that the coil takes.
    """

    def __init__(
        self,
        supply: Supply,
        ends: tuple[float, float],
        model: str = "twin",
        channel: int = 1,
        offset: float = 0.0,
        load: Callable[[], float] = lambda: 1.0,
    ) -> None:
        self._supply, self._ends, self._wired = supply, ends, channel
        self._model, self._offset, self.load = MODELS[model], offset, load
        self._ideal = model == "twin"
        self._errors: deque[int] = deque()
        self._splitter = Splitter(b"\n", 1024)
        self._applied: float | None = None
        self.reset()

    @property
    def on(self) -> bool:
        return self._outputs[self._wired].on

    def trip(self) -> None:
        """Trip the over-current protection now."""
        output = self._outputs[self._wired]
        output.current.tripped, output.on = True, False
        self._apply()

    def reset(self) -> bytes:
        volts, amperes = (30.0, 0.0) if self._ideal else (0.0, 3.0)
        limits = (self._ends[1],) * 3 if self._ideal else self._model.most
        ranges = zip(self._model.least, limits, self._model.volts, strict=True)
        self._outputs = {
            number: _Output(
                _Quantity(volts, most_volts, 33.0), _Quantity(min(amperes, most), most, 3.3, least)
            )
            for number, (least, most, most_volts) in enumerate(ranges, start=1)
        }
        self._selected = 1
        self._apply()
        return b""

    def receive(self, data: bytes) -> bytes:
        replies = (self._line(raw.decode("ascii", "replace")) for raw in self._splitter.feed(data))
        return "".join(f"{reply}\n" for reply in replies if reply).encode()

    def _line(self, line: str) -> str:
        replies, path = [], ""
        for command in filter(None, map(str.strip, line.upper().split(";"))):
            header, *rest = command.split(maxsplit=1)
            if not header.startswith("*"):
                header = header[1:] if header.startswith(":") else path + header
                path = header[: header.rfind(":") + 1]
            arguments = [part.strip() for part in rest[0].split(",")] if rest else []
            try:
                replies.append(self._command(header, arguments))
            except _Refused as refusal:
                self._queue(refusal.args[0])
                break
        return ";".join(filter(None, replies))

    def _queue(self, code: int) -> None:
        if len(self._errors) < _QUEUE:
            self._errors.append(code)
        else:
            self._errors[-1] = -350

    def _command(self, header: str, arguments: list[str]) -> str:
        named = [match for text in arguments if (match := _CHANNEL.fullmatch(text))]
        values = [text for text in arguments if not _CHANNEL.fullmatch(text)]
        match = named[0] if named else _SOURCE.search(header)
        channel = int(match[match.lastindex or 0]) if match else self._selected
        if channel not in self._outputs:
            raise _Refused(-222)
        key = _canonical(_SOURCE.sub("", header).removesuffix("?"))
        if not header.endswith("?"):
            self._set(key, channel, values)
            return ""
        answer = self._query(key, channel)
        if isinstance(answer, str):
            return answer
        keysight = self._model.dialect is KEYSIGHT or any("@" in text for text in arguments)
        words = "01" if keysight else ("NO", "YES") if key.endswith("TRIP") else ("OFF", "ON")
        return words[answer]

    def _query(self, key: str, channel: int) -> str | bool:
        output = self._outputs[channel]
        amperes = self._amperes(output)
        volts = amperes * self.load()
        if key == "SYST:ERR":
            code = self._errors.popleft() if self._errors else 0
            return f'{code:+d},"{_ERRORS[code]}"'
        voltage, current = f"{output.voltage.level:.3f}", self._printed(output.current.level)
        answers: dict[str, str | bool] = {
            "*IDN": self._model.identity,
            "*OPT": "0",
            "*OPC": "1",
            "INST:NSEL": str(self._selected),
            "APPL": f"CH{channel},{voltage},{current}",
            "VOLT": voltage,
            "CURR": current,
            "VOLT:PROT": f"{output.voltage.protection:.3f}",
            "CURR:PROT": f"{output.current.protection:.4f}",
            "OUTP": output.on,
            "OUTP:MODE": "CC" if output.on and amperes == output.current.level else "CV",
            "MEAS:VOLT": f"{volts:.4f}",
            "MEAS:CURR": self._printed(amperes),
            "MEAS:POW": f"{volts * amperes:.3f}",
            "MEAS:ALL": f"{volts:.4f},{self._printed(amperes)},{volts * amperes:.3f}",
        }
        for name, quantity in (("VOLT", output.voltage), ("CURR", output.current)):
            answers[f"{name}:PROT:STAT"] = quantity.protected
            answers[f"{name}:PROT:TRIP"] = quantity.tripped
        if key not in answers:
            raise _Refused(-113)
        return answers[key]

    def _printed(self, amperes: float) -> str:
        return f"{amperes:.{9 if self._ideal else 4}f}"

    def _set(self, key: str, channel: int, values: list[str]) -> None:
        output = self._outputs[channel]
        quantity = output.voltage if key.startswith("VOLT") else output.current
        match key.split(":"):
            case ["*RST"]:
                self.reset()
            case ["*CLS"]:
                self._errors.clear()
            case ["*WAI"] | ["*OPC"]:
                pass
            case ["INST", "NSEL"]:
                self._selected = round(_number(values, 1, 3)) if values else channel
            case ["APPL"]:
                levels = zip((output.voltage, output.current), values, strict=False)
                for target, level in [(q, self._level(q, [text])) for q, text in levels]:
                    target.level = level
                self._selected = channel
            case ["OUTP"]:
                output.on = _state(values) and not (output.voltage.tripped or quantity.tripped)
            case ["OUTP", "PROT", "CLE"]:
                output.voltage.tripped = output.current.tripped = False
            case ["VOLT" | "CURR"]:
                quantity.level = self._level(quantity, values)
            case ["VOLT" | "CURR", "PROT"]:
                quantity.protection = _number(values, 0, max(1.2 * quantity.most, 3.3))
            case ["VOLT" | "CURR", "PROT", "STAT"]:
                quantity.protected = _state(values)
            case ["VOLT" | "CURR", "PROT", "CLE"]:
                quantity.tripped = False
            case _:
                raise _Refused(-113)
        self._protect(output)
        self._apply()

    def _level(self, quantity: _Quantity, values: list[str]) -> float:
        is_current = any(quantity is output.current for output in self._outputs.values())
        if not is_current:
            return _number(values, 0, quantity.most)
        bipolar = self._ideal and self._ends[0] < 0
        level = _number(values, -quantity.most if bipolar else quantity.least, quantity.most)
        return round(level / self._model.step) * self._model.step

    def _amperes(self, output: _Output) -> float:
        level = output.current.level
        return output.on * math.copysign(min(abs(level), output.voltage.level / self.load()), level)

    def _protect(self, output: _Output) -> None:
        amperes = abs(self._amperes(output))
        for quantity, value in ((output.current, amperes), (output.voltage, amperes * self.load())):
            if quantity.protected and value > quantity.protection:
                quantity.tripped, output.on = True, False

    def _apply(self) -> None:
        output = self._outputs[self._wired]
        amperes = self._amperes(output) + self._offset if output.on else None
        if amperes == self._applied:
            return
        self._applied = amperes
        if amperes is None:
            self._supply.off()
        else:
            self._supply.set(min(max(amperes, self._ends[0]), self._ends[1]))


def _canonical(header: str) -> str:
    if header.startswith("*"):
        return header
    short = [_SHORT.get(keyword, "?") for keyword in header.split(":")]
    key = ":".join(keyword for keyword in short if keyword not in _OPTIONAL)
    return _SYNONYMS.get(key, key)


def _number(values: list[str], least: float, most: float) -> float:
    if not values:
        raise _Refused(-109)
    ends = {"MIN": least, "MINIMUM": least, "MAX": most, "MAXIMUM": most}
    try:
        value = ends[values[0]] if values[0] in ends else float(values[0])
    except ValueError:
        raise _Refused(-104) from None
    if not (least <= value <= most and abs(value) < 1e6):
        raise _Refused(-222)
    return value


def _state(values: list[str]) -> bool:
    if not values or values[0] not in STATES:
        raise _Refused(-104 if values else -109)
    return STATES[values[0]]
