"""A table of named columns, and the quantities that commands take from it."""

import shlex
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError
from twin.tables.headings import COUNTS, find_unit, key, split_heading, words
from twin.tables.options import DEFAULTS, TableOptions

DAY = 86400.0
EXAMPLE_UNITS = {"field": "uT", "length": "mm", "time": "ms", "current": "mA", "angle": "deg"}
_UNIT_OPTIONS = {"field": "unit", "length": "length_unit", "time": "time_unit"}


class TableWarning(UserWarning):
    """Part of a table was left out or could not be read."""


@dataclass(frozen=True, eq=False)
class Column:
    """One column. `heading` is as the file has it; `name` and `unit` are its two parts.

    `values` is in the file's unit, with NaN where a cell holds no number. `text` holds the cells
    of a column of words. A `clock` column was dates or times of day, and is now seconds.
    `rank` is 2 if the user gave the name, and 1 if the table of known loggers did.
    """

    heading: str
    name: str
    unit: str | None
    values: Floats
    text: NDArray[np.object_] | None = None
    clock: bool = False
    fault: str = ""
    rank: int = 0
    number: int = 0

    @classmethod
    def headed(cls, heading: str, values: Floats, unit: str | None = None) -> "Column":
        """A numeric column; `unit` serves where the heading names none."""
        name, own_unit = split_heading(heading)
        return cls(heading, name, own_unit or unit, values)

    def renamed(self, heading: str, rank: int = 2) -> "Column":
        name, unit = split_heading(heading)
        column = replace(self, name=name, unit=self.unit if self.clock else unit or self.unit)
        return replace(column.as_clock() if "hhmmss" in heading else column, rank=rank)

    def as_clock(self) -> "Column":
        """The times of day that numbers such as 105900.5 stand for."""
        hours, minutes = self.values // 1e4, self.values // 100 % 100
        seconds = unwrapped(hours * 3600 + minutes * 60 + self.values % 100, DAY)
        return self if self.clock else replace(self, unit="s", values=seconds, clock=True)

    @cached_property
    def key(self) -> str:
        return key(self.name)

    @property
    def dimension(self) -> str | None:
        unit = find_unit(self.unit)
        return unit.dimension if unit else None

    def labels(self) -> list[str]:
        """The cells as text, whether they hold words or numbers."""
        if self.text is not None:
            return list(self.text)
        values, which = np.unique(self.values, return_inverse=True)
        texts = np.array(["" if np.isnan(it) else f"{it:.15g}" for it in values], dtype=object)
        return list(texts[which])


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table. Row `i` stood on line `lines[i]` of `source`.

    `notes` holds the "name: value" lines above the header, by the name's key. A table that was
    not `named` by a header or by the user has columns "column 1", "column 2"... `skipped`
    holds the lines among the data that are no rows, with the reason; `logger` is what wrote it.
    """

    source: str
    columns: tuple[Column, ...]
    lines: Ints
    skipped: dict[int, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    named: bool = True
    logger: str = ""
    options: TableOptions = DEFAULTS

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        return f"{self.source}, line {self.lines[row]}"

    def rows(self, rows: Ints | Bools) -> "Table":
        """Some of the rows, by index or by mask."""
        columns = tuple(
            replace(c, values=c.values[rows], text=None if c.text is None else c.text[rows])
            for c in self.columns
        )
        return replace(self, columns=columns, lines=self.lines[rows])

    def find(self, aliases: Sequence[str], dimension: str | None = None) -> Column | None:
        """The column with the first of `aliases` that the table has, in any case or spelling.

        A column whose unit is of another dimension is passed over.
        """
        columns = [c for c in self.columns if not dimension or c.dimension in (None, dimension)]
        for alias in aliases:
            if found := [column for column in columns if column.key == key(alias)]:
                return self.only(found, alias)
        return None

    def need(self, aliases: Sequence[str], dimension: str | None = None) -> Column:
        """As `find`, but falls back on the only column of that dimension, and never gives None."""
        if column := self.find(aliases, dimension):
            return column
        alike = [column for column in self.columns if dimension and column.dimension == dimension]
        if len(alike) == 1:
            return alike[0]
        example = "_".join(filter(None, [aliases[0], EXAMPLE_UNITS.get(dimension or "")]))
        raise InputError(
            f"{self.source}: no column for {aliases[0]} among {self.headings()}; "
            f"name it with {self.advice(f'OLD={example}')}"
        )

    def only(self, found: Sequence[Column], meaning: str) -> Column:
        """The one column in `found`; several are ambiguous, unless the user named one."""
        found = [column for column in found if column.rank == max(it.rank for it in found)]
        if len(found) > 1:
            raise InputError(
                f"{self.source}: both {found[0].heading!r} and {found[1].heading!r} could be "
                f"{meaning}; leave one out with {self.advice(f'{found[1].number}=-')}"
            )
        return found[0]

    def advice(self, *names: str) -> str:
        """The option that gives these names, and keeps those given already."""
        return f"--columns {shlex.quote(','.join(filter(None, [self.options.columns, *names])))}"

    def quantity(
        self, aliases: Sequence[str], dimension: str | None = None, default_unit: str | None = None
    ) -> Floats:
        """The column with one of `aliases`, in SI, with NaN (and a warning) for bad cells.

        `dimension` is "field", "length", "time", "current" or "angle", or None for plain numbers.
        """
        column = self.need(aliases, dimension)
        self.check_numeric(column)
        values = self.si(column, dimension, default_unit)
        self.report_gaps([column])
        return values

    def si(self, column: Column, dimension: str | None, default_unit: str | None = None) -> Floats:
        """A column's values in SI; a unit that stays open is an error that names its option."""
        return column.values * (self.scale(column, dimension, default_unit) if dimension else 1.0)

    def check_numeric(self, column: Column) -> None:
        if column.text is not None:
            raise InputError(
                f"{self.place(0)}: column {column.heading!r} holds {column.text[0][:40]!r}, "
                "not a number"
            )
        if np.isnan(column.values).all():
            raise InputError(f"{self.source}: column {column.heading!r} holds no numbers")

    def scale(self, column: Column, dimension: str, default_unit: str | None = None) -> float:
        """The size in SI of a column's unit."""
        option = _UNIT_OPTIONS.get(dimension)
        spelling = column.unit or (getattr(self.options, option) if option else None)
        unit = find_unit(spelling or default_unit)
        if unit and unit.dimension == dimension and unit.symbol != COUNTS:
            return unit.scale
        example = EXAMPLE_UNITS[dimension]
        fix = self.advice(f"{column.number}={'_'.join(words(column.name))}_{example}")
        if option and not column.unit:
            fix = f"--{option.replace('_', '-')} {example}"
        fault = f"is in {spelling!r}, not a unit of {dimension}" if spelling else "names no unit"
        raise InputError(
            f"{self.source}: column {column.heading!r} {fault}; give one, such as {fix}"
        )

    def report_gaps(self, columns: Sequence[Column]) -> None:
        """Warn, in one line, of rows where one of `columns` holds no number."""
        gaps = np.zeros(len(self), dtype=bool)
        for column in columns:
            gaps |= np.isnan(column.values)
        if not gaps.any():
            return
        first, *others = np.flatnonzero(gaps)
        heading = next(column.heading for column in columns if np.isnan(column.values[first]))
        more = f", and numbers are missing on {listed(self.lines[others])}" if others else ""
        warn(f"{self.place(int(first))}: {heading!r} is not a number (NaN){more}")

    def headings(self) -> str:
        """The headings, for a message."""
        return some(repr(column.heading) for column in self.columns)


def unwrapped(seconds: Floats, period: float) -> Floats:
    """The readings of a clock that starts again after each `period`."""
    known, passed = np.isfinite(seconds), seconds.copy()
    passed[known] += period * np.cumsum(np.diff(seconds[known], prepend=0.0) < -period / 2)
    return passed


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def listed(lines: Sequence[int] | Ints) -> str:
    return f"line{'s' if len(lines) > 1 else ''} {some(lines, 5)}"


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)
