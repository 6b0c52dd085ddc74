"""The G-code that the GRBL emulator takes."""

import re

_COMMENT = re.compile(r"\([^)]*\)?|;.*|\s")
_WORD = re.compile(r"([A-Z])([-+]?(?:\d+\.?\d*|\.\d+))?|.")
_MODAL_GROUPS = ({0, 1}, {20, 21}, {90, 91})  # motion, units, distance
_GROUPS = (*_MODAL_GROUPS, {4, 53}, {17}, {54}, {94})
_LINE_BUFFER = 80


class Refused(Exception):
    """Carries GRBL's error number."""


def cleaned(written: str) -> str:
    """A line in capitals, without its spaces and comments."""
    line = _COMMENT.sub("", written).upper()
    if len(line) >= _LINE_BUFFER:
        raise Refused(11)
    return line


def millimetres_per_unit(modes: set[int]) -> float:
    return 25.4 if 20 in modes else 1.0


def modes_after(modes: set[int], codes: set[int]) -> set[int]:
    return {mode for group in _MODAL_GROUPS for mode in group & codes or group & modes}


def parse_block(line: str) -> tuple[set[int], dict[str, float]]:
    """A block's G codes, and its other words."""
    codes: set[int] = set()
    words: dict[str, float] = {}
    for letter, number in _WORD.findall(line):
        if not number:
            raise Refused(2 if letter else 1)
        value = float(number)
        if letter == "G" and (group := next((g for g in _GROUPS if value in g), None)):
            if group & codes:
                raise Refused(21)
            codes.add(int(value))
        elif letter not in "XYZFPNST" and (letter, value) not in (("M", 5), ("M", 9)):
            raise Refused(20)
        elif letter in words and letter != "M":
            raise Refused(25)
        elif value < 0 and letter not in "XYZ":
            raise Refused(4)
        else:
            words[letter] = value
    return codes, words
