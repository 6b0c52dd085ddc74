"""What a table says that the answers to a bench's question are."""

import numpy as np
from numpy.typing import NDArray

from twin.bench.question import Question
from twin.numerics.arrays import Floats, Ints
from twin.schema.errors import InputError
from twin.schema.units import UNITS
from twin.tables.headings import key
from twin.tables.poses import Poses, find_vector, normalised
from twin.tables.table import EXAMPLE_UNITS, Table

Answers = dict[str, NDArray[np.float64 | np.int64]]

_KNOWN = ("reference", "true")
# The dimension of each SI unit. A pure number's is "fraction", which comes last and has percent.
_DIMENSIONS = {unit: name for name, it in UNITS.items() for unit, size in it.items() if size == 1}


def known_answers(poses: Poses, question: Question) -> Answers:
    """Those that have columns, with a row for each of the table's, in SI."""
    table = poses.table
    found: dict[str, Floats | Ints | None]
    if question.several:
        found = _of_several(table, len(question.targets))
    else:
        found = {"position": poses.reference_position, "axis": poses.reference_axis}
        found["moment"] = find_vector(table, [f"{it}_moment_{{}}_Am2" for it in _KNOWN])
    found |= {name: _whole_number(table, name) for name in ("class", "label")}
    units = {"field": "T"} | {number.name: number.unit for number in question.numbers}
    for name, unit in units.items():
        if (values := _number(table, name, unit)) is not None:
            found[name] = values
    return {name: values for name, values in found.items() if values is not None}


def _of_several(table: Table, count: int) -> dict[str, Floats | Ints | None]:
    """(row, target, 3), from columns such as true_position_2_x_mm. Blanks mark an absent one."""

    def each(name: str, unit: str = "", dimension: str | None = None) -> Floats | None:
        vectors = [
            find_vector(table, [f"{it}_{name}_{n}_{{}}{unit}" for it in _KNOWN], dimension)
            for n in range(1, count + 1)
        ]
        if len(given := [it for it in vectors if it is not None]) not in (0, count):
            lacking = next(n for n, it in enumerate(vectors, 1) if it is None)
            raise InputError(
                f"{table.source}: has no column true_{name}_{lacking}_x, but the bench asks for "
                f"{count} targets; leave it blank if that one is absent"
            )
        return np.stack(given, axis=1) if given else None

    return {
        "position": each("position", dimension="length"),
        "axis": normalised(each("axis")),
        "moment": each("moment", "_Am2"),
    }


def _whole_number(table: Table, name: str) -> Ints | None:
    if not (column := table.find([f"{it}_{name}" for it in _KNOWN])):
        return None
    table.check_numeric(column)
    if (bad := np.flatnonzero(column.values % 1 != 0)).size:
        raise InputError(f"{table.place(bad[0])}: {column.heading!r} is no whole number")
    return column.values.astype(np.int64)


def _number(table: Table, name: str, unit: str) -> Floats | None:
    """Its heading must name a unit, if it has one: degrees would pass for radians."""
    aliases, dimension = [f"{it}_{name}" for it in _KNOWN], _DIMENSIONS[unit]
    # Headings are taken apart only at the common units, so the others are matched whole.
    whole = {key(f"{it.name} {it.unit or ''}".replace("%", "percent")): it for it in table.columns}
    for alias in aliases:
        for spelling, size in UNITS[dimension].items():
            if column := whole.get(key(f"{alias} {spelling}")):
                table.check_numeric(column)
                return column.values * size
    if not (column := table.find(aliases)):
        return None
    table.check_numeric(column)
    if dimension in EXAMPLE_UNITS:
        return table.si(column, dimension)
    fix = table.advice(f"{column.number}={aliases[0]}_{unit}".rstrip("_"))
    raise InputError(
        f"{table.source}: column {column.heading!r} names no unit of {dimension}; "
        f"give one, such as {fix}"
    )
