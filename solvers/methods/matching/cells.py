"""All that each class of target may look like, as families of templates for the matched filter.

The target's places are cut into small cells. Within a cell the signal is nearly linear in the
model's coordinates, so the filter integrates over them exactly, as Gaussians.
"""

from dataclasses import dataclass, replace

import numpy as np

from solvers.methods.matching.matched import Family
from solvers.methods.model.asked import Asked
from solvers.methods.model.errors import Errors
from solvers.methods.model.model import Model
from solvers.noise.matrices import spread_of
from solvers.optimise.rows import Rows, in_blocks, joined
from twin.numerics.arrays import Bools, Floats, Ints

_REGION_HALVINGS, _CELL_HALVINGS = 3, 6  # Of all places into regions, and of those into cells.
_FINE = 0.07  # A cell is not halved once its spread is this share of the distance to the sensors.
_OVERLAP = 1.3  # Cells a little wider than their draws leave no gaps between them.
_ERROR_DRAWS = 1800
_UNLIKE = 8  # A ratio of powers past which two classes keep their own errors.
_STEP = 0.01  # Of a cell's spread, for differences.


@dataclass(frozen=True)
class Cells(Rows):
    """A row for each cell, whose coordinates are `x + u @ spread` for a standard normal u."""

    classes: Ints
    draws: Ints  # One that lies in it.
    share: Floats
    x: Floats
    spread: Floats


def families_of(model: Model, x: Floats, classes: Ints) -> tuple[Cells, list[Family]]:
    """The cells of the draws x, in the order of their families.

    A unit's errors grow with the signal, so each region of the target's places has its own family.
    All classes share their cells, and like classes their family. Where the signal is strong, the
    least difference in how well each was approximated would outweigh what really parts them.
    """
    asked, there = Asked(model), model.in_turn(1)
    x = x * model.columns_of(model.bodies[0], shared=True)
    places = model.items(model.given(x, there))[:, 0] / model.standoff
    moving = np.isin(np.arange(x.shape[1]), asked.moving)
    regions = _halved(places, [np.flatnonzero(classes)], _REGION_HALVINGS)
    groups = _halved(places, regions, _CELL_HALVINGS)
    region_of, cell_of = (_numbered(it, len(x)) for it in (regions, groups))
    numbers = np.unique(classes[classes > 0])
    cells = joined([_cells(x, moving, groups, classes, number) for number in numbers])
    sizes = np.linalg.norm(cells.spread, axis=2).max(axis=0)
    cells = replace(cells, spread=cells.spread[:, sizes > 1e-6])
    signals = _signals(model, cells, there)
    each = _ERROR_DRAWS // len(numbers)
    examples = np.concatenate([np.flatnonzero(classes == it)[:each] for it in numbers])
    keys = classes * len(groups) + cell_of
    own = np.searchsorted(keys[cells.draws], keys[examples])
    lacks = _lacking(model.signal(x[examples], there), signals, own)
    errors = lacks + Errors(model).examples(model.given(x[examples], there))
    kind_of = np.zeros(numbers.max() + 1, np.int64)
    powers = np.array([np.mean(errors[classes[examples] == it] ** 2) for it in numbers])
    kind_of[numbers] = _kinds(powers)
    family_of = kind_of[classes] * len(regions) + region_of
    of_cells = family_of[cells.draws]
    members = {it: np.flatnonzero(of_cells == it) for it in np.unique(of_cells)}
    families = [
        Family(signals[rows, 0], signals[rows, 1:], errors[family_of[examples] == family])
        for family, rows in members.items()
    ]
    return cells[np.concatenate(list(members.values()))], families


def _halved(places: Floats, groups: list[Ints], times: int) -> list[Ints]:
    def parts(group: Ints) -> list[Ints]:
        is_fine = len(group) < 8 or places[group].std(axis=0).max() < _FINE
        return [group] if is_fine else halves(group, places)

    for _ in range(times):
        groups = [part for it in groups for part in parts(it)]
    return groups


def _numbered(groups: list[Ints], count: int) -> Ints:
    """The number of each draw's group."""
    numbers = np.zeros(count, np.int64)
    numbers[np.concatenate(groups)] = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return numbers


def halves(group: Ints, places: Floats) -> list[Ints]:
    """The draws of a `group`, parted across the axis along which their places vary most."""
    widest = places[group, places[group].var(axis=0).argmax()]
    return [group[widest < widest.mean()], group[widest >= widest.mean()]]


def _cells(x: Floats, moving: Bools, groups: list[Ints], classes: Ints, number: int) -> Cells:
    """Those of one class. The `moving` coordinates are each cell's, and the rest the class's."""
    draws = np.flatnonzero(classes == number)
    share = len(draws) / np.count_nonzero(classes)
    groups = [it for it in groups if (classes[it] == number).any()]
    members = [it[classes[it] == number] for it in groups]
    counts, expected = np.array([*map(len, members)]), share * np.array([*map(len, groups)])
    # A count that chance can explain says nothing of where this class prefers to lie.
    counts = np.where((counts - expected) ** 2 < 12 * expected, expected, counts)
    centres = np.where(moving, [x[it].mean(axis=0) for it in groups], x[draws].mean(axis=0))
    spread = np.zeros((len(groups), len(moving), len(moving)))
    for columns, sets, factor in ((moving, groups, _OVERLAP), (~moving, [draws], 1.0)):
        if columns.any():
            covariances = [np.atleast_2d(np.cov(x[it][:, columns].T, bias=True)) for it in sets]
            rows = factor * spread_of(np.array(covariances))
            spread[:, np.outer(columns, columns)] = rows.reshape(len(sets), -1)
    firsts = np.array([it[0] for it in members])
    return Cells(np.full(len(groups), number), firsts, counts / len(x), centres, spread)


def _kinds(powers: Floats) -> Ints:
    """A number for each class, which those with errors of like power share."""
    ordered = np.sort(powers)
    return np.searchsorted(ordered[1:][ordered[1:] > _UNLIKE * ordered[:-1]], powers, side="right")


def _signals(model: Model, cells: Cells, there: Bools) -> Floats:
    """(cell, 1 + spread, feature): the mean signal, then its change with each of the spreads."""
    middle = model.coarse.signal_of(model.given(cells.x, there))
    moved = (model.given(cells.x + _STEP * it, there) for it in cells.spread.swapaxes(0, 1))
    changes = [(model.coarse.signal_of(it) - middle) / _STEP for it in moved]
    return np.stack([model.signal(cells.x, there), *changes], axis=1)


def _lacking(true: Floats, signals: Floats, cells: Ints) -> Floats:
    """What the template of each true signal's cell cannot give of it."""
    for rows in in_blocks(len(true), 256):
        mean, spreads = signals[cells[rows], 0], signals[cells[rows], 1:]
        pull = spreads @ (true[rows] - mean)[..., None]
        shift = np.linalg.pinv(spreads @ spreads.mT, rtol=1e-6) @ pull
        true[rows] -= mean + (shift.mT @ spreads)[:, 0]
    return true
