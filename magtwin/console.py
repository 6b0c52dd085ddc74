"""What all commands share: common options, their output, and progress bars."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]
Flag = Annotated[bool, Parameter(negative="")]
Overwrite = Annotated[bool, Parameter(negative="", help="Replace the output if it exists.")]
Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        negative="",
        json_list=False,
        help="Change one key of the bench, as in sensors.array.noise_uT=2. May be repeated.",
    ),
]


def emit(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print the `result` for a program, or the `text` for a person."""
    print(json.dumps(plain(result), allow_nan=False) if as_json else text, flush=True)


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(message, file=sys.stderr)


def command_line(*words: object) -> str:
    """A command for the user to paste, in which a name with spaces stays one word."""
    texts = ["magtwin", *map(str, words)]
    return subprocess.list2cmdline(texts) if sys.platform == "win32" else shlex.join(texts)


def plain(value: Any) -> Any:
    """`value` in JSON's own types. NaN and infinity, which JSON lacks, become null."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f":
            return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


@contextmanager
def progress(title: str, prompts: bool = False) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error. Pass what it yields as the `progress(done, total)` of long work.

    It would erase what a person types, so with `prompts` it waits for the work's first report.
    """
    if not sys.stderr.isatty():  # Spare a short command the import.
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )
    task = bar.add_task(escape(title), total=None)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    if not prompts:
        bar.start()
    try:
        yield advance
    finally:
        bar.stop()
