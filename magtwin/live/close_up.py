"""The live page's 95% regions, enlarged: on the map they are often smaller than a pixel."""

import numpy as np
from bokeh.models import Legend, Range1d  # type: ignore[attr-defined]

from magtwin.live.targets import Found
from magtwin.live.widgets import new_mark, new_plot
from magtwin.outlines import with_gaps
from magtwin.scales import unit_for

_FURTHEST = 5  # Sizes of the region, beyond which the truth is left out of view.


class CloseUp:
    def __init__(self) -> None:
        self._span = Range1d(start=-1, end=1)
        frame = {"frame_width": 150, "frame_height": 150, "min_border_top": 10}
        self.layout = plot = new_plot(x_range=self._span, y_range=self._span, **frame)
        plot.axis.ticker.desired_num_ticks = 3
        self._marks = {name: new_mark(plot, name) for name in ("95% region", "truth", "estimate")}
        self._legend = Legend(title="Close-up", border_line_color=None, location="top")
        plot.add_layout(self._legend, "right")
        self._shown: object = None

    def update(self, found: list[Found]) -> None:
        """Each target is drawn about its own estimate."""
        found = [it for it in found if len(it.ellipse)]
        self.layout.visible = bool(found)
        if not found or self._shown == (shown := [it.position.tolist() for it in found]):
            return
        self._shown, regions = shown, with_gaps([it.ellipse for it in found])
        misses = np.array([it.truth - it.position for it in found])[:, :2]
        reach = float(np.nanmax(abs(regions)))
        reach = 1.2 * min(np.nanmax(abs(misses), initial=reach), _FURTHEST * reach)
        unit, size = unit_for(reach, "m")
        self._span.update(start=-reach / size, end=reach / size)
        self.layout.xaxis.axis_label = f"x − estimate ({unit})"
        self.layout.yaxis.axis_label = f"y − estimate ({unit})"
        drawn = {"95% region": regions, "truth": misses, "estimate": np.zeros((1, 2))}
        for name, points in drawn.items():
            x, y = points.T[:2] / size
            self._marks[name].data_source.data = {"x": x, "y": y}
        keyed = [name for name, points in drawn.items() if np.isfinite(points).any()]
        if len(keyed) != len(self._legend.items):
            self._legend.items = [(name, [self._marks[name]]) for name in keyed]
