"""Column headings as people write them, taken apart into a name and a unit."""

import re
import unicodedata
from typing import NamedTuple

from twin.schema.units import UNITS

COUNTS = "counts"
MAGNETIC = re.compile(r"(?<!i)mag|compass|^m$", re.IGNORECASE)  # In a tag or a file's name.
OTHER_SENSOR = re.compile(r"acc|gyr|gravity|orient|baro|gps|^[ag]$", re.IGNORECASE)

# Other spellings of the symbols in the table of units, in lower case.
_SPELLINGS = {
    "T": "tesla teslas",
    "mT": "millitesla milliteslas",
    "uT": "microtesla microteslas microt",
    "nT": "nanotesla nanoteslas gamma gammas γ",
    "fT": "femtotesla femtoteslas",
    "G": "gauss gs oe oersted",
    "mG": "milligauss mgauss mgs",
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "usec micros microsecond microseconds",
    "ns": "nanos nanosecond nanoseconds",
    "min": "minute minutes",
    "m": "metre metres meter meters",
    "mm": "millimetre millimetres millimeter millimeters",
    "A": "amp amps ampere amperes",
    "mA": "milliamp milliamps milliampere milliamperes",
    "deg": "° degree degrees decimaldegrees",
    "rad": "radian radians",
}
_DIMENSIONS = ("field", "length", "time", "current", "angle")


class Unit(NamedTuple):
    """A unit that a column can carry; `scale` takes its values to SI."""

    symbol: str
    dimension: str
    scale: float


def _known_units() -> dict[str, Unit]:
    units = {word: Unit(COUNTS, "field", 1.0) for word in (COUNTS, "count", "lsb", "adc", "cts")}
    units["day"] = units["days"] = Unit("day", "time", 86400.0)  # As spreadsheets count dates.
    units["dege7"] = Unit(
        "degE7", "angle", UNITS["angle"]["deg"] / 1e7
    )  # As autopilots log places.
    for dimension in _DIMENSIONS:
        for symbol, scale in UNITS[dimension].items():
            for spelling in (symbol.lower(), *_SPELLINGS.get(symbol, "").split()):
                units[spelling] = Unit(symbol, dimension, scale)
    units["ft"] = units["feet"] = Unit("ft", "length", 0.3048)
    return units


_UNITS = _known_units()
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[{](?:in )?([^()\[\]{}]*)[)\]}]([^()\[\]{}]*)")
_SUFFIXES = (
    re.compile(r"(.+?)[\s_]+([mnpuμ] t|m [ag])", re.IGNORECASE),  # "Bx u T"
    re.compile(r"(b[xyz](?=.t)|time(?=.s))([mnuμ][ts])", re.IGNORECASE),  # "BxuT", "TimeUS"
    re.compile(r"(.+[a-zXYZ])(MicroT|Gauss|Millis|Micros|Nanos|Degrees|Meters)"),
    re.compile(r"(.+?)(?:\s+in\s+|[\s_/,.-]+|(?=°))([^\s_/,.-]+)"),
)
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+")


def normal(text: str) -> str:
    """Text without its typographic variants: full-width forms, no-break spaces, minus signs."""
    return re.sub("[−–‒]", "-", unicodedata.normalize("NFKC", text)).strip()


def find_unit(spelling: str | None) -> Unit | None:
    """The unit meant by a spelling such as "µT", "UT", "[uT]" or "microtesla"."""
    if not spelling:
        return None
    text = normal(spelling).strip("()[]{}").replace(" ", "")
    if text == "fT":  # Only its case tells it from feet.
        return _UNITS["femtotesla"]
    return _UNITS.get(text.lower().replace("μ", "u"))


def split_heading(heading: str) -> tuple[str, str | None]:
    """The name and the unit, as spelt, of "Bx (µT)", "Bx [uT]", "Bx / uT" or "Bx_uT"."""
    text = normal(heading)
    if (match := _BRACKETED.fullmatch(text)) and match[1]:
        is_label = re.fullmatch(r"[xyzXYZ]|[A-Za-z ]*\d+", match[2])  # "B[x]", "Bx (sensor 2)"
        if not is_label:
            return f"{match[1]} {match[3]}".strip(" _:"), match[2]
    for pattern in _SUFFIXES:
        if (match := pattern.fullmatch(text)) and find_unit(match[2]):
            return match[1], match[2]
    return text, None


def word_spans(name: str) -> list[re.Match[str]]:
    """The words of a name, split at punctuation, digits and capitals."""
    return list(_WORD.finditer(name))


def words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case: "s1_magX" gives s, 1, mag, x."""
    return tuple(match[0].casefold() for match in word_spans(name))


def key(name: str) -> str:
    """What is left of a name without its case, punctuation and leading zeros."""
    return "".join(word.lstrip("0") or "0" for word in words(normal(name)))
