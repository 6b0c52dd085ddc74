"""Refusing metal where its model does not hold.

For the mains, the 3% of eddy currents that may be left out is of the body's whole signal. Where
there is no noise to go by, as in a `Scene`, a thousandth of the field applied to the body stands in
for it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from twin.iron.base import Bodies, Iron, length
from twin.iron.coupling import Solution, count_runs, solutions
from twin.iron.eddies import ADVICE, NEGLECTED
from twin.iron.shaped_bodies import ShapedBodies
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.units import MU_0
from twin.sources.base import Source

Alternating = Sequence[tuple[float | Floats, Sequence[Source]]]

_MISFIT = 0.02  # of a body's response
_LINEAR = 0.75  # of the saturation polarisation: about the knee of mild steel's curve
_UNSEEN = 1e-3  # of the field applied to a body: stands for the noise at points that have none


class Readers(NamedTuple):
    """Where the field is read."""

    points: Floats  # [run, point, 3]
    noise: Floats | None  # the least field that shows, for all points or for each


def check_range(
    sources: Sequence[Source],
    alternating: Alternating = (),
    hum: Alternating = (),
    readers: Readers | None = None,
) -> list[Source]:
    """Raise `InputError` if the metal's model does not hold; else return `magnetise(sources)`.

    `sources` are the metal and all that is static, with the run as their first batch axis.
    `alternating` holds frequencies in Hz, each with the sources at their amplitude. `hum` is the
    same for fields, such as mains, that nobody picks out, and that count only beside the whole.
    Without `readers`, missing eddy currents are judged beside each body's whole signal alone.
    """
    irons = [source for source in sources if isinstance(source, Iron)]
    if not irons:
        return list(sources)
    waves = [*alternating, *hum]
    runs = count_runs([*sources, *(source for _, some in waves for source in some)])
    if runs == 1:
        runs = max((np.size(frequency) for frequency, _ in waves), default=1)
    static = _checked(Solution(sources, runs))
    polarisation, steady = _polarisation(static), static.per_body(_signal) if waves else None
    for index, (frequency, some) in enumerate(waves):
        laplace = np.broadcast_to(2j * np.pi * np.asarray(frequency), (1, runs))
        [(_, wave)] = solutions([*irons, *(it for it in some if not it.induced)], laplace)
        picked_out = readers is not None and index < len(alternating)
        _check_eddies(_checked(wave), readers, None if picked_out else steady)
        polarisation = polarisation + _polarisation(wave)
    _check_saturation(static, polarisation)
    return static.magnetised()


def check_wave(points: Floats, solution: Solution) -> None:
    """Refuse if one run's response to an alternating field would be wrong at the points."""
    _check_eddies(_checked(solution), Readers(points[None], None), None)


def _checked(solution: Solution) -> Solution:
    for group in solution.groups:
        group.look_closer(partial(solution.neighbours, group), solution.applied_to(group))
    solution.check_misfit(_MISFIT)
    return solution


def _polarisation(solution: Solution) -> Floats:
    return solution.per_body(lambda group: group.polarisation(solution.applied_to(group)))


def _signal(group: Bodies) -> Floats:
    """Return the size of each body's static response, as a moment; not 0 in a pure gradient."""
    mean = np.abs(group.polarisability).max(axis=-1).mean(axis=-1)
    return np.asarray(mean * group.strength / MU_0 + length(group.remanent))


def _check_saturation(static: Solution, polarisation: Floats) -> None:
    saturation = static.per_body(lambda group: group.stacked("saturation"))
    names = [(group, body) for group, bodies in static.members for body in bodies]
    for run, index in np.argwhere(polarisation > _LINEAR * saturation)[:1]:
        group, body = names[index]
        raise InputError(
            f"{group.describe(run, body)} would be near or past saturation: its polarisation "
            f"would reach {polarisation[run, index]:.3g} T, and the model is linear only up to "
            f"{_LINEAR:.0%} of its saturation of {saturation[run, index]:.3g} T"
        )


def _check_eddies(wave: Solution, readers: Readers | None, steady: Floats | None) -> None:
    """Refuse if missing eddy currents would show, beside both the body's signal and the noise.

    Neither comparison gets worse when the source is moved away.
    """
    [group] = wave.groups
    assert isinstance(group, ShapedBodies)
    angular = np.broadcast_to(np.abs(group.laplace), wave.runs)
    rates, missing = angular[:, None] * group.diffusion_time, np.zeros_like(group.unit)
    for kind, shape in enumerate(group.shapes):
        if not shape.conducts:
            missing[group.kind == kind] = shape.missing_eddies(rates[group.kind == kind])
    if not missing.any():
        return
    moment = missing * group.unit**3 * group.strength / MU_0
    share = moment / np.maximum(_signal(group) + (0 if steady is None else steady), 1e-300)
    for run, body in np.argwhere(share > NEGLECTED):
        if readers is not None:
            points = readers.points[run if len(readers.points) > 1 else 0]
            distances = np.maximum(length(points - group.centre[run, body]), group.unit[run, body])
            added = MU_0 * moment[run, body] / (2 * np.pi * distances**3)
            least = _UNSEEN * group.strength[run, body] if readers.noise is None else readers.noise
            if (added <= least).all():
                continue
        hertz = angular[run] / (2 * np.pi)
        raise InputError(
            f"eddy currents at {hertz:g} Hz would change the signal of {group.describe(run, body)} "
            f"by about {min(share[run, body], 1):.0%}. {ADVICE}"
        )
