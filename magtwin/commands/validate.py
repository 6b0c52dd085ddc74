"""`magtwin validate`."""

import magtwin
import twin
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.console import Json, Overrides, emit, progress


def validate(
    bench: str,
    /,
    *,
    method: str = "physics",
    on: str = "twin",
    runs: int | None = None,
    seed: int = 0,
    changes: Overrides = (),
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> None:
    """Score a method on the twin, on devices or on a recording."""
    loaded = twin.load_bench(bench, changes)
    with progress("Scoring") as advance:
        result = magtwin.validate(loaded, method, on, runs, seed, table=table, progress=advance)
    text = "\n".join(f"{name}: {value:.4g}" for name, value in result.scores.items())
    emit({"scores": result.scores, "intervals": result.intervals}, text, as_json)
