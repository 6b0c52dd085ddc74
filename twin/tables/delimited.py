"""Text with separated cells to a table. Arrow splits the cells; odd lines are judged here."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from twin.numerics.arrays import Ints
from twin.schema.errors import InputError
from twin.tables import cells, layout
from twin.tables.cells import Cells
from twin.tables.clocks import CLOCK, clock_column
from twin.tables.headings import find_unit, key, split_heading
from twin.tables.layout import SPACE, Layout, Row, is_comment, is_value
from twin.tables.options import TableOptions
from twin.tables.table import Column, Table

MAX_LINES_IN_ROW = 20
_BLOCK = 2**22  # Bytes that Arrow gives to one thread.
_CACHED = 2**17  # Bytes that stay in the processor's cache.
_SUMMARY = re.compile(r"(?:grand |sub)?(?:total|sum|mean|average|avg|median|std|stdev)s?\W*", re.I)


def parse(text: str, source: str, options: TableOptions, separator: str | None = None) -> Table:
    """The table in `text`. A `separator` is given for text that was made here, from a sheet."""
    form = layout.of_text(text, source, separator)
    head = sum(len(line.encode()) + 1 for line in layout.first_lines(text, form.start))
    strings, lines, odd = _split(text.encode()[head:], form, source)
    skipped, last = {}, max([*odd, *lines[-1:]])
    if last in odd and 0 < len(odd[last]) < len(strings) and not odd[last][0].startswith("```"):
        skipped[last], odd[last] = "cut off", []
    elif last not in odd and text[-1] != "\n" and _is_cut(strings[-1][-300:].to_pylist()):
        skipped[last], lines, strings = "cut off", lines[:-1], [it[:-1] for it in strings]
    if rows := {line: _fitted(layout.trimmed(row), form) for line, row in odd.items() if any(row)}:
        order = np.argsort(lines := np.append(lines, list(rows)))
        more = map(cells.to_cells, zip(*rows.values(), strict=True))
        strings = [
            cells.take(pa.concat_arrays(it), order) for it in zip(strings, more, strict=True)
        ]
        lines = lines[order]
    columns = _convert(strings, lines, form, source, options)
    table = Table(source, columns, lines, skipped, form.notes, form.is_named)
    return _data_rows(table, strings, form)


def extended(start: Table, data: pa.Buffer) -> Table | None:
    """`start` with all the rows in `data`, if they are plain numbers and begin as it does."""
    line, names = (
        data[:4096].to_pybytes().split(b"\n")[0],
        [str(i) for i in range(len(start.columns))],
    )
    separator = next((it for it in "\t;, " if it.encode() in line), ",")
    mark = "," if separator != "," and b"," in data[:4096].to_pybytes() else "."
    with suppress(pa.ArrowInvalid):
        for some in (data[: len(line) + 1], data):  # Failing is slow, so one line goes first.
            table = csv.read_csv(
                _single_spaces(some) if separator == SPACE else some,
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, "float64"), null_values=[], decimal_point=mark
                ),
            )
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            whole = list(pool.map(_joined, table.columns))
        pairs = list(zip(start.columns, whole, strict=True))
        if all(np.array_equal(it.values, values[: len(start)], True) for it, values in pairs):
            columns = tuple(replace(column, values=values) for column, values in pairs)
            return replace(start, columns=columns, lines=np.arange(len(table)) + start.lines[0])
    return None


def _joined(numbers: Any) -> Any:
    values = np.concatenate([np.from_dlpack(chunk) for chunk in numbers.chunks])
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _split(data: bytes, form: Layout, source: str) -> tuple[list[Cells], Ints, dict[int, Row]]:
    """The cells and the line numbers of rows that have the table's width, and the other rows."""
    has_quotes, odd = b'"' in data, {}
    if form.separator == SPACE:
        data = bytes(_single_spaces(data.replace(b"\t", b" "))).replace(b" \n", b"\n").rstrip(b" ")
    elif has_quotes:
        data = data.replace(f'{form.separator} "'.encode(), f'{form.separator}"'.encode())

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names, table = [str(i) for i in range(len(form.numeric))], None
    # Arrow numbers the rows that it sets aside only on one thread, so an odd row costs a new start.
    for threads in (True, False) if len(data) > _BLOCK else (False,):
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(column_names=names, use_threads=threads, block_size=_BLOCK),
                csv.ParseOptions(
                    delimiter=form.separator,
                    ignore_empty_lines=False,
                    newlines_in_values=has_quotes,
                    invalid_row_handler=None if threads else set_aside,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, "string"), check_utf8=False),
            )
            break
    if table is None:
        raise InputError(f"{source}: a quote is not closed, or a line has no end")
    strings = [column.combine_chunks() for column in table.columns]
    regular = np.ones(len(table) + len(odd), dtype=bool)
    regular[list(odd)] = False
    lines = np.arange(len(regular)) + form.start + 1
    if has_quotes and len(lines) < data.count(b"\n", 0, -1) + 1:
        breaks = np.zeros_like(lines)  # Inside each row's quotes; those of odd rows must pair.
        breaks[regular] = sum(cells.to_array(pc.count_substring(it, "\n")) for it in strings)
        breaks[~regular] = [it.count("\n") * 99 ** (it.count('"') % 2) for it in odd.values()]
        lines += np.cumsum(breaks) - breaks
        if breaks.max() >= MAX_LINES_IN_ROW:
            raise InputError(f"{source}, line {lines[breaks.argmax()]}: a quote is not closed")
    rows = {
        int(lines[i]): layout.split(it.replace("\n", " "), form.separator) for i, it in odd.items()
    }
    return strings, lines[regular], rows


def _single_spaces(data: Any) -> Any:
    """Text with one space between cells and none before a line."""
    chars = np.frombuffer(data, dtype=np.uint8)

    def block(first: int) -> Any:
        own = chars[first : first + _CACHED]
        before = np.r_[chars[first - 1 : first] if first else np.uint8(0), own[:-1]]
        return np.compress((own != ord(" ")) | (before > ord(" ")), own)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.py_buffer(
            np.concatenate([chars[:0], *pool.map(block, range(0, len(chars), _CACHED))])
        )


def _is_cut(column: Row) -> bool:
    """A cut in the last cell shows only against those above: each goes on where this one stops."""
    *before, cell = (each.strip() for each in column)
    numbers = [each for each in before if is_value(each) and not cells.is_missing(each)]
    if len(before) < 8 or cell in before or cells.is_missing(cell):
        return False
    if not numbers or not cell:
        words = set(before)
        return not cell or (
            2 * len(words) <= len(before) and any(w.startswith(cell) for w in words)
        )
    if not is_value(cell):
        return bool(re.fullmatch(r"[-+.,\deE:]+", cell))
    *places, own = (len(re.sub(r"^[^.,]*", "", each)) for each in (*numbers, cell))
    # A whole number may be short in its own right, but then it follows on from the others.
    is_short = len(cell.lstrip("+-")) < min(len(each.lstrip("+-")) for each in numbers)
    steps = abs(np.diff([cells.parse_number(each)[0] for each in (*numbers, cell)]))
    return own < min(places) or (is_short and not own and steps[-1] > 2 * steps[:-1].max(initial=0))


def _fitted(row: Row, form: Layout) -> Row:
    """A row of another width: as it is if it fits, without numbers if damaged, or as a message."""
    width = len(form.numeric)
    needed = max(i + 1 for i, numeric in enumerate(form.numeric) if numeric)
    if needed <= len(row) <= width or (len(row) > width and not is_value(row[width])):
        return layout.padded(row, width)
    if layout.is_damaged(row):
        return ["nan" if numeric else "" for numeric in form.numeric]
    return layout.padded([" ".join(filter(None, row))], width)


def _convert(
    strings: list[Cells], lines: Ints, form: Layout, source: str, options: TableOptions
) -> tuple[Column, ...]:
    rows = np.unique(np.linspace(0, len(lines) - 1, min(len(lines), 100)).astype(int))
    samples = [[cell.strip() for cell in cells.take(it, rows).to_pylist()] for it in strings]
    shown = [cells.shown_mark(sample[:: 1 + len(samples) // 16]) for sample in samples]
    given = {"point": ".", "comma": ",", None: None}[options.decimal]
    marks = {given} if given else set(filter(None, shown))
    # Where columns differ, as when a second program has added some, they say nothing of the rest.
    table_mark = next(iter(marks)) if len(marks) == 1 else None

    def column(i: int) -> Column:
        heading = form.headings[i] or f"column {i + 1}"
        name, unit = _name_and_unit(heading, form.units[i], source)
        values = [cell for cell in samples[i] if is_value(cell)]
        if not form.numeric[i] and len(values) < sum(map(bool, samples[i])) / 2:
            texts, which = cells.distinct(pc.utf8_trim_whitespace(strings[i]))
            text = np.array(texts.to_pylist(), dtype=object)[which]
            return Column(heading, name, unit, np.full(len(text), np.nan), text)
        clocks = [cell for cell in values[:9] if CLOCK.match(cell) and not cells.numbers_in(cell)]
        if 2 * len(clocks) > len(values[:9]):
            return replace(clock_column(heading, strings[i], options), name=name)
        mark = shown[i] or table_mark or _likely_mark(samples[i], form.separator)
        try:
            numbers, unit = cells.to_numbers(strings[i], mark, unit)
        except cells.AmbiguousNumber as error:
            line = lines[strings[i].to_pylist().index(str(error))]
            raise InputError(
                f"{source}, line {line}: the mark in {str(error)!r} could be decimal or group "
                "thousands; say which is decimal with --decimal point or --decimal comma"
            ) from None
        return Column(heading, name, unit, numbers)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return tuple(pool.map(column, range(len(strings))))


def _likely_mark(sample: list[str], separator: str) -> str | None:
    """The decimal mark of a column in which every mark has three digits after it."""
    if any("," in cell for cell in sample):
        return "," if separator == ";" else None
    return None if separator == ";" and any(it.lstrip("-").isdigit() for it in sample) else "."


def _name_and_unit(heading: str, under: str | None, source: str) -> tuple[str, str | None]:
    name, unit = split_heading(heading)
    own, other = find_unit(unit), find_unit(under)
    if own and other and own != other:
        if own.dimension == other.dimension:
            raise InputError(f"{source}: column {heading!r} has the unit {under!r} under it")
        return heading, under  # "Sensor A" over "uT"
    return name, unit or under


def _data_rows(table: Table, strings: list[Cells], form: Layout) -> Table:
    """`table` less its empty rows; rows of text and of totals are noted as skipped."""
    empty = np.logical_and.reduce([np.isnan(column.values) for column in table.columns])
    rows = np.flatnonzero(np.isnan(table.columns[0].values))
    pattern = r"\S" if form.numeric[0] else rf"^\s*(?:[#%/]|(?:{_SUMMARY.pattern})$)"
    worded = pc.match_substring_regex(cells.take(strings[0], rows), pattern, ignore_case=True)
    rows, keep = rows[cells.to_mask(worded) | empty[rows]], np.ones(len(table), dtype=bool)
    texts = zip(*(cells.take(column, rows).to_pylist() for column in strings), strict=True)
    for index, text in zip(rows, texts, strict=True):
        row = [cell.strip() for cell in text]
        is_remark = is_comment(row[0]) or _SUMMARY.fullmatch(row[0])
        keep[index] = any(map(is_value, row)) and not is_remark
        if not keep[index] and re.search(r"\w", "".join(row)) and not row[0].startswith("```"):
            _refuse_new_header(row, form.headings, table.place(index))
            table.skipped[table.lines[index]] = f"not data: {' '.join(filter(None, row))[:40]!r}"
    return table if keep.all() else table.rows(keep)


def _refuse_new_header(row: Row, headings: Row, place: str) -> None:
    """Logs joined end to end repeat their header; another order or unit would be misread."""
    ours, theirs = ({key(split_heading(cell)[0]) for cell in each} for each in (headings, row))
    if len(ours & theirs - {""}) > 1 and list(map(key, row)) != list(map(key, headings)):
        raise InputError(f"{place}: a second table starts here; put it in a file of its own")
