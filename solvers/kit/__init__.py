"""Property tests for dipole solvers and for methods, yours or ours. Needs the `kit` extra.

A solver is `solver(points, readings)` on (n, 3) arrays in m and T. It returns the position; or
(position, moment); or (position, moment, covariance); or an object with those names, and `ok`.

The properties catch a wrong sign, unit or axis, a local minimum, an assumed "up", a start at the
origin, an absolute tolerance, a sensor dropped or favoured, an `ok` that only means "converged",
state kept between runs, and a gap filled with 0.
"""

from solvers.kit.methods import (
    METHOD_PROPERTIES,
    beats_a_blind_guess,
    covers_the_truth,
    distrusts_noise,
    ignores_other_runs,
    survives_lost_readings,
)
from solvers.kit.properties import (
    PROPERTIES,
    follows_rotation,
    follows_scale,
    follows_shift,
    has_honest_intervals,
    ignores_sensor_order,
    recovers_truth,
    refuses_noise,
)
from solvers.kit.search import PropertyFailure, check, check_method

__all__ = [
    "METHOD_PROPERTIES",
    "PROPERTIES",
    "PropertyFailure",
    "beats_a_blind_guess",
    "check",
    "check_method",
    "covers_the_truth",
    "distrusts_noise",
    "follows_rotation",
    "follows_scale",
    "follows_shift",
    "has_honest_intervals",
    "ignores_other_runs",
    "ignores_sensor_order",
    "recovers_truth",
    "refuses_noise",
    "survives_lost_readings",
]
