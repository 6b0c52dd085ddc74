"""The search for a bench on which a solver breaks a property."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from solvers.kit.methods import METHOD_PROPERTIES
from solvers.kit.properties import (
    PROPERTIES,
    TOLERANCE,
    NotApplicable,
    Property,
    has_honest_intervals,
)
from solvers.kit.trial import Solver
from solvers.methods import METHODS, Method
from solvers.methods.answers import question_of
from twin import strategies
from twin.bench.bench import Bench
from twin.bench.documents import OFF, compact
from twin.bench.loading import BenchLike, load_bench
from twin.schema.files import PathLike, writing


class PropertyFailure(AssertionError):
    """The property called `name` fails on `bench`, the simplest found, which is saved at `path`."""

    def __init__(self, name: str, cause: str, bench: Bench, path: Path) -> None:
        super().__init__(name, cause, bench, path)
        self.name, self.cause, self.bench, self.path = name, cause, bench, path

    def __str__(self) -> str:
        again = f"kit.{self.name}(solver, {self.path.as_posix()!r})"
        return f"{self.name}: {self.cause}.\nTo see it again: {again}"


def check(
    solver: Solver | Method,
    *properties: Property,
    benches: SearchStrategy[Bench] | None = None,
    examples: int = 50,
    tolerance: float = TOLERANCE,
    seed: int = 0,
    folder: PathLike = "failures",
) -> list[str]:
    """Try the `properties`, by default all, on `examples` benches each; give the names that held.

    The first failure is shrunk, saved as a bench file in `folder` and raised as `PropertyFailure`.
    An exception in the solver is a failure too. A property about something that the solver does
    not return is passed over, unless it was asked for by name.
    """
    search = _Search(solver, examples, tolerance, seed, Path(folder))
    drawn = strategies.benches() if benches is None else benches
    return search.held(properties, PROPERTIES, [drawn])


def check_method(
    method: Method | str,
    bench: BenchLike,
    *properties: Property,
    examples: int = 4,
    tolerance: float = TOLERANCE,
    seed: int = 0,
    folder: PathLike = "failures",
) -> list[str]:
    """`check` for a method of `validate`, on a bench with any question.

    Each property is tried on the bench, and on `examples` variants that lack some of its effects.
    A failure is shrunk to the fewest effects that it needs.
    """
    method, whole = METHODS[method] if isinstance(method, str) else method, load_bench(bench)
    question_of(whole)
    # A method may need some noise to weigh the readings by.
    effects = [key for key in whole.effects() if "noise" not in key.rpartition(".")[2]]

    def with_only(kept: list[bool]) -> Bench:
        return whole.changed({key: OFF for key, on in zip(effects, kept, strict=True) if not on})

    kept = st.lists(st.booleans(), min_size=len(effects), max_size=len(effects))
    benches = [kept.map(with_only), st.just(whole)] if effects else [st.just(whole)]
    search = _Search(method, examples, tolerance, seed, Path(folder))
    return search.held(properties, METHOD_PROPERTIES, benches)


@dataclass(frozen=True)
class _Search:
    solver: Solver | Method
    examples: int
    tolerance: float
    seed: int
    folder: Path

    def held(
        self,
        asked: Sequence[Property],
        usual: Sequence[Property],
        benches: list[SearchStrategy[Bench]],
    ) -> list[str]:
        names = []
        for holds in asked or usual:
            with nullcontext() if asked else suppress(NotApplicable):
                for strategy in benches:
                    self._try(holds, strategy)
                names.append(holds.__name__)
        return names

    def _try(self, holds: Property, benches: SearchStrategy[Bench]) -> None:
        errors: dict[str, Exception | None] = {}

        def fails(bench: Bench) -> bool:
            # Shrinking comes back to the same bench often, and a solver may be slow or random.
            if (text := bench.to_toml()) not in errors:
                errors[text] = None
                try:
                    holds(self.solver, bench, self.tolerance)
                except Exception as error:
                    errors[text] = error
            return errors[text] is not None

        is_slow = holds is has_honest_intervals  # It solves sixty runs of each bench.
        options = settings(
            max_examples=max(2, self.examples // 5) if is_slow else self.examples,
            deadline=None,
            database=None,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        try:
            bench = find(benches, fails, settings=options, random=Random(self.seed))
        except NoSuchExample:
            return
        error, name = errors[bench.to_toml()], holds.__name__
        if isinstance(error, NotApplicable):
            raise error
        plain = type(error) is AssertionError and str(error)
        cause, path = plain or f"{type(error).__name__}: {error}", _saved(bench, name, self.folder)
        raise PropertyFailure(name, cause, bench, path) from (None if plain else error)


def _saved(bench: Bench, name: str, folder: Path) -> Path:
    """Named by its content, so that it replaces no other file."""
    body = compact(bench.to_toml())
    text = f"# The simplest bench found on which the solver fails {name}.\n{body}"
    path = folder / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.toml"
    if not path.exists():
        with writing(path) as partial:
            partial.write_text(text, encoding="utf-8")
    return path
