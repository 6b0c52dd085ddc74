"""Scores: each run's outcome, then statistics of the outcomes with their intervals."""

from solvers.scores.breakdowns import breakdowns, class_table, confusion
from solvers.scores.definitions import SCORES
from solvers.scores.outcomes import outcomes_of
from solvers.scores.summary import Scores, change, counted, score

__all__ = [
    "SCORES",
    "Scores",
    "breakdowns",
    "change",
    "class_table",
    "confusion",
    "counted",
    "outcomes_of",
    "score",
]
