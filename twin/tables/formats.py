"""`read_file`: one entry for text, workbooks, archives, observatory and TDMS files."""

import csv
import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from twin.schema.errors import InputError
from twin.schema.files import PathLike, decoded
from twin.tables import delimited, logs
from twin.tables.headings import key
from twin.tables.layout import NoTable
from twin.tables.options import DEFAULTS, TableOptions
from twin.tables.selection import with_options
from twin.tables.table import Column, Table, some

MAX_BYTES = 2**30
MAX_SHEET_CELLS = 50_000_000

_HEAD = 2**14
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_IAGA_MISSING = 88888.0  # 88888 is "not observed" and 99999 "missing".

Parts = dict[str, Callable[[], Table]]


def read_file(path: PathLike, options: TableOptions = DEFAULTS) -> Table:
    return with_options(_read(Path(path), str(Path(path)), options), options)


def is_recording(path: PathLike) -> bool:
    """Whether a path is one of magtwin's own recordings or datasets."""
    return Path(path).is_dir() or Path(path).suffix.lower() == ".nc"


def _read(path: Path, source: str, options: TableOptions) -> Table:
    if not path.is_file():
        raise InputError(f"{path}: {'is not a plain file' if path.exists() else 'no such file'}")
    _check_size(path.stat().st_size, path)
    suffix = path.suffix.lower()
    # Loggers also write tab-separated text under the name .xls.
    with _damage_reported(path, "a table"), path.open("rb") as file:
        is_container = file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
    if suffix in _WORKBOOKS and is_container:
        return _read_workbook(path, options)
    if suffix == ".zip":
        return _read_archive(path, options)
    if suffix == ".tdms":
        return _read_tdms(path, options)
    if path.stat().st_size > 32 * _HEAD and (table := _plain(path, source, options)):
        return table
    with _damage_reported(path, "text"), pa.input_stream(path) as file:  # It unpacks .gz and .bz2.
        content = b"".join(islice(iter(partial(file.read, 2**26), b""), MAX_BYTES // 2**26 + 1))
    _check_size(len(content), path)
    return _parsed(content, source, options)


def _plain(path: Path, source: str, options: TableOptions) -> Table | None:
    """A long table of nothing but numbers, in one pass. Its head says how it must come out."""
    with suppress(InputError, IndexError, OSError), pa.memory_map(str(path)) as file:
        head = (data := file.read_buffer())[:_HEAD].to_pybytes()
        start = _parsed(head[: head.rfind(b"\n") + 1], source, options)
        above = sum(map(len, head.splitlines(keepends=True)[: start.lines[0] - 1]))
        if not (start.logger or start.skipped) and data[len(data) - 1] == ord("\n"):
            return delimited.extended(start, data[above:])
    return None


def _parsed(content: bytes, source: str, options: TableOptions) -> Table:
    # A logger that lost power leaves its last block as zeros; Windows may double a return.
    text = decoded(content, source).replace("\0", "")
    text = io.StringIO(text.replace("\r\r\n", "\n"), None).getvalue() if "\r" in text else text
    table = logs.parse(text, source, options)
    return _observatory(table) if re.match(r"(?i)\s*Format\s+IAGA-2002", text) else table


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: {size / 2**30:.1f} GiB is past the limit of {MAX_BYTES // 2**30} GiB "
            "for a table; split it"
        )


@contextmanager
def _damage_reported(path: Path, kind: str) -> Iterator[None]:
    """The libraries for binary formats raise whatever their parsers trip on."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: cannot be read as {kind}: {error}") from error


def _observatory(table: Table) -> Table:
    """IAGA-2002 elements as X (north or H), Y (east or E), Z (down) and the total F, in nT."""
    elements = {
        column.heading[-1].upper(): np.where(column.values < _IAGA_MISSING, column.values, np.nan)
        for column in table.columns[3:7]
    }
    angle = {name: np.radians(elements[name] / 60) for name in "DI" if name in elements}
    if "I" in angle and "F" in elements:
        elements.setdefault("H", elements["F"] * np.cos(angle["I"]))
        elements.setdefault("Z", elements["F"] * np.sin(angle["I"]))
    if "H" in elements and "D" in angle:
        elements["X"], elements["Y"] = (elements["H"] * f(angle["D"]) for f in (np.cos, np.sin))
    names = {"Bx": "XHU", "By": "YEV", "Bz": "ZW", "B_total": "FS"}
    columns = list(table.columns[:2])
    for name, letters in names.items():
        if letter := next((letter for letter in letters if letter in elements), None):
            columns.append(Column.headed(f"{name}_nT", elements[letter]))
    return replace(table, columns=tuple(columns), logger="IAGA-2002")


def _read_workbook(path: Path, options: TableOptions) -> Table:
    from python_calamine import CalamineWorkbook

    def sheet(name: str) -> Table:
        text = io.StringIO()
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
            [cell.replace("\n", " ") if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )
        return logs.parse(text.getvalue(), f"{path}, sheet {name!r}", options, "\t")

    with _damage_reported(path, "a workbook"):
        if zipfile.is_zipfile(path):
            _check_workbook_size(path)
        with CalamineWorkbook.from_path(str(path)) as book:
            return _choose({name: partial(sheet, name) for name in book.sheet_names}, path, options)


def _check_workbook_size(path: Path) -> None:
    """A sheet is loaded as a full grid, so one far cell can ask for all of memory."""
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path)
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if not corner:
                continue
            width = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(corner[1])))
            if width * int(corner[2]) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{path}: a sheet reaches cell {corner[1].decode()}{corner[2].decode()}, "
                    f"past the limit of {MAX_SHEET_CELLS:,} cells"
                )


def _read_archive(path: Path, options: TableOptions) -> Table:
    """Any table, packed; or a phone's export, with one for each of its sensors."""

    def member(name: str) -> Table:
        _check_size(archive.getinfo(name).file_size, path)
        with tempfile.TemporaryDirectory() as folder:
            unpacked = Path(archive.extract(name, folder))
            return _read(unpacked, f"{path}, {name}", replace(options, sheet=None))

    with _damage_reported(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        others = re.compile(r"(?i)^__MACOSX|/$|\.(zip|nc|json|xml|md|pdf|png|jpe?g|mp4|m4a|caf)$")
        names = [name for name in archive.namelist() if not others.search(name)]
        return _choose({name: partial(member, name) for name in names}, path, options)


def _read_tdms(path: Path, options: TableOptions) -> Table:
    try:
        from nptdms import TdmsFile
    except ImportError:
        raise InputError(f"{path}: TDMS files need pip install 'magtwin[ni]'") from None

    def group(name: str) -> Table:
        channels = [c for c in file[name].channels() if len(c) and c.dtype.kind in "fiuM"]
        if not channels:
            raise NoTable(f"{path}: group {name!r} has no channel of numbers")
        rows = max(map(len, channels))
        columns = []
        for channel in channels:
            data, is_clock = channel[:], channel.dtype.kind == "M"
            values = np.full(rows, np.nan)
            values[: len(data)] = (data - data[0]) / np.timedelta64(1, "s") if is_clock else data
            unit = "s" if is_clock else channel.properties.get("unit_string") or None
            columns.append(replace(Column.headed(channel.name, values, unit), clock=is_clock))
        steps = {channel.properties.get("wf_increment") for channel in channels} - {None}
        if len(steps) > 1:
            raise InputError(f"{path}: the channels of group {name!r} have different rates")
        notes = {"fs": str(1 / steps.pop())} if any(steps) else {}
        lines = np.arange(1, rows + 1)
        return Table(f"{path}, group {name!r}", tuple(columns), lines, notes=notes)

    with _damage_reported(path, "TDMS"), TdmsFile.open(path) as file:
        return _choose({g.name: partial(group, g.name) for g in file.groups()}, path, options)


def _choose(parts: Parts, path: Path, options: TableOptions) -> Table:
    """The part that the user named, the magnetometer's, or the only one with measurements."""
    if options.sheet is not None:
        for name, read in parts.items():
            if key(options.sheet) in (key(name), key(Path(name).stem)):
                return read()
        raise InputError(f"{path}: has no {options.sheet!r}, only {some(map(repr, parts))}")
    names = [name for name in parts if not name.lower().startswith("meta")] or list(parts)
    magnetometer = [n for n in names if re.search("magnetometer(?!.*uncalibrated)", n, re.I)]
    tables = {}
    for name in magnetometer or names:
        with suppress(NoTable):
            tables[name] = parts[name]()
    for wanted in (_has_field, _has_units):
        tables = {name: table for name, table in tables.items() if wanted(table)} or tables
    if not tables:
        raise InputError(f"{path} has no rows of numbers")
    if len(tables) > 1:
        raise InputError(f"{path}: holds {some(map(repr, tables))}; choose one with --sheet")
    return next(iter(tables.values()))


def _has_field(table: Table) -> bool:
    return any(column.dimension == "field" and column.unit != "g" for column in table.columns)


def _has_units(table: Table) -> bool:
    return any(column.dimension for column in table.columns)
