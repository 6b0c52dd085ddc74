"""From raw readings to evidence: averaging by travel, lock-in, whitening and matched filters."""

from solvers.detection.averaging import by_travel, smoothed_travel
from solvers.detection.background import Background
from solvers.detection.lock_in import lock_in
from solvers.detection.matched import MatchedFilter, threshold
from solvers.detection.observer import Observer

__all__ = [
    "Background",
    "MatchedFilter",
    "Observer",
    "by_travel",
    "lock_in",
    "smoothed_travel",
    "threshold",
]
