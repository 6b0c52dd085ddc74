"""What a sensor meets at any instant: its frame's pose, and the field of everything."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from twin.bench.bench import Bench
from twin.bench.drawn import DrawnApparatus
from twin.bench.placed import PlacedSource
from twin.bench.settings import Settings
from twin.bench.whereabouts import with_fixed_remanence
from twin.compiled import compiled
from twin.numerics.arrays import Complexes, Floats, Ints
from twin.numerics.samples import Samples, dense
from twin.poses import Pose, rows_of
from twin.simulation.superposition import Probes, soft_iron, summed
from twin.sources.base import Source
from twin.sources.uniform import UniformField

if TYPE_CHECKING:
    from twin.iron.transients import Lag

_STEADY = ""  # Stands beside the names of the driven sources for all that is not driven.
_MAINS = "ambient.mains"
_TERMS_AT_ONCE = 4  # Each takes twice the memory of the field itself.


@dataclass(frozen=True)
class Environment:
    """The drawn runs under their present settings.

    The field is linear in the sources. So it is the steady part, plus each driven source at unit
    strength times its strength, and iron responds within each of these terms. Where its eddy
    currents lag behind a drive, they add further terms.
    """

    draw: DrawnApparatus
    settings: Settings

    @property
    def bench(self) -> Bench:
        return cast(Bench, self.settings.bench)

    @property
    def sources(self) -> dict[str, PlacedSource]:
        return self.draw.sources

    @property
    def turn(self) -> float:
        """The angle by which the operator has turned each sensor."""
        return self.settings.turn

    @property
    def fastest_signal(self) -> float:
        """The highest frequency on the bench, in Hz."""
        return self.bench.dry_run.fastest_signal

    def warmth(self, samples: Samples) -> Floats:
        return self.draw.ambient.warmth(samples)

    def travel(self, samples: Samples) -> Floats:
        """How far the stage really is along its path."""
        return self.draw.travel(self.settings.move, samples)

    def pose(self, mount: str, samples: Samples) -> Pose:
        return self.draw.pose(mount, self.settings.move, samples)

    def flexing(self, mount: str, sensor: str, heads: int, samples: Samples) -> Floats | None:
        context = self.draw.context(mount, self.settings.move)
        return self.draw.frames[mount].flexing(sensor, heads, samples, context)

    def field(
        self, positions: Floats, mount: str, samples: Samples, kept: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        """B (sample, head, 3) along the world's axes, and the mount's rotation (sample, 3, 3).

        `positions` (run, head, 3) are in the mount's frame. `kept` is the caller's own, and saves
        computing the terms again where nothing moves.
        """
        if self._is_still(mount):
            if kept.get("draw") is not self.draw:
                once = Samples.once(np.zeros(len(self.draw)))
                kept["draw"], kept["terms"] = self.draw, self._terms(positions, mount, once)
                kept["responses"] = {}
            terms, rotation = kept["terms"]
            terms = {name: samples.spread(term) for name, term in terms.items()}
            rotation = samples.spread(rotation)
        else:
            terms, rotation = self._terms(positions, mount, samples)
        field = terms.pop(_STEADY)
        for name, term in terms.items():
            term *= self.strength(name, samples)[:, None, None]
            field += term
        if (variation := self.draw.ambient.variation(samples, self.draw.streams)) is not None:
            _add_to_each_head(field, variation)
        for name, lag in self._lags.items():
            supplied = 1.0 if name == _MAINS else self._peak(name, samples)
            responses = self._responses(name, positions, mount, samples, kept)
            for response, weight in zip(responses, lag.weights(samples), strict=True):
                field += (response * (supplied * weight)[:, None, None]).real
        return field, rotation

    def steady_fields(self, positions: Floats, mount: str) -> tuple[Floats, dict[str, Floats]]:
        """B (run, head, 3) at the start of all that is not driven, and of each unit strength."""
        terms, _ = self._terms(positions, mount, Samples.once(np.zeros(len(self.draw))))
        return terms.pop(_STEADY), terms

    def phasors(
        self, positions: Floats, mount: str, samples: Samples, frequencies: Floats
    ) -> tuple[Complexes, Floats]:
        """As `field`, for the complex amplitudes (sample, frequency, head, 3) of the drives."""
        sources, is_still = self.draw.sources, self._is_still(mount)
        instants = Samples.once(np.zeros(len(self.draw))) if is_still else samples
        points, rotation = self._carried(positions, mount, instants)
        metal = soft_iron(list(sources.values()))
        total = np.zeros((len(samples), len(frequencies), *points.shape[1:]), np.complex128)
        for name, placed in sources.items():
            amplitudes = self.amplitudes(name, samples, frequencies)
            if (own := amplitudes.any(axis=0)).any():
                term = self._sum([], [placed, *metal], points, instants, frequencies[own])
                term = np.swapaxes(samples.spread(term) if is_still else term, 1, 2)
                for column, tone in enumerate(np.flatnonzero(own)):
                    total[:, tone] += amplitudes[:, tone, None, None] * term[:, column]
        return total, samples.spread(rotation) if is_still else rotation

    def amplitudes(self, name: str, samples: Samples, frequencies: Floats) -> Complexes:
        """As `strength`, for the complex amplitudes (sample, frequency) of a source's drive."""
        amplitudes = np.zeros((len(self.draw), len(frequencies)), np.complex128)
        if (drive := self.draw.sources[name].drive) is not None:
            amplitudes += np.stack([drive.phasor(hertz) for hertz in frequencies], axis=1)
        return samples.spread(amplitudes) * self._peak(name, samples)[:, None]

    def _peak(self, name: str, samples: Samples) -> Floats:
        """What a source's drive multiplies at each sample: its supply's current, or 1."""
        if self.draw.sources[name].supply is None:
            return np.ones(len(samples))
        return self._supplied(name, samples.spread(self.settings.coil_current(name)), samples)

    def strength(self, name: str, samples: Samples) -> Floats:
        """What multiplies a driven source's field at each sample."""
        placed = self.draw.sources[name]
        if placed.supply is not None:
            return self._supplied(name, self.settings.coil_flowing(name, samples), samples)
        return np.ones(len(samples)) if placed.drive is None else placed.drive.waveform(samples)

    def _supplied(self, coil: str, amperes: Floats, samples: Samples) -> Floats:
        supply = self.settings.supply_named(self.draw.sources[coil].supply)
        return self.draw.supplies[supply].output(amperes, samples, self.draw.streams, supply)

    def _is_still(self, mount: str) -> bool:
        """Whether no source moves, nor a sensor on `mount`."""
        mounts = {mount, *(placed.mount for placed in self.draw.sources.values())}
        return all(self.draw.frames[name].is_still for name in mounts)

    def _carried(self, positions: Floats, mount: str, samples: Samples) -> tuple[Floats, Floats]:
        """The points (sample, head, 3) in the world, and the mount's rotation."""
        pose = self.pose(mount, samples)
        rotation = dense(pose.rotation)
        points = np.empty((len(samples), *positions.shape[1:]))  # Unlike numba's, on huge pages.
        _carry(dense(positions), dense(pose.origin), rotation, samples.starts, points)
        return points, rotation

    def _terms(
        self, positions: Floats, mount: str, samples: Samples
    ) -> tuple[dict[str, Floats], Floats]:
        points, rotation = self._carried(positions, mount, samples)
        sources = with_fixed_remanence(self.draw)
        steady = [placed for placed in sources.values() if not placed.is_driven]
        terms = {_STEADY: self._sum(self.draw.ambient_sources(), steady, points, samples)}
        for name, placed in sources.items():
            if placed.is_driven:
                terms[name] = self._sum([], [placed, *soft_iron(steady)], points, samples)
        return terms, rotation

    @cached_property
    def _lags(self) -> "dict[str, Lag]":
        """The drives, and the mains, that the metal's eddy currents lag behind."""
        draw, ambient = self.draw, self.draw.ambient
        has_metal = any(one.source.induced for one in draw.sources.values())
        if not has_metal or (metal := self.bench.dry_run.metal) is None:
            return {}
        from twin.iron.transients import lag_of, lag_of_sines

        lags = {
            name: lag_of(one.drive, len(draw), metal.decay_time, metal.sampling_rate)
            for name, one in draw.sources.items()
            if one.drive is not None and one.supply not in self.settings.outputs
        }
        if metal.feels_mains:
            orders, shares, phases = map(np.array, zip(*ambient.hum(draw.streams), strict=True))
            phasors = shares * np.exp(2j * np.pi * phases.T)
            lags[_MAINS] = lag_of_sines(np.outer(ambient.mains_frequency, orders), phasors)
        return {name: lag for name, lag in lags.items() if lag is not None}

    def _responses(
        self, name: str, positions: Floats, mount: str, samples: Samples, kept: dict[str, Any]
    ) -> Iterator[Complexes]:
        """The metal's field (sample, head, 3) in each term of its lag behind one source."""
        laplaces, metal = self._lags[name].laplaces, soft_iron(list(self.draw.sources.values()))
        mains: list[Source] = []
        if name == _MAINS and self.draw.ambient.mains is not None:
            mains.append(UniformField(field=self.draw.ambient.mains))
        placed = metal if mains else [self.draw.sources[name], *metal]

        def terms(at: Samples, some: slice) -> Complexes:
            points, _ = self._carried(positions, mount, at)
            probes = Probes(points, at, laplaces=at.spread(laplaces[:, some]))
            field: Complexes = summed(self.draw, self.settings.move, mains, placed, probes)
            return np.moveaxis(field, 2, 0)

        if self._is_still(mount):
            if name not in kept["responses"]:
                kept["responses"][name] = terms(Samples.once(np.zeros(len(self.draw))), slice(None))
            yield from map(samples.spread, kept["responses"][name])
        else:
            for first in range(0, laplaces.shape[1], _TERMS_AT_ONCE):
                yield from terms(samples, slice(first, first + _TERMS_AT_ONCE))

    def _sum(
        self,
        ambient: list[Source],
        placed: list[PlacedSource],
        points: Floats,
        samples: Samples,
        frequencies: Floats | None = None,
    ) -> Any:
        """B (sample, head, 3), or its complex amplitudes (sample, head, frequency, 3)."""
        probes = Probes(points, samples, frequencies)
        return summed(self.draw, self.settings.move, ambient, placed, probes)


@compiled
def _carry(
    positions: Floats, origin: Floats, rotation: Floats, starts: Ints, points: Floats
) -> None:
    """Write where each head is in the world, (sample, head, 3)."""
    for run in range(len(positions)):
        for sample in range(starts[run], starts[run + 1]):
            (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rows_of(rotation, sample)
            u, v, w = origin[sample, 0], origin[sample, 1], origin[sample, 2]
            for head in range(positions.shape[1]):
                x, y, z = positions[run, head, 0], positions[run, head, 1], positions[run, head, 2]
                points[sample, head, 0] = u + xx * x + xy * y + xz * z
                points[sample, head, 1] = v + yx * x + yy * y + yz * z
                points[sample, head, 2] = w + zx * x + zy * y + zz * z


@compiled
def _add_to_each_head(field: Floats, uniform: Floats) -> None:
    for sample in range(len(field)):
        x, y, z = uniform[sample, 0], uniform[sample, 1], uniform[sample, 2]
        for head in range(field.shape[1]):
            field[sample, head, 0] += x
            field[sample, head, 1] += y
            field[sample, head, 2] += z
