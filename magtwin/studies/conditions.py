"""A paper's network under other values than those that our bench assumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

FITTED = "fitted"
"""The name of the condition that was chosen, with small networks, to come nearest to the paper."""

NEAR = 0.02  # An accuracy this close to the published one reproduces it.


@dataclass(frozen=True)
class Condition:
    title: str
    changes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Conditions:
    """Accuracies of a network that was trained anew under each condition."""

    note: str
    rows: list[tuple[Condition, dict[str, float]]]
    """Each condition, and its accuracies by their titles."""
    published: dict[str, float]
    """The accuracies that a condition must give to reproduce the paper."""

    @property
    def reproducing(self) -> list[Condition]:
        return [
            condition
            for condition, found in self.rows
            if all(round(abs(found[name] - it), 9) <= NEAR for name, it in self.published.items())
        ]

    @property
    def verdict(self) -> str:
        within = f"within {NEAR * 100:g} points of the published figures"
        if titles := [f'"{it.title}"' for it in self.reproducing]:
            return f"The rerun comes {within} under {' and '.join(titles)}."
        return f"At this size, no condition brings the rerun {within}."

    def table(self) -> tuple[list[str], list[list[str]]]:
        names = [*self.rows[0][1]]
        rows = [(Condition("As published"), self.published), *self.rows]
        return ["condition", *names], [
            [condition.title, *(f"{found[it]:.2%}" if it in found else "–" for it in names)]
            for condition, found in rows
        ]
