"""The driver of a one-axis stage on GRBL 1.1.

A stop cancels the jog and asks for status until the controller is at rest. Motion that another
program began is held, and dropped by a reset once it has stopped. grblHAL's banner and states are
known from its source only.

Moves are jogs, which can be cancelled without losing the position. A speed above `$110` is refused,
as GRBL would lower it without a word.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hil.backends import Motion, Start
from hil.errors import DeviceError
from hil.transport.links import Link

STATUS, HOLD, RESUME, RESET, CANCEL_JOG = b"?", b"!", b"~", b"\x18", b"\x85"
ALARMS = {
    1: "a limit switch was hit",
    2: "the move crosses a soft limit",
    3: "it was reset while moving",
    6: "it was reset while homing",
    7: "the door opened while homing",
    8: "the switch stayed closed after homing",
    9: "homing found no switch",
    10: "the emergency stop is pressed, or a second switch was not found",
    11: "it must be homed",
    12: "a limit switch is pressed",
}
ERRORS = {
    1: "a letter is missing",
    2: "a number is malformed",
    3: "unknown $ command",
    5: "homing is not enabled ($22)",
    7: "its EEPROM is unreadable",
    8: "it is not idle",
    9: "it is locked",
    10: "soft limits need homing",
    11: "the line is too long",
    15: "the move crosses a soft limit",
    16: "the jog is malformed",
    20: "unsupported code",
    22: "no feed rate",
    33: "the target is invalid",
}

_NUMBER = r"-?\d{1,9}\.\d{1,6}"
_REPORT = re.compile(
    r"<((?:Idle|Run|Hold|Jog|Home|Alarm|Check|Door|Sleep|Tool)(?::\d{1,3})?)\|(.*)>"
)
_POSITION = re.compile(rf"(MPos|WPos|WCO):({_NUMBER}(?:,{_NUMBER}){{2,7}})(?:\||$)")
_SETTING = re.compile(r"\$(\d{1,3})=(\d{1,9}(?:\.\d{1,6})?)")
_BANNER = re.compile(r"Grbl(?:HAL)? \d")
_OPTIONS = re.compile(r"\[OPT:([^,\]]*)")
_CODED = re.compile(r"(ALARM|error):(\d{1,3})")
_STILL = ("Idle", "Alarm", "Check", "Sleep", "Hold:0", "Door:0", "Door:1")
_STOPPING_TIME = 30.0  # s; the stock acceleration is very low
_HOMING_TIME = 300.0  # s
_LATE_BANNER = 0.3  # s; grblHAL greets 0.2 s after its USB port is opened, without restarting


class Report(NamedTuple):
    state: str
    positions: dict[str, list[float]]  # by MPos, WPos and WCO


def parse_report(line: str) -> Report | None:
    if not (match := _REPORT.fullmatch(line)):
        return None
    found = _POSITION.findall(match[2])
    positions = {key: [float(part) for part in text.split(",")] for key, text in found}
    state = "Alarm" if match[1].startswith("Alarm") else match[1]  # grblHAL adds the alarm's code
    return Report(state, positions) if positions.keys() & {"MPos", "WPos"} else None


def _lag(distance: float, speed: float, acceleration: float) -> float:
    """Half the time that the two ramps add to a move, to the millisecond."""
    peak = min(speed, math.sqrt(distance * acceleration))
    return round((distance / peak + peak / acceleration - distance / speed) / 2, 3) if peak else 0.0


class GrblDriver:
    """Moves by jogs, which can be cancelled without losing the position.

    Travel counts from the homed position, away from the switch. A controller that is not homed
    knows nothing of where the stage is, so it makes no move until `zero` says so.
    """

    def __init__(
        self,
        link: Link,
        axis: str = "X",
        home: bool = False,
        unlock: bool = False,
        timeout: float = 3.0,
    ) -> None:
        self.link = link
        self._axis, self._index = axis, "XYZ".index(axis)
        self._timeout = timeout
        self._origin, self._direction = 0.0, 1.0
        self._work_offset: float | None = None
        self._fault: str | None = None
        self._unlock = unlock
        self._is_moving = self._is_deaf = False
        self.is_located = False
        self._bring_to_rest()
        self._fault = None  # an alarm from before this connection
        self.settings = self._read_settings()
        self._build = "".join(self.command("$I"))
        if "grblhal" in self._build.lower():
            self._pause(_LATE_BANNER)
        if home:
            self.home()
            return
        if not unlock and self._report().state == "Alarm":
            raise link.error("GRBL is locked: set home = true or unlock = true for this device")
        # Its soft limits allow only -$130 to 0, and it starts at 0.
        self._direction = -1.0 if self.settings[20] else 1.0

    @property
    def forward(self) -> str:
        return f"{'+' if self._direction > 0 else '-'}{self._axis}"

    def home(self) -> None:
        # The stock build answers $HX with an error, but then stays in the state Home.
        options = _OPTIONS.search(self._build)
        axis = self._axis if options and "H" in options[1] else ""
        self._fault, self.is_located = None, True
        try:
            self.command(f"$H{axis}", _HOMING_TIME)
        except BaseException as error:
            self.is_located = False
            self._reset()  # nothing else stops a homing
            if not axis and isinstance(error, DeviceError) and error.cause.startswith("ALARM:9"):
                raise self.link.error(
                    f"{error.cause}; stock GRBL homes Z first, so for a stage with one axis build "
                    "it with HOMING_SINGLE_AXIS_COMMANDS, or do without home"
                ) from None
            raise
        self._origin = self._position()[1]
        self._direction = 1.0 if int(self.settings[23]) >> self._index & 1 else -1.0

    def zero(self) -> None:
        self._bring_to_rest()
        self._fault = None  # the operator may have pushed the stage against a switch
        if self._unlock:
            self.command("$X")
        self._origin, self.is_located = self._position()[1], True

    def move(self, to: float, speed: float) -> Start:
        if not self.is_located:
            raise self.link.error("it is not homed, and nobody has said where the stage is")
        feed, top = speed * 60e3, self.settings[110 + self._index]
        if feed > top * (1 + 1e-6):
            raise self.link.error(
                f"{speed:g} m/s is above the controller's ${110 + self._index}={top:g} mm/min"
            )
        if (motion := self.motion()).moving:
            self.stop()
        target = self._origin + self._direction * to * 1e3
        sent = self.link.clock.now()
        self.command(f"$J=G53G21{self._axis}{target:.4f}F{feed:.4f}")
        self._is_moving = True
        acceleration = self.settings[120 + self._index] * 1e-3
        return Start(sent, _lag(abs(to - motion.travel), speed, acceleration))

    def motion(self) -> Motion:
        # An Uno that restarts is silent in its boot loader for a second or more.
        state, position = self._position(self._timeout / 10 if self._is_moving else None)
        self._is_moving = state != "Idle"
        if state not in ("Idle", "Jog", "Run"):
            self._fault = self._fault or f"GRBL is in the state {state}"
        self._raise_fault()
        return Motion(self._direction * (position - self._origin) * 1e-3, state != "Idle")

    def halt(self) -> None:
        self.link.write(CANCEL_JOG)

    def stop(self) -> None:
        self._pause(0)
        if not self._is_alarmed:  # which has stopped it, and keeps it from answering for 0.5 s
            self._bring_to_rest()

    @property
    def _is_alarmed(self) -> bool:
        return (self._fault or "").startswith("ALARM")

    def _bring_to_rest(self) -> None:
        deadline = self.link.clock.now() + _STOPPING_TIME
        self.link.write(CANCEL_JOG)
        while (state := self._state_or_reset()) not in _STILL:
            if self.link.clock.now() > deadline:
                raise self.link.error(
                    f"still in the state {state} {_STOPPING_TIME:g} s after a stop"
                )
            # A hold that comes as a jog ends would suspend the controller.
            self.link.write({"Jog": CANCEL_JOG, "Home": RESET}.get(state, HOLD))
            self._pause(0.2)
        self._is_moving = False
        if state == "Hold:0":
            self._reset()  # drops the held moves; at rest, it keeps the position

    def command(self, line: str, timeout: float | None = None) -> list[str]:
        """Send one line, and return what GRBL prints before its `ok`."""
        self._pause(0)  # a stray acknowledgement must not pass for this line's
        self._raise_fault()
        before, timeout = self.link.received, timeout or self._timeout
        self.link.write(line.encode() + b"\n")  # CR LF would earn two replies
        printed: list[str] = []
        for reply in self._replies(timeout):
            self._raise_fault()
            if reply == "ok":
                return printed
            if (coded := _CODED.fullmatch(reply)) and coded[1] == "error":
                reason = ERRORS.get(int(coded[2]), "see GRBL's error codes")
                raise self.link.error(f"GRBL refused {line!r} with {reply}: {reason}")
            printed.append(reply)
        raise self.link.unanswered(f"acknowledgement of {line!r}", timeout, before)

    def _read_settings(self) -> dict[int, float]:
        found = filter(None, map(_SETTING.fullmatch, self.command("$$")))
        settings = {int(match[1]): float(match[2]) for match in found}
        if missing := {13, 20, 23, 110 + self._index, 120 + self._index} - settings.keys():
            raise self.link.error(f"the reply to $$ lacks ${min(missing)}: is this GRBL 1.1?")
        return settings

    def _replies(self, seconds: float) -> Iterator[str]:
        """GRBL's lines, watched for the alarms and restarts that it announces unasked."""
        for line in self.link.lines(seconds):
            if (coded := _CODED.fullmatch(line)) and coded[1] == "ALARM":
                self._fault = f"{line}: {ALARMS.get(int(coded[2]), 'see the alarm codes of GRBL')}"
            elif line == "[MSG:Reset to continue]":
                self._is_deaf = True
            elif _BANNER.match(line):
                self._is_deaf = False
                if self.is_located and not self._fault:
                    self._fault = "the controller restarted, so the position is lost"
            yield line

    def _pause(self, seconds: float) -> None:
        for _ in self._replies(seconds):
            pass

    def _ask_report(self, seconds: float, unless: Callable[[], object]) -> Report | None:
        self._pause(0)
        if unless():
            return None
        tries = max(3, round(seconds / 0.25))  # several, so that a host which is held up asks again
        for _ in range(tries):
            self.link.write(STATUS)
            for line in self._replies(seconds / tries):
                if report := parse_report(line):
                    if "WCO" in report.positions:
                        self._work_offset = report.positions["WCO"][self._index]
                    return report
                if unless():
                    return None
        return None

    def _report(self, seconds: float | None = None) -> Report:
        before, seconds = self.link.received, seconds or self._timeout
        if report := self._ask_report(seconds, lambda: self._is_alarmed):
            return report
        self._raise_fault()
        raise self.link.unanswered("GRBL status report", seconds, before)

    def _state_or_reset(self) -> str:
        """GRBL ignores `?` while homing and after a limit alarm; only a reset ends either.

        It also ignores a reset until it has asked for one, half a second after the alarm.
        """
        if report := self._ask_report(self._timeout, lambda: self._is_deaf):
            return report.state
        fault = self._fault
        self._reset()
        lost = fault or self._fault or "it fell silent and was reset, so the position is lost"
        self._fault = None
        try:
            return self._report().state
        finally:
            self._fault = lost

    def _reset(self) -> None:
        before, fault = self.link.received, self._fault
        self.link.write(RESET)
        if not any(map(_BANNER.match, self._replies(self._timeout))):
            raise self.link.unanswered("GRBL status report or banner", self._timeout, before)
        if not self._is_alarmed:
            self._fault = fault

    def _position(self, seconds: float | None = None) -> tuple[str, float]:
        """The state, and the machine position in mm."""
        millimetres = 25.4 if self.settings[13] else 1.0
        for _ in range(31):  # the work offset comes in every 30th report at least
            state, positions = self._report(seconds)
            if "MPos" in positions:
                return state, positions["MPos"][self._index] * millimetres
            if self._work_offset is not None:
                return state, (positions["WPos"][self._index] + self._work_offset) * millimetres
        raise self.link.error("GRBL reports no machine position: set $10=1")

    def _raise_fault(self) -> None:
        if self._fault:
            raise self.link.error(self._fault)
