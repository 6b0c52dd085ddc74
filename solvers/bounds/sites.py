"""What a sensor would tell of the answer at each of many sites, for placing an array."""

from dataclasses import dataclass

import numpy as np

from solvers.bounds.noise import white_variance
from solvers.bounds.problem import Problem, some_of
from solvers.optimise.rows import in_blocks
from twin.bench.bench import Bench
from twin.bench.draw import Draw
from twin.numerics.arrays import Floats
from twin.recording.batches import simulate
from twin.sensors.array import SensorArray
from twin.simulation.forward import SHAKEN, Commands, ForwardOperator, with_values
from twin.simulation.jacobian import differences
from twin.simulation.shake import Shake
from twin.simulation.unknowns import Unknowns, Values, stratified, without_procedure

_POINTS_OF_A_RUN, _POINTS_OF_A_TRACK = 24, 4
_DERIVATIVES_AT_ONCE = 2e6  # Of each channel.


@dataclass(frozen=True)
class Cases:
    """Runs, or samples where each is answered by itself. The unknowns have unit spreads."""

    precision: Floats
    """(case, unknown, unknown), from the priors and the bench's other sensors."""
    answers: Floats
    """(case, unknown, answer): the derivatives of what is asked."""


class Sites:
    """`bench` holds one sensor of the array `name`, which is tried at each site.

    The sensor's own errors count as its noise, so the information of several sites adds up. What
    the samples of a run tell of each other's errors is left out.
    """

    def __init__(self, bench: Bench, name: str, runs: int) -> None:
        problem = Problem(bench)
        self._problem, self._name = problem, name
        question, whole = problem.question, Commands.of_run(simulate(bench, 1), 0)
        most = _POINTS_OF_A_TRACK if question.per_sample else _POINTS_OF_A_RUN
        commands = whole[some_of(len(whole), most)]
        runs = max(runs // len(commands), 8) if question.per_sample else runs
        draw = Draw.of(without_procedure(bench), stratified("design", runs))
        self._operator = ForwardOperator.steady(bench, commands, Unknowns.of(bench))
        self._x = problem.coordinates(draw)
        self._given = {key: draw.number(key) for key in problem.picked}
        self._given |= {f"sources.{k}.present": it.present for k, it in draw.sources.items()}
        for mount in problem.moving:
            self._given[f"{mount}.{SHAKEN}"] = Shake.of(bench, mount, commands.time, runs).nudges
        self._by_head = [
            f"sensors.{name}.{key}"
            for key, it in bench.sensors[name].quantities().items()
            if it.shape[:1] == ("head",)
        ]
        self._is_own = problem.unknowns.under(self._by_head)
        self._samples_per_point = 1 if question.per_sample else len(whole) / len(commands)
        self.cases = self._cases(draw)

    def factors(self, positions: Floats, share: float = 1) -> Floats:
        """F (case, site, ·, unknown), whose FᵀF is a site's information, for a `share` of cases."""
        each = share * self._x.size * len(self._operator.commands)
        blocks = in_blocks(len(positions), int(_DERIVATIVES_AT_ONCE / each))
        return np.hstack([self._factors(positions[it], share) for it in blocks])

    def _factors(self, positions: Floats, share: float) -> Floats:
        sensor, size = self._problem.bench.sensors[self._name], len(self._is_own)
        assert isinstance(sensor, SensorArray)
        moved = {f"sensors.{self._name}.positions": (positions - sensor.centre) @ sensor.frame}
        bench = with_values(self._operator.bench, moved)
        operator = ForwardOperator(bench, self._operator.commands)
        found = self._whitened(operator, self._name, len(positions), share)
        # (case, site, value, unknown), where the values are a site's channels at all points.
        found = found.reshape(*found.shape[:3], len(positions), -1).transpose(0, 3, 2, 4, 1)
        found = found.reshape(*found.shape[:2], -1, size)
        if self._is_own.any() or found.shape[2] > size:
            own = int(self._is_own.sum())
            prior = np.broadcast_to(np.eye(own, size), (*found.shape[:2], own, size))
            ordered = found[..., np.argsort(~self._is_own, kind="stable")]
            triangle = np.linalg.qr(np.concatenate([ordered, prior], axis=2), mode="r")
            return np.asarray(triangle)[..., own:, own:]
        return found

    def _cases(self, draw: Draw) -> Cases:
        problem, question, shared = self._problem, self._problem.question, ~self._is_own
        precision = np.diag(problem.spreads[shared] ** -2.0)
        for name in [it for it in problem.sensors if it != self._name]:
            found = self._whitened(self._operator, name, 1, 1)[:, shared]
            found = found.reshape(*found.shape[:2], -1)
            precision = precision + found @ found.mT
        answers = self._by_case(problem.answers(self._operator, self._given, self._x))[:, shared, 0]
        if question.targets:
            answers = answers.reshape(*answers.shape[:2], -1, 6)[..., :3]
            answers = answers.reshape(*answers.shape[:2], -1)
            present = np.any([it.is_present(draw) for it in question.targets], axis=0)
            answers = answers * np.repeat(present, len(answers) // len(draw))[:, None, None]
        else:  # Numbers of different units count alike, each as a share of its own spread.
            answers = answers / np.sqrt(np.square(answers).sum(axis=1).mean(axis=0))
        return Cases(np.broadcast_to(precision, (len(answers), *precision.shape[-2:])), answers)

    def _whitened(self, operator: ForwardOperator, name: str, sites: int, share: float) -> Floats:
        """(case, unknown, point, channel): a sensor's derivatives, over its noise."""

        def readings(values: Values) -> Floats:
            tiled = {
                key: np.tile(it, (1, sites, 1))
                for key, it in values.items()
                if key in self._by_head
            }
            return operator.read(values | tiled, [name])[name]

        problem, runs = self._problem, max(int(share * len(self._x)), 1)
        given = {key: it[:runs] for key, it in self._given.items()}
        at = problem.unknowns, self._x[:runs], np.eye(len(self._is_own))
        found = differences(readings, given, *at)
        if problem.shared.any():  # Empty runs show these, unless they are drawn anew.
            found -= (
                differences(readings, given | problem.taken_away, *at) * problem.shared[:, None]
            )
        variance = white_variance(problem.bench.typical.sensors[name]).mean()
        found *= np.sqrt(self._samples_per_point / variance) if variance else 0
        np.nan_to_num(found, copy=False, posinf=0, neginf=0)
        return self._by_case(found.reshape(*found.shape[:2], len(operator.commands), -1))

    def _by_case(self, found: Floats) -> Floats:
        """From (run, unknown, point, ·), with each point as a run if it is answered by itself."""
        if self._problem.question.per_sample:
            return found.swapaxes(1, 2).reshape(-1, found.shape[1], 1, found.shape[3])
        return found
