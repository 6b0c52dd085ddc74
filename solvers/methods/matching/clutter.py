"""The bench's clutter: a source, other than the target, that moves between the runs of a unit."""

import heapq

import numpy as np

from solvers.methods.matching.cells import halves
from solvers.methods.model.model import Model
from solvers.noise.clutter import Clutter
from twin.numerics.arrays import Floats, Ints

_DRAWS, _REGIONS, _EXAMPLES = 32768, 128, 48


def clutter_of(model: Model) -> Clutter | None:
    """The strongest such source. Any other is left to the background's covariance."""
    if not model.clutter or model.observer.is_modulated:
        return None
    x = model.classified(_DRAWS)[0]

    def signals(name: str, draws: Ints) -> Floats:
        return model.signal(x[draws], np.equal([model.bodies], name))

    name = max(model.clutter, key=lambda it: np.median(abs(signals(it, np.arange(_EXAMPLES)))))
    there = model.prior(_DRAWS, []).sources[name].is_present
    if not there.any():
        return None
    every = model.given(x, np.ones((1, len(model.bodies)), bool))
    places = model.items(every)[:, model.bodies.index(name)]
    regions = _regions(np.flatnonzero(there), places, model.gap(places))
    examples = [signals(name, region[:_EXAMPLES]) for region in regions]
    counts = np.array([*map(len, regions), max(np.count_nonzero(~there), 1)])
    return Clutter(name, [*examples, 0 * examples[0]], counts / counts.sum())


def _regions(draws: Ints, places: Floats, distances: Floats) -> list[Ints]:
    """Halve whichever region looks widest from the sensors, as its signals differ most."""

    def entry(region: Ints) -> tuple[float, int, Ints]:
        width = places[region].std(axis=0).max() * (len(region) >= _EXAMPLES)
        return -width / max(distances[region].mean(), 1e-300), region[0], region

    heap = [entry(draws)]
    while len(heap) < _REGIONS and heap[0][0] < -1e-9:
        for half in halves(heapq.heappop(heap)[2], places):
            heapq.heappush(heap, entry(half))
    return [region for *_, region in heap]
