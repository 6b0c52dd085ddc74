"""Known loggers: entries of `loggers.toml`, or of a user's file like it, that name columns.

An entry's other keys are `file`, a regular expression that the file's name must hold; `tags`, words
that start the lines to read, of which the first that occurs is used; `names`, the headings of a
file that has none, separated by commas; `ignore`, a regular expression for text to pass over;
`valid`, a column in which 0 marks a bad reading; and `missing`, the readings that mark a gap.
"""

import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from twin.schema.errors import InputError
from twin.schema.files import read_text
from twin.tables.cells import FIELD_UNITS, field_unit
from twin.tables.headings import key, words
from twin.tables.options import TableOptions
from twin.tables.table import Table


@dataclass(frozen=True)
class Logger:
    """One entry. The manual's page on tables and this module's docstring explain its keys."""

    __pydantic_config__ = {"extra": "forbid"}

    has: tuple[str, ...] = ()
    file: re.Pattern[str] | None = None
    tags: tuple[str, ...] = ()
    ignore: re.Pattern[str] | None = None
    names: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    valid: str = ""
    missing: tuple[float, ...] = ()
    unit: str = ""

    def __post_init__(self) -> None:
        if self.unit and field_unit(self.unit) is None:
            raise ValueError(f"unit {self.unit!r} is not {FIELD_UNITS}")

    def shows_in(self, head: str, source: str) -> bool:
        spellings = (r"[\W_]*".join(words(heading)) for heading in self.has)
        found = all(re.search(rf"(?<![a-z\d]){it}(?![a-z\d])", head, re.I) for it in spellings)
        return found and bool(re.search(self.file or "", Path(source).name.lower()))

    def applied(self, table: Table, name: str) -> Table:
        """`table` with this logger's meanings."""
        columns, meanings = (
            list(table.columns),
            {key(old): new for old, new in self.columns.items()},
        )
        names = self.names.split(",")
        if self.names and len(names) == len(columns) and columns[0].heading == "column 1":
            for i, heading in enumerate(names):
                columns[i] = replace(columns[i].renamed(heading, 1), heading=heading)
        valid = table.find([self.valid]) if self.valid else None
        for i, column in enumerate(columns):
            if new := meanings.get(key(column.heading)) or meanings.get(column.key):
                lost = np.isin(column.values, self.missing) | (
                    valid is not None and valid.values == 0
                )
                values = np.where(lost & bool(re.search("B[xyz_]", new)), np.nan, column.values)
                columns[i] = replace(column, values=values).renamed(new, 1)
        notes = {"unit": self.unit} | table.notes
        return replace(table, columns=tuple(columns), notes=notes, logger=name)


def known_loggers(options: TableOptions) -> dict[str, Logger]:
    """By name, the user's own first."""
    if not (path := options.loggers or os.environ.get("MAGTWIN_LOGGERS")):
        return _built_in()
    from pydantic import TypeAdapter

    try:
        entries = tomllib.loads(read_text(path))
        if entries.pop("format", 1) != 1:
            raise ValueError("its format is newer than this magtwin, which reads format 1")
        own = TypeAdapter(dict[str, Logger]).validate_python(entries)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except ValueError as error:
        cause = re.sub(r"\[type=.*|For further.*|\d+ validation error.*", "", str(error))
        raise InputError(f"{path}: {' '.join(cause.removeprefix(f'{path}: ').split())}") from None
    return own | {name: logger for name, logger in _built_in().items() if name not in own}


@cache
def _built_in() -> dict[str, Logger]:
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Logger(**entry) for name, entry in entries.items() if name != "format"}
