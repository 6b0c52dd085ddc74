"""How much each reading can tell, given its sensor's white noise."""

import math

import numpy as np
import xarray as xr
from scipy.special import ndtr

from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.numerics.arrays import Floats
from twin.sensors import Sensor
from twin.sensors.magnetometer import Magnetometer
from twin.sensors.needle import Needle

_FLAWLESS = 1e-6  # The noise of a sensor that has none, as a share of its largest reading.


def deviations(bench: Bench, draw: Draw, name: str, recording: xr.Dataset, run: int) -> Floats:
    """(sample, channel): Gaussian noise that leaves as much information; infinite where lost."""
    sensor, length = draw.sensors[name], int(recording["length"].values[run])
    variance = np.broadcast_to(white_variance(sensor), (1, sensor.channel_count))
    if name in bench.magnetometers:
        ends = np.cumsum([it.channel_count for it in bench.magnetometers.values()])
        each = np.split(recording["B"].values[run], ends, axis=1)
        readings = each[[*bench.magnetometers].index(name)]
    else:
        readings = recording[name].values[run].reshape(-1, sensor.channel_count)
    flawless = _FLAWLESS * (np.nanmax(abs(readings), initial=0) or 1)
    # Every sensor is taken at the main one's samples, each of which is worth so many of its own.
    worth = min(float(sensor.rate), sensor.conversion_rate) / bench.rate
    lost = np.isnan(readings[:length]) if sensor.rate == bench.rate else np.zeros((length, 1), bool)
    return np.where(lost, np.inf, np.where(variance > 0, np.sqrt(variance / worth), flawless))


def white_variance(sensor: Sensor) -> Floats:
    """(run, channel) of a drawn sensor, or what broadcasts to that. Rounding counts as noise."""
    is_array = isinstance(sensor, Magnetometer)
    noise = sensor.white_noise() if hasattr(sensor, "white_noise") else vars(sensor).get("noise")
    terms = [(noise, 1), (vars(sensor).get("step"), 12)]
    variance: Floats = sum((it**2 / share for it, share in terms if it is not None), np.zeros(1))
    if isinstance(sensor, Needle) and sensor.friction is not None:
        variance = _with_friction(variance, sensor.friction)
    if isinstance(sensor, Magnetometer) and variance.ndim > 1:
        if sensor.baseline is not None:
            variance = variance[:, 0::2] + variance[:, 1::2]
        if sensor.average:
            variance = variance.mean(axis=1) / variance.shape[1]
    return variance.reshape(len(variance), -1 if is_array else 1)


def _with_friction(variance: Floats, friction: Floats) -> Floats:
    """1 / the Fisher information of a Gaussian plus a uniform error, whose sharp edges tell more
    than its variance suggests."""
    with np.errstate(divide="ignore", invalid="ignore"):
        width = np.maximum(2 * friction / np.sqrt(variance), 1e-3)[:, None]
        # Distances beyond one edge, in standard deviations, from the middle or from well inside.
        near = np.linspace(-np.minimum(width[:, 0] / 2, 8), 8, 400, axis=1)
        slope = (np.exp(-(near**2) / 2) - np.exp(-((near + width) ** 2) / 2)) / math.tau**0.5
        density = ndtr(-near) - ndtr(-near - width)
        information = 2 * np.trapezoid(slope**2 / density, near) / width[:, 0]
        return np.where(variance > 0, variance / information, 0)
