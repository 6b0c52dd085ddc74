"""Why an answer may not be trusted, and every threshold that decides it."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from twin.numerics.arrays import Bools


class Reason(IntEnum):
    """Where several apply, the first is given; of rival accounts of a residual, the likeliest."""

    OK = 0
    MISSING = 1
    COLLINEAR = 2
    CLIPPED = 3
    FAULTY_SENSOR = 4
    SECOND_SOURCE = 5
    SIMPLE_MODEL = 6
    BACKGROUND = 7
    NO_SOURCE = 8
    STRUCTURE = 9
    EXCESS = 10
    PRIOR = 11
    AMBIGUOUS = 12
    LOOSE = 13
    IMPLAUSIBLE = 14
    DISAGREES = 15


FALSE_ALARMS = {
    # How often each test may reject a right model under its own noise.
    Reason.CLIPPED: 1e-3,
    Reason.FAULTY_SENSOR: 1e-4,
    Reason.SECOND_SOURCE: 1e-4,
    Reason.SIMPLE_MODEL: 1e-4,
    Reason.BACKGROUND: 1e-4,
    Reason.STRUCTURE: 1e-4,
    Reason.EXCESS: 1e-4,
    Reason.PRIOR: 1e-4,
    Reason.DISAGREES: 1e-4,
    # How often noise may pass for a source, or make the wrong one of two minima seem clearly best.
    Reason.NO_SOURCE: 1e-4,
    Reason.AMBIGUOUS: 1e-3,
}
FEWEST_OK = 0.1  # With a smaller share of its rows ok, a command exits with 1.
RICHER_MODEL = 1e-3  # How often a fit may take on a trend or a background that is not there.
SEARCHED_PLACES = 100  # The independent tries that a search gives noise to look like a source.

# Where nobody states the noise, a residual may also be the sensors' gain and axis errors.
TOLERANCE = 0.05  # The share of the signal that those errors may leave.
SUSPECT = 30  # A larger one must be noise or a fault, so false alarms may be this much likelier.
DECISIVE = 0.25  # Within the tolerance, a rival must leave at most this share of the variance.
HOPELESS = 0.2  # A residual above this share of the signal is noise only if the user says so.
SPARE = 9  # With fewer degrees of freedom the tests are blind, and the tolerance is the limit.
CLOSE = 2e-3  # With a residual below this share of the signal, no other minimum is sought.
ROUNDING = 1e-6  # A residual below this share of the signal needs no account.

# What real rooms and sensors hold beyond any model. The twin lacks it, so no rate can set these.
UNEVEN_TUMBLE = 0.08  # By hand and indoors, the field's own size may change by this share.
UNEVEN_PASS = 0.1  # The share of a source's peak that a room and its tracking may leave.
SHARED_DOF = 12  # Errors that all rows share do not average out, so their tests have no more.
CLEAR_OFFSETS = 50  # Sensors' offsets squared, in standard errors. A drift feigns up to 20.

APART = 0.2
"""A covariance holds up to this share of the length over which the model bends, such as that to
the nearest sensor. Answers further apart are two, and one with a larger error is too loose."""

PLAUSIBLE = {
    "ambient field": (0.0, 1e-3),  # T: 15 times the Earth's strongest.
    "horizontal field": (1e-7, 1e-3),  # T: a needle is useless in less.
    "moment": (0.0, 1e6),  # A·m²: a tonne of the strongest magnet has 1.5 × 10⁵.
}

_WORDS = {
    Reason.OK: "",
    Reason.MISSING: "a reading{of} is not a finite number",
    Reason.COLLINEAR: "the sensors lie on one line",
    Reason.CLIPPED: "the readings{of} clip at the end of their range",
    Reason.FAULTY_SENSOR: "{sensor} disagrees with the rest: it is clipped, faulty or misplaced",
    Reason.SECOND_SOURCE: "the residual holds another source or a background",
    Reason.SIMPLE_MODEL: "the model is too simple for the source, which is long, wide or very near",
    Reason.BACKGROUND: "the readings hold a background field that the fit does not",
    Reason.NO_SOURCE: "no source stands out of the noise",
    Reason.STRUCTURE: "the residual follows a pattern that the model lacks",
    Reason.EXCESS: "the residual is larger than noise and sensor errors explain",
    Reason.PRIOR: "the answer conflicts with what is known of it beforehand",
    Reason.AMBIGUOUS: "another position fits as well",
    Reason.LOOSE: "the readings hardly fix the answer",
    Reason.IMPLAUSIBLE: "the result is implausible; check the units",
    Reason.DISAGREES: "the answer lies further from the best fit than its own error allows",
}


def implausible(quantity: str, size: ArrayLike) -> Bools:
    """Whether a result lies outside `PLAUSIBLE`, as a wrong unit makes it."""
    low, high = PLAUSIBLE[quantity]
    return np.less(size, low) | np.greater(size, high)


def listed(sensors: Sequence[str]) -> str:
    """Such as "sensor s1" or "each of the sensors s1, s2 and s3"."""
    *first, last = sensors if len(sensors) <= 8 else [*sensors[:7], f"{len(sensors) - 7} more"]
    return f"each of the sensors {', '.join(first)} and {last}" if first else f"sensor {last}"


def words(code: int, sensor: int = -1, names: Sequence[str] | None = None) -> str:
    """A reason in words. Sensors without `names` are counted from 1."""
    name = "" if sensor < 0 else f"sensor {sensor + 1 if names is None else names[sensor]}"
    return _WORDS[Reason(code)].format(sensor=name or "one sensor", of=name and f" of {name}")
