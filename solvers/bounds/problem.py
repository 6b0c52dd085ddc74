"""A bound's unknowns, and how its answer depends on them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from solvers.methods.answers import question_of
from solvers.methods.model.rewritten import shared_level
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.numerics.arrays import Floats, Ints
from twin.numerics.randomness import LEVELS, Streams
from twin.schema.distributions import Choice, Cycle
from twin.simulation.forward import NUDGE, UNREAD, ForwardOperator
from twin.simulation.jacobian import differences
from twin.simulation.shake import Shake, usual_commands
from twin.simulation.unknowns import (
    Unknowns,
    Values,
    distributions_of,
    drawn_values,
    independent,
    is_under,
    without_procedure,
)

_SHIFT, _FIELD = 0.1, 1e-4  # In m and T: the coordinates of what is asked for but not drawn.
_BROAD = 1e4  # Its prior is this many of those.
_DRAWS = 256


class Problem:
    """The unknowns are the bench's drawn numbers and then, anew at each sample, any hidden motion.

    What the file fixes or picks from a few values is known, unless the question asks for it.
    """

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.question = question = replace(question_of(bench), reference_scatter=None)
        self.sensors = [name for name, it in bench.sensors.items() if not it.reference]
        unknowns, written = Unknowns.of(bench), distributions_of(bench)
        asked = [*(it.key for it in question.numbers), *(f"{it}.position" for it in question.keys)]
        picked = [key for key in unknowns if isinstance(written[key], Choice | Cycle)]
        self.picked = [key for key in picked if not is_under(key, asked)]
        """The drawn keys that are known."""
        unknowns = unknowns.only([key for key in unknowns if key not in self.picked])
        self._undrawn: Values = {}
        for key in sorted(question.secrets):
            if is_under(key, ["ambient"]):
                self._undrawn["ambient.shift"] = np.zeros(3)
            elif key.startswith("sources.") and key.endswith(".position"):
                placed = bench.sources[key.split(".")[1]]
                shape = (placed.count, 3) if placed.count else (3,)
                self._undrawn[key] = np.broadcast_to(placed.source.position, shape)
        untold = list(self._undrawn)
        for key, value in self._undrawn.items():
            unknowns = unknowns.freed(key, value, _FIELD if key == "ambient.shift" else _SHIFT)
        self.moving: list[str] = []
        """The targets' frames that stray from what their drawn numbers say."""
        lasting, time = len(unknowns), usual_commands(bench, 16).time
        for mount in sorted({it.mount for it in question.targets if question.per_sample}):
            if (spread := Shake.of(bench, mount, time, 32).nudges.std(axis=(0, 1))[None]).any():
                self.moving.append(mount)
                self._undrawn[f"{mount}.{NUDGE}"] = 0 * spread
                unknowns = unknowns.freed(f"{mount}.{NUDGE}", 0 * spread, spread)
        self.unknowns, self.is_motion = unknowns, np.arange(len(unknowns)) >= lasting
        self.is_asked = unknowns.under([*question.keys, *untold])
        self.spreads = np.where(unknowns.under(untold), _BROAD, 1.0)
        """Of each coordinate's prior."""
        self.taken_away = {f"sources.{name}.present": np.zeros(1) for name in bench.taken_away}
        """The values of an empty calibration run."""
        # Most unknowns are the sensors' errors, which no other answer depends on.
        self._of_sensor = any(key.startswith("sensors.") for key in question.keys)
        self._of_sensor |= any(it.sensor for it in question.targets)
        self._telling = self._of_sensor | ~unknowns.under(["sensors"])

    def coordinates(self, draw: Draw) -> Floats:
        """(run, unknown)"""
        rest = {k: np.broadcast_to(it, (len(draw), *it.shape)) for k, it in self._undrawn.items()}
        return self.unknowns.coordinates(rest | drawn_values(self.bench, draw))

    def answers(self, operator: ForwardOperator, given: Values, x: Floats) -> Floats:
        """(run, unknown, sample, ·): the derivatives of each target's position and axis, or of
        each number."""
        question, telling = self.question, self._telling

        def answers(values: Values) -> Floats:
            draw = operator.draw(values, only=None if self._of_sensor else UNREAD)
            if not question.targets:
                return np.stack([it.of(draw) for it in question.numbers], axis=1)
            at = operator.commands.for_rows(len(draw)) if question.per_sample else draw.at_start()
            poses = question.poses(draw, *at)
            return np.concatenate([poses[f"true_{k}"][1] for k in ("position", "axis")], axis=-1)

        steps = np.eye(len(telling))[telling]
        found = differences(answers, given, self.unknowns, x, steps, central=True)
        whole = np.zeros((len(x), len(telling), found.shape[2]))
        whole[:, telling] = np.nan_to_num(found, posinf=0, neginf=0)
        size = 6 * len(question.targets) or len(question.numbers)
        return whole.reshape(len(x), len(telling), -1, size)

    @cached_property
    def shared(self) -> Floats:
        """The share of each unknown's variance that a unit's empty calibration runs have too."""
        level, streams = shared_level(self.bench), independent("one unit", _DRAWS)
        indices = {it: streams.indices[it] * (at > level) for at, it in enumerate(LEVELS)}
        draw = Draw.of(without_procedure(self.bench), Streams(streams.seed, indices))
        shares = (1 - self.coordinates(draw).var(axis=0)) * bool(self.taken_away)
        return np.where((shares > 0.7) & ~self.is_asked & ~self.is_motion, shares, 0)


def some_of(samples: int, most: int) -> Ints:
    """One from each of so many even parts. At random, as even steps could fall in with a drive."""
    edges = np.linspace(0, samples, min(most, samples) + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
