"""Cells to numbers: decimal marks, grouped thousands, and units typed beside values."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twin.numerics.arrays import Floats
from twin.tables.headings import COUNTS, find_unit, normal

Cells = Any  # An Arrow array of strings; pyarrow ships no types.

FIELD_UNITS = "T, mT, uT, nT, G, mG, counts or a count's size, as '0.15 uT'"
PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SAME_DIGIT = str.maketrans("23456789", "1" * 8)  # Only the pattern matters, and a table has few.
_NUMBERS = {
    mark: re.compile(
        rf"([-+(]?) ?([1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+(?:[{mark}]\d*)?"
        rf"|(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?)([-)]?) ?(\D{{0,12}})"
    )
    for mark, group in (".,", ",.")
}
_MISSING = re.compile(r"[-+]?(?:nan|inf|infinity|∞)|n/?a|null|none|ovf|\*|#[a-z/0]+[!?]?", re.I)


class AmbiguousNumber(ValueError):
    """A cell such as 1,234, with nothing to say which mark is decimal."""


def numbers_in(cell: str) -> dict[str, tuple[float, str]]:
    """A cell's value and the unit typed beside it, under each decimal mark that it allows."""
    found = {}
    for mark, pattern in _NUMBERS.items():
        if match := len(cell) < 400 and pattern.fullmatch(normal(cell)):
            sign, unit = match[1] + match[3], match[4]
            value = float(re.sub(rf"[^-\deE{mark}]", "", match[2]).replace(",", "."))
            if sign in ("", "+", "-", "()") and (not unit or find_unit(unit)):
                found[mark] = (-value if sign in ("-", "()") else value), unit
    return found


def is_missing(cell: str) -> bool:
    """Whether a cell says that a number is missing, as NaN or #N/A do."""
    return bool(_MISSING.fullmatch(cell.strip()))


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most cells show beyond doubt."""
    votes: Counter[str] = Counter()
    for pattern, count in Counter(cell.translate(SAME_DIGIT) for cell in cells).items():
        votes["".join(numbers_in(pattern))] += count
    return max(".,", key=votes.__getitem__) if votes["."] or votes[","] else None


def parse_number(cell: str, mark: str | None = ".") -> tuple[float, str]:
    """A cell's value, or NaN, and the unit typed beside it."""
    found = numbers_in(cell)
    if mark is None and len(set(found.values())) > 1:
        raise AmbiguousNumber(cell)
    return found.get(mark or ".") or next(iter(found.values()), (np.nan, ""))


def field_unit(text: str) -> tuple[str, float | None] | None:
    """The symbol of a unit such as "uT" or "0.15 uT", and its size in tesla if that is known."""
    size, spelling = (1.0, text) if find_unit(text) else parse_number(text.split("/")[0])
    unit = find_unit(spelling)
    if not unit or unit.dimension != "field" or not size > 0:
        return None
    if unit.symbol == COUNTS:
        return COUNTS, None
    return unit.symbol if spelling == text else COUNTS, size * unit.scale


def to_numbers(cells: Cells, mark: str | None, unit: str | None) -> tuple[Floats, str | None]:
    """A column's finite values and its unit, which cells may supply or differ from."""
    values = plain_numbers(cells, mark)
    if len(rest := np.flatnonzero(np.isnan(values))):
        texts, which = distinct(take(cells, rest))
        parsed = [parse_number(cell, mark) for cell in texts.to_pylist()]
        unit = unit or next((typed for _, typed in parsed if typed), None)
        values[rest] = np.array([value * ratio(typed, unit) for value, typed in parsed])[which]
    values[np.isinf(values)] = np.nan
    return values, unit


def plain_numbers(cells: Cells, mark: str | None) -> Floats:
    """The cells that Arrow converts as they are, and NaN for the others."""
    if mark != ".":
        # A point may group thousands here, so its cell is left for `parse_number`.
        _, offsets, text = cells.buffers()
        text = text.to_pybytes().translate(bytes.maketrans(b".,", b"?." if mark else b"??"))
        cells = pa.StringArray.from_buffers(len(cells), offsets, pa.py_buffer(text))
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:100], pa.float64())  # Failing is slow, so a few cells go first.
        return np.asarray(to_array(pc.cast(cells, pa.float64())))
    cells = pc.ascii_trim_whitespace(cells)
    plain = pc.match_substring_regex(cells, f"^{PLAIN}$")
    values = np.full(len(cells), np.nan)
    values[to_mask(plain)] = to_array(pc.cast(pc.filter(cells, plain), pa.float64()))
    return values


def ratio(typed: str, unit: str | None) -> float:
    """The size of the unit `typed` in `unit`, or NaN if they measure different things."""
    ours, theirs = find_unit(unit), find_unit(typed)
    if theirs is None or theirs == ours:
        return 1.0
    return theirs.scale / ours.scale if ours and ours.dimension == theirs.dimension else np.nan


# Arrow's own conversions import pandas, which takes longer than reading most tables.


def to_array(numbers: Any) -> Any:
    return np.from_dlpack(numbers).copy()


def to_mask(flags: Any) -> Any:
    return to_array(pc.cast(flags, pa.uint8())).view(bool)


def to_cells(texts: Iterable[str]) -> Cells:
    encoded = [text.encode() for text in texts]
    buffers = np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded)
    return pa.StringArray.from_buffers(len(encoded), *map(pa.py_buffer, buffers))


def take(cells: Cells, rows: Any) -> Cells:
    indices = pa.py_buffer(np.ascontiguousarray(rows, dtype=np.int64))
    return pc.take(cells, pa.Array.from_buffers(pa.int64(), len(rows), [None, indices]))


def distinct(cells: Cells) -> tuple[Cells, Any]:
    """The different cells, and which of them each cell is."""
    encoded = pc.dictionary_encode(cells)
    return encoded.dictionary, to_array(encoded.indices)
