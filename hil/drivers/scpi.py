"""The driver of SCPI bench supplies, used as current sources.

Each setting is read back, and a recording holds the one that the supply took. If the link breaks, a
new one is opened to turn the output off. The E36312A's ranges are libsigrok's, and its error of 3
mA is not verified.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from hil.errors import DeviceError
from hil.transport.links import Link

T = TypeVar("T")


class Dialect(NamedTuple):
    """Command templates; {n} is the channel."""

    protect: tuple[str, ...]
    voltage: str
    current: str
    current_query: str
    output: str
    output_query: str
    measure: str


RIGOL = Dialect(
    protect=(":OUTP:OCP:VAL CH{n},{value}", ":OUTP:OCP CH{n},ON"),
    voltage=":INST:NSEL {n};:SOUR:VOLT:LEV:IMM:AMPL {value}",
    current=":INST:NSEL {n};:SOUR:CURR:LEV:IMM:AMPL {value}",
    current_query=":INST:NSEL {n};:SOUR:CURR:LEV:IMM:AMPL?",
    output=":OUTP CH{n},{value}",
    output_query=":OUTP? CH{n}",
    measure=":INST:NSEL {n};:MEAS:CURR:DC?",
)
KEYSIGHT = Dialect(
    protect=("CURR:PROT:STAT OFF, (@{n})",),  # Keysight's trips on regulating the current at all
    voltage="VOLT {value}, (@{n})",
    current="CURR {value}, (@{n})",
    current_query="CURR? (@{n})",
    output="OUTP {value}, (@{n})",
    output_query="OUTP? (@{n})",
    measure="MEAS:CURR? (@{n})",
)


class Model(NamedTuple):
    identity: str
    dialect: Dialect
    step: float  # A
    error: float  # A
    most: tuple[float, ...]  # A on each channel
    volts: tuple[float, ...]  # the most on each channel
    least: tuple[float, ...] = (0.0, 0.0, 0.0)  # A


MODELS = {
    "twin": Model("magtwin,TWIN,0,1", RIGOL, 1e-9, 0.0, (math.inf,) * 3, (1e3,) * 3),
    "dp832": Model("RIGOL TECHNOLOGIES,DP832,0,1", RIGOL, 1e-3, 10e-3, (3.2,) * 3, (32, 32, 5.3)),
    "e36312a": Model(
        "Keysight Technologies,E36312A,0,1",
        KEYSIGHT,
        1e-3,
        3e-3,
        (5.15, 1.03, 1.03),
        (6.18, 25.75, 25.75),
        (2e-3, 1e-3, 1e-3),
    ),
}
STATES = {"ON": True, "1": True, "OFF": False, "0": False}
_ATTEMPTS = 3


class ScpiDriver:
    """One channel of a supply. SCPI has no checksum, so every setting is read back."""

    def __init__(
        self,
        link: Link,
        limit: float,
        channel: int = 1,
        volts: float = 5.0,
        model: str | None = None,
        timeout: float = 3.0,
    ) -> None:
        self.link = link
        self._channel = channel
        self._timeout = timeout
        self._in_step = True
        self._on = False
        self.identity = ""
        self.identity = self._ask("*IDN?", _identity)
        self.model = MODELS[model or self._recognise()]
        self.step, self.error = self.model.step, self.model.error
        self._dialect = self.model.dialect
        self.off()
        self._configure(min(1.1 * limit + 2 * self.error, self.model.most[channel - 1]), volts)

    def set(self, amperes: float) -> float:
        if self._on:
            self._require_on()
        if (least := self.model.least[self._channel - 1]) and amperes < least / 2:
            self._switch(False)  # the only way to no current, on a supply with a least setting
            return 0.0
        amperes = (
            math.copysign(max(round(abs(amperes) / self.step) * self.step, least), amperes) + 0.0
        )
        self._set_level(amperes)  # before the output is on: a DP832 wakes up at 3 A
        if not self._on:
            self._switch(True)
        return amperes

    def measure(self) -> float:
        if self._on:
            self._require_on()
        return self._ask(self._dialect.measure, _number)

    def halt(self) -> None:
        self._send(self._dialect.output, "OFF")

    def off(self) -> None:
        try:
            self._switch(False)
        except DeviceError:
            # A supply keeps its output on when the link drops, so try a new link.
            self.link.close()
            self.link.open()
            self._switch(False)

    def _recognise(self) -> str:
        product = self.identity.split(",")[1].strip().lower()
        for name in MODELS:
            if product.startswith(name):
                return name
        raise self.link.error(
            f"unknown supply {self.identity!r}: set model to the one whose commands it takes, "
            "dp832 or e36312a"
        )

    def _configure(self, protection: float, volts: float) -> None:
        for _ in range(_ATTEMPTS):
            self._send("*CLS")
            for template in self._dialect.protect:
                self._send(template, f"{max(protection, 1e-3):.4f}")
            self._send(self._dialect.voltage, f"{volts:.3f}")
            code, text = self._ask("SYST:ERR?", _queued_error)
            if code == 0:
                return
        raise self.link.error(f"the supply refused {volts:g} V or its protection: {code},{text}")

    def _set_level(self, amperes: float) -> None:
        for _ in range(_ATTEMPTS):
            self._send(self._dialect.current, f"{amperes:.9f}".rstrip("0").rstrip("."))
            level = self._ask(self._dialect.current_query, _number)
            if abs(level - amperes) <= 0.6 * self.step:
                return
        code, text = self._ask("SYST:ERR?", _queued_error)
        raise self.link.error(
            f"asked for {amperes:g} A, but it is set to {level:g} ({code},{text})"
        )

    def _switch(self, on: bool) -> None:
        state = "ON" if on else "OFF"
        for _ in range(_ATTEMPTS):
            self._send(self._dialect.output, state)
            if self._is_on() == on:
                self._on = on
                return
        hint = ": has its protection tripped?" if on else ""
        raise self.link.error(f"the output does not turn {state.lower()}{hint}")

    def _is_on(self) -> bool:
        return self._ask(self._dialect.output_query, lambda reply: STATES[reply.upper()])

    def _require_on(self) -> None:
        if not self._is_on():
            self._on = False
            raise self.link.error("the output went off: its protection tripped, or it was reset")

    def _send(self, template: str, value: str = "") -> None:
        self.link.write(template.format(n=self._channel, value=value).encode() + b"\n")

    def _ask(self, query: str, parse: Callable[[str], T]) -> T:
        before, patience = self.link.received, self._timeout / _ATTEMPTS
        for _ in range(_ATTEMPTS):
            if not self._in_step and not self._fence(patience):
                continue
            for _ in self.link.lines(0):
                pass
            self._in_step = False  # and stays so if this exchange is interrupted
            self._send(query)
            try:
                answer = parse(next(self.link.lines(patience)))
            except (StopIteration, ValueError, KeyError):
                continue
            self._in_step = True
            return answer
        asked = query.format(n=self._channel)
        raise self.link.unanswered(f"reply to {asked!r}", self._timeout, before)

    def _fence(self, patience: float) -> bool:
        """Skip late replies to earlier queries, which would pass for answers to the next."""
        self._send("\n*IDN?" if self.identity else "")
        lines = self.link.lines(patience)
        return not self.identity or any(line.endswith(self.identity) for line in lines)


def _identity(reply: str) -> str:
    # The standard has four fields, but Siglent's supplies give five, and some others three.
    if reply.count(",") < 2 or not (reply.isascii() and reply.isprintable()):
        raise ValueError(reply)
    return reply


def _number(reply: str) -> float:
    if not math.isfinite(value := float(reply)):
        raise ValueError(reply)
    return value


def _queued_error(reply: str) -> tuple[int, str]:
    code, text = reply.split(",", 1)
    return int(code), text
