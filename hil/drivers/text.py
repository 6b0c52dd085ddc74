"""The driver of `text`: one sample a line, as Arduino sketches and MotionCal print them.

A unit in the line applies to the numbers before it. `nan`, `inf` and `ovf` are no reading. The
first line after the port opens may be cut, so it is skipped.
"""

import math
import re
from collections.abc import Sequence
from functools import cache

from hil.drivers.streaming import TIMEOUT, CountedDriver
from hil.transport.links import Link, Splitter

UNITS = {
    "T": {"T": 1.0, "mT": 1e-3, "uT": 1e-6, "nT": 1e-9, "G": 1e-4, "mG": 1e-7},
    "m": {"m": 1.0, "cm": 1e-2, "mm": 1e-3},
    "rad": {"rad": 1.0, "deg": math.pi / 180},
    "V": {"V": 1.0, "mV": 1e-3, "uV": 1e-6, "nV": 1e-9},
    "": {"": 1.0, "V": 1.0},
}
MOTIONCAL_UNIT = "mG"

_LONGEST = 1 << 15
_ALIASES = {"µT": "uT", "μT": "uT", "µV": "uV", "μV": "uV", "gauss": "G", "Gauss": "G", "°": "deg"}
_MOTIONCAL = re.compile(r"Raw:(?:-?\d{1,5},){6}(-?\d{1,5}),(-?\d{1,5}),(-?\d{1,5})")
_LABEL = re.compile(r"\b[A-Za-z_]\w{0,31} ?[:=]")
_SEPARATORS = re.compile(r"[\s,;|()\[\]]+")
_NUMBER = re.compile(r"([-+]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)?(\D*)")
_NO_READING = {"nan", "-nan", "inf", "-inf", "ovf"}  # what Serial.print writes for these


@cache
def units_like(unit: str) -> dict[str, float]:
    """The size of each unit that measures what `unit` does."""
    return next(units for units in UNITS.values() if unit in units)


def parse_line(line: str) -> list[tuple[float, str | None]] | None:
    """A line's numbers with their units, or None if it is not a line of numbers.

    A unit in the line applies to the numbers before it that have none.
    """
    if line.startswith("Raw:"):
        match = _MOTIONCAL.fullmatch(line)
        return [(float(count), MOTIONCAL_UNIT) for count in match.groups()] if match else None
    measured: list[tuple[float, str | None]] = []
    bare: list[float] = []
    for token in filter(None, _SEPARATORS.split(_LABEL.sub(" ", line))):
        if token.lower() in _NO_READING:
            bare.append(math.nan)
            continue
        if not (match := _NUMBER.fullmatch(token)):
            return None
        number, unit = match[1], _ALIASES.get(match[2], match[2])
        if number:
            bare.append(float(number))
        if unit:
            if not bare:
                return None
            measured += [(value, unit) for value in bare]
            bare = []
    return measured + [(value, None) for value in bare]


class TextDriver(CountedDriver):
    """Reads lines of `width` numbers that come at `rate`.

    `units` has the unit of each column's bare numbers, which at first is `unit` for all.
    """

    def __init__(
        self, link: Link, rate: float, width: int, unit: str = "uT", timeout: float = TIMEOUT
    ) -> None:
        super().__init__(link, rate, width, timeout)
        self.units = [unit] * width
        self._splitter = Splitter(b"\n", _LONGEST)
        self._whole = False
        self.expected = f"line of {width} numbers"

    def decode(self, data: bytes) -> list[Sequence[float] | None]:
        lines = self._splitter.feed(data.replace(b"\r", b"\n"))
        if lines and not self._whole:
            # The port may have opened in mid-line, and the rest of a number is a number too.
            self._whole, lines = True, lines[1:]
        rows: list[Sequence[float] | None] = []
        for raw in lines:
            line = raw.decode(errors="replace").strip()
            if len(raw) <= _LONGEST and (numbers := self._in_si(line)):
                rows.append(numbers)
            elif line and not line.startswith(("Uni:", "Cal1:", "Cal2:")):  # MotionCal's others
                self.health.damaged += 1
                self.expected = f"line of {self.width} numbers (the last was {line[:60]!r})"
        return rows

    def _in_si(self, line: str) -> list[float] | None:
        """None unless there is a number for each column, in a unit of that column's kind."""
        try:
            columns = zip(parse_line(line) or [], self.units, strict=True)
            return [value * units_like(usual)[unit or usual] for (value, unit), usual in columns]
        except (ValueError, KeyError):
            return None
