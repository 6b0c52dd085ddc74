"""`magtwin train`."""

from pathlib import Path

import learn
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.console import Json, Overrides, Overwrite, command_line, emit, progress


def train(
    source: str,
    /,
    *,
    out: Path | None = None,
    runs: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    bench: str | None = None,
    device: str = "auto",
    changes: Overrides = (),
    overwrite: Overwrite = False,
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> None:
    """Train a network on the twin or on a dataset. Repeat the command to resume after a break.

    Parameters
    ----------
    source
        A built-in bench or a bench file, to train on its twin. Or runs with known answers: a
        dataset's folder, a .nc file or a table.
    out
        The model's folder; by default, the source's name followed by -model.
    runs
        How many runs to simulate, or to take from a recording. By default, what about a minute
        simulates, or all.
    epochs
        The most passes over those runs.
    seed
        It fixes the simulated runs, the split and the training.
    bench
        The bench of a recording that holds none, such as a table.
    device
        auto, cpu or cuda.
    """
    out = out or Path(f"{Path(source).resolve().stem}-model")
    with progress("Training") as advance:
        model = learn.train(
            source,
            out,
            runs=runs,
            epochs=epochs,
            seed=seed,
            bench=bench,
            changes=changes,
            table=table,
            device=device,
            overwrite=overwrite,
            progress=advance,
        )
    notes = model.network.notes
    result = {"model": out, "bench": model.bench.name, "seed": seed}
    result |= {key: notes[key] for key in ("training_runs", "held_out_runs", "split_by", "losses")}
    result["parameters"] = sum(weights.numel() for weights in model.network.parameters())
    named = source if notes["source"] == "twin" else bench or "BENCH"
    text = (
        f"Trained {result['parameters']:,} weights for {len(notes['losses']['training']):,} epochs "
        f"on {notes['training_runs']:,} runs of {model.bench.name}, and wrote {out}.\n"
        f"Score it with: {command_line('validate', named, '--method', out)}"
    )
    emit(result, text, as_json)
