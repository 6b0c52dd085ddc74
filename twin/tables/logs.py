"""Serial-monitor logs: a time stamp before each line, and labels beside the values."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from twin.tables import cells, delimited
from twin.tables.headings import find_unit
from twin.tables.options import TableOptions
from twin.tables.table import Column, Skipped, Table

# "12:34:56.789 -> " from the Arduino IDE, "... > " from PlatformIO, "[...] " from terminals.
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,]\d+)?"
_STAMP = re.compile(rf"^(?:({_TIME}) -?> ?|\[({_TIME})\] ?)?", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_VALUE = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|-?inf|ovf"
_FREE_VALUE = re.compile(rf"(?<![\w.])(?:{_VALUE})(?![\d.]|\w*\s*[:=])")
_LABEL = re.compile(r"(?<!\w)([^\W\d][\w ]*(?:[(\[][^()\[\]]*[)\]])?)\s*[:=][\s(\[]*$")


def parse(text: str, source: str, options: TableOptions) -> Table:
    """The table in any text, be it a log or a plain table."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    stamps = None
    if any(_STAMP.match(line)[0] for line in delimited.first_lines(text, 50)):  # type: ignore[index]
        stamps = [arrow or bracketed for arrow, bracketed in _STAMP.findall(text)]
        text = _STAMP.sub("", text)
    pieces = _labelled_form(delimited.first_lines(text, 300))
    table = _labelled(text, pieces, source) if pieces else delimited.parse(text, source, options)
    if stamps is None:
        return table
    seconds = cells.to_seconds(pa.array([stamps[line - 1] for line in table.lines], pa.string()))
    stamp = Column("host time", "host time", "s", seconds, clock=True)
    return replace(table, columns=(*table.columns, stamp))


def _labelled_form(lines: list[str]) -> list[str] | None:
    """The text around the values of the log's main kind of line, if that labels them."""
    forms = Counter(
        tuple(piece.strip() for piece in _FREE_VALUE.split(line[:2000]))
        for line in lines
        if not line.startswith("#")
    )
    # Sketches often print other sensors too, on lines of their own.
    form = max(
        forms,
        key=lambda f: forms[f] * (len(f) - 1) * (3 if "mag" in f[0].lower() else 1),
        default=(),
    )
    is_labelled = forms[form] > 1 and any(map(_LABEL.search, form[:-1]))
    return list(form) if is_labelled else None


def _labelled(text: str, pieces: list[str], source: str) -> Table:
    between = rf"\s*({_VALUE})\s*".join(map(re.escape, pieces))
    pattern = re.compile(rf"\s*{between}\s*")
    lines = text.split("\n")
    rows, numbers, skipped = [], [], []
    for number, line in enumerate(lines, 1):
        if match := pattern.fullmatch(line):
            rows.append([value.replace("ovf", "nan") for value in match.groups()])
            numbers.append(number)
        elif line.strip():
            skipped.append(Skipped(number, f"not data: {line.strip()[:40]!r}"))
    values = np.array(rows, dtype=float).reshape(len(rows), len(pieces) - 1)
    values[np.isinf(values)] = np.nan
    columns = [
        Column.headed(heading, column, unit)
        for (heading, unit), column in zip(_headings(pieces), values.T, strict=True)
    ]
    return Table(source, tuple(columns), np.array(numbers, dtype=np.int64), tuple(skipped))


def _headings(pieces: list[str]) -> list[tuple[str, str | None]]:
    """Each value's label and unit. In "Mag: 1, 2, 3 uT" both serve three axes."""
    units, labels = [], []
    for index, piece in enumerate(pieces):
        word = re.match(r"[\s)\]]*([^\W\d]+)(?![\w/]|\s*[:=(\[])", piece) if index else None
        unit = word[1] if word and find_unit(word[1]) else None
        label = _LABEL.search(piece[word.end() :] if word and unit else piece)
        units.append(unit)
        labels.append(label[1].strip() if label else "")
    units, labels = units[1:], labels[:-1]
    for i in range(len(labels) - 2):
        alone = labels[i] and not any(labels[i + 1 : i + 3]) and labels[i + 3 : i + 4] != [""]
        if alone:
            labels[i : i + 3] = [f"{axis} {labels[i]}" for axis in "xyz"]
        if alone or [label[-1:].lower() for label in labels[i : i + 3]] == ["x", "y", "z"]:
            units[i : i + 3] = [unit or units[i + 2] for unit in units[i : i + 3]]
    names = [label or f"column {i + 1}" for i, label in enumerate(labels)]
    return list(zip(names, units, strict=True))
