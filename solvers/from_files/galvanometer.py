"""The horizontal field from a table of currents and deflections, as people write them down."""

import re
import warnings
from dataclasses import dataclass

import numpy as np

from solvers.fits.galvanometer import GalvanometerFit, fit_galvanometer
from twin.arrays import Floats
from twin.errors import InputError
from twin.files import PathLike
from twin.tables import DEFAULTS, Column, Table, TableOptions, read_table

_ANGLE = re.compile(r"angle|theta|deflect|θ|ϑ", re.IGNORECASE)
_DERIVED = re.compile(r"\btan|^tan|mean|av(era)?g|err|uncert|sigma|std", re.IGNORECASE)
_REVERSED = re.compile(r"rev|neg|minus|opp|back|ccw|anti|left|west|^[-−]$", re.IGNORECASE)
_CLEARLY_DEFLECTED = np.radians(5)


@dataclass(frozen=True)
class Galvanometer(GalvanometerFit):
    """A `GalvanometerFit`, with the signed readings as they were understood, row by row."""

    current: Floats
    angle: Floats
    reversed_columns: tuple[str, ...]
    """The headings of the angles that were taken as read with the current reversed."""


def galvanometer(
    path: PathLike,
    turns: float | None = None,
    radius: float | None = None,
    *,
    coil_tolerance: float = 0.005,
    table: TableOptions = DEFAULTS,
) -> Galvanometer:
    """`fit_galvanometer` on a table with a current and one or more angles in each row.

    A reversed current is shown by the sign of the current or of the angle, by a `polarity` column,
    or by angle columns of its own: those named so (`angle_reversed_deg`), or else the second half
    of two or four. The table's own `turns` and `radius` columns serve where none is given.
    """
    rows = read_table(path, table)
    current = rows.quantity(("current", "i", "coil current"), "current") * _polarity(rows)
    columns = _angle_columns(rows)
    angles = np.stack([rows.si(column, "angle", "deg") for column in columns], axis=1)
    rows.report_gaps(columns)
    angles = (angles + np.pi) % (2 * np.pi) - np.pi  # A compass reads −10° as 350°.
    flipped = _reversed(columns, angles)
    current, angle = _signed(current[:, None] * np.where(flipped, -1, 1), angles)
    coil = (
        _constant(rows, turns, ("turns", "n", "windings"), None, "--turns"),
        _constant(rows, radius, ("radius", "coil radius"), "length", "--radius-m"),
    )
    try:
        each = [np.repeat(values, len(columns)) for values in coil]
        fit = fit_galvanometer(current.ravel(), angle.ravel(), *each, coil_tolerance=coil_tolerance)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for index in np.flatnonzero(fit.outliers)[:5] if fit.ok else ():
        off = np.degrees(abs(fit.residual[index]))
        place = rows.place(int(index) // len(columns))
        warnings.warn(f"{place}: left out a reading {off:.0f}° from the rest", stacklevel=2)
    names = tuple(column.heading for column, flip in zip(columns, flipped, strict=True) if flip)
    return Galvanometer(
        **vars(fit), current=current.ravel(), angle=angle.ravel(), reversed_columns=names
    )


def _angle_columns(rows: Table) -> list[Column]:
    angles = [c for c in rows.columns if c.dimension == "angle" or _ANGLE.search(c.name)]
    read = [column for column in angles if not _DERIVED.search(column.name.replace("_", " "))]
    means = [column for column in angles if re.search("mean|av(era)?g", column.name.lower())]
    return read or means[:1] or [rows.need(("angle",), "angle")]


def _reversed(columns: list[Column], angles: Floats) -> list[bool]:
    signs = np.sign(np.nansum(angles * angles[:, :1], axis=0))
    if (signs < 0).any():
        return list(signs < 0)
    named = [bool(_REVERSED.search(column.name)) for column in columns]
    if any(named) and not all(named):
        return named
    return [len(columns) in (2, 4) and 2 * i >= len(columns) for i in range(len(columns))]


def _polarity(rows: Table) -> Floats | float:
    column = rows.find(("polarity", "direction", "sign"))
    if column is None:
        return 1.0
    if column.text is None:
        return np.where(column.values > 0, 1.0, np.where(np.isnan(column.values), np.nan, -1.0))
    return np.array([-1.0 if _REVERSED.search(label) else 1.0 for label in column.labels()])


def _signed(current: Floats, angle: Floats) -> tuple[Floats, Floats]:
    """Both with the sign that only one was written with, and positive together."""
    clear = (np.abs(angle) > _CLEARLY_DEFLECTED) & np.isfinite(current)
    both_ways = [len(set(np.sign(values[clear])) - {0}) > 1 for values in (current, angle)]
    if both_ways == [False, True]:
        return np.abs(current) * np.where(angle < 0, -1, 1), angle
    if both_ways == [True, False]:
        return current, np.abs(angle) * np.where(current < 0, -1, 1)
    return current, angle * (-1 if np.nansum(np.sign(current * angle)) < 0 else 1)


def _constant(
    rows: Table, given: float | None, aliases: tuple[str, ...], dimension: str | None, option: str
) -> Floats:
    """One value for each row. A bare "n" may count the rows, so an option outranks it."""
    column = rows.find(aliases if given is None else aliases[:1], dimension)
    if column is None:
        if given is None:
            raise InputError(f"{rows.source}: has no column for {aliases[0]}; give {option}")
        return np.full(len(rows), given, dtype=np.float64)
    values = rows.quantity(aliases, dimension)
    if given is not None and (differs := np.abs(values - given) > 1e-6 * abs(given)).any():
        raise InputError(
            f"{rows.place(int(differs.argmax()))}: {column.heading!r} is not {option} {given:g}; "
            "leave the option out to use the column"
        )
    return values
