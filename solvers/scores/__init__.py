"""Scores: each run's outcome, then statistics of the outcomes with their intervals."""

from solvers.scores.breakdowns import breakdowns, class_table, confusion
from solvers.scores.outcomes import outcomes_of
from solvers.scores.statistics import Scores, score

__all__ = ["Scores", "breakdowns", "class_table", "confusion", "outcomes_of", "score"]
