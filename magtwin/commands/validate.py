"""`magtwin validate`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import magtwin
import twin
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.commands.verdict import verdict
from magtwin.console import Json, Overrides, Overwrite, emit, note, progress
from magtwin.validation.validate import with_limits
from solvers.scores import Scores
from twin.schema.files import refuse_existing


def validate(
    bench: str,
    /,
    *,
    method: str = "physics",
    on: str = "twin",
    runs: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    limits: bool | None = None,
    changes: Overrides = (),
    overwrite: Overwrite = False,
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> int:
    """Score a method on the twin, on devices or on a recording. Exits with 1 if nearly all fail.

    Parameters
    ----------
    bench
        A built-in bench or a bench file.
    method
        A method's name, module:function, file.py:function, or a saved network.
    on
        twin, virtual, emulated, a devices file, a dataset, a recording or a table.
    runs
        How many runs to score: by default 100, or all of a recording's.
    seed
        The twin's seed.
    out
        Write an HTML report, with the errors' distributions, confusion matrices and the limits.
    limits
        Add the Cramér–Rao bound and the error budget, which scores the method again for each
        effect. By default only --out does.
    """
    if out:
        refuse_existing(out, overwrite)
    loaded, limits = twin.load_bench(bench, changes), bool(out) if limits is None else limits
    with redirect_stdout(sys.stderr):  # What a user's method prints must not land in the JSON.
        with progress("Scoring", prompts=on.lower().endswith(".toml")) as advance:
            result = magtwin.validate(loaded, method, on, runs, seed, table=table, progress=advance)
        if limits:
            try:
                with progress("Finding the limits") as advance:
                    result = with_limits(result, method, advance)
            except KeyboardInterrupt:
                note(f"{result}\n\nStopped before the limits were found.")
                raise
    last = "--out report.html writes a report, with plots and what limits the bench."
    if out:
        last = f"Wrote {result.page().save(out, overwrite)}."
    emit(as_dict(result) | {"out": out}, f"{result}\n\n{last}", as_json)
    return verdict(result.title, result.fault)


def as_dict(result: magtwin.Validation) -> dict[str, Any]:
    found = _of(result) | {"runs": result.runs, "notes": result.notes}
    found |= {"resampled": result.resampled, "groups": result.groups}
    found |= {"blind": result.blind, "unscored": result.unscored}
    found |= {"reasons": result.reasons, "blamed": result.blamed}
    if result.confusion is not None:
        found |= {"classes": result.class_names, "confusion": result.confusion}
        found["breakdowns"] = {
            by: {name: _of(it) for name, it in groups.items()}
            for by, groups in result.breakdowns.items()
        }
    if bound := result.bound:
        found["bound"] = {
            "noise_alone": _of(bound.noise_alone),
            "with_errors": _of(bound.with_errors),
            "left_out": bound.left_out,
        }
    if budget := result.budget:
        found["budget"] = {
            "baseline": _of(budget.baseline),
            "without": {key: _of(it) for key, it in budget.without.items()},
            "changes": {key: _of(it) for key, it in budget.changes.items()},
            "failures": budget.failures,
        }
    return found


def _of(scores: Scores) -> dict[str, Any]:
    return {"scores": scores.scores, "intervals": scores.intervals}
