"""What an estimate says, beside the truth, for any question."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from magtwin.live.estimator import Estimate
from magtwin.live.targets import found_targets, given_class, true_places
from magtwin.scales import unit_for
from magtwin.wording import class_titles, measured
from solvers.methods.answers import Answers, question_of
from solvers.noise.reasons import Reason, words
from solvers.scores.numbers import wrapped
from twin.bench.bench import Bench
from twin.bench.question import Question
from twin.numerics.arrays import Floats

_NO_ANSWER = "no answer"
_OUTSIDE = "the target is outside the bench's region, for which the method was set up"


class TableRow(NamedTuple):
    quantity: str
    estimate: str
    truth: str = ""
    error: str = ""


def findings(bench: Bench, estimate: Estimate) -> list[TableRow]:
    """The first is the answer to the question; those after it add detail."""
    question = question_of(bench)
    return [
        *_class(bench, estimate),
        *_numbers(question, estimate),
        *_positions(question, estimate),
        *_direction(question, estimate),
    ] or [TableRow("Position", _NO_ANSWER)]


def trust(bench: Bench, estimate: Estimate) -> str:
    """Whether the estimate is to be trusted, and if not, why."""
    question, last = question_of(bench), estimate.last
    if findings(bench, estimate)[0].estimate == _NO_ANSWER:
        return f"no: {_reason(last) or 'the readings give no answer'}"
    if any(not np.isfinite(last.get(it.interval, 0)).all() for it in question.numbers):
        return f"no: {_reason(last) or 'the readings are too few for an interval'}"
    if np.ndim(last.get("ok", 0)):
        rows = [it.row for it in found_targets(question, estimate)]
        return f"{int(last['ok'][rows].sum())} of {len(rows)} targets"
    if not last.get("ok", 1):
        return f"no: {_reason(last) or 'the method gives no reason'}"
    if estimate.run.outside:
        return f"no: {_OUTSIDE}"
    return "yes" if "ok" in last else "the method does not say"


def _reason(last: Answers, row: int = 0) -> str:
    name, blamed = (
        str(np.take(last.get(key, ""), row, mode="clip")) for key in ("reason", "blamed")
    )
    if name.upper() not in Reason.__members__:
        return name
    return words(Reason[name.upper()], 0 if blamed else -1, [blamed])


def _class(bench: Bench, estimate: Estimate) -> Iterator[TableRow]:
    if not (titles := class_titles(bench)):
        return
    given, truth = given_class(estimate), estimate.truth.get("class")
    text = _NO_ANSWER if given is None else titles[given]
    if given is not None and "probabilities" in estimate.answers:
        # Among labels, a class is as likely as at its likeliest sample, and none as at its least.
        shares = np.ravel(estimate.answers["probabilities"][..., given])
        share = (np.fmax if given else np.fmin).reduce(shares)
        text += f", {'over 99%' if share > 0.99 else f'{share:.0%}'} likely"
    if truth is None:
        yield TableRow("Class", text)
    else:
        yield TableRow("Class", text, titles[truth], "none" if truth == given else "wrong class")


def _numbers(question: Question, estimate: Estimate) -> Iterator[TableRow]:
    for number in question.numbers:
        value, truth = estimate.last[number.name], estimate.truth.get(number.name)
        interval = estimate.last.get(number.interval, np.full(2, np.nan))
        title, known = (
            number.name.capitalize(),
            "" if truth is None else measured(truth, number.unit),
        )
        if not np.isfinite(value):
            yield TableRow(title, _NO_ANSWER, known)
            continue
        text = measured(value, number.unit)
        if np.isfinite(interval).all():
            text += f" (95%: {measured(interval, number.unit, ' to ')})"
        error = "" if truth is None else _error(wrapped(value - truth, number), number.unit)
        yield TableRow(title, text, known, error)


def _positions(question: Question, estimate: Estimate) -> Iterator[TableRow]:
    found, truths, last = found_targets(question, estimate), true_places(estimate), estimate.last
    places = np.reshape([it.position for it in found], (-1, 3))
    if question.counted:
        yield TableRow("Targets", str(len(found)), str(estimate.truth.get("count", "")))
    unit = unit_for(np.concatenate([places, truths]), "m")
    for own, target in enumerate(found):
        margins = 1.96 * np.sqrt(abs(np.diag(target.covariance)))
        text = _coordinates(target.position, margins, unit)
        if np.ndim(last.get("ok", 0)) and not last["ok"][target.row]:
            text += f"; not trusted: {_reason(last, target.row) or 'no reason given'}"
        finding = TableRow(f"Target {own + 1}" if question.several else "Position", text)
        if np.isfinite(miss := np.linalg.norm(target.position - target.truth)):
            truth = _coordinates(target.truth, np.nan, unit)
            finding = finding._replace(truth=truth, error=_error(float(miss), "m"))
        yield finding
    for place in truths if question.counted else ():
        if not any((it.truth == place).all() for it in found):
            yield TableRow("Missed", "", _coordinates(place, np.nan, unit))


def _direction(question: Question, estimate: Estimate) -> Iterator[TableRow]:
    axis, truth = estimate.last.get("axis"), estimate.truth.get("axis")
    if question.several or question.classes or axis is None or not np.isfinite(axis).all():
        return
    if not axis.any() or not found_targets(question, estimate):
        return
    axis = axis / np.linalg.norm(axis)
    if truth is None or not np.isfinite(truth).all():
        yield TableRow("Axis", _components(axis))
        return
    if not question.target.signed:
        axis = axis * np.copysign(1, axis @ truth)
    angle = np.arctan2(np.linalg.norm(np.cross(axis, truth)), axis @ truth)
    yield TableRow("Axis", _components(axis), _components(truth), _error(angle, "rad"))


def _components(axis: Floats) -> str:
    return ", ".join(f"{it:z.3f}" for it in axis)


def _coordinates(position: Floats, margins: Floats | float, unit: tuple[str, float]) -> str:
    name, size = unit
    digits = 2 if name == "mm" else 3
    texts = (
        f"{value:z.{digits}f}" + f" ± {margin:.{digits}f}" * bool(np.isfinite(margin))
        for value, margin in np.broadcast(position / size, margins / size)
    )
    return f"{', '.join(texts)} {name}"


def _error(value: Floats | float, unit: str) -> str:
    size = unit_for(value, unit)[1]
    return measured(float(f"{np.abs(value) / size:.2g}") * size, unit)
