"""`predict` by a fit: from a recording to each hypothesis's fit, and from the best to answers."""

import itertools
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from solvers.methods.answers import Answers, checked_answers
from solvers.methods.fitting.bodies import Body
from solvers.methods.fitting.fit import Fit, Fitter
from solvers.methods.fitting.rivals import Rivals
from solvers.methods.fitting.rounds import Rounds
from solvers.methods.fitting.search import Guesses, Search
from solvers.methods.fitting.shared_faults import shown_by_many, shown_together
from solvers.methods.maps import source_map
from solvers.methods.model.asked import Asked
from solvers.methods.model.background import Background, EmptyTwin
from solvers.methods.model.errors import Errors
from solvers.methods.model.model import Model
from solvers.noise.reasons import Reason
from solvers.optimise.rows import in_blocks, joined
from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError

_VALUES_AT_ONCE = 100_000
_MOST_HYPOTHESES = 64
_PRIOR_DRAWS = 4096
_EMPTY_RUNS = 128


class Hypotheses:
    """The sets of bodies that a run may hold, and all else that is the same for every unit."""

    def __init__(self, model: Model) -> None:
        self.model, self.twin, question = model, EmptyTwin(model), model.question
        self.errors = Errors(model)
        self.rivals = Rivals(model, self.errors)
        self.asked = asked = Asked(model)
        choices = list(itertools.product(*(it.sources for it in question.targets if it.sources)))
        if len(choices) > _MOST_HYPOTHESES:
            raise InputError(
                f"physics tries at most {_MOST_HYPOTHESES} sets of sources, not {len(choices)}"
            )
        self.bodies = [
            [Body.of(asked, name, first=not at) for at, name in enumerate(names or [None])]
            for names in choices
        ]
        if question.by is not None and len(question.classes) > 2:
            self.bodies = [
                [Body.of(asked, question.sources[0], it)] for it in range(1, len(question.classes))
            ]
        self.log_shares = np.zeros(len(self.bodies))
        if question.classes:
            self.bodies.insert(0, [])
            counts = np.bincount(model.classified(_PRIOR_DRAWS)[2], minlength=len(self.bodies))
            self.log_shares = np.log((counts + 1e-3) / _PRIOR_DRAWS)
        clutter = [Body.of(asked, name, first=False) for name in model.clutter]
        self.bodies = [[*own, *clutter] for own in self.bodies]


hypotheses_of = lru_cache(maxsize=4)(Hypotheses)


class Unit:
    def __init__(self, model: Model, calibration: xr.Dataset | None) -> None:
        self.model, self.shared = model, hypotheses_of(model)
        self.background = Background(self.shared.twin, calibration)
        self._calibrated = calibration is not None and calibration.sizes["run"] > 0
        # A class may outlast a background, and far clutter that a fit misses looks like one.
        self._shares_faults = not (model.nominal_question.classes or model.clutter)
        self._rounds: dict[int, Rounds] = {}

    def predict(self, recording: xr.Dataset, start: Any = None) -> Answers:
        """`start` holds another method's answers, which are tried beside the search's own."""
        model, given = self.model, {}
        if start is not None:
            given = checked_answers(model.nominal, recording, start)
        residuals, clipped = self.background.residuals(recording)
        values = model.values_of(residuals)
        speeds = self.shared.twin.speed_groups(recording["length"].values)
        fits = self.fits(values, speeds, {} if model.nominal_question.per_sample else given)
        ok = (fits.code[:, 0] == Reason.OK) & (fits.evidence.argmax(axis=1) == 0)
        if self._shares_faults and ok.any():
            ok &= speeds == (speed := int(np.bincount(speeds[ok]).argmax()))
            fitter, bodies = self.rounds(speed).fitter, self.shared.bodies[0]
            fault = shown_together(fitter, bodies, values[ok], fits[ok, 0])
            fits.code[fits.code == Reason.OK] = fault
        return self.answers(fits, recording, np.isnan(values).all(axis=1), clipped)

    def rounds(self, speed: int) -> Rounds:
        if speed not in self._rounds:
            model, shared, empty = self.model, self.shared, None
            if model.observer.stations > 1 and not (self._calibrated or model.magnitudes):
                runs, lengths = shared.twin.runs(True, 1)
                own = runs[shared.twin.speed_groups(lengths) == speed][:_EMPTY_RUNS]
                empty = own - runs.mean(axis=0) if len(own) > 4 else None
            noise = model.noise_of(self.background.covariance(speed))
            fitter = Fitter(shared.asked, shared.errors, shared.rivals, noise, empty)
            self._rounds[speed] = Rounds(fitter, Search(model, noise), shared.bodies)
        return self._rounds[speed]

    def fits(self, values: Floats, speeds: Ints, given: Answers, search: bool = True) -> Fit:
        """(row, hypothesis). Only rows that none explains are searched again, or at all."""
        blocks, parts = [], []
        for speed in np.unique(speeds):
            blocks += in_blocks(np.flatnonzero(speeds == speed), _VALUES_AT_ONCE // values.shape[1])
        for rows in blocks:
            own = {key: it[rows] for key, it in given.items()}
            hints = [self.hints(bodies, own) for bodies in self.shared.bodies]
            parts.append(self.rounds(speeds[rows[0]]).fits(values[rows], hints, search))
        return joined(parts)[np.argsort(np.concatenate(blocks))]

    @np.errstate(all="ignore")
    def hints(self, bodies: list[Body], given: Answers) -> Guesses | None:
        """The coordinates nearest to another method's answers. A missing one costs infinity."""
        model, numbers = self.model, self.model.question.numbers
        own = [it for it in bodies if it.name not in model.clutter]
        if not own or len(own) < len(bodies) or not ("position" in given or (numbers and given)):
            return None
        if numbers:
            told = np.stack(
                [given[it.name].reshape(len(given[it.name]), -1)[:, :1] for it in numbers], 2
            )
        else:
            position = given["position"].reshape(len(given["position"]), -1, 3)
            axis = given.get("moment", given.get("axis", np.nan * position)).reshape(position.shape)
            told = np.stack([position, axis / np.linalg.norm(axis, axis=2, keepdims=True)], axis=2)
        if told.shape[1] < len(own):
            return None
        rows, first = len(told), told[:, : len(own)] if numbers else told[:, : len(own), 0]
        usable, x = (abs(first) < 1e9).all(axis=(1, 2)), np.zeros((rows, len(model.fitted)))
        for at, body in enumerate(own if usable.any() else []):
            x[usable] += body.matched(body.as_traits(told[usable, at]))
        there = np.tile(np.any([it.there for it in own], axis=0), (rows, 1))
        return Guesses(x, there, np.where(usable, 0, np.inf))

    @np.errstate(all="ignore")
    def answers(self, fits: Fit, recording: xr.Dataset, unread: Any, clipped: Bools) -> Answers:
        model, rows = self.model, np.arange(len(unread))
        scores = fits.evidence + self.shared.log_shares
        # A target's pose is given even where none is likelier.
        first = int(bool(model.nominal_question.classes))
        chosen = fits[rows, scores.argmax(axis=1)]
        found = fits[rows, first + scores[:, first:].argmax(axis=1)]
        answers = self.shared.asked.of_runs(
            found.x, found.there, None if first else found.covariance, recording
        )
        if model.nominal_question.map_area is not None and not model.nominal_question.per_sample:
            draw = model.operator.draw(model.given(found.x, found.there))
            answers["map"] = source_map(model.nominal, draw.sources[model.bodies[0]].source)
        if model.nominal_question.classes:
            shares = self.shared.log_shares[1:]
            del answers["covariance"]  # `ok` speaks of the class, which a mirror image shares.
            answers["evidence"] = (
                logsumexp(scores[:, 1:], axis=1) - logsumexp(shares) - fits.evidence[:, 0]
            )
            answers["probabilities"] = softmax(scores, axis=1)
            answers["class"] = 1.0 * scores.argmax(axis=1)
        for values in answers.values():
            values[unread] = np.nan
        code = shown_by_many(chosen) if self._shares_faults else chosen.code
        return answers | self.shared.asked.verdict(code, chosen.sensor, clipped)
