"""The steps of a run, as data, and the one routine that performs them on the twin or on devices."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import numpy as np
from pydantic import Field

from twin.bench.settings import Settings
from twin.motion import RIGS, Rig
from twin.numerics.arrays import Floats
from twin.numerics.randomness import Streams
from twin.numerics.samples import Block, next_index
from twin.parts import Current, Distance, Duration, Part, Quantity, of_kind, within
from twin.schema.errors import InputError
from twin.schema.registry import Registry

MAX_STEPS = 100_000


@dataclass(frozen=True)
class Capture:
    """What every sensor read for a while, and what had been commanded when they did."""

    settings: Settings
    blocks: dict[str, Block]
    played: Floats | None = None  # The field (sample, 3) that the coils were to make, if any.


class Player(Protocol):
    """Sets currents while the sensors are read. Its times count from `began`, in the run's time."""

    began: Floats
    duration: float

    def next_update(self, elapsed: float) -> tuple[float, dict[str, Floats]]:
        """When to set which currents next; at last, `duration` and none."""

    def observe(self, capture: Capture) -> Capture:
        """Take in what was read, and return it as it is to be recorded."""


class Controls(Protocol):
    """What a procedure acts on. Numbers are arrays with one entry for each run of the batch.

    Each command goes through `settings`, which refuses one that is beyond the bench's limits.
    """

    settings: Settings

    def now(self) -> Floats:
        """Seconds since the run's start."""

    def set_current(self, supply: str, amperes: Floats) -> None: ...

    def move(self, to: Floats, speed: Floats) -> None:
        """Start the stage, and return at once."""

    def operate(self, step: "Operate") -> None: ...

    def wait(self, seconds: Floats) -> None: ...

    def capture(self, seconds: Floats) -> Capture:
        """Every sensor's samples from now until `seconds` later, at which time it returns."""

    def play(self, player: Player) -> list[Capture]:
        """Read every sensor without a break, and make the player's updates on time."""


class Step(Part):
    def unrolled(self, streams: Streams, name: str, repeats: tuple[int, ...]) -> "list[list[Step]]":
        """For each pass of the repeats around it, the drawn steps that this one stands for."""
        drawn = self.drawn(streams, name, repeats)
        return [[drawn.taken((slice(None), *index))] for index in np.ndindex(repeats)]

    def size(self) -> int:
        return 1

    @abstractmethod
    def perform(self, controls: Controls) -> list[Capture] | None:
        """Act on `controls`, and return what was read."""


class MoveStage(Step):
    """`do = "move"` starts the stage. An `acquire` or `wait` with no duration sees it arrive."""

    to: Distance | None = None
    """The travel to go to; the end of the path by default."""
    speed: Annotated[Floats, Quantity("speed", above=0)]

    def perform(self, controls: Controls) -> None:
        to = controls.settings.rig.path_length() if self.to is None else self.to
        controls.move(np.broadcast_to(to, self.speed.shape), self.speed)


class SetCurrent(Step):
    """`do = "current"` sets a supply."""

    supply: str | None = None
    """Needed only on a bench with several."""
    to: Current

    def perform(self, controls: Controls) -> None:
        controls.set_current(controls.settings.supply_named(self.supply), self.to)


class Wait(Step):
    """`do = "wait"` lets time pass."""

    duration: Duration | None = None
    """By default, until the stage stops."""

    def seconds(self, controls: Controls) -> Floats:
        if self.duration is not None:
            return self.duration
        return np.maximum(controls.settings.move.ends - controls.now(), 0)

    def perform(self, controls: Controls) -> list[Capture] | None:
        controls.wait(self.seconds(controls))
        return None


class Acquire(Wait):
    """`do = "acquire"` records every sensor."""

    samples: Annotated[int, Field(strict=True, ge=1, le=10**12)] | None = None
    """Instead of a duration: this many samples of the first magnetometer."""

    def check(self) -> None:
        if self.samples is not None and self.duration is not None:
            raise InputError("give either samples or a duration")

    def perform(self, controls: Controls) -> list[Capture]:
        seconds = self.seconds(controls)
        if self.samples is not None:
            now, rate = controls.now(), controls.settings.bench.rate
            seconds = (next_index(now, rate) + self.samples) / rate - now
        return [controls.capture(seconds)]


class Operate(Step):
    """`do = "operator"` asks the operator: a prompt on a real bench, automatic on the twin."""

    action: Literal["place", "switch", "reverse", "turn"]
    """Place a source; switch a supply to one coil; swap a supply's leads; turn each sensor."""
    source: str | None = None
    """What to place, or the coil to switch to."""
    supply: str | None = None
    """What to reverse; needed only on a bench with several supplies."""
    angle: Annotated[Floats, Quantity("angle", varies=False)] | None = None
    """The angle about z to turn each sensor to, from where the bench file has it."""

    def check(self) -> None:
        needed = {"place": "source", "switch": "source", "turn": "angle"}.get(self.action)
        if needed and getattr(self, needed) is None:
            raise InputError(f"{self.action} needs a {needed}")
        if stray := self.given - {"action", needed or "supply"}:
            raise InputError(f"{self.action} takes no {stray.pop()}")

    @property
    def rewires(self) -> bool:
        return self.action in ("switch", "reverse")

    def perform(self, controls: Controls) -> None:
        controls.operate(self)


STEPS: Registry[type[Step]] = Registry(
    "steps",
    {
        "move": "twin.bench.procedure:MoveStage",
        "current": "twin.bench.procedure:SetCurrent",
        "wait": "twin.bench.procedure:Wait",
        "acquire": "twin.bench.procedure:Acquire",
        "operator": "twin.bench.procedure:Operate",
        "play": "twin.playback.step:Play",
        "repeat": "twin.bench.procedure:Repeat",
    },
)
Steps = list[Annotated[Step, of_kind(STEPS, "do")]]


class Repeat(Step):
    """`do = "repeat"`. A distribution in its steps is drawn anew for each pass."""

    times: Annotated[int, Field(strict=True, ge=1)]
    steps: Annotated[Steps, Field(min_length=1)]

    def size(self) -> int:
        return self.times * sum(step.size() for step in self.steps)

    def unrolled(self, streams: Streams, name: str, repeats: tuple[int, ...]) -> list[list[Step]]:
        passes = _unrolled(self.steps, streams, name, (*repeats, self.times))
        firsts = range(0, len(passes), self.times)
        return [[step for one in passes[i : i + self.times] for step in one] for i in firsts]

    def perform(self, controls: Controls) -> None:
        raise TypeError("a repeat is unrolled when it is drawn")


class Calibration(Part):
    """Runs that each unit makes first."""

    runs: Annotated[int, Field(strict=True, ge=0, le=10**6)] = 0
    without: list[str] = []
    """The sources that are taken away for them."""
    steps: Annotated[Steps, Field(min_length=1)] | None = None
    """By default, those of any other run."""
    rig: Annotated[Rig, of_kind(RIGS)] | None = None
    """The table that stands for `[rig]` in them, where they take another path."""

    @property
    def differs(self) -> bool:
        """Whether they are anything but measurement runs with some sources taken away."""
        return self.steps is not None or self.rig is not None


class Procedure(Part):
    steps: Annotated[Steps, Field(min_length=1)] = Field(
        default_factory=lambda: list[Step]([Acquire(samples=1)])
    )
    calibration: Calibration = Field(default_factory=Calibration)

    def check(self) -> None:
        both = self.steps, self.calibration.steps or self.steps
        if (size := max(sum(step.size() for step in steps) for steps in both)) > MAX_STEPS:
            raise InputError(f"{size:,} steps is over the limit of {MAX_STEPS:,}")

    def for_calibration(self) -> "Procedure":
        return self.replace(steps=self.calibration.steps or self.steps)

    def in_runs(self, streams: Streams) -> list[Step]:
        """The drawn steps, with repeats written out."""
        return _unrolled(self.steps, streams, "procedure", ())[0]


def perform(steps: Sequence[Step], controls: Controls) -> Iterator[Capture]:
    """Do drawn steps on `controls`, and yield what each reads as it ends."""
    for step in steps:
        yield from step.perform(controls) or ()


def _unrolled(
    steps: Sequence[Step], streams: Streams, name: str, repeats: tuple[int, ...]
) -> list[list[Step]]:
    columns = []
    for number, step in enumerate(steps):
        with within(f"steps.{number}"):
            columns.append(step.unrolled(streams, f"{name}.{number}", repeats))
    return [[step for part in parts for step in part] for parts in zip(*columns, strict=True)]
