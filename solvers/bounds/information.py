"""What one run's readings can tell of its answer, from the forward operator at its truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import xarray as xr
from scipy.linalg import cho_solve, solve_triangular

from solvers.bounds.noise import deviations
from solvers.bounds.problem import Problem, some_of
from solvers.optimise.pooled import Eliminated, side_by_side
from twin.numerics.arrays import Bools, Floats
from twin.simulation.forward import Commands, ForwardOperator
from twin.simulation.jacobian import Jacobian, sensors_of
from twin.simulation.unknowns import Values

Readings = Callable[[Values], Floats]

_DERIVATIVES = 5e5  # Of a run. Past this, some of its samples stand for all.
_FEWEST_SAMPLES = 40  # And the most, if each has its own hidden motion.
_TRIALS, _CURVED = 4, 0.05  # Runs, and a change of their variances that shows a second order.


@dataclass(frozen=True)
class Limit:
    errors: dict[str, Floats]
    """The least covariance (sample, item, n, n) of each answer, under its outcome's name."""
    clearance: float
    """How many standard deviations the target stands out by, to a filter that knows its signal."""

    @property
    def variances(self) -> Floats:
        return np.array([np.einsum("stii->", it) for it in self.errors.values()])


class Information:
    """For runs that were simulated with `seed`."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._seed, self._lasting = problem, seed, ~problem.is_motion
        bench, unknowns = problem.bench, problem.unknowns
        channels = sensors_of(bench, problem.sensors)
        most = 0 if problem.moving else _DERIVATIVES / max(len(unknowns) * len(channels[1]), 1)
        self._samples = max(int(most), _FEWEST_SAMPLES)
        self._jacobian = cache(
            lambda points: Jacobian.of(bench, unknowns, *(np.tile(it, points) for it in channels))
        )
        self._priors: dict[int, Floats] = {}
        self._trials: float = _TRIALS

    def limits(self, recording: xr.Dataset, run: int) -> tuple[Limit, Limit]:
        """With only the asked unknowns, and with all."""
        problem, bench = self._problem, self._problem.bench
        draw, commands = (
            bench.draw(recording["run"].values[[run]], self._seed),
            Commands.of_run(recording, run),
        )
        points, x = some_of(len(commands), self._samples), problem.coordinates(draw)
        operator = ForwardOperator(bench, commands[points], draw.streams)
        noise = np.hstack([deviations(bench, draw, it, recording, run) for it in problem.sensors])

        def readings(values: Values) -> Floats:
            read = operator.read(values, problem.sensors)
            return np.asarray(np.concatenate([*read.values()], axis=2) / noise[points])

        if (unit := int(draw.streams.indices["unit"][0])) not in self._priors:
            self._priors = {unit: self._prior(readings, x, len(points))}
        prior, lasting = self._priors[unit], self._lasting
        moves = problem.answers(operator, {}, x)[0].swapaxes(0, 1)
        at = partial(self._linearised, readings, moves, len(points), len(commands) / len(points))
        limit = at(x)
        together, root = limit(lasting[lasting], prior)
        if self._trials:
            # An error that acts by its square has twice that effect's variance in a model that is
            # linear at the truth, and none in one that is linear at the estimate. √½ of the way
            # between them gives it exactly. The estimate lacks what the readings do not show.
            targets = problem.unknowns.under([f"sources.{it}" for it in problem.question.sources])
            kept = targets | moves.any(axis=(0, 2)) | problem.unknowns.free | (problem.shared > 0)
            unseen = cho_solve((root, False), prior.T @ prior @ (x[0] * ~kept)[lasting])
            x[0, lasting] -= (1 - 0.5**0.5) * unseen
            limit, first = at(x), together
            together = limit(lasting[lasting], prior)[0]
            is_curved = not np.allclose(first.variances, together.variances, _CURVED, 0)
            self._trials = np.inf if is_curved else self._trials - 1
        asked = problem.is_asked[lasting]
        return limit(asked, np.diag(1 / problem.spreads[lasting][asked]))[0], together

    def _linearised(
        self, readings: Readings, moves: Floats, points: int, worth: float, x: Floats
    ) -> Callable[[Bools, Floats], tuple[Limit, Floats]]:
        """What gives the limit, and the root of the precision, for some unknowns and their prior.

        `moves` are the answers' derivatives. Each of the `points` is `worth` so many samples.
        """
        problem, question, lasting = self._problem, self._problem.question, self._lasting
        by = self._derivatives(readings, {}, x, points)
        shared, own_moves, moves = by[:, lasting], moves[:, ~lasting], moves[:, lasting]
        alone: Floats | float = 0.0
        if problem.moving:
            samples = Eliminated.of(by[:, ~lasting])
            moves = moves - shared @ samples.gain.mT @ own_moves
            shared, alone = samples.left(shared), own_moves.mT @ samples.covariance @ own_moves
        shared, truth = np.sqrt(worth) * side_by_side(shared), problem.unknowns.values(x)
        if question.margin is not None:
            empty = truth | {f"sources.{name}.present": np.zeros(1) for name in question.sources}
            signal = np.sqrt(worth) * (readings(truth) - readings(empty)).ravel()

        def limit(unknown: Bools, prior: Floats) -> tuple[Limit, Floats]:
            rows, clearance = np.vstack([shared[unknown].T, prior]), np.nan
            root = _root(rows)
            spread: Floats = solve_triangular(root, side_by_side(moves[:, unknown]), trans="T")
            spread = spread.reshape(len(root), len(moves), -1).swapaxes(0, 1)
            if question.margin is not None:  # Neyman and Pearson's test, in what the rest leave.
                others = rows[:, ~problem.is_asked[lasting][unknown]]
                clearance = abs(_root(np.c_[others, np.pad(signal, (0, len(prior)))])[-1, -1])
            return Limit(self._blocks(spread.mT @ spread + alone), clearance), root

        return limit

    def _derivatives(self, readings: Readings, given: Values, x: Floats, points: int) -> Floats:
        """(point, unknown, channel)"""
        jacobian = self._jacobian(points)
        found = jacobian.expanded(jacobian.compressed(readings, given, x, central=True))[0]
        return np.asarray(found.reshape(len(found), points, -1).swapaxes(0, 1))

    def _blocks(self, covariance: Floats) -> dict[str, Floats]:
        question = self._problem.question
        if not question.targets:
            return {
                f"{it.name}_error": covariance[:, None, at, at, None, None]
                for at, it in enumerate(question.numbers)
            }
        count = len(question.targets)
        each = np.einsum("stkitkj->kstij", covariance.reshape(-1, count, 2, 3, count, 2, 3))
        return {"position_error": each[0]} | ({} if question.classes else {"angle_error": each[1]})

    def _prior(self, readings: Readings, x: Floats, points: int) -> Floats:
        """Rows whose RᵀR is the lasting unknowns' precision, after any empty calibration runs."""
        problem, bench = self._problem, self._problem.bench
        shared, spreads = problem.shared[self._lasting], problem.spreads[self._lasting]
        if not shared.any():
            return np.diag(1 / spreads)
        empty = self._derivatives(readings, problem.taken_away, x, points)[:, self._lasting]
        empty = _root(side_by_side(empty).T)
        empty *= np.sqrt(max(np.median(bench.dry_run.recorded) * bench.rate / points, 1))
        # In each calibration run, what is not shared is drawn anew and so counts as noise.
        anew = Eliminated.of((empty * np.sqrt(1 - shared)).T[None])
        left = anew.left((empty * np.sqrt(shared)).T[None])
        told = Eliminated.of(np.sqrt(bench.procedure.calibration.runs) * left)
        covariance = np.sqrt(np.outer(shared, shared)) * told.covariance[0] + np.diag(1 - shared)
        powers, directions = np.linalg.eigh(covariance)
        return np.asarray((directions / np.sqrt(np.maximum(powers, 1e-16))).T / spreads)


def _root(rows: Floats) -> Floats:
    """R with RᵀR = rowsᵀ rows. The product itself would lose half the digits."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
