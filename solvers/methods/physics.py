"""`physics`: for each question, the method that the nominal bench itself implies.

A run is averaged into stations, and the background is taken off: the mean of the unit's empty runs,
or else that of the nominal twin. The unknowns are the target's drawn numbers, any other that
changes the signal greatly, and the clutter. A search starts from those draws of the prior whose
signals look most like the readings. The final fit weighs the readings by the errors that the bench
has at that pose. If the diagnosis finds them unexplained, a wider search follows.
"""

from functools import lru_cache

import xarray as xr

from solvers.methods import Predict, across_units
from solvers.methods.answers import question_of
from solvers.methods.fitting.tracks import Tracks
from solvers.methods.fitting.unit import Unit
from solvers.methods.matching.classify import classify, keeps_its_look
from solvers.methods.model.model import Model
from solvers.methods.needle import FromNeedle
from solvers.optimise.blas import one_thread
from twin.bench.bench import Bench

# Setting these up is slow, and they serve every unit of a bench.
_model, _from_needle = lru_cache(maxsize=4)(Model), lru_cache(maxsize=4)(FromNeedle)


@across_units
def physics(bench: Bench, calibration: xr.Dataset | None = None) -> Predict:
    """Fit or match the bench's own model, weighing each reading by the errors that it states.

    Where a modulated target is read in several sweeps, it uses each sensor's magnitude alone.
    """
    return one_thread()(_for_question(bench.nominal(), calibration, signed=False))


@across_units
def physics_signed(bench: Bench, calibration: xr.Dataset | None = None) -> Predict:
    """`physics`, with the lock-in's signs too. It needs one phase reference for all sweeps."""
    return one_thread()(_for_question(bench.nominal(), calibration, signed=True))


@one_thread()
def _for_question(bench: Bench, calibration: xr.Dataset | None, signed: bool) -> Predict:
    question = question_of(bench)
    if question.counted and bench.rig.moves:
        from solvers.methods.survey import survey_method

        return survey_method(bench, calibration)
    if not (bench.magnetometers or bench.lock_ins):
        return _from_needle(bench).predict
    model = _model(bench, signed or bool(question.classes))
    if model.frozen:
        return Tracks(model, calibration).predict
    if question.margin is not None or (question.classes and keeps_its_look(model)):
        return classify(model, calibration)
    return Unit(model, calibration).predict
