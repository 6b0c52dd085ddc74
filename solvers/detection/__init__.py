"""From raw readings to evidence: averaging by travel, lock-in, whitening and matched filters."""

from solvers.detection.observer import Observer

__all__ = ["Observer"]
