"""The Cramér–Rao bound of any bench, from the twin's own derivatives."""

from solvers.bounds.bound import Bound, bound

__all__ = ["Bound", "bound"]
