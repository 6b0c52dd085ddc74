"""The live page's map: the bench from above, on its field, with the estimate and the truth."""

from collections.abc import Callable

import numpy as np
from bokeh.events import Pan, Tap
from bokeh.models import (  # type: ignore[attr-defined]
    BasicTickFormatter,
    ColorBar,
    Legend,
    LogColorMapper,
)
from bokeh.palettes import Blues256

from magtwin.live.estimator import Estimate
from magtwin.live.monitor import Monitor
from magtwin.live.targets import found_targets, true_places
from magtwin.live.widgets import MARKS, new_mark, new_plot
from magtwin.outlines import with_gaps
from magtwin.scales import unit_for
from magtwin.scenery import Scenery, border, colour_range, region_of
from twin.numerics.arrays import Floats

_PIXELS = 80
_PALETTE = Blues256[:100:-1]  # Its light end, on which every mark shows.


class FieldMap:
    def __init__(self, monitor: Monitor, on_pointer: Callable[[Floats], None]) -> None:
        self._monitor, scenery = monitor, monitor.scenery()
        self.area = scenery.square()
        self.unit, self.size = unit_for(self.area, "m")
        (left, bottom), (right, top) = self.area / self.size
        self.layout = plot = new_plot(
            x_range=(left, right),
            y_range=(bottom, top),
            x_axis_label=f"x ({self.unit})",
            y_axis_label=f"y ({self.unit})",
            frame_width=360,
            frame_height=360,
            styles={"max-width": "none"},  # In a narrow window it scrolls, and stays to scale.
            name="map",
        )
        plot.grid.visible = False
        self._colours = LogColorMapper(palette=_PALETTE, low=1, high=10)
        place = {"x": left, "y": bottom, "dw": right - left, "dh": top - bottom}
        self._image = plot.image(image=[np.ones((1, 1))], color_mapper=self._colours, **place)
        self._bar = ColorBar(color_mapper=self._colours, width=12, title_text_font_style="normal")
        self._bar.formatter = BasicTickFormatter(use_scientific=False)
        plot.add_layout(self._bar, "right")
        self._marks = {name: new_mark(plot, name) for name in MARKS}
        for name, mark in self._marks.items():
            mark.name = name
        self._legend = Legend(ncols=3, border_line_color=None, padding=0, name="map key")
        plot.add_layout(self._legend, "above")
        self._drawn: dict[str, Floats] = {}
        staged = (it for name, it in scenery.paths.items() if monitor.bench.frame(name).has_stage)
        self._put("path", with_gaps(next(staged, [])))
        if (region := region_of(monitor.bench)) is not None:
            self._put("target's region", border(region))
        self._keyed: list[str] = []
        self._mapped: tuple[object, ...] = (None, None)
        for event in (Tap, Pan) if monitor.placement.can_move else ():
            plot.on_event(event, lambda at: self._point(on_pointer, np.array([at.x, at.y])))

    def update(self, scenery: Scenery, estimate: Estimate | None) -> None:
        sensors, unplaced = scenery.bench.sensors, self._monitor.unplaced
        known = (it for name, it in scenery.sensors.items() if sensors[name].mount not in unplaced)
        self._put("sensors", np.concatenate([np.empty((0, 3)), *known]))
        self._mark(estimate)
        rows = [np.ravel(getattr(it, "position", 0)) for it in scenery.sources.values()]
        state = (scenery.draw, scenery.currents, np.concatenate([[], *rows]).tolist())
        if self._mapped[0] is not state[0] or self._mapped[1:] != state[1:]:
            self._mapped = state
            self._put("sources", with_gaps(scenery.outlines))
            self._draw_field(scenery)
        if self._keyed != (keyed := [it for it in self._marks if len(self._drawn.get(it, ()))]):
            self._keyed = keyed
            self._legend.items = [(name, [self._marks[name]]) for name in keyed]

    def _point(self, on_pointer: Callable[[Floats], None], place: Floats) -> None:
        """A drag may leave the plot."""
        on_pointer(np.clip(place * self.size, *self.area))

    def _mark(self, estimate: Estimate | None) -> None:
        question = self._monitor.question
        found = found_targets(question, estimate) if estimate else []
        self._put("estimate", np.reshape([it.position for it in found], (-1, 3)))
        self._put("truth", true_places(estimate) if estimate else np.empty((0, 3)))
        regions = [it.position + it.ellipse for it in found if len(it.ellipse)]
        self._put("95% region", with_gaps(regions))
        tracks = []
        if estimate and found and question.per_sample:
            positions = estimate.answers["position"]
            tracks = list(positions.reshape(len(positions), -1, 3).swapaxes(0, 1))
        self._put("estimated track", with_gaps(tracks))

    def _draw_field(self, scenery: Scenery) -> None:
        field = scenery.field_map(self.area, _PIXELS)
        low, high = colour_range(field)
        unit, size = unit_for(high, "T")
        self._image.data_source.data = {"image": [(field.clip(low, high) / size).astype("f4")]}
        self._colours.update(low=low / size, high=high / size)
        height = f"{round(scenery.map_height / self.size, 4):z.3g} {self.unit}"
        self._bar.title = f"|B − uniform ambient field| at z = {height} ({unit})"

    def _put(self, mark: str, points: Floats) -> None:
        if not np.array_equal(points, self._drawn.get(mark, ()), equal_nan=True):
            self._drawn[mark] = points
            x, y = points.T[:2] / self.size
            self._marks[mark].data_source.data = {"x": x, "y": y}
