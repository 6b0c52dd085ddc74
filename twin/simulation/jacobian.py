"""Derivatives by a bench's unknowns, for fits and bounds.

They are differences. Those cost a third or less of `derivatives.by_key`, need nothing compiled, and
are far more exact than any weight that a fit has.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from twin.bench.bench import Bench
from twin.numerics.arrays import Floats, Ints
from twin.simulation.forward import repeated
from twin.simulation.unknowns import Unknowns, Values

_STEP = 1e-5  # Of a coordinate.


def differences(
    function: Callable[[Values], Floats],
    given: Values,
    unknowns: Unknowns,
    x: Floats,
    steps: Floats,
    central: bool = False,
) -> Floats:
    """(row, step, value) of `function` at x, along each of `steps`. Other keys are `given`."""
    both = _STEP * np.vstack([steps, -steps if central else np.zeros((1, len(unknowns)))])
    moved = (x[:, None] + both).reshape(len(x) * len(both), -1)
    found = function(repeated(given, len(both)) | unknowns.values(moved))
    ahead, behind = np.split(found.reshape(len(x), len(both), -1), [len(steps)], axis=1)
    return np.asarray((ahead - behind) / (_STEP * (1 + central)))


@dataclass(frozen=True)
class Jacobian:
    """Derivatives of readings by each coordinate of some `unknowns`.

    A sensor's own errors move only its own readings, so one step serves a whole array
    (Curtis, Powell and Reid, 1974).
    """

    unknowns: Unknowns
    steps: Floats
    """(step, coordinate): 1 for each coordinate that a step moves."""
    owners: Ints
    """(step, value): the coordinate that a change of each value is due to, or −1."""

    @classmethod
    def of(cls, bench: Bench, unknowns: Unknowns, arrays: Any, numbers: Ints) -> Self:
        """Each value was read by the sensor with one of the `numbers` in one of the `arrays`."""
        steps, owners, first = [np.empty((0, len(unknowns)))], [np.empty((0, len(numbers)), int)], 0
        for key in unknowns:
            elements = unknowns.only([key]).elements()
            columns, first = first + np.arange(len(elements)), first + len(elements)
            table, name, *own = key.split(".")
            array: Any = bench.typical.sensors[name] if table == "sensors" else None
            by_head = array is not None and array.quantities()[own[0]].shape[:1] == ("head",)
            if by_head and not array.average and (elements >= 0).all():
                sensors, within = np.divmod(elements, getattr(array, own[0]).size // len(array))
                kinds, step = np.unique(within, return_inverse=True)
                owner = np.full((len(kinds), len(array) + 1), -1)
                owner[step, sensors] = columns
                owners.append(owner[:, np.where(arrays == name, numbers, -1)])
            else:
                step = np.arange(len(columns))
                owners.append(np.repeat(columns[:, None], len(numbers), axis=1))
            steps.append(np.zeros((len(owners[-1]), len(unknowns))))
            steps[-1][step, columns] = 1
        return cls(unknowns, np.vstack(steps), np.vstack(owners))

    def compressed(
        self, function: Callable[[Values], Floats], given: Values, x: Floats, central: bool = False
    ) -> Floats:
        """(row, step, value) of `function` at x, with the values of other keys `given`."""
        found = differences(function, given, self.unknowns, x, self.steps, central)
        return np.nan_to_num(found, copy=False, posinf=0, neginf=0)

    def expanded(self, compressed: Floats) -> Floats:
        """(row, coordinate, value)"""
        full = np.zeros((len(compressed), len(self.unknowns), compressed.shape[2]))
        step, value = np.nonzero(self.owners >= 0)
        full[:, self.owners[step, value], value] = compressed[:, step, value]
        return full

    def covariance(self, compressed: Floats, blocks: int = 1) -> tuple[Floats, Floats]:
        """What the coordinates' priors give to the values.

        The sensors' own errors give so many blocks (row, block, m, m) along the diagonal. All
        others give patterns (row, k, value).
        """
        rows, steps, values = compressed.shape
        parts = compressed.reshape(rows, steps, blocks, values // blocks).swapaxes(1, 2)
        total = np.zeros((rows, blocks, values // blocks, values // blocks))
        common, alike = self._kinds
        for some in alike:
            owners, own = self.owners[some[0]].reshape(blocks, -1), parts[:, :, some]
            total += own.mT @ own * (owners[:, None] == owners[..., None])
        return total, compressed[:, common]

    @cached_property
    def _kinds(self) -> tuple[list[int], list[list[int]]]:
        """The steps of one coordinate alone, and groups of others that part the values alike."""
        alike = defaultdict(list)
        for step, owners in enumerate(self.owners):
            parts = np.unique(owners, return_inverse=True)[1]
            alike[parts.tobytes() if parts.any() else b""].append(step)
        return alike.pop(b"", []), list(alike.values())


def sensors_of(bench: Bench, arrays: list[str]) -> tuple[Any, Ints]:
    """For each channel of these arrays, the array's name and the number of the sensor in it."""
    counts = [bench.sensors[name].channel_count for name in arrays]
    each = [len(getattr(bench.sensors[name], "sensor_positions", [0])) for name in arrays]
    numbers = [np.arange(count) * many // count for count, many in zip(counts, each, strict=True)]
    return np.repeat(arrays, counts), np.concatenate(numbers)
