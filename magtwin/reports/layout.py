"""Drawing a bench: in 3D, and as a map of its field."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from magtwin.outlines import outline, with_gaps
from magtwin.scales import unit_for
from magtwin.scenery import Scenery, border, colour_range, region_of
from twin.numerics.arrays import Floats

_PIXELS = 160
_COLOURS = ("C3", "C1", "C4", "C5", "C6", "C8", "k", "C7", "C9")
_MOST_LABELS = 12


def draw_layout(axes: Any, scenery: Scenery) -> None:
    """Sources, iron, sensors and the path on 3D axes, to scale."""
    unit, size = unit_for(scenery.square(), "m")
    low, high = scenery.bounds
    for number, (name, singles) in enumerate(scenery.bodies.items()):
        colour, metal = _COLOURS[number % len(_COLOURS)], singles[0].induced
        lines = [line / size for single in singles for line in outline(single)]
        places = np.array([single.position for single in singles])
        shown = places[((places >= low) & (places <= high)).all(axis=1)]
        hidden = 0 if lines else len(places) - len(shown)
        label = name + " (metal)" * metal + f" ({hidden} out of view)" * bool(hidden)
        if lines:
            drawn = Line3DCollection(lines, colors=colour, linewidths=1, label=label)
            axes.add_collection3d(drawn, autolim=False)  # 3.10.0 fails on lines of unequal length
        else:
            axes.plot(*shown.T / size, "*", color=colour, markersize=8, label=label)
    if scenery.paths:
        axes.plot(*_path(scenery).T / size, "--", color="0.35", linewidth=1, label="path")
    for number, (name, heads) in enumerate(scenery.sensors.items()):
        style = {"color": ("C0", "C2", "C9")[number % 3], "markersize": 3.5}
        axes.plot(*heads.T / size, "s^D"[number % 3], label=name, **style)
    # A thin box has no room for its ticks.
    extent = np.maximum(high - low, 0.5 * (high - low).max())
    for name, middle, length in zip("xyz", (low + high) / 2, extent, strict=True):
        limits = (middle + np.array([-0.5, 0.5]) * length) / size
        axes.set(**{f"{name}lim": limits, f"{name}label": f"{name} ({unit})"})
        axis = getattr(axes, f"{name}axis")
        axis.labelpad = 8
        axis.set_major_locator(MaxNLocator(round(4 * length / extent.max()) + 1))
    axes.zaxis.set_rotate_label(False)  # or it may stand on its head
    axes.zaxis.label.set_rotation(90)
    _draw_shadows(axes, scenery, axes.get_zlim()[0], size)
    axes.set_box_aspect(extent, zoom=0.9)
    axes.view_init(elev=28, azim=-140 if extent[1] > extent[0] else -58)
    handles, labels = axes.get_legend_handles_labels()
    # The sensors come last, and are kept however many sources there are.
    kept = [*range(len(labels))[: _MOST_LABELS - 3], *range(_MOST_LABELS - 3, len(labels))[-3:]]
    axes.figure.legend(
        [handles[i] for i in kept], [labels[i] for i in kept], loc="outside upper center", ncols=3
    )


def _path(scenery: Scenery) -> Floats:
    return with_gaps([line for lines in scenery.paths.values() for line in lines])


def _draw_shadows(axes: Any, scenery: Scenery, floor: float, size: float) -> None:
    """What stands where is hard to see in 3D without them."""
    bodies = [single for some in scenery.bodies.values() for single in some if outline(single)]
    places = [body.position for body in bodies] + [it.mean(0) for it in scenery.sensors.values()]
    lines = [np.array([place / size, [*place[:2] / size, floor]]) for place in places]
    if scenery.paths:
        lines.append(_path(scenery) / size * (1, 1, 0) + (0, 0, floor))
    style = {"colors": "0.55", "linewidths": 0.7, "linestyles": ":"}
    axes.add_collection3d(Line3DCollection(lines, **style), autolim=False)


def draw_map(axes: Axes, scenery: Scenery) -> None:
    """The field in the main sensor's plane, with the bench from above."""
    area = scenery.square()
    field = scenery.field_map(area, _PIXELS)
    (unit, size), limits = unit_for(area, "m"), np.array(colour_range(field))
    field_unit, field_size = unit_for(limits, "T")
    (left, bottom), (right, top) = area / size
    image = axes.imshow(
        np.clip(field, *limits) / field_size,
        extent=(left, right, bottom, top),
        origin="lower",
        norm=LogNorm(*limits / field_size),
        interpolation="bilinear",
    )
    ratio = limits[1] / limits[0]
    steps = (1,) if ratio > 200 else (1, 2, 5) if ratio > 12 else (1, 1.5, 2, 3, 5, 7)
    bar = axes.figure.colorbar(
        image,
        ax=axes,
        fraction=0.05,
        pad=0.03,
        shrink=0.9,
        label=f"|B − uniform ambient field| ({field_unit})",
        ticks=LogLocator(subs=steps),
        format="{x:g}",
    )
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    _draw_marks(axes, scenery, size)
    axes.grid(False)
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    axes.set_title(f"Field at z = {round(scenery.map_height / size, 4):z.3g} {unit}")


def _draw_marks(axes: Axes, scenery: Scenery, size: float) -> None:
    region, nothing = region_of(scenery.bench), np.empty((0, 3))
    square = {"marker": "s", "linestyle": "", "markersize": 3, "mec": "0.2", "mew": 0.4}
    ring = {"marker": "o", "linestyle": "", "markersize": 9, "fillstyle": "none"}
    marks: dict[str, tuple[Floats, dict[str, Any]]] = {
        "sources": (with_gaps(scenery.outlines), {"color": "C3"}),
        "path": (_path(scenery), {"color": "white", "linestyle": "--"}),
        "sensors": (np.concatenate([nothing, *scenery.sensors.values()]), {"color": "w"} | square),
        "target": (scenery.targets, {"color": "magenta"} | ring),
        "target's region": (nothing if region is None else border(region), {"c": "k", "ls": ":"}),
    }
    for name, (points, style) in marks.items():
        if len(points):
            axes.plot(*points[:, :2].T / size, label=name, linewidth=1, **style)
    if axes.lines:  # On grey, where white marks show.
        backed = {"frameon": True, "facecolor": "0.72", "edgecolor": "none"}
        axes.figure.legend(loc="outside lower center", ncols=3, **backed)
