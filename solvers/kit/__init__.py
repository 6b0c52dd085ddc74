"""Property tests for dipole solvers, yours or ours. Needs the `kit` extra.

A solver is `solver(points, readings)` on (n, 3) arrays in m and T. It returns the position; or
(position, moment); or (position, moment, covariance); or an object with those names, and `ok`.
"""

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
from solvers.kit.search import PropertyFailure, check

__all__ = [
    "PROPERTIES",
    "PropertyFailure",
    "check",
    "follows_rotation",
    "follows_scale",
    "follows_shift",
    "has_honest_intervals",
    "ignores_sensor_order",
    "recovers_truth",
    "refuses_noise",
]
