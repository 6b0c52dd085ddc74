"""`magtwin init`."""

from pathlib import Path

import twin
from magtwin.console import Json, Overrides, Overwrite, command_line, emit


def init(
    bench: str,
    /,
    *,
    out: Path | None = None,
    changes: Overrides = (),
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy a bench to edit.

    Parameters
    ----------
    bench
        A built-in bench, or a bench file.
    out
        The file to write; by default the bench's name with .toml, in this folder.
    """
    path = twin.copy_bench(bench, out or f"{Path(bench).stem}.toml", changes, overwrite)
    text = f"Wrote {path}. Edit it, and draw it with: {command_line('show', path)}"
    emit({"path": path}, text, as_json)
