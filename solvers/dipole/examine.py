"""The compiled dipole fit of a row, with its whole diagnosis.

It starts from a given place or the best of a few, and says whether that is enough. If not, a search
finds other minima and a further dipole, and the row comes back with what that search `told`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.dipole import evidence, kernels
from solvers.dipole.kernels import WEIGHTS, kernel, step
from solvers.dipole.layout import Geometry
from solvers.noise import reasons
from solvers.noise.judge import EVIDENCE, judge, leave_out, log_p_value, significance
from solvers.noise.model import EXACT
from solvers.noise.reasons import Reason
from twin.numerics.arrays import Bools, Floats, Ints

_MISSING, _COLLINEAR, _CLIPPED, _FAULTY, _SECOND, _SIMPLE, _, _NO_SOURCE = range(1, 9)
_EXCESS, _PRIOR, _AMBIGUOUS, _LOOSE, _IMPLAUSIBLE = range(Reason.EXCESS, Reason.DISAGREES)
_LARGEST_MOMENT = reasons.PLAUSIBLE["moment"][1]
_GLOBAL = 0.01  # With three-axis sensors and no background, false minima have a larger misfit.
RATIO, LEVEL, WIDENING = range(3)


class Task(NamedTuple):
    """A `Problem` without its rows, and the options of its fit."""

    mirror: Floats
    basis: Floats
    prior: Floats
    offsets: Floats
    noise_known: bool
    tolerance: float
    shape_known: bool = False
    """Whether the caller allows for round magnets' shape, which a recording shows far better."""


class Examined(NamedTuple):
    """Each row's results. Positions and moments (row, dipole, 3) go in as the start, or as NaN."""

    position: Floats
    moment: Floats
    covariance: Floats
    residual: Floats
    amounts: Floats
    misfit: Floats
    code: Ints
    sensor: Ints
    settled: Bools
    weights: Floats
    noise: Floats
    """(row, 3): the errors' ratio, their level, and the covariance over that of white noise."""

    @classmethod
    def empty(cls, rows: int, count: int, patterns: int, channels: int) -> "Examined":
        return cls(
            position=np.empty((rows, count, 3)),
            moment=np.zeros((rows, count, 3)),
            covariance=np.empty((rows, 6 * count, 6 * count)),
            residual=np.empty((rows, channels)),
            amounts=np.empty((rows, patterns)),
            misfit=np.empty(rows),
            code=np.empty(rows, np.int64),
            sensor=np.empty(rows, np.int64),
            settled=np.empty(rows, bool),
            weights=np.empty((rows, channels)),
            noise=np.zeros((rows, 3)),
        )

    def of_rows(self, rows: Ints | slice) -> "Examined":
        arrays: list[Any] = [values[rows] for values in self]
        return Examined(*arrays)

    def in_order(self, order: Ints) -> "Examined":
        """With each row's dipoles in its `order` (row, dipole)."""
        rows = np.arange(len(order))[:, None]
        entries = (6 * order[..., None] + np.arange(6)).reshape(len(order), 6 * order.shape[1])
        covariance = self.covariance[rows[..., None], entries[..., None], entries[:, None]]
        return Examined(self.position[rows, order], self.moment[rows, order], covariance, *self[3:])


class Scratch(NamedTuple):
    now: Floats
    designs: Floats
    factors: Floats
    inverse: Floats
    known: Floats
    work: Floats
    evidence: Floats

    @classmethod
    def empty(cls, count: int, patterns: int, channels: int, priors: int) -> "Scratch":
        new, size, rows = np.empty, patterns + 6 * count, patterns + 11 * count + 1
        return cls(
            *(new(size), new((2, rows, channels + 4 * priors)), new((2, rows, rows))),
            *(new((size, size)), new((patterns + 1, channels))),
            *(new((kernels.WORK_ROWS, channels)), new(EVIDENCE)),
        )


@kernel
def examine(
    array: Geometry,
    task: Task,
    values: Floats,
    weights: Floats,
    told: Floats,
    follow: bool,
    out: Examined,
    scratch: Scratch,
) -> None:
    """`told` is empty or (row, 3): the share of the cost that one more dipole leaves, the share by
    which the best minimum elsewhere exceeds it, and whether the sensors clip.

    To `follow` is to fit under the `out.noise` of an earlier row, and skip the rivals. The test
    of several magnets' size is slow, so then it is skipped too, and its widening is carried over.
    """
    now, tests, work = scratch.now, scratch.evidence, scratch.work
    first, count = len(task.basis), out.position.shape[1]
    linear = first + 3 * count
    for row in range(len(values)):
        present, lost, rms = kernels.load(values, weights, row, work)
        dof = float(present - len(now))
        for k in range(len(task.prior)):
            dof += (task.prior[k, 1] > 0) + 3 * (task.prior[k, 5] > 0)
        for i in range(3 * count):
            now[first + i] = out.moment[row, i // 3, i % 3]
            now[linear + i] = out.position[row, i // 3, i % 3]
        for reason in range(len(tests)):
            _note(tests, reason, 0.0, 0.0, 0.0, 0.0)
        noise = out.noise[row]
        if not follow:
            noise[RATIO], noise[LEVEL] = 0.0, 1.0 if task.noise_known else 0.01 * rms
        for again in (False, True):
            cost, rested, null, misfit = _fit(array, task, dof, noise, scratch)
            _note(tests, _EXCESS, cost, dof, 1.0, misfit)
            if again:
                break
            unweighted = misfit
            plain = task.noise_known and noise[RATIO] == 0
            plain = plain and significance(tests, _EXCESS, cost, dof, EXACT, 0.0) <= 0
            close = misfit < (_GLOBAL if plain and array.each == 3 and not first else reasons.CLOSE)
            if follow or plain or misfit < reasons.CLOSE:
                break
            spare = scratch.designs[0], scratch.designs[1], scratch.factors[1], work
            noise[RATIO] = evidence.likeliest_ratio(array.each, len(now), dof, *spare)
            if noise[RATIO] == 0:
                break
        _write(first, row, scratch, out)

        tests[_MISSING, 0], tests[_COLLINEAR, 0] = lost >= 0, array.collinear
        _note(tests, _LOOSE, _looseness(array, task, rested, scratch), 1.0, 1.0, 0.0)
        for k in range(first, linear, 3):
            tests[_IMPLAUSIBLE, 0] += kernels.length(now, k) > _LARGEST_MOMENT
        shifted = (count == 1 or not follow) and _test_extent(
            array, task, cost, dof, misfit, scratch
        )
        sensor, suspect = -1, False
        if not follow and (len(task.prior) > 0 or len(told) > 0 or not close):
            tries = reasons.SEARCHED_PLACES if misfit > task.tolerance else 1.0
            _note(tests, _NO_SOURCE, null - cost, 6.0 * count, tries, misfit)
            sensor, suspect = _test_rivals(array, task, cost, dof, misfit, scratch)
            if len(told):
                _note_told(told[row], cost, dof, misfit, tests)
        if close and misfit < reasons.CLOSE:  # So small a rival moves the answer little.
            tests[_FAULTY, 1] = tests[_FAULTY, 0] = tests[_SECOND, 1] = tests[_SECOND, 0] = 0.0

        code, variance = judge(tests, cost, dof, EXACT * plain, task.tolerance)
        if plain and _FAULTY <= code < _NO_SOURCE:  # The sensors' errors may still explain it.
            code, variance = judge(tests, cost, dof, 0.0, task.tolerance)
        if task.noise_known and not plain and misfit > task.tolerance and not 0 < code < _EXCESS:
            code = _EXCESS
        white = 1.0 if plain else cost / dof
        variance = white * noise[WIDENING] if follow else variance
        spread = _covariance(variance, shifted, scratch, row, out)
        noise[WIDENING], out.misfit[row] = (variance if count == 1 else spread) / white, misfit
        out.code[row] = code
        out.sensor[row] = lost // array.each if lost >= 0 else sensor if code == _FAULTY else -1
        # With few readings to spare, a wrong position can fit closely too.
        quiet = misfit < task.tolerance and dof >= 2 * reasons.SPARE and not suspect
        quiet &= misfit > unweighted / 3  # Or the weights were chosen in a wrong minimum.
        out.settled[row] = code == 0 and dof >= reasons.SPARE - 1 and (close or quiet)
        if not (misfit < np.inf and dof >= 0):  # With no signal there is no best fit at all.
            for i in range(3 * count):
                out.position[row, i // 3, i % 3] = out.moment[row, i // 3, i % 3] = np.nan


@step
def _note(tests: Floats, reason: int, gain: float, terms: float, tries: float, size: float) -> None:
    tests[reason, 0], tests[reason, 1], tests[reason, 2] = gain, terms, tries
    tests[reason, 3], tests[reason, 4] = size, 0.0


@step
def _fit(
    array: Geometry, task: Task, dof: float, noise: Floats, scratch: Scratch
) -> tuple[float, bool, float, float]:
    """The cost, whether the descent came to rest, the cost with no dipole, and the misfit."""
    now, known, work = scratch.now, scratch.known, scratch.work
    design, factor, at = scratch.designs[0], scratch.factors[0], len(now) - 3
    if noise[RATIO] > 0:
        evidence.shrinking(array.each, noise[RATIO], work)
        for c in range(work.shape[1]):
            work[WEIGHTS, c] *= work[5, c]
    null = evidence.without_background(task.basis, known, work)
    # With no start, try the middle of an array that has one, and then the best of a few places.
    scans, iterations = 0, 80
    if math.isnan(now[at]):
        scans, iterations = 1 + array.encloses, 16 if array.encloses else 30
        now[at], now[at + 1], now[at + 2] = array.centre[0], array.centre[1], array.centre[2]
    cost, rested = np.inf, False
    for _ in range(6):
        if scans == 1:
            kernels.weigh(array.axes, work, work)
            best = evidence.best_place(
                array.points, array.coarse, array.centre, known, len(task.basis), work
            )[1]
            for i in range(3):
                now[at + i] = array.centre[i] + array.coarse[best, i]
        given = array.points, array.axes, task.mirror, task.basis, task.prior, noise[LEVEL]
        cost, rested = kernels.descend(*given, iterations, now, design, factor, work)
        scans, iterations = scans - 1, 30
        if scans == 1 and not (rested and cost < 0.01 * null):
            continue
        # A prior counts against the noise, which only the fit shows.
        level, scans = max(math.sqrt(cost / dof), 1.0 * task.noise_known), 0
        steady, noise[LEVEL] = 0.7 < level / noise[LEVEL] < 1.4, level
        if steady or not (len(task.prior) and level > 0):
            break
    square = evidence.signal_level(task.basis, array.each, now, known, work)
    return cost, rested, null, math.sqrt(cost / dof / square)


@step
def _write(first: int, row: int, scratch: Scratch, out: Examined) -> None:
    now, design, work, count = scratch.now, scratch.designs[0], scratch.work, out.position.shape[1]
    kernels.invert(scratch.factors[0], scratch.inverse)
    for i in range(first):
        out.amounts[row, i] = now[i]
    for i in range(3 * count):
        out.moment[row, i // 3, i % 3] = now[first + i]
        out.position[row, i // 3, i % 3] = now[first + 3 * count + i]
    for c in range(work.shape[1]):
        out.weights[row, c] = work[WEIGHTS, c]
        out.residual[row, c] = design[len(design) - 1, c] / work[WEIGHTS, c]


@step
def _looseness(array: Geometry, task: Task, rested: bool, scratch: Scratch) -> float:
    inverse, size, worst = scratch.inverse, len(scratch.now), 0.0
    linear = (size + len(task.basis)) // 2
    for at in range(linear, size, 3):
        reach = evidence.reach(array.points, array.each, scratch.now, linear, at)
        error = math.sqrt(inverse[at, at] + inverse[at + 1, at + 1] + inverse[at + 2, at + 2])
        # A nearly uniform field sends the fit off towards infinity.
        worst = max(worst, error / reach if rested and reach < 1e3 * array.radius else np.inf)
    return worst


@step
def _test_extent(
    array: Geometry, task: Task, cost: float, dof: float, misfit: float, scratch: Scratch
) -> bool:
    """Whether the magnets' size counts. If so, factors[1, 0] holds how it may move the unknowns."""
    now, design, factor = scratch.now, scratch.designs[0], scratch.factors[0]
    terms, tests = len(design) - 1 - len(now), scratch.evidence
    if dof < terms + 2:
        return False
    given = array.points, array.each, len(task.basis), now, design, factor, scratch.work
    gain, pattern, last = evidence.extent(*given), scratch.factors[1, 1], len(design) - 1
    # A shape that alone takes half the tolerance has outgrown the second-order account of it.
    size = 2 * misfit if cost - gain < reasons.DECISIVE * cost else misfit
    _note(tests, _SIMPLE, gain, float(terms), 1.0, size)
    first, linear = len(task.basis), (len(now) + len(task.basis)) // 2
    amount, information = evidence.round_extent(first, now, factor, pattern)
    left = max(cost - amount**2 * information, 1e-12 * cost)
    # Most magnets are round. The other shapes are so poorly seen that they must be decisive.
    if cost - gain > reasons.DECISIVE * left or dof < 2 * terms:
        if task.shape_known:
            return False
        distance = evidence.reach(array.points, array.each, now, linear, linear)
        variance = left / (dof - 1) / information
        amount = evidence.likely_extent(amount, variance, kernels.length(now, first), distance)
        if not amount > 0:
            return False
        for i in range(len(now), last):
            factor[last, i] = amount * pattern[i]
    kernels.back_solve(factor, 0, last, scratch.factors[1, 0])
    return True


@kernel
def _test_rivals(
    array: Geometry, task: Task, cost: float, dof: float, misfit: float, scratch: Scratch
) -> tuple[int, bool]:
    """Note a faulty sensor, a strained prior and a second source. It spoils the design.

    Gives the sensor to blame, and whether the row needs a closer look than this.
    """
    design, spare = scratch.designs[0], scratch.designs[1]
    tests, work = scratch.evidence, scratch.work
    size, channels, each = len(scratch.now), work.shape[1], array.each
    evidence.orthonormalise(design, size)
    residual, span, sensor, least = design[len(design) - 1], design[:size], -1, np.inf
    for blocks in (array.singles, array.units):
        gain, group, error = leave_out(residual, span, blocks, spare)
        log_p = log_p_value(gain, float(blocks.shape[1]), cost, dof, 0.0) + math.log(len(blocks))
        if group >= 0 and log_p < least:
            sensor, least, square = group * blocks.shape[1] // each, log_p, 0.0
            for c in range(sensor * each, (sensor + 1) * each):
                square += (work[kernels.VALUES, c] * work[WEIGHTS, c]) ** 2
            # The worst of many sound sensors may be off by twice what they are on average.
            share = error / math.sqrt(square) / 2
            _note(tests, _FAULTY, gain, float(blocks.shape[1]), float(len(blocks)), share)
    for c in range(channels, design.shape[1]):
        untold = 1.0
        for i in range(size):
            untold -= span[i, c] ** 2
        gain = max(residual[c] ** 2 / max(untold, 1e-6), tests[_PRIOR, 0])
        _note(tests, _PRIOR, gain, 1.0, float(design.shape[1] - channels), np.nan)

    worst, most = 0, 0.0
    for c in range(channels):
        if abs(residual[c]) > most * work[WEIGHTS, c]:
            worst, most = c, abs(residual[c]) / work[WEIGHTS, c]
    for i in range(3):
        spare[0, i] = array.points[i, worst]
    gain = evidence.best_place(array.points, array.screen, spare[0], design, size, work)[0]
    _note(tests, _SECOND, gain, 3.0, float(len(array.screen)), misfit)
    # So few places explain far less than a fit of the second source would, but over half of it.
    # With few readings noise often does too, so a small residual must also be unlikely.
    p_value = math.exp(log_p_value(gain, 3.0, cost, dof, 0.0)) * len(array.screen)
    suspect = gain > cost / 2 and (misfit > _GLOBAL or p_value < 0.05)
    return sensor, suspect or evidence.tied_extremes(task.offsets, work) > 1


@step
def _note_told(told: Floats, cost: float, dof: float, misfit: float, tests: Floats) -> None:
    left, tests[_CLIPPED, 0] = told[0], told[2]
    _note(tests, _AMBIGUOUS, told[1] * cost, 1.0, 1.0, misfit)
    if left <= 1:
        _note(tests, _SECOND, (1 - left) * cost, 6.0, 5.0, misfit)
    # A second dipole can also mimic a long magnet or one faulty sensor, which are simpler accounts.
    is_long = 1 - tests[_SIMPLE, 0] / cost < 2 * (1 - tests[_SECOND, 0] / cost) + 0.03 < 1
    is_faulty = (1 - tests[_FAULTY, 0] / cost) * dof < reasons.DECISIVE * (dof - tests[_FAULTY, 1])
    if is_long or (is_faulty and significance(tests, _FAULTY, cost, dof, 0.0, np.inf) > 0):
        _note(tests, _SECOND, 0.0, 0.0, 0.0, 0.0)


@step
def _covariance(variance: float, shifted: bool, scratch: Scratch, row: int, out: Examined) -> float:
    """Each dipole's position, then its moment. Gives the factor by which the positions' grew."""
    inverse, shift, count = scratch.inverse, scratch.factors[1, 0], out.position.shape[1]
    first, before, after = len(inverse) - 6 * count, 0.0, 0.0
    for i in range(6 * count):
        a = first + 3 * (i // 6 + count * (i % 6 < 3)) + i % 3
        for k in range(count):
            for j in range(6):
                b = first + 3 * (k + count * (j < 3)) + j % 3
                added = shift[a] * shift[b] if shifted else 0.0
                out.covariance[row, i, 6 * k + j] = variance * inverse[a, b] + added
        if i % 6 < 3:
            before, after = before + inverse[a, a], after + out.covariance[row, i, i]
    return after / before
