"""Which starts to fit from: the usual search's, then a thorough one's for runs that it fails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from solvers.methods.fitting.bodies import Body
from solvers.methods.fitting.fit import Fit, Fitter, close_to
from solvers.methods.fitting.search import Guesses, Search
from solvers.optimise.rows import joined
from twin.numerics.arrays import Floats

Hints = Sequence[Guesses | None]

_AMPLE = 16  # With this many values more than unknowns, a false minimum cannot fit.
_FEW_TRIES, _SEVERAL_TRIES, _MANY_TRIES = 2, 6, 12
_FAR_BETTER = 100.0  # A difference in χ².


@dataclass(frozen=True)
class Rounds:
    """Each of `sets` is the bodies of one hypothesis."""

    fitter: Fitter
    search: Search
    sets: Sequence[Sequence[Body]]

    @np.errstate(all="ignore")  # A trial step may leave the model's range, and is then refused.
    def fits(self, values: Floats, hints: Hints, search: bool) -> Fit:
        """(row, hypothesis). A hint with a finite cost is tried beside what a search finds.

        Only rows that no set explains get the thorough search. With no `search`, also the usual.
        """
        fits = self._round(values, hints, thorough=False, search=search)
        for thorough in [True] if search else [False, True]:
            lost = ~fits.explained.any(axis=1) & np.isfinite(values).any(axis=1)
            if len(rows := np.flatnonzero(lost)):
                again = self._round(values[rows], [None] * len(hints), thorough, search=True)
                gain = 2 * (again.evidence - fits.evidence[rows])
                row, hypothesis = np.nonzero(again.explained | ~(gain < _FAR_BETTER))
                fits = fits.with_rows((rows[row], hypothesis), again[row, hypothesis])
        return fits

    def _round(self, values: Floats, hints: Hints, thorough: bool, search: bool) -> Fit:
        # Where nothing tells the drive's phase, the readings may have either sign.
        model, rounds = self.fitter.model, []
        for sign in [1.0] if model.observer.knows_sign or model.magnitudes else [1.0, -1.0]:
            found = self._shortlisted(sign * values, hints, thorough, search)
            pairs = list(zip(self.sets, found, strict=True))
            least = np.min([it.cost.min(axis=1) for bodies, it in pairs if bodies], axis=0)
            fits = [self.fitter.fitted(sign * values, *it, least)[:, None] for it in pairs]
            rounds.append(joined(fits, axis=1))
        better = rounds[-1].evidence > rounds[0].evidence
        return rounds[0].with_rows(better, rounds[-1][better])

    def _shortlisted(
        self, values: Floats, hints: Hints, thorough: bool, search: bool
    ) -> list[Guesses]:
        """Each set's candidates. A lone body that fits far worse than another gets a glance."""
        lone = {at: it[0] for at, it in enumerate(self.sets) if len(it) == 1}
        glances = {at: self.search.glance(values, it) for at, it in lone.items() if len(lone) > 1}
        limit = close_to(np.min([it.cost for it in glances.values()] or [np.zeros(1)], axis=0))
        limit, rows, found = close_to(limit) if thorough else limit, np.arange(len(values)), []
        for at, (bodies, hint) in enumerate(zip(self.sets, hints, strict=True)):
            close = np.flatnonzero(~(glances[at].cost > limit)) if at in glances else rows
            if not len(close):
                found.append(glances[at][:, None])
                continue
            own = self._candidates(values[close], bodies, hint and hint[close], thorough, search)
            if at in glances:
                own = glances[at][np.tile(rows[:, None], own.cost.shape[1])].with_rows(close, own)
            found.append(own)
        return found

    def _candidates(
        self,
        values: Floats,
        bodies: Sequence[Body],
        hints: Guesses | None,
        thorough: bool,
        search: bool,
    ) -> Guesses:
        model, shape = self.fitter.model, (len(values), 1)
        if not bodies:
            there = np.zeros((*shape, len(model.bodies)), bool)
            return Guesses(np.zeros((*shape, len(model.fitted))), there, np.zeros(shape))
        if hints is not None and not search:
            return replace(hints, cost=np.zeros(len(values)))[:, None]
        size = sum(len(it.columns) for it in bodies)
        hard = values.shape[1] - size < _AMPLE or (model.has_mirror and not model.question.classes)
        tries = min(_MANY_TRIES, 3 * size) if hard else _FEW_TRIES
        tries = max(tries, _SEVERAL_TRIES * (len(bodies) > 1))
        tries += thorough * _MANY_TRIES // len(bodies)
        found = self.search.minima(values, bodies, tries, thorough)
        if hints is None:
            return found
        ends = self.search.descended(values, bodies, hints)
        return joined([found, replace(ends, cost=ends.cost + hints.cost)[:, None]], axis=1)
