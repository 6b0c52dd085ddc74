"""`magtwin record`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import hil
import twin
from magtwin.console import Flag, Json, Overrides, emit, note, progress


def record(
    bench: str,
    /,
    *,
    out: Path,
    devices: str = "virtual",
    runs: int = 1,
    seconds: float | None = None,
    calibration: Flag = False,
    realtime: Flag = False,
    seed: int | None = None,
    changes: Overrides = (),
    as_json: Json = False,
) -> None:
    """Perform a bench's procedure on devices and record it.

    Parameters
    ----------
    bench
        A built-in bench, or a bench file.
    out
        A new folder. If the program is killed, it still holds all but the last second.
    devices
        virtual, emulated, a devices file, or a recording to replay.
    runs
        How many times to perform the procedure.
    seconds
        Perform nothing: just stream the sensors for this long.
    calibration
        First make the bench's calibration runs, which methods may need.
    realtime
        Run virtual and emulated devices at the pace of real ones, and not as fast as they can go.
    seed
        Draws the procedure's speeds, currents and placements, and the world.
    """
    with hil.connect(twin.load_bench(bench, changes), devices, seed, realtime=realtime) as opened:
        prompts = any(it.backing == "real" and not it.protocol for it in opened.values())
        try:
            with nullcontext() if prompts else progress("Recording") as advance:
                recording = opened.record(
                    runs, calibration=calibration, seconds=seconds, out=out, progress=advance
                )
        except KeyboardInterrupt:
            note(f"Stopped early. What was recorded is in {out}.")
            raise
        health = opened.health()
    count, samples = recording.sizes["run"], int(recording["length"].sum())
    lines = [f"Wrote {count:,} run{'s' * (count != 1)} with {samples:,} samples to {out}."]
    lines += [
        f"{name}: {each.lost:,} samples lost, {each.damaged:,} damaged, {each.resets} resets"
        for name, each in health.items()
        if each.lost or each.damaged or each.resets
    ]
    if (declared := opened.bench.procedure.calibration.runs) and not (calibration or seconds):
        lines.append(f"Methods may need the bench's {declared} calibration runs: --calibration.")
    result = {"path": out, "runs": count, "samples": samples}
    emit(result | {"health": {k: asdict(v) for k, v in health.items()}}, "\n".join(lines), as_json)
