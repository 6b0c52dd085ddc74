"""A last line that its logger did not finish, though it has all of its cells."""

import re

import numpy as np

from twin.tables.cells import is_missing, parse_number
from twin.tables.layout import Layout, is_value, split

_FEWEST_ROWS = 8
_MOST_ROWS = 300


def end_of_whole_lines(text: str, offset: int, layout: Layout) -> int:
    """Where the rows that start at `offset` end, less a last line that was cut in its last cell."""
    start = text.rfind("\n") + 1
    last = split(text[start:], layout.separator)
    if start <= offset or not any(last) or len(last) != len(layout.numeric):
        return len(text)
    lines = text[max(offset, start - 2**18) : start].split("\n")[1:][-_MOST_ROWS:]
    rows = [split(line, layout.separator) for line in lines]
    before = [row[-1] for row in rows if len(row) == len(last) and any(map(is_value, row))]
    return start if len(before) >= _FEWEST_ROWS and _is_cut(last[-1], before) else len(text)


def _is_cut(cell: str, before: list[str]) -> bool:
    """A cut shows only against the cells above: each of them goes on where this one stops."""
    if cell in before or is_missing(cell):
        return False
    if not cell:
        return True
    numbers = [each for each in before if is_value(each) and not is_missing(each)]
    if not numbers:
        words = set(before)
        return 2 * len(words) <= len(before) and any(word.startswith(cell) for word in words)
    if not is_value(cell):
        return bool(re.fullmatch(r"[-+.,\deE:]+", cell))
    if _decimals(cell) < min(map(_decimals, numbers)):
        return True
    # A whole number may be short in its own right, but then it follows on from the others.
    is_short = len(cell.lstrip("+-")) < min(len(each.lstrip("+-")) for each in numbers)
    steps = abs(np.diff([parse_number(each, ".")[0] for each in (*numbers, cell)]))
    return is_short and not _decimals(cell) and bool(steps[-1] > 2 * steps[:-1].max(initial=0))


def _decimals(cell: str) -> int:
    """The characters from the decimal mark on."""
    return len(re.sub(r"^[^.,]*", "", cell))
