"""A source as a bench holds it: where it goes, whether it is there, and what feeds it."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from scipy.spatial.transform import Rotation

from twin.motion import GROUND, Rig
from twin.motion.frame import check_axis
from twin.numerics.arrays import Bools, Floats, Ints
from twin.numerics.randomness import Streams
from twin.numerics.samples import Samples
from twin.parts import Part, PlacedError, Quantity, default, file_keys, of_kind, split_key, within
from twin.poses import Pose, aimed, as_rotation, compose, rotate
from twin.schema import distributions
from twin.schema.errors import InputError
from twin.sources import SOURCES
from twin.sources.base import Source
from twin.sources.drives import DRIVES, Drive

_BODIES_AT_ONCE = 2048  # Each may take 50 kB.
MAX_SEPARATE = 1000  # Members of a count that is drawn or kept apart, each handled by itself.


class PlacedSource(Part):
    """These keys stand in the same table as the source's own."""

    source: Source
    count: Annotated[int, Field(strict=True, ge=1, le=100_000)] | None = None
    """This many, each drawn by itself. A `choice` or `cycle` of whole numbers draws how many."""
    drawn_count: Annotated[Floats, Quantity(at_least=0)] | None = Field(default=None, exclude=True)
    """With a drawn count, `count` is the most there can be, and the first so many are there."""
    apart: Annotated[Floats, Quantity("length", above=0, varies=False)] | None = None
    """Its centre is drawn again until it is this far from all others on its mount with this key."""
    present: Annotated[Floats, Quantity(at_least=0, at_most=1)] = default(1)
    """1 or 0; draw it with `choice` for runs with no target."""
    axis: Annotated[Floats, Quantity(shape=(3,))] | None = None
    """Where the source's own z points."""
    rotation: Annotated[Floats, Quantity("angle", (3,))] | None = None
    """A rotation vector, applied after `axis`."""
    along: Annotated[Floats, Quantity("length")] | None = None
    """Give its pose in the frame that the rig's carrier has at this travel."""
    off_path: Annotated[Floats, Quantity("length", (3,))] | None = Field(default=None, exclude=True)
    """With `along`, the position as it was drawn, before it was put in the world."""
    keep_inside: Annotated[Floats, Quantity("length", (2, 2), varies=False)] | None = None
    """The least and greatest (x, y). Positions shrink towards the middle so that all of it fits."""
    mount: str = GROUND
    """The frame that it is fixed to."""
    supply: str | None = None
    """The supply that sets this coil's current."""
    drive: Annotated[Drive, of_kind(DRIVES)] | None = None
    """A waveform that multiplies its field."""
    resistance: Annotated[Floats, Quantity("resistance", above=0, varies=False)] | None = None
    """Of a coil with a supply, whose `voltage` then limits the current."""
    inductance: Annotated[Floats, Quantity("inductance", above=0, varies=False)] | None = None
    """With `resistance`. The supply's `voltage` then limits how fast the current changes."""

    @classmethod
    def from_table(cls, table: Any) -> Any:
        """Split a bench file's table into the source's keys and these."""
        if not isinstance(table, dict):
            return table
        kind = SOURCES.named_in(table)
        known = file_keys(kind) | file_keys(cls)
        # For these a file says `kind`, `axis` or `rotation`, and `count`.
        del known["source"], known["orientation"], known["drawn_count"]
        known = {key: it for key, it in known.items() if it[0] != "off_path"}
        own: dict[str, Any] = {}
        rest: dict[str, Any] = {}
        for key in [key for key in table if key != "kind"]:
            (rest if split_key(key, known)[0] in kind.model_fields else own)[key] = table[key]
        if isinstance(own.get("count"), dict):
            with within("count"):
                own |= {"count": _most(own["count"]), "drawn_count": own["count"]}
        return cls(source=kind(**rest), **own)

    def check(self) -> None:
        check_axis(self.axis)
        if (self.present % 1).any():
            raise PlacedError("present", "must be 0 or 1; for a chance, use choice and weights")
        if self.source.induced and self.is_driven:
            raise InputError("iron has no supply and no drive")
        if self.supply is not None and "current" not in self.source.quantities():
            raise PlacedError("supply", "only a coil has a supply")
        if self.supply is not None and "current" in self.source.given:
            raise PlacedError("current", "is set by the procedure, as this coil has a supply")
        if self.resistance is not None and self.supply is None:
            raise PlacedError("resistance", "is only for a coil with a supply")
        if self.inductance is not None and self.resistance is None:
            raise PlacedError("inductance", "goes with a resistance")
        if self.along is not None and (self.mount != GROUND or self.count):
            raise PlacedError("along", "goes with neither a count nor a mount")
        if self.apart is not None and (self.along is not None or self.keep_inside is not None):
            raise PlacedError("apart", "goes with neither along nor keep_inside")
        if self.apart is not None and (self.count or 0) > MAX_SEPARATE:
            raise PlacedError("apart", f"holds for a count of at most {MAX_SEPARATE:,}")

    @property
    def is_driven(self) -> bool:
        return self.supply is not None or self.drive is not None

    @property
    def is_present(self) -> Bools:
        return self.present > 0

    @property
    def members_present(self) -> Bools:
        """Whether each of its count is there, (run, member)."""
        members = np.arange(self.count or 1)
        many = np.inf if self.drawn_count is None else self.drawn_count[:, None]
        return np.asarray(self.is_present[:, None] & (members < many))

    def members(self) -> list[Self]:
        """Each of a drawn source's count, as one that has none."""
        if not self.count:
            return [self]
        single = self.replace(count=None, drawn_count=None)
        return [
            single.replace(source=of_runs(self.source, (slice(None), member)), present=1.0 * there)
            for member, there in enumerate(self.members_present.T)
        ]

    def carried(self, pose: Pose) -> Self:
        """In the world, given its mount's pose in each of its runs."""
        return self.replace(source=carried(self.source, pose), mount=GROUND)

    def of_runs(self, runs: Ints) -> Self:
        """The drawn source in some of its runs, which may repeat."""
        return self.taken(runs).replace(source=of_runs(self.source, runs))

    def in_runs(self, streams: Streams, name: str, rig: Rig) -> Self:
        """Drawn, with the source posed in the frame of its mount."""
        several = (self.count,) if self.count else ()
        source = self.source.drawn(streams, name, several)
        with within("drive"):
            drive = self.drive and self.drive.drawn(streams, f"{name}.drive")
        # One draw decides whether all of a count are there.
        whole = self.replace(axis=None, rotation=None).drawn(streams, name)
        drawn = self.replace(present=np.ones(()), drawn_count=None).drawn(streams, name, several)
        drawn = drawn.replace(
            source=source, drive=drive, present=whole.present, drawn_count=whole.drawn_count
        )
        off_path = None if self.along is None else source.position
        return drawn.replace(source=drawn._posed(rig), off_path=off_path)

    def _posed(self, rig: Rig) -> Source:
        source = self.source
        if (turned := aimed(self.axis, self.rotation)) is not None:
            source = source.replace(orientation=as_rotation(turned))
        if self.keep_inside is not None:
            source = source.replace(position=_kept_inside(source, *self.keep_inside))
        if self.along is not None:
            source = carried(source, rig.path(self.along, Samples.once(np.zeros(len(self.along)))))
        return source


def carried(source: Source, pose: Pose) -> Source:
    """`source`, given in a frame that has one pose for each of its runs, or of its members too."""
    shape = (*pose.origin.shape[:-1], *[1] * (source.position.ndim - pose.origin.ndim), 3)
    rotation = pose.rotation.reshape(*shape, 3)
    return source.replace(
        position=pose.origin.reshape(shape) + rotate(rotation, source.position),
        orientation=as_rotation(compose(rotation, source.matrix)),
    )


def of_runs(source: Source, runs: Any) -> Source:
    """The drawn `source` in some of its runs, which may repeat."""
    source = source.broadcast_to(source.batch_shape)
    if source.orientation is None:
        return source.taken(runs)
    orientation = Rotation(source.orientation.as_quat()[runs], normalize=False)
    return source.taken(runs).replace(orientation=orientation)


def separately_present(placed: Sequence[PlacedSource]) -> list[PlacedSource]:
    """The same sources, with each drawn count split into its members."""
    return [it for one in placed for it in ([one] if one.drawn_count is None else one.members())]


def grouped_by_presence(
    placed: Sequence[PlacedSource], always: Sequence[Source], runs: int
) -> Iterator[tuple[Ints, Bools, list[Source]]]:
    """Groups of runs that have the same of `placed`: which they have, and the sources.

    The sources start with those that are `always` there. No count may be a drawn one. Groups
    with iron are kept small, as its solution takes much memory.
    """
    sources = [*always, *(one.source for one in placed)]
    bodies = sum(one.count or 1 for one in placed if one.source.induced)
    most = max(_BODIES_AT_ONCE // bodies, 1) if bodies else runs
    present = np.ones((runs, len(sources)), bool)
    for column, one in enumerate(placed, len(always)):
        present[:, column] = one.is_present
    groups = [np.arange(runs)]
    if (present != present[0]).any():
        packed = np.packbits(present, axis=1)  # Rows of bytes sort several times as fast.
        kinds, kind = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
        groups = [np.flatnonzero(kind == number) for number in range(len(kinds))]
    for group in groups:
        pattern = present[group[0]]
        there = list(compress(sources, pattern))
        for own in np.split(group, range(most, len(group), most)):
            some = there if len(own) == runs else [of_runs(source, own) for source in there]
            yield own, pattern[len(always) :], some


def _most(written: Any) -> int:
    """The greatest count that a distribution's table can draw."""
    drawn = distributions.parse(written, 1.0)
    if isinstance(drawn, distributions.Choice | distributions.Cycle):
        values = drawn.values
        whole = values.ndim == 1 and not (values % 1).any() and values.min() >= 0
        if whole and 1 <= values.max() <= MAX_SEPARATE:
            return int(values.max())
    raise InputError(f"needs a choice or a cycle of whole numbers from 0 to {MAX_SEPARATE:,}")


def _kept_inside(source: Source, low: Floats, high: Floats) -> Floats:
    reach = rotate(abs(source.matrix), source.half_size)[..., :2]
    middle, room = (low + high) / 2, (high - low) / 2
    if (reach > room).any():
        raise PlacedError("keep_inside", "is too small for the source")
    position = np.array(source.position)
    position[..., :2] = middle + (position[..., :2] - middle) * (1 - reach / room)
    return position
