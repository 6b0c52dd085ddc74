"""`magtwin show`."""

from pathlib import Path

import twin
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.console import Json, Overrides, Overwrite, emit
from magtwin.reports import pictures
from twin.schema.errors import InputError
from twin.schema.files import refuse_existing
from twin.tables.recordings import is_bench


def show(
    bench_or_data: str,
    /,
    *,
    out: Path | None = None,
    run: int | None = None,
    seed: int = 0,
    changes: Overrides = (),
    table: TableFlags = DEFAULTS,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draw a bench with its field and a run, or readings with their spectrum and gaps.

    Parameters
    ----------
    bench_or_data
        A built-in bench, a bench file, a recording, a dataset's folder or a table of readings.
    out
        An .html or .png file; by default NAME.html in this folder.
    run
        The number of the run to draw.
    seed
        Draws a bench's run.
    """
    out = out or Path(f"{Path(bench_or_data).resolve().stem}.html")
    pictures.check_suffix(out)
    refuse_existing(out, overwrite)
    is_data = not is_bench(bench_or_data)
    if changes and is_data:
        raise InputError(f"--set changes a bench, and {bench_or_data} is data")
    subject = bench_or_data if is_data else twin.load_bench(bench_or_data, changes)
    picture = pictures.show(subject, run=run, seed=seed, table=table)
    picture.save(out, overwrite)
    lines = [f"{name}: {text}" for name, text in picture.facts.items()]
    emit({"path": out, "facts": picture.facts}, "\n".join([*lines, f"Wrote {out}."]), as_json)
