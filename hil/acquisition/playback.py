"""Playing a field on devices, and recording what their sensors read meanwhile.

`played_field` is NaN while the coils are measured.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from hil.acquisition.controls import DeviceControls, OnPiece
from hil.acquisition.recorder import check_cage, check_length, record_runs
from hil.devices.device_set import DeviceSet
from twin.bench.bench import Bench
from twin.bench.procedure import Capture
from twin.bench.settings import Settings
from twin.numerics.arrays import Floats
from twin.playback.cage import Cage
from twin.playback.loading import FieldLike, load_field
from twin.playback.player import FieldPlayer
from twin.playback.series import FieldSeries
from twin.playback.step import Play
from twin.recording.journal import Answers, Run
from twin.schema.errors import InputError
from twin.schema.files import PathLike

_ALLOWED = 2.0  # times the expected error
_ALLOWED_SHARE = 1e-3  # of the field's swing, on top: no real coil or sensor is more linear
_FEWEST_VALID = 0.9  # of the reference's samples


@dataclass(frozen=True)
class Playback:
    """How a field was played. `recording` is timed from its start, and has it as `played_field`."""

    recording: xr.Dataset
    reference: str
    error_rms: float  # T: the length of the reference's reading less the wanted field
    expected_error_rms: float  # T: from its noise, the supplies' steps and their update rate
    supplies: list[str]
    matrix: Floats  # (3, supply) T/A, as measured
    ambient: Floats  # (3,) T, as measured
    reason: str  # why it is not `ok`

    @property
    def ok(self) -> bool:
        return not self.reason


def play(
    devices: DeviceSet,
    field: FieldLike | None,
    seconds: float | None,
    reference: str | None,
    tolerance: float | None,
    run: int,
    out: PathLike | None,
    progress: Callable[[int, int], None] | None,
) -> Playback:
    """See `Devices.play`."""
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"tolerance: must be above 0, got {tolerance:g}")
    if field is None:
        own = _own_step(devices.bench)
        series, reference = own.series(seconds), reference or own.reference
        tolerance = tolerance or (None if own.tolerance is None else float(own.tolerance))
    else:
        series = load_field(field).first(seconds)
    check_length(devices, series.duration)
    cage = Cage.of_bench(devices.bench, reference)
    if devices[cage.reference].backing == "replay":
        raise InputError(f"{cage.reference} is replayed, so it cannot feel the coils")
    check_cage(devices, cage)
    player = FieldPlayer(cage, series, tolerance)

    def perform(settings: Settings, on_piece: OnPiece | None) -> list[Capture]:
        def keep(piece: Capture) -> None:
            if on_piece:
                on_piece(piece)
            if progress:
                progress(
                    int(devices.now() - devices.world.began - zero), math.ceil(series.duration)
                )

        measuring = DeviceControls(devices, settings, None)
        player.prepare(measuring)
        zero, player.began = player.began.item(), np.zeros(1)
        settled = replace(measuring.settings, changes={})
        return DeviceControls(devices, settled, keep, zero).play(player)

    answers: Answers = "true" if devices.simulated else "none"
    playing = Run(devices.bench, devices.seed, run, answers, series.duration)
    recording = record_runs(devices, [playing], out, None, perform)
    return Playback(
        recording,
        cage.reference,
        player.error.item(),
        player.expected_error.item(),
        list(cage.circuits),
        player.measured.matrix[0],
        player.measured.ambient[0],
        _fault_of(player, series),
    )


def _own_step(bench: Bench) -> Play:
    for step in bench.typical.steps:
        if isinstance(step, Play):
            return step
    raise InputError(f"{bench.name} plays no field of its own; name a table, recording or bench")


def _fault_of(player: FieldPlayer, series: FieldSeries) -> str:
    share = player.readings.item() / max(math.floor(series.duration * player.cage.sensor.rate), 1)
    if share < _FEWEST_VALID:
        return f"only {share:.0%} of the reference's samples are valid"
    swing = np.linalg.norm(np.ptp(series.field, axis=0))
    if player.error > _ALLOWED * player.expected_error + _ALLOWED_SHARE * swing:
        return (
            "the error is far above what was expected: a supply is late or at its limit, or the "
            "ambient field changes faster than the loop corrects it"
        )
    return ""
