"""The part of each channel that follows a known waveform."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.methods.detection.averaging import mean_products
from twin.numerics.arrays import Floats
from twin.numerics.sines import sine
from twin.schema.errors import InputError

Phasors = NDArray[np.complex128]


def lock_in(values: ArrayLike, time: ArrayLike, frequency: float) -> Phasors:
    """The amplitude z of Re(z·exp(2πi·frequency·t)) in each channel, as (..., channel).

    `values` are (..., sample, channel) and `time` is (..., sample). It is a least-squares fit
    beside an offset, so uneven times, NaN and a part of a cycle cause no bias.
    """
    given, times = np.asarray(values, np.float64), np.asarray(time, np.float64)
    if given.ndim < 2 or times.shape[-1:] != given.shape[-2:-1]:
        shapes = f"{given.shape} and {times.shape}"
        raise InputError(
            f"needs values (..., sample, channel) and time (..., sample), got {shapes}"
        )
    flat = given.reshape(-1, *given.shape[-2:])
    times = np.broadcast_to(times, given.shape[:-1]).reshape(flat.shape[:2])
    return phasors(flat, times, frequency, 0 * times, 1).reshape(*given.shape[:-2], -1)


def phasors(values: Floats, time: Floats, frequency: float, place: Floats, count: int) -> Phasors:
    """`lock_in` within each station, as (run, station, channel)."""
    turns = frequency * time.ravel()
    waves = [sine(turns + lead).reshape(time.shape) for lead in (0.25, 0)]
    in_phase, quadrature = regressed(values, waves, place, count)
    return in_phase - 1j * quadrature


@np.errstate(invalid="ignore", divide="ignore")
def regressed(values: Floats, waves: list[Floats], place: Floats, count: int) -> list[Floats]:
    """The multiple (run, station, channel) of each of one or two `waves` (run, sample)."""
    # Where nothing is lost, all channels share the waves' own moments.
    lost = np.isnan(values @ np.zeros(values.shape[2])) & np.isfinite(place)
    present = 1 + 0 * values if lost.any() else np.ones((*place.shape, 1))
    level, *products = mean_products(values, waves, place, count)
    squares = [a * b for at, a in enumerate(waves) for b in waves[at:]]
    moments = mean_products(present, [*waves, *squares], place, count)[1:]
    centres, normal = moments[: len(waves)], moments[len(waves) :]
    right = products - centres * level
    normal -= [a * b for at, a in enumerate(centres) for b in centres[at:]]
    if len(waves) == 1:
        return [np.where(normal[0] > 1e-12 * centres[0] ** 2, right[0] / normal[0], np.nan)]
    a, b, d = normal
    determinant = np.where(a * d - b * b > 1e-9, a * d - b * b, np.nan)
    return [
        (d * right[0] - b * right[1]) / determinant,
        (a * right[1] - b * right[0]) / determinant,
    ]


def signed(found: Phasors, reference: Phasors) -> Floats:
    """Real amplitudes (run, station, channel), as multiples of `reference` (run, station, 1).

    The channels of a run share one phase lag. It is taken from the readings, within ±90°.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = found / reference
    squares = np.nansum(ratio**2, axis=2, keepdims=True)
    overall = squares.sum(axis=1, keepdims=True)
    lag = np.angle(overall) / 2
    if found.shape[2] >= 3:  # Enough to follow a generator whose phase wanders between sweeps.
        lag = lag + np.angle(squares * overall.conj()) / 2
    return np.asarray((ratio * np.exp(-1j * lag)).real)
