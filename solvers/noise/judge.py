"""The arithmetic of the diagnosis for one row, compiled so that compiled fits can share it.

Each test is an account of the readings that rivals the fit. Its row of `evidence` holds the χ² that
it would gain, its number of terms, how many like it were tried, its size as a share of the
signal (NaN if no size is tolerated), and the squared distance in χ² by which it would move the
answer. A row with no terms is a plain flag, raised by any gain.
"""

import math

import numpy as np

from solvers.noise import reasons
from solvers.noise.reasons import FALSE_ALARMS, Reason
from twin.compiled import bare
from twin.numerics.arrays import Floats

EVIDENCE = (len(Reason), 5)

_LOG_RATES = np.log([FALSE_ALARMS.get(reason, 1.0) for reason in Reason])
_FAULTY, _SECOND, _SIMPLE, _BACKGROUND, _NO_SOURCE, _STRUCTURE, _EXCESS, _PRIOR = range(
    Reason.FAULTY_SENSOR, Reason.AMBIGUOUS
)
_AMBIGUOUS, _LOOSE = int(Reason.AMBIGUOUS), int(Reason.LOOSE)


@bare
def log_p_value(gain: float, terms: float, cost: float, dof: float, noise_dof: float) -> float:
    """ln of how often noise lets `terms` more unknowns take `gain` off a `cost` with `dof`.

    This is the F-test, which becomes the χ² test as the noise's scale becomes known. SciPy's
    incomplete beta function cannot be called from cached code, and underflows.
    """
    a, b = (noise_dof + dof - terms) / 2, terms / 2
    taken = min(gain / (noise_dof + cost), 1 - 1e-16)
    if not (a > 0 and b > 0 and gain > 0 and taken > 0):
        return 0.0
    front = a * math.log1p(-taken) + b * math.log(taken)
    front += math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    in_tail = taken > (b + 1) / (a + b + 2)
    a, b, x = (a, b, 1 - taken) if in_tail else (b, a, taken)
    # The continued fraction of DLMF 8.17.22, by Lentz's method.
    upper, lower, fraction = 1.0, 0.0, 1.0
    for step in range(1, 20_000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m))
        term /= (a + step - 1) * (a + step)
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        fraction *= upper * lower
        if step % 2 and abs(upper * lower - 1) < 1e-9:
            break
    share = front - math.log(a * fraction)
    return share if in_tail else math.log1p(-math.exp(share))


@bare
def significance(
    evidence: Floats, reason: int, cost: float, dof: float, noise_dof: float, tolerance: float
) -> float:
    """ln of a rival's false-alarm rate over its p-value: above 0 where it is significant."""
    gain, terms, tries, size, _ = evidence[reason]
    # Most gains lie within two standard deviations of what noise gives, and need no p-value.
    usual = (terms + math.sqrt(8 * terms)) * (noise_dof + cost - gain) / (noise_dof + dof - terms)
    if not (terms > 0 and gain > usual) or size < reasons.ROUNDING:
        return -np.inf
    allowed = _LOG_RATES[reason] - math.log(tries)
    if noise_dof == 0 and size > tolerance:
        allowed += math.log(reasons.SUSPECT)
    return float(allowed - log_p_value(gain, terms, cost, dof, noise_dof))


@bare
def judge(
    evidence: Floats, cost: float, dof: float, noise_dof: float, tolerance: float
) -> tuple[int, float]:
    """The reason, and the variance of a whitened reading that the covariance should take.

    LOOSE's gain is the error at unit variance, as a share of the length over which the model bends.
    """
    plain = (noise_dof + cost) / (noise_dof + dof)
    if noise_dof > 0:
        plain = max(plain, 1.0)
    variance, winner, most, independent = plain, 0, 0.0, dof
    for reason in (_STRUCTURE, _FAULTY, _SECOND, _SIMPLE, _BACKGROUND, _EXCESS, _PRIOR):
        level = significance(evidence, reason, cost, independent, noise_dof, tolerance)
        if level <= 0:
            continue
        gain, terms, _, size, shift = evidence[reason]
        decisive = (1 - gain / cost) * dof / (dof - terms) < reasons.DECISIVE
        # No real source quite follows a model, so that alone is no fault while it is small.
        decisive &= reason not in (_SIMPLE, _STRUCTURE)
        wins = noise_dof > 0 or decisive or not size <= tolerance
        if reason not in (_FAULTY, _PRIOR):
            # A tolerated rival's answer must stay within two standard deviations. Where that is
            # not known, the fit absorbs about as much of its pattern, term for term, as it leaves.
            variance = max(variance, shift / 4 if shift > 0 and not wins else gain / terms)
        if reason == _STRUCTURE:
            # Errors that follow a pattern count as fewer independent ones. Any rival says more.
            level, independent = 1e-9, dof if noise_dof > 0 else dof * plain / variance
        elif reason == _EXCESS and winner:  # A rival must also stand out of the larger noise.
            wins = significance(evidence, winner, cost, dof, 0.0, np.inf) <= 0
        if wins and level > most:
            winner, most = reason, level

    fewer = plain / variance if variance > plain else 1.0
    for reason in range(1, len(evidence)):
        gain, terms, tries, size, _ = evidence[reason]
        if not terms > 0:
            fails = gain > 0
        elif reason in (_NO_SOURCE, _AMBIGUOUS):
            # Here it is the fit that must gain clearly, on no source or on the other minimum.
            spare = (noise_dof + dof) * fewer + terms
            often = log_p_value(gain, terms, noise_dof + cost + gain, spare, 0.0)
            fails = gain != np.inf and often + math.log(tries) > _LOG_RATES[reason]
        elif reason == _LOOSE:
            fails = not gain * math.sqrt(variance) < reasons.APART
        elif reason == _EXCESS and noise_dof == 0:
            limit = max(reasons.HOPELESS, tolerance) if dof >= reasons.SPARE else tolerance
            fails = size > limit
        else:
            fails = reason == winner
        if fails or (reason == _EXCESS and not cost < np.inf):
            return reason, variance
    return 0, variance


@bare
def leave_out(
    pull: Floats, span: Floats, precision: Floats, work: Floats
) -> tuple[float, int, float]:
    """The most χ² that leaving out one group of readings gains, that group, and its error's size.

    With the whitener W, `pull` is Wᵀ·residual, `span` (k, n) is Wᵀ on orthonormal rows that span
    the Jacobian, and `precision` (group, size, size) holds the blocks of WᵀW. `work` is scratch of
    the shape (size, size + 1).
    """
    groups, size = precision.shape[:2]
    most, worst, square = 0.0, -1, 0.0
    for group in range(groups):
        first, gain = group * size, 0.0
        for i in range(size):
            for j in range(i, size):
                entry = precision[group, i, j]
                for k in range(span.shape[0]):
                    entry -= span[k, first + i] * span[k, first + j]
                work[i, j] = entry
            work[i, i] += 1e-9 * precision[group, i, i] + 1e-300
            work[i, size] = pull[first + i]
        for i in range(size):
            by_pivot = 1 / work[i, i]
            gain += work[i, size] ** 2 * by_pivot
            for j in range(i + 1, size):
                for k in range(j, size + 1):
                    work[j, k] -= work[i, j] * work[i, k] * by_pivot
        if gain > most:
            most, worst, square = gain, group, 0.0
            for i in range(size - 1, -1, -1):
                for j in range(i + 1, size):
                    work[i, size] -= work[i, j] * work[j, size]
                work[i, size] /= work[i, i]
                square += work[i, size] ** 2
    return most, worst, math.sqrt(square)


@bare
def judge_rows(
    evidence: Floats, cost: Floats, dof: Floats, noise_dof: float, tolerance: float, out: Floats
) -> None:
    for row in range(len(cost)):
        out[0, row], out[1, row] = judge(evidence[row], cost[row], dof[row], noise_dof, tolerance)


@bare
def leave_out_rows(
    pull: Floats, span: Floats, precision: Floats, work: Floats, out: Floats
) -> None:
    for row in range(len(pull)):
        own = precision[row % len(precision)]
        out[0, row], out[1, row], _ = leave_out(pull[row], span[row], own, work)


@bare
def log_p_values(tests: Floats, noise_dof: float, out: Floats) -> None:
    """Of each row of gain, terms, cost and dof."""
    for row in range(len(tests)):
        gain, terms, cost, dof = tests[row]
        out[row] = log_p_value(gain, terms, cost, dof, noise_dof)
