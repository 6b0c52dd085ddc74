"""Rows of different sensors in one table, told apart by a column. They are never merged."""

import re
import shlex

import numpy as np

from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.tables.headings import MAGNETIC, OTHER_SENSOR
from twin.tables.table import Column, Table, some
from twin.tables.times import time_columns

_NAMES = re.compile(
    r"(?:sensor|device|compass|probe|imu|magnetometer)(?:name|id|no|number|index|type)?"
    r"|mag(?:id|no|index)|inst(?:ance)?"
)
_IF_INTERLEAVED = re.compile(r"id|name|channel|ch|node|source|address|addr|tag|kind|.*type|column1")
_NEVER = re.compile(r"true.*|ref.*|run|unit|setup|placement|role|.?[xyz]")


def magnetometer_rows(table: Table) -> Table:
    """Where a column of tags tells a magnetometer's rows from other sensors', only those."""
    for column in table.columns:
        if column.text is not None and len(tags := set(column.text[:2000])) < 30:
            ours = {tag for tag in tags if MAGNETIC.search(tag)}
            if ours and any(map(OTHER_SENSOR.search, tags - ours)):
                return table.rows(np.array([tag in ours for tag in column.text]))
    return table


def instance_column(table: Table, values: Floats, fields: list[Column]) -> Column | None:
    """The column that says which sensor gave each row of `values`, if there are several."""
    head = table.rows(np.arange(min(len(table), 2000)))
    for column, start in zip(table.columns, head.columns, strict=True):
        if column.unit or column in fields:
            continue
        if _NAMES.fullmatch(column.key):
            if 1 < len(set(column.labels()) - {""}) < len(table):
                return column
            continue
        if _NEVER.fullmatch(column.key) or (start.values % 1 > 0).any():
            continue
        labels = np.array(start.labels())
        count, changes = len(set(labels)), np.count_nonzero(labels[1:] != labels[:-1])
        if not 1 < count <= min(32, len(labels) / 4) or changes < max(0.1 * len(labels), 2 * count):
            continue
        if _IF_INTERLEAVED.fullmatch(column.key) and "" not in labels:
            return column
        if count <= 8 and _separates(labels, head, values[: len(head)]):
            raise InputError(
                f"{table.source}: the rows with {some(sorted(set(labels)))} in {column.heading!r} "
                f"look like different sensors; if they are, pass "
                f"{table.advice(f'{column.number}=sensor')}, and else "
                f"{table.advice(f'{column.number}=-')}"
            )
    return None


def _separates(labels: np.ndarray, table: Table, values: Floats) -> bool:
    """Whether the time repeats, or the readings jump, only from one label to another."""
    order = np.argsort(labels, kind="stable")
    within, across = labels[order][1:] == labels[order][:-1], labels[1:] != labels[:-1]
    for time in (column.values for column in time_columns(table)):
        if np.mean(np.diff(time)[across] == 0) > 0.3 and np.diff(time[order])[within].all():
            return True
    steps = (
        np.abs(np.diff(np.nan_to_num(it), axis=0)).sum(axis=1) for it in (values, values[order])
    )
    return bool(np.median(next(steps)[across]) > 4 * np.median(next(steps)[within]) > 0)


def pick_one(table: Table, column: Column) -> InputError:
    option = shlex.quote(f"{column.number}={next(filter(None, column.labels()))}")
    return InputError(
        f"{table.source}: the sensors in column {column.heading!r} do not take turns; sort the "
        f"rows by time, or pick one, as in --rows {option}"
    )
