"""`magtwin play`."""

from pathlib import Path

import hil
import twin
from magtwin.commands.table_options import DEFAULTS, TableFlags
from magtwin.console import Flag, Json, Overrides, emit, note, progress


def play(
    bench: str,
    field: str | None = None,
    /,
    *,
    devices: str = "virtual",
    out: Path | None = None,
    sensor: str | None = None,
    run: int | None = None,
    seconds: float | None = None,
    reference: str | None = None,
    tolerance_ut: float | None = None,
    realtime: Flag = False,
    seed: int = 0,
    changes: Overrides = (),
    table: TableFlags = DEFAULTS,
    as_json: Json = False,
) -> int:
    """Make a bench's coils play a field.

    Parameters
    ----------
    bench
        A built-in bench or a bench file, with three supplied coils and a three-axis magnetometer.
    field
        A table of time and field, a recording, or another bench. By default, the bench's own.
    devices
        virtual, emulated, or a devices file.
    out
        A new folder for what the sensors read, timed from the field's start.
    sensor
        Whose field to play, where the table, the recording or the other bench has several.
    run
        Which run of the recording or the other bench; the first by default.
    seconds
        Play only this much.
    reference
        The magnetometer that closes the loop; by default the one that the bench marks so.
    tolerance_ut
        How far the field may move between two updates, in µT; by default a tenth of its swing.
    realtime
        Run virtual and emulated devices at the pace of real ones, and not as fast as they can go.
    seed
        Draws the world, and that of the other bench.
    """
    loaded = twin.load_bench(bench, changes)
    series = None
    if field is not None:
        series = twin.load_field(field, sensor, run=run, seed=seed, table=table)
    tolerance = None if tolerance_ut is None else tolerance_ut * 1e-6
    with (
        hil.connect(loaded, devices, seed, realtime=realtime) as opened,
        progress("Playing", prompts=not opened.simulated) as advance,
    ):
        try:
            played = opened.play(
                series,
                seconds=seconds,
                reference=reference,
                tolerance=tolerance,
                out=out,
                progress=advance,
            )
        except KeyboardInterrupt:
            note(f"Stopped early. What was recorded is in {out}." if out else "Stopped early.")
            raise
    samples = int(played.recording["length"][-1])
    lines = [
        f"Played {samples / loaded.rate:g} s to {played.error_rms * 1e9:,.1f} nT RMS at "
        f"{played.reference}; {played.expected_error_rms * 1e9:,.1f} nT was expected.",
        f"Ambient field: {_microtesla(played.ambient.tolist())} µT",
        *(
            f"{name}: {_microtesla(column)} µT/A"
            for name, column in zip(played.supplies, played.matrix.T.tolist(), strict=True)
        ),
    ]
    lines += [f"Wrote {samples:,} samples to {out}."] if out else []
    lines += [f"Not to be trusted: {played.reason}."] if played.reason else []
    result = {
        "path": out,
        "samples": samples,
        "reference": played.reference,
        "error_rms_T": played.error_rms,
        "expected_error_rms_T": played.expected_error_rms,
        "supplies": played.supplies,
        "matrix_T_A": played.matrix,
        "ambient_T": played.ambient,
        "ok": played.ok,
        "reason": played.reason,
    }
    emit(result, "\n".join(lines), as_json)
    return 0 if played.ok else 1


def _microtesla(field: list[float]) -> str:
    return f"({', '.join(f'{component * 1e6:.2f}' for component in field)})"
