"""All that each class of target may look like, as families of templates for the matched filter.

The target's places are cut into small cells. Within a cell the signal is nearly linear in the
place and in the moment, so the filter integrates over both exactly, as Gaussians.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from solvers.detection.heads import Heads
from solvers.detection.matched import Family
from solvers.detection.matrices import spread_of
from solvers.detection.observer import Observer
from solvers.methods.prior import STRENGTH_TOLERANCE, Prior, independent
from twin.arrays import Floats, Ints
from twin.bench.draw import Draw
from twin.sources.base import Source, turned
from twin.sources.dipole import Dipole

_HALVINGS = 9  # There are up to 2 ** this many cells.
_OVERLAP = 1.3  # Cells a little wider than their draws leave no gaps between them.
_MOMENT_DRAWS = 3000
_ERROR_DRAWS = 400
_UNLIKE = 8  # A ratio of powers past which two classes keep their own errors.
_STEP = 0.01  # Of a cell's spread, for differences.


@dataclass(frozen=True)
class Cells:
    """A row for each cell. In it, position = `position + u[:3] @ position_spread`.

    The moment follows from u[3:] in the same way.
    """

    classes: Ints
    draws: Ints  # The draw that stands for it.
    chance: Floats
    position: Floats
    position_spread: Floats
    moment: Floats
    moment_spread: Floats

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([vars(it)[key] for it in parts]) for key in vars(parts[0])))


def families_of(prior: Prior, observer: Observer, classes: Ints) -> tuple[Cells, list[Family]]:
    """The cells, and a family for each class. `classes` gives the class of each draw.

    All classes share their cells, and like classes their errors. Where the signal is strong, the
    least difference in how well each was approximated would outweigh what really parts them.
    """
    groups = [np.flatnonzero(classes)]
    for _ in range(_HALVINGS):
        groups = [half for group in groups for half in _halves(group, prior.source.position[group])]
    cell_of = np.zeros(prior.count, np.int64)
    cell_of[np.concatenate(groups)] = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    parts, signals, errors = [], [], []
    for number in np.unique(classes[classes > 0]):
        draws, step = np.flatnonzero(classes == number), observer.heads.cases_at_once
        parts.append(cells := _cells(prior, groups, classes, number))
        rows = np.arange(len(cells.draws))
        blocks = [_signals(prior, observer, cells, rows[i : i + step]) for i in rows[::step]]
        signals.append(np.concatenate(blocks))
        some = draws[: min(_ERROR_DRAWS, step)]
        own = np.searchsorted(cell_of[cells.draws], cell_of[some])
        errors.append(_errors(prior, observer, some, signals[-1][own]))
    pairs = zip(signals, _pooled(errors), strict=True)
    return Cells.joined(parts), [Family(it[:, 0], it[:, 1:], shared) for it, shared in pairs]


def _halves(group: Ints, places: Floats) -> list[Ints]:
    widest = places[:, places.var(axis=0).argmax()]
    if len(group) < 8 or np.ptp(widest) < 1e-9:
        return [group]
    below = widest < widest.mean()
    return [group[below], group[~below]]


def _cells(prior: Prior, groups: list[Ints], classes: Ints, number: int) -> Cells:
    draws = np.flatnonzero(classes == number)
    share = len(draws) / np.count_nonzero(classes)
    nearest, counts, centres, covariances = [], [], [], []
    for group in groups:
        if len(own := group[classes[group] == number]):
            centres.append(centre := prior.source.position[group].mean(axis=0))
            apart = prior.source.position[group] - centre
            covariances.append(apart.T @ apart / len(group))
            nearest.append(own[np.square(prior.source.position[own] - centre).sum(1).argmin()])
            # A count that chance can explain says nothing of where this class prefers to lie.
            expected = share * len(group)
            counts.append(expected if (len(own) - expected) ** 2 < 12 * expected else len(own))
    moments = prior.active(prior.taken(draws[:_MOMENT_DRAWS])).dipole_moment
    least = STRENGTH_TOLERANCE * np.linalg.norm(moments, axis=1).mean()
    spread = spread_of(np.cov(moments.T, bias=True) + least**2 * np.eye(3))
    return Cells(
        classes=np.full(len(nearest), number),
        draws=np.array(nearest),
        chance=np.array(counts) / prior.count,
        position=np.array(centres),
        position_spread=_OVERLAP * spread_of(np.array(covariances)),
        moment=np.tile(moments.mean(axis=0), (len(nearest), 1)),
        moment_spread=np.tile(spread, (len(nearest), 1, 1)),
    )


def _pooled(errors: list[Floats]) -> list[Floats]:
    powers = np.array([np.mean(it**2) for it in errors])
    ordered = np.sort(powers)
    borders = ordered[1:][ordered[1:] > _UNLIKE * ordered[:-1]]
    kinds = np.searchsorted(borders, powers, side="right")
    pools = {
        kind: np.concatenate([errors[i] for i in np.flatnonzero(kinds == kind)])
        for kind in set(kinds)
    }
    return [pools[kind] for kind in kinds]


def _signals(prior: Prior, observer: Observer, cells: Cells, rows: Ints) -> Floats:
    """(cell, 7, feature): the mean signal, then its spreads with the place and the moment."""
    source = prior.taken(cells.draws[rows]).replace(position=cells.position[rows])
    if source.induced:
        source = source.without_remanence()  # type: ignore[attr-defined]
    lacking = cells.moment[rows] - prior.active(source).dipole_moment

    def signal(shift: Floats | float, extra: Floats | float) -> Floats:
        moved = source.replace(position=source.position + shift)
        return _with_moment(prior, observer, moved, lacking + extra)

    mean = signal(0, 0)
    shifts, extras = (
        it[rows].swapaxes(0, 1) for it in (cells.position_spread, cells.moment_spread)
    )
    by_place = [(signal(_STEP * shift, 0) - mean) / _STEP for shift in shifts]
    return np.stack([mean, *by_place, *(signal(0, extra) - mean for extra in extras)], axis=1)


def _with_moment(prior: Prior, observer: Observer, source: Source, extra: Floats) -> Floats:
    """Iron takes a further moment as remanence, which spreads through it; the rest as a dipole."""
    if source.induced:
        remanent = source.replace(remanent_moment=turned(source.matrix.mT, extra))
        return observer.ideal(prior.active(remanent), len(extra))[:, 0]
    dipole = Dipole(position=source.position, moment=extra)
    return (observer.ideal(source, len(extra)) + observer.ideal(dipole, len(extra)))[:, 0]


def _errors(prior: Prior, observer: Observer, draws: Ints, signals: Floats) -> Floats:
    """What the templates lack of drawn targets, each read by a unit with errors of its own."""
    source, count = prior.active(prior.taken(draws)), len(draws)
    ideal = observer.ideal(source, count)[:, 0]
    spreads = signals[:, 1:]
    normal = spreads @ spreads.mT
    normal += 1e-6 * np.trace(normal, axis1=1, axis2=2)[:, None, None] * np.eye(6) + 1e-60 * np.eye(
        6
    )
    shift = np.linalg.solve(normal, spreads @ (ideal - signals[:, 0])[..., None])
    linear = signals[:, 0] + (shift.mT @ spreads)[:, 0]
    units = Heads.of(
        prior.bench,
        observer.travel,
        observer.turn,
        Draw.of(prior.bench, independent("units", count)),
    )
    return np.asarray(observer.ideal(source, count, units, paired=True)[:, 0] - linear)
