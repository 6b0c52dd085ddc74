"""The rows that `--rows` chooses, and the names that `--columns` gives."""

from dataclasses import replace

import numpy as np

from twin.schema.errors import InputError
from twin.tables.headings import key
from twin.tables.options import TableOptions
from twin.tables.table import Column, Table, listed, some, warn


def with_options(table: Table, options: TableOptions) -> Table:
    """The rows and columns that `options` choose; warn of lines that were skipped."""
    columns = [replace(column, number=i) for i, column in enumerate(table.columns, 1)]
    table = replace(table, columns=tuple(columns), options=options)
    if options.rows and "=" in options.rows:
        name, _, value = options.rows.rpartition("=")
        table = _chosen_rows(table, _column_called(table, name, "--rows"), value)
    table = _renamed(table, options.columns) if options.columns else table
    if lines := sorted(table.skipped):
        warn(f"{table.source}: skipped {listed(lines)} ({table.skipped[lines[0]]})")
    return replace(table, columns=tuple(it for it in table.columns if it.name not in ("-", "")))


def _chosen_rows(table: Table, column: Column, value: str) -> Table:
    labels = column.labels()
    same = {label for label in set(labels) if key(label) == key(value)}
    if not same:
        held = some(sorted(set(labels)))
        raise InputError(f"{table.source}: {column.heading!r} holds {held}, and no {value!r}")
    return table.rows(np.array([label in same for label in labels]))


def _renamed(table: Table, names: str) -> Table:
    given = [name.strip().rpartition("=") for name in names.split(",")]
    in_order = [new for _, is_pair, new in given if not is_pair]
    own = [c for c in table.columns if c.heading != "host time"]
    filled = [c for c in own if any(c.labels())] if in_order and len(own) != len(in_order) else own
    if in_order and len(in_order) != len(filled):
        count = f"has {len(filled)} columns, but --columns names {len(in_order)}"
        raise InputError(f"{table.source}: {count}")
    changes = dict(zip(filled, in_order, strict=False))
    changes |= {_column_called(table, old, "--columns"): new for old, pair, new in given if pair}
    columns = [it.renamed(changes[it].strip()) if it in changes else it for it in table.columns]
    return replace(table, columns=tuple(columns), named=True)


def _column_called(table: Table, name: str, option: str) -> Column:
    """The column with a heading, a number counted from 1, or a name."""
    names = [(c.heading, str(c.number), key(c.heading), c.key) for c in table.columns]
    for wanted, known in zip(
        (name.strip(),) * 2 + (key(name),) * 2, zip(*names, strict=True), strict=True
    ):
        if wanted in known:
            return table.columns[known.index(wanted)]
    raise InputError(f"{table.source}: {option} names {name!r}, not among {table.headings()}")
