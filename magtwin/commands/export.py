"""`magtwin export`."""

from pathlib import Path

import twin
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.console import Json, Overwrite, emit


def export(
    recording: Path,
    /,
    *,
    out: Path,
    runs: int | None = None,
    overwrite: Overwrite = False,
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> None:
    """Write a recording as CSV, NumPy or MATLAB, in SI.

    Parameters
    ----------
    recording
        A recording, a dataset's folder, or a table in any form that magtwin reads.
    out
        A .csv or .tsv file, with a row for each sample; or a .npz or .mat file, with each
        variable in its own shape.
    runs
        Keep only this many runs, from the first.
    """
    twin.export(recording, out, runs=runs, overwrite=overwrite, table=table)
    emit({"out": out}, f"Wrote {out}.", as_json)
