"""What a stretch at rest says of the sensors and the room."""

import numpy as np

from solvers.identification.estimate import Estimate, margin_factor
from solvers.identification.findings import Draft, written
from solvers.identification.mains import LOWEST_RATE, Mains, find_mains, is_visible, ruling_line
from solvers.identification.noise import NoiseFit, fit_noise
from solvers.identification.sampling import find_step
from solvers.identification.stretches import Stretch
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats
from twin.sensors.magnetometer import Magnetometer

_SMOOTH_ROUNDING = 0.4  # Noise, in steps, above which rounding adds step² / 12 to its variance.
_WORST_MISFIT = 3
_WORST_SCATTER_RATIO = 3  # A random walk's own RMS strays so far in fewer than 1 in 500 records.
_WORST_AVERAGE_RATIO = 2


def put_sampling(
    draft: Draft, place: str, whole: Stretch, rest: Stretch, shape: tuple[int, int]
) -> Floats:
    """The rates and the step; returns each channel's step, or 0."""
    lags = whole.time - whole.time[0] - np.arange(len(whole.time)) / whole.rate
    margin = margin_factor(60) * np.diff(lags).std() / whole.duration * whole.rate
    draft.found(f"{place}.rate", Estimate.around(whole.rate, margin + 1e-9 * whole.rate), "Hz")
    if whole.updates:
        draft.found(f"{place}.update_rate", whole.updates.rate, "Hz")
        draft.change_rate = whole.updates.change_rate
        draft.notes.append(
            f"The readings change {draft.change_rate:.3g} times a second. The update rate also "
            "counts the conversions that repeat the one before."
        )
    else:
        draft.remove(f"{place}.update_rate")
        draft.notes.append("Every row is a new conversion, as far as repeated readings show.")
    steps = Estimate.stacked([find_step(channel) for channel in rest.values.T])
    if not steps.value.all():  # The twin rounds all channels or none.
        steps = Estimate(0 * steps.value, 0 * steps.low, steps.high)
    draft.found(f"{place}.step", _per_channel(steps, shape), "nT")
    return steps.value


def _per_channel(estimate: Estimate, shape: tuple[int, int]) -> Estimate:
    """(sensor, axis), or (axis,) for one sensor, which then stands for all."""
    return estimate.reshape(*shape[shape[0] == 1 :])


def without_rounding(white: Estimate, step: Floats | float) -> Estimate:
    """The noise before the converter. Well under a step, the readings only bound it."""
    value, low, high = (
        np.sqrt(np.maximum(each**2 - step**2 / 12, 0))
        for each in (white.value, white.low, white.high)
    )
    hidden = value < _SMOOTH_ROUNDING * step
    return Estimate(
        value, np.where(hidden, 0, low), np.where(hidden, np.maximum(step / 2, high), high)
    )


def put_rest(
    draft: Draft, base: Bench, sensor: Magnetometer, whole: Stretch, rest: Stretch
) -> None:
    place, axes = f"sensors.{base.main_sensor}", len(sensor.components)
    shape = (rest.values.shape[1] // axes, axes)
    steps = put_sampling(draft, place, whole, rest, shape)
    values, rate = rest.conversions(whole.updates)
    mains = find_mains(values, rate)
    _put_mains(draft, place, mains, sensor, rest, rate)
    quiet, lines = (values - mains.hum, mains.lines) if mains else (values, None)
    if line := ruling_line(quiet, rate):
        draft.reason = f"a tone at {line:.3g} Hz rules the stretch at rest; switch its source off"
    fits = [fit_noise(channel, rate, lines) for channel in quiet.T]
    draft.remove(f"{place}.noise_density")
    white = without_rounding(Estimate.stacked([fit.white for fit in fits]), steps)
    draft.found(f"{place}.noise", _per_channel(white, shape), "nT")
    for name, unit in (("flicker", "nT_rtHz"), ("walk", "nT_rts"), ("drift", "nT_s")):
        estimate = Estimate.stacked([getattr(fit, name) for fit in fits])
        draft.found(f"{place}.{name}", _per_channel(estimate, shape), unit, getattr(sensor, name))
    _judge_noise(draft, fits, rate)


def _judge_noise(draft: Draft, fits: list[NoiseFit], rate: float) -> None:
    """Say where a twin with the fitted noise would differ from the recording."""
    independent, ratio, misfit = np.median(
        [(fit.independent, fit.scatter_ratio, fit.misfit) for fit in fits], axis=0
    )
    if independent < 1:
        quieter = independent**-0.5
        difference = (
            "noise has passed a low-pass, which the twin's lacks: the twin scatters as much, "
            f"but its averages are {quieter:.2g} times too quiet"
        )
        draft.notes.append(f"The {difference}.")
        if quieter > _WORST_AVERAGE_RATIO:
            advice = f"log at {rate * independent:.2g} Hz or less, or switch the filter off"
            draft.reason = draft.reason or f"the {difference}; {advice}"
    if misfit > _WORST_MISFIT:
        draft.notes.append(
            "The spectrum has a shape that these effects lack, such as a line's; "
            "their intervals are too narrow. magtwin compare shows where."
        )
    if not 1 / _WORST_SCATTER_RATIO < ratio < _WORST_SCATTER_RATIO:
        draft.reason = draft.reason or (
            f"the twin's kinds of noise do not fit: it would scatter {ratio:.2g} times as much as "
            "the recording"
        )


def _put_mains(
    draft: Draft, place: str, mains: Mains | None, sensor: Magnetometer, rest: Stretch, rate: float
) -> None:
    if mains is None:
        hidden = [f"{f:g} Hz" for f in (50.0, 60.0) if not is_visible(f, rate, rest.duration)]
        if hidden or rate < LOWEST_RATE:
            which = " and ".join(hidden) if rate >= LOWEST_RATE else "the mains"
            draft.open(
                "ambient.mains", f"at {rate:.4g} conversions a second, {which} would not show"
            )
            return
        # A line of this amplitude would have stood clear of the noise.
        limit = np.full(3, 10 * rest.values.std(axis=0).max() / np.sqrt(rate * rest.duration))
        draft.found("ambient.mains", Estimate(0 * limit, -limit, limit), "nT")
        return
    # The twin's mains are one uniform field, so the sensors' amplitudes are averaged.
    each = np.reshape(
        [mains.amplitude.value, mains.amplitude.high], (2, -1, len(sensor.components))
    )
    amplitude, margin = each[0].mean(axis=0), (each[1] - each[0]).mean(axis=0) / len(each[0]) ** 0.5
    if sensor.axes == "total":
        draft.open(
            "ambient.mains", f"a total field shows only one component: {1e9 * amplitude[0]:.3g} nT"
        )
        return
    axes = sensor.frame[:, sensor.sensed_axes]
    draft.found("ambient.mains", Estimate.around(axes @ amplitude, abs(axes) @ margin), "nT")
    clock = draft.findings.get(f"{place}.update_rate") or draft.findings[f"{place}.rate"]
    frequency = mains.frequency.value
    margin = np.hypot(mains.frequency.high - frequency, frequency * (clock.high / clock.value - 1))
    draft.found("ambient.mains_frequency", Estimate.around(frequency, margin), "Hz")
    draft.found("ambient.harmonics", mains.harmonics, "percent")
    if len(sensor.sensed_axes) < 3:
        draft.notes.append("The mains' components that no sensor reads are written as 0.")


def put_level(draft: Draft, place: str, sensor: Magnetometer, rest: Stretch) -> None:
    """With nothing else to go by, what the sensors share is the field, and the rest is offset."""
    means = rest.values.mean(axis=0).reshape(-1, len(sensor.components))
    field = np.zeros(3)
    field[sensor.sensed_axes[-len(sensor.components) :]] = means.mean(axis=0)
    draft.set("ambient.field_uT", written(1e6 * field))
    if len(means) > 1:
        draft.set(f"{place}.offset_uT", written(1e6 * (means - means.mean(axis=0))))
    draft.undetermined["ambient.field"] = "written as the mean reading, which includes the offset"
    draft.set("procedure.steps", [{"do": "acquire", "duration_s": written(rest.duration)}])
