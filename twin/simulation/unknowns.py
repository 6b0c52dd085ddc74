"""A bench's drawn numbers as the coordinates of a fit, each with a standard normal prior."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from twin.bench.apparatus import parts_of
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.bench.procedure import Procedure
from twin.numerics.arrays import Bools, Floats, Ints
from twin.numerics.randomness import LEVELS, Level, Streams
from twin.parts import Quantity
from twin.schema.distributions import Direction, Distribution, LogNormal

Values = dict[str, Floats]
"""Numbers (row, ...) under their dotted keys, such as "sources.magnet.position"."""

NOISE = ("noise", "noise_density", "step", "flicker", "walk", "friction", "carrier_residue")
"""The keys of sensors and supplies that vary at random from sample to sample."""
SHAKE = ("surge", "wobble", "play", "flex", "vibration", "bend")
"""The keys by which a frame strays at random from its commands."""

_DRAWS = 512
# These are whole numbers, or set the size of what is random.
_LEFT_OUT = ("present", "drawn_count", "site", *NOISE, *SHAKE)
_CONSTANT = 1e-9  # Of a number's size.
_BROAD = 0.15  # A vector whose length varies by this share is better described by its components.
_CONE = 0.8  # The least mean cosine of directions that lie about one axis.
_FREE_ANGLE = 1.0  # rad. An angle with this spread may be anything.


def independent(name: str, count: int) -> Streams:
    """Streams in which every run is a unit of its own, apart from those of any seed."""
    return Streams(f"method {name}", dict.fromkeys(LEVELS, np.arange(count)))


def stratified(name: str, count: int) -> Streams:
    """The same in a Latin hypercube, so that few draws give each distribution's mean and spread."""
    return _Stratified(**vars(independent(name, count)))


def without_procedure(bench: Bench) -> Bench:
    """Unchecked, and quick to draw from."""
    return bench.replace(procedure=Procedure())


def drawn_values(bench: Bench, draw: Draw) -> Values:
    """The value in `draw` of each key that the bench gives as a distribution."""
    keys = [
        f"{place}.{key}"
        for place, part in parts_of(bench)
        for key in part.quantities()
        if isinstance(getattr(part, key), Distribution)
    ]
    return {key: draw.number(key) for key in keys}


@dataclass(frozen=True)
class _Elements:
    """A coordinate for each element that varies, or for its logarithm."""

    mean: Floats
    spread: Floats
    log: bool = False
    is_angle: bool = False

    @classmethod
    def of(cls, draws: Floats, positive: bool, is_angle: bool = False) -> Self:
        log = positive and bool((draws > 0).all())
        draws = np.log(draws) if log else draws
        varies = np.ptp(draws, axis=0) > _CONSTANT * abs(draws).max()
        mean, spread = np.where(varies, draws.mean(axis=0), draws[0]), varies * draws.std(axis=0)
        return cls(np.where(abs(mean) < _CONSTANT * spread, 0, mean), spread, log, is_angle)

    @cached_property
    def free(self) -> Bools:
        return np.asarray(self.is_angle & (self.spread[self.spread > 0] > _FREE_ANGLE))

    def value(self, x: Floats) -> Floats:
        steps = np.zeros((len(x), *self.mean.shape))
        steps[:, self.spread > 0] = x * self.spread[self.spread > 0]
        return np.exp(self.mean + steps.clip(-10, 10)) if self.log else self.mean + steps

    def coordinates(self, values: Floats) -> Floats:
        steps = (np.log(values) if self.log else values) - self.mean
        return np.asarray(steps[:, self.spread > 0] / self.spread[self.spread > 0])


@dataclass(frozen=True)
class _Vectors:
    """Vectors `centre + x @ axes`. With a `length`, they give the direction alone.

    Directions that may be anything have one coordinate too many, and so no pole.
    """

    shape: tuple[int, ...]
    centre: Floats
    axes: Floats
    length: _Elements | None

    @classmethod
    def of(cls, draws: Floats) -> Self:
        sizes = np.linalg.norm(draws, axis=-1)
        length, points = None, draws.reshape(-1, 3)
        if sizes.std() < _BROAD * sizes.mean():
            length, points = _Elements.of(sizes, True), points / sizes.reshape(-1, 1)
        centre = points.mean(axis=0)
        is_cone = length is not None and np.linalg.norm(centre) > _CONE
        if is_cone:
            centre /= np.linalg.norm(centre)
            points = points / (points @ centre)[:, None]
        powers, axes = np.linalg.eigh(np.cov(points.T, bias=True))
        kept = powers > _CONSTANT * max(powers[-1], _CONSTANT * centre @ centre)
        if length is not None and not is_cone:
            centre, powers = 1e-9 * axes[:, -1], np.ones(3)
        return cls(draws.shape[1:-1], centre, (axes[:, kept] * np.sqrt(powers[kept])).T, length)

    @cached_property
    def free(self) -> Bools:
        anywhere = self.length is not None and np.linalg.norm(self.centre) < _CONE
        turns = np.full(math.prod(self.shape) * len(self.axes), anywhere)
        return turns if self.length is None else np.r_[turns, self.length.free]

    def value(self, x: Floats) -> Floats:
        size = math.prod(self.shape) * len(self.axes)
        vectors = self.centre + x[:, :size].reshape(len(x), *self.shape, len(self.axes)) @ self.axes
        if self.length is None:
            return np.asarray(vectors)
        scale = self.length.value(x[:, size:]) / np.sqrt(np.vecdot(vectors, vectors))
        return np.asarray(vectors * scale[..., None])

    def coordinates(self, values: Floats) -> Floats:
        lengths = np.empty((len(values), 0))
        if self.length is not None:
            sizes = np.linalg.norm(values, axis=-1)
            lengths, is_cone = self.length.coordinates(sizes), np.linalg.norm(self.centre) > _CONE
            values = values / (values @ self.centre if is_cone else sizes)[..., None]
        turns = (values - self.centre) @ np.linalg.pinv(self.axes)
        return np.concatenate([turns.reshape(len(values), -1), lengths], axis=1)


@dataclass(frozen=True)
class Unknowns:
    """Coordinates x (row, n) for some keys. A distribution counts as a Gaussian of its spread."""

    charts: dict[str, _Elements | _Vectors]

    @classmethod
    def of(cls, bench: Bench) -> Self:
        """Every key that the bench draws."""
        draws = drawn_values(bench, Draw.of(without_procedure(bench), stratified("", _DRAWS)))
        charts: dict[str, _Elements | _Vectors] = {}
        for key, written, quantity in _drawn_keys(bench):
            bounded = quantity.above is not None or quantity.at_least is not None
            positive, is_angle = bounded or isinstance(written, LogNormal), quantity.dimension
            charts[key] = (
                _Vectors.of(draws[key])
                if isinstance(written, Direction)
                else _Elements.of(draws[key], positive, is_angle == "angle")
            )
        return cls(charts)

    def only(self, keys: Sequence[str]) -> Self:
        return type(self)({key: self.charts[key] for key in keys})

    def freed(self, key: str, value: Floats, spread: Floats | float) -> Self:
        """With `key` unknown about `value`, whether the bench draws it or not."""
        return type(self)(self.charts | {key: _Elements(value, np.zeros(value.shape) + spread)})

    def __len__(self) -> int:
        return len(self.free)

    def __iter__(self) -> Iterator[str]:
        return iter(self.charts)

    @cached_property
    def free(self) -> Bools:
        """The coordinates of turns that may be anything, whose prior has no middle."""
        return np.concatenate([np.empty(0, bool), *(it.free for it in self.charts.values())])

    @property
    def keys(self) -> list[str]:
        """Each coordinate's key."""
        return [key for key, chart in self.charts.items() for _ in chart.free]

    def under(self, places: Sequence[str]) -> Bools:
        """Which coordinates belong to these dotted keys, or to the tables that they name."""
        return np.array([is_under(key, places) for key in self.keys], bool)

    def elements(self) -> Ints:
        """Each coordinate's place in its key's flattened value, or −1 if it moves several."""
        places = [
            np.flatnonzero(it.spread) if isinstance(it, _Elements) else np.full(len(it.free), -1)
            for it in self.charts.values()
        ]
        return np.concatenate([np.empty(0, np.int64), *places])

    def values(self, x: Floats) -> Values:
        x = np.fmax(np.fmin(x, 1e4), -1e4)  # This turns a trial step's NaN into a number too.
        values, first = {}, 0
        for key, chart in self.charts.items():
            last = first + len(chart.free)
            values[key], first = chart.value(x[:, first:last]), last
        return values

    def coordinates(self, values: Mapping[str, Floats]) -> Floats:
        rows = len(next(iter(values.values()), [0]))
        columns = (chart.coordinates(values[key]) for key, chart in self.charts.items())
        return np.concatenate([np.empty((rows, 0)), *columns], axis=1)


def distributions_of(bench: Bench) -> dict[str, Distribution]:
    return {key: written for key, written, _ in _drawn_keys(bench)}


def is_under(key: str, places: Sequence[str]) -> bool:
    return f"{key}.".startswith(tuple(f"{place}." for place in places))


def _drawn_keys(bench: Bench) -> Iterator[tuple[str, Any, Quantity]]:
    for place, part in parts_of(bench):
        for key, quantity in part.quantities().items():
            if isinstance(getattr(part, key), Distribution) and key not in _LEFT_OUT:
                yield f"{place}.{key}", getattr(part, key), quantity


class _Stratified(Streams):
    def uniform(self, name: str, level: Level, shape: tuple[int, ...] = ()) -> Floats:
        ranks = super().uniform(name, level, shape).argsort(axis=0)
        return (ranks + 0.5) / len(self)

    def normal(self, name: str, level: Level, shape: tuple[int, ...] = ()) -> Floats:
        values = ndtri(self.uniform(name, level, shape))
        return np.asarray(values / values.std(axis=0))
