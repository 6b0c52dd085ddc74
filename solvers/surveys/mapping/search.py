"""Finding a survey's targets: add a dipole where the residual asks for one, refit, and repeat.

Each fit takes a few neighbouring dipoles and the readings around them, so the work grows with the
area. What all fits share (the lag, the Earth's direction, the errors) comes from the strongest.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from solvers.noise.diagnosis import Linearised, p_value
from solvers.noise.reasons import FALSE_ALARMS, SEARCHED_PLACES, Reason
from solvers.surveys.mapping.candidates import candidates
from solvers.surveys.mapping.places import Buried
from solvers.surveys.mapping.shared import KNOWN, Shared
from solvers.surveys.mapping.site import LARGEST_GROUP, PILOTS, Site
from solvers.surveys.mapping.targets import Target, judged
from solvers.surveys.mapping.window import RADIUS, Errors, Window, strengths_of, with_prior
from twin.numerics.arrays import Floats

_ROUNDS, _PILOT_ROUNDS = 8, 4
_MOST_MISSES = 20  # In a row. Weaker candidates than these are not tried.
_PROMISING = 12  # The χ² that a quick trial must gain to be worth a fit.
_SURE = 500  # A χ² above which a dipole needs no refit without it.


class Search:
    def __init__(self, site: Site, shared: Shared) -> None:
        self.site, self.shared = site, shared
        self._refused: set[tuple[float, ...]] = set()
        self._count = 0

    def run(self, progress: Callable[[int, int], None] | None = None) -> list[Target]:
        """The targets, strongest first."""
        site = self.site
        if self._add(candidates(site.places, site.white()), PILOTS):
            self._study_pilots()
        for number in range(_ROUNDS):
            if progress:
                progress(number, _ROUNDS)
            self._settle(fits_errors=True)
            if self._add(candidates(site.places, site.white())) <= 0.01 * len(site.found):
                break
        self._refit()
        # The errors are estimates too, and trade against each other, so the covariances take
        # each at the top of its own 95% interval.
        highest = Errors(*site.errors * (1 + 2 / np.sqrt(2 * self.shared.support + 4)))
        targets: list[Target] = []
        for members, own in site.groups(site.found):
            window = replace(site.window(members), errors=highest, faintest=0.1)
            targets += judged(window, list(map(members.index, own)), self.shared.error)
        return sorted(targets, key=lambda target: -target.peak)

    def _study_pilots(self) -> None:
        """Find the strongest dipoles' neighbours first, lest those be taken for the errors."""
        if self.shared.fits_direction:
            self.shared.orient()
        pilots = list(self.site.found.values())
        areas = [
            self.site.places.near(it.dipole, 2 * RADIUS * max(it.depth, self.site.lines.spacing))
            for it in pilots
        ]
        if sum(map(len, areas)) > len(self.site.model):
            areas = [np.unique(np.concatenate(areas))]
        for _ in range(_PILOT_ROUNDS):
            self._settle(fits_errors=False)
            white = self.site.white()
            areas = [
                it for it in areas if self._add(candidates(self.site.places[it], white[it]), 6)
            ]
            if not areas:
                break
        self._refused.clear()

    def _add(self, peaks: Iterator[Floats], most: float = np.inf) -> int:
        added = misses = 0
        site, before = self.site, self.site.model.copy()
        for peak in peaks:
            if added >= most or misses > min(_MOST_MISSES + added / 10, most):
                break
            place = (*np.round(peak[:2] / peak[2]), peak[2])
            # A peak where the dipoles just added have changed the residual was their side lobe.
            rows = site.places.near(peak, 1.5 * peak[2])
            change = site.model[rows] - before[rows]
            left = site.lines.values[rows] - site.regional[rows] - site.model[rows]
            is_spent = len(rows) < 4 or change.std() > max(0.3 * left.std(), 0.2 * site.lines.noise)
            if place not in self._refused and not is_spent:
                is_added = self._try(peak)
                added, misses = added + is_added, 0 if is_added else misses + 1
                self._refused |= set() if is_added else {place}
        return added

    def _try(self, peak: Floats) -> bool:
        """Add a dipole near a peak (x, y, depth), if the fit then gains more than noise could."""
        depth = peak[2]
        rows = self.site.places.near(peak, RADIUS * depth)
        if len(rows) < 16:
            return False
        start = np.r_[peak[:2], self.site.places[rows].height(peak) - depth, np.zeros(3)]
        members = self.site.neighbours(start, depth)[: LARGEST_GROUP - 1]
        window = self.site.window(members, Buried(start, depth, 0))
        if window.gain_of(start) < _PROMISING:
            return False
        starts = [np.r_[window.dipoles, [start]]]
        if members and np.linalg.norm(window.dipoles[0, :2] - peak[:2]) < 1.5 * window.depth:
            starts += _split(window.dipoles, peak, window.depth)
        before = window.descend(window.dipoles[None])[1] if members else window.cost(window.dipoles)
        dipoles, cost = window.descend(np.array(starts), 6)
        if not self._is_significant(window, 1.5 * (before - cost), before):
            return False
        dipoles, cost = window.descend(dipoles[None])
        if not self._is_significant(window, before - cost, before):
            return False
        self._count += 1
        self.site.put([*members, self._count], dipoles, window)
        self.site.stale |= {*members, self._count}
        return True

    def _is_significant(self, window: Window, gain: float, before: float) -> bool:
        dof = len(window.rows) - window.dipoles.size
        places = max(len(self.site.lines.values) / len(window.rows) * 10, SEARCHED_PLACES)
        at_one_place = p_value(min(gain, before), 6, before, dof, window.noise.dof)
        return bool(dof > 6 and at_one_place * places < FALSE_ALARMS[Reason.NO_SOURCE])

    def _refit(self) -> None:
        """Refit the stale dipoles under the present errors, and drop those that are not needed."""
        stale, self.site.stale = self.site.stale, set()
        for members, _ in self.site.groups(stale):
            self._fit(members)

    def _fit(self, members: list[int]) -> tuple[Window, Linearised] | None:
        window = self.site.window(members)
        if len(window.rows) <= window.dipoles.size + 6:
            self.site.remove(members[0])
            return None
        dipoles, cost = window.descend(window.dipoles[None])
        fit = window.linearised(dipoles)
        strengths = strengths_of(with_prior(fit, np.full(3, KNOWN)), dipoles)
        if strengths.min() < _SURE * max(cost / len(window.rows), 1):
            weakest = int(strengths.argmin())
            rest = np.delete(dipoles, weakest, axis=0)
            rest, without = window.descend(rest[None]) if len(rest) else (rest, window.cost(rest))
            if not self._is_significant(window, without - cost, without):
                self.site.remove(members[weakest])
                members = [key for key in members if key in self.site.found]
                self.site.put(members, rest, window)
                return self._fit(members) if members else None
        if window.cost(window.dipoles) > cost + 0.5:
            self.site.put(members, dipoles, window)
        return window, fit

    def _settle(self, fits_errors: bool) -> None:
        """Refit the strongest dipoles, the shared quantities and the errors, each in turn."""
        self._refit()
        before, support = np.array(self.site.errors), self.shared.support
        # A step means refitting every dipole, so once there are many it must gain clearly.
        least_gain = 2 if len(self.site.found) < 5 * PILOTS else 16
        for _ in range(8):
            results = (
                self._fit([it for it in members if it in self.site.found])
                for members in self.site.pilots()
                if members[0] in self.site.found
            )
            fits = [result for result in results if result]
            if not fits:
                break
            # The worst fits may lack a dipole still, and would pass that off as errors.
            fits.sort(key=lambda it: it[1].cost[0] / it[1].dof[0])
            fits = fits[: len(fits) - len(fits) // 4]
            has_moved = self.shared.step([fit for _, fit in fits], least_gain)
            if not (fits_errors and self.shared.step_errors(fits)) and not has_moved:
                break
        change = np.log(self.site.errors / before) * (np.maximum(support, self.shared.support) > 3)
        if change.max() > 0.7:  # Some dipoles may now be mere errors.
            self.site.stale |= set(self.site.found)
        if change.min() < -0.7:
            self._refused.clear()
        self.site.fit_background()
        self._refit()


def _split(dipoles: Floats, peak: Floats, depth: float) -> list[Floats]:
    """Starts in which the first dipole has become two shallower ones, towards a peak or across."""
    angle = np.arctan2(*(peak[:2] - dipoles[0, :2])[::-1]) + np.array([0, np.pi / 2])
    half = dipoles[0] * [1, 1, 1, 0.5, 0.5, 0.5] + [0, 0, 0.1 * depth, 0, 0, 0]
    steps = 0.35 * depth * np.c_[np.cos(angle), np.sin(angle), np.zeros((2, 4))]
    return [np.array([half - step, *dipoles[1:], half + step]) for step in steps]
